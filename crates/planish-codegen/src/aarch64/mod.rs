//! The AArch64 back end: NEON, with `sdot` and `smmla` where the CPU has them.

mod arithmetic;
mod asm;
mod encoding;
mod entry;
mod forms;
mod inst;
mod memory;

use planish_kernel::{Binary, Cpu, Dot, IntOp, Op, Stmt, Type, Value};
use regalloc2::{MachineEnv, Operand, PReg, PRegSet, RegClass, VReg};

use crate::assembly::Assembly;
use crate::backend::{Condition, Isa, Lowering, Transfer, Uses};
use asm::{LITERALS, SP, put};
use forms::*;
use inst::Inst;

pub use encoding::disassemble;

type Selector<'k> = Lowering<'k, Aarch64>;

/// No instruction or copy grows into more bytes than this.
const LONGEST_EXPANSION: usize = 32;
const CONDITIONAL_BRANCH_REACH: usize = 1 << 20;

#[derive(Default)]
pub struct Aarch64 {
    has_literals: bool,
    has_far_branches: bool,
    frame_bytes: usize,
}

impl Isa for Aarch64 {
    type Inst = inst::Selected;

    const HOISTS_CONSTANTS: bool = true;

    fn new(_: Cpu) -> Aarch64 {
        Aarch64::default()
    }

    fn registers(&self) -> MachineEnv {
        let set = |class, numbers: std::ops::Range<usize>| numbers.map(|n| PReg::new(n, class)).collect::<PRegSet>();
        // x16 and x17 have jobs of their own, x18 belongs to the platform, and x29 and x30 hold the way back.
        let ints = set(RegClass::Int, 0..16) | set(RegClass::Int, 19..29);
        MachineEnv {
            preferred_regs_by_class: [ints, PRegSet::empty(), set(RegClass::Vector, 16..32)],
            // `smlal` takes its element only from these.
            non_preferred_regs_by_class: [PRegSet::empty(), PRegSet::empty(), set(RegClass::Vector, 0..16)],
            scratch_by_class: [None; 3],
            fixed_stack_slots: Vec::new(),
        }
    }

    fn absorbs(&self, op: &Op, uses: &Uses) -> Option<Value> {
        let (a, b) = match *op {
            Op::MulAdd(a, b, _) | Op::Dot { kind: Dot::S8Quads, a, b, .. } => (a, b),
            Op::Binary(Binary::Mul, a, b) if uses.type_of(a) == Type::F32 => (a, b),
            _ => return None,
        };
        [b, a].into_iter().find(|&factor| matches!(uses.op(factor), Some(Op::SplatLane(..))))
    }

    fn compute(s: &mut Selector, value: Value, op: &Op) -> VReg {
        match *op {
            Op::Param(index) => s.make_int(Inst::Param(index), &[]),
            Op::Advance(base, bytes) => s.int_binary(IntOp::Add, base, bytes),
            Op::Int(constant) => s.make_int(Inst::Int(constant), &[]),
            Op::IntBinary(op, a, b) => s.int_binary(op, a, b),
            Op::LoadInt(elem, from) => s.load_int(elem, from),
            Op::SplatInt(a) => s.apply(DUP_INT, &[a]),
            Op::SplatIntAsFloat(a) => {
                let first = s.apply(SCVTF_X, &[a]);
                s.make(DUP_LANE.with(0), &[first])
            }
            Op::FirstLane(a) => {
                let vector = s.reg(a);
                s.make_int(if s.is_float(a) { FCVTZS_X.into() } else { SMOV.with(0) }, &[vector])
            }
            Op::Splat(bits) => s.constant([bits; 4]),
            Op::LaneNumbers => s.constant([0, 1, 2, 3]),
            Op::Load { elem, from, lanes } => s.load(elem, from, lanes),
            Op::Broadcast(_, from) => s.broadcast(from),
            Op::LoadBytePairs(from) => s.load_byte_pairs(from),
            Op::Gather { from, index, .. } => s.gather(from, index),
            Op::Unary(op, a) => s.unary(op, a),
            Op::Binary(op, a, b) => s.binary(op, a, b),
            Op::MulAdd(a, b, c) => s.accumulate([FMLA, FMLA_LANE], c, a, b),
            Op::Compare(op, a, b) => s.compare(op, a, b),
            Op::Select { mask, a, b } => s.select(mask, a, b),
            Op::Dot { kind: Dot::S8Quads, acc, a, b } => s.accumulate([SDOT, SDOT_LANE], acc, a, b),
            Op::Dot { kind: Dot::S8Matrix, acc, a, b } => s.overwrite(SMMLA, acc, a, b),
            Op::Dot { kind: Dot::I16ByElement { upper, element }, acc, a, b } => {
                let (acc, factors) = (s.reg(acc), [inst::read(s.reg(a)), inst::read_low(s.reg(b))]);
                s.update(if upper { SMLAL2 } else { SMLAL }.with(element.into()), acc, &factors)
            }
            Op::Dot { .. } => unreachable!("the verifier refuses {value} = {op} on AArch64"),
            Op::SwapLanes { value, distance: 1 } => s.apply(REV64, &[value]),
            Op::SwapLanes { value, .. } => s.apply(EXT_8, &[value, value]),
            Op::BroadcastPair(_) | Op::AddPairs(..) => unreachable!("the verifier refuses `{op}` on AArch64"),
            Op::SplatLane(value, lane) => s.apply(DUP_LANE.with(lane), &[value]),
            Op::PickLanes { .. } | Op::Interleave { .. } | Op::TransposeLanes(_) => {
                unreachable!("the verifier refuses {op} on AArch64")
            }
            Op::ZipHalves { upper, a, b } => s.apply(if upper { ZIP2 } else { ZIP1 }, &[a, b]),
        }
    }

