//! Depthwise convolution. A row of weights waits in registers, and each input is loaded once for all pixels that use it.

use std::collections::BTreeMap;

use crate::{DepthwiseSum, Extent, INPUT, WEIGHTS};
use planish_ir::{DType, Tensor};
use planish_kernel::{Address, Builder, Elem, Goal, Value};

use super::{Order, Slider, WindowTile};
use crate::kernels::number::{F32_WHOLES, I32_RANGE, Number};

/// The most weights that are held at once. A wider row goes in several parts.
const HELD_TAPS: usize = 7;
/// More pixels gain nothing, and make the code longer.
const LONGEST_TILE: usize = 14;

/// The packed weights: for each vector of channels, its biases and then its taps, all 32 bits wide.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Taps {
    pub lanes: usize,
    pub sum: DepthwiseSum,
}

impl Taps {
    pub fn pack(self, filter: &Tensor, bias: &[f64], out: &mut Vec<u8>) {
        let (weights, taps) = (filter.to_f64(), filter.len() / bias.len());
        let number = |value: f64| match self.sum {
            DepthwiseSum::Floats => (value as f32).to_le_bytes(),
            _ => (value as i32).to_le_bytes(),
        };
        let words = |taps: &[f64]| match self.sum {
            DepthwiseSum::Quads(_) => super::quads::words(taps, filter.dims()[filter.dims().len() - 2]),
            _ => taps.iter().map(|&weight| number(weight)).collect(),
        };
        let channel = |(taps, &bias): (&[f64], &f64)| [vec![number(bias)], words(taps)].concat();
        let channels: Vec<Vec<[u8; 4]>> = weights.chunks(taps).zip(bias).map(channel).collect();
        for vector in channels.chunks(self.lanes) {
            for word in 0..vector[0].len() {
                out.extend((0..self.lanes).flat_map(|lane| vector.get(lane).map_or([0; 4], |channel| channel[word])));
            }
        }
    }
}

pub fn depthwise(b: &mut Builder, mut slider: Slider, dtype: DType, zero_point: i32, in_floats: bool) {
    let windows = slider.windows.clone();
    let taps: usize = windows.iter().map(|window| window.kernel).product();
    slider.channels.strides[WEIGHTS] = 4 * (1 + taps) as i64;
    let layer = Depthwise { dtype, zero_point, elem: if in_floats { Elem::F32 } else { Elem::I32 }, taps };
    let (cpu, width) = (b.cpu(), windows[slider.last()].kernel);
    if cpu.target().goal == Goal::Memory {
        return slider.slide(b, 1, cpu.lanes(), Order::Rows, &mut |b, tile| layer.compute(b, tile));
    }
    let channels = slider.channels.count.most();
    let vectors = match channels.div_ceil(cpu.lanes()) {
        few @ ..=3 if cpu.vector_registers() > 16 => few,
        // A wide window gains most from a long tile, if one vector fills a cache line.
        _ if width >= 5 && dtype.is_float() && cpu.lanes() >= 16 && channels.is_multiple_of(cpu.lanes()) => 1,
        // Two vectors use whole cache lines, and pack together when they are stored narrow.
        all => all.min(2),
    };
    let spare = cpu.vector_registers() - width.min(HELD_TAPS) - if in_floats { 1 } else { 2 };
    let pixels = (spare / vectors).min(LONGEST_TILE);
    slider.slide(b, pixels, vectors * cpu.lanes(), slider.best_order(cpu), &mut |b, tile| layer.compute(b, tile));
}

struct Depthwise {
    dtype: DType,
    zero_point: i32,
    /// Of the weights and the sums.
    elem: Elem,
    taps: usize,
}

impl Depthwise {
    fn compute(&self, b: &mut Builder, tile: &WindowTile) {
        let (panel, tap_bytes) = (tile.at[WEIGHTS], 4 * b.lanes());
        let vectors = 0..tile.channels.div_ceil(b.lanes());
        let bias: Vec<Value> =
            vectors.map(|vector| b.load_vector(self.elem, panel + vector * (1 + self.taps) * tap_bytes)).collect();
        let initial = bias.repeat(tile.taps.len());
        let sums = tile.over_taps(b, panel + tap_bytes, tap_bytes as i64, &initial, &mut |b, input, weights, sums| {
            self.add_row(b, tile, input, weights, sums)
        });
        tile.store(
            b,
            sums.into_iter().map(|sum| match self.elem {
                _ if self.dtype.is_float() => Number::Float(sum),
                Elem::F32 => Number::whole(sum, F32_WHOLES),
                _ => Number::whole(sum, I32_RANGE),
            }),
        );
    }

    fn add_row(
        &self,
        b: &mut Builder,
        tile: &WindowTile,
        input: Address,
        weights: Address,
        sums: &[Value],
    ) -> Vec<Value> {
        let window = &tile.slider.windows[tile.slider.last()];
        let (mut sums, vectors, tap_bytes) = (sums.to_vec(), tile.channels.div_ceil(b.lanes()), 4 * b.lanes());
        for first in (0..window.kernel).step_by(HELD_TAPS) {
            let part = first..window.kernel.min(first + HELD_TAPS);
            let mut users: BTreeMap<usize, Vec<(usize, usize)>> = BTreeMap::new();
            for (pixel, taps) in tile.taps.iter().enumerate() {
                for tap in part.clone().filter(|tap| taps.contains(tap)) {
                    users.entry(pixel * window.stride + tap * window.dilation).or_default().push((pixel, tap - first));
                }
            }
            for vector in 0..vectors {
                let row = weights + vector * (1 + self.taps) * tap_bytes;
                let held: Vec<Value> =
                    part.clone().map(|tap| b.load_vector(self.elem, row + tap * tap_bytes)).collect();
                for (&column, users) in &users {
                    let mut x = tile.inputs(b, input, column)[vector].read(b, INPUT, self.dtype);
                    if self.zero_point != 0 {
                        x = x.plus(b, (-self.zero_point).into());
                    }
                    let x = if self.elem == Elem::F32 { x.to_floats(b) } else { x.to_ints(b) };
                    for &(pixel, tap) in users {
                        let sum = &mut sums[pixel * vectors + vector];
                        *sum = b.mul_add(x, held[tap], *sum);
                    }
                }
            }
        }
        sums
    }
}
