//! What only the samples show: values without a range, and tensors whose parts are too unlike to share a scale.

use planish_ir::{BinaryOp, DType, Graph, Node, Op, QuantParams, QuantRule, Value};

use super::demand::Reach;
use super::{Analysis, Reason, float_operands, greatest_constant, only_picks, raw_values};
use crate::statistics::Gap;
use crate::weights::Filters;
use crate::{Context, Decision, Range, Statistics};

/// A value may inherit steps this many times as coarse as its own range needs.
const MAX_COARSENESS: f64 = 3.0;

/// The least ratio of signal to noise, in power, that rounding a layer's input may leave in its result: 20 dB.
const MIN_LAYER_SQNR: f64 = 100.0;

/// Fewer samples tell too little about a variance.
const MIN_SAMPLES: usize = 8;

/// The positions of the layers that read the caller's features, or a concatenation. No layer before them can even out
/// those channels.
pub fn layers_on_parts(graph: &Graph, caller_inputs: usize) -> Vec<usize> {
    let (is_raw, mut has_parts) = (raw_values(graph, caller_inputs), vec![false; graph.value_count()]);
    graph.inputs().iter().take(caller_inputs).for_each(|port| has_parts[port.value.index()] = true);
    for node in graph.nodes() {
        let is_norm = matches!(node.op, Op::LayerNorm { .. } | Op::RmsNorm { .. });
        let hands_on = only_picks(node) || (is_raw[node.result().index()] && !is_norm);
        let inherits = hands_on && node.inputs.iter().any(|input| has_parts[input.index()]);
        has_parts[node.result().index()] = inherits || matches!(node.op, Op::Concat { .. });
    }
    let reads_parts = |node: &Node| Filters::of(graph, node).is_some() && has_parts[node.inputs[0].index()];
    (0..graph.nodes().len()).filter(|&position| reads_parts(&graph.nodes()[position])).collect()
}

impl Analysis<'_> {
    pub(super) fn heed_statistics(&mut self, statistics: &Statistics, wanted: &[Decision], context: &Context) {
        let graph = self.graph;
        for (position, node) in graph.nodes().iter().enumerate() {
            match node.inputs.iter().chain(&node.results).find_map(|&value| statistics.gap(value)) {
                Some(Gap::NotFinite) => self.keep(position, Reason::NotFinite),
                Some(Gap::Unmeasured) => self.keep(position, Reason::Unmeasured),
                None if wanted[position] == Decision::Int8 && leaves_fixed_range(node, statistics) => {
                    self.keep(position, Reason::FixedRange);
                }
                None => {}
            }
        }
        // A loop's body has neither the caller's features nor its outputs.
        if context.caller_inputs == 0 {
            return;
        }
        self.demand_front_end(statistics);
        for position in layers_on_parts(graph, context.caller_inputs) {
            let layer = &graph.nodes()[position];
            let shares_a_scale = wanted[position] == Decision::Int8 && !context.rounds_only_products();
            if shares_a_scale && drowns_features(graph, layer, statistics) {
                self.demand(layer.result(), Reason::UnlikeInput, Reach::IntoLayer);
            }
        }
        if context.has_float_outputs {
            self.keep_unlike_heads(statistics);
        }
    }

    /// Follows the step with which an input would be rounded through the model's own scaling and slicing. Where it comes
    /// out far coarser than the result needs, all up to there stays in float.
    ///
    /// For example, incomes up to 5,000 give a row steps of 20. Ages beside them, once divided by their deviation of 12,
    /// have steps of 1.7 in a range of 6.
    fn demand_front_end(&mut self, statistics: &Statistics) {
        let graph = self.graph;
        let mut steps: Vec<f64> = graph.values().map(|value| step(statistics, value).unwrap_or(0.0)).collect();
        for node in graph.nodes() {
            let result = node.result();
            if !self.is_raw[result.index()] {
                continue;
            }
            let gain = match node.op {
                Op::Binary(BinaryOp::Mul) => greatest_constant(graph, node).unwrap_or(0.0).into(),
                Op::Binary(BinaryOp::Add | BinaryOp::Sub) => 1.0,
                _ => f64::from(u8::from(only_picks(node))),
            };
            let inherited = gain * float_operands(graph, node).map(|x| steps[x.index()]).fold(0.0, f64::max);
            let own = steps[result.index()];
            if own > 0.0 && inherited > MAX_COARSENESS * own {
                self.demand(result, Reason::UnlikeInput, Reach::ToLayers);
            } else {
                steps[result.index()] = own.max(inherited);
            }
        }
    }

    /// Scores that are joined to pixel coordinates on their way out are made floats before that, and not after.
    fn keep_unlike_heads(&mut self, statistics: &Statistics) {
        let graph = self.graph;
        let moves = |node: &Node| matches!(node.op, Op::Concat { .. } | Op::Reshape { .. } | Op::Transpose { .. });
        let mut is_computed_on = vec![false; graph.value_count()];
        for node in graph.nodes().iter().rev() {
            let computes = !moves(node) || is_computed_on[node.result().index()];
            node.inputs.iter().for_each(|input| is_computed_on[input.index()] |= computes);
        }
        let mut is_unlike = vec![false; graph.value_count()];
        for (position, node) in graph.nodes().iter().enumerate() {
            // A model that was trained with its scales has chosen to share one.
            let is_trained = |part: Value| graph.producer(part).is_some_and(|maker| maker.op == Op::Dequantize);
            let shared = step(statistics, node.result()).filter(|_| !float_operands(graph, node).any(is_trained));
            let Some(shared) = shared else { continue };
            let is_dwarfed = |part: Value| {
                is_unlike[part.index()]
                    || step(statistics, part).is_some_and(|own| own > 0.0 && shared > MAX_COARSENESS * own)
            };
            if moves(node) && !is_computed_on[node.result().index()] && float_operands(graph, node).any(is_dwarfed) {
                is_unlike[node.result().index()] = true;
                self.keep(position, Reason::UnlikeOutput);
            }
        }
    }
}

