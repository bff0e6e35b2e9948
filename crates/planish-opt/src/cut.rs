//! Takes a part of a graph: from the results of some nodes to those of others.

use std::collections::HashSet;

use planish_ir::{Builder, Dim, Error, Graph, Port, Result, Shape, Type, Value};

/// The part's inputs are the `feeds`, and then those of the graph that it still needs. Its outputs are the `fetches`, or
/// else the graph's. A name is that of a port, or else of a node. State stays if the part reads it.
pub fn cut(graph: &Graph, feeds: &[String], fetches: &[String]) -> Result<Graph> {
    let named =
        |names: &[String]| names.iter().map(|name| Ok((name.clone(), find(graph, name)?))).collect::<Result<Vec<_>>>();
    let listed = |ports: &[Port]| ports.iter().map(|port| (port.name.clone(), port.value)).collect::<Vec<_>>();
    let mut inputs = named(feeds)?;
    let mut outputs = if fetches.is_empty() { listed(graph.caller_outputs()) } else { named(fetches)? };
    let fed: HashSet<Value> = inputs.iter().map(|&(_, value)| value).collect();

    let old_state = &graph.inputs()[graph.caller_inputs().len()..];
    let mut needed = needed_by(graph, &outputs, &fed);
    let has_state = old_state.iter().any(|port| needed.contains(&port.value));
    if has_state {
        outputs.extend(listed(&graph.outputs()[graph.caller_outputs().len()..]));
        needed = needed_by(graph, &outputs, &fed);
    }
    inputs.extend(listed(graph.caller_inputs()).into_iter().filter(|(_, value)| needed.contains(value)));
    inputs.extend(listed(old_state).into_iter().filter(|_| has_state));

    let mut part = Builder::new(graph.name());
    let mut copies = vec![None; graph.value_count()];
    for (name, value) in &inputs {
        copies[value.index()] = Some(part.input(name, as_input(name, graph.ty(*value)))?);
    }
    let copy_of = |part: &mut Builder, copies: &[Option<Value>], value: Value| {
        copies[value.index()].or_else(|| part.copy_constant(graph, value)).expect("what is needed has been copied")
    };
    for node in graph.nodes().iter().filter(|node| node.results.iter().any(|result| needed.contains(result))) {
        let operands: Vec<_> = node.inputs.iter().map(|&input| copy_of(&mut part, &copies, input)).collect();
        part.stand_for(node);
        let results = &part.push_node(node.op.clone(), &operands, graph.declared_elem(node).as_ref())?.results;
        node.results.iter().zip(results).for_each(|(old, &new)| _ = copies[old.index()].get_or_insert(new));
    }
    for (name, value) in &outputs {
        let copy = copy_of(&mut part, &copies, *value);
        part.output(name, copy);
    }
    part.set_state(if has_state { graph.state().to_vec() } else { Vec::new() });
    with_known_sizes(part.finish()?)
}

fn find(graph: &Graph, name: &str) -> Result<Value> {
    let port = graph.caller_inputs().iter().chain(graph.caller_outputs()).find(|port| port.name == name);
    // The last of the nodes that came from one source node gives its tensor.
    let node = |is_named: &dyn Fn(&planish_ir::Node) -> bool| graph.nodes().iter().rfind(|node| is_named(node));
    let result =
        || node(&|node| *node.origin == *name).or_else(|| node(&|node| *node.name == *name)).map(|node| node.result());
    port.map(|port| port.value)
        .or_else(result)
        .ok_or_else(|| Error::Invalid(format!("there is no node {name:?} to cut at")))
}

/// The values that the outputs come from, short of those that are fed. A size that depends on data needs its node.
fn needed_by(graph: &Graph, outputs: &[(String, Value)], fed: &HashSet<Value>) -> HashSet<Value> {
    let mut needed: HashSet<Value> =
        outputs.iter().map(|&(_, value)| value).filter(|value| !fed.contains(value)).collect();
    let told: Vec<_> = fed.iter().flat_map(|&value| graph.ty(value).shape.iter().filter_map(Dim::as_symbol)).collect();
    let mut sizes = HashSet::new();
    for node in graph.nodes().iter().rev() {
        if node.op.defined_symbol().is_some_and(|symbol| sizes.contains(symbol) && !told.contains(&symbol)) {
            needed.insert(node.result());
        }
        if node.results.iter().any(|result| needed.contains(result)) {
            needed.extend(node.inputs.iter().filter(|input| !fed.contains(input)));
            sizes.extend(node.op.symbols());
        }
    }
    needed
}

/// An input's axis is a number or a symbol, so a formula becomes a symbol of its own.
fn as_input(name: &str, ty: &Type) -> Type {
    let dim = |(axis, dim): (usize, &Dim)| match dim.is_open() && dim.as_symbol().is_none() {
        true => Dim::symbol(&format!("{name}_{axis}")),
        false => dim.clone(),
    };
    Type::new(ty.elem(), ty.shape.iter().enumerate().map(dim).collect::<Shape>())
}

/// Fails if the part still computes with the size of an input that it no longer has.
fn with_known_sizes(part: Graph) -> Result<Graph> {
    let known = [part.input_symbols(), part.data_symbols()].concat();
    match part.symbols().into_iter().find(|symbol| !known.contains(&symbol)) {
        Some(lost) => Err(Error::Invalid(format!(
            "the part needs the size `{}`, which none of its inputs has; fix it with --size, convert to .pir, and cut that",
            lost.name
        ))),
        None => Ok(part),
    }
}
