//! A strided convolution as space-to-depth and a convolution of stride 1, which has more channels to fill lanes with.

use planish_ir::{Graph, Node, Op, Span, Tensor, Value, Window};

use super::Patch;

/// An image's channels.
const THIN: usize = 4;

pub fn is_thin(graph: &Graph, node: &Node) -> bool {
    let channels = graph.ty(node.inputs[0]).shape.last().and_then(|dim| dim.fixed());
    matches!(node.op, Op::Conv { .. }) && channels.is_some_and(|channels| channels <= THIN)
}

/// Variant 1 is for a device without that op: it transposes.
pub fn space_to_depth(patch: &mut Patch, node: &Node, variant: usize) -> Option<Value> {
    let Op::Conv { window, groups: 1, .. } = &node.op else { return None };
    let weights = patch.graph.constant(node.inputs[1])?;
    let (&[batch, height, width, channels], &[_, rows, columns, _]) =
        (&patch.dims(node.inputs[0])?[..], weights.dims())
    else {
        return None;
    };
    let block = window.strides[0];
    if block == 1 || window.strides[1] != block || window.dilations != [1, 1] {
        return None;
    }
    let axes = window.axes(&[height, width], &[rows, columns]).ok()?;
    // The padded image is cut to whole blocks: as many as the new kernel reads.
    let [down, across] = [0, 1].map(|axis| axes[axis].output - 1 + axes[axis].kernel.div_ceil(block));
    let margins = [(&axes[0], down), (&axes[1], across)]
        .map(|(axis, blocks)| (axis.pad_before, (blocks * block).saturating_sub(axis.pad_before + axis.input)));
    let mut x = patch.take(node.inputs[0])?;
    if margins != [(0, 0); 2] {
        x = patch.push(Op::Pad { pads: vec![(0, 0), margins[0], margins[1], (0, 0)], value: 0.0.into() }, x)?;
    }
    if patch.builder.ty(x).shape.fixed()?[1..3] != [down * block, across * block] {
        let spans = vec![Span::ALL, Span::run(0, down * block), Span::run(0, across * block), Span::ALL];
        x = patch.push(Op::Slice { spans }, x)?;
    }
    if variant == 0 {
        x = patch.push(Op::SpaceToDepth { block }, x)?;
    } else {
        x = patch.reshape(x, &[batch * down, block, across, block * channels])?;
        x = patch.push(Op::Transpose { perm: vec![0, 2, 1, 3] }, x)?;
        x = patch.reshape(x, &[batch, down, across, block * block * channels])?;
    }
    let quant = patch.graph.ty(node.inputs[1]).quant.clone().filter(|quant| quant.axis().unwrap_or(0) == 0);
    let zero_points = quant.as_ref().map_or(&[0][..], |quant| quant.zero_points());
    let weights = patch.builder.add_quantized_constant(folded(weights, zero_points, block)?, quant).ok()?;
    let inputs = [vec![x, weights], patch.take_all(&node.inputs[2..])?].concat();
    patch.push_like(node, Op::Conv { window: Window::unit(2), groups: 1, input_zero_point: 0 }, &inputs)
}

/// The weights after the same space-to-depth, with taps that add nothing where the kernel does not fill a block.
fn folded(weights: &Tensor, zero_points: &[i32], block: usize) -> Option<Tensor> {
    let (&[outputs, rows, columns, channels], size) = (weights.dims(), weights.dtype().size()) else { return None };
    let dims = [outputs, rows.div_ceil(block), columns.div_ceil(block), block * block * channels];
    let (mut bytes, tap) = (vec![], channels * size);
    for (filter, zero_point) in weights.bytes().chunks(rows * columns * tap).zip(zero_points.iter().cycle()) {
        let nothing = zero_point.to_le_bytes().get(..size)?.repeat(channels);
        for index in 0..dims[1] * dims[2] * block * block {
            let (outer, inner) = (index / (block * block), index % (block * block));
            let (row, column) = (outer / dims[2] * block + inner / block, outer % dims[2] * block + inner % block);
            let is_inside = row < rows && column < columns;
            bytes.extend(if is_inside { &filter[(row * columns + column) * tap..][..tap] } else { &nothing });
        }
    }
    Tensor::from_bytes(weights.dtype(), dims, bytes).ok()
}
