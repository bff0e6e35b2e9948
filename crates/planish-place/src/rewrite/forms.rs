//! The same op with fewer axes, with its padding apart, or as what it stands for.

use planish_ir::{Node, Op, Padding, Value, Window};

use super::Patch;

/// Merges the axes that the op treats alike, and drops those of size 1.
pub fn squeeze_ranks(patch: &mut Patch, node: &Node, _: usize) -> Option<Value> {
    let inputs = patch.take_all(&node.inputs)?;
    let Op::Reduce { op, axes, .. } = &node.op else {
        return planish_tflite::push_with_fewer_axes(&mut patch.builder, patch.graph, node, inputs);
    };
    let [before, reduced, after] = around(&patch.dims(node.inputs[0])?, axes)?;
    let x = patch.reshape(inputs[0], &[1, before, reduced, after])?;
    let result = patch.push_like(node, Op::Reduce { op: *op, axes: vec![2], keep_dims: true }, &[x])?;
    patch.reshape(result, &patch.dims(node.result())?)
}

/// How many elements the axes before `axes` have, those themselves, and those after them, if `axes` are neighbours.
pub fn around(dims: &[usize], axes: &[usize]) -> Option<[usize; 3]> {
    let (first, last) = (*axes.first()?, *axes.last()?);
    let runs = [&dims[..first], &dims[first..=last], &dims[last + 1..]];
    (last - first + 1 == axes.len()).then(|| runs.map(|run| run.iter().product()))
}

/// `conv(x, SAME) => conv(pad(x), VALID)`
pub fn explicit_pad(patch: &mut Patch, node: &Node, _: usize) -> Option<Value> {
    let Op::Conv { window, groups, input_zero_point } = node.op.clone() else { return None };
    let (x, weights) = (patch.dims(node.inputs[0])?, patch.dims(node.inputs[1])?);
    let axes = window.axes(&x[1..x.len() - 1], &weights[1..x.len() - 1]).ok()?;
    let margins = axes.iter().map(|axis| (axis.pad_before, axis.pad_after));
    let pads: Vec<_> = [(0, 0)].into_iter().chain(margins).chain([(0, 0)]).collect();
    let mut inputs = patch.take_all(&node.inputs)?;
    if pads.iter().any(|&pad| pad != (0, 0)) {
        inputs[0] = patch.push(Op::Pad { pads, value: 0.0.into() }, inputs[0])?;
    }
    let window = Window { padding: Padding::Explicit(vec![(0, 0); axes.len()]), ..window };
    patch.push_like(node, Op::Conv { window, groups, input_zero_point }, &inputs)
}

/// A composite op, such as hard-swish or depth-to-space, as the simpler ops that define it.
pub fn expand(patch: &mut Patch, node: &Node, _: usize) -> Option<Value> {
    let inputs = patch.take_all(&node.inputs).filter(|_| node.op.is_composite())?;
    patch.builder.push_expansion(&node.op, &inputs, patch.graph.declared_elem(node).as_ref()).ok()?.pop()
}
