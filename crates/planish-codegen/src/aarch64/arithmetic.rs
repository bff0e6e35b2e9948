//! Selects instructions for arithmetic on integers and on vectors.

use planish_kernel::{Binary, Compare, IntOp, Op, Unary, Value};
use regalloc2::{Operand, VReg};

use super::Selector;
use super::forms::*;
use super::inst::{Inst, read};

fn binary_form(op: Binary, is_float: bool) -> Form {
    let (float, int) = match op {
        Binary::Add => (FADD, ADD),
        Binary::Sub => (FSUB, SUB),
        Binary::Mul => (FMUL, MUL),
        Binary::Min => (FMIN, SMIN),
        Binary::Max => (FMAX, SMAX),
        Binary::Div => return FDIV,
        Binary::And => return AND,
        Binary::Or => return ORR,
        Binary::Xor => return EOR,
        Binary::ShiftLeft | Binary::ShiftRight => return SSHL,
        Binary::ShiftRightUnsigned => return USHL,
        Binary::MulQ31 => return SQRDMULH,
    };
    if is_float { float } else { int }
}

impl Selector<'_> {
    /// An instruction on `sources`, whose result takes the register of one that a loop updates.
    fn apply_into(&mut self, result: VReg, inst: Inst, sources: &[Value]) -> VReg {
        let vregs: Vec<VReg> = sources.iter().map(|&source| self.reg(source)).collect();
        let updated = (0..sources.len()).find(|&i| self.updates(sources[i]) && vregs[i].class() == result.class());
        let result = updated.map_or(Operand::reg_def(result), |index| Operand::reg_reuse_def(result, 1 + index));
        self.define(inst, result, &vregs)
    }

    pub(super) fn apply(&mut self, inst: impl Into<Inst>, sources: &[Value]) -> VReg {
        let result = self.new_vector();
        self.apply_into(result, inst.into(), sources)
    }

    fn apply_int(&mut self, inst: impl Into<Inst>, sources: &[Value]) -> VReg {
        let result = self.new_int();
        self.apply_into(result, inst.into(), sources)
    }

    pub(super) fn int_binary(&mut self, op: IntOp, a: Value, b: Value) -> VReg {
        let form = match (op, self.uses.int(b)) {
            (IntOp::Add, Some(b)) => return self.apply_int(Inst::AddConstant(b), &[a]),
            (IntOp::Sub, Some(b)) => return self.apply_int(Inst::AddConstant(b.wrapping_neg()), &[a]),
            (IntOp::ShiftRight, Some(b)) => return self.apply_int(ASR_IMM.with(b as usize & 63), &[a]),
            (IntOp::ShiftLeft, Some(b)) => {
                return self.apply_int(Inst::Plain(UBFM, vec![b.wrapping_neg() & 63, !b & 63]), &[a]);
            }
            (IntOp::Min | IntOp::Max | IntOp::Less | IntOp::Equal, _) => {
                let operands = [self.reg(a), self.reg(b)];
                self.emit(CMP, &operands);
                return match op {
                    IntOp::Min => self.make_int(CSEL_LT, &operands),
                    IntOp::Max => self.make_int(CSEL_GT, &operands),
                    IntOp::Less => self.make_int(CSET_LT, &[]),
                    _ => self.make_int(CSET_EQ, &[]),
                };
            }
            (IntOp::Add, _) => ADD_X,
            (IntOp::Sub, _) => SUB_X,
            (IntOp::Mul, _) => MUL_X,
            (IntOp::Div, _) => SDIV,
            (IntOp::And, _) => AND_X,
            (IntOp::Or, _) => ORR_X,
            (IntOp::Xor, _) => EOR_X,
            (IntOp::ShiftLeft, _) => LSL,
            (IntOp::ShiftRight, _) => ASR,
        };
        self.apply_int(form, &[a, b])
    }

    pub(super) fn constant(&mut self, lanes: [u32; 4]) -> VReg {
        let inst = if lanes == [0; 4] {
            ZERO.into()
        } else {
            self.isa.has_literals = true;
            Inst::Literal(lanes.map(u32::to_le_bytes).concat())
        };
        let result = self.make(inst, &[]);
        self.mark_constant(&lanes);
        result
    }

    pub(super) fn unary(&mut self, op: Unary, a: Value) -> VReg {
        let form = match op {
            Unary::Sqrt => FSQRT,
            Unary::Floor => FRINTM,
            Unary::Round => FRINTN,
            Unary::ToFloat => SCVTF,
            Unary::RoundToInt => FCVTNS,
            Unary::RoundOrLeast => {
                // The conversion saturates, but makes 0 of a NaN.
                let operands = [self.reg(a), self.constant([(i32::MIN as f32).to_bits(); 4])];
                let number = self.make(FMAXNM, &operands);
                return self.make(FCVTNS, &[number]);
            }
            Unary::TruncateToInt => FCVTZS,
            Unary::Bitcast => unreachable!("a bitcast shares the register of its operand"),
        };
        self.apply(form, &[a])
    }

    /// If one factor is a lane that has no register of its own: the other factor, the lane's vector and its number.
    fn by_lane(&self, a: Value, b: Value) -> Option<(Value, Value, usize)> {
        [(a, b), (b, a)].into_iter().find_map(|(other, factor)| match self.uses.op(factor) {
            Some(&Op::SplatLane(vector, lane)) if self.is_absorbed(factor) => Some((other, vector, lane)),
            _ => None,
        })
    }

    pub(super) fn binary(&mut self, op: Binary, a: Value, b: Value) -> VReg {
        let form = binary_form(op, self.is_float(a));
        match (op, self.uses.splat(b).map(|count| count as usize & 31), self.by_lane(a, b)) {
            (Binary::Mul, _, Some((other, vector, lane))) => self.apply(FMUL_LANE.with(lane), &[other, vector]),
            (Binary::ShiftLeft, Some(count), _) => self.apply(SHL.with(count), &[a]),
            (Binary::ShiftRight, Some(count @ 1..), _) => self.apply(SSHR.with(count), &[a]),
            (Binary::ShiftRightUnsigned, Some(count @ 1..), _) => self.apply(USHR.with(count), &[a]),
            (Binary::ShiftRight | Binary::ShiftRightUnsigned, ..) => {
                let sources = [self.reg(a), self.apply(NEG, &[b])];
                self.make(form, &sources)
            }
            _ => self.apply(form, &[a, b]),
        }
    }

    /// An instruction that reads all three operands and writes the first.
    pub(super) fn overwrite(&mut self, inst: impl Into<Inst>, first: Value, a: Value, b: Value) -> VReg {
        let (first, rest) = (self.reg(first), [read(self.reg(a)), read(self.reg(b))]);
        self.update(inst, first, &rest)
    }

    pub(super) fn accumulate(&mut self, [whole, by_lane]: [Form; 2], acc: Value, a: Value, b: Value) -> VReg {
        match self.by_lane(a, b) {
            Some((other, vector, lane)) => self.overwrite(by_lane.with(lane), acc, other, vector),
            None => self.overwrite(whole, acc, a, b),
        }
    }

    pub(super) fn compare(&mut self, op: Compare, a: Value, b: Value) -> VReg {
        let (float, int) = match op {
            Compare::Equal => (FCMEQ, CMEQ),
            Compare::Less => (FCMGT, CMGT),
            Compare::LessOrEqual => (FCMGE, CMGE),
        };
        self.apply(if self.is_float(a) { float } else { int }, &[b, a])
    }

    pub(super) fn select(&mut self, mask: Value, a: Value, b: Value) -> VReg {
        let forms = [(BSL, mask, a, b), (BIT, b, a, mask), (BIF, a, b, mask)];
        let cheapest = forms.into_iter().min_by_key(|&(_, overwritten, ..)| self.cost_to_overwrite(overwritten));
        let (form, overwritten, second, third) = cheapest.expect("there are three");
        self.overwrite(form, overwritten, second, third)
    }
}
