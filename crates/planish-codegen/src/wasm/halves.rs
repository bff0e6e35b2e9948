//! Half floats, for which WebAssembly has no instructions.
//!
//! A half has the fields of a float, with 13 bits less of mantissa and an exponent whose bias is 112 less.

use wasm_encoder::Instruction::*;
use wasm_encoder::ValType;

use super::select::Selector;
use super::tree::{Expr, apply, int32};

const SIGN: u32 = 1 << 31;
const FEWER_BITS: i32 = 13;
const BIAS_DIFFERENCE: i32 = 112;
const INFINITE_HALF: u32 = 0x7C00;
const NAN_HALF: u32 = 0x7E00;
/// No half is as large, and no normal one is smaller.
const BEYOND_HALVES: f32 = 65536.0;
const LEAST_NORMAL_HALF: f32 = 1.0 / 16384.0;

impl Selector<'_> {
    /// From halves whose sign has been extended through their lanes.
    pub fn widen_halves(&mut self, halves: Expr) -> Expr {
        let shifted = apply(I32x4Shl, [halves, int32(FEWER_BITS)]);
        let fields = apply(V128And, [shifted, self.splat(SIGN | 0x7FFF << FEWER_BITS)]);
        // A product corrects the bias, and makes subnormal halves normal.
        let finite = apply(F32x4Mul, [fields, self.splat(2f32.powi(BIAS_DIFFERENCE).to_bits())]);
        let finite = self.keep(ValType::V128, finite);
        let is_special = apply(F32x4Ge, [apply(F32x4Abs, [finite.clone()]), self.splat(BEYOND_HALVES.to_bits())]);
        apply(V128Or, [finite, apply(V128And, [is_special, self.splat(f32::INFINITY.to_bits())])])
    }

    /// The nearest halves, with ties to even, in the first eight bytes. `floats` is read more than once.
    pub fn narrow_to_halves(&mut self, floats: Expr) -> Expr {
        let size = self.keep(ValType::V128, apply(F32x4Abs, [floats.clone()]));
        let without_extra_bits = |bits| apply(I32x4ShrU, [bits, int32(FEWER_BITS)]);

        // Just under half a step is added, and one more to an odd mantissa. A carry runs on into the exponent.
        let is_odd = apply(V128And, [without_extra_bits(size.clone()), self.splat(1)]);
        let nudge = self.splat(((1 << (FEWER_BITS - 1)) - 1 - (BIAS_DIFFERENCE << 23)).cast_unsigned());
        let normal = without_extra_bits(apply(I32x4Add, [apply(I32x4Add, [size.clone(), nudge]), is_odd]));

        // The floats from 0.5 on are as far apart as subnormal halves, so adding 0.5 does the rounding.
        let anchor = self.splat(0.5f32.to_bits());
        let subnormal = apply(I32x4Sub, [apply(F32x4Add, [size.clone(), anchor.clone()]), anchor]);

        let is_number = apply(F32x4Eq, [size.clone(), size.clone()]);
        let special = apply(V128Bitselect, [self.splat(INFINITE_HALF), self.splat(NAN_HALF), is_number]);

        let [is_subnormal, is_finite] =
            [LEAST_NORMAL_HALF, BEYOND_HALVES].map(|limit| apply(F32x4Lt, [size.clone(), self.splat(limit.to_bits())]));
        let finite = apply(V128Bitselect, [subnormal, normal, is_subnormal]);
        let sign = apply(I32x4ShrU, [apply(V128And, [floats, self.splat(SIGN)]), int32(16)]);
        let halves =
            self.keep(ValType::V128, apply(V128Or, [apply(V128Bitselect, [finite, special, is_finite]), sign]));
        apply(I16x8NarrowI32x4U, [halves.clone(), halves])
    }
}
