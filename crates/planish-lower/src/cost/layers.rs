//! What one layer gains by multiplying integers, for a quantizer that may leave it in floats.

use planish_ir::{DType, Graph, MIN_NARROW_WEIGHTS, Node};
use planish_kernel::{Cpu, Goal};

use super::{Precision, Product, Rates, Speed, Work, elements};
use crate::Scheme;
use crate::schemes::{Headroom, IntegerLayer};

/// Simple operations for each input that is scaled, rounded and narrowed.
const ROUNDING: f64 = 4.0;
/// The same for each integer sum that becomes a scaled float.
const SCALING: f64 = 2.0;
/// A layer streams its input and its result, which is this much faster than [`Rates::bytes`].
const STREAMING: f64 = 2.0;

/// How a layer with a float result multiplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Float,
    /// 8-bit inputs by 8-bit weights.
    Integer,
    /// As `Integer`, with weights that are light enough for AVX2 to multiply bytes: see `schemes::pairs`.
    IntegerLightPairs,
}

/// The time of a float `conv`, `conv_transpose` or `dense`. That of integers includes rounding the input in the kernel
/// that computes it, and scaling the sums. Open sizes count as 1.
pub fn layer_time(cpu: Cpu, graph: &Graph, node: &Node, arithmetic: Arithmetic) -> f64 {
    let (rates, work) = (Rates::of_cpu(cpu), Work::of(graph, node, Precision::F32, true));
    let [read, written] = [node.inputs[0], node.result()].map(|value| elements(graph.ty(value)));
    let operations = rates.speed(Precision::F32).operations;
    let converting = if arithmetic == Arithmetic::Float { 0.0 } else { ROUNDING * read + SCALING * written };
    // A depthwise layer is taken to multiply floats either way, as it does on most CPUs.
    let [product] = work.products[..] else { return rates.time(&work) + converting / operations };
    let (multiplying, input_size) = match arithmetic {
        Arithmetic::Float => (float_time(cpu, graph, node, &product), 4.0),
        Arithmetic::Integer => (integer_time(cpu, product, Headroom::None), 1.0),
        Arithmetic::IntegerLightPairs => (integer_time(cpu, product, Headroom::Octets), 1.0),
    };
    let computing = multiplying + (written + converting) / operations;
    let moving = (input_size * read + 4.0 * written) / (STREAMING * rates.bytes);
    rates.launch + computing.max(moving) + 0.25 * computing.min(moving)
}

/// What it adds to round a value in a step of its own, as one must that is also read as floats, or is the model's input.
pub fn rounding_time(cpu: Cpu, elements: usize) -> f64 {
    let rates = Rates::of_cpu(cpu);
    rates.launch + 5.0 * elements as f64 / (STREAMING * rates.bytes)
}

fn float_time(cpu: Cpu, graph: &Graph, node: &Node, product: &Product) -> f64 {
    let rates = Rates::of_cpu(cpu);
    if let Some((_, time)) = rates.winograd_choices(product, Precision::F32).next() {
        return time;
    }
    let weights = graph.constant(node.inputs[1]).filter(|weights| weights.dtype() == DType::F32);
    let is_halved = weights.is_some_and(|weights| weights.len() >= MIN_NARROW_WEIGHTS && weights.halved().is_some());
    let reads_halves = cpu.target().goal == Goal::Speed && (is_halved || graph.stored_halves(node.inputs[1]).is_some());
    rates.product_time(product, rates.speed(Precision::F32), if reads_halves { 2.0 } else { 4.0 })
}

fn integer_time(cpu: Cpu, product: Product, headroom: Headroom) -> f64 {
    let scheme = Scheme::for_integers(cpu, &IntegerLayer { is_bytes: true, headroom, product });
    let direct = direct_integer_time(cpu, scheme, &product);
    integer_winograd_time(cpu, &product).map_or(direct, |with_patches| with_patches.min(direct))
}

/// The time of a product of bytes that sums every tap.
pub(crate) fn direct_integer_time(cpu: Cpu, scheme: Scheme, product: &Product) -> f64 {
    let (rates, microkernel) = (Rates::of_cpu(cpu), scheme.microkernel());
    // The taps of one row make one run, and a filter is taken to be square.
    let run = (product.inputs * product.matrices.sqrt() as usize).max(1);
    let used_share = run as f64 / run.next_multiple_of(microkernel.granule()) as f64;
    let float = *rates.speed(Precision::F32);
    let speed = Speed { products: float.products * microkernel.speedup(cpu) * used_share, ..float };
    rates.product_time(product, &speed, scheme.bytes_for_a_weight(product.rows as usize))
}

/// The time of a product of bytes by Winograd's algorithm, where the CPU has that and it beats widened inputs without it.
pub(crate) fn integer_winograd_time(cpu: Cpu, product: &Product) -> Option<f64> {
    Rates::of_cpu(cpu).winograd_choices(product, Precision::Int8).next().map(|(_, time)| time)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many times as fast as floats a convolution is.
    fn gain(cpu: Cpu, arithmetic: Arithmetic, [side, inputs, outputs, groups]: [usize; 4]) -> f64 {
        let depth = inputs / groups;
        let source = format!(
            "pir 2 func @main(%x: f32[1,{side},{side},{inputs}], %w: f32[{outputs},1,1,{depth}]) {{
               %y = conv %x, %w {{groups={groups}}}
               return %y }}"
        );
        let module = planish_ir::text::parse(&source, None).unwrap();
        let time = |arithmetic| layer_time(cpu, module.main(), &module.main().nodes()[0], arithmetic);
        time(Arithmetic::Float) / time(arithmetic)
    }

    #[test]
    fn deep_layers_gain_and_thin_or_depthwise_ones_do_not() {
        let deep = [14, 512, 512, 1];
        assert!(gain(Cpu::Avx512Vnni, Arithmetic::Integer, deep) > 3.0);
        assert!(
            gain(Cpu::Avx2, Arithmetic::IntegerLightPairs, deep) > 1.2 * gain(Cpu::Avx2, Arithmetic::Integer, deep)
        );
        for cpu in [Cpu::Avx2, Cpu::Avx512Vnni, Cpu::NeonDot] {
            assert!(gain(cpu, Arithmetic::IntegerLightPairs, [56, 1, 16, 1]) < 1.0, "{cpu}");
            assert!(gain(cpu, Arithmetic::IntegerLightPairs, [56, 32, 32, 32]) < 1.0, "{cpu}");
        }
    }

    #[test]
    fn one_row_gains_from_its_smaller_weights() {
        assert!(gain(Cpu::Avx2, Arithmetic::Integer, [1, 1280, 1000, 1]) > 3.0);
    }
}
