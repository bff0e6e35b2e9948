//! Interpolation at positions that only a run knows, as in warps, crops and deformable convolutions.
//!
//! Along one axis, a position reads a few neighbours with a weight each, its *taps*. Position 2.25 reads element 2 with 0.75
//! and element 3 with 0.25. Over several axes every combination of taps is a *corner*, whose weight is the product of
//! theirs. With the image as a list of pixels, each corner is one gather of whole rows of channels.

use planish_ir::{BinaryOp, DType, Op, Size, UnaryOp, Value};

use crate::{Emitter, Result};

/// One of the elements that each position reads.
#[derive(Clone, Copy)]
pub struct Tap {
    /// An i32 that lies within the axis.
    pub index: Value,
    pub weight: Value,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Interpolation {
    /// Ties go to even.
    Nearest,
    Linear,
    /// Keys's cubic convolution, with `a = -0.75`.
    Cubic,
}

/// What lies beyond the ends of an axis.
#[derive(Clone, Copy, PartialEq)]
pub enum Beyond {
    Zeros,
    /// The element at that end.
    Border,
    /// A mirror image. If `is_aligned`, the mirror stands in the middle of the last element, and otherwise at its edge.
    Reflection {
        is_aligned: bool,
    },
}

impl Emitter {
    /// The taps of positions on an axis of this size. Element `i` lies at position `i`.
    pub fn taps(&self, position: Value, size: &Size, interpolation: Interpolation, beyond: Beyond) -> Result<Vec<Tap>> {
        let last = self.size_as((size - 1).greater(0), DType::F32)?;
        let mirrored = |position| match beyond {
            Beyond::Reflection { is_aligned: true } => self.reflected(position, 0.0, last),
            Beyond::Reflection { is_aligned: false } => self.reflected(position, -0.5, self.size_as(size, DType::F32)?),
            Beyond::Zeros | Beyond::Border => Ok(position),
        };
        // Only a cubic's taps reach further out than the border is from a mirrored position.
        let position = if interpolation == Interpolation::Cubic { position } else { mirrored(position)? };
        let below = self.unary(UnaryOp::Floor, position)?;
        let fraction = self.sub(position, below)?;
        let weighted = match interpolation {
            Interpolation::Nearest => vec![(self.unary(UnaryOp::Round, position)?, self.scalar(1.0, DType::F32)?)],
            Interpolation::Linear => vec![(below, self.sub(1.0, fraction)?), (self.add(below, 1.0)?, fraction)],
            Interpolation::Cubic => {
                let tap = |step: f32| Ok((mirrored(self.add(below, step)?)?, self.cubic_weight(fraction, step)?));
                [-1.0, 0.0, 1.0, 2.0].into_iter().map(tap).collect::<Result<_>>()?
            }
        };
        let tap = |(place, weight)| {
            let inside = self.binary(BinaryOp::Min, self.clamp(place, 0.0, f32::INFINITY)?, last)?;
            let is_cut = beyond == Beyond::Zeros;
            let weight = if is_cut { self.select(self.equal(inside, place)?, weight, 0.0)? } else { weight };
            Ok(Tap { index: self.cast(inside, DType::I32)?, weight })
        };
        weighted.into_iter().map(tap).collect()
    }

    /// A position folded into `low..low + extent`.
    fn reflected(&self, position: Value, low: f32, extent: Value) -> Result<Value> {
        let period = self.clamp(self.mul(extent, 2.0)?, 1.0, f32::INFINITY)?;
        let phase = self.binary(BinaryOp::Mod, self.sub(position, low)?, period)?;
        let folded = self.sub(self.add(extent, low)?, self.abs(self.sub(phase, extent)?)?)?;
        // An axis of one aligned element has no extent to fold into.
        self.binary(BinaryOp::Max, folded, low)
    }

