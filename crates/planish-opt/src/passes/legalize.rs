//! Expands the composite ops that the planner has no kernel for.

use planish_ir::{BinaryOp, DType, Dim, Graph, Node, Op, Result};

use super::Options;
use crate::legalize::{Action, Destination, Visit, legalize};

pub(super) fn run(graph: &Graph, _: &Options) -> Result<Graph> {
    legalize(graph, &NativeCode)
}

/// The planner and its kernels, as a destination.
pub struct NativeCode;

impl Destination for NativeCode {
    fn action(&self, visit: &mut Visit) -> Result<Action> {
        let &mut Visit { graph, node, .. } = visit;
        if !(node.op.has_kernel() && suits_kernel(graph, node)) {
            return Ok(Action::Expand);
        }
        if !matches!(node.op, Op::LayerNorm { .. } | Op::RmsNorm { .. }) || node.inputs.len() == 1 {
            return Ok(Action::Keep);
        }
        // A norm's scale and bias are fused with it again, as any elementwise ops are.
        let mut result = visit.builder.push(node.op.clone(), &visit.inputs[..1])?;
        for (op, &operand) in [BinaryOp::Mul, BinaryOp::Add].into_iter().zip(&visit.inputs[1..]) {
            result = visit.builder.push(Op::Binary(op), &[result, operand])?;
        }
        Ok(Action::Replace(vec![result]))
    }

    /// Every pass runs on bodies too. A new loop waits for this one's second run, when its weights have moved into it.
    fn legalize_body(&self, body: &Graph) -> Result<Graph> {
        Ok(body.clone())
    }
}

/// Whether the kernel of an op takes these operands, and is then faster than the op's expansion.
fn suits_kernel(graph: &Graph, node: &Node) -> bool {
    /// In a shorter row, a norm would mostly wait for its own sums.
    const LEAST_NORM_WIDTH: usize = 32;
    match node.op {
        // It is written for the widths of its keys and values, and needs at least one key.
        Op::Attention { .. } => node.inputs[..3].iter().all(|&operand| match graph.ty(operand).shape[..] {
            [.., ref rows, Dim::Fixed(1..)] => *rows != Dim::Fixed(0),
            _ => false,
        }),
        Op::LayerNorm { .. } | Op::RmsNorm { .. } => {
            let x = graph.ty(node.inputs[0]);
            let moves_rows =
                |source: &Node| matches!(&source.op, Op::Transpose { perm } if perm.last() != Some(&(x.rank() - 1)));
            let is_wide = x.shape.last().and_then(Dim::fixed) >= Some(LEAST_NORM_WIDTH);
            let is_float = node.inputs.iter().chain(&node.results).all(|&value| graph.ty(value).dtype == DType::F32);
            is_float && is_wide && !graph.producer(node.inputs[0]).is_some_and(moves_rows)
        }
        _ => true,
    }
}
