//! Emits the terms of a formula for one vector of elements.

use crate::{Formula, Term};
use planish_ir::{BinaryOp, CompareOp, DType, Op, UnaryOp};
use planish_kernel::{Binary, Builder, Compare, IntOp, Op as KernelOp, Type, Unary, Value};

use crate::kernels::number::{I32_RANGE, Number, range_of, select_long};
use crate::kernels::store::Site;
use crate::kernels::{math, rescale, tables};

pub fn evaluate(b: &mut Builder, formula: &Formula, site: &Site, anchor: Option<Number>) -> Number {
    let mut numbers: Vec<Number> = Vec::with_capacity(formula.terms.len());
    for &(ref term, dtype) in &formula.terms {
        let number = match *term {
            Term::Anchor => anchor.expect("the step has an anchor"),
            Term::Arg(arg) => site.read(b, arg, dtype),
            Term::Integer(constant) => Number::Known(constant),
            Term::Float(bits) => Number::Float(b.f32(f32::from_bits(bits))),
            Term::Apply(ref op, ref operands) => {
                let operand = |&index: &usize| (numbers[index], formula.terms[index].1);
                apply(b, op, &operands.iter().map(operand).collect::<Vec<_>>(), dtype)
            }
            Term::MulAdd(operands) => {
                let [x, scale, offset] = operands.map(|operand| numbers[operand].to_floats(b));
                Number::Float(b.mul_add(x, scale, offset))
            }
            Term::Lookup { table, index, first } => tables::look_up(b, site, table, numbers[index], first, dtype),
            Term::Rescale { input, input_zero_point, by, output_zero_point } => {
                let centred = numbers[input].plus(b, -i64::from(input_zero_point));
                rescale::rescale(b, centred, by, &numbers, output_zero_point, dtype)
            }
        };
        numbers.push(number);
    }
    numbers[numbers.len() - 1]
}

fn apply(b: &mut Builder, op: &Op, operands: &[(Number, DType)], dtype: DType) -> Number {
    let (x, x_dtype) = operands[0];
    match *op {
        Op::Unary(op) => unary(b, op, x, dtype),
        Op::Compare(op) => compare(b, op, x, operands[1].0, x_dtype),
        Op::Select => select(b, x, operands[1].0, operands[2].0, dtype),
        Op::Binary(op) => binary(b, op, x, operands[1].0, dtype),
        Op::Clamp { min, max } => clamp(b, x, min.0, max.0, dtype),
        Op::Cast { .. } => cast(b, x, x_dtype, dtype),
        Op::RoundToInt { ties, zero_point, .. } => rescale::round_to_int(b, x, ties, zero_point, dtype),
        _ => unreachable!("`{}` is not elementwise", op.name()),
    }
}

fn unary(b: &mut Builder, op: UnaryOp, x: Number, dtype: DType) -> Number {
    match (op, dtype) {
        (_, DType::F32) => {
            let x = x.to_floats(b);
            Number::Float(math::unary(b, op, x))
        }
        (UnaryOp::Not, DType::Bool) => binary(b, BinaryOp::Xor, x, Number::Known(1), dtype),
        (UnaryOp::Not, DType::U8) => binary(b, BinaryOp::Xor, x, Number::Known(0xFF), dtype),
        (UnaryOp::Not, _) => binary(b, BinaryOp::Xor, x, Number::Known(-1), dtype),
        (UnaryOp::Neg, _) => binary(b, BinaryOp::Sub, Number::Known(0), x, dtype),
        (UnaryOp::Abs, DType::U8) => x,
        (UnaryOp::Abs, _) => {
            let negated = unary(b, UnaryOp::Neg, x, dtype);
            binary(b, BinaryOp::Max, x, negated, dtype)
        }
        _ => unreachable!("{op:?} takes no {dtype}"),
    }
}

