//! Register blocking: picks how many pixels by how many vectors of channels a contraction sums at once.
//!
//! A tile of `p` pixels by `v` vectors makes `p * v` multiplies of `p + v` loads, so larger is better until the registers run
//! out. AVX2 has 16: a tile of 6 by 2 takes 12 for sums, 2 for weights and 1 for the input. The best tile also depends on what
//! is left over at the edges, so each that fits is timed on a simple model of the core, for the layer's own sizes.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;

use planish_ir::{DType, MIN_NARROW_WEIGHTS, Size};
use planish_kernel::{Cpu, Goal};

use crate::cost::MULTIPLIES_PER_CYCLE;
use crate::plan::sharing::identity;
use crate::schemes::Microkernel;
use crate::{Anchor, Contraction, Extent, Home, Plan, Spec, Storage, WEIGHTS, Weights};

/// The part of a contraction's result that stays in registers while it is summed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tile {
    pub pixels: usize,
    /// Of channels.
    pub vectors: usize,
}

/// More accumulators along one side gain nothing, and make the epilogue longer.
const LONGEST_SIDE: usize = 14;
/// An open axis needs code for every length up to the tile's.
const LONGEST_OPEN_SIDE: usize = 8;
/// Cycles to enter a tile and to leave its loops.
const TILE_OVERHEAD: f64 = 12.0;

/// The tile of one layer, and what a tuner needs to know to try others.
#[derive(Clone, Debug)]
pub struct Tiling {
    /// Names the problem in a tuning file: the CPU, the scheme, and pixels by depth by channels.
    pub key: String,
    pub tile: Tile,
    /// The tiles that are estimated to be fastest, best first.
    pub candidates: Vec<Tile>,
    /// The layer's steps.
    pub steps: Vec<usize>,
}

const CANDIDATES: usize = 5;

/// Gives every contraction that has none its tile: the `tuned` one if that is a candidate, or else the first. The bands of
/// one layer take the same, and layers with one filter take the same width, so that they share packed weights.
pub(crate) fn choose_tiles(plan: &mut Plan, tuned: &BTreeMap<String, Tile>) {
    let (mut of_weights, mut widths) = (HashMap::new(), HashMap::new());
    for (index, step) in plan.steps.iter_mut().enumerate() {
        let Anchor::Contraction(contraction) = &step.spec.anchor else { continue };
        let filter = match &plan.buffers[step.args[WEIGHTS].buffer.0].home {
            Home::Panels { .. } => continue,
            Home::Weights { filter, .. } if filter.len() >= MIN_NARROW_WEIGHTS => {
                Some((identity(filter), contraction.scheme, step.spec.dims.last().cloned()))
            }
            _ => None,
        };
        let mut add_tiling = || {
            let width = filter.as_ref().and_then(|filter| widths.get(filter)).copied();
            let mut tiling = Tiling::new(plan.cpu, &step.spec, contraction, width);
            tiling.tile =
                *tuned.get(&tiling.key).filter(|tile| tiling.candidates.contains(tile)).unwrap_or(&tiling.tile);
            widths.extend(filter.clone().map(|filter| (filter, tiling.tile.vectors)));
            plan.tilings.push(tiling);
            plan.tilings.len() - 1
        };
        let tiling = match contraction.weights {
            Weights::Packed => *of_weights.entry(step.args[WEIGHTS].buffer).or_insert_with(add_tiling),
            Weights::Strided(_) => add_tiling(),
        };
        plan.tilings[tiling].steps.push(index);
        step.spec.anchor = Anchor::Contraction(Contraction { tile: plan.tilings[tiling].tile, ..contraction.clone() });
    }
}

impl Tiling {
    /// With a `width`, all candidates have that many vectors.
    pub(crate) fn new(cpu: Cpu, spec: &Spec, contraction: &Contraction, width: Option<usize>) -> Tiling {
        let (line, row) = (pixels_in_a_line(spec), &spec.dims[spec.dims.len() - 1]);
        let longest = match (cpu.target().goal, line.is_open() || row.is_open()) {
            (Goal::Memory, _) => 2,
            (Goal::Speed, true) => LONGEST_OPEN_SIDE,
            (Goal::Speed, false) => LONGEST_SIDE,
        };
        let (pixels, channels) = (representative(&line), representative(row));
        let (Contraction { scheme, dtype, .. }, depth) = (contraction, contraction.typical_length());
        let key = format!("{cpu} {} {dtype} {pixels}x{depth}x{channels}", scheme.microkernel().tuning_key());
        let vectors = (channels * scheme.microkernel().lanes_for_a_channel()).div_ceil(cpu.lanes());
        let widths = width.map_or(1..=vectors.min(longest), |width| width..=width);
        let candidates = Tile::candidates(cpu, contraction, pixels, vectors, longest, widths);
        Tiling { key, tile: candidates[0], candidates, steps: Vec::new() }
    }
}

/// The size to choose a tile for. A long open axis may end anywhere, so it counts as one that every tile divides.
fn representative(size: &Size) -> usize {
    const SHORT: usize = 32;
    const DIVISIBLE: usize = 3 * 5 * 7 * 128;
    size.number().unwrap_or(if size.most() <= SHORT { size.most().max(1) } else { DIVISIBLE })
}

