//! Leaves the transform of weights for Winograd's algorithm to the time when the model is loaded.
//!
//! The transform makes 16 or 36 planes of weights out of 9 taps, which a download should not pay for. Each element of a new
//! plane is a weighted sum of the same element in the old ones. That holds in any packing that treats all planes alike,
//! so the old planes are packed as if they were the first new ones, and a kernel turns them into the new ones in place.

use planish_ir::{DType, Tensor};
use planish_kernel::{Builder, Call, Cpu, Elem, Kernel, Region, Space, Value};

use super::Constants;
use crate::BufferId;

/// How the filter in a buffer was made.
#[derive(Clone, Debug)]
pub(crate) struct Transformed {
    pub buffer: BufferId,
    /// `[outputs, taps, inputs]`.
    pub source: Tensor,
    /// For each new plane, the factor of each tap. They have the new filter's type.
    pub factors: Tensor,
}

impl Transformed {
    fn taps(&self) -> usize {
        self.source.dims()[1]
    }

    /// `[taps * outputs, inputs]`, in the new filter's type.
    fn planes_of_taps(&self) -> Tensor {
        let (weights, outputs, inputs) = (self.source.to_f64(), self.source.dims()[0], self.source.dims()[2]);
        let plane = |tap: usize| weights.chunks(inputs).skip(tap).step_by(self.taps()).flatten();
        let (planes, dims) = ((0..self.taps()).flat_map(plane), [self.taps() * outputs, inputs]);
        match self.factors.dtype() {
            DType::F32 => Tensor::new(dims, planes.map(|&weight| weight as f32).collect()),
            _ => Tensor::new(dims, planes.map(|&weight| weight as i16).collect()),
        }
    }
}

/// Takes the transformed filters out of `constants`, and gives the calls that make them again.
pub(super) fn defer_transforms(constants: &mut Constants, kernels: &mut Vec<Kernel>) -> Vec<Call> {
    let (plan, mut calls) = (constants.plan, Vec::new());
    for transformed @ Transformed { buffer, factors, .. } in &plan.transformed {
        let copies = constants.placed.iter().filter(|((id, _), _)| id == buffer);
        let mut copies: Vec<_> = copies.filter_map(|(&(_, packing), &place)| Some((place, packing?))).collect();
        copies.sort_by_key(|&(place, _)| place);
        for ((start, bytes), packing) in copies {
            let mut taps = Vec::new();
            packing.pack(&transformed.planes_of_taps(), None, None, &mut taps);
            let (count, is_float) = (transformed.taps(), factors.dtype().is_float());
            let kernel = transform(plan.cpu, is_float, count, taps.len() / count, factors.len() / count);
            taps.resize(bytes, 0);
            constants.bytes[start..][..bytes].copy_from_slice(&taps);

            let word = |factor: f64| match factors.dtype() {
                DType::F32 => (factor as f32).to_le_bytes(),
                _ => (factor as i32).to_le_bytes(),
            };
            let table = constants.place(*buffer, None, |out| out.extend(factors.to_f64().into_iter().flat_map(word)));
            let args = [(start, bytes), table].map(|(offset, bytes)| Region { space: Space::Constants, offset, bytes });
            calls.push(Call::setup(super::late_packing::index_of(kernel, kernels), args.into()));
        }
    }
    calls
}

/// Its parameters are the planes and the factors.
fn transform(cpu: Cpu, is_float: bool, tap_count: usize, plane_bytes: usize, planes: usize) -> Kernel {
    let (elem, factor_elem) = if is_float { (Elem::F32, Elem::F32) } else { (Elem::I16, Elem::I32) };
    let mut b = Builder::new(cpu);
    let (weights, factors, vector_bytes) = (b.param(0), b.param(1), b.lanes() * elem.bytes());
    b.walk(plane_bytes / vector_bytes, &[(weights, vector_bytes as i64)], |b, at| {
        let taps: Vec<Value> = (0..tap_count).map(|tap| b.load_vector(elem, at[0] + tap * plane_bytes)).collect();
        b.walk(planes, &[(at[0], plane_bytes as i64), (factors, 4 * tap_count as i64)], |b, at| {
            let mut sum = b.zero(elem.vector_type());
            for (index, &tap) in taps.iter().enumerate() {
                let factor = b.broadcast(factor_elem, at[1] + 4 * index);
                // Not fused, so that every host makes the same weights.
                let product = b.mul(factor, tap);
                sum = b.add(sum, product);
            }
            b.store(elem, at[0], sum, b.lanes());
        });
    });
    b.finish("transform the weights")
}
