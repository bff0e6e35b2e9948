//! Warps and crops: ops that sample an image at positions which a run computes.

use planish_import::{Beyond, Interpolation, Tap};
use planish_ir::{BinaryOp, DType, Dim, ReduceOp, Size, UnaryOp, Value};

use super::OpRow;
use super::Translator::One;
use super::movement::axes_or_first;
use crate::error::{Result, ensure, fault};
use crate::read::node::{Node, counts};

pub(super) const OPS: &[OpRow] =
    &[("AffineGrid", One(affine_grid)), ("GridSample", One(grid_sample)), ("RoiAlign", One(roi_align))];

/// Up to so many samples along each side of a bin are written out. More make a loop.
const MAX_UNROLLED_SAMPLES: usize = 4;
/// The square of this fits an i32.
const MAX_SAMPLES: usize = 1 << 15;

/// The positions for `GridSample` that the matrices `theta [N, axes, axes + 1]` make of an even grid from -1 to 1.
fn affine_grid(n: &Node) -> Result<Value> {
    let (theta, shape) = (n.input(0)?, n.spelled_shape(n.input(1)?)?);
    let rank = shape.rank();
    let fits = rank >= 3 && n.rank(theta) == 3 && n.shape(theta)[1..] == [rank - 2, rank - 1].map(Dim::Fixed);
    ensure!(fits, "matrices {} do not fit the size {shape}", n.shape(theta));
    // A column of the matrices, as `[N, 1.., axes]`.
    let column = |index: usize| {
        let entries = n.squeeze(n.slice(theta, 2, index..index + 1)?, 2)?;
        n.replace_axes(entries, 1..1, &vec![Dim::Fixed(1); rank - 2])
    };
    let mut grid = column(rank - 2)?;
    for axis in 2..rank {
        let size = shape[axis].size();
        let extent = if n.flag("align_corners", false) { (&size - 1).greater(1) } else { size.clone() };
        let doubled = n.sub(n.mul(n.iota(&size, DType::F32)?, 2.0)?, n.size_as(&size - 1, DType::F32)?)?;
        let coordinates = n.along(n.div(doubled, n.size_as(extent, DType::F32)?)?, axis - 1, rank)?;
        grid = n.add(grid, n.mul(coordinates, column(rank - 1 - axis)?)?)?;
    }
    Ok(grid)
}

/// `x [N, C, spatial..]` at the positions `grid [N, points.., axes]`, which run from -1 to 1, last axis first.
fn grid_sample(n: &Node) -> Result<Value> {
    let (x, grid) = (n.input(0)?, n.input(1)?);
    let (rank, is_aligned) = (n.rank(x), n.flag("align_corners", false));
    ensure!(
        (3..=5).contains(&rank) && n.rank(grid) == rank,
        "grid {} does not fit input {}",
        n.shape(grid),
        n.shape(x)
    );
    let interpolation = match n.string("mode", "linear") {
        "nearest" => Interpolation::Nearest,
        "linear" | "bilinear" => Interpolation::Linear,
        "cubic" | "bicubic" => Interpolation::Cubic,
        other => return Err(fault!("the mode {other:?} is not supported")),
    };
    let beyond = match n.string("padding_mode", "zeros") {
        "zeros" => Beyond::Zeros,
        "border" => Beyond::Border,
        "reflection" => Beyond::Reflection { is_aligned },
        other => return Err(fault!("the padding {other:?} is not supported")),
    };
    let mut axes = Vec::new();
    for axis in 2..rank {
        let (size, column) = (n.length(x, axis)?, rank - 1 - axis);
        let (low, extent) = if is_aligned { (0.0, (&size - 1).greater(0)) } else { (-0.5, size.clone()) };
        let normalized = n.squeeze(n.slice(grid, rank - 1, column..column + 1)?, rank - 1)?;
        let position = n.add(n.mul(n.add(normalized, 1.0)?, n.div(n.size_as(extent, DType::F32)?, 2.0)?)?, low)?;
        axes.push((size.clone(), n.taps(position, &size, interpolation, beyond)?));
    }
    n.channels_last(x, |x| n.interpolate(n.merge_axes(x, 1..rank - 1)?, &axes))
}