    /// The weight of the element `step` places after the one that the position lies `fraction` past.
    fn cubic_weight(&self, fraction: Value, step: f32) -> Result<Value> {
        const A: f32 = -0.75;
        let is_near = step == 0.0 || step == 1.0;
        let [first, rest @ ..] = if is_near { [A + 2.0, -A - 3.0, 0.0, 1.0] } else { [A, -5.0 * A, 8.0 * A, -4.0 * A] };
        let distance = self.abs(self.sub(fraction, step)?)?;
        rest.into_iter()
            .try_fold(self.scalar(first.into(), DType::F32)?, |sum, next| self.add(self.mul(sum, distance)?, next))
    }

    /// The weighted pixel at each corner. `pixels` is `[B.., P, C]`, where `P` merges axes of the given sizes, and the
    /// taps broadcast to `[B.., points..]`. Each term is `[B.., points.., C]`, and their sum is the interpolation.
    pub fn corner_terms(&self, pixels: Value, axes: &[(Size, Vec<Tap>)]) -> Result<Vec<Value>> {
        let mut corners = axes.first().map(|(_, taps)| taps.clone()).unwrap_or_default();
        for (size, taps) in axes.iter().skip(1) {
            let stride = self.size_as(size, DType::I32)?;
            let combined = |(outer, inner): (&Tap, &Tap)| {
                let index = self.add(self.mul(outer.index, stride)?, inner.index)?;
                Ok(Tap { index, weight: self.mul(outer.weight, inner.weight)? })
            };
            let pairs = corners.iter().flat_map(|outer| taps.iter().map(move |inner| (outer, inner)));
            corners = pairs.map(combined).collect::<Result<_>>()?;
        }
        let axis = self.rank(pixels).saturating_sub(2);
        let term = |corner: Tap| {
            let rows = self.push(Op::Gather { axis, batch_dims: axis }, &[pixels, corner.index])?;
            self.mul(rows, self.unsqueeze(corner.weight, self.rank(corner.weight))?)
        };
        corners.into_iter().map(term).collect()
    }

    /// The sum of [`Emitter::corner_terms`].
    pub fn interpolate(&self, pixels: Value, axes: &[(Size, Vec<Tap>)]) -> Result<Value> {
        self.combine_all(BinaryOp::Add, &self.corner_terms(pixels, axes)?)
    }

    /// The taps that take, for each box, the image of `images [N, ..]` that `indexes [boxes]` names. They broadcast along
    /// the two axes of a crop.
    pub fn image_taps(&self, images: Value, indexes: Value) -> Result<(Size, Vec<Tap>)> {
        let check =
            self.builder.borrow().index_check_for(&Op::Gather { axis: 0, batch_dims: 0 }, images, indexes, false);
        let checked = check.map_or(Ok(indexes), |check| self.push(check, &[indexes]))?;
        let index = self.along(self.cast(checked, DType::I32)?, 0, 3)?;
        Ok((self.length(images, 0)?, vec![Tap { index, weight: self.scalar(1.0, DType::F32)? }]))
    }

    /// Where the elements of a crop lie on an axis of this size, and whether that is within it. `steps` are the numbers
    /// of the crop's `count` elements. Its `ends` are 0 at the axis's first element and 1 at its last.
    pub fn crop_positions(&self, ends: [Value; 2], steps: Value, count: usize, size: &Size) -> Result<[Value; 2]> {
        let last = self.size_as(size - 1, DType::F32)?;
        let position = if count > 1 {
            let pitch = self.div(self.mul(self.sub(ends[1], ends[0])?, last)?, (count - 1) as f32)?;
            self.add(self.mul(ends[0], last)?, self.mul(steps, pitch)?)?
        } else {
            self.mul(self.mul(self.add(ends[0], ends[1])?, 0.5)?, last)?
        };
        Ok([position, self.is_between(position, 0.0, last)?])
    }

    /// Whether `low <= x <= high`.
    pub fn is_between(&self, x: Value, low: f32, high: Value) -> Result<Value> {
        self.binary(BinaryOp::And, self.less_or_equal(low, x)?, self.less_or_equal(x, high)?)
    }
}
