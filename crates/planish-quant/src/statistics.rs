//! Step 1: what each float value was on the samples, from a `probe` of the graph or from `saved` statistics.

mod file;
mod keys;
mod means;
mod probe;
mod saved;
mod sum;
mod version_1;

use planish_ir::{DType, Graph, Node, Op, QuantRule, Value};
pub use saved::{Calibrator, InputChannel, Meter, OutputRow, SavedError, SavedStatistics, meter};
pub use sum::ExactSum;

use crate::channels::Channel;
use crate::sensitivity::Sensitivity;
use crate::{Context, Decision, Effort, Error, Range, Result, Warning, exact, sensitivity};
pub use means::Mean;
use means::Means;
use probe::ValueProbe;
pub use probe::ValueSummary;

const MIN_SAMPLES_IN_HALVES: usize = 8;

/// For each value, the one that is measured in its place. That is itself, unless saturating it changes nothing: its only
/// reader is a clamp, or it is padding for a max pool. The engine can then go on fusing the two.
fn saturated_readings(graph: &Graph) -> Vec<Value> {
    let (uses, mut readings) = (graph.use_counts(), Vec::from_iter(graph.values()));
    for node in graph.nodes().iter().rev() {
        let Some(&x) = node.inputs.first() else { continue };
        let may_saturate = match node.op {
            Op::Clamp { .. } => graph.producer(x).is_some(),
            Op::MaxPool { .. } => graph.producer(x).is_some_and(|producer| matches!(producer.op, Op::Pad { .. })),
            _ => false,
        };
        if may_saturate && uses[x.index()] == 1 {
            readings[x.index()] = readings[node.result().index()];
        }
    }
    readings
}

/// Which values need more than a range.
struct ExtraMeasures {
    /// The inputs of layers with weights, and the clamps that follow them.
    means: Vec<bool>,
    channels: Vec<bool>,
    /// Means are of this many samples at most: those that the layers will be fitted to.
    samples_in_means: usize,
}

impl ExtraMeasures {
    fn by(graph: &Graph, decisions: &[Decision], context: &Context) -> Self {
        let measures_result = |decision: &Decision| decision.multiplies_integers() && !decision.is_product();
        let nodes = graph.nodes().iter().zip(decisions).filter(|(_, decision)| measures_result(decision));
        let mut wanted = Self::of(graph, nodes.map(|(node, _)| node), context.effort);
        for (node, decision) in graph.nodes().iter().zip(decisions) {
            if decision.is_product() {
                wanted.channels[node.inputs[0].index()] = true;
                wanted.means[node.inputs[0].index()] = true;
            }
        }
        for layer in exact::layers_on_parts(graph, context.caller_inputs) {
            wanted.channels[graph.nodes()[layer].inputs[0].index()] = true;
        }
        for norm in graph.nodes().iter().filter(|node| sensitivity::counts_divisor(node)) {
            wanted.channels[norm.inputs[0].index()] |= context.effort.tunes_ranges() && !context.rounds_only_products();
        }
        wanted
    }

    /// Enough for any recipe.
    fn all(graph: &Graph) -> Self {
        Self::of(graph, graph.nodes().iter(), Effort::Full)
    }

    fn of<'g>(graph: &Graph, quantized: impl Iterator<Item = &'g Node>, effort: Effort) -> Self {
        let [mut means, mut channels] = [(); 2].map(|()| vec![false; graph.value_count()]);
        let is_layer = |node: &Node| node.op.info().quant == QuantRule::Weighted;
        for node in quantized {
            if is_layer(node) {
                means[node.inputs[0].index()] = true;
            }
            if effort.fits_weights() && matches!(node.op, Op::Clamp { .. }) {
                means[node.result().index()] |= graph.producer(node.inputs[0]).is_some_and(is_layer);
            }
            if effort.tunes_ranges() {
                node.inputs.iter().chain(&node.results).for_each(|value| channels[value.index()] = true);
            }
        }
        Self { means, channels, samples_in_means: usize::MAX }
    }
}

/// What is known of one value.
#[derive(Clone, Default)]
pub struct Facts {
    range: Option<Range>,
    mean: Mean,
    /// On an average sample, if the size is open.
    elements: Option<f64>,
    halves: Option<[Vec<Channel>; 2]>,
    gap: Option<Gap>,
    sensitivity: Sensitivity,
    /// Values beyond this may be clipped at no cost.
    limits: Option<Range>,
}

/// Why no range can be trusted for a float value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gap {
    NotFinite,
    Unmeasured,
}

