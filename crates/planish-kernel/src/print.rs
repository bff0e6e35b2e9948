//! Kernels and programs as text, for people. Nothing reads it back.

use std::fmt::{Display, Formatter, Result};

use crate::*;

impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "%{}", self.0)
    }
}

impl Display for Address {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "[{}{:+}]", self.base, self.offset)
    }
}

impl Display for Op {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Op::Param(index) => write!(f, "Param {index}"),
            Op::Advance(base, bytes) => write!(f, "Advance {base}, {bytes}"),
            Op::Int(constant) => write!(f, "{constant}"),
            Op::IntBinary(op, a, b) => write!(f, "{op:?} {a}, {b}"),
            Op::LoadInt(elem, from) => write!(f, "LoadInt {elem:?} {from}"),
            Op::SplatInt(a) => write!(f, "SplatInt {a}"),
            Op::SplatIntAsFloat(a) => write!(f, "SplatIntAsFloat {a}"),
            Op::FirstLane(a) => write!(f, "FirstLane {a}"),
            Op::Splat(bits) => write!(f, "Splat {bits:#x}"),
            Op::LaneNumbers => write!(f, "LaneNumbers"),
            Op::Load { elem, from, lanes } => write!(f, "Load {lanes} x {elem:?} {from}"),
            Op::Broadcast(elem, from) => write!(f, "Broadcast {elem:?} {from}"),
            Op::BroadcastPair(from) => write!(f, "BroadcastPair {from}"),
            Op::AddPairs(a, b) => write!(f, "AddPairs {a}, {b}"),
            Op::LoadBytePairs(from) => write!(f, "LoadBytePairs {from}"),
            Op::Gather { elem, from, index } => write!(f, "Gather {elem:?} {from}, {index}"),
            Op::Interleave { bytes, upper, a, b } => {
                write!(f, "Interleave {} by {bytes} {a}, {b}", if *upper { "upper" } else { "lower" })
            }
            Op::TransposeLanes(a) => write!(f, "TransposeLanes {a}"),
            Op::PickLanes { from, index } => write!(f, "PickLanes {from}, {index}"),
            Op::Unary(op, a) => write!(f, "{op:?} {a}"),
            Op::Binary(op, a, b) => write!(f, "{op:?} {a}, {b}"),
            Op::MulAdd(a, b, c) => write!(f, "MulAdd {a}, {b}, {c}"),
            Op::Compare(op, a, b) => write!(f, "{op:?} {a}, {b}"),
            Op::Select { mask, a, b } => write!(f, "Select {mask}, {a}, {b}"),
            Op::Dot { kind, acc, a, b } => write!(f, "Dot {kind:?} {acc}, {a}, {b}"),
            Op::SwapLanes { value, distance } => write!(f, "SwapLanes {value}, {distance}"),
            Op::SplatLane(value, lane) => write!(f, "SplatLane {value}, {lane}"),
            Op::ZipHalves { upper, a, b } => write!(f, "Zip{}Halves {a}, {b}", if *upper { "Upper" } else { "Lower" }),
        }
    }
}

/// One line; for a loop, its first.
impl Display for Stmt {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Stmt::Let(value, op) => write!(f, "{value} = {op}"),
            Stmt::Store { elem, to, value, lanes } => write!(f, "Store {lanes} x {elem:?} {to}, {value}"),
            Stmt::StoreNarrow(StoreNarrow { elem, to, values, lanes, add, min, max }) => {
                write!(f, "StoreNarrow {lanes} x {elem:?} {to}")?;
                values.iter().try_for_each(|value| write!(f, ", {value}"))?;
                write!(f, " {add:+} in {min}..={max}")
            }
            Stmt::StoreInt { elem, to, value } => write!(f, "StoreInt {elem:?} {to}, {value}"),
            Stmt::Prefetch(address) => write!(f, "Prefetch {address}"),
            Stmt::Loop(repeat) => {
                write!(f, "Loop {}", repeat.count)?;
                repeat.carried.iter().try_for_each(|carried| write!(f, ", {} = {}", carried.current, carried.initial))
            }
        }
    }
}

fn write_block(f: &mut Formatter<'_>, block: &[Stmt], indent: usize) -> Result {
    for stmt in block {
        writeln!(f, "{:indent$}{stmt}", "")?;
        if let Stmt::Loop(repeat) = stmt {
            write_block(f, &repeat.body, indent + 2)?;
            write!(f, "{:indent$}End", "")?;
            repeat.carried.iter().try_for_each(|carried| write!(f, ", {} = {}", carried.result, carried.next))?;
            writeln!(f)?;
        }
    }
    Ok(())
}

impl Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let (constants, workspace) = (self.constants.len(), self.workspace_bytes);
        writeln!(f, "program for {}: {constants} bytes of constants, {workspace} of workspace", self.cpu)?;
        let describe = |Call { kernel, args, layer, .. }: &Call| {
            let args: String = args.iter().map(|arg| format!(", {:?}+{}", arg.space, arg.offset)).collect();
            format!("call {kernel}{args}  // {layer:?}")
        };
        self.setup.iter().try_for_each(|call| writeln!(f, "  once: {}", describe(call)))?;
        if let Some(sizing) = &self.sizing {
            writeln!(f, "  {}\n  return the status, unless it is 0", describe(sizing))?;
        }
        self.flow.print(f, 1, &|index| describe(&self.calls[index]))?;
        for (index, kernel) in self.kernels.iter().enumerate() {
            writeln!(f, "\nkernel {index}: {}", kernel.name)?;
            write_block(f, &kernel.body, 2)?;
        }
        Ok(())
    }
}
