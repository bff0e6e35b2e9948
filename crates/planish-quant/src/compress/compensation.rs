//! Error-compensating rounding (GPTQ, Frantar et al. 2022): weights not yet rounded make up for those that are.
//!
//! With `L D Lᵀ` the covariance of what the weights multiply, errors `e` give the result a variance of
//! `Σ_j D_j (e_j + Σ_{i>j} L_ij e_i)²`. Going from the last weight to the first, each is rounded to make its term least.
//! If two inputs are always equal, weights of 0.4 and 0.4 become 0 and 1, where the nearest steps would be 0 and 0.
//!
//! - A few inputs are thousands of times larger than the rest, as those of a text's first token are. So the covariance is
//!   taken in floats, and no patch counts for much more than the usual ones.
//! - The weights of a block are rounded one after another. By then they have taken up the errors of the earlier blocks, so
//!   only then is their scale chosen: each candidate is tried, and the one that leaves the result least error stays.
//!
//! Filters do not depend on each other, so [`LANES`] of them go in step, and matrix products do most of the work.

use std::array::from_fn;
use std::ops::Range;

use ndarray::{Array2, ArrayView2, Axis};
use planish_ir::Tensor;
use rayon::prelude::*;

use super::FittedWeights;
use super::grids::{BLOCK, CANDIDATES, WeightFormat};
use crate::light_pairs;

/// Errors move only among this many weights of a filter, so that time grows no faster than the model.
const MAX_SPAN: usize = 2048;

/// A short filter's scale may grow by this share.
const MAX_WIDENING: f32 = 0.25;

const LANES: usize = 32;
type Lanes = [f32; LANES];

/// A patch is shortened to twice the length that this share of the patches stays under.
const USUAL_SHARE: f64 = 0.9;

/// With as many rows as inputs, this share of a variance is added to it, so that chance is not fitted.
const DAMPING: f64 = 0.1;

/// The damping of an input is in proportion to its own variance, but for this share, which goes by the mean variance.
const SHARE_OF_MEAN: f64 = 0.25;

/// What is known of the inputs of the layers that multiply the same patches.
pub struct Compensation {
    format: WeightFormat,
    /// Of each input.
    means: Vec<f32>,
    spans: Vec<Span>,
}

/// Inputs among which errors move. All but `order` is indexed by the turn at which an input's weight is rounded.
struct Span {
    order: Vec<usize>,
    /// `[later, earlier]` is the share of an earlier weight's error that a later weight takes up.
    shares: Array2<f32>,
    /// What the square of an error that no other weight takes up adds to the result's variance.
    costs: Vec<f32>,
}

impl Compensation {
    /// `patches` are finite, and hold at least one row of `length`.
    pub fn new(format: WeightFormat, patches: Vec<f32>, length: usize) -> Self {
        let mut patches = Array2::from_shape_vec((patches.len() / length, length), patches).expect("rows are whole");
        let means = center(&mut patches);
        let size = length.div_ceil(length.div_ceil(MAX_SPAN)).next_multiple_of(BLOCK);
        let firsts: Vec<usize> = (0..length).step_by(size).collect();
        let span = |&first: &usize| Span::new(patches.view(), first..length.min(first + size), format);
        Self { format, means, spans: firsts.par_iter().map(span).collect() }
    }

    /// `None` if a weight is not finite.
    pub fn round(&self, weights: &Tensor) -> Option<FittedWeights> {
        let reals = weights.values::<f32>();
        crate::Range::of(reals)?;
        let mut scales =
            if self.format.has_blocks() { vec![0.0; reals.len() / BLOCK] } else { self.format.scales(weights)? };
        let (steps, shifts) = self.round_with(reals, &mut scales);
        Some((self.format.stored(weights.dims(), steps, scales)?, shifts))
    }

