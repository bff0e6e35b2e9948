//! The steps and scales that weights are rounded to.

use planish_ir::{ScaledWeights, Tensor, WEIGHT_SCALES, f16};

use crate::Range;

/// How many int4 weights share a scale. It is the least that XNNPACK takes.
pub const BLOCK: usize = 32;

/// A scale of 4-bit weights is tried at these shares of the one that clips nothing.
const SHRINKS: [f32; 6] = [1.0, 0.93, 0.86, 0.78, 0.68, 0.55];

/// The same for a block that is fitted to samples. Its weights are so few that a larger scale often meets them better.
const BLOCK_SHRINKS: [f32; CANDIDATES] = [1.0, 1.13, 1.08, 1.04, 0.96, 0.92, 0.87, 0.8, 0.68];
pub const CANDIDATES: usize = 9;

/// The greatest power of two that an f16 holds.
const MAX_BLOCK_SCALE: f32 = 32768.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WeightFormat {
    least: f32,
    greatest: f32,
    in_blocks: bool,
    /// A block's scale may be negative, so that its largest weight can take the step -8, which has no opposite.
    has_signed_scales: bool,
    /// See [`crate::light_pairs`].
    has_light_pairs: bool,
}

impl WeightFormat {
    pub const INT8: Self =
        Self { least: -127.0, greatest: 127.0, in_blocks: false, has_signed_scales: false, has_light_pairs: false };

    /// In blocks if they may be, they come out even, and an f16 can hold their scales.
    pub fn int4(weights: &Tensor, may_have_blocks: bool) -> Self {
        let depth = weights.dims()[weights.dims().len() - 1];
        let fits = || weights.values::<f32>().iter().all(|weight| weight.abs() < f16::MAX.to_f32());
        let in_blocks = may_have_blocks && depth > BLOCK && depth.is_multiple_of(BLOCK) && fits();
        Self { least: -8.0, greatest: 7.0, in_blocks, has_signed_scales: false, has_light_pairs: false }
    }

    pub fn with_signed_scales(self, are_allowed: bool) -> Self {
        Self { has_signed_scales: are_allowed && self.in_blocks, ..self }
    }

    pub fn with_light_pairs(self, has_light_pairs: bool) -> Self {
        Self { has_light_pairs, ..self }
    }

    pub fn has_light_pairs(self) -> bool {
        self.has_light_pairs
    }

    /// The share of an input's variance that is taken to be noise, however many rows show it. Large errors must not be
    /// passed on so boldly, since the weights that take them up would soon leave their range.
    pub fn least_damping(self) -> f64 {
        if self.greatest == Self::INT8.greatest { 0.01 } else { 0.1 }
    }

    pub fn has_blocks(self) -> bool {
        self.in_blocks
    }

    /// The nearest step to a weight that is given in steps.
    pub fn round(self, steps: f32) -> f32 {
        // Adding this leaves no bits for a fraction. Unlike `round`, it vectorises on every CPU.
        const WHOLE: f32 = (3 << 22) as f32;
        steps.max(self.least).min(self.greatest) + WHOLE - WHOLE
    }

    /// One for each output, or for each block. `None` if a weight is not finite.
    pub fn scales(self, weights: &Tensor) -> Option<Vec<f32>> {
        let run = if self.in_blocks { BLOCK } else { weights.len() / weights.dims()[0] };
        weights.values().chunks(run).map(|run| self.scale(run)).collect()
    }