/// A `Resize` of the part of each axis that the input `roi` gives, as TensorFlow's `crop_and_resize` does it.
pub(super) fn crop_and_resize(n: &Node) -> Result<Value> {
    n.ignore(&["cubic_coeff_a", "exclude_outside", "nearest_mode"]);
    let is_plain = n.string("keep_aspect_ratio_policy", "stretch") == "stretch" && !n.flag("antialias", false);
    let is_supported = is_plain && n.has(3) && n.string("mode", "nearest") == "linear";
    ensure!(is_supported, "a crop is supported only with `sizes` and plain linear interpolation");
    let (mut x, region, sizes) = (n.input(0)?, n.input(1)?, counts(&n.int_input(3, "sizes")?, "sizes")?);
    let (rank, outside) = (n.rank(x), n.float("extrapolation_value", 0.0));
    ensure!(*n.shape(region) == [Dim::Fixed(2 * sizes.len())], "the region {} does not fit its axes", n.shape(region));
    let mut masks = Vec::new();
    for (index, axis) in axes_or_first(n.ints("axes"), sizes.len(), rank)?.into_iter().enumerate() {
        let end = |at: usize| n.slice(region, 0, at..at + 1);
        let (ends, size) = ([end(index)?, end(sizes.len() + index)?], n.length(x, axis)?);
        if size == sizes[index].into() && ends.map(|end| n.uniform(end)) == [Some(0.0), Some(1.0)] {
            continue;
        }
        let [position, is_inside] = n.crop_positions(ends, n.iota(sizes[index], DType::F32)?, sizes[index], &size)?;
        let term = |tap: Tap| n.mul(n.gather(x, tap.index, axis)?, n.along(tap.weight, axis, rank)?);
        let terms = n.taps(position, &size, Interpolation::Linear, Beyond::Border)?.into_iter().map(term);
        x = n.combine_all(BinaryOp::Add, &terms.collect::<Result<Vec<_>>>()?)?;
        masks.push(n.along(is_inside, axis, rank)?);
    }
    masks.into_iter().try_fold(x, |x, is_inside| n.select(is_inside, x, outside))
}

/// The bins of all regions along one axis of the image. Each value broadcasts to `[regions, rows, columns]`.
struct Bins {
    size: Size,
    starts: Value,
    width: Value,
    /// How many samples each bin has, as an f32.
    samples: Value,
}

impl Bins {
    /// `axis` is 0 for the rows and 1 for the columns. `ratio` is the number of samples, or 0 for one a pixel.
    fn new(n: &Node, axis: usize, ratio: usize) -> Result<Self> {
        let default = if n.opset < 16 { "output_half_pixel" } else { "half_pixel" };
        let (offset, least_extent) = match n.string("coordinate_transformation_mode", default) {
            "half_pixel" => (0.5, f32::NEG_INFINITY),
            "output_half_pixel" => (0.0, 1.0),
            other => return Err(fault!("the coordinates {other:?} are not supported")),
        };
        // A region is `x1, y1, x2, y2`.
        let edge = |column: usize| {
            let given = n.along(n.slice(n.input(1)?, 1, column..column + 1)?, 0, 3)?;
            n.sub(n.mul(given, n.float("spatial_scale", 1.0))?, offset)
        };
        let (start, count) = (edge(1 - axis)?, n.count(["output_height", "output_width"][axis], Some(1))?);
        let extent = n.binary(BinaryOp::Max, n.sub(edge(3 - axis)?, start)?, least_extent)?;
        let width = n.div(extent, count as f32)?;
        let starts = n.add(start, n.mul(n.along(n.iota(count, DType::F32)?, axis + 1, 3)?, width)?)?;
        let samples = match ratio {
            0 => n.clamp(n.unary(UnaryOp::Ceil, width)?, 0.0, MAX_SAMPLES as f32)?,
            _ => n.scalar(ratio as f64, DType::F32)?,
        };
        Ok(Self { size: n.length(n.input(0)?, axis + 2)?, starts, width, samples })
    }

