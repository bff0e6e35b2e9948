//! Convolutions.

use planish_ir::{Dim, Op, Padding, Size, UnaryOp, Value, Window};

use super::OpRow;
use super::Translator::{Many, One};
use super::window::{explicit, list, spatial_rank, window};
use crate::error::{Result, ensure, fault};
use crate::read::node::{Node, counts, dim};

pub(super) const OPS: &[OpRow] = &[
    ("CausalConvWithState", Many(causal_conv)),
    ("Col2Im", One(columns_to_image)),
    ("Conv", One(|n| conv(n, n.input(0)?, n.input(1)?, n.optional(2)?, 0))),
    ("ConvTranspose", One(conv_transpose)),
];

/// The kernel's sizes, which the weights tell as well as `kernel_shape` does.
pub(super) fn kernel(n: &Node, x: Value, w: Value) -> Result<Vec<usize>> {
    n.ignore(&["kernel_shape"]);
    ensure!(spatial_rank(n, x)? + 2 == n.rank(w), "weights {} do not fit input {}", n.shape(w), n.shape(x));
    Ok(n.sizes(w)?.split_off(2))
}

/// Applies `op` to a channels-first `x` and weights `[O, I, kernel..]`.
fn apply(n: &Node, op: Op, x: Value, w: Value, bias: Option<Value>) -> Result<Value> {
    let w = n.move_axis(w, 1, n.rank(w).saturating_sub(1))?;
    n.channels_last(x, |x| n.push(op, &[&[x, w], bias.as_slice()].concat()))
}

pub(super) fn conv(n: &Node, x: Value, w: Value, bias: Option<Value>, input_zero_point: i32) -> Result<Value> {
    let (window, groups) = (window(n, x, &kernel(n, x, w)?)?, n.count("group", Some(1))?);
    apply(n, Op::Conv { window, groups, input_zero_point }, x, w, bias)
}

fn conv_transpose(n: &Node) -> Result<Value> {
    let (x, w, groups) = (n.input(0)?, n.input(1)?, n.count("group", Some(1))?);
    let kernel = kernel(n, x, w)?;
    let (mut window, mut pads) = explicit(n, kernel.len())?;
    let mut output_padding = list(n, "output_padding", kernel.len(), 0)?;
    let auto_pad = n.string("auto_pad", "NOTSET");
    let same = || (0..kernel.len()).map(|axis| n.shape(x)[axis + 2].size() * window.strides[axis]).collect();
    let wanted: Vec<Size> = match (n.ints("output_shape"), auto_pad) {
        (Some(sizes), _) => {
            let spatial = counts(&sizes[sizes.len().saturating_sub(kernel.len())..], "output sizes")?;
            spatial.into_iter().map(Size::from).collect()
        }
        (None, "SAME_UPPER" | "SAME_LOWER") => same(),
        (None, "NOTSET" | "VALID" | "") => Vec::new(),
        (None, other) => return Err(fault!("the padding {other:?} is not supported")),
    };
    for (axis, wanted) in wanted.into_iter().enumerate() {
        let spread = (n.length(x, axis + 2)? - 1) * window.strides[axis];
        let full = spread + (Size::from(kernel[axis]) - 1) * window.dilations[axis] + 1 + output_padding[axis];
        let excess = (full - wanted).fixed().ok_or_else(|| fault!("`output_shape` needs an input of fixed sizes"))?;
        let cropped = excess.max(0) as usize;
        let before = if auto_pad == "SAME_UPPER" { cropped / 2 } else { cropped - cropped / 2 };
        pads[axis] = (before, cropped - before);
        output_padding[axis] += excess.min(0).unsigned_abs() as usize;
    }
    window.padding = Padding::Explicit(pads);
    // From `[I, O / groups, kernel..]` to `[O, I / groups, kernel..]`.
    let w = if groups == 1 {
        n.move_axis(w, 0, 1)?
    } else {
        let by_group = n.replace_axes(w, 0..1, &[groups.into(), (n.size(w, 0)? / groups).into()])?;
        n.merge_axes(n.move_axis(by_group, 1, 2)?, 0..2)?
    };
    apply(n, Op::ConvTranspose { window, output_padding, groups, input_zero_point: 0 }, x, w, n.optional(2)?)
}

/// Adds the patches `[N, (C, taps), windows]` back into the image that they could have been cut from.
fn columns_to_image(n: &Node) -> Result<Value> {
    let (x, image) = (n.input(0)?, n.spelled_shape(n.input(1)?)?);
    let kernel = counts(&n.int_input(2, "block shape")?, "block sizes")?;
    ensure!(n.rank(x) == 3, "the input must have three axes, not shape {}", n.shape(x));
    let axes = explicit(n, image.rank())?.0.open_axes(&image, &kernel)?;
    let taps = Dim::product(&planish_ir::Shape::from(kernel));
    let channels = dim(n.length(x, 1)?.floor_div(&taps))?;
    let patches = n.transpose(n.replace_axes(x, 1..2, &[channels, taps])?, vec![3, 2, 0, 1])?;
    let rank = image.rank();
    n.transpose(n.fold_patches(patches, &axes)?, (rank..rank + 2).chain(0..rank).collect())
}

/// A depthwise convolution over the samples of the state and then those of the input.
fn causal_conv(n: &Node) -> Result<Vec<Value>> {
    let (x, w, dilation) = (n.input(0)?, n.input(1)?, n.count("dilation", Some(1))?);
    let (length, history) = (n.length(x, 2)?, n.size(w, 2)?.saturating_sub(1) * dilation);
    let all = n.optional(3)?.map_or_else(|| n.pad_axis(x, 2, (history, 0), 0.0), |past| n.concat(&[past, x], 2))?;
    let window = Window { dilations: vec![dilation], ..Window::unit(1) };
    let op = Op::Conv { window, groups: n.size(x, 1)?, input_zero_point: 0 };
    let y = if length == Size::ZERO { x } else { apply(n, op, all, w, n.optional(2)?)? };
    let y = match n.string("activation", "none") {
        "none" => y,
        "silu" | "swish" => n.unary(UnaryOp::Silu, y)?,
        other => return Err(fault!("the activation {other:?} is not supported")),
    };
    Ok(vec![y, n.part(all, 2, length, history)?])
}
