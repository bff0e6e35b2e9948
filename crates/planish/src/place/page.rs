//! A placement as one page that needs no other file.

use html_escape::encode_quoted_attribute as escape;

use super::report::shown;
use super::{PlacedOp, Placement};
use crate::build::markup::table;
use crate::build::page::STYLE;
use crate::text;

const WIDTH: usize = 990;
const ROW: usize = 22;
/// The width of one device's lane.
const LANE: usize = 140;
/// How many colours `report.css` has for devices.
const COLOURS: usize = 4;

pub(super) fn html(placement: &Placement) -> String {
    let section = |(title, rows): &(&str, text::Table)| {
        format!("<h2>{title}</h2>\n<div class=\"wide\"><table>\n{}</table></div>\n", table(rows))
    };
    let accelerated = placement.ops.iter().filter(|op| op.device != placement.devices[0]).count();
    format!(
        include_str!("report.html"),
        style = STYLE,
        name = escape(&placement.name),
        accelerated = accelerated,
        ops = placement.ops.len(),
        verdict = escape(&placement.verdict()),
        tables = placement.tables().iter().map(section).collect::<String>(),
        graph = graph(placement),
    )
}

/// A row for each op in the order of running, and a lane for each device.
fn graph(Placement { ops, devices, .. }: &Placement) -> String {
    let lane = |op: &PlacedOp| devices.iter().position(|device| *device == op.device).unwrap_or(0);
    let (x, y) = (|lane: usize| lane * LANE + LANE / 2, |row: usize| (row + 2) * ROW);
    let (labels, height) = (devices.len() * LANE, y(ops.len()));
    let (mut edges, mut marks) = (vec![], vec![]);
    for (at, device) in devices.iter().enumerate() {
        let (left, class) = (at * LANE + 2, at % COLOURS);
        edges.push(format!(r#"<rect class="device-{class}" x="{left}" width="{}" height="{height}"/>"#, LANE - 4));
        marks.push(format!(r#"<text class="lane" x="{}" y="{ROW}">{}</text>"#, x(at), escape(device)));
    }
    for (row, op) in ops.iter().enumerate() {
        let (to_x, to_y) = (x(lane(op)), y(row));
        let mut arriving = 0;
        for &(source, bytes) in &op.sources {
            let (from_x, from_y) = (x(lane(&ops[source])), y(source));
            if from_x == to_x {
                // An edge that skips rows bends round them.
                let bend = from_x + ((row - source - 1) * 8).min(LANE / 2);
                edges.push(format!(r#"<path d="M{from_x} {from_y}C{bend} {from_y} {bend} {to_y} {to_x} {to_y}"/>"#));
            } else {
                let middle = from_x.midpoint(to_x);
                edges.push(format!(
                    r#"<path class="border" d="M{from_x} {from_y}C{middle} {from_y} {middle} {to_y} {to_x} {to_y}"/>"#
                ));
                arriving += bytes;
            }
        }
        let arriving = (arriving > 0)
            .then(|| format!(r#"<text class="bytes" x="{}" y="{to_y}">{}</text>"#, to_x - 8, text::bytes(arriving)));
        let (class, time) = (lane(op) % COLOURS, text::time(op.time_us));
        marks.push(format!(
            concat!(
                r#"<g class="device-{}"><title>{}: {}</title><circle cx="{}" cy="{y}" r="5"/>{}"#,
                r#"<text x="{}" y="{y}"><tspan class="op">{}</tspan> {} <tspan class="why">{}</tspan></text></g>"#
            ),
            class,
            escape(&op.name),
            time,
            to_x,
            arriving.unwrap_or_default(),
            labels + 8,
            op.op,
            escape(&shown(&op.name)),
            escape(op.reason.as_deref().unwrap_or_default()),
            y = to_y,
        ));
    }
    let shapes = [edges, marks].concat().join("\n");
    format!(
        r#"<svg class="lanes" width="{}" height="{height}" aria-label="Ops by device">{shapes}</svg>"#,
        WIDTH.max(labels + 750)
    )
}
