//! Random numbers, with TensorFlow's distributions but not its generator. So the stateless ops, whose numbers follow from
//! their inputs, are not here.

use planish_import::Result;
use planish_ir::{BinaryOp, DType, Dim, Shape, Value};

use super::OpRow;
use super::Translator::One;
use crate::node::Node;

pub(super) const OPS: &[OpRow] = &[
    ("Multinomial", One(multinomial)),
    ("RandomStandardNormal", One(|n| n.random_normal(&shape(n)?, seed(n)))),
    ("RandomUniform", One(|n| n.random_uniform(&shape(n)?, seed(n)))),
    ("RandomUniformInt", One(uniform_integers)),
];

fn shape(n: &Node) -> Result<Shape> {
    n.spelled_shape(n.input(0)?)
}

fn seed(n: &Node) -> i64 {
    n.int("seed", 0).rotate_left(16) ^ n.int("seed2", 0)
}

fn multinomial(n: &Node) -> Result<Value> {
    let classes = n.random_classes(n.input(0)?, Dim::product(&n.spelled_shape(n.input(1)?)?), seed(n))?;
    n.cast(classes, n.dtype_in("output_dtype", DType::I64)?)
}

/// Two fractions make a whole number of 48 bits, whose remainder is as good as even.
fn uniform_integers(n: &Node) -> Result<Value> {
    const STEPS: f32 = (1 << 24) as f32;
    let [_, low, end] = n.first()?;
    let digit = || n.cast(n.mul(n.random_uniform(&shape(n)?, seed(n))?, STEPS)?, DType::I64);
    let (wide, dtype) = (n.add(n.mul(digit()?, STEPS)?, digit()?)?, n.dtype(low));
    let (low, end) = (n.cast(low, DType::I64)?, n.cast(end, DType::I64)?);
    n.cast(n.add(low, n.binary(BinaryOp::Mod, wide, n.sub(end, low)?)?)?, dtype)
}
