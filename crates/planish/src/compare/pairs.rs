//! Finds the values that mean the same in two graphs.

use std::collections::{HashMap, HashSet};

use planish_ir::{Bindings, DType, Graph, Node, Op, QuantRule, Value};

use super::readers::{Readers, saturates};

pub(super) struct Pair {
    pub name: String,
    pub op: &'static str,
    /// The op that makes its activation one, unless that is a plain clamp.
    pub activation: Option<&'static str>,
    /// The names of its nodes in the source, and of those that read its result.
    pub members: Vec<String>,
    pub consumers: Vec<String>,
    pub source: Value,
    pub other: Value,
    /// An input or an output, whose scale no equalisation may change.
    pub is_port: bool,
    /// Whether the other model may count its channels in the steps to which it then rounds them.
    pub may_be_in_steps: bool,
    /// Whether it is a float layer on a rounded input in the other model.
    pub rounds_input: bool,
}

impl Pair {
    fn new(name: &str, op: &'static str, [source, other]: [Value; 2], is_port: bool) -> Self {
        let (name, members, consumers) = (name.to_owned(), vec![], vec![]);
        let (activation, may_be_in_steps, rounds_input) = (None, false, false);
        Self { name, op, activation, members, consumers, source, other, is_port, may_be_in_steps, rounds_input }
    }
}

/// Inputs and outputs go by position, and the rest by name. In the order of `source`.
///
/// `sizes` are those of both graphs on each sample. A value whose size depends on data is left out, since the two may not
/// agree on it.
pub(super) fn find(source: &Graph, other: &Graph, sizes: &[[Bindings; 2]]) -> Vec<Pair> {
    let (our_readers, their_readers) = (Readers::of(source), Readers::of(other));
    let (source_ends, other_ends) = (ends(source, &our_readers), ends(other, &their_readers));
    let names: HashSet<&str> = source.nodes().iter().map(|node| &*node.name).collect();
    // Where several nodes came from one, the last gives its result.
    let by_name: HashMap<&str, Value> =
        layers(other).map(|node| (source_name(&node.name, &names), other_ends[node.result().index()])).collect();
    let last: HashMap<&str, Value> =
        layers(source).map(|node| (&*node.name, source_ends[node.result().index()])).collect();
    let outputs = source.outputs().iter().zip(other.outputs());
    let outputs: HashMap<Value, Value> =
        outputs.map(|(ours, theirs)| (stored(source, ours.value), stored(other, theirs.value))).collect();

    let inputs = source.inputs().iter().zip(other.inputs()).map(|(ours, theirs)| {
        let quantizes = |node: &&Node| {
            node.op == Op::Quantize && node.inputs[0] == theirs.value && !their_readers.rounds_for_products(node)
        };
        let value = other.nodes().iter().find(quantizes).map_or(theirs.value, Node::result);
        Pair::new(&ours.name, "input", [ours.value, value], true)
    });
    let inner = layers(source).filter_map(|node| {
        let end = source_ends[node.result().index()];
        let output = outputs.get(&end);
        let named = by_name.get(&*node.name).filter(|_| last[&*node.name] == end);
        Some(Pair::new(&node.name, node.op.name(), [end, *output.or(named)?], output.is_some()))
    });
    let mut seen = HashSet::new();
    let fits = |pair: &Pair| {
        let (ours, theirs) = (source.ty(pair.source), other.ty(pair.other));
        let is_real = [ours, theirs].iter().all(|ty| ty.dtype == DType::F32 || ty.uniform_quant().is_some());
        let dims = |[our_sizes, their_sizes]: &[Bindings; 2]| {
            let shape = our_sizes.shape(&ours.shape).ok()?;
            shape.fixed().filter(|_| their_sizes.shape(&theirs.shape).is_ok_and(|theirs| theirs == shape))
        };
        let all_dims: Option<Vec<_>> = sizes.iter().map(dims).collect();
        let has_elements = all_dims.is_some_and(|all| all.iter().any(|dims| !dims.contains(&0)));
        is_real && has_elements && seen.insert(pair.source)
    };
    let mut pairs = with_activations(source, &our_readers, inputs.chain(inner).filter(fits).collect());
    let is_rounding = |node: &&Node| {
        let has_integer_weights = || other.producer(node.inputs[1]).is_some_and(|weights| weights.op == Op::Dequantize);
        node.op.info().quant == QuantRule::Weighted
            && other.rounded_input(node.inputs[0]).is_some()
            && has_integer_weights()
    };
    let rounding: HashSet<&str> =
        layers(other).filter(is_rounding).map(|node| source_name(&node.name, &names)).collect();
    for pair in &mut pairs {
        pair.consumers = our_readers.consumers(pair.source).iter().map(|node| node.name.to_string()).collect();
        pair.may_be_in_steps = their_readers.is_only_rounded(pair.other);
        pair.rounds_input = rounding.contains(&*pair.name);
    }
    pairs
}

