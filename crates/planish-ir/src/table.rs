//! The op table: one row of facts for each op. The match has no wildcard, so a new op must be described to compile.

use std::ops::RangeInclusive;

use crate::expand::{self, Expansion};
use crate::infer::{self, TypeRule};
use crate::{Axes, BinaryOp, Cell, Combine, CompareOp, Extreme, Op, ReduceOp, UnaryOp, scaled};

use Axes::{ChannelsLast, Elementwise, Fixed, Last, Named};
use QuantRule::{Boundary, Free, Never, PlainResult, SameScale, Weighted};
use Response::{Compounds, Jumps, Masked, Rounds, Saturates, Singular, Smooth, Spreads};

/// How an op treats quantized tensors.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum QuantRule {
    /// Each input and the result has a scale of its own.
    Free,
    /// Inputs and result share one type, so the op works on the stored integers. The verifier insists.
    SameScale,
    /// The result's range is known. Runtimes demand this scale and zero point of an i8 result.
    Fixed { scale: f32, zero_point: i32 },
    /// Input 1 is weights, which may have a scale for each output channel (axis 0), and input 2 is a bias.
    Weighted,
    /// Each input has a scale of its own, and the result is `bool`s or indexes.
    PlainResult,
    /// Converts to or from a quantized type.
    Boundary,
    /// Takes no quantized tensor, or has a rule of its own: opaque ops, control flow and recurrent layers.
    Never,
}

/// What a small error in a float input does to an op's result. It tells the quantizer what must not be rounded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Response {
    /// The result moves a little too.
    Smooth,
    /// As `Smooth`, and an element far below the others has no effect at all. Masks rely on that.
    Saturates,
    /// The result is a whole number, which jumps.
    Rounds,
    /// The result jumps, wraps around, or tells an order.
    Jumps,
    /// The error grows without bound where this input nears a pole or the edge of the op's domain.
    Singular(usize),
    /// The errors of many elements multiply.
    Compounds,
    /// The errors spread evenly over results that differ by orders of magnitude, and drown the weak ones.
    Spreads,
    /// This input is a mask, whose elements are 0 or hugely negative.
    Masked(usize),
}

pub struct OpInfo {
    pub name: &'static str,
    pub inputs: RangeInclusive<usize>,
    pub quant: QuantRule,
    pub response: Response,
    /// The input that holds indexes or a condition. It is never quantized, and `quant` does not speak of it.
    pub selector: Option<usize>,
    pub axes: Axes,
    /// Checks the inputs and gives the shape and plain dtype of each result.
    pub(crate) infer: TypeRule,
    pub(crate) expand: Option<Expansion>,
}

fn row(name: &'static str, inputs: RangeInclusive<usize>, quant: QuantRule, axes: Axes, infer: TypeRule) -> OpInfo {
    OpInfo { name, inputs, quant, response: Smooth, selector: None, axes, infer, expand: None }
}

impl OpInfo {
    fn expands(self, expansion: Expansion) -> Self {
        Self { expand: Some(expansion), ..self }
    }

    fn responds(self, response: Response) -> Self {
        Self { response, ..self }
    }

    fn selects_by(self, input: usize) -> Self {
        Self { selector: Some(input), ..self }
    }
}

const PROBABILITY: QuantRule = QuantRule::Fixed { scale: 1.0 / 256.0, zero_point: -128 };
const LOG_PROBABILITY: QuantRule = QuantRule::Fixed { scale: 1.0 / 16.0, zero_point: 127 };
const SIGNED_UNIT: QuantRule = QuantRule::Fixed { scale: 1.0 / 128.0, zero_point: 0 };

