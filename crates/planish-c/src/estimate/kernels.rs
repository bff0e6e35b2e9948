//! The instructions of a generated kernel: a weight for each statement, times the turns of the loops around it.

use std::collections::HashMap;

use planish_kernel::{Binary, Core, Cpu, IntOp, Kernel, Op, Stmt, Type, Unary, Value};
use planish_lower::{Anchor, Spec};

use crate::emit::helium;

const CALL: f64 = 20.0;

/// The instructions of a float addition or multiplication. Without a floating-point unit, it is a call.
pub fn float_operation(cpu: Cpu) -> f64 {
    match (cpu.target().has_floats, cpu.target().core) {
        (true, _) => 1.0,
        (false, Core::Thumb1 | Core::RiscV) => 70.0,
        (false, _) => 32.0,
    }
}

pub fn instructions(cpu: Cpu, kernel: &Kernel, spec: &Spec) -> f64 {
    let wide = helium::kernel(spec, cpu);
    let kernel = wide.as_ref().unwrap_or(kernel);
    // Most loops whose count is not a constant go over the rows of a window.
    let usual_turns = if let Anchor::Window { axes, .. } = &spec.anchor { axes[0].kernel as f64 } else { 1.0 };
    let mut counter = Counter { cpu, kernel, has_vectors: wide.is_some(), usual_turns, constants: HashMap::new() };
    let moves = if cpu.target().core == Core::Thumb1 { 1.5 } else { 1.0 };
    CALL + moves * counter.block(&kernel.body)
}

struct Counter<'k> {
    cpu: Cpu,
    kernel: &'k Kernel,
    has_vectors: bool,
    usual_turns: f64,
    constants: HashMap<Value, i64>,
}

impl Counter<'_> {
    fn block(&mut self, block: &[Stmt]) -> f64 {
        let statement = |stmt: &Stmt| match stmt {
            &Stmt::Let(value, Op::Int(number)) => {
                self.constants.insert(value, number);
                0.0
            }
            Stmt::Let(value, op) => self.op(op, self.kernel.types[value.index()] == Type::F32),
            Stmt::StoreNarrow(store) => 4.0 * store.values.len() as f64,
            Stmt::Loop(repeat) => {
                let turns = self.constants.get(&repeat.count).map_or(self.usual_turns, |&count| count as f64);
                turns * (2.0 + self.block(&repeat.body))
            }
            Stmt::Store { .. } | Stmt::StoreInt { .. } => 1.0,
            Stmt::Prefetch(_) => 0.0,
        };
        block.iter().map(statement).sum()
    }

    fn op(&self, op: &Op, gives_float: bool) -> f64 {
        let (float, core) = (float_operation(self.cpu), self.cpu.target().core);
        let is_float = |value: Value| self.kernel.types[value.index()] == Type::F32;
        match *op {
            Op::Param(_) | Op::Splat(_) | Op::LaneNumbers | Op::SplatInt(_) => 0.0,
            Op::Advance(..) if !self.has_vectors => 0.4,
            Op::IntBinary(IntOp::Div, ..) if core == Core::Thumb1 => 60.0,
            Op::IntBinary(..) => 2.5,
            Op::Binary(Binary::MulQ31, ..) => match core {
                Core::Thumb1 => 18.0,
                Core::Dsp => 1.0,
                _ if self.has_vectors => 1.0,
                _ => 5.0,
            },
            Op::Binary(Binary::And | Binary::Or | Binary::Xor, ..) if gives_float => 2.0,
            Op::Binary(Binary::Min | Binary::Max, a, _) | Op::Compare(_, a, _) if is_float(a) => 3.0 + float / 2.0,
            Op::Binary(Binary::Min | Binary::Max, ..) if !self.has_vectors => 2.0,
            Op::Binary(Binary::Div, ..) => 1.0 + 3.0 * (float - 1.0),
            Op::Binary(..) | Op::Unary(Unary::ToFloat, _) | Op::SplatIntAsFloat(_) if gives_float => 0.5 + float,
            Op::MulAdd(..) => 2.0 * float,
            Op::Unary(Unary::Sqrt, _) => 250.0,
            Op::Unary(Unary::TruncateToInt, _) => 6.0 + 1.5 * float,
            Op::Unary(Unary::Floor | Unary::Round, _) => 12.0 + 3.0 * float,
            Op::Unary(Unary::RoundToInt | Unary::RoundOrLeast, _) => 18.0 + 4.0 * float,
            _ => 1.0,
        }
    }
}
