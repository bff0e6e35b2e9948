//! Rearrangements that come down to reshapes, transposes, broadcasts and gathers.

use super::Expr;
use super::expr::fixed;
use crate::error::ensure;
use crate::infer::attributes;
use crate::{DType, Dim, Op, Result, Tensor, Ties};

/// Bounds the tables of indexes that an expansion makes.
const MAX_TABLE: usize = 1 << 24;

/// Repeats each axis: as a whole, or else each of its elements.
fn repeat<'s>(x: Expr<'s>, counts: &[usize], as_a_whole: bool) -> Expr<'s> {
    let (mut apart, mut spread, mut merged) = (Vec::new(), Vec::new(), Vec::new());
    for (dim, &count) in x.shape().iter().zip(counts) {
        let pair = |copies: usize| match (count, as_a_whole) {
            (1, _) => vec![dim.clone()],
            (_, true) => vec![copies.into(), dim.clone()],
            (_, false) => vec![dim.clone(), copies.into()],
        };
        apart.extend(pair(1));
        spread.extend(pair(count));
        merged.push(dim.times(count));
    }
    x.reshape(apart).broadcast(spread).reshape(merged)
}

pub(crate) fn tile<'s>(op: &Op, inputs: &[Expr<'s>]) -> Result<Vec<Expr<'s>>> {
    attributes!(Op::Tile { repeats } = op);
    Ok(vec![repeat(inputs[0], repeats, true)])
}

pub(crate) fn pad_with<'s>(op: &Op, inputs: &[Expr<'s>]) -> Result<Vec<Expr<'s>>> {
    attributes!(Op::PadWith { pads, mode } = op);
    let (x, mut padded) = (inputs[0], inputs[0]);
    for (axis, &(before, after)) in pads.iter().enumerate().filter(|(_, pad)| **pad != (0, 0)) {
        ensure!(before + after <= MAX_TABLE, "pads {pads:?} are too large");
        let size = x.size(axis)? as i64;
        let border = |positions: std::ops::Range<i64>| {
            let sources = positions.map(|position| mode.source(position, size) as i32).collect();
            padded.gather(axis, x.constant(Tensor::vector(sources)))
        };
        let mut parts = vec![padded];
        if before > 0 {
            parts.insert(0, border(-(before as i64)..0));
        }
        parts.extend((after > 0).then(|| border(size..size + after as i64)));
        padded = parts[0].apply(Op::Concat { axis }, &parts[1..]);
    }
    Ok(vec![padded])
}

pub(crate) fn blocks<'s>(op: &Op, inputs: &[Expr<'s>]) -> Result<Vec<Expr<'s>>> {
    attributes!((&Op::DepthToSpace { block } | &Op::SpaceToDepth { block }) = op);
    let x = inputs[0];
    let (height, width, depth) = (x.size(1)?, x.size(2)?, x.size(3)?);
    let (apart, merged) = match op {
        Op::DepthToSpace { .. } => {
            let depth = depth / (block * block);
            ([height, width, block, block, depth], [height * block, width * block, depth])
        }
        _ => {
            let (height, width) = (height / block, width / block);
            ([height, block, width, block, depth], [height, width, block * block * depth])
        }
    };
    let batched = |sizes: &[usize]| {
        [x.shape()[0].clone()].into_iter().chain(sizes.iter().map(|&size| size.into())).collect::<Vec<Dim>>()
    };
    Ok(vec![x.reshape(batched(&apart)).transpose([0, 1, 3, 2, 4, 5]).reshape(batched(&merged))])
}

pub(crate) fn resize<'s>(op: &Op, inputs: &[Expr<'s>]) -> Result<Vec<Expr<'s>>> {
    attributes!(Op::Resize(resize) = op);
    let (x, shape) = (inputs[0], inputs[0].shape());
    let mut resized = if resize.filter.is_nearest() { x } else { x.cast(DType::F32) };
    let mut copies = vec![1; shape.rank()];
    // Inner axes go first, so that the last pass, which is the largest, works on the longest rows.
    for axis in (0..shape.rank()).rev().filter(|&axis| !resize.keeps(axis, &shape[axis])) {
        let (input, output) = (x.size(axis)?, fixed(&resize.output_dim(axis, &shape[axis])?)?);
        let count = resize.taps(axis, input, output, 0).len();
        ensure!(output * count <= MAX_TABLE, "resizing {input} elements to {output} takes too many taps");
        let (sources, weights): (Vec<_>, Vec<_>) =
            (0..output).flat_map(|index| resize.taps(axis, input, output, index)).unzip();
        let factor = output / input;
        if !resize.filter.is_nearest() {
            let tables = [Tensor::new([output, count], sources), Tensor::new([output, count], weights)];
            resized = resized.apply(Op::Resample { axis }, &tables.map(|table| x.constant(table)));
        } else if sources.iter().copied().eq((0..input as i32).flat_map(|index| std::iter::repeat_n(index, factor))) {
            copies[axis] = factor;
        } else {
            resized = resized.gather(axis, x.constant(Tensor::vector(sources)));
        }
    }
    resized = repeat(resized, &copies, false);
    Ok(vec![match x.dtype() {
        dtype if dtype == resized.dtype() => resized,
        dtype => resized.apply(Op::RoundToInt { ties: Ties::Even, zero_point: 0, dtype }, &[]),
    }])
}
