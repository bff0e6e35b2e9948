//! Operator fusion: decides which nodes share a kernel.
//!
//! An elementwise op does little work for each byte that it moves, so in a kernel of its own it waits for memory. Joined to
//! the layer before it, it finds its operand in a register. A group is at most one layer, its *anchor*, and the elementwise
//! ops that lead to one result. That covers activations, requantization and residual adds, and never changes a value:
//!
//! ```text
//! conv -> rescale -> add -> clamp     one group; only the clamp's result is stored
//!                     ^
//! conv -> rescale ----+               another, since a group has one anchor
//! ```
//!
//! The graph is walked backwards, and a node joins the group of its readers if they are all in the same one.
//!
//! Where code must be small, all layers of one kind share a routine, which knows only requantization and clamps. So their
//! groups end there, and the rest works in place on each row. And where several groups read one tensor widened to 32 bits, as
//! the mean and the gate of a squeeze-and-excitation block do, the narrow one is stored and each widens it for itself.

use std::collections::HashMap;

use planish_ir::{BinaryOp, DType, Def, Graph, Node, Op, Value};
use planish_kernel::Goal;

use crate::plan::inline::inlined;
use crate::plan::spec::is_scalar_op;

/// Bounds the code of a formula, which a tile repeats for each of its accumulators.
const MAX_MEMBERS: usize = 32;
/// A cast, a zero point, a shift and a scale.
const MAX_WIDENING: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Elementwise,
    /// A layer that can hand each result to elementwise ops before it is stored.
    Anchor,
    /// Rearranges or picks elements, often at no cost. It is a group by itself.
    Movement,
}

pub fn role(op: &Op) -> Role {
    match op {
        _ if !op.has_kernel() => Role::Movement,
        Op::Unary(_)
        | Op::Binary(_)
        | Op::Compare(_)
        | Op::Select
        | Op::Clamp { .. }
        | Op::Cast { .. }
        | Op::Rescale { .. }
        | Op::RoundToInt { .. }
        | Op::Table => Role::Elementwise,
        Op::Conv { .. }
        | Op::Dense { .. }
        | Op::ScaledConv { .. }
        | Op::ScaledDense { .. }
        | Op::MatMul { .. }
        | Op::Attention { .. }
        | Op::MaxPool { .. }
        | Op::AvgPool { .. }
        | Op::Gather { .. }
        | Op::Resample { .. }
        | Op::Reduce { .. }
        | Op::LayerNorm { .. }
        | Op::RmsNorm { .. }
        | Op::Softmax { .. }
        | Op::IntegerSoftmax { .. } => Role::Anchor,
        _ => Role::Movement,
    }
}

/// Nodes of which only the last one's result is ever stored. Elementwise nodes before the anchor may feed a reduction.
#[derive(Clone, Debug)]
pub struct FusedGroup<'g> {
    /// In execution order.
    pub nodes: Vec<&'g Node>,
    pub anchor: Option<&'g Node>,
    /// Nodes that lead to the anchor's operands, and that it computes for itself. Other groups may do so too.
    pub inlined: Vec<&'g Node>,
}

impl<'g> FusedGroup<'g> {
    pub fn root(&self) -> &'g Node {
        self.nodes[self.nodes.len() - 1]
    }
}

/// The groups of a graph, in an order in which they can run.
pub(crate) fn groups(graph: &Graph, goal: Goal) -> Vec<FusedGroup<'_>> {
    let mut grouping = Grouping::new(graph);
    if goal == Goal::Memory {
        graph.nodes().iter().filter(|node| graph.is_node_static(node)).for_each(|node| grouping.end_early(node));
    }
    // Of two layers that meet in an add, one must be stored. It keeps its own requantization, to be stored narrow.
    let (_, refused) = grouping.sweep();
    for anchor in refused {
        let cut = grouping.narrowest_after(anchor);
        grouping.stored[cut.index()] = true;
    }
    let (groups, _) = grouping.sweep();
    if goal != Goal::Memory {
        return groups;
    }
    let widenings: Vec<_> = groups.iter().filter_map(|group| grouping.widening(group.root().result())).collect();
    widenings.iter().for_each(|nodes| grouping.stored[nodes[0].inputs[0].index()] = true);
    grouping.with_own_widenings(grouping.sweep().0)
}

struct Grouping<'g> {
    graph: &'g Graph,
    /// The nodes that read each value.
    readers: Vec<Vec<usize>>,
    stored: Vec<bool>,
    /// The results that join their layer even if they take 64 bits.
    is_requantizing: Vec<bool>,
    /// For each node, those that it computes for itself. `None` for one whose every reader does that.
    inlined: Vec<Option<Vec<&'g Node>>>,
}

/// A node's group, and whether it is among those that feed the group's reduction.
#[derive(Clone, Copy, PartialEq)]
struct Membership {
    group: usize,
    feeds_reduction: bool,
}

