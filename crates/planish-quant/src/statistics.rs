//! Step 1: run the float graph on each sample and keep a summary whose size does not depend on their number.

use std::borrow::Cow;

use planish_ir::{DType, Graph, Node, Op, QuantRule, Rewriter, Tensor, Type, Value};

use rayon::prelude::*;

use crate::channels::{self, Channel};
use crate::{Caller, Decision, Effort, Error, Progress, Range, Result, Warning, saturation};

/// What one float value was over all samples.
#[derive(Clone, Default)]
struct Summary {
    range: Option<Range>,
    /// Of each element; kept for the inputs of layers with weights, and for the clamps that follow them.
    mean: Option<Vec<f32>>,
    /// On the even and on the odd samples; kept at full effort for what int8 nodes read and write.
    halves: Option<[Vec<Channel>; 2]>,
}

impl Summary {
    /// `None` if an element is not finite.
    fn add(&mut self, tensor: &Tensor, bounds: Range, sample: usize, fitted: usize) -> Option<()> {
        let mut elements = Cow::Borrowed(tensor.values::<f32>());
        let whole = Range::of(&elements)?;
        let range = whole.clipped_to(bounds);
        self.range = Some(self.range.map_or(range, |earlier| earlier.union(range)));
        if let Some(halves) = &mut self.halves {
            if range != whole {
                elements = elements.iter().map(|element| element.clamp(bounds.min, bounds.max)).collect();
            }
            halves.iter_mut().for_each(|half| half.resize(channels::count(&tensor.ty()), Channel::EMPTY));
            channels::add(&mut halves[sample % 2], &elements, bounds);
        }
        if let Some(mean) = self.mean.as_mut().filter(|_| sample < fitted) {
            let weight = 1.0 / (sample + 1) as f32;
            mean.resize(elements.len(), 0.0);
            mean.iter_mut().zip(&*elements).for_each(|(mean, element)| *mean += (element - *mean) * weight);
        }
        Some(())
    }

    fn scaled(mut self, factors: &[f32]) -> Self {
        if let Some(halves) = self.halves.as_mut().filter(|_| self.range.is_some() && !factors.is_empty()) {
            for half in halves.iter_mut() {
                half.iter_mut().zip(factors).for_each(|(channel, &factor)| channel.scale(factor));
            }
            self.range = halves.iter().flatten().map(|channel| channel.range).reduce(Range::union);
        }
        self.mean.iter_mut().flatten().zip(factors.iter().cycle()).for_each(|(mean, factor)| *mean *= factor);
        self
    }
}

pub struct Statistics {
    summaries: Vec<Summary>,
    /// Elements are saturated to these before they are counted.
    bounds: Vec<Range>,
    samples: usize,
    /// Means are of this many samples at most: those that the layers will be fitted to.
    fitted: usize,
}

impl Statistics {
    pub fn collect(
        graph: &Graph,
        decisions: &[Decision],
        fitted: Option<usize>,
        caller: &mut Caller,
        stage: &'static str,
    ) -> Result<Self> {
        let total = caller.samples.count();
        if total == 0 {
            return Err(Error::NoSamples);
        }
        let observed = observed_nodes(graph);
        let run = caller.engine.compile(&with_outputs(graph, &observed)?).map_err(Error::Caller)?;
        let mut statistics = Self::new(graph, decisions, fitted, caller.effort);
        // Samples run on all cores, and are then counted in their order, so that no result depends on the machine.
        let mut count = |batch: Vec<Vec<Tensor>>| -> Result<()> {
            let results: Vec<_> = batch.par_iter().map(|sample| run(sample)).collect();
            for (sample, results) in batch.iter().zip(results) {
                statistics.add_inputs(graph, sample)?;
                statistics.add_results(&observed, &results.map_err(Error::Caller)?)?;
                statistics.samples += 1;
                (caller.progress)(Progress { stage, done: statistics.samples, total });
            }
            Ok(())
        };
        let mut batch = vec![];
        let walked = caller.samples.walk(&mut |sample| {
            batch.push(sample.to_vec());
            if batch.len() == rayon::current_num_threads() {
                count(std::mem::take(&mut batch))?;
            }
            Ok(())
        });

        walked.map_err(Error::from_walk)?;
        count(batch)?;
        tracing::debug!("observed {} tensors on {} samples", observed.len(), statistics.samples);
        if statistics.samples == 0 { Err(Error::NoSamples) } else { Ok(statistics) }
    }

    fn new(graph: &Graph, decisions: &[Decision], fitted: Option<usize>, effort: Effort) -> Self {
        let mut summaries = vec![Summary::default(); graph.value_count()];
        let is_layer = |node: &Node| node.op.info().quant == QuantRule::Weighted;
        for (node, _) in graph.nodes().iter().zip(decisions).filter(|(_, decision)| decision.is_integer()) {
            if is_layer(node) {
                summaries[node.inputs[0].index()].mean = Some(vec![]);
            }
            if effort == Effort::Fast {
                continue;
            }
            if matches!(node.op, Op::Clamp { .. }) && graph.producer(node.inputs[0]).is_some_and(is_layer) {
                summaries[node.result().index()].mean = Some(vec![]);
            }
            for value in node.inputs.iter().chain(&node.results) {
                summaries[value.index()].halves = Some([vec![], vec![]]);
            }
        }
        Self { summaries, bounds: saturation::bounds(graph), samples: 0, fitted: fitted.unwrap_or(usize::MAX) }
    }

