//! The step of each group that computes something.

use planish_ir::{Node, Op, ReduceOp};
use planish_kernel::Goal;

use super::formula::FormulaWriter;
use super::{StepBuilder, StepWriter, is_block_product};
use crate::plan::fuse::FusedGroup;
use crate::plan::layer::{KernelKind, WeightedOp, window_axes};
use crate::plan::layout::LayoutConstraint;
use crate::plan::sharing::identity;
use crate::plan::strided_view::StridedView;
use crate::*;

impl<'g> StepWriter<'g> {
    pub(super) fn compute(&mut self, group: &FusedGroup<'g>) {
        if let Some(node @ &Node { op: Op::Attention { scale }, .. }) = group.anchor {
            return self.attention(group, node, scale.0);
        }
        let result = group.root().result();
        let mut step = StepBuilder::writing(&self.destination(result));
        let Some(node) = group.anchor else {
            let formula = FormulaWriter::new(self, group, &mut step).finish(result);
            return self.emit(step, Anchor::Elementwise, formula, 0);
        };
        let mut layer = WeightedOp::of(self.graph, node, self.plan.cpu, self.compact_layers);
        let is_shared = |filter| self.shared_filters.contains(&identity(filter));
        let correction =
            layer.as_mut().filter(|layer| layer.filter.is_some_and(is_shared)).and_then(WeightedOp::loosen_bias);
        let mut loose_bias = layer.as_ref().filter(|layer| layer.bias.is_none()).and(node.inputs.get(2).copied());
        let mut anchor = match &layer {
            Some(layer) => Some(self.layer(node, layer, &mut step)),
            None if is_block_product(node) => {
                let (anchor, bias) = self.block_product(node, &mut step);
                loose_bias = bias;
                Some(anchor)
            }
            None if matches!(node.op, Op::Gather { .. } | Op::Resample { .. }) => Some(self.gather(node, &mut step)),
            None => self.weightless(node, &mut step),
        };
        let formula = FormulaWriter::new(self, group, &mut step)
            .with_anchor(node.result(), loose_bias, correction)
            .finish(result);
        if let Op::Reduce { op, axes, keep_dims } = &node.op {
            anchor = Some(self.reduction(group, node, (*op, axes, *keep_dims), &mut step));
        }
        if let Some(WeightedOp { kind: KernelKind::Contraction(_), groups: groups @ 2.., .. }) = layer {
            step.put_groups_first(groups);
        }
        let mut anchor = anchor.expect("every anchor op is handled above");
        if self.plan.cpu.target().goal == Goal::Memory && self.graph.is_node_static(node) {
            self.shape_window(&mut step, &mut anchor);
        }
        let macs = match (&anchor, self.graph.is_node_static(node)) {
            (Anchor::Contraction(contraction), false) => {
                (typical_count(&step.dims) * contraction.typical_length()) as u64
            }
            (Anchor::BlockProduct(product), false) => (typical_count(&step.dims) * product.input.depth) as u64,
            (Anchor::Window { op: WindowOp::Depthwise { .. }, axes, .. }, false) => {
                (typical_count(&step.dims) * axes.iter().map(|axis| axis.kernel).product::<usize>()) as u64
            }
            _ => self.graph.macs(node),
        };
        self.emit(step, anchor, formula, macs);
    }

    /// Pools, norms and softmax. A reduction gives `None`: it has no argument of its own, and comes after its formula.
    fn weightless(&mut self, node: &Node, step: &mut StepBuilder) -> Option<Anchor> {
        if matches!(node.op, Op::Reduce { .. }) {
            return None;
        }
        let (input, dtype) = (self.require(node.inputs[0], &LayoutConstraint::default()), self.dtype(node.inputs[0]));
        step.read(&input);
        let graph = self.graph;
        let pool = |op, window, kernel| Anchor::Window {
            op,
            axes: window_axes(graph, window, node.inputs[0], kernel),
            dtype,
            ring: None,
        };
        match &node.op {
            Op::MaxPool { kernel, window } => Some(pool(WindowOp::Max, window, kernel)),
            Op::AvgPool { kernel, window } => Some(pool(WindowOp::Average, window, kernel)),
            &Op::LayerNorm { epsilon } => Some(Anchor::Norm { centres: true, epsilon }),
            &Op::RmsNorm { epsilon } => Some(Anchor::Norm { centres: false, epsilon }),
            Op::Softmax { beta } => Some(Anchor::Softmax { beta: beta.0.to_bits() }),
            Op::IntegerSoftmax { rounding } => {
                step.read_whole(&self.place_of(node.inputs[1]));
                Some(Anchor::IntegerSoftmax { rounding: *rounding, dtype })
            }
            _ => None,
        }
    }

