//! Layers that slide a window: depthwise convolutions, pools, and where memory is scarce any convolution.
//!
//! They need no halo. Along the last spatial axis, tiles at the edges are written without the taps that fall outside.
//! Along the others, the loop over taps finds its bounds as it runs. So it does for the pixels at the edges of an open
//! last axis, one at a time.
//!
//! Each input is read by several rows of outputs, and each weight by all. One row of 14 pixels by 672 channels already
//! fills the first-level cache, so a depthwise layer takes a few channels down a narrow strip of the picture instead.

mod convolution;
mod depthwise;
mod pool;
mod quads;

use std::ops::Range;

use crate::kernels::sizes::{evaluate, shifted, with_size};
use crate::{INPUT, Spec, even_blocks, typical_count};
use planish_ir::{OpenWindowAxis, Size, WindowAxis};
use planish_kernel::{Address, Builder, Cpu, Elem, IntOp, Value};

use crate::kernels::cursor::{Axis, Blocks, Cursor, collapse};
use crate::kernels::number::Number;
use crate::kernels::store::{Site, store};
pub use convolution::convolution;
pub use depthwise::{Taps, depthwise};
pub use pool::pool;
pub use quads::depthwise_quads;
pub(crate) use quads::quad_storage;

/// An open row needs code for every length up to its tile's.
const LONGEST_OPEN_TILE: usize = 6;

#[derive(Clone)]
pub struct Slider<'a> {
    spec: &'a Spec,
    windows: Vec<OpenWindowAxis>,
    batch: Axis,
    /// One for each window, with the input moving by the window's stride.
    spatial: Vec<Axis>,
    /// The argument that moves along each window: the input, or for the rows of a ring, the table of their offsets.
    movers: Vec<usize>,
    /// Bytes by which it moves for each input element.
    input_strides: Vec<i64>,
    channels: Axis,
}

/// The taps along an outer axis that meet the input, for the current output.
#[derive(Clone, Copy)]
struct Clip {
    first: Value,
    count: Value,
}

/// Which loop is the outermost.
#[derive(Clone, Copy)]
enum Order {
    /// Rows, strips, channels: the order of memory, which prefetchers follow.
    Rows,
    /// Channels, strips, rows: a tile finds its weights and most of its inputs in the first-level cache.
    Strips,
}

/// Adjacent outputs along the last spatial axis.
struct Strip<'a> {
    slider: &'a Slider<'a>,
    /// Present for a pixel at the edge of an open axis.
    clip: Option<Clip>,
    taps: &'a [Range<usize>],
}

/// Adjacent outputs along the last spatial axis, by a run of channels.
struct WindowTile<'a> {
    slider: &'a Slider<'a>,
    /// The input is at the first tap of the first pixel, moved down to the first row that exists.
    at: &'a Cursor,
    clips: &'a [Clip],
    /// For each pixel, the taps along the last axis that meet the input.
    taps: &'a [Range<usize>],
    channels: usize,
}

impl<'a> Slider<'a> {
    pub fn new(spec: &'a Spec, windows: &[OpenWindowAxis], ring: Option<usize>) -> Self {
        let mut spatial = Axis::all(spec);
        let channels = spatial.pop().expect("a window layer has channels");
        let batch = spatial.remove(0);
        let movers: Vec<usize> = (0..windows.len()).map(|level| ring.filter(|_| level == 0).unwrap_or(INPUT)).collect();
        let input_strides = spatial.iter().zip(&movers).map(|(axis, &mover)| axis.strides[mover]).collect();
        for ((axis, window), &mover) in spatial.iter_mut().zip(windows).zip(&movers) {
            axis.strides[mover] *= window.stride as i64;
        }
        Slider { spec, windows: windows.to_vec(), batch, spatial, movers, input_strides, channels }
    }

    fn last(&self) -> usize {
        self.windows.len() - 1
    }

    /// For a layer with weights. A picture that comes from main memory is best read in order.
    fn best_order(&self, cpu: Cpu) -> Order {
        let strides: usize = self.windows.iter().map(|window| window.stride).product();
        let input_bytes = strides * typical_count(&self.spec.dims[1..]) * self.spec.args[INPUT].storage.elem.bytes();
        if input_bytes <= 4 * cpu.target().cache_bytes { Order::Strips } else { Order::Rows }
    }

