//! Chooses among the quantizer's methods for each model, on samples that they have not seen.
//!
//! What full effort adds is fitted to the samples, and on an odd model or on few samples it may fit chance. So it is held
//! against `--effort fast` on held-back samples. If that does better, each half of full effort gets a trial too.

use planish_quant::{Effort, Quantized};

use super::budget::Holdout;
use super::floor::{Floor, WorstOutput};
use super::job::QuantizeJob;
use crate::samples::Bound;
use crate::{Error, Model, Result};

/// With so many samples and so many multiply-accumulates on all of them, a clear winner is not made a second time. An
/// eighth of the samples then stays held back.
const MANY_SAMPLES: usize = 64;
const MUCH_WORK: u64 = 20_000_000_000;

/// A model that was made without some samples, and how it did.
pub(super) struct Trial {
    pub model: Model,
    pub worst: WorstOutput,
}

struct Candidate {
    effort: Effort,
    quantized: Quantized,
    trial: Trial,
}

impl Candidate {
    fn beats(&self, other: &Self) -> bool {
        self.trial.worst.beats(&other.trial.worst)
    }
}

impl QuantizeJob<'_> {
    /// The result, and the trial that its methods won. `quarter` is what a trial holds back unless the work is great.
    pub(super) fn by_best_methods(
        &self,
        judge: &Floor,
        samples: &Bound,
        quarter: Holdout,
    ) -> Result<(Quantized, Trial)> {
        let work = self.source.for_estimates(samples).total_macs().saturating_mul(samples.count() as u64);
        let is_costly = samples.count() >= MANY_SAMPLES && work >= MUCH_WORK;
        let holdout = Some(if is_costly { quarter.halved() } else { quarter });
        let tried = |effort| {
            let quantized = self.quantize(effort, holdout)?;
            let model = self.model(&quantized);
            Ok::<_, Error>(Candidate { effort, quantized, trial: Trial { worst: judge.read(&model, holdout)?, model } })
        };
        let (mut best, fast) = (tried(Effort::Full)?, tried(Effort::Fast)?);
        if fast.beats(&best) {
            best = fast;
            for effort in [Effort::Ranges, Effort::Weights] {
                let other = tried(effort)?;
                if other.beats(&best) {
                    best = other;
                }
            }
        }
        let Candidate { effort, quantized, trial } = best;
        tracing::info!("methods: {effort:?} wins with {:.1} dB", trial.worst.sqnr_db);

        // A poor figure may be that of a bad sample among the held-back ones, which calibration will name.
        let is_kept = is_costly && effort == Effort::Full && judge.margin(&trial.worst) >= 0.0;
        let result = if is_kept { quantized } else { self.quantize(effort, None)? };
        Ok((result, trial))
    }
}
