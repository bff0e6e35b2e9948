//! Selects instructions for arithmetic on vectors.

use iced_x86::{Code, Code::*, Register};
use planish_kernel::{Binary, Compare, Cpu, Dot, Op, Type, Unary, Value};
use regalloc2::VReg;

use super::Selector;
use super::inst::Arg::{self, *};
use crate::backend::Uses;

/// The operands of `op` that its instruction can take from memory, one at a time.
pub fn memory_candidates(op: &Op, uses: &Uses) -> Vec<Value> {
    match *op {
        Op::Binary(Binary::MulQ31, ..) => vec![],
        Op::Binary(op, a, b) if commutes(op, uses.type_of(a)) => vec![b, a],
        Op::Compare(_, a, b) if uses.type_of(a) == Type::F32 => vec![b],
        Op::Binary(_, _, b) | Op::Unary(_, b) | Op::Dot { kind: Dot::U8S8Quads | Dot::U8S8Pairs, b, .. } => vec![b],
        Op::Dot { a, b, .. } => vec![b, a],
        Op::TransposeLanes(a) => vec![a],
        Op::MulAdd(a, b, c) => vec![b, a, c],
        _ => vec![],
    }
}

fn commutes(op: Binary, ty: Type) -> bool {
    use Binary::*;
    // Of floats, `min` and `max` pass on a NaN only from their second operand.
    matches!(op, Add | Mul | And | Or | Xor) || matches!(op, Min | Max) && ty == Type::I32
}

fn binary_codes(op: Binary, is_float: bool) -> (Code, Code) {
    match (op, is_float) {
        (Binary::Add, true) => (VEX_Vaddps_ymm_ymm_ymmm256, EVEX_Vaddps_zmm_k1z_zmm_zmmm512b32_er),
        (Binary::Sub, true) => (VEX_Vsubps_ymm_ymm_ymmm256, EVEX_Vsubps_zmm_k1z_zmm_zmmm512b32_er),
        (Binary::Mul, true) => (VEX_Vmulps_ymm_ymm_ymmm256, EVEX_Vmulps_zmm_k1z_zmm_zmmm512b32_er),
        (Binary::Div, _) => (VEX_Vdivps_ymm_ymm_ymmm256, EVEX_Vdivps_zmm_k1z_zmm_zmmm512b32_er),
        (Binary::Min, true) => (VEX_Vminps_ymm_ymm_ymmm256, EVEX_Vminps_zmm_k1z_zmm_zmmm512b32_sae),
        (Binary::Max, true) => (VEX_Vmaxps_ymm_ymm_ymmm256, EVEX_Vmaxps_zmm_k1z_zmm_zmmm512b32_sae),
        (Binary::Add, false) => (VEX_Vpaddd_ymm_ymm_ymmm256, EVEX_Vpaddd_zmm_k1z_zmm_zmmm512b32),
        (Binary::Sub, false) => (VEX_Vpsubd_ymm_ymm_ymmm256, EVEX_Vpsubd_zmm_k1z_zmm_zmmm512b32),
        (Binary::Mul, false) => (VEX_Vpmulld_ymm_ymm_ymmm256, EVEX_Vpmulld_zmm_k1z_zmm_zmmm512b32),
        (Binary::Min, false) => (VEX_Vpminsd_ymm_ymm_ymmm256, EVEX_Vpminsd_zmm_k1z_zmm_zmmm512b32),
        (Binary::Max, false) => (VEX_Vpmaxsd_ymm_ymm_ymmm256, EVEX_Vpmaxsd_zmm_k1z_zmm_zmmm512b32),
        (Binary::And, _) => (VEX_Vpand_ymm_ymm_ymmm256, EVEX_Vpandd_zmm_k1z_zmm_zmmm512b32),
        (Binary::Or, _) => (VEX_Vpor_ymm_ymm_ymmm256, EVEX_Vpord_zmm_k1z_zmm_zmmm512b32),
        (Binary::Xor, _) => (VEX_Vpxor_ymm_ymm_ymmm256, EVEX_Vpxord_zmm_k1z_zmm_zmmm512b32),
        (Binary::ShiftLeft, _) => (VEX_Vpsllvd_ymm_ymm_ymmm256, EVEX_Vpsllvd_zmm_k1z_zmm_zmmm512b32),
        (Binary::ShiftRight, _) => (VEX_Vpsravd_ymm_ymm_ymmm256, EVEX_Vpsravd_zmm_k1z_zmm_zmmm512b32),
        (Binary::ShiftRightUnsigned, _) => (VEX_Vpsrlvd_ymm_ymm_ymmm256, EVEX_Vpsrlvd_zmm_k1z_zmm_zmmm512b32),
        (Binary::MulQ31, _) => unreachable!("it takes several instructions"),
    }
}

