//! One layer's sums over the samples, and what they say of the cause of its error.

use planish_ir::QuantParams;
use serde::Serialize;

use super::Layer;
use super::fidelity::Tally;
use super::gains::Unit;

/// A tensor is often rounded twice, before its activation and after, so one rounding need not be half of the error.
const MUCH_ROUNDING: f64 = 0.25;
const MUCH_CLIPPING: f64 = 0.5;
/// So many steps outside a range are no clipping, since a softmax's range ends just short of 1.
const GRACE: f32 = 1.0;

/// Where most of a layer's own error comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Cause {
    /// Its result has values outside its range.
    Clipping,
    /// The steps of its result are too coarse.
    Rounding,
    /// It arises earlier: in the weights, in the rounding of an input that only this layer reads so, or before the activation.
    Inside,
}

#[derive(Default)]
pub(super) struct Totals {
    pub result: Tally,
    pub own_noise: f64,
    /// What storing an exact result would have added: within its range, and outside.
    rounding_noise: f64,
    clipping_noise: f64,
    pub histogram: Vec<u64>,
    clipped: u64,
    /// The least and the greatest step that each channel has taken.
    extremes: Vec<(f32, f32)>,
}

impl Totals {
    /// Counts the source's values against the range of the other model.
    pub fn count(&mut self, values: &[f32], units: &[Unit], params: QuantParams) {
        self.histogram.resize(Layer::BINS, 0);
        let (low, high) = params.real_limits();
        let (least, greatest) = (low - GRACE * params.scale, high + GRACE * params.scale);
        let bins_per_unit = Layer::RANGE.len() as f32 / (high - low);
        for value in values.iter().zip(units.iter().cycle()).map(|(&value, unit)| unit.apply(value)) {
            let bin = ((value - low) * bins_per_unit + Layer::RANGE.start as f32) as usize;
            let is_clipped = value < least || value > greatest;
            let bins = if is_clipped { 0..Layer::BINS } else { Layer::RANGE };
            self.histogram[bin.clamp(bins.start, bins.end - 1)] += 1;
            self.clipped += u64::from(is_clipped);
        }
    }

    /// Stores what the layer should have given, in rows of `channels`, to see what that alone loses.
    pub fn store(&mut self, exact: &[f32], channels: usize, units: &[Unit], params: QuantParams) {
        self.extremes.resize(channels, (f32::INFINITY, f32::NEG_INFINITY));
        let (low, high) = params.real_limits();
        for row in exact.chunks(channels) {
            for ((&value, unit), (least, greatest)) in row.iter().zip(units.iter().cycle()).zip(&mut self.extremes) {
                let held = unit.apply(value);
                let within = held.clamp(low, high);
                let above_low = (within - low) / params.scale;
                let step = (above_low + 0.5) as u32 as f32;
                let lost = (step - above_low) * params.scale + (within - held);
                let is_clipped = (within - held).abs() > GRACE * params.scale;
                let noise = if is_clipped { &mut self.clipping_noise } else { &mut self.rounding_noise };
                *noise += f64::from(lost / unit.gain).powi(2);
                (*least, *greatest) = (least.min(step), greatest.max(step));
            }
        }
    }

    pub fn clipped_share(&self) -> f64 {
        self.clipped as f64 / self.histogram.iter().sum::<u64>().max(1) as f64
    }

    pub fn cause(&self) -> Cause {
        if self.clipping_noise > MUCH_CLIPPING * self.own_noise {
            Cause::Clipping
        } else if self.rounding_noise > MUCH_ROUNDING * self.own_noise {
            Cause::Rounding
        } else {
            Cause::Inside
        }
    }

    /// How many steps the median channel spans.
    pub fn typical_steps(&self) -> Option<u32> {
        let mut spans: Vec<u32> = self.extremes.iter().map(|(least, greatest)| (greatest - least) as u32 + 1).collect();
        spans.sort_unstable();
        spans.get(spans.len() / 2).copied()
    }
}
