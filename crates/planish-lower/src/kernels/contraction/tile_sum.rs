//! The sum of one tile: its accumulators, and the two shapes that a step can take in any [`Scheme`](crate::Scheme).
//!
//! A step is an outer product: each pixel's input meets each vector of weights. So `p + v` loads feed `p * v`
//! multiplies, which is why a tile is made as large as the registers allow.

use planish_kernel::{Address, Binary, Builder, Cpu, Elem, Op, Type, Value};

use super::Panels;
use crate::kernels::cursor::vector_lanes;
use crate::schemes::{Microkernel, Operands};
use crate::{Contraction, INPUT, Spec, WEIGHTS, Weights};

/// Accumulators go pixel by pixel, with one for each vector of channels.
pub(crate) struct TileSum<'a> {
    pub contraction: &'a Contraction,
    pub input: Elem,
    /// The channels in each vector.
    pub lanes: Vec<usize>,
    panels: &'a Panels,
    cpu: Cpu,
    pixels: usize,
    pixel_bytes: i64,
    /// What was added to each weight, so that it fits a byte.
    weight_offset: i32,
}

impl<'a> TileSum<'a> {
    pub fn new(
        cpu: Cpu,
        spec: &Spec,
        contraction: &'a Contraction,
        panels: &'a Panels,
        pixels: usize,
        pixel_bytes: i64,
        channels: usize,
    ) -> Self {
        let (input, lanes) = (spec.args[INPUT].storage.elem, vector_lanes(channels, panels.lanes));
        let weight_offset = spec.args[WEIGHTS].storage.offset;
        TileSum { contraction, panels, cpu, input, pixels, pixel_bytes, weight_offset, lanes }
    }

