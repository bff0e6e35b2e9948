//! One product of i16 for each lane: `smlal` by element, which every NEON has.
//!
//! A register holds eight inputs of one pixel, which serve eight steps, or the weights of eight channels, which serve two
//! vectors of sums.

use planish_ir::DType;
use planish_kernel::{Address, Builder, Cpu, Dot, Elem, Value};

use super::{Microkernel, Operands, centred_i16};
use crate::kernels::TileSum;
use crate::{Storage, Tile};

pub(super) struct I16ByElement;

impl Microkernel for I16ByElement {
    fn title(&self) -> &'static str {
        "i16-by-element"
    }

    fn tuning_key(&self) -> &'static str {
        "halves"
    }

    fn step_depth(&self) -> usize {
        1
    }

    /// Inputs are loaded in whole lanes.
    fn granule(&self) -> usize {
        2
    }

    fn input_storage(&self, _: DType, zero_point: i32) -> Storage {
        centred_i16(zero_point)
    }

    fn packed_elem(&self, _: Elem, _: Tile) -> Elem {
        Elem::I16
    }

    fn steps_in_a_load(&self, cpu: Cpu, _: Elem) -> usize {
        2 * cpu.lanes()
    }

    fn accumulate(&self, b: &mut Builder, tile: &TileSum, sums: &mut [Value], operands: &Operands) {
        let (inputs, vectors) = (tile.load_inputs(b, operands), tile.vectors());
        let pairs_of = |step: usize| (0..vectors).step_by(2).map(move |lower| (step, lower));
        let loads: Vec<_> = (0..operands.steps).flat_map(pairs_of).collect();
        for run in tile.load_runs(&loads) {
            let load = |&(step, lower): &(usize, usize)| {
                load_weights(b, tile, tile.weights_at(operands, step, lower), lower + 1 < vectors)
            };
            let held: Vec<(Value, bool)> = run.iter().map(load).collect();
            for (&(step, lower), (w, starts_in_upper)) in run.iter().zip(held) {
                for vector in lower..vectors.min(lower + 2) {
                    let dot = Dot::I16ByElement { upper: starts_in_upper || vector != lower, element: step as u8 };
                    let column = sums[vector..].iter_mut().step_by(vectors);
                    column.zip(&inputs).for_each(|(sum, &x)| *sum = b.dot(dot, *sum, w, x));
                }
            }
        }
    }
}

/// The weights of one vector of channels or of a pair, and whether they start in the upper half of their register.
fn load_weights(b: &mut Builder, tile: &TileSum, from: Address, is_pair: bool) -> (Value, bool) {
    match (tile.weight_elem(), is_pair) {
        (Elem::I8, true) => (tile.load_widened_pairs(b, from), false),
        // Bytes are loaded eight at a time, and nothing need follow these four.
        (Elem::I8, false) => (tile.load_widened_pairs(b, from.shifted(-4)), true),
        (_, true) => (b.load_vector(Elem::I32, from), false),
        (_, false) => (b.load(Elem::I32, from, 2), false),
    }
}
