//! Cuts steps into parts and orders them. Parts are ordinary steps on views, so no kernel knows of bands or threads.

mod bands;
mod open_bands;
mod part;
mod row_blocks;
mod tasks;
mod winograd;

use planish_kernel::{Control, Flow, Goal};

use crate::{Anchor, OUTPUT, Plan, Step, View};
use tasks::Sharing;

pub(crate) fn schedule(plan: &mut Plan, threads: usize) {
    if plan.cpu.target().goal == Goal::Memory {
        return;
    }
    let mut uses = vec![0; plan.buffers.len()];
    plan.steps.iter().flat_map(|step| &step.args).for_each(|arg| uses[arg.buffer.0] += 1);
    let sharing = Sharing::of(plan, threads);
    let (steps, flow) = plan.take_steps();
    plan.flow = schedule_flow(plan, &flow, &steps, &uses, sharing);
}

/// No step leaves its block.
fn schedule_flow(plan: &mut Plan, flow: &Flow<View>, steps: &[Step], uses: &[usize], sharing: Sharing) -> Flow<View> {
    let outer = plan.begin_subtree();
    for control in &flow.0 {
        let mut inner = |flow| schedule_flow(plan, flow, steps, uses, sharing);
        let scheduled = match *control {
            Control::Calls(ref block) => {
                schedule_run(plan, steps[block.clone()].iter().cloned(), uses, sharing);
                continue;
            }
            Control::Loop { ref condition, flag, ref body } => {
                Control::Loop { condition: inner(condition), flag, body: inner(body) }
            }
            Control::Branch { flag, ref then, ref otherwise } => {
                Control::Branch { flag, then: inner(then), otherwise: inner(otherwise) }
            }
            Control::Require { .. } => control.clone(),
        };
        plan.push_control(scheduled);
    }
    plan.end_subtree(outer)
}

fn schedule_run(plan: &mut Plan, steps: impl Iterator<Item = Step>, uses: &[usize], sharing: Sharing) {
    let mut chain: Vec<Step> = Vec::new();
    for step in steps {
        // A border is read by no earlier step, so it may go ahead of the chain, unless that tells it a size.
        let sets_a_symbol = |step: &Step| Some(step.args[OUTPUT].buffer) == plan.table.buffer;
        if matches!(step.spec.anchor, Anchor::Border(_)) && !chain.iter().any(sets_a_symbol) {
            tasks::emit(plan, &[step], sharing);
            continue;
        }
        if !chain.is_empty() && !bands::extends(plan, uses, &chain, &step) {
            tasks::emit(plan, &std::mem::take(&mut chain), sharing);
        }
        chain.push(step);
    }
    if !chain.is_empty() {
        tasks::emit(plan, &chain, sharing);
    }
}
