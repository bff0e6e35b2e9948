//! What rounding a layer's weights will cost, before they are rounded.
//!
//! A filter's step follows its largest weight, and each of its errors is multiplied by an input. So to make a small input
//! channel larger is not free: its weights shrink, and keep fewer steps.

use planish_ir::{Graph, Node};

use crate::Statistics;
use crate::weights::Filters;

/// Error-compensating rounding leaves about this share of the noise of the nearest steps.
const LEFT_BY_COMPENSATION: f64 = 0.5;

pub struct WeightNoise<'g> {
    filters: Filters<'g>,
    /// For each filter and input channel, the largest magnitude among the taps.
    magnitudes: Vec<f32>,
    input_variances: Vec<f64>,
    output_gains: &'g [f64],
}

impl<'g> WeightNoise<'g> {
    /// `None` if the node is no layer.
    pub fn of(graph: &'g Graph, layer: &Node, statistics: &'g Statistics) -> Option<Self> {
        let filters = Filters::of(graph, layer)?;
        let mut magnitudes = vec![0f32; filters.outputs * filters.depth];
        for (output, row) in magnitudes.chunks_mut(filters.depth).enumerate() {
            for tap in filters.taps(output) {
                row.iter_mut().zip(tap).for_each(|(largest, weight)| *largest = largest.max(weight.abs()));
            }
        }
        let input_variances = statistics.channels(layer.inputs[0]).iter().map(|channel| channel.variance()).collect();
        Some(Self { filters, magnitudes, input_variances, output_gains: statistics.gains(layer.result()) })
    }

    /// The noise at the outputs, if the input's channels are multiplied by `factors` and the weights undo that.
    pub fn with(&self, factors: &[f32]) -> f64 {
        let Self { filters, .. } = self;
        if factors.len() != filters.inputs() || self.output_gains.is_empty() {
            return 0.0;
        }
        let inverses: Vec<f32> = factors.iter().map(|factor| factor.recip()).collect();
        let variances = self.input_variances.iter().zip(factors).map(|(variance, &f)| variance * f64::from(f).powi(2));
        let variances: Vec<f64> = variances.collect();
        let of_groups: Vec<f64> = variances.chunks(filters.depth).map(|group| group.iter().sum()).collect();
        let noise = |(output, magnitudes): (usize, &[f32])| {
            let first = filters.first_input(output);
            // Magnitudes are ordered as their bits are, and this form vectorises.
            let scaled =
                magnitudes.iter().zip(&inverses[first..]).map(|(weight, inverse)| (weight * inverse).to_bits());
            let step = f64::from(f32::from_bits(scaled.max().unwrap_or(0))) / 127.0;
            let gain = self.output_gains[output % self.output_gains.len()];
            gain * step * step / 12.0 * of_groups.get(first / filters.depth).unwrap_or(&0.0)
        };
        let of_one_tap: f64 = self.magnitudes.chunks(filters.depth).enumerate().map(noise).sum();
        LEFT_BY_COMPENSATION * of_one_tap * filters.taps(0).len() as f64
    }
}
