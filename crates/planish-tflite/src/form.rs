//! Which builtin op says a node as it stands. The legalizer rewrites nodes until each has one, and the writer emits it.

use planish_ir::{
    BinaryOp, Combine, CompareOp, Coordinates, DType, Dim, Dynamic, Extreme, Filter, Graph, Node, Op, OpenWindowAxis,
    PadMode, Padding, QuantRule, ReduceOp, Resize, ScaledWeights, Shape, Span, Tensor, Type, UnaryOp, Window,
};

use crate::builtin::Builtin;
use crate::codes;
use crate::error::{Result, fault};
use crate::schema::{L2_EPSILON, padding};

/// The type of the elements that a node works on, which picks the kernel.
pub fn subject<'g>(graph: &'g Graph, node: &Node) -> &'g Type {
    graph.ty(*node.inputs.get(usize::from(node.op == Op::Select)).unwrap_or(&node.result()))
}

pub fn is_real(ty: &Type) -> bool {
    ty.dtype.is_float() || ty.is_quantized()
}

pub fn fixed(shape: &Shape) -> Result<Vec<usize>> {
    shape.fixed().ok_or_else(|| fault!("needs fixed sizes, not {shape}; give the inputs' sizes with --shape"))
}

/// The permutation that transposes each matrix.
pub fn last_two_swapped(rank: usize) -> Vec<usize> {
    (0..rank - 2).chain([rank - 1, rank - 2]).collect()
}

/// The axes between the first and the last.
pub fn spatial(ty: &Type) -> &[Dim] {
    &ty.shape[1..ty.rank() - 1]
}

/// The spatial sizes of a convolution's weights.
pub fn kernel(graph: &Graph, node: &Node) -> Vec<usize> {
    spatial(graph.ty(node.inputs[1])).iter().filter_map(Dim::fixed).collect()
}

