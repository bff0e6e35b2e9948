//! Recognises the dilated (atrous) convolution that TensorFlow writes as space-to-batch, convolution and
//! batch-to-space.
//!
//! With a block of 2, space-to-batch deals the even and the odd pixels into images of their own. Neighbours there are 2
//! apart in the source, so a plain convolution of them is a convolution of the source with a dilation of 2. Each
//! shuffle arrives as a reshape, a transpose and a reshape, and both go. A convolution over one axis stands between
//! further reshapes, which give it a height of 1.

use planish_ir::{Dim, Node, Op, Padding, Value, Window};

use super::is_elementwise;
use super::pads::{OPEN_PADDING, conv_kernel, explicit_pads};
use crate::axes::{self, ONE};
use crate::edit::Skip::{self, Because, NoMatch};
use crate::edit::{Editor, OrRefuse, Rule, only_if, require};

pub(super) const RULES: &[Rule] = &[between_blocks];

/// A bias, a batch norm and an activation may stand between the convolution and the batch-to-space.
const MAX_FOLLOWERS: usize = 4;

/// `reshape(transpose(reshape(x)))`
struct Shuffle {
    x: Value,
    /// The shape that is transposed.
    apart: Vec<Dim>,
    perm: Vec<usize>,
}

impl Shuffle {
    fn new(edit: &Editor, value: Value) -> Option<Self> {
        let (apart, perm) = edit.as_transpose(unshaped(edit, value))?;
        let x = edit.producer(apart).filter(|node| matches!(node.op, Op::Reshape { .. }))?.inputs[0];
        Some(Self { x, apart: edit.ty(apart).shape.to_vec(), perm })
    }
}

/// What was reshaped, any number of times, to give a value.
fn unshaped(edit: &Editor, value: Value) -> Value {
    let source = |&x: &Value| Some(edit.producer(x).filter(|node| matches!(node.op, Op::Reshape { .. }))?.inputs[0]);
    std::iter::successors(Some(value), source).last().unwrap_or(value)
}

/// `batch_to_space(conv(space_to_batch(x))) => conv(x)`, dilated by the block.
fn between_blocks(edit: &mut Editor, root: &Node) -> Result<Value, Skip> {
    let Op::Reshape { shape } = &root.op else { return Err(NoMatch) };
    let to_space = Shuffle::new(edit, root.result()).ok_or(NoMatch)?;
    let (mut followers, mut conv) = (Vec::new(), edit.definition(unshaped(edit, to_space.x))?);
    while followers.len() < MAX_FOLLOWERS && is_per_channel(edit, &conv) {
        let earlier = edit.definition(unshaped(edit, conv.inputs[0]))?;
        followers.push(std::mem::replace(&mut conv, earlier));
    }
    let Op::Conv { window, groups, input_zero_point } = &conv.op else { return Err(NoMatch) };
    let to_batch = Shuffle::new(edit, conv.inputs[0]).ok_or(NoMatch)?;
    let blocks = blocks(edit, &to_batch, &to_space, &conv).ok_or(NoMatch)?;
    let convolved = &edit.ty(conv.result()).shape;
    let keeps_channels =
        |value: Value| edit.ty(value).shape.last() == convolved.last() && edit.ty(value).rank() <= convolved.rank();
    only_if(followers.iter().all(|follower| keeps_channels(follower.inputs[0]) && keeps_channels(follower.result())))?;
    let is_private = followers.iter().chain([&conv]).all(|node| edit.has_one_use(node.result()));
    require(is_private, "the convolution between the shuffles has other readers")?;
    require(window.strides.iter().all(|&stride| stride == 1), "the convolution between the shuffles has a stride")?;
    let pads = explicit_pads(edit, &conv, window, &conv_kernel(edit, &conv)).ok_or(Because(OPEN_PADDING))?;

    let pads = pads.into_iter().zip(&blocks).map(|((before, after), block)| (before * block, after * block));
    let window = Window {
        strides: window.strides.clone(),
        dilations: window.dilations.iter().zip(&blocks).map(|(dilation, block)| dilation * block).collect(),
        padding: Padding::Explicit(pads.collect()),
    };
    let dilated = Op::Conv { window, groups: *groups, input_zero_point: *input_zero_point };
    let mut image = edit.ty(conv.inputs[0]).shape.to_vec();
    image[0] = to_batch.apart[0].clone();
    image[1..].iter_mut().zip(&blocks).for_each(|(rows, &block)| *rows = rows.times(block));
    let inputs = [&[edit.reshape(to_batch.x, image)?], &conv.inputs[1..]].concat();
    let dilated = edit.push_like(&conv, dilated, &inputs).or_refuse("the dilated window does not fit the image")?;
    let followed = followers.iter().rev().try_fold(dilated, |x, follower| {
        edit.push_like(follower, follower.op.clone(), &[&[x], &follower.inputs[1..]].concat())
    })?;
    edit.reshape(followed, shape.clone())
}

/// Whether a node does the same to every pixel of its first input.
fn is_per_channel(edit: &Editor, node: &Node) -> bool {
    let is_row =
        |&input: &Value| edit.is_weights(input) && edit.ty(input).shape.iter().rev().skip(1).all(|dim| *dim == ONE);
    is_elementwise(&node.op) && node.inputs[1..].iter().all(is_row)
}

/// The block along each of the convolution's spatial axes, if the shuffles are `[N, (row, block).., C]` to
/// `[(block.., N), row.., C]`, and back. Its first axes may be further ones, of size 1.
fn blocks(edit: &Editor, to_batch: &Shuffle, to_space: &Shuffle, conv: &Node) -> Option<Vec<usize>> {
    let [batched, result] = [conv.inputs[0], conv.result()].map(|value| &edit.ty(value).shape);
    let spatial = (to_batch.perm.len() / 2).checked_sub(1)?;
    let added = (batched.rank() - 2).checked_sub(spatial)?;
    let rows = (0..spatial).map(|axis| 1 + 2 * axis);
    let perm: Vec<_> = rows.clone().map(|axis| axis + 1).chain([0]).chain(rows).chain([2 * spatial + 1]).collect();
    if spatial == 0 || to_batch.perm != perm || to_space.perm != axes::inverse(&perm) {
        return None;
    }
    let moved = axes::permuted(&to_batch.apart, &perm);
    let (outer, inner) = moved.split_at(spatial + 1);
    let are_added = batched[1..=added].iter().chain(&result[1..=added]).all(|dim| *dim == ONE);
    let fits = are_added && *inner == batched[1 + added..] && to_space.apart == [outer, &result[1 + added..]].concat();
    vec![ONE; added].iter().chain(&outer[..spatial]).map(Dim::fixed).collect::<Option<_>>().filter(|_| fits)
}
