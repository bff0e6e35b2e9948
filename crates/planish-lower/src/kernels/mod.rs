//! Turns a [`Plan`] into a [`Program`]: one kernel for each distinct spec, and the weights packed to suit it.
//!
//! Every generator has the same outline. It walks the spec's axes with a `Cursor`, computes a tile of its anchor in
//! registers, and hands the tile to `store`, which applies the step's formula and writes the result.

mod attention;
mod blocks;
mod contraction;
mod cursor;
mod elementwise;
mod formula;
mod indexing;
mod late_packing;
mod longs;
mod lookup;
mod math;
mod norm;
mod number;
mod peak;
mod ranking;
mod reduce;
mod rescale;
mod rows;
pub(crate) mod setup;
mod sizes;
mod softmax;
mod store;
mod tables;
mod window;
mod winograd;

use std::collections::HashMap;

use crate::plan::symbols::{SLOT_BYTES, Sizing};
use crate::{Anchor, BufferId, DepthwiseSum, Formula, Home, Plan, Spec, Step, View, WindowOp};
use planish_ir::{Symbol, Tensor};
use planish_kernel::{Builder, Call, Cpu, Kernel, Program, Region, Space};

pub(crate) use attention::attention_scratch_bytes;
pub use blocks::{BlockPanels, RoundedRows};
pub use contraction::Panels;
pub(crate) use contraction::{CACHED_WEIGHT_BYTES, TileSum};
pub use lookup::PackedTable;
pub use peak::{peak_program, reading_program};
pub(crate) use tables::pack_table;
use window::Slider;
pub(crate) use window::quad_storage;

pub fn generate(plan: &Plan) -> Program {
    generate_only(plan, &|_| true)
}

/// For a back end with routines of its own. The call of a step whose index is not `wanted` does nothing.
pub fn generate_only(plan: &Plan, wanted: &dyn Fn(usize) -> bool) -> Program {
    let mut kernels = Vec::new();
    let mut known: HashMap<Spec, usize> = HashMap::new();
    let mut constants = Constants { plan, bytes: Vec::new(), placed: HashMap::new() };
    let mut calls = Vec::new();
    let (anchor, formula) = (Anchor::Assign(Vec::new()), Formula::default());
    let idle = Step::new("".into(), Spec { dims: Vec::new(), args: Vec::new(), anchor, formula }, Vec::new(), 0);
    for (index, step) in plan.steps.iter().enumerate() {
        let step = if wanted(index) { step } else { &idle };
        let symbols = step.spec.symbols();
        let kernel = *known.entry(with_numbered_symbols(&step.spec, &symbols)).or_insert_with(|| {
            kernels.push(kernel_for(&step.spec, Builder::new(plan.cpu)));
            kernels.len() - 1
        });
        let views = step.args.iter().copied().chain(symbols.iter().map(|symbol| plan.table.place_of(symbol)));
        let args = views.map(|view| constants.region(view, step)).collect();
        let is_integer = match &step.spec.anchor {
            Anchor::Contraction(contraction) => contraction.dtype.is_integer(),
            Anchor::BlockProduct(product) => !product.input.elem.is_float(),
            Anchor::Window { dtype, .. } => dtype.is_integer(),
            _ => false,
        };
        calls.push(Call { kernel, args, layer: step.name.to_string(), macs: step.macs, is_integer, task: step.task });
    }
    let sizing = plan.sizing.as_ref().map(|sizing| {
        let mut builder = Builder::new(plan.cpu);
        sizes::check(&mut builder, sizing);
        kernels.push(builder.finish("sizing"));
        sizing_call(plan, sizing, kernels.len() - 1)
    });
    let transforms = setup::defer_transforms(&mut constants, &mut kernels);
    let setup = [late_packing::defer_packing(&mut constants, &mut kernels), transforms].concat();
    Program {
        cpu: plan.cpu,
        inputs: plan.inputs.clone(),
        outputs: plan.outputs.clone(),
        kernels,
        setup,
        sizing,
        calls,
        flow: plan.flow.map(&mut |steps| steps, &|flag| plan.workspace_offset(flag.buffer) + flag.offset),
        state: plan.initial_state(),
        state_bytes: plan.state_bytes(),
        constants: constants.bytes,
        workspace_bytes: plan.workspace_bytes,
    }
}