impl Op {
    pub fn info(&self) -> OpInfo {
        let compare = |name| row(name, 2..=2, PlainResult, Elementwise, infer::compare).responds(Jumps);
        let reduce = |name, quant| row(name, 1..=1, quant, Named, infer::reduce);
        let norm = |name, inputs, quant| row(name, inputs, quant, Last, infer::row_function);
        let blocks = |name| row(name, 1..=1, SameScale, ChannelsLast, infer::blocks).expands(expand::blocks);
        let gather = |name| row(name, 2..=2, SameScale, Fixed, infer::gather).selects_by(1);
        let scatter = |name, combine: &Combine| {
            let quant = if matches!(combine, Combine::Add | Combine::Mul) { Never } else { SameScale };
            row(name, 3..=3, quant, Fixed, infer::scatter).selects_by(1)
        };
        let arg = |name| {
            row(name, 1..=1, PlainResult, Named, infer::arg_extreme).responds(Jumps).expands(expand::arg_extreme)
        };
        let scaled_layer = |name, inputs| row(name, inputs, Never, Fixed, scaled::rule).expands(scaled::expansion);
        match self {
            Op::Unary(op) => unary(*op),
            Op::Binary(op) => binary(*op),
            Op::Compare(CompareOp::Equal) => compare("equal"),
            Op::Compare(CompareOp::NotEqual) => compare("not_equal"),
            Op::Compare(CompareOp::Less) => compare("less"),
            Op::Compare(CompareOp::LessOrEqual) => compare("less_or_equal"),
            Op::Select => row("select", 3..=3, SameScale, Elementwise, infer::select).selects_by(0),
            Op::Clamp { .. } => row("clamp", 1..=1, SameScale, Elementwise, infer::clamp),
            Op::Cast { dtype } => row("cast", 1..=1, Never, Elementwise, infer::cast).responds(if dtype.is_float() {
                Smooth
            } else {
                Jumps
            }),

            Op::Reduce { op: ReduceOp::Sum, .. } => reduce("reduce_sum", Free),
            Op::Reduce { op: ReduceOp::Mean, .. } => reduce("reduce_mean", Free),
            Op::Reduce { op: ReduceOp::Product, .. } => reduce("reduce_product", Free).responds(Compounds),
            Op::Reduce { op: ReduceOp::Max, .. } => reduce("reduce_max", SameScale).responds(Saturates),
            Op::Reduce { op: ReduceOp::Min, .. } => reduce("reduce_min", SameScale).responds(Saturates),
            Op::Cumulative { op, .. } => row("cumulative", 1..=1, Free, Named, infer::cumulative)
                .responds(if *op == ReduceOp::Product { Compounds } else { Smooth }),
            Op::Softmax { .. } => row("softmax", 1..=1, PROBABILITY, Last, infer::softmax).responds(Saturates),
            Op::LogSoftmax => norm("log_softmax", 1..=1, LOG_PROBABILITY).expands(expand::log_softmax),
            Op::LayerNorm { .. } => norm("layer_norm", 1..=3, Never).expands(expand::norm),
            Op::RmsNorm { .. } => norm("rms_norm", 1..=3, Never).expands(expand::norm),
            Op::L2Normalize { .. } => norm("l2_normalize", 1..=1, SIGNED_UNIT).expands(expand::l2_normalize),
            Op::LocalResponseNorm { .. } => {
                norm("local_response_norm", 1..=1, Never).expands(expand::local_response_norm)
            }
            Op::Dft { .. } => row("dft", 1..=1, Never, Fixed, expand::dft_rule).responds(Spreads).expands(expand::dft),

            Op::Conv { .. } => row("conv", 2..=3, Weighted, ChannelsLast, infer::conv),
            Op::ConvTranspose { .. } => {
                row("conv_transpose", 2..=3, Weighted, ChannelsLast, infer::conv).expands(expand::conv_transpose)
            }
            Op::Dense { .. } => row("dense", 2..=3, Weighted, Last, infer::dense),
            Op::ScaledDense { .. } => scaled_layer("scaled_dense", 4..=5),
            Op::ScaledConv { .. } => scaled_layer("scaled_conv", 4..=4),
            Op::MatMul { .. } => row("matmul", 2..=2, Free, Fixed, infer::matmul),
            Op::Attention { .. } => {
                row("attention", 3..=4, Never, Fixed, infer::attention).responds(Masked(3)).expands(expand::attention)
            }
            Op::MaxPool { .. } => row("max_pool", 1..=1, SameScale, ChannelsLast, infer::pool).responds(Saturates),
            Op::AvgPool { .. } => row("avg_pool", 1..=1, SameScale, ChannelsLast, infer::pool),

            Op::Sizes { .. } => row("sizes", 0..=0, Never, Fixed, infer::sizes),
            Op::Iota { .. } => row("iota", 0..=0, Never, Fixed, infer::iota),
            Op::DataSize { .. } => row("data_size", 1..=1, Never, Fixed, infer::iota),

            Op::Reshape { .. } => row("reshape", 1..=1, SameScale, Fixed, infer::reshape),
            Op::Transpose { .. } => row("transpose", 1..=1, SameScale, Fixed, infer::transpose),
            Op::Pad { .. } => row("pad", 1..=1, SameScale, Named, infer::pad),
            Op::PadWith { .. } => row("pad_with", 1..=1, SameScale, Named, infer::pad).expands(expand::pad_with),
            Op::Concat { .. } => row("concat", 1..=usize::MAX, SameScale, Named, infer::concat),
            Op::Slice { .. } => row("slice", 1..=1, SameScale, Named, infer::slice),
            Op::Broadcast { .. } => row("broadcast", 1..=1, SameScale, Fixed, infer::broadcast),
            Op::Tile { .. } => row("tile", 1..=1, SameScale, Named, infer::tile).expands(expand::tile),
            Op::DepthToSpace { .. } => blocks("depth_to_space"),
            Op::SpaceToDepth { .. } => blocks("space_to_depth"),
            Op::Resize(_) => row("resize", 1..=1, SameScale, Named, infer::resize).expands(expand::resize),
            Op::Resample { .. } => {
                row("resample", 3..=3, Never, Named, infer::resample).selects_by(1).expands(expand::resample)
            }

            Op::Gather { .. } => gather("gather"),
            Op::GatherNd { .. } => gather("gather_nd").expands(expand::gather_nd),
            Op::GatherElements { .. } => gather("gather_elements").expands(expand::gather_elements),
            Op::Scatter { combine } => scatter("scatter", combine),
            Op::ScatterNd { combine } => scatter("scatter_nd", combine).expands(expand::scatter_nd),
            Op::ScatterElements { combine, .. } => {
                scatter("scatter_elements", combine).expands(expand::scatter_elements)
            }
            Op::DynamicSlice { .. } => row("dynamic_slice", 2..=2, SameScale, Fixed, infer::dynamic_slice)
                .selects_by(1)
                .expands(expand::dynamic_slice),
            Op::DynamicUpdateSlice => row("dynamic_update_slice", 3..=3, SameScale, Fixed, infer::dynamic_update_slice)
                .selects_by(1)
                .expands(expand::dynamic_update_slice),
            Op::ArgExtreme { extreme: Extreme::Largest, .. } => arg("arg_max"),
            Op::ArgExtreme { extreme: Extreme::Smallest, .. } => arg("arg_min"),
            Op::TopK { .. } => row("top_k", 1..=1, PlainResult, Last, infer::top_k).responds(Jumps),
            Op::TrueIndexes => {
                row("true_indexes", 1..=1, Never, Fixed, infer::true_indexes).expands(expand::true_indexes)
            }
            Op::NonMaxSuppression { .. } => {
                row("non_max_suppression", 2..=2, Never, Fixed, infer::suppress_overlaps).responds(Jumps)
            }
            Op::Opaque { .. } => row("opaque", 1..=usize::MAX, Never, Fixed, infer::opaque),

            Op::While { .. } => row("while", 1..=usize::MAX, Never, Fixed, infer::while_loop),
            Op::If { .. } => row("if", 1..=usize::MAX, Never, Fixed, infer::branch),
            Op::Require { .. } => row("require", 2..=2, Never, Fixed, infer::require),
            Op::CheckIndexes(_) => {
                row("check_indexes", 1..=1, Never, Fixed, infer::check_indexes).expands(expand::check_indexes)
            }
            Op::Recurrent(layer) => {
                let name = match layer.cell {
                    Cell::Lstm => "lstm",
                    Cell::CoupledLstm => "coupled_lstm",
                    Cell::Gru => "gru",
                    Cell::Rnn => "rnn",
                };
                row(name, 5..=usize::MAX, Never, Fixed, infer::recurrent).expands(expand::recurrent)
            }

            Op::Quantize => row("quantize", 1..=1, Boundary, Elementwise, infer::real_function),
            Op::Dequantize => row("dequantize", 1..=1, Boundary, Elementwise, infer::dequantize),
            Op::DynamicQuantize { .. } => {
                row("dynamic_quantize", 1..=1, Never, Fixed, infer::dynamic_quantize).expands(expand::dynamic_quantize)
            }
            Op::DynamicFakeQuantize { .. } => {
                row("dynamic_fake_quantize", 1..=1, Never, Fixed, infer::dynamic_fake_quantize)
                    .expands(expand::dynamic_fake_quantize)
            }

            Op::Rescale { .. } => row("rescale", 2..=3, Never, Last, infer::rescale),
            Op::RoundToInt { .. } => row("round_to_int", 1..=1, Never, Elementwise, infer::round_to_int),
            Op::Table => row("table", 2..=2, Never, Last, infer::table),
            Op::IntegerSoftmax { .. } => row("integer_softmax", 2..=2, Never, Last, infer::integer_softmax),
        }
    }
}