impl Facts {
    /// Of a value that is to be rounded to just this range.
    pub fn pinned(range: Range, mean: Mean) -> Self {
        Self { range: Some(range), mean, ..Self::default() }
    }

    /// As if each channel had been multiplied by its factor. There may be none.
    pub fn scaled(mut self, factors: &[f32]) -> Self {
        if let Some(halves) = self.halves.as_mut().filter(|_| self.range.is_some() && !factors.is_empty()) {
            for half in halves.iter_mut() {
                half.iter_mut().zip(factors).for_each(|(channel, &factor)| channel.scale(factor));
            }
            self.range = halves.iter().flatten().map(|channel| channel.range).reduce(Range::union);
        }
        self.mean.scale(factors);
        self.sensitivity.gains.iter_mut().zip(factors).for_each(|(gain, &factor)| *gain /= f64::from(factor).powi(2));
        self
    }
}

#[derive(Clone)]
pub struct Statistics {
    facts: Vec<Facts>,
    samples: usize,
}

impl Statistics {
    /// `fitted` is how many samples the layers will be fitted to, if any.
    pub fn collect(
        graph: &Graph,
        decisions: &[Decision],
        fitted: Option<usize>,
        context: &mut Context,
    ) -> Result<Self> {
        let wanted = ExtraMeasures {
            samples_in_means: fitted.unwrap_or(usize::MAX),
            ..ExtraMeasures::by(graph, decisions, context)
        };
        let (summaries, samples) = match context.samples.saved().map(SavedStatistics::samples) {
            None => measure(graph, &wanted, context)?,
            Some(0) => return Err(Error::NoSamples),
            Some(samples) => (look_up(graph, wanted, fitted.is_some(), context)?, samples as usize),
        };
        let gaps = gaps(graph, &summaries);
        let average = |reading: Value| Some(summaries[reading.index()].elements? as f64 / samples as f64);
        let elements: Vec<_> = saturated_readings(graph).into_iter().map(average).collect();
        let facts = |((value, ValueSummary { range, means, halves, .. }), gap): ((Value, ValueSummary), _)| {
            let mean = means.map(|means| means.mean(&graph.ty(value).shape)).unwrap_or_default();
            Facts { range, mean, elements: elements[value.index()], halves, gap, ..Facts::default() }
        };
        Ok(Self { facts: graph.values().zip(summaries).zip(gaps).map(facts).collect(), samples })
    }

    pub fn gap(&self, value: Value) -> Option<Gap> {
        self.facts[value.index()].gap
    }

    /// `None` for constants, for values that are not f32, and for those whose reader's range counts instead.
    pub fn range(&self, value: Value) -> Option<Range> {
        self.facts[value.index()].range
    }

    pub fn samples(&self) -> usize {
        self.samples
    }

    /// The channels on each half of the samples, if they were kept.
    pub fn halves(&self, value: Value) -> Option<&[Vec<Channel>; 2]> {
        self.facts[value.index()].halves.as_ref()
    }

    /// The channels on all samples, or none if they were not kept.
    pub fn channels(&self, value: Value) -> Vec<Channel> {
        let Some([first, second]) = self.halves(value) else { return vec![] };
        first.iter().zip(second).map(|(first, second)| first.clone().merged(second.clone())).collect()
    }

    /// Whether a value is an input on which both halves of the samples reach the same greatest value, as pixels do.
    pub fn is_picture(&self, graph: &Graph, value: Value) -> bool {
        let greatest = |half: &[Channel]| half.iter().map(|channel| channel.range.max).fold(0.0, f32::max);
        graph.producer(value).is_none()
            && self.halves(value).is_some_and(|[first, second]| greatest(first) == greatest(second))
    }

    /// Whether there are enough samples for one half to say something about the other.
    pub fn has_halves(&self) -> bool {
        self.samples >= MIN_SAMPLES_IN_HALVES
    }

    /// For each channel, or none if no rounding touches the value.
    pub fn gains(&self, value: Value) -> &[f64] {
        &self.facts[value.index()].sensitivity.gains
    }

    pub fn sensitivity(&self, value: Value) -> &Sensitivity {
        &self.facts[value.index()].sensitivity
    }

    pub fn set_sensitivities(&mut self, all: Vec<Sensitivity>) {
        self.facts.iter_mut().zip(all).for_each(|(facts, sensitivity)| facts.sensitivity = sensitivity);
    }

    pub fn limits(&self, value: Value) -> Range {
        self.facts[value.index()].limits.unwrap_or(Range::ALL)
    }

    pub fn set_limits(&mut self, value: Value, limits: Range) {
        self.facts[value.index()].limits = Some(limits);
    }

