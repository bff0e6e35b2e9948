//! Copies of a model that show their inner values, and that let them be changed.

use planish_ir::{BinaryOp, DType, Graph, Op, Rewriter, Type, Value};

use crate::{ErrorKind, Model, Port, Result, Runner, Tensor, samples};

/// What the readers of a probed value get.
pub(super) enum Feed {
    Unchanged,
    Plus(Vec<f32>),
    Instead(Vec<f32>),
}

pub(super) struct Probe {
    runner: Runner,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    probed: usize,
    /// A tensor of zeros like each probed value.
    zeros: Vec<planish_ir::Tensor>,
}

/// Real values, from one run.
pub(super) struct Reading {
    /// Each probed value as its node computed it, before any [`Feed`].
    pub values: Vec<planish_ir::Tensor>,
    pub outputs: Vec<planish_ir::Tensor>,
}

impl Probe {
    /// Only with `takes_feeds` does a run ask for a [`Feed`] for each of `values`.
    pub fn new(model: &Model, values: &[Value], takes_feeds: bool) -> Result<Self> {
        let graph = model.graph();
        let probed = model.with_module(probed(graph, values, takes_feeds).map_err(|error| model.bug(error))?);
        let zeros = |&value: &Value| planish_ir::Tensor::zeros(&Type::new(DType::F32, graph.ty(value).shape.clone()));
        let zeros = values.iter().filter(|_| takes_feeds).filter_map(zeros).collect();
        let (inputs, outputs) = (model.inputs(), probed.outputs());
        Ok(Self { runner: probed.quick_runner()?, inputs, outputs, probed: values.len(), zeros })
    }

    pub fn run(&mut self, sample: &[Tensor], mut feed: impl FnMut(usize) -> Feed) -> Result<Reading> {
        let mut inputs = samples::fit(sample, &self.inputs).map_err(|reason| ErrorKind::Samples.because(reason))?;
        for (position, zeros) in self.zeros.iter().enumerate() {
            let (keep, added) = match feed(position) {
                Feed::Unchanged => (1.0f32, zeros.clone()),
                Feed::Plus(elements) => (1.0, planish_ir::Tensor::new(zeros.dims(), elements)),
                Feed::Instead(elements) => (0.0, planish_ir::Tensor::new(zeros.dims(), elements)),
            };
            inputs.extend([planish_ir::Tensor::new(vec![1; zeros.dims().len()], vec![keep]), added]);
        }
        let results = self.runner.run_stored(&inputs)?;
        let real = |(tensor, port): (_, &Port)| port.real_values(tensor);
        let mut results: Vec<_> = results.iter().zip(&self.outputs).map(real).collect();
        Ok(Reading { outputs: results.split_off(self.probed), values: results })
    }
}

/// The graph with `values` as its first outputs. With feeds, readers get `value * keep + added`, from two new inputs.
fn probed(graph: &Graph, values: &[Value], takes_feeds: bool) -> planish_ir::Result<Graph> {
    let mut new = Rewriter::new(graph)?;
    let mut feeds = vec![None; graph.value_count()];
    for (position, &value) in values.iter().enumerate().filter(|_| takes_feeds) {
        let shape = &graph.ty(value).shape;
        let keep = new.input(&format!("planish.keep.{position}"), Type::new(DType::F32, &vec![1; shape.rank()][..]))?;
        let added = new.input(&format!("planish.added.{position}"), Type::new(DType::F32, shape.clone()))?;
        feeds[value.index()] = Some((keep, added));
    }
    let mut computed = vec![None; graph.value_count()];
    let mut intercept = |new: &mut Rewriter, old: Value| -> planish_ir::Result<()> {
        let (value, ty) = (new.get(old), graph.ty(old));
        computed[old.index()] = Some(value);
        let Some((keep, added)) = feeds[old.index()] else { return Ok(()) };
        let real = if ty.is_quantized() { new.push(Op::Dequantize, &[value])? } else { value };
        let kept = new.push(Op::Binary(BinaryOp::Mul), &[real, keep])?;
        let fed = new.push(Op::Binary(BinaryOp::Add), &[kept, added])?;
        let fed = if ty.is_quantized() { new.push_as(Op::Quantize, &[fed], ty.elem())? } else { fed };
        new.replace(old, fed);
        Ok(())
    };
    graph.inputs().iter().try_for_each(|port| intercept(&mut new, port.value))?;
    for node in graph.nodes() {
        new.copy(node)?;
        node.results.iter().try_for_each(|&result| intercept(&mut new, result))?;
    }
    for (position, &value) in values.iter().enumerate() {
        let value = computed[value.index()].unwrap_or_else(|| new.get(value));
        new.output(&format!("planish.probed.{position}"), value);
    }
    new.finish()
}