    /// The taps of each bin's sample with this number. A sample more than a pixel outside the image is 0.
    fn taps(&self, n: &Node, sample: Value) -> Result<(Size, Vec<Tap>)> {
        let offset = n.div(n.mul(n.add(sample, 0.5)?, self.width)?, n.binary(BinaryOp::Max, self.samples, 1.0)?)?;
        let position = n.add(self.starts, offset)?;
        let is_near = n.is_between(position, -1.0, n.size_as(&self.size, DType::F32)?)?;
        let last = n.size_as(&self.size - 1, DType::F32)?;
        let inside = n.binary(BinaryOp::Min, n.clamp(position, 0.0, f32::INFINITY)?, last)?;
        let masked = |tap: Tap| Ok(Tap { weight: n.select(is_near, tap.weight, 0.0)?, ..tap });
        let taps = n.taps(inside, &self.size, Interpolation::Linear, Beyond::Border)?.into_iter().map(masked);
        Ok((self.size.clone(), taps.collect::<Result<_>>()?))
    }
}

/// Cuts each region into bins, and takes the mean or the maximum of a grid of samples in each bin.
fn roi_align(n: &Node) -> Result<Value> {
    let (x, regions) = (n.input(0)?, n.input(1)?);
    let fits = n.rank(x) == 4 && n.rank(regions) == 2 && n.size(regions, 1)? == 4;
    ensure!(fits, "regions {} do not fit input {}", n.shape(regions), n.shape(x));
    let (combine, neutral) = match n.string("mode", "avg") {
        "avg" => (BinaryOp::Add, 0.0),
        "max" => (BinaryOp::Max, f32::NEG_INFINITY),
        other => return Err(fault!("the mode {other:?} is not supported")),
    };
    let ratio = n.int("sampling_ratio").unwrap_or(0).max(0) as usize;
    ensure!(ratio <= MAX_SAMPLES, "`sampling_ratio` is out of range at {ratio}");
    let (rows, columns) = (Bins::new(n, 0, ratio)?, Bins::new(n, 1, ratio)?);
    let (pixels, images) = (n.merge_axes(n.move_axis(x, 1, 3)?, 0..3)?, n.image_taps(x, n.input(2)?)?);
    let sample = |row: Value, column: Value| {
        let axes = [images.clone(), rows.taps(n, row)?, columns.taps(n, column)?];
        n.combine_all(combine, &n.corner_terms(pixels, &axes)?)
    };
    let for_channels = |x| n.unsqueeze(x, n.rank(x));

    let combined = if (1..=MAX_UNROLLED_SAMPLES).contains(&ratio) {
        let number = |number: usize| n.scalar(number as f64, DType::F32);
        let samples = (0..ratio * ratio).map(|at| sample(number(at / ratio)?, number(at % ratio)?));
        n.combine_all(combine, &samples.collect::<Result<Vec<_>>>()?)?
    } else {
        // The loop goes over the largest grid, and a region with a smaller one sits some turns out.
        let most = |bins: &Bins| {
            let most = n.reduce(ReduceOp::Max, n.cast(n.flatten(bins.samples)?, DType::I32)?, &[0], false)?;
            n.binary(BinaryOp::Max, most, 1.0)
        };
        let (height, width) = (most(&rows)?, most(&columns)?);
        let shape = [&n.shape(rows.starts)[..2], &n.shape(columns.starts)[2..], &n.shape(x)[1..2]].concat();
        let nothing = n.broadcast(n.scalar(neutral.into(), DType::F32)?, &shape.into())?;
        n.repeat(n.mul(height, width)?, nothing, |so_far, turn| {
            let row = n.cast(n.div(turn, width)?, DType::F32)?;
            let column = n.cast(n.binary(BinaryOp::Mod, turn, width)?, DType::F32)?;
            let counts = n.binary(BinaryOp::And, n.less(row, rows.samples)?, n.less(column, columns.samples)?)?;
            n.binary(combine, so_far, n.select(for_channels(counts)?, sample(row, column)?, neutral)?)
        })?
    };
    let count = for_channels(n.mul(rows.samples, columns.samples)?)?;
    let pooled = match combine {
        BinaryOp::Add => n.div(combined, n.binary(BinaryOp::Max, count, 1.0)?)?,
        _ => n.select(n.less(0.0, count)?, combined, 0.0)?,
    };
    n.move_axis(pooled, 3, 1)
}
