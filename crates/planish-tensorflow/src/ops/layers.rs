//! Convolutions, pools, matrix products, norms and resizes.

use planish_import::{Result, counts, ensure, fault};
use planish_ir::{Coordinates, DType, Filter, Op, Padding, ReduceOp, Resize, UnaryOp, Value, Window};

use super::OpRow;
use super::Translator::{Many, One};
use crate::node::Node;

pub(super) const OPS: &[OpRow] = &[
    ("AvgPool AvgPool3D", One(|n| pool(n, |kernel, window| Op::AvgPool { kernel, window }))),
    ("BatchMatMul BatchMatMulV2 BatchMatMulV3", One(|n| matmul(n, ["adj_x", "adj_y"]))),
    ("BiasAdd BiasAddV1", One(bias_add)),
    ("Conv2D Conv3D", One(conv)),
    ("DepthwiseConv2dNative", One(depthwise)),
    ("Einsum", One(|n| n.einsum(n.text("equation", ""), n.all_inputs()?))),
    ("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", One(batch_norm)),
    ("LRN", One(local_response_norm)),
    ("LogSoftmax", One(|n| n.push(Op::LogSoftmax, &[n.input(0)?]))),
    ("MatMul", One(|n| matmul(n, ["transpose_a", "transpose_b"]))),
    ("MaxPool MaxPool3D MaxPoolV2", One(|n| pool(n, |kernel, window| Op::MaxPool { kernel, window }))),
    ("MaxPoolWithArgmax", Many(max_pool_with_indexes)),
    ("ResizeBilinear", One(|n| resize(n, n.cast(n.input(0)?, DType::F32)?, Filter::Linear))),
    ("ResizeNearestNeighbor", One(|n| resize(n, n.input(0)?, Filter::HalfUp))),
    ("Softmax", One(|n| n.push(Op::Softmax { beta: 1.0.into() }, &[n.input(0)?]))),
];

pub(super) fn is_channels_first(n: &Node) -> Result<bool> {
    match n.text("data_format", "NHWC") {
        "NHWC" | "NDHWC" => Ok(false),
        "NCHW" | "NCDHW" => Ok(true),
        other => Err(fault!("the data format {other:?} is not supported")),
    }
}

/// Applies a channels-last op to `x`, which is in the node's data format.
pub(super) fn channels_last(n: &Node, x: Value, op: impl FnOnce(Value) -> Result<Value>) -> Result<Value> {
    if is_channels_first(n)? { n.channels_last(x, op) } else { op(x) }
}

/// The spatial entries of a list that has one for each axis. The others must be `neutral`.
fn spatial<T: Copy + PartialEq>(n: &Node, mut all: Vec<T>, neutral: T, what: &str) -> Result<Vec<T>> {
    ensure!(all.len() >= 3, "the {what} lack a spatial axis");
    let channels = all.remove(if is_channels_first(n)? { 1 } else { all.len() - 1 });
    ensure!([all.remove(0), channels] == [neutral; 2], "{what} across the batch or the channels are not supported");
    Ok(all)
}

/// `MaxPoolV2` has as inputs what others have as attributes.
pub(super) fn window_sizes(n: &Node, name: &str, input: usize) -> Result<Vec<usize>> {
    let all = if n.attribute(name).is_some() { counts(n.ints(name), name)? } else { n.counts_input(input, name)? };
    spatial(n, all, 1, name)
}

pub(super) fn window(n: &Node) -> Result<Window> {
    let strides = window_sizes(n, "strides", 2)?;
    let mut window = Window { strides: strides.clone(), ..Window::unit(strides.len()) };
    if n.attribute("dilations").is_some() {
        window.dilations = window_sizes(n, "dilations", 0)?;
    }
    match n.text("padding", "") {
        "VALID" => {}
        "SAME" => window.padding = Padding::Same,
        "EXPLICIT" => {
            let pads = counts(n.ints("explicit_paddings"), "the pads")?;
            let pads = pads.as_chunks().0.iter().map(|&[before, after]| (before, after)).collect();
            window.padding = Padding::Explicit(spatial(n, pads, (0, 0), "pads")?);
        }
        other => return Err(fault!("the padding {other:?} is not supported")),
    }
    Ok(window)
}

fn pool(n: &Node, op: fn(Vec<usize>, Window) -> Op) -> Result<Value> {
    channels_last(n, n.input(0)?, |x| n.push(op(window_sizes(n, "ksize", 1)?, window(n)?), &[x]))
}

