//! Two products of i16 for each lane: `vpmaddwd`, or `vpdpwssd` with VNNI.
//!
//! AVX2 can also multiply bytes, with `vpmaddubsw`, but that saturates at 16 bits. Widening first keeps it exact.

use planish_ir::DType;
use planish_kernel::{Builder, Cpu, Dot, Elem, Value};

use super::{Microkernel, Operands, centred_i16};
use crate::kernels::TileSum;
use crate::{Storage, Tile};

pub(super) struct I16Pairs;

impl Microkernel for I16Pairs {
    fn title(&self) -> &'static str {
        "i16-pairs"
    }

    fn tuning_key(&self) -> &'static str {
        "pairs"
    }

    fn step_depth(&self) -> usize {
        2
    }

    fn input_storage(&self, _: DType, zero_point: i32) -> Storage {
        centred_i16(zero_point)
    }

    /// With one pixel, time goes into reading the weights, so they stay narrow and widen in registers.
    fn packed_elem(&self, given: Elem, tile: Tile) -> Elem {
        if tile.pixels == 1 { given } else { Elem::I16 }
    }

    fn is_fused(&self, cpu: Cpu) -> bool {
        cpu.target().fuses_i16_pairs
    }

    fn accumulate(&self, b: &mut Builder, tile: &TileSum, sums: &mut [Value], operands: &Operands) {
        let weights = |b: &mut Builder, from, _| match tile.weight_elem() {
            Elem::I8 => tile.load_widened_pairs(b, from),
            _ => b.load_vector(Elem::I32, from),
        };
        let multiply = |b: &mut Builder, sum, x, w| b.dot(Dot::I16Pairs, sum, x, w);
        tile.step_by_broadcast(b, sums, operands, |b, row| b.broadcast(Elem::I32, row), weights, multiply);
    }
}
