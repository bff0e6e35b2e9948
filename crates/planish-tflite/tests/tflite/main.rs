//! Graphs go to a file and back; damaged files end in errors.

mod accelerators;
mod converted;
mod damage;
mod legalize;
mod round_trip;
mod runtimes;

use planish_ir::{
    BinaryOp, Builder, DType, Elem, Graph, Op, Padding, Quant, ReduceOp, Rounding, Tensor, Type, UnaryOp, Value, Window,
};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

fn write(graph: &Graph) -> Vec<u8> {
    planish_tflite::write(&graph.clone().into()).unwrap()
}

fn read(file: Vec<u8>) -> Graph {
    planish_tflite::read(file).unwrap().main().clone()
}

fn run(graph: &Graph, inputs: &[Tensor]) -> Vec<Tensor> {
    let lowered = planish_opt::lower(&graph.clone().into(), Rounding::Tflm, &mut Default::default()).unwrap();
    planish_interp::run(lowered.main(), inputs).unwrap()
}

fn ports(graph: &Graph) -> Vec<(&str, &Type)> {
    graph.inputs().iter().chain(graph.outputs()).map(|port| (port.name.as_str(), graph.ty(port.value))).collect()
}

fn int8(scale: f32, zero_point: i32) -> Elem {
    Elem::quantized(DType::I8, Quant::per_tensor(scale, zero_point).unwrap())
}

fn noise(rng: &mut SmallRng, dims: &[usize]) -> Tensor {
    Tensor::new(dims, (0..dims.iter().product()).map(|_| rng.random_range(-1f32..1.0)).collect())
}

/// Builds one graph in either float or int8.
struct Net {
    builder: Builder,
    quantized: bool,
    rng: SmallRng,
}

impl Net {
    /// Every node is an output too, except those before an activation, so that no error can hide downstream.
    fn node(&mut self, op: Op, inputs: &[Value]) -> Value {
        let value = self.hidden(op, inputs);
        self.expose(value)
    }

    fn hidden(&mut self, op: Op, inputs: &[Value]) -> Value {
        use planish_ir::QuantRule::{Fixed, Free, Weighted};
        self.builder.set_source(op.name());
        let elem = match op.info().quant {
            Fixed { scale, zero_point } if self.quantized => Some(int8(scale, zero_point)),
            Free | Weighted if self.quantized => Some(int8(0.0625, 3)),
            _ => None,
        };
        self.builder.push_node(op, inputs, elem.as_ref()).unwrap().result()
    }

    fn expose(&mut self, value: Value) -> Value {
        let real = if self.quantized { self.builder.push(Op::Dequantize, &[value]).unwrap() } else { value };
        self.builder.output(&format!("out_{}", self.builder.outputs().len()), real);
        value
    }

    fn layer(&mut self, op: Op, x: Value, dims: &[usize], has_bias: bool) -> Value {
        let (weights, bias) = (noise(&mut self.rng, dims), noise(&mut self.rng, &dims[..1]));
        let mut inputs = vec![x];
        if self.quantized {
            let scales = (0..dims[0]).map(|channel| 0.004 + 0.001 * channel as f32).collect();
            let stored = Tensor::new(dims, weights.values().iter().map(|real: &f32| (real * 127.0) as i8).collect());
            let quant = Quant::per_axis(0, scales, vec![0; dims[0]]).unwrap();
            inputs.push(self.builder.add_quantized_constant(stored, quant).unwrap());
            let stored = Tensor::vector(bias.values().iter().map(|real: &f32| (real * 900.0) as i32).collect());
            inputs.push(self.builder.add_constant(stored));
        } else {
            inputs.extend([weights, bias].map(|tensor| self.builder.add_constant(tensor)));
        }
        self.hidden(op, &inputs[..if has_bias { 3 } else { 2 }])
    }
}

fn conv(groups: usize, strides: [usize; 2], dilations: [usize; 2], padding: Padding) -> Op {
    Op::Conv {
        window: Window { strides: strides.into(), dilations: dilations.into(), padding },
        groups,
        input_zero_point: 0,
    }
}