fn shift_by_immediate_codes(op: Binary) -> Option<(Code, Code)> {
    match op {
        Binary::ShiftLeft => Some((VEX_Vpslld_ymm_ymm_imm8, EVEX_Vpslld_zmm_k1z_zmmm512b32_imm8)),
        Binary::ShiftRight => Some((VEX_Vpsrad_ymm_ymm_imm8, EVEX_Vpsrad_zmm_k1z_zmmm512b32_imm8)),
        Binary::ShiftRightUnsigned => Some((VEX_Vpsrld_ymm_ymm_imm8, EVEX_Vpsrld_zmm_k1z_zmmm512b32_imm8)),
        _ => None,
    }
}

fn literal(lanes: &[u32]) -> Arg {
    Literal(lanes.iter().flat_map(|lane| lane.to_le_bytes()).collect())
}

impl Selector<'_> {
    /// As [`Selector::make`], with whichever of two encodings is in use.
    pub(super) fn either(&mut self, vex: Code, evex: Code, rest: &[Arg]) -> VReg {
        self.make(self.isa.pick(vex, evex), rest)
    }

    /// A register with these lanes, or with one in all of them.
    pub(super) fn constant(&mut self, lanes: &[u32]) -> VReg {
        let result = match lanes {
            [0] => self.either(VEX_Vpxor_xmm_xmm_xmmm128, EVEX_Vpxord_xmm_k1z_xmm_xmmm128b32, &[Again, Again]),
            [_] => self.either(VEX_Vbroadcastss_ymm_m32, EVEX_Vbroadcastss_zmm_k1z_xmmm32, &[literal(lanes)]),
            _ => self.either(VEX_Vmovups_ymm_ymmm256, EVEX_Vmovups_zmm_k1z_zmmm512, &[literal(lanes)]),
        };
        self.mark_constant(lanes);
        result
    }

    /// A whole vector in memory that repeats `pattern`.
    pub(super) fn repeated(&self, pattern: &[u8]) -> Arg {
        Literal(pattern.repeat(4 * self.cpu.lanes() / pattern.len()))
    }

    /// `value` as the last source of an instruction on 32-bit lanes: in memory if it has no register.
    fn source(&mut self, value: Value) -> Vec<Arg> {
        match self.uses.op(value).filter(|_| self.is_deferred(value)) {
            Some(&Op::Splat(bits @ 1..)) if self.isa.is_avx512 => vec![literal(&[bits]), Broadcast],
            Some(&Op::Splat(bits @ 1..)) => vec![self.repeated(&bits.to_le_bytes())],
            Some(&Op::Load { from, .. }) => vec![self.address(from)],
            Some(&Op::Broadcast(_, from)) => vec![self.address(from), Broadcast],
            _ => vec![Read(self.reg(value))],
        }
    }

    /// `first`, then `value` as the last source, then an immediate if there is one.
    fn sources(&mut self, first: &[Arg], value: Value, immediate: Option<i64>) -> Vec<Arg> {
        let mut source = self.source(value);
        source.splice(1..1, immediate.map(Imm));
        [first, &source].concat()
    }

    /// Orders operands that commute: last what gains most from staying in memory, first what a loop updates.
    fn order(&self, a: Value, b: Value) -> (Value, Value) {
        let rank = |v| (self.is_deferred(v), !self.uses.is_constant(v) && self.is_deferred(v), !self.updates(v));
        if rank(a) > rank(b) { (b, a) } else { (a, b) }
    }

    fn three_address(&mut self, code: Code, is_update: bool, sources: &[Arg]) -> VReg {
        let result = self.new_vector();
        self.emit(code, &[&[if is_update { WriteOver(result) } else { Write(result) }], sources].concat());
        result
    }

    pub(super) fn unary(&mut self, op: Unary, a: Value) -> VReg {
        const ROUND: (Code, Code) = (VEX_Vroundps_ymm_ymmm256_imm8, EVEX_Vrndscaleps_zmm_k1z_zmmm512b32_imm8_sae);
        let ((vex, evex), mode) = match op {
            Unary::Sqrt => ((VEX_Vsqrtps_ymm_ymmm256, EVEX_Vsqrtps_zmm_k1z_zmmm512b32_er), None),
            Unary::Round => (ROUND, Some(0b1000)),
            Unary::Floor => (ROUND, Some(0b1001)),
            Unary::ToFloat => ((VEX_Vcvtdq2ps_ymm_ymmm256, EVEX_Vcvtdq2ps_zmm_k1z_zmmm512b32_er), None),
            Unary::RoundToInt | Unary::RoundOrLeast => {
                ((VEX_Vcvtps2dq_ymm_ymmm256, EVEX_Vcvtps2dq_zmm_k1z_zmmm512b32_er), None)
            }
            Unary::TruncateToInt => ((VEX_Vcvttps2dq_ymm_ymmm256, EVEX_Vcvttps2dq_zmm_k1z_zmmm512b32_sae), None),
            Unary::Bitcast => unreachable!("a bitcast shares the register of its operand"),
        };
        let sources = self.sources(&[], a, mode);
        self.either(vex, evex, &sources)
    }

    pub(super) fn binary(&mut self, op: Binary, a: Value, b: Value) -> VReg {
        if op == Binary::MulQ31 {
            return self.mul_q31(a, b);
        }
        let (a, b) = if commutes(op, self.uses.type_of(a)) { self.order(a, b) } else { (a, b) };
        let first = Read(self.reg(a));
        let ((vex, evex), sources) = match (shift_by_immediate_codes(op), self.uses.splat(b)) {
            (Some(codes), Some(count)) => (codes, vec![first, Imm((count & 31).into())]),
            _ => (binary_codes(op, self.is_float(a)), self.sources(&[first], b, None)),
        };
        self.three_address(self.isa.pick(vex, evex), self.updates(a), &sources)
    }

    /// `vpmuldq` multiplies the even lanes into 64 bits, so the odd ones take a second turn.
    fn mul_q31(&mut self, a: Value, b: Value) -> VReg {
        const ADD: (Code, Code) = (VEX_Vpaddq_ymm_ymm_ymmm256, EVEX_Vpaddq_zmm_k1z_zmm_zmmm512b64);
        let even = [self.reg(a), self.reg(b)];
        let odd = [(a, even[0]), (b, even[1])].map(|(value, vreg)| match self.uses.op(value) {
            Some(Op::Splat(_) | Op::Broadcast(..)) => vreg,
            _ => self.shuffle(vreg, 0b11_11_01_01),
        });
        let [even, odd] = [even, odd].map(|factors| {
            let product =
                self.either(VEX_Vpmuldq_ymm_ymm_ymmm256, EVEX_Vpmuldq_zmm_k1z_zmm_zmmm512b64, &factors.map(Read));
            self.either(ADD.0, ADD.1, &[Read(product), self.repeated(&(1_u64 << 30).to_le_bytes())])
        });
        let low = self.either(VEX_Vpsrlq_ymm_ymm_imm8, EVEX_Vpsrlq_zmm_k1z_zmmm512b64_imm8, &[Read(even), Imm(31)]);
        let high = self.either(ADD.0, ADD.1, &[Read(odd), Read(odd)]);
        let odd_lanes = if self.isa.is_avx512 { self.mask(0xAAAA) } else { Imm(0xAA) };
        let sources = [Read(low), Read(high), odd_lanes];
        self.either(VEX_Vpblendd_ymm_ymm_ymmm256_imm8, EVEX_Vpblendmd_zmm_k1z_zmm_zmmm512b32, &sources)
    }

    pub(super) fn mul_add(&mut self, a: Value, b: Value, c: Value) -> VReg {
        let (a, b) = if self.cost_to_overwrite(b) < self.cost_to_overwrite(a) { (b, a) } else { (a, b) };
        let ((vex, evex), overwritten, (second, third)) = if self.cost_to_overwrite(c) <= self.cost_to_overwrite(a) {
            ((VEX_Vfmadd231ps_ymm_ymm_ymmm256, EVEX_Vfmadd231ps_zmm_k1z_zmm_zmmm512b32_er), c, self.order(a, b))
        } else if self.order(b, c) == (b, c) {
            ((VEX_Vfmadd213ps_ymm_ymm_ymmm256, EVEX_Vfmadd213ps_zmm_k1z_zmm_zmmm512b32_er), a, (b, c))
        } else {
            ((VEX_Vfmadd132ps_ymm_ymm_ymmm256, EVEX_Vfmadd132ps_zmm_k1z_zmm_zmmm512b32_er), a, (c, b))
        };
        let (overwritten, second) = (self.reg(overwritten), Read(self.reg(second)));
        let sources = self.sources(&[second], third, None);
        self.update(self.isa.pick(vex, evex), overwritten, &sources)
    }

    pub(super) fn dot(&mut self, kind: Dot, acc: Value, a: Value, b: Value) -> VReg {
        let (a, b) = if kind == Dot::I16Pairs { self.order(a, b) } else { (a, b) };
        let first = Read(self.reg(a));
        let sources = self.sources(&[first], b, None);
        if self.cpu == Cpu::Avx2 {
            let (multiply, add) = match kind {
                Dot::U8S8Pairs => (VEX_Vpmaddubsw_ymm_ymm_ymmm256, VEX_Vpaddw_ymm_ymm_ymmm256),
                _ => (VEX_Vpmaddwd_ymm_ymm_ymmm256, VEX_Vpaddd_ymm_ymm_ymmm256),
            };
            let products = self.make(multiply, &sources);
            if self.uses.splat(acc) == Some(0) {
                return products;
            }
            let is_update = self.dies(acc);
            let sources = match self.is_deferred(acc) {
                true => self.sources(&[Read(products)], acc, None),
                false => vec![Read(self.reg(acc)), Read(products)],
            };
            return self.three_address(add, is_update, &sources);
        }
        let code = match kind {
            Dot::I16Pairs => self.isa.pick(VEX_Vpdpwssd_ymm_ymm_ymmm256, EVEX_Vpdpwssd_zmm_k1z_zmm_zmmm512b32),
            _ => self.isa.pick(VEX_Vpdpbusd_ymm_ymm_ymmm256, EVEX_Vpdpbusd_zmm_k1z_zmm_zmmm512b32),
        };
        let acc = self.reg(acc);
        self.update(code, acc, &sources)
    }

    pub(super) fn compare(&mut self, op: Compare, a: Value, b: Value) -> VReg {
        let predicate = Some(match op {
            Compare::Equal => 0,
            Compare::Less => 1,
            Compare::LessOrEqual => 2,
        });
        let (is_float, first) = (self.is_float(a), Read(self.reg(a)));
        if self.isa.is_avx512 {
            let code = if is_float {
                EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae
            } else {
                EVEX_Vpcmpd_kr_k1_zmm_zmmm512b32_imm8
            };
            let args = self.sources(&[Fixed(Register::K1), first], b, predicate);
            self.emit(code, &args);
            return self.make(EVEX_Vpmovm2d_zmm_kr, &[Fixed(Register::K1)]);
        }
        let (code, sources) = match op {
            _ if is_float => (VEX_Vcmpps_ymm_ymm_ymmm256_imm8, self.sources(&[first], b, predicate)),
            Compare::Equal => (VEX_Vpcmpeqd_ymm_ymm_ymmm256, self.sources(&[first], b, None)),
            Compare::Less => (VEX_Vpcmpgtd_ymm_ymm_ymmm256, vec![Read(self.reg(b)), first]),
            Compare::LessOrEqual => {
                let sources = self.sources(std::slice::from_ref(&first), b, None);
                (VEX_Vpcmpeqd_ymm_ymm_ymmm256, vec![Read(self.make(VEX_Vpminsd_ymm_ymm_ymmm256, &sources)), first])
            }
        };
        self.make(code, &sources)
    }

    pub(super) fn select(&mut self, mask: Value, a: Value, b: Value) -> VReg {
        if !self.isa.is_avx512 {
            let args = [Read(self.reg(b)), self.source(a).remove(0), Read(self.reg(mask))];
            return self.three_address(VEX_Vblendvps_ymm_ymm_ymmm256_ymm, self.updates(b), &args);
        }
        // `vpternlogd` takes its operands in any order, given the truth table for that order.
        let mut operands = [mask, a, b];
        operands.sort_by_key(|&value| self.cost_to_overwrite(value));
        let column = |value| operands.iter().zip([0xF0, 0xCC, 0xAA]).find(|(v, _)| **v == value).map_or(0, |c| c.1);
        let table = column(mask) & column(a) | !column(mask) & column(b);
        let (overwritten, second) = (self.reg(operands[0]), Read(self.reg(operands[1])));
        let sources = self.sources(&[second], operands[2], Some(table));
        self.update(EVEX_Vpternlogd_zmm_k1z_zmm_zmmm512b32_imm8, overwritten, &sources)
    }

    /// Reorders each group of four lanes.
    fn shuffle(&mut self, vreg: VReg, order: i64) -> VReg {
        self.either(VEX_Vpshufd_ymm_ymmm256_imm8, EVEX_Vpshufd_zmm_k1z_zmmm512b32_imm8, &[Read(vreg), Imm(order)])
    }

    pub(super) fn interleave(&mut self, bytes: usize, upper: bool, a: Value, b: Value) -> VReg {
        let code = match (bytes, upper) {
            (1, false) => EVEX_Vpunpcklbw_zmm_k1z_zmm_zmmm512,
            (1, true) => EVEX_Vpunpckhbw_zmm_k1z_zmm_zmmm512,
            (_, false) => EVEX_Vpunpcklwd_zmm_k1z_zmm_zmmm512,
            (_, true) => EVEX_Vpunpckhwd_zmm_k1z_zmm_zmmm512,
        };
        let sources = [Read(self.reg(a)), Read(self.reg(b))];
        self.make(code, &sources)
    }

    pub(super) fn transpose_lanes(&mut self, value: Value) -> VReg {
        let order = self.constant(&(0..16).map(|lane| lane % 4 * 4 + lane / 4).collect::<Vec<_>>());
        let sources = self.sources(&[Read(order)], value, None);
        self.make(EVEX_Vpermd_zmm_k1z_zmm_zmmm512b32, &sources)
    }

    pub(super) fn swap_lanes(&mut self, value: Value, distance: usize) -> VReg {
        let vreg = self.reg(value);
        let order = if matches!(distance, 1 | 4) { 0b10_11_00_01 } else { 0b01_00_11_10 };
        match distance {
            1 | 2 => self.shuffle(vreg, order),
            _ if self.isa.is_avx512 => {
                self.make(EVEX_Vshufi32x4_zmm_k1z_zmm_zmmm512b32_imm8, &[Read(vreg), Read(vreg), Imm(order)])
            }
            _ => self.make(VEX_Vperm2i128_ymm_ymm_ymmm256_imm8, &[Read(vreg), Read(vreg), Imm(1)]),
        }
    }

    pub(super) fn add_pairs(&mut self, a: Value, b: Value) -> VReg {
        let (a, b) = (self.reg(a), self.reg(b));
        let even_and_odd = [0b10_00_10_00, 0b11_01_11_01].map(|lanes| {
            let sources = [Read(a), Read(b), Imm(lanes)];
            Read(self.either(VEX_Vshufps_ymm_ymm_ymmm256_imm8, EVEX_Vshufps_zmm_k1z_zmm_zmmm512b32_imm8, &sources))
        });
        let (vex, evex) = binary_codes(Binary::Add, true);
        let sums = self.either(vex, evex, &even_and_odd);
        // Each 128 bits hold a half from either vector, just as after packing them into 16-bit lanes.
        self.restore_order(planish_kernel::Elem::I16, sums)
    }

    pub(super) fn splat_int(&mut self, a: Value) -> VReg {
        let int = Read(self.reg(a));
        if self.isa.is_avx512 {
            return self.make(EVEX_Vpbroadcastd_zmm_k1z_r32, &[int]);
        }
        let first = self.make(VEX_Vmovd_xmm_rm32, &[int]);
        self.make(VEX_Vpbroadcastd_ymm_xmmm32, &[Read(first)])
    }

    pub(super) fn splat_int_as_float(&mut self, a: Value) -> VReg {
        let sources = [Read(self.constant(&[0])), Read(self.reg(a))];
        let first = self.either(VEX_Vcvtsi2ss_xmm_xmm_rm64, EVEX_Vcvtsi2ss_xmm_xmm_rm64_er, &sources);
        self.either(VEX_Vbroadcastss_ymm_xmm, EVEX_Vbroadcastss_zmm_k1z_xmmm32, &[Read(first)])
    }

    pub(super) fn first_lane(&mut self, a: Value) -> VReg {
        let vector = [Read(self.reg(a))];
        if self.is_float(a) {
            return self.make_int(self.isa.pick(VEX_Vcvttss2si_r64_xmmm32, EVEX_Vcvttss2si_r64_xmmm32_sae), &vector);
        }
        let low = self.make_int(self.isa.pick(VEX_Vmovd_rm32_xmm, EVEX_Vmovd_rm32_xmm), &vector);
        self.make_int(Movsxd_r64_rm32, &[Read(low)])
    }
}
