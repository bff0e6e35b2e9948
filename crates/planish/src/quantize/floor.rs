//! The floor: an output that keeps less than 10 dB is ruined, and a model with one is not handed over unasked.

use planish_quant::{OutputRow, Verdict};

use super::budget::Holdout;
use crate::compare::fidelity::decibels;
use crate::compare::{Check, POOR_SQNR_DB, Reference, SideBySide, Tallies, describe};
use crate::run::pool::Pool;
use crate::samples::Bound;
use crate::{Error, ErrorKind, Model, Result, Runner, Tensor, text};

/// A search picks what passes, so it aims this many decibels higher.
const SPARE_DB: f64 = 2.0;

/// How many layers an error names.
const NAMED: usize = 3;

/// What a model is judged on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Evidence {
    Samples,
    /// Made-up inputs move a model's outputs less than real ones do. So their variance is too small a signal, as their
    /// power is too large a one. On trained models, the geometric mean of the two comes nearest to the real figure.
    MadeUp,
    /// For 4-bit weights, which often do ruin a model. Here the variance counts, so that doubt leads to a request for
    /// samples.
    MadeUpStrictly,
}

pub(super) struct Floor<'a> {
    /// Optimized.
    source: &'a Model,
    /// `None` if the source is run in pieces.
    float: Option<Pool<Runner>>,
    samples: &'a Bound<'a>,
    least_db: f64,
    stream: bool,
    evidence: Evidence,
    /// Each output on real samples, where saved statistics tell of it.
    real_outputs: &'a [Option<OutputRow>],
}

/// The output that keeps least of the source model's.
pub(super) struct WorstOutput {
    /// Of the worst output, or part of one.
    pub sqnr_db: f64,
    /// That output, in words.
    pub output: String,
    /// As in [`Verdict`].
    noises: Vec<f64>,
    /// On each sample that was held back, the sum of the outputs' ratios of noise to signal.
    held_back_noises: Vec<f64>,
}

impl WorstOutput {
    /// The noise of a few samples is often that of one among them, and so a matter of luck. So a model wins only if it also
    /// has less on most samples, by a standard deviation of the sign test.
    pub fn beats(&self, other: &Self) -> bool {
        let pairs = || self.held_back_noises.iter().zip(&other.held_back_noises);
        let (won, lost) =
            (pairs().filter(|(a, b)| a < b).count() as f64, pairs().filter(|(a, b)| a > b).count() as f64);
        let [own, theirs] = [self, other].map(|model| model.held_back_noises.iter().sum::<f64>());
        own < theirs && won - lost > (won + lost).sqrt()
    }
}

impl<'a> Floor<'a> {
    /// A `min_sqnr` below the floor lowers it.
    pub fn new(
        source: &'a Model,
        samples: &'a Bound<'a>,
        min_sqnr: Option<f64>,
        stream: bool,
        evidence: Evidence,
    ) -> Result<Self> {
        let least_db = min_sqnr.map_or(POOR_SQNR_DB, |asked| asked.min(POOR_SQNR_DB));
        let is_whole = stream || may_stream_unasked(source, stream) || !source.is_better_run_in_pieces();
        let float = is_whole.then(|| source.quick_runner().map(Pool::new)).transpose()?;
        Ok(Self { source, float, samples, least_db, stream, evidence, real_outputs: &[] })
    }

    /// Lets what is known of real samples correct what made-up inputs show.
    pub fn with_real_outputs(self, real_outputs: &'a [Option<OutputRow>]) -> Self {
        Self { real_outputs, ..self }
    }

    /// By how many decibels the worst output is above the floor.
    pub fn margin(&self, worst: &WorstOutput) -> f64 {
        worst.sqnr_db - self.least_db
    }

