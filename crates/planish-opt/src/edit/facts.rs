//! What a rule needs to know about the nodes that it has not seen yet.
//!
//! Rules see the graph only up to their node, but some are right or useful only because of what comes later. So
//! data-flow analyses of the old graph run first, one sweep each, and leave a few facts about every value. In
//! `floor(x / 49)`, the backward sweep marks the quotient as one whose bits must be kept, and `merge-constants` then
//! leaves the division.

use planish_ir::{Axes, BinaryOp, Graph, Node, Op};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ValueFacts {
    /// The value is computed by exact steps and then quantized, rounded or compared, so its last bit can decide a
    /// result: `floor(x / 49)` is not `floor(x * (1 / 49))`.
    pub keeps_bits: bool,
    pub transpose_fate: TransposeFate,
    /// No layer comes before the node, so it works on the caller's own features. A first layer's bias and scale count
    /// as part of that layer, since rules see them as one once they are folded.
    pub is_front_end: bool,
}

/// The best that can happen to a transpose which is sunk further.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TransposeFate {
    #[default]
    Stays,
    /// It passes a reduction.
    Shrinks,
    /// It meets another transpose.
    Merges,
}

/// By [`planish_ir::Value::index`].
pub(super) fn of_values(graph: &Graph) -> Vec<ValueFacts> {
    let is_exact = graph.exact_values();
    let mut facts = vec![ValueFacts::default(); graph.value_count()];
    let mut follows_layer = vec![false; graph.value_count()];
    for node in graph.nodes() {
        let is_front_end = !node.inputs.iter().any(|input| follows_layer[input.index()]);
        let is_layer = matches!(
            node.op,
            Op::Conv { .. } | Op::ConvTranspose { .. } | Op::Dense { .. } | Op::MatMul { .. } | Op::Recurrent(_)
        );
        let is_bias_or_scale =
            matches!(node.op, Op::Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul | BinaryOp::Div));
        let mut computed = node.inputs.iter().filter(|&&input| graph.constant(input).is_none());
        let only_input = computed.next().filter(|_| computed.next().is_none());
        let extends_front_end = is_bias_or_scale && only_input.is_some_and(|input| facts[input.index()].is_front_end);
        facts[node.result().index()].is_front_end = is_front_end || extends_front_end;
        node.results.iter().for_each(|result| follows_layer[result.index()] = is_layer || !is_front_end);
    }
    for node in graph.nodes().iter().rev() {
        let after = facts[node.result().index()];
        let transpose_fate = match node.op {
            Op::Transpose { .. } => TransposeFate::Merges,
            Op::Reduce { .. } | Op::ArgExtreme { .. } => after.transpose_fate.max(TransposeFate::Shrinks),
            Op::Reshape { .. } => after.transpose_fate,
            _ if matches!(node.op.info().axes, Axes::Elementwise | Axes::Named) => after.transpose_fate,
            _ => TransposeFate::Stays,
        };
        let keeps_bits = after.keeps_bits || is_step(graph, node);
        for input in &node.inputs {
            let before = &mut facts[input.index()];
            before.transpose_fate = before.transpose_fate.max(transpose_fate);
            before.keeps_bits |= keeps_bits && is_exact[input.index()];
        }
    }
    facts
}

/// Whether a small change of an input can make the result jump.
fn is_step(graph: &Graph, node: &Node) -> bool {
    match node.op {
        Op::Unary(function) if function.rounds() => true,
        Op::Binary(BinaryOp::FloorDiv | BinaryOp::Rem | BinaryOp::Mod) => true,
        _ => !graph.ty(node.result()).dtype.is_float(),
    }
}
