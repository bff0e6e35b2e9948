//! The rules of fusion that keep code and tensors small.
//!
//! All layers of one kind share a routine, which knows only requantization and clamps. So their groups end there, and the
//! rest works in place on each row.
//!
//! Where several groups read one tensor widened to 32 bits, as the mean and the gate of a squeeze-and-excitation block do,
//! the narrow one is stored and each widens it for itself.

use std::collections::HashMap;

use planish_ir::{BinaryOp, DType, Node, Op, Value};

use super::{FusedGroup, Grouping, MAX_MEMBERS};

/// A cast, a zero point, a shift and a scale.
const MAX_WIDENING: usize = 4;

impl<'g> Grouping<'g> {
    /// Ends the group of a layer that has a routine after its requantization and its clamps.
    pub(super) fn end_early(&mut self, layer: &Node) {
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

    /// Groups the nodes anew, so that none of `groups` stores a tensor that it has only widened.
    pub(super) fn with_narrow_tensors(&mut self, groups: &[FusedGroup]) -> Vec<FusedGroup<'g>> {
        let widenings: Vec<_> = groups.iter().filter_map(|group| self.widening(group.root().result())).collect();
        widenings.iter().for_each(|nodes| self.stored[nodes[0].inputs[0].index()] = true);
        self.with_own_widenings(self.sweep().0)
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
}
