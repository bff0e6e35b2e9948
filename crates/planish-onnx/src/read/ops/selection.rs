//! Ops that pick as many entries as the data says.

use planish_import::{Distinct, Suppression};
use planish_ir::{DType, Dim, Size, Value};

use super::OpRow;
use super::Translator::{Many, One};
use crate::error::{Result, ensure, fault};
use crate::read::node::{Node, axis, dim};

pub(super) const OPS: &[OpRow] = &[
    ("Compress", One(compress)),
    ("NonMaxSuppression", One(suppress_overlaps)),
    ("NonZero", One(|n| n.non_zero(n.input(0)?, 0))),
    ("Unique", Many(unique)),
];

/// The first input and the attribute `axis`. Without that, the input counts as a vector.
fn along_axis(n: &Node) -> Result<(Value, usize)> {
    let x = n.input(0)?;
    match n.int("axis") {
        Some(given) => Ok((x, axis(given, n.rank(x))?)),
        None => Ok((n.flatten(x)?, 0)),
    }
}

fn compress(n: &Node) -> Result<Value> {
    let ((x, axis), mask) = (along_axis(n)?, n.input(1)?);
    let mask = n.part(mask, 0, 0, n.length(x, axis)?.lesser(n.length(mask, 0)?))?;
    n.gather(x, n.true_places(mask)?, axis)
}

fn unique(n: &Node) -> Result<Vec<Value>> {
    let (x, axis) = along_axis(n)?;
    let Distinct { firsts, inverse, counts } = n.distinct(x, axis, n.flag("sorted", true))?;
    let indexes = [firsts, inverse, counts].map(|indexes| n.cast(indexes, DType::I64));
    [n.gather(x, firsts, axis)].into_iter().chain(indexes).collect()
}

/// Gives a row of batch, class and box for each box that is kept.
fn suppress_overlaps(n: &Node) -> Result<Value> {
    let (mut boxes, scores) = (n.input(0)?, n.input(1)?);
    let shape = n.shape(scores);
    let [batch, classes, length] = &shape[..] else { return Err(fault!("the scores must have three axes")) };
    ensure!(n.rank(boxes) == 3 && n.size(boxes, 2)? == 4, "boxes {} do not fit scores {shape}", n.shape(boxes));
    if n.flag("center_point_box", false) {
        let (centers, halves) = (n.slice(boxes, 2, 0..2)?, n.mul(n.slice(boxes, 2, 2..4)?, 0.5)?);
        boxes = n.concat(&[n.sub(centers, halves)?, n.add(centers, halves)?], 2)?;
    }
    let (wanted, limit) = n.optional(2)?.map_or(Ok((Size::ZERO, 0)), |wanted| n.box_limit(wanted, length))?;
    let slots = [batch.clone(), classes.clone(), dim(n.at_most_data(&length.size()).lesser(limit).lesser(&wanted))?];
    if Dim::product(&slots).most() == 0 {
        return n.reshape(n.table(0, |_| 0i64)?, [0usize, 3]);
    }
    let threshold =
        |index, default| n.optional(index)?.map_or_else(|| n.scalar(default, DType::F32), |x| n.reshape(x, []));
    let rule =
        Suppression { limit, overlap: threshold(3, 0.0)?, score: threshold(4, f64::NEG_INFINITY)?, softness: 0.0 };
    let kept = n.suppress(n.unsqueeze(boxes, 1)?, scores, &rule)?.indexes;
    let kept = n.flatten(n.part(kept, 2, 0, &slots[2])?)?;
    let places = n.true_places(n.less_or_equal(0.0, kept)?)?;
    let mut columns = n.coordinates(places, &slots)?;
    columns[2] = n.gather(kept, places, 0)?;
    n.cast(n.stack(&columns, 1)?, DType::I64)
}
