//! Convolutions and matrix products: an i32 sum of products, then one rescale, or a scale and a bias in floats.

use planish_ir::{BinaryOp, DType, Node, Op, QuantParams, Result, Tensor, Value};

use super::convert::quant;
use super::multiplier::Ratio;
use super::{Expander, StoredValue, params};

impl Expander<'_> {
    /// For 8-bit operands; `None` if the bias has 64 bits.
    pub(super) fn product(&mut self, op: &Op, inputs: &[StoredValue], result: QuantParams) -> Result<Option<Value>> {
        let (x, w, bias) = (inputs[0], inputs[1], inputs.get(2));
        if bias.is_some_and(|bias| bias.ty.dtype != DType::I32) {
            return Ok(None);
        }
        let input = params(x.ty);
        let sums = self.sums(op, x, w, bias.map(|bias| bias.value))?;
        let ratios: Vec<_> =
            quant(w.ty).scales().iter().map(|&scale| Ratio::new(input.scale, scale, result.scale)).collect();
        self.rescale(sums, 0, &ratios, result).map(Some)
    }

    /// A float layer that is an [integer product](planish_ir::IntegerProduct), of `x` as `moves` leave it.
    pub(super) fn real_product(
        &mut self,
        op: &Op,
        mut x: StoredValue,
        moves: &[&Node],
        w: StoredValue,
        bias: Option<Value>,
    ) -> Result<Value> {
        let input = params(x.ty);
        for node in moves {
            x.value = self.on_stored_values(&node.op, &[x], input)?;
        }
        let sums = self.sums(op, x, w, None)?;
        let sums = self.cast(sums, DType::F32)?;
        let outputs = w.ty.shape[0].fixed().expect("the weights are a constant");
        let scales = quant(w.ty).scales().iter().cycle().take(outputs).map(|scale| scale * input.scale);
        let real = self.with_constant(BinaryOp::Mul, sums, Tensor::vector(scales.collect()))?;
        bias.map_or(Ok(real), |bias| self.builder.push(Op::Binary(BinaryOp::Add), &[real, bias]))
    }

    /// The layer on the differences from the zero points, in i32.
    fn sums(&mut self, op: &Op, x: StoredValue, w: StoredValue, bias: Option<Value>) -> Result<Value> {
        let mut op = op.clone();
        if let Op::Conv { input_zero_point, .. }
        | Op::ConvTranspose { input_zero_point, .. }
        | Op::Dense { input_zero_point }
        | Op::MatMul { input_zero_point } = &mut op
        {
            *input_zero_point = params(x.ty).zero_point;
        }
        let mut operands = vec![x.value, self.symmetric_weights(w)?];
        operands.extend(bias);
        self.builder.push(op, &operands)
    }

    /// Weights less their zero point: i8 if every difference is sure to fit, or else i16.
    pub(super) fn symmetric_weights(&mut self, w: StoredValue) -> Result<Value> {
        let middle = if w.ty.dtype == DType::U8 { 128 } else { 0 };
        let fits_i8 = quant(w.ty).zero_points().iter().all(|&zero_point| zero_point == middle);
        if fits_i8 && w.ty.dtype == DType::I8 {
            return Ok(w.value);
        }
        let centered = self.centered(w)?;
        self.cast(centered, if fits_i8 { DType::I8 } else { DType::I16 })
    }

    /// The real bias of `x`, `w` and `bias`.
    pub(super) fn float_bias(&mut self, inputs: &[StoredValue]) -> Result<Value> {
        let input_scale = params(inputs[0].ty).scale;
        let scales = quant(inputs[1].ty).scales().iter().map(|scale| scale * input_scale).collect();
        let steps = self.cast(inputs[2].value, DType::F32)?;
        self.with_constant(BinaryOp::Mul, steps, Tensor::vector(scales))
    }
}
