//! Depthwise convolution of bytes, with the dot products of AVX-512 VNNI.
//!
//! A dot product sums four neighbouring bytes, but a depthwise layer sums over pixels, and its neighbours in memory are
//! channels. So four pixels are interleaved as they are loaded, into a *quad* for each channel. An output takes each quad
//! that its window meets, with the weights shifted into place. For three taps, six dots do the work of twelve multiplies:
//!
//! ```text
//! quads      x0 x1 x2 x3 | x4 x5 x6 x7
//! output 0   w0 w1 w2  0
//! output 1    0 w0 w1 w2
//! output 2    0  0 w0 w1 | w2  0  0  0
//! output 3    0  0  0 w0 | w1 w2  0  0
//! ```
//!
//! The input also stays 8 bits wide, which spares both its writer and this layer three quarters of their traffic. With
//! narrower vectors, the shuffles cost what the dots save, so other CPUs multiply floats.

use std::ops::{Range, RangeInclusive};

use planish_ir::{DType, OpenWindowAxis};
use planish_kernel::{Address, Builder, Cpu, Dot, Elem, Op, Type, Value};

use super::{Slider, WindowTile};
use crate::kernels::number::{I32_RANGE, Number};
use crate::{Extent, INPUT, Scheme, Storage, WEIGHTS};

/// A narrower row gains nothing, and a wider one would make the code too long.
const WIDTHS: RangeInclusive<usize> = 3..=9;
/// The registers that hold four pixels while they are interleaved, and two constants.
const OPERAND_REGISTERS: usize = 8;

/// More pixels gain nothing, and make the code longer.
const LONGEST_TILE: usize = 14;

/// How the input of a layer on i8 weights must be stored for quads, if they suit it. `row` is its last spatial axis.
pub(crate) fn quad_storage(cpu: Cpu, input: DType, row: &OpenWindowAxis) -> Option<Storage> {
    let has_instructions = cpu.has_dot(Dot::U8S8Quads) && cpu.shuffles_bytes();
    let suits = input.is_8_bit() && row.dilation == 1 && WIDTHS.contains(&row.kernel);
    (has_instructions && suits).then(|| Scheme::U8S8Quads.microkernel().input_storage(input, 0))
}

/// The packed weights of one channel. Each tap has a word that starts with its weight and goes on along its row. A second
/// such table holds, for the first three taps of each row, the words that start one, two and three places before it.
pub(super) fn words(taps: &[f64], width: usize) -> Vec<[u8; 4]> {
    let word = |row: &[f64], first_tap: isize| {
        let weight =
            |byte: usize| first_tap.checked_add_unsigned(byte).and_then(|tap| row.get(usize::try_from(tap).ok()?));
        std::array::from_fn(|byte| weight(byte).map_or(0, |&weight| (weight as i8).cast_unsigned()))
    };
    let places = || taps.chunks(width).flat_map(|row| (0..width as isize).map(move |tap| (row, tap)));
    places().map(|(row, tap)| word(row, tap)).chain(places().map(|(row, tap)| word(row, -1 - tap))).collect()
}

pub fn depthwise_quads(b: &mut Builder, mut slider: Slider, zero_point: i32) {
    let (cpu, taps) = (b.cpu(), slider.windows.iter().map(|window| window.kernel).product());
    let layer = Quads { stored_zero: (zero_point + slider.spec.args[INPUT].storage.offset) as u8, taps };
    slider.channels.strides[WEIGHTS] = layer.channel_bytes() as i64;
    // One load of bytes serves four vectors of sums.
    let vectors = slider.channels.count.most().div_ceil(cpu.lanes()).min(4);
    let pixels = ((cpu.vector_registers() - OPERAND_REGISTERS) / vectors).min(LONGEST_TILE);
    slider.slide(b, pixels, vectors * cpu.lanes(), slider.best_order(cpu), &mut |b, tile| layer.compute(b, tile));
}

struct Quads {
    /// The byte that stands for a real zero.
    stored_zero: u8,
    taps: usize,
}

impl Quads {
    /// A bias and two tables.
    fn channel_bytes(&self) -> usize {
        4 * (1 + 2 * self.taps)
    }

    fn compute(&self, b: &mut Builder, tile: &WindowTile) {
        let initial = self.corrected_biases(b, tile).repeat(tile.taps.len());
        let word_bytes = 4 * b.lanes();
        let sums = tile.over_taps(
            b,
            tile.at[WEIGHTS] + word_bytes,
            word_bytes as i64,
            &initial,
            &mut |b, input, row, sums| self.add_row(b, tile, input, row, sums),
        );
        tile.store(b, sums.into_iter().map(|sum| Number::whole(sum, I32_RANGE)));
    }

