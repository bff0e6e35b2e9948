//! Runs a chain of layers a few rows at a time, which is known as *line buffering* or depth-first execution.
//!
//! A depthwise layer does little work for each byte, so it waits for memory if its input is larger than the cache. But one
//! row of its result needs only a few rows of that input. So the layers take turns, and each tensor between them shrinks to
//! a ring of rows. Nothing is computed twice and nothing is copied. For a 1x1 layer `A` before a 3x3 layer `B` with padding:
//!
//! ```text
//! A0 A1 B0   A2 B1   A3 B2   ..      B1 reads rows 0 to 2; then A3 takes the place of row 0 in a ring of 3
//! ```

use std::ops::Range;

use planish_ir::{DType, Tensor};

use super::part::{ROWS, fixed, open, part};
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
        true => BandOrder::new(chain, 0..chain[chain.len() - 1].spec.dims[ROWS].most(), height).capacities,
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

/// The order in which a chain's steps take their rows. Each runs only when its reader needs more.
struct BandOrder<'a> {
    chain: &'a [Step],
    /// How many rows each step takes at once. Equal bands share one kernel.
    heights: Vec<usize>,
    /// All the rows that each step must compute, and the next that it will.
    spans: Vec<Range<usize>>,
    next: Vec<usize>,
    /// Rows in the ring after each step but the last: a multiple of its height, so that no band wraps.
    capacities: Vec<usize>,
    bands: Vec<(usize, Range<usize>)>,
}

impl<'a> BandOrder<'a> {
    fn new(chain: &'a [Step], rows: Range<usize>, height: usize) -> Self {
        let (mut heights, mut spans) = (vec![height], vec![rows.clone()]);
        for reader in chain[1..].iter().rev() {
            let stride = if let Anchor::Window { axes, .. } = &reader.spec.anchor { axes[0].stride } else { 1 };
            heights.insert(0, heights[0] * stride);
            spans.insert(0, input_rows(reader, spans[0].clone()));
        }
        let (next, capacities) = (spans.iter().map(|span| span.start).collect(), heights[..chain.len() - 1].to_vec());
        let mut order = BandOrder { chain, heights, spans, next, capacities, bands: Vec::new() };
        order.reach(chain.len() - 1, rows.end);
        order
    }

    fn reach(&mut self, index: usize, end: usize) {
        while self.next[index] < end {
            let rows = self.next[index]..self.spans[index].end.min(self.next[index] + self.heights[index]);
            if let Some(writer) = index.checked_sub(1) {
                let needed = input_rows(&self.chain[index], rows.clone());
                self.reach(writer, needed.end);
                let held = self.next[writer].saturating_sub(needed.start).next_multiple_of(self.heights[writer]);
                self.capacities[writer] = self.capacities[writer].max(held);
            }
            self.next[index] = rows.end;
            self.bands.push((index, rows));
        }
    }

    /// Where a row of a step's result lies in its ring.
    fn offset(&self, index: usize, row: usize) -> usize {
        (row - self.spans[index].start) % self.capacities[index] * row_bytes(&self.chain[index])
    }
}

/// How many rows the last step of a chain takes at a time.
pub fn height(plan: &Plan, chain: &[Step]) -> usize {
    let fits = |&height: &usize| footprint(plan, chain, height) <= plan.cpu.target().cache_bytes / 2;
    let is_too_thin = |height: usize| height / 2 * chain[chain.len() - 1].spec.dims[2].typical() < LEAST_PIXELS;
    [8, 4, 2].into_iter().find(|height| fits(height) || is_too_thin(*height)).unwrap_or(1)
}

/// The rows of a step's result that are held at one time, and a table of where some rows lie in them.
#[derive(Clone, Copy)]
pub struct Ring {
    pub rows: BufferId,
    table: BufferId,
}

impl Ring {
    pub fn new(plan: &mut Plan, writer: &Step, capacity: usize, offsets: impl Iterator<Item = usize>) -> Ring {
        let whole = plan.buffer(writer.args[OUTPUT].buffer).bytes;
        let slack =
            whole - StridedView::dense(BufferId(0), writer.spec.args[OUTPUT].storage, writer.spec.dims.clone()).end();
        let table = Tensor::vector(offsets.map(|offset| offset as i32).collect());
        let rows = plan.add_buffer(Home::Arena { offset: 0 }, capacity * row_bytes(writer) + slack);
        Ring { rows, table: plan.add_buffer(Home::Constant(table.clone()), table.bytes().len()) }
    }

    /// Has a band read the ring: a window through the table, in which the first row of its input has this `entry`, and
    /// any other step from `offset` on.
    pub fn feed(self, band: &mut Step, offset: Size, entry: Size) {
        let Anchor::Window { ring, .. } = &mut band.spec.anchor else { return band.redirect(INPUT, self.rows, offset) };
        let table = *ring.insert(band.args.len());
        band.redirect(INPUT, self.rows, Size::ZERO);
        band.spec.args[INPUT].strides[ROWS] = 0;
        band.args.push(View { buffer: self.table, offset: 0 });
        band.spec.args.push(Access::new(DType::I32, vec![0, 1, 0, 0]));
        band.skip(table, entry);
    }
}

/// Appends the bands that compute `rows` of a chain's last step.
pub fn emit(plan: &mut Plan, chain: &[Step], rows: Range<usize>, steps: &mut Vec<Step>) {
    let order = BandOrder::new(chain, rows, height(plan, chain));
    let mut rings = Vec::new();
    for (index, (writer, &capacity)) in chain.iter().zip(&order.capacities).enumerate() {
        rings.push(Ring::new(plan, writer, capacity, order.spans[index].clone().map(|row| order.offset(index, row))));
    }
    for (index, rows) in order.bands.iter().cloned() {
        let mut band = part(plan, &chain[index], ROWS, open(rows.clone()));
        if let Some(ring) = rings.get(index) {
            band.redirect(OUTPUT, ring.rows, order.offset(index, rows.start).into());
        }
        if let Some(writer) = index.checked_sub(1) {
            let first = input_rows(&chain[index], rows).start;
            rings[writer].feed(
                &mut band,
                order.offset(writer, first).into(),
                (first - order.spans[writer].start).into(),
            );
        }
        steps.push(band);
    }
}
