//! The least that each step of a plan must multiply and move: the two sides of the *roofline model*.
//!
//! A step can end no sooner than its products take at the CPU's peak rate, nor sooner than its bytes take to arrive. What
//! a kernel wastes is left out of both counts, so that it shows as the distance from that limit: idle lanes, padded or
//! widened weights, values that are read twice, and borders.

use std::collections::HashSet;
use std::ops::AddAssign;

use planish_ir::{DType, Tensor};

use crate::{Anchor, Extent, Home, INPUT, OUTPUT, Plan, Step, WEIGHTS, typical_count};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Demand {
    /// Multiply-accumulates. With Winograd's algorithm they are fewer than the source model's.
    pub products: u64,
    /// The first step of a layer has all of its weights.
    pub weight_bytes: u64,
    /// What it reads and writes besides.
    pub tensor_bytes: u64,
}

impl AddAssign for Demand {
    fn add_assign(&mut self, other: Self) {
        self.products += other.products;
        self.weight_bytes += other.weight_bytes;
        self.tensor_bytes += other.tensor_bytes;
    }
}

impl Demand {
    /// One for each step. Open sizes count as typical ones.
    pub fn of_steps(plan: &Plan) -> Vec<Demand> {
        let mut counted = HashSet::new();
        let demand = |step: &Step| {
            let mut demand = Demand { products: products(step), ..Demand::default() };
            if let Anchor::Border(_) = step.spec.anchor {
                return demand;
            }
            for (arg, view) in step.args.iter().enumerate() {
                match weight_bytes(&plan.buffer(view.buffer).home) {
                    None => demand.tensor_bytes += tensor_bytes(plan, step, arg) as u64,
                    // A lookup reads few rows of the weights.
                    Some(_) if arg != WEIGHTS => {}
                    Some(bytes) if counted.insert((step.name.clone(), view.buffer)) => {
                        demand.weight_bytes += bytes as u64
                    }
                    Some(_) => {}
                }
            }
            demand
        };
        plan.steps.iter().map(demand).collect()
    }
}

fn products(step: &Step) -> u64 {
    match &step.spec.anchor {
        Anchor::Contraction(own) => step.macs.min((typical_count(&step.spec.dims) * own.typical_length()) as u64),
        _ => step.macs,
    }
}

/// `None` for a buffer that holds no layer's weights.
fn weight_bytes(home: &Home) -> Option<usize> {
    let packed = |tensor: &Tensor| if tensor.dtype() == DType::I4 { tensor.len() / 2 } else { tensor.bytes().len() };
    match home {
        Home::Weights { filter, scales, .. } | Home::Panels { filter, scales, .. } => {
            Some(packed(filter) + scales.as_ref().map_or(0, packed))
        }
        Home::Blocks { weights, panels } => {
            Some(weights.steps.len() * panels.bits / 8 + weights.scales.len() * panels.scale.bytes())
        }
        _ => None,
    }
}

/// The bytes of an argument that a step touches, each counted once.
fn tensor_bytes(plan: &Plan, step: &Step, arg: usize) -> usize {
    let (dims, access) = (&step.spec.dims, &step.spec.args[arg]);
    let axes = || dims.iter().map(Extent::typical).zip(access.strides.iter().copied());
    let places: usize = axes().filter(|&(_, stride)| stride != 0).map(|(count, _)| count).product();
    let whole_buffer = plan.buffer(step.args[arg].buffer).bytes;
    let elements = match (&step.spec.anchor, arg) {
        (Anchor::WinogradInput(_), OUTPUT) | (Anchor::WinogradOutput(_), INPUT) => return whole_buffer,
        (Anchor::Contraction(own), INPUT) => {
            // Where windows overlap, they hold fewer elements than they read.
            let reach = |(count, stride): (usize, isize)| count.saturating_sub(1) * stride.unsigned_abs();
            let span: usize = axes().chain(own.taps.iter().copied()).map(reach).sum();
            (places * own.typical_length()).min(span + own.depth.typical())
        }
        (Anchor::Contraction(own), WEIGHTS) => places * own.typical_length(),
        (Anchor::BlockProduct(own), INPUT) => return places * own.input.depth * own.input.elem.bytes(),
        (Anchor::Window { axes, .. }, INPUT) => {
            let pixels: usize = axes.iter().map(|axis| axis.input.typical()).product();
            dims[0].typical() * pixels * dims[dims.len() - 1].typical()
        }
        _ => places,
    };
    elements * access.storage.elem.bytes()
}