pub fn builtin(graph: &Graph, node: &Node) -> Option<Builtin> {
    use Builtin::*;
    let x = subject(graph, node);
    let is_bool = x.dtype == DType::Bool;
    let is_named = |window: &Window, kernel: &[usize]| padding_code(window, spatial(x), kernel).is_some();
    let is_plain_pool = |window: &Window, kernel: &[usize]| window.dilations == [1, 1] && is_named(window, kernel);
    Some(match &node.op {
        Op::Unary(op) => return unary(*op),
        Op::Binary(op) => return binary(*op, is_bool),
        Op::Compare(CompareOp::Equal) => Equal,
        Op::Compare(CompareOp::NotEqual) => NotEqual,
        Op::Compare(CompareOp::Less) => Less,
        Op::Compare(CompareOp::LessOrEqual) => LessEqual,
        Op::Select => SelectV2,
        Op::Clamp { .. } => match codes::activation_code(&node.op).filter(|_| is_real(x)) {
            Some(codes::RELU) => Relu,
            Some(codes::RELU6) => Relu6,
            _ => Maximum,
        },
        Op::Cast { dtype: DType::F32 } if x.dtype == DType::F16 => Dequantize,
        Op::Cast { .. } => Cast,
        Op::Quantize => Quantize,
        Op::Dequantize => Dequantize,

        Op::Reduce { op, .. } => match op {
            ReduceOp::Sum => Sum,
            ReduceOp::Mean => Mean,
            ReduceOp::Product => ReduceProd,
            ReduceOp::Max if is_bool => ReduceAny,
            ReduceOp::Min if is_bool => ReduceAll,
            ReduceOp::Max => ReduceMax,
            ReduceOp::Min => ReduceMin,
        },
        Op::Cumulative { op: ReduceOp::Sum, .. } => Cumsum,
        Op::Softmax { .. } => Softmax,
        Op::LogSoftmax => LogSoftmax,
        Op::L2Normalize { epsilon } if epsilon.0 == L2_EPSILON && x.rank() <= 4 => L2Normalization,

        Op::Conv { window, groups, .. } if is_real(x) && is_named(window, &kernel(graph, node)) => match x.rank() {
            4 if *groups > 1 && x.shape[3] == Dim::Fixed(*groups) => DepthwiseConv2d,
            4 => Conv2d,
            5 if *groups == 1 => Conv3d,
            _ => return None,
        },
        Op::ConvTranspose { window, output_padding, groups: 1, .. } if is_real(x) && window.dilations == [1, 1] => {
            transposed_padding(window, output_padding, spatial(x), &kernel(graph, node))?;
            TransposeConv
        }
        Op::Dense { .. } if is_real(x) => FullyConnected,
        Op::ScaledConv { window, dynamic: true } if x.rank() == 4 && is_named(window, &kernel(graph, node)) => Conv2d,
        Op::ScaledDense { dynamic: Dynamic::Range } => {
            let weights = graph.scaled_weights(node)?;
            (weights.quant().is_some() || block_scales(&weights).is_some()).then_some(FullyConnected)?
        }
        Op::MatMul { .. } if is_real(x) => BatchMatmul,
        Op::MaxPool { kernel, window } if is_plain_pool(window, kernel) => MaxPool2d,
        Op::AvgPool { kernel, window } if is_plain_pool(window, kernel) => AveragePool2d,
        Op::Resize(resize) => resize_form(resize, x, graph.ty(node.result()))?.0,

        // Sizes are computed in i32.
        Op::Sizes { .. } => Cast,
        Op::Iota { .. } | Op::DataSize { .. } => Range,
        Op::Reshape { .. } => Reshape,
        Op::Transpose { .. } => Transpose,
        Op::Pad { value, .. } if value.0 == 0.0 => Pad,
        Op::Pad { .. } => PadV2,
        Op::PadWith { pads, mode: mode @ (PadMode::Reflect | PadMode::Symmetric) } => {
            let edge = usize::from(*mode == PadMode::Reflect);
            let fits = |(dim, pad): (&Dim, &(usize, usize))| pad.0.max(pad.1) + edge <= dim.most();
            x.shape.iter().zip(pads).all(fits).then_some(MirrorPad)?
        }
        Op::Concat { .. } => Concatenation,
        Op::Slice { spans } => {
            let is_run = |(span, dim): (&Span, &Dim)| {
                *span == Span::ALL || (span.step == 1 && span.fixed().is_some() && !dim.is_open())
            };
            if spans.iter().zip(x.shape.iter()).all(is_run) { Slice } else { StridedSlice }
        }
        Op::Broadcast { .. } | Op::Tile { .. } => Tile,
        Op::DepthToSpace { .. } => DepthToSpace,
        Op::SpaceToDepth { .. } => SpaceToDepth,

        Op::Gather { .. } => Gather,
        Op::GatherNd { batch_dims: 0 } => GatherNd,
        Op::Scatter { combine: Combine::Add } => UnsortedSegmentSum,
        Op::Scatter { combine: Combine::Mul } => UnsortedSegmentProd,
        Op::Scatter { combine: Combine::Max } => UnsortedSegmentMax,
        Op::Scatter { combine: Combine::Min } => UnsortedSegmentMin,
        Op::DynamicUpdateSlice => DynamicUpdateSlice,
        Op::ArgExtreme { extreme: Extreme::Largest, last_of_equals: false, .. } => ArgMax,
        Op::ArgExtreme { extreme: Extreme::Smallest, last_of_equals: false, .. } => ArgMin,
        Op::TopK { extreme: Extreme::Largest, .. } => TopkV2,
        Op::NonMaxSuppression { .. } if x.rank() == 2 => NonMaxSuppressionV4,
        Op::Opaque { .. } => Custom,
        Op::While { .. } => While,
        Op::If { .. } => If,
        Op::Recurrent(_) => UnidirectionalSequenceLstm,
        _ => return None,
    })
}

