//! How each op's attributes are spelled: one row for each op.

use super::cursor::{Cursor, Parsed};
use super::syntax::Syntax;
use crate::{BinaryOp, Body, Bounds, Cell, CompareOp, Extreme, Op, Recurrent, ReduceOp, Resize, UnaryOp, Window};

/// A field of an op, of any type that has a syntax.
trait AttributeValue {
    fn text(&self) -> String;
    fn read(&mut self, cursor: &mut Cursor) -> Parsed<()>;
}

impl<T: Syntax> AttributeValue for T {
    fn text(&self) -> String {
        self.print()
    }

    fn read(&mut self, cursor: &mut Cursor) -> Parsed<()> {
        *self = T::parse(cursor)?;
        Ok(())
    }
}

/// A body stands after the attributes, as a function, which the printer and the parser see to.
impl AttributeValue for Body {
    fn text(&self) -> String {
        String::new()
    }

    fn read(&mut self, _: &mut Cursor) -> Parsed<()> {
        Ok(())
    }
}

struct Attribute<'a> {
    name: &'static str,
    field: &'a mut dyn AttributeValue,
    /// The text of the value that goes without saying.
    default: Option<&'static str>,
}

/// A row is an op in brackets, which serves as both a pattern and a constructor, then its attributes and their
/// defaults. The generated match has no wildcard, so an op without a row does not compile.
///
/// Ops that differ only in one field share a row, which starts with that field and all of its values.
macro_rules! rows {
    ($($($field:ident in [$($kind:path),*])? [$($op:tt)*] $($name:ident $(= $default:literal)?),*;)*) => {
        /// One op of each name, with its attributes still to be set.
        fn blank_ops() -> impl Iterator<Item = Op> {
            let mut ops = Vec::new();
            $($(for $field in [$($kind),*])? {
                $(let $name = Default::default();)*
                ops.push(Op::$($op)*);
            })*
            ops.into_iter()
        }

        fn attributes(op: &mut Op) -> Vec<Attribute<'_>> {
            match op {
                $(Op::$($op)* => {
                    // A value that the row leaves out does not compile either.
                    $(let ($($kind)|*) = $field;)?
                    vec![$(Attribute { name: stringify!($name), field: $name, default: None$(.or(Some($default)))? }),*]
                })*
            }
        }
    };
}

