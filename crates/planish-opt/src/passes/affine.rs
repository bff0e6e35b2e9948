//! Folds constant scales and offsets into the layer before or after them: batch-norm folding, and its kin.
//!
//! A scale or an offset costs a trip over a whole tensor. A layer is linear, so its weights and its bias can do that
//! work: `dense(x, w, b) * 2 + 1` is `dense(x, 2 w, 2 b + 1)`. Batch norm is one scale and one offset.
//!
//! A model's own scaler is left alone. In `dense((x - mean) / std)`, the layer reads values near 0 that are alike in
//! size. Folded, it would read raw features: in floats, their mean cancels only after the sum, when the digits are
//! lost, and in 8 bits they all share the scale of the largest.

use planish_ir::{BinaryOp, DType, Graph, Node, Op, ReduceOp, Tensor, Value, pattern as m};

use super::pads::is_unpadded;
use crate::edit::Skip::{self, Because, NoMatch};
use crate::edit::{Editor, Rule, only_if, require};

pub(super) const RULES: &[Rule] = &[scale_after, offset_after, scale_before, offset_before];
/// For a run on a lowered graph, which would only repeat the refusals of the first.
pub(super) const AFTER_A_LAYER: &[Rule] =
    &[|edit, root| unexplained(scale_after(edit, root)), |edit, root| unexplained(offset_after(edit, root))];

/// Features are alike if their factors differ by no more than this, and their mean is as near to 0 in scaled units.
const MAX_SPREAD: f32 = 4.0;

/// A layer's results are near 1. An offset that moves them by more than this is there to cancel a large mean.
const MAX_SHIFT: f32 = 8.0;

/// A float node whose weights are `[outputs, .., inputs / groups]`.
struct LinearLayer {
    node: Node,
    weights: Value,
    dims: Vec<usize>,
    groups: usize,
    bias: Option<Value>,
}

impl LinearLayer {
    fn new(edit: &Editor, node: &Node) -> Result<Self, Skip> {
        let groups = match node.op {
            Op::Conv { groups, .. } | Op::ConvTranspose { groups, .. } => groups,
            Op::Dense { .. } => 1,
            _ => return Err(NoMatch),
        };
        only_if(edit.ty(node.result()).dtype == DType::F32)?;
        let (weights, bias) = (node.inputs[1], node.inputs.get(2).copied());
        let dims = edit.ty(weights).shape.fixed().filter(|dims| !dims.contains(&0)).ok_or(NoMatch)?;
        Ok(Self { node: node.clone(), weights, dims, groups, bias })
    }

    /// What every fold needs. `between` is the value that it does away with.
    fn check_fold(&self, edit: &Editor, between: Value) -> Result<(), Skip> {
        edit.may_round(&self.node)?;
        require(edit.has_one_use(between), "the value between the layer and the constant has other readers")?;
        require(self.bias.is_none_or(|bias| edit.floats(bias).is_some()), "the layer's bias is not an f32 constant")
    }

    /// What a fold that computes with the weights needs.
    fn check_weights(&self, edit: &Editor) -> Result<(), Skip> {
        only_if(edit.is_weights(self.weights))?;
        require(edit.floats(self.weights).is_some(), "the layer's weights are stored compressed")
    }

    /// A constant as a vector with an entry for each output channel.
    fn along_outputs(&self, edit: &Editor, constant: Value) -> Result<Tensor, Skip> {
        let entries = per_channel(edit, constant, self.dims[0]);
        entries.map(Tensor::vector).ok_or(Because("the constant varies along another axis than the channels"))
    }

    /// Gives an entry for each input channel the shape that multiplies the weights.
    fn along_inputs(&self, edit: &mut Editor, entries: &[f32]) -> Value {
        let (outputs, depth) = (self.dims[0], self.depth());
        let outputs_per_group = outputs / self.groups;
        let group_of = |output: usize| &entries[output / outputs_per_group * depth..][..depth];
        let rows = if self.groups == 1 { 1 } else { outputs };
        let dims = [&[rows], &vec![1; self.dims.len() - 2][..], &[depth]].concat();
        edit.add_constant(Tensor::new(dims, (0..rows).flat_map(group_of).copied().collect()))
    }

    /// The input channels of one group.
    fn depth(&self) -> usize {
        self.dims[self.dims.len() - 1]
    }

    fn bias_plus(&self, edit: &mut Editor, offset: Value) -> Result<Value, Skip> {
        let sum = self.bias.map_or(Ok(offset), |bias| edit.add(bias, offset))?;
        edit.finite(sum)
    }

    /// New weights for the layer, unless that would copy shared ones.
    fn scaled_weights(&self, edit: &mut Editor, factor: Value) -> Result<Value, Skip> {
        require(!edit.is_shared(self.weights), "other layers share the weights, which would be stored twice")?;
        finite_product(edit, self.weights, factor)
    }

    fn with(&self, edit: &mut Editor, x: Value, weights: Value, bias: Option<Value>) -> Result<Value, Skip> {
        let inputs: Vec<_> = [x, weights].into_iter().chain(bias).collect();
        edit.push_like(&self.node, self.node.op.clone(), &inputs)
    }
}

fn unexplained(outcome: Result<Value, Skip>) -> Result<Value, Skip> {
    outcome.map_err(|skip| if let Because(_) = skip { NoMatch } else { skip })
}

fn finite_product(edit: &mut Editor, constant: Value, factor: Value) -> Result<Value, Skip> {
    let product = edit.mul(constant, factor)?;
    edit.finite(product)
}

