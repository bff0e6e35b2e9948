//! Connects the quantizer to samples and to an engine.

mod budget;
pub(crate) mod calibrate;
pub(crate) mod checked;
mod costs;
mod destination;
mod floor;
mod job;
mod mend;
mod methods;
mod ports;
pub(crate) mod recipe;

use std::time::Instant;

use planish_ir::{Graph, Tensor};
use planish_quant::{CallerError, Executable, Form, LayerTest, Precision};

use self::costs::{CpuCosts, ProductCosts};
use self::destination::Capabilities;
use self::job::QuantizeJob;
use crate::run::pool::Pool;
use crate::samples::Bound;
use crate::{Budget, Cpu, Effort, Error, ErrorKind, Io, Model, Recipe, Result, Runtime, Samples};

/// How [`Model::quantize`] works.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct QuantizeOptions {
    /// The types of weights and activations.
    pub recipe: Recipe,
    /// What [`Recipe::Auto`] aims at. With any recipe, to miss it is an error.
    pub budget: Budget,
    /// Whose speed [`Recipe::Auto`] and [`Runtime::Planish`] go by. [`Model::build`] takes that of its code.
    pub cpu: Cpu,
    /// How much time to spend on accuracy.
    pub effort: Effort,
    /// The types of inputs and outputs.
    pub io: Io,
    /// The types of single inputs and outputs, by name, where they differ from `io`.
    pub port_io: Vec<(String, Io)>,
    /// For a model with state: the samples are a sequence, and each meets the state that the one before has left.
    pub stream: bool,
    /// They give the ranges, in place of the calibration samples. Those, if there are any, still fit each layer.
    pub statistics: Option<crate::Statistics>,
    /// An accelerator. An op that it runs gets a precision in which it does, whatever the recipe says.
    pub device: Option<crate::Device>,
    /// The result is known to be written as ONNX, which has no integer form of a loop or a recurrent layer.
    pub(crate) is_for_onnx: bool,
    /// The result is known to be compiled for `cpu`.
    pub(crate) is_for_library: bool,
}

impl QuantizeOptions {
    /// The recipe's rules and the budget, unless the options make no sense together.
    fn checked_rules(&self, has_samples: bool) -> Result<planish_quant::Recipe> {
        let rules = self.recipe.rules(&self.budget)?;
        let (has_integers, has_budget) = (rules.precisions().any(Precision::is_integer), !rules.budget.is_empty());
        if has_integers && !has_samples && self.statistics.is_none() {
            let reason = format!("the {} recipe needs samples; give typical inputs with --calibration", self.recipe);
            return Err(ErrorKind::Samples.because(reason));
        }
        if self.recipe == Recipe::Auto && !has_budget {
            let reason = "the auto recipe needs a budget; give --min-sqnr, --min-agreement or --max-drop";
            return Err(ErrorKind::Usage.because(reason));
        }
        if has_budget && !has_samples {
            return Err(ErrorKind::Samples.because("a budget is judged on samples; give them with --calibration"));
        }
        if !has_integers && self.has_integer_ports() {
            let reason = format!("the {} recipe keeps activations in float; leave --io out", self.recipe);
            return Err(ErrorKind::Usage.because(reason));
        }
        Ok(rules)
    }
}

