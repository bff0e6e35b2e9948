//! How fast a device is, and so how long work takes on it.

use planish_ir::{CompareOp, Graph, Node, Op};
use planish_kernel::{Cpu, Dot, Goal};

use super::{MULTIPLIES_PER_CYCLE, Precision, Product, Work};
use crate::Winograd;

/// A layer's weights of more bytes than this come from main memory on each run.
pub const LARGE_WEIGHTS: f64 = 1e6;

/// Cycles in a microsecond, for CPUs that were not measured.
const CLOCK: f64 = 3200.0;
const MICROCONTROLLER_CLOCK: f64 = 200.0;

/// Work done in a microsecond, in one precision.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Speed {
    /// Multiply-accumulates of convolutions and matrix products.
    pub products: f64,
    /// Taps of depthwise layers and pools.
    pub taps: f64,
    /// Simple operations on single elements, such as an addition.
    pub operations: f64,
    /// Whether dense convolutions may take Winograd's algorithm.
    pub winograd: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rates {
    /// In the order of [`Precision::ALL`].
    pub speeds: [Speed; 3],
    /// Bytes of activations and small weights in a microsecond.
    pub bytes: f64,
    /// The same for [large weights](LARGE_WEIGHTS).
    pub large_weight_bytes: f64,
    /// The time to start one kernel.
    pub launch: f64,
    /// A layer's output channels are rounded up to a multiple of this.
    pub output_lanes: usize,
    /// So are its input channels.
    pub input_lanes: usize,
    /// Whether elementwise ops join the kernel before them, and slices, pads and concats are views.
    pub fuses: bool,
}

impl Rates {
    /// An estimate from the instruction set. The figures for AVX2 were fitted to a Zen 3, and the others scaled.
    pub fn of_cpu(cpu: Cpu) -> Self {
        let target = cpu.target();
        let (clock, multiplies, bytes, large_weight_bytes) = match target.goal {
            Goal::Memory => (MICROCONTROLLER_CLOCK, 0.25, 2.0, 2.0),
            Goal::Speed => (CLOCK, MULTIPLIES_PER_CYCLE * cpu.lanes() as f64, 16.0, 5.0),
        };
        let [int8, int16] = target.integer_speedups;
        // Winograd's algorithm multiplies integers of 16 bits. To beat dots of bytes, it needs a fused instruction.
        let has_quads = cpu.has_dot(Dot::U8S8Quads) || cpu.has_dot(Dot::S8Quads);
        let has_short_pairs = cpu.has_dot(Dot::I16Pairs) && (target.fuses_i16_pairs || !has_quads);
        let (peak, is_native) = (clock * multiplies, target.goal == Goal::Speed);
        let operations = if is_native { peak } else { 2.0 * peak };
        let speed = |gain: f64, winograd| Speed { products: gain * peak, taps: 0.75 * peak, operations, winograd };
        Self {
            speeds: [speed(1.0, is_native), speed(int8, has_short_pairs), speed(int16, false)],
            bytes: clock * bytes,
            large_weight_bytes: clock * large_weight_bytes,
            launch: 40.0 / clock,
            output_lanes: cpu.lanes(),
            input_lanes: 1,
            fuses: true,
        }
    }

    pub fn speed(&self, precision: Precision) -> &Speed {
        &self.speeds[precision as usize]
    }

    /// The time of a node if it computed in `precision`, whatever its types are now. It looks at no weights.
    pub fn node_time(&self, graph: &Graph, node: &Node, precision: Precision) -> f64 {
        match &node.op {
            Op::While { condition, body } => rounds(condition) * (self.graph_time(condition) + self.graph_time(body)),
            Op::If { then, otherwise } => self.graph_time(then).max(self.graph_time(otherwise)),
            _ => self.time(&Work::of(graph, node, precision, self.fuses)),
        }
    }

    /// The time of all nodes, each in its own precision.
    pub fn graph_time(&self, graph: &Graph) -> f64 {
        graph.nodes().iter().map(|node| self.node_time(graph, node, Precision::of(graph, node))).sum()
    }

