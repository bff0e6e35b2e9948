//! Prepares for smoothing (SmoothQuant, Xiao et al. 2022) where a layer that reads or writes 8 bits meets a float op.
//!
//! One outlying channel can take all of a tensor's steps. Between two layers, equalisation mends that with factors that
//! fold into their weights. A float op cannot take a factor, so a multiplication by 1 goes on its side, as a border:
//!
//! ```text
//! dense(norm(x), w)  =>  dense(norm(x) * 1, w)  =>  dense(norm(x) * s, w / s)
//! ```
//!
//! Equalisation chooses `s`, and the optimizer removes the borders that stay 1.

use std::collections::HashMap;

use planish_ir::{BinaryOp, Graph, Node, Op, Tensor, UnaryOp, Value};

use crate::edit::{Editor, MeasuredGraph};
use crate::statistics::Facts;
use crate::weights::Filters;
use crate::{Decision, Result, exact};

/// Whether the node is a multiplication by a single 1.
pub fn is_border(graph: &Graph, node: &Node) -> bool {
    let is_one = |constant: &Tensor| *constant == Tensor::scalar(1f32);
    node.op == Op::Binary(BinaryOp::Mul) && graph.constant(node.inputs[1]).is_some_and(is_one)
}

pub fn insert(old: &MeasuredGraph) -> Result<MeasuredGraph> {
    let MeasuredGraph { graph, decisions, statistics } = old;
    let uses = graph.use_counts();
    let (mut is_made_in_float, mut float_reads) = (vec![false; graph.value_count()], vec![0; graph.value_count()]);
    for (node, &decision) in graph.nodes().iter().zip(decisions).rev() {
        let is_arithmetic = matches!(
            node.op,
            Op::Unary(_) | Op::Binary(_) | Op::Reduce { .. } | Op::LayerNorm { .. } | Op::RmsNorm { .. }
        );
        let result = node.result().index();
        // A group norm reads its input through a reshape.
        let hands_on = exact::only_picks(node) && float_reads[result] == uses[result];
        if decision == Decision::Keep && (is_arithmetic || hands_on) {
            is_made_in_float[result] = is_arithmetic;
            // All channels of a logit need the same range.
            let reads = usize::from(node.op != Op::Unary(UnaryOp::Logistic));
            node.inputs.iter().for_each(|input| float_reads[input.index()] += reads);
        }
    }
    let (mut editor, mut entries) = (Editor::new(old)?, HashMap::new());
    for (node, &decision) in graph.nodes().iter().zip(decisions) {
        if !matches!(decision, Decision::Int8 | Decision::Dynamic) || Filters::of(graph, node).is_none() {
            editor.copy(node, decision)?;
            continue;
        }
        let (mut inputs, x) = (editor.enter(node), node.inputs[0]);
        if let Some(&shared) = entries.get(&x) {
            inputs[0] = shared;
        } else if is_made_in_float[x.index()] {
            inputs[0] = border(&mut editor, inputs[0], statistics.facts(x))?;
            entries.insert(x, inputs[0]);
        }
        let facts = statistics.facts(node.result());
        let mut result = editor.add(node.op.clone(), &inputs, decision, facts.clone())?;
        if decision == Decision::Int8 && float_reads[node.result().index()] == uses[node.result().index()] {
            result = border(&mut editor, result, facts)?;
        }
        editor.replace(node.result(), result);
    }
    editor.finish()
}

fn border(editor: &mut Editor, x: Value, facts: &Facts) -> Result<Value> {
    let one = editor.add_constant(Tensor::scalar(1f32));
    editor.add(Op::Binary(BinaryOp::Mul), &[x, one], Decision::Keep, facts.clone())
}
