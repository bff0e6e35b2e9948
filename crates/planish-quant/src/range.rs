//! Ranges of real values and the integer types that cover them.

use std::fmt;

use planish_ir::{DType, QuantParams};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Range {
    pub min: f32,
    pub max: f32,
}

impl Range {
    pub(crate) const ZERO: Self = Self { min: 0.0, max: 0.0 };
    pub(crate) const ALL: Self = Self { min: f32::NEG_INFINITY, max: f32::INFINITY };

    /// `None` if a value is NaN or infinite.
    pub(crate) fn of(values: &[f32]) -> Option<Self> {
        // Lanes that do not wait for each other vectorise. A NaN loses every comparison, but it spoils a sum.
        const LANES: usize = 16;
        let Some(&first) = values.first() else { return Some(Self::ZERO) };
        let (rows, rest) = values.as_chunks::<LANES>();
        let last: [f32; LANES] = std::array::from_fn(|lane| rest.get(lane).copied().unwrap_or(first));
        let (mut mins, mut maxes, mut zeros) = (last, last, last.map(|value| value * 0.0));
        for row in rows {
            for lane in 0..LANES {
                mins[lane] = if mins[lane] < row[lane] { mins[lane] } else { row[lane] };
                maxes[lane] = if maxes[lane] > row[lane] { maxes[lane] } else { row[lane] };
                zeros[lane] += row[lane] * 0.0;
            }
        }
        let range = Self { min: mins.into_iter().fold(first, f32::min), max: maxes.into_iter().fold(first, f32::max) };
        zeros.iter().all(|&zero| zero == 0.0).then_some(range)
    }

    pub(crate) fn union(self, other: Self) -> Self {
        Self { min: self.min.min(other.min), max: self.max.max(other.max) }
    }

    pub(crate) fn clipped_to(self, bounds: Self) -> Self {
        Self { min: self.min.clamp(bounds.min, bounds.max), max: self.max.clamp(bounds.min, bounds.max) }
    }

    pub(crate) fn times(self, factor: f32) -> Self {
        Self { min: self.min * factor, max: self.max * factor }
    }

    pub(crate) fn width(self) -> f64 {
        f64::from(self.max) - f64::from(self.min)
    }

    pub(crate) fn magnitude(self) -> f32 {
        self.min.abs().max(self.max.abs())
    }
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}..{}", self.min, self.max)
    }
}

/// No scale is smaller, so that the product of two is still a normal f32, as XNNPACK demands of a bias's.
pub(crate) const MIN_SCALE: f32 = 1e-18;

impl Range {
    /// The finest steps that cover the range and 0, with a scale of at least `min_scale`. Runtimes want those of 16 bits
    /// to be `symmetric` in any case.
    pub(crate) fn params(self, dtype: DType, min_scale: f32, symmetric: bool) -> QuantParams {
        // A tensor that was never seen to move gets 0..1: it is exact on 0, and harmless to its neighbours.
        let range = if self == Self::ZERO { Self { min: 0.0, max: 1.0 } } else { self.union(Self::ZERO) };
        if symmetric || dtype == DType::I16 {
            let params = range.symmetric_params(dtype);
            return QuantParams { scale: params.scale.max(min_scale), ..params };
        }
        let scale = ((range.width() / 255.0) as f32).max(min_scale).max(MIN_SCALE);
        QuantParams { dtype, scale, zero_point: (-128.0 - range.min / scale).round().clamp(-128.0, 127.0) as i32 }
    }

    pub(crate) fn symmetric_params(self, dtype: DType) -> QuantParams {
        let greatest = if dtype == DType::I16 { f32::from(i16::MAX) } else { f32::from(i8::MAX) };
        QuantParams { dtype, scale: (self.magnitude() / greatest).max(MIN_SCALE), zero_point: 0 }
    }

    /// Whether `params` lose at most one step of it at either end.
    pub(crate) fn is_covered_by(self, params: QuantParams) -> bool {
        let held = Self::from(params);
        self.min >= held.min - params.scale && self.max <= held.max + params.scale
    }
}

impl From<QuantParams> for Range {
    fn from(params: QuantParams) -> Self {
        let (min, max) = params.real_limits();
        Self { min, max }
    }
}
