//! Complex numbers. The graph has none, so a reader follows each complex tensor as two real ones.

use planish_ir::{BinaryOp, DType, Op, Tensor, UnaryOp, Value};

use crate::{Emitter, Result, ensure};

/// The real part and the imaginary one, of one shape.
pub type Complex = [Value; 2];

impl Emitter {
    /// The parts may broadcast to each other.
    pub fn complex(&self, real: Value, imaginary: Value) -> Result<Complex> {
        let shape = planish_ir::Shape::broadcast(&self.shape(real), &self.shape(imaginary))?;
        Ok([self.broadcast(real, &shape)?, self.broadcast(imaginary, &shape)?])
    }

    pub fn complex_from_real(&self, x: Value) -> Result<Complex> {
        self.complex(self.cast(x, DType::F32)?, self.scalar(0.0, DType::F32)?)
    }

    /// A constant of this shape, from its elements as files store them: each real part before its imaginary one.
    pub fn complex_constant(&self, pairs: &[f32], dims: &[usize]) -> Result<Complex> {
        let part = |part: usize| -> Result<Value> {
            let elements = pairs.iter().skip(part).step_by(2).copied().collect();
            Ok(self.constant(Tensor::vector(elements).reshaped(dims)?))
        };
        Ok([part(0)?, part(1)?])
    }

    pub fn conjugate(&self, [real, imaginary]: Complex) -> Result<Complex> {
        Ok([real, self.neg(imaginary)?])
    }

    /// The square of the magnitude.
    pub fn complex_power(&self, [real, imaginary]: Complex) -> Result<Value> {
        self.add(self.mul(real, real)?, self.mul(imaginary, imaginary)?)
    }

    pub fn complex_abs(&self, z: Complex) -> Result<Value> {
        self.unary(UnaryOp::Sqrt, self.complex_power(z)?)
    }

    pub fn complex_angle(&self, [real, imaginary]: Complex) -> Result<Value> {
        self.binary(BinaryOp::Atan2, imaginary, real)
    }

    pub fn complex_mul(&self, [a, b]: Complex, [c, d]: Complex) -> Result<Complex> {
        Ok([self.sub(self.mul(a, c)?, self.mul(b, d)?)?, self.add(self.mul(a, d)?, self.mul(b, c)?)?])
    }

    pub fn complex_div(&self, dividend: Complex, divisor: Complex) -> Result<Complex> {
        let [real, imaginary] = self.complex_mul(dividend, self.conjugate(divisor)?)?;
        let power = self.complex_power(divisor)?;
        Ok([self.div(real, power)?, self.div(imaginary, power)?])
    }

    pub fn complex_exp(&self, [real, imaginary]: Complex) -> Result<Complex> {
        let magnitude = self.unary(UnaryOp::Exp, real)?;
        let part = |op| self.mul(magnitude, self.unary(op, imaginary)?);
        Ok([part(UnaryOp::Cos)?, part(UnaryOp::Sin)?])
    }

    /// [`Op::Dft`] of `[.., parts, n]`, where `n` is first cut, or padded with zeros, to what the transform takes.
    pub fn dft(&self, x: Value, length: usize, inverse: bool, onesided: bool) -> Result<Value> {
        ensure!(self.rank(x) >= 2, "cannot transform shape {}", self.shape(x));
        let (axis, wanted) = (self.rank(x) - 1, if inverse && onesided { length / 2 + 1 } else { length });
        let margin = (0.into(), planish_ir::Size::from(wanted) - self.length(x, axis)?);
        let fitted = self.pad_axis_by(x, axis, margin, crate::Filler::Number(0.0))?;
        self.push(Op::Dft { length, inverse, onesided }, &[fitted])
    }

    /// Transforms the last axes of a real or complex tensor, one for each of the `lengths`, as NumPy's `fftn` and its kin
    /// do. Only the last axis is ever one-sided. Gives the result's one or two parts.
    pub fn fft(&self, parts: &[Value], lengths: &[usize], inverse: bool, onesided: bool) -> Result<Vec<Value>> {
        let rank = self.rank(parts[0]);
        ensure!((1..=rank).contains(&lengths.len()), "lengths {lengths:?} do not fit shape {}", self.shape(parts[0]));
        let mut steps: Vec<(usize, usize)> = (rank - lengths.len()..rank).zip(lengths.iter().copied()).collect();
        // The step between real and complex numbers comes first on the way there, and last on the way back.
        if !inverse {
            steps.reverse();
        }
        let mut parts = parts.to_vec();
        for (axis, length) in steps {
            let is_onesided = onesided && axis == rank - 1;
            // TFLite has only a transform of two axes, and a sound is one row.
            if length == 1 && !is_onesided && parts.len() == 2 && self.shape(parts[0])[axis] == 1.into() {
                continue;
            }
            let as_plane = |&part: &Value| self.unsqueeze(self.move_axis(part, axis, rank - 1)?, rank - 1);
            let planes = self.concat(&parts.iter().map(as_plane).collect::<Result<Vec<_>>>()?, rank - 1)?;
            let result = self.dft(planes, length, inverse, is_onesided)?;
            let part = |part: usize| {
                let plane = self.squeeze(self.slice(result, rank - 1, part..part + 1)?, rank - 1)?;
                self.move_axis(plane, rank - 1, axis)
            };
            parts = (0..self.size(result, rank - 1)?).map(part).collect::<Result<_>>()?;
        }
        Ok(parts)
    }
}
