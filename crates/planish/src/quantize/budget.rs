//! Holds a quantized model to its budget, on samples that calibration has not seen.

use planish_quant::{Budget, Verdict};

use crate::compare::{Labels, Reference, SideBySide, Tallies, describe};
use crate::run::pool::Pool;
use crate::samples::Bound;
use crate::{ErrorKind, Model, Port, Result, Runner, Tensor, text};

const HELD_BACK: usize = 4;
const MIN_SAMPLES: usize = 2 * HELD_BACK;

/// The search wants the budget met with this many standard errors of the noise to spare, since it picks what passes.
const CAUTION: f64 = 1.5;

/// Which samples are kept from calibration: evenly spread, since they are often sorted by class, or a stream's last.
#[derive(Clone, Copy)]
pub(crate) struct Holdout {
    total: usize,
    /// One sample in so many is held back.
    every: usize,
    stream: bool,
}

impl Holdout {
    pub fn new(total: usize, stream: bool) -> Result<Self> {
        if total < MIN_SAMPLES {
            let reason = format!("a budget needs {MIN_SAMPLES} samples, to hold some back, but there are {total}");
            return Err(ErrorKind::Samples.because(reason));
        }
        Ok(Self { total, every: HELD_BACK, stream })
    }

    /// Holds back half as many.
    pub fn halved(self) -> Self {
        Self { every: 2 * self.every, ..self }
    }

    pub fn held_back(self) -> usize {
        self.total / self.every
    }

    /// Among all samples, of one that is given by its position among those not held back.
    pub fn position(self, fitted: usize) -> usize {
        if self.stream { fitted } else { fitted + fitted / (self.every - 1) }
    }

    pub fn holds_back(self, position: usize) -> bool {
        if self.stream { position >= self.total - self.held_back() } else { position % self.every == self.every - 1 }
    }
}

pub(crate) struct BudgetCheck<'a> {
    source: &'a Model,
    float: Pool<Runner>,
    samples: &'a Bound<'a>,
    holdout: Holdout,
    budget: Budget,
    /// Only if the budget needs them.
    labels: Option<Labels>,
}

/// What a model did on some of the samples.
struct Scores {
    tallies: Tallies,
    labels: Option<Labels>,
}

impl<'a> BudgetCheck<'a> {
    pub fn new(source: &'a Model, samples: &'a Bound<'a>, holdout: Holdout, budget: Budget) -> Result<Self> {
        let has_classes = |port: &Port| port.shape().last().is_some_and(|&classes| classes > Some(1));
        if budget.min_agreement.is_some() && !source.outputs().iter().any(has_classes) {
            return Err(source.fault("no output has classes along its last axis to agree on; give --min-sqnr"));
        }
        let labels = if budget.max_drop.is_some() { Labels::of(samples, source)? } else { None };
        if budget.max_drop.is_some() && labels.is_none() {
            return Err(ErrorKind::Usage.because("--max-drop needs the right class of each sample; give --labels"));
        }
        Ok(Self { source, float: real_runner(source, holdout)?, samples, holdout, budget, labels })
    }

    /// For the search, which is cautious: the samples that were fitted must not speak against the model either.
    pub fn verdict(&self, model: &Model) -> Result<Verdict> {
        let scores = self.measure(model)?;
        let excess = self.budget.min_sqnr.map(|least| {
            let tallies = scores.iter().flat_map(|scores| scores.tallies.telling());
            tallies.map(|(.., tally)| least - tally.cautious_sqnr(CAUTION)).fold(f64::MIN, f64::max)
        });
        let others = Budget { min_sqnr: None, ..self.budget };
        let meets_others = scores.iter().all(|scores| self.shortfall(scores, &others).is_none());
        let [_, all] = &scores;
        let mut noises = vec![0.0; all.tallies.len()];
        all.tallies.telling().for_each(|(at, _, tally)| noises[at] = 10f64.powf(-tally.sqnr() / 10.0));
        Ok(Verdict {
            meets_budget: meets_others && excess.is_none_or(|excess| excess <= 0.0),
            excess: excess.filter(|&excess| meets_others || excess > 0.0),
            noises,
        })
    }

    /// Fails unless the model meets the budget on the samples that were held back. `way_out` ends the error.
    pub fn enforce(&self, model: &Model, way_out: &str) -> Result<()> {
        let ([held_back, _], count) = (self.measure(model)?, self.holdout.held_back());
        let worst = held_back.tallies.telling().map(|(.., tally)| tally.sqnr()).fold(f64::INFINITY, f64::min);
        if let Some(shortfall) = self.shortfall(&held_back, &self.budget) {
            let reason = format_args!("the budget is missed on {count} held-back samples: {shortfall}; {way_out}");
            return Err(ErrorKind::Budget.in_file(&self.source.path, reason));
        }
        let worst = text::decibels(worst);
        self.source
            .observer
            .note(&format!("the budget is met on {count} held-back samples; the least SQNR is {worst}"));
        Ok(())
    }

    /// On the samples that were held back, and on all.
    fn measure(&self, model: &Model) -> Result<[Scores; 2]> {
        let empty = || Scores { tallies: Tallies::new(self.source, self.samples), labels: self.labels.clone() };
        let mut scores = [empty(), empty()];
        let fresh = self.holdout.stream.then(|| real_runner(self.source, self.holdout)).transpose()?;
        let (float, other) = (fresh.as_ref().unwrap_or(&self.float), real_runner(model, self.holdout)?);
        let count = |position, sample: Vec<Tensor>, [wanted, got]: [Vec<Tensor>; 2]| {
            for Scores { tallies, labels } in &mut scores[usize::from(!self.holdout.holds_back(position))..] {
                tallies.add(&sample, &wanted, &got);
                labels.iter_mut().for_each(|labels| labels.score(position, [&wanted[0], &got[0]]));
            }
        };
        let pass =
            SideBySide { source: self.source, samples: self.samples, stream: self.holdout.stream, task: "judging" };
        pass.run(Reference::Compiled(float), &other, |_| true, count)?;
        Ok(scores)
    }

    /// The first figure that is below the budget, in words.
    fn shortfall(&self, scores: &Scores, budget: &Budget) -> Option<String> {
        if let Some((most, accuracy)) = budget.max_drop.zip(scores.labels.as_ref().map(Labels::accuracy)) {
            // Without the slack, a drop of exactly so many points could fail by rounding.
            let drop = 100.0 * (accuracy.before - accuracy.after);
            if drop > most + 1e-9 {
                return Some(format!("accuracy drops by {drop:.1} points, not {most} at most"));
            }
        }
        scores.tallies.telling().find_map(|(_, metric, tally)| {
            let found = tally.finish("");
            let (found_figure, least) = match (budget.min_sqnr, budget.min_agreement.zip(found.top1_agreement)) {
                (Some(least), _) if found.sqnr_db < least => (text::decibels(found.sqnr_db), text::decibels(least)),
                (_, Some((least, share))) if share < least => {
                    (format!("a top-1 agreement of {}", text::percent(share)), text::percent(least))
                }
                _ => return None,
            };
            Some(format!("{} has {found_figure}, not {least}", describe(self.source, metric)))
        })
    }
}

fn real_runner(model: &Model, holdout: Holdout) -> Result<Pool<Runner>> {
    let mut runner = model.quick_runner()?;
    runner.give_real_values(holdout.stream);
    Ok(Pool::new(runner))
}
