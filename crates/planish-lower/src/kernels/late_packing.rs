//! Leaves the packing of integer weights to the time when the model is loaded.
//!
//! Each kind of dot product wants its own panels, with its own corrections in their biases. Stored as the model has them,
//! the weights are the same bytes in every variant, so that one file serves them all.

use planish_ir::Tensor;
use planish_kernel::{Call, Kernel, Region, Space};

use super::{Constants, Packing};
use crate::{Home, Storage};

/// Turns the panels of integer layers in `constants` into zeros, and gives the calls that fill them again.
pub(super) fn defer_packing(constants: &mut Constants, kernels: &mut Vec<Kernel>) -> Vec<Call> {
    let (plan, mut calls) = (constants.plan, Vec::new());
    if !plan.cpu.target().unpacks_weights {
        return calls;
    }
    let mut placed: Vec<_> = constants.placed.iter().map(|(&key, &place)| (place, key)).collect();
    placed.sort_by_key(|&(place, _)| place);
    for ((offset, bytes), (buffer, packing)) in placed {
        let (filter, bias, panels) = match (&plan.buffer(buffer).home, packing) {
            (Home::Weights { filter, bias, .. }, Some(Packing::Panels(panels))) => (filter, bias, panels),
            (Home::Panels { filter, bias, panels, .. }, _) => (filter, bias, *panels),
            _ => continue,
        };
        if !panels.are_plain_integers() {
            continue;
        }
        // Of a filter for Winograd's algorithm, the planes of its taps are packed. A later call transforms them.
        let untransformed = plan.transformed.iter().find(|known| known.buffer == buffer).map(|known| &known.source);
        let source = untransformed.unwrap_or(filter);
        let mut layout = panels.dense_filter(Storage::from(source.dtype()).elem, filter.dims()[0]);
        if untransformed.is_some() {
            let (inputs, channel_stride) = (layout.channel_stride, source.len() / source.dims()[0]);
            (layout.groups, layout.group_stride, layout.channel_stride) =
                (channel_stride / inputs, inputs, channel_stride);
        }
        let bias = bias.as_ref().map_or_else(|| vec![0.0; filter.dims()[0]], Tensor::to_f64);
        let bias = Tensor::vector(bias.into_iter().map(|bias| bias as i32).collect());

        constants.bytes[offset..][..bytes].fill(0);
        let args =
            vec![Region { space: Space::Constants, offset, bytes }, constants.append(source), constants.append(&bias)];
        let kernel = panels.packing_kernel(plan.cpu, &layout);
        calls.push(Call::setup(index_of(kernel, kernels), args));
    }
    calls
}

/// Where `kernel` is among `kernels`, to which it is added if it is new.
pub(super) fn index_of(kernel: Kernel, kernels: &mut Vec<Kernel>) -> usize {
    kernels.iter().position(|known| *known == kernel).unwrap_or_else(|| {
        kernels.push(kernel);
        kernels.len() - 1
    })
}

impl Constants<'_> {
    fn append(&mut self, tensor: &Tensor) -> Region {
        let offset = self.bytes.len().next_multiple_of(self.plan.cpu.target().alignment);
        self.bytes.resize(offset, 0);
        self.bytes.extend_from_slice(tensor.bytes());
        Region { space: Space::Constants, offset, bytes: tensor.bytes().len() }
    }
}
