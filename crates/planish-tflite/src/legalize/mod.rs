//! What is legal in a TFLite file, and the rules that get a node there, for the [driver](planish_opt::legalize).
//!
//! A node is legal if it is a builtin op that the runtime computes rightly. The graph has more ops, more forms of them
//! and more axes than TFLite's kernels take. [`NodeRewriter::action`] gives the order in which the rules are tried.

mod arithmetic;
mod broadcasts;
mod flow;
mod in_place;
mod indexing;
mod inputs;
mod integers;
mod quantized;
mod ranks;
mod signed;
mod spatial;

use planish_interp::Budget;
use planish_ir::{Axes, BinaryOp, Builder, DType, Dynamic, Graph, Node, Op, QuantRule, ScaledWeights, Type, Value};
use planish_opt::{Action, Destination, Nibbles, Visit};

use crate::builtin::{Builtin, Runtime};
use crate::error::{Result, fault};
use crate::form::{self, subject};
use crate::weights::Weights;

/// Folding may make a constant of this many elements from nothing.
const SMALL: usize = 256;

/// The graph as a file for `runtime` would spell it.
pub fn legalize(graph: &Graph, runtime: Runtime) -> Result<Graph> {
    let graph = if runtime == Runtime::Micro { inputs::with_scaled_inputs(graph) } else { Ok(graph.clone()) };
    graph.and_then(|graph| legalize_graph(&graph, runtime)).map_err(|error| fault!("{error}"))
}

fn legalize_graph(graph: &Graph, runtime: Runtime) -> planish_ir::Result<Graph> {
    let in_blocks = |table: &ScaledWeights| table.quant().is_none().then_some(Nibbles::Signed);
    let graph = planish_opt::with_narrow_lookups(graph, in_blocks)?;
    let graph = signed::prefer_signed(&graph, runtime)?.with_scaled_layers(|_| false)?;
    let graph = integers::narrow(&graph)?;
    match runtime {
        // Its kernels check their own indexes, and the rules must see which of them may be left to that.
        Runtime::LiteRt => {
            let legal = planish_opt::legalize(&graph, &runtime)?.without_index_checks()?;
            in_place::copy_before_overwrites(&legal)
        }
        // Its kernels check no indexes, and need them all clamped.
        Runtime::Micro => planish_opt::legalize(&graph.without_index_checks()?, &runtime),
    }
}

impl Destination for Runtime {
    /// A merge would undo the rules that split a transpose into several of fewer axes.
    const MERGES_SEAMS: bool = false;

    fn action(&self, visit: &mut Visit) -> planish_ir::Result<Action> {
        let mut rewriter = NodeRewriter::new(visit.builder, visit.graph, visit.node, visit.inputs.clone(), *self);
        rewriter.action().map_err(|error| planish_ir::Error::Invalid(error.to_string()))
    }

    fn folding_budget(&self, visit: &mut Visit) -> Option<Budget> {
        NodeRewriter::new(visit.builder, visit.graph, visit.node, visit.inputs.clone(), *self).folding_budget()
    }

    fn legalize_body(&self, body: &Graph) -> planish_ir::Result<Graph> {
        legalize_graph(body, *self)
    }
}

/// Adds a node of `graph` to another, between reshapes that merge its axes, if its op has such a form.
pub fn push_with_fewer_axes(
    builder: &mut Builder,
    graph: &Graph,
    node: &Node,
    inputs: Vec<Value>,
) -> Result<Option<Value>> {
    NodeRewriter::new(builder, graph, node, inputs, Runtime::LiteRt).lower_rank()
}

/// What the rules know of one node, and where they add what replaces it.
struct NodeRewriter<'a> {
    graph: &'a Graph,
    node: &'a Node,
    x: &'a Type,
    result: &'a Type,
    builtin: Option<Builtin>,
    /// In the new graph.
    inputs: Vec<Value>,
    builder: &'a mut Builder,
    runtime: Runtime,
}

/// Gives what replaces the node's result, or `None` if it does not apply.
type Rule<'a> = fn(&mut NodeRewriter<'a>) -> Result<Option<Value>>;

impl<'a> NodeRewriter<'a> {
    fn new(builder: &'a mut Builder, graph: &'a Graph, node: &'a Node, inputs: Vec<Value>, runtime: Runtime) -> Self {
        let (x, result, builtin) = (subject(graph, node), graph.ty(node.result()), form::builtin(graph, node));
        Self { graph, node, x, result, builtin, inputs, builder, runtime }
    }