    /// The steps of finite filters, and what each one's bias must gain. The `scales` of blocks are chosen here.
    pub fn round_with(&self, reals: &[f32], scales: &mut [f32]) -> (Vec<i8>, Vec<f32>) {
        let (length, run) = (self.means.len(), reals.len() / scales.len());
        let (mut steps, mut shifts) = (vec![0; reals.len()], vec![0.0; reals.len() / length]);
        let groups = (
            reals.par_chunks(LANES * length),
            steps.par_chunks_mut(LANES * length),
            scales.par_chunks_mut(LANES * length / run),
            shifts.par_chunks_mut(LANES),
        );
        groups.into_par_iter().for_each(|(reals, steps, scales, shifts)| {
            FilterGroup { compensation: self, reals, steps, scales, shifts }.round_all();
        });
        (steps, shifts)
    }

    /// The steps of one short filter, at the best of many scales from `scale` up, which it becomes.
    ///
    /// The taps of a depthwise filter read nearly equal pixels, so what counts is the error of their sum. Few weights
    /// cannot make that less than half a step, but at one scale or another it all but vanishes.
    pub fn round_at_best_scale(&self, filter: &[f32], scale: &mut f32) -> Vec<i8> {
        let mut scales: Lanes = from_fn(|lane| *scale * (1.0 + MAX_WIDENING * lane as f32 / LANES as f32));
        let (reals, mut steps) = (&filter.repeat(LANES), vec![0; LANES * filter.len()]);
        let costs = FilterGroup {
            compensation: self,
            reals,
            steps: &mut steps,
            scales: &mut scales,
            shifts: &mut [0.0; LANES],
        }
        .round_all();
        let best = (0..LANES).min_by(|&a, &b| costs[a].total_cmp(&costs[b])).unwrap_or(0);
        *scale = scales[best];
        steps[best * filter.len()..][..filter.len()].to_vec()
    }
}

/// Takes the mean from each column and gives it, since the bias will make up for that. Outlying rows count for less, and
/// all shrink to a length of about 1 at most, so that no product overflows.
fn center(patches: &mut Array2<f32>) -> Vec<f32> {
    let squares = |row: ndarray::ArrayView1<f32>| row.iter().map(|&x| f64::from(x).powi(2)).sum::<f64>();
    let lengths: Vec<f64> = patches.rows().into_iter().map(|row| squares(row).sqrt()).collect();
    let mut sorted: Vec<f64> = lengths.iter().copied().filter(|&length| length > 0.0).collect();
    sorted.sort_by(f64::total_cmp);
    let limit = sorted.get((sorted.len() as f64 * USUAL_SHARE) as usize).map_or(1.0, |usual| 2.0 * usual);
    let factors: Vec<f64> = lengths.iter().map(|length| 1.0 / length.max(limit)).collect();

    let total: f64 = factors.iter().map(|factor| factor * factor).sum();
    let mut means = vec![0.0; patches.ncols()];
    for (row, factor) in patches.rows().into_iter().zip(&factors) {
        let share = factor * factor / total;
        means.iter_mut().zip(row).for_each(|(mean, &x)| *mean += share * f64::from(x));
    }
    for (mut row, factor) in patches.rows_mut().into_iter().zip(&factors) {
        row.iter_mut().zip(&means).for_each(|(x, mean)| *x = ((f64::from(*x) - mean) * factor) as f32);
    }
    means.into_iter().map(|mean| mean as f32).collect()
}

impl Span {
    fn new(patches: ArrayView2<f32>, inputs: Range<usize>, format: WeightFormat) -> Self {
        let (size, columns) = (inputs.len(), patches.slice_axis(Axis(1), inputs.clone().into()));
        let covariance = columns.t().dot(&columns);
        let variances: Vec<f64> = covariance.diag().iter().map(|&variance| variance.into()).collect();
        let rising = by_rising_variance(&variances, if format.has_blocks() { BLOCK } else { size });

        let mean_variance = (variances.iter().sum::<f64>() / size as f64).max(1e-12);
        let strength = format.least_damping() + DAMPING * size as f64 / patches.nrows() as f64;
        let damping =
            |at: usize| strength * ((1.0 - SHARE_OF_MEAN) * variances[rising[at]] + SHARE_OF_MEAN * mean_variance);
        let row = |at: usize| rising[..=at].iter().map(|&other| f64::from(covariance[[rising[at], other]])).collect();
        let mut lower: Vec<Vec<f64>> = (0..size).map(row).collect();
        factor(&mut lower, damping);

        // The last of that order has the first turn.
        let at = |turn: usize| size - 1 - turn;
        let share = |(later, earlier)| if earlier < later { lower[at(earlier)][at(later)] as f32 } else { 0.0 };
        Self {
            order: rising.iter().rev().map(|column| inputs.start + column).collect(),
            shares: Array2::from_shape_fn((size, size), share),
            costs: (0..size).map(|turn| (lower[at(turn)][at(turn)] / mean_variance) as f32).collect(),
        }
    }
}

