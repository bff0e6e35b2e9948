//! Max and average pools, one pixel and several vectors of channels at a time.

use crate::{INPUT, WindowOp};
use planish_ir::DType;
use planish_kernel::{Address, Binary, Builder, Compare, Goal, IntOp, Op, Type, Unary, Value};

use super::{Order, Slider, WindowTile};
use crate::kernels::number::{Number, range_of};

/// A row of the window with more taps than this is a loop.
const UNROLLED_TAPS: usize = 3;

pub fn pool(b: &mut Builder, slider: Slider, dtype: DType, op: WindowOp) {
    let vectors = if b.cpu().target().goal == Goal::Memory { 1 } else { 8 };
    slider.slide(b, 1, vectors * b.lanes(), Order::Rows, &mut |b, tile| {
        let (combine, identity) = match op {
            WindowOp::Max if dtype.is_float() => (Binary::Max, Number::Float(b.f32(f32::NEG_INFINITY))),
            WindowOp::Max => (Binary::Max, Number::Known(range_of(dtype).0)),
            _ => (Binary::Add, Number::Known(0)),
        };
        let initial = vec![identity.to_register(b, dtype); tile.channels.div_ceil(b.lanes())];
        let totals = tile.over_taps(b, tile.at[INPUT], 0, &initial, &mut |b, input, _, totals| {
            combine_row(b, tile, input, dtype, combine, totals)
        });
        let results = if op == WindowOp::Max { totals } else { average(b, tile, &totals) };
        tile.store(b, results.into_iter().map(|result| Number::in_register(result, dtype)));
    });
}

fn combine_row(
    b: &mut Builder,
    tile: &WindowTile,
    input: Address,
    dtype: DType,
    op: Binary,
    totals: &[Value],
) -> Vec<Value> {
    let (taps, tap_bytes) = (tile.taps[0].clone(), tile.slider.tap_bytes(tile.slider.last()));
    let step = |b: &mut Builder, input: Address, totals: &[Value]| -> Vec<Value> {
        let sites = tile.inputs(b, input, 0);
        let next = |(site, &total): (&crate::kernels::store::Site, &Value)| {
            let x = site.read(b, INPUT, dtype).to_register(b, dtype);
            b.binary(op, total, x)
        };
        sites.iter().zip(totals).map(next).collect()
    };
    let tap = |index: usize| input.shifted(index as i64 * tap_bytes);
    if taps.len() <= UNROLLED_TAPS {
        return taps.fold(totals.to_vec(), |totals, index| step(b, tap(index), &totals));
    }
    b.fold(taps.len(), &[(tap(taps.start), tap_bytes)], totals, |b, at, totals| step(b, at[0], totals))
}

fn average(b: &mut Builder, tile: &WindowTile, sums: &[Value]) -> Vec<Value> {
    let columns = b.int(tile.taps[0].len() as i64);
    let count = tile.clips.iter().fold(columns, |count, clip| b.int_op(IntOp::Mul, count, clip.count));
    let (ints, floats) = (b.define(Type::I32, Op::SplatInt(count)), b.define(Type::F32, Op::SplatIntAsFloat(count)));
    let divide = |&sum: &Value| match b.type_of(sum) {
        Type::F32 => b.binary(Binary::Div, sum, floats),
        _ if b.lanes() == 1 => divide_scalar(b, sum, count),
        _ => divide_ties_away(b, sum, ints, floats),
    };
    sums.iter().map(divide).collect()
}

/// Ties go away from zero. A CPU of one lane may have no floats.
fn divide_scalar(b: &mut Builder, sum: Value, count: Value) -> Value {
    let sum = b.define(Type::Int, Op::FirstLane(sum));
    let (sign, half) = (b.int_op_with(IntOp::ShiftRight, sum, 63), b.int_op_with(IntOp::ShiftRight, count, 1));
    let flipped = b.int_op(IntOp::Xor, half, sign);
    let signed_half = b.int_op(IntOp::Sub, flipped, sign);
    let dividend = b.int_op(IntOp::Add, sum, signed_half);
    let quotient = b.int_op(IntOp::Div, dividend, count);
    b.define(Type::I32, Op::SplatInt(quotient))
}

/// The quotient has at most 16 bits, so a float division is at most one off, and the remainder tells which way.
fn divide_ties_away(b: &mut Builder, sum: Value, count: Value, float_count: Value) -> Value {
    let sign = b.with_i32(Binary::ShiftRight, sum, 31);
    let with_sign = |b: &mut Builder, value| {
        let flipped = b.binary(Binary::Xor, value, sign);
        b.sub(flipped, sign)
    };
    let (magnitude, half) = (with_sign(b, sum), b.with_i32(Binary::ShiftRight, count, 1));
    let estimate = b.unary(Unary::ToFloat, magnitude);
    let estimate = b.binary(Binary::Div, estimate, float_count);
    let estimate = b.unary(Unary::RoundToInt, estimate);
    let (dividend, product) = (b.add(magnitude, half), b.mul(estimate, count));
    let remainder = b.sub(dividend, product);
    let (too_high, too_low) =
        (b.with_i32(Binary::ShiftRight, remainder, 31), b.compare(Compare::LessOrEqual, count, remainder));
    let lowered = b.add(estimate, too_high);
    let quotient = b.sub(lowered, too_low);
    with_sign(b, quotient)
}
