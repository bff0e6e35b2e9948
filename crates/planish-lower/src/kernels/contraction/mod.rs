//! Convolutions and matrix products: one loop nest for every CPU and number type.
//!
//! A convolution is a matrix product whose rows are pieces of the input. They are read where they lie, with no `im2col` copy,
//! which is known as *implicit GEMM*. A tile of pixels by channels stays in registers for its whole sum:
//!
//! ```text
//! for each tile of pixels, and each tile of channels:
//!     sums = biases
//!     for each tap, and each step along the depth:
//!         sums += inputs * weights
//!     store formula(sums)
//! ```
//!
//! Where the weights are too large for the cache, channels become the outer loop. What one step looks like is the business
//! of its [`Scheme`](crate::Scheme), and `panels` lays the weights out in the order of their use.

mod panels;
mod tile_sum;

use crate::{Contraction, Extent, INPUT, Spec, WEIGHTS, Weights};
use planish_ir::Size;
use planish_kernel::{Builder, Cpu, Stmt, Value};

use crate::kernels::cursor::{Axis, Blocks, Cursor, collapse};
use crate::kernels::number::Number;
use crate::kernels::store::{Site, store};
pub use panels::Panels;
pub(crate) use tile_sum::TileSum;

/// About how many multiplies an innermost loop should hold. Fewer leave its own overhead visible, and more fill the
/// cache of decoded instructions.
const DOTS_IN_A_LOOP: usize = 48;
/// Weights up to this size stay in the second-level cache while every tile of pixels passes over them.
pub(crate) const CACHED_WEIGHT_BYTES: usize = 128 << 10;

/// Smaller weights are not worth the instructions that would prefetch them.
const PREFETCHED_WEIGHT_BYTES: usize = 128 << 10;
/// Where the number of tiles is open, each fetches as much as if there were this many. More of them then overlap.
const OPEN_PREFETCH_PACE: usize = 6;
const CACHE_LINE: i64 = 64;

/// The loops of a spec. Their cursors end in one more address than the spec has arguments: what to prefetch.
struct Nest<'a> {
    spec: &'a Spec,
    contraction: &'a Contraction,
    /// Loops that change the weights: groups and batches.
    batches: Vec<Axis>,
    rows: Vec<Axis>,
    /// The axis along which a tile's pixels lie.
    pixels: Axis,
    channels: Axis,
    /// Whether each panel of weights meets all pixels before the next one is read.
    is_panel_major: bool,
    /// How many tiles read each weight, if weights are to be prefetched.
    prefetch_pace: Option<usize>,
    panels: Panels,
}

impl<'a> Nest<'a> {
    fn new(spec: &'a Spec, contraction: &'a Contraction, cpu: Cpu) -> Self {
        let mut outer = Axis::all(spec);
        let mut channels = outer.pop().expect("a contraction has channels");
        let (mut batches, rows): (Vec<_>, Vec<_>) = outer.into_iter().partition(|axis| axis.strides[WEIGHTS] != 0);
        let mut rows = collapse(&rows);
        let pixels = rows.pop().unwrap_or_else(|| Axis::single(spec));
        let panels = Panels::new(spec, contraction, cpu);
        let is_packed = contraction.weights == Weights::Packed;
        if is_packed {
            channels.strides[WEIGHTS] = panels.channel_bytes() as i64;
            batches.iter_mut().for_each(|groups| groups.strides[WEIGHTS] = panels.group_bytes() as i64);
        }
        let weight_bytes = batches.iter().map(|axis| axis.count.typical()).product::<usize>() * panels.group_bytes();
        let tiles: Size =
            rows.iter().map(|axis| &axis.count).chain([&pixels.count.ceil_div(contraction.tile.pixels)]).product();
        let tiles = tiles.number().unwrap_or(tiles.most().min(OPEN_PREFETCH_PACE));
        // One tile streams its weights, which the processor foresees by itself. Many make the first one's wait small.
        let prefetch_pace =
            (is_packed && weight_bytes >= PREFETCHED_WEIGHT_BYTES && (2..=64).contains(&tiles)).then_some(tiles);
        let is_panel_major = panels.group_bytes() > CACHED_WEIGHT_BYTES;
        let batches = collapse(&batches);
        let mut nest =
            Nest { spec, contraction, batches, rows, pixels, channels, is_panel_major, prefetch_pace, panels };
        nest.add_prefetch_strides();
        nest
    }

