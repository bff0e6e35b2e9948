//! How near one model's outputs are to another's, gathered a sample at a time.

use planish_ir::{Dim, Tensor};
use serde::Serialize;

/// Stands for an infinite ratio, which JSON cannot hold.
pub(crate) const EXACT_DB: f64 = 200.0;

/// An output that varies by less than this share of its power does not vary: that much is the rounding of floats.
const CONSTANT: f64 = 1e-8;

/// How much of one output survives.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Fidelity {
    /// The output's name.
    pub output: String,
    /// The ratio of signal to error in decibels, where 6 dB is one bit. The signal is what varies from sample to
    /// sample, so no constant answer scores above 0; of an output that does not vary, it is the power. Equal outputs
    /// score 200, and nothing scores below -200.
    pub sqnr_db: f64,
    /// The share of rows along the last axis whose largest element stays in its place; `None` for rows of one.
    pub top1_agreement: Option<f64>,
    /// Of a language model's scores for the next token: the mean Kullback-Leibler divergence from the source's
    /// distribution, in nats. `None` for other outputs.
    pub divergence: Option<f64>,
}

#[derive(Default)]
pub(crate) struct Tally {
    samples: usize,
    elements: usize,
    /// Of the expected elements in each slot, with their number, for Welford's running variance.
    means: Vec<(f64, u64)>,
    /// Sums of squares: of the distances from the means, of the expected values, and of the errors.
    variation: f64,
    power: f64,
    noise: f64,
    /// The sum of the squares of each sample's noise.
    noise_squares: f64,
    last_noise: f64,
    rows: usize,
    agreeing_rows: usize,
}

impl Tally {
    /// Adds one sample's real values, which come in rows of `classes`.
    pub fn add(&mut self, expected: &[f64], actual: &[f64], classes: usize) {
        self.add_in_slots(expected, actual, classes, 0..);
    }

    /// As [`Tally::add`]. Elements that have the same slot share a mean.
    pub fn add_in_slots(
        &mut self,
        expected: &[f64],
        actual: &[f64],
        classes: usize,
        slots: impl IntoIterator<Item = usize>,
    ) {
        (self.samples, self.elements) = (self.samples + 1, self.elements + expected.len());
        let mut noise = 0.0;
        for ((slot, want), got) in slots.into_iter().zip(expected).zip(actual) {
            if slot >= self.means.len() {
                self.means.resize(slot + 1, (0.0, 0));
            }
            let (mean, count) = &mut self.means[slot];
            // A masked score is minus infinity in both models. Where the source gives NaN, nothing is right or wrong.
            if want.is_nan() || (want.is_infinite() && want == got) {
                continue;
            }
            let step = want - *mean;
            *count += 1;
            *mean += step / *count as f64;
            self.variation += step * (want - *mean);
            self.power += want * want;
            noise += (want - got).powi(2);
        }
        (self.noise, self.noise_squares) = (self.noise + noise, self.noise_squares + noise * noise);
        self.last_noise = noise;
        if classes > 1 {
            let rows = expected.chunks(classes).zip(actual.chunks(classes));
            self.rows += rows.len();
            self.agreeing_rows += rows.filter(|(want, got)| top(want) == top(got)).count();
        }
    }

    fn signal(&self) -> f64 {
        if self.variation <= CONSTANT * self.power { self.power } else { self.variation }
    }

    pub fn signal_per_sample(&self) -> f64 {
        self.signal() / self.samples as f64
    }

    pub fn power_per_sample(&self) -> f64 {
        self.power / self.samples as f64
    }

    /// Infinite if an error was not a number.
    pub fn noise_per_sample(&self) -> f64 {
        if self.noise.is_nan() { f64::INFINITY } else { self.noise / self.samples.max(1) as f64 }
    }

    pub fn signal_per_element(&self) -> f64 {
        self.signal() / self.elements as f64
    }

    pub fn sqnr(&self) -> f64 {
        decibels(self.signal(), self.noise)
    }

    /// The SQNR if the noise were so many of its standard errors larger.
    pub fn cautious_sqnr(&self, errors: f64) -> f64 {
        let spread = (self.noise_squares - self.noise.powi(2) / self.samples as f64).max(0.0).sqrt();
        decibels(self.signal(), self.noise + errors * spread)
    }

    /// Of the sample that was added last. Infinite if an error was not a number.
    pub fn last_noise(&self) -> f64 {
        if self.last_noise.is_nan() { f64::INFINITY } else { self.last_noise }
    }