    fn scale(self, weights: &[f32]) -> Option<f32> {
        let widest = self.widest(Range::of(weights)?);
        let error = |scale: f32| {
            weights.iter().map(|weight| (weight - self.round(weight / scale) * scale).powi(2)).sum::<f32>()
        };
        let shrinks = if self == Self::INT8 { &SHRINKS[..1] } else { &SHRINKS };
        let tried = shrinks.iter().map(|shrink| self.storable(widest * shrink)).map(|scale| (error(scale), scale));
        tried.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, scale)| scale)
    }

    /// The scales that are worth a try for a block with this range.
    pub fn block_scales(self, range: Range) -> [f32; CANDIDATES] {
        let widest = self.widest(range);
        BLOCK_SHRINKS.map(|shrink| self.storable(widest * shrink))
    }

    /// The finest scale that clips nothing.
    fn widest(self, Range { min, max }: Range) -> f32 {
        let positive = (min / self.least).max(max / self.greatest);
        let negative = (max / self.least).min(min / self.greatest);
        if self.has_signed_scales && -negative < positive { negative } else { positive }
    }

    /// A file holds a block's scale as a normal f16, and XNNPACK keeps only its first 8 bits.
    fn storable(self, scale: f32) -> f32 {
        match self.in_blocks {
            true => {
                let magnitude = scale.abs().max(f16::MIN_POSITIVE.to_f32()).min(MAX_BLOCK_SCALE);
                let magnitude = f32::from_bits(magnitude.to_bits().next_multiple_of(1 << 16));
                if scale < 0.0 && self.has_signed_scales { -magnitude } else { magnitude }
            }
            false => scale.max(*WEIGHT_SCALES.start()),
        }
    }

    /// Rounds a layer's weights without samples. Its inputs tend to share a mean, and neighbouring pixels a value, so the
    /// errors are made to cancel: those of each channel's taps, and then all that have one scale.
    pub fn balanced(self, weights: &Tensor) -> Option<ScaledWeights> {
        let (scales, depth) = (self.scales(weights)?, *weights.dims().last()?);
        let mut stored = Vec::with_capacity(weights.len());
        for (run, scale) in weights.values::<f32>().chunks(weights.len() / scales.len()).zip(&scales) {
            let wanted: Vec<f32> = run.iter().map(|weight| weight / scale).collect();
            let mut steps: Vec<f32> = wanted.iter().map(|&wanted| self.round(wanted)).collect();
            if run.len() > depth {
                (0..depth).for_each(|channel| self.cancel(&wanted, &mut steps, (channel..run.len()).step_by(depth)));
            }
            self.cancel(&wanted, &mut steps, 0..run.len());
            stored.extend(steps.into_iter().map(|step| step as i8));
        }
        self.stored(weights.dims(), stored, scales)
    }

    /// Rounds those of `places` the other way that were nearest to it, until their errors sum to under half a step.
    fn cancel(self, wanted: &[f32], steps: &mut [f32], places: impl Iterator<Item = usize> + Clone) {
        let owed: f32 = places.clone().map(|at| wanted[at] - steps[at]).sum();
        let (way, count) = (owed.signum(), owed.abs().round() as usize);
        if count == 0 {
            return;
        }
        let leaning = places.map(|at| ((wanted[at] - steps[at]) * way, at));
        let mut free: Vec<_> =
            leaning.filter(|&(lean, at)| lean > 0.0 && self.round(steps[at] + way) != steps[at]).collect();
        if count < free.len() {
            free.select_nth_unstable_by(count, |a, b| b.0.total_cmp(&a.0));
        }
        free.iter().take(count).for_each(|&(_, at)| steps[at] += way);
    }

    pub fn nearest(self, weights: &Tensor) -> Option<ScaledWeights> {
        let scales = self.scales(weights)?;
        let runs = weights.values::<f32>().chunks(weights.len() / scales.len()).zip(&scales);
        let steps = runs.flat_map(|(run, scale)| run.iter().map(move |weight| self.round(weight / scale) as i8));
        self.stored(weights.dims(), steps.collect(), scales)
    }

    /// Steps that were rounded to this format, in its element type.
    pub fn stored(self, dims: &[usize], steps: Vec<i8>, scales: Vec<f32>) -> Option<ScaledWeights> {
        let steps = Tensor::new(dims, steps);
        ScaledWeights::new(if self == Self::INT8 { steps } else { steps.to_i4()? }, scales)
    }
}
