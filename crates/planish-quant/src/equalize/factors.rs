//! Chooses the factors of a tie.
//!
//! To make every channel as large as the largest would round best. But the readers' weights become less even, and a
//! channel may be larger on other samples. So a few numbers say how far to go, and each is chosen by making factors from
//! one half of the samples and judging them on the other.

use super::ties::Tie;
use crate::Range;
use crate::clipping::RoundedValue;
use crate::edit::MeasuredGraph;
use crate::headroom::{Headroom, descend};
use crate::weight_noise::WeightNoise;

const MAX_FACTOR: f32 = 64.0;

/// The values that are tried for [`Policy::short_side`].
const SHORT_SIDES: &[f32] = &[1.0, 0.35, 0.1];

#[derive(Clone, Copy)]
struct Policy {
    /// The shorter side of a value's range may grow to this share of the longer one.
    short_side: f32,
    headroom: Headroom,
}

pub struct Choice {
    /// For each slot.
    pub factors: Vec<f32>,
    pub noise_before: f64,
    pub noise_after: f64,
}

/// A value of the tie that is rounded to 8 bits. With more, how its channels share them hardly matters.
struct Member<'a> {
    value: RoundedValue<'a>,
    slots: &'a [usize],
    /// The best range of each channel by itself: on either half of the samples, and on all.
    ranges: [Vec<Range>; 3],
}

const ALL_SAMPLES: usize = 2;

pub struct TieNoise<'a> {
    is_fixed: &'a [bool],
    members: Vec<Member<'a>>,
    /// With the slots of their inputs.
    readers: Vec<(WeightNoise<'a>, &'a [usize])>,
}

impl<'a> TieNoise<'a> {
    /// `is_int8` and `clipping_costs` are by value.
    pub fn new(tie: &'a Tie, measured: &'a MeasuredGraph, is_int8: &[bool], clipping_costs: &[Option<f64>]) -> Self {
        let MeasuredGraph { graph, statistics, .. } = measured;
        let narrow = tie.members.iter().filter(|(value, _)| is_int8[value.index()]);
        let members = narrow.filter_map(|(value, slots)| {
            let value = RoundedValue::of(*value, clipping_costs[value.index()], statistics)?;
            let sets = [&value.halves[0], &value.halves[1], &value.whole];
            let ranges = sets.map(|channels| channels.iter().map(|channel| value.best_range(channel)).collect());
            Some(Member { value, slots, ranges })
        });
        let readers = tie.readers.iter().filter_map(|layer| {
            let at = tie.members.binary_search_by_key(&layer.inputs[0], |(value, _)| *value).ok()?;
            Some((WeightNoise::of(graph, layer, statistics)?, &tie.members[at].1[..]))
        });
        Self { is_fixed: &tie.is_fixed, members: members.collect(), readers: readers.collect() }
    }

    pub fn choose(&self) -> Choice {
        let policy = |[strength, short_side, margin, fill]: [f32; 4]| Policy {
            short_side,
            headroom: Headroom { strength, margin, fill },
        };
        let held_out_noise = |fields| {
            let of_half = |fitted| self.noise(fitted, &self.factors(fitted, policy(fields)));
            (of_half(0) + of_half(1)) / 2.0
        };
        let is_two_sided = |member: &Member| member.ranges[ALL_SAMPLES].iter().any(|range| range.min < 0.0);
        let short_sides = if self.members.iter().any(is_two_sided) { SHORT_SIDES } else { &SHORT_SIDES[..1] };
        let (fields, noise_after) =
            descend([Headroom::STRENGTHS, short_sides, Headroom::MARGINS, Headroom::FILLS], held_out_noise);
        let ones = vec![1.0; self.is_fixed.len()];
        let noise_before = (self.noise(0, &ones) + self.noise(1, &ones)) / 2.0;
        let factors = self.factors(ALL_SAMPLES, policy(fields));
        Choice { factors, noise_before, noise_after: noise_after.min(noise_before) }
    }

    /// With ranges that suit the half `fitted`, on the other one.
    fn noise(&self, fitted: usize, factors: &[f32]) -> f64 {
        let of_channels = |slots: &[usize]| slots.iter().map(|&slot| factors[slot]).collect::<Vec<_>>();
        let values = self.members.iter().map(|member| member.value.noise(fitted, &of_channels(member.slots)));
        let weights = self.readers.iter().map(|(weights, slots)| weights.with(&of_channels(slots)));
        values.chain(weights).sum()
    }

    /// For each slot, from the ranges on one set of `samples`.
    fn factors(&self, samples: usize, policy: Policy) -> Vec<f32> {
        // A slot's size is a share of its value's, in the value where that is greatest.
        let (mut sizes, mut costs) = (vec![0f32; self.is_fixed.len()], vec![0.0; self.is_fixed.len()]);
        for Member { value, slots, ranges } in &self.members {
            let whole = ranges[samples].iter().copied().fold(Range::ZERO, Range::union);
            let least_side = (policy.short_side * whole.magnitude()).max(f32::MIN_POSITIVE);
            let [below, above] = [-whole.min, whole.max].map(|side| side.max(least_side));
            for ((&slot, range), gain) in slots.iter().zip(&ranges[samples]).zip(value.rounding_gains()) {
                sizes[slot] = sizes[slot].max(-range.min / below).max(range.max / above);
                costs[slot] += gain * whole.width().powi(2);
            }
        }
        let roomy = policy.headroom.added_to(&sizes, &costs);
        let factor = |(size, &is_fixed): (f32, &bool)| match is_fixed {
            true => 1.0,
            false => size.clamp(MAX_FACTOR.recip(), 1.0).recip(),
        };
        roomy.into_iter().zip(self.is_fixed).map(factor).collect()
    }
}
