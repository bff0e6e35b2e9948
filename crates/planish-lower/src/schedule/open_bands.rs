//! [Bands](super::bands) of a picture whose height is open, as a loop: *software pipelining* of the chain.
//!
//! In every turn, each step takes as many rows as in any other, and is a fixed number of rows ahead of its reader. Rows
//! that do not exist are clipped away, so the first turns only fill the rings. For a layer `A` before a 3x3 layer `B`
//! with padding, two rows at a time:
//!
//! ```text
//! turn   0      1      2
//! A      0      1 2    3 4      ..
//! B             0 1    2 3      ..
//! ```

use std::ops::Range;

use planish_ir::Size;

use super::bands::{self, row_bytes};
use super::part::{ROWS, part};
use super::ring::Ring;
use super::tasks::Stage;
use crate::{Anchor, INPUT, OUTPUT, Plan, Step};

/// How a step reads the rows of its input.
struct RowAccess {
    stride: usize,
    /// The rows that neighbouring bands both read.
    overlap: usize,
    pad: Size,
}

impl RowAccess {
    fn of(step: &Step) -> RowAccess {
        match &step.spec.anchor {
            Anchor::Window { axes, .. } => {
                let (stride, pad) = (axes[0].stride, axes[0].pad_before.clone());
                RowAccess { stride, overlap: axes[0].span().saturating_sub(stride), pad }
            }
            _ => RowAccess { stride: 1, overlap: 0, pad: Size::ZERO },
        }
    }
}

/// The rows in a band of each step, if the last has `height`.
fn heights(chain: &[Step], height: usize) -> Vec<usize> {
    let later_strides =
        |index: usize| chain[index + 1..].iter().map(|step| RowAccess::of(step).stride).product::<usize>();
    (0..chain.len()).map(|index| height * later_strides(index)).collect()
}

/// The rows in the ring after each step but the last: whole bands, so that none wraps.
pub fn capacities(chain: &[Step], height: usize) -> Vec<usize> {
    let capacity = |(height, reader): (usize, &Step)| height + RowAccess::of(reader).overlap.next_multiple_of(height);
    heights(chain, height).into_iter().zip(&chain[1..]).map(capacity).collect()
}

/// Adds to a stage the bands that compute `rows` of a chain's last step.
pub fn emit(plan: &mut Plan, chain: &[Step], rows: Range<Size>, stage: &mut Stage) {
    let height = bands::height(plan, chain);
    let (heights, capacities) = (heights(chain, height), capacities(chain, height));
    // For each step: all its rows, and where its band starts in the turn in which the last step takes its first.
    let (mut spans, mut bases) = (vec![rows.clone()], vec![rows.start.clone()]);
    let (mut lead, mut filling_turns) = (0, 0);
    for (reader, &writer_height) in chain[1..].iter().zip(&heights).rev() {
        let (RowAccess { stride, overlap, pad }, needed) = (RowAccess::of(reader), reader.input_rows(spans[0].clone()));
        let start = stage.before.name(plan, "first", needed.start);
        spans.insert(0, start.clone()..stage.before.name(plan, "end", needed.end.greater(start)));
        bases.insert(0, &bases[0] * stride + overlap - pad);
        lead = lead * stride + overlap;
        filling_turns = filling_turns.max(lead.div_ceil(writer_height));
    }
    let turn = stage.turn_of(plan, (&rows.end - &rows.start).ceil_div(height) + filling_turns);
    let origins: Vec<Size> = bases.iter().zip(&heights).map(|(base, height)| base - filling_turns * height).collect();

    let mut input: Option<Ring> = None;
    for (index, step) in chain.iter().enumerate() {
        let (top, span) = (&origins[index] + &turn * heights[index], &spans[index]);
        let start = stage.each_turn.name(plan, "start", top.clamped(&span.start, &span.end));
        let count = ((top + heights[index]).lesser(&span.end) - &start).clamped(0, heights[index]);
        let count = stage.each_turn.name(plan, "rows", count);
        let mut band = part(plan, step, ROWS, start.clone()..&start + count);
        let mut place_in_ring = |plan: &mut Plan, writer: usize, row: &Size| {
            stage.each_turn.name(plan, "place", (row - &origins[writer]).modulo(capacities[writer]))
        };
        if let Some(ring) = input {
            let RowAccess { stride, pad, .. } = RowAccess::of(step);
            let first = &start * stride - pad;
            let place = place_in_ring(plan, index - 1, &first);
            if let Anchor::Window { .. } = band.spec.anchor {
                // The band's input starts at row 0, which lies so many entries before that of `first`.
                ring.feed_window(&mut band, 0, place - first);
            } else {
                band.redirect(INPUT, ring.rows, place * row_bytes(&chain[index - 1]));
            }
        }
        if let Some(&capacity) = capacities.get(index) {
            let slack = bands::slack(plan, step);
            let ring = *input.insert(Ring::new(plan, capacity, row_bytes(step), slack));
            band.redirect(OUTPUT, ring.rows, place_in_ring(plan, index, &start) * row_bytes(step));
            stage.lasting.push(ring.rows);
        }
        stage.steps.push(band);
    }
}
