//! Reads a convolution, a dense layer or a matrix product, and picks the kind of kernel for it.

use std::collections::BTreeSet;

use planish_ir::{DType, Dynamic, Graph, MIN_NARROW_WEIGHTS, Node, Op, OpenWindowAxis, Tensor, Value, Window};
use planish_kernel::{Cpu, Elem, Goal};

use crate::cost::Product;
use crate::kernels::quad_storage;
use crate::plan::layout::LayoutConstraint;
use crate::plan::steps::is_block_product;
use crate::plan::strided_view::Halo;
use crate::schemes::{Headroom, IntegerLayer};
use crate::{DepthwiseSum, Extent, Home, Scheme, Storage, Winograd, dims_of};

/// Every whole number up to this is an f32.
const EXACT_IN_F32: f64 = (1 << 24) as f64;

pub(crate) struct WeightedOp<'g> {
    pub kind: KernelKind,
    /// Empty unless it is a convolution.
    pub axes: Vec<OpenWindowAxis>,
    pub groups: usize,
    is_open: bool,
    /// Of the input.
    pub dtype: DType,
    pub zero_point: i32,
    /// The part of the zero point that the formula makes up for, and not the packed bias.
    pub loose_zero: i32,
    /// The weights, if they are constant, with output channels first.
    pub filter: Option<&'g Tensor>,
    /// The bias, if it is to be packed with the filter. Any other is added by the step's formula.
    pub bias: Option<&'g Tensor>,
    /// `[O, blocks]`, if it is a scaled layer.
    pub scales: Option<&'g Tensor>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum KernelKind {
    Contraction(Scheme),
    Convolution,
    Depthwise(DepthwiseSum),
}

pub(crate) fn window_axes(graph: &Graph, window: &Window, input: Value, kernel: &[usize]) -> Vec<OpenWindowAxis> {
    let spatial = &graph.ty(input).shape[1..=kernel.len()];
    window.open_axes(spatial, kernel).expect("the graph's verifier has checked the window")
}

