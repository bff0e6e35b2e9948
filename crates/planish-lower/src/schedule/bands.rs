//! Finds the chains of layers that are faster if they [take turns](super::band_order) a few rows at a time.
//!
//! A depthwise layer does little work for each byte, so it waits for memory if its input is larger than the cache. If the
//! layers around it take turns, the tensors between them shrink to rings that stay there.

use std::ops::Range;

use super::band_order::{BandOrder, Cut, CutStep};
use super::part::{ROWS, fixed, open};
use super::ring;
use crate::plan::strided_view::StridedView;
use crate::*;

/// A band reads all of its layer's weights, which fewer pixels than this do not repay.
const LEAST_PIXELS: usize = 28;
/// Each band is a call of its own in the code.
const MOST_ROWS: usize = 1 << 14;

fn is_window(step: &Step) -> bool {
    matches!(step.spec.anchor, Anchor::Window { .. })
}

/// From one row of a step's result to the next, in the arena.
pub fn row_bytes(step: &Step) -> usize {
    let storage = step.spec.args[OUTPUT].storage;
    StridedView::dense(step.args[OUTPUT].buffer, storage, step.spec.dims.clone()).strides[ROWS] as usize
        * storage.elem.bytes()
}

/// The part of a row that a typical run uses.
fn used_row_bytes(step: &Step) -> usize {
    typical_count(&step.spec.dims[ROWS + 1..]) * step.spec.args[OUTPUT].storage.elem.bytes()
}

pub fn has_fixed_rows(chain: &[Step]) -> bool {
    let is_fixed = |step: &Step| match &step.spec.anchor {
        Anchor::Window { axes, .. } => axes[0].fixed().is_some(),
        _ => !step.spec.dims[ROWS].is_open(),
    };
    chain.iter().all(is_fixed)
}

/// Whether `step` should join a chain: it alone reads the chain's large result, row by row, and all still fit the cache.
pub fn extends(plan: &Plan, uses: &[usize], chain: &[Step], step: &Step) -> bool {
    let last = &chain[chain.len() - 1];
    let (dims, written) = (&last.spec.dims, last.args[OUTPUT]);
    let is_image = |step: &Step| {
        matches!(&step.spec.dims[..], [batch, rows, _, _] if batch.is(1) && rows.most() <= MOST_ROWS)
            && step.is_divisible(ROWS)
    };
    let waits_for_memory = is_window(last) || is_window(step) || last.spec.anchor == Anchor::Elementwise;
    if !(is_image(last) && is_image(step) && waits_for_memory) {
        return false;
    }
    let dense = StridedView::dense(written.buffer, last.spec.args[OUTPUT].storage, dims.clone());
    let mut read = dense.access(4);
    let reads_rows = match &step.spec.anchor {
        Anchor::Window { axes, .. } => [&axes[0].input, &axes[1].input, &step.spec.dims[3]].into_iter().eq(&dims[1..]),
        Anchor::Contraction(Contraction { taps, depth, weights: Weights::Packed, .. }) => {
            read.strides[3] = 0;
            taps.is_empty() && *depth == dims[3] && step.spec.dims[..3] == dims[..3]
        }
        _ => false,
    };
    let is_private = plan.is_in_arena(written.buffer)
        && uses[written.buffer.0] == 2
        && (written, &last.spec.args[OUTPUT]) == (dense.view, &dense.access(4));
    if !(reads_rows && is_private && (step.args[INPUT], &step.spec.args[INPUT]) == (written, &read)) {
        return false;
    }
    // Winograd's algorithm cuts bands of its own, and gains far more.
    if super::winograd::choose(plan, last).is_some() {
        return false;
    }
    let longer = [chain, std::slice::from_ref(step)].concat();
    dims[ROWS].most() * row_bytes(last) > plan.cpu.target().cache_bytes
        && footprint(plan, &longer, 1) <= plan.cpu.target().cache_bytes * 3 / 4
}

/// The rings and weights of a chain whose last step takes `height` rows at a time.
fn footprint(plan: &Plan, chain: &[Step], height: usize) -> usize {
    let capacities = match has_fixed_rows(chain) {
        true => {
            let steps = cut(plan, chain, 0..chain[chain.len() - 1].spec.dims[ROWS].most(), height);
            let order = BandOrder::new(&steps);
            let rows = |writer: &Step| order.ring_bytes(writer.args[OUTPUT].buffer) / row_bytes(writer);
            chain[..chain.len() - 1].iter().map(rows).collect()
        }
        false => super::open_bands::capacities(chain, height),
    };
    let rings = chain.iter().zip(capacities).map(|(step, rows)| rows * used_row_bytes(step));
    let weights = chain.iter().flat_map(|step| &step.args).map(|arg| match &plan.buffer(arg.buffer).home {
        Home::Weights { filter, .. } => filter.len() * filter.dtype().size().max(2),
        _ => 0,
    });
    rings.chain(weights).sum()
}

fn input_rows(step: &Step, rows: Range<usize>) -> Range<usize> {
    fixed(&step.input_rows(open(rows))).expect("the chain has fixed rows")
}

/// The steps of a chain whose last takes `rows`, `height` at a time. Each band of the others feeds one of its reader's.
fn cut<'a>(plan: &Plan, chain: &'a [Step], mut rows: Range<usize>, mut height: usize) -> Vec<CutStep<'a>> {
    let mut steps = Vec::new();
    for step in chain.iter().rev() {
        steps.insert(0, CutStep::new(plan, step, Some(Cut { axis: ROWS, rows: rows.clone(), height })));
        rows = input_rows(step, rows);
        height *= if let Anchor::Window { axes, .. } = &step.spec.anchor { axes[0].stride } else { 1 };
    }
    steps
}

/// How many rows the last step of a chain takes at a time.
pub fn height(plan: &Plan, chain: &[Step]) -> usize {
    let fits = |&height: &usize| footprint(plan, chain, height) <= plan.cpu.target().cache_bytes / 2;
    let is_too_thin = |height: usize| height / 2 * chain[chain.len() - 1].spec.dims[2].typical() < LEAST_PIXELS;
    [8, 4, 2].into_iter().find(|height| fits(height) || is_too_thin(*height)).unwrap_or(1)
}

/// The bytes behind a step's result that its reader may load, and does not use.
pub fn slack(plan: &Plan, writer: &Step) -> usize {
    let (buffer, storage) = (writer.args[OUTPUT].buffer, writer.spec.args[OUTPUT].storage);
    plan.buffer(buffer).bytes - StridedView::dense(buffer, storage, writer.spec.dims.clone()).end()
}

/// Appends the bands that compute `rows` of a chain's last step.
pub fn emit(plan: &mut Plan, chain: &[Step], rows: Range<usize>, steps: &mut Vec<Step>) {
    let cut_steps = cut(plan, chain, rows, height(plan, chain));
    let writers = &chain[..chain.len() - 1];
    let rings: Vec<_> = writers.iter().map(|writer| (writer.args[OUTPUT].buffer, slack(plan, writer))).collect();
    steps.extend(ring::bands(plan, &BandOrder::new(&cut_steps), &rings));
}