fn compare(b: &mut Builder, op: CompareOp, x: Number, y: Number, dtype: DType) -> Number {
    let (x, y) = (x.to_register(b, dtype), y.to_register(b, dtype));
    let (relation, x, y, is_negated) = match op {
        CompareOp::Equal | CompareOp::NotEqual => (Compare::Equal, x, y, op == CompareOp::NotEqual),
        CompareOp::Less => (Compare::Less, x, y, false),
        CompareOp::LessOrEqual if dtype.is_float() => (Compare::LessOrEqual, x, y, false),
        CompareOp::LessOrEqual => (Compare::Less, y, x, true),
    };
    let holds = if dtype == DType::I64 {
        let holds = b.int_op(if relation == Compare::Equal { IntOp::Equal } else { IntOp::Less }, x, y);
        Number::Long(b.int_op_with(IntOp::Xor, holds, is_negated.into())).to_ints(b)
    } else {
        let mask = b.compare(relation, x, y);
        b.with_i32(if is_negated { Binary::Add } else { Binary::And }, mask, 1)
    };
    Number::whole(holds, (0, 1))
}

fn select(b: &mut Builder, condition: Number, yes: Number, no: Number, dtype: DType) -> Number {
    let (yes, no) = (yes.to_register(b, dtype), no.to_register(b, dtype));
    if dtype == DType::I64 {
        let condition = condition.to_long(b);
        return Number::Long(select_long(b, condition, yes, no));
    }
    let (condition, zero) = (condition.to_ints(b), b.i32(0));
    let is_false = b.compare(Compare::Equal, condition, zero);
    Number::in_register(b.select(is_false, no, yes), dtype)
}

/// The ops that a kernel has for both vectors and single integers.
fn simple_binary(op: BinaryOp) -> Option<(Binary, IntOp)> {
    Some(match op {
        BinaryOp::Add => (Binary::Add, IntOp::Add),
        BinaryOp::Sub => (Binary::Sub, IntOp::Sub),
        BinaryOp::Mul => (Binary::Mul, IntOp::Mul),
        BinaryOp::Div => (Binary::Div, IntOp::Div),
        BinaryOp::Min => (Binary::Min, IntOp::Min),
        BinaryOp::Max => (Binary::Max, IntOp::Max),
        BinaryOp::And => (Binary::And, IntOp::And),
        BinaryOp::Or => (Binary::Or, IntOp::Or),
        BinaryOp::Xor => (Binary::Xor, IntOp::Xor),
        _ => return None,
    })
}

/// The binary ops that take more than one instruction.
fn compound_binary(b: &mut Builder, op: BinaryOp, x: Number, y: Number, dtype: DType) -> Number {
    if op == BinaryOp::Prelu && dtype.is_integer() {
        let is_negative = compare(b, CompareOp::Less, x, Number::Known(0), dtype);
        let product = binary(b, BinaryOp::Mul, x, y, dtype);
        return select(b, is_negative, product, x, dtype);
    }
    if dtype.is_float() {
        let (x, y) = (x.to_floats(b), y.to_floats(b));
        return Number::Float(math::binary(b, op, x, y));
    }
    let (x, y) = (x.to_long(b), y.to_long(b));
    let wide = Number::Long(crate::kernels::longs::binary(b, op, x, y));
    wrap(b, wide, dtype)
}

pub fn binary(b: &mut Builder, op: BinaryOp, x: Number, y: Number, dtype: DType) -> Number {
    if op == BinaryOp::ShiftRight && dtype != DType::I64 {
        return shift_right(b, x, y, dtype);
    }
    let Some((vector_op, long_op)) = simple_binary(op) else { return compound_binary(b, op, x, y, dtype) };
    if dtype.is_float() {
        let (x, y) = (x.to_floats(b), y.to_floats(b));
        return Number::Float(b.binary(vector_op, x, y));
    }
    let wide = match (op, y) {
        _ if dtype == DType::I64 || op == BinaryOp::Div => {
            let (x, y) = (x.to_long(b), y.to_long(b));
            Number::Long(b.int_op(long_op, x, y))
        }
        (BinaryOp::Add, Number::Known(constant)) => x.plus(b, constant),
        (BinaryOp::Sub, Number::Known(constant)) => x.plus(b, -constant),
        (BinaryOp::Mul, Number::Known(constant @ 1..)) if constant.count_ones() == 1 => {
            let x = x.to_ints(b);
            Number::whole(b.with_i32(Binary::ShiftLeft, x, constant.ilog2() as i32), I32_RANGE)
        }
        _ => {
            let (x, y) = (x.to_ints(b), y.to_ints(b));
            let range =
                if matches!(op, BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul) { I32_RANGE } else { range_of(dtype) };
            Number::whole(b.binary(vector_op, x, y), range)
        }
    };
    wrap(b, wide, dtype)
}

