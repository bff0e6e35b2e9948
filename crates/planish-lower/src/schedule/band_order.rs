//! Lets steps take turns a few rows at a time, which is known as *line buffering* or depth-first execution.
//!
//! A few rows of a layer's result need only a few rows of its input. So each step is cut into *bands*, and a band runs only
//! when a later step asks for its rows. A tensor between two steps then shrinks to a [ring](super::ring). Nothing is computed
//! twice and nothing is copied. For a 1x1 layer `A` before a 3x3 layer `B` with padding:
//!
//! ```text
//! A0 A1 B0   A2 B1   A3 B2   ..      B1 reads rows 0 to 2; then A3 takes the place of row 0 in a ring of 3
//! ```
//!
//! Only bytes are followed, never shapes. So branches, concats, reshapes and steps that work in place need no special case:
//! a band waits until each earlier step that shares a tensor with it has gone past its bytes.

use std::collections::BTreeMap;
use std::ops::Range;

use num_integer::Integer;

use super::reach::Reach;
use crate::{BufferId, Home, Plan, Step};

/// A step computes these `rows` of an axis, `height` at a time.
#[derive(Clone, Debug)]
pub struct Cut {
    pub axis: usize,
    pub rows: Range<usize>,
    pub height: usize,
}

pub struct CutStep<'a> {
    pub step: &'a Step,
    /// Without one, the whole step is a single band.
    pub cut: Option<Cut>,
    /// For each argument that some step may write, scratch aside.
    pub reaches: Vec<Reach>,
}

impl<'a> CutStep<'a> {
    pub fn new(plan: &Plan, step: &'a Step, cut: Option<Cut>) -> Self {
        let may_change =
            |&arg: &usize| matches!(plan.buffer(step.args[arg].buffer).home, Home::Arena { .. } | Home::Output(_));
        let args = (0..step.args.len()).filter(may_change).filter(|&arg| Some(arg) != step.spec.scratch());
        let reaches = args.map(|arg| Reach::of(plan, step, arg, cut.as_ref().map(|cut| cut.axis))).collect();
        CutStep { step, cut, reaches }
    }

    pub fn band_count(&self) -> usize {
        self.cut.as_ref().map_or(1, |cut| cut.rows.len().div_ceil(cut.height))
    }

    pub fn rows(&self, band: usize) -> Range<usize> {
        let Some(Cut { rows, height, .. }) = &self.cut else { return 0..1 };
        rows.start + band * height..rows.end.min(rows.start + (band + 1) * height)
    }

    /// A ring of a multiple of this many bytes never wraps within what a band takes for one piece.
    pub fn ring_unit(&self, reach: &Reach) -> usize {
        let height = self.cut.as_ref().filter(|_| !reach.finds_rows()).map_or(1, |cut| cut.height);
        height * reach.pitch
    }
}

pub struct BandOrder<'a> {
    pub steps: &'a [CutStep<'a>],
    /// The position of a step and the number of its band, for each turn.
    pub turns: Vec<(usize, usize)>,
    /// For each tensor, the turns that touch it and their bytes.
    pub spans: BTreeMap<usize, Vec<(usize, Range<usize>)>>,
}

/// An earlier step that a step waits for: its position, how it touches their tensor, and how the waiting step does.
type Wait<'a> = (usize, &'a Reach, &'a Reach);

impl<'a> BandOrder<'a> {
    pub fn new(steps: &'a [CutStep<'a>]) -> Self {
        let waits: Vec<Vec<Wait>> = (0..steps.len()).map(|position| waits_of(steps, position)).collect();
        let is_awaited = |position: &usize| waits.iter().flatten().any(|wait| wait.0 == *position);
        let sinks: Vec<usize> = (0..steps.len()).filter(|position| !is_awaited(position)).collect();
        let mut order = BandOrder { steps, turns: Vec::new(), spans: BTreeMap::new() };
        let mut done = vec![0; steps.len()];
        // The second round takes rows that nothing here reads, such as the last before a stride.
        for round in [sinks, (0..steps.len()).collect()] {
            while let Some(position) = least_advanced(steps, &done, &round) {
                order.take_turn(position, &waits, &mut done);
            }
        }
        order
    }

    fn take_turn(&mut self, position: usize, waits: &[Vec<Wait>], done: &mut [usize]) {
        let steps = self.steps;
        let rows = steps[position].rows(done[position]);
        for &(earlier, theirs, own) in &waits[position] {
            let (step, end) = (&steps[earlier], own.span(&rows).end);
            while done[earlier] < step.band_count() && theirs.span(&step.rows(done[earlier])).start < end {
                self.take_turn(earlier, waits, done);
            }
        }
        for reach in &steps[position].reaches {
            self.spans.entry(reach.buffer.0).or_default().push((self.turns.len(), reach.span(&rows)));
        }
        self.turns.push((position, done[position]));
        done[position] += 1;
    }

    /// The steps that touch a tensor, and how.
    pub fn users(&self, tensor: BufferId) -> impl Iterator<Item = (&'a CutStep<'a>, &'a Reach)> + use<'a> {
        let all = self.steps.iter().flat_map(|step| step.reaches.iter().map(move |reach| (step, reach)));
        all.filter(move |(_, reach)| reach.buffer == tensor)
    }

    /// The least ring for a tensor: the most that any turn lags behind the furthest so far, in whole units.
    pub fn ring_bytes(&self, tensor: BufferId) -> usize {
        let (mut head, mut most) = (0, 1);
        for (_, span) in self.spans.get(&tensor.0).into_iter().flatten().filter(|(_, span)| !span.is_empty()) {
            head = span.end.max(head);
            most = most.max(head - span.start);
        }
        let units = self.users(tensor).map(|(step, reach)| step.ring_unit(reach).max(1));
        most.next_multiple_of(units.fold(1, |all: usize, unit| all.lcm(&unit)))
    }
}

/// The latest step comes first, so that the rows of a shortcut do not wait in memory for those of the long way.
fn waits_of<'a>(steps: &'a [CutStep], position: usize) -> Vec<Wait<'a>> {
    let mut waits = Vec::new();
    for (earlier, step) in steps[..position].iter().enumerate().rev() {
        for (theirs, own) in
            step.reaches.iter().flat_map(|theirs| steps[position].reaches.iter().map(move |own| (theirs, own)))
        {
            if theirs.buffer == own.buffer && (theirs.is_written() || own.is_written()) {
                waits.push((earlier, theirs, own));
            }
        }
    }
    waits
}

fn least_advanced(steps: &[CutStep], done: &[usize], positions: &[usize]) -> Option<usize> {
    let progress = |&position: &usize| done[position] as f64 / steps[position].band_count() as f64;
    let unfinished = positions.iter().copied().filter(|&position| done[position] < steps[position].band_count());
    unfinished.min_by(|a, b| progress(a).total_cmp(&progress(b)))
}