/// Makes one pair of each layer and its activation. It compares the last of their values that has a partner.
fn with_activations(source: &Graph, readers: &Readers, pairs: Vec<Pair>) -> Vec<Pair> {
    let (inputs, inner): (Vec<Pair>, Vec<Pair>) = pairs.into_iter().partition(|pair| pair.op == "input");
    let mut by_value: HashMap<Value, Pair> = inner.into_iter().map(|pair| (pair.source, pair)).collect();
    let (mut merged, mut taken) = (inputs, HashSet::new());
    for head in source.nodes().iter().filter(|node| node.results.len() == 1) {
        if taken.contains(&head.result()) {
            continue;
        }
        let activation = if is_layer(head) { readers.activation_of(head.result()) } else { vec![] };
        let members: Vec<&Node> = [head].into_iter().chain(activation).collect();
        taken.extend(members.iter().map(|node| node.result()));
        let paired: Vec<Pair> = members.iter().filter_map(|node| by_value.remove(&node.result())).collect();
        let Some((name, op)) = paired.first().map(|first| (first.name.clone(), first.op)) else { continue };
        let last = paired.into_iter().next_back().expect("there is a first");
        let end = members.iter().position(|node| node.result() == last.source).expect("a member has found it");
        let curve = members[1..=end].iter().find(|node| saturates(&node.op) && !matches!(node.op, Op::Clamp { .. }));
        let activation = curve.map(|node| node.op.name()).filter(|&curve| curve != op);
        let mut members: Vec<String> = members.iter().map(|node| node.name.to_string()).collect();
        members.push(name.clone());
        merged.push(Pair { name, op, activation, members, ..last });
    }
    merged
}

/// Whether most layers with weights found no partner, as when a converter has renamed them.
/// `sized` has the same nodes as `source`, at fixed sizes.
pub(super) fn are_few(source: &Graph, sized: &Graph, pairs: &[Pair]) -> bool {
    let paired: HashSet<&str> = pairs.iter().flat_map(|pair| &pair.members).map(String::as_str).collect();
    let weighted = source
        .nodes()
        .iter()
        .zip(sized.nodes())
        .filter(|(node, sized_node)| is_layer(node) && sized.macs(sized_node) > 0);
    let weighted = weighted.map(|(node, _)| node);
    let (found, lost): (Vec<_>, Vec<_>) = weighted.partition(|node| paired.contains(&*node.name));
    lost.len() > found.len()
}

fn layers(graph: &Graph) -> impl Iterator<Item = &Node> {
    graph.nodes().iter().filter(|node| is_layer(node))
}

fn is_layer(node: &Node) -> bool {
    node.results.len() == 1 && !matches!(node.op, Op::Quantize | Op::Dequantize | Op::DynamicFakeQuantize { .. })
}

/// Names in a file are unique, so a writer may have added `_1`, or the op as in `/Conv`.
fn source_name<'a>(name: &'a str, known: &HashSet<&str>) -> &'a str {
    let unnumbered = name.rsplit_once('_').filter(|(_, suffix)| suffix.parse::<usize>().is_ok());
    let stems = [unnumbered, name.rsplit_once('/')].into_iter().flatten().map(|(stem, _)| stem);
    [name].into_iter().chain(stems).find(|name| known.contains(name)).unwrap_or(name)
}

/// For each value, where its layer ends: after the clamps and the quantize that alone read it. A quantized layer
/// may do their work itself, so what it gives before them is not comparable.
fn ends(graph: &Graph, readers: &Readers) -> Vec<Value> {
    let (uses, mut ends) = (graph.use_counts(), graph.values().collect::<Vec<_>>());
    for node in graph.nodes().iter().rev() {
        let ends_a_layer = matches!(node.op, Op::Clamp { .. } | Op::Quantize) && !readers.rounds_for_products(node);
        if ends_a_layer && uses[node.inputs[0].index()] == 1 {
            ends[node.inputs[0].index()] = ends[node.result().index()];
        }
    }
    ends
}

/// An output before it is dequantized.
fn stored(graph: &Graph, value: Value) -> Value {
    graph.producer(value).filter(|node| node.op == Op::Dequantize).map_or(value, |node| node.inputs[0])
}
