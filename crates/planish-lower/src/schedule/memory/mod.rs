//! Schedules a straight run of steps for the smallest workspace, as a microcontroller needs.
//!
//! 1. `totals` lets a sum over a whole picture take it a row at a time.
//! 2. `in_place` lets an elementwise step overwrite its operand.
//! 3. `order` orders the branches so that few large tensors are live at once.
//! 4. `cuts` picks the bands of each step, and `stages` the neighbours that [take turns](super::band_order).

mod cuts;
mod in_place;
mod order;
mod stages;
mod totals;

use std::collections::HashMap;

use crate::{BufferId, Plan, Step};
use stages::Stages;

/// `uses` counts each buffer's uses in the whole plan.
pub fn schedule_run(plan: &mut Plan, steps: &[Step], uses: &[usize]) {
    let mut own_uses: HashMap<BufferId, usize> = HashMap::new();
    steps.iter().flat_map(|step| &step.args).for_each(|arg| *own_uses.entry(arg.buffer).or_default() += 1);
    let mut steps: Vec<Step> = steps.iter().flat_map(|step| totals::split(plan, step)).collect();
    // What other runs use too must stay as it is, and takes its room whatever is chosen here.
    let is_local = |id: BufferId| plan.is_in_arena(id) && own_uses.get(&id) == uses.get(id.0);
    in_place::overwrite_operands(plan, &mut steps, &is_local);

    // The search for an order does not see rings, so the model's own order may still win.
    let mut orders = vec![(0..steps.len()).collect(), order::least_peak(plan, &steps, &is_local)];
    orders.dedup();
    let cuts = cuts::choose(plan, &steps);
    let schedules = orders.iter().map(|order| Stages::search(plan, &steps, &cuts, order, &is_local));
    schedules.min_by_key(Stages::peak).expect("there is an order").write(plan);
}
