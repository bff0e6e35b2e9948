//! Ops that only rearrange elements. They become views where they can, and copies where they cannot.

use planish_ir::{Node, Op, Size, Span, Value};

use super::StepWriter;
use crate::plan::layout::{LayoutConstraint, LayoutPreference, concat_starts};
use crate::plan::strided_view::StridedView;
use crate::{Error, Extent};

impl StepWriter<'_> {
    pub(super) fn movement(&mut self, node: &Node) -> Result<(), Error> {
        match &node.op {
            Op::Sizes { sizes } => self.sizes(node, sizes),
            Op::Iota { .. } => self.iota(node),
            op if let Some(symbol) = op.defined_symbol() => self.data_size(node, symbol),
            _ => return self.rearrange(node),
        }
        Ok(())
    }

    fn rearrange(&mut self, node: &Node) -> Result<(), Error> {
        let (input, result) = (node.inputs[0], node.result());
        let dtype = self.dtype(result);
        match &node.op {
            Op::Reshape { .. } => self.places[result.index()] = vec![self.reshape(input, result)],
            Op::Transpose { perm } => self.places[result.index()] = vec![self.place_of(input).transposed(perm)],
            Op::Pad { pads, value } => {
                let whole = self.destination(result);
                self.fill_border(&whole, pads, value.0.into(), dtype);
                self.deliver(input, &whole.inside(pads, self.dims(input)));
            }
            Op::Concat { axis } => {
                let whole = self.destination(result);
                for (&part, start) in node.inputs.iter().zip(concat_starts(self.graph, &node.inputs, *axis)) {
                    self.deliver(part, &whole.window(start, self.dims(part)));
                }
            }
            Op::Slice { spans } => self.places[result.index()] = vec![self.slice(node, spans)],
            Op::Broadcast { .. } => {
                let (from, dims) = (self.place_of(input), self.dims(result));
                let strides = from.access(dims.len()).strides;
                self.places[result.index()] = vec![StridedView { dims, strides, halo: None, ..from }];
            }
            Op::Scatter { combine } => self.scatter(node, *combine),
            Op::Cumulative { .. } => self.cumulative(node),
            Op::TopK { .. } | Op::NonMaxSuppression { .. } => self.ranking(node),
            Op::Require { failure } => self.fail_unless(node, *failure),
            Op::Opaque { name, .. } => return Err(Error::Custom { node: node.name.to_string(), op: name.clone() }),
            op => {
                let reason = "it should have been expanded into simpler ops";
                return Err(Error::Unsupported { node: node.name.to_string(), op: op.name(), reason });
            }
        }
        Ok(())
    }

    fn reshape(&mut self, input: Value, result: Value) -> StridedView {
        let (from, dims, dtype) = (self.place_of(input), self.dims(result), self.dtype(result));
        if let Some(view) = from.reshaped(&dims) {
            return view;
        }
        // A copy that only joins axes, as that of an upsampling does, can go straight into a concat or a halo.
        let has_set_place = match &self.preferences[result.index()] {
            LayoutPreference::Within { .. } => true,
            LayoutPreference::Require(constraint) => constraint.halo.is_some(),
            _ => false,
        };
        if has_set_place && splits_axes(&from, &dims) {
            let to = self.destination(result);
            if let Some(split) = to.reshaped(&from.dims) {
                self.copy(&from, &split, dtype);
                return to;
            }
        }
        let storage = match &self.preferences[result.index()] {
            LayoutPreference::Require(constraint) => constraint.storage,
            _ => None,
        };
        let constraint = LayoutConstraint { storage, halo: None };
        let copy_takes = |dims: &[Size], other: &[Size]| {
            StridedView::dense(from.view.buffer, storage.unwrap_or(dtype.into()), dims.to_vec())
                .reshaped(other)
                .is_some()
        };
        if copy_takes(&from.dims, &dims) {
            return self.copy_to_arena(&from, dtype, &constraint).reshaped(&dims).expect("it was just tried");
        }
        // An open inner axis is joined or split, so its rows must first be moved up against each other.
        let flat = from.flattened().unwrap_or_else(|| {
            let flat = self.allocate(vec![from.dims.iter().product()], dtype, &constraint);
            self.pack(&from, &flat, dtype);
            flat
        });
        self.unpack(&flat, result)
    }

    /// A view, but for a copy along each axis that runs backwards: kernels need no negative stride.
    fn slice(&mut self, node: &Node, spans: &[Span]) -> StridedView {
        let (from, dims) = (self.place_of(node.inputs[0]), self.dims(node.result()));
        if dims.contains(&Size::ZERO) {
            return from.window([], dims);
        }
        let steps: Vec<_> = spans
            .iter()
            .zip(&dims)
            .map(|(span, count)| if count.most() > 1 { span.step as isize } else { 1 })
            .collect();
        let sizes = &self.graph.ty(node.inputs[0]).shape;
        let lowest = |axis: usize| spans[axis].resolve_on(&sizes[axis]).0 + (&dims[axis] - 1) * steps[axis].min(0);
        let mut view = from.window((0..dims.len()).map(lowest), dims.clone());
        view.strides.iter_mut().zip(&steps).for_each(|(stride, step)| *stride *= step.abs());
        for axis in (0..dims.len()).filter(|&axis| steps[axis] < 0) {
            view = self.reverse(&view, axis, self.dtype(node.result()));
        }
        view
    }
}

/// Whether the axes of `view` are pieces of those of `dims`, so that gaps between the latter do no harm.
fn splits_axes(view: &StridedView, dims: &[Size]) -> bool {
    let padded = dims.iter().map(|dim| dim + 1).collect();
    let with_gaps = StridedView { dims: dims.to_vec(), ..StridedView::dense(view.view.buffer, view.storage, padded) };
    with_gaps.reshaped(&view.dims).is_some()
}
