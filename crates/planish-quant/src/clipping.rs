//! Chooses ranges. Clipping a few large values buys finer steps for all the others, and where few values were seen, some
//! headroom spares those that lie further out on other samples.

use planish_ir::{BinaryOp, Graph, Op, QuantRule, ReduceOp, UnaryOp, Value};
use rayon::prelude::*;

use crate::channels::Channel;
use crate::histogram::Histogram;
use crate::{Range, Statistics, saturation};

/// Clipping errors all have one sign and come in patches, so they add up faster than rounding errors do.
pub const CLIPPING_COST: f64 = 4.0;

/// An average cancels rounding errors, and keeps those of clipping.
const CLIPPING_COST_BEFORE_AVERAGE: f64 = 16.0;

/// The cost of clipping where the largest elements are the ones that count.
const EXTREME_COST: f64 = 64.0;

/// What one half of the samples may need of the range that suits the other.
const STRETCHES: [f32; 6] = [1.0, 1.1, 1.25, 1.5, 2.0, 3.0];

/// The samples may lack a whole kind of input, such as pictures with a face, which drives an output further than they did.
/// So its range grows as far as adds this share to the model's noise.
const SPARE_NOISE: f64 = 0.02;
const MAX_SPARE_STRETCH: f64 = 2.0;

/// For each value.
pub struct TunedRanges {
    /// For 255 steps.
    pub ranges: Vec<Option<Range>>,
    values: Vec<TunedValue>,
}

struct TunedValue {
    /// The noise of rounding it to a range of width 1.
    rounding_cost: f64,
    is_output: bool,
    /// No range need reach beyond these.
    bounds: Range,
}

impl TunedRanges {
    pub fn of(graph: &Graph, statistics: &Statistics) -> Self {
        let (costs, saturations) = (clipping_costs(graph), saturation::bounds(graph));
        let tune = |value: Value| {
            let mut tuned = TunedValue {
                rounding_cost: 0.0,
                is_output: graph.outputs().iter().any(|port| port.value == value),
                bounds: Range::ALL,
            };
            let Some(seen) = statistics.range(value) else { return (None, tuned) };
            let is_picture = statistics.is_picture(graph, value);
            let rounded = RoundedValue::of(value, costs[value.index()], statistics).filter(|_| !is_picture);
            let Some(rounded) = rounded else { return (Some(seen), TunedValue { bounds: seen, ..tuned }) };

            let histogram = rounded.pooled(&rounded.whole, &vec![1.0; rounded.gains.len()]);
            tuned.rounding_cost = histogram.rounding_cost(1.0);
            tuned.bounds = saturations[value.index()].union(seen).clipped_to(statistics.limits(value));
            let stretch = if statistics.has_halves() { rounded.needed_stretch() } else { 1.0 };
            // All samples together reach further than half of them did, and so need only half of that.
            (Some(rounded.best_range(&histogram).times(stretch.sqrt()).clipped_to(tuned.bounds)), tuned)
        };
        let (ranges, values) = graph.values().collect::<Vec<_>>().into_par_iter().map(tune).unzip();
        Self { ranges, values }
    }

    /// Widens the `ranges` of the groups that hold an output, each of which shares a scale. A group is known by its
    /// `root`, a value's index.
    pub fn add_spare_room(&self, root: impl Fn(usize) -> usize, ranges: &mut [Range]) {
        let (mut noises, mut has_output) = (vec![0.0; ranges.len()], vec![false; ranges.len()]);
        let mut bounds = vec![Range::ALL; ranges.len()];
        for (index, value) in self.values.iter().enumerate() {
            let group = root(index);
            noises[group] += value.rounding_cost * ranges[group].width().powi(2);
            has_output[group] |= value.is_output;
            bounds[group] = bounds[group].clipped_to(value.bounds);
        }
        let all_noise: f64 = noises.iter().sum();
        for (group, range) in
            ranges.iter_mut().enumerate().filter(|&(group, _)| has_output[group] && noises[group] > 0.0)
        {
            let stretch = (1.0 + SPARE_NOISE * all_noise / noises[group]).sqrt().min(MAX_SPARE_STRETCH);
            *range = range.times(stretch as f32).clipped_to(bounds[group].union(*range));
        }
    }
}

