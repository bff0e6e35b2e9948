//! Holds one model against another: at the outputs here, and layer by layer in `layers`.

mod advice;
pub(crate) mod culprits;
mod divergence;
mod effects;
pub(crate) mod fidelity;
mod gains;
mod labels;
mod layers;
mod pairs;
mod pass;
mod probe;
mod readers;
mod tallies;
mod text;
mod totals;

use divergence::Divergence;
use fidelity::Tally;
pub use labels::Accuracy;
pub(crate) use labels::Labels;
pub use layers::Layer;
pub(crate) use pass::{Reference, SideBySide};
use planish_ir::Graph;
use serde::Serialize;
pub(crate) use tallies::{Tallies, describe};
pub(crate) use text::{findings, outputs_table};
pub use totals::Cause;

use crate::run::pool::Pool;
use crate::samples::Bound;
use crate::{CodeOptions, ErrorKind, Fidelity, Model, Port, Result, RunOptions, Runner, Samples};

/// Below this, the error is a third of the signal.
pub(crate) const POOR_SQNR_DB: f64 = 10.0;
/// Above this, an output needs no advice.
pub(crate) const GOOD_SQNR_DB: f64 = 20.0;
/// A quick check runs as many samples as so many multiply-accumulates allow, within the bounds.
const QUICK_MACS: u64 = 2_000_000_000;
const QUICK_SAMPLES: (u64, u64) = (16, 256);

/// How [`Model::compare`] works.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CompareOptions {
    /// Carries state from each sample to the next.
    pub stream: bool,
    /// What code computes the outputs. This machine must be able to run it.
    pub code: CodeOptions,
}

/// What a model has lost against its source, and where. It prints as `planish compare` does.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// In the models' order.
    pub outputs: Vec<Fidelity>,
    /// How many samples `outputs` was measured on.
    pub samples: usize,
    /// Present if there were labels.
    pub accuracy: Option<Accuracy>,
    /// The layers that both models have, in the order in which they run.
    pub layers: Vec<Layer>,
    /// What might help.
    pub advice: Vec<String>,
    /// The text of a recipe file that keeps the worst layers in float, if an int8 model needs that.
    pub mending_recipe: Option<String>,
}

/// Two models whose outputs are to be compared.
pub(crate) struct Check<'a> {
    /// Its observer hears the warnings.
    pub source: &'a Model,
    pub other: &'a Model,
    pub samples: &'a Bound<'a>,
    pub stream: bool,
    /// Takes few samples, and looks into a large model only if an output is poor.
    pub is_quick: bool,
}

impl Model {
    /// Measures the error of `other` against this model. Each sample runs at its own sizes.
    pub fn compare(&self, other: &Self, samples: &Samples, options: &CompareOptions) -> Result<Comparison> {
        let samples = samples.for_stream(options.stream);
        let samples = samples.bind(self)?;
        self.check_ports(other, Self::inputs, "input")?;
        if samples.differ_in_shape() && other.graph().is_static() {
            return Err(other.fault("it takes one shape, but the samples differ in theirs"));
        }
        let (source, other) = (self.sized_by(&samples)?, other.sized_by(&samples)?);
        source.check_ports(&other, |model| model.outputs_on(&samples), "output")?;
        let labels = Labels::of(&samples, &source)?;
        let run = RunOptions { stream: options.stream, code: options.code.clone(), ..Default::default() };
        let check = Check { source: &source, other: &other, samples: &samples, stream: run.stream, is_quick: false };
        check.run([source.runner(&run)?, other.runner(&run)?], labels)
    }

    /// A graph that tells what each node costs on the largest sample.
    pub(crate) fn for_estimates(&self, samples: &Bound) -> Graph {
        planish_quant::for_estimates(self.graph(), &samples.input_sizes())
    }

    /// The caller's outputs, with the sizes that the largest sample tells.
    fn outputs_on(&self, samples: &Bound) -> Vec<Port> {
        let (mut ports, sizes) = (self.outputs(), self.graph().bind(&samples.input_sizes()).unwrap_or_default());
        for port in &mut ports {
            port.ty.shape = sizes.shape(&port.ty.shape).unwrap_or_else(|_| port.ty.shape.clone());
        }
        ports
    }

    /// Ports go by position, since converters rename them.
    fn check_ports(&self, other: &Self, side: impl Fn(&Self) -> Vec<Port>, kind: &str) -> Result<()> {
        let (ours, theirs) = (side(self), side(other));
        let agree = |(a, b): (&Port, &Port)| {
            let (a, b) = (a.shape(), b.shape());
            a.len() == b.len() && a.iter().zip(&b).all(|(a, b)| a.is_none() || b.is_none() || a == b)
        };
        if ours.len() == theirs.len() && ours.iter().zip(&theirs).all(agree) {
            return Ok(());
        }
        let list = |ports: &[Port]| ports.iter().map(Port::to_string).collect::<Vec<_>>().join(", ");
        let (ours, theirs, path) = (list(&ours), list(&theirs), self.path.display());
        Err(other.fault(format_args!("its {kind}s are {theirs}, but those of {path} are {ours}; shapes must agree")))
    }
}

