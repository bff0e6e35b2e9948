//! Folds a `pad` into the window that reads it, and a crop into the padding that it undoes.
//!
//! A `pad` copies a whole image to give it a border, which a convolution or a pool can imagine for nothing. So
//! `conv(pad(x, 1))` becomes a `conv` with a padding of 1. A causal convolution that pads both ends and then crops one
//! becomes one that pads only the start. A reshape may stand between the two, as where one spatial axis is made two.

use planish_ir::{Dim, Node, Op, Padding, Value, Window};

use crate::axes::{self, ONE};
use crate::edit::Skip::{self, Because, NoMatch};
use crate::edit::{Editor, OrRefuse, Rule, only_if, require};

pub(super) const RULES: &[Rule] = &[merge, into_window, crop_into_conv];

pub(super) const OPEN_PADDING: &str = "the window's own padding depends on an open size";

type Pads = Vec<(usize, usize)>;

fn sum(first: &[(usize, usize)], second: &[(usize, usize)]) -> Pads {
    first.iter().zip(second).map(|(first, second)| (first.0 + second.0, first.1 + second.1)).collect()
}

/// `pad(pad(x)) => pad(x)`, if both add the same value.
fn merge(edit: &mut Editor, root: &Node) -> Result<Value, Skip> {
    let Op::Pad { pads, value } = &root.op else { return Err(NoMatch) };
    let inner = edit.definition(root.inputs[0])?;
    let Op::Pad { pads: inner_pads, value: inner_value } = &inner.op else { return Err(NoMatch) };
    only_if(value == inner_value)?;
    require(edit.has_one_use(inner.result()), "the pad before it has other readers")?;
    edit.push(Op::Pad { pads: sum(pads, inner_pads), value: *value }, &inner.inputs)
}

/// `conv(pad(x, 0)) => conv(x)`, and `max_pool(pad(x, c)) => max_pool(x)` if no element is below `c`.
fn into_window(edit: &mut Editor, root: &Node) -> Result<Value, Skip> {
    only_if(matches!(root.op, Op::Conv { .. } | Op::MaxPool { .. }))?;
    let pad = before_reshape(edit, root.inputs[0])?;
    let Op::Pad { pads: own, value } = &pad.op else { return Err(NoMatch) };
    let (padded, mut shape) = (&edit.ty(pad.result()).shape, edit.ty(root.inputs[0]).shape.to_vec());
    let (x, mut op, mut pads) = (pad.inputs[0], root.op.clone(), vec![(0, 0); shape.len()]);
    for axis in (0..own.len()).filter(|&axis| own[axis] != (0, 0)) {
        let moved = moved_axis(padded, &edit.ty(root.inputs[0]).shape, axis).ok_or(NoMatch)?;
        (pads[moved], shape[moved]) = (own[axis], edit.ty(x).shape[axis].clone());
    }
    let [(0, 0), spatial @ .., (0, 0)] = &pads[..] else { return Err(NoMatch) };
    let (window, kernel) = match &mut op {
        Op::Conv { window, input_zero_point: 0, .. } => {
            require(value.0 == 0.0, "the pad before it adds another value than zero")?;
            (window, conv_kernel(edit, root))
        }
        Op::MaxPool { window, kernel } => {
            require(value.0 <= lower_bound(edit, x), "the value of the pad before it could win the maximum")?;
            (window, kernel.clone())
        }
        _ => return Err(NoMatch),
    };
    let own_pads = explicit_pads(edit, root, window, &kernel).ok_or(Because(OPEN_PADDING))?;
    window.padding = Padding::Explicit(sum(&own_pads, spatial));
    let inputs = [&[edit.reshape(x, shape)?], &root.inputs[1..]].concat();
    edit.push_like(root, op, &inputs).or_refuse("the pad before it is too wide for the window")
}

