//! Two lanes for each channel, for float layers whose channels would leave half of a vector idle.
//!
//! With 16 lanes, 24 channels take two vectors for each input, and a quarter of the multiplies is wasted. Here a vector
//! serves 8 channels and two inputs, so three vectors do the work of those four. The lanes of a pair meet at the end:
//!
//! ```text
//! input     x0      x1      | x0      x1      | ..
//! weights   w00     w01     | w10     w11     | ..
//! sums     += x0 w00, x1 w01 | x0 w10, x1 w11 | ..
//! ```
//!
//! The float after a run may be a NaN, so it is never read. An odd input at the end fills both lanes, and each lane has half
//! of its weight.

use planish_kernel::{Builder, Cpu, Elem, Op, Type, Value};

use super::{Microkernel, Operands};
use crate::kernels::TileSum;

/// How many multiplies take as long as adding the pairs of one vector of results.
const ADDING_COST: usize = 3;

pub(super) struct F32Pairs;

/// Whether pairs clearly take fewer instructions than a lane for each channel does.
pub(super) fn is_faster(cpu: Cpu, channels: usize, runs: usize, run: usize) -> bool {
    let [vectors, in_pairs] = [channels, 2 * channels].map(|lanes| lanes.div_ceil(cpu.lanes()));
    let with_pairs = in_pairs * runs * run.div_ceil(2) + ADDING_COST * vectors;
    cpu.has_lane_pairs() && 100 * with_pairs < 93 * vectors * runs * run
}

/// The weights with the last of each odd run shared out between two.
pub(crate) fn with_even_runs(weights: &[f32], run: usize) -> Vec<f32> {
    let pieces = weights.chunks(run).flat_map(|run| run.chunks(2));
    pieces.flat_map(|piece| piece.try_into().unwrap_or([piece[0] / 2.0; 2])).collect()
}

impl Microkernel for F32Pairs {
    fn title(&self) -> &'static str {
        "f32 pairs"
    }

    fn tuning_key(&self) -> &'static str {
        "f32-pairs"
    }

    fn step_depth(&self) -> usize {
        2
    }

    fn granule(&self) -> usize {
        1
    }

    fn lanes_for_a_channel(&self) -> usize {
        2
    }

    fn finish(&self, b: &mut Builder, sums: Vec<Value>, vectors: usize) -> Vec<Value> {
        let halves = sums.chunks(vectors).flat_map(|pixel| pixel.chunks(2));
        halves.map(|halves| b.define(Type::F32, Op::AddPairs(halves[0], halves[halves.len() - 1]))).collect()
    }

    fn accumulate(&self, b: &mut Builder, tile: &TileSum, sums: &mut [Value], operands: &Operands) {
        let input = |b: &mut Builder, row| match operands.is_short {
            true => b.broadcast(Elem::F32, row),
            false => b.define(Type::F32, Op::BroadcastPair(row)),
        };
        let weights = |b: &mut Builder, from, _| b.load_vector(Elem::F32, from);
        tile.step_by_broadcast(b, sums, operands, input, weights, |b, sum, x, w| b.mul_add(x, w, sum));
    }
}