/// What is known of a value whose channels share one scale.
pub struct RoundedValue<'s> {
    pub halves: [Vec<Histogram>; 2],
    pub whole: Vec<Histogram>,
    pub gains: &'s [f64],
    coherences: &'s [f64],
    /// As from [`clipping_costs`].
    clipping_cost: Option<f64>,
}

impl<'s> RoundedValue<'s> {
    /// `None` unless its channels were measured.
    pub fn of(value: Value, clipping_cost: Option<f64>, statistics: &'s Statistics) -> Option<Self> {
        let cost = clipping_cost.unwrap_or(EXTREME_COST);
        let (merged, sensitivity) = (statistics.channels(value), statistics.sensitivity(value));
        let histogram = |(at, channel): (usize, &Channel)| {
            let coherence = sensitivity.coherences.get(at).copied().unwrap_or(1.0);
            let tail_gains = sensitivity.tail_gains.get(at).copied().unwrap_or([1.0; 2]);
            Histogram::of(channel, tail_gains.map(|gain| gain * cost), coherence)
        };
        let halves = statistics.halves(value)?.each_ref().map(|half| half.iter().enumerate().map(histogram).collect());
        let gains = Some(statistics.gains(value)).filter(|gains| !gains.is_empty())?;
        let whole = merged.iter().enumerate().map(histogram).collect();
        Some(Self { halves, whole, gains, coherences: &sensitivity.coherences, clipping_cost })
    }

    /// What a unit of variance from rounding costs in each channel, if none of it is 0.
    pub fn rounding_gains(&self) -> impl Iterator<Item = f64> {
        self.gains.iter().enumerate().map(|(at, gain)| gain * self.coherences.get(at).unwrap_or(&1.0))
    }

    pub fn best_range(&self, histogram: &Histogram) -> Range {
        if self.clipping_cost.is_some() { histogram.best_range() } else { histogram.range }
    }

    fn pooled(&self, channels: &[Histogram], factors: &[f32]) -> Histogram {
        Histogram::pooled(channels, self.gains, factors)
    }

    /// By which the range that suits one half of the samples serves the other best.
    fn needed_stretch(&self) -> f32 {
        let halves = self.halves.each_ref().map(|half| Histogram::pooled(half, self.gains, &vec![1.0; half.len()]));
        let ranges = halves.each_ref().map(|half| self.best_range(half));
        let cost = |stretch: f32| halves[0].cost(ranges[1].times(stretch)) + halves[1].cost(ranges[0].times(stretch));
        STRETCHES.into_iter().min_by(|&a, &b| cost(a).total_cmp(&cost(b))).unwrap_or(1.0)
    }

    /// The noise on the half that `fitted` is not, with the range that suits that one and the best stretch.
    pub fn noise(&self, fitted: usize, factors: &[f32]) -> f64 {
        let [range, held_out] = [fitted, 1 - fitted].map(|half| self.pooled(&self.halves[half], factors));
        let range = self.best_range(&range);
        STRETCHES.map(|stretch| held_out.cost(range.times(stretch))).into_iter().fold(f64::INFINITY, f64::min)
    }
}

/// For each value, how many times its squared error a clipped element costs. `None` where the largest elements are the
/// ones that count: in an output, or before a softmax or a ranking.
pub fn clipping_costs(graph: &Graph) -> Vec<Option<f64>> {
    use {BinaryOp::*, UnaryOp::*};
    let mut costs = vec![Some(CLIPPING_COST); graph.value_count()];
    graph.outputs().iter().for_each(|port| costs[port.value.index()] = None);
    for node in graph.nodes().iter().rev() {
        let after = costs[node.result().index()];
        let cost = match node.op {
            Op::AvgPool { .. } | Op::Reduce { op: ReduceOp::Mean | ReduceOp::Sum, .. } => {
                Some(CLIPPING_COST_BEFORE_AVERAGE)
            }
            Op::Binary(Add | Sub | Mul | Prelu) | Op::Unary(HardSwish | Silu | Gelu | GeluTanh | LeakyRelu { .. }) => {
                after
            }
            Op::LayerNorm { .. } | Op::RmsNorm { .. } => Some(CLIPPING_COST),
            _ => match node.op.info().quant {
                QuantRule::Weighted => Some(CLIPPING_COST),
                QuantRule::SameScale => after,
                _ => None,
            },
        };
        for input in node.inputs.iter().copied().map(Value::index) {
            costs[input] = costs[input].zip(cost).map(|(earlier, cost)| earlier.max(cost));
        }
    }
    costs
}