    pub fn finish(&self, output: &str) -> Fidelity {
        Fidelity {
            output: output.to_owned(),
            sqnr_db: self.sqnr(),
            top1_agreement: (self.rows > 0).then(|| self.agreeing_rows as f64 / self.rows as f64),
            divergence: None,
        }
    }
}

/// For each element of a tensor of these sizes, its position among the axes that are fixed in `shape`. A place along an
/// open axis means nothing from one sample to the next.
pub(crate) fn slots(shape: &[Dim], dims: &[usize]) -> Vec<usize> {
    let mut slots = vec![0];
    for (dim, &size) in shape.iter().zip(dims) {
        let along = |&outer: &usize| (0..size).map(move |at| if dim.is_open() { outer } else { outer * size + at });
        slots = slots.iter().flat_map(along).collect();
    }
    slots
}

/// Always finite.
pub(crate) fn decibels(signal: f64, noise: f64) -> f64 {
    let ratio = if noise == 0.0 { EXACT_DB } else { 10.0 * (signal / noise).log10() };
    if ratio.is_nan() { -EXACT_DB } else { ratio.clamp(-EXACT_DB, EXACT_DB) }
}

/// Whether two tensors differ by no more than a change in the order of float operations explains.
pub(crate) fn is_same(expected: &Tensor, actual: &Tensor) -> bool {
    let (wanted, got) = (expected.to_f64(), actual.to_f64());
    let peak = wanted.iter().filter(|value| value.is_finite()).fold(0.0, |peak, value| value.abs().max(peak));
    let is_near = |(a, b): (&f64, &f64)| a == b || (a - b).abs() <= 1e-3 * peak || (a.is_nan() && b.is_nan());
    expected.ty() == actual.ty() && wanted.iter().zip(&got).all(is_near)
}

/// As [`is_same`], for a model that rounds computed floats to steps: there a last bit can move a whole step, and that
/// step moves others. Such runs differ as much as each does from the float model.
pub(crate) fn is_alike(expected: &Tensor, actual: &Tensor) -> bool {
    let (wanted, got) = (expected.to_f64(), actual.to_f64());
    let noise: f64 = wanted.iter().zip(&got).map(|(a, b)| (a - b).powi(2)).sum();
    is_same(expected, actual)
        || (expected.ty() == actual.ty() && decibels(wanted.iter().map(|a| a * a).sum(), noise) >= 10.0)
}

/// The position of the first largest element.
pub(crate) fn top(row: &[f64]) -> usize {
    (0..row.len()).fold(0, |best, index| if row[index] > row[best] { index } else { best })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compare(actual: [[f64; 2]; 2]) -> Fidelity {
        let mut tally = Tally::default();
        tally.add(&[101.0, 100.0], &actual[0], 2);
        tally.add(&[99.0, 100.0], &actual[1], 2);
        tally.finish("out")
    }

    #[test]
    fn the_signal_is_what_varies_between_samples() {
        let near = compare([[101.1, 100.0], [99.0, 99.9]]);
        assert!((near.sqnr_db - 20.0).abs() < 1e-6);
        assert_eq!(near.top1_agreement, Some(1.0));
        let constant = compare([[100.0; 2]; 2]);
        assert_eq!((constant.sqnr_db, constant.top1_agreement), (0.0, Some(0.5)));
    }

    #[test]
    fn an_output_that_does_not_vary_is_judged_against_its_power() {
        let mut tally = Tally::default();
        tally.add(&[10.0, f64::NEG_INFINITY], &[11.0, f64::NEG_INFINITY], 2);
        assert!((tally.sqnr() - 20.0).abs() < 1e-6);
    }

    #[test]
    fn a_copy_may_differ_only_by_rounding() {
        let same =
            |values: [f32; 3]| is_same(&Tensor::vector(vec![8.0, 0.0, f32::NAN]), &Tensor::vector(values.into()));
        assert!(same([8.0, 1e-6, f32::NAN]));
        assert!(!same([8.0, 0.1, f32::NAN]) && !same([8.0, f32::NAN, f32::NAN]) && !same([8.0, 0.0, 0.0]));
    }

    #[test]
    fn the_ratio_is_always_finite() {
        assert_eq!(compare([[101.0, 100.0], [99.0, 100.0]]).sqnr_db, EXACT_DB);
        assert_eq!(compare([[f64::NAN, 100.0], [99.0, 100.0]]).sqnr_db, -EXACT_DB);
        assert_eq!(compare([[f64::INFINITY, 100.0], [99.0, 100.0]]).sqnr_db, -EXACT_DB);
    }
}