    fn perform(s: &mut Selector, stmt: &Stmt) {
        match *stmt {
            Stmt::Store { elem, to, value, lanes } => s.store(elem, to, value, lanes),
            Stmt::StoreNarrow(ref store) => s.store_narrow(store),
            Stmt::StoreInt { elem, to, value } => s.store_int(elem, to, value),
            Stmt::Prefetch(address) => {
                let base = s.reg(address.base);
                s.emit(Inst::LoadStore(PRFM, address.offset), &[base]);
            }
            Stmt::Let(..) | Stmt::Loop(_) => unreachable!("only effects are performed"),
        }
    }

    fn test(s: &mut Selector, count: VReg) {
        s.emit(CMP_IMM.with(0), &[count]);
    }

    fn count_down(s: &mut Selector, count: VReg) -> VReg {
        let result = Operand::reg_reuse_def(s.new_int(), 1);
        s.define(SUBS_IMM.with(1), result, &[count])
    }

    fn enter(&mut self, asm: &mut Assembly, spill_bytes: usize, length: usize) {
        self.has_far_branches = length * LONGEST_EXPANSION >= CONDITIONAL_BRANCH_REACH;
        self.frame_bytes = spill_bytes.next_multiple_of(16);
        asm::grow_stack(asm, self.frame_bytes);
        if self.has_literals {
            asm::point_to_data(asm, LITERALS, 0);
        }
    }

    fn leave(&self, asm: &mut Assembly) {
        if self.frame_bytes > 0 {
            asm::add_constant(asm, SP, SP, self.frame_bytes as i64);
        }
        put(asm, RET, &[]);
    }

    fn encode(&self, asm: &mut Assembly, inst: &inst::Selected, registers: &[PReg]) {
        inst.encode(self, asm, registers);
    }

    fn transfer(&self, asm: &mut Assembly, transfer: Transfer) {
        let number = |preg: PReg| preg.hw_enc() as i64;
        let is_int = |preg: PReg| preg.class() == RegClass::Int;
        let (access, register, slot) = match transfer {
            Transfer::Move { to, from } if is_int(to) => return put(asm, MOV, &[to, from].map(number)),
            Transfer::Move { to, from } => return put(asm, ORR, &[to, from, from].map(number)),
            Transfer::Spill { slot, from } => (if is_int(from) { STR_X } else { STR_Q }, from, slot),
            Transfer::Reload { to, slot } => (if is_int(to) { LDR_X } else { LDR_Q }, to, slot),
        };
        asm::access(asm, access, number(register), SP, slot as i64);
    }

    fn jump(&self, asm: &mut Assembly, condition: Option<Condition>, target: Option<usize>) {
        asm::jump(asm, condition, target, self.has_far_branches);
    }

    fn land(asm: &mut Assembly, jump_end: usize) {
        asm::land(asm, jump_end);
    }

    fn align(asm: &mut Assembly, bytes: usize) {
        while !asm.here().is_multiple_of(bytes) {
            put(asm, NOP, &[]);
        }
    }
}
