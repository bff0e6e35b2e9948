//! Forwards: follows the values that 8 bits cannot hold, from where they arise to where they are used up.

use planish_ir::{BinaryOp, DType, Graph, Node, Op, QuantRule, Response, UnaryOp, Value};

use super::spectrum::is_logarithm;
use super::{Analysis, Reason, float_operands, greatest_constant, is_layer, only_picks};
use crate::{decide, sizes};

/// A constant of this size is a mask wherever it stands.
const HUGE: f32 = 1e4;

/// Before a softmax or a maximum, one of this size is too. Swin's is -100.
const LARGE: f32 = 50.0;

#[derive(Clone, Copy, PartialEq, Eq)]
enum ValueKind {
    Plain,
    /// Indexes and counts, and what is computed from them alone.
    Whole,
    /// One over something, such as a norm's factor. Its elements differ by orders of magnitude.
    Reciprocal,
    /// Some elements are, or on other inputs will be, far from the rest.
    Masked,
    /// What a Fourier transform gives, until a logarithm or a layer reads it. Its elements differ as a reciprocal's do.
    Spectrum,
}

/// What a value flows into, by sums, products and moves.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Sink {
    Other,
    /// An op to which an element far below the others is nothing.
    Saturating,
    Softmax,
}

impl Analysis<'_> {
    pub(super) fn spread_kinds(&mut self) {
        let (graph, sinks) = (self.graph, sinks(self.graph));
        let mut kinds = vec![ValueKind::Plain; graph.value_count()];
        for (position, node) in graph.nodes().iter().enumerate() {
            let (kind, reason) = self.kind_of_result(node, &kinds, sinks[node.result().index()]);
            if let Some(reason) = reason {
                self.keep(position, reason);
            }
            if graph.ty(node.result()).dtype.is_float() {
                kinds[node.result().index()] = kind;
            }
        }
        self.is_whole = kinds.into_iter().map(|kind| kind == ValueKind::Whole).collect();
    }

    /// Also gives the reason for the node to stay in float, if it has one.
    fn kind_of_result(&self, node: &Node, kinds: &[ValueKind], sink: Sink) -> (ValueKind, Option<Reason>) {
        let (graph, response) = (self.graph, node.op.info().response);
        let operands: Vec<Value> = float_operands(graph, node).collect();
        let first_of = |kind: ValueKind| operands.iter().copied().find(|operand| kinds[operand.index()] == kind);
        if is_layer(graph, node) && decide::table(graph, node).is_none() {
            return (ValueKind::Plain, None);
        }
        if first_of(ValueKind::Masked).is_some() || self.brings_mask(node, &operands, sink) {
            return (
                if response == Response::Saturates { ValueKind::Plain } else { ValueKind::Masked },
                Some(Reason::Mask),
            );
        }
        if response == Response::Spreads || first_of(ValueKind::Spectrum).is_some() {
            return (if is_logarithm(node) { ValueKind::Plain } else { ValueKind::Spectrum }, Some(Reason::Spectrum));
        }
        if response == Response::Rounds || widens_integers(graph, node) {
            return (ValueKind::Whole, None);
        }
        if first_of(ValueKind::Whole).is_some() {
            if only_picks(node) || operands.iter().all(|operand| kinds[operand.index()] == ValueKind::Whole) {
                return (ValueKind::Whole, Some(Reason::Index));
            }
            // A position plus an offset.
            if matches!(node.op, Op::Binary(BinaryOp::Add | BinaryOp::Sub)) {
                return (ValueKind::Plain, Some(Reason::Index));
            }
        }
        match first_of(ValueKind::Reciprocal) {
            _ if is_reciprocal(graph, node) => (ValueKind::Reciprocal, None),
            Some(factor) if only_picks(node) || matches!(node.op, Op::Binary(_)) => {
                // An open size counts as more than 1.
                let dims = |value: Value| sizes::dims_with(&graph.ty(value).shape, 2);
                let elements = |value: Value| dims(value).into_iter().fold(1, usize::saturating_mul);
                let is_applied = operands.iter().any(|&other| elements(other) > elements(factor));
                (if is_applied { ValueKind::Plain } else { ValueKind::Reciprocal }, Some(Reason::Singular))
            }
            _ => (ValueKind::Plain, None),
        }
    }

    /// Whether the node puts a mask into its result. The samples need not show it: they may all be of full length.
    fn brings_mask(&self, node: &Node, operands: &[Value], sink: Sink) -> bool {
        let is_raw = |operand: &Value| self.is_raw[operand.index()];
        let greatest = match node.op {
            // Padding for a maximum saturates, and does no harm.
            Op::Pad { .. } if sink == Sink::Saturating => 0.0,
            Op::Pad { value, .. } => value.0.abs(),
            _ => greatest_constant(self.graph, node).unwrap_or(0.0),
        };
        let is_sum = matches!(node.op, Op::Binary(BinaryOp::Add | BinaryOp::Sub));
        let is_gate = node.op == Op::Binary(BinaryOp::Mul) && operands.iter().all(is_raw);
        let may_mask = sink != Sink::Other && (is_sum || is_gate || only_picks(node));
        // The caller gives the mask, ready to be added.
        let adds_input = sink == Sink::Softmax && is_sum && operands.iter().any(is_raw) && !operands.iter().all(is_raw);
        greatest >= HUGE || (may_mask && greatest >= LARGE) || adds_input
    }
}

/// A cast of integers that may have more than 256 values.
fn widens_integers(graph: &Graph, node: &Node) -> bool {
    let is_wide = |from: DType| !from.is_float() && from.size() > 1;
    matches!(node.op, Op::Cast { .. }) && is_wide(graph.ty(node.inputs[0]).dtype)
}

fn is_reciprocal(graph: &Graph, node: &Node) -> bool {
    let constant = |position: usize| graph.constant(node.inputs[position]);
    match node.op {
        Op::Unary(UnaryOp::Rsqrt) => true,
        Op::Binary(BinaryOp::Div) => constant(0).is_some(),
        Op::Binary(BinaryOp::Pow) => constant(1).is_some_and(|power| power.to_f64().iter().any(|&power| power < 0.0)),
        _ => false,
    }
}

fn sinks(graph: &Graph) -> Vec<Sink> {
    use BinaryOp::{Add, Div, Mul, Sub};
    let mut sinks = vec![Sink::Other; graph.value_count()];
    for node in graph.nodes().iter().rev() {
        let (info, after) = (node.op.info(), sinks[node.result().index()]);
        let sink = match node.op {
            Op::Softmax { .. } | Op::LogSoftmax | Op::Unary(UnaryOp::Exp) => Sink::Softmax,
            _ if info.response == Response::Saturates || info.quant == QuantRule::PlainResult => Sink::Saturating,
            Op::Binary(Add | Sub | Mul | Div) | Op::Cast { .. } => after,
            _ if only_picks(node) => after,
            _ => Sink::Other,
        };
        decide::data_inputs(node).for_each(|input| sinks[input.index()] = sinks[input.index()].max(sink));
    }
    sinks
}
