//! Writes the steps of a plan, group by group, and keeps track of where every tensor is.

mod anchors;
mod attention;
mod blocks;
mod convolution;
mod flow;
mod formula;
mod indexing;
mod movement;
mod ports;
mod sizes;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use planish_ir::{DType, Graph, Size, Tensor, Value};
use planish_kernel::{Cpu, Port};

use crate::extent::sizes_of;
use crate::plan::batch;
use crate::plan::fuse::{self, Role};
use crate::plan::layout::{LayoutConstraint, LayoutPreference};
use crate::plan::sharing::{self, Identity};
use crate::plan::strided_view::{StridedView, padded_dims};
use crate::*;
pub(crate) use blocks::is_block_product;

pub(crate) fn write_steps(whole: &Graph, cpu: Cpu, compact_layers: &BTreeSet<String>) -> Result<Plan, Error> {
    let ports = |side: &[planish_ir::Port]| side.iter().map(|port| describe_port(whole, port)).collect();
    let (inputs, outputs) = (ports(whole.caller_inputs()), ports(whole.caller_outputs()));
    let (buffers, steps, flow, state, tilings, workspace_bytes, sizing, table, first_loose_step) = Default::default();
    let plan = Plan {
        cpu,
        inputs,
        outputs,
        buffers,
        steps,
        flow,
        state,
        tilings,
        workspace_bytes,
        sizing,
        table,
        transformed: Vec::new(),
        first_loose_step,
    };
    let batch = batch::find(whole, cpu);
    let graph = batch.as_ref().map_or(whole, |batch| &batch.item);
    let mut writer = StepWriter {
        graph,
        plan,
        preferences: flow::preferences(graph, cpu, compact_layers, graph.caller_outputs().len()),
        places: vec![Vec::new(); graph.value_count()],
        is_exact: Vec::new(),
        compact_layers,
        rounded: HashMap::new(),
        shared_filters: sharing::filters_with_unlike_biases(graph),
        name: "sizes".into(),
        item: Size::ZERO,
        later_guards: Vec::new(),
    };
    writer.add_port_buffers();
    writer.read_sizes(whole);
    let each_item = batch.as_ref().map(|batch| {
        writer.item = writer.plan.new_symbol("item", 0..=batch.count.most() - 1);
        writer.plan.begin_loop(&"batch".into(), &writer.item, &batch.count, &[])
    });
    writer.place_state();
    writer.take_inputs(whole);
    writer.nodes()?;
    writer.give_outputs();
    writer.update_state();
    each_item.into_iter().for_each(|each_item| writer.plan.end_loop(each_item));
    writer.write_sizes(whole);
    writer.plan.end_straight_run();
    Ok(writer.plan)
}

/// An input or output of a graph, as its caller sees it.
pub fn describe_port(graph: &Graph, port: &planish_ir::Port) -> Port {
    let (dtype, dims) = (graph.ty(port.value).dtype, dims_of(graph, port.value));
    Port {
        name: port.name.clone(),
        elem: Storage::from(dtype).elem,
        is_bool: dtype == DType::Bool,
        shape: dims.iter().map(Extent::most).collect(),
        least_shape: dims.iter().map(Extent::least).collect(),
        quantization: port.quant.as_ref().and_then(|quant| quant.uniform()),
    }
}

struct StepWriter<'g> {
    graph: &'g Graph,
    plan: Plan,
    preferences: Vec<LayoutPreference>,
    /// Where each value is, followed by any copies of it in other layouts.
    places: Vec<Vec<StridedView>>,
    /// As [`Graph::exact_values`].
    is_exact: Vec<bool>,
    /// As in [`Choices`].
    compact_layers: &'g BTreeSet<String>,
    /// The values that have been rounded for block products.
    rounded: HashMap<(Value, RoundedRows), StridedView>,
    /// The filters that are packed without a bias.
    shared_filters: HashSet<Identity>,
    /// The source name of the steps being written.
    name: Arc<str>,
    /// Which item of the batch the graph is, if there is a loop over them.
    item: Size,
    /// The guards that wait for a size that depends on data, each with the name of its node.
    later_guards: Vec<(planish_ir::Guard, Arc<str>)>,
}

/// A step whose arguments are still being gathered.
struct StepBuilder {
    dims: Vec<Size>,
    args: Vec<(View, Access)>,
}

impl StepBuilder {
    fn writing(output: &StridedView) -> StepBuilder {
        StepBuilder { dims: output.dims.clone(), args: vec![(output.view, output.access(output.dims.len()))] }
    }

    fn push(&mut self, view: View, access: Access) -> usize {
        self.args.push((view, access));
        self.args.len() - 1
    }

    fn read(&mut self, layout: &StridedView) -> usize {
        self.push(layout.view, layout.access(self.dims.len()))
    }
}

