//! What the open sizes of a graph are on each sample, and how a part of the graph is told of them.
//!
//! A whole model learns its sizes from the shapes of its inputs. A part of it may not: a layer behind a strided
//! convolution sees `floor(h/2)` rows, and a loop's condition sees only a counter. So a part that runs by itself gets a
//! *ruler* for each size that it lacks, which is a further input of that length whose elements nothing reads.
//!
//! ```text
//! part(x: f32[1,floor(h/2),8])  =>  part(ruler: i32[h], x: f32[1,floor(h/2),8])
//! ```

use std::collections::BTreeSet;

use planish_ir::{
    Bindings, Builder, DType, Dim, Graph, Node, Op, Rewriter, Shape, Size, Symbol, Tensor, Type, Value, numbered,
};

use crate::{Context, Engine, Error, Executable, Result, flow};

/// What an estimate takes a size to be that depends on data, unless it must be less.
const GUESSED_DATA_SIZE: usize = 64;

/// The sizes of a shape, with `guess` for each that is open.
pub fn dims_with(shape: &[Dim], guess: usize) -> Vec<usize> {
    shape.iter().map(|dim| dim.fixed().unwrap_or(guess)).collect()
}

/// The sizes of a shape on one sample.
pub fn dims_at(shape: &Shape, sizes: &Bindings) -> Result<Vec<usize>> {
    sizes.shape(shape)?.fixed().ok_or_else(|| Error::UnknownSize { shape: shape.to_string() })
}

/// The symbols that are axes of these values, as tensors of these sizes show them.
pub fn shown_by<'d>(graph: &Graph, tensors: impl IntoIterator<Item = (Value, &'d [usize])>) -> Bindings {
    let axes = tensors.into_iter().flat_map(|(value, dims)| graph.ty(value).shape.iter().zip(dims));
    axes.filter_map(|(dim, &size)| Some((dim.as_symbol()?.name.clone(), size.into()))).collect()
}

/// Tells every size of a graph on a sample. The graph runs only as far as it must for those that depend on data.
pub struct SizeProbe<'g> {
    graph: &'g Graph,
    /// Each is as long as one size that depends on data.
    measures: Vec<Value>,
    run: Option<Executable>,
}

impl<'g> SizeProbe<'g> {
    pub fn new(graph: &'g Graph, engine: &dyn Engine) -> Result<Self> {
        let defining = graph.nodes().iter().filter(|node| node.op.defined_symbol().is_some());
        let measures: Vec<Value> = defining.map(Node::result).collect();
        if measures.is_empty() {
            return Ok(Self { graph, measures, run: None });
        }
        let inputs = graph.inputs().iter().map(|port| (port.name.clone(), port.value));
        let part = graph.extract(graph.name(), inputs, graph.nodes(), numbered("size.", &measures))?;
        let run = engine.compile(&part.finish()?.prune()?).map_err(Error::Caller)?;
        Ok(Self { graph, measures, run: Some(run) })
    }

    pub fn sizes(&self, sample: &[Tensor]) -> Result<Bindings> {
        let measured = self.run.as_ref().map_or(Ok(vec![]), |run| run(sample)).map_err(Error::Caller)?;
        let inputs = self.graph.inputs().iter().map(|port| port.value).zip(sample);
        let tensors = inputs.chain(self.measures.iter().copied().zip(&measured));
        Ok(shown_by(self.graph, tensors.map(|(value, tensor)| (value, tensor.dims()))))
    }
}

/// The sizes on each of the first `limit` samples.
pub fn of_samples(graph: &Graph, context: &mut Context, limit: usize) -> Result<Vec<Bindings>> {
    let (probe, mut all) = (SizeProbe::new(graph, context.engine)?, vec![]);
    let walked = context.samples.walk(&mut |sample| {
        if all.len() < limit {
            all.push(probe.sizes(sample)?);
        }
        Ok(())
    });
    walked.map_err(Error::from_walk).map(|()| all)
}

/// The same nodes at the sizes of the median sample, if there are samples. Those are ranked by the elements of all that the graph computes from them.
pub fn at_median_sizes(graph: &Graph, context: &mut Context) -> Result<Graph> {
    if graph.is_static() || context.samples.count() == 0 {
        return Ok(graph.clone());
    }
    let mut samples = of_samples(graph, context, usize::MAX)?;
    let work: Size = graph.values().map(|value| graph.ty(value).shape.iter().product::<Size>()).sum();
    samples.sort_by_cached_key(|sizes| sizes.size(&work).fixed());
    imposed(graph, samples.get(samples.len() / 2).ok_or(Error::NoSamples)?)
}

