//! Measures how much each rounding of the int8 model costs at the outputs, with two compilations in all.
//!
//! One float graph computes every rounding's own error. Another adds an input to every value that has such an error, and
//! is run with one of them at a time, and zeros for the others.

use std::collections::{BTreeMap, HashMap};

use planish_ir::{
    BinaryOp, Bindings, Builder, DType, Def, Disturbance, Graph, Node, Op, QuantParams, QuantRule, ReduceOp, Rewriter,
    Tensor, UnaryOp, Value,
};
use rayon::prelude::*;

use super::OutputMetric;
use crate::range::MIN_SCALE;
use crate::scales::Groups;
use crate::sizes::{self, SizeProbe, SizedRun};
use crate::{Context, Decision, Engine, Error, Progress, QuantTable, Result, Statistics, bias, decide, exact};

/// The probe takes as many samples as so many multiply-accumulates allow, within the bounds.
const MAX_MACS: u64 = 200_000_000_000;
const SAMPLES: (usize, usize) = (2, 32);

/// What was known when a graph was rewritten to int8.
pub struct Baseline {
    /// In floats, after equalisation.
    pub graph: Graph,
    /// The same nodes at the sizes of the median sample, for what they cost.
    pub typical: Graph,
    pub table: QuantTable,
    statistics: Statistics,
    samples: Vec<Vec<Tensor>>,
}

/// What is rounded. Nodes are given by their positions.
#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    /// Values that share a scale, or a node's constants. They are coarse as long as any of these nodes is int8.
    Values(Vec<usize>),
    /// A layer's weights, in any precision but float. If the layer rounds its own input, that too.
    Weights(usize),
    /// The rows of a dense layer's input, if it rounds them as it runs.
    Rows(usize),
}

pub struct Noise {
    pub cause: Cause,
    /// The sum of squared errors at each metric.
    pub effects: Vec<f64>,
}

impl Cause {
    pub fn describe(&self, graph: &Graph) -> String {
        let name = |position: usize| &graph.nodes()[position].name;
        match *self {
            Self::Values(ref nodes) => {
                format!("the values from `{}` to `{}`", name(nodes[0]), name(nodes[nodes.len() - 1]))
            }
            Self::Weights(layer) => format!("the weights of `{}`", name(layer)),
            Self::Rows(layer) => format!("the rows that a dynamic `{}` would round", name(layer)),
        }
    }
}

impl Noise {
    /// `weights` say how much each metric counts.
    pub fn power(&self, weights: &[f64]) -> f64 {
        self.effects.iter().zip(weights).map(|(effect, weight)| effect * weight).sum()
    }
}

/// A cause, with each value that it disturbs and the position of that error among the outputs of the first graph.
type NoiseSource = (Cause, Vec<(Value, usize)>);

impl Baseline {
    pub fn new(graph: Graph, table: QuantTable, statistics: Statistics, context: &mut Context) -> Result<Self> {
        let typical = sizes::at_median_sizes(&graph, context)?;
        let runs = table.decisions.iter().filter(|decision| decision.is_calibrated()).count() as u64;
        let count = ((MAX_MACS / (runs * typical.total_macs()).max(1)) as usize).clamp(SAMPLES.0, SAMPLES.1);
        let samples = context.some_samples(count)?;
        Ok(Self { graph, typical, table, statistics, samples })
    }

    /// At each metric of `model`, which is what was quantized.
    pub fn noises(&self, model: &Graph, engine: &dyn Engine, progress: &mut dyn FnMut(Progress)) -> Result<Vec<Noise>> {
        let (errors, sources) = self.own_errors()?;
        let sites: BTreeMap<_, _> =
            sources.iter().flat_map(|(_, errors)| errors).map(|&(value, _)| (value.index(), value)).collect();
        let sites: Vec<_> = sites.into_values().collect();
        let size_probe = SizeProbe::new(&self.graph, engine)?;
        let all_sizes = self.samples.iter().map(|sample| size_probe.sizes(sample)).collect::<Result<Vec<_>>>()?;
        let own_errors = engine.compile(&errors).map_err(Error::Caller)?;
        let disturbed = SizedRun::compile(&self.with_disturbances(&sites)?, &all_sizes, engine)?;

        let mut effects = vec![vec![0.0; OutputMetric::all(model).len()]; sources.len()];
        for (done, (sample, sizes)) in self.samples.iter().zip(&all_sizes).enumerate() {
            let errors = own_errors(sample).map_err(Error::Caller)?;
            let untouched = self.untouched(&sites, sizes)?;
            let clean = disturbed.run(&[&sample[..], &untouched].concat(), sizes)?;
            let [inputs, outputs] = [sample, &clean].map(|side| side.iter().map(Tensor::dims).collect::<Vec<_>>());
            let metrics = OutputMetric::of_run(model, &inputs, &outputs);
            let measured = |outputs: &[Tensor]| {
                metrics.iter().map(|metric| metric.pick(outputs[metric.output].to_f64())).collect::<Vec<_>>()
            };
            let read = |disturbances: &[(Value, usize)]| {
                let mut added = untouched.clone();
                for (value, error) in disturbances {
                    let site = sites.iter().position(|site| site == value).expect("each such value is a site");
                    added[2 * site + 1] = errors[*error].clone();
                }
                Ok::<_, Error>(measured(&disturbed.run(&[&sample[..], &added].concat(), sizes)?))
            };
            let clean = measured(&clean);
            effects.par_iter_mut().zip(&sources).try_for_each(|(effects, (_, disturbances))| {
                for ((effect, clean), found) in effects.iter_mut().zip(&clean).zip(read(disturbances)?) {
                    let changed = clean.iter().zip(found).filter(|(clean, found)| *clean != found);
                    let squares: f64 = changed.map(|(clean, found)| (clean - found).powi(2)).sum();
                    // An error that ends in NaN is as bad as any.
                    *effect += squares.min(f32::MAX.into());
                }
                Ok::<_, Error>(())
            })?;
            progress(Progress { stage: "ranking layers", done: done + 1, total: self.samples.len() });
        }
        Ok(sources.into_iter().zip(effects).map(|((cause, _), effects)| Noise { cause, effects }).collect())
    }

