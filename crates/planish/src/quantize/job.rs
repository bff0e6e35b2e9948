//! Runs the quantizer once, or has it search, and holds the result to the floor and to the user's budget.

use planish_ir::{Graph, Tensor};
use planish_quant::{CallerError, Form, Precision, Progress, Quantized, Search, Verdict};

use super::budget::{BudgetCheck, Holdout};
use super::floor::{Evidence, Floor, WorstOutput, may_stream_unasked};
use super::methods::Trial;
use super::{Calibration, CpuCosts, QuickEngine, mend};
use crate::samples::Bound;
use crate::{Effort, Io, Model, QuantizeOptions, Recipe, Result, Runtime, Samples, text};

const PREFACE: &str =
    "# Found by --recipe auto. As --recipe, with the same samples and flags, it gives the same model.\n";

/// Layers that are fitted to the samples do better on those than on others: by up to so many decibels, and by twice as
/// many with few samples. Only a model that is nearer to the floor is tried again, with some samples held back.
const OVERFIT_DB: f64 = 8.0;
const FEW_SAMPLES: usize = 32;

/// Made-up inputs may drive a model beyond the ranges that statistics give it, which real ones would not. So weaker ones
/// are tried too. A ruined model fails on all.
const STRENGTHS: [f32; 3] = [0.25, 0.5, 1.0];

pub(super) struct QuantizeJob<'a> {
    /// Optimized.
    pub source: &'a Model,
    pub asked: &'a QuantizeOptions,
    /// Its recipe has the budget.
    pub options: &'a planish_quant::Options<'a>,
    pub has_floats: bool,
    pub calibration: Option<(&'a Samples, &'a Bound<'a>)>,
    pub saved: Option<&'a planish_quant::SavedStatistics>,
}

/// What a search is lent besides the samples.
struct SearchGoal<'a> {
    costs: &'a dyn planish_quant::Costs,
    offered: &'a [Precision],
    judge: &'a dyn Fn(&Model) -> Result<Verdict>,
}

