//! Shares a step, or a chain of steps, among threads: fork-join parallelism over the result.
//!
//! Each task computes a range of one axis of the result, so tasks never write the same element. A sum is never cut, so no
//! result depends on the number of threads. Rows are the first choice: 56 rows for 4 threads are 14 each, and the next layer
//! finds most of its rows in the same core's cache. A layer with few pixels spends its time reading weights, so it is cut
//! along its channels, and each thread reads a quarter of them. A step that is too short to repay a thread stays whole.

use std::ops::Range;

use planish_ir::Size;
use planish_kernel::Control;

use super::part::{ROWS, fixed, part};
use super::{bands, open_bands, row_blocks, winograd};
use crate::cost::{Precision, Rates, Work};
use crate::plan::symbols::Assignments;
use crate::{Anchor, BufferId, Extent, Home, Plan, Spec, Step, WEIGHTS, typical_count};

/// A task of this many nanoseconds repays moving its data from one core's cache to another's.
const LARGE_TASK: usize = 31_000;
/// A task of this many repays waking a thread, when its data is in that thread's cache already.
const SMALL_TASK: usize = 300;
/// Steps of this many keep all threads busy between their meetings.
const STEADY_STEP: usize = 4_000;
/// In a shorter run, such steps gain too little to risk cores that share no cache.
const LONG_RUN: usize = 120_000;
/// With fewer pixels than this in each task, a layer waits for its weights, so threads had better share those out.
const LEAST_TASK_PIXELS: usize = 20;

/// How steps are shared in one plan.
#[derive(Clone, Copy)]
pub struct Sharing {
    threads: usize,
    least_time: usize,
}

impl Sharing {
    /// If the threads can stay busy for most of a run, even small steps are shared, so that each thread keeps its rows from
    /// layer to layer. To share only some would move the data back and forth.
    pub fn of(plan: &Plan, threads: usize) -> Sharing {
        let costs = || plan.steps.iter().map(|step| nanoseconds(plan, step));
        let total: usize = costs().sum();
        let is_mostly_in_steps_of = |least: usize| 2 * costs().filter(|&time| time >= least).sum::<usize>() > total;
        let shares_all = is_mostly_in_steps_of(if total >= LONG_RUN { STEADY_STEP } else { 2 * LARGE_TASK });
        Sharing { threads, least_time: if shares_all { SMALL_TASK } else { LARGE_TASK } }
    }
}

/// The steps of all tasks, which are repeated where the number of bands is open. Each turn then has a band of each task.
#[derive(Default)]
pub struct Stage {
    pub steps: Vec<Step>,
    /// The symbols that are worked out once, and those that are worked out on each turn.
    pub before: Assignments,
    pub each_turn: Assignments,
    /// The symbol that counts the turns, and how many there are.
    turns: Option<(Size, Size)>,
    /// Buffers that one turn leaves for the next.
    pub lasting: Vec<BufferId>,
}

impl Stage {
    /// Makes the stage a loop of at least `count` turns, and gives the number of the current one.
    pub fn turn_of(&mut self, plan: &mut Plan, count: Size) -> Size {
        let count = self.before.name(plan, "turns", count);
        let (turn, most) =
            self.turns.get_or_insert_with(|| (plan.new_symbol("turn", 0..=planish_ir::MAX_SIZE), Size::ZERO));
        *most = most.greater(count);
        turn.clone()
    }

    fn write(self, plan: &mut Plan, whole: &Step) {
        let Stage { steps, before, each_turn, turns, mut lasting } = self;
        plan.assign(&whole.name, before, &[]);
        lasting.push(whole.args[crate::OUTPUT].buffer);
        let repeated = turns.map(|(turn, count)| plan.begin_loop(&whole.name, &turn, &count, &lasting));
        plan.assign(&whole.name, each_turn, &[]);
        plan.steps.extend(steps);
        repeated.into_iter().for_each(|repeated| plan.end_loop(repeated));
    }
}

pub fn emit(plan: &mut Plan, chain: &[Step], Sharing { threads, least_time }: Sharing) {
    let last = &chain[chain.len() - 1];
    let winograd = winograd::choose(plan, last).filter(|_| chain.len() == 1);
    let (patch, pixels) = (winograd.as_ref().map(|method| method.size), last.spec.dims.iter().take(3).product());
    let tasks = threads.min(chain.iter().map(|step| nanoseconds(plan, step)).sum::<usize>() / least_time);
    let last = &if tasks > 1 && chain.len() == 1 && winograd.is_none() { with_one_column(last) } else { last.clone() };
    let cut = if chain.len() > 1 { Some((ROWS, 1)) } else { best_cut(plan, last, tasks, patch) };
    let (axis, ranges) = match cut {
        Some((axis, unit)) => (axis, shares(&last.spec.dims[axis], unit, tasks)),
        None => (0, Vec::new()),
    };
    let (mut of_shares, mut stage, mut for_small) = (Assignments::default(), Stage::default(), Stage::default());
    for task in 0..ranges.len().max(1) {
        let firsts = [stage.steps.len(), for_small.steps.len()];
        let range = ranges.get(task).map(|Range { start, end }| match ranges.len() {
            1 => start.clone()..end.clone(),
            _ => {
                let count = of_shares.name(plan, "share", end - start);
                let start = of_shares.name(plan, "start", start.clone());
                start.clone()..start + count
            }
        });
        match range {
            Some(rows) if chain.len() > 1 => match fixed(&rows) {
                Some(rows) if bands::has_fixed_rows(chain) => bands::emit(plan, chain, rows, &mut stage.steps),
                _ => open_bands::emit(plan, chain, rows, &mut stage),
            },
            _ => {
                let step = range.map_or_else(|| last.clone(), |range| part(plan, last, axis, range));
                match &winograd {
                    Some(method) => winograd::emit(plan, &step, method, &mut stage, &mut for_small),
                    None => stage.steps.extend(row_blocks::cut(plan, step)),
                }
            }
        }
        for step in stage.steps[firsts[0]..].iter_mut().chain(&mut for_small.steps[firsts[1]..]) {
            step.task = (ranges.len() > 1).then_some(task);
        }
    }
    plan.assign(&last.name, of_shares, &[]);
    let Some(enough) = winograd.and_then(|method| method.small_below) else { return stage.write(plan, last) };
    let flag = plan.flag_below(&last.name, &(Size::from(enough) - 1), &pixels);
    let [then, otherwise] = [stage, for_small].map(|stage| {
        let outer = plan.begin_subtree();
        stage.write(plan, last);
        plan.end_subtree(outer)
    });
    plan.push_control(Control::Branch { flag, then, otherwise });
}

