//! A mean as average pools, each as wide as its stride.

use planish_ir::{Node, Op, ReduceOp, Value, Window};

use super::Patch;
use super::forms::around;
use super::patch::FINER;

/// The largest side of a pool, in each variant.
const SIDES: [usize; 7] = [1 << 16, 256, 16, 8, 4, 3, 2];
/// Each side, on the input's own type and in 16 bits.
pub const VARIANTS: usize = 2 * SIDES.len();

pub fn mean_as_pools(patch: &mut Patch, node: &Node, variant: usize) -> Option<Value> {
    let Op::Reduce { op: ReduceOp::Mean, axes, .. } = &node.op else { return None };
    let (side, widens) = (SIDES[variant / 2], variant % 2 == 1);
    let dims = patch.dims(node.inputs[0])?;
    let [before, reduced, after] = around(&dims, axes).filter(|sizes| !sizes.contains(&0))?;
    let width = dims[*axes.last()?];
    let (rows, columns) = (factors(reduced / width, side)?, factors(width, side)?);
    let stages = rows.len().max(columns.len());

    // Each pool rounds by up to half a step of its input, and the result may be off by one step of its own.
    let scale = |value| patch.graph.ty(value).uniform_quant().map(|(scale, _)| scale);
    if let Some((input, output)) = scale(node.inputs[0]).zip(scale(node.result()))
        && stages as f32 * input / if widens { FINER } else { 1.0 } > output
    {
        return None;
    }
    let x = patch.take(node.inputs[0])?;
    let x = if widens { patch.widen(x)? } else { x };
    let mut x = patch.reshape(x, &[1, before * reduced / width, width, after])?;
    for stage in 0..stages {
        let kernel = [&rows, &columns].map(|factors| factors.get(stage).copied().unwrap_or(1)).to_vec();
        x = patch.push(Op::AvgPool { window: Window { strides: kernel.clone(), ..Window::unit(2) }, kernel }, x)?;
    }
    if patch.builder.ty(x).elem() != patch.graph.ty(node.result()).elem() {
        x = patch.push_like(node, Op::Quantize, &[x])?;
    }
    patch.reshape(x, &patch.dims(node.result())?)
}

/// Factors of at most `most`, the largest first.
fn factors(mut size: usize, most: usize) -> Option<Vec<usize>> {
    let mut factors = vec![];
    while size > 1 {
        let factor = (2..=most.min(size)).rfind(|&factor| size.is_multiple_of(factor))?;
        factors.push(factor);
        size /= factor;
    }
    Some(factors)
}
