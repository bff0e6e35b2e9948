//! Four products of bytes for each lane. The input is shifted to the signedness that the instruction takes, and the
//! packed bias makes up for the shift.

use planish_ir::DType;
use planish_kernel::{Builder, Cpu, Dot, Elem, Value};

use super::{IntegerLayer, Microkernel, Operands, signed_bytes};
use crate::Storage;
use crate::kernels::TileSum;

/// `vpdpbusd`, of VNNI.
pub(super) struct U8S8Quads;

impl Microkernel for U8S8Quads {
    fn title(&self) -> &'static str {
        "u8-s8-quads"
    }

    fn tuning_key(&self) -> &'static str {
        "unsigned-quads"
    }

    fn step_depth(&self) -> usize {
        4
    }

    fn suits(&self, layer: &IntegerLayer) -> bool {
        layer.is_bytes
    }

    fn input_storage(&self, dtype: DType, _: i32) -> Storage {
        Storage { elem: Elem::U8, offset: if dtype == DType::I8 { 128 } else { 0 } }
    }

    fn accumulate(&self, b: &mut Builder, tile: &TileSum, sums: &mut [Value], operands: &Operands) {
        let input = |b: &mut Builder, row| b.broadcast(Elem::I32, row);
        let weights = |b: &mut Builder, from, _| b.load_vector(Elem::I32, from);
        tile.step_by_broadcast(b, sums, operands, input, weights, |b, sum, x, w| b.dot(Dot::U8S8Quads, sum, x, w));
    }
}

/// `sdot`, by element where the target can say so.
pub(super) struct S8Quads;

impl Microkernel for S8Quads {
    fn title(&self) -> &'static str {
        "s8-quads"
    }

    fn tuning_key(&self) -> &'static str {
        "signed-quads"
    }

    fn step_depth(&self) -> usize {
        4
    }

    fn suits(&self, layer: &IntegerLayer) -> bool {
        layer.is_bytes
    }

    fn input_storage(&self, dtype: DType, _: i32) -> Storage {
        signed_bytes(dtype)
    }

    fn steps_in_a_load(&self, cpu: Cpu, _: Elem) -> usize {
        if cpu.target().multiplies_by_lane { cpu.lanes() } else { 1 }
    }

    fn accumulate(&self, b: &mut Builder, tile: &TileSum, sums: &mut [Value], operands: &Operands) {
        let weights = |b: &mut Builder, from, _| b.load_vector(Elem::I32, from);
        let multiply = |b: &mut Builder, sum, first, second| b.dot(Dot::S8Quads, sum, first, second);
        if tile.steps_in_a_load() > 1 {
            return tile.steps_by_lane(b, sums, operands, weights, multiply);
        }
        tile.step_by_broadcast(b, sums, operands, |b, row| b.broadcast(Elem::I32, row), weights, multiply);
    }
}
