//! The ways to multiply in a contraction, one file for each.
//!
//! Every convolution and matrix product has the same loops, but each CPU has other instructions for the step in their
//! middle. The instruction decides much else: how the input is stored, how the weights are packed, and how many
//! registers a tile takes. A *scheme* is all of that for one instruction, and is named by the types of its operands.
//!
//! With `vpmaddwd`, say, one step adds two products to each channel's lane:
//!
//! ```text
//! input     x0 x1    | x0 x1    | ..     two i16 of one pixel, in every lane
//! weights   w00 w01  | w10 w11  | ..     two i16 of each channel
//! sums     += x0 w00 + x1 w01 | += x0 w10 + x1 w11 | ..
//! ```
//!
//! A new scheme implements [`Microkernel`] and joins [`Scheme`]. [`TileSum`] has the two usual shapes of a step.

mod blocks;
mod f32_pairs;
mod i16_by_element;
mod i16_pairs;
mod pairs;
mod plain;
mod quads;
mod s8_matrix;
mod scaled;

use planish_ir::DType;
use planish_kernel::{Address, Builder, Cpu, Dot, Elem, Value};

use crate::cost::{Product, direct_integer_time, integer_winograd_time};
use crate::kernels::TileSum;
use crate::{Storage, Tile};
pub use blocks::BlockScheme;
pub(crate) use f32_pairs::with_even_runs;
pub(crate) use pairs::{CENTRE, Headroom, with_centrings};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scheme {
    Plain,
    F32Pairs,
    F32S8,
    F32S4,
    I16Pairs,
    I16ByElement,
    U8S8Pairs,
    U8S8Octets,
    U8S8Quads,
    S8Quads,
    S8Matrix,
}

/// What a scheme must know of a layer with constant integer weights, to say whether it can compute it.
pub(crate) struct IntegerLayer {
    /// Whether inputs and weights have 8 bits. Otherwise they fit 16.
    pub is_bytes: bool,
    pub headroom: Headroom,
    /// It has an image only if the layer may take Winograd's algorithm.
    pub product: Product,
}

impl Scheme {
    pub(crate) fn microkernel(self) -> &'static dyn Microkernel {
        match self {
            Scheme::Plain => &plain::Plain,
            Scheme::F32Pairs => &f32_pairs::F32Pairs,
            Scheme::F32S8 => &scaled::F32S8,
            Scheme::F32S4 => &scaled::F32S4,
            Scheme::I16Pairs => &i16_pairs::I16Pairs,
            Scheme::I16ByElement => &i16_by_element::I16ByElement,
            Scheme::U8S8Pairs => &pairs::U8S8Pairs,
            Scheme::U8S8Octets => &pairs::U8S8Octets,
            Scheme::U8S8Quads => &quads::U8S8Quads,
            Scheme::S8Quads => &quads::S8Quads,
            Scheme::S8Matrix => &s8_matrix::S8Matrix,
        }
    }

    /// The fastest first.
    fn of_dot(dot: Dot) -> &'static [Scheme] {
        match dot {
            Dot::I16Pairs => &[Scheme::I16Pairs],
            Dot::I16ByElement { .. } => &[Scheme::I16ByElement],
            Dot::U8S8Pairs => &[Scheme::U8S8Octets, Scheme::U8S8Pairs],
            Dot::U8S8Quads => &[Scheme::U8S8Quads],
            // Only block products have an operand that is known to be so small.
            Dot::U7S8Quads => &[],
            Dot::S8Quads => &[Scheme::S8Quads],
            Dot::S8Matrix => &[Scheme::S8Matrix],
        }
    }

    /// The fastest exact scheme for constant integer weights.
    pub(crate) fn for_integers(cpu: Cpu, layer: &IntegerLayer) -> Scheme {
        let mut fastest_first = cpu.target().dots.iter().flat_map(|&dot| Scheme::of_dot(dot)).copied();
        let direct = fastest_first.find(|scheme| scheme.microkernel().suits(layer)).unwrap_or(Scheme::Plain);
        // Winograd's algorithm needs 16-bit inputs, and may gain more than a faster step does.
        let with_patches = integer_winograd_time(cpu, &layer.product);
        let gains_more = with_patches.is_some_and(|time| time < direct_integer_time(cpu, direct, &layer.product));
        if gains_more { Scheme::I16Pairs } else { direct }
    }

    /// What a weight of 8 bits takes once it is packed for a layer of so many pixels.
    pub(crate) fn bytes_for_a_weight(self, pixels: usize) -> f64 {
        let microkernel = self.microkernel();
        let packed = microkernel.packed_elem(Elem::I8, Tile { pixels, vectors: 1 });
        microkernel.step_bytes(packed) as f64 / microkernel.step_depth() as f64
    }

    /// The scheme of a scaled layer, whose taps each read `run` adjacent floats of one block.
    pub(crate) fn scaled(steps: DType, run: usize) -> Scheme {
        // Floats past the end of a run may be NaN, so a run cannot be padded.
        let is_whole = run.is_multiple_of(scaled::NIBBLES_IN_A_LANE);
        if is_whole && steps == DType::I4 { Scheme::F32S4 } else { Scheme::F32S8 }
    }

    /// The scheme for constant f32 weights of these sizes.
    pub(crate) fn for_floats(cpu: Cpu, filter: &[usize], groups: usize) -> Scheme {
        // The taps of one row of a filter mostly make one run.
        let (rows, row) = filter[1..].split_at(filter.len().saturating_sub(3));
        let is_thin = f32_pairs::is_faster(cpu, filter[0] / groups, rows.iter().product(), row.iter().product());
        if is_thin { Scheme::F32Pairs } else { Scheme::Plain }
    }

    /// Whether the sum is multiplied by a factor after each block.
    pub fn is_scaled(self) -> bool {
        matches!(self, Scheme::F32S8 | Scheme::F32S4)
    }
}

