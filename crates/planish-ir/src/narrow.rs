//! Float layers on narrow weights, and their lowering.
//!
//! How weights are stored is all in their type: i8 or i4, with a scale for the tensor, for each output or for each block.
//! A layer that reads them is an ordinary float layer, so passes need know nothing of it:
//!
//! ```text
//! dense(x, dequantize(w), b)                            only the weights are narrow
//! dense(dynamic_fake_quantize(x), dequantize(w), b)     the input is rounded too, as the layer runs, by rows or by blocks
//! ```
//!
//! Run node by node, that would widen the weights ahead of time and gain nothing. So a back end or a file format that has a
//! kernel for the whole pattern first fuses it into one *scaled* layer, `scaled_dense(x, w, b, scales)`.

use crate::scaled::are_in_range;
use crate::{Builder, DType, Graph, Node, Op, Result, Rewriter, ScaledWeights, Type, Value};

/// How a layer on narrow weights rounds its input to 8 bits as it runs, so that it can multiply integers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Dynamic {
    /// It multiplies floats.
    #[default]
    Off,
    /// A dense layer finds a range for each row, and a convolution one for each image.
    Range,
    /// A dense layer finds a scale for each run of this many inputs, so an outlier coarsens only its own run.
    Blocks(usize),
}

impl Dynamic {
    /// The op that so rounds the input of `layer`, which has this rank.
    pub(crate) fn rounding(self, layer: &Op, rank: usize) -> Option<Op> {
        let batch_dims = if matches!(layer, Op::Dense { .. }) { rank.saturating_sub(1) } else { 1 };
        match self {
            Self::Off => None,
            Self::Range => Some(Op::DynamicFakeQuantize { batch_dims, block: 0 }),
            Self::Blocks(block) => Some(Op::DynamicFakeQuantize { batch_dims, block }),
        }
    }

    /// The inverse of [`Dynamic::rounding`], for the producer of a layer's input.
    fn before(graph: &Graph, layer: &Node) -> Self {
        let Some(source) = graph.producer(layer.inputs[0]) else { return Self::Off };
        let dynamic = match source.op {
            Op::DynamicFakeQuantize { block: block @ 1.., .. } => Self::Blocks(block),
            _ => Self::Range,
        };
        let rounding = dynamic.rounding(&layer.op, graph.ty(layer.inputs[0]).rank());
        if rounding.as_ref() == Some(&source.op) { dynamic } else { Self::Off }
    }
}

impl Op {
    /// Whether the op takes an input of this type as it is, if that is i4. Plain integers may be rearranged, so that
    /// folding gives weights of the same type in another layout.
    pub(crate) fn reads_i4(&self, input: &Type) -> bool {
        match self {
            Op::Dequantize | Op::ScaledDense { .. } | Op::ScaledConv { .. } => true,
            Op::Reshape { .. } | Op::Transpose { .. } => !input.is_quantized(),
            _ => false,
        }
    }
}

impl Builder {
    /// Adds a float `layer` on narrow weights, which rounds its input as `dynamic` says. Gives `None` if no scaled layer
    /// could take its place.
    pub fn push_narrow_layer(
        &mut self,
        layer: &Op,
        dynamic: Dynamic,
        mut x: Value,
        weights: ScaledWeights,
        bias: Option<Value>,
    ) -> Option<Value> {
        let is_dense = matches!(layer, Op::Dense { .. });
        let has_scaled_form = layer.scaled(dynamic).is_some() && (is_dense || weights.blocks() == 1);
        if !has_scaled_form || !are_in_range(weights.scales.values()) {
            return None;
        }
        // A block may be a whole row. ONNX Runtime has an op for that, and none for a scale for each output.
        let quant = match weights.quant() {
            Some(per_output) if dynamic == Dynamic::Range || !is_dense => per_output,
            _ => weights.block_quant().ok()?,
        };
        let stored = self.add_quantized_constant(weights.steps, quant).ok()?;
        if let Some(rounding) = dynamic.rounding(layer, self.ty(x).rank()) {
            x = self.push(rounding, &[x]).ok()?;
        }
        let real = self.push(Op::Dequantize, &[stored]).ok()?;
        self.push(layer.clone(), &[&[x, real], bias.as_slice()].concat()).ok()
    }
}

impl Graph {
    /// Fuses the layers on narrow weights into scaled layers: all that round their input or have blocks, and of the others
    /// those whose stored weights `also` accepts. Bodies and [integer products](Graph::integer_product) stay as they are.
    pub fn with_scaled_layers(&self, also: impl Fn(&Type) -> bool) -> Result<Graph> {
        let fusable = |node: &Node| {
            node.op.scaled(Dynamic::Off)?;
            let stored = self.producer(node.inputs[1]).filter(|source| source.op == Op::Dequantize)?.inputs[0];
            let (ty, steps) = (self.ty(stored), self.constant(stored)?);
            let quant = ty.quant.as_ref()?;
            let dynamic = Dynamic::before(self, node);
            let is_wanted = self.ty(node.inputs[0]).dtype == DType::F32
                && (dynamic != Dynamic::Off || quant.block_size().is_some() || also(ty))
                && self.integer_product(node).is_none();
            is_wanted.then(|| Some((dynamic, ScaledWeights::of_quantized(steps, quant)?)))?
        };
        if !self.nodes().iter().any(|node| fusable(node).is_some()) {
            return Ok(self.clone());
        }
        let fused = Rewriter::rewrite(self, |builder, node, inputs| {
            let Some((dynamic, weights)) = fusable(node) else { return Ok(None) };
            let rounding = builder.producer(inputs[0]).filter(|_| dynamic != Dynamic::Off);
            let x = rounding.map_or(inputs[0], |rounding| rounding.inputs[0]);
            let mut fused =
                |dynamic, x| builder.push_scaled(&node.op, dynamic, x, weights.clone(), inputs.get(2).copied());
            // Blocks of an odd size are rounded by a node of their own.
            Ok(fused(dynamic, x).or_else(|| fused(Dynamic::Off, inputs[0])))
        })?;
        fused.prune()
    }

    /// The inverse of [`Graph::with_scaled_layers`].
    pub fn without_scaled_layers(&self) -> Result<Graph> {
        if self.nodes().iter().all(|node| node.op.unscaled().is_none()) {
            return Ok(self.clone());
        }
        Rewriter::rewrite(self, |builder, node, inputs| {
            let Some((layer, weights)) = node.op.unscaled().zip(self.scaled_weights(node)) else { return Ok(None) };
            Ok(builder.push_narrow_layer(&layer, node.op.dynamic(), inputs[0], weights, Some(inputs[2])))
        })
    }
}