impl Model {
    /// Optimizes and quantizes. `calibration` should be typical inputs, scaled as in training. Each sample runs at its
    /// own sizes, and open axes stay open. For [`Runtime::Micro`] they get the sizes of the samples.
    ///
    /// It never gives a model that has an output under 10 dB, unless [`Budget::min_sqnr`] allows that. The default recipe
    /// mends such a model, and any other fails with [`ErrorKind::Budget`].
    pub fn quantize(&self, calibration: Option<&Samples>, options: &QuantizeOptions) -> Result<Self> {
        self.check_onnx_has(&options.recipe)?;
        let calibration = calibration.map(|samples| samples.for_stream(options.stream));
        let calibration = calibration.as_ref();
        let recipe = options.checked_rules(calibration.is_some())?;
        let has_integers = recipe.precisions().any(Precision::is_integer);
        if self.runtime == Runtime::Planish && options.device.is_some() {
            return Err(ErrorKind::Usage
                .because("an accelerator needs a .tflite file; leave out --runtime planish or --device"));
        }
        options.check_ports(self.graph()).map_err(|reason| ErrorKind::Usage.in_file(&self.path, reason))?;
        // Statistics are tied to the sizes that they were taken with.
        let source = match calibration.filter(|_| self.runtime == Runtime::Micro && options.statistics.is_none()) {
            Some(samples) => self.bounded_by(std::slice::from_ref(samples))?.optimize()?,
            None => self.optimize()?,
        };
        let destination = Capabilities::new(&source, options);
        let has_floats = destination.has_floats();
        if !has_integers && !has_floats {
            let reason = format!("the {} recipe computes in floats, which --device lacks; use int8", options.recipe);
            return Err(ErrorKind::Usage.because(reason));
        }
        destination.warn(&recipe);

        let (_span, start) = (tracing::info_span!("quantize").entered(), Instant::now());
        let samples = calibration.map(|samples| samples.bind(&source)).transpose()?;
        let saved =
            options.statistics.as_ref().map(|saved| saved.check(&source, &recipe, options.stream)).transpose()?;
        let costs = ProductCosts(options.cpu.best());
        let gains_by_light_pairs: LayerTest = &|graph, layer| costs::gains_by_light_pairs(&options.cpu, graph, layer);
        // Unasked, a file for another runtime does not depend on the machine that made it.
        let knows_cpu = self.runtime == Runtime::Planish || options.is_for_library || options.cpu != Cpu::default();
        let inner = planish_quant::Options {
            recipe,
            destination: Some(&|graph, node, precision| destination.has(graph, node, precision)),
            form: match self.runtime {
                Runtime::Planish => Form::Products(&costs),
                _ if options.is_for_onnx && has_floats => Form::Qdq,
                _ => Form::Tflite,
            },
            wants_light_pairs: knows_cpu.then_some(gains_by_light_pairs),
            effort: match options.effort {
                Effort::Full => planish_quant::Effort::Full,
                Effort::Fast => planish_quant::Effort::Fast,
            },
            io: match options.io {
                Io::Float => planish_quant::Io::Float,
                Io::Quantized | Io::Uint8 => planish_quant::Io::Quantized,
            },
            stream: options.stream,
            symmetric: self.runtime == Runtime::TensorRt,
            has_made_up_samples: false,
        };
        let bound = calibration.zip(samples.as_ref());
        let job =
            QuantizeJob { source: &source, asked: options, options: &inner, has_floats, calibration: bound, saved };
        let (quantized, found_recipe) = job.run()?;
        tracing::info!("quantize: {} nodes, {:.2?}", quantized.graph.nodes().len(), start.elapsed());

        for (name, range) in &quantized.input_ranges {
            self.observer.note(&format!("input {name:?} spans {:?} to {:?} in the samples", range.min, range.max));
        }
        for warning in &quantized.warnings {
            self.observer.warning(&warning.to_string());
        }
        let is_rounded = quantized.graph.nested_nodes().any(|(graph, node)| mend::is_rounded(graph, node));
        if self.runtime == Runtime::Planish && has_integers && !is_rounded {
            self.observer.warning("no layer multiplies integers, since none would gain by it");
        }
        let (sources, checksum) = (self.sources_with(calibration), self.checksum.after("quantize"));
        let graph = ports::retyped(quantized.graph, options).map_err(|error| self.fault(error))?;
        let result = Self { sources, checksum, found_recipe, ..self.with_module(graph) };
        self.dump_graph("quantize", &result.module);
        result.optimize()
    }

    /// The SQNR of the worst output of each of `others`, on all samples.
    pub(crate) fn least_sqnrs<const N: usize>(
        &self,
        others: [&Self; N],
        samples: &Bound,
        stream: bool,
    ) -> Result<[f64; N]> {
        let (source, mut found) = (self.optimize()?, [0.0; N]);
        let judge = floor::Floor::new(&source, samples, None, stream, floor::Evidence::Samples)?;
        for (sqnr_db, other) in found.iter_mut().zip(others) {
            *sqnr_db = judge.read(other, None)?.sqnr_db;
        }
        Ok(found)
    }

    pub(crate) fn blame_quantizer(&self, error: planish_quant::Error, calibration: Option<&Samples>) -> Error {
        match error {
            planish_quant::Error::Caller(ours) => ours.downcast::<Error>().map_or_else(|e| self.bug(e), |error| *error),
            planish_quant::Error::ResultNotFinite { sample, node } if let Some(samples) = calibration => {
                samples.blame_node(self, sample, &node)
            }
            planish_quant::Error::Scratch(_) => ErrorKind::System.because(error),
            other => self.fault(other),
        }
    }
}

pub(crate) struct Calibration<'a> {
    pub samples: Option<&'a Bound<'a>>,
    pub saved: Option<&'a planish_quant::SavedStatistics>,
    pub model: &'a Model,
}

impl planish_quant::Samples for Calibration<'_> {
    fn saved(&self) -> Option<&planish_quant::SavedStatistics> {
        self.saved
    }

    fn count(&self) -> usize {
        self.samples.map_or(0, Bound::count)
    }

    fn walk(&mut self, visit: &mut dyn FnMut(&[Tensor]) -> Result<(), CallerError>) -> Result<(), CallerError> {
        self.samples.map_or(Ok(()), |samples| samples.walk(self.model, "calibrating", visit))
    }
}

pub(crate) struct QuickEngine<'a>(pub &'a Model);

impl planish_quant::Engine for QuickEngine<'_> {
    fn compile(&self, graph: &Graph) -> Result<Executable, CallerError> {
        let runner = Pool::new(self.0.with_module(graph.clone()).quick_runner()?);
        Ok(Box::new(move |inputs| Ok(runner.with(|runner| runner.run_stored(inputs))?)))
    }
}
