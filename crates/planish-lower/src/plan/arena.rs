//! Gives each temporary buffer its place in the workspace, and checks the result.
//!
//! Most tensors are needed for only a few steps, so those that are never live together can share memory. The best packing is
//! NP-hard to find. This is the usual heuristic, *greedy by size*: the largest buffer goes first, and each takes the lowest
//! gap among those that are live with it.
//!
//! ```text
//! buffer  bytes  live in steps  offset
//! a       300    0..=1          0
//! b       200    1..=2          300     after a, which step 1 reads while it writes b
//! c       100    2..=3          0       a is dead by then
//! ```
//!
//! A buffer that a loop reads, and that was written before it, stays live to the loop's end. Where memory is scarce, a ring
//! that is empty between two bands lends its bytes to others meanwhile, and so does scratch.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use planish_kernel::{Event, Goal, continues_stage};

use crate::{BufferId, Home, Plan, View};

/// The stretches of time in which a buffer holds something that is still needed.
type Life = Vec<RangeInclusive<usize>>;

/// An offset for each buffer of so many bytes, and the size of the whole. The largest go first, each into the lowest gap
/// that fits.
fn place(buffers: &[(usize, &Life)], alignment: usize) -> (Vec<usize>, usize) {
    let mut order: Vec<usize> = (0..buffers.len()).collect();
    order.sort_by_key(|&index| std::cmp::Reverse(buffers[index].0));
    let step_count = buffers.iter().flat_map(|(_, life)| *life).map(|steps| steps.end() + 1).max().unwrap_or(0);
    let mut taken: Vec<Vec<(usize, usize)>> = vec![Vec::new(); step_count];
    let (mut offsets, mut total) = (vec![0; buffers.len()], 0);
    for index in order {
        let (bytes, life) = buffers[index];
        let steps = || life.iter().cloned().flatten();
        let mut others: Vec<_> = steps().flat_map(|step| &taken[step]).copied().collect();
        others.sort_unstable();
        let mut offset = 0;
        for (start, end) in others {
            if offset + bytes <= start {
                break;
            }
            offset = offset.max(end.next_multiple_of(alignment));
        }
        steps().for_each(|step| taken[step].push((offset, offset + bytes)));
        (offsets[index], total) = (offset, total.max(offset + bytes));
    }
    (offsets, total.next_multiple_of(alignment))
}

/// The life of a ring, from when each part of its tensor is touched. It pauses where no later span meets an earlier one.
pub(crate) fn life_of_ring(spans: &[(usize, Range<usize>)]) -> Life {
    let mut lowest_later = vec![usize::MAX; spans.len() + 1];
    for (index, (_, span)) in spans.iter().enumerate().rev() {
        lowest_later[index] = span.start.min(lowest_later[index + 1]);
    }
    let (mut life, mut head): (Life, _) = (Vec::new(), 0);
    for ((time, span), lowest) in spans.iter().zip(lowest_later) {
        match life.last_mut() {
            Some(last) if lowest < head => *last = *last.start()..=*time,
            _ => life.push(*time..=*time),
        }
        head = span.end.max(head);
    }
    life
}

/// The buffers that are read or written at one point in time.
pub(super) fn touched(plan: &Plan, event: &Event<View>) -> Vec<BufferId> {
    match event {
        Event::Calls(stage) => {
            plan.steps[stage.clone()].iter().flat_map(|step| &step.args).map(|arg| arg.buffer).collect()
        }
        Event::Test(flag) => vec![flag.buffer],
        Event::LoopStart | Event::LoopEnd => Vec::new(),
    }
}

/// The events of the flow, with one for each stage: a step, or the tasks that may be under way together.
pub(super) fn events(plan: &Plan) -> Vec<Event<View>> {
    let mut events = Vec::new();
    for event in plan.flow.events() {
        let Event::Calls(steps) = event else {
            events.push(event);
            continue;
        };
        let mut start = steps.start;
        for stage in plan.steps[steps].chunk_by(|step, next| continues_stage(step.task, next.task)) {
            events.push(Event::Calls(start..start + stage.len()));
            start += stage.len();
        }
    }
    events
}

/// When the loop began that ends at `time`, if one does.
pub(super) fn loop_start(events: &[Event<View>], time: usize) -> Option<usize> {
    let Event::LoopEnd = events[time] else { return None };
    let mut depth = 0;
    events[..=time].iter().rposition(|event| {
        depth += i32::from(matches!(event, Event::LoopEnd)) - i32::from(matches!(event, Event::LoopStart));
        depth == 0
    })
}