impl<'g> WeightedOp<'g> {
    /// A layer that is among `compact_layers` takes no kernel whose speed comes from larger weights.
    pub fn of(graph: &'g Graph, node: &Node, cpu: Cpu, compact_layers: &BTreeSet<String>) -> Option<WeightedOp<'g>> {
        let (window, groups, zero_point) = match &node.op {
            Op::Conv { window, groups, input_zero_point } => (Some(window), *groups, *input_zero_point),
            Op::Dense { input_zero_point } | Op::MatMul { input_zero_point } => (None, 1, *input_zero_point),
            Op::ScaledConv { window, dynamic: false } => (Some(window), 1, 0),
            Op::ScaledDense { dynamic: Dynamic::Off } if !is_block_product(node) => (None, 1, 0),
            _ => return None,
        };
        let w: Vec<usize> = dims_of(graph, node.inputs[1]).iter().map(Extent::most).collect();
        let axes =
            window.map_or_else(Vec::new, |window| window_axes(graph, window, node.inputs[0], &w[1..w.len() - 1]));
        let dtype = graph.ty(node.inputs[0]).dtype;
        let is_matmul = matches!(node.op, Op::MatMul { .. });
        let stored = graph.constant(node.inputs[1]).or_else(|| graph.stored_halves(node.inputs[1]));
        let filter = stored.filter(|filter| !is_matmul && !filter.is_empty());
        let mut bias = filter.and(node.inputs.get(2)).and_then(|&bias| graph.constant(bias));
        let scales = node.inputs.get(3).and_then(|&scales| graph.constant(scales));
        let is_depthwise = groups > 1 && groups == w[0] && w[w.len() - 1] == 1;
        let is_compact = compact_layers.contains(&*node.name);
        let is_open = !graph.is_node_static(node);
        let kind = match filter {
            Some(steps) if let Some(scales) = scales => {
                KernelKind::Contraction(Scheme::scaled(steps.dtype(), w[w.len() - 1] / scales.dims()[1]))
            }
            Some(_) if cpu.target().goal == Goal::Memory && !(is_depthwise || is_open || is_tied(graph, node)) => {
                bias = None;
                KernelKind::Convolution
            }
            Some(filter) if filter.dtype() == DType::F32 && !is_depthwise => {
                KernelKind::Contraction(Scheme::for_floats(cpu, &w, groups))
            }
            Some(filter) if is_depthwise => {
                let is_exact = |bias| dtype.is_float() || largest_sum(filter, bias, dtype, zero_point) <= EXACT_IN_F32;
                let sum = match quad_storage(cpu, dtype, &axes[axes.len() - 1]) {
                    Some(storage) if filter.dtype() == DType::I8 && !is_compact => DepthwiseSum::Quads(storage),
                    _ if dtype.is_float() || (cpu.target().goal == Goal::Speed && is_exact(None)) => {
                        DepthwiseSum::Floats
                    }
                    _ => DepthwiseSum::Integers,
                };
                bias = bias.filter(|_| sum != DepthwiseSum::Floats || is_exact(bias));
                KernelKind::Depthwise(sum)
            }
            Some(filter) if dtype.is_integer() => {
                let is_bytes = filter.dtype() == DType::I8 && dtype.is_8_bit();
                let headroom =
                    Headroom::of(cpu, filter).min(if is_compact { Headroom::Pairs } else { Headroom::Octets });
                let mut product = Product::of_layer(graph, node, &|dim| dim.size().typical());
                let may_take_patches = || !is_compact && Winograd::new(Winograd::LARGEST, [3, 3]).is_exact_for(filter);
                product.image = product.image.filter(|_| is_bytes && may_take_patches());
                KernelKind::Contraction(Scheme::for_integers(cpu, &IntegerLayer { is_bytes, headroom, product }))
            }
            _ => KernelKind::Contraction(Scheme::Plain),
        };
        Some(WeightedOp { kind, axes, groups, is_open, dtype, zero_point, loose_zero: 0, filter, bias, scales })
    }

    /// The weights as the generator gets them. Floats that lose nothing by it are halved, and widen in registers.
    pub fn packed(&self, cpu: Cpu) -> Option<Home> {
        let mut filter = self.filter?.clone();
        let is_large = filter.dtype() == DType::F32 && filter.len() >= MIN_NARROW_WEIGHTS;
        let widens_halves = cpu.target().goal == Goal::Speed && !cpu.target().unpacks_weights;
        if is_large && self.kind == KernelKind::Contraction(Scheme::Plain) && widens_halves {
            filter = filter.halved().unwrap_or(filter);
        }
        Some(Home::Weights { filter, bias: self.bias.cloned(), scales: self.scales.cloned() })
    }

    /// Leaves the bias to the formula. Gives what else the formula must add, to make up for how zero is stored.
    pub fn loosen_bias(&mut self) -> Option<Tensor> {
        let (KernelKind::Contraction(_), Some(filter)) = (self.kind, self.filter) else { return None };
        let stored_zero = self.zero_point + self.constraint().storage?.offset;
        (self.bias, self.loose_zero) = (None, stored_zero);
        let correction = |weights: &[f64]| (weights.iter().sum::<f64>() as i64 * -i64::from(stored_zero)) as i32;
        let corrections = || filter.to_f64().chunks(filter.len() / filter.dims()[0]).map(correction).collect();
        (stored_zero != 0).then(|| Tensor::vector(corrections()))
    }

    /// Whether the kernel can read its input in no other way than its constraint says.
    pub fn needs_constraint(&self) -> bool {
        matches!(self.kind, KernelKind::Contraction(_) | KernelKind::Depthwise(DepthwiseSum::Quads(_)))
    }

    /// How the kernel reads its input fastest.
    pub fn constraint(&self) -> LayoutConstraint {
        match self.kind {
            KernelKind::Depthwise(DepthwiseSum::Floats) if self.dtype.is_integer() => {
                LayoutConstraint::stored_as(Storage { elem: Elem::F32, offset: -self.zero_point })
            }
            KernelKind::Depthwise(DepthwiseSum::Quads(storage)) => LayoutConstraint::stored_as(storage),
            KernelKind::Depthwise(_) | KernelKind::Convolution => LayoutConstraint::default(),
            KernelKind::Contraction(scheme) => {
                let may_use_winograd =
                    self.axes.iter().map(|axis| (axis.kernel, axis.stride, axis.dilation)).eq([(3, 1, 1); 2]);
                let spatial = self.axes.iter().map(|axis| {
                    let beyond = (&axis.output - 1) * axis.stride + axis.span() - &axis.pad_before - &axis.input;
                    // With open sizes, the last patch is read whole.
                    let spare = if may_use_winograd && self.is_open { Winograd::LARGEST - 1 } else { 0 };
                    (axis.pad_before.most(), beyond.most().min(axis.pad_after.most()) + spare)
                });
                let pads: Vec<_> = [(0, 0)].into_iter().chain(spatial).chain([(0, 0)]).collect();
                let halo = pads.iter().any(|&pad| pad != (0, 0)).then_some(Halo { pads, value: self.zero_point });
                LayoutConstraint {
                    halo,
                    ..LayoutConstraint::stored_as(scheme.microkernel().input_storage(self.dtype, self.zero_point))
                }
            }
        }
    }
}

/// Whether a layer's large float weights are a table too. Only a contraction shares its copy with the lookups.
fn is_tied(graph: &Graph, layer: &Node) -> bool {
    let weights = layer.inputs[1];
    let is_large = |filter: &Tensor| filter.dtype().is_float() && filter.len() >= MIN_NARROW_WEIGHTS;
    let looks_up = |node: &Node| matches!(node.op, Op::Gather { .. }) && node.inputs[0] == weights;
    graph.constant(weights).is_some_and(is_large) && graph.nodes().iter().any(looks_up)
}

/// A bound on every partial sum of an integer layer.
fn largest_sum(filter: &Tensor, bias: Option<&Tensor>, input: DType, zero_point: i32) -> f64 {
    let (least, most) = input.range().expect("the layer is an integer one");
    let reach = (most - i64::from(zero_point)).max(i64::from(zero_point) - least) as f64;
    let biases = bias.map_or_else(|| vec![0.0; filter.dims()[0]], Tensor::to_f64);
    let weights = filter.to_f64();
    let channels = weights.chunks(weights.len() / biases.len()).zip(biases);
    channels.map(|(taps, bias)| reach * taps.iter().map(|w| w.abs()).sum::<f64>() + bias.abs()).fold(0.0, f64::max)
}