/// An entry for each channel, from a constant that varies along no other axis than the last.
pub(super) fn per_channel(graph: &Graph, constant: Value, channels: usize) -> Option<Vec<f32>> {
    let tensor = graph.constant(constant).filter(|tensor| tensor.dtype() == DType::F32)?;
    match tensor.values::<f32>() {
        &[entry] => Some(vec![entry; channels]),
        entries if entries.len() == channels && tensor.dims().last() == Some(&channels) => Some(entries.to_vec()),
        _ => None,
    }
}

/// `layer(x, w, b) * s => layer(x, w * s, b * s)`
fn scale_after(edit: &mut Editor, root: &Node) -> Result<Value, Skip> {
    let [result, scale] = edit.matches(root.result(), m::mul(m::any(), m::constant()))?;
    let layer = LinearLayer::new(edit, &edit.definition(result)?)?;
    layer.check_weights(edit)?;
    layer.check_fold(edit, result)?;
    let scale = layer.along_outputs(edit, scale)?;
    let column_dims = [&layer.dims[..1], &vec![1; layer.dims.len() - 1]].concat();
    let column = scale.reshaped(column_dims)?;
    let (scale, column) = (edit.add_constant(scale), edit.add_constant(column));
    let weights = layer.scaled_weights(edit, column)?;
    let bias = layer.bias.map(|bias| finite_product(edit, bias, scale)).transpose()?;
    layer.with(edit, layer.node.inputs[0], weights, bias)
}

/// `layer(x, w, b) + c => layer(x, w, b + c)`
fn offset_after(edit: &mut Editor, root: &Node) -> Result<Value, Skip> {
    let [result, offset] = edit.matches(root.result(), m::add(m::any(), m::constant()))?;
    let layer = LinearLayer::new(edit, &edit.definition(result)?)?;
    layer.check_fold(edit, result)?;
    let offset = layer.along_outputs(edit, offset)?;
    let offset = edit.add_constant(offset);
    let bias = layer.bias_plus(edit, offset)?;
    layer.with(edit, layer.node.inputs[0], layer.weights, Some(bias))
}

/// The layer, the `x` of the `op(x, constant)` that it reads, and the constant's entry for each input channel.
fn layer_after(edit: &Editor, root: &Node, op: BinaryOp) -> Result<(LinearLayer, Value, Vec<f32>), Skip> {
    let layer = LinearLayer::new(edit, root)?;
    let input = root.inputs[0];
    let [x, constant] = edit.matches(input, m::binary(op, m::any(), m::constant()))?;
    only_if(edit.ty(x) == edit.ty(input))?;
    let entries = per_channel(edit, constant, layer.depth() * layer.groups).ok_or(NoMatch)?;
    layer.check_weights(edit)?;
    layer.check_fold(edit, input)?;
    Ok((layer, x, entries))
}

/// `layer(x * s, w, b) => layer(x, w * s, b)`
fn scale_before(edit: &mut Editor, root: &Node) -> Result<Value, Skip> {
    let (layer, x, scale) = layer_after(edit, root, BinaryOp::Mul)?;
    let is_own_scaler = edit.facts.is_front_end && is_scaler(edit, x, &scale);
    require(!is_own_scaler, "its input is the model's own scaler, without which the layer would lose digits")?;
    let scale = layer.along_inputs(edit, &scale);
    let weights = layer.scaled_weights(edit, scale)?;
    layer.with(edit, x, weights, layer.bias)
}

/// Whether `x * scale` makes unlike features alike, or ends the removal of a mean that is large for their spread.
fn is_scaler(edit: &Editor, x: Value, scale: &[f32]) -> bool {
    let factors = || scale.iter().map(|factor| factor.abs()).filter(|&factor| factor > 0.0);
    let (least, greatest) = (factors().fold(f32::INFINITY, f32::min), factors().fold(0.0, f32::max));
    let centering = m::add(m::any(), m::constant()).captures(edit, x);
    let offsets = centering.and_then(|[_, offset]| edit.floats(offset)).unwrap_or_default();
    let mean = offsets.iter().map(|offset| offset.abs()).fold(0.0, f32::max);
    greatest > MAX_SPREAD * least || mean * greatest > MAX_SPREAD
}

/// `layer(x + c, w, b) => layer(x, w, b + sum(w * c))`, unless the layer pads: its zeros do not get the offset.
fn offset_before(edit: &mut Editor, root: &Node) -> Result<Value, Skip> {
    let (layer, x, offset) = layer_after(edit, root, BinaryOp::Add)?;
    match &root.op {
        Op::Conv { window, .. } => {
            let kernel = &layer.dims[1..layer.dims.len() - 1];
            let pads_nothing = is_unpadded(edit, root, window, kernel);
            require(pads_nothing, "the layer pads, and its zeros must not get the offset before it")?;
        }
        Op::Dense { .. } => {}
        _ => return Err(Because("the offset before it reaches its outputs unevenly, so it is no bias")),
    }
    let offset = layer.along_inputs(edit, &offset);
    let products = finite_product(edit, layer.weights, offset)?;
    // The root of the sum of squares is the size of a shift whose terms do not happen to cancel.
    let squares: f32 = edit.floats(products).unwrap_or_default().iter().map(|product| product * product).sum();
    let most_squares = MAX_SHIFT.powi(2) * layer.dims[0] as f32;
    require(squares <= most_squares, "the offset before it removes a large mean, which in the bias would cost digits")?;
    let axes = (1..layer.dims.len()).collect();
    let sums = edit.push(Op::Reduce { op: ReduceOp::Sum, axes, keep_dims: false }, &[products])?;
    let bias = layer.bias_plus(edit, sums)?;
    layer.with(edit, x, layer.weights, Some(bias))
}