/// Positions in an order that keeps each `run` of them together. Runs go by their greatest variance.
fn by_rising_variance(variances: &[f64], run: usize) -> Vec<usize> {
    let of_runs: Vec<f64> = variances.chunks(run).map(|run| run.iter().copied().fold(0.0, f64::max)).collect();
    let mut order: Vec<usize> = (0..variances.len()).collect();
    order.sort_by(|&a, &b| {
        let by_run = of_runs[a / run].total_cmp(&of_runs[b / run]).then((a / run).cmp(&(b / run)));
        by_run.then(variances[a].total_cmp(&variances[b]))
    });
    order
}

/// Up to [`LANES`] filters, and what becomes of them.
struct FilterGroup<'a> {
    compensation: &'a Compensation,
    reals: &'a [f32],
    steps: &'a mut [i8],
    /// Those of blocks are yet to be chosen.
    scales: &'a mut [f32],
    shifts: &'a mut [f32],
}

impl FilterGroup<'_> {
    /// Gives what each filter's errors add to the variance of its result.
    fn round_all(&mut self) -> Lanes {
        let mut costs = [0.0; LANES];
        self.compensation.spans.iter().for_each(|span| self.round(span, &mut costs));
        costs
    }

    fn round(&mut self, span: &Span, costs: &mut Lanes) {
        let Compensation { format, means, .. } = self.compensation;
        let (length, filters) = (means.len(), self.shifts.len());
        let mut errors = Array2::<f32>::zeros((span.order.len(), LANES));
        for (first, inputs) in (0..).step_by(BLOCK).zip(span.order.chunks(BLOCK)) {
            // Spare lanes repeat the last filter.
            let filter = |lane: usize| lane.min(filters - 1);
            let weights = |&input: &usize| from_fn(|lane| self.reals[filter(lane) * length + input]);
            let exact: Vec<Lanes> = inputs.iter().map(weights).collect();
            let shares = span.shares.slice_axis(Axis(0), (first..first + inputs.len()).into());
            let earlier = (..first).into();
            let owed = shares.slice_axis(Axis(1), earlier).dot(&errors.slice_axis(Axis(0), earlier));
            let owed: Vec<Lanes> = owed.rows().into_iter().map(|row| from_fn(|lane| row[lane])).collect();
            let block = Block { span, first, exact: &exact, owed: &owed };

            let scales = match format.has_blocks() {
                true => block.best_scales(*format),
                false => from_fn(|lane| self.scales[filter(lane)]),
            };
            let rounded = match format.has_light_pairs() {
                true => block.outcome(|turn, wanted| self.beside_partners(inputs[turn], wanted, &scales)),
                false => block.rounded(*format, &scales),
            };
            costs.iter_mut().zip(rounded.cost).for_each(|(cost, more)| *cost += more);
            for (turn, &input) in inputs.iter().enumerate() {
                for lane in 0..filters {
                    let error = rounded.errors[turn][lane];
                    errors[[first + turn, lane]] = error;
                    self.steps[lane * length + input] = format.round((exact[turn][lane] - error) / scales[lane]) as i8;
                    self.shifts[lane] += error * means[input];
                }
            }
            if format.has_blocks() {
                (0..filters).for_each(|lane| self.scales[(lane * length + inputs[0]) / BLOCK] = scales[lane]);
            }
        }
    }

    /// Rounds the weights of one input, each to no more than its neighbours leave room for.
    fn beside_partners(&mut self, input: usize, wanted: Lanes, scales: &Lanes) -> Lanes {
        let Compensation { format, means, .. } = self.compensation;
        let mut stored = wanted;
        for (lane, filter) in self.steps.chunks_mut(means.len()).enumerate() {
            let (least, greatest) = light_pairs::room(filter, input);
            let step = format.round(wanted[lane] / scales[lane]).clamp(least, greatest);
            (filter[input], stored[lane]) = (step as i8, step * scales[lane]);
        }
        stored
    }
}

