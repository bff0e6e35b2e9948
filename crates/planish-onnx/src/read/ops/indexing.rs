//! Ops that read or write at indexes.

use planish_ir::{BinaryOp, Combine, DType, Op, Size, Value};

use super::OpRow;
use super::Translator::One;
use super::shapes::diagonals;
use crate::error::{Result, ensure, fault};
use crate::read::node::{Node, axis, counts};

pub(super) const OPS: &[OpRow] = &[
    ("Gather", One(gather)),
    ("GatherElements", One(|n| checked(n, Op::GatherElements { axis: n.axis_of(n.stored(0)?, 0)? }, &n.inputs()?))),
    ("GatherND", One(gather_nd)),
    ("GroupedMatMul", One(grouped_matmul)),
    ("OneHot", One(one_hot)),
    ("ReverseSequence", One(reverse_sequence)),
    ("Scatter", One(scatter_elements)),
    ("ScatterElements", One(scatter_elements)),
    ("ScatterND", One(|n| scatter(n, |combine| Op::ScatterNd { combine }))),
    ("TensorScatter", One(tensor_scatter)),
    ("Trilu", One(triangle)),
];

/// Adds a gather or a scatter, for which ONNX calls an index out of range an error.
pub(super) fn checked(n: &Node, op: Op, inputs: &[Value]) -> Result<Value> {
    n.push_checked(op, inputs, true)
}

pub(super) fn checked_gather(n: &Node, x: Value, indexes: Value, axis: usize) -> Result<Value> {
    checked(n, Op::Gather { axis, batch_dims: 0 }, &[x, indexes])
}

fn gather(n: &Node) -> Result<Value> {
    let (x, indexes) = (n.stored(0)?, n.input(1)?);
    let axis = n.axis_of(x, 0)?;
    // Every run would fail.
    if let (Some(known), Some(size)) = (n.known(indexes), n.shape(x)[axis].fixed()) {
        let outside = known.to_f64().into_iter().find(|index| !(-(size as f64)..size as f64).contains(index));
        ensure!(outside.is_none(), "index {} lies outside an axis of {size}", outside.unwrap_or_default());
    }
    checked_gather(n, x, indexes, axis)
}

fn gather_nd(n: &Node) -> Result<Value> {
    let batch_dims = counts(&[n.int("batch_dims").unwrap_or(0)], "batch axes")?[0];
    checked(n, Op::GatherNd { batch_dims }, &[n.stored(0)?, n.input(1)?])
}

/// Each row times the matrices that it selects.
fn grouped_matmul(n: &Node) -> Result<Value> {
    let (weights, groups) = (n.input(1)?, n.input(2)?);
    let weights = if n.flag("transB", false) { n.swap_last(weights)? } else { weights };
    let rows = n.unsqueeze(n.unsqueeze(n.input(0)?, 1)?, 1)?;
    let products = n.squeeze(n.matmul(rows, checked_gather(n, weights, groups, 0)?, 0)?, 2)?;
    n.optional(3)?.map_or(Ok(products), |bias| n.add(products, n.gather(bias, groups, 0)?))
}

/// Adds an axis of `size` places, which are true at the index.
pub(super) fn is_at(n: &Node, indexes: Value, axis: usize, size: Size) -> Result<Value> {
    let places = n.iota(size, n.dtype(indexes))?;
    n.equal(n.unsqueeze(indexes, axis)?, n.along(places, axis, n.rank(indexes) + 1)?)
}

fn one_hot(n: &Node) -> Result<Value> {
    let (indexes, values) = (n.input(0)?, n.input(2)?);
    let indexes = if n.dtype(indexes) == DType::I64 { indexes } else { n.cast(indexes, DType::I32)? };
    let depth = n.counts(n.cast(n.reshape(n.input(1)?, [])?, DType::I64)?)?.remove(0);
    let from_end = n.add(indexes, n.size_as(&depth, n.dtype(indexes))?)?;
    let indexes = n.select(n.less(indexes, 0.0)?, from_end, indexes)?;
    let is_hot = is_at(n, indexes, axis(n.int("axis").unwrap_or(-1), n.rank(indexes) + 1)?, depth)?;
    n.select(is_hot, n.slice(values, 0, 1..2)?, n.slice(values, 0, 0..1)?)
}