    /// The time to quantize, dequantize or requantize this many elements in a step of their own.
    pub fn conversion_time(&self, elements: usize) -> f64 {
        self.time(&Work::conversion(elements as f64))
    }

    pub fn time(&self, work: &Work) -> f64 {
        let speed = self.speed(work.precision);
        let product_time = |product: &Product| {
            let with_patches = self.winograd_choices(product, work.precision).next();
            with_patches.map_or_else(|| self.direct_time(product, work.precision), |(_, time)| time)
        };
        work.launches * self.launch
            + work.products.iter().map(product_time).sum::<f64>()
            + work.taps / speed.taps
            + work.operations / speed.operations
            + work.bytes / self.bytes
    }

    /// The sizes of patch with which a product clearly beats its direct sum, each with its time, the fastest first.
    pub(crate) fn winograd_choices(
        &self,
        product: &Product,
        precision: Precision,
    ) -> impl Iterator<Item = (usize, f64)> + use<> {
        let speed = self.speed(precision);
        let with_patches = |size: usize, [images, height, width]: [usize; 3]| {
            let winograd = Winograd::new(size, product.taps);
            let ([down, across], points) = (winograd.outputs(), winograd.point_count());
            let patches = images * height.div_ceil(down) * width.div_ceil(across);
            // Each image is a band of its own, and reads all weights.
            let (rows, repeats) = ((patches / images.max(1)) as f64, product.repeats * images as f64);
            let transformed = Product { rows, matrices: points as f64, repeats, ..*product };
            let [inputs, outputs] = [product.inputs, product.outputs].map(|n| n.next_multiple_of(self.output_lanes));
            // Transformed integers take 16 bits.
            let speed = if precision == Precision::F32 { speed } else { self.speed(Precision::Int16x8) };
            let time = self.product_time(&transformed, speed, precision.weight_bytes().max(2.0))
                + (patches * points * (5 * inputs + 7 * outputs)) as f64 / speed.operations;
            (size, time)
        };
        let has_patches = speed.winograd && (precision == Precision::F32 || product.taps == [3, 3]);
        let sizes = [2, 4].into_iter().filter(|&size| has_patches && Winograd::new(size, product.taps).exists());
        let mut choices: Vec<_> = sizes.filter_map(|size| Some(with_patches(size, product.image?))).collect();
        choices.sort_by(|a, b| a.1.total_cmp(&b.1));
        let direct = self.direct_time(product, precision);
        choices.into_iter().filter(move |&(_, time)| time < 0.9 * direct)
    }

    fn direct_time(&self, product: &Product, precision: Precision) -> f64 {
        self.product_time(product, self.speed(precision), precision.weight_bytes())
    }

    /// Multiplying and reading weights overlap, though not wholly.
    pub(super) fn product_time(&self, product: &Product, speed: &Speed, weight_size: f64) -> f64 {
        let Product { rows, matrices, inputs, outputs, repeats, .. } = *product;
        let lanes =
            inputs.next_multiple_of(self.input_lanes) as f64 * outputs.next_multiple_of(self.output_lanes) as f64;
        let multiplying = rows * matrices * lanes / speed.products;
        let weights = matrices * inputs as f64 * outputs as f64 * weight_size;
        let reading = weights / if weights > LARGE_WEIGHTS { self.large_weight_bytes } else { self.bytes };
        repeats * (multiplying.max(reading) + 0.25 * multiplying.min(reading))
    }
}

/// A loop that counts up to a constant is taken to start at 0. Any other is taken to run once.
fn rounds(condition: &Graph) -> f64 {
    let tests = condition.nodes().iter().filter(|node| node.op == Op::Compare(CompareOp::Less));
    let limits = tests.filter_map(|node| condition.constant(node.inputs[1])?.to_f64().first().copied());
    limits.reduce(f64::min).unwrap_or(1.0).clamp(1.0, 1e9)
}