    /// The weights that all pixels pass over before any others are read.
    fn reused_bytes(&self) -> usize {
        let panel = self.panels.panel_channels * self.panels.channel_bytes();
        if self.is_panel_major { panel } else { self.panels.group_bytes() }
    }

    /// Only the first tile to read some weights would wait for memory, so every tile fetches its share of the next.
    fn add_prefetch_strides(&mut self) {
        let (pace, mut share) = (self.prefetch_pace.unwrap_or(1) as i64, Size::from(self.reused_bytes()));
        let scale = i64::from(self.prefetch_pace.is_some());
        self.batches.iter_mut().for_each(|axis| axis.strides.push(scale * axis.strides[WEIGHTS]));
        for axis in self.rows.iter_mut().chain([&mut self.pixels]) {
            share = share.floor_div(&axis.count);
            axis.strides.push(0);
            axis.set_stride(self.spec.args.len(), &share * scale);
        }
        let channel = self.channels.strides[WEIGHTS];
        self.channels.strides.push(scale * if self.is_panel_major { channel } else { channel / pace });
    }

    fn over_pixels(&self, b: &mut Builder, at: &Cursor, mut body: impl FnMut(&mut Builder, &Cursor, usize)) {
        at.nest(b, &self.rows, |b, at| {
            at.blocks(b, &self.pixels, Blocks::Even(self.contraction.tile.pixels), &mut body)
        });
    }

    fn over_channels(&self, b: &mut Builder, at: &Cursor, body: impl FnMut(&mut Builder, &Cursor, usize)) {
        at.blocks(b, &self.channels, Blocks::Full(self.panels.panel_channels), body);
    }

    fn compute_tile(&self, b: &mut Builder, at: &Cursor, pixels: usize, channels: usize) {
        let tile = TileSum::new(
            b.cpu(),
            self.spec,
            self.contraction,
            &self.panels,
            pixels,
            self.pixels.strides[INPUT],
            channels,
        );
        let (initial, weights) = tile.start(b, at[WEIGHTS]);
        let start = Cursor(vec![at[INPUT], weights, at[self.spec.args.len()]]);
        let sums = match self.contraction.scheme.is_scaled() {
            true => self.sum_over_blocks(b, &tile, &start, &initial),
            false => self.sum_over_taps(b, &tile, &self.contraction.taps, &start, &initial),
        };
        let dtype = self.spec.formula.terms[0].1;
        let results = tile.finish(b, sums).into_iter().map(|sum| Some(Number::in_register(sum, dtype)));
        let row = |pixel| Site::run(self.spec, &self.channels, &at.moved(&self.pixels, pixel), channels, b.lanes());
        let sites: Vec<Site> = (0..pixels).flat_map(row).collect();
        store(b, sites.into_iter().zip(results));
    }

    fn sum_over_blocks(&self, b: &mut Builder, tile: &TileSum, at: &Cursor, sums: &[Value]) -> Vec<Value> {
        let steps = (self.contraction.runs() * self.panels.steps_in_a_run()) as i64;
        let [input, weights] = tile.step_bytes().map(|bytes| bytes * steps);
        let whole = weights + tile.factor_bytes() as i64;
        let blocks = Axis::new(self.contraction.blocks, vec![input, whole, self.ahead(whole)]);
        at.fold(b, &blocks, sums, |b, at, sums| {
            let sums = self.sum_over_taps(b, tile, &self.contraction.taps, at, sums);
            tile.end_block(b, sums, at[1].shifted(weights))
        })
    }

