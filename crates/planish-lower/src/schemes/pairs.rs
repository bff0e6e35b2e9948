//! Products of bytes on AVX2: `vpmaddubsw` adds pairs of them into 16 bits, and a `vpmaddwd` by ones widens those.
//!
//! `vpmaddubsw` saturates, so these schemes take only weights that cannot make it: each two neighbours must sum to at
//! most 128 in size. Weights of 7 bits do, and so do nearly all pairs of 8 bits, so a quantizer can see to the rest.
//!
//! If four weights' sizes sum to less than 256, there is room to add two steps before widening, which spares a quarter of the
//! multiplies. Such a sum of four products spans less than 2^16, but not around zero. So it starts from a *centring* of
//! `-128 * sum(weights)`, which is packed with the weights and leaves the sum for inputs that are 128 less.

use planish_ir::{DType, Tensor};
use planish_kernel::{Builder, Cpu, Dot, Elem, Value};

use super::quads::U8S8Quads;
use super::{IntegerLayer, Microkernel, Operands};
use crate::cost::Product;
use crate::kernels::TileSum;
use crate::{Storage, Tile};

/// What a centring takes off each input.
pub(crate) const CENTRE: i32 = 128;
/// One step alone gains too little to repay the narrow tile of `U8S8Octets`.
const LEAST_OCTET_LENGTH: f64 = 16.0;

fn widen_and_add(b: &mut Builder, sum: Value, halves: Value) -> Value {
    let ones = b.i32(0x1_0001);
    b.dot(Dot::I16Pairs, sum, halves, ones)
}

/// The weights of eight inputs, in the two sets that each meet in one 16-bit sum.
fn halves(octet: &[i8]) -> [[i32; 4]; 2] {
    [[0, 1, 4, 5], [2, 3, 6, 7]].map(|places| places.map(|at| octet[at].into()))
}

/// How many products the weights of a layer let 16 bits hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Headroom {
    None,
    Pairs,
    Octets,
}

impl Headroom {
    /// It reads the weights at most once, and not at all for a CPU that has no use for the answer.
    pub fn of(cpu: Cpu, filter: &Tensor) -> Headroom {
        if filter.dtype() != DType::I8 || !cpu.has_dot(Dot::U8S8Pairs) {
            return Headroom::None;
        }
        let is_light_pair = |pair: &[i8]| pair.iter().map(|&weight| i32::from(weight)).sum::<i32>().abs() <= 128;
        let is_light_half = |half: &[i32; 4]| half.iter().map(|weight| CENTRE * weight.abs()).sum::<i32>() < 1 << 15;
        let (depth, mut headroom) = (filter.dims()[filter.dims().len() - 1], Headroom::Octets);
        for octet in filter.values::<i8>().chunks(depth).flat_map(|tap| tap.chunks(8)) {
            if !octet.chunks(2).all(is_light_pair) {
                return Headroom::None;
            }
            if octet.len() < 8 || !halves(octet).iter().all(is_light_half) {
                headroom = Headroom::Pairs;
            }
        }
        headroom
    }
}

/// A filter with the centrings of each eight weights behind them.
pub(crate) fn with_centrings(filter: &[i8]) -> Vec<i8> {
    let mut bytes = Vec::with_capacity(filter.len() / 2 * 3);
    for octet in filter.chunks(8) {
        bytes.extend_from_slice(octet);
        let centrings = halves(octet).map(|weights| (-CENTRE * weights.iter().sum::<i32>()) as i16);
        bytes.extend(centrings.into_iter().flat_map(i16::to_le_bytes).map(u8::cast_signed));
    }
    bytes
}

/// One step at a time.
pub(super) struct U8S8Pairs;

impl Microkernel for U8S8Pairs {
    fn title(&self) -> &'static str {
        "u8-s8-pairs"
    }

    fn tuning_key(&self) -> &'static str {
        "unsigned-pairs"
    }

    fn step_depth(&self) -> usize {
        4
    }

    /// Taps may be joined into one run. With an odd number of channels, other weights would then be pairs.
    fn suits(&self, layer: &IntegerLayer) -> bool {
        let keeps_pairs = layer.product.matrices == 1.0 || layer.product.inputs.is_multiple_of(2);
        layer.is_bytes && layer.headroom >= Headroom::Pairs && keeps_pairs
    }

    fn speedup(&self, _: Cpu) -> f64 {
        1.85
    }

    fn input_storage(&self, dtype: DType, zero_point: i32) -> Storage {
        U8S8Quads.input_storage(dtype, zero_point)
    }

    fn is_fused(&self, _: Cpu) -> bool {
        false
    }

    fn accumulate(&self, b: &mut Builder, tile: &TileSum, sums: &mut [Value], operands: &Operands) {
        let input = |b: &mut Builder, row| b.broadcast(Elem::I32, row);
        let weights = |b: &mut Builder, from, _| b.load_vector(Elem::I32, from);
        tile.step_by_broadcast(b, sums, operands, input, weights, |b, sum, x, w| {
            let zero = b.i32(0);
            let halves = b.dot(Dot::U8S8Pairs, zero, x, w);
            widen_and_add(b, sum, halves)
        });
    }
}

/// Two steps at a time.
pub(super) struct U8S8Octets;

impl Microkernel for U8S8Octets {
    fn title(&self) -> &'static str {
        "u8-s8-octets"
    }

    fn tuning_key(&self) -> &'static str {
        "unsigned-octets"
    }

    fn step_depth(&self) -> usize {
        8
    }

    fn step_bytes(&self, _: Elem) -> usize {
        12
    }

    /// Few pixels wait for their weights, of which the centrings make more.
    fn suits(&self, layer: &IntegerLayer) -> bool {
        let Product { rows, matrices, inputs, .. } = layer.product;
        let has_shape = rows >= 8.0 && matrices * inputs as f64 >= LEAST_OCTET_LENGTH && inputs.is_multiple_of(8);
        layer.is_bytes && layer.headroom == Headroom::Octets && has_shape
    }

    fn speedup(&self, _: Cpu) -> f64 {
        2.15
    }

    fn input_storage(&self, dtype: DType, zero_point: i32) -> Storage {
        U8S8Quads.input_storage(dtype, zero_point)
    }

    fn is_fused(&self, _: Cpu) -> bool {
        false
    }

    /// A vector of channels holds three registers, so a second would leave too few for sums.
    fn registers(&self, _: Cpu, Tile { pixels, vectors }: Tile, _: DType) -> usize {
        if vectors > 1 { usize::MAX } else { pixels + 6 }
    }

    fn accumulate(&self, b: &mut Builder, tile: &TileSum, sums: &mut [Value], operands: &Operands) {
        let (from, vector_bytes) = (tile.weights_at(operands, 0, 0), 4 * b.lanes());
        let [first, second, centrings] = [0, 1, 2].map(|part| b.load_vector(Elem::I32, from + part * vector_bytes));
        for (sum, &row) in sums.iter_mut().zip(&operands.rows) {
            let halves = [(row, first), (row + 4, second)].into_iter().fold(centrings, |halves, (inputs, weights)| {
                let inputs = b.broadcast(Elem::I32, inputs);
                b.dot(Dot::U8S8Pairs, halves, inputs, weights)
            });
            *sum = widen_and_add(b, *sum, halves);
        }
    }
}
