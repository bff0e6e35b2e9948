//! Eight products of bytes for each lane: `smmla`, which multiplies two pixels by two channels.
//!
//! Its accumulator is a 2x2 matrix, where the rest of a kernel wants a row of channels. So two pixels' vectors swap
//! halves before the sum and after it:
//!
//! ```text
//! pixel a:  a0 a1 a2 a3        a0 a1 b0 b1
//! pixel b:  b0 b1 b2 b3   <=>  a2 a3 b2 b3
//! ```

use planish_ir::DType;
use planish_kernel::{Address, Builder, Cpu, Dot, Elem, Op, Type, Value};

use super::{IntegerLayer, Microkernel, Operands, signed_bytes};
use crate::kernels::TileSum;
use crate::{Storage, Tile};

/// The weights of two channels for one step.
const MATRIX_BYTES: usize = 16;

pub(super) struct S8Matrix;

impl Microkernel for S8Matrix {
    fn title(&self) -> &'static str {
        "s8-matrix"
    }

    fn tuning_key(&self) -> &'static str {
        "matrix"
    }

    fn step_depth(&self) -> usize {
        8
    }

    /// With one pixel, half of each multiply would be idle.
    fn suits(&self, layer: &IntegerLayer) -> bool {
        layer.is_bytes && layer.product.rows > 1.0
    }

    fn input_storage(&self, dtype: DType, _: i32) -> Storage {
        signed_bytes(dtype)
    }

    /// A zip joins two pixels, and a vector of channels has two matrices of weights.
    fn step_overhead(&self, Tile { pixels, vectors }: Tile) -> (f64, usize) {
        (pixels as f64 / 2.0, pixels + 2 * vectors)
    }

    /// An odd pixel is paired with itself.
    fn accumulator_rows(&self, pixels: usize) -> usize {
        pixels.next_multiple_of(2)
    }

    fn registers(&self, _: Cpu, Tile { pixels, vectors }: Tile, _: DType) -> usize {
        self.accumulator_rows(pixels) * vectors + pixels.div_ceil(2) + 2
    }

    fn rearrange(&self, b: &mut Builder, sums: &mut [Value], vectors: usize) {
        for pair in sums.chunks_mut(2 * vectors) {
            let (first, second) = pair.split_at_mut(vectors);
            for (x, y) in first.iter_mut().zip(second) {
                [*x, *y] = [false, true].map(|upper| b.define(Type::I32, Op::ZipHalves { upper, a: *x, b: *y }));
            }
        }
    }

    fn accumulate(&self, b: &mut Builder, tile: &TileSum, sums: &mut [Value], operands: &Operands) {
        let load_pair = |pair: &[Address]| {
            let [first, second] = [pair[0], pair[pair.len() - 1]].map(|row| b.load(Elem::I32, row, 2));
            b.define(Type::I32, Op::ZipHalves { upper: false, a: first, b: second })
        };
        let inputs: Vec<Value> = operands.rows.chunks(2).map(load_pair).collect();
        let vectors = tile.vectors();
        for (vector, half) in (0..vectors).flat_map(|vector| [(vector, 0), (vector, 1)]) {
            let w = b.load_vector(Elem::I32, tile.weights_at(operands, 0, vector) + MATRIX_BYTES * half);
            let column = sums[half * vectors + vector..].iter_mut().step_by(2 * vectors);
            column.zip(&inputs).for_each(|(sum, &x)| *sum = b.dot(Dot::S8Matrix, *sum, x, w));
        }
    }
}