/// A count out of range does what 31 does.
fn shift_right(b: &mut Builder, x: Number, count: Number, dtype: DType) -> Number {
    let x = x.to_ints(b);
    let shifted = if let Number::Known(count) = count {
        b.with_i32(Binary::ShiftRight, x, (count as u64).min(31) as i32)
    } else {
        let count = count.to_ints(b);
        let (sign, low) = (b.with_i32(Binary::ShiftRight, count, 31), b.with_i32(Binary::Min, count, 31));
        let count = b.binary(Binary::Or, low, sign);
        let count = b.with_i32(Binary::And, count, 31);
        b.binary(Binary::ShiftRight, x, count)
    };
    Number::whole(shifted, range_of(dtype))
}

fn wrap(b: &mut Builder, x: Number, dtype: DType) -> Number {
    if x.fits(dtype) {
        return x;
    }
    let ints = x.to_ints(b);
    Number::wrapped(b, ints, dtype)
}

fn clamp(b: &mut Builder, x: Number, min: f32, max: f32, dtype: DType) -> Number {
    let sides = [(BinaryOp::Max, min), (BinaryOp::Min, max)].into_iter().filter(|(_, bound)| bound.is_finite());
    match dtype.range() {
        Some((least, most)) if dtype != DType::I64 => {
            x.clamped((min as i64).clamp(least, most), (max as i64).clamp(least, most))
        }
        Some(_) => sides.fold(x, |x, (op, bound)| binary(b, op, x, Number::Known(bound as i64), dtype)),
        None => sides.fold(x, |x, (op, bound)| {
            // With the bound first, a NaN stays one.
            let bound = Number::Float(b.f32(bound));
            binary(b, op, bound, x, dtype)
        }),
    }
}

fn cast(b: &mut Builder, x: Number, from: DType, to: DType) -> Number {
    match to {
        DType::F32 | DType::F16 => Number::Float(x.to_floats(b)),
        DType::Bool => {
            // No integer but 0 becomes the float 0.
            let (x, zero) = (x.to_floats(b), b.f32(0.0));
            let is_zero = b.compare(Compare::Equal, x, zero);
            Number::whole(b.with_i32(Binary::Add, is_zero, 1), (0, 1))
        }
        _ if from.is_float() => {
            let x = x.to_floats(b);
            let (is_number, zero) = (b.compare(Compare::Equal, x, x), b.f32(0.0));
            let x = b.select(is_number, x, zero);
            truncate(b, x, to)
        }
        _ => wrap(b, x, to),
    }
}

/// Floats, none of them NaN, rounded toward zero and saturated.
pub fn truncate(b: &mut Builder, x: Value, dtype: DType) -> Number {
    let (least, most) = range_of(dtype);
    // The greatest i32 and i64 are no floats, so the next float below stands in and a comparison mends the rest.
    let is_exact = dtype.size() < 4;
    let low = b.with_f32(Binary::Max, x, least as f32);
    let inside = b.with_f32(Binary::Min, low, if is_exact { most as f32 } else { (most as f32).next_down() });
    let limit = b.f32(most as f32);
    let overflows = b.compare(Compare::LessOrEqual, limit, x);
    if dtype == DType::I64 {
        let [long, mask] = [inside, overflows].map(|vector| b.define(Type::Int, KernelOp::FirstLane(vector)));
        let (overflows, most) = (b.int_op_with(IntOp::And, mask, 1), b.int(most));
        return Number::Long(select_long(b, overflows, most, long));
    }
    let (ints, most) = (b.unary(Unary::TruncateToInt, inside), b.i32(most as i32));
    Number::in_register(if is_exact { ints } else { b.select(overflows, most, ints) }, dtype)
}
