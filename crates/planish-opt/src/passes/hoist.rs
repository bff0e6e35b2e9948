//! Moves an activation above the shuffle that ends an expansion, so that it can be fused with the layer.
//!
//! A transposed convolution, for example, expands to a convolution and then reshapes and a transpose. An op that treats
//! all elements alike does not mind their order, so `relu(shuffle(conv(x)))` becomes `shuffle(relu(conv(x)))`.
//! Neither does one with a constant for each channel, such as the scale of an integer layer, if the channels stay innermost.

use planish_ir::{Node, Op, QuantRule, Tensor, Value};

use super::is_elementwise;
use crate::edit::Skip::{self, NoMatch};
use crate::edit::{Editor, Rule, only_if};

pub(super) const RULES: &[Rule] = &[above_shuffle];

const MAX_SHUFFLE_NODES: usize = 4;

/// `f(shuffle(x)) => shuffle(f(x))`, if `f` treats all elements, or all of one channel, alike.
fn above_shuffle(edit: &mut Editor, root: &Node) -> Result<Value, Skip> {
    let is_per_channel = |&input: &Value| edit.ty(input).rank() == 1 && !edit.ty(input).is_quantized();
    let has_simple_operands = root.inputs[1..].iter().all(|input| edit.ty(*input).rank() == 0 || is_per_channel(input));
    let has_own_scale = edit.ty(root.result()).is_quantized() && root.op.info().quant != QuantRule::SameScale;
    only_if(is_elementwise(&root.op) && root.op != Op::Table && has_simple_operands && !has_own_scale)?;
    let (mut shuffle, mut source) = (Vec::new(), edit.sole_producer(root.inputs[0]).ok_or(NoMatch)?);
    while matches!(source.op, Op::Reshape { .. } | Op::Transpose { .. }) && shuffle.len() < MAX_SHUFFLE_NODES {
        let earlier = edit.sole_producer(source.inputs[0]).ok_or(NoMatch)?;
        shuffle.push(std::mem::replace(&mut source, earlier));
    }
    // A shuffle should move the narrower type.
    only_if(edit.ty(root.result()).dtype.size() <= edit.ty(root.inputs[0]).dtype.size())?;
    let x = shuffle.last().ok_or(NoMatch)?.inputs[0];
    let mut operands = vec![x];
    for &operand in &root.inputs[1..] {
        operands.push(if edit.ty(operand).rank() == 0 { operand } else { repeated(edit, operand, &shuffle)? });
    }
    let hoisted = edit.push(root.op.clone(), &operands)?;
    shuffle.iter().rev().try_fold(hoisted, |x, node| edit.push_like(node, node.op.clone(), &[x]))
}

/// A constant with an entry for each channel after a shuffle, repeated to fill the last axis before it. `shuffle` starts
/// with its last node.
fn repeated(edit: &mut Editor, operand: Value, shuffle: &[Node]) -> Result<Value, Skip> {
    let constant = edit.constant(operand).filter(|constant| !constant.is_empty()).ok_or(NoMatch)?.clone();
    let last_size = |value: Value| edit.ty(value).shape.last().and_then(|dim| dim.fixed());
    let holds_whole_pixels = |value: Value| last_size(value).is_some_and(|size| size.is_multiple_of(constant.len()));
    let keeps_channels = |node: &Node| match &node.op {
        Op::Transpose { perm } => {
            perm.last().map(|axis| axis + 1) == Some(perm.len()) && holds_whole_pixels(node.result())
        }
        _ => true,
    };
    let source = shuffle[shuffle.len() - 1].inputs[0];
    let has_channels = last_size(shuffle[0].result()) == Some(constant.len());
    only_if(has_channels && holds_whole_pixels(source) && shuffle.iter().all(keeps_channels))?;
    let size = last_size(source).ok_or(NoMatch)?;
    let tensor = Tensor::from_bytes(constant.dtype(), [size], constant.bytes().repeat(size / constant.len()))?;
    Ok(edit.add_constant(tensor))
}
