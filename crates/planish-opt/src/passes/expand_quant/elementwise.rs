//! Integer recipes for elementwise ops and sums.
//!
//! A product needs one rescale. The terms of a sum must first be brought to one scale: 3 steps of 0.5 and 2
//! steps of 0.25 are 6 and 2 steps of 0.25, and so 8 of them.

use planish_ir::{BinaryOp, DType, Dim, Op, QuantParams, ReduceOp, Result, Rounding, Shape, Size, Tensor, Ties, Value};

use super::multiplier::{FixedMultiplier, Ratio};
use super::{Expander, StoredValue, params};

impl Expander<'_> {
    /// Addition or subtraction: both terms go to one finer scale, and their sum from there to the result's.
    pub(super) fn add(&mut self, op: BinaryOp, a: StoredValue, b: StoredValue, result: QuantParams) -> Result<Value> {
        // With this many fractional bits, the sum of two terms still fits an i32.
        let bits = if result.dtype.is_8_bit() { 20 } else { 15 };
        let larger_scale = f64::from(params(a.ty).scale.max(params(b.ty).scale));
        let output_scale = f64::from(result.scale);
        let common_scale = match self.rounding {
            // A power of two times the result's scale, which makes the last multiplication exact.
            Rounding::Fast => {
                output_scale * 2f64.powi(FixedMultiplier::new(larger_scale / output_scale).exponent - 1 - bits)
            }
            Rounding::Tflm => 2.0 * larger_scale / 2f64.powi(bits),
        };
        let terms = [self.term(a, common_scale, bits)?, self.term(b, common_scale, bits)?];
        let sum = self.builder.push(Op::Binary(op), &terms)?;
        self.rescale(sum, 0, &[Ratio::exact(common_scale / output_scale)], result)
    }

    /// `x` as i32 steps of `common_scale`, which is about `2^bits` times finer than its own.
    pub(super) fn term(&mut self, x: StoredValue, common_scale: f64, bits: i32) -> Result<Value> {
        let factor = f64::from(params(x.ty).scale) / common_scale;
        let centered = self.centered(x)?;
        if self.rounding == Rounding::Fast {
            return self.with_constant(BinaryOp::Mul, centered, Tensor::scalar(factor.round_ties_even() as i32));
        }
        let shifted = self.with_constant(BinaryOp::Mul, centered, Tensor::scalar(1i32 << bits))?;
        self.rescale_in_integers(shifted, 0, &[FixedMultiplier::new(factor / 2f64.powi(bits))], 0, DType::I32)
    }

    pub(super) fn multiply(&mut self, a: StoredValue, b: StoredValue, result: QuantParams) -> Result<Value> {
        let factors = [self.centered(a)?, self.centered(b)?];
        let product = self.builder.push(Op::Binary(BinaryOp::Mul), &factors)?;
        self.rescale(product, 0, &[Ratio::new(params(a.ty).scale, params(b.ty).scale, result.scale)], result)
    }

    /// A scale does not change a sign, so the slopes can meet the steps as they are, and one factor follows.
    pub(super) fn prelu(&mut self, x: StoredValue, slopes: StoredValue, result: QuantParams) -> Result<Value> {
        let centered = self.centered(x)?;
        let operands = [self.cast(centered, DType::F32)?, self.dequantize(slopes)?];
        let bent = self.builder.push(Op::Binary(BinaryOp::Prelu), &operands)?;
        let steps = self.with_constant(BinaryOp::Mul, bent, Tensor::scalar(params(x.ty).scale / result.scale))?;
        let QuantParams { zero_point, dtype, .. } = result;
        self.builder.push(Op::RoundToInt { ties: Ties::Even, zero_point, dtype }, &[steps])
    }

    /// A sum or a mean; `None` if the number of terms is zero or too large.
    pub(super) fn sum(
        &mut self,
        op: ReduceOp,
        x: StoredValue,
        axes: &[usize],
        keep_dims: bool,
        result: QuantParams,
    ) -> Result<Option<Value>> {
        let reduced: Shape = axes.iter().map(|&axis| x.ty.shape[axis].clone()).collect();
        // So many differences from the zero point are sure to fit an i32.
        let most_terms = 1 << (31 - 8 * x.ty.dtype.size());
        if !reduced.is_fixed() {
            let count = Dim::product(&reduced);
            let wide = if count.most() <= most_terms { DType::I32 } else { DType::I64 };
            let sum = Op::Reduce { op: ReduceOp::Sum, axes: axes.to_vec(), keep_dims };
            let divisor = if op == ReduceOp::Mean { count.size() } else { Size::ONE };
            let (input, QuantParams { scale, zero_point, dtype }) = (params(x.ty), result);
            // The sum is exact in any order, and only then meets the one float that the run works out.
            let scaled = self.builder.formula([x.value], |[x]| {
                let centred = x.cast(wide).apply(sum, &[]) - count.size() * input.zero_point;
                let real = centred.cast(DType::F32);
                let factor = real.number(f64::from(input.scale) / f64::from(scale)) / divisor;
                (real * factor).apply(Op::RoundToInt { ties: Ties::Even, zero_point, dtype }, &[])
            });
            return scaled.map(Some);
        }
        let Some(count) = reduced.element_count().filter(|count| (1..=most_terms).contains(count)) else {
            return Ok(None);
        };
        let input = params(x.ty);
        let wide = self.cast(x.value, DType::I32)?;
        let sum = self.builder.push(Op::Reduce { op: ReduceOp::Sum, axes: axes.to_vec(), keep_dims }, &[wide])?;
        // The zero point comes off once for all terms.
        let zero_point = input.zero_point * count as i32;
        let divisor = if op == ReduceOp::Mean { count } else { 1 };
        let ratio = f64::from(input.scale) / f64::from(result.scale);
        let rescaled = match self.rounding {
            Rounding::Fast => self.rescale(sum, zero_point, &[Ratio::exact(ratio / divisor as f64)], result),
            Rounding::Tflm => {
                let multiplier = FixedMultiplier::new(ratio).over(divisor);
                self.rescale_in_integers(sum, zero_point, &[multiplier], result.zero_point, result.dtype)
            }
        };
        rescaled.map(Some)
    }
}