fn unary(op: UnaryOp) -> OpInfo {
    let primitive = |name, quant| row(name, 1..=1, quant, Elementwise, infer::unary);
    let composite = |name| primitive(name, Free).expands(expand::unary);
    match op {
        UnaryOp::Neg => primitive("neg", Free),
        UnaryOp::Abs => primitive("abs", Free),
        UnaryOp::Sign => composite("sign").responds(Jumps),
        UnaryOp::Not => primitive("not", Never),
        UnaryOp::Floor => primitive("floor", Free).responds(Rounds),
        UnaryOp::Ceil => composite("ceil").responds(Rounds),
        UnaryOp::Round => primitive("round", Free).responds(Rounds),
        UnaryOp::Sqrt => primitive("sqrt", Free).responds(Singular(0)),
        UnaryOp::Rsqrt => composite("rsqrt").responds(Singular(0)),
        UnaryOp::Exp => primitive("exp", Free).responds(Saturates),
        UnaryOp::Expm1 => composite("expm1"),
        UnaryOp::Log => primitive("log", Free).responds(Singular(0)),
        UnaryOp::Log1p => composite("log1p").responds(Singular(0)),
        UnaryOp::Erf => composite("erf"),
        UnaryOp::Sin => primitive("sin", Free).responds(Jumps),
        UnaryOp::Cos => primitive("cos", Free).responds(Jumps),
        UnaryOp::Tan => composite("tan").responds(Singular(0)),
        UnaryOp::Asin => composite("asin").responds(Singular(0)),
        UnaryOp::Acos => composite("acos").responds(Singular(0)),
        UnaryOp::Atan => composite("atan"),
        UnaryOp::Sinh => composite("sinh"),
        UnaryOp::Cosh => composite("cosh"),
        UnaryOp::Tanh => primitive("tanh", SIGNED_UNIT),
        UnaryOp::Asinh => composite("asinh"),
        UnaryOp::Acosh => composite("acosh").responds(Singular(0)),
        UnaryOp::Atanh => composite("atanh").responds(Singular(0)),
        UnaryOp::Logistic => primitive("logistic", PROBABILITY).responds(Saturates),
        UnaryOp::Softplus => composite("softplus"),
        UnaryOp::HardSwish => composite("hard_swish"),
        UnaryOp::Silu => composite("silu"),
        UnaryOp::Gelu => composite("gelu"),
        UnaryOp::GeluTanh => composite("gelu_tanh"),
        UnaryOp::LeakyRelu { .. } => composite("leaky_relu"),
        UnaryOp::Elu { .. } => composite("elu"),
    }
}

