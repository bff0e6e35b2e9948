//! The front end of a model for sound: frames, windows, spectrograms, mel filters and cepstral coefficients.

use std::f64::consts::PI;

use planish_ir::{DType, Op, Size, UnaryOp, Value};

use crate::{Emitter, Result, ensure};

/// The settings of TensorFlow's `Mfcc`. Frequencies are in hertz.
pub struct Mfcc {
    pub sample_rate: f64,
    pub lowest: f64,
    pub highest: f64,
    pub filters: usize,
    pub coefficients: usize,
}

/// A frequency on the scale of pitch as people hear it.
pub fn mel(hertz: f64) -> f64 {
    1127.0 * (hertz / 700.0).ln_1p()
}

impl Emitter {
    /// Cuts the last axis into the frames that fit in it: `[.., n]` becomes `[.., frames, length]`.
    pub fn frames(&self, x: Value, length: usize, step: usize) -> Result<Value> {
        ensure!(length > 0 && step > 0 && self.rank(x) > 0, "a frame's length and step must be 1 or more");
        let axis = self.rank(x) - 1;
        let samples = self.length(x, axis)?;
        let count = self.positive_part(&((&samples - length).floor_div(step) + 1));
        // Every frame is made of whole blocks, and a block is copied in vectors.
        let block = num_integer::gcd(length, step);
        let blocks = samples.floor_div(block);
        let whole_blocks = self.part(x, axis, 0, &blocks * block)?;
        let in_blocks = self.replace_axes(whole_blocks, axis..axis + 1, &[crate::dim(blocks)?, block.into()])?;
        let starts = self.mul(self.iota(count, DType::I32)?, self.size_as(step / block, DType::I32)?)?;
        let indexes = self.add(self.unsqueeze(starts, 1)?, self.iota(length / block, DType::I32)?)?;
        self.merge_axes(self.gather(in_blocks, self.computed(indexes)?, axis)?, axis + 1..axis + 3)
    }

    /// The window `a0 + a1 cos(t) + a2 cos(2 t) ..`, where `t` makes one turn. A periodic one stops a sample short of that.
    pub fn cosine_window(&self, length: &Size, is_periodic: bool, coefficients: &[f32]) -> Result<Value> {
        let period = self.size_as(length - usize::from(!is_periodic), DType::F32)?;
        let angles = self.mul(self.iota(length, DType::F32)?, self.div(std::f32::consts::TAU, period)?)?;
        let mut window = self.scalar(coefficients[0].into(), DType::F32)?;
        for (harmonic, &coefficient) in coefficients.iter().enumerate().skip(1) {
            let wave = self.unary(UnaryOp::Cos, self.mul(angles, harmonic as f32)?)?;
            window = self.add(window, self.mul(wave, coefficient)?)?;
        }
        self.computed(window)
    }

    /// TensorFlow's `AudioSpectrogram`: `[samples, channels]` becomes `[channels, frames, bins]`.
    pub fn spectrogram(&self, sound: Value, length: usize, step: usize, is_squared: bool) -> Result<Value> {
        ensure!(self.rank(sound) == 2, "takes [samples, channels], not {}", self.shape(sound));
        ensure!((2..=1 << 22).contains(&length), "a window cannot have {length} samples");
        let frames = self.frames(self.swap_last(sound)?, length, step)?;
        let windowed = self.mul(frames, self.cosine_window(&length.into(), true, &[0.5, -0.5])?)?;
        let parts = self.fft(&[windowed], &[length.next_power_of_two()], false, true)?;
        if is_squared { self.complex_power([parts[0], parts[1]]) } else { self.complex_abs([parts[0], parts[1]]) }
    }

    /// Mel-frequency cepstral coefficients, from a spectrogram of squared magnitudes: the cosine transform of the
    /// logarithms of what passes each mel filter.
    pub fn mfcc(&self, powers: Value, settings: &Mfcc) -> Result<Value> {
        const LEAST_ENERGY: f32 = 1e-12;
        let &Mfcc { sample_rate, lowest, highest, filters, coefficients } = settings;
        ensure!(self.rank(powers) == 3, "takes [channels, frames, bins], not {}", self.shape(powers));
        let bins = self.size(powers, 2)?;
        ensure!(bins >= 2 && sample_rate > 0.0, "needs two bins or more, and a sample rate above 0");
        ensure!(0.0 <= lowest && lowest < highest, "cannot have filters from {lowest} to {highest} Hz");
        ensure!((1..=filters).contains(&coefficients), "cannot make {coefficients} coefficients of {filters} filters");

        // Each filter is a triangle on the mel scale, which ends at the peaks of its neighbours.
        let (spacing, bin_width) =
            ((mel(highest) - mel(lowest)) / (filters + 1) as f64, sample_rate / 2.0 / (bins - 1) as f64);
        let used_bins = (lowest / bin_width + 1.5) as usize..=(highest / bin_width) as usize;
        let triangles = self.matrix(filters, bins, |filter, bin| {
            let distance = (mel(bin as f64 * bin_width) - mel(lowest)) / spacing - (filter + 1) as f64;
            if used_bins.contains(&bin) { (1.0 - distance.abs()).max(0.0) } else { 0.0 }
        })?;
        let cosines = self.matrix(coefficients, filters, |coefficient, filter| {
            let angle = PI * coefficient as f64 * (filter as f64 + 0.5) / filters as f64;
            (2.0 / filters as f64).sqrt() * angle.cos()
        })?;

        let dense = |x, weights| self.push(Op::Dense { input_zero_point: 0 }, &[x, weights]);
        let energies = dense(self.unary(UnaryOp::Sqrt, powers)?, triangles)?;
        dense(self.unary(UnaryOp::Log, self.clamp(energies, LEAST_ENERGY, f32::INFINITY)?)?, cosines)
    }

    fn matrix(&self, rows: usize, columns: usize, entry: impl Fn(usize, usize) -> f64) -> Result<Value> {
        let entries = self.table(rows.saturating_mul(columns), |at| entry(at / columns, at % columns) as f32)?;
        self.reshape(entries, [rows, columns])
    }
}
