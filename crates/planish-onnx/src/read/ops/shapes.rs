//! Constants, shapes, and ops that change only the shape.

use planish_ir::{DType, Dim, Shape, Tensor, Value};

use super::OpRow;
use super::Translator::{Many, One};
use crate::error::{Result, ensure, fault};
use crate::proto::code;
use crate::read::node::{Node, axes, axis};

pub(super) const OPS: &[OpRow] = &[
    ("Constant", One(constant)),
    ("ConstantOfShape", One(constant_of_shape)),
    ("Dropout", Many(dropout)),
    ("Expand", One(expand)),
    ("EyeLike", One(eye_like)),
    ("Flatten", One(flatten)),
    ("Identity", One(|n| n.tensor_or_sequence(0))),
    // An optional value is there or not as the model is read.
    ("Optional", One(|n| n.tensor_or_sequence(0).inspect(|_| n.ignore(&["type"])))),
    ("OptionalGetElement", One(|n| n.tensor_or_sequence(0))),
    ("OptionalHasElement", One(|n| n.scalar(n.has(0).into(), DType::Bool))),
    ("Range", One(range)),
    ("Reshape", One(reshape)),
    ("Shape", One(shape)),
    ("Size", One(|n| n.squeeze(n.shape_vector(&[Dim::product(&n.shape(n.stored(0)?))])?, 0))),
    ("Squeeze", One(squeeze)),
    ("Unsqueeze", One(unsqueeze)),
];

fn constant(n: &Node) -> Result<Value> {
    let plain = || {
        let tensor = (n.maybe_float("value_float").map(Tensor::scalar))
            .or_else(|| n.floats("value_floats").map(Tensor::vector))
            .or_else(|| n.int("value_int").map(Tensor::scalar))
            .or_else(|| n.ints("value_ints").map(Tensor::vector))?;
        Some(n.constant(tensor))
    };
    n.tensor_attribute().or_else(plain).ok_or_else(|| fault!("only dense numeric constants are supported"))
}

fn constant_of_shape(n: &Node) -> Result<Value> {
    let element = n.tensor_attribute().map_or_else(|| n.scalar(0.0, DType::F32), |value| n.reshape(value, []))?;
    n.broadcast(element, &n.spelled_shape(n.input(0)?)?)
}

fn dropout(n: &Node) -> Result<Vec<Value>> {
    n.ignore(&["ratio", "seed", "is_test"]);
    ensure!(!n.has(2) || n.number_input(2, "training mode")? == 0.0, "it is in training mode; export for inference");
    let x = n.stored(0)?;
    let kept = n.scalar(1.0, if n.opset < 10 { DType::F32 } else { DType::Bool })?;
    let mask = n.wants(1).then(|| n.broadcast(kept, &n.shape(x))).transpose()?;
    Ok([x].into_iter().chain(mask).collect())
}

fn expand(n: &Node) -> Result<Value> {
    let x = n.stored(0)?;
    n.broadcast(x, &Shape::broadcast(&n.shape(x), &n.spelled_shape(n.input(1)?)?)?)
}

fn eye_like(n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    ensure!(n.rank(x) == 2, "the input must be a matrix");
    let dtype = n.int("dtype").map_or(Ok(n.dtype(x)), |dtype| code::dtype(dtype as i32))?;
    let on_diagonal = n.equal(diagonals(n, x)?, n.int("k").unwrap_or(0) as f32)?;
    n.widen_half(n.cast(on_diagonal, dtype)?)
}

/// The column less the row, for the last two axes of `x`.
pub(super) fn diagonals(n: &Node, x: Value) -> Result<Value> {
    ensure!(n.rank(x) >= 2, "the input must have at least two axes");
    let indices = |axis| n.iota(n.length(x, axis)?, DType::F32);
    n.sub(indices(n.rank(x) - 1)?, n.unsqueeze(indices(n.rank(x) - 2)?, 1)?)
}

fn flatten(n: &Node) -> Result<Value> {
    let x = n.stored(0)?;
    let (shape, given) = (n.shape(x), n.int("axis").unwrap_or(1));
    let (outer, inner) =
        shape.split_at(if given == shape.rank() as i64 { shape.rank() } else { axis(given, shape.rank())? });
    n.reshape(x, vec![Dim::product(outer), Dim::product(inner)])
}

fn range(n: &Node) -> Result<Value> {
    n.ignore(&["stash_type"]);
    n.range(n.input(0)?, n.input(1)?, n.input(2)?)
}

fn reshape(n: &Node) -> Result<Value> {
    let (x, mut sizes) = (n.stored(0)?, n.counts(n.input(1)?)?);
    let old = n.shape(x);
    if !n.flag("allowzero", false) {
        for (axis, size) in sizes.iter_mut().enumerate().filter(|(_, size)| size.fixed() == Some(0)) {
            *size = old.get(axis).ok_or_else(|| fault!("the input has no axis {axis} to copy"))?.size();
        }
    }
    n.reshape(x, n.completed_shape(x, sizes)?)
}

fn shape(n: &Node) -> Result<Value> {
    let shape = n.shape(n.stored(0)?);
    let rank = shape.rank() as i64;
    let bound = |given: i64| (if given < 0 { given + rank } else { given }).clamp(0, rank) as usize;
    let (start, end) = (bound(n.int("start").unwrap_or(0)), bound(n.int("end").unwrap_or(rank)));
    n.shape_vector(&shape[start..end.max(start)])
}

fn squeeze(n: &Node) -> Result<Value> {
    let x = n.stored(0)?;
    let given = n.ints_or_input("axes", 1)?.filter(|axes| !axes.is_empty());
    n.squeeze_axes(x, given.map(|given| axes(&given, n.rank(x))).transpose()?)
}

fn unsqueeze(n: &Node) -> Result<Value> {
    let x = n.stored(0)?;
    let given = n.ints_or_input("axes", 1)?.ok_or_else(|| fault!("the axes are missing"))?;
    let (mut added, mut dims) = (axes(&given, n.rank(x) + given.len())?, n.shape(x).to_vec());
    added.sort_unstable();
    added.into_iter().for_each(|axis| dims.insert(axis, 1.into()));
    n.reshape(x, dims)
}
