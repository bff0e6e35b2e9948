//! Pools. One that the graph's pools cannot express is computed axis by axis, from slices.

use planish_import::{Filler, Margin};
use planish_ir::{BinaryOp, Combine, DType, Dim, Op, OpenWindowAxis, Padding, ReduceOp, Shape, Value, Window};

use super::OpRow;
use super::Translator::{Many, One};
use super::indexing::checked;
use super::window::{explicit, list, spatial_rank, window};
use crate::error::{Result, ensure};
use crate::read::node::{Node, dim};

pub(super) const OPS: &[OpRow] = &[
    ("AveragePool", One(|n| average_pool(n, n.input(0)?))),
    ("GlobalAveragePool", One(|n| global(n, ReduceOp::Mean, n.input(0)?))),
    ("GlobalLpPool", One(|n| lp(n, |powers| global(n, ReduceOp::Sum, powers)))),
    ("GlobalMaxPool", One(|n| global(n, ReduceOp::Max, n.input(0)?))),
    ("LpPool", One(|n| lp(n, |powers| Pooling::new(n, powers)?.by_taps(n, powers, BinaryOp::Add, 0.0)))),
    ("MaxPool", Many(max_pool)),
    ("MaxUnpool", One(max_unpool)),
];

/// Each tap becomes a node.
const MAX_TAPS: usize = 1024;

pub(super) fn global(n: &Node, op: ReduceOp, x: Value) -> Result<Value> {
    ensure!(n.rank(x) >= 2, "needs batch and channel axes, but the input has shape {}", n.shape(x));
    n.reduce(op, x, &(2..n.rank(x)).collect::<Vec<_>>(), true)
}

fn lp(n: &Node, sum: impl Fn(Value) -> Result<Value>) -> Result<Value> {
    let p = n.count("p", Some(2))? as f32;
    n.power(sum(n.power(n.abs(n.input(0)?)?, p)?)?, 1.0 / p)
}

struct Pooling {
    kernel: Vec<usize>,
    /// With the padding that `ceil_mode` adds.
    window: Window,
    /// That padding, for each axis.
    overhang: Vec<usize>,
}

impl Pooling {
    fn new(n: &Node, x: Value) -> Result<Self> {
        let kernel = list(n, "kernel_shape", spatial_rank(n, x)?, 0)?;
        let (mut window, mut overhang) = (window(n, x, &kernel)?, vec![0; kernel.len()]);
        if n.flag("ceil_mode", false) && !n.string("auto_pad", "NOTSET").starts_with("SAME") {
            let mut pads = Vec::new();
            // Further padding fits every window that might count, even the first.
            let Padding::Explicit(given) = window.padding.clone() else { unreachable!("only `SAME` leaves pads open") };
            let generous = given.iter().zip(&window.strides).map(|(pads, stride)| (pads.0, pads.1 + stride - 1));
            let generous = Window { padding: Padding::Explicit(generous.collect()), ..window.clone() };
            for (index, axis) in generous.open_axes(&n.shape(x)[2..], &kernel)?.iter().enumerate() {
                // A window that starts in the padding at the end is dropped.
                let after = match axis.fixed() {
                    Some(fixed) => {
                        let last = (fixed.output - 1).min((fixed.input + fixed.pad_before - 1) / axis.stride);
                        (last * axis.stride + axis.span()).saturating_sub(fixed.input + fixed.pad_before)
                    }
                    None => (given[index].1 + axis.stride - 1).min(axis.span() - 1),
                };
                overhang[index] = after.saturating_sub(given[index].1);
                pads.push((given[index].0, after));
            }
            window.padding = Padding::Explicit(pads);
        }
        Ok(Self { kernel, window, overhang })
    }

    fn is_plain(&self) -> bool {
        let meets_input = match &self.window.padding {
            Padding::Explicit(pads) => pads.iter().zip(&self.kernel).all(|(pads, &size)| pads.0.max(pads.1) < size),
            Padding::Same => true,
        };
        meets_input && self.window.dilations.iter().all(|&dilation| dilation == 1)
    }

    fn axes(&self, n: &Node, x: Value) -> Result<Vec<OpenWindowAxis>> {
        Ok(self.window.open_axes(&n.shape(x)[2..], &self.kernel)?)
    }

    /// Combines the elements of each window with `op`. The padding is `neutral`.
    fn by_taps(&self, n: &Node, mut x: Value, op: BinaryOp, neutral: f32) -> Result<Value> {
        ensure!(self.kernel.iter().sum::<usize>() <= MAX_TAPS, "the kernel {:?} is too large", self.kernel);
        for (index, axis) in (2..).zip(self.axes(n, x)?) {
            let padded = n.pad_axis_by(x, index, (axis.pad_before, axis.pad_after), Filler::Number(neutral))?;
            let tap = |tap| n.strided(padded, index, tap * axis.dilation, &axis.output, axis.stride);
            x = (1..axis.kernel).try_fold(tap(0)?, |all, next| n.binary(op, all, tap(next)?))?;
        }
        Ok(x)
    }
}

