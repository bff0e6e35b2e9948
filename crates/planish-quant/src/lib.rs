//! Internal to planish: calibration and the quantizing rewrite.
//!
//! After `prepare` has reshaped the float graph, [`quantize`] takes five steps with plain data between them:
//!
//! 1. collect `statistics` of each value on the samples;
//! 2. `decide` what each node computes in, leaving in float what must stay `exact`;
//! 3. solve the `scales`;
//! 4. round and `fit` each layer's weights;
//! 5. `rewrite` the graph by the `table` that those steps have made.
//!
//! At full [`Effort`], it first finds the `sensitivity` of the outputs to each channel. By that it can `equalize` channels
//! and choose ranges by `clipping`. For planish's own code it rounds only the operands of `products`.

mod bias;
mod channels;
mod clipping;
mod compress;
mod context;
mod decide;
mod diagnostics;
mod edit;
mod equalize;
mod exact;
mod fit;
mod flow;
mod headroom;
mod histogram;
mod light_pairs;
mod logits;
mod pieces;
mod prepare;
mod products;
mod range;
mod recipe;
mod replay;
mod rewrite;
mod rounding;
mod saturation;
mod scales;
mod scores;
mod scratch;
mod search;
mod sensitivity;
mod sizes;
mod smoothing;
mod statistics;
mod table;
mod taps;
mod union_find;
mod weight_noise;
mod weights;

use planish_ir::{Graph, Node};

pub use context::{CallerError, Engine, Executable, Progress, Samples};
pub use diagnostics::{Error, Warning};
pub use exact::mask_inputs;
pub use pieces::{HeldOutputs, can_run_in_pieces, run_in_pieces};
pub use range::Range;
pub use recipe::{Budget, Destination, Precision, Recipe, RecipeError};
pub use search::{Costs, OutputMetric, Search, Verdict};
pub use sizes::for_estimates;
pub use statistics::{Calibrator, InputChannel, OutputRow, SavedError, SavedStatistics};

use context::Context;
use decide::Decision;
use diagnostics::Result;
use edit::MeasuredGraph;
use scales::Scales;
use search::Baseline;
use statistics::Statistics;
use table::QuantTable;

/// What becomes of the model's float inputs and outputs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Io {
    #[default]
    Float,
    Quantized,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Effort {
    /// Ranges from the least and greatest values, and each weight rounded to the nearest step.
    Fast,
    /// Equalised channels and tuned ranges, but the weights of `Fast`.
    Ranges,
    /// Layers that are fitted to the samples, but the ranges of `Fast`.
    Weights,
    #[default]
    Full,
}

impl Effort {
    fn tunes_ranges(self) -> bool {
        matches!(self, Self::Ranges | Self::Full)
    }

    fn fits_weights(self) -> bool {
        matches!(self, Self::Weights | Self::Full)
    }
}

/// What int8 means where the model is going.
#[derive(Clone, Copy, Default)]
pub enum Form<'a> {
    /// Every tensor is rounded, to one scale.
    #[default]
    Tflite,
    /// Float ops may stand between the layers at little cost, as in ONNX.
    Qdq,
    /// planish's own code. The layers that gain time by these costs multiply integers, and nothing else is rounded.
    Products(&'a dyn Costs),
}

pub type LayerTest<'a> = &'a dyn Fn(&Graph, &Node) -> bool;

#[derive(Clone, Default)]
pub struct Options<'a> {
    pub recipe: Recipe,
    /// Without one, every precision can be had.
    pub destination: Option<Destination<'a>>,
    pub form: Form<'a>,
    /// Whether an int8 layer would be faster with weights that cannot make `vpmaddubsw` saturate.
    pub wants_light_pairs: Option<LayerTest<'a>>,
    pub effort: Effort,
    pub io: Io,
    /// The samples are a sequence: each meets the state that the one before has left.
    pub stream: bool,
    /// Activations get a zero point of 0, as TensorRT demands.
    pub symmetric: bool,
    /// The samples only serve a search, to rank the layers. Ranges come from saved statistics, and nothing is fitted.
    pub has_made_up_samples: bool,
}

impl<'a> Options<'a> {
    fn destination(&self) -> Destination<'a> {
        self.destination.unwrap_or(&|_, _, _| true)
    }
}

pub struct Quantized {
    pub graph: Graph,
    pub warnings: Vec<Warning>,
    /// What the samples span in each float input, by name.
    pub input_ranges: Vec<(String, Range)>,
    baseline: Option<Box<Baseline>>,
}

impl From<Graph> for Quantized {
    fn from(graph: Graph) -> Self {
        Self { graph, warnings: vec![], input_ranges: vec![], baseline: None }
    }
}

