//! Finds the nodes that must not be rounded.
//!
//! Rounding adds a small error, and most ops pass a small error on. The others ruin a model: `log(p + 1e-7)` is minus
//! infinity once `1e-7` is rounded to 0, and a mask of `-1e9` leaves no step for the scores that it is added to. The op
//! table gives each op's [`Response`](planish_ir::Response) to an error, and two dataflow analyses spread that:
//!
//! - forwards, `kinds` follows the values that 8 bits cannot hold: indexes, masks, reciprocals and spectra;
//! - backwards, `demand` follows what flows into an op that jumps or has a pole.
//!
//! ```text
//! dense -> softmax -> add 1e-7 -> log -> dense
//! int8     float      float       float  int8
//! ```
//!
//! Both end at layers, which is where integers pay. `growth` adds the values that depend on an open size, and
//! `measured` what only the samples show.

mod demand;
mod growth;
mod kinds;
mod measured;
mod spectrum;

use std::collections::HashMap;

use planish_ir::{DType, Graph, MIN_NARROW_WEIGHTS, Node, Op, QuantRule, Value};

use crate::{Context, Decision, Precision, Statistics, decide};
pub use measured::layers_on_parts;
pub use spectrum::filters_spectrum;

/// Why a node stays in float.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    NoIntegerForm,
    ComputedWeights,
    Mask,
    Index,
    OpenSize,
    Compared,
    Singular,
    Product,
    Spectrum,
    Composite,
    UnlikeInput,
    UnlikeOutput,
    FixedRange,
    NotFinite,
    Unmeasured,
    TiedTable,
    Isolated,
}

impl Reason {
    pub fn explanation(self) -> &'static str {
        match self {
            Self::NoIntegerForm => "norms and attention do, with the ops without weights around them",
            Self::ComputedWeights => "its weights or its bias are not constant",
            Self::Mask => "a mask or a huge constant would leave no steps for the other values",
            Self::Index => "it works on whole numbers, or on a value that a small error would make jump",
            Self::OpenSize => "its values depend on an open size, so no range would hold for all sizes",
            Self::Compared => "its value is compared or ranked",
            Self::Singular => "a logarithm, a division or a root would magnify a small error",
            Self::Product => "it would multiply the errors of rounding",
            Self::Spectrum => "it makes or reads a spectrum, whose weak frequencies rounding would drown",
            Self::Composite => "it is one op in the source model, and its inner values are not rounded",
            Self::UnlikeInput => "the parts of its input differ too much in size to share a scale",
            Self::UnlikeOutput => "it joins outputs that differ too much in size to share a scale",
            Self::FixedRange => "its results lie beyond the fixed range of its 8-bit form",
            Self::NotFinite => "it meets NaN or infinity on the samples",
            Self::Unmeasured => "no statistics cover it; give --calibration too",
            Self::TiedTable => "it reads its rows from the 8-bit weights of a layer",
            Self::Isolated => "only float ops are around it",
        }
    }
}

/// What is known of a graph so far.
struct Analysis<'g> {
    graph: &'g Graph,
    /// For each value, whether it comes from the caller's inputs and from constants with no layer on the way.
    is_raw: Vec<bool>,
    /// For each value, whether it is an index, or computed from nothing else.
    is_whole: Vec<bool>,
    demands: Vec<Option<demand::ExactnessDemand>>,
    /// For each node.
    reasons: Vec<Option<Reason>>,
}

impl<'g> Analysis<'g> {
    fn new(graph: &'g Graph, caller_inputs: usize) -> Self {
        Self {
            graph,
            is_raw: raw_values(graph, caller_inputs),
            is_whole: vec![false; graph.value_count()],
            demands: vec![None; graph.value_count()],
            reasons: vec![None; graph.nodes().len()],
        }
    }

    /// The first reason counts.
    fn keep(&mut self, position: usize, reason: Reason) {
        self.reasons[position].get_or_insert(reason);
    }

    /// An importer writes an op that planish lacks, such as `GridSample`, as a formula. Its steps all have the op's name,
    /// and were never meant to be rounded one by one.
    fn keep_composites(&mut self) {
        const FEWEST_ROUNDINGS: usize = 3;
        let mut by_name = HashMap::<&str, Vec<usize>>::new();
        for (position, node) in self.graph.nodes().iter().enumerate().filter(|(_, node)| !node.name.is_empty()) {
            by_name.entry(&node.name).or_default().push(position);
        }
        let graph = self.graph;
        for positions in by_name.into_values() {
            let nodes = || positions.iter().map(|&position| &graph.nodes()[position]);
            let rounds = |node: &&Node| {
                let has_own_scale = matches!(node.op.info().quant, QuantRule::Free | QuantRule::Fixed { .. });
                has_own_scale && graph.ty(node.result()).dtype == DType::F32
            };
            if nodes().filter(rounds).count() >= FEWEST_ROUNDINGS && !nodes().any(|node| is_layer(graph, node)) {
                positions.iter().for_each(|&position| self.keep(position, Reason::Composite));
            }
        }
    }

    fn keep_layers_without_own_weights(&mut self, wanted: &[Decision]) {
        let graph = self.graph;
        for (position, node) in graph.nodes().iter().enumerate() {
            let is_computed = |&input: &Value| graph.constant(input).is_none();
            if node.op.info().quant == QuantRule::Weighted && node.inputs[1..].iter().any(is_computed) {
                self.keep(position, Reason::ComputedWeights);
            } else if crate::table::tied_layer(graph, wanted, node).is_some() {
                self.keep(position, Reason::TiedTable);
            }
        }
    }

