//! Compares positions in 32 bits, where that is proved to give the same answer.
//!
//! PyTorch makes a causal mask as `arange(keys) <= arange(queries) + past`, in i64, which kernels take one element at a time.
//! [Interval analysis](crate::intervals) shows that such numbers are small. The two vectors are then narrowed, and the comparison of each with
//! each works on whole registers.

use planish_ir::{BinaryOp, DType, Node, Op, Tensor, Value};

use crate::edit::{Editor, Rule, Skip, only_if};
use crate::intervals::{Interval, interval_within};

pub(super) const RULES: &[Rule] = &[narrow_comparison];

/// How many nodes back the analysis looks.
const DEPTH: usize = 8;

/// `compare(a, b) => compare(i32(a), i32(b))`. One side may be any number: it saturates, and is then still beyond the other.
fn narrow_comparison(edit: &mut Editor, root: &Node) -> Result<Value, Skip> {
    only_if(matches!(root.op, Op::Compare(_)) && edit.ty(root.inputs[0]).dtype == DType::I64)?;
    let are_small = [0, 1].map(|side| is_small(edit, root.inputs[side]));
    only_if(are_small.contains(&true) && combines_vectors(edit, root, DEPTH))?;
    let mut inputs = Vec::new();
    for (&side, is_small) in root.inputs.iter().zip(are_small) {
        inputs.push(if is_small { narrowed(edit, side)? } else { saturated(edit, side)? });
    }
    edit.push(root.op.clone(), &inputs)
}

/// Whether a node's result comes from smaller tensors only, so that narrowing those saves work.
fn combines_vectors(edit: &Editor, node: &Node, depth: usize) -> bool {
    node.inputs.iter().all(|&input| match edit.producer(input) {
        _ if edit.ty(input).shape != edit.ty(node.result()).shape => true,
        Some(sum) if depth > 0 && is_sum(sum) => is_small(edit, input) && combines_vectors(edit, sum, depth - 1),
        _ => false,
    })
}

fn is_sum(node: &Node) -> bool {
    matches!(node.op, Op::Binary(BinaryOp::Add | BinaryOp::Sub))
}

/// Whether the elements of an integer tensor are known to lie strictly inside the range of i32.
fn is_small(edit: &Editor, value: Value) -> bool {
    let Interval(least, most) = interval_within(edit, value, DEPTH);
    i128::from(i32::MIN) < least && most < i128::from(i32::MAX)
}

/// A [small](is_small) value, as i32.
fn narrowed(edit: &mut Editor, value: Value) -> Result<Value, Skip> {
    match edit.producer(value).cloned() {
        Some(sum) if is_sum(&sum) => {
            let inputs = [narrowed(edit, sum.inputs[0])?, narrowed(edit, sum.inputs[1])?];
            edit.push(sum.op, &inputs)
        }
        _ => edit.push(Op::Cast { dtype: DType::I32 }, &[value]),
    }
}

fn saturated(edit: &mut Editor, value: Value) -> Result<Value, Skip> {
    let mut limited = value;
    for (op, end) in [(BinaryOp::Max, i32::MIN), (BinaryOp::Min, i32::MAX)] {
        let end = edit.add_constant(Tensor::scalar(i64::from(end)));
        limited = edit.push(Op::Binary(op), &[limited, end])?;
    }
    edit.push(Op::Cast { dtype: DType::I32 }, &[limited])
}