impl<'g> Grouping<'g> {
    fn new(graph: &'g Graph) -> Self {
        // Only a store rounds to half precision.
        let mut stored: Vec<bool> = graph.values().map(|value| graph.ty(value).dtype == DType::F16).collect();
        graph.outputs().iter().for_each(|port| stored[port.value.index()] = true);

        let (mut readers, uses) = (vec![Vec::new(); graph.value_count()], graph.use_counts());
        let (mut all_inlined, mut is_inlined) = (vec![None; graph.nodes().len()], vec![false; graph.value_count()]);
        for (index, node) in graph.nodes().iter().enumerate().rev() {
            let result = node.result().index();
            if is_inlined[result] && readers[result].is_empty() && !stored[result] {
                continue;
            }
            let own = inlined(graph, node, &uses);
            for &input in own.iter().chain([&node]).flat_map(|node| &node.inputs) {
                if own.iter().any(|node| node.result() == input) {
                    is_inlined[input.index()] = true;
                } else {
                    readers[input.index()].push(index);
                }
            }
            all_inlined[index] = Some(own);
        }
        Grouping { graph, readers, stored, is_requantizing: vec![false; graph.value_count()], inlined: all_inlined }
    }

    /// Ends the group of a layer that has a routine after its requantization and its clamps.
    fn end_early(&mut self, layer: &Node) {
        let mut end = layer.result();
        match layer.op {
            Op::Conv { .. } | Op::Dense { .. } => {
                let requantization = self.requantization(end);
                requantization.iter().for_each(|value| self.is_requantizing[value.index()] = true);
                end = requantization.last().copied().unwrap_or(end);
                let may_clamp = self.graph.ty(end).dtype != DType::I32;
                while let Some(clamp) =
                    self.follower(end).filter(|node| may_clamp && matches!(node.op, Op::Clamp { .. }))
                {
                    end = clamp.result();
                }
            }
            Op::IntegerSoftmax { .. } => {}
            _ => return,
        }
        self.stored[end.index()] = true;
    }

    /// The values on the way from integer sums to a narrower type: by a rescale, or in 64 bits. There may be no such way.
    fn requantization(&self, sums: Value) -> Vec<Value> {
        let is_start = |node: &&Node| matches!(node.op, Op::Rescale { .. } | Op::Cast { dtype: DType::I64 });
        let is_long = |node: &&Node| self.graph.ty(node.result()).dtype == DType::I64;
        let next = |node: &&'g Node| Some(*node).filter(is_long).and_then(|node| self.follower(node.result()));
        let first = self.follower(sums).filter(is_start);
        let values: Vec<Value> = std::iter::successors(first, next).take(MAX_MEMBERS / 2).map(Node::result).collect();
        let is_narrow = |&value: &Value| matches!(self.graph.ty(value).dtype, DType::I8 | DType::U8 | DType::I16);
        if self.graph.ty(sums).dtype == DType::I32 && values.last().is_some_and(is_narrow) {
            values
        } else {
            Vec::new()
        }
    }

