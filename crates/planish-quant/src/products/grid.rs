//! A scale and a zero point for each channel of a product's operand.

use planish_ir::{Node, Op, Padding};

use super::Operand;
use crate::Range;
use crate::clipping::{CLIPPING_COST, RoundedValue};
use crate::edit::MeasuredGraph;
use crate::headroom::{Headroom, descend};
use crate::histogram::Histogram;
use crate::range::MIN_SCALE;
use crate::taps::SlidingWindow;
use crate::weight_noise::WeightNoise;

/// For channels whose room no held-out samples have judged.
const UNTRIED_MARGIN: f64 = 1.5;

/// A channel `x` is stored as `round(x / step) + offset + zero_point`. Offsets are whole, so 0 stays exact.
pub struct ChannelGrid {
    pub steps: Vec<f32>,
    pub offsets: Vec<f32>,
    zero_point: f32,
    /// What rounding the operand and its readers' weights is expected to cost, or 0 if that is not known.
    pub noise: f64,
}

impl ChannelGrid {
    /// `None` if the operand's channels were not measured. No value lies beyond `bounds`.
    pub fn fit(measured: &MeasuredGraph, operand: &Operand, bounds: Range) -> Option<Self> {
        let MeasuredGraph { graph, statistics, .. } = measured;
        let readers = || operand.readers.iter().map(|&position| &graph.nodes()[position]);
        let seen: Vec<Range> = statistics.channels(operand.value).iter().map(|channel| channel.range).collect();
        let whole = seen.iter().copied().reduce(Range::union).filter(|&whole| whole != Range::ZERO)?;
        let pads = readers().any(|layer| pads(measured, layer));
        let is_picture = statistics.is_picture(graph, operand.value);
        let bounds = if is_picture { whole } else { bounds.union(whole) };
        let layout = Layout { whole, bounds, shares_zero_point: pads || whole.min == 0.0 };

        let value = RoundedValue::of(operand.value, Some(CLIPPING_COST), statistics);
        let Some(value) = value.filter(|_| statistics.has_halves()) else {
            // With room to spare, halfway between a channel's own width and the whole's on a logarithmic scale.
            let width = |range: &Range| UNTRIED_MARGIN * (range.width() * whole.width()).sqrt();
            let widths = seen.iter().map(|range| width(range).clamp(whole.width() / 16.0, whole.width()) as f32);
            return Some(layout.grid(&seen, &widths.collect::<Vec<_>>()));
        };
        let weights: Vec<_> = readers().filter_map(|layer| WeightNoise::of(graph, layer, statistics)).collect();
        let best_ranges = |channels: &[Histogram]| channels.iter().map(Histogram::best_range).collect::<Vec<_>>();
        let rounding_gains: Vec<f64> = value.rounding_gains().collect();
        let grid = |ranges: &[Range], [strength, margin, fill]: [f32; 3]| {
            let widths: Vec<f32> = ranges.iter().map(|range| range.width() as f32).collect();
            layout.grid(ranges, &Headroom { strength, margin, fill }.added_to(&widths, &rounding_gains))
        };
        let halves = value.halves.each_ref().map(|half| best_ranges(half));
        let held_out_noise = |fields| {
            let of_half = |fitted: usize| {
                grid(&halves[fitted], fields).noise_on(&value.halves[1 - fitted], value.gains, &weights)
            };
            (of_half(0) + of_half(1)) / 2.0
        };
        let (fields, noise) = descend([Headroom::STRENGTHS, Headroom::MARGINS, Headroom::FILLS], held_out_noise);
        Some(Self { noise, ..grid(&best_ranges(&value.whole), fields) })
    }

    /// What `x / step + offset` may span.
    pub fn range(&self) -> Range {
        Range { min: -128.0 - self.zero_point, max: 127.0 - self.zero_point }
    }

    fn noise_on(&self, channels: &[Histogram], gains: &[f64], weights: &[WeightNoise]) -> f64 {
        let Range { min, max } = self.range();
        let ranges = self
            .steps
            .iter()
            .zip(&self.offsets)
            .map(|(&step, offset)| Range { min: min - offset, max: max - offset }.times(step));
        let of_values =
            channels.iter().zip(gains).zip(ranges).map(|((channel, gain), range)| gain * channel.cost(range));
        let factors: Vec<f32> = self.steps.iter().map(|step| step.recip()).collect();
        of_values.chain(weights.iter().map(|weights| weights.with(&factors))).sum()
    }
}

/// Padding stands for 0 in every channel, so such a layer's channels must share their zero point.
fn pads(measured: &MeasuredGraph, layer: &Node) -> bool {
    match SlidingWindow::of(&measured.graph, layer) {
        Some(SlidingWindow { window, kernel }) => match window.padding {
            Padding::Explicit(pads) => pads.iter().any(|&pad| pad != (0, 0)),
            Padding::Same => kernel.iter().any(|&taps| taps > 1),
        },
        None => !matches!(layer.op, Op::Dense { .. }),
    }
}

/// What holds for all channels of an operand.
struct Layout {
    /// The range that they were seen to span together.
    whole: Range,
    bounds: Range,
    shares_zero_point: bool,
}

impl Layout {
    /// Covers `ranges`, each widened to its entry of `widths`.
    fn grid(&self, ranges: &[Range], widths: &[f32]) -> ChannelGrid {
        // Room goes to the side where the whole has it: after SiLU, no channel will go further below 0.
        let whole_width = self.whole.width() as f32;
        let widened = |(range, &width): (&Range, &f32)| {
            let own = range.width() as f32;
            let room =
                self.whole.times((width.min(2.0 * whole_width).max(1e-6 * whole_width) - own).max(0.0) / whole_width);
            Range { min: range.min + room.min, max: range.max + room.max }.clipped_to(self.bounds)
        };
        let ranges: Vec<Range> = ranges.iter().zip(widths).map(widened).collect();
        let steps_below = |range: &Range| -255.0 * range.min / range.width() as f32;
        // Each side that has values needs a step.
        let [fewest, most] = [f32::from(self.whole.min < 0.0), 255.0 - f32::from(self.whole.max > 0.0)];
        let mean = ranges.iter().map(steps_below).sum::<f32>() / ranges.len() as f32;
        let shared = mean.ceil().max(fewest).min(most);

        let below = |range: &Range| {
            if self.shares_zero_point { shared } else { steps_below(range).ceil().max(fewest).min(most) }
        };
        let step = |range: &Range| (-range.min / below(range)).max(range.max / (255.0 - below(range))).max(MIN_SCALE);
        ChannelGrid {
            steps: ranges.iter().map(step).collect(),
            offsets: ranges.iter().map(|range| below(range) - shared).collect(),
            zero_point: shared - 128.0,
            noise: 0.0,
        }
    }
}
