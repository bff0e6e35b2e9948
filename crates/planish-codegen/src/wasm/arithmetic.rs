//! Arithmetic on vectors.
//!
//! A relaxed instruction may differ from host to host. One is used only where the kernel leaves those differences
//! unspecified, or where its operands or a [probe](super::probe) rule them out, so integers come out the same everywhere.

use planish_kernel::{Binary, Compare, Dot, Op, Unary, Value};
use wasm_encoder::Instruction::{self, *};

use super::select::{Selector, shuffle};
use super::tree::{Expr, apply, int32};

impl Selector<'_> {
    pub fn unary(&mut self, op: Unary, a: Value) -> Expr {
        let x = self.get(a);
        let truncate = if self.is_relaxed() { I32x4RelaxedTruncF32x4S } else { I32x4TruncSatF32x4S };
        match op {
            Unary::Sqrt => apply(F32x4Sqrt, [x]),
            Unary::Floor => apply(F32x4Floor, [x]),
            Unary::Round => apply(F32x4Nearest, [x]),
            Unary::ToFloat => apply(F32x4ConvertI32x4S, [x]),
            Unary::RoundToInt => apply(truncate, [apply(F32x4Nearest, [x])]),
            Unary::RoundOrLeast => {
                let raised = apply(F32x4PMax, [self.splat((i32::MIN as f32).to_bits()), x]);
                apply(truncate, [apply(F32x4Nearest, [raised])])
            }
            Unary::TruncateToInt => apply(truncate, [x]),
            Unary::Bitcast => x,
        }
    }

    pub fn binary(&mut self, op: Binary, a: Value, b: Value) -> Expr {
        let instruction = match (op, self.is_float(a)) {
            (Binary::Add, true) => F32x4Add,
            (Binary::Sub, true) => F32x4Sub,
            (Binary::Mul, true) => F32x4Mul,
            (Binary::Div, _) => F32x4Div,
            // These keep a NaN in their first operand, and are one instruction on x86, where `min` and `max` are eight.
            (Binary::Min, true) => return apply(F32x4PMin, [self.get(b), self.get(a)]),
            (Binary::Max, true) => return apply(F32x4PMax, [self.get(b), self.get(a)]),
            (Binary::Add, false) => I32x4Add,
            (Binary::Sub, false) => I32x4Sub,
            (Binary::Mul, false) => I32x4Mul,
            (Binary::Min, false) => I32x4MinS,
            (Binary::Max, false) => I32x4MaxS,
            (Binary::And, _) => V128And,
            (Binary::Or, _) => V128Or,
            (Binary::Xor, _) => V128Xor,
            (Binary::ShiftLeft, _) => return self.shift([I32x4Shl, I32Shl], a, b),
            (Binary::ShiftRight, _) => return self.shift([I32x4ShrS, I32ShrS], a, b),
            (Binary::ShiftRightUnsigned, _) => return self.shift([I32x4ShrU, I32ShrU], a, b),
            (Binary::MulQ31, _) => return self.mul_q31(a, b),
        };
        apply(instruction, [self.get(a), self.get(b)])
    }

    /// A vector takes one count for all lanes, so with a count for each they go one by one.
    fn shift(&mut self, [of_vector, of_lane]: [Instruction<'static>; 2], a: Value, counts: Value) -> Expr {
        if let Some(&Op::Splat(count)) = self.definition(counts) {
            return apply(of_vector, [self.get(a), int32(count as i32)]);
        }
        (0..4).fold(self.get(a), |vector, lane| {
            let operands = [a, counts].map(|value| apply(I32x4ExtractLane(lane), [self.get(value)]));
            apply(I32x4ReplaceLane(lane), [vector, apply(of_lane.clone(), operands)])
        })
    }

    fn mul_q31(&mut self, a: Value, b: Value) -> Expr {
        let [low, high] = [I64x2ExtMulLowI32x4S, I64x2ExtMulHighI32x4S].map(|multiply| {
            let product = apply(multiply, [self.get(a), self.get(b)]);
            let half = apply(I64x2ShrU, [self.splat(1 << 30), int32(32)]);
            apply(I64x2ShrU, [apply(I64x2Add, [product, half]), int32(31)])
        });
        shuffle([0, 2, 4, 6], low, high)
    }

    pub fn mul_add(&mut self, a: Value, b: Value, c: Value) -> Expr {
        let [a, b, c] = [a, b, c].map(|value| self.get(value));
        if self.is_relaxed() {
            apply(F32x4RelaxedMadd, [a, b, c])
        } else {
            apply(F32x4Add, [apply(F32x4Mul, [a, b]), c])
        }
    }

    pub fn compare(&mut self, op: Compare, a: Value, b: Value) -> Expr {
        let [of_floats, of_ints] = match op {
            Compare::Equal => [F32x4Eq, I32x4Eq],
            Compare::Less => [F32x4Lt, I32x4LtS],
            Compare::LessOrEqual => [F32x4Le, I32x4LeS],
        };
        apply(if self.is_float(a) { of_floats } else { of_ints }, [self.get(a), self.get(b)])
    }

    pub fn dot(&mut self, kind: Dot, acc: Value, a: Value, b: Value) -> Expr {
        let [sum, a, b] = [acc, a, b].map(|value| self.get(value));
        let add_pairs = |sum, pairs: [Expr; 2]| apply(I32x4Add, [apply(I32x4DotI16x8S, pairs), sum]);
        match kind {
            Dot::I16Pairs => add_pairs(sum, [a, b]),
            Dot::U7S8Quads | Dot::U8S8Quads | Dot::S8Quads if self.is_relaxed() && self.cpu.has_dot(kind) => {
                apply(I32x4RelaxedDotI8x16I7x16AddS, [b, a, sum])
            }
            Dot::U7S8Quads | Dot::U8S8Quads | Dot::S8Quads => {
                let lower_a = if kind == Dot::S8Quads { I16x8ShrS } else { I16x8ShrU };
                let odd_bytes =
                    |[a, b]: [Expr; 2]| [apply(lower_a.clone(), [a, int32(8)]), apply(I16x8ShrS, [b, int32(8)])];
                let even_bytes = odd_bytes([&a, &b].map(|bytes| apply(I16x8Shl, [bytes.clone(), int32(8)])));
                add_pairs(add_pairs(sum, even_bytes), odd_bytes([a, b]))
            }
            _ => unreachable!("the verifier refuses {kind:?} in WebAssembly"),
        }
    }
}