/// The scales of weights that a file can hold in blocks: int4, in runs of a multiple of 32, with no zero points, and
/// scales that are f16 and above zero.
pub fn block_scales(weights: &ScaledWeights) -> Option<Tensor> {
    let is_blocked = weights.blocks() > 1 && weights.block_size().is_multiple_of(32) && weights.is_int4();
    let is_plain = weights.zero_points.is_none() && weights.scales.values::<f32>().iter().all(|&scale| scale > 0.0);
    Some(&weights.scales).filter(|_| is_blocked && is_plain)?.halved()
}

/// Whether a node is a 16-bit layer that sums in 32 bits, which its operator must say.
pub fn has_narrow_bias(graph: &Graph, node: &Node) -> bool {
    let dtype = |position: usize| node.inputs.get(position).map(|&input| graph.ty(input).dtype);
    node.op.info().quant == QuantRule::Weighted && (dtype(0), dtype(2)) == (Some(DType::I16), Some(DType::I32))
}

/// Whether a type has 16 bits and a zero point, which LiteRT's `DEQUANTIZE` and most of its other kernels refuse.
pub fn is_offset_int16(ty: &Type) -> bool {
    ty.dtype == DType::I16 && ty.uniform_quant().is_some_and(|(_, zero_point)| zero_point != 0)
}

fn unary(op: UnaryOp) -> Option<Builtin> {
    Some(match op {
        UnaryOp::Abs => Builtin::Abs,
        UnaryOp::Ceil => Builtin::Ceil,
        UnaryOp::Cos => Builtin::Cos,
        UnaryOp::Elu { alpha } if alpha.0 == 1.0 => Builtin::Elu,
        UnaryOp::Exp => Builtin::Exp,
        UnaryOp::Floor => Builtin::Floor,
        UnaryOp::Gelu | UnaryOp::GeluTanh => Builtin::Gelu,
        UnaryOp::HardSwish => Builtin::HardSwish,
        UnaryOp::LeakyRelu { .. } => Builtin::LeakyRelu,
        UnaryOp::Log => Builtin::Log,
        UnaryOp::Logistic => Builtin::Logistic,
        UnaryOp::Neg => Builtin::Neg,
        UnaryOp::Not => Builtin::LogicalNot,
        UnaryOp::Round => Builtin::Round,
        UnaryOp::Rsqrt => Builtin::Rsqrt,
        UnaryOp::Sign => Builtin::Sign,
        UnaryOp::Sin => Builtin::Sin,
        UnaryOp::Sqrt => Builtin::Sqrt,
        UnaryOp::Tanh => Builtin::Tanh,
        _ => return None,
    })
}

pub fn binary(op: BinaryOp, is_bool: bool) -> Option<Builtin> {
    Some(match op {
        BinaryOp::Add => Builtin::Add,
        BinaryOp::Sub => Builtin::Sub,
        BinaryOp::Mul => Builtin::Mul,
        BinaryOp::Div => Builtin::Div,
        BinaryOp::FloorDiv => Builtin::FloorDiv,
        BinaryOp::Mod => Builtin::FloorMod,
        BinaryOp::Min => Builtin::Minimum,
        BinaryOp::Max => Builtin::Maximum,
        BinaryOp::Pow => Builtin::Pow,
        BinaryOp::Atan2 => Builtin::Atan2,
        BinaryOp::And => Builtin::LogicalAnd,
        BinaryOp::Or => Builtin::LogicalOr,
        BinaryOp::Xor if is_bool => Builtin::NotEqual,
        BinaryOp::Xor => Builtin::BitwiseXor,
        BinaryOp::ShiftRight => Builtin::RightShift,
        BinaryOp::SquaredDifference => Builtin::SquaredDifference,
        BinaryOp::Prelu => Builtin::Prelu,
        BinaryOp::Rem | BinaryOp::ShiftLeft => return None,
    })
}

