//! The steps of layers that slide a window, where memory is scarce.
//!
//! All get the form `[images, rows, columns, channels]`, so that one schedule and one routine serve them. A sequence
//! becomes a single column, whose rows can take turns with those of its neighbours. So do the rows of a dense layer.

use planish_ir::{DType, Node, OpenWindowAxis, Size};

use super::{StepBuilder, StepWriter};
use crate::plan::layer::WeightedOp;
use crate::plan::layout::LayoutConstraint;
use crate::*;

impl StepWriter<'_> {
    /// A dense layer has no axes yet.
    pub(super) fn convolution(&mut self, node: &Node, layer: &WeightedOp, step: &mut StepBuilder) -> Anchor {
        let (rank, filter) = (step.dims.len(), layer.filter.expect("only a constant filter makes a convolution"));
        let input = self.require(node.inputs[0], &LayoutConstraint::default());
        step.read(&input);
        step.args[INPUT].1.strides[rank - 1] = 0;
        let weights = self.constant(filter);
        step.read_whole(&weights);
        step.args[WEIGHTS].1.strides[rank - 1] = (filter.len() / filter.dims()[0]) as isize;
        let (zero_point, groups, depth) = (layer.zero_point, layer.groups, filter.dims()[filter.dims().len() - 1]);
        let op = WindowOp::Convolution(Convolution { zero_point, groups, depth, patches: None });
        Anchor::Window { op, axes: layer.axes.clone(), dtype: layer.dtype, ring: None }
    }

    /// Gives a window of fixed sizes at least two axes, and a convolution the room for its patches.
    pub(super) fn shape_window(&mut self, step: &mut StepBuilder, anchor: &mut Anchor) {
        let Anchor::Window { op, axes, dtype, .. } = anchor else { return };
        let channels = step.dims.len() - 1;
        // For each axis before the channels: the old one that it is, and its window.
        let (mut batch, mut spatial): (_, Vec<_>) = (Some(0), (1..).map(Some).zip(axes.iter().cloned()).collect());
        if axes.is_empty() {
            let mut rows = (0..channels).filter(|&axis| !step.dims[axis].is(1)).collect::<Vec<_>>();
            batch = (rows.len() > 2).then(|| rows.remove(0));
            spatial = rows.into_iter().map(|axis| (Some(axis), unit_axis(&step.dims[axis]))).collect();
        }
        spatial.retain(|(_, window)| {
            !(window.input.is(1) && window.output.is(1) && window.kernel == 1 && window.pad_before.is(0))
        });
        spatial.resize(spatial.len().max(2), (None, unit_axis(&Size::ONE)));
        let sources: Vec<_> =
            [batch].into_iter().chain(spatial.iter().map(|axis| axis.0)).chain([Some(channels)]).collect();
        step.dims = sources.iter().map(|source| source.map_or(Size::ONE, |axis| step.dims[axis].clone())).collect();
        for (_, Access { strides, .. }) in &mut step.args {
            *strides = sources.iter().map(|source| source.map_or(0, |axis| strides[axis])).collect();
        }
        *axes = spatial.into_iter().map(|(_, window)| window).collect();
        if let WindowOp::Convolution(convolution) = op {
            convolution.patches = self.patches(step, axes, *dtype, convolution.depth);
        }
    }

    /// Adds the argument for [`Convolution::patches`], unless a patch is one pixel of whole granules.
    fn patches(
        &mut self,
        step: &mut StepBuilder,
        axes: &[OpenWindowAxis],
        dtype: DType,
        depth: usize,
    ) -> Option<usize> {
        let core = self.plan.cpu.target().core;
        let bytes = axes.iter().map(|axis| axis.kernel).product::<usize>() * depth * dtype.size();
        let padded = bytes.next_multiple_of(core.granule(Storage::from(dtype).elem));
        let is_one_pixel = axes.iter().all(|axis| axis.kernel == 1 && axis.pad_before.is(0) && axis.pad_after.is(0));
        if is_one_pixel && padded == bytes {
            return None;
        }
        let pixels = core.tile_pixels().min(axes.iter().map(|axis| axis.output.most()).product());
        let buffer = self.plan.add_buffer(Home::Arena { offset: 0 }, pixels * padded);
        Some(step.push(View { buffer, offset: 0 }, Access::new(dtype, vec![0; step.dims.len()])))
    }
}

/// An axis along which each output reads the input at its own index.
fn unit_axis(size: &Size) -> OpenWindowAxis {
    let (input, output, pad_before, pad_after) = (size.clone(), size.clone(), Size::ZERO, Size::ZERO);
    OpenWindowAxis { input, kernel: 1, stride: 1, dilation: 1, pad_before, pad_after, output }
}
