//! Bounds beyond which all values are alike to the op that reads them, so that no steps need be spent there.

use planish_ir::{BinaryOp, Graph, Op, UnaryOp};

use crate::{Range, smoothing};

/// Bounds for each value. Those of a clamp's result are the clamp's own.
pub fn bounds(graph: &Graph) -> Vec<Range> {
    let (uses, mut bounds) = (graph.use_counts(), vec![Range::ALL; graph.value_count()]);
    for node in graph.nodes().iter().rev() {
        let (Some(x), result) = (node.inputs.first().map(|x| x.index()), node.result().index()) else { continue };
        // Beyond these, the functions are within 1/1000 of their limits.
        let (min, max) = match node.op {
            Op::Clamp { min, max } => {
                bounds[result] = Range { min: min.0, max: max.0.max(min.0) };
                continue;
            }
            Op::Unary(UnaryOp::HardSwish) => (-3.0, f32::INFINITY),
            Op::Unary(UnaryOp::Gelu | UnaryOp::GeluTanh) => (-4.0, f32::INFINITY),
            Op::Unary(UnaryOp::Silu) => (-10.0, f32::INFINITY),
            Op::Unary(UnaryOp::Logistic) => (-7.0, 7.0),
            Op::Unary(UnaryOp::Tanh) => (-4.0, 4.0),
            _ if smoothing::is_border(graph, node) => (bounds[result].min, bounds[result].max),
            _ => continue,
        };
        if uses[x] == 1 && graph.producer(node.inputs[0]).is_some() {
            bounds[x] = Range { min, max };
        }
    }
    bounds
}

/// For each value, whether a function bends it before any layer, or sum of two values, takes it in.
pub fn activated_values(graph: &Graph) -> Vec<bool> {
    let mut is_activated = vec![false; graph.value_count()];
    for node in graph.nodes().iter().rev() {
        let has_constant = node.inputs.iter().any(|&input| graph.constant(input).is_some());
        let activates = match node.op {
            Op::Binary(BinaryOp::Add | BinaryOp::Mul) if has_constant => is_activated[node.result().index()],
            Op::Reshape { .. } | Op::Transpose { .. } => is_activated[node.result().index()],
            Op::Unary(_) | Op::Clamp { .. } | Op::Binary(BinaryOp::Prelu | BinaryOp::Mul) => true,
            _ => false,
        };
        node.inputs.iter().for_each(|input| is_activated[input.index()] |= activates);
    }
    is_activated
}
