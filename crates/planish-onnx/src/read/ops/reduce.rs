//! Reductions, running sums and searches along an axis.

use planish_ir::{DType, Extreme, Op, ReduceOp, UnaryOp, Value};

use super::OpRow;
use super::Translator::{Many, One};
use crate::error::Result;
use crate::read::node::{Node, axes, axis};

pub(super) const OPS: &[OpRow] = &[
    ("ArgMax", One(|n| arg_extreme(n, Extreme::Largest))),
    ("ArgMin", One(|n| arg_extreme(n, Extreme::Smallest))),
    ("CumProd", One(|n| cumulative(n, ReduceOp::Product))),
    ("CumSum", One(|n| cumulative(n, ReduceOp::Sum))),
    ("ReduceL1", One(|n| reduce(n, ReduceOp::Sum, n.abs(n.input(0)?)?))),
    ("ReduceL2", One(l2_norm)),
    ("ReduceLogSum", One(|n| n.unary(UnaryOp::Log, reduce(n, ReduceOp::Sum, n.input(0)?)?))),
    ("ReduceLogSumExp", One(log_sum_exp)),
    ("ReduceMax", One(|n| reduce(n, ReduceOp::Max, n.input(0)?))),
    ("ReduceMean", One(mean)),
    ("ReduceMin", One(|n| reduce(n, ReduceOp::Min, n.input(0)?))),
    ("ReduceProd", One(|n| reduce(n, ReduceOp::Product, n.input(0)?))),
    ("ReduceSum", One(|n| reduce(n, ReduceOp::Sum, n.input(0)?))),
    ("ReduceSumSquare", One(|n| reduce(n, ReduceOp::Sum, n.power(n.input(0)?, 2.0)?))),
    ("TopK", Many(top_k)),
];

fn reduced_axes(n: &Node, x: Value) -> Result<Vec<usize>> {
    let (given, none_means_none) =
        (n.ints_or_input("axes", 1)?.unwrap_or_default(), n.flag("noop_with_empty_axes", false));
    if given.is_empty() && !none_means_none { Ok((0..n.rank(x)).collect()) } else { axes(&given, n.rank(x)) }
}

fn reduce(n: &Node, op: ReduceOp, x: Value) -> Result<Value> {
    n.reduce(op, x, &reduced_axes(n, x)?, n.flag("keepdims", true))
}

fn mean(n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    n.mean(x, &reduced_axes(n, x)?, n.flag("keepdims", true))
}

fn l2_norm(n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let sum_of_squares = |x| reduce(n, ReduceOp::Sum, n.mul(x, x)?);
    if n.dtype(x).is_float() {
        return n.unary(UnaryOp::Sqrt, sum_of_squares(x)?);
    }
    n.cast(n.whole_root(sum_of_squares(n.cast(x, DType::I64)?)?)?, n.dtype(x))
}

fn log_sum_exp(n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    // An infinite shift would make NaN of an infinite element.
    let shift = n.clamp(n.reduce(ReduceOp::Max, x, &reduced_axes(n, x)?, true)?, f32::MIN, f32::MAX)?;
    let sum = reduce(n, ReduceOp::Sum, n.unary(UnaryOp::Exp, n.sub(x, shift)?)?)?;
    n.add(n.unary(UnaryOp::Log, sum)?, n.reshape(shift, n.shape(sum))?)
}

fn arg_extreme(n: &Node, extreme: Extreme) -> Result<Value> {
    let x = n.input(0)?;
    let (axis, last_of_equals) = (n.axis_of(x, 0)?, n.flag("select_last_index", false));
    let indexes = n.cast(n.push(Op::ArgExtreme { extreme, axis, last_of_equals }, &[x])?, DType::I64)?;
    if n.flag("keepdims", true) { n.unsqueeze(indexes, axis) } else { Ok(indexes) }
}

fn cumulative(n: &Node, op: ReduceOp) -> Result<Value> {
    let x = n.input(0)?;
    let axis = axis(n.number_input(1, "axis")? as i64, n.rank(x))?;
    n.push(Op::Cumulative { op, axis, exclusive: n.flag("exclusive", false), reverse: n.flag("reverse", false) }, &[x])
}

fn top_k(n: &Node) -> Result<Vec<Value>> {
    n.ignore(&["sorted"]);
    let x = n.input(0)?;
    let axis = n.axis_of(x, -1)?;
    let (length, extreme) =
        (n.length(x, axis)?, if n.flag("largest", true) { Extreme::Largest } else { Extreme::Smallest });
    let count = n.int("k").map_or_else(|| n.bounded_count(n.input(1)?, &length), |k| Ok(k.into()))?;
    let indexes = n.ranking(x, axis, count, extreme)?;
    Ok(vec![n.push(Op::GatherElements { axis }, &[x, indexes])?, n.cast(indexes, DType::I64)?])
}
