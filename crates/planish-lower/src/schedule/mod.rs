//! Cuts steps into parts and orders them. Parts are ordinary steps on views, so no kernel knows of bands or threads.

mod band_order;
mod bands;
mod memory;
mod open_bands;
mod part;
mod reach;
mod ring;
mod row_blocks;
mod tasks;
mod winograd;

use std::ops::Range;

use planish_kernel::{Control, Event, Flow, Goal};

use crate::{Anchor, OUTPUT, Plan, Step, View};
use tasks::Sharing;

pub(crate) fn schedule(plan: &mut Plan, threads: usize) {
    let goal = plan.cpu.target().goal;
    // The rows of a tensor whose size is open cannot be given their turns ahead.
    if goal == Goal::Memory && plan.table.buffer.is_some() {
        return;
    }
    let mut uses = vec![0; plan.buffers.len()];
    plan.steps.iter().flat_map(|step| &step.args).for_each(|arg| uses[arg.buffer.0] += 1);
    let sharing = Sharing::of(plan, threads);
    let (steps, flow) = plan.take_steps();
    plan.flow = match goal {
        Goal::Speed => {
            schedule_flow(plan, &flow, &|plan, run| schedule_run(plan, steps[run].iter().cloned(), &uses, sharing))
        }
        Goal::Memory => {
            let flag = |event| if let Event::Test(View { buffer, .. }) = event { Some(buffer) } else { None };
            let flags = flow.events().into_iter().filter_map(flag);
            flags.chain(plan.permanent_buffers()).for_each(|buffer| uses[buffer.0] += 1);
            schedule_flow(plan, &flow, &|plan, run| memory::schedule_run(plan, &steps[run], &uses))
        }
    };
}

/// `schedule_run` writes the steps that stand for a straight run. No step leaves its run.
fn schedule_flow(plan: &mut Plan, flow: &Flow<View>, schedule_run: &dyn Fn(&mut Plan, Range<usize>)) -> Flow<View> {
    let outer = plan.begin_subtree();
    for control in &flow.0 {
        let mut inner = |flow| schedule_flow(plan, flow, schedule_run);
        let scheduled = match *control {
            Control::Calls(ref run) => {
                schedule_run(plan, run.clone());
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