/// TFLite's name for this padding, if it has one.
pub fn padding_code(window: &Window, input: &[Dim], kernel: &[usize]) -> Option<i8> {
    let Padding::Explicit(pads) = &window.padding else { return Some(padding::SAME) };
    if pads.iter().all(|&pad| pad == (0, 0)) {
        return Some(padding::VALID);
    }
    let reach = |window: &Window| {
        let placement = |axis: OpenWindowAxis| (axis.pad_before, axis.output);
        Some(window.open_axes(input, kernel).ok()?.into_iter().map(placement).collect::<Vec<_>>())
    };
    (reach(window)? == reach(&Window { padding: Padding::Same, ..window.clone() })?).then_some(padding::SAME)
}

/// The outputs that a transposed convolution with `SAME` padding skips at the start of an axis.
pub fn transposed_crop(output: usize, stride: usize, span: usize) -> usize {
    (output.saturating_sub(1) / stride * stride).saturating_add(span).saturating_sub(output) / 2
}

/// TFLite derives the crop from the result's size, and wants the input that a convolution would make of the result.
pub fn transposed_padding(window: &Window, extra: &[usize], input: &[Dim], kernel: &[usize]) -> Option<i8> {
    let says = |code: i8, axis: usize| {
        let (size, stride, span) = (input[axis].size(), window.strides[axis], kernel[axis]);
        let Ok((skipped, output)) = window.transposed_axis(axis, &input[axis], span, extra[axis]) else { return false };
        let output = output.size();
        if code == padding::VALID {
            return skipped == 0 && (output - span).floor_div(stride) + 1 == size;
        }
        // The crop depends only on where in a stride the result ends.
        let last = (&output - 1).modulo(stride).fixed();
        last.is_some_and(|last| skipped == transposed_crop(last as usize + 1, stride, span))
            && output.ceil_div(stride) == size
    };
    [padding::VALID, padding::SAME].into_iter().find(|&code| (0..input.len()).all(|axis| says(code, axis)))
}

/// The op and the coordinates for a resize of height and width.
pub fn resize_form(resize: &Resize, x: &Type, result: &Type) -> Option<(Builtin, Coordinates)> {
    if x.rank() != 4 || ![0, 3].iter().all(|&axis| resize.keeps(axis, &x.shape[axis])) {
        return None;
    }
    let (mut repeats, mut shrinks, mut has_single) = (true, false, false);
    for axis in [1, 2].into_iter().filter(|&axis| !resize.keeps(axis, &x.shape[axis])) {
        let scale = resize.scales[axis].map(|scale| scale.0);
        // It is not known if it depends on an open size.
        let ratio = Resize::ratio(&x.shape[axis], &result.shape[axis]);
        let factor = ratio.map(|(above, below)| above as f32 / below as f32);
        if scale.is_some() && scale != factor {
            return None;
        }
        repeats &= factor.is_some_and(|factor| factor.fract() == 0.0);
        shrinks |= factor.is_none_or(|factor| factor < 1.0);
        has_single |= result.shape[axis].least() <= 1 && result.shape[axis].size().known_divisor() == 1;
    }
    let coordinates = match resize.coordinates {
        Coordinates::PytorchHalfPixel if has_single => return None,
        Coordinates::PytorchHalfPixel | Coordinates::HalfPixelSymmetric => Coordinates::HalfPixel,
        other => other,
    };
    match (resize.filter, coordinates) {
        (Filter::Linear, _) if !(resize.antialias && shrinks) => Some((Builtin::ResizeBilinear, coordinates)),
        (Filter::Floor, Coordinates::Asymmetric)
        | (Filter::HalfUp, Coordinates::HalfPixel | Coordinates::AlignCorners) => {
            Some((Builtin::ResizeNearestNeighbor, coordinates))
        }
        // No position falls on a tie.
        (Filter::HalfDown, Coordinates::HalfPixel) if repeats => Some((Builtin::ResizeNearestNeighbor, coordinates)),
        _ => None,
    }
}
