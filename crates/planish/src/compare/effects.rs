//! What each layer's own error does to the outputs.
//!
//! That is measured by adding the error to the source model, and no other. It takes a run for each layer and sample, which
//! a large model cannot afford. But a few samples and layers have most of the error. So all layers are tried on some
//! samples, which gives each a *sensitivity*: the noise at the outputs for a unit of its own. On the other samples that
//! foretells the effects, and only the layers that look worst are tried.

use planish_ir::Tensor;

use super::probe::{Injection, Probe};
use crate::Result;

/// How many layers are tried on a sample where not all are.
const SUSPECTS: usize = 8;

/// One layer's sums over the samples. Noise at the outputs has an entry for each.
#[derive(Clone)]
struct Effect {
    /// Of the samples on which it was tried.
    own_noise: f64,
    measured: Vec<f64>,
    /// Of the others.
    foretold: Vec<f64>,
}

impl Effect {
    fn foretell(&self, own_noise: f64) -> impl Iterator<Item = f64> {
        let scale = if own_noise == 0.0 { 0.0 } else { own_noise / self.own_noise };
        self.measured.iter().map(move |noise| noise * scale)
    }
}

pub(super) struct Effects {
    /// The source model, which takes an error at each layer.
    source: Probe,
    /// Of each output, on one sample.
    signals: Vec<f64>,
    layers: Vec<Effect>,
    samples: usize,
}

pub(super) fn power(values: &[f32]) -> f64 {
    values.iter().map(|&value| f64::from(value).powi(2)).sum()
}

impl Effects {
    pub fn new(source: Probe, layers: usize, signals: Vec<f64>) -> Self {
        let zeros = vec![0.0; signals.len()];
        let layers = vec![Effect { own_noise: 0.0, measured: zeros.clone(), foretold: zeros }; layers];
        Self { source, signals, layers, samples: 0 }
    }

    /// `errors` are each layer's own on this sample, and `exact` the source's outputs.
    pub fn add(&mut self, sample: &[crate::Tensor], errors: Vec<Vec<f32>>, exact: &[Tensor], all: bool) -> Result<()> {
        let noises: Vec<f64> = errors.iter().map(|error| power(error)).collect();
        let threat = |layer: usize| {
            let ratios = self.layers[layer].foretell(noises[layer]).zip(&self.signals);
            ratios.map(|(noise, signal)| noise / signal).fold(0.0, f64::max)
        };
        let mut suspects: Vec<usize> = (0..errors.len()).collect();
        suspects.sort_by(|&a, &b| threat(b).total_cmp(&threat(a)));
        suspects.truncate(SUSPECTS);
        for (layer, (mut error, own_noise)) in errors.into_iter().zip(noises).enumerate() {
            let effect = &mut self.layers[layer];
            let is_known = effect.own_noise > 0.0;
            if own_noise == 0.0 || (is_known && !all && !suspects.contains(&layer)) {
                let foretold: Vec<f64> = effect.foretell(own_noise).collect();
                effect.foretold.iter_mut().zip(foretold).for_each(|(sum, noise)| *sum += noise);
                continue;
            }
            let feed =
                |at| if at == layer { Injection::Plus(std::mem::take(&mut error)) } else { Injection::Unchanged };
            let outputs = self.source.run(sample, feed)?.outputs;
            effect.own_noise += own_noise;
            for ((noise, want), got) in effect.measured.iter_mut().zip(exact).zip(outputs) {
                *noise += want.to_f64().iter().zip(got.to_f64()).map(|(a, b)| (a - b).powi(2)).sum::<f64>();
            }
        }
        self.samples += 1;
        Ok(())
    }

    /// The SQNR of the worst output, if this layer's error were the only one.
    pub fn sqnr(&self, layer: usize) -> f64 {
        let Effect { measured, foretold, .. } = &self.layers[layer];
        let noises = measured.iter().zip(foretold).map(|(a, b)| (a + b) / self.samples as f64);
        let ratios = self.signals.iter().zip(noises).map(|(&signal, noise)| super::fidelity::decibels(signal, noise));
        ratios.fold(super::fidelity::EXACT_DB, f64::min)
    }
}
