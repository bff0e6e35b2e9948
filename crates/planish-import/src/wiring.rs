//! Which of a file's nodes reads what another writes, whatever the ops are.
//!
//! That is enough to sort the nodes, to find those that a part of the model needs, and to tell where a model can be cut
//! so that its unsupported nodes fall away.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

/// The tensors of one node. `T` is what the format calls a tensor by.
pub struct Step<T> {
    pub reads: Vec<T>,
    pub writes: Vec<T>,
}

pub struct Wiring<T> {
    steps: Vec<Step<T>>,
    writers: HashMap<T, usize>,
}

impl<T: Copy + Eq + Hash> Wiring<T> {
    pub fn new(steps: Vec<Step<T>>) -> Self {
        let written =
            steps.iter().enumerate().rev().flat_map(|(at, step)| step.writes.iter().map(move |&own| (own, at)));
        Self { writers: written.collect(), steps }
    }

    pub fn writer(&self, tensor: T) -> Option<usize> {
        self.writers.get(&tensor).copied()
    }

    /// These steps and all that they need, each after those that it reads. Nothing is needed for a tensor that is `fed`.
    /// Steps that are in order stay so. A cycle is broken anywhere, and the reader then misses a tensor.
    pub fn order(&self, roots: impl IntoIterator<Item = usize>, fed: &[T]) -> Vec<usize> {
        let (mut order, mut is_seen) = (Vec::new(), vec![false; self.steps.len()]);
        // With `true`, a step's inputs have been seen to.
        let mut stack: Vec<_> = roots.into_iter().map(|root| (root, false)).collect();
        stack.reverse();
        while let Some((step, is_ready)) = stack.pop() {
            if is_ready {
                order.push(step);
            } else if !std::mem::replace(&mut is_seen[step], true) {
                stack.push((step, true));
                let needed = self.steps[step].reads.iter().rev().filter(|tensor| !fed.contains(tensor));
                stack.extend(needed.filter_map(|&tensor| Some((self.writer(tensor)?, false))));
            }
        }
        order
    }

    /// Where to cut so that no unsupported step is left: the tensors to fetch before them, and those to feed after them.
    pub fn around(&self, is_supported: impl Fn(usize) -> bool, inputs: &[T], outputs: &[T]) -> [Vec<T>; 2] {
        let mut depends_on_inputs: HashSet<T> = inputs.iter().copied().collect();
        let (mut is_lost, mut is_listed) = (HashSet::new(), HashSet::new());
        let (mut before, mut after) = (Vec::new(), Vec::new());
        let is_unsupported_result = |tensor: T| self.writer(tensor).is_some_and(|writer| !is_supported(writer));
        for at in self.order(outputs.iter().filter_map(|&output| self.writer(output)), inputs) {
            let Step { reads, writes } = &self.steps[at];
            for &tensor in reads {
                let is_computed = depends_on_inputs.contains(&tensor) && !inputs.contains(&tensor);
                if !is_supported(at) && is_computed && !is_lost.contains(&tensor) && is_listed.insert(tensor) {
                    before.push(tensor);
                } else if is_supported(at) && is_unsupported_result(tensor) && is_listed.insert(tensor) {
                    after.push(tensor);
                }
            }
            if reads.iter().any(|tensor| depends_on_inputs.contains(tensor)) {
                depends_on_inputs.extend(writes);
            }
            if !is_supported(at) || reads.iter().any(|tensor| is_lost.contains(tensor)) {
                is_lost.extend(writes.iter().copied());
            }
        }
        if outputs.iter().any(|&output| is_unsupported_result(output)) {
            after.clear();
        }
        [before, after]
    }
}
