//! What a node has to do, on any device.

use planish_ir::{Axes, BinaryOp, Dim, Graph, Node, Op, QuantRule, Recurrent, Type, UnaryOp, Value};

use super::{Precision, elements};

/// Simple operations for each element that is scaled, rounded and narrowed.
const REQUANTIZE: f64 = 4.0;
/// The same for a division or a root.
const QUOTIENT: f64 = 8.0;
/// The same for an exponential or its like.
const TRANSCENDENTAL: f64 = 20.0;
/// The same for an element that is fetched on its own.
const LOOKUP: f64 = 10.0;

/// `rows` vectors of `inputs` elements, each times `matrices` matrices that give `outputs` elements.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Product {
    pub rows: f64,
    /// A convolution has one for each tap.
    pub matrices: f64,
    pub inputs: usize,
    pub outputs: usize,
    /// How often all this happens: for each group, each matrix of a batch, or each step of a sequence.
    pub repeats: f64,
    /// The images, rows and columns of the result, if this is a convolution with no stride, dilation or groups.
    pub image: Option<[usize; 3]>,
    /// The rows and columns of its filter.
    pub taps: [usize; 2],
}

impl Product {
    pub(crate) fn new(rows: f64, inputs: usize, outputs: usize) -> Self {
        Self { rows, matrices: 1.0, inputs, outputs, repeats: 1.0, image: None, taps: [1, 1] }
    }

    /// That of a convolution or a matrix product, whose axes are taken to have the sizes that `size_of` gives.
    pub(crate) fn of_layer(graph: &Graph, node: &Node, size_of: &dyn Fn(&Dim) -> usize) -> Self {
        let fixed = |ty: &Type| Type::new(ty.dtype, &ty.shape.iter().map(size_of).collect::<Vec<_>>()[..]);
        product_of(node, &[node.inputs[0], node.inputs[1], node.result()].map(|value| fixed(graph.ty(value))))
    }

    pub(crate) fn sliding(image: [usize; 3], taps: [usize; 2], inputs: usize, outputs: usize) -> Self {
        let rows = image.iter().product::<usize>() as f64;
        Self { matrices: (taps[0] * taps[1]) as f64, image: Some(image), taps, ..Self::new(rows, inputs, outputs) }
    }
}

/// The fields are in the units of [`Speed`](super::Speed) and [`Rates`](super::Rates).
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Work {
    pub precision: Precision,
    pub launches: f64,
    pub products: Vec<Product>,
    pub taps: f64,
    pub operations: f64,
    /// Read and written, where no arithmetic hides that.
    pub bytes: f64,
}

impl Work {
    pub(super) fn conversion(elements: f64) -> Self {
        Self { launches: 1.0, operations: REQUANTIZE * elements, bytes: 5.0 * elements, ..Self::default() }
    }

    /// `fuses` is as in [`Rates`](super::Rates). Open dimensions count as 1.
    pub fn of(graph: &Graph, node: &Node, precision: Precision, fuses: bool) -> Self {
        let nothing = Self { precision, ..Self::default() };
        let is_view = matches!(node.op, Op::Slice { .. } | Op::Concat { .. } | Op::Pad { .. } | Op::Broadcast { .. });
        if matches!(node.op, Op::Reshape { .. }) || (fuses && is_view) || is_constant(graph, node.result()) {
            return nothing;
        }
        let (x, result) = (graph.ty(node.inputs[0]), graph.ty(node.result()));
        let (count, size) = (elements(result), precision.dtype().size() as f64);
        let is_integer = precision != Precision::F32;
        let stored = Self { launches: 1.0, operations: count * if is_integer { REQUANTIZE } else { 1.0 }, ..nothing };
        let streamed = |operations: f64, moved: f64| Self { operations, bytes: moved * size, ..stored.clone() };
        let computed = node.inputs.iter().filter(|&&input| !is_constant(graph, input));
        let read: f64 = computed.map(|&input| elements(graph.ty(input))).sum();
        match &node.op {
            Op::Conv { groups, .. } if *groups > 1 && last(graph.ty(node.inputs[1])) == 1 => {
                Self { taps: graph.macs(node) as f64, ..stored }
            }
            Op::Conv { .. } | Op::ConvTranspose { .. } | Op::Dense { .. } | Op::MatMul { .. } => {
                Self { products: vec![product(graph, node)], ..stored }
            }
            Op::ScaledDense { .. } | Op::ScaledConv { .. } if node.op.is_dynamic() => {
                let (products, precision) = (vec![product(graph, node)], Precision::Int8);
                Self { precision, products, operations: REQUANTIZE * (read + count), ..Self::conversion(read) }
            }
            Op::ScaledDense { .. } | Op::ScaledConv { .. } => Self { products: vec![product(graph, node)], ..stored },
            Op::Attention { .. } => {
                let keys = graph.ty(node.inputs[1]);
                let (length, rows) = (dim(keys, keys.rank() - 2), count / last(result).max(1) as f64);
                let products = vec![Product::new(rows, last(keys), length), Product::new(rows, length, last(result))];
                Self { products, operations: rows * length as f64 * (TRANSCENDENTAL + QUOTIENT), ..stored }
            }
            Op::Recurrent(_) => recurrent(graph, node, stored),
            Op::MaxPool { kernel, .. } | Op::AvgPool { kernel, .. } => {
                Self { taps: count * kernel.iter().product::<usize>() as f64, ..streamed(count, read) }
            }
            Op::Reduce { .. } | Op::ArgExtreme { .. } | Op::Cumulative { .. } => streamed(2.0 * read, read),
            Op::Softmax { .. } | Op::LogSoftmax => streamed(count * TRANSCENDENTAL, 2.0 * count),
            Op::LayerNorm { .. } | Op::RmsNorm { .. } | Op::L2Normalize { .. } => streamed(8.0 * count, 4.0 * count),
            Op::TopK { k, .. } | Op::NonMaxSuppression { limit: k, .. } => streamed(elements(x) * *k as f64, read),
            Op::Transpose { .. } | Op::Resize(_) | Op::Resample { .. } => streamed(LOOKUP * count, 2.0 * count),
            op if op.info().axes == Axes::Elementwise => {
                let operations = count * operations(op, precision);
                let is_fused = fuses && node.inputs.iter().any(|&input| can_host(graph, input, count));
                if is_fused { Self { launches: 0.0, operations, ..stored } } else { streamed(operations, read + count) }
            }
            _ => streamed(count, 2.0 * count),
        }
    }
}