rows! {
    [Unary(UnaryOp::Neg)];
    [Unary(UnaryOp::Abs)];
    [Unary(UnaryOp::Sign)];
    [Unary(UnaryOp::Not)];
    [Unary(UnaryOp::Floor)];
    [Unary(UnaryOp::Ceil)];
    [Unary(UnaryOp::Round)];
    [Unary(UnaryOp::Sqrt)];
    [Unary(UnaryOp::Rsqrt)];
    [Unary(UnaryOp::Exp)];
    [Unary(UnaryOp::Expm1)];
    [Unary(UnaryOp::Log)];
    [Unary(UnaryOp::Log1p)];
    [Unary(UnaryOp::Erf)];
    [Unary(UnaryOp::Sin)];
    [Unary(UnaryOp::Cos)];
    [Unary(UnaryOp::Tan)];
    [Unary(UnaryOp::Asin)];
    [Unary(UnaryOp::Acos)];
    [Unary(UnaryOp::Atan)];
    [Unary(UnaryOp::Sinh)];
    [Unary(UnaryOp::Cosh)];
    [Unary(UnaryOp::Tanh)];
    [Unary(UnaryOp::Asinh)];
    [Unary(UnaryOp::Acosh)];
    [Unary(UnaryOp::Atanh)];
    [Unary(UnaryOp::Logistic)];
    [Unary(UnaryOp::Softplus)];
    [Unary(UnaryOp::HardSwish)];
    [Unary(UnaryOp::Silu)];
    [Unary(UnaryOp::Gelu)];
    [Unary(UnaryOp::GeluTanh)];
    [Unary(UnaryOp::LeakyRelu { alpha })] alpha;
    [Unary(UnaryOp::Elu { alpha })] alpha;
    [Binary(BinaryOp::Add)];
    [Binary(BinaryOp::Sub)];
    [Binary(BinaryOp::Mul)];
    [Binary(BinaryOp::Div)];
    [Binary(BinaryOp::FloorDiv)];
    [Binary(BinaryOp::Rem)];
    [Binary(BinaryOp::Mod)];
    [Binary(BinaryOp::Min)];
    [Binary(BinaryOp::Max)];
    [Binary(BinaryOp::Pow)];
    [Binary(BinaryOp::Atan2)];
    [Binary(BinaryOp::And)];
    [Binary(BinaryOp::Or)];
    [Binary(BinaryOp::Xor)];
    [Binary(BinaryOp::ShiftLeft)];
    [Binary(BinaryOp::ShiftRight)];
    [Binary(BinaryOp::SquaredDifference)];
    [Binary(BinaryOp::Prelu)];
    [Compare(CompareOp::Equal)];
    [Compare(CompareOp::NotEqual)];
    [Compare(CompareOp::Less)];
    [Compare(CompareOp::LessOrEqual)];
    [Select];
    [Clamp { min, max }] min = "-inf", max = "inf";
    [Cast { dtype }] dtype;
    op in [ReduceOp::Sum, ReduceOp::Mean, ReduceOp::Max, ReduceOp::Min, ReduceOp::Product]
    [Reduce { op, axes, keep_dims }] axes, keep_dims = "false";
    [Cumulative { op, axis, exclusive, reverse }] op = "sum", axis, exclusive = "false", reverse = "false";
    [Softmax { beta }] beta = "1.0";
    [LogSoftmax];
    [LayerNorm { epsilon }] epsilon;
    [RmsNorm { epsilon }] epsilon;
    [L2Normalize { epsilon }] epsilon;
    [LocalResponseNorm { before, after, bias, alpha, beta }] before, after, bias, alpha, beta;
    [Dft { length, inverse, onesided }] length, inverse = "false", onesided = "false";

    [Conv { window: Window { strides, dilations, padding }, groups, input_zero_point }]
        strides = "[1,1]", dilations = "[1,1]", padding = "[[0,0],[0,0]]", groups = "1", input_zero_point = "0";
    [ConvTranspose { window: Window { strides, dilations, padding }, output_padding, groups, input_zero_point }]
        strides = "[1,1]", dilations = "[1,1]", padding = "[[0,0],[0,0]]", output_padding = "[0,0]", groups = "1",
        input_zero_point = "0";
    [Attention { scale }] scale;
    [Dense { input_zero_point }] input_zero_point = "0";
    [ScaledDense { dynamic }] dynamic = "false";
    [ScaledConv { window: Window { strides, dilations, padding }, dynamic }]
        strides = "[1,1]", dilations = "[1,1]", padding = "[[0,0],[0,0]]", dynamic = "false";
    [MatMul { input_zero_point }] input_zero_point = "0";
    [MaxPool { kernel, window: Window { strides, dilations, padding } }]
        kernel, strides = "[1,1]", dilations = "[1,1]", padding = "[[0,0],[0,0]]";
    [AvgPool { kernel, window: Window { strides, dilations, padding } }]
        kernel, strides = "[1,1]", dilations = "[1,1]", padding = "[[0,0],[0,0]]";

    [Sizes { sizes }] sizes;
    [Iota { size }] size;
    [DataSize { size }] size;
    [Reshape { shape }] shape;
    [Transpose { perm }] perm;
    [Pad { pads, value }] pads, value = "0.0";
    [PadWith { pads, mode }] pads, mode;
    [Concat { axis }] axis;
    [Slice { spans }] spans;
    [Broadcast { shape }] shape;
    [Tile { repeats }] repeats;
    [DepthToSpace { block }] block;
    [SpaceToDepth { block }] block;
    [Resize(Resize { sizes, scales, filter, coordinates, cubic_a, exclude_outside, antialias })]
        sizes, scales, filter, coordinates, cubic_a = "-0.75", exclude_outside = "false", antialias = "false";
    [Resample { axis }] axis;

    [Gather { axis, batch_dims }] axis = "0", batch_dims = "0";
    [GatherNd { batch_dims }] batch_dims = "0";
    [GatherElements { axis }] axis;
    [Scatter { combine }] combine = "replace";
    [ScatterNd { combine }] combine = "replace";
    [ScatterElements { axis, combine }] axis, combine = "replace";
    [DynamicSlice { shape }] shape;
    [DynamicUpdateSlice];
    extreme in [Extreme::Largest, Extreme::Smallest]
    [ArgExtreme { extreme, axis, last_of_equals }] axis, last_of_equals = "false";
    [TopK { k, extreme }] k, extreme = "largest";
    [TrueIndexes];
    [Require { failure }] failure = "check";
    [CheckIndexes(Bounds { sizes, from_end })] sizes, from_end = "false";
    [NonMaxSuppression { limit, iou_threshold, score_threshold }] limit, iou_threshold, score_threshold = "-inf";
    [Opaque { name, options, results }] name, options = "[]", results;

    [While { condition, body }] condition = "", body = "";
    [If { then, otherwise }] then = "", otherwise = "";
    cell in [Cell::Lstm, Cell::CoupledLstm, Cell::Gru, Cell::Rnn]
    [Recurrent(Recurrent { cell, reverse, gate, candidate, output, gate_clip, cell_clip, projection_clip, extras })]
        reverse = "false", gate = "logistic", candidate = "tanh", output = "tanh", gate_clip = "inf", cell_clip = "inf",
        projection_clip = "inf", extras = "[]";

    [Quantize];
    [Dequantize];
    [DynamicQuantize { batch_dims, symmetric, dtype }] batch_dims = "0", symmetric = "false", dtype;
    [DynamicFakeQuantize { batch_dims, block }] batch_dims = "0", block = "0";

    [Rescale { rounding, input_zero_point, output_zero_point, dtype }]
        rounding, input_zero_point = "0", output_zero_point = "0", dtype;
    [RoundToInt { ties, zero_point, dtype }] ties, zero_point = "0", dtype;
    [Table];
    [IntegerSoftmax { rounding }] rounding;
}