    /// The inputs of the second graph by which all of each site is kept, and nothing is added.
    fn untouched(&self, sites: &[Value], sizes: &Bindings) -> Result<Vec<Tensor>> {
        let mut inputs = vec![];
        for &site in sites {
            let dims = sizes::dims_at(&self.graph.ty(site).shape, sizes)?;
            inputs.push(Tensor::new(vec![1; dims.len()], vec![1f32]));
            inputs.push(Tensor::new(&dims[..], vec![0f32; dims.iter().product()]));
        }
        Ok(inputs)
    }

    fn is_int8(&self, position: usize) -> bool {
        self.table.decisions[position] == Decision::Int8
    }

    fn int8_nodes(&self) -> impl Iterator<Item = (usize, &Node)> {
        self.graph.nodes().iter().enumerate().filter(|&(position, _)| self.is_int8(position))
    }

    /// The first graph, and what its outputs are.
    fn own_errors(&self) -> Result<(Graph, Vec<NoiseSource>)> {
        let (graph, scales, uses) = (&self.graph, self.table.scales.of(DType::I8), self.graph.use_counts());
        let mut rewriter = Rewriter::new(graph)?;
        graph.nodes().iter().try_for_each(|node| rewriter.copy(node))?;
        let mut errors = Errors { rewriter, count: 0 };
        let clamps = graph.nodes().iter().filter(|node| decide::activated(graph, &uses, node).is_some());
        let clamps: HashMap<_, _> = clamps.map(|clamp| (clamp.inputs[0], clamp)).collect();

        let (mut sources, mut groups) = (vec![], BTreeMap::<_, (Vec<_>, Vec<_>)>::new());
        let mut is_counted = vec![false; graph.value_count()];
        for (position, node) in self.int8_nodes() {
            let clamp = clamps.get(&node.result()).copied();
            let floats = node.inputs.iter().chain(&node.results).filter(|&&value| graph.ty(value).dtype == DType::F32);
            for &value in floats.filter(|&&value| graph.constant(value).is_none()) {
                let (nodes, disturbances) = groups.entry(scales.root(value.index())).or_default();
                nodes.push(position);
                let is_exact = value == node.result() && only_moves(graph, node, scales, &uses);
                let is_new = !std::mem::replace(&mut is_counted[value.index()], true);
                if is_new && !is_exact && !clamps.contains_key(&value) {
                    disturbances.push(errors.of_value(value, scales.params(value))?);
                }
            }
            let mut inputs = errors.rewriter.enter(node);
            if let Some(layer) = &self.table.layers[position] {
                let mean = self.statistics.mean(node.inputs[0]);
                let constants = bias::as_rounded(graph, node, layer, mean)?;
                let [weights, bias] = constants.map(|constant| errors.rewriter.add_constant(constant));
                sources
                    .push((Cause::Weights(position), vec![errors.of_node(node, &[inputs[0], weights, bias], clamp)?]));
                if matches!(node.op, Op::Dense { .. }) {
                    inputs[0] = rounded_rows(&mut errors.rewriter, inputs[0])?;
                    sources.push((Cause::Rows(position), vec![errors.of_node(node, &inputs, clamp)?]));
                }
            } else if node.op.info().quant == QuantRule::Free {
                let is_vector = |input: &Value| graph.constant(*input).is_some_and(|constant| constant.len() > 1);
                if let Some(at) = node.inputs.iter().position(is_vector) {
                    let params = scales.operand_params(graph, node, node.inputs[at])?;
                    inputs[at] = rounded(&mut errors.rewriter, inputs[at], params)?;
                    sources.push((Cause::Values(vec![position]), vec![errors.of_node(node, &inputs, clamp)?]));
                }
            }
        }
        for (position, node) in
            graph.nodes().iter().enumerate().filter(|&(at, _)| self.table.decisions[at].is_product())
        {
            let Some(layer) = &self.table.layers[position] else { continue };
            let (x, input) = (errors.rewriter.get(node.inputs[0]), self.table.layer_params(graph, position)?.input);
            let constants = bias::as_rounded(graph, node, layer, self.statistics.mean(node.inputs[0]))?;
            let [weights, bias] = constants.map(|constant| errors.rewriter.add_constant(constant));
            let inputs = [rounded(&mut errors.rewriter, x, input)?, weights, bias];
            sources.push((Cause::Weights(position), vec![errors.of_node(node, &inputs, None)?]));
        }
        sources.extend(groups.into_values().map(|(nodes, disturbances)| (Cause::Values(nodes), disturbances)));
        Ok((errors.rewriter.finish()?, sources))
    }