fn dim(ty: &Type, axis: usize) -> usize {
    ty.shape.get(axis).and_then(Dim::fixed).unwrap_or(1)
}

fn last(ty: &Type) -> usize {
    dim(ty, ty.rank().saturating_sub(1))
}

/// Compressed weights are widened ahead of time.
fn is_constant(graph: &Graph, value: Value) -> bool {
    let widens = |node: &&Node| matches!(node.op, Op::Dequantize | Op::Cast { .. });
    graph.constant(graph.producer(value).filter(widens).map_or(value, |node| node.inputs[0])).is_some()
}

/// Whether the kernel that writes `value` can go on to an elementwise op with `count` results.
fn can_host(graph: &Graph, value: Value, count: f64) -> bool {
    let has_formula = |node: &Node| {
        let info = node.op.info();
        matches!(info.axes, Axes::Elementwise | Axes::ChannelsLast)
            || matches!(node.op, Op::Dense { .. } | Op::MatMul { .. } | Op::Reduce { .. })
    };
    graph.producer(value).is_some_and(has_formula) && !is_constant(graph, value) && elements(graph.ty(value)) == count
}

fn product(graph: &Graph, node: &Node) -> Product {
    Product::of_layer(graph, node, &|dim| dim.fixed().unwrap_or(1))
}

/// The product of a node whose input, weights and result have these fixed types.
fn product_of(node: &Node, [x, weights, result]: &[Type; 3]) -> Product {
    let rows = |ty: &Type| elements(ty) / last(ty).max(1) as f64;
    let (window, groups, rows) = match &node.op {
        Op::Conv { window, groups, .. } => (window, *groups, rows(result)),
        Op::ScaledConv { window, .. } => (window, 1, rows(result)),
        Op::ConvTranspose { window, groups, .. } => (window, *groups, rows(x)),
        _ => {
            let repeats = (elements(weights) / (last(x) as f64 * last(result) as f64).max(1.0)).max(1.0);
            return Product { repeats, ..Product::new(rows(result) / repeats, last(x), last(result)) };
        }
    };
    let kernel: Vec<usize> = (1..weights.rank() - 1).map(|axis| dim(weights, axis)).collect();
    let (inputs, outputs) = (last(weights), last(result) / groups);
    let is_plain = groups == 1 && window.strides.iter().chain(&window.dilations).all(|&step| step == 1);
    if is_plain && matches!(node.op, Op::Conv { .. }) {
        match kernel[..] {
            [1] | [1, 1] => {}
            [taps] => return Product::sliding([dim(result, 0), dim(result, 1), 1], [taps, 1], inputs, outputs),
            [down, across] => {
                return Product::sliding([0, 1, 2].map(|axis| dim(result, axis)), [down, across], inputs, outputs);
            }
            _ => {}
        }
    }
    let matrices = kernel.iter().product::<usize>() as f64;
    Product { matrices, repeats: groups as f64, ..Product::new(rows, inputs, outputs) }
}

/// The inputs of all steps are multiplied at once, and the hidden state step by step.
fn recurrent(graph: &Graph, node: &Node, stored: Work) -> Work {
    let [x, w, r] = [Recurrent::X, Recurrent::W, Recurrent::R].map(|at| graph.ty(node.inputs[at]));
    let (steps, batch) = (dim(x, 0) as f64, dim(x, 1) as f64);
    let gates = (elements(r) / last(r).max(1) as f64) as usize;
    let products = vec![
        Product::new(steps * batch, last(w), gates),
        Product { repeats: steps, ..Product::new(batch, last(r), gates) },
    ];
    let operations = steps * batch * gates as f64 * (TRANSCENDENTAL + QUOTIENT);
    Work { launches: 1.0 + 4.0 * steps, products, operations, ..stored }
}

/// Simple operations for each element of an elementwise op.
fn operations(op: &Op, precision: Precision) -> f64 {
    use UnaryOp::*;
    let is_rescaled = precision != Precision::F32 && op.info().quant != QuantRule::SameScale;
    match op {
        Op::Quantize | Op::Dequantize => REQUANTIZE,
        Op::Unary(_) if precision == Precision::Int8 => LOOKUP,
        Op::Unary(Neg | Abs | Not | Sign | Floor | Ceil | Round) => 1.0,
        Op::Unary(HardSwish | LeakyRelu { .. }) => 4.0,
        Op::Unary(Sqrt | Rsqrt) | Op::Binary(BinaryOp::Div | BinaryOp::FloorDiv | BinaryOp::Rem | BinaryOp::Mod) => {
            QUOTIENT
        }
        Op::Unary(_) | Op::Binary(BinaryOp::Pow | BinaryOp::Atan2) => TRANSCENDENTAL,
        _ if is_rescaled => 2.0 * REQUANTIZE,
        _ => 1.0,
    }
}