/// `slice(conv(x)) => conv(x)` with less padding, if the slice drops only what the padding adds.
fn crop_into_conv(edit: &mut Editor, root: &Node) -> Result<Value, Skip> {
    let Op::Slice { spans } = &root.op else { return Err(NoMatch) };
    only_if(spans.iter().all(|span| span.step == 1))?;
    let conv = before_reshape(edit, root.inputs[0])?;
    let mut op = conv.op.clone();
    let Op::Conv { window, .. } = &mut op else { return Err(NoMatch) };
    let (whole, cropped) = (&edit.ty(root.inputs[0]).shape, edit.ty(root.result()).shape.clone());
    let mut pads = explicit_pads(edit, &conv, window, &conv_kernel(edit, &conv)).ok_or(NoMatch)?;
    for axis in (0..spans.len()).filter(|&axis| whole[axis] != cropped[axis]) {
        let moved = moved_axis(whole, &edit.ty(conv.result()).shape, axis);
        let spatial = moved.and_then(|moved| moved.checked_sub(1)).ok_or(NoMatch)?;
        let ((before, after), size) = pads.get_mut(spatial).zip(whole[axis].fixed()).ok_or(NoMatch)?;
        let ((first, count), stride) = (spans[axis].resolve(size).ok_or(NoMatch)?, window.strides[spatial]);
        let dropped_at_end = size - first - count;
        *before = before.checked_sub(first * stride).ok_or(NoMatch)?;
        *after = after.checked_sub(dropped_at_end * stride).ok_or(NoMatch)?;
    }
    let is_private = edit.has_one_use(conv.result()) && edit.has_one_use(root.inputs[0]);
    require(is_private, "the convolution that it crops has other readers")?;
    window.padding = Padding::Explicit(pads);
    let narrower = edit.push_like(&conv, op, &conv.inputs).or_refuse("the crop leaves no whole window")?;
    edit.reshape(narrower, cropped)
}

/// The node that gives a value, or what is reshaped to it.
fn before_reshape(edit: &Editor, value: Value) -> Result<Node, Skip> {
    let node = edit.definition(value)?;
    if matches!(node.op, Op::Reshape { .. }) { edit.definition(node.inputs[0]) } else { Ok(node) }
}

/// Where an axis stands in another shape of the same elements, if it is whole there.
fn moved_axis(from: &[Dim], to: &[Dim], axis: usize) -> Option<usize> {
    if from == to { Some(axis) } else { axes::after_reshape(from, to, axis).filter(|_| from[axis] != ONE) }
}

fn lower_bound(edit: &Editor, x: Value) -> f32 {
    match edit.producer(x).map(|node| &node.op) {
        Some(Op::Clamp { min, .. }) => min.0,
        _ => f32::NEG_INFINITY,
    }
}

/// What a node's window adds before and after each spatial axis, unless that depends on a symbol.
pub(super) fn explicit_pads(edit: &Editor, node: &Node, window: &Window, kernel: &[usize]) -> Option<Pads> {
    if let Padding::Explicit(pads) = &window.padding {
        return Some(pads.clone());
    }
    if kernel.iter().all(|&size| size == 1) {
        return Some(vec![(0, 0); kernel.len()]);
    }
    let spatial = &edit.ty(node.inputs[0]).shape[1..=kernel.len()];
    let axes = window.open_axes(spatial, kernel).expect("the node's type was inferred from this window");
    axes.iter().map(|axis| Some((axis.pad_before.fixed()? as usize, axis.pad_after.fixed()? as usize))).collect()
}

/// Whether a node's window is known to add nothing around its input.
pub(super) fn is_unpadded(edit: &Editor, node: &Node, window: &Window, kernel: &[usize]) -> bool {
    explicit_pads(edit, node, window, kernel).is_some_and(|pads| pads.iter().all(|&pads| pads == (0, 0)))
}

/// The spatial sizes of a convolution's weights.
pub(super) fn conv_kernel(edit: &Editor, conv: &Node) -> Vec<usize> {
    let dims = edit.ty(conv.inputs[1]).shape.fixed().expect("the verifier allows only weights of fixed sizes");
    dims[1..dims.len() - 1].to_vec()
}
