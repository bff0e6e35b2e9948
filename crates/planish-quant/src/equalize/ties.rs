//! Finds the channels that must all be multiplied by the same factor.
//!
//! A factor passes through an op such as ReLU, and a sum needs the same one on both of its terms. Pads, slices and
//! concats move a channel to another place. So union-find joins single channels into *slots*, each of which gets one
//! factor. The values that share any slot form a *tie*.

use std::collections::{BTreeMap, HashMap};

use planish_ir::{BinaryOp, Graph, Node, Op, ReduceOp, UnaryOp, Value};

use super::gates;
use crate::union_find::UnionFind;
use crate::weights::Filters;
use crate::{Decision, channels, smoothing};

#[derive(Default)]
pub struct Tie<'g> {
    /// Each value, with the slot of each of its channels.
    pub members: Vec<(Value, Vec<usize>)>,
    /// For each slot, whether something needs its channels as they are.
    pub is_fixed: Vec<bool>,
    /// The layers that read its values and round their weights.
    pub readers: Vec<&'g Node>,
    pub needs_gate: bool,
}

/// How a node takes a positive factor on each channel.
pub enum FactorRole {
    /// Its constants can undo factors on input 0, and put any others on the result.
    Absorbs,
    /// Factors on these inputs come out on the result, so many channels further on.
    Passes(Vec<(Value, isize)>),
    /// They pass once the node is written with a gate.
    Gated,
    Blocks,
}

pub fn role(graph: &Graph, node: &Node, decision: Decision) -> FactorRole {
    let (Some(&x), result) = (node.inputs.first(), graph.ty(node.result())) else { return FactorRole::Blocks };
    let has_channels = |value: Value| {
        let ty = graph.ty(value);
        graph.constant(value).is_none() && ty.shape.last() == Some(&channels::count(ty).into())
    };
    if !has_channels(x) || !has_channels(node.result()) {
        return FactorRole::Blocks;
    }
    let has_constant_bias = node.inputs.get(2).is_none_or(|&bias| graph.constant(bias).is_some());
    let is_layer = Filters::of(graph, node).is_some() && has_constant_bias && !decision.is_product();
    if is_layer || (decision == Decision::Keep && smoothing::is_border(graph, node)) {
        return FactorRole::Absorbs;
    }
    let is_relu = node.op == Op::clamp(0.0, f32::INFINITY);
    if !decision.is_integer() && !is_relu {
        return FactorRole::Blocks;
    }
    let lines_up = |value: &Value| has_channels(*value) && graph.ty(*value).shape.last() == result.shape.last();
    let in_place = |inputs: &[Value]| match inputs.iter().all(lines_up) {
        true => FactorRole::Passes(inputs.iter().map(|&input| (input, 0)).collect()),
        false => FactorRole::Blocks,
    };
    let last = graph.ty(x).rank() - 1;
    match &node.op {
        _ if decision == Decision::Int8 && gates::can_take(graph, node) => FactorRole::Gated,
        // No channel grows past the largest one, so an upper bound cuts off nothing that the range would not.
        Op::Clamp { min, .. } if is_relu || (min.0 == 0.0 && decision == Decision::Int8) => in_place(&[x]),
        Op::Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Min | BinaryOp::Max) => in_place(&node.inputs),
        Op::Binary(BinaryOp::Mul) if node.inputs[0] != node.inputs[1] => in_place(&[gated_operand(graph, node)]),
        Op::Binary(BinaryOp::Prelu) | Op::Unary(UnaryOp::LeakyRelu { .. }) => in_place(&[x]),
        Op::MaxPool { .. } | Op::AvgPool { .. } | Op::Reshape { .. } | Op::Broadcast { .. } => in_place(&[x]),
        Op::Resize(resize) if resize.scales[last].is_none_or(|scale| scale.0 == 1.0) => in_place(&[x]),
        Op::Transpose { perm } if perm[last] == last => in_place(&[x]),
        Op::Reduce { op, axes, .. } if *op != ReduceOp::Product && !axes.contains(&last) => in_place(&[x]),
        Op::Pad { pads, value } if value.0 == 0.0 => FactorRole::Passes(vec![(x, pads[last].0 as isize)]),
        Op::Slice { spans } if spans[last].step == 1 => match spans[last].resolve(channels::count(graph.ty(x))) {
            Some((first, _)) => FactorRole::Passes(vec![(x, -(first as isize))]),
            None => FactorRole::Blocks,
        },
        Op::Concat { axis } if *axis != last => in_place(&node.inputs),
        Op::Concat { .. } if node.inputs.iter().all(|&part| has_channels(part)) => {
            let place = |start: &mut isize, &part: &Value| {
                let end = *start + channels::count(graph.ty(part)) as isize;
                Some((part, std::mem::replace(start, end)))
            };
            FactorRole::Passes(node.inputs.iter().scan(0, place).collect())
        }
        _ => FactorRole::Blocks,
    }
}

