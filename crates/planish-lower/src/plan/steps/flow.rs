//! Loops, branches and state. A carried value has one buffer, which the step that computes its next value writes
//! straight into wherever that is safe.

use std::collections::BTreeSet;
use std::mem;

use planish_ir::{DType, Failure, Graph, Node, Op, Value};
use planish_kernel::{Assertion, Control, Event, Flow, Status};

use super::StepWriter;
use crate::plan::layout::{self, LayoutConstraint, LayoutPreference};
use crate::plan::strided_view::StridedView;
use crate::*;

/// A buffer that outlives a body, and where the body has left its next value.
struct Handover {
    home: StridedView,
    next: StridedView,
    dtype: DType,
}

/// The layout preferences of a graph of which only the first `ports` outputs are the caller's buffers.
pub(super) fn preferences(
    graph: &Graph,
    cpu: Cpu,
    compact_layers: &BTreeSet<String>,
    ports: usize,
) -> Vec<LayoutPreference> {
    let own = |preference| {
        if matches!(preference, LayoutPreference::Output(index) if index >= ports) {
            LayoutPreference::Anywhere
        } else {
            preference
        }
    };
    layout::preferences(graph, cpu, compact_layers).into_iter().map(own).collect()
}

impl<'g> StepWriter<'g> {
    pub(super) fn control(&mut self, node: &'g Node) -> Result<(), Error> {
        let results = match &node.op {
            Op::While { condition, body } => self.repeat(node, condition, body)?,
            Op::If { then, otherwise } => self.branch(node, then, otherwise)?,
            _ => unreachable!("`{}` has no bodies", node.op.name()),
        };
        node.results.iter().zip(results).for_each(|(result, place)| self.places[result.index()] = vec![place]);
        Ok(())
    }

    pub(super) fn fail_unless(&mut self, node: &Node, failure: Failure) {
        let condition = self.place_of(node.inputs[1]);
        let flag = self.flag(condition);
        let status = match failure {
            Failure::Check => Status::CheckFailed,
            Failure::Index => Status::IndexOutOfRange,
        };
        self.plan.push_control(Control::Require { flag, check: Assertion { status, layer: node.name.to_string() } });
        self.places[node.result().index()] = vec![self.place_of(node.inputs[0])];
    }

    /// Gives each piece of state its buffer, with room for the longest that a run can make it.
    pub(super) fn place_state(&mut self) {
        let graph = self.graph;
        let olds = &graph.inputs()[graph.caller_inputs().len()..];
        let news = &graph.outputs()[graph.caller_outputs().len()..];
        for ((old, new), initial) in olds.iter().zip(news).zip(graph.state()) {
            let (old_dims, new_dims) = (self.dims(old.value), self.dims(new.value));
            let room = old_dims.iter().zip(&new_dims).map(|(old, new)| if old.most() > new.most() { old } else { new });
            let home = self.allocate(room.cloned().collect(), self.dtype(old.value), &LayoutConstraint::default());
            self.plan.state.push((home.view.buffer, initial.clone()));
            // What is appended lies beyond the old length, where it changes nothing that is still to be read.
            let appends = |node: &Node| matches!(node.op, Op::Concat { .. }) && node.inputs[0] == old.value;
            let is_unplaced = self.places[new.value.index()].is_empty();
            if old_dims != new_dims && is_unplaced && graph.producer(new.value).is_some_and(appends) {
                self.places[new.value.index()] = vec![home.window([], new_dims)];
            }
            self.places[old.value.index()] = vec![home.window([], old_dims)];
        }
    }

    /// Whether a value is state, or a view of it, that only one node reads. That node may then change it where it is.
    pub(super) fn is_last_use_of_state(&self, value: Value) -> bool {
        let graph = self.graph;
        let is_view = |node: &&Node| matches!(node.op, Op::Reshape { .. } | Op::Transpose { .. });
        let views: Vec<Value> =
            std::iter::successors(Some(value), |&view| Some(graph.producer(view).filter(is_view)?.inputs[0])).collect();
        let is_state = graph.inputs()[graph.caller_inputs().len()..].iter().any(|port| views.contains(&port.value));
        if !is_state {
            return false;
        }
        let uses = graph.use_counts();
        views.iter().all(|view| uses[view.index()] == 1) && may_write_state_early(graph)
    }