/// The same step with its rows end to end, if they lie so, since pixels divide more evenly than rows.
fn with_one_column(step: &Step) -> Step {
    let mut step = step.clone();
    let Spec { dims, args, anchor, .. } = &mut step.spec;
    if let ([_, rows, columns, _], Anchor::Contraction(_)) = (&dims[..], anchor)
        && args.iter().all(|arg| columns * arg.strides[2] == arg.strides[ROWS].into())
    {
        (dims[ROWS], dims[2]) = (rows * columns, Size::ONE);
        args.iter_mut().for_each(|arg| arg.strides[ROWS] = arg.strides[2]);
    }
    step
}

/// A rough time, which only has to tell large steps from small ones.
fn nanoseconds(plan: &Plan, step: &Step) -> usize {
    let terms = step.spec.formula.terms.len() + if step.spec.anchor == Anchor::Elementwise { 2 } else { 4 };
    let (elements, macs) = (typical_count(&step.spec.dims), step.macs as f64);
    let rates = Rates::of_cpu(plan.cpu);
    let multiplying = match &step.spec.anchor {
        Anchor::Contraction(contraction) => macs / rates.speed(Precision::of_dtype(contraction.dtype)).products,
        Anchor::Attention(_) => return (1e3 * macs / rates.speed(Precision::F32).products) as usize,
        Anchor::BlockProduct(_) => macs / rates.speed(Precision::Int8).products,
        _ => macs / rates.speed(Precision::F32).taps,
    };
    let rest =
        Work { operations: (elements * terms) as f64, bytes: weight_bytes(plan, step) as f64, ..Work::default() };
    (1e3 * (multiplying + rates.time(&rest))) as usize
}

pub fn weight_bytes(plan: &Plan, step: &Step) -> usize {
    match step.args.get(WEIGHTS).map(|weights| &plan.buffer(weights.buffer).home) {
        Some(Home::Weights { filter, .. } | Home::Panels { filter, .. }) => filter.bytes().len(),
        Some(Home::Blocks { weights, .. }) => weights.steps.len(),
        _ => 0,
    }
}

/// The axis to cut, and the unit of its pieces. Rows keep a thread on the data that it wrote in the last layer; channels
/// spare it the other threads' weights.
fn best_cut(plan: &Plan, step: &Step, tasks: usize, patch: Option<usize>) -> Option<(usize, usize)> {
    let dims = &step.spec.dims;
    let last = dims.len().checked_sub(1).filter(|_| tasks > 1)?;
    let channels = match step.args.get(WEIGHTS).map(|weights| &plan.buffer(weights.buffer).home) {
        Some(Home::Panels { panels, .. }) => panels.panel_channels,
        _ => 16,
    };
    let unit = |axis: usize| if axis == last { channels } else { patch.filter(|_| axis > 0).unwrap_or(1) };
    // Channels serve a short call as well as a long one, which rows do not.
    let pixels =
        dims[..last].iter().map(|dim| dim.least().max(1)).product::<usize>() / patch.map_or(1, |size| size * size);
    let is_open = dims.iter().any(Size::is_open);
    // Block products serve language models, whose calls mostly have one row and find no weights in the cache.
    let may_be_cached = !matches!(step.spec.anchor, Anchor::BlockProduct(_));
    let least_weights = if is_open && may_be_cached { plan.cpu.target().cache_bytes / 2 } else { 0 };
    let is_weight_bound = weight_bytes(plan, step) > least_weights && pixels < LEAST_TASK_PIXELS * tasks;
    let order = is_weight_bound.then_some(last).into_iter().chain(0..=last).filter(|&axis| step.is_divisible(axis));
    // The largest share, in sixteenths of a fair one. Rows a little uneven still beat channels. The first of the best axes wins.
    let unfairness = |axis: usize| {
        let total = dims[axis].typical();
        (16 * tasks * shares(&total.into(), unit(axis), tasks)[0].end.most() / total).max(18)
    };
    order.min_by_key(|&axis| unfairness(axis)).map(|axis| (axis, unit(axis)))
}

/// At most `tasks` ranges of whole units that cover `0..total`, the largest first.
fn shares(total: &Size, unit: usize, tasks: usize) -> Vec<Range<Size>> {
    let units = total.ceil_div(unit);
    let tasks = tasks.clamp(1, units.most().max(1));
    let edge = |task: usize| {
        if task == tasks { total.clone() } else { ((&units * task).ceil_div(tasks) * unit).lesser(total) }
    };
    (0..tasks).map(|task| edge(task)..edge(task + 1)).collect()
}