    /// For each vector, the bias less what inputs of zero would add. That depends on which rows meet the picture.
    fn corrected_biases(&self, b: &mut Builder, tile: &WindowTile) -> Vec<Value> {
        let (lanes, panel) = (b.lanes(), tile.at[WEIGHTS]);
        let vectors = 0..tile.channels.div_ceil(lanes);
        let bias = |b: &mut Builder, vector| b.load_vector(Elem::I32, panel + vector * lanes * self.channel_bytes());
        if self.stored_zero == 0 {
            return vectors.map(|vector| bias(b, vector)).collect();
        }
        let width = tile.slider.windows[tile.slider.last()].kernel as isize;
        let initial: Vec<Value> = vectors.clone().map(|_| b.i32(0)).collect();
        let excess = tile.over_taps(b, panel + 4 * lanes, 4 * lanes as i64, &initial, &mut |b, _, row, sums| {
            let mut sums = sums.to_vec();
            for first_tap in (0..width).step_by(4) {
                for (vector, sum) in sums.iter_mut().enumerate() {
                    let (zeros, weights) = (self.zeros(b), self.weights(b, row, vector, first_tap));
                    *sum = b.dot(Dot::U8S8Quads, *sum, zeros, weights);
                }
            }
            sums
        });
        let corrected = |(vector, excess)| {
            let bias = bias(b, vector);
            b.sub(bias, excess)
        };
        vectors.zip(excess).map(corrected).collect()
    }

    /// Adds one row of the window to the sums, which go pixel by pixel.
    fn add_row(&self, b: &mut Builder, tile: &WindowTile, input: Address, row: Address, sums: &[Value]) -> Vec<Value> {
        let window = &tile.slider.windows[tile.slider.last()];
        let (mut sums, vectors) = (sums.to_vec(), tile.channels.div_ceil(b.lanes()));
        let columns = (tile.taps.len() - 1) * window.stride + window.kernel;
        for first in (0..columns).step_by(4) {
            let pairs = [first, first + 2].map(|column| {
                let [left, right] = [column, column + 1].map(|column| load_column(b, tile, input, column));
                [false, true].map(|upper| self.interleave(b, 1, upper, [left, right]))
            });
            for vector in 0..vectors {
                let quad = self.interleave(b, 2, vector % 2 == 1, pairs.map(|halves| halves[vector / 2]));
                let Some(quad) = quad.or_else(|| (self.stored_zero != 0).then(|| self.zeros(b))) else { continue };
                for (pixel, sum) in sums[vector..].iter_mut().step_by(vectors).enumerate() {
                    let first_tap = first as isize - (pixel * window.stride) as isize;
                    if (-3..window.kernel as isize).contains(&first_tap) {
                        let weights = self.weights(b, row, vector, first_tap);
                        *sum = b.dot(Dot::U8S8Quads, *sum, quad, weights);
                    }
                }
            }
        }
        sums
    }

    /// `None` stands for zeros, as an operand and as the result.
    fn interleave(&self, b: &mut Builder, bytes: usize, upper: bool, operands: [Option<Value>; 2]) -> Option<Value> {
        if operands == [None; 2] {
            return None;
        }
        let [first, second] = operands.map(|operand| operand.unwrap_or_else(|| self.zeros(b)));
        Some(b.define(Type::I32, Op::Interleave { bytes, upper, a: first, b: second }))
    }

    fn zeros(&self, b: &mut Builder) -> Value {
        b.i32(i32::from_le_bytes([self.stored_zero; 4]))
    }

    /// The four weights of a row from `first_tap` on, which may lie before it.
    fn weights(&self, b: &mut Builder, row: Address, vector: usize, first_tap: isize) -> Value {
        let word = usize::try_from(first_tap).unwrap_or_else(|_| self.taps + first_tap.unsigned_abs() - 1);
        b.load_vector(Elem::I32, row + b.lanes() * (vector * self.channel_bytes() + 4 * word))
    }
}

/// The tile's channels of one column, unless that lies outside the picture or no pixel reads it.
fn load_column(b: &mut Builder, tile: &WindowTile, row: Address, column: usize) -> Option<Value> {
    let (level, mut pixels) = (tile.slider.last(), tile.taps.iter().enumerate());
    let reads = |(pixel, taps): (usize, &Range<usize>)| {
        column.checked_sub(pixel * tile.slider.windows[level].stride).is_some_and(|tap| taps.contains(&tap))
    };
    pixels.any(reads).then(|| {
        let from = row.shifted(column as i64 * tile.slider.input_strides[level]);
        let bytes = b.load(Elem::I32, from, tile.channels.div_ceil(4));
        // Interleaving stays within 128 bits, so each of those must start with a quarter of every vector's channels.
        b.define(Type::I32, Op::TransposeLanes(bytes))
    })
}
