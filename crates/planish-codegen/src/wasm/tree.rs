//! WebAssembly as trees of instructions over variables, before those are given locals.

use wasm_encoder::{Instruction, ValType};

/// Assigned once, unless a loop carries it.
#[derive(Clone, Copy, PartialEq)]
pub struct Variable(pub usize);

#[derive(Clone)]
pub enum Expr {
    Get(Variable),
    /// The operands go onto the stack from left to right.
    Apply(Instruction<'static>, Vec<Expr>),
}

pub fn apply<const N: usize>(instruction: Instruction<'static>, operands: [Expr; N]) -> Expr {
    Expr::Apply(instruction, operands.into())
}

pub fn int32(constant: i32) -> Expr {
    apply(Instruction::I32Const(constant), [])
}

pub fn int64(constant: i64) -> Expr {
    apply(Instruction::I64Const(constant), [])
}

pub enum Step {
    Set(Variable, Expr),
    /// An instruction with no result. Only these write memory.
    Do(Expr),
    Loop(Loop),
}

/// The first carried value counts down to 0.
pub struct Loop {
    /// Unless it is set, the count is a positive `i32`.
    pub may_be_skipped: bool,
    pub carried: Vec<Carried>,
    pub body: Vec<Step>,
}

/// As [`planish_kernel::Carried`].
pub struct Carried {
    pub initial: Expr,
    pub current: Variable,
    pub next: Expr,
    pub result: Variable,
}

/// The body of a function whose parameters are addresses.
pub struct Tree {
    pub params: usize,
    /// Of each variable.
    pub types: Vec<ValType>,
    pub body: Vec<Step>,
}
