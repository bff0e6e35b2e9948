//! The Fourier transform, the complex tensors that follow it, and the custom ops that make a spectrogram and its MFCC.

use planish_import::{Complex, Mfcc};
use planish_ir::Value;

use super::{Operator, Reader, size};
use crate::builtin::Builtin;
use crate::error::{Result, fault};
use crate::flex;

impl Reader<'_> {
    /// Reads an operator that gives complex tensors, and tells whether it was one.
    pub(super) fn gives_complex(&mut self, operator: &Operator) -> Result<bool> {
        use Builtin::*;
        if !operator.outputs.first().map_or(Ok(false), |&tensor| self.tensors().is_complex(tensor))? {
            return Ok(false);
        }
        let results = match operator.op {
            Rfft2d => {
                let (x, lengths) = (self.operand(operator, 0)?, self.sizes(operator, 1)?);
                let parts = self.emitter.fft(&[x], &lengths, false, true)?;
                vec![[parts[0], parts[1]]]
            }
            Cast if !self.tensors().is_complex(operator.input(0)?)? => {
                let x = self.operand(operator, 0)?;
                vec![self.emitter.complex_from_real(x)?]
            }
            Mul => {
                let (a, b) = (self.complex_operand(operator, 0)?, self.complex_operand(operator, 1)?);
                vec![self.emitter.complex_mul(a, b)?]
            }
            // These do to each part what they do to a real tensor.
            Add | BroadcastTo | Cast | Concatenation | ExpandDims | Gather | Pack | Reshape | ReverseV2 | Slice
            | Split | SplitV | Squeeze | StridedSlice | Sub | Tile | Transpose | Unpack => {
                let (real, imaginary) = (self.on_part(operator, 0)?, self.on_part(operator, 1)?);
                real.into_iter().zip(imaginary).map(Complex::from).collect()
            }
            _ => return Err(fault!("gives complex numbers, which planish does not support for this op")),
        };
        self.scope.complex.extend(operator.outputs.iter().copied().zip(results));
        Ok(true)
    }

    /// Translates an operator with one part in the place of each complex input.
    pub(super) fn on_part(&mut self, operator: &Operator, part: usize) -> Result<Vec<Value>> {
        self.scope.part = Some(part);
        let results = self.translate(operator);
        self.scope.part = None;
        results
    }

    pub(super) fn complex_operand(&mut self, operator: &Operator, position: usize) -> Result<Complex> {
        self.complex(operator.input(position)?)
    }

    pub(super) fn complex(&mut self, tensor: i32) -> Result<Complex> {
        if let Some(&known) = self.scope.complex.get(&tensor) {
            return Ok(known);
        }
        let constant =
            self.emitter.complex_constant(&self.tensors().complex_data(tensor)?, &self.tensors().dims(tensor)?)?;
        self.scope.complex.insert(tensor, constant);
        Ok(constant)
    }

    /// The result of a custom op for sound, if it is one that can be computed.
    pub(super) fn custom_for_sound(&self, name: &str, inputs: &[Value], options: &[u8]) -> Result<Option<Value>> {
        let number = |key: &str| flex::number(options, key)?.ok_or_else(|| fault!("lacks the option `{key}`"));
        let count = |key: &str| size(number(key)? as i64);
        match (name, inputs) {
            ("AudioSpectrogram", &[sound]) => {
                let is_squared = flex::number(options, "magnitude_squared")?.is_some_and(|flag| flag != 0.0);
                self.emitter.spectrogram(sound, count("window_size")?, count("stride")?, is_squared).map(Some)
            }
            ("Mfcc", &[powers, rate]) if let Some(sample_rate) = self.emitter.uniform(rate) => {
                let settings = Mfcc {
                    sample_rate,
                    // The runtime reads the frequencies as whole numbers.
                    lowest: number("lower_frequency_limit")?.trunc(),
                    highest: number("upper_frequency_limit")?.trunc(),
                    filters: count("filterbank_channel_count")?,
                    coefficients: count("dct_coefficient_count")?,
                };
                self.emitter.mfcc(powers, &settings).map(Some)
            }
            _ => Ok(None),
        }
    }
}
