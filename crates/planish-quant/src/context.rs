//! What the caller lends to the quantizer: samples, an engine, and an ear for progress.

use planish_ir::{Graph, Tensor};

use crate::{Destination, Effort, Error, Form, Io, LayerTest, Options, Recipe, SavedStatistics};

/// An error of the caller's engine or samples, passed through as it is.
pub type CallerError = Box<dyn std::error::Error + Send + Sync>;

/// A compiled graph: takes a tensor for each input and gives one for each output. Threads call it at once.
pub type Executable = Box<dyn Fn(&[Tensor]) -> Result<Vec<Tensor>, CallerError> + Send + Sync>;

pub trait Engine {
    /// The graph may have open sizes, which its inputs or its data tell. It may have many outputs, and some may be the
    /// same value.
    fn compile(&self, graph: &Graph) -> Result<Executable, CallerError>;
}

pub trait Samples {
    fn count(&self) -> usize;

    /// Shows each sample, a tensor for each input, and stops at the first error. Every walk gives the same samples.
    fn walk(&mut self, visit: &mut dyn FnMut(&[Tensor]) -> Result<(), CallerError>) -> Result<(), CallerError>;

    /// Statistics that stand for the samples wherever they can. With them, there need be no samples.
    fn saved(&self) -> Option<&SavedStatistics> {
        None
    }
}

impl Samples for Vec<Vec<Tensor>> {
    fn count(&self) -> usize {
        self.len()
    }

    fn walk(&mut self, visit: &mut dyn FnMut(&[Tensor]) -> Result<(), CallerError>) -> Result<(), CallerError> {
        self.iter().try_for_each(|sample| visit(sample))
    }
}

/// Reported after each sample of each walk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    pub stage: &'static str,
    pub done: usize,
    pub total: usize,
}

pub(crate) struct Context<'a> {
    pub samples: &'a mut dyn Samples,
    pub engine: &'a dyn Engine,
    pub progress: &'a mut dyn FnMut(Progress),
    pub effort: Effort,
    pub symmetric: bool,
    /// As in [`Options`].
    pub stream: bool,
    pub recipe: &'a Recipe,
    pub destination: Destination<'a>,
    /// As in [`Options`].
    pub form: Form<'a>,
    /// As in [`Options`].
    pub wants_light_pairs: Option<LayerTest<'a>>,
    /// Whether a search will ask what each rounding of the outermost graph costs.
    pub keeps_baseline: bool,
    /// As in [`Options`].
    pub has_made_up_samples: bool,
    /// How many of the graph's first inputs come from whoever runs the model. The others are state, or a loop's values.
    pub caller_inputs: usize,
    /// Whether the model's outputs will be floats.
    pub has_float_outputs: bool,
}

impl<'a> Context<'a> {
    pub fn new(
        graph: &Graph,
        samples: &'a mut dyn Samples,
        engine: &'a dyn Engine,
        options: &'a Options<'a>,
        progress: &'a mut dyn FnMut(Progress),
    ) -> Self {
        Self {
            samples,
            engine,
            progress,
            effort: options.effort,
            symmetric: options.symmetric,
            stream: options.stream,
            recipe: &options.recipe,
            destination: options.destination(),
            form: options.form,
            wants_light_pairs: options.wants_light_pairs,
            keeps_baseline: false,
            has_made_up_samples: options.has_made_up_samples,
            caller_inputs: graph.caller_inputs().len(),
            has_float_outputs: options.io == Io::Float,
        }
    }

    pub fn rounds_only_products(&self) -> bool {
        matches!(self.form, Form::Products(_))
    }

    pub fn has_typical_samples(&self) -> bool {
        self.samples.count() > 0 && !self.has_made_up_samples
    }

    /// Whether weights and biases are to be fitted to the samples.
    pub fn fits_layers(&self) -> bool {
        self.effort.fits_weights() && self.has_typical_samples()
    }

    /// Up to `count` samples from all over, since samples are often sorted by class.
    pub fn some_samples(&mut self, count: usize) -> crate::Result<Vec<Vec<Tensor>>> {
        let (total, mut seen, mut samples) = (self.samples.count().max(1), 0, vec![]);
        let walked = self.samples.walk(&mut |sample| {
            samples.extend((seen * count % total < count).then(|| sample.to_vec()));
            seen += 1;
            Ok(())
        });
        walked.map_err(Error::from_walk).map(|()| samples)
    }
}
