//! Which pixel each tap of a sliding window reads, as a table of indexes.
//!
//! A gather through the table finds where a pool's maximum lies, and a scatter through it adds patches back into an image.

use planish_ir::{BinaryOp, Combine, DType, Dim, Op, OpenWindowAxis, ReduceOp, Shape, Size, Value};

use crate::{Emitter, Result, dim};

fn pixel_count(axes: &[OpenWindowAxis]) -> Size {
    axes.iter().map(|axis| &axis.input).product()
}

impl Emitter {
    /// Along one axis, the i32 position `[outputs, taps]` that each tap reads. Those in the padding lie outside the axis.
    pub fn tap_positions(&self, axis: &OpenWindowAxis) -> Result<Value> {
        let multiples =
            |count: Size, step: usize| self.mul(self.iota(count, DType::I32)?, self.size_as(step, DType::I32)?);
        let starts =
            self.sub(multiples(axis.output.clone(), axis.stride)?, self.size_as(&axis.pad_before, DType::I32)?)?;
        self.add(self.unsqueeze(starts, 1)?, multiples(axis.kernel.into(), axis.dilation)?)
    }

    /// A row-major table `[windows, taps]` of row-major pixels. Padding is the pixel after the last.
    fn window_sources(&self, axes: &[OpenWindowAxis]) -> Result<Value> {
        let mut sources = self.reshape(self.scalar(0.0, DType::I32)?, [1, 1])?;
        let mut is_inside = self.equal(sources, 0.0)?;
        for axis in axes {
            let outer = |table| self.unsqueeze(self.unsqueeze(table, 2)?, 1);
            let merged = |table| self.merge_axes(self.merge_axes(table, 2..4)?, 0..2);
            let positions = self.unsqueeze(self.tap_positions(axis)?, 1)?;
            let fits = self.is_between(positions, 0.0, self.size_as(&axis.input - 1, DType::I32)?)?;
            let rows = self.mul(outer(sources)?, self.size_as(&axis.input, DType::I32)?)?;
            sources = merged(self.add(rows, positions)?)?;
            is_inside = merged(self.binary(BinaryOp::And, outer(is_inside)?, fits)?)?;
        }
        self.select(is_inside, sources, self.size_as(pixel_count(axes), DType::I32)?)
    }

    /// The row-major pixel of `x [N, spatial.., C]` from which each of a pool's `maxima` comes: the first, if several
    /// are equal. It is an i32, in the shape of the maxima.
    pub fn places_of_maxima(&self, x: Value, maxima: Value, axes: &[OpenWindowAxis]) -> Result<Value> {
        let (sources, spatial) = (self.window_sources(axes)?, 1..axes.len() + 1);
        let last = self.size_as(pixel_count(axes) - 1, DType::I32)?;
        let sources = self.binary(BinaryOp::Min, sources, last)?;
        let windows = self.gather(self.merge_axes(x, spatial.clone())?, sources, 1)?;
        let is_maximum = self.equal(windows, self.unsqueeze(self.merge_axes(maxima, spatial)?, 2)?)?;
        // Padding now reads the last pixel, and so loses to the one that really gave the maximum.
        let candidates = self.select(is_maximum, self.unsqueeze(sources, 2)?, last)?;
        self.reshape(self.reduce(ReduceOp::Min, candidates, &[2], false)?, self.shape(maxima))
    }

    /// Adds `patches [windows, taps, rest..]` into an image `[spatial.., rest..]` of zeros. What falls on padding is lost.
    pub fn fold_patches(&self, patches: Value, axes: &[OpenWindowAxis]) -> Result<Value> {
        let rest = self.shape(patches).get(2..).unwrap_or_default().to_vec();
        let with_spare_pixel = Shape::from([&[dim(pixel_count(axes) + 1)?], &rest[..]].concat());
        let zeros = self.broadcast(self.scalar(0.0, self.dtype(patches))?, &with_spare_pixel)?;
        let sums = self.push(Op::Scatter { combine: Combine::Add }, &[zeros, self.window_sources(axes)?, patches])?;
        let image = axes.iter().map(|axis| dim(&axis.input)).collect::<Result<Vec<Dim>>>()?;
        self.replace_axes(self.part(sums, 0, 0, pixel_count(axes))?, 0..1, &image)
    }
}
