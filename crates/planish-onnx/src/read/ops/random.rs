//! Random numbers. ONNX names no generator, so only their distribution is that of another runtime.

use planish_ir::{DType, Shape, Value};

use super::OpRow;
use super::Translator::One;
use crate::error::{Result, fault};
use crate::proto::code;
use crate::read::node::{Node, counts};

pub(super) const OPS: &[OpRow] = &[
    ("Bernoulli", One(bernoulli)),
    ("Multinomial", One(multinomial)),
    ("RandomNormal", One(|n| normal(n, stated_shape(n)?))),
    ("RandomNormalLike", One(|n| normal(n, n.shape(n.stored(0)?)))),
    ("RandomUniform", One(|n| uniform(n, stated_shape(n)?))),
    ("RandomUniformLike", One(|n| uniform(n, n.shape(n.stored(0)?)))),
];

fn stated_shape(n: &Node) -> Result<Shape> {
    Ok(counts(&n.ints("shape").ok_or_else(|| fault!("the attribute `shape` is missing"))?, "sizes")?.into())
}

fn seed(n: &Node) -> i64 {
    n.float("seed", 0.0).to_bits().into()
}

/// `x` in the type that the attribute `dtype` names. All floats are computed in f32.
fn as_stated(n: &Node, x: Value, default: DType) -> Result<Value> {
    let dtype = match n.int("dtype").map(|code| code as i32) {
        Some(code::DOUBLE | code::BFLOAT16) => DType::F32,
        stated => stated.map_or(Ok(default), code::dtype)?,
    };
    n.cast(x, if dtype.is_float() { DType::F32 } else { dtype })
}

fn normal(n: &Node, shape: Shape) -> Result<Value> {
    let spread = n.mul(n.random_normal(&shape, seed(n))?, n.float("scale", 1.0))?;
    as_stated(n, n.add(spread, n.float("mean", 0.0))?, DType::F32)
}

fn uniform(n: &Node, shape: Shape) -> Result<Value> {
    let (low, high) = (n.float("low", 0.0), n.float("high", 1.0));
    as_stated(n, n.add(n.mul(n.random_uniform(&shape, seed(n))?, high - low)?, low)?, DType::F32)
}

fn bernoulli(n: &Node) -> Result<Value> {
    let chances = n.input(0)?;
    as_stated(n, n.less(n.random_uniform(&n.shape(chances), seed(n))?, chances)?, DType::F32)
}

fn multinomial(n: &Node) -> Result<Value> {
    let classes = n.random_classes(n.input(0)?, n.count("sample_size", Some(1))?.into(), seed(n))?;
    as_stated(n, classes, DType::I32)
}