    /// The second graph. What a float node gives is disturbed for int8 readers only.
    fn with_disturbances(&self, sites: &[Value]) -> Result<Graph> {
        let rounds_itself = |at: usize| self.is_int8(at) || self.table.decisions[at].is_product();
        let is_rounded = |value| matches!(self.graph.def(value), Def::Node(maker) if rounds_itself(maker.index()));
        let reaches = &|reader: Option<usize>, value| is_rounded(value) || reader.is_some_and(|at| self.is_int8(at));
        Ok(self.graph.expose("", [], Disturbance { values: sites, reaches })?)
    }
}

/// Whether a node's result holds only integers that were rounded, and counted, before.
fn only_moves(graph: &Graph, node: &Node, scales: &Groups, uses: &[usize]) -> bool {
    let is_alike =
        |input: Value| graph.constant(input).is_none() && scales.params(input) == scales.params(node.result());
    exact::only_picks(node) && decide::activated(graph, uses, node).is_none() && decide::data_inputs(node).all(is_alike)
}

/// A copy of the float graph, which gains an output for each error.
struct Errors<'g> {
    rewriter: Rewriter<'g>,
    count: usize,
}

impl Errors<'_> {
    fn of_value(&mut self, old: Value, params: QuantParams) -> Result<(Value, usize)> {
        let exact = self.rewriter.get(old);
        let rounded = rounded(&mut self.rewriter, exact, params)?;
        self.add(old, rounded)
    }

    /// What changes, after the node's clamp, if it gets these inputs.
    fn of_node(&mut self, node: &Node, inputs: &[Value], clamp: Option<&Node>) -> Result<(Value, usize)> {
        let result = self.rewriter.push(node.op.clone(), inputs)?;
        let Some(clamp) = clamp else { return self.add(node.result(), result) };
        let clamped = self.rewriter.push(clamp.op.clone(), &[result])?;
        self.add(clamp.result(), clamped)
    }

    fn add(&mut self, old: Value, changed: Value) -> Result<(Value, usize)> {
        let exact = self.rewriter.get(old);
        let error = self.rewriter.push(Op::Binary(BinaryOp::Sub), &[changed, exact])?;
        self.rewriter.output(&format!("planish.error.{}", self.count), error);
        self.count += 1;
        Ok((old, self.count - 1))
    }
}

fn rounded(builder: &mut Builder, x: Value, params: QuantParams) -> Result<Value> {
    let stored = builder.push_as(Op::Quantize, &[x], params.elem()?)?;
    Ok(builder.push(Op::Dequantize, &[stored])?)
}

/// Each row along the last axis, in 255 steps that span it and 0.
fn rounded_rows(builder: &mut Builder, x: Value) -> Result<Value> {
    let axes = vec![builder.ty(x).rank() - 1];
    let mut end = |op, bounds| {
        let extreme = builder.push(Op::Reduce { op, axes: axes.clone(), keep_dims: true }, &[x])?;
        builder.push(bounds, &[extreme])
    };
    let ends = [
        end(ReduceOp::Max, Op::clamp(MIN_SCALE, f32::INFINITY))?,
        end(ReduceOp::Min, Op::clamp(f32::NEG_INFINITY, 0.0))?,
    ];
    let (width, count) =
        (builder.push(Op::Binary(BinaryOp::Sub), &ends)?, builder.add_constant(Tensor::scalar(255f32)));
    let step = builder.push(Op::Binary(BinaryOp::Div), &[width, count])?;
    let steps = builder.push(Op::Binary(BinaryOp::Div), &[x, step])?;
    let whole = builder.push(Op::Unary(UnaryOp::Round), &[steps])?;
    Ok(builder.push(Op::Binary(BinaryOp::Mul), &[whole, step])?)
}