/// Those of `symbols` that are no axis of `inputs`.
pub fn lacking(graph: &Graph, inputs: impl IntoIterator<Item = Value>, mut symbols: BTreeSet<Symbol>) -> Vec<Symbol> {
    for dim in inputs.into_iter().flat_map(|input| graph.ty(input).shape.iter()) {
        dim.as_symbol().map(|symbol| symbols.remove(symbol));
    }
    symbols.into_iter().collect()
}

pub fn ruler_name(symbol: &Symbol) -> String {
    format!("planish.ruler.{}", symbol.name)
}

/// The graph, which has no state, with a ruler for each symbol before its own inputs.
pub fn with_rulers(graph: &Graph, symbols: &[Symbol]) -> Result<Graph> {
    if symbols.is_empty() {
        return Ok(graph.clone());
    }
    let mut builder = Builder::new(graph.name());
    for symbol in symbols {
        builder.input(&ruler_name(symbol), Type::new(DType::I32, vec![Dim::from(symbol.clone())]))?;
    }
    let results = flow::embed(&mut builder, graph)?;
    graph.outputs().iter().zip(results).for_each(|(port, value)| builder.output(&port.name, value));
    Ok(builder.finish()?)
}

/// The inverse of [`with_rulers`].
pub fn without_rulers(graph: Graph, count: usize) -> Result<Graph> {
    if count == 0 {
        return Ok(graph);
    }
    let named = |port: &planish_ir::Port| (port.name.clone(), port.value);
    let (inputs, outputs) = (graph.inputs()[count..].iter().map(named), graph.outputs().iter().map(named));
    Ok(graph.extract(graph.name(), inputs, graph.nodes(), outputs)?.finish()?)
}

/// The same nodes in the same order, with these sizes. One that depended on data no longer does.
pub fn imposed(graph: &Graph, sizes: &Bindings) -> Result<Graph> {
    let given = Rewriter::rewrite(graph, |builder, node, _| match &node.op {
        Op::DataSize { size } => builder.push(Op::Iota { size: size.clone() }, &[]).map(Some),
        _ => Ok(None),
    })?;
    Ok(given.substitute(sizes)?)
}

/// A graph whose nodes tell what the model's cost on inputs of these sizes. It is not meant to run: state is empty if it
/// can be, and sizes that depend on data are guessed. If those do not fit, the graph stays open.
pub fn for_estimates(graph: &Graph, input_sizes: &[Vec<usize>]) -> Graph {
    let sized = || -> Result<Graph> {
        let mut sizes = graph.bind(input_sizes)?;
        graph.data_symbols().into_iter().for_each(|symbol| sizes.insert(symbol, symbol.most.min(GUESSED_DATA_SIZE)));
        imposed(&flow::without_state(graph)?, &sizes)
    };
    if graph.is_static() { graph.clone() } else { sized().unwrap_or_else(|_| graph.clone()) }
}

/// A part of a graph that is compiled once for the sizes of some samples, and is told those of each as it runs.
///
/// Sizes that depend on data are told too. So the part gives tensors of the float model's shapes even where rounding
/// would have changed a count.
pub struct SizedRun {
    run: Executable,
    rulers: Vec<Symbol>,
}

impl SizedRun {
    pub fn compile(graph: &Graph, samples: &[Bindings], engine: &dyn Engine) -> Result<Self> {
        if graph.is_static() {
            return Ok(Self { run: engine.compile(graph).map_err(Error::Caller)?, rulers: vec![] });
        }
        let spanned = |symbol: Symbol| {
            let values = || samples.iter().filter_map(|sizes| length(&symbol, sizes));
            let range = values().min()?..=values().max()?;
            Some((symbol.name.clone(), Size::from(Symbol::new(&symbol.name, range))))
        };
        let graph = imposed(graph, &graph.symbols().into_iter().filter_map(spanned).collect())?;
        let rulers = lacking(&graph, graph.inputs().iter().map(|port| port.value), graph.symbols());
        Ok(Self { run: engine.compile(&with_rulers(&graph, &rulers)?).map_err(Error::Caller)?, rulers })
    }

    pub fn run(&self, inputs: &[Tensor], sizes: &Bindings) -> Result<Vec<Tensor>> {
        let ruler = |symbol| Tensor::vector(vec![0i32; length(symbol, sizes).unwrap_or(0)]);
        let inputs: Vec<_> = self.rulers.iter().map(ruler).chain(inputs.iter().cloned()).collect();
        (self.run)(&inputs).map_err(Error::Caller)
    }
}

fn length(symbol: &Symbol, sizes: &Bindings) -> Option<usize> {
    sizes.get(symbol)?.fixed()?.try_into().ok()
}