impl StepWriter<'_> {
    fn nodes(&mut self) -> Result<(), Error> {
        let half_weights = self.graph.half_weights();
        let of_outer_graph = std::mem::replace(&mut self.is_exact, self.graph.exact_values());
        for group in fuse::groups(self.graph, self.plan.cpu.target().goal) {
            if half_weights.contains(&group.root().result()) {
                continue;
            }
            self.name = group.anchor.unwrap_or(group.root()).name.clone();
            match fuse::role(&group.root().op) {
                Role::Movement if group.root().op.has_bodies() => self.control(group.root())?,
                Role::Movement => self.movement(group.root())?,
                Role::Elementwise | Role::Anchor => self.compute(&group),
            }
        }
        self.is_exact = of_outer_graph;
        Ok(())
    }

    fn dims(&self, value: Value) -> Vec<Size> {
        dims_of(self.graph, value)
    }

    fn dtype(&self, value: Value) -> DType {
        self.graph.ty(value).dtype
    }

    fn emit(&mut self, step: StepBuilder, anchor: Anchor, formula: Formula, macs: u64) {
        let kept = if let Anchor::Reduce { rank, .. } = anchor { step.dims.len() - rank } else { step.dims.len() };
        if !step.dims[..kept].contains(&Size::ZERO) {
            let (views, args) = step.args.into_iter().unzip();
            let spec = Spec { dims: step.dims, args, anchor, formula };
            self.plan.steps.push(Step::new(self.name.clone(), spec, views, macs));
        }
    }

    fn constant(&mut self, tensor: &Tensor) -> StridedView {
        let buffer = self.plan.add_buffer(Home::Constant(tensor.clone()), tensor.bytes().len());
        StridedView::dense(buffer, tensor.dtype().into(), sizes_of(tensor.dims()))
    }

    /// Where a constant, an input or an earlier result is.
    fn place_of(&mut self, value: Value) -> StridedView {
        if let (Some(tensor), []) = (self.graph.constant(value), &self.places[value.index()][..]) {
            self.places[value.index()] = vec![self.constant(tensor)];
        }
        self.places[value.index()][0].clone()
    }

    /// Where a result is to be written, as its readers prefer.
    fn destination(&mut self, value: Value) -> StridedView {
        if self.places[value.index()].is_empty() {
            let (dims, dtype) = (self.dims(value), self.dtype(value));
            let layout = match self.preferences[value.index()].clone() {
                LayoutPreference::Anywhere => self.allocate(dims, dtype, &LayoutConstraint::default()),
                LayoutPreference::Prefer(storage) => self.allocate(dims, dtype, &LayoutConstraint::stored_as(storage)),
                LayoutPreference::Require(constraint) => self.allocate(dims, dtype, &constraint),
                LayoutPreference::Within { whole, start } => self.destination(whole).window(start, dims),
                LayoutPreference::Output(index) => match self.output_place(index, value).reshaped(&dims) {
                    Some(place) => place,
                    None => self.allocate(dims, dtype, &LayoutConstraint::default()),
                },
            };
            self.places[value.index()].push(layout);
        }
        self.places[value.index()][0].clone()
    }

    /// A new tensor in the arena. The arena is reused, so a halo is filled again on every run.
    fn allocate(&mut self, dims: Vec<Size>, dtype: DType, constraint: &LayoutConstraint) -> StridedView {
        let storage = constraint.storage.unwrap_or(dtype.into());
        let outer = constraint.halo.as_ref().map_or_else(|| dims.clone(), |halo| padded_dims(&dims, &halo.pads));
        let whole = StridedView::dense(self.plan.add_buffer(Home::Arena { offset: 0 }, 0), storage, outer);
        self.plan.buffers[whole.view.buffer.0].bytes = if whole.is_empty() { 0 } else { whole.end() };
        let Some(halo) = &constraint.halo else { return whole };
        self.fill_border(&whole, &halo.pads, halo.value.into(), dtype);
        StridedView { halo: Some(halo.clone()), ..whole.inside(&halo.pads, dims) }
    }

    fn fill_border(&mut self, whole: &StridedView, pads: &[(usize, usize)], value: f64, dtype: DType) {
        let formula = Formula::of(formula::number(value, dtype), dtype);
        self.emit(StepBuilder::writing(whole), Anchor::Border(pads.to_vec()), formula, 0);
    }

    fn copy(&mut self, from: &StridedView, to: &StridedView, dtype: DType) {
        self.copy_by(Anchor::Elementwise, from, to, dtype);
    }

    fn copy_by(&mut self, anchor: Anchor, from: &StridedView, to: &StridedView, dtype: DType) {
        let mut step = StepBuilder::writing(to);
        let formula = Formula::of(Term::Arg(step.read(from)), dtype);
        self.emit(step, anchor, formula, 0);
    }

    fn copy_to_arena(&mut self, from: &StridedView, dtype: DType, constraint: &LayoutConstraint) -> StridedView {
        let to = self.allocate(from.dims.clone(), dtype, constraint);
        self.copy(from, &to, dtype);
        to
    }

    /// A value in a layout that meets `constraint`, copied if it has none yet.
    fn require(&mut self, value: Value, constraint: &LayoutConstraint) -> StridedView {
        let original = self.place_of(value);
        if let Some(fitting) = self.places[value.index()].iter().find(|layout| constraint.is_met_by(layout)) {
            return fitting.clone();
        }
        let copy = self.copy_to_arena(&original, self.dtype(value), constraint);
        self.places[value.index()].push(copy.clone());
        copy
    }

    /// Copies a value to `to`, unless its producer wrote it there.
    fn deliver(&mut self, value: Value, to: &StridedView) {
        let (from, rank) = (self.place_of(value), to.dims.len());
        if (from.view, from.access(rank)) != (to.view, to.access(rank)) {
            self.copy(&from, to, self.dtype(value));
        }
    }
}