/// Specs that differ only in the names of their symbols share a kernel.
fn with_numbered_symbols(spec: &Spec, symbols: &[Symbol]) -> Spec {
    let numbered = |symbol: &Symbol| {
        let position = symbols.iter().position(|known| known.name == symbol.name)?;
        Some(Symbol { name: position.to_string().into(), ..symbol.clone() }.into())
    };
    let mut spec = spec.clone();
    spec.sizes_mut().into_iter().for_each(|size| *size = size.substitute(&numbered));
    spec
}

fn sizing_call(plan: &Plan, Sizing { inputs, outputs, lengths, .. }: &Sizing, kernel: usize) -> Call {
    let words = |space, count: usize| Region { space, offset: 0, bytes: SLOT_BYTES * count };
    let mut args = vec![Region { space: Space::Status, offset: 0, bytes: 4 }];
    args.extend(inputs.iter().enumerate().map(|(index, dims)| words(Space::InputShape(index), dims.len())));
    args.extend(outputs.iter().enumerate().map(|(index, dims)| words(Space::OutputShape(index), dims.len())));
    if let Some((symbols, buffer)) = lengths {
        args.push(Region { offset: plan.workspace_offset(*buffer), ..words(Space::Workspace, symbols.len()) });
    }
    Call { kernel, args, layer: "sizes".into(), macs: 0, is_integer: false, task: None }
}

/// A second kernel for a step of a plan of one lane, with so many. A step has one if its arguments suit any number of lanes.
pub fn widened(spec: &Spec, cpu: Cpu, lanes: usize) -> Option<Kernel> {
    let has_any_width =
        matches!(spec.anchor, Anchor::Elementwise | Anchor::Reduce { .. } | Anchor::Window { op: WindowOp::Max, .. });
    (has_any_width && !spec.formula.is_scalar()).then(|| kernel_for(spec, Builder::with_lanes(cpu, lanes)))
}

fn kernel_for(spec: &Spec, mut builder: Builder) -> Kernel {
    let b = &mut builder;
    sizes::load_symbols(b, spec);
    match &spec.anchor {
        Anchor::Elementwise => elementwise::whole(b, spec),
        &Anchor::Repack(dense) => elementwise::repack(b, spec, dense),
        Anchor::Sizes(sizes) => sizes::store(b, spec, sizes),
        Anchor::Assign(pairs) => sizes::assign(b, spec, pairs),
        Anchor::Border(pads) => elementwise::border(b, spec, pads),
        Anchor::Contraction(contraction) => contraction::generate(b, spec, contraction),
        Anchor::RoundBlocks(form) => blocks::round(b, spec, form),
        Anchor::BlockProduct(product) => blocks::generate(b, spec, product),
        Anchor::WinogradInput(winograd) => winograd::input(b, spec, *winograd),
        Anchor::WinogradOutput(winograd) => winograd::output(b, spec, *winograd),
        Anchor::Window { op, axes, dtype, ring } => match *op {
            WindowOp::Convolution(layer) => window::convolution(b, Slider::new(spec, axes, *ring), *dtype, layer),
            WindowOp::Depthwise { zero_point, sum: DepthwiseSum::Quads(_) } => {
                window::depthwise_quads(b, Slider::new(spec, axes, *ring), zero_point)
            }
            WindowOp::Depthwise { zero_point, sum } => {
                window::depthwise(b, Slider::new(spec, axes, *ring), *dtype, zero_point, sum == DepthwiseSum::Floats)
            }
            WindowOp::Max | WindowOp::Average => window::pool(b, Slider::new(spec, axes, *ring), *dtype, *op),
        },
        Anchor::Reduce { op, rank, source } => reduce::generate(b, spec, *op, *rank, source),
        &Anchor::Gather { ref axis, dtype, taps } => indexing::gather(b, spec, axis, dtype, taps),
        Anchor::Lookup { table, dtype } => lookup::generate(b, spec, table, *dtype),
        Anchor::Scatter(axis) => indexing::scatter(b, spec, axis),
        &Anchor::Cumulative { op, exclusive, reverse } => indexing::cumulative(b, spec, op, exclusive, reverse),
        &Anchor::TopK { extreme, dtype, ref length } => ranking::top_k(b, spec, extreme, dtype, length),
        &Anchor::Suppress { iou_threshold, score_threshold, ref length } => {
            ranking::suppress(b, spec, iou_threshold.0, score_threshold.0, length)
        }
        Anchor::Attention(attention) => attention::generate(b, spec, attention),
        &Anchor::Norm { centres, epsilon } => norm::generate(b, spec, centres, epsilon.0),
        Anchor::Softmax { beta } => softmax::float(b, spec, f32::from_bits(*beta)),
        Anchor::IntegerSoftmax { rounding, dtype } => softmax::integer(b, spec, *rounding, *dtype),
    }
    builder.finish(spec.to_string())
}