    /// On all samples. With a holdout, the noise on those that it holds back counts too.
    pub fn read(&self, model: &Model, holdout: Option<Holdout>) -> Result<WorstOutput> {
        let other = Pool::new(model.quick_runner()?);
        let worst = self.read_one_way(&other, holdout, self.stream)?;
        if !may_stream_unasked(self.source, self.stream) {
            return Ok(worst);
        }
        let carried = match self.read_one_way(&other, holdout, true) {
            // The model's own checks may refuse these samples as a sequence, as when its cache is full.
            Err(error) if error.kind() == ErrorKind::Samples => return Ok(worst),
            carried => carried?,
        };
        let noises = worst.noises.iter().zip(&carried.noises).map(|(&reset, &carried)| reset.max(carried)).collect();
        let held_back_noises = [&worst.held_back_noises[..], &carried.held_back_noises].concat();
        let carried = WorstOutput { output: format!("{}, as a stream,", carried.output), ..carried };
        Ok(WorstOutput { noises, held_back_noises, ..if carried.sqnr_db < worst.sqnr_db { carried } else { worst } })
    }

    fn read_one_way(&self, other: &Pool<Runner>, holdout: Option<Holdout>, stream: bool) -> Result<WorstOutput> {
        let fresh = |pool: &Pool<Runner>| {
            let mut runner = pool.new_instance()?;
            runner.give_real_values(stream);
            Ok::<_, Error>(Pool::new(runner))
        };
        let [mut all, mut held_back] = [(); 2].map(|()| Tallies::new(self.source, self.samples));
        let mut of_each = vec![];
        let count = |position, sample: Vec<Tensor>, [wanted, got]: [Vec<Tensor>; 2]| {
            all.add(&sample, &wanted, &got);
            if holdout.is_some_and(|holdout| holdout.holds_back(position)) {
                held_back.add(&sample, &wanted, &got);
                of_each.push((0..held_back.len()).map(|at| held_back.tally(at).last_noise()).collect::<Vec<_>>());
            }
        };
        let pass = SideBySide { source: self.source, samples: self.samples, stream, task: "judging" };
        let float = self.float.as_ref().map(fresh).transpose()?;
        let reference = float.as_ref().map_or(Reference::InPieces(self.source), Reference::Compiled);
        pass.run(reference, &fresh(other)?, |_| true, count)?;

        let mut worst = WorstOutput {
            sqnr_db: f64::INFINITY,
            output: String::new(),
            noises: vec![0.0; all.len()],
            held_back_noises: vec![0.0; of_each.len()],
        };
        for (at, metric, tally) in all.telling() {
            let noise = tally.noise_per_sample().max(held_back.tally(at).noise_per_sample());
            let signal = match self.evidence {
                Evidence::MadeUp => (tally.signal_per_sample() * tally.power_per_sample()).sqrt(),
                Evidence::Samples | Evidence::MadeUpStrictly => tally.signal_per_sample(),
            };
            let sqnr_db = match self.real_outputs.get(metric.output).filter(|_| metric.part.is_none()) {
                // Made-up inputs may hardly move an output that real ones do.
                Some(Some(real)) => {
                    decibels(signal.max(real.variance), noise * real_share_of_noise(real, tally.power_per_sample()))
                }
                _ => decibels(signal, noise),
            };
            for (sum, noises) in worst.held_back_noises.iter_mut().zip(&of_each) {
                *sum += noises[at] / signal.max(f64::MIN_POSITIVE);
            }
            tracing::info!("floor: {} keeps {sqnr_db:.1} dB", describe(self.source, metric));
            worst.noises[at] = 10f64.powf(-sqnr_db / 10.0);
            if sqnr_db < worst.sqnr_db {
                (worst.sqnr_db, worst.output) = (sqnr_db, describe(self.source, metric));
            }
        }
        Ok(worst)
    }

    /// For a search.
    pub fn verdict(&self, model: &Model, holdout: Option<Holdout>) -> Result<Verdict> {
        let worst = self.read(model, holdout)?;
        let excess = SPARE_DB - self.margin(&worst);
        Ok(Verdict { meets_budget: excess <= 0.0, excess: Some(excess), noises: worst.noises })
    }

