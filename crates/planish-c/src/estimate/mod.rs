//! Estimates the instructions that each layer takes, as GCC builds it with `-O2`.
//!
//! The figures were read off the code of each core, and checked against counts under QEMU. The estimate also decides which
//! sizes of a routine are worth a function of their own: those that save a large enough share of the run for their bytes.

mod kernels;
mod routines;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use planish_ir::{CompareOp, Op};
use planish_kernel::{Control, Flow, Program};
use planish_lower::{Plan, Term, View};

use crate::layers::Layers;
use crate::routines::{Function, Kind};

/// This many bytes of code must save a hundredth of the run. So all such functions together stay within a few kilobytes.
const BYTES_FOR_A_PERCENT: f64 = 500.0;

pub struct Estimate {
    /// For each layer. They mean nothing where sizes are open.
    pub instructions: Vec<f64>,
    /// The instances for one size that pay for their code.
    pub sized: BTreeSet<Function>,
}

/// What an instance of a routine for one size would cost and gain.
struct Offer {
    bytes: f64,
    /// Each layer that would call it, with the instructions that it saves there.
    savings: Vec<(usize, f64)>,
}

pub fn estimate(plan: &Plan, program: &Program, layers: &Layers) -> Estimate {
    let (mut repeats, mut of_kernels) = (vec![1.0; plan.steps.len()], HashMap::new());
    count_repeats(plan, &plan.flow, 1.0, &mut repeats);
    let mut instructions = Vec::new();
    let mut offers: BTreeMap<&Function, Offer> = BTreeMap::new();
    for (id, layer) in layers.all.iter().enumerate() {
        let once = match &layer.routine {
            Some(routine) => routines::instructions(plan.cpu, routine, &layer.whole.spec),
            None => {
                let of_step = |&step: &usize| {
                    let (kernel, spec) = (program.calls[step].kernel, &plan.steps[step].spec);
                    *of_kernels
                        .entry(kernel)
                        .or_insert_with(|| kernels::instructions(plan.cpu, &program.kernels[kernel], spec))
                };
                layer.steps.iter().map(of_step).sum()
            }
        };
        let repeats = repeats[layer.steps[0]];
        instructions.push(once * repeats);
        if let Some(Kind::Filters(counts)) = layer.routine.as_ref().map(|routine| &routine.kind) {
            for (function, bytes, saved) in routines::savings(plan.cpu, counts) {
                offers
                    .entry(function)
                    .or_insert(Offer { bytes, savings: Vec::new() })
                    .savings
                    .push((id, saved * repeats));
            }
        }
    }
    let percent = instructions.iter().sum::<f64>() / 100.0;
    offers.retain(|_, Offer { bytes, savings }| {
        savings.iter().map(|saving| saving.1).sum::<f64>() >= percent * *bytes / BYTES_FOR_A_PERCENT
    });
    offers.values().flat_map(|offer| &offer.savings).for_each(|&(id, saved)| instructions[id] -= saved);
    Estimate { instructions, sized: offers.into_keys().cloned().collect() }
}

/// How often each step runs. Both sides of a branch count, and a loop that does not count up to a constant counts once.
fn count_repeats(plan: &Plan, flow: &Flow<View>, times: f64, repeats: &mut [f64]) {
    for control in &flow.0 {
        match control {
            Control::Calls(steps) => repeats[steps.clone()].fill(times),
            Control::Loop { condition, body, .. } => {
                let turns = times * turns(plan, condition).unwrap_or(1.0);
                [condition, body].into_iter().for_each(|part| count_repeats(plan, part, turns, repeats));
            }
            Control::Branch { then, otherwise, .. } => {
                [then, otherwise].into_iter().for_each(|part| count_repeats(plan, part, times, repeats));
            }
            Control::Require { .. } => {}
        }
    }
}

fn turns(plan: &Plan, condition: &Flow<View>) -> Option<f64> {
    let [Control::Calls(steps)] = &condition.0[..] else { return None };
    match plan.steps[steps.end - 1].spec.formula.terms[..] {
        [(Term::Arg(_), _), (Term::Integer(end @ 1..), _), (Term::Apply(Op::Compare(CompareOp::Less), _), _)] => {
            Some(end as f64)
        }
        _ => None,
    }
}