impl Check<'_> {
    pub fn run(&self, [mut source, other]: [Runner; 2], labels: Option<Labels>) -> Result<Comparison> {
        source.give_real_values(self.stream);
        self.against(Reference::Compiled(&Pool::new(source)), other, labels)
    }

    /// As [`Check::run`], with the source run in whichever way memory allows.
    pub fn run_other(&self, other: Runner, labels: Option<Labels>) -> Result<Comparison> {
        if self.source.is_large()
            && !self.stream
            && let source = self.source.unobserved().optimize()?
            && source.is_better_run_in_pieces()
        {
            return self.against(Reference::InPieces(&source), other, labels);
        }
        self.run([self.source.quick_runner()?, other], labels)
    }

    fn against(&self, reference: Reference, mut other: Runner, mut labels: Option<Labels>) -> Result<Comparison> {
        let (total, ports) = (self.samples.count(), self.source.outputs());
        let macs = self.source.for_estimates(self.samples).total_macs();
        let affordable = (QUICK_MACS / macs.max(1)).clamp(QUICK_SAMPLES.0, QUICK_SAMPLES.1);
        let count = if self.is_quick { total.min(affordable as usize) } else { total };
        let mut tallies = Tallies::new(self.source, self.samples);
        let mut divergences = Divergence::of_outputs(self.source.graph());
        let (mut taken, mut kept) = (0, vec![]);
        other.give_real_values(self.stream);
        let is_wanted = |position| if self.stream { position < count } else { is_picked(position, count, total) };
        let pass = SideBySide { source: self.source, samples: self.samples, stream: self.stream, task: "comparing" };
        pass.run(reference, &Pool::new(other), is_wanted, |position, sample, [wanted, got]| {
            tallies.add(&sample, &wanted, &got);
            for ((divergence, want), got) in divergences.iter_mut().zip(&wanted).zip(&got) {
                if let (Some(divergence), Some(&classes)) = (divergence, want.shape().last()) {
                    divergence.add(&want.0.to_f64(), &got.0.to_f64(), classes);
                }
            }
            if let Some(labels) = &mut labels {
                labels.score(position, [&wanted[0], &got[0]]);
            }
            if is_picked(taken, layers::MAX_SAMPLES, count) {
                kept.push(sample);
            }
            taken += 1;
        })?;
        self.warn_of_lost_parts(&tallies);
        let tallies = tallies.wholes();
        let fidelity = |((tally, port), divergence): ((&Tally, &Port), Option<Divergence>)| Fidelity {
            divergence: divergence.and_then(|divergence| divergence.mean()),
            ..self.judge(tally, port.name())
        };
        let outputs: Vec<_> = tallies.iter().zip(&ports).zip(divergences).map(fidelity).collect();
        let is_poor = outputs.iter().any(|output| output.sqnr_db < POOR_SQNR_DB);
        let layers = match layers::measure(self.source, self.other, &kept, &tallies, self.is_quick && !is_poor) {
            // The outputs were measured all the same, and a model is not lost for want of its diagnosis.
            Err(error) if error.kind() != ErrorKind::Samples => {
                self.source.observer.warning(&format!("the layers could not be compared: {error}"));
                vec![]
            }
            layers => layers?,
        };
        let advice = advice::advice(&outputs, &layers, self.other.graph());
        let mending_recipe = advice::mending_recipe(&outputs, &layers, self.other.graph());
        let accuracy = labels.map(|labels| labels.accuracy());
        Ok(Comparison { outputs, samples: count, accuracy, layers, advice, mending_recipe })
    }

    fn warn_of_lost_parts(&self, tallies: &Tallies) {
        for (_, metric, tally) in tallies.telling().filter(|(_, metric, _)| metric.part.is_some()) {
            if tally.sqnr() < POOR_SQNR_DB {
                self.source.observer.warning(&format!(
                    "{} is far from the source model's ({:.1} dB), which larger values beside it hide; try --recipe auto",
                    describe(self.source, metric),
                    tally.sqnr()
                ));
            }
        }
    }

    fn judge(&self, tally: &Tally, name: &str) -> Fidelity {
        let fidelity = tally.finish(name);
        if fidelity.sqnr_db < POOR_SQNR_DB {
            let found = crate::text::decibels(fidelity.sqnr_db);
            self.source.observer.warning(&format!("output {name:?} is far from the source model's ({found})"));
        }
        fidelity
    }
}

/// Picks `count` of `total` positions evenly, since samples are often sorted by class.
fn is_picked(position: usize, count: usize, total: usize) -> bool {
    position * count % total < count
}

fn spread<T>(items: &[T], count: usize) -> impl Iterator<Item = &T> {
    items.iter().enumerate().filter(move |(at, _)| is_picked(*at, count, items.len())).map(|(_, item)| item)
}
