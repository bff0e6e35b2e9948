//! Float layers whose operands are both rounded to 8 bits, so that they can multiply integers.
//!
//! ```text
//! conv(dequantize(q), dequantize(w), b)    is    f32(conv(q - zero_point, w)) * (scale of q * scales of w) + b
//! ```
//!
//! The left side is an ordinary float layer, which passes and file formats need know nothing of. `expand-quant` makes the
//! right side of it, whose sums are exact, and whose result stays a float for whatever follows.

use crate::{DType, Graph, Node, Op, Value};

/// A layer's input as the integers that it was dequantized from.
pub struct RoundedInput<'g> {
    /// 8 bits, with one scale.
    pub integers: Value,
    /// The nodes that only move its real values on their way to the layer, in order.
    pub moves: Vec<&'g Node>,
}

/// The operands of a float layer that can multiply integers.
pub struct IntegerProduct<'g> {
    pub input: RoundedInput<'g>,
    /// A constant of 8 bits, with one scale or one for each output.
    pub weights: Value,
}

impl Op {
    /// Whether the op is a layer whose second input is `[outputs, .., inputs]`.
    pub fn has_filter(&self) -> bool {
        matches!(self, Op::Conv { .. } | Op::ConvTranspose { .. } | Op::Dense { .. })
    }

    /// Whether the op gives the same on stored integers as on their real values, since it makes no new value but zero.
    fn only_moves(&self) -> bool {
        match self {
            Op::Pad { value, .. } => value.0 == 0.0,
            Op::Reshape { .. } | Op::Transpose { .. } | Op::Slice { .. } | Op::PadWith { .. } => true,
            Op::DepthToSpace { .. } | Op::SpaceToDepth { .. } => true,
            _ => false,
        }
    }
}

impl Graph {
    /// The integers behind a float value, if it has been computed from them by nothing but moves.
    pub fn rounded_input(&self, x: Value) -> Option<RoundedInput<'_>> {
        const MOST_MOVES: usize = 8;
        let (mut moves, mut source) = (Vec::new(), self.producer(x)?);
        while source.op.only_moves() && moves.len() < MOST_MOVES {
            moves.insert(0, source);
            source = self.producer(source.inputs[0])?;
        }
        let integers = (source.op == Op::Dequantize).then(|| source.inputs[0])?;
        let ty = self.ty(integers);
        (ty.dtype.is_8_bit() && ty.uniform_quant().is_some()).then_some(RoundedInput { integers, moves })
    }

    /// The operands of a node, if it is such a layer and no sum of it can overflow an i32.
    pub fn integer_product(&self, layer: &Node) -> Option<IntegerProduct<'_>> {
        let real_weights = layer.op.has_filter().then(|| layer.inputs[1])?;
        let weights = self.producer(real_weights).filter(|node| node.op == Op::Dequantize)?.inputs[0];
        let (steps, quant) = (self.constant(weights)?, self.ty(weights).quant.as_ref()?);
        let is_bytes = matches!(steps.dtype(), DType::I8 | DType::U8) && !steps.is_empty();
        if !is_bytes || quant.block_size().is_some() || quant.axis().unwrap_or(0) != 0 {
            return None;
        }
        let input = self.rounded_input(layer.inputs[0])?;
        // A difference from a zero point is at most 255.
        let fits = |weight: i64| 255 * weight <= i32::MAX.into();
        let length = (steps.len() / steps.dims()[0]) as i64;
        let cannot_overflow = fits(255 * length) || (quant.is_symmetric() && steps.heaviest_filter().is_some_and(fits));
        cannot_overflow.then_some(IntegerProduct { input, weights })
    }
}
