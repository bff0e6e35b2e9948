//! Picks the instructions for a kernel's statements, in their order.

use std::collections::HashMap;

use planish_kernel::{Cpu, IntOp, Kernel, Op, Stmt, Type, Value};
use wasm_encoder::Instruction::*;
use wasm_encoder::ValType;

use super::memory::at_offset;
use super::tree::{Carried, Expr, Loop, Step, Tree, Variable, apply, int32, int64};

/// The constant vectors of all kernels, which lie at the start of the memory.
///
/// An engine builds a `v128.const` from general registers, in several instructions, and does so inside loops. A load takes one.
#[derive(Default)]
pub struct Literals {
    pub bytes: Vec<u8>,
    addresses: HashMap<u32, u64>,
}

impl Literals {
    fn address(&mut self, bits: u32) -> u64 {
        *self.addresses.entry(bits).or_insert_with(|| {
            let address = self.bytes.len() as u64;
            self.bytes.extend(bits.to_le_bytes().repeat(4));
            address
        })
    }
}

/// What is computed at its first use, and then kept until a loop starts or ends. Kept for longer, it would take a
/// register from the loop.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Reused {
    Splat(u32),
    Pointer(Value, i32),
}

pub(super) struct Selector<'a> {
    kernel: &'a Kernel,
    /// The instruction set of the module, which need not be the one that the kernel was generated for.
    pub cpu: Cpu,
    literals: &'a mut Literals,
    /// Each value has the variable of its own number. Those of the selector follow.
    types: Vec<ValType>,
    definitions: Vec<Option<&'a Op>>,
    reused: HashMap<Reused, Expr>,
    steps: Vec<Step>,
}

pub fn select(kernel: &Kernel, cpu: Cpu, literals: &mut Literals) -> Tree {
    let type_of = |ty: &Type| match ty {
        Type::Int => ValType::I64,
        Type::Ptr => ValType::I32,
        Type::F32 | Type::I32 => ValType::V128,
    };
    let mut selector = Selector {
        kernel,
        cpu,
        literals,
        types: kernel.types.iter().map(type_of).collect(),
        definitions: vec![None; kernel.types.len()],
        reused: HashMap::new(),
        steps: Vec::new(),
    };
    selector.block(&kernel.body);
    Tree { params: kernel.params, types: selector.types, body: selector.steps }
}

impl<'a> Selector<'a> {
    pub fn is_relaxed(&self) -> bool {
        self.cpu != Cpu::WasmSimd
    }

    pub fn is_float(&self, value: Value) -> bool {
        self.kernel.types[value.index()] == Type::F32
    }

