//! Checks that a program is well formed for its CPU, so that back ends may assume it.

use crate::Type::{F32, I32, Int, Ptr};
use crate::*;

/// A fault of planish itself, not of the model.
#[derive(Debug, thiserror::Error)]
#[error("invalid kernel `{kernel}`: {problem}")]
pub struct Invalid {
    kernel: String,
    problem: String,
}

pub fn verify(program: &Program) -> Result<(), Invalid> {
    for kernel in &program.kernels {
        let mut scope =
            DefinedValues { cpu: program.cpu, kernel, state: vec![Visibility::Undefined; kernel.types.len()] };
        scope.block(&kernel.body, &[]).map_err(|problem| Invalid { kernel: kernel.name.clone(), problem })?;
    }
    program.check_flow().map_err(|problem| Invalid { kernel: "run".into(), problem: problem.into() })?;
    let calls = program.calls.iter().map(|call| (call, check_call(program, call)));
    let sizing = program.sizing.iter().map(|call| (call, check_sizing(program, call)));
    let setup = program.setup.iter().map(|call| (call, check_setup(program, call)));
    setup.chain(sizing).chain(calls).try_for_each(|(call, outcome)| {
        outcome.map_err(|problem| Invalid { kernel: call.layer.clone(), problem: problem.into() })
    })
}

fn check_arguments<'p>(program: &'p Program, call: &Call) -> Result<&'p Kernel, &'static str> {
    let fits = |arg: &Region| program.space_bytes(arg.space).is_some_and(|size| arg.offset + arg.bytes <= size);
    match program.kernels.get(call.kernel) {
        None => Err("no such kernel"),
        Some(kernel) if call.args.len() < kernel.params => Err("too few arguments"),
        Some(_) if !call.args.iter().all(fits) => Err("an argument leaves its space"),
        Some(kernel) => Ok(kernel),
    }
}

fn check_call(program: &Program, call: &Call) -> Result<(), &'static str> {
    check_arguments(program, call)?;
    let has_shapes = program.sizing.is_some() && call.task.is_none();
    call.args.iter().try_for_each(|arg| match arg.space {
        Space::Status => Err("only the sizing call has a status"),
        Space::InputShape(_) | Space::OutputShape(_) if !has_shapes => Err("a task or a fixed program has no shapes"),
        _ => Ok(()),
    })
}

fn check_setup(program: &Program, call: &Call) -> Result<(), &'static str> {
    check_arguments(program, call)?;
    let is_allowed = program.cpu.target().unpacks_weights && call.args.iter().all(|arg| arg.space == Space::Constants);
    if is_allowed { Ok(()) } else { Err("a setup takes only constants, on a target that unpacks them") }
}

/// `output_shapes` makes this call alone. It has no tensors, may not write the workspace, and has not asked the CPU.
fn check_sizing(program: &Program, call: &Call) -> Result<(), &'static str> {
    let kernel = check_arguments(program, call)?;
    let is_at_hand = |arg: &Region| match arg.space {
        Space::Input(_) | Space::Output(_) => false,
        Space::Workspace => arg.bytes == 0 || arg.offset + arg.bytes <= program.state_bytes,
        Space::Constants | Space::InputShape(_) | Space::OutputShape(_) | Space::Status => true,
    };
    if call.task.is_some() || !call.args.iter().all(is_at_hand) {
        return Err("the sizing call may be no task, and may take no tensor but the state");
    }
    check_sizing_block(&kernel.body, kernel, &call.args, &mut vec![false; kernel.types.len()])
}