    /// The only reader of a value, if it is elementwise and reads nothing else but constants.
    fn follower(&self, value: Value) -> Option<&'g Node> {
        let [reader] = self.readers[value.index()][..] else { return None };
        let reader = &self.graph.nodes()[reader];
        let reads_constants = reader.inputs[1..].iter().all(|&input| self.graph.constant(input).is_some());
        (!self.stored[value.index()] && reads_constants && self.is_pointwise_use(value, reader)).then_some(reader)
    }

    /// Walks backwards, so that each node can join its readers. Also gives the anchors that found another in place.
    fn sweep(&self) -> (Vec<FusedGroup<'g>>, Vec<&'g Node>) {
        let nodes = self.graph.nodes();
        let (mut groups, mut refused): (Vec<FusedGroup>, _) = (Vec::new(), Vec::new());
        let mut memberships: Vec<Option<Membership>> = vec![None; nodes.len()];
        for (index, node) in nodes.iter().enumerate().rev() {
            let Some(inlined) = &self.inlined[index] else { continue };
            let is_anchor = role(&node.op) == Role::Anchor;
            let offered = self.membership_with_readers(node, &memberships).filter(|membership| {
                let group = &groups[membership.group];
                if is_anchor && group.anchor.is_some() {
                    refused.push(node);
                    return false;
                }
                let mixes_scalars = match is_anchor {
                    true => self.is_scalar(node) || group.nodes.iter().any(|member| self.is_scalar(member)),
                    false => group.anchor.is_some() && self.is_scalar(node),
                };
                group.nodes.len() < MAX_MEMBERS && !mixes_scalars
            });
            let membership = offered.unwrap_or_else(|| {
                groups.push(FusedGroup { nodes: Vec::new(), anchor: None, inlined: Vec::new() });
                Membership { group: groups.len() - 1, feeds_reduction: false }
            });
            groups[membership.group].nodes.push(node);
            if is_anchor {
                groups[membership.group].anchor = Some(node);
                groups[membership.group].inlined = inlined.clone();
            }
            memberships[index] = Some(membership);
        }
        groups.iter_mut().for_each(|group| group.nodes.reverse());
        groups.reverse();
        (groups, refused)
    }

    /// The group of all readers of a node's result, if they are in one and can take it in.
    fn membership_with_readers(&self, node: &Node, memberships: &[Option<Membership>]) -> Option<Membership> {
        let result = node.result();
        if role(&node.op) == Role::Movement || self.stored[result.index()] {
            return None;
        }
        let mut offers = self.readers[result.index()].iter().map(|&index| {
            let (reader, membership) = (&self.graph.nodes()[index], memberships[index]?);
            match reader.op {
                Op::Reduce { .. } => Some(Membership { feeds_reduction: true, ..membership }),
                // A value that is broadcast would be computed again for each copy.
                _ => self.is_pointwise_use(result, reader).then_some(membership),
            }
        });
        let first = offers.next()??;
        offers.all(|offer| offer == Some(first)).then_some(first)
    }

    /// The few cheap nodes that make `value` of narrower integers, if each of its readers could compute them.
    fn widening(&self, value: Value) -> Option<Vec<&'g Node>> {
        let graph = self.graph;
        let is_cheap = |node: &&Node| {
            let is_arithmetic = matches!(node.op, Op::Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul));
            (is_arithmetic || matches!(node.op, Op::Cast { .. } | Op::Rescale { .. }))
                && node.inputs[1..].iter().all(|&input| graph.constant(input).is_some())
                && self.is_pointwise_use(node.inputs[0], node)
                && !self.is_scalar(node)
        };
        let takes_it_in = |&reader: &usize| {
            let reader = &graph.nodes()[reader];
            matches!(reader.op, Op::Reduce { .. }) || self.is_pointwise_use(value, reader)
        };
        if self.stored[value.index()] || !self.readers[value.index()].iter().all(takes_it_in) {
            return None;
        }
        let (mut nodes, mut source) = (Vec::new(), value);
        while graph.ty(source).dtype.size() >= graph.ty(value).dtype.size() {
            let node = graph.producer(source).filter(is_cheap).filter(|_| nodes.len() < MAX_WIDENING)?;
            nodes.insert(0, node);
            source = node.inputs[0];
        }
        graph.ty(source).dtype.is_integer().then_some(nodes)
    }

    /// Drops the groups that only widen, and copies their nodes into those that read them.
    fn with_own_widenings(&self, mut groups: Vec<FusedGroup<'g>>) -> Vec<FusedGroup<'g>> {
        let mut dropped: HashMap<Value, Vec<&Node>> = HashMap::new();
        groups.retain_mut(|group| {
            let result = group.root().result();
            let starts_in_memory = |nodes: &Vec<&Node>| self.stored[nodes[0].inputs[0].index()];
            if let Some(nodes) = self.widening(result).filter(starts_in_memory) {
                dropped.insert(result, nodes);
                return false;
            }
            let inputs = group.nodes.iter().flat_map(|node| &node.inputs);
            let mut nodes: Vec<&Node> = inputs.filter_map(|input| dropped.get(input)).flatten().copied().collect();
            nodes.append(&mut group.nodes);
            group.nodes = nodes;
            true
        });
        groups
    }

    fn is_pointwise_use(&self, value: Value, reader: &Node) -> bool {
        role(&reader.op) == Role::Elementwise && self.graph.ty(reader.result()).shape == self.graph.ty(value).shape
    }

    fn is_scalar(&self, node: &Node) -> bool {
        let is_scalar = |&value: &Value| is_scalar_op(&node.op, self.graph.ty(value).dtype);
        !self.is_requantizing[node.result().index()] && node.inputs.iter().chain(&node.results).any(is_scalar)
    }

    /// The last of the narrowest values that depend on nothing but an anchor's result and constants.
    fn narrowest_after(&self, anchor: &Node) -> Value {
        let size = |value: Value| self.graph.ty(value).dtype.size();
        let mut best = anchor.result();
        let (mut reached, mut open) = (vec![best], std::collections::BTreeSet::new());
        open.extend(self.readers[best.index()].iter().copied());
        while let Some(index) = open.pop_first() {
            let node = &self.graph.nodes()[index];
            let follows = |input: &Value| match self.graph.def(*input) {
                Def::Constant(_) => true,
                _ => reached.contains(input) && self.is_pointwise_use(*input, node),
            };
            if !node.inputs.iter().all(follows) || reached.len() >= MAX_MEMBERS {
                break;
            }
            // With nothing else still to be read, everything so far flows through this result.
            if open.is_empty() && size(node.result()) <= size(best) {
                best = node.result();
            }
            reached.push(node.result());
            open.extend(self.readers[node.result().index()].iter().copied());
        }
        best
    }
}
