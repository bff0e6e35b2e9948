//! Composite ops, each written once in terms of simpler ones.

mod elementwise;
mod expr;
mod fourier;
mod indexing;
mod layers;
mod movement;
mod recurrent;
mod resize;

pub(crate) use {elementwise::*, fourier::*, indexing::*, layers::*, movement::*, recurrent::*, resize::*};

use crate::error::invalid;
use crate::{BinaryOp, Builder, Dynamic, Elem, Op, QuantRule, Result, UnaryOp, Value};
pub use expr::{Expr, ExprBuilder};

/// Gets only the op of its own table row, with inputs that its rule has accepted.
pub(crate) type Expansion = for<'s> fn(&Op, &[Expr<'s>]) -> Result<Vec<Expr<'s>>>;

impl Op {
    /// Whether [`Builder::push_expansion`] can write the op in terms of others.
    pub fn is_composite(&self) -> bool {
        self.info().expand.is_some()
    }

    /// Whether native code runs the op as it is: every primitive, and the composites that are much faster whole.
    pub fn has_kernel(&self) -> bool {
        matches!(self, Op::Resample { .. } | Op::Binary(BinaryOp::Prelu) | Op::Unary(UnaryOp::Erf | UnaryOp::Gelu))
            || matches!(self, Op::ScaledDense { dynamic: Dynamic::Off | Dynamic::Blocks(_) })
            || matches!(self, Op::ScaledConv { dynamic: false, .. })
            || matches!(self, Op::Attention { .. } | Op::LayerNorm { .. } | Op::RmsNorm { .. })
            || !self.is_composite()
    }
}

impl Builder {
    /// As [`Builder::push_node`], but adds the nodes that a composite stands for, which may be composites too.
    /// Quantized arithmetic is done in floats, between a dequantize and a quantize.
    pub fn push_expansion(&mut self, op: &Op, inputs: &[Value], elem: Option<&Elem>) -> Result<Vec<Value>> {
        let (info, source) = (op.info(), self.source());
        let expand = info.expand.ok_or_else(|| invalid!("has no simpler form").at(&source, op))?;
        let mut inputs = self.readable_by(op, inputs);
        let types = crate::infer::result_types(self, op, &inputs, elem).map_err(|error| error.at(&source, op))?;
        let only_moves = info.quant == QuantRule::SameScale && !matches!(op, Op::Resize(r) if !r.filter.is_nearest());
        if matches!(op, Op::Recurrent(_)) {
            recurrent::make_bias_real(self, &mut inputs);
        }
        for input in &mut inputs {
            if !only_moves && self.ty(*input).is_quantized() {
                *input = self.push(Op::Dequantize, &[*input])?;
            }
        }
        let mut results =
            ExprBuilder::write(self, &inputs, |inputs| expand(op, inputs)).map_err(|e| e.at(&source, op))?;
        for (result, ty) in results.iter_mut().zip(types).filter(|(_, ty)| ty.is_quantized() && !only_moves) {
            *result = self.push_as(Op::Quantize, &[*result], ty.elem())?;
        }
        Ok(results)
    }
}