/// Quantizes a graph by a recipe. One with integer activations needs samples, each of which runs at its own sizes.
pub fn quantize(
    graph: &Graph,
    samples: &mut dyn Samples,
    engine: &dyn Engine,
    options: &Options,
    progress: &mut dyn FnMut(Progress),
) -> Result<Quantized> {
    quantize_for(graph, &mut Context::new(graph, samples, engine, options, progress), options)
}

/// By the caller's recipe, which need not be that of `options`.
fn quantize_for(graph: &Graph, context: &mut Context, options: &Options) -> Result<Quantized> {
    let recipe = context.recipe;
    let has_integers = recipe.precisions().any(Precision::is_integer);
    let graph = &prepare::prepare(graph)?;
    let is_dynamic = recipe.precisions().any(|precision| precision == Precision::Dynamic);
    let equalizes = is_dynamic && context.fits_layers() && compress::rounds_whole_rows(graph);
    let calibrated = match flow::is_in(graph) {
        true if has_integers => flow::quantize(graph, context, options.io)?,
        false if has_integers || equalizes => quantize_straight(graph, context, options.io)?,
        _ => None,
    };
    let has_narrow_weights =
        recipe.precisions().any(|precision| !precision.is_integer() && precision != Precision::Float);
    let mut quantized = match calibrated {
        None if has_narrow_weights => {
            Quantized::from(compress::compress(graph, context)?.ok_or(Error::NoLargeWeights)?)
        }
        None => return Err(Error::NothingToQuantize),
        Some(mut quantized) if has_narrow_weights => {
            // The samples are floats, which quantized inputs no longer take.
            context.effort = if options.io == Io::Float { options.effort } else { Effort::Fast };
            quantized.graph = compress::compress(&quantized.graph, context)?.unwrap_or(quantized.graph);
            quantized
        }
        Some(quantized) => quantized,
    };
    quantized.warnings.extend(recipe.idle_rules(graph));
    Ok(quantized)
}

/// Leaves loops and recurrent layers as they are, and knows nothing of state. `None` if the recipe has no node multiply
/// integers.
fn quantize_straight(graph: &Graph, context: &mut Context, io: Io) -> Result<Option<Quantized>> {
    let graph = prepare::prepare(graph)?;
    let wanted = decide::by_recipe(&graph, context);
    if !wanted.iter().any(|decision| decision.multiplies_integers()) {
        return Ok(None);
    }
    let times = products::NodeTimes::of(&graph, context)?;
    let decide = |statistics: Option<&Statistics>, context: &Context| {
        let (mut decisions, warnings) = decide::decide(&graph, &wanted, statistics, context);
        times.iter().for_each(|times| products::keep_all_else_in_float(&graph, times, &mut decisions));
        (decisions, warnings)
    };
    // The graph alone tells most of what stays in float, and so what need not be measured. The samples tell the rest.
    let (planned, _) = decide(None, context);
    let fitted = if context.fits_layers() { fit::samples(&graph, &planned, context)? } else { None };
    let mut statistics = Statistics::collect(&graph, &planned, fitted.as_ref().map(Vec::len), context)?;
    let (decisions, mut warnings) = decide(Some(&statistics), context);
    warnings.extend(statistics.dead_nodes(&graph, &decisions));
    let ranges = graph.inputs().iter().filter_map(|port| Some((port.name.clone(), statistics.range(port.value)?)));
    let input_ranges = ranges.collect();

    let tunes_ranges = context.effort.tunes_ranges();
    let knows_noise = tunes_ranges && sensitivity::add_gains(&graph, &decisions, &mut statistics, context)?;
    if tunes_ranges {
        logits::limit_ranges(&graph, &decisions, &mut statistics, context)?;
    }
    let mut measured = MeasuredGraph { graph, decisions, statistics };
    if let Some(times) = times {
        measured = products::with_channel_grids(&measured, &times, knows_noise)?;
    }
    if tunes_ranges && measured.decisions.iter().any(|decision| matches!(decision, Decision::Int8 | Decision::Dynamic))
    {
        measured = equalize::equalize(smoothing::insert(&measured)?)?;
    }
    let MeasuredGraph { graph, decisions, mut statistics } = measured;
    statistics.lend_ranges_of_float_clamps(&graph, &decisions);
    let scales = Scales::solve(&graph, &decisions, &statistics, context)?;
    let has_light_pairs = light_pairs::layers(&graph, &decisions, context)?;
    let mut table = QuantTable {
        layers: vec![None; decisions.len()],
        decisions,
        has_light_pairs,
        searches_scales: tunes_ranges,
        scales,
        io,
    };
    fit::round_layers(&graph, &mut table, &statistics, fitted, context)?;
    let quantized = rewrite::rewrite(&graph, &table)?;
    let baseline = context.keeps_baseline.then(|| Baseline::new(graph, table, statistics, context));
    Ok(Some(Quantized { graph: quantized, warnings, input_ranges, baseline: baseline.transpose()?.map(Box::new) }))
}
