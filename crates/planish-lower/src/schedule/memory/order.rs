//! Orders the branches of a model so that few large tensors are live at once.
//!
//! This is a *beam search*: of all orders of the first `n` steps, only the few with the lowest peak are taken further.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::{BufferId, OUTPUT, Plan, Step};

/// How many partial orders the search keeps at each length. It is exact for models with few branches.
const BEAM: usize = 32;

#[derive(Clone)]
struct Prefix {
    order: Vec<u32>,
    is_done: Vec<bool>,
    /// The steps that could come next.
    ready: BTreeSet<usize>,
    /// Bytes in the workspace after the last step, and the most at any time.
    live: usize,
    peak: usize,
}

pub fn least_peak(plan: &Plan, steps: &[Step], is_local: &dyn Fn(BufferId) -> bool) -> Vec<usize> {
    let mut users: HashMap<BufferId, Vec<usize>> = HashMap::new();
    let [mut before, mut after] = [0; 2].map(|_| vec![BTreeSet::new(); steps.len()]);
    let buffers_of =
        |step: &Step| step.args.iter().map(|arg| arg.buffer.0).collect::<BTreeSet<_>>().into_iter().map(BufferId);
    for (index, step) in steps.iter().enumerate() {
        for buffer in buffers_of(step) {
            let (users, writes) =
                (users.entry(buffer).or_default(), |user: usize| steps[user].args[OUTPUT].buffer == buffer);
            for &earlier in users.iter().filter(|&&earlier| writes(earlier) || writes(index)) {
                before[index].insert(earlier);
                after[earlier].insert(index);
            }
            users.push(index);
        }
    }
    let tensor = |buffer: BufferId| (plan.buffer(buffer).bytes, &users[&buffer][..]);
    let tensors: Vec<Vec<_>> =
        steps.iter().map(|step| buffers_of(step).filter(|&id| is_local(id)).map(tensor).collect()).collect();

    // The peak and the live bytes, if this step came next.
    let outcome = |prefix: &Prefix, step: usize| {
        let bytes_where_others = |have_run: bool| -> usize {
            let is_so = |users: &[usize]| users.iter().all(|&user| user == step || prefix.is_done[user] == have_run);
            tensors[step].iter().filter(|(_, users)| is_so(users)).map(|(bytes, _)| bytes).sum()
        };
        let during = prefix.live + bytes_where_others(false);
        (prefix.peak.max(during), during - bytes_where_others(true))
    };
    let extended = |prefix: &Prefix, step: usize, (peak, live): (usize, usize)| {
        let mut next = Prefix { live, peak, ..prefix.clone() };
        next.order.push(step as u32);
        next.is_done[step] = true;
        next.ready.remove(&step);
        next.ready
            .extend(after[step].iter().filter(|&&later| before[later].iter().all(|&earlier| next.is_done[earlier])));
        next
    };
    let ready = (0..steps.len()).filter(|&step| before[step].is_empty()).collect();
    let mut beam = vec![Prefix { order: Vec::new(), is_done: vec![false; steps.len()], ready, live: 0, peak: 0 }];
    for _ in steps {
        let choices = beam.iter().flat_map(|prefix| prefix.ready.iter().take(BEAM).map(move |&step| (prefix, step)));
        let mut choices: Vec<_> = choices.map(|(prefix, step)| (outcome(prefix, step), prefix, step)).collect();
        choices.sort_by_key(|choice| choice.0);
        // What is ready tells what has run.
        let mut seen = HashSet::new();
        let longer = choices.into_iter().map(|(outcome, prefix, step)| extended(prefix, step, outcome));
        beam = longer.filter(|prefix| seen.insert(prefix.ready.clone())).take(BEAM).collect();
    }
    beam[0].order.iter().map(|&step| step as usize).collect()
}