    /// Covers the output with tiles of at most `pixels` by `channels`.
    fn slide(&self, b: &mut Builder, pixels: usize, channels: usize, order: Order, body: &mut TileBody) {
        let mut start = Cursor::start(b, self.spec);
        for ((window, &stride), &mover) in self.windows.iter().zip(&self.input_strides).zip(&self.movers) {
            start.0[mover] = shifted(b, start[mover], &(&window.pad_before * -stride));
        }
        let mut tile = |b: &mut Builder, at: &Cursor, clips: &[Clip], strip: &Strip, channels: usize| {
            let clips = &[clips, strip.clip.as_slice()].concat();
            body(b, &WindowTile { slider: strip.slider, at, clips, taps: strip.taps, channels })
        };
        let blocks = Blocks::Full(channels);
        start.nest(b, &collapse(std::slice::from_ref(&self.batch)), |b, at| match order {
            Order::Rows => self.over_rows(b, at, &[], &mut |b, at, clips| {
                self.over_strips(b, at, pixels, &mut |b, at, strip| {
                    at.blocks(b, &self.channels, blocks, |b, at, channels| tile(b, at, clips, strip, channels))
                })
            }),
            Order::Strips => at.blocks(b, &self.channels, blocks, |b, at, channels| {
                self.over_strips(b, at, pixels, &mut |b, at, strip| {
                    self.over_rows(b, at, &[], &mut |b, at, clips| tile(b, at, clips, strip, channels))
                })
            }),
        });
    }

    /// Cuts the last spatial axis into strips of at most `pixels`.
    fn over_strips(&self, b: &mut Builder, at: &Cursor, pixels: usize, body: &mut StripBody) {
        let Some(window) = self.windows[self.last()].fixed() else {
            return self.over_open_strips(b, at, pixels.min(LONGEST_OPEN_TILE), body);
        };
        let mut done = 0;
        for (taps, count) in row_tiles(&window, pixels) {
            let (row, strip) = (&self.spatial[self.last()], Strip { slider: self, clip: None, taps: &taps });
            at.moved(row, done).nest(b, &[row.stepped(taps.len(), count)], |b, at| body(b, at, &strip));
            done += taps.len() * count;
        }
    }

    /// The pixels that have all their taps go in tiles. For the others the row is one more outer axis.
    fn over_open_strips(&self, b: &mut Builder, at: &Cursor, pixels: usize, body: &mut StripBody) {
        let (level, window) = (self.last(), &self.windows[self.last()]);
        let first = window.pad_before.ceil_div(window.stride).lesser(&window.output);
        let end = (&window.input + &window.pad_before - window.span()).floor_div(window.stride) + 1;
        let end = end.lesser(&window.output).greater(&first);
        let edge = self.with_unit_axis();
        let edge_pixels = |b: &mut Builder, outputs: Range<&Size>, body: &mut StripBody| {
            self.over_axis(b, at, level, outputs, &mut |b, at, clip| {
                body(b, at, &Strip { slider: &edge, clip: Some(clip), taps: std::slice::from_ref(&(0..1)) })
            })
        };
        edge_pixels(b, &Size::ZERO..&first, body);
        let row = self.spatial[level].with_count(&end - &first);
        at.moved_by(b, &row, &first).blocks(b, &row, Blocks::Even(pixels), |b, at, size| {
            body(b, at, &Strip { slider: self, clip: None, taps: &vec![0..window.kernel; size] })
        });
        edge_pixels(b, &end..&window.output, body);
    }

    /// The same layer with one more spatial axis, which has one element and one tap.
    fn with_unit_axis(&self) -> Self {
        let (input, output, pad_before, pad_after) = (Size::ONE, Size::ONE, Size::ZERO, Size::ZERO);
        let mut slider = self.clone();
        slider.windows.push(OpenWindowAxis { input, kernel: 1, stride: 1, dilation: 1, pad_before, pad_after, output });
        slider.spatial.push(Axis::single(self.spec));
        slider.movers.push(INPUT);
        slider.input_strides.push(0);
        slider
    }

    fn over_rows(
        &self,
        b: &mut Builder,
        at: &Cursor,
        clips: &[Clip],
        body: &mut dyn FnMut(&mut Builder, &Cursor, &[Clip]),
    ) {
        let level = clips.len();
        if level == self.last() {
            return body(b, at, clips);
        }
        self.over_axis(b, at, level, &Size::ZERO..&self.windows[level].output, &mut |b, at, clip| {
            self.over_rows(b, at, &[clips, &[clip]].concat(), body)
        });
    }

    /// Loops over some outputs along one axis, and finds the taps of each that meet the input.
    fn over_axis(
        &self,
        b: &mut Builder,
        at: &Cursor,
        level: usize,
        outputs: Range<&Size>,
        body: &mut dyn FnMut(&mut Builder, &Cursor, Clip),
    ) {
        let (window, axis) = (&self.windows[level], self.spatial[level].with_count(outputs.end - outputs.start));
        let reach = (&window.output - 1) * window.stride + window.span() - &window.pad_before;
        let is_clipped = window.pad_before.is_at_most(0) != Some(true) || reach.is_at_most(&window.input) != Some(true);
        let above = evaluate(b, &(&window.pad_before - outputs.start * window.stride));
        // `above` counts the rows from the window's first tap down to the input's first row.
        at.moved_by(b, &axis, outputs.start).fold(b, &axis, &[above], |b, at, above| {
            let (mut at, above) = (at.clone(), above[0]);
            let mut clip = Clip { first: b.int(0), count: b.int(window.kernel as i64) };
            if is_clipped {
                let mut taps_before = |rows: &Size| {
                    let rows = with_size(b, IntOp::Add, above, &(rows + (window.dilation - 1)));
                    let taps = b.int_op_with(IntOp::Div, rows, window.dilation as i64);
                    let taps = b.int_op_with(IntOp::Max, taps, 0);
                    b.int_op_with(IntOp::Min, taps, window.kernel as i64)
                };
                let (first, end) = (taps_before(&Size::ZERO), taps_before(&window.input));
                clip = Clip { first, count: b.int_op(IntOp::Sub, end, first) };
                let (mover, skipped) = (self.movers[level], b.int_op_with(IntOp::Mul, first, self.tap_bytes(level)));
                at.0[mover] = b.advance(at[mover], skipped);
            }
            body(b, &at, clip);
            vec![b.int_op_with(IntOp::Sub, above, window.stride as i64)]
        });
    }

