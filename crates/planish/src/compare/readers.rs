//! Who reads each value of a graph, and what they make of it: an activation, or the rounded input of a product.

use std::collections::BTreeSet;

use planish_ir::{BinaryOp, Graph, Node, Op, QuantRule, UnaryOp, Value};

/// An activation that is spelt out, as `x * clamp(x + 3) / 6` is, has no more nodes than this.
const LONGEST_ACTIVATION: usize = 8;

pub(super) struct Readers<'g> {
    graph: &'g Graph,
    /// For each value, the positions of the nodes that read it.
    positions: Vec<Vec<usize>>,
}

impl<'g> Readers<'g> {
    pub fn of(graph: &'g Graph) -> Self {
        let mut positions = vec![vec![]; graph.value_count()];
        for (position, node) in graph.nodes().iter().enumerate() {
            node.inputs.iter().for_each(|input| positions[input.index()].push(position));
        }
        Self { graph, positions }
    }

    fn nodes(&self, value: Value) -> impl Iterator<Item = &'g Node> {
        self.positions[value.index()].iter().map(|&position| &self.graph.nodes()[position])
    }

    fn is_output(&self, value: Value) -> bool {
        self.graph.outputs().iter().any(|port| port.value == value)
    }

    /// The nodes of the activation that alone reads `x`, in order: a function with no weights, which treats much of its
    /// range alike. What is lost in that part of `x` is no error.
    pub fn activation_of(&self, x: Value) -> Vec<&'g Node> {
        let (mut members, mut inside) = (Vec::<&Node>::new(), vec![x]);
        let mut pending = BTreeSet::new();
        while members.len() < LONGEST_ACTIVATION && !self.is_output(inside[members.len()]) {
            pending.extend(self.positions[inside[members.len()].index()].iter().copied());
            let Some(node) = pending.pop_first().map(|position| &self.graph.nodes()[position]) else { break };
            let is_known = |input: &Value| inside.contains(input) || self.graph.constant(*input).is_some();
            if !(saturates(&node.op) || is_arithmetic(&node.op)) || !node.inputs.iter().all(is_known) {
                break;
            }
            members.push(node);
            inside.push(node.result());
            if pending.is_empty() && members.iter().any(|member| saturates(&member.op)) {
                return members;
            }
        }
        vec![]
    }

    /// The nodes that compute with `value`, and those that only move it there.
    pub fn consumers(&self, value: Value) -> Vec<&'g Node> {
        let (mut found, mut pending) = (BTreeSet::new(), vec![value]);
        while let Some(value) = pending.pop() {
            for &position in &self.positions[value.index()] {
                let node = &self.graph.nodes()[position];
                if found.insert(position) && node.op.info().quant == QuantRule::SameScale {
                    pending.extend(&node.results);
                }
            }
        }
        found.into_iter().map(|position| &self.graph.nodes()[position]).collect()
    }

    /// Whether the node rounds a value for products with float results. That error is theirs, and not the value's.
    pub fn rounds_for_products(&self, node: &Node) -> bool {
        let widens = |reader: &Node| {
            let is_product = |node: &Node| node.op.info().quant == QuantRule::Weighted;
            reader.op == Op::Dequantize && self.consumers(reader.result()).into_iter().any(is_product)
        };
        node.op == Op::Quantize && !self.is_output(node.result()) && self.nodes(node.result()).all(widens)
    }

    /// Whether `value` is only scaled, shifted and then rounded for products. Its layer may have taken over that scaling.
    pub fn is_only_rounded(&self, value: Value) -> bool {
        let &[position] = &self.positions[value.index()][..] else { return false };
        let node = &self.graph.nodes()[position];
        let has_constant = node.inputs.iter().any(|&input| self.graph.constant(input).is_some());
        self.rounds_for_products(node)
            || (is_arithmetic(&node.op) && has_constant && self.is_only_rounded(node.result()))
    }
}

fn is_arithmetic(op: &Op) -> bool {
    matches!(op, Op::Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul | BinaryOp::Div))
}

pub(super) fn saturates(op: &Op) -> bool {
    use UnaryOp::*;
    match op {
        Op::Clamp { .. } | Op::Binary(BinaryOp::Prelu) | Op::Softmax { .. } => true,
        Op::Unary(op) => {
            matches!(
                op,
                Logistic | Tanh | Softplus | HardSwish | Silu | Gelu | GeluTanh | LeakyRelu { .. } | Elu { .. }
            )
        }
        _ => false,
    }
}
