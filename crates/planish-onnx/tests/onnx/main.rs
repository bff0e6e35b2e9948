//! Models are built here, node by node, and run on the interpreter.

mod bad_files;
mod conversion;
mod data_sizes;
mod exactness;
mod export;
mod fused;
mod metadata;
mod open_files;
mod ops;
mod pipelines;
mod quantized;
mod read_open;
mod runtimes;
mod signal;
mod to_tflite;
mod unnamed_axes;

use planish_ir::{DType, Dim, Graph, Module, Rounding, Tensor, Type};
use planish_onnx::ReadOptions;
use planish_onnx::proto::{Attribute, GraphProto, ModelProto, NodeProto, OperatorSet, TensorProto, ValueInfo};
use prost::Message;

#[derive(Clone, Default)]
struct Model(GraphProto);

impl Model {
    /// `shape` is a list such as `batch,3`.
    fn input(mut self, name: &str, dtype: DType, shape: &str) -> Self {
        let dim = |text: &str| text.parse().map_or_else(|_| Dim::symbol(text), Dim::Fixed);
        let dims: Vec<_> = shape.split_terminator(',').map(dim).collect();
        self.0.input.push(ValueInfo::new(name, &Type::new(dtype, dims)));
        self
    }

    fn constant(mut self, name: &str, tensor: Tensor) -> Self {
        self.0.initializer.push(TensorProto::new(name, &tensor));
        self
    }

    fn ints(self, name: &str, values: &[i64]) -> Self {
        self.constant(name, Tensor::vector(values.to_vec()))
    }

    fn node(self, text: &str) -> Self {
        self.node_with(text, [])
    }

    /// `text` reads `results = Op inputs`, with `_` for an input that is left out.
    fn node_with(mut self, text: &str, attributes: impl Into<Vec<Attribute>>) -> Self {
        let words =
            |text: &str| text.split_whitespace().map(|word| if word == "_" { "" } else { word }.to_owned()).collect();
        let (results, call) = text.split_once(" = ").unwrap();
        let mut input: Vec<String> = words(call);
        let op = input.remove(0);
        let (domain, op_type) = op.rsplit_once('.').unwrap_or(("", &op));
        let (domain, op_type, output) = (domain.into(), op_type.into(), words(results));
        self.0.node.push(NodeProto {
            input,
            output,
            op_type,
            domain,
            attribute: attributes.into(),
            ..Default::default()
        });
        self
    }

    fn outputs(mut self, names: &str) -> Self {
        self.0.output.extend(names.split(' ').map(|name| ValueInfo { name: name.into(), ..Default::default() }));
        self
    }

    fn proto(&self, opset: i64) -> ModelProto {
        let opset_import = vec![OperatorSet { domain: String::new(), version: opset }];
        ModelProto { ir_version: 10, graph: Some(self.0.clone()), opset_import, ..Default::default() }
    }

    fn read_with(&self, options: &ReadOptions) -> Result<Module, String> {
        read(&self.proto(21), options)
    }

    fn read(&self) -> Module {
        self.read_with(&ReadOptions::default()).unwrap()
    }

    fn error(&self) -> String {
        self.read_with(&ReadOptions::default()).unwrap_err()
    }

    /// The elements of the first output.
    fn run(&self, inputs: &[Tensor]) -> Vec<f64> {
        run(&self.read(), inputs)[0].to_f64()
    }
}

fn read(model: &ModelProto, options: &ReadOptions) -> Result<Module, String> {
    planish_onnx::read(model.encode_to_vec(), options)
        .map(|imported| imported.module)
        .map_err(|error| error.to_string())
}

fn parse(body: &str) -> Module {
    planish_ir::text::parse(&format!("pir 1\n{body}"), None).unwrap()
}

fn optimized(module: &Module) -> Module {
    planish_opt::optimize(module, &mut Default::default()).unwrap()
}

fn run(module: &Module, inputs: &[Tensor]) -> Vec<Tensor> {
    try_run(module, inputs).unwrap()
}

fn try_run(module: &Module, inputs: &[Tensor]) -> Result<Vec<Tensor>, String> {
    let sizes: Vec<_> = inputs.iter().map(|input| input.dims().to_vec()).collect();
    let fixed = module.main().specialize(&sizes).unwrap().into();
    let lowered = planish_opt::lower(&fixed, Rounding::Fast, &mut Default::default()).unwrap();
    planish_interp::run(lowered.main(), inputs).map_err(|error| error.to_string())
}

fn op_names(graph: &Graph) -> Vec<&'static str> {
    graph.nodes().iter().map(|node| node.op.name()).collect()
}

/// 0, 1, 2 and so on.
fn counting(dims: &[usize]) -> Tensor {
    Tensor::new(dims, (0..dims.iter().product()).map(|index| index as f32).collect())
}

/// Values between -1 and 1, with no pattern that a wrong axis would share.
fn wave(dims: &[usize]) -> Tensor {
    Tensor::new(dims, (0..dims.iter().product()).map(|index| ((index * index + 1) as f32 * 0.37).sin()).collect())
}

#[track_caller]
fn assert_near(got: &[f64], want: &[f64]) {
    let is_near =
        got.len() == want.len() && got.iter().zip(want).all(|(a, b)| (a - b).abs() <= 1e-4 * b.abs().max(1.0));
    assert!(is_near, "{got:?} is not {want:?}");
}

#[track_caller]
fn assert_mentions(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{text:?} lacks one of {parts:?}");
}

/// Convolution, PReLU, add, concat, resize, softmax, flatten and Gemm, all channels-first.
fn image_model() -> Model {
    Model::default()
        .input("x", DType::F32, "batch,3,4,4")
        .constant("w", wave(&[4, 3, 3, 3]))
        .constant("slope", wave(&[4, 1, 1]))
        .constant("scales", Tensor::vector(vec![1f32, 1.0, 2.0, 2.0]))
        .constant("classes", wave(&[5, 512]))
        .node_with("a = Conv x w", [Attribute::ints("pads", vec![1; 4])])
        .node("b = PRelu a slope")
        .node("c = Add a b")
        .node_with("d = Concat b c", [Attribute::int("axis", 1)])
        .node("e = Resize d _ scales")
        .node_with("f = Softmax e", [Attribute::int("axis", 1)])
        .node("g = Flatten f")
        .node_with("y = Gemm g classes", [Attribute::int("transB", 1)])
        .outputs("y")
}