    fn tap_bytes(&self, level: usize) -> i64 {
        self.input_strides[level] * self.windows[level].dilation as i64
    }
}

type TileBody<'a> = dyn FnMut(&mut Builder, &WindowTile) + 'a;
type StripBody<'a> = dyn FnMut(&mut Builder, &Cursor, &Strip) + 'a;

/// The tiles of one row, as the taps of each pixel, with equal neighbours counted together.
fn row_tiles(window: &WindowAxis, pixels: usize) -> Vec<(Vec<Range<usize>>, usize)> {
    let (mut tiles, mut outputs): (Vec<(Vec<_>, usize)>, _) = (Vec::new(), 0..window.output);
    for size in even_blocks(window.output, pixels).flat_map(|(size, count)| std::iter::repeat_n(size, count)) {
        let taps: Vec<_> = outputs.by_ref().take(size).map(|output| taps_inside(window, output)).collect();
        match tiles.last_mut() {
            Some((same, count)) if *same == taps => *count += 1,
            _ => tiles.push((taps, 1)),
        }
    }
    tiles
}

fn taps_inside(window: &WindowAxis, output: usize) -> Range<usize> {
    let taps_before = |index: usize| {
        (window.pad_before + index).saturating_sub(output * window.stride).div_ceil(window.dilation).min(window.kernel)
    };
    taps_before(0)..taps_before(window.input)
}

type RowBody<'a> = dyn FnMut(&mut Builder, Address, Address, &[Value]) -> Vec<Value> + 'a;

impl WindowTile<'_> {
    /// Loops over the rows of the window that meet the input. `weights` has `tap_bytes` for each tap of the window.
    fn over_taps(
        &self,
        b: &mut Builder,
        weights: Address,
        tap_bytes: i64,
        initial: &[Value],
        row: &mut RowBody,
    ) -> Vec<Value> {
        self.over_taps_from(0, b, [self.at[INPUT], weights], tap_bytes, initial, row)
    }

    fn over_taps_from(
        &self,
        level: usize,
        b: &mut Builder,
        [input, weights]: [Address; 2],
        tap_bytes: i64,
        initial: &[Value],
        row: &mut RowBody,
    ) -> Vec<Value> {
        let Some(clip) = self.clips.get(level) else { return row(b, input, weights, initial) };
        let weights_stride =
            self.slider.windows[level + 1..].iter().map(|w| w.kernel as i64).product::<i64>() * tap_bytes;
        let skipped = b.int_op_with(IntOp::Mul, clip.first, weights_stride);
        let mover = self.slider.movers[level];
        let rows = if mover == INPUT { input } else { self.at[mover] };
        let cursors = [(rows, self.slider.tap_bytes(level)), (b.advance(weights, skipped), weights_stride)];
        b.fold_dynamic(clip.count, &cursors, initial, |b, at, sums| {
            let input = if mover == INPUT {
                at[0]
            } else {
                let offset = b.load_int(Elem::I32, at[0]);
                b.advance(input, offset)
            };
            self.over_taps_from(level + 1, b, [input, at[1]], tap_bytes, sums, row)
        })
    }

    /// The vectors of input that lie `column` elements along the row at `input`.
    fn inputs(&self, b: &Builder, input: Address, column: usize) -> Vec<Site<'_>> {
        let mut at = self.at.clone();
        at.0[INPUT] = input.shifted(column as i64 * self.slider.input_strides[self.slider.last()]);
        Site::run(self.slider.spec, &self.slider.channels, &at, self.channels, b.lanes())
    }

    /// Writes the results, which go pixel by pixel.
    fn store(&self, b: &mut Builder, results: impl IntoIterator<Item = Number>) {
        let Slider { spec, spatial, channels, .. } = self.slider;
        let pixel = |pixel| {
            Site::run(spec, channels, &self.at.moved(&spatial[self.slider.last()], pixel), self.channels, b.lanes())
        };
        let sites: Vec<Site> = (0..self.taps.len()).flat_map(pixel).collect();
        store(b, sites.into_iter().zip(results.into_iter().map(Some)));
    }
}
