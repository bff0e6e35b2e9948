//! Resizing.

use planish_ir::{Coordinates, Dim, Filter, Float, Op, Resize, Value};

use super::OpRow;
use super::Translator::One;
use super::movement::axes_or_first;
use crate::error::{Result, fault};
use crate::read::node::Node;

pub(super) const OPS: &[OpRow] = &[("Resize", One(resize)), ("Upsample", One(resize))];

/// The filter and the coordinates. Before opset 11 there was no choice of the latter.
fn method(n: &Node) -> Result<(Filter, Coordinates)> {
    let (rounding, positions) =
        if n.opset < 11 { ("floor", "asymmetric") } else { ("round_prefer_floor", "half_pixel") };
    let filter = match (n.string("mode", "nearest"), n.string("nearest_mode", rounding)) {
        ("linear" | "bilinear", _) => Filter::Linear,
        ("cubic", _) => Filter::Cubic,
        ("nearest", "floor") => Filter::Floor,
        ("nearest", "ceil") => Filter::Ceil,
        ("nearest", "round_prefer_floor") => Filter::HalfDown,
        ("nearest", "round_prefer_ceil") => Filter::HalfUp,
        (mode, rounding) => return Err(fault!("the mode {mode:?} with {rounding:?} is not supported")),
    };
    match (n.string("coordinate_transformation_mode", positions), filter) {
        ("asymmetric", _) => Ok((filter, Coordinates::Asymmetric)),
        ("half_pixel", _) => Ok((filter, Coordinates::HalfPixel)),
        ("pytorch_half_pixel", _) => Ok((filter, Coordinates::PytorchHalfPixel)),
        ("half_pixel_symmetric", _) => Ok((filter, Coordinates::HalfPixelSymmetric)),
        ("align_corners", _) => Ok((filter, Coordinates::AlignCorners)),
        ("tf_half_pixel_for_nn", Filter::Floor) => Ok((Filter::HalfUp, Coordinates::HalfPixel)),
        (other, _) => Err(fault!("the coordinates {other:?} are not supported")),
    }
}

fn resize(n: &Node) -> Result<Value> {
    if n.string("coordinate_transformation_mode", "") == "tf_crop_and_resize" {
        return super::sampling::crop_and_resize(n);
    }
    n.ignore(&["extrapolation_value"]);
    let (filter, coordinates) = method(n)?;
    let x = if filter.is_nearest() { n.stored(0)? } else { n.input(0)? };
    let (shape, rank) = (n.shape(x), n.rank(x));
    let mut resize = Resize {
        sizes: vec![None; rank],
        scales: vec![None; rank],
        filter,
        coordinates,
        cubic_a: n.float("cubic_coeff_a", -0.75).into(),
        exclude_outside: n.flag("exclude_outside", false),
        antialias: n.flag("antialias", false),
    };
    let policy = n.string("keep_aspect_ratio_policy", "stretch");
    if n.has(3) {
        let wanted = n.spelled_shape(n.input(3)?)?;
        let axes = axes_or_first(n.ints("axes"), wanted.rank(), rank)?;
        let fixed =
            |dim: &Dim| dim.fixed().ok_or_else(|| fault!("cannot keep the aspect ratio of the open size {dim}"));
        let mut ratios = Vec::new();
        for (&axis, wanted) in
            axes.iter().zip(wanted.iter()).filter(|&(&axis, wanted)| policy != "stretch" || *wanted != shape[axis])
        {
            let ratio = ratio(wanted, &shape[axis]);
            (resize.sizes[axis], resize.scales[axis]) = (Some(wanted.clone()), ratio.map(Float));
            ratios.extend(ratio);
        }
        let common = match policy {
            "stretch" => None,
            "not_larger" => ratios.into_iter().reduce(f32::min),
            "not_smaller" => ratios.into_iter().reduce(f32::max),
            other => return Err(fault!("the policy {other:?} is not supported")),
        };
        if policy != "stretch" {
            wanted.iter().try_for_each(|size| fixed(size).map(drop))?;
            axes.iter().try_for_each(|&axis| fixed(&shape[axis]).map(drop))?;
        }
        for (axis, ratio) in axes.into_iter().filter_map(|axis| Some((axis, common?))) {
            let size = (ratio * fixed(&shape[axis])? as f32).round() as usize;
            (resize.sizes[axis], resize.scales[axis]) = (Some(size.into()), Some(ratio.into()));
        }
    } else {
        let input = || Ok(n.constant_input(if n.opset < 11 { 1 } else { 2 }, "scales")?.to_f64());
        let scales: Result<Vec<f64>> =
            n.floats("scales").map_or_else(input, |scales| Ok(scales.into_iter().map(f64::from).collect()));
        let scales = scales?;
        for (axis, scale) in axes_or_first(n.ints("axes"), scales.len(), rank)?.into_iter().zip(scales) {
            resize.scales[axis] = (scale != 1.0).then_some((scale as f32).into());
            // The corners are those of the whole output, so its size counts and not the scale.
            if coordinates == Coordinates::AlignCorners && scale != 1.0 {
                resize.sizes[axis] = Some(resize.output_dim(axis, &shape[axis])?);
            }
        }
    }
    // Before opset 11, the nearest element is found by rounding up on the axes that shrink.
    let shrinks = |scale: &Option<Float>| scale.is_some_and(|scale| scale.0 < 1.0);
    if n.opset < 11 && filter.is_nearest() && resize.scales.iter().any(shrinks) {
        let scales = resize.scales.iter_mut().map(|scale| if shrinks(scale) { scale.take() } else { None }).collect();
        let shrunk = push(n, x, Resize { scales, filter: Filter::Ceil, ..resize.clone() })?;
        return if resize.scales.iter().all(Option::is_none) { Ok(shrunk) } else { push(n, shrunk, resize) };
    }
    push(n, x, resize)
}

/// The scale from one size to another, unless it is open.
fn ratio(output: &Dim, input: &Dim) -> Option<f32> {
    let whole = |dividend: &Dim, divisor: &Dim| Some(dividend.size().exact_div(&divisor.size())?.fixed()? as f32);
    match output.fixed().zip(input.fixed()) {
        Some((output, input)) => Some(output as f32 / input as f32),
        None => whole(output, input).or_else(|| Some(1.0 / whole(input, output)?)),
    }
}

/// Resizes with the channels last, if they stay as they are.
fn push(n: &Node, x: Value, mut resize: Resize) -> Result<Value> {
    if n.rank(x) < 3 || !resize.keeps(1, &n.shape(x)[1]) {
        return n.push(Op::Resize(resize), &[x]);
    }
    resize.sizes[1..].rotate_left(1);
    resize.scales[1..].rotate_left(1);
    n.channels_last(x, |x| n.push(Op::Resize(resize), &[x]))
}
