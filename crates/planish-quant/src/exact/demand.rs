//! Backwards: an op that magnifies errors demands exact inputs, and what computes those demands the same of its own.

use planish_ir::{BinaryOp, Graph, Node, Op, QuantRule, Response, UnaryOp, Value};

use super::{Analysis, Reason, float_operands, is_layer, only_picks};

#[derive(Clone, Copy)]
pub struct ExactnessDemand {
    pub reason: Reason,
    pub reach: Reach,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// Back to the nearest layers, which are rounded all the same.
    ToLayers,
    /// The value must be exact even if a layer computes it, as the mel filters before a logarithm do.
    IntoLayer,
}

impl Analysis<'_> {
    pub(super) fn demand(&mut self, value: Value, reason: Reason, reach: Reach) {
        // An accelerator may overrule `Compared`, so any other reason replaces it.
        let strength = |demand: ExactnessDemand| (demand.reach, demand.reason != Reason::Compared);
        let (known, new) = (&mut self.demands[value.index()], ExactnessDemand { reason, reach });
        if known.is_none_or(|known| strength(known) < strength(new)) {
            *known = Some(new);
        }
    }

    pub(super) fn spread_demands(&mut self) {
        let graph = self.graph;
        let mut is_rounded_anyway = vec![false; graph.value_count()];
        for (position, node) in graph.nodes().iter().enumerate().rev() {
            // What the caller gives to a mask must stay 0 or 1 until it is multiplied by something huge.
            if self.reasons[position] == Some(Reason::Mask) {
                let raw: Vec<_> = float_operands(graph, node).filter(|operand| self.is_raw[operand.index()]).collect();
                raw.into_iter().for_each(|operand| self.demand(operand, Reason::Mask, Reach::ToLayers));
            }
            self.demand_by_response(position, node);
            let result = node.result().index();
            match self.demands[result].filter(|demand| self.reaches(demand.reach, node, is_rounded_anyway[result])) {
                Some(ExactnessDemand { reason, reach }) => {
                    self.keep(position, reason);
                    let reach = if is_guard(graph, node) { reach } else { Reach::ToLayers };
                    float_operands(graph, node).for_each(|operand| self.demand(operand, reason, reach));
                }
                None if is_layer(graph, node) => {
                    node.inputs.iter().for_each(|input| is_rounded_anyway[input.index()] = true);
                }
                None => {}
            }
        }
    }

    fn demand_by_response(&mut self, position: usize, node: &Node) {
        let (graph, info) = (self.graph, node.op.info());
        let operands: Vec<Value> = float_operands(graph, node).collect();
        let operand = |at: usize| node.inputs.get(at).copied().filter(|input| operands.contains(input));
        match info.response {
            Response::Smooth | Response::Saturates => {}
            Response::Compounds => self.keep(position, Reason::Product),
            Response::Spreads => operands.iter().for_each(|&x| self.demand(x, Reason::Spectrum, Reach::ToLayers)),
            Response::Masked(at) => {
                operand(at).into_iter().for_each(|mask| self.demand(mask, Reason::Mask, Reach::ToLayers));
            }
            Response::Singular(_) if is_polynomial(graph, node) => self.keep(position, Reason::Product),
            Response::Singular(at) => {
                self.keep(position, Reason::Singular);
                operand(at).into_iter().for_each(|x| self.demand(x, Reason::Singular, Reach::IntoLayer));
            }
            Response::Rounds | Response::Jumps => {
                let compares = info.quant == QuantRule::PlainResult;
                let reason = if compares { Reason::Compared } else { Reason::Index };
                // The order within one tensor is the same in its integers.
                if !compares || node.inputs.len() > 1 {
                    self.keep(position, reason);
                }
                operands.iter().for_each(|&x| self.demand(x, reason, Reach::ToLayers));
            }
        }
    }

    /// Whether a demand for a node's result holds for the node. `is_rounded_anyway` says that an integer layer reads it.
    fn reaches(&self, reach: Reach, node: &Node, is_rounded_anyway: bool) -> bool {
        if reach == Reach::IntoLayer {
            true
        } else if is_layer(self.graph, node) {
            let mut operands = float_operands(self.graph, node).peekable();
            operands.peek().is_some() && operands.all(|operand| self.is_whole[operand.index()])
        } else {
            // Without this end, one comparison would pull every residual sum before it into float.
            !is_rounded_anyway || crate::decide::data_inputs(node).any(|input| self.is_raw[input.index()])
        }
    }
}

/// Whether a node only moves its input, or keeps it from a pole, as `x + 1e-7` and `max(x, 1e-7)` do.
fn is_guard(graph: &Graph, node: &Node) -> bool {
    match node.op {
        Op::Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul) => float_operands(graph, node).count() == 1,
        Op::Unary(UnaryOp::Neg) => true,
        _ => only_picks(node) && node.op.info().response == Response::Smooth,
    }
}

/// A power of 1 or more has no pole.
fn is_polynomial(graph: &Graph, node: &Node) -> bool {
    let powers = (node.op == Op::Binary(BinaryOp::Pow)).then(|| graph.constant(node.inputs[1])).flatten();
    powers.is_some_and(|powers| powers.to_f64().iter().all(|&power| power >= 1.0 && power.fract() == 0.0))
}
