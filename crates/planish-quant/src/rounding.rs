//! Rounds an integer layer's weights by [`Compensation`], on the stored inputs that the layer will really get.

use planish_ir::{DType, Graph, Node, Op, Scalar, WindowAxis};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rayon::prelude::*;

use crate::Result;
use crate::compress::{Compensation, WeightFormat};
use crate::replay::Inputs;
use crate::taps::{self, window_axes};
use crate::weights::Filters;

/// Errors move only within blocks of about this many weights, since the time grows with its square. A block has all
/// taps of some channels, since neighbouring pixels move together most.
const MAX_BLOCK: usize = 640;

/// The covariance is taken from this many places for each weight of a block, within these bounds.
const ROWS_PER_WEIGHT: usize = 16;
const MIN_ROWS: usize = 512;
const MAX_ROWS: usize = 4096;

/// Filters of up to so many weights are tried at many scales.
const MAX_SHORT_FILTER: usize = 49;

/// Rounds a layer's weights to steps of `scales`, which may grow a little. `None` for a layer whose inputs tell nothing of its taps.
pub fn compensated(
    graph: &Graph,
    layer: &Node,
    scales: &mut [f32],
    has_light_pairs: bool,
    inputs: &Inputs,
) -> Result<Option<Vec<i8>>> {
    let format = WeightFormat::INT8.with_light_pairs(has_light_pairs);
    match inputs.params.dtype {
        DType::I16 => compensate(graph, layer, scales, format, inputs, 0i16),
        _ => compensate(graph, layer, scales, format, inputs, inputs.params.zero_point as i8),
    }
}

fn compensate<T: Scalar + Into<f32> + Sync>(
    graph: &Graph,
    layer: &Node,
    scales: &mut [f32],
    format: WeightFormat,
    inputs: &Inputs,
    zero: T,
) -> Result<Option<Vec<i8>>> {
    let Some(filters) = Filters::of(graph, layer).filter(|_| !inputs.is_empty()) else { return Ok(None) };
    let (taps, depth) = (filters.taps(0).len(), filters.depth);
    if matches!(layer.op, Op::ConvTranspose { .. }) || !(1..=MAX_BLOCK).contains(&taps) || taps * depth == 1 {
        return Ok(None);
    }
    let unit = if format.has_light_pairs() { 8 } else { 1 };
    let block_depth = depth.div_ceil((taps * depth).div_ceil(MAX_BLOCK)).next_multiple_of(unit).min(depth);
    let rows = (ROWS_PER_WEIGHT * taps * block_depth).clamp(MIN_ROWS, MAX_ROWS);
    let patches = patches(graph, layer, &filters, inputs, rows, zero)?;
    let (rows, group_size) = (patches[0].len() / filters.inputs(), filters.outputs / filters.groups);

    let round_block = |&(group, start): &(usize, usize)| {
        let (channels, outputs) = (start..depth.min(start + block_depth), group * group_size..(group + 1) * group_size);
        let mut block = Vec::with_capacity(rows * taps * channels.len());
        for (row, tap) in (0..rows).flat_map(|row| patches.iter().map(move |tap| (row, tap))) {
            let pixel = &tap[row * filters.inputs() + group * depth..][channels.clone()];
            block.extend(pixel.iter().map(|&stored| stored.into() - zero.into()));
        }
        let weights = outputs.clone().flat_map(|output| filters.taps(output)).flat_map(|tap| &tap[channels.clone()]);
        let compensation = Compensation::new(format, block, taps * channels.len());
        let (weights, mut scales): (Vec<f32>, _) = (weights.copied().collect(), scales[outputs].to_vec());
        let steps = if taps * depth <= MAX_SHORT_FILTER {
            let filters = weights.chunks(taps * depth).zip(&mut scales);
            filters.flat_map(|(filter, scale)| compensation.round_at_best_scale(filter, scale)).collect()
        } else {
            compensation.round_with(&weights, &mut scales).0
        };
        (steps, scales)
    };
    let blocks: Vec<_> =
        (0..filters.groups).flat_map(|g| (0..depth).step_by(block_depth).map(move |at| (g, at))).collect();
    let rounded: Vec<(Vec<i8>, Vec<f32>)> = blocks.par_iter().map(round_block).collect();

    let mut stored = vec![0; filters.weights.len()];
    for (&(group, start), (steps, chosen)) in blocks.iter().zip(rounded) {
        scales[group * group_size..][..group_size].copy_from_slice(&chosen);
        let width = block_depth.min(depth - start);
        let taps_of_group = stored[group * group_size * taps * depth..].chunks_mut(depth);
        taps_of_group.zip(steps.chunks(width)).for_each(|(tap, steps)| tap[start..][..width].copy_from_slice(steps));
    }
    Ok(Some(stored))
}

/// For each tap, the channels that it reads at up to `rows` places of the result. The padding is `zero`.
fn patches<T: Scalar>(
    graph: &Graph,
    layer: &Node,
    filters: &Filters,
    inputs: &Inputs,
    rows: usize,
    zero: T,
) -> Result<Vec<Vec<T>>> {
    let channels = filters.inputs();
    // Places count on from sample to sample. These are the first of each.
    let (mut all_axes, mut starts, mut total) = (vec![], vec![], 0);
    for dims in inputs.dims() {
        let axes = window_axes(graph, layer, dims)?;
        starts.push(total);
        total += taps::places(&axes, dims);
        all_axes.push(axes);
    }
    let sample_of = |place: usize| starts.partition_point(|&start| start <= place) - 1;
    // One place from each of `rows` equal runs: a fixed stride could fall on one column of every image.
    let mut rng = SmallRng::seed_from_u64(0);
    let rows = rows.min(total);
    let places: Vec<_> = (0..rows).map(|row| rng.random_range(row * total / rows..(row + 1) * total / rows)).collect();
    let mut patches: Vec<_> = (0..filters.taps(0).len()).map(|_| Vec::with_capacity(rows * channels)).collect();
    for places in places.chunk_by(|&a, &b| sample_of(a) == sample_of(b)) {
        let at = sample_of(places[0]);
        let sample = inputs.stored(at)?;
        for (tap, patch) in patches.iter_mut().enumerate() {
            for place in places {
                match source(&all_axes[at], place - starts[at], tap) {
                    Some(pixel) => patch.extend_from_slice(&sample.values()[pixel * channels..][..channels]),
                    None => patch.resize(patch.len() + channels, zero),
                }
            }
        }
    }
    Ok(patches)
}

/// The input pixel that a tap reads for a place of the result, or `None` in the padding. Both count on from image to image.
pub fn source(axes: &[WindowAxis], mut place: usize, mut tap: usize) -> Option<usize> {
    let (mut pixel, mut stride) = (0, 1);
    for axis in axes.iter().rev() {
        pixel += axis.source(place % axis.output, tap % axis.kernel)? * stride;
        (place, tap, stride) = (place / axis.output, tap / axis.kernel, stride * axis.input);
    }
    Some(pixel + place * stride)
}
