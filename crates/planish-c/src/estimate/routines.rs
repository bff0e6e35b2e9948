//! The instructions of the routines.

use planish_ir::DType;
use planish_kernel::{Core, Cpu};
use planish_lower::Spec;

use super::kernels::float_operation;
use crate::routines::{FilterCounts, Form, Function, Kind, Routine, TILE_FILTERS, dims};

/// Instructions for each of these.
struct Costs {
    /// A product of int8, of int16 and of f32: in a tile of several pixels, for a single pixel, and in a depthwise layer.
    in_tile: [f64; 3],
    single: [f64; 3],
    tap: [f64; 3],
    /// To start and to end a sum.
    sum: f64,
    /// To store a result by fractions, to clamp that, to store one by any other requantization, and to store a float.
    stores: [f64; 4],
    /// To copy a piece of a patch, and each of its bytes.
    copy: [f64; 2],
    /// What the plain code around all that takes, over what it does on a Cortex-M4.
    overhead: f64,
}

const DSP: Costs = Costs {
    in_tile: [1.33, 1.1, 3.1],
    single: [1.52, 1.35, 3.9],
    tap: [2.9, 2.9, 6.8],
    sum: 4.5,
    stores: [9.0, 6.0, 35.0, 10.0],
    copy: [28.0, 0.5],
    overhead: 1.0,
};

const HELIUM: Costs = Costs {
    in_tile: [0.125, 0.25, 1.1],
    single: [0.19, 0.38, 1.5],
    tap: [1.0, 1.13, 2.2],
    sum: 2.5,
    stores: [3.0, 0.0, 30.0, 6.0],
    copy: [11.0, 0.19],
    ..DSP
};

const PLAIN: Costs = Costs {
    in_tile: [2.3, 2.3, 3.1],
    single: [3.1, 3.1, 3.9],
    tap: [4.6, 4.6, 6.8],
    stores: [17.0, 6.0, 35.0, 10.0],
    ..DSP
};

const THUMB1: Costs = Costs {
    single: [5.6, 5.6, 7.0],
    tap: [10.0, 10.0, 12.0],
    sum: 8.0,
    stores: [56.0, 8.0, 90.0, 14.0],
    copy: [30.0, 4.0],
    overhead: 1.2,
    ..PLAIN
};

const RISC_V: Costs =
    Costs { in_tile: [3.3, 3.3, 5.0], single: [3.9, 3.9, 5.0], tap: [5.0, 5.0, 7.0], copy: [20.0, 3.0], ..PLAIN };

pub fn instructions(cpu: Cpu, routine: &Routine, spec: &Spec) -> f64 {
    let costs = match cpu.target().core {
        Core::Plain => &PLAIN,
        Core::Thumb1 => &THUMB1,
        Core::Dsp => &DSP,
        Core::Helium => &HELIUM,
        Core::RiscV => &RISC_V,
    };
    match &routine.kind {
        Kind::Filters(counts) => of_filters(cpu, costs, counts),
        Kind::Softmax { length } => {
            let elements = dims(spec).iter().product::<usize>() as f64;
            elements * (25.0 + costs.stores[0] + 150.0 * costs.overhead / *length as f64)
        }
    }
}

fn of_filters(cpu: Cpu, costs: &Costs, counts: &FilterCounts) -> f64 {
    let [calls, pixels, tiles, singles, filters, depth, copies, copied_bytes] = [
        counts.calls,
        counts.pixels,
        counts.tiles,
        counts.single_pixels,
        counts.filters,
        counts.depth,
        counts.copies,
        counts.copied_bytes,
    ]
    .map(|count| count as f64);
    let kind = [DType::I8, DType::I16].iter().position(|&dtype| dtype == counts.dtype).unwrap_or(2);
    // Without a floating-point unit, a product and its addition are two calls, and so is a clamp.
    let emulation = if counts.dtype.is_float() { 2.0 * (float_operation(cpu) - 1.0) } else { 0.0 };
    let of_a_sum = |product: [f64; 3]| costs.sum + depth * (product[kind] + emulation);
    let (summing, of_a_pixel) = if counts.is_depthwise {
        (pixels * filters * of_a_sum(costs.tap), 30.0 + 6.0 * depth)
    } else {
        let (in_tiles, whole_filters) =
            (tiles * cpu.target().core.tile_pixels() as f64, counts.filters.next_multiple_of(2) as f64);
        let summing = whole_filters * (in_tiles * of_a_sum(costs.in_tile) + singles * of_a_sum(costs.single));
        (summing, if counts.copies == 0 { 25.0 } else { 85.0 })
    };
    let store = match counts.form {
        Form::Sums => 2.0 + 4.0 * costs.copy[1],
        Form::Floats => costs.stores[3] + emulation / 2.0,
        Form::Fractions { is_clamped } => costs.stores[0] + if is_clamped { costs.stores[1] } else { 0.0 },
        Form::General => costs.stores[2],
    };
    let blocks = (tiles + singles) * counts.filters.div_ceil(TILE_FILTERS) as f64;
    let copying = pixels * (copies * costs.copy[0] + copied_bytes * costs.copy[1]);
    summing
        + pixels * filters * store
        + copying
        + costs.overhead * (100.0 * calls + pixels * of_a_pixel + 70.0 * blocks)
}

/// The layer's instances for its own size that gain something, each with its bytes of code and the instructions that it saves.
pub fn savings(cpu: Cpu, counts: &FilterCounts) -> Vec<(&Function, f64, f64)> {
    let Some([for_tiles, for_singles]) = counts.sized.as_ref().filter(|_| counts.dtype.is_integer()) else {
        return Vec::new();
    };
    let (bytes, pairs) = ((counts.depth * counts.dtype.size()) as f64, counts.filters.div_ceil(2) as f64);
    let (tiles, singles) = (counts.tiles as f64 * pairs, counts.single_pixels as f64 * pairs);
    match cpu.target().core {
        // No loop is left, up to 32 bytes. Above that, none for the bytes past the last 16.
        Core::Dsp if bytes <= 32.0 => {
            vec![(for_tiles, 100.0 + 20.0 * bytes, 14.0 * tiles), (for_singles, 100.0 + 23.0 * bytes, 8.0 * singles)]
        }
        Core::Dsp => vec![(for_tiles, 450.0, 5.0 * tiles), (for_singles, 500.0, 3.0 * singles)],
        Core::Helium if bytes <= 128.0 => vec![(for_tiles, 130.0 + 2.75 * bytes, (7.0 + bytes / 16.0) * tiles)],
        _ => Vec::new(),
    }
}
