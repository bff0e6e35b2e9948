//! Channel equalisation: a layer makes its small channels larger, and the layers that read them undo that.
//!
//! ```text
//! conv(relu(conv(x, a)), b)  =>  conv(relu(conv(x, a * s)), b / s)
//! ```
//!
//! Small channels then get more of the steps that all share (Nagel et al. 2019). `ties` finds the channels that must
//! have the same factor, `factors` chooses it, and `gates` takes it through the activations that do not commute with it.

mod factors;
mod gates;
mod ties;

use planish_ir::Tensor;
use rayon::prelude::*;

use crate::clipping::clipping_costs;
use crate::edit::{Editor, MeasuredGraph};
use crate::weights::{self, Filters};
use crate::{Decision, Result};
use factors::TieNoise;
use ties::FactorRole;

/// Factors that need a gate, and so a further op, must remove at least this share of the model's noise.
const WORTH_A_GATE: f64 = 0.002;

pub fn equalize(old: MeasuredGraph) -> Result<MeasuredGraph> {
    if !old.statistics.has_halves() {
        return Ok(old);
    }
    let (graph, costs) = (&old.graph, clipping_costs(&old.graph));
    let mut is_int8 = vec![false; graph.value_count()];
    for (node, decision) in graph.nodes().iter().zip(&old.decisions) {
        match decision {
            Decision::Int8 => node.inputs.iter().chain(&node.results).for_each(|value| is_int8[value.index()] = true),
            Decision::Dynamic => is_int8[node.inputs[0].index()] = true,
            _ => {}
        }
    }
    let ties = ties::find(graph, &old.decisions);
    let choices: Vec<_> = ties.par_iter().map(|tie| TieNoise::new(tie, &old, &is_int8, &costs).choose()).collect();

    let total_noise: f64 = choices.iter().map(|choice| choice.noise_after).sum();
    let mut factors = vec![vec![]; graph.value_count()];
    for (tie, choice) in ties.iter().zip(choices) {
        let least_gain = if tie.needs_gate { WORTH_A_GATE * total_noise } else { 0.0 };
        if choice.noise_before - choice.noise_after > least_gain {
            for (value, slots) in &tie.members {
                factors[value.index()] = slots.iter().map(|&slot| choice.factors[slot]).collect();
            }
        }
    }
    apply(&old, &factors)
}

/// `factors` has an entry for each value, which is empty if the value stays as it is.
fn apply(old: &MeasuredGraph, factors: &[Vec<f32>]) -> Result<MeasuredGraph> {
    let (graph, mut editor) = (&old.graph, Editor::new(old)?);
    for (node, &decision) in graph.nodes().iter().zip(&old.decisions) {
        let before = node.inputs.first().map_or(&[][..], |x| &factors[x.index()]);
        let after = &factors[node.result().index()];
        let role = (!before.is_empty() || !after.is_empty()).then(|| ties::role(graph, node, decision));
        if !matches!(role, Some(FactorRole::Absorbs | FactorRole::Gated)) {
            editor.copy_scaled(node, decision, after)?;
            continue;
        }
        editor.stand_for(node);
        let (x, facts) = (editor.get(node.inputs[0]), old.statistics.facts(node.result()).clone().scaled(after));
        let inverses: Vec<f32> = before.iter().map(|factor| factor.recip()).collect();
        let result = if matches!(role, Some(FactorRole::Gated)) {
            gates::add(&mut editor, node, x, &inverses, facts)?
        } else {
            let constants = match Filters::of(graph, node) {
                Some(_) => weights::rescaled(graph, node, &inverses, after),
                None => vec![border_factors(&inverses, after)],
            };
            let constants = constants.into_iter().map(|constant| editor.add_constant(constant));
            let inputs: Vec<_> = [x].into_iter().chain(constants).collect();
            editor.add(node.op.clone(), &inputs, decision, facts)?
        };
        editor.replace(node.result(), result);
    }
    editor.finish()
}

/// The product of two lists of factors, of which either may be empty.
fn border_factors(first: &[f32], second: &[f32]) -> Tensor {
    let at = |factors: &[f32], channel: usize| factors.get(channel).copied().unwrap_or(1.0);
    Tensor::vector((0..first.len().max(second.len())).map(|channel| at(first, channel) * at(second, channel)).collect())
}