    /// Integer nodes with no layer among them gain nothing beside exact ones, and cost two conversions.
    fn keep_isolated(&mut self, wanted: &[Decision]) {
        let graph = self.graph;
        let mut neighbours = vec![vec![]; graph.nodes().len()];
        let mut makers: Vec<Option<usize>> = vec![None; graph.value_count()];
        for (position, node) in graph.nodes().iter().enumerate() {
            for maker in float_operands(graph, node).filter_map(|operand| makers[operand.index()]) {
                neighbours[position].push(maker);
                neighbours[maker].push(position);
            }
            node.results.iter().for_each(|result| makers[result.index()] = Some(position));
        }
        let is_exact: Vec<bool> = self.reasons.iter().map(Option::is_some).collect();
        let is_rounded = |position: usize| wanted[position] != Decision::Keep && !is_exact[position];
        let mut is_seen = vec![false; graph.nodes().len()];
        for start in (0..graph.nodes().len()).filter(|&position| is_rounded(position)) {
            let (mut island, mut open) = (vec![], vec![start]);
            while let Some(position) = open.pop() {
                if is_rounded(position) && !std::mem::replace(&mut is_seen[position], true) {
                    island.push(position);
                    open.extend(&neighbours[position]);
                }
            }
            let pays = |&position: &usize| {
                let node = &graph.nodes()[position];
                is_layer(graph, node) || decide::table(graph, node).is_some() || !wanted[position].is_integer()
            };
            let touches_exact = |&position: &usize| neighbours[position].iter().any(|&other| is_exact[other]);
            if !island.iter().any(pays) && island.iter().any(touches_exact) {
                island.iter().for_each(|&position| self.keep(position, Reason::Isolated));
            }
        }
    }

    /// Only a node that was to be rounded needs a reason. One that an accelerator runs in integers alone stays there,
    /// unless the result would be useless.
    fn drop_needless(&mut self, wanted: &[Decision], context: &Context) {
        for ((node, reason), wish) in self.graph.nodes().iter().zip(&mut self.reasons).zip(wanted) {
            let is_optional = |reason| match reason {
                Reason::ComputedWeights | Reason::NotFinite | Reason::Unmeasured | Reason::Mask => false,
                Reason::Compared | Reason::UnlikeOutput | Reason::TiedTable | Reason::Isolated => true,
                _ => is_layer(self.graph, node),
            };
            let has_floats = || (context.destination)(self.graph, node, Precision::Float);
            *reason = reason.filter(|&reason| wish.is_integer() && (!is_optional(reason) || has_floats()));
        }
    }
}

/// For each node of which an integer precision is `wanted`, why it cannot have one.
pub fn reasons(
    graph: &Graph,
    wanted: &[Decision],
    statistics: Option<&Statistics>,
    context: &Context,
) -> Vec<Option<Reason>> {
    let mut analysis = Analysis::new(graph, context.caller_inputs);
    analysis.keep_layers_without_own_weights(wanted);
    analysis.spread_kinds();
    analysis.keep_growing_values();
    if let Some(statistics) = statistics {
        analysis.heed_statistics(statistics, wanted, context);
    }
    analysis.spread_demands();
    analysis.keep_composites();
    analysis.drop_needless(wanted, context);
    analysis.keep_isolated(wanted);
    analysis.drop_needless(wanted, context);
    analysis.reasons
}

/// For each of the caller's inputs, whether it is a mask, which may hold minus infinity.
pub fn mask_inputs(graph: &Graph) -> Vec<bool> {
    let mut analysis = Analysis::new(graph, graph.caller_inputs().len());
    analysis.spread_kinds();
    analysis.spread_demands();
    let demands = graph.caller_inputs().iter().map(|port| analysis.demands[port.value.index()]);
    demands.map(|demand| demand.is_some_and(|demand| demand.reason == Reason::Mask)).collect()
}

fn raw_values(graph: &Graph, caller_inputs: usize) -> Vec<bool> {
    let mut is_raw = vec![true; graph.value_count()];
    graph.inputs().iter().skip(caller_inputs).for_each(|port| is_raw[port.value.index()] = false);
    for node in graph.nodes() {
        let stays_raw = !is_layer(graph, node) && node.inputs.iter().all(|input| is_raw[input.index()]);
        node.results.iter().for_each(|result| is_raw[result.index()] = stays_raw);
    }
    is_raw
}

/// Whether a node does a model's real work, or holds many of its weights.
pub fn is_layer(graph: &Graph, node: &Node) -> bool {
    let entries = decide::table(graph, node).and_then(|table| graph.ty(table).shape.element_count());
    node.op.info().quant == QuantRule::Weighted
        || node.op.has_bodies()
        || matches!(node.op, Op::MatMul { .. } | Op::Attention { .. } | Op::Recurrent(_))
        || entries.is_some_and(|entries| entries >= MIN_NARROW_WEIGHTS)
}

/// Whether each element of the result is an element of an input.
pub fn only_picks(node: &Node) -> bool {
    node.op.info().quant == QuantRule::SameScale && !matches!(node.op, Op::AvgPool { .. } | Op::Resize(_))
}

/// The floats that a node reads, but for constants.
fn float_operands<'a>(graph: &'a Graph, node: &'a Node) -> impl Iterator<Item = Value> + 'a {
    decide::data_inputs(node).filter(|&input| graph.ty(input).dtype.is_float() && graph.constant(input).is_none())
}

/// The greatest magnitude among the f32 constants that a node reads, if it reads any. NaN counts as infinity.
fn greatest_constant(graph: &Graph, node: &Node) -> Option<f32> {
    let constants = decide::data_inputs(node).filter_map(|input| graph.constant(input));
    let floats = constants.filter(|constant| constant.dtype() == DType::F32);
    floats
        .map(|constant| crate::Range::of(constant.values()).map_or(f32::INFINITY, crate::Range::magnitude))
        .reduce(f32::max)
}
