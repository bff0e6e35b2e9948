//! Cuts a list of steps into *stages*, within which they take turns.
//!
//! A tensor that lives within one stage needs only a ring. But all the rings of a stage are there at once, so a long stage is
//! not always better: late layers have few rows and wide ones. Each possible stage is run on paper, and dynamic programming
//! finds the cut with the lowest peak. Among those it takes the one with the fewest turns, since whole steps are faster.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::plan::arena::life_of_ring;
use crate::schedule::band_order::{BandOrder, Cut, CutStep};
use crate::schedule::ring;
use crate::{BufferId, Plan, Step};

/// Bounds the search.
const LONGEST_STAGE: usize = 48;

pub struct Stages<'a> {
    steps: Vec<CutStep<'a>>,
    /// The tensors that only these steps use, by the numbers of their buffers.
    tensors: BTreeMap<usize, LocalTensor>,
    /// The bytes of each step's scratch.
    scratch: Vec<usize>,
    alignment: usize,
    stages: Vec<Range<usize>>,
    peak: usize,
}

struct LocalTensor {
    bytes: usize,
    /// From the first step that touches it to the last.
    life: Range<usize>,
    /// Whether no band would wrap around the end of a ring.
    may_be_ring: bool,
    /// Of the steps that find its rows by themselves, which must agree on it.
    row_pitch: Option<usize>,
}

impl<'a> Stages<'a> {
    /// The best stages for the steps in this `order`.
    pub fn search(
        plan: &Plan,
        steps: &'a [Step],
        cuts: &[Option<Cut>],
        order: &[usize],
        is_local: &dyn Fn(BufferId) -> bool,
    ) -> Self {
        let steps: Vec<_> = order.iter().map(|&index| CutStep::new(plan, &steps[index], cuts[index].clone())).collect();
        let mut tensors = BTreeMap::new();
        for (position, step) in steps.iter().enumerate() {
            for reach in step.reaches.iter().filter(|reach| is_local(reach.buffer)) {
                let (bytes, life) = (plan.buffer(reach.buffer).bytes, position..position);
                let first = LocalTensor { bytes, life, may_be_ring: true, row_pitch: None };
                let tensor = tensors.entry(reach.buffer.0).or_insert(first);
                tensor.life.end = position + 1;
                let unit = step.ring_unit(reach);
                tensor.may_be_ring &= match reach.finds_rows() {
                    _ if unit == 0 => false,
                    true => reach.start + reach.extent <= unit && *tensor.row_pitch.get_or_insert(unit) == unit,
                    false => reach.start % unit + reach.extent <= reach.pitch,
                };
            }
        }
        let scratch = |CutStep { step, .. }: &CutStep| {
            step.spec.scratch().map_or(0, |arg| plan.buffer(step.args[arg].buffer).bytes)
        };
        let (scratch, alignment) = (steps.iter().map(scratch).collect(), plan.cpu.target().alignment);
        Stages { steps, tensors, scratch, alignment, stages: Vec::new(), peak: 0 }.with_best_cut()
    }

    pub fn peak(&self) -> usize {
        self.peak
    }

    fn with_best_cut(mut self) -> Self {
        let count = self.steps.len();
        // For each end: the start, the bytes and the turns of each stage that could end there.
        let options: Vec<Vec<(usize, usize, usize)>> = (0..=count).map(|end| self.stages_up_to(end)).collect();
        let mut peaks = vec![0];
        for options in &options[1..] {
            peaks.extend(options.iter().map(|&(start, bytes, _)| bytes.max(peaks[start])).min());
        }
        self.peak = peaks[count];
        // For each prefix that can stay within the peak: its turns, and where its last stage starts.
        let mut best = vec![Some((0, 0))];
        for options in &options[1..] {
            let fitting = options.iter().filter(|&&(_, bytes, _)| bytes <= self.peak);
            best.push(fitting.filter_map(|&(start, _, turns)| Some((best[start]?.0 + turns, start))).min());
        }
        let mut end = count;
        while let (1.., Some((_, start))) = (end, best[end]) {
            self.stages.push(start..end);
            end = start;
        }
        self.stages.reverse();
        self
    }

