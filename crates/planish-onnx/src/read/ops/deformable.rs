//! `DeformConv`: a convolution whose taps are moved, at each output, by offsets that a run computes.
//!
//! The image is first sampled where every tap lands. Those samples form an image with a row for each output and a column
//! for each tap, and an ordinary convolution with a kernel of one whole row does the rest.

use planish_import::{Beyond, Interpolation};
use planish_ir::{DType, Dim, Op, Shape, Value, Window};

use super::OpRow;
use super::Translator::One;
use super::conv::kernel;
use super::window::explicit;
use crate::error::{Result, ensure};
use crate::read::node::{Node, dim};

pub(super) const OPS: &[OpRow] = &[("DeformConv", One(deformable_conv))];

fn deformable_conv(n: &Node) -> Result<Value> {
    let (x, w) = (n.input(0)?, n.input(1)?);
    let kernel = kernel(n, x, w)?;
    let (rank, shape) = (kernel.len(), n.shape(x));
    ensure!(rank <= 3, "it takes at most 3 spatial axes, not {rank}");
    let axes = explicit(n, rank)?.0.open_axes(&shape[2..], &kernel)?;
    let outputs = axes.iter().map(|axis| dim(&axis.output)).collect::<Result<Vec<Dim>>>()?;
    let kernel = Shape::from(kernel);
    let (batch, groups) = (shape[0].clone(), Dim::from(n.count("offset_group", Some(1))?));
    let (output_count, tap_count) = (Dim::product(&outputs), Dim::product(&kernel));
    // From `[N, (groups, taps, entries), outputs..]` to `[entries, N, groups, outputs, taps]`.
    let by_tap = |given: Value, entries: usize| {
        let apart = vec![batch.clone(), groups.clone(), tap_count.clone(), entries.into(), output_count.clone()];
        n.transpose(n.reshape(given, apart)?, vec![3, 0, 1, 4, 2])
    };

    let (offsets, mut sampled_axes) = (by_tap(n.input(2)?, rank)?, Vec::new());
    for (index, axis) in axes.iter().enumerate() {
        let mut own = vec![Dim::Fixed(1); 2 * rank];
        (own[index], own[rank + index]) = (outputs[index].clone(), kernel[index].clone());
        let usual = n.reshape(n.cast(n.tap_positions(axis)?, DType::F32)?, own)?;
        let usual = n.broadcast(usual, &[&outputs[..], &kernel[..]].concat().into())?;
        let usual = n.reshape(usual, vec![output_count.clone(), tap_count.clone()])?;
        let position = n.add(usual, n.squeeze(n.slice(offsets, 0, index..index + 1)?, 0)?)?;
        sampled_axes.push((axis.input.clone(), n.taps(position, &axis.input, Interpolation::Linear, Beyond::Zeros)?));
    }
    let grouped = [groups.clone(), dim(shape[1].size().floor_div(&groups))?, Dim::product(&shape[2..])];
    let pixels = n.swap_last(n.replace_axes(x, 1..rank + 2, &grouped)?)?;
    let mut samples = n.interpolate(pixels, &sampled_axes)?;
    if let Some(mask) = n.optional(4)? {
        samples = n.mul(samples, n.move_axis(by_tap(mask, 1)?, 0, 4)?)?;
    }

    let rows = n.merge_axes(n.move_axis(samples, 1, 3)?, 3..5)?;
    let weights = n.unsqueeze(n.swap_last(n.merge_axes(w, 2..rank + 2)?)?, 1)?;
    let op = Op::Conv { window: Window::unit(2), groups: n.count("group", Some(1))?, input_zero_point: 0 };
    let sums = n.push(op, &[&[rows, weights], n.optional(3)?.as_slice()].concat())?;
    n.move_axis(n.replace_axes(sums, 1..3, &outputs)?, rank + 1, 1)
}