/// Also gives the row-major index of each maximum, in its image or in the whole batch.
fn max_pool_with_indexes(n: &Node) -> Result<Vec<Value>> {
    let (x, maxima) = (n.input(0)?, pool(n, |kernel, window| Op::MaxPool { kernel, window })?);
    let (shape, last) = (n.shape(x), n.rank(x) - 1);
    let axes = window(n)?.open_axes(&shape[1..last], &window_sizes(n, "ksize", 1)?)?;
    let pixels = n.mul(n.places_of_maxima(x, maxima, &axes)?, n.size_as(&shape[last], DType::I32)?)?;
    let mut indexes = n.add(pixels, n.iota(&shape[last], DType::I32)?)?;
    if n.flag("include_batch_in_index", false) {
        let image_size = n.size_as(planish_ir::Dim::product(&shape[1..]), DType::I32)?;
        indexes = n.add(indexes, n.along(n.mul(n.iota(&shape[0], DType::I32)?, image_size)?, 0, last + 1)?)?;
    }
    Ok(vec![maxima, n.cast(indexes, n.dtype_in("Targmax", DType::I64)?)?])
}

/// `w` is `[O, kernel.., C / groups]`.
fn convolve(n: &Node, w: Value) -> Result<Value> {
    channels_last(n, n.input(0)?, |x| {
        let channels = |value| n.size(value, n.rank(value).saturating_sub(1));
        let groups = channels(x)? / channels(w)?.max(1);
        n.push(Op::Conv { window: window(n)?, groups, input_zero_point: 0 }, &[x, w])
    })
}

/// The weights are `[kernel.., C / groups, O]`.
fn conv(n: &Node) -> Result<Value> {
    let w = n.input(1)?;
    convolve(n, n.move_axis(w, n.rank(w).saturating_sub(1), 0)?)
}

/// The weights are `[H, W, C, multiplier]`.
fn depthwise(n: &Node) -> Result<Value> {
    let w = n.input(1)?;
    let w = n.unsqueeze(n.merge_axes(w, 2..4)?, 3)?;
    convolve(n, n.move_axis(w, 2, 0)?)
}

fn matmul(n: &Node, transposes: [&str; 2]) -> Result<Value> {
    let operand = |input: usize| {
        let x = n.input(input)?;
        ensure!(n.dtype(x) == DType::F32, "a product of {} is not supported", n.dtype(x));
        if n.flag(transposes[input], false) { n.swap_last(x) } else { Ok(x) }
    };
    n.matmul(operand(0)?, operand(1)?, 0)
}

/// A vector, laid along the channels of `x`.
fn per_channel(n: &Node, vector: Value, x: Value) -> Result<Value> {
    if is_channels_first(n)? { n.along(vector, 1, n.rank(x)) } else { Ok(vector) }
}

fn bias_add(n: &Node) -> Result<Value> {
    let [x, bias] = n.first()?;
    n.add(x, per_channel(n, bias, x)?)
}

/// In training mode the statistics are the batch's own, which is how Keras 2 spells a layer norm.
fn batch_norm(n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let parameter = |input| per_channel(n, n.input(input)?, x);
    let deviation = |variance| n.unary(UnaryOp::Rsqrt, n.add(variance, n.float("epsilon", 1e-4))?);
    if !n.flag("is_training", true) {
        let scale = n.mul(parameter(1)?, deviation(parameter(4)?)?)?;
        return n.add(n.mul(x, scale)?, n.sub(parameter(2)?, n.mul(parameter(3)?, scale)?)?);
    }
    let channels = if is_channels_first(n)? { 1 } else { n.rank(x).saturating_sub(1) };
    let others: Vec<_> = (0..n.rank(x)).filter(|&axis| axis != channels).collect();
    let centred = n.sub(x, n.reduce(ReduceOp::Mean, x, &others, true)?)?;
    let variance = n.reduce(ReduceOp::Mean, n.mul(centred, centred)?, &others, true)?;
    n.add(n.mul(n.mul(centred, deviation(variance)?)?, parameter(1)?)?, parameter(2)?)
}

fn local_response_norm(n: &Node) -> Result<Value> {
    let radius = n.count("depth_radius", 5)?;
    let [bias, alpha, beta] =
        [("bias", 1.0), ("alpha", 1.0), ("beta", 0.5)].map(|(name, default)| n.float(name, default).into());
    n.push(Op::LocalResponseNorm { before: radius, after: radius, bias, alpha, beta }, &[n.input(0)?])
}

fn resize(n: &Node, x: Value, filter: Filter) -> Result<Value> {
    let (filter, coordinates) = match (n.flag("align_corners", false), n.flag("half_pixel_centers", false)) {
        (true, _) => (filter, Coordinates::AlignCorners),
        (_, true) => (filter, Coordinates::HalfPixel),
        _ => (if filter.is_nearest() { Filter::Floor } else { filter }, Coordinates::Asymmetric),
    };
    n.push(Op::Resize(Resize::spatial(&n.spelled_shape(n.input(1)?)?, filter, coordinates)), &[x])
}