    pub fn facts(&self, value: Value) -> &Facts {
        &self.facts[value.index()]
    }

    /// The statistics of another graph on the same samples, with these facts for each of its values.
    pub fn with_facts(&self, facts: Vec<Facts>) -> Self {
        Self { facts, samples: self.samples }
    }

    /// An integer node before a float clamp needs a range of its own. It may saturate where the clamp does.
    pub fn lend_ranges_of_float_clamps(&mut self, graph: &Graph, decisions: &[Decision]) {
        for (node, decision) in graph.nodes().iter().zip(decisions).rev() {
            if matches!(node.op, Op::Clamp { .. }) && !decision.is_integer() && self.range(node.inputs[0]).is_none() {
                self.facts[node.inputs[0].index()].range = self.range(node.result());
            }
        }
    }

    pub fn mean(&self, value: Value) -> &Mean {
        &self.facts[value.index()].mean
    }

    /// How many elements a value has, on average if its size is open. It is at least 1.
    pub fn elements(&self, graph: &Graph, value: Value) -> f64 {
        let fixed = graph.ty(value).shape.element_count().map(|count| count as f64);
        fixed.or(self.facts[value.index()].elements).unwrap_or(1.0).max(1.0)
    }

    /// Warns where values become 0 for good, not at each node that hands them on.
    pub fn dead_nodes(&self, graph: &Graph, decisions: &[Decision]) -> Vec<Warning> {
        let is_dead = |&value: &Value| self.range(value) == Some(Range::ZERO);
        let inherits = |input: &Value| is_dead(input) && graph.producer(*input).is_some();
        let rounded = graph.nodes().iter().zip(decisions).filter(|(_, decision)| decision.is_calibrated());
        // Zeros of an open size are computed, and are no fault of the samples'.
        let reads_samples = |node: &&Node| node.inputs.iter().any(|&input| graph.constant(input).is_none());
        let suspects = rounded.map(|(node, _)| node).filter(reads_samples);
        let dead = suspects.filter(|node| is_dead(&node.result()) && !node.inputs.iter().any(inherits));
        dead.map(|node| Warning::Dead { node: node.name.to_string() }).collect()
    }
}

/// A summary for each value, and the number of samples.
fn measure(graph: &Graph, wanted: &ExtraMeasures, context: &mut Context) -> Result<(Vec<ValueSummary>, usize)> {
    let probe = ValueProbe::new(graph, context.engine)?;
    let measured = probe.measure(context.samples, wanted, "calibrating", context.progress)?;
    if measured.samples == 0 { Err(Error::NoSamples) } else { Ok((measured.summaries, measured.samples)) }
}

/// The saved summaries. Samples, if there are any, make up for those that are lacking.
fn look_up(
    graph: &Graph,
    mut wanted: ExtraMeasures,
    is_fitted: bool,
    context: &mut Context,
) -> Result<Vec<ValueSummary>> {
    let mut summaries = context.samples.saved().ok_or(Error::NoSamples)?.look_up(graph, &wanted)?;
    let is_lacking: Vec<bool> = gaps(graph, &summaries).into_iter().map(|gap| gap == Some(Gap::Unmeasured)).collect();
    if !context.has_typical_samples() || !(is_fitted || is_lacking.contains(&true)) {
        return Ok(summaries);
    }
    wanted.channels.iter_mut().zip(&is_lacking).for_each(|(is_wanted, is_lacking)| *is_wanted &= is_lacking);
    for ((saved, fresh), is_lacking) in summaries.iter_mut().zip(measure(graph, &wanted, context)?.0).zip(is_lacking) {
        if is_lacking {
            *saved = fresh;
        } else if is_fitted {
            // A fitted layer is held against the float model on the same samples.
            saved.means = fresh.means;
        }
    }
    Ok(summaries)
}

fn gaps(graph: &Graph, summaries: &[ValueSummary]) -> Vec<Option<Gap>> {
    let gap = |(value, reading): (Value, Value)| {
        let summary = &summaries[reading.index()];
        // The results of a loop are measured at the nodes that hand them on.
        let needs_range = graph.ty(value).dtype == DType::F32
            && graph.constant(value).is_none()
            && !graph.producer(value).is_some_and(keys::is_part);
        match summary {
            ValueSummary { is_unbounded: true, .. } => Some(Gap::NotFinite),
            ValueSummary { range: None, .. } if needs_range => Some(Gap::Unmeasured),
            _ => None,
        }
    };
    graph.values().zip(saturated_readings(graph)).map(gap).collect()
}