fn max_pool(n: &Node) -> Result<Vec<Value>> {
    let (x, is_column_major) = (n.stored(0)?, n.flag("storage_order", false));
    let pool = Pooling::new(n, x)?;
    let maxima = if pool.is_plain() {
        let op = Op::MaxPool { kernel: pool.kernel.clone(), window: pool.window.clone() };
        n.channels_last(x, |x| n.push(op, &[x]))?
    } else {
        pool.by_taps(n, n.input(0)?, BinaryOp::Max, f32::NEG_INFINITY)?
    };
    if !n.wants(1) {
        return Ok(vec![maxima]);
    }
    let (shape, axes) = (n.shape(x), pool.axes(n, x)?);
    let moved_maxima = n.move_axis(n.plain(maxima)?, 1, shape.rank() - 1)?;
    let mut places = n.channels_last(n.input(0)?, |x| n.places_of_maxima(x, moved_maxima, &axes))?;
    let pixels_of = |dims: &[Dim]| n.size_as(Dim::product(dims), DType::I32);
    if is_column_major {
        let coordinates = n.coordinates(places, &shape[2..])?.into_iter().zip(2..);
        let terms = coordinates.map(|(coordinate, axis)| n.mul(coordinate, pixels_of(&shape[2..axis])?));
        places = n.combine_all(BinaryOp::Add, &terms.collect::<Result<Vec<_>>>()?)?;
    }
    // The indexes are into the whole tensor.
    let planes = n.iota(Dim::product(&shape[..2]), DType::I32)?;
    let planes = n.reshape(planes, [&shape[..2], &vec![Dim::Fixed(1); axes.len()]].concat())?;
    let indexes = n.add(n.mul(planes, pixels_of(&shape[2..])?)?, places)?;
    Ok(vec![maxima, n.cast(indexes, DType::I64)?])
}

/// Puts each element where its index says, in a tensor of zeros.
fn max_unpool(n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let (rank, mut dims) = (spatial_rank(n, x)?, n.shape(x).to_vec());
    let (kernel, (window, pads)) = (list(n, "kernel_shape", rank, 0)?, explicit(n, rank)?);
    for (axis, size) in dims[2..].iter_mut().enumerate() {
        *size = dim((size.size() - 1) * window.strides[axis] + kernel[axis] - pads[axis].0 - pads[axis].1)?;
    }
    let shape = n.optional(2)?.map_or(Ok(dims.into()), |sizes| n.spelled_shape(sizes))?;
    let zeros = n.broadcast(n.scalar(0.0, n.dtype(x))?, &vec![Dim::product(&shape)].into())?;
    let inputs = [zeros, n.flatten(n.input(1)?)?, n.flatten(x)?];
    n.reshape(checked(n, Op::Scatter { combine: Combine::Replace }, &inputs)?, shape)
}

pub(super) fn average_pool(n: &Node, mut x: Value) -> Result<Value> {
    let pool = Pooling::new(n, x)?;
    let unpadded = pool.window.padding == Padding::Explicit(vec![(0, 0); pool.kernel.len()]);
    let counts_padding = n.flag("count_include_pad", false) && !unpadded;
    if !pool.is_plain() {
        ensure!(
            !counts_padding || pool.overhang.iter().all(|&overhang| overhang == 0),
            "runtimes disagree on what such a window counts past the padding; export without `ceil_mode`"
        );
        let sums = pool.by_taps(n, x, BinaryOp::Add, 0.0)?;
        if counts_padding {
            return n.div(sums, pool.kernel.iter().map(|&size| size as f32).product::<f32>());
        }
        let one_channel = Shape::from([&[1.into(), 1.into()], &n.shape(x)[2..]].concat());
        let counts = pool.by_taps(n, n.broadcast(n.scalar(1.0, DType::F32)?, &one_channel)?, BinaryOp::Add, 0.0)?;
        return n.div(sums, n.clamp(counts, 1.0, f32::INFINITY)?);
    }
    let axes = counts_padding.then(|| pool.axes(n, x)).transpose()?;
    let Pooling { kernel, mut window, overhang } = pool;
    if let Some(axes) = axes {
        let pads =
            axes.into_iter().zip(&overhang).map(|(axis, &overhang)| (axis.pad_before, axis.pad_after - overhang));
        let margins: Vec<_> = [Margin::default(), Margin::default()].into_iter().chain(pads).collect();
        x = n.pad_by(x, &margins, Filler::Number(0.0))?;
        window.padding = Padding::Explicit(overhang.iter().map(|&after| (0, after)).collect());
    }
    n.channels_last(x, |x| n.push(Op::AvgPool { kernel, window }, &[x]))
}