impl Op {
    /// One op of each name, for listing them. Their attributes mean nothing.
    pub fn all() -> impl Iterator<Item = Op> {
        blank_ops()
    }
}

/// ` {name=value, ..}`, or nothing if every attribute has its default.
pub(super) fn print_attributes(op: &Op) -> String {
    let stated = |Attribute { name, field, default }| {
        Some(field.text()).filter(|text| Some(text.as_str()) != default).map(|text| format!("{name}={text}"))
    };
    let stated: Vec<_> = attributes(&mut op.clone()).into_iter().filter_map(stated).collect();
    if stated.is_empty() { String::new() } else { format!(" {{{}}}", stated.join(", ")) }
}

/// Reads an op's name. Its attributes come after its inputs, through [`parse_attributes`].
pub(super) fn parse_name(cursor: &mut Cursor) -> Parsed<Op> {
    cursor.word("an op", |name| blank_ops().find(|op| op.name() == name))
}

pub(super) fn parse_attributes(op: &mut Op, cursor: &mut Cursor) -> Parsed<()> {
    let op_name = op.name();
    let mut unset = attributes(op);
    if cursor.peek() == "{" {
        cursor.list(["{", "}"], |cursor| {
            let names: Vec<_> = unset.iter().map(|attribute| attribute.name).collect();
            let what = format!("an attribute of {op_name} that is not yet set ({})", names.join(", "));
            let position = cursor.word(&what, |word| names.iter().position(|&name| name == word))?;
            cursor.expect("=")?;
            unset.remove(position).field.read(cursor)
        })?;
    }
    for Attribute { name, field, default } in unset {
        let default = default.ok_or_else(|| cursor.error(format!("{op_name} needs the attribute `{name}`")))?;
        field.read(&mut Cursor::new(default))?;
    }
    Ok(())
}