    /// A stage of several steps is tried only if a ring starts at its first and one ends at its last.
    fn stages_up_to(&self, end: usize) -> Vec<(usize, usize, usize)> {
        let nearby = self.live_in(&(end.saturating_sub(LONGEST_STAGE)..end));
        let mut options = Vec::new();
        for start in end.saturating_sub(LONGEST_STAGE)..end {
            let stage = start..end;
            let live: Vec<_> = nearby.iter().copied().filter(|(_, tensor)| start < tensor.life.end).collect();
            let rings = || live.iter().map(|(_, tensor)| tensor).filter(|tensor| tensor.suits_ring_in(&stage));
            if stage.len() == 1 {
                let tensors: usize = live.iter().map(|(_, tensor)| self.aligned(tensor.bytes)).sum();
                options.push((start, tensors + self.aligned(self.scratch[start]), 0));
            } else if rings().any(|tensor| tensor.life.start == start) && rings().any(|tensor| tensor.life.end == end) {
                let order = BandOrder::new(&self.steps[stage.clone()]);
                options.push((start, self.peak_of(&order, &stage, &live), order.turns.len()));
            }
        }
        options
    }

    fn live_in(&self, stage: &Range<usize>) -> Vec<(BufferId, &LocalTensor)> {
        let live =
            self.tensors.iter().filter(|(_, tensor)| tensor.life.start < stage.end && stage.start < tensor.life.end);
        live.map(|(&id, tensor)| (BufferId(id), tensor)).collect()
    }

    fn aligned(&self, bytes: usize) -> usize {
        bytes.next_multiple_of(self.alignment)
    }

    /// The most bytes that are live during any turn of a stage.
    fn peak_of(&self, order: &BandOrder, stage: &Range<usize>, live: &[(BufferId, &LocalTensor)]) -> usize {
        let last_turn = order.turns.len() - 1;
        let mut changes = vec![0; last_turn + 2];
        for &(id, tensor) in live {
            let spans = order.spans.get(&id.0).map_or(&[][..], Vec::as_slice);
            let first = spans.first().filter(|_| tensor.life.start >= stage.start).map_or(0, |span| span.0);
            let last = spans.last().filter(|_| tensor.life.end <= stage.end).map_or(last_turn, |span| span.0);
            let (bytes, life) = match tensor.ring_bytes(id, order, stage) {
                Some(bytes) => (bytes, life_of_ring(spans)),
                None => (tensor.bytes, vec![first..=last]),
            };
            for turns in life {
                changes[*turns.start()] += self.aligned(bytes) as isize;
                changes[turns.end() + 1] -= self.aligned(bytes) as isize;
            }
        }
        let (mut live_bytes, mut peak) = (0, 0);
        for (&(position, _), change) in order.turns.iter().zip(changes) {
            live_bytes += change;
            peak = peak.max(live_bytes as usize + self.aligned(self.scratch[stage.start + position]));
        }
        peak
    }

    pub fn write(&self, plan: &mut Plan) {
        for stage in &self.stages {
            if let [only] = &self.steps[stage.clone()] {
                plan.steps.push(only.step.clone());
                continue;
            }
            let order = BandOrder::new(&self.steps[stage.clone()]);
            let rings =
                self.live_in(stage).into_iter().filter(|(id, tensor)| tensor.ring_bytes(*id, &order, stage).is_some());
            let bands = ring::bands(plan, &order, &rings.map(|(id, _)| (id, 0)).collect::<Vec<_>>());
            plan.steps.extend(bands);
        }
    }
}

impl LocalTensor {
    fn suits_ring_in(&self, stage: &Range<usize>) -> bool {
        self.may_be_ring && stage.start <= self.life.start && self.life.end <= stage.end
    }

    /// The size of its ring, if it can have one that is smaller than itself.
    fn ring_bytes(&self, id: BufferId, order: &BandOrder, stage: &Range<usize>) -> Option<usize> {
        self.suits_ring_in(stage).then(|| order.ring_bytes(id)).filter(|&bytes| bytes < self.bytes)
    }
}
