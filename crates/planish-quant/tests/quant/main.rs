//! Small graphs, quantized on the reference interpreter and compared with their float form.

mod calibration;
mod effort;
mod exact;
mod layers;
mod mixed;
mod open_sizes;
mod ops;
mod pieces;
mod products;
mod random_graphs;
mod recipes;
mod saved;
mod scales;
mod search;
mod shared;
mod weights;

use planish_ir::{Builder, DType, Dim, Graph, Node, Op, Rounding, Tensor, Type, Value};
use planish_opt::Driver;
use planish_quant::{CallerError, Effort, Engine, Error, Executable, Io, Options, Precision, Quantized, Recipe};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

type Samples = Vec<Vec<Tensor>>;

const DENSE: Op = Op::Dense { input_zero_point: 0 };

struct Interpreter(Rounding);

impl Engine for Interpreter {
    fn compile(&self, graph: &Graph) -> Result<Executable, CallerError> {
        let lowered = planish_opt::lower(&graph.clone().into(), self.0, &mut Driver::default())?;
        Ok(Box::new(move |inputs| Ok(planish_interp::run(lowered.main(), inputs)?)))
    }
}

/// A graph under construction, whose calls cannot fail.
struct Net(Builder);

impl Net {
    fn new() -> Self {
        Self(Builder::new("main"))
    }

    fn input(&mut self, name: &str, dims: &[usize]) -> Value {
        self.0.input(name, Type::new(DType::F32, dims)).unwrap()
    }

    fn open_input(&mut self, name: &str, dims: &[Dim]) -> Value {
        self.0.input(name, Type::new(DType::F32, dims.to_vec())).unwrap()
    }

    fn constant(&mut self, dims: &[usize], values: &[f32]) -> Value {
        self.0.add_constant(Tensor::new(dims, values.to_vec()))
    }

    fn noise(&mut self, dims: &[usize], magnitude: f32) -> Value {
        let mut rng = SmallRng::seed_from_u64(self.0.value_count() as u64);
        self.0.add_constant(noise(&mut rng, dims, (-magnitude, magnitude)))
    }

    fn node(&mut self, name: &str, op: Op, inputs: &[Value]) -> Value {
        self.0.set_source(name);
        self.0.push(op, inputs).unwrap()
    }

    /// A dense layer with random weights, whose results are about as large as its inputs.
    fn dense(&mut self, name: &str, x: Value, outputs: usize) -> Value {
        let depth = self.0.ty(x).shape.last().unwrap().fixed().unwrap();
        let weights = self.noise(&[outputs, depth], (3.0 / depth as f32).sqrt());
        self.node(name, DENSE, &[x, weights])
    }

    /// `op(x, number)`
    fn with_number(&mut self, name: &str, op: planish_ir::BinaryOp, x: Value, number: f32) -> Value {
        let number = self.constant(&[], &[number]);
        self.node(name, Op::Binary(op), &[x, number])
    }

    fn finish(mut self, outputs: &[Value]) -> Graph {
        for (position, &value) in outputs.iter().enumerate() {
            self.0.output(&format!("out_{position}"), value);
        }
        self.0.finish().unwrap()
    }
}

fn noise(rng: &mut SmallRng, dims: &[usize], (min, max): (f32, f32)) -> Tensor {
    Tensor::new(dims, (0..dims.iter().product()).map(|_| rng.random_range(min..=max)).collect())
}

/// Uniform samples, with a span for each input.
fn samples(graph: &Graph, spans: &[(f32, f32)]) -> Samples {
    let mut rng = SmallRng::seed_from_u64(1);
    let dims: Vec<_> = graph.inputs().iter().map(|port| graph.ty(port.value).shape.fixed().unwrap()).collect();
    (0..32).map(|_| dims.iter().zip(spans).map(|(dims, &span)| noise(&mut rng, dims, span)).collect()).collect()
}

fn quantize_with(graph: &Graph, samples: &Samples, options: &Options) -> Result<Quantized, Error> {
    planish_quant::quantize(graph, &mut samples.clone(), &Interpreter(Rounding::Fast), options, &mut |_| {})
}

fn try_quantize(graph: &Graph, samples: &Samples, io: Io) -> Result<Quantized, Error> {
    quantize_with(graph, samples, &Options { io, ..Options::default() })
}

fn quantize(graph: &Graph, samples: &Samples) -> Quantized {
    let quantized = try_quantize(graph, samples, Io::Float).unwrap();
    quantized.graph.verify().unwrap();
    quantized
}

fn quantize_by(graph: &Graph, samples: &Samples, recipe: Recipe) -> Graph {
    let quantized = quantize_with(graph, samples, &Options { recipe, ..Options::default() }).unwrap().graph;
    quantized.verify().unwrap();
    quantized
}

/// The rules of a recipe whose default is int8.
fn rules(text: &str) -> Recipe {
    Recipe::from_toml(&format!("version = 1\n{text}")).unwrap()
}

/// The type of each named node's first result, but for conversions.
fn dtypes(graph: &Graph, name: &str) -> Vec<DType> {
    let is_named = |node: &&Node| *node.name == *name && !matches!(node.op, Op::Quantize | Op::Dequantize);
    graph.nodes().iter().filter(is_named).map(|node| graph.ty(node.result()).dtype).collect()
}

/// One output over all samples.
fn run(graph: &Graph, rounding: Rounding, samples: &Samples, output: usize) -> Vec<f32> {
    let run = Interpreter(rounding).compile(graph).unwrap();
    samples.iter().flat_map(|sample| run(sample).unwrap()[output].values().to_vec()).collect()
}

/// Checks each output under both roundings, against a tolerance of its own.
#[track_caller]
fn assert_near(float: &Graph, quantized: &Graph, samples: &Samples, tolerances: &[f32]) {
    for (output, &tolerance) in tolerances.iter().enumerate() {
        let expected = run(float, Rounding::Fast, samples, output);
        for rounding in [Rounding::Fast, Rounding::Tflm] {
            for (want, got) in expected.iter().zip(run(quantized, rounding, samples, output)) {
                assert!((want - got).abs() <= tolerance, "output {output}, {rounding:?}: {got} is not near {want}");
            }
        }
    }
}

fn ops(graph: &Graph) -> Vec<&'static str> {
    graph.nodes().iter().map(|node| node.op.name()).collect()
}

fn nodes<'g>(graph: &'g Graph, op: &str) -> Vec<&'g Node> {
    graph.nodes().iter().filter(|node| node.op.name() == op).collect()
}

/// The scale and zero point of the first node of this op.
fn grid(graph: &Graph, op: &str) -> (f32, i32) {
    graph.ty(nodes(graph, op)[0].result()).uniform_quant().unwrap()
}
