//! The domain `ai.onnx.ml`, in which skl2onnx writes scikit-learn's scalers, encoders and linear models.

use planish_ir::{BinaryOp, CompareOp, DType, Dim, Extreme, Op, ReduceOp, Tensor, UnaryOp, Value};

use super::OpRow;
use super::Translator::{Many, One};
use super::indexing::checked;
use crate::error::{Result, ensure, fault};
use crate::read::node::{Node, counts};

pub(super) const OPS: &[OpRow] = &[
    ("ai.onnx.ml.ArrayFeatureExtractor", One(extract)),
    ("ai.onnx.ml.Binarizer", One(binarize)),
    ("ai.onnx.ml.FeatureVectorizer", One(vectorize)),
    ("ai.onnx.ml.Imputer", One(impute)),
    ("ai.onnx.ml.LabelEncoder", One(encode_labels)),
    ("ai.onnx.ml.LinearClassifier", Many(classify)),
    ("ai.onnx.ml.LinearRegressor", One(|n| transformed(n, linear(n, n.count("targets", Some(1))?)?))),
    ("ai.onnx.ml.Normalizer", One(normalize)),
    ("ai.onnx.ml.OneHotEncoder", One(one_hot)),
    ("ai.onnx.ml.Scaler", One(scale)),
    // Its maps from labels to probabilities are the rows of its input.
    ("ai.onnx.ml.ZipMap", One(|n| n.input(0).inspect(|_| n.ignore(&["classlabels_int64s", "classlabels_strings"])))),
];

const NO_TEXT: &str = "text is not supported; encode it as integers before the model";

fn features(n: &Node) -> Result<Value> {
    n.cast(n.input(0)?, DType::F32)
}

/// A vector counts as one row.
fn as_rows(n: &Node, x: Value) -> Result<Value> {
    if n.rank(x) == 1 { n.unsqueeze(x, 0) } else { Ok(x) }
}

fn last_axis(n: &Node, x: Value) -> Result<usize> {
    n.rank(x).checked_sub(1).ok_or_else(|| fault!("the input must have an axis"))
}

/// The first of two attributes that the node has, as a constant vector.
fn list(n: &Node, floats: &'static str, integers: &'static str) -> Option<Value> {
    let lists = [n.floats(floats).map(Tensor::vector), n.ints(integers).map(Tensor::vector)];
    Some(n.constant(lists.into_iter().flatten().find(|list| !list.is_empty())?))
}

/// Where `x` equals `wanted`. NaN equals NaN here.
fn matches(n: &Node, x: Value, wanted: Value) -> Result<Value> {
    let is_equal = n.equal(x, wanted)?;
    if !n.known(wanted).is_some_and(|known| known.to_f64().iter().any(|number| number.is_nan())) {
        return Ok(is_equal);
    }
    let is_nan = |x| n.push(Op::Compare(CompareOp::NotEqual), &[x, x]);
    n.binary(BinaryOp::Or, is_equal, n.binary(BinaryOp::And, is_nan(x)?, is_nan(wanted)?)?)
}

fn extract(n: &Node) -> Result<Value> {
    let x = as_rows(n, n.input(0)?)?;
    checked(n, Op::Gather { axis: last_axis(n, x)?, batch_dims: 0 }, &[x, n.flatten(n.input(1)?)?])
}

fn binarize(n: &Node) -> Result<Value> {
    n.cast(n.less(n.float("threshold", 0.0), features(n)?)?, n.dtype(n.input(0)?))
}

/// Joins the inputs' rows, each cut or padded to the stated width.
fn vectorize(n: &Node) -> Result<Value> {
    let (inputs, widths) = (n.inputs()?, counts(&n.ints("inputdimensions").unwrap_or_default(), "widths")?);
    ensure!(inputs.len() == widths.len(), "{} widths do not fit {} inputs", widths.len(), inputs.len());
    let part = |(x, width): (Value, usize)| {
        let rows = as_rows(n, n.cast(x, DType::F32)?)?;
        let rows = n.merge_axes(rows, 1..n.rank(rows))?;
        let kept = n.size(rows, 1)?.min(width);
        n.pad_axis(n.slice(rows, 1, 0..kept)?, 1, (0, width - kept), 0.0)
    };
    n.concat(&inputs.into_iter().zip(widths).map(part).collect::<Result<Vec<_>>>()?, 1)
}

fn impute(n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let (float, integer) = (n.float("replaced_value_float", 0.0), n.int("replaced_value_int64").unwrap_or(0));
    let missing = n.constant(if n.dtype(x).is_float() { Tensor::scalar(float) } else { Tensor::scalar(integer) });
    let fillers = list(n, "imputed_value_floats", "imputed_value_int64s").ok_or_else(|| fault!("it has no values"))?;
    n.select(matches(n, x, n.cast(missing, n.dtype(x))?)?, n.cast(fillers, n.dtype(x))?, x)
}

/// Whether each element of the input is each of these keys, along a new last axis.
fn is_each(n: &Node, x: Value, keys: Value) -> Result<Value> {
    matches(n, n.unsqueeze(n.cast(x, n.dtype(keys))?, n.rank(x))?, keys)
}