    /// Extends a step over the result's axes with the reduced ones, and reads the source over both.
    fn reduction(
        &mut self,
        group: &FusedGroup<'g>,
        node: &Node,
        (op, axes, keep_dims): (ReduceOp, &[usize], bool),
        step: &mut StepBuilder,
    ) -> Anchor {
        let dims = self.dims(node.inputs[0]);
        let kept: Vec<usize> = (0..dims.len()).filter(|axis| !axes.contains(axis)).collect();
        let of_result = std::mem::replace(&mut step.dims, dims.clone()).len();
        let result_args = step.args.len();
        let source = FormulaWriter::new(self, group, step).finish(node.inputs[0]);
        step.dims = kept.iter().chain(axes).map(|&axis| dims[axis].clone()).collect();
        for (index, (_, Access { strides, .. })) in step.args.iter_mut().enumerate() {
            *strides = if index >= result_args {
                kept.iter().chain(axes).map(|&axis| strides[axis]).collect()
            } else {
                let outer = (0..of_result).filter(|axis| !keep_dims || kept.contains(axis)).map(|axis| strides[axis]);
                outer.chain(axes.iter().map(|_| 0)).collect()
            };
        }
        Anchor::Reduce { op, rank: axes.len(), source }
    }

    fn layer(&mut self, node: &Node, layer: &WeightedOp, step: &mut StepBuilder) -> Anchor {
        let WeightedOp { dtype, zero_point, .. } = *layer;
        let scheme = match layer.kind {
            KernelKind::Contraction(scheme) => scheme,
            KernelKind::Convolution => return self.convolution(node, layer, step),
            KernelKind::Depthwise(sum) => {
                let input = if layer.needs_constraint() {
                    // Channels are loaded four to a lane.
                    let slack = layer.groups.next_multiple_of(4) - layer.groups;
                    let input = self.require(node.inputs[0], &layer.constraint());
                    self.with_slack(input, slack, layer)
                } else {
                    self.require(node.inputs[0], &LayoutConstraint::default())
                };
                step.read(&input);
                self.weights(node, layer, step);
                let op = WindowOp::Depthwise { zero_point, sum };
                return Anchor::Window { op, axes: layer.axes.clone(), dtype, ring: None };
            }
        };
        let input = self.require(node.inputs[0], &layer.constraint());
        // The weights know the depth best. The input's may be open, and only guarded to be the same.
        let (weights, is_matmul) = (self.dims(node.inputs[1]), matches!(node.op, Op::MatMul { .. }));
        let channels = weights[weights.len() - 1 - usize::from(is_matmul)].clone();
        let (mut taps, mut depth) = (Vec::new(), channels.clone());
        // Taps that follow each other in memory make one longer run, which wastes fewer lanes of a thin input.
        for (axis, &stride) in layer.axes.iter().zip(&input.strides[1..]).rev() {
            match (axis.kernel, stride * axis.dilation as isize) {
                (1, _) => {}
                (count, stride) if taps.is_empty() && depth == stride.into() => depth = depth * count,
                tap => taps.insert(0, tap),
            }
        }
        let slack = depth.most().next_multiple_of(scheme.microkernel().granule()) - depth.most();
        let input = self.with_slack(input, slack, layer);
        let mut access = input.access(step.dims.len());
        access.strides[step.dims.len() - 1] = 0;
        for (index, axis) in layer.axes.iter().enumerate() {
            access.strides[index + 1] = input.strides[index + 1] * axis.stride as isize;
        }
        let corner = [Size::ZERO].into_iter().chain(layer.axes.iter().map(|axis| &axis.pad_before * -1));
        let corner = input.window(corner, Vec::new());
        step.push(corner.view, corner.access_along(access.strides));
        if layer.groups > 1 {
            // The stride from group to group waits in the channel axis for `put_groups_first`.
            step.args[INPUT].1.strides[step.dims.len() - 1] = channels.most() as isize;
        }
        let weights = self.weights(node, layer, step);
        let blocks = layer.scales.map_or(1, |scales| scales.dims()[1]);
        Anchor::Contraction(Contraction {
            scheme,
            taps,
            depth,
            blocks,
            dtype,
            zero_point: zero_point - layer.loose_zero,
            weights,
            tile: Tile::default(),
            is_compact: false,
        })
    }

