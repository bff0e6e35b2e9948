//! The x86-64 back end: AVX2 with VEX encodings on 16 registers, or AVX-512 with EVEX encodings on 32.

mod asm;
mod entry;
mod inst;
mod memory;
mod scalar;
mod vector;

use iced_x86::{Code::*, Instruction, Register};
use planish_kernel::{Cpu, Op, Stmt, Value};
use regalloc2::{MachineEnv, PReg, PRegSet, RegClass, VReg};

use crate::assembly::{Assembly, LINE};
use crate::backend::{Condition, Isa, Lowering, Transfer, Uses};
use asm::{put, stack};
use inst::Arg::Read;

pub use asm::disassemble;

type Selector<'k> = Lowering<'k, X86>;

pub struct X86 {
    is_avx512: bool,
    /// The constants that stay in `k2` and up for the whole kernel. `k1` is for masks that are used at once.
    masks: Vec<u64>,
    frame_bytes: usize,
}

impl X86 {
    /// The one of two things that suits the encoding in use.
    fn pick<T>(&self, vex: T, evex: T) -> T {
        if self.is_avx512 { evex } else { vex }
    }
}

impl Isa for X86 {
    type Inst = inst::Inst;

    // Most instructions take a constant from memory at no cost.
    const HOISTS_CONSTANTS: bool = false;

    fn new(cpu: Cpu) -> X86 {
        X86 { is_avx512: cpu == Cpu::Avx512Vnni, masks: Vec::new(), frame_bytes: 0 }
    }

    fn registers(&self) -> MachineEnv {
        let ints = (0..16).filter(|&n| n != Register::RSP.number()).map(|n| PReg::new(n, RegClass::Int));
        let vectors = (0..self.pick(16, 32)).map(|n| PReg::new(n, RegClass::Vector));
        MachineEnv {
            preferred_regs_by_class: [ints.collect(), PRegSet::empty(), vectors.collect()],
            non_preferred_regs_by_class: [PRegSet::empty(); 3],
            scratch_by_class: [None; 3],
            fixed_stack_slots: Vec::new(),
        }
    }

    fn absorbs(&self, op: &Op, uses: &Uses) -> Option<Value> {
        let is_memory_operand = |value: &Value| match uses.op(*value) {
            Some(&Op::Load { elem, lanes, .. }) => elem.bytes() == 4 && lanes == self.pick(8, 16),
            Some(Op::Broadcast(..)) => self.is_avx512,
            _ => false,
        };
        vector::memory_candidates(op, uses).into_iter().filter(is_memory_operand).find(|&value| uses.can_sink(value))
    }

    fn compute(s: &mut Selector, value: Value, op: &Op) -> VReg {
        match *op {
            Op::Param(index) => s.param(index),
            Op::Advance(base, bytes) => s.int_binary(planish_kernel::IntOp::Add, base, bytes),
            Op::Int(constant) => s.int(constant),
            Op::IntBinary(op, a, b) => s.int_binary(op, a, b),
            Op::LoadInt(elem, from) => s.load_int(elem, from),
            Op::SplatInt(a) => s.splat_int(a),
            Op::SplatIntAsFloat(a) => s.splat_int_as_float(a),
            Op::FirstLane(a) => s.first_lane(a),
            Op::Splat(bits) => s.constant(&[bits]),
            Op::LaneNumbers => s.constant(&(0..s.cpu.lanes() as u32).collect::<Vec<_>>()),
            Op::Load { elem, from, lanes } => s.load(elem, from, lanes),
            Op::Broadcast(_, from) => s.broadcast(from),
            Op::BroadcastPair(from) => s.broadcast_pair(from),
            Op::AddPairs(a, b) => s.add_pairs(a, b),
            Op::LoadBytePairs(from) => s.load_byte_pairs(from),
            Op::Gather { from, index, .. } => s.gather(from, index),
            Op::PickLanes { from, index } => s.pick_lanes(from, index),
            Op::Interleave { bytes, upper, a, b } => s.interleave(bytes, upper, a, b),
            Op::TransposeLanes(a) => s.transpose_lanes(a),
            Op::Unary(op, a) => s.unary(op, a),
            Op::Binary(op, a, b) => s.binary(op, a, b),
            Op::MulAdd(a, b, c) => s.mul_add(a, b, c),
            Op::Compare(op, a, b) => s.compare(op, a, b),
            Op::Select { mask, a, b } => s.select(mask, a, b),
            Op::Dot { kind, acc, a, b } => s.dot(kind, acc, a, b),
            Op::SwapLanes { value, distance } => s.swap_lanes(value, distance),
            Op::SplatLane(..) | Op::ZipHalves { .. } => unreachable!("the verifier refuses {value} = {op} on x86"),
        }
    }

