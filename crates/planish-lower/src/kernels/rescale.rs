//! The ops that round. Every target must get the same bits from them, so none uses a fused multiply-add.

use crate::Multiplier;
use planish_ir::{DType, Ties};
use planish_kernel::{Binary, Builder, Compare, Goal, Unary, Value};

use crate::kernels::number::{I32_RANGE, Number, range_of};
use crate::kernels::{formula, math};

pub fn rescale(b: &mut Builder, x: Number, by: Multiplier, terms: &[Number], zero_point: i32, dtype: DType) -> Number {
    let scaled = match by {
        Multiplier::Float { scale, fits } => {
            let (x, scale) = (x.to_floats(b), terms[scale].to_floats(b));
            return Number::rounded(b.mul(x, scale), fits, zero_point, dtype);
        }
        Multiplier::Fraction { multiplier, shift } => {
            let (x, multiplier) = (x.to_ints(b), terms[multiplier].to_ints(b));
            let high = b.binary(Binary::MulQ31, x, multiplier);
            let shift = terms[shift].to_ints(b);
            halve_ties_away(b, high, shift)
        }
        Multiplier::Fixed { multiplier, exponent: term } => match terms[term] {
            Number::Known(exponent @ 0..) => {
                let (x, multiplier) = (x.to_ints(b), terms[multiplier].to_ints(b));
                let shifted = b.with_i32(Binary::ShiftLeft, x, exponent as i32);
                b.binary(Binary::MulQ31, shifted, multiplier)
            }
            exponent => {
                let [x, multiplier, exponent] = [x, terms[multiplier], exponent].map(|number| number.to_ints(b));
                let left = b.with_i32(Binary::Max, exponent, 0);
                let shifted = b.binary(Binary::ShiftLeft, x, left);
                let high = b.binary(Binary::MulQ31, shifted, multiplier);
                // The complement of an exponent is `-exponent - 1`.
                let complement = b.with_i32(Binary::Xor, exponent, -1);
                let shift = b.with_i32(Binary::Max, complement, 0);
                let divided = halve_ties_away(b, high, shift);
                let is_negative = b.with_i32(Binary::ShiftRight, exponent, 31);
                b.select(is_negative, divided, high)
            }
        },
    };
    Number::whole(scaled, I32_RANGE).saturating_plus(zero_point, dtype)
}

/// `x / 2^(shift + 1)` with ties away from zero, for a result of [`Binary::MulQ31`], which is never at an end of i32.
fn halve_ties_away(b: &mut Builder, x: Value, shift: Value) -> Value {
    let sign = b.with_i32(Binary::ShiftRight, x, 31);
    let nudged = b.add(x, sign);
    let doubled = b.binary(Binary::ShiftRight, nudged, shift);
    let above = b.with_i32(Binary::Add, doubled, 1);
    b.with_i32(Binary::ShiftRight, above, 1)
}

pub fn round_to_int(b: &mut Builder, x: Number, ties: Ties, zero_point: i32, dtype: DType) -> Number {
    let (_, most) = range_of(dtype);
    let x = x.to_floats(b);
    if dtype != DType::I32 && ties == Ties::Away && b.cpu().target().goal == Goal::Memory {
        return round_by_truncating(b, x, zero_point, dtype);
    }
    if dtype != DType::I32 {
        let x = if ties == Ties::Away { math::round_ties_away(b, x) } else { x };
        let cap = most - i64::from(zero_point);
        // With the bound first, a NaN stays one. The lower bound is left to the store, which saturates anyway.
        let bound = b.f32(cap as f32);
        let capped = b.binary(Binary::Min, bound, x);
        let ints = b.unary(Unary::RoundOrLeast, capped);
        return Number::whole(ints, (I32_RANGE.0, cap)).saturating_plus(zero_point, dtype);
    }
    // One comparison sends both NaN and what is too low to the least value.
    let floor = b.f32(f32::MIN);
    let is_above = b.compare(Compare::Less, floor, x);
    let x = b.select(is_above, x, floor);
    let x = if ties == Ties::Away { math::round_ties_away(b, x) } else { b.unary(Unary::Round, x) };
    // Far from zero, where the sum may saturate, it is formed in floats instead.
    let near = formula::truncate(b, x, dtype).saturating_plus(zero_point, dtype).to_ints(b);
    let sum = b.with_f32(Binary::Add, x, zero_point as f32);
    let (far, magnitude, limit) = (formula::truncate(b, sum, dtype).to_ints(b), math::abs(b, x), b.f32(most as f32));
    let is_near = b.compare(Compare::Less, magnitude, limit);
    Number::whole(b.select(is_near, near, far), I32_RANGE)
}

/// Ties go away from zero. A small CPU has no instruction that rounds a float, but converts one toward zero.
fn round_by_truncating(b: &mut Builder, x: Value, zero_point: i32, dtype: DType) -> Number {
    let (least, most) = range_of(dtype);
    let range = (least - i64::from(zero_point), most - i64::from(zero_point));
    // One comparison sends both NaN and what is too low to the least value.
    let floor = b.f32(range.0 as f32);
    let is_above = b.compare(Compare::Less, floor, x);
    let raised = b.select(is_above, x, floor);
    let inside = b.with_f32(Binary::Min, raised, range.1 as f32);
    let sign = b.with_f32(Binary::And, inside, -0.0);
    let almost_half = b.with_f32(Binary::Or, sign, 0.5f32.next_down());
    let nudged = b.add(inside, almost_half);
    Number::whole(b.unary(Unary::TruncateToInt, nudged), range).saturating_plus(zero_point, dtype)
}