    fn microkernel(&self) -> &'static dyn Microkernel {
        self.contraction.scheme.microkernel()
    }

    pub fn vectors(&self) -> usize {
        self.lanes.len()
    }

    pub fn weight_elem(&self) -> Elem {
        self.panels.elem
    }

    /// Two i16 weights for each lane, from a byte each.
    pub fn load_widened_pairs(&self, b: &mut Builder, from: Address) -> Value {
        const SIGNS: i32 = 0x8000_8000_u32.cast_signed();
        let pairs = b.define(Type::I32, Op::LoadBytePairs(from));
        if self.weight_offset == 0 {
            return pairs;
        }
        // With their signs flipped both halves lie in the middle of their range, so one sum moves both with no carry.
        let flipped = b.with_i32(Binary::Xor, pairs, SIGNS);
        let moved = b.with_i32(Binary::Sub, flipped, self.weight_offset * 0x1_0001);
        b.with_i32(Binary::Xor, moved, SIGNS)
    }

    fn sum_elem(&self) -> Elem {
        if self.input.is_float() { Elem::F32 } else { Elem::I32 }
    }

    fn vector_bytes(&self) -> usize {
        self.panels.lanes * self.panels.step_bytes
    }

    /// How far the input and the weights move in one step.
    pub fn step_bytes(&self) -> [i64; 2] {
        let weights = match self.contraction.weights {
            Weights::Packed => (self.vectors() * self.vector_bytes()) as i64,
            Weights::Strided(stride) => stride as i64 * self.panels.elem.bytes() as i64,
        };
        [(self.panels.step_depth * self.input.bytes()) as i64, weights]
    }

    pub fn steps_in_a_load(&self) -> usize {
        self.microkernel().steps_in_a_load(self.cpu, self.input)
    }

    /// The first accumulators, and where the weights of the first step are.
    pub fn start(&self, b: &mut Builder, panel: Address) -> (Vec<Value>, Address) {
        let (elem, vectors, bias_bytes) = (self.sum_elem(), self.vectors(), 4 * self.cpu.lanes());
        let rows = self.microkernel().accumulator_rows(self.pixels);
        if self.contraction.weights != Weights::Packed {
            return ((0..rows * vectors).map(|_| b.zero(elem.vector_type())).collect(), panel);
        }
        let bias: Vec<Value> = (0..vectors).map(|vector| b.load_vector(elem, panel + vector * bias_bytes)).collect();
        let mut sums = bias.repeat(rows);
        self.microkernel().rearrange(b, &mut sums, vectors);
        (sums, panel + vectors * bias_bytes)
    }

    /// The size of the factors that end a block of a scaled layer.
    pub fn factor_bytes(&self) -> usize {
        self.vectors() * 4 * self.cpu.lanes()
    }

    pub fn end_block(&self, b: &mut Builder, mut sums: Vec<Value>, factors: Address) -> Vec<Value> {
        for vector in 0..self.vectors() {
            let factor = b.load_vector(Elem::F32, factors + vector * 4 * self.cpu.lanes());
            sums[vector..].iter_mut().step_by(self.vectors()).for_each(|sum| *sum = b.mul(*sum, factor));
        }
        sums
    }

    /// One vector for each pixel and each vector of channels.
    pub fn finish(&self, b: &mut Builder, sums: Vec<Value>) -> Vec<Value> {
        self.microkernel().finish(b, sums, self.vectors())
    }

    pub fn accumulate(
        &self,
        b: &mut Builder,
        sums: &[Value],
        input: Address,
        weights: Address,
        steps: usize,
    ) -> Vec<Value> {
        let mut sums = sums.to_vec();
        for first in (0..steps).step_by(self.steps_in_a_load()) {
            let operands = self.operands(input, weights, first..steps.min(first + self.steps_in_a_load()));
            self.microkernel().accumulate(b, self, &mut sums, &operands);
        }
        sums
    }

    /// Adds the [short step](Panels::has_short_step) of the run that starts at these addresses.
    pub fn end_run(&self, b: &mut Builder, sums: &mut [Value], input: Address, weights: Address) {
        let steps = self.panels.steps_in_a_run();
        let operands = Operands { is_short: true, ..self.operands(input, weights, steps - 1..steps) };
        self.microkernel().accumulate(b, self, sums, &operands);
    }

    fn operands(&self, input: Address, weights: Address, steps: std::ops::Range<usize>) -> Operands {
        let [skipped_input, skipped_weights] = self.step_bytes().map(|bytes| bytes * steps.start as i64);
        let rows = (0..self.pixels as i64).map(|pixel| input.shifted(skipped_input + pixel * self.pixel_bytes));
        Operands {
            rows: rows.collect(),
            weights: weights.shifted(skipped_weights),
            steps: steps.len(),
            is_short: false,
        }
    }

    pub fn weights_at(&self, operands: &Operands, step: usize, vector: usize) -> Address {
        operands.weights.shifted(step as i64 * self.step_bytes()[1]) + vector * self.vector_bytes()
    }

    /// One step, in which each pixel's input fills a vector. It holds the shorter side of the tile in registers and lets
    /// the longer one pass by. `multiply` gets a sum, an input and weights.
    pub fn step_by_broadcast(
        &self,
        b: &mut Builder,
        sums: &mut [Value],
        operands: &Operands,
        input: impl Fn(&mut Builder, Address) -> Value,
        weights: impl Fn(&mut Builder, Address, usize) -> Value,
        multiply: impl Fn(&mut Builder, Value, Value, Value) -> Value,
    ) {
        let vectors = self.vectors();
        let weights = |b: &mut Builder, vector| weights(b, self.weights_at(operands, 0, vector), vector);
        if vectors <= self.pixels {
            let held: Vec<Value> = (0..vectors).map(|vector| weights(b, vector)).collect();
            for (&row, sums) in operands.rows.iter().zip(sums.chunks_mut(vectors)) {
                let x = input(b, row);
                sums.iter_mut().zip(&held).for_each(|(sum, &w)| *sum = multiply(b, *sum, x, w));
            }
        } else {
            let held: Vec<Value> = operands.rows.iter().map(|&row| input(b, row)).collect();
            for vector in 0..vectors {
                let w = weights(b, vector);
                let column = sums[vector..].iter_mut().step_by(vectors);
                column.zip(&held).for_each(|(sum, &x)| *sum = multiply(b, *sum, x, w));
            }
        }
    }

    /// A register for each pixel, with its inputs for all of the steps.
    pub fn load_inputs(&self, b: &mut Builder, operands: &Operands) -> Vec<Value> {
        let lanes = (operands.steps * self.step_bytes()[0] as usize).div_ceil(4);
        operands.rows.iter().map(|&row| b.load(self.sum_elem(), row, lanes)).collect()
    }

    /// Cuts the loads of weights into runs that fit the registers which the sums and the inputs leave.
    ///
    /// A core that issues in order stalls on the way from multiplies to a load, and again on the way back. So each run is
    /// loaded whole before any of it is used. Other cores do not mind.
    pub fn load_runs<'l, T>(&self, loads: &'l [T]) -> impl Iterator<Item = &'l [T]> {
        let spare = self.cpu.vector_registers().saturating_sub(self.pixels * (self.vectors() + 1)).max(1);
        loads.chunks(loads.len().div_ceil(loads.len().div_ceil(spare)))
    }

    /// Several steps, each of which takes one lane of each pixel's register. `multiply` gets a sum, weights and an input.
    pub fn steps_by_lane(
        &self,
        b: &mut Builder,
        sums: &mut [Value],
        operands: &Operands,
        weights: impl Fn(&mut Builder, Address, usize) -> Value,
        multiply: impl Fn(&mut Builder, Value, Value, Value) -> Value,
    ) {
        let (inputs, vectors) = (self.load_inputs(b, operands), self.vectors());
        let loads: Vec<_> =
            (0..operands.steps).flat_map(|step| (0..vectors).map(move |vector| (step, vector))).collect();
        for run in self.load_runs(&loads) {
            let load = |&(step, vector): &(usize, usize)| weights(b, self.weights_at(operands, step, vector), vector);
            let held: Vec<Value> = run.iter().map(load).collect();
            for (&(step, vector), w) in run.iter().zip(held) {
                for (sum, &x) in sums[vector..].iter_mut().step_by(vectors).zip(&inputs) {
                    let x = b.define(self.sum_elem().vector_type(), Op::SplatLane(x, step));
                    *sum = multiply(b, *sum, w, x);
                }
            }
        }
    }
}
