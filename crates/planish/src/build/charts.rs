//! The report's drawings, as inline SVG.

use html_escape::encode_text as escape;

use crate::compare::culprits::culprits;
use crate::{Layer, text};

const WIDTH: f64 = 960.0;
/// The line's panel lies above that of the bars.
const LINE_HEIGHT: f64 = 120.0;
const BARS_HEIGHT: f64 = 70.0;
const BARS_BASE: f64 = LINE_HEIGHT + 36.0 + BARS_HEIGHT;
/// Room for the labels of the axes.
const MARGIN: f64 = 48.0;
/// Ratios beyond these are drawn at the edge, so that an exact layer does not flatten the others.
const SHOWN_DB: (f64, f64) = (-20.0, 60.0);
const MOST_LABELS: usize = 20;

/// Two panels over the layers in the order in which they run: the SQNR so far, and each layer's share of the error.
pub(super) fn along_the_model(layers: &[Layer]) -> String {
    let slot = WIDTH / layers.len() as f64;
    let middle = |at: usize| slot * (at as f64 + 0.5);
    let mut parts = [line(layers, middle), bars(layers, slot)].concat();
    for at in (0..layers.len()).step_by(layers.len().div_ceil(MOST_LABELS)) {
        parts.push(format!(r#"<text x="{:.1}" y="{BARS_BASE}" dy="16" text-anchor="middle">{at}</text>"#, middle(at)));
    }
    // A layer's whole column leads to its row, since its bar may be too small to point at.
    for (at, layer) in layers.iter().enumerate() {
        let (name, so_far, share) = (escape(&layer.name), text::decibels(layer.sqnr_db), text::percent(layer.share));
        let title = format!("<title>{at}: {name}\n{so_far} so far, {share} of the error</title>");
        let place = format!(r#"x="{:.2}" width="{slot:.2}" height="{BARS_BASE}""#, slot * at as f64);
        parts.push(format!(r##"<a href="#layer-{at}" tabindex="-1"><rect class="column" {place}>{title}</rect></a>"##));
    }
    let view = format!("-{MARGIN} -12 {} {}", WIDTH + MARGIN + 12.0, BARS_BASE + 34.0);
    format!(r#"<svg class="depth" viewBox="{view}" aria-label="Error by layer">{}</svg>"#, parts.join("\n"))
}

fn grid_line(y: f64, label: &str) -> String {
    format!(
        r#"<path class="grid" d="M0 {y:.1}H{WIDTH}"/><text x="-6" y="{y:.1}" dy="4" text-anchor="end">{label}</text>"#
    )
}

fn line(layers: &[Layer], middle: impl Fn(usize) -> f64) -> Vec<String> {
    let tens: Vec<f64> = layers.iter().map(|layer| layer.sqnr_db.clamp(SHOWN_DB.0, SHOWN_DB.1) / 10.0).collect();
    let low = tens.iter().copied().fold(0.0, f64::min).floor();
    let high = tens.iter().copied().fold(1.0, f64::max).ceil();
    let y = |tens: f64| LINE_HEIGHT * (high - tens) / (high - low);
    let levels = (low as i32..=high as i32).map(|tens| grid_line(y(tens.into()), &format!("{} dB", 10 * tens)));
    let points: Vec<_> =
        tens.iter().enumerate().map(|(at, &tens)| format!("{:.1},{:.1}", middle(at), y(tens))).collect();
    levels.chain([format!(r#"<polyline class="so-far" points="{}"/>"#, points.join(" "))]).collect()
}

/// The culprits stand out, each with its rank.
fn bars(layers: &[Layer], slot: f64) -> Vec<String> {
    let largest = layers.iter().map(|layer| layer.share).fold(0.0, f64::max);
    let (top, worst) = ((10.0 * largest).ceil().max(1.0) / 10.0, culprits(layers));
    let mut parts =
        vec![grid_line(BARS_BASE, "0%"), grid_line(BARS_BASE - BARS_HEIGHT, &format!("{:.0}%", 100.0 * top))];
    let width = (0.8 * slot).clamp(2.0, 40.0);
    for (at, layer) in layers.iter().enumerate() {
        let (middle, height) = (slot * (at as f64 + 0.5), BARS_HEIGHT * layer.share / top);
        let (left, y, rank) =
            (middle - width / 2.0, BARS_BASE - height, worst.iter().position(|&culprit| culprit == at));
        let class = if rank.is_some() { "effect" } else { "minor" };
        parts.push(format!(
            r#"<rect class="{class}" x="{left:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}"/>"#
        ));
        let label =
            |rank: usize| format!(r#"<text class="rank" x="{middle:.1}" y="{y:.1}" dy="-3">{}</text>"#, rank + 1);
        parts.extend(rank.map(label));
    }
    parts
}

/// Heights are logarithmic, since the rare values at the ends are the ones that decide a range.
pub(super) fn histogram(layer: &Layer) -> String {
    let Some([least, greatest]) = layer.range else { return "<small>float</small>".to_owned() };
    let height = |count: u64| (count as f64).ln_1p();
    let tallest = height(layer.histogram.iter().copied().fold(1, u64::max));
    let bars = |is_inside: bool| -> String {
        let bins = layer.histogram.iter().enumerate();
        let bins = bins.filter(|&(bin, &count)| count > 0 && Layer::RANGE.contains(&bin) == is_inside);
        bins.map(|(bin, &count)| format!("M{bin} 1h1v-{:.2}h-1z", height(count) / tallest)).collect()
    };
    format!(
        concat!(
            r#"<svg class="histogram" viewBox="0 0 {} 1" preserveAspectRatio="none">"#,
            r#"<rect x="{}" width="{}" height="1"/><path d="{}"/><path class="clipped" d="{}"/></svg>"#,
            r#"<small class="range"><span>{}</span><span>{}</span></small>"#
        ),
        layer.histogram.len(),
        Layer::RANGE.start,
        Layer::RANGE.len(),
        bars(true),
        bars(false),
        text::number(least),
        text::number(greatest),
    )
}