    pub fn definition(&self, value: Value) -> Option<&'a Op> {
        self.definitions[value.index()]
    }

    pub fn get(&mut self, value: Value) -> Expr {
        match self.definition(value) {
            Some(&Op::Param(index)) => apply(LocalGet(index as u32), []),
            Some(&Op::Int(constant)) => int64(constant),
            Some(&Op::Splat(bits)) => self.splat(bits),
            _ => Expr::Get(Variable(value.index())),
        }
    }

    /// The low 32 bits of an `Int`.
    fn get_low(&mut self, value: Value) -> Expr {
        match self.definition(value) {
            Some(&Op::Int(constant)) => int32(constant as i32),
            _ => apply(I32WrapI64, [self.get(value)]),
        }
    }

    pub fn splat(&mut self, bits: u32) -> Expr {
        self.reuse(Reused::Splat(bits), ValType::V128, |s| match bits {
            0 => apply(V128Const(0), []),
            _ => apply(V128Load(at_offset(s.literals.address(bits))), [int32(0)]),
        })
    }

    pub fn reuse(&mut self, key: Reused, ty: ValType, compute: impl FnOnce(&mut Self) -> Expr) -> Expr {
        if let Some(known) = self.reused.get(&key) {
            return known.clone();
        }
        let expr = compute(self);
        let kept = self.keep(ty, expr);
        self.reused.insert(key, kept.clone());
        kept
    }

    fn fresh(&mut self, ty: ValType) -> Variable {
        self.types.push(ty);
        Variable(self.types.len() - 1)
    }

    /// Computes `expr` once. The result may be read any number of times.
    pub fn keep(&mut self, ty: ValType, expr: Expr) -> Expr {
        let variable = self.fresh(ty);
        self.steps.push(Step::Set(variable, expr));
        Expr::Get(variable)
    }

    pub fn perform(&mut self, expr: Expr) {
        self.steps.push(Step::Do(expr));
    }

    fn block(&mut self, block: &'a [Stmt]) {
        for stmt in block {
            match *stmt {
                Stmt::Let(value, ref op) => {
                    self.definitions[value.index()] = Some(op);
                    if !matches!(op, Op::Param(_) | Op::Int(_) | Op::Splat(_)) {
                        let expr = self.compute(op);
                        self.steps.push(Step::Set(Variable(value.index()), expr));
                    }
                }
                Stmt::Store { elem, to, value, lanes } => self.store(elem, to, value, lanes),
                Stmt::StoreNarrow(ref store) => self.store_narrow(store),
                Stmt::StoreInt { elem, to, value } => self.store_int(elem, to, value),
                // There is no such instruction, and a load in its place holds up the others.
                Stmt::Prefetch(_) => {}
                Stmt::Loop(ref repeat) => self.repeat(repeat),
            }
        }
    }

    fn repeat(&mut self, repeat: &'a planish_kernel::Loop) {
        let fixed_count = match self.definition(repeat.count) {
            Some(&Op::Int(count @ 1..)) => i32::try_from(count).ok(),
            _ => None,
        };
        let (ty, count, subtract, one) = match fixed_count {
            Some(count) => (ValType::I32, int32(count), I32Sub, int32(1)),
            None => (ValType::I64, self.get(repeat.count), I64Sub, int64(1)),
        };
        let (current, result) = (self.fresh(ty), self.fresh(ty));
        let mut carried =
            vec![Carried { initial: count, current, next: apply(subtract, [Expr::Get(current), one]), result }];
        let initials: Vec<Expr> = repeat.carried.iter().map(|carried| self.get(carried.initial)).collect();

        let outer = std::mem::take(&mut self.steps);
        self.reused.clear();
        self.block(&repeat.body);
        for (own, initial) in repeat.carried.iter().zip(initials) {
            let [current, result] = [own.current, own.result].map(|value| Variable(value.index()));
            carried.push(Carried { initial, current, next: self.get(own.next), result });
        }
        self.reused.clear();
        let body = std::mem::replace(&mut self.steps, outer);
        self.steps.push(Step::Loop(Loop { may_be_skipped: fixed_count.is_none(), carried, body }));
    }

    fn compute(&mut self, op: &Op) -> Expr {
        match *op {
            Op::Param(_) | Op::Int(_) | Op::Splat(_) => unreachable!("constants are made where they are used"),
            Op::Advance(base, bytes) => apply(I32Add, [self.get(base), self.get_low(bytes)]),
            Op::IntBinary(op, a, b) => self.int_binary(op, a, b),
            Op::LoadInt(elem, from) => self.load_int(elem, from),
            Op::SplatInt(a) => apply(I32x4Splat, [self.get_low(a)]),
            Op::SplatIntAsFloat(a) => apply(F32x4Splat, [apply(F32ConvertI64S, [self.get(a)])]),
            Op::FirstLane(a) if self.is_float(a) => apply(I64TruncSatF32S, [apply(F32x4ExtractLane(0), [self.get(a)])]),
            Op::FirstLane(a) => apply(I64ExtendI32S, [apply(I32x4ExtractLane(0), [self.get(a)])]),
            Op::LaneNumbers => apply(V128Const(3 << 96 | 2 << 64 | 1 << 32), []),
            Op::Load { elem, from, lanes } => self.load(elem, from, lanes),
            Op::Broadcast(_, from) => self.access_part(V128Load32Splat, from, []),
            Op::LoadBytePairs(from) => self.access_part(V128Load8x8S, from, []),
            Op::Gather { from, index, .. } => self.gather(from, index),
            Op::Unary(op, a) => self.unary(op, a),
            Op::Binary(op, a, b) => self.binary(op, a, b),
            Op::MulAdd(a, b, c) => self.mul_add(a, b, c),
            Op::Compare(op, a, b) => self.compare(op, a, b),
            Op::Select { mask, a, b } => {
                let operands = [a, b, mask].map(|value| self.get(value));
                apply(if self.is_relaxed() { I32x4RelaxedLaneselect } else { V128Bitselect }, operands)
            }
            Op::Dot { kind, acc, a, b } => self.dot(kind, acc, a, b),
            Op::SwapLanes { value, distance } => {
                shuffle(std::array::from_fn(|lane| lane ^ distance), self.get(value), self.get(value))
            }
            Op::BroadcastPair(_)
            | Op::AddPairs(..)
            | Op::SplatLane(..)
            | Op::ZipHalves { .. }
            | Op::PickLanes { .. }
            | Op::Interleave { .. }
            | Op::TransposeLanes(_) => unreachable!("the verifier refuses {op} in WebAssembly"),
        }
    }

    fn int_binary(&mut self, op: IntOp, a: Value, b: Value) -> Expr {
        let (x, y) = (self.get(a), self.get(b));
        let instruction = match op {
            IntOp::Add => I64Add,
            IntOp::Sub => I64Sub,
            IntOp::Mul => I64Mul,
            IntOp::And => I64And,
            IntOp::Or => I64Or,
            IntOp::Xor => I64Xor,
            IntOp::ShiftLeft => I64Shl,
            IntOp::ShiftRight => I64ShrS,
            IntOp::Div if matches!(self.definition(b), Some(Op::Int(1..))) => I64DivS,
            IntOp::Div => {
                // Division may trap on 0 and on -1. For both of them, the product is the result that is wanted.
                let is_safe = apply(I64GtU, [apply(I64Add, [y.clone(), int64(1)]), int64(1)]);
                let is_safe = self.keep(ValType::I32, is_safe);
                let quotient = apply(I64DivS, [x.clone(), apply(Select, [y.clone(), int64(1), is_safe.clone()])]);
                return apply(Select, [quotient, apply(I64Mul, [x, y]), is_safe]);
            }
            IntOp::Min => return apply(Select, [x.clone(), y.clone(), apply(I64LtS, [x, y])]),
            IntOp::Max => return apply(Select, [x.clone(), y.clone(), apply(I64GtS, [x, y])]),
            IntOp::Less => return apply(I64ExtendI32U, [apply(I64LtS, [x, y])]),
            IntOp::Equal => return apply(I64ExtendI32U, [apply(I64Eq, [x, y])]),
        };
        apply(instruction, [x, y])
    }
}

/// Picks four of the eight 32-bit lanes of `a` and `b`.
pub(super) fn shuffle(lanes: [usize; 4], a: Expr, b: Expr) -> Expr {
    apply(I8x16Shuffle(std::array::from_fn(|byte| (4 * lanes[byte / 4] + byte % 4) as u8)), [a, b])
}