/// Every op that TFLite can say, with attributes that differ between the axes.
fn every_op(quantized: bool) -> Graph {
    let mut net = Net { builder: Builder::new("main"), quantized, rng: SmallRng::seed_from_u64(7) };
    let mut x = net.builder.input("x", Type::new(DType::F32, [1, 9, 8, 4])).unwrap();
    if quantized {
        x = net.builder.push_as(Op::Quantize, &[x], int8(1.0 / 128.0, -1)).unwrap();
    }
    let y = net.layer(conv(1, [2, 1], [1, 1], Padding::Same), x, &[6, 3, 2, 4], true);
    let image = net.node(Op::clamp(0.0, 6.0), &[y]);
    let explicit = |pads: [(usize, usize); 2]| Padding::Explicit(pads.into());
    for (op, dims, has_bias) in [
        (conv(4, [1, 1], [2, 1], Padding::Same), [8, 3, 2, 1], false),
        (conv(4, [2, 2], [1, 1], explicit([(0, 0); 2])), [4, 2, 3, 1], true),
        (conv(2, [1, 1], [1, 2], explicit([(1, 1), (2, 2)])), [4, 3, 3, 2], true),
        (conv(1, [2, 2], [1, 1], explicit([(1, 1), (1, 1)])), [3, 3, 3, 4], false),
    ] {
        let y = net.layer(op, x, &dims, has_bias);
        net.expose(y);
    }
    let y = net.layer(Op::Dense { input_zero_point: 0 }, x, &[5, 4], false);
    let other = net.node(Op::clamp(-1.0, 1.0), &[y]);
    let window = Window { strides: vec![2, 1], padding: Padding::Same, ..Window::unit(2) };
    for op in [
        Op::MaxPool { kernel: vec![3, 2], window: window.clone() },
        Op::AvgPool { kernel: vec![2, 3], window },
        Op::Unary(UnaryOp::Logistic),
        Op::Unary(UnaryOp::Tanh),
        Op::Softmax { beta: 0.5.into() },
        Op::clamp(0.0, f32::INFINITY),
        Op::clamp(0.0, 6.0),
        Op::clamp(-0.25, 0.5),
        Op::clamp(f32::NEG_INFINITY, 0.5),
        Op::Reduce { op: ReduceOp::Mean, axes: vec![1, 2], keep_dims: true },
        Op::Reduce { op: ReduceOp::Sum, axes: vec![3], keep_dims: false },
        Op::Reduce { op: ReduceOp::Max, axes: vec![0, 2], keep_dims: false },
        Op::Reshape { shape: [45, 8].into() },
        Op::Pad { pads: vec![(0, 0), (1, 2), (0, 1), (0, 0)], value: 0.0.into() },
        Op::Pad { pads: vec![(0, 0), (1, 0), (2, 1), (0, 0)], value: 0.5.into() },
    ] {
        net.node(op, &[other]);
    }
    let top = net.node(Op::Reduce { op: ReduceOp::Max, axes: vec![3], keep_dims: true }, &[image]);
    for op in [BinaryOp::Add, BinaryOp::Sub, BinaryOp::Mul, BinaryOp::Min, BinaryOp::Max] {
        net.node(Op::Binary(op), &[image, top]);
    }
    let y = net.hidden(Op::Binary(BinaryOp::Sub), &[top, image]);
    net.node(Op::clamp(0.0, f32::INFINITY), &[y]);
    net.node(Op::Concat { axis: 3 }, &[[image, top, top]; 7].concat());
    let transposed = net.node(Op::Transpose { perm: vec![0, 1, 3, 2] }, &[other]);
    net.node(Op::MatMul { input_zero_point: 0 }, &[other, transposed]);
    if !quantized {
        let half = net.builder.add_constant(Tensor::scalar(planish_ir::f16::from_f32(0.3)));
        let divisor = net.hidden(Op::Cast { dtype: DType::F32 }, &[half]);
        let ratio = net.node(Op::Binary(BinaryOp::Div), &[x, divisor]);
        net.node(Op::Cast { dtype: DType::I32 }, &[ratio]);
    }
    net.builder.finish().unwrap()
}