/// `is_writable` marks the pointers that lead to the status or the shape of an output.
fn check_sizing_block(
    block: &[Stmt],
    kernel: &Kernel,
    args: &[Region],
    is_writable: &mut [bool],
) -> Result<(), &'static str> {
    for stmt in block {
        match *stmt {
            Stmt::Let(value, Op::Param(index)) => {
                is_writable[value.index()] = matches!(args[index].space, Space::OutputShape(_) | Space::Status);
            }
            Stmt::Let(value, Op::Advance(base, _)) => is_writable[value.index()] = is_writable[base.index()],
            Stmt::Let(value, _) if kernel.types[value.index()] == Int => {}
            Stmt::StoreInt { to, .. } if is_writable[to.base.index()] => {}
            Stmt::Loop(ref repeat) => check_sizing_block(&repeat.body, kernel, args, is_writable)?,
            _ => return Err("the sizing call may use only scalars, and write only its status and the outputs' shapes"),
        }
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Visibility {
    Undefined,
    Visible,
    OutOfScope,
}

struct DefinedValues<'a> {
    cpu: Cpu,
    kernel: &'a Kernel,
    state: Vec<Visibility>,
}

impl DefinedValues<'_> {
    fn ty(&self, value: Value) -> Option<Type> {
        (self.state.get(value.index()) == Some(&Visibility::Visible)).then(|| self.kernel.types[value.index()])
    }

    fn are(&self, ty: Type, values: &[Value]) -> bool {
        values.iter().all(|&value| self.ty(value) == Some(ty))
    }

    fn define(&mut self, value: Value, defined: &mut Vec<Value>) -> Result<(), String> {
        match self.state.get_mut(value.index()) {
            Some(state @ Visibility::Undefined) => *state = Visibility::Visible,
            _ => return Err(format!("{value} is defined twice or has no type")),
        }
        defined.push(value);
        Ok(())
    }

    fn block(&mut self, block: &[Stmt], carried: &[Carried]) -> Result<(), String> {
        let mut defined = Vec::new();
        for carried in carried {
            self.define(carried.current, &mut defined)?;
        }
        for stmt in block {
            if !self.is_valid(stmt) {
                return Err(format!("ill-formed, or not for {}: {stmt}", self.cpu));
            }
            match stmt {
                Stmt::Let(value, _) => self.define(*value, &mut defined)?,
                Stmt::Loop(repeat) => {
                    self.block(&repeat.body, &repeat.carried)?;
                    repeat.carried.iter().try_for_each(|carried| self.define(carried.result, &mut defined))?;
                }
                _ => {}
            }
        }
        if let Some(wrong) = carried.iter().find(|carried| self.ty(carried.next) != self.ty(carried.current)) {
            return Err(format!("{} cannot follow {}", wrong.next, wrong.current));
        }
        defined.iter().for_each(|value| self.state[value.index()] = Visibility::OutOfScope);
        Ok(())
    }

    fn is_valid(&self, stmt: &Stmt) -> bool {
        let width = self.cpu.lanes();
        let declared = |value: Value| self.kernel.types.get(value.index()).copied();
        match *stmt {
            Stmt::Let(value, ref op) => self.cpu.supports(op) && declared(value).is_some_and(|ty| self.gives(op, ty)),
            Stmt::Store { elem, to, value, lanes } => {
                matches!(elem, Elem::I32 | Elem::F32 | Elem::F16)
                    && (1..=width).contains(&lanes)
                    && self.are(Ptr, &[to.base])
                    && self.are(elem.vector_type(), &[value])
            }
            Stmt::StoreNarrow(StoreNarrow { elem, to, ref values, lanes, min, max, .. }) => {
                elem.narrow_range().is_some_and(|(least, most)| least <= min && min <= max && max <= most)
                    && (1..=4).contains(&values.len())
                    && lanes.div_ceil(width) == values.len()
                    && self.are(Ptr, &[to.base])
                    && self.are(I32, values)
            }
            Stmt::StoreInt { elem, to, value } => {
                !elem.is_float() && self.are(Ptr, &[to.base]) && self.are(Int, &[value])
            }
            Stmt::Prefetch(address) => self.are(Ptr, &[address.base]),
            Stmt::Loop(ref repeat) => {
                let keeps_type = |c: &Carried| {
                    self.ty(c.initial).is_some() && [c.current, c.result].map(declared) == [self.ty(c.initial); 2]
                };
                self.are(Int, &[repeat.count]) && repeat.carried.iter().all(keeps_type)
            }
        }
    }

    /// Whether `op` is well typed, with a result of type `ty`.
    fn gives(&self, op: &Op, ty: Type) -> bool {
        let width = self.cpu.lanes();
        let is_vector = matches!(ty, F32 | I32);
        let reads = |elem: Elem, from: Address| ty == elem.vector_type() && self.are(Ptr, &[from.base]);
        match *op {
            Op::Param(index) => ty == Ptr && index < self.kernel.params,
            Op::Advance(base, bytes) => ty == Ptr && self.are(Ptr, &[base]) && self.are(Int, &[bytes]),
            Op::Int(_) => ty == Int,
            Op::IntBinary(_, a, b) => ty == Int && self.are(Int, &[a, b]),
            Op::LoadInt(elem, from) => ty == Int && !elem.is_float() && self.are(Ptr, &[from.base]),
            Op::SplatInt(a) => ty == I32 && self.are(Int, &[a]),
            Op::SplatIntAsFloat(a) => ty == F32 && self.are(Int, &[a]),
            Op::FirstLane(a) => ty == Int && matches!(self.ty(a), Some(F32 | I32)),
            Op::Splat(_) => is_vector,
            Op::LaneNumbers => ty == I32,
            Op::Load { elem, from, lanes } => elem != Elem::I64 && reads(elem, from) && (1..=width).contains(&lanes),
            Op::Broadcast(elem, from) => elem.bytes() == 4 && reads(elem, from),
            Op::BroadcastPair(from) => reads(Elem::F32, from),
            Op::AddPairs(a, b) => ty == F32 && self.are(ty, &[a, b]),
            Op::LoadBytePairs(from) => reads(Elem::I8, from),
            Op::Gather { elem, from, index } => elem.bytes() == 4 && reads(elem, from) && self.are(I32, &[index]),
            Op::Interleave { bytes, a, b, .. } => matches!(bytes, 1 | 2) && ty == I32 && self.are(I32, &[a, b]),
            Op::TransposeLanes(a) => ty == I32 && self.are(I32, &[a]),
            Op::PickLanes { from, index } => reads(Elem::I32, from) && self.are(I32, &[index]),
            Op::Unary(Unary::Sqrt | Unary::Floor | Unary::Round, a) => ty == F32 && self.are(F32, &[a]),
            Op::Unary(Unary::ToFloat, a) => ty == F32 && self.are(I32, &[a]),
            Op::Unary(Unary::RoundToInt | Unary::RoundOrLeast | Unary::TruncateToInt, a) => {
                ty == I32 && self.are(F32, &[a])
            }
            Op::Unary(Unary::Bitcast, a) => is_vector && self.are(if ty == F32 { I32 } else { F32 }, &[a]),
            Op::Binary(Binary::Div, a, b) => ty == F32 && self.are(ty, &[a, b]),
            Op::Binary(Binary::ShiftLeft | Binary::ShiftRight | Binary::ShiftRightUnsigned | Binary::MulQ31, a, b) => {
                ty == I32 && self.are(ty, &[a, b])
            }
            Op::Binary(_, a, b) | Op::ZipHalves { a, b, .. } => is_vector && self.are(ty, &[a, b]),
            Op::MulAdd(a, b, c) => ty == F32 && self.are(ty, &[a, b, c]),
            Op::Compare(_, a, b) => ty == I32 && (self.are(F32, &[a, b]) || self.are(I32, &[a, b])),
            Op::Select { mask, a, b } => is_vector && self.are(I32, &[mask]) && self.are(ty, &[a, b]),
            Op::Dot { kind: Dot::I16ByElement { element: 8.., .. }, .. } => false,
            Op::Dot { acc, a, b, .. } => ty == I32 && self.are(ty, &[acc, a, b]),
            Op::SwapLanes { value, distance } => {
                is_vector && self.are(ty, &[value]) && distance.is_power_of_two() && distance < width
            }
            Op::SplatLane(value, lane) => is_vector && self.are(ty, &[value]) && lane < width,
        }
    }
}