    fn action(&mut self) -> Result<Action> {
        let replace = |value| Action::Replace(vec![value]);
        match &self.node.op {
            Op::CheckIndexes(_) if self.builder.constant(self.inputs[0]).is_some() => {
                return Ok(replace(self.inputs[0]));
            }
            // A check stays until the last round, to tell the op behind it that no clamp is wanted.
            Op::CheckIndexes(_) => return Ok(Action::Keep),
            Op::Sizes { .. } => return Ok(Action::Keep),
            Op::DataSize { .. } if self.x.dtype != DType::I32 => {
                let count = self.builder.push(Op::Cast { dtype: DType::I32 }, &self.inputs)?;
                return self.push(self.node.op.clone(), &[count]).map(replace);
            }
            Op::While { .. } | Op::If { .. } => return self.hand_over_symbols(),
            Op::Recurrent(layer) => return self.recurrent(layer),
            _ => {}
        }
        let first: &[Rule] = &[Self::unscale, Self::widen_weights, Self::drop_empty, Self::saturate_cast];
        if let Some(value) = self.first_of(&[first, &[Self::by_depth_taps, Self::prefer_four_axes]].concat())? {
            return Ok(replace(value));
        }
        let has_kernel = self.has_kernel();
        if has_kernel && self.fits_rank() {
            let needs: &[Rule] = &[
                Self::bound_indexes,
                Self::size_bias,
                Self::fix_scale,
                Self::split_concat,
                Self::respell_resize,
                Self::align_broadcast,
            ];
            return Ok(self.first_of(needs)?.map_or(Action::Keep, replace));
        }
        let forms: &[Rule] = match self.builtin {
            None => &[Self::gate, Self::spatial_form, Self::spread_input, Self::update_row, Self::indexing_form],
            Some(_) if has_kernel => &[Self::lower_rank],
            Some(_) => &[Self::join_copies],
        };
        if let Some(value) = self.first_of(&[forms, &[Self::through_floats, Self::arithmetic_form]].concat())? {
            return Ok(replace(value));
        }
        if self.node.op.is_composite() {
            return Ok(Action::Expand);
        }
        self.widen_integers()?.map(replace).ok_or_else(|| self.refusal())
    }

    fn first_of(&mut self, rules: &[Rule<'a>]) -> Result<Option<Value>> {
        rules.iter().find_map(|rule| rule(self).transpose()).transpose()
    }

    fn refusal(&self) -> crate::Error {
        let (runtime, x) = (self.runtime, self.x);
        let way_out =
            if runtime == Runtime::Micro { "write the model for LiteRT" } else { "compile the model instead" };
        match self.builtin {
            Some(op) if self.has_kernel() => {
                fault!("{} takes at most {} axes in {runtime}; {way_out}", op.name(), op.max_rank(runtime))
            }
            Some(op) => {
                fault!("{runtime} has no {} that gives {} from {}; {way_out}", op.name(), self.result.dtype, x.dtype)
            }
            None => fault!("neither LiteRT nor TFLite Micro has an op for this form of it; compile the model instead"),
        }
    }

    fn ty(&self, position: usize) -> &'a Type {
        self.graph.ty(self.node.inputs[position])
    }

    /// The node's result type from another op or other inputs.
    fn push(&mut self, op: Op, inputs: &[Value]) -> Result<Value> {
        Ok(self.builder.push_as(op, inputs, self.result.elem())?)
    }

    fn has_kernel(&self) -> bool {
        let Some(builtin) = self.builtin else { return false };
        let takes = |ty: &Type| builtin.takes(ty.dtype, self.runtime);
        match self.node.op {
            Op::Opaque { .. } => true,
            Op::Cast { .. } => takes(self.x) && (builtin == Builtin::Dequantize || takes(self.result)),
            // The slope may not stretch the input.
            Op::Binary(BinaryOp::Prelu) if self.x.shape != self.result.shape => false,
            Op::Binary(BinaryOp::Atan2) if self.x.shape != self.ty(1).shape => false,
            _ if self.x.is_quantized() || self.result.is_quantized() => {
                takes(self.x) && self.has_quantized_kernel(builtin)
            }
            // Kernels take narrow integers to be quantized, which matters unless they only move or order them.
            _ if self.x.dtype.is_integer() && self.x.dtype.size() < 4 => takes(self.x) && self.only_picks(),
            _ => takes(self.x),
        }
    }

    /// Whether the result is made of the input's own elements, or of their order.
    fn only_picks(&self) -> bool {
        let computes = match &self.node.op {
            Op::AvgPool { .. } => true,
            Op::Resize(resize) => !resize.filter.is_nearest(),
            _ => false,
        };
        matches!(self.node.op.info().quant, QuantRule::SameScale | QuantRule::PlainResult) && !computes
    }

