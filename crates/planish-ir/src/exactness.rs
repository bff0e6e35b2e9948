//! Tells the floats whose every bit is settled from those that already differ between runtimes.
//!
//! IEEE 754 fixes the result of a sum or a product, so `x / 49` is the same everywhere, and a `floor` of it may rely on
//! that. A layer adds in any order, so nothing can rely on the last bits of its result, or of what is computed from it.
//! Such arithmetic is free to be regrouped, or to use a fused multiply-add.

use crate::{Axes, BinaryOp, DType, Graph, Node, Op, UnaryOp};

impl UnaryOp {
    /// Whether the result is a whole number.
    pub fn rounds(self) -> bool {
        matches!(self, Self::Floor | Self::Ceil | Self::Round | Self::Sign)
    }
}

impl Graph {
    /// For each value, by [`Value::index`](crate::Value::index), whether every runtime gives the same bits. Inputs and
    /// integers count as exact.
    pub fn exact_values(&self) -> Vec<bool> {
        let mut is_exact = vec![true; self.value_count()];
        for node in self.nodes() {
            let stays_exact = !self.is_approximate(node) && node.inputs.iter().all(|input| is_exact[input.index()]);
            for &result in &node.results {
                is_exact[result.index()] = stays_exact || !self.ty(result).dtype.is_float();
            }
        }
        is_exact
    }

    fn is_approximate(&self, node: &Node) -> bool {
        match &node.op {
            Op::Unary(UnaryOp::Neg | UnaryOp::Abs | UnaryOp::LeakyRelu { .. }) => false,
            Op::Unary(function) => !function.rounds(),
            Op::Conv { .. } | Op::ConvTranspose { .. } | Op::MatMul { .. } | Op::Attention { .. } => true,
            Op::Binary(BinaryOp::Mul) => self.scales_integer_sums(node),
            op => op.info().axes == Axes::Last,
        }
    }

    /// Whether a product gives each channel of an integer layer its scale. It then stands for a float layer.
    fn scales_integer_sums(&self, product: &Node) -> bool {
        let cast = self.producer(product.inputs[0]).filter(|node| node.op == Op::Cast { dtype: DType::F32 });
        let source = cast.and_then(|cast| self.producer(cast.inputs[0]));
        source.is_some_and(|node| node.op.has_filter()) && self.ty(product.inputs[1]).rank() == 1
    }
}
