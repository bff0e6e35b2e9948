//! Finds the layers that filter a spectrum, for the recipes that round layer by layer and need no analysis of the rest.

use std::collections::HashSet;

use planish_ir::{Graph, Node, Op, QuantRule, Response, UnaryOp};

use super::{float_operands, is_layer};

/// A logarithm brings a spectrum's orders of magnitude together.
pub(super) fn is_logarithm(node: &Node) -> bool {
    matches!(node.op, Op::Unary(UnaryOp::Log | UnaryOp::Log1p))
}

/// Whether a layer reads what a Fourier transform gives, with no logarithm and no other layer between, as mel filters do.
pub fn filters_spectrum(graph: &Graph, layer: &Node) -> bool {
    if layer.op.info().quant != QuantRule::Weighted {
        return false;
    }
    let (mut open, mut seen) = (vec![layer.inputs[0]], HashSet::new());
    while let Some(value) = open.pop() {
        let Some(node) = graph.producer(value).filter(|_| seen.insert(value)) else { continue };
        if node.op.info().response == Response::Spreads {
            return true;
        }
        let is_norm = matches!(node.op, Op::LayerNorm { .. } | Op::RmsNorm { .. });
        if !is_layer(graph, node) && !is_logarithm(node) && !is_norm {
            open.extend(float_operands(graph, node));
        }
    }
    false
}