    /// What became of the `worst` output, in words that go on from the name of a recipe.
    pub fn finding(&self, worst: &WorstOutput) -> String {
        let inputs = if self.evidence == Evidence::Samples { "" } else { " on made-up inputs" };
        match worst.sqnr_db {
            ..=-200.0 => format!("leaves nothing of {}{inputs}", worst.output),
            found => format!("leaves {} with {}{inputs}", worst.output, text::decibels(found)),
        }
    }

    /// The error for a ruined `model`, which `recipe` has made.
    pub fn refusal(&self, model: &Model, worst: &WorstOutput, recipe: &str, way_out: &str) -> Error {
        let (finding, least) = (self.finding(worst), text::decibels(self.least_db));
        let layers = match self.worst_layers(model) {
            Ok(layers) => layers,
            Err(error) => return error,
        };
        let reason = format_args!(
            "{recipe} {finding}, where {least} is the least of any use{layers}\n\
             {way_out}; --min-sqnr off writes it all the same"
        );
        ErrorKind::Budget.in_file(&self.source.path, reason)
    }

    fn worst_layers(&self, model: &Model) -> Result<String> {
        let source = &self.source.unobserved();
        let check = Check { source, other: model, samples: self.samples, stream: self.stream, is_quick: false };
        let mut layers = check.run_other(model.quick_runner()?, None)?.layers;
        layers.sort_by(|a, b| a.effect_sqnr_db.total_cmp(&b.effect_sqnr_db));
        if !layers.is_empty() {
            return Ok(format!("; most is lost in {}", names(layers.iter().take(NAMED).map(|layer| &*layer.name))));
        }
        // The layers of a model with state are not compared one by one.
        let sized = source.for_estimates(self.samples);
        let layers = sized.nested_nodes().filter(|(graph, node)| graph.macs(node) > 0);
        let layers: Vec<&str> = layers.map(|(_, node)| &*node.name).collect();
        Ok(if layers.is_empty() { String::new() } else { format!("; its layers are {}", names(layers.into_iter())) })
    }
}

/// Probabilities are noisy only where a classifier is undecided, as it is on made-up inputs more often than on real ones.
/// So their noise goes with their impurity. A ruined model is wrong on clear cases too, hence the bound.
fn real_share_of_noise(real: &OutputRow, made_up_power: f64) -> f64 {
    const LEAST: f64 = 0.25;
    let made_up_impurity = 1.0 - made_up_power;
    let is_lower = |impurity: &f64| impurity.max(0.0) < made_up_impurity;
    real.impurity.filter(is_lower).map_or(1.0, |impurity| (impurity / made_up_impurity).max(LEAST))
}

/// Without `stream`, nobody has said how a model with state will be run, so it must work as a stream too. But state that
/// grows is emptied before each sample.
pub(super) fn may_stream_unasked(model: &Model, stream: bool) -> bool {
    !stream && !model.graph().state().is_empty() && model.graph().state_symbols().is_empty()
}

/// The first few, each once, and the number of the others.
pub(super) fn names<'n>(names: impl Iterator<Item = &'n str>) -> String {
    const MOST: usize = 6;
    let mut seen = std::collections::HashSet::new();
    let names: Vec<_> = names.filter(|name| seen.insert(*name)).map(|name| format!("`{name}`")).collect();
    let more = if names.len() > MOST { format!(" and {} more", names.len() - MOST) } else { String::new() };
    format!("{}{more}", names[..names.len().min(MOST)].join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noise_is_discounted_only_for_probabilities_that_real_samples_decide_more_clearly() {
        let share = |impurity, power| real_share_of_noise(&OutputRow { variance: 1.0, impurity }, power);
        assert_eq!(share(Some(0.25), 0.5), 0.5);
        assert_eq!(share(Some(0.0), 0.5), 0.25);
        assert_eq!([share(None, 0.5), share(Some(0.25), 0.9), share(Some(0.0), 1.0)], [1.0; 3]);
    }
}