    /// How far the prefetching moves while a tile reads this much.
    fn ahead(&self, bytes: i64) -> i64 {
        self.prefetch_pace.map_or(0, |pace| bytes.cast_unsigned().div_ceil(pace as u64) as i64)
    }

    fn sum_over_taps(
        &self,
        b: &mut Builder,
        tile: &TileSum,
        taps: &[(usize, isize)],
        at: &Cursor,
        sums: &[Value],
    ) -> Vec<Value> {
        let steps = self.panels.steps_in_a_run();
        let [_, weights_step] = tile.step_bytes();
        let ahead_step = self.ahead(weights_step);
        let dots_in_a_step = sums.len() * if self.contraction.scheme.is_scaled() { self.panels.step_depth } else { 1 };
        let Some((&(count, stride), inner)) = taps.split_first() else {
            return self.sum_over_run(b, tile, at, sums, dots_in_a_step);
        };
        let inner_steps = steps * inner.iter().map(|tap| tap.0).product::<usize>();
        let input_bytes = self.spec.args[INPUT].storage.elem.bytes() as i64;
        let [weights, ahead] = [weights_step, ahead_step].map(|step| step * inner_steps as i64);
        let axis = Axis::new(count, vec![stride as i64 * input_bytes, weights, ahead]);
        let tap = |b: &mut Builder, at: &Cursor, sums: &[Value]| self.sum_over_taps(b, tile, inner, at, sums);
        if count * inner_steps * dots_in_a_step <= 2 * DOTS_IN_A_LOOP {
            return (0..count).fold(sums.to_vec(), |sums, index| tap(b, &at.moved(&axis, index), &sums));
        }
        at.fold(b, &axis, sums, tap)
    }

    fn sum_over_run(
        &self,
        b: &mut Builder,
        tile: &TileSum,
        at: &Cursor,
        sums: &[Value],
        dots_in_a_step: usize,
    ) -> Vec<Value> {
        let depth = &self.contraction.depth;
        let steps = self.panels.steps_in_a_run() - usize::from(self.panels.has_short_step());
        let [input_step, weights_step] = tile.step_bytes();
        let ahead_step = self.ahead(weights_step);
        let unroll = (DOTS_IN_A_LOOP / dots_in_a_step).max(1).next_multiple_of(tile.steps_in_a_load());
        // A short run goes whole, rather than as one round of a loop and a remainder.
        let unroll = if steps <= 2 * unroll + 1 && !depth.is_open() { steps.max(1) } else { unroll };
        let steps = if depth.is_open() { depth.ceil_div(self.panels.step_depth) } else { steps.into() };
        let axis = Axis::new(steps, vec![input_step, weights_step, ahead_step]);
        let mut sums = at.fold_blocks(b, &axis, Blocks::Full(unroll), sums, |b, at, steps, sums| {
            for line in (0..ahead_step * steps as i64).step_by(CACHE_LINE as usize) {
                b.push(Stmt::Prefetch(at[2].shifted(line)));
            }
            tile.accumulate(b, sums, at[0], at[1], steps)
        });
        if self.panels.has_short_step() {
            tile.end_run(b, &mut sums, at[0], at[1]);
        }
        sums
    }
}

pub fn generate(b: &mut Builder, spec: &Spec, contraction: &Contraction) {
    let nest = Nest::new(spec, contraction, b.cpu());
    let mut start = Cursor::start(b, spec);
    start.0.push(start[WEIGHTS] + nest.reused_bytes());
    start.nest(b, &nest.batches, |b, at| {
        if !nest.is_panel_major {
            nest.over_pixels(b, at, |b, at, pixels| {
                nest.over_channels(b, at, |b, at, channels| nest.compute_tile(b, at, pixels, channels))
            });
        } else {
            nest.over_channels(b, at, |b, at, channels| {
                nest.over_pixels(b, at, |b, at, pixels| nest.compute_tile(b, at, pixels, channels))
            });
        }
    });
}
