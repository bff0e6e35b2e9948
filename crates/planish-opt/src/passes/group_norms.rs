//! Computes a group norm on the channels-last picture that it came from.
//!
//! Exporters write a group norm as a layer norm over the rows `[N, groups, rest]` of a channels-first picture. That keeps two
//! transposes between it and its convolutions, which cost far more than the norm. But a group's mean is the mean of its
//! channels' means, and those are sums of whole vectors where channels come last. So is the variance. The transpose then
//! follows the norm, and `sink-transposes` cancels it.

use planish_ir::{BinaryOp, Dim, Node, Op, ReduceOp, UnaryOp, Value};

use crate::axes::ONE;
use crate::edit::Skip::{self, NoMatch};
use crate::edit::{Editor, Rule, only_if};

pub(super) const RULES: &[Rule] = &[channels_last];

/// `layer_norm(reshape(transpose(x))) => reshape(transpose((x - mean) * rsqrt(variance + epsilon)))`
fn channels_last(edit: &mut Editor, root: &Node) -> Result<Value, Skip> {
    let (Op::LayerNorm { epsilon }, &[rows]) = (&root.op, &root.inputs[..]) else { return Err(NoMatch) };
    let reshape = edit.definition(rows)?;
    only_if(matches!(reshape.op, Op::Reshape { .. }) && !edit.ty(rows).is_quantized())?;
    let (x, perm) = edit.as_transpose(reshape.inputs[0]).ok_or(NoMatch)?;
    let (picture, shape) = (edit.ty(x).shape.clone(), edit.ty(rows).shape.clone());
    let ([batch, _, .., Dim::Fixed(channels)], [items, Dim::Fixed(groups @ 1..), _]) = (&picture[..], &shape[..])
    else {
        return Err(NoMatch);
    };
    let last = picture.rank() - 1;
    let is_channels_first = perm.iter().copied().eq([0, last].into_iter().chain(1..last));
    only_if(is_channels_first && batch == items && channels.is_multiple_of(*groups))?;
    edit.may_round(root)?;

    let by_group = [batch.clone(), Dim::Fixed(*groups), Dim::Fixed(channels / groups)];
    let mean = group_means(edit, x, &by_group)?;
    // With its sign turned, this difference is not the one below. So neither has two readers, and neither is stored.
    let deviation = edit.push(Op::Binary(BinaryOp::Sub), &[mean, x])?;
    let square = edit.mul(deviation, deviation)?;
    let (variance, epsilon) = (group_means(edit, square, &by_group)?, edit.scalar(epsilon.0.into()));
    let variance = edit.add(variance, epsilon)?;
    let factor = edit.push(Op::Unary(UnaryOp::Rsqrt), &[variance])?;
    let centred = edit.push(Op::Binary(BinaryOp::Sub), &[x, mean])?;
    let normal = edit.mul(centred, factor)?;
    let transposed = edit.transpose(normal, &perm)?;
    edit.reshape(transposed, shape)
}

/// For each channel of each picture, the mean of its group.
fn group_means(edit: &mut Editor, x: Value, by_group: &[Dim; 3]) -> Result<Value, Skip> {
    let mean_along = |edit: &mut Editor, x: Value, axis: usize| {
        edit.push(Op::Reduce { op: ReduceOp::Mean, axes: vec![axis], keep_dims: true }, &[x])
    };
    // One axis at a time keeps each sum short, and so accurate.
    let spatial = 1..edit.ty(x).rank() - 1;
    let of_channels = spatial.clone().rev().try_fold(x, |x, axis| mean_along(edit, x, axis))?;
    let mut shape = edit.ty(x).shape.to_vec();
    shape[spatial].fill(ONE);
    let grouped = edit.reshape(of_channels, by_group.to_vec())?;
    let of_groups = mean_along(edit, grouped, 2)?;
    let repeated = edit.push(Op::Broadcast { shape: by_group.to_vec().into() }, &[of_groups])?;
    edit.reshape(repeated, shape)
}
