//! Roots and quotients of 8-bit tensors, through a reciprocal root of 16 bits.

use planish_ir::{BinaryOp, Elem, Graph, Node, Op, Quant, Tensor, UnaryOp, Value};

use super::Patch;
use super::patch::FINER;

const MOST: f32 = i16::MAX as f32;
/// The scale of numbers near 1.
const UNIT_STEP: f32 = 1.0 / 16384.0;
const MUL: Op = Op::Binary(BinaryOp::Mul);

/// `sqrt(x) => x * rsqrt(x)` and `a / x => a * rsqrt(x) * rsqrt(x)`, for an `x` whose type holds nothing below 0.
/// A divisor of 0 counts as one step.
pub fn through_rsqrt(patch: &mut Patch, node: &Node, _: usize) -> Option<Value> {
    let graph = patch.graph;
    let (op, operands) = quantized_op(graph, node)?;
    let is_quotient = *op == Op::Binary(BinaryOp::Div);
    let (x, result) = (graph.ty(*operands.last()?), graph.ty(node.result()));
    let ((_, zero_point), (result_step, _)) = (x.uniform_quant()?, result.uniform_quant()?);
    let applies = is_quotient || *op == Op::Unary(UnaryOp::Sqrt);
    if !applies || i64::from(zero_point) != x.dtype.range()?.0 || !result.dtype.is_8_bit() {
        return None;
    }
    let narrow = patch.take_all(&operands)?;
    let wide = narrow.iter().map(|&x| patch.widen(x)).collect::<Option<Vec<_>>>()?;
    let (root, largest_root) = reciprocal_root(patch, *narrow.last()?, *wide.last()?)?;
    let mut factor = wide[0];
    if is_quotient {
        let between = 255.0 * graph.ty(operands[0]).uniform_quant()?.0 * largest_root / MOST;
        // The second root magnifies the rounding of the first product.
        if between * largest_root > result_step / 2.0 {
            return None;
        }
        factor = patch.push_wide(MUL, &[factor, root], between)?;
    }
    let product = patch.push_wide(MUL, &[factor, root], result_step / FINER)?;
    patch.push_like(node, Op::Quantize, &[product])
}

/// `rsqrt(x)` in 16 bits, and its largest value. Runtimes' 16-bit tables are far off near 0, so it starts from the
/// 8-bit one, which may be 6% off, and takes two of Newton's steps: `r => r * (1.5 - x / 2 * r * r)`.
fn reciprocal_root(patch: &mut Patch, x: Value, wide: Value) -> Option<(Value, f32)> {
    let ty = patch.builder.ty(x).clone();
    let (step, zero_point) = ty.uniform_quant()?;
    let largest = step.sqrt().recip();
    let coarse = Elem::quantized(ty.dtype, Quant::per_tensor(largest / 255.0, zero_point).ok()?);
    let root = patch.builder.push_as(Op::Unary(UnaryOp::Rsqrt), &[x], coarse).ok()?;
    let mut root = patch.widen(root)?;
    let mut number = |real: f32| {
        let stored = Tensor::vector(vec![(real / UNIT_STEP) as i16]).reshaped(vec![1; ty.rank()]).ok()?;
        patch.builder.add_quantized_constant(stored, Quant::per_tensor(UNIT_STEP, 0).ok()?).ok()
    };
    let (half, three_halves) = (number(0.5)?, number(1.5)?);
    let half_x = patch.push_wide(MUL, &[wide, half], step / FINER / 2.0)?;
    for _ in 0..2 {
        let half_root = patch.push_wide(MUL, &[half_x, root], 0.6 * (255.0 * step).sqrt() / MOST)?;
        let near_half = patch.push_wide(MUL, &[half_root, root], UNIT_STEP)?;
        let correction = patch.push_wide(Op::Binary(BinaryOp::Sub), &[three_halves, near_half], UNIT_STEP)?;
        root = patch.push_wide(MUL, &[root, correction], largest / MOST)?;
    }
    Some((root, largest))
}

/// The op that gives a node's result from quantized tensors, directly or between dequantizes and a quantize.
fn quantized_op<'g>(graph: &'g Graph, node: &'g Node) -> Option<(&'g Op, Vec<Value>)> {
    if node.op != Op::Quantize {
        return Some((&node.op, node.inputs.clone()));
    }
    let real = graph.producer(node.inputs[0])?;
    let stored = |&input: &Value| Some(graph.producer(input).filter(|node| node.op == Op::Dequantize)?.inputs[0]);
    Some((&real.op, real.inputs.iter().map(stored).collect::<Option<_>>()?))
}