    fn perform(s: &mut Selector, stmt: &Stmt) {
        match *stmt {
            Stmt::Store { elem, to, value, lanes } => s.store(elem, to, value, lanes),
            Stmt::StoreNarrow(ref store) => s.store_narrow(store),
            Stmt::StoreInt { elem, to, value } => s.store_int(elem, to, value),
            Stmt::Prefetch(address) => {
                let address = s.address(address);
                s.emit(Prefetcht0_m8, &[address]);
            }
            Stmt::Let(..) | Stmt::Loop(_) => unreachable!("only effects are performed"),
        }
    }

    fn test(s: &mut Selector, count: VReg) {
        s.emit(Test_rm64_r64, &[Read(count), Read(count)]);
    }

    fn count_down(s: &mut Selector, count: VReg) -> VReg {
        s.update(Dec_rm64, count, &[])
    }

    fn enter(&mut self, asm: &mut Assembly, spill_bytes: usize, _: usize) {
        if spill_bytes > 0 {
            // With the return address, this keeps the caller's alignment.
            self.frame_bytes = (spill_bytes + 8).next_multiple_of(LINE) - 8;
            asm::grow_stack(asm, self.frame_bytes);
        }
        for (index, mask) in self.masks.iter().enumerate() {
            let target = asm.literal(&mask.to_le_bytes());
            let load = Instruction::with2(VEX_Kmovq_kr_km64, Register::K2 + index as u32, asm::data());
            asm::put_referring(asm, load, target);
        }
    }

    fn leave(&self, asm: &mut Assembly) {
        if self.frame_bytes > 0 {
            put(asm, Instruction::with2(Add_rm64_imm32, Register::RSP, self.frame_bytes as i32));
        }
        put(asm, Ok(Instruction::with(Retnq)));
    }

    fn encode(&self, asm: &mut Assembly, inst: &inst::Inst, registers: &[PReg]) {
        inst.encode(self, asm, registers);
    }

    fn transfer(&self, asm: &mut Assembly, transfer: Transfer) {
        let name = |preg: PReg| match preg.class() {
            RegClass::Int => Register::RAX + preg.hw_enc() as u32,
            _ => self.pick(Register::YMM0, Register::ZMM0) + preg.hw_enc() as u32,
        };
        let code = |preg: PReg, int, vex, evex| if preg.class() == RegClass::Int { int } else { self.pick(vex, evex) };
        let load = |to| code(to, Mov_r64_rm64, VEX_Vmovaps_ymm_ymmm256, EVEX_Vmovaps_zmm_k1z_zmmm512);
        let store = |from| code(from, Mov_rm64_r64, VEX_Vmovaps_ymmm256_ymm, EVEX_Vmovaps_zmmm512_k1z_zmm);
        let instruction = match transfer {
            Transfer::Move { to, from } => Instruction::with2(load(to), name(to), name(from)),
            Transfer::Spill { slot, from } => Instruction::with2(store(from), stack(slot), name(from)),
            Transfer::Reload { to, slot } => Instruction::with2(load(to), name(to), stack(slot)),
        };
        put(asm, instruction);
    }

    fn jump(&self, asm: &mut Assembly, condition: Option<Condition>, target: Option<usize>) {
        asm::jump(asm, condition, target);
    }

    fn land(asm: &mut Assembly, jump_end: usize) {
        let distance = (asm.here() - jump_end) as u32;
        asm.code[jump_end - 4..jump_end].copy_from_slice(&distance.to_le_bytes());
    }

    fn align(asm: &mut Assembly, bytes: usize) {
        asm::align(asm, bytes);
    }
}