/// How a kernel wants its weights. Steps that agree on it share one copy.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Packing {
    Panels(contraction::Panels),
    Taps(window::Taps),
}

impl Packing {
    fn of(spec: &Spec, cpu: Cpu) -> Packing {
        match spec.anchor {
            Anchor::Contraction(ref contraction) => Packing::Panels(contraction::Panels::new(spec, contraction, cpu)),
            Anchor::Window { op: WindowOp::Depthwise { sum, .. }, .. } => {
                Packing::Taps(window::Taps { lanes: cpu.lanes(), sum })
            }
            _ => unreachable!("no other anchor has weights"),
        }
    }

    fn pack(self, filter: &Tensor, bias: Option<&Tensor>, scales: Option<&Tensor>, out: &mut Vec<u8>) {
        let bias = bias.map_or_else(|| vec![0.0; filter.dims()[0]], Tensor::to_f64);
        match self {
            Packing::Panels(panels) => panels.pack(filter, &bias, scales, out),
            Packing::Taps(taps) => taps.pack(filter, &bias, out),
        }
    }
}

/// The read-only data, in the order of first use, which is the order that prefetchers like.
struct Constants<'p> {
    plan: &'p Plan,
    bytes: Vec<u8>,
    placed: HashMap<(BufferId, Option<Packing>), (usize, usize)>,
}

impl Constants<'_> {
    fn region(&mut self, view: View, step: &Step) -> Region {
        let buffer = self.plan.buffer(view.buffer);
        let (space, (start, bytes)) = match &buffer.home {
            Home::Input(index) => (Space::Input(*index), (0, buffer.bytes)),
            Home::Output(index) => (Space::Output(*index), (0, buffer.bytes)),
            Home::InputShape(index) => (Space::InputShape(*index), (0, buffer.bytes)),
            Home::OutputShape(index) => (Space::OutputShape(*index), (0, buffer.bytes)),
            Home::Arena { offset } => (Space::Workspace, (*offset, buffer.bytes)),
            Home::Constant(tensor) => {
                (Space::Constants, self.place(view.buffer, None, |out| out.extend_from_slice(tensor.bytes())))
            }
            Home::Blocks { weights, panels } => {
                (Space::Constants, self.place(view.buffer, None, |out| panels.pack(weights, out)))
            }
            Home::Panels { filter, bias, scales, panels } => {
                let pack = |out: &mut _| Packing::Panels(*panels).pack(filter, bias.as_ref(), scales.as_ref(), out);
                (Space::Constants, self.place(view.buffer, None, pack))
            }
            Home::Weights { filter, bias, scales } => {
                let packing = Packing::of(&step.spec, self.plan.cpu);
                (
                    Space::Constants,
                    self.place(view.buffer, Some(packing), |out| {
                        packing.pack(filter, bias.as_ref(), scales.as_ref(), out)
                    }),
                )
            }
        };
        // The view of an empty tensor may lie past its buffer.
        let skipped = view.offset.min(bytes);
        Region { space, offset: start + skipped, bytes: bytes - skipped }
    }

    fn place(&mut self, id: BufferId, packing: Option<Packing>, write: impl FnOnce(&mut Vec<u8>)) -> (usize, usize) {
        let alignment = self.plan.cpu.target().alignment;
        *self.placed.entry((id, packing)).or_insert_with(|| {
            let start = self.bytes.len().next_multiple_of(alignment);
            self.bytes.resize(start, 0);
            write(&mut self.bytes);
            (start, self.bytes.len() - start)
        })
    }
}