    fn add_inputs(&mut self, graph: &Graph, sample: &[Tensor]) -> Result<()> {
        let types = graph.inputs().iter().map(|port| graph.ty(port.value));
        let expected: Vec<_> = types.map(|ty| Type::new(ty.dtype, ty.shape.clone())).collect();
        let found: Vec<_> = sample.iter().map(Tensor::ty).collect();
        if found != expected {
            let list = |types: &[Type]| types.iter().map(Type::to_string).collect::<Vec<_>>().join(", ");
            return Err(Error::SampleType { sample: self.samples, found: list(&found), expected: list(&expected) });
        }
        for (port, tensor) in graph.inputs().iter().zip(sample).filter(|(_, tensor)| tensor.dtype() == DType::F32) {
            let at = port.value.index();
            let added = self.summaries[at].add(tensor, self.bounds[at], self.samples, self.fitted);
            added.ok_or_else(|| Error::SampleNotFinite { sample: self.samples, input: port.name.clone() })?;
        }
        Ok(())
    }

    fn add_results(&mut self, observed: &[&Node], results: &[Tensor]) -> Result<()> {
        let mut work: Vec<_> = observed
            .iter()
            .map(|node| node.result().index())
            .zip(results)
            .map(|(at, tensor)| (at, tensor, std::mem::take(&mut self.summaries[at])))
            .collect();
        let added: Vec<_> = work
            .par_iter_mut()
            .map(|(at, tensor, summary)| summary.add(tensor, self.bounds[*at], self.samples, self.fitted))
            .collect();
        work.into_iter().for_each(|(at, _, summary)| self.summaries[at] = summary);
        match added.iter().position(Option::is_none) {
            Some(first) => Err(Error::ResultNotFinite { sample: self.samples, node: observed[first].name.to_string() }),
            None => Ok(()),
        }
    }

    /// `None` for constants, for values that are not f32, and for those whose reader's range counts instead.
    pub fn range(&self, value: Value) -> Option<Range> {
        self.summaries[value.index()].range
    }

    pub fn samples(&self) -> usize {
        self.samples
    }

    /// The channels on each half of the samples, if they were kept.
    pub fn halves(&self, value: Value) -> Option<&[Vec<Channel>; 2]> {
        self.summaries[value.index()].halves.as_ref().filter(|halves| !halves[0].is_empty())
    }

    /// The channels on all samples, or none if they were not kept.
    pub fn channels(&self, value: Value) -> Vec<Channel> {
        let Some([even, odd]) = self.halves(value) else { return vec![] };
        even.iter().zip(odd).map(|(even, odd)| even.clone().merged(odd.clone())).collect()
    }

    /// Whether both halves of the samples reach the same greatest value, as pixels do.
    pub fn has_hard_bounds(&self, value: Value) -> bool {
        let greatest = |half: &[Channel]| half.iter().map(|channel| channel.range.max).fold(0.0, f32::max);
        self.halves(value).is_some_and(|[even, odd]| greatest(even) == greatest(odd))
    }

    /// The statistics of a graph with the same nodes, in which each value's channels are multiplied by its factors.
    pub fn carried_over(mut self, old: &Graph, new: &Graph, factors: &[Vec<f32>]) -> Self {
        let computed = |graph: &Graph| {
            let results = graph.nodes().iter().flat_map(|node| node.results.iter().copied());
            graph.inputs().iter().map(|port| port.value).chain(results).collect::<Vec<_>>()
        };
        let mut summaries = vec![Summary::default(); new.value_count()];
        for (old, new) in computed(old).into_iter().zip(computed(new)) {
            summaries[new.index()] = std::mem::take(&mut self.summaries[old.index()]).scaled(&factors[old.index()]);
        }
        Self { summaries, bounds: saturation::bounds(new), ..self }
    }

    /// The mean sample of a value, or nothing if it was not kept.
    pub fn mean(&self, value: Value) -> &[f32] {
        self.summaries[value.index()].mean.as_deref().unwrap_or_default()
    }

    /// Warns where values become 0 for good, not at each node that hands them on.
    pub fn dead_nodes(&self, graph: &Graph) -> Vec<Warning> {
        let is_dead = |&value: &Value| self.range(value) == Some(Range::ZERO);
        let inherits = |input: &Value| is_dead(input) && graph.producer(*input).is_some();
        let dead = graph.nodes().iter().filter(|node| is_dead(&node.result()) && !node.inputs.iter().any(inherits));
        dead.map(|node| Warning::Dead { node: node.name.to_string() }).collect()
    }
}

/// The nodes whose results need a range. One does not if saturating it changes nothing: its only reader is a clamp,
/// or it is padding for a max pool. The engine can then go on fusing the two.
fn observed_nodes(graph: &Graph) -> Vec<&Node> {
    let uses = graph.use_counts();
    let mut needed: Vec<_> = graph.values().map(|value| graph.ty(value).dtype == DType::F32).collect();
    for node in graph.nodes() {
        let x = node.inputs[0];
        let may_saturate = match node.op {
            Op::Clamp { .. } => true,
            Op::MaxPool { .. } => graph.producer(x).is_some_and(|producer| matches!(producer.op, Op::Pad { .. })),
            _ => false,
        };
        needed[x.index()] &= !(may_saturate && uses[x.index()] == 1);
    }
    graph.nodes().iter().filter(|node| needed[node.result().index()]).collect()
}

/// The graph with the results of `observed` as its first outputs.
fn with_outputs(graph: &Graph, observed: &[&Node]) -> Result<Graph> {
    let mut rewriter = Rewriter::new(graph)?;
    graph.nodes().iter().try_for_each(|node| rewriter.copy(node))?;
    for (position, node) in observed.iter().enumerate() {
        let value = rewriter.get(node.result());
        rewriter.output(&format!("planish.observed.{position}"), value);
    }
    Ok(rewriter.finish()?)
}