/// How many pixels with the same weights follow each other at one stride, in every argument.
fn pixels_in_a_line(spec: &Spec) -> Size {
    let is_line = |&axis: &usize| spec.dims[axis].most() > 1 && spec.args[WEIGHTS].strides[axis] == 0;
    let mut axes = (0..spec.dims.len() - 1).rev().filter(is_line);
    let Some(inner) = axes.next() else { return Size::ONE };
    let mut pixels = spec.dims[inner].clone();
    for axis in axes {
        if spec.args.iter().any(|arg| &pixels * arg.strides[inner] != arg.strides[axis].into()) {
            break;
        }
        pixels = pixels * &spec.dims[axis];
    }
    pixels
}

impl Tile {
    fn candidates(
        cpu: Cpu,
        contraction: &Contraction,
        pixels: usize,
        vectors: usize,
        longest: usize,
        widths: RangeInclusive<usize>,
    ) -> Vec<Tile> {
        let microkernel = contraction.scheme.microkernel();
        let step_depth = if contraction.scheme.is_scaled() { 1 } else { microkernel.step_depth() };
        let steps = contraction.runs() * contraction.depth.typical().div_ceil(step_depth);
        let cycles = |tile: &Tile| -> f64 {
            let part = |(pixels, rows): (usize, usize), (vectors, columns): (usize, usize)| {
                let step = Tile { pixels, vectors }.step_cycles(cpu, microkernel, contraction.dtype);
                (rows * columns) as f64 * (steps as f64 * step + TILE_OVERHEAD)
            };
            even_blocks(pixels, tile.pixels)
                .flat_map(|rows| full_blocks(vectors, tile.vectors).map(move |columns| part(rows, columns)))
                .sum()
        };
        let mut tiles: Vec<(f64, Tile)> = (1..=pixels.min(longest))
            .filter(|&most| even_blocks(pixels, most).any(|(size, _)| size == most))
            .flat_map(|pixels| widths.clone().map(move |vectors| Tile { pixels, vectors }))
            // Only the last tile may end in a part of a vector of results.
            .filter(|tile| tile.vectors >= vectors || tile.vectors.is_multiple_of(microkernel.lanes_for_a_channel()))
            .filter(|&tile| microkernel.registers(cpu, tile, contraction.dtype) <= cpu.vector_registers())
            .map(|tile| (cycles(&tile), tile))
            .collect();
        tiles.sort_by(|a, b| a.0.total_cmp(&b.0));
        tiles.into_iter().take(CANDIDATES).map(|(_, tile)| tile).collect()
    }

    /// Two multiplies and two loads a cycle, and four cycles until a fused accumulator can be used again.
    fn step_cycles(self, cpu: Cpu, microkernel: &dyn Microkernel, input: DType) -> f64 {
        let (pixels, vectors) = (microkernel.accumulator_rows(self.pixels), self.vectors);
        let (others, loads) = microkernel.step_overhead(Tile { pixels, vectors });
        let dots = (pixels * vectors) as f64 + others;
        let steps_in_a_load = microkernel.steps_in_a_load(cpu, Storage::from(input).elem);
        if steps_in_a_load > 1 {
            return self.cycles_by_lane(cpu, dots, steps_in_a_load);
        }
        let latency = if microkernel.is_fused(cpu) { 4.3 } else { 1.0 };
        // The widest Arm cores have three loads for four multiplies.
        let loading = loads as f64 / if cpu.target().multiplies_by_lane { 1.5 } else { 2.0 };
        // In LLVM's model of a Zen 4, a broadcast to 512 bits takes a multiplier's turn. The wider tiles that this asks for
        // cost a Zen 5 nothing in int8, but up to 5% in f32.
        let broadcast = if cpu.lanes() > 8 && input.is_integer() { 0.2 } else { 0.04 };
        // Loads also take decoder slots, and those of weights may miss the first-level cache.
        (dots / MULTIPLIES_PER_CYCLE).max(loading).max(latency) + broadcast * pixels as f64 + 0.1 * vectors as f64
    }

    /// The same code runs on Arm cores that start four multiplies a cycle, and so need 16 sums in flight, and on cores
    /// that issue in order. Those pay for each load, and stall at each [run of them](crate::kernels::TileSum::load_runs).
    fn cycles_by_lane(self, cpu: Cpu, dots: f64, steps_in_a_load: usize) -> f64 {
        const SUMS_IN_FLIGHT: f64 = 16.0;
        const LOAD_CYCLES: f64 = 0.35;
        const STALL_CYCLES: f64 = 1.5;
        let Tile { pixels, vectors } = self;
        let run = cpu.vector_registers().saturating_sub(pixels * (vectors + 1)).clamp(1, vectors * steps_in_a_load);
        let loads = vectors as f64 + pixels as f64 / steps_in_a_load as f64;
        dots.max(SUMS_IN_FLIGHT) / MULTIPLIES_PER_CYCLE
            + LOAD_CYCLES * loads
            + STALL_CYCLES * vectors as f64 / run as f64
    }
}

/// Cuts `total` into the fewest blocks of at most `most`, as equal as can be. Gives each size and how often it comes.
pub fn even_blocks(total: usize, most: usize) -> impl Iterator<Item = (usize, usize)> {
    let blocks = total.div_ceil(most).max(1);
    let (size, larger) = (total / blocks, total % blocks);
    [(size + 1, larger), (size, blocks - larger)].into_iter().filter(|&(size, count)| size * count > 0)
}

/// Blocks of `size`, and then the rest.
pub fn full_blocks(total: usize, size: usize) -> impl Iterator<Item = (usize, usize)> {
    [(size, total / size), (total % size, 1)].into_iter().filter(|&(size, count)| size * count > 0)
}