/// One scheme: its operands in memory, its cost, and its step.
pub(crate) trait Microkernel {
    /// For plans, profiles and listings.
    fn title(&self) -> &'static str;

    /// Tuning files hold this spelling.
    fn tuning_key(&self) -> &'static str;

    fn suits(&self, _layer: &IntegerLayer) -> bool {
        true
    }

    /// How many products of bytes take the time of one of f32.
    fn speedup(&self, cpu: Cpu) -> f64 {
        cpu.target().integer_speedups[0]
    }

    /// How many input elements of each pixel one vector of weights serves.
    fn step_depth(&self) -> usize;

    /// A run is read in pieces of this many elements, so its last piece may reach past its end. The weights of those
    /// extra elements are zero.
    fn granule(&self) -> usize {
        self.step_depth()
    }

    /// How many lanes share the sum of one channel.
    fn lanes_for_a_channel(&self) -> usize {
        1
    }

    fn input_storage(&self, dtype: DType, _zero_point: i32) -> Storage {
        dtype.into()
    }

    /// What constant weights are packed as, if the model holds them as `given`.
    fn packed_elem(&self, given: Elem, _tile: Tile) -> Elem {
        given
    }

    /// The bytes of weights that one channel adds to a step.
    fn step_bytes(&self, packed: Elem) -> usize {
        self.step_depth() * packed.bytes()
    }

    /// Whether one instruction both multiplies and accumulates.
    fn is_fused(&self, _cpu: Cpu) -> bool {
        true
    }

    /// Whether a product of such inputs waits in a register before it is added.
    fn holds_product(&self, cpu: Cpu, _input: DType) -> bool {
        !self.is_fused(cpu)
    }

    /// How many multiplies take as long as widening a vector of weights.
    fn widening_cost(&self) -> f64 {
        0.0
    }

    /// What a step has besides its multiplies, where pixels come in whole [rows](Microkernel::accumulator_rows): the
    /// instructions that take a multiply's turn, and the loads.
    fn step_overhead(&self, Tile { pixels, vectors }: Tile) -> (f64, usize) {
        (self.widening_cost() * vectors as f64, pixels + vectors)
    }

    /// How many rows of accumulators these pixels take.
    fn accumulator_rows(&self, pixels: usize) -> usize {
        pixels
    }

    /// Accumulators, the operands that a step holds, those that pass by, and any product.
    fn registers(&self, cpu: Cpu, Tile { pixels, vectors }: Tile, input: DType) -> usize {
        let operands = if cpu.target().multiplies_by_lane { pixels + 2 } else { pixels.min(vectors) + 1 };
        pixels * vectors + operands + usize::from(self.holds_product(cpu, input))
    }

    /// How many steps one load of `input` serves.
    fn steps_in_a_load(&self, _cpu: Cpu, _input: Elem) -> usize {
        1
    }

    /// Takes accumulators from one for each pixel and vector of channels to the scheme's own form, or back.
    fn rearrange(&self, _b: &mut Builder, _sums: &mut [Value], _vectors: usize) {}

    /// Makes one vector for each pixel and whole vector of channels of the accumulators, of which a row has `vectors`.
    fn finish(&self, b: &mut Builder, mut sums: Vec<Value>, vectors: usize) -> Vec<Value> {
        self.rearrange(b, &mut sums, vectors);
        sums
    }

    /// Adds the steps that one load of input serves to `sums`.
    fn accumulate(&self, b: &mut Builder, tile: &TileSum, sums: &mut [Value], operands: &Operands);
}

/// Where the steps that share one load of input find their operands.
pub(crate) struct Operands {
    /// One for each pixel.
    pub rows: Vec<Address>,
    pub weights: Address,
    pub steps: usize,
    /// Whether this is the last step of a run, and may read only one [granule](Microkernel::granule) of it.
    pub is_short: bool,
}

/// Inputs with their zero point taken off, which takes 9 bits.
fn centred_i16(zero_point: i32) -> Storage {
    Storage { elem: Elem::I16, offset: -zero_point }
}

/// Unsigned inputs are moved down by 128.
fn signed_bytes(dtype: DType) -> Storage {
    Storage { elem: Elem::I8, offset: if dtype == DType::I8 { 0 } else { -128 } }
}