/// Of this value, if it had 8 bits to itself.
fn step(statistics: &Statistics, value: Value) -> Option<f64> {
    Some(statistics.range(value)?.union(Range::ZERO).width() / 255.0)
}

/// A log-softmax in 8 bits ends at -16, whatever its values are.
fn leaves_fixed_range(node: &Node, statistics: &Statistics) -> bool {
    let QuantRule::Fixed { scale, zero_point } = node.op.info().quant else { return false };
    let params = QuantParams { dtype: DType::I8, scale, zero_point };
    // A step of grace, since a probability of 1 is itself a step beyond the end.
    let with_grace = QuantParams { scale: scale * (1.0 + 1.0 / 128.0), ..params };
    statistics.range(node.result()).is_some_and(|range| !range.is_covered_by(with_grace))
}

/// Whether one scale for the layer's input would lose channels that its weights count on.
fn drowns_features(graph: &Graph, layer: &Node, statistics: &Statistics) -> bool {
    let (x, filters) = (layer.inputs[0], Filters::of(graph, layer));
    let (Some(filters), Some(step), channels) = (filters, step(statistics, x), statistics.channels(x)) else {
        return false;
    };
    if channels.len() != filters.inputs() || statistics.samples() < MIN_SAMPLES {
        return false;
    }
    let mut gains = vec![0.0; channels.len()];
    for output in 0..filters.outputs {
        for tap in filters.taps(output) {
            let reached = gains[filters.first_input(output)..].iter_mut();
            reached.zip(tap).for_each(|(gain, &weight)| *gain += f64::from(weight).powi(2));
        }
    }
    let (mut signal, mut noise) = (0.0, 0.0);
    for (channel, gain) in channels.iter().zip(gains) {
        signal += gain * channel.variance();
        // A channel that moves by less than a step loses no more than all of that.
        noise += gain * (channel.live_share() * step.powi(2) / 12.0).min(channel.variance());
    }
    signal < MIN_LAYER_SQNR * noise
}
