//! The part of a softmax's input that needs steps.
//!
//! A logit far below the greatest of its row has no effect, nor does it matter how far the greatest leads once that is
//! far. So the range may end a little below the lowest winner, and a little above the highest runner-up. A sure
//! classifier of two classes has logits of ±15, and needs ±7.

use planish_ir::{Graph, Node, Op, Value, numbered};

use crate::{Context, Decision, Error, Range, Result, Statistics};

/// A logit so far behind has a probability of under a quarter of a step of 1/256.
const LEAD: f32 = 7.0;

pub fn limit_ranges(
    graph: &Graph,
    decisions: &[Decision],
    statistics: &mut Statistics,
    context: &mut Context,
) -> Result<()> {
    let uses = graph.use_counts();
    let is_rounded = |(node, decision): &(&Node, &Decision)| {
        matches!(node.op, Op::Softmax { .. }) && **decision == Decision::Int8 && uses[node.inputs[0].index()] == 1
    };
    let softmaxes: Vec<&Node> = graph.nodes().iter().zip(decisions).filter(is_rounded).map(|(node, _)| node).collect();
    if softmaxes.is_empty() || !context.has_typical_samples() || !statistics.has_halves() {
        return Ok(());
    }
    let logits: Vec<Value> = softmaxes.iter().map(|node| node.inputs[0]).collect();
    let inputs = graph.inputs().iter().map(|port| (port.name.clone(), port.value));
    let part = graph.extract(graph.name(), inputs, graph.nodes(), numbered("logits.", &logits))?;
    let run = context.engine.compile(&part.finish()?.prune()?).map_err(Error::Caller)?;

    // Each starts as 0, which a range must hold anyway.
    let mut contests = vec![Range::ZERO; logits.len()];
    let mut most_classes = vec![1; logits.len()];
    let walked = context.samples.walk(&mut |sample| {
        for ((tensor, contest), most) in run(sample)?.iter().zip(&mut contests).zip(&mut most_classes) {
            let classes = tensor.dims().last().map_or(1, |&classes| classes.max(1));
            *most = classes.max(*most);
            for [winner, runner_up] in tensor.values().chunks(classes).map(best_two) {
                *contest = Range { min: contest.min.min(winner), max: contest.max.max(runner_up) };
            }
        }
        Ok(())
    });
    walked.map_err(Error::from_walk)?;

    for ((softmax, contest), classes) in softmaxes.into_iter().zip(contests).zip(most_classes) {
        let Op::Softmax { beta } = softmax.op else { continue };
        // All that are clipped at the bottom count together.
        let lead_over_all = LEAD + (classes as f32 / 2.0).ln().max(0.0);
        let limits = Range { min: contest.min - lead_over_all / beta.0, max: contest.max + LEAD / beta.0 };
        let reshaped_from = |&value: &Value| {
            let reshape = graph.producer(value).filter(|maker| matches!(maker.op, Op::Reshape { .. }))?;
            Some(reshape.inputs[0]).filter(|x| uses[x.index()] == 1)
        };
        std::iter::successors(Some(softmax.inputs[0]), reshaped_from)
            .for_each(|value| statistics.set_limits(value, limits));
    }
    Ok(())
}

fn best_two(row: &[f32]) -> [f32; 2] {
    row.iter().fold([f32::NEG_INFINITY; 2], |[first, second], &logit| [first.max(logit), second.max(first.min(logit))])
}