fn binary(op: BinaryOp) -> OpInfo {
    let primitive = |name, quant| row(name, 2..=2, quant, Elementwise, infer::binary);
    let composite = |name| primitive(name, Free).expands(expand::binary);
    match op {
        BinaryOp::Add => primitive("add", Free),
        BinaryOp::Sub => primitive("sub", Free),
        BinaryOp::Mul => primitive("mul", Free),
        BinaryOp::Div => primitive("div", Free).responds(Singular(1)),
        BinaryOp::FloorDiv => composite("floor_div").responds(Rounds),
        BinaryOp::Rem => primitive("rem", Free).responds(Jumps),
        BinaryOp::Mod => composite("mod").responds(Jumps),
        BinaryOp::Min => primitive("min", SameScale),
        BinaryOp::Max => primitive("max", SameScale),
        BinaryOp::Pow => primitive("pow", Free).responds(Singular(0)),
        BinaryOp::Atan2 => primitive("atan2", Free).responds(Jumps),
        BinaryOp::And => primitive("and", Never),
        BinaryOp::Or => primitive("or", Never),
        BinaryOp::Xor => primitive("xor", Never),
        BinaryOp::ShiftLeft => primitive("shift_left", Never),
        BinaryOp::ShiftRight => primitive("shift_right", Never),
        BinaryOp::SquaredDifference => composite("squared_difference"),
        BinaryOp::Prelu => composite("prelu"),
    }
}