    /// The same tensor where `elements` more may be read after its end. The caller's buffers allow none.
    fn with_slack(&mut self, mut input: StridedView, elements: usize, layer: &WeightedOp) -> StridedView {
        if elements > 0 {
            if !self.plan.is_in_arena(input.view.buffer) {
                input = self.copy_to_arena(&input, layer.dtype, &layer.constraint());
            }
            let with_halo = input.halo.iter().flat_map(|halo| &halo.pads).zip(&input.strides);
            let beyond = with_halo.map(|(&(_, after), &stride)| after * stride as usize).sum::<usize>() + elements;
            let bytes = &mut self.plan.buffers[input.view.buffer.0].bytes;
            *bytes = (input.end() + beyond * input.storage.elem.bytes()).max(*bytes);
        }
        input
    }

    /// Adds the [`WEIGHTS`] argument. In a grouped layer, its last stride goes from group to group.
    fn weights(&mut self, node: &Node, layer: &WeightedOp, step: &mut StepBuilder) -> Weights {
        let (value, rank) = (node.inputs[1], step.dims.len());
        let (dims, dtype) = (self.dims(value), self.dtype(value));
        let mut strides = vec![0; rank];
        if let Some(ref home @ Home::Weights { ref filter, .. }) = layer.packed(self.plan.cpu) {
            let buffer = self.plan.add_buffer(home.clone(), 0);
            strides[rank - 1] = (layer.groups > 1).into();
            step.push(View { buffer, offset: 0 }, Access::new(filter.dtype(), strides));
            return Weights::Packed;
        }
        if matches!(node.op, Op::MatMul { .. }) {
            let matrix = self.require(value, &LayoutConstraint::stored_as(dtype.into()));
            let mut access = matrix.access(rank);
            let depth_stride = std::mem::take(&mut access.strides[rank - 2]);
            step.push(matrix.view, access);
            return Weights::Strided(depth_stride);
        }
        // A filter that is computed at run time is copied with its output channels last.
        let channels_last = self.place_of(value).transposed(&(1..dims.len()).chain([0]).collect::<Vec<_>>());
        let matrix = self.copy_to_arena(&channels_last, dtype, &LayoutConstraint::default());
        strides[rank - 1] = if layer.groups > 1 { (dims[0].most() / layer.groups) as isize } else { 1 };
        step.push(matrix.view, matrix.access_along(strides));
        Weights::Strided(matrix.strides[dims.len() - 2])
    }
}

impl StepBuilder {
    /// Splits the channels of a grouped convolution into an outermost axis of groups, and the channels of each.
    fn put_groups_first(&mut self, groups: usize) {
        let last = self.dims.len() - 1;
        let channels = self.dims[last].most() / groups;
        self.dims[last] = channels.into();
        for (index, (_, Access { strides, .. })) in self.args.iter_mut().enumerate() {
            let group_stride = match index {
                INPUT => std::mem::take(&mut strides[last]),
                WEIGHTS => std::mem::replace(&mut strides[last], 1),
                _ => strides[last] * channels as isize,
            };
            strides.insert(0, group_stride);
        }
        self.dims.insert(0, groups.into());
    }
}
