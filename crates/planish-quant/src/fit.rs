//! Step 4: round each integer layer's weights and bias.
//!
//! A layer does not get the float model's input, but what the rounded layers before it give. So with samples, the layers
//! are fitted in order: a trial graph grows by one node at a time, a `replay` runs it up to each layer, and that layer is
//! rounded to give the float model's results on the inputs that it really gets.

use std::cmp::Ordering;

use planish_ir::{Bindings, DType, Graph, Op, QuantRule, Value};

use crate::replay::{self, Replay};
use crate::rewrite::Rewrite;
use crate::table::LayerParams;
use crate::weights::{self, Filters, RoundedLayer};
use crate::{Context, Decision, QuantTable, Range, Result, Statistics, saturation};

/// A bias is corrected as if at least this share of a channel's elements were not clamped.
const MIN_FREE_SHARE: f64 = 0.1;

/// The sizes of the samples that the integer layers can be fitted to, if there are such layers.
pub fn samples(graph: &Graph, decisions: &[Decision], context: &mut Context) -> Result<Option<Vec<Bindings>>> {
    let is_layer = |at: usize| decisions[at].is_calibrated() && Filters::of(graph, &graph.nodes()[at]).is_some();
    replay::held_samples(graph, &is_layer, &|at| decisions[at].dtype().unwrap_or(DType::F32), context)
}

/// Fills in the layers of `table`. With `samples`, they are fitted to the first of the caller's, which have these sizes.
pub fn round_layers(
    graph: &Graph,
    table: &mut QuantTable,
    statistics: &Statistics,
    samples: Option<Vec<Bindings>>,
    context: &mut Context,
) -> Result<()> {
    let fitter = Fitter {
        graph,
        statistics,
        uses: graph.use_counts(),
        last_reads: replay::last_reads(graph),
        is_activated: saturation::activated_values(graph),
    };
    let mut is_fitted = vec![false; graph.nodes().len()];
    for (position, node) in graph.nodes().iter().enumerate() {
        if !table.decisions[position].is_calibrated() || node.op.info().quant != QuantRule::Weighted {
            continue;
        }
        // Shared weights are rounded alike for every layer, to be stored once.
        let has_own_weights = fitter.uses[node.inputs[1].index()] == 1;
        is_fitted[position] = samples.is_some() && has_own_weights && graph.constant(node.inputs[0]).is_none();
        if !is_fitted[position] {
            let (params, mean) = (table.layer_params(graph, position)?, statistics.mean(node.inputs[0]));
            table.layers[position] = Some(weights::quantize(graph, node, params, mean, None, false)?);
        }
    }
    let Some(samples) = samples else { return Ok(()) };

    let mut trial = Rewrite::start(graph, table)?;
    let mut replay = Replay::start(trial.graph(), context, samples)?;
    for (position, node) in graph.nodes().iter().enumerate() {
        if is_fitted[position] {
            let params = table.layer_params(graph, position)?;
            let x = trial.value(node.inputs[0], params.input.elem()?)?;
            let is_read_later = |old: Value, new: Value| match fitter.last_reads[old.index()].cmp(&position) {
                Ordering::Equal => new == x,
                order => order.is_gt(),
            };
            let live = trial.copies().filter(|&(old, new)| is_read_later(old, new));
            replay.advance(trial.graph(), &live.map(|(_, new)| new).collect::<Vec<_>>())?;
            table.layers[position] = Some(fitter.fit(position, x, params, &replay)?);
        }
        trial.apply(position, table)?;
        replay.report(position + 1, graph.nodes().len());
    }
    Ok(())
}

struct Fitter<'a> {
    graph: &'a Graph,
    statistics: &'a Statistics,
    uses: Vec<usize>,
    last_reads: Vec<usize>,
    is_activated: Vec<bool>,
}

impl Fitter<'_> {
    /// `x` is the layer's input in the trial graph.
    fn fit(&self, position: usize, x: Value, params: LayerParams, replay: &Replay) -> Result<RoundedLayer> {
        let (node, inputs) = (&self.graph.nodes()[position], replay.inputs(x, params.input));
        let (mean, is_linear) = (self.statistics.mean(node.inputs[0]), !self.is_activated[node.result().index()]);
        let mut layer = weights::quantize(self.graph, node, params, mean, Some(&inputs), is_linear)?;

        // Before a clamp, one Newton step on the bias restores the mean after it. A single pixel is left alone: it is most
        // often on its way to the gate of a squeeze-excite block, which has been trained to answer a shift.
        let reader = &self.graph.nodes()[self.last_reads[node.result().index()]];
        let is_only_reader = reader.inputs.first() == Some(&node.result()) && self.uses[node.result().index()] == 1;
        let wanted = &self.statistics.mean(reader.result()).sample;
        let has_pixels = self.statistics.elements(self.graph, node.result()) > layer.bias.len() as f64;
        if let (&Op::Clamp { min, max }, Some(result)) = (&reader.op, params.result)
            && is_only_reader
            && has_pixels
            && !wanted.is_empty()
            && !inputs.is_empty()
        {
            let bounds = Range { min: min.0, max: max.0 };
            let found = replay.try_layer(self.graph, node, &layer, &inputs, result, bounds)?;
            let rows = (wanted.len() / found.len()) as f64;
            let shift = |(channel, &(mean, free_share)): (usize, &(f64, f64))| {
                let sum: f64 = wanted[channel..].iter().step_by(found.len()).map(|&x| f64::from(x)).sum();
                (sum / rows - mean) / free_share.max(MIN_FREE_SHARE)
            };
            layer.shift(params.input, found.iter().enumerate().map(shift));
        }
        Ok(layer)
    }
}