/// The life of each buffer that is not permanent, by its number.
fn lives(plan: &Plan, events: &[Event<View>]) -> BTreeMap<usize, Life> {
    let mut lives: BTreeMap<usize, RangeInclusive<usize>> = BTreeMap::new();
    for (time, event) in events.iter().enumerate() {
        for buffer in touched(plan, event).into_iter().filter(|&buffer| plan.is_in_arena(buffer)) {
            lives.entry(buffer.0).and_modify(|life| *life = *life.start()..=time).or_insert(time..=time);
        }
        // What a loop found in place must last for its next turn.
        if let Some(start) = loop_start(events, time) {
            let is_found = |life: &&mut RangeInclusive<usize>| *life.start() < start && start < *life.end();
            lives.values_mut().filter(is_found).for_each(|life| *life = *life.start()..=time);
        }
    }
    plan.permanent_buffers().iter().for_each(|buffer| _ = lives.remove(&buffer.0));
    let mut lives: BTreeMap<usize, Life> = lives.into_iter().map(|(id, life)| (id, vec![life])).collect();
    if plan.cpu.target().goal == Goal::Memory {
        lives.extend(lives_with_pauses(plan, events));
    }
    lives
}

/// Those of rings and of scratch.
fn lives_with_pauses(plan: &Plan, events: &[Event<View>]) -> BTreeMap<usize, Life> {
    let (mut scratch, mut rings) = (BTreeMap::<usize, Life>::new(), BTreeMap::<usize, Vec<_>>::new());
    for (time, step) in timed_steps(events).map(|(time, index)| (time, &plan.steps[index])) {
        if let Some(arg) = step.spec.scratch() {
            scratch.entry(step.args[arg].buffer.0).or_default().push(time..=time);
        }
        for (arg, span) in step.ring_spans() {
            rings.entry(step.args[*arg].buffer.0).or_default().push((time, span.clone()));
        }
    }
    rings.into_iter().map(|(id, spans)| (id, life_of_ring(&spans))).chain(scratch).collect()
}

/// The time and the index of each step.
fn timed_steps(events: &[Event<View>]) -> impl Iterator<Item = (usize, usize)> {
    let steps = |event: &Event<View>| if let Event::Calls(steps) = event { steps.clone() } else { 0..0 };
    events.iter().enumerate().flat_map(move |(time, event)| steps(event).map(move |index| (time, index)))
}

pub(crate) fn lay_out(plan: &mut Plan) {
    let lives = lives(plan, &events(plan));
    // A vector that straddles two cache lines costs two accesses.
    let alignment = plan.cpu.target().alignment;
    let mut state_bytes = 0;
    for buffer in plan.permanent_buffers() {
        plan.buffers[buffer.0].home = Home::Arena { offset: state_bytes };
        state_bytes += plan.buffers[buffer.0].bytes.next_multiple_of(alignment);
    }
    let buffers: Vec<_> = lives.iter().map(|(&id, life)| (plan.buffers[id].bytes, life)).collect();
    let (offsets, total) = place(&buffers, alignment);
    for (&id, offset) in lives.keys().zip(offsets) {
        plan.buffers[id].home = Home::Arena { offset: state_bytes + offset };
    }
    plan.workspace_bytes = state_bytes + total;
}

/// What the workspace holds, gaps aside.
pub struct Usage {
    /// The bytes that are live during each step.
    pub of_steps: Vec<usize>,
    /// The bytes of each buffer at the fullest step, with the name of the layer that first writes it.
    pub fullest: Vec<(Arc<str>, usize)>,
}

pub fn usage(plan: &Plan) -> Usage {
    let events = events(plan);
    let lives = lives(plan, &events);
    let permanent: usize = plan.permanent_buffers().iter().map(|&id| plan.buffer(id).bytes).sum();
    let mut live_bytes = vec![permanent; events.len()];
    for (&id, life) in &lives {
        life.iter().cloned().flatten().for_each(|time| live_bytes[time] += plan.buffers[id].bytes);
    }
    let mut writers = BTreeMap::new();
    for step in &plan.steps {
        step.spec.written().for_each(|arg| _ = writers.entry(step.args[arg].buffer.0).or_insert(&step.name));
    }
    let peak = (0..events.len()).max_by_key(|&time| live_bytes[time]).unwrap_or(0);
    let live = lives.iter().filter(|(_, life)| life.iter().any(|steps| steps.contains(&peak)));
    let held = live.filter_map(|(id, _)| Some((Arc::clone(writers.get(id)?), plan.buffers[*id].bytes)));
    Usage {
        of_steps: timed_steps(&events).map(|(time, _)| live_bytes[time]).collect(),
        fullest: held.chain([("state".into(), permanent)]).collect(),
    }
}