/// The positions along one axis of `x`, shaped to broadcast against it.
fn index_grid(n: &Node, x: Value, axis: usize) -> Result<Value> {
    n.along(n.iota(n.length(x, axis)?, DType::I32)?, axis, n.rank(x))
}

fn reverse_sequence(n: &Node) -> Result<Value> {
    let (x, rank) = (n.input(0)?, n.rank(n.input(0)?));
    let (batch, time) = (axis(n.int("batch_axis").unwrap_or(1), rank)?, axis(n.int("time_axis").unwrap_or(0), rank)?);
    let (steps, lengths) = (index_grid(n, x, time)?, n.along(n.cast(n.input(1)?, DType::I32)?, batch, rank)?);
    let sources = n.select(n.less(steps, lengths)?, n.sub(n.sub(lengths, 1.0)?, steps)?, steps)?;
    n.push(Op::GatherElements { axis: time }, &[x, n.broadcast(sources, &n.shape(x))?])
}

fn scatter(n: &Node, op: impl Fn(Combine) -> Op) -> Result<Value> {
    let (x, indexes, updates) = (n.input(0)?, n.input(1)?, n.input(2)?);
    let combined = |combine, x, updates| checked(n, op(combine), &[x, indexes, updates]);
    match n.string("reduction", "none") {
        "none" => combined(Combine::Replace, x, updates),
        "add" => combined(Combine::Add, x, updates),
        "mul" => combined(Combine::Mul, x, updates),
        "min" => combined(Combine::Min, x, updates),
        "max" => combined(Combine::Max, x, updates),
        "mean" => {
            // A sum of narrow integers may not fit their type.
            let is_float = n.dtype(x).is_float();
            let (wide, divide) = if is_float { (DType::F32, BinaryOp::Div) } else { (DType::I64, BinaryOp::FloorDiv) };
            let ones = |like| n.broadcast(n.scalar(1.0, wide)?, &n.shape(like));
            let sums = combined(Combine::Add, n.cast(x, wide)?, n.cast(updates, wide)?)?;
            n.cast(n.binary(divide, sums, combined(Combine::Add, ones(x)?, ones(updates)?)?)?, n.dtype(x))
        }
        other => Err(fault!("the reduction {other:?} is not supported")),
    }
}

fn scatter_elements(n: &Node) -> Result<Value> {
    let axis = n.axis_of(n.stored(0)?, 0)?;
    scatter(n, |combine| Op::ScatterElements { axis, combine })
}

/// Writes each sample's update into a cache, from that sample's position on.
fn tensor_scatter(n: &Node) -> Result<Value> {
    let (cache, update) = (n.input(0)?, n.input(1)?);
    let axis = n.axis_of(cache, -2)?;
    let mut places = index_grid(n, update, axis)?;
    if let Some(starts) = n.optional(2)? {
        places = n.add(places, n.along(n.cast(starts, DType::I32)?, 0, n.rank(update))?)?;
    }
    match n.string("mode", "linear") {
        "linear" => {}
        "circular" => places = n.binary(BinaryOp::Mod, places, n.size_as(n.length(cache, axis)?, DType::I32)?)?,
        other => return Err(fault!("the mode {other:?} is not supported")),
    }
    let op = Op::ScatterElements { axis, combine: Combine::Replace };
    checked(n, op, &[cache, n.broadcast(places, &n.shape(update))?, update])
}

fn triangle(n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let (offsets, k) =
        (diagonals(n, x)?, n.optional(1)?.map_or_else(|| n.scalar(0.0, DType::F32), |k| n.cast(k, DType::F32))?);
    let kept = if n.flag("upper", true) { n.less_or_equal(k, offsets)? } else { n.less_or_equal(offsets, k)? };
    n.select(kept, x, 0.0)
}