fn encode_labels(n: &Node) -> Result<Value> {
    n.ignore(&["default_string"]);
    let lists = list(n, "keys_floats", "keys_int64s").zip(list(n, "values_floats", "values_int64s"));
    let (keys, values) = lists.ok_or_else(|| fault!("it needs lists of numbers; {NO_TEXT}"))?;
    let (x, count) = (n.input(0)?, n.size(keys, 0)?);
    ensure!(n.size(values, 0)? == count, "its keys and values differ in number");
    let (float, integer) = (n.float("default_float", -0.0), n.int("default_int64").unwrap_or(-1));
    let default = if n.dtype(values).is_float() { Tensor::vector(vec![float]) } else { Tensor::vector(vec![integer]) };
    // A key that is not listed finds the place after the last.
    let places = n.select(is_each(n, x, keys)?, n.iota(count, DType::I32)?, n.size_as(count, DType::I32)?)?;
    let found = n.reduce(ReduceOp::Min, places, &[n.rank(x)], false)?;
    n.gather(n.concat(&[values, n.constant(default)], 0)?, found, 0)
}

fn one_hot(n: &Node) -> Result<Value> {
    let categories = n.ints("cats_int64s").filter(|all| !all.is_empty()).ok_or_else(|| fault!("{NO_TEXT}"))?;
    let (x, count) = (n.input(0)?, categories.len());
    let is_hot = is_each(n, x, n.constant(Tensor::vector(categories)))?;
    if n.flag("zeros", true) {
        return n.cast(is_hot, DType::F32);
    }
    // An unknown category is to fail the run, as an index past the last row does.
    let places = n.iota(count, DType::I32)?;
    let found = n.select(is_hot, places, n.size_as(count, DType::I32)?)?;
    let found = n.reduce(ReduceOp::Min, found, &[n.rank(x)], false)?;
    let found = n.push_checked(Op::Gather { axis: 0, batch_dims: 0 }, &[places, found], false)?;
    n.cast(is_each(n, found, places)?, DType::F32)
}

/// `features * coefficients + intercepts`, with so many results for each row.
fn linear(n: &Node, results: usize) -> Result<Value> {
    let coefficients = n.floats("coefficients").unwrap_or_default();
    let width = coefficients.len() / results.max(1);
    let weights = n.reshape(n.constant(Tensor::vector(coefficients)), [results, width])?;
    let intercepts = n.floats("intercepts").filter(|all| !all.is_empty()).map(|all| n.constant(Tensor::vector(all)));
    let inputs = [&[as_rows(n, features(n)?)?, weights], intercepts.as_slice()].concat();
    n.push(Op::Dense { input_zero_point: 0 }, &inputs)
}

fn transformed(n: &Node, scores: Value) -> Result<Value> {
    match n.string("post_transform", "NONE") {
        "NONE" => Ok(scores),
        "LOGISTIC" => n.unary(UnaryOp::Logistic, scores),
        "SOFTMAX" => n.softmax(scores, last_axis(n, scores)?),
        other => Err(fault!("the transform {other:?} is not supported")),
    }
}

/// Gives each row's label and its scores. A label that is text becomes the number of its class.
fn classify(n: &Node) -> Result<Vec<Value>> {
    n.ignore(&["multi_class"]);
    let numbered = 0..n.strings("classlabels_strings").len() as i64;
    let labels = n.ints("classlabels_ints").filter(|all| !all.is_empty()).unwrap_or_else(|| numbered.collect());
    let has_all_rows = n.floats("intercepts").is_none_or(|all| all.len() == labels.len());
    ensure!(has_all_rows, "runtimes disagree unless each class has its own coefficients; export it with skl2onnx");
    let scores = linear(n, labels.len())?;
    let first_best = Op::ArgExtreme { extreme: Extreme::Largest, axis: last_axis(n, scores)?, last_of_equals: false };
    let label = n.gather(n.constant(Tensor::vector(labels)), n.push(first_best, &[scores])?, 0)?;
    Ok(vec![label, transformed(n, scores)?])
}

/// A row whose norm is 0 stays as it is.
fn normalize(n: &Node) -> Result<Value> {
    let x = features(n)?;
    let of_rows = |op, x| n.reduce(op, x, &[last_axis(n, x)?], true);
    let norms = match n.string("norm", "MAX") {
        "MAX" => of_rows(ReduceOp::Max, x)?,
        "L1" => of_rows(ReduceOp::Sum, n.abs(x)?)?,
        "L2" => n.unary(UnaryOp::Sqrt, of_rows(ReduceOp::Sum, n.mul(x, x)?)?)?,
        other => return Err(fault!("the norm {other:?} is not supported")),
    };
    n.div(x, n.select(n.equal(norms, 0.0)?, 1.0, norms)?)
}

fn scale(n: &Node) -> Result<Value> {
    let x = features(n)?;
    let for_each_feature = |name| {
        let numbers = n.floats(name).ok_or_else(|| fault!("the attribute `{name}` is missing"))?;
        let fits = numbers.len() == 1 || n.shape(x).last() != Some(&Dim::Fixed(1));
        ensure!(fits, "`{name}` has {} entries, for one feature", numbers.len());
        Ok(n.constant(Tensor::vector(numbers)))
    };
    n.mul(n.sub(x, for_each_feature("offset")?)?, for_each_feature("scale")?)
}
