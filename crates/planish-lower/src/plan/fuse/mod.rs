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
//! Where memory is scarce, [`for_memory`] has further rules.

mod for_memory;

use planish_ir::{DType, Def, Graph, Node, Op, Value};
use planish_kernel::Goal;

use crate::plan::inline::inlined;
use crate::plan::spec::is_scalar_op;

/// Bounds the code of a formula, which a tile repeats for each of its accumulators.
const MAX_MEMBERS: usize = 32;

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
    if goal == Goal::Memory { grouping.with_narrow_tensors(&groups) } else { groups }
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