/// Of a product's two operands, the one that is not a gate.
fn gated_operand(graph: &Graph, product: &Node) -> Value {
    let (first, second) = (product.inputs[0], product.inputs[1]);
    let is_whole = |value: Value| graph.ty(value).shape == graph.ty(product.result()).shape;
    let is_gate = graph.producer(first).is_some_and(|maker| maker.op == Op::Unary(UnaryOp::Logistic));
    if graph.constant(second).is_none() && is_whole(second) && (is_gate || !is_whole(first)) { second } else { first }
}

/// The ties that have a slot which is free to change.
pub fn find<'g>(graph: &'g Graph, decisions: &[Decision]) -> Vec<Tie<'g>> {
    let count = |value: Value| if graph.constant(value).is_some() { 0 } else { channels::count(graph.ty(value)) };
    // The channels of all values are numbered in a row.
    let mut firsts = vec![0];
    graph.values().for_each(|value| firsts.push(firsts[value.index()] + count(value)));
    let channels_of = |value: Value| firsts[value.index()]..firsts[value.index() + 1];
    let (mut slots, mut groups) = (UnionFind::new(firsts[graph.value_count()]), UnionFind::new(graph.value_count()));

    let mut fixed: Vec<Value> = graph.inputs().iter().chain(graph.outputs()).map(|port| port.value).collect();
    let (uses, mut readers, mut gated) = (graph.use_counts(), vec![], vec![]);
    for (node, &decision) in graph.nodes().iter().zip(decisions) {
        // Shared weights would have to be copied.
        let shares_weights = Filters::of(graph, node).is_some() && uses[node.inputs[1].index()] > 1;
        let passing = match role(graph, node, decision) {
            FactorRole::Absorbs if !shares_weights => {
                readers.extend(decision.multiplies_integers().then_some(node));
                continue;
            }
            FactorRole::Passes(inputs) => inputs,
            FactorRole::Gated => {
                gated.push(node.result());
                vec![(node.inputs[0], 0)]
            }
            _ => {
                fixed.extend(node.inputs.iter().chain(&node.results));
                continue;
            }
        };
        fixed.extend(node.inputs.iter().filter(|input| passing.iter().all(|(passed, _)| passed != *input)));
        let result = channels_of(node.result());
        for (input, shift) in passing {
            groups.join(input.index(), node.result().index());
            for (place, channel) in (shift..).zip(channels_of(input)) {
                if let Some(same) = usize::try_from(place).ok().and_then(|place| result.clone().nth(place)) {
                    slots.join(channel, same);
                }
            }
        }
    }

    let mut is_fixed = vec![false; firsts[graph.value_count()]];
    fixed.into_iter().flat_map(channels_of).for_each(|channel| is_fixed[slots.root(channel)] = true);
    let (mut ties, mut numbers) = (BTreeMap::<usize, Tie>::new(), HashMap::new());
    for value in graph.values().filter(|&value| count(value) > 0) {
        let tie = ties.entry(groups.root(value.index())).or_default();
        let number = |channel: usize| {
            *numbers.entry(slots.root(channel)).or_insert_with_key(|&root| {
                tie.is_fixed.push(is_fixed[root]);
                tie.is_fixed.len() - 1
            })
        };
        let own = channels_of(value).map(number).collect();
        tie.members.push((value, own));
    }
    readers
        .into_iter()
        .for_each(|layer| ties.entry(groups.root(layer.inputs[0].index())).or_default().readers.push(layer));
    gated.into_iter().for_each(|value| ties.entry(groups.root(value.index())).or_default().needs_gate = true);
    ties.into_values().filter(|tie| tie.is_fixed.contains(&false)).collect()
}