/// The weights of up to [`BLOCK`] turns from the `first`, and what they owe for the errors of the turns before.
struct Block<'a> {
    span: &'a Span,
    first: usize,
    exact: &'a [Lanes],
    owed: &'a [Lanes],
}

struct Outcome {
    /// By how much each stored weight is less than the exact one.
    errors: [Lanes; BLOCK],
    /// What the block adds to the variance of the result.
    cost: Lanes,
}

impl Block<'_> {
    fn best_scales(&self, format: WeightFormat) -> Lanes {
        let unrounded = self.outcome(|_, wanted| wanted).errors;
        let candidates: [[f32; CANDIDATES]; LANES] = from_fn(|lane| {
            let wanted: [f32; BLOCK] = from_fn(|turn| self.exact[turn][lane] - unrounded[turn][lane]);
            let (min, max) = wanted.iter().fold((0f32, 0f32), |(min, max), &x| (min.min(x), max.max(x)));
            format.block_scales(crate::Range { min, max })
        });
        let (mut best, mut least_cost) = (candidates.map(|scales| scales[0]), [f32::INFINITY; LANES]);
        for candidate in 0..CANDIDATES {
            let scales = candidates.map(|scales| scales[candidate]);
            for (lane, cost) in self.rounded(format, &scales).cost.into_iter().enumerate() {
                if cost < least_cost[lane] {
                    (best[lane], least_cost[lane]) = (scales[lane], cost);
                }
            }
        }
        best
    }

    fn rounded(&self, format: WeightFormat, scales: &Lanes) -> Outcome {
        let inverses = scales.map(f32::recip);
        self.outcome(|_, wanted| from_fn(|lane| format.round(wanted[lane] * inverses[lane]) * scales[lane]))
    }

    /// `store` gives what is stored in the place of the weights that are wanted at a turn.
    fn outcome(&self, mut store: impl FnMut(usize, Lanes) -> Lanes) -> Outcome {
        let mut outcome = Outcome { errors: [[0.0; LANES]; BLOCK], cost: [0.0; LANES] };
        let (all_shares, size) = (self.span.shares.as_slice().expect("the matrix is dense"), self.span.order.len());
        for (turn, (exact, owed)) in self.exact.iter().zip(self.owed).enumerate() {
            let shares = &all_shares[(self.first + turn) * size + self.first..][..turn];
            let mut wanted: Lanes = from_fn(|lane| exact[lane] + owed[lane]);
            for (share, errors) in shares.iter().zip(&outcome.errors) {
                wanted = from_fn(|lane| wanted[lane] + share * errors[lane]);
            }
            let (stored, cost) = (store(turn, wanted), self.span.costs[self.first + turn]);
            let missed: Lanes = from_fn(|lane| wanted[lane] - stored[lane]);
            outcome.errors[turn] = from_fn(|lane| exact[lane] - stored[lane]);
            outcome.cost = from_fn(|lane| outcome.cost[lane] + cost * missed[lane] * missed[lane]);
        }
        outcome
    }
}

/// Turns the rows of a covariance, up to its diagonal, into those of `L` with `D` on the diagonal. Each variance first
/// gains its `damping`.
fn factor(lower: &mut [Vec<f64>], damping: impl Fn(usize) -> f64) {
    for j in 0..lower.len() {
        lower[j][j] += damping(j);
        let pivot = lower[j][j];
        let below: Vec<_> = lower[j + 1..].iter().map(|row| row[j]).collect();
        for row in &mut lower[j + 1..] {
            let ratio = row[j] / pivot;
            row[j] = ratio;
            row[j + 1..].iter_mut().zip(&below).for_each(|(entry, below)| *entry -= ratio * below);
        }
    }
}
