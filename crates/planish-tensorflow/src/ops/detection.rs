//! The ops at the end of a detector: non-maximum suppression in each of its forms, and crops of boxes.

use planish_import::{Beyond, Filler, Interpolation, Result, Suppression, Taken, ensure, fault};
use planish_ir::{BinaryOp, DType, Extreme, Op, ReduceOp, Size, UnaryOp, Value};

use super::OpRow;
use super::Translator::{Many, One};
use crate::node::Node;

pub(super) const OPS: &[OpRow] = &[
    ("NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4", Many(suppress_overlaps)),
    ("NonMaxSuppressionV5 NonMaxSuppressionWithOverlaps", Many(suppress_overlaps)),
    ("CombinedNonMaxSuppression", Many(suppress_by_class)),
    ("CropAndResize", One(crop_and_resize)),
];

/// A scalar input that early versions of the op lack.
fn threshold(n: &Node, input: usize, default: f32) -> Result<Value> {
    if input < n.inputs.len() { n.reshape(n.input(input)?, []) } else { n.scalar(default.into(), DType::F32) }
}

/// Gives the indexes, in version 5 their scores, and then their count.
fn suppress_overlaps(n: &Node) -> Result<Vec<Value>> {
    let [boxes, scores, wanted] = n.first()?;
    ensure!(n.rank(scores) == 1, "the scores must be a vector, not {}", n.shape(scores));
    let gives_scores = n.def.op == "NonMaxSuppressionV5";
    let softness = if gives_scores { n.number_input(5, "sigma")?.max(0.0) as f32 } else { 0.0 };
    let overlap = match softness > 0.0 {
        true => n.scalar(f64::INFINITY, DType::F32)?,
        false => threshold(n, 3, n.float("iou_threshold", 0.5))?,
    };
    let (room, limit) = n.box_limit(wanted, &n.shape(scores)[0])?;
    let rule = Suppression { limit, overlap, score: threshold(n, 4, f32::MIN)?, softness };
    let Taken { indexes, scores } = match &*n.def.op {
        "NonMaxSuppressionWithOverlaps" => n.suppress_by_table(boxes, scores, &rule)?,
        _ => n.suppress(boxes, scores, &rule)?,
    };

    let room = room.lesser(limit);
    let count = n.count_taken(n.part(indexes, 0, 0, &room)?)?;
    let listed = |all: Value| {
        if !n.flag("pad_to_max_output_size", false) {
            return n.part(all, 0, 0, n.bounded_count(count, &room)?);
        }
        let missing = n.positive_part(&(n.counts(wanted)?.remove(0) - &room));
        n.pad_axis_by(n.part(all, 0, 0, &room)?, 0, (Size::ZERO, missing), Filler::Number(0.0))
    };
    let indexes = listed(n.binary(BinaryOp::Max, indexes, 0.0)?)?;
    let scores = gives_scores.then(|| listed(scores)).transpose()?;
    Ok([indexes].into_iter().chain(scores).chain([count]).collect())
}

/// Suppresses within each class of each image, and keeps the image's best. Gives their boxes, scores, classes and count,
/// with zeros in the places that are not used.
fn suppress_by_class(n: &Node) -> Result<Vec<Value>> {
    let [boxes, scores, per_class] = n.first()?;
    let fits = n.rank(boxes) == 4 && n.rank(scores) == 3;
    ensure!(fits, "boxes {} do not fit scores {}", n.shape(boxes), n.shape(scores));
    let (classes, mut total) = (n.size(scores, 2)?, n.count_input(3, "most boxes in all")?);
    if n.flag("pad_per_class", false) {
        total = total.min(n.count_input(2, "most boxes for a class")?.saturating_mul(classes));
    }
    let (room, limit) = n.box_limit(per_class, &n.shape(scores)[1])?;
    ensure!(!room.is_open() && limit > 0, "the most boxes for a class must be a constant above 0");
    let rule = Suppression { limit, overlap: threshold(n, 4, 0.0)?, score: threshold(n, 5, 0.0)?, softness: 0.0 };
    let taken = n.suppress(n.move_axis(boxes, 2, 1)?, n.swap_last(scores)?, &rule)?;

    // The classes' lists, one after another, and long enough to fill the result.
    let joined = |lists, filler| {
        n.pad_axis(n.merge_axes(lists, 1..3)?, 1, (0, total.saturating_sub(classes.saturating_mul(limit))), filler)
    };
    let ranked = joined(n.select(n.less(taken.indexes, 0.0)?, f32::NEG_INFINITY, taken.scores)?, f32::NEG_INFINITY)?;
    let order = n.push(Op::TopK { k: total, extreme: Extreme::Largest }, &[ranked])?;
    let picked = |all, places| n.push(Op::Gather { axis: 1, batch_dims: 1 }, &[all, places]);
    let indexes = picked(joined(taken.indexes, -1.0)?, order)?;
    let (is_used, class) = (n.less_or_equal(0.0, indexes)?, n.div(order, n.size_as(limit, DType::I32)?)?);

    // A box is shared by all classes, or each has its own.
    let boxes_per_index = n.size(boxes, 2)?;
    let first = n.mul(indexes, n.size_as(boxes_per_index, DType::I32)?)?;
    let mut corners =
        picked(n.merge_axes(boxes, 1..3)?, if boxes_per_index > 1 { n.add(first, class)? } else { first })?;
    if n.flag("clip_boxes", true) {
        corners = n.clamp(corners, 0.0, 1.0)?;
    }
    Ok(vec![
        n.select(n.unsqueeze(is_used, 2)?, corners, 0.0)?,
        n.select(is_used, picked(ranked, order)?, 0.0)?,
        n.select(is_used, n.cast(class, DType::F32)?, 0.0)?,
        n.reduce(ReduceOp::Sum, n.cast(is_used, DType::I32)?, &[1], false)?,
    ])
}

/// Samples each box `y1, x1, y2, x2` of its image on an even grid.
fn crop_and_resize(n: &Node) -> Result<Value> {
    let [images, boxes, indexes] = n.first()?;
    let crop = n.counts_input(3, "crop size")?;
    let fits = n.rank(images) == 4 && n.rank(boxes) == 2 && n.size(boxes, 1)? == 4 && crop.len() == 2;
    ensure!(fits, "boxes {} and crops of {crop:?} do not fit images {}", n.shape(boxes), n.shape(images));
    let (mut axes, mut masks) = (vec![n.image_taps(images, indexes)?], Vec::new());
    for (axis, count) in crop.into_iter().enumerate() {
        let end = |column: usize| n.along(n.slice(boxes, 1, column..column + 1)?, 0, 3);
        let (steps, size) = (n.along(n.iota(count, DType::F32)?, axis + 1, 3)?, n.length(images, axis + 1)?);
        let [position, is_inside] = n.crop_positions([end(axis)?, end(axis + 2)?], steps, count, &size)?;
        let (position, interpolation) = match n.text("method", "bilinear") {
            "bilinear" => (position, Interpolation::Linear),
            // Its ties go up.
            "nearest" => (n.unary(UnaryOp::Floor, n.add(position, 0.5)?)?, Interpolation::Nearest),
            other => return Err(fault!("the method {other:?} is not supported")),
        };
        axes.push((size.clone(), n.taps(position, &size, interpolation, Beyond::Border)?));
        masks.push(is_inside);
    }
    let crops = n.interpolate(n.merge_axes(n.cast(images, DType::F32)?, 0..3)?, &axes)?;
    n.select(n.unsqueeze(n.combine_all(BinaryOp::And, &masks)?, 3)?, crops, n.float("extrapolation_value", 0.0))
}