    pub(super) fn update_state(&mut self) {
        let graph = self.graph;
        let ports = graph.inputs().iter().rev().zip(graph.outputs().iter().rev()).take(graph.state().len());
        let handover = |(old, new): (&planish_ir::Port, &planish_ir::Port)| Handover {
            home: self.place_of(old.value).window([], self.dims(new.value)),
            next: self.place_of(new.value),
            dtype: self.dtype(old.value),
        };
        let handovers = ports.map(handover).collect();
        let after_state = self.plan.state.last().map_or(0, |(buffer, _)| buffer.0 + 1);
        self.name = "state".into();
        self.hand_over(handovers, 0, if may_write_state_early(graph) { after_state } else { usize::MAX });
    }

    fn fresh(&mut self, value: Value) -> StridedView {
        self.allocate(self.dims(value), self.dtype(value), &LayoutConstraint::default())
    }

    /// The flow of the steps that `write` adds, as a subtree for a loop or a branch.
    fn nested<T>(&mut self, write: impl FnOnce(&mut Self) -> Result<T, Error>) -> Result<(Flow<View>, T), Error> {
        let outer = self.plan.begin_subtree();
        let result = write(self)?;
        Ok((self.plan.end_subtree(outer), result))
    }

    /// A condition as one byte in the workspace, where the flow can read it.
    fn flag(&mut self, condition: StridedView) -> View {
        let plain = LayoutConstraint::stored_as(DType::Bool.into());
        let is_ready =
            self.plan.is_in_arena(condition.view.buffer) && !condition.shift.is_open() && plain.is_met_by(&condition);
        if is_ready { condition.view } else { self.copy_to_arena(&condition, DType::Bool, &plain).view }
    }

    /// Writes the steps of a body whose inputs are at `inputs`, and tells where its outputs are.
    fn body(&mut self, body: &'g Graph, inputs: &[StridedView]) -> Result<Vec<StridedView>, Error> {
        let mut places = vec![Vec::new(); body.value_count()];
        body.inputs().iter().zip(inputs).for_each(|(port, place)| places[port.value.index()] = vec![place.clone()]);
        let outer = (
            mem::replace(&mut self.graph, body),
            mem::replace(&mut self.preferences, preferences(body, self.plan.cpu, self.compact_layers, 0)),
            mem::replace(&mut self.places, places),
            mem::take(&mut self.rounded),
            self.name.clone(),
        );
        self.nodes()?;
        let outputs = body.outputs().iter().map(|port| self.place_of(port.value)).collect();
        (self.graph, self.preferences, self.places, self.rounded, self.name) = outer;
        Ok(outputs)
    }

    fn repeat(
        &mut self,
        node: &Node,
        condition: &'g Graph,
        body: &'g planish_ir::Body,
    ) -> Result<Vec<StridedView>, Error> {
        let mut homes = Vec::new();
        for (index, &input) in node.inputs.iter().enumerate() {
            let first = self.place_of(input);
            homes.push(if body.keeps(index) {
                first
            } else {
                self.copy_to_arena(&first, self.dtype(input), &LayoutConstraint::default())
            });
        }
        let (condition, flag) = self.nested(|writer| {
            let goes_on = writer.body(condition, &homes)?.remove(0);
            Ok(writer.flag(goes_on))
        })?;
        let body = self.body_into(body, &homes, &homes)?;
        self.plan.push_control(Control::Loop { condition, flag, body });
        Ok(homes)
    }

    fn branch(&mut self, node: &Node, then: &'g Graph, otherwise: &'g Graph) -> Result<Vec<StridedView>, Error> {
        let inputs: Vec<_> = node.inputs.iter().map(|&input| self.place_of(input)).collect();
        let homes: Vec<_> = node.results.iter().map(|&result| self.fresh(result)).collect();
        let flag = self.flag(inputs[0].clone());
        let then = self.body_into(then, &inputs[1..], &homes)?;
        let otherwise = self.body_into(otherwise, &inputs[1..], &homes)?;
        self.plan.push_control(Control::Branch { flag, then, otherwise });
        Ok(homes)
    }