impl QuantizeJob<'_> {
    /// Also gives the recipe, if `auto` has found one.
    pub fn run(&self) -> Result<(Quantized, Option<String>)> {
        let Some((_, samples)) = self.calibration else { return Ok((self.without_samples()?, None)) };
        let (budget, stream) = (self.options.recipe.budget, self.options.stream);
        // A least SQNR says all that the floor would, but for how a model with state does as a stream.
        let is_implied = budget.min_sqnr.is_some() && !may_stream_unasked(self.source, stream);
        let new_floor = || Floor::new(self.source, samples, budget.min_sqnr, stream, Evidence::Samples);
        let floor = (self.has_floor() && !is_implied).then(new_floor).transpose()?;
        if budget.is_empty() {
            let has_methods =
                self.asked.effort == Effort::Full && self.options.recipe.precisions().any(Precision::is_integer);
            let (plain, trial) = match (Holdout::new(samples.count(), stream).ok().filter(|_| has_methods), &floor) {
                (Some(quarter), Some(floor)) => {
                    self.by_best_methods(floor, samples, quarter).map(|(best, trial)| (best, Some(trial)))?
                }
                (Some(quarter), None) => (self.by_best_methods(&new_floor()?, samples, quarter)?.0, None),
                (None, _) => (self.quantize(self.options.effort, None)?, None),
            };
            let Some(floor) = floor else { return Ok((plain, None)) };
            return Ok((self.hold(&floor, plain, samples, None, trial)?, None));
        }
        let holdout = Holdout::new(samples.count(), stream)?;
        let check = BudgetCheck::new(self.source, samples, holdout, budget)?;
        let (mut quantized, found_recipe, way_out) = if self.asked.recipe == Recipe::Auto {
            let (recipe, quantized) = self.auto(&check, floor.as_ref(), samples, holdout)?;
            let recipe = Some(format!("{PREFACE}{}", recipe.to_toml()));
            (quantized, recipe, "no mix of precisions meets it; ask for less, or keep the model in float")
        } else {
            (
                self.quantize(self.options.effort, Some(holdout))?,
                None,
                "--recipe auto looks for a mix of precisions that meets it",
            )
        };
        if let Some(floor) = &floor {
            quantized = self.hold(floor, quantized, samples, Some(holdout), None)?;
        }
        check.enforce(&self.model(&quantized), way_out)?;
        Ok((quantized, found_recipe))
    }

    fn has_floor(&self) -> bool {
        self.asked.budget.min_sqnr != Some(crate::Budget::OFF)
    }

    pub fn model(&self, quantized: &Quantized) -> Model {
        self.source.with_module(quantized.graph.clone())
    }

    /// Lends `work` what the quantizer needs: those of the `samples` that `holdout` does not hold back, an engine, and an
    /// ear for progress.
    fn with_quantizer<T>(
        &self,
        samples: Option<&Bound>,
        holdout: Option<Holdout>,
        work: impl FnOnce(&mut Fitted, &QuickEngine, &mut dyn FnMut(Progress)) -> Result<T, planish_quant::Error>,
    ) -> Result<T> {
        let (model, observer) = (&self.source.unobserved(), &self.source.observer);
        let samples = &mut Fitted { all: Calibration { samples, saved: self.saved, model }, holdout };
        let progress = &mut |progress: Progress| observer.progress(progress.stage, progress.done, progress.total);
        work(samples, &QuickEngine(model), progress).map_err(|failure| {
            let failure = failure.renumbered(|fitted| holdout.map_or(fitted, |holdout| holdout.position(fitted)));
            self.source.blame_quantizer(failure, self.calibration.map(|(samples, _)| samples))
        })
    }

    /// By the recipe as it is.
    pub fn quantize(&self, effort: planish_quant::Effort, holdout: Option<Holdout>) -> Result<Quantized> {
        let options = &planish_quant::Options { effort, ..self.options.clone() };
        self.with_quantizer(self.calibration.map(|(_, bound)| bound), holdout, |samples, engine, progress| {
            planish_quant::quantize(self.source.graph(), samples, engine, options, progress)
        })
    }

    fn search(
        &self,
        goal: SearchGoal,
        samples: &Bound,
        holdout: Option<Holdout>,
    ) -> Result<(planish_quant::Recipe, Quantized)> {
        let SearchGoal { costs, offered, judge } = goal;
        let options =
            &planish_quant::Options { has_made_up_samples: self.calibration.is_none(), ..self.options.clone() };
        let judge = &mut |graph: &Graph| Ok(judge(&self.source.with_module(graph.clone()))?);
        self.with_quantizer(Some(samples), holdout, |samples, engine, progress| {
            Search { options, samples, engine, costs, offered, judge, progress }.run(self.source.graph())
        })
    }

    fn auto(
        &self,
        check: &BudgetCheck,
        floor: Option<&Floor>,
        samples: &Bound,
        holdout: Holdout,
    ) -> Result<(planish_quant::Recipe, Quantized)> {
        let judge = &|model: &Model| {
            let verdict = check.verdict(model)?;
            match floor.filter(|_| verdict.meets_budget) {
                Some(floor) => {
                    Ok(Some(floor.verdict(model, Some(holdout))?).filter(|low| !low.meets_budget).unwrap_or(verdict))
                }
                None => Ok(verdict),
            }
        };
        let mut offered = vec![Precision::Int16x8, Precision::Float, Precision::Dynamic];
        let reads_halves = matches!(self.source.runtime, Runtime::LiteRt | Runtime::Planish);
        offered.extend((self.has_floats && reads_halves).then_some(Precision::Float16));
        let whole_tensors = CpuCosts::new(self.asked.cpu.best());
        let costs = if let Form::Products(costs) = self.options.form { costs } else { &whole_tensors };
        self.search(SearchGoal { costs, offered: &offered, judge }, samples, Some(holdout))
    }

    /// From saved statistics, or by a recipe for weights alone. Made-up inputs judge the result.
    fn without_samples(&self) -> Result<Quantized> {
        let quantized = self.quantize(self.options.effort, None)?;
        let has_int4 = self.options.recipe.precisions().any(|precision| precision == Precision::WeightInt4);
        // A tensor becomes f16 only if it keeps 60 dB.
        let is_safe = self.options.recipe.precisions().all(|own| matches!(own, Precision::Float16 | Precision::Float));
        if is_safe || !self.has_floor() {
            return Ok(quantized);
        }
        let evidence = if has_int4 { Evidence::MadeUpStrictly } else { Evidence::MadeUp };
        let strengths = if self.saved.is_some() { &STRENGTHS[..] } else { &[1.0] };
        let real = self.saved.map(|saved| saved.output_rows(self.source.graph())).transpose();
        let real = real.map_err(|failure| self.source.blame_quantizer(failure, None))?.unwrap_or_default();
        for (tried, &strength) in (1..).zip(strengths) {
            let Some((_, samples)) = self.source.made_up_samples(self.saved, strength)? else { continue };
            let (source, model) = (self.source, self.model(&quantized));
            let samples = &samples.bind_to_run(source)?;
            let floor = Floor::new(source, samples, None, self.options.stream, evidence)?.with_real_outputs(&real);
            let worst = floor.read(&model, None)?;
            if floor.margin(&worst) >= 0.0 {
                return Ok(quantized);
            } else if tried == strengths.len() {
                return self.mend(&floor, &model, &worst, samples, None);
            }
        }
        if has_int4 {
            let reason = "4-bit weights ruin many models, and no made-up inputs suit this one; \
                          give --calibration, or --min-sqnr off";
            return Err(crate::ErrorKind::Samples.in_file(&self.source.path, reason));
        }
        self.source.observer.warning("no made-up inputs suit the model, so nothing has judged the result");
        Ok(quantized)
    }

    /// `quantized` if it is above the floor, or else what can be done about it. `holdout` says what it has not seen.
    /// If it has seen all, a `trial` may tell how its like does on others.
    fn hold(
        &self,
        floor: &Floor,
        quantized: Quantized,
        samples: &Bound,
        holdout: Option<Holdout>,
        trial: Option<Trial>,
    ) -> Result<Quantized> {
        let mut model = self.model(&quantized);
        let mut worst = floor.read(&model, holdout)?;
        let possible_holdout = holdout.or_else(|| Holdout::new(samples.count(), self.options.stream).ok());
        let overfit = if samples.count() < FEW_SAMPLES { 2.0 * OVERFIT_DB } else { OVERFIT_DB };
        let is_in_doubt = self.asked.effort == Effort::Full && (0.0..overfit).contains(&floor.margin(&worst));
        if is_in_doubt && holdout.is_none() && possible_holdout.is_some() {
            (model, worst) = match trial {
                Some(trial) => (trial.model, trial.worst),
                None => {
                    let model = self.model(&self.quantize(self.options.effort, possible_holdout)?);
                    floor.read(&model, possible_holdout).map(|worst| (model, worst))?
                }
            };
        }
        if floor.margin(&worst) < 0.0 {
            self.mend(floor, &model, &worst, samples, possible_holdout)
        } else {
            Ok(quantized)
        }
    }

    /// A model that is above the floor, where `ruined` is not. Only the default recipe may have one made.
    fn mend(
        &self,
        floor: &Floor,
        ruined: &Model,
        worst: &WorstOutput,
        samples: &Bound,
        holdout: Option<Holdout>,
    ) -> Result<Quantized> {
        let refusal = |way_out: &str| {
            let recipe = if self.asked.recipe == Recipe::Default { &Recipe::Int8 } else { &self.asked.recipe };
            let samples = if self.calibration.is_none() { "give --calibration; or " } else { "" };
            floor.refusal(ruined, worst, &recipe.to_string(), &format!("{samples}{way_out}"))
        };
        if !self.has_floats {
            return Err(refusal("--device has only integers, so try --recipe auto --min-sqnr 20 for 16 bits"));
        } else if self.asked.recipe != Recipe::Default {
            return Err(refusal("leave --recipe out, or give --recipe auto --min-sqnr 20"));
        }
        let sized = self.source.for_estimates(samples);
        let costs = &mend::FloatLayers { total_macs: sized.total_macs() };
        let goal = SearchGoal { costs, offered: &[Precision::Float], judge: &|model| floor.verdict(model, holdout) };
        let (_, mut mended) = self.search(goal, samples, holdout)?;
        let mut kept = floor.read(&self.model(&mended), holdout)?;
        if floor.margin(&kept) < 0.0 && self.asked.io != Io::Float {
            return Err(refusal("leave --io out, or give --recipe auto --min-sqnr 20"));
        } else if floor.margin(&kept) < 0.0 {
            (mended.graph, mended.warnings) = (self.source.graph().clone(), vec![]);
            kept = floor.read(self.source, None)?;
        }
        if let Some(change) = mend::describe(&sized, ruined.graph(), &mended.graph) {
            let (finding, kept) = (floor.finding(worst), text::decibels(kept.sqnr_db));
            self.source.observer.warning(&format!("int8 {finding}, so {change}. The least SQNR is now {kept}"));
        }
        Ok(mended)
    }
}

/// The samples that are not held back.
struct Fitted<'a> {
    all: Calibration<'a>,
    holdout: Option<Holdout>,
}

impl planish_quant::Samples for Fitted<'_> {
    fn count(&self) -> usize {
        self.all.count() - self.holdout.map_or(0, Holdout::held_back)
    }

    fn walk(&mut self, visit: &mut dyn FnMut(&[Tensor]) -> Result<(), CallerError>) -> Result<(), CallerError> {
        let mut positions = 0..;
        self.all.walk(&mut |sample| match positions.next() {
            Some(position) if self.holdout.is_some_and(|holdout| holdout.holds_back(position)) => Ok(()),
            _ => visit(sample),
        })
    }

    fn saved(&self) -> Option<&planish_quant::SavedStatistics> {
        self.all.saved()
    }
}