    fn fits_rank(&self) -> bool {
        let Some(builtin) = self.builtin else { return false };
        let stretches = || self.node.inputs.iter().any(|&input| self.graph.ty(input).shape != self.result.shape);
        let limit = match self.node.op.info().axes {
            Axes::Elementwise if !stretches() => Builtin::Add.max_rank(self.runtime),
            _ => builtin.max_rank(self.runtime),
        };
        builtin == Builtin::Custom || self.x.rank().max(self.result.rank()) <= limit
    }

    /// Expansions rearrange weights and build tables with nodes. Compressed weights stay as they are.
    fn folding_budget(&self) -> Option<Budget> {
        Some(match self.node.op {
            Op::While { .. } | Op::If { .. } | Op::CheckIndexes(_) | Op::Recurrent(_) => return None,
            Op::Pad { .. } | Op::Sizes { .. } | Op::Iota { .. } => Budget::UNLIMITED,
            // Copies of a constant would fill the file.
            Op::Broadcast { .. } => Budget::elements(SMALL),
            Op::Concat { .. } if self.inputs.get(1) == Some(&self.inputs[0]) => {
                Budget { factor: 0, ..Budget::elements(SMALL) }
            }
            _ if !self.has_kernel() => Budget::UNLIMITED,
            Op::Cast { dtype: DType::F32 } if self.x.dtype.size() < 4 => {
                Budget { factor: 0, ..Budget::elements(SMALL) }
            }
            _ => Budget::elements(SMALL),
        })
    }

    /// TFLite Micro dequantizes with the first channel's scale alone, and XNNPACK cannot give such weights as an output.
    fn widen_weights(&mut self) -> Result<Option<Value>> {
        let result = self.node.result();
        let Some(weights) = Weights::of(self.graph, result) else { return Ok(None) };
        if self.has_kernel() && self.graph.outputs().iter().all(|port| port.value != result) {
            return Ok(None);
        }
        Ok(Some(self.builder.add_constant(weights.to_f32()?)))
    }

    /// A scaled layer is a float one on dequantized weights, but where LiteRT has a kernel for it.
    fn unscale(&mut self) -> Result<Option<Value>> {
        let (Some(layer), Some(weights)) = (self.node.op.unscaled(), self.graph.scaled_weights(self.node)) else {
            return Ok(None);
        };
        // No runtime rounds its input by blocks, and plain ops that did would only be slower.
        if let Dynamic::Blocks(_) = self.node.op.dynamic() {
            return self.push(Op::ScaledDense { dynamic: Dynamic::Off }, &self.inputs.clone()).map(Some);
        }
        let real = match weights.quant() {
            _ if self.runtime == Runtime::Micro => self.builder.add_constant(weights.to_f32()),
            Some(quant) if !self.node.op.is_dynamic() || self.x.rank() > 4 && self.builtin.is_none() => {
                Weights { data: weights.steps, quant: Some(quant), widening: Some(Op::Dequantize) }
                    .add_to(self.builder)?
            }
            // LiteRT's one kernel for blocks quantizes its input.
            None if !self.node.op.is_dynamic() && form::block_scales(&weights).is_some() => {
                return self.push(Op::ScaledDense { dynamic: Dynamic::Range }, &self.inputs.clone()).map(Some);
            }
            _ => return Ok(None),
        };
        self.push(layer, &[self.inputs[0], real, self.inputs[2]]).map(Some)
    }

    /// Kernels refuse no axes and no elements.
    fn drop_empty(&mut self) -> Result<Option<Value>> {
        let is_filled = |&part: &Value| self.builder.ty(part).shape.element_count() != Some(0);
        match &self.node.op {
            Op::Reduce { axes, .. } if axes.is_empty() && self.x != self.result => {
                self.push(Op::Quantize, &[self.inputs[0]]).map(Some)
            }
            Op::Reduce { axes, .. } if axes.is_empty() => Ok(Some(self.inputs[0])),
            Op::Transpose { perm } if perm.is_sorted() => Ok(Some(self.inputs[0])),
            Op::Slice { .. } | Op::Pad { .. } if self.x.rank() == 0 => Ok(Some(self.inputs[0])),
            Op::Concat { .. } if self.inputs.iter().any(is_filled) && !self.inputs.iter().all(is_filled) => {
                let parts: Vec<_> = self.inputs.iter().copied().filter(is_filled).collect();
                self.push(self.node.op.clone(), &parts).map(Some)
            }
            _ => Ok(None),
        }
    }
}