    /// Writes a body that leaves its outputs in `homes`, and gives its flow.
    fn body_into(
        &mut self,
        body: &'g Graph,
        inputs: &[StridedView],
        homes: &[StridedView],
    ) -> Result<Flow<View>, Error> {
        let (flow, ()) = self.nested(|writer| {
            let (first_step, first_temporary) = (writer.plan.steps.len(), writer.plan.buffers.len());
            let outputs = writer.body(body, inputs)?;
            let mut handovers = Vec::new();
            for ((home, next), port) in homes.iter().zip(outputs).zip(body.outputs()) {
                handovers.push(Handover { home: home.clone(), next, dtype: body.ty(port.value).dtype });
            }
            writer.hand_over(handovers, first_step, first_temporary);
            Ok(())
        })?;
        Ok(flow)
    }

    /// Gets every next value into its home, as if all at once. The body began with `first_step`, and buffers from
    /// `first_temporary` on are its own.
    fn hand_over(&mut self, mut pending: Vec<Handover>, first_step: usize, first_temporary: usize) {
        pending.retain(|handover| !is_same(&handover.next, &handover.home));
        let mut index = 0;
        while let Some(Handover { home, next, .. }) = pending.get(index) {
            let readers = |buffer| pending.iter().filter(|other| other.next.view.buffer == buffer).count();
            let (temporary, home_buffer) = (next.view.buffer, home.view.buffer);
            let is_alike = is_same(next, &StridedView { view: View { buffer: temporary, offset: 0 }, ..home.clone() })
                && self.plan.buffer(temporary).bytes <= self.plan.buffer(home_buffer).bytes;
            let is_free = temporary.0 >= first_temporary && self.plan.is_in_arena(temporary);
            if is_alike
                && is_free
                && (readers(temporary), readers(home_buffer)) == (1, 0)
                && self.merge(temporary, home_buffer, first_step)
            {
                pending.remove(index);
            } else {
                index += 1;
            }
        }
        // A next value that lies in some home, as after a swap, is saved before any home is written.
        let homes: Vec<_> = pending.iter().map(|handover| handover.home.view.buffer).collect();
        for handover in pending.iter_mut().filter(|handover| homes.contains(&handover.next.view.buffer)) {
            handover.next = self.copy_to_arena(&handover.next, handover.dtype, &LayoutConstraint::default());
        }
        pending.iter().for_each(|handover| self.copy(&handover.next, &handover.home, handover.dtype));
    }

    /// Has the steps write `home` in the place of `temporary`, if its old contents are spent by then.
    fn merge(&mut self, temporary: BufferId, home: BufferId, first_step: usize) -> bool {
        let Plan { steps, flow, .. } = &mut self.plan;
        let touches = |step: &Step, buffer| step.args.iter().any(|arg| arg.buffer == buffer);
        let Some(first) = (first_step..steps.len()).find(|&index| touches(&steps[index], temporary)) else {
            return false;
        };
        let Step { spec, args, .. } = &steps[first];
        let is_pointwise = |index: usize| {
            spec.anchor == Anchor::Elementwise
                && (args[index].offset, &spec.args[index]) == (args[OUTPUT].offset, &spec.args[OUTPUT])
        };
        if (0..args.len()).any(|index| args[index].buffer == home && !is_pointwise(index))
            || steps[first + 1..].iter().any(|step| touches(step, home))
            || is_tested_after(flow, first, [home, temporary])
        {
            return false;
        }
        // What is left of a scatter's copy of its operand, or of a piece that stays where it is.
        let is_idle = matches!(spec.formula.terms[..], [(Term::Arg(from), _)] if args[from].buffer == home);
        for arg in steps[first..].iter_mut().flat_map(|step| &mut step.args).filter(|arg| arg.buffer == temporary) {
            arg.buffer = home;
        }
        if is_idle {
            self.plan.remove_step(first);
        }
        true
    }
}

/// A size that depends on data can end the run midway, and the state must then be as it was.
fn may_write_state_early(graph: &Graph) -> bool {
    graph.data_symbols().is_empty()
}

/// Whether the flow reads a flag in one of `buffers` after this step.
fn is_tested_after(flow: &Flow<View>, step: usize, buffers: [BufferId; 2]) -> bool {
    let has_step = |event: &Event<View>| matches!(event, Event::Calls(steps) if steps.contains(&step));
    let mut later = flow.events().into_iter().skip_while(|event| !has_step(event));
    later.any(|event| matches!(event, Event::Test(flag) if buffers.contains(&flag.buffer)))
}

fn is_same(left: &StridedView, right: &StridedView) -> bool {
    let rank = left.dims.len();
    (left.view, left.access(rank)) == (right.view, right.access(rank))
}
