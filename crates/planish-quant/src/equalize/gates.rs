//! Takes factors through SiLU and hard swish.
//!
//! Both are `x * gate(x)`. A factor on `x` comes out on the result if only the gate's operand is scaled back, which a
//! depthwise 1×1 layer does:
//!
//! ```text
//! silu(x) * s  =  (x * s) * logistic(conv(x * s, 1 / s))
//! ```
//!
//! The gate's operand has a narrow range whatever the channel's is, so rounding it costs little.

use planish_ir::{BinaryOp, Graph, Node, Op, Tensor, UnaryOp, Value, Window};

use crate::edit::Editor;
use crate::statistics::{Facts, Mean};
use crate::{Decision, Range, Result};

/// Beyond this, a sigmoid in steps of 1/256 is at its ends.
const LOGITS: Range = Range { min: -6.5, max: 6.5 };
const GATES: Range = Range { min: 0.0, max: 1.0 };

/// Whether the node is such an activation, of a sequence or an image.
pub fn can_take(graph: &Graph, node: &Node) -> bool {
    matches!(node.op, Op::Unary(UnaryOp::Silu | UnaryOp::HardSwish))
        && (3..=4).contains(&graph.ty(node.result()).rank())
}

/// Adds the activation of `node` for an `x` whose channels the `inverses` scale back. `facts` are of its result.
pub fn add(editor: &mut Editor, node: &Node, x: Value, inverses: &[f32], facts: Facts) -> Result<Value> {
    let (is_hard, rank) = (node.op == Op::Unary(UnaryOp::HardSwish), editor.ty(x).rank());
    let (slope, offset, range) = if is_hard { (1.0 / 6.0, 0.5f32, GATES) } else { (1.0, 0.0, LOGITS) };
    let dims = [vec![inverses.len()], vec![1; rank - 1]].concat();
    let weights = editor.add_constant(Tensor::new(dims, inverses.iter().map(|inverse| inverse * slope).collect()));
    let bias = editor.add_constant(Tensor::vector(vec![offset; inverses.len()]));
    let unscale = Op::Conv { window: Window::unit(rank - 2), groups: inverses.len(), input_zero_point: 0 };
    let operand = editor.add(unscale, &[x, weights, bias], Decision::Int8, Facts::pinned(range, Mean::default()))?;
    let squash = if is_hard { Op::clamp(GATES.min, GATES.max) } else { Op::Unary(UnaryOp::Logistic) };
    let gate = editor.add(squash, &[operand], Decision::Int8, Facts::pinned(GATES, Mean::default()))?;
    editor.add(Op::Binary(BinaryOp::Mul), &[x, gate], Decision::Int8, facts)
}
