//! Moves work on a whole sequence into the loop that reads it a row at a time: the reverse of hoisting.
//!
//! A recurrent layer multiplies all its inputs by their weights before its loop, since one large product is the fastest. But
//! the result has an entry for each gate, and may be the largest tensor of the model. Where memory is scarce, each turn
//! computes only its own row:
//!
//! ```text
//! g = dense(x)  [40, 1, 128]           loop over x  [40, 1, 6]
//! loop over g                     =>     row = dense(x[i])  [1, 128]
//!   row = g[i]
//! ```

use planish_ir::{Body, Dynamic, Graph, Node, Op, Result, Rewriter, Value};

use super::{Options, is_pointwise};

const ROW: Op = Op::Gather { axis: 0, batch_dims: 0 };

/// The nodes that lead to one operand of a loop, first to last.
type Chain<'g> = Vec<&'g Node>;

pub(super) fn run(graph: &Graph, options: &Options) -> Result<Graph> {
    if !options.saves_memory || !graph.nodes().iter().any(|node| matches!(node.op, Op::While { .. })) {
        return Ok(graph.clone());
    }
    let (mut new, uses) = (Rewriter::new(graph)?, graph.use_counts());
    for node in graph.nodes() {
        let Op::While { condition, body } = &node.op else {
            new.copy(node)?;
            continue;
        };
        let chain = |index: usize| match uses[node.results[index].index()] {
            0 if is_read_by_rows(condition, body, index) => chain_to(graph, &uses, node.inputs[index]),
            _ => Chain::new(),
        };
        let chains: Vec<Chain> = (0..node.inputs.len()).map(chain).collect();
        let source = |(chain, &input): (&Chain, &Value)| chain.first().map_or(input, |first| first.inputs[0]);
        let sources: Vec<Value> = chains.iter().zip(&node.inputs).map(source).collect();
        let [condition, body] = [condition, body].map(|inner| with_chains(inner, graph, &chains));
        new.stand_for(node);
        let inputs: Vec<Value> = sources.iter().map(|&source| new.get(source)).collect();
        let results = new.push_node(Op::While { condition: condition?, body: body? }, &inputs, None)?.results.clone();
        node.results.iter().zip(results).for_each(|(&old, result)| new.replace(old, result));
    }
    new.finish()
}

/// Whether a loop only picks one row of an operand on each turn.
fn is_read_by_rows(condition: &Body, body: &Body, index: usize) -> bool {
    let sequence = body.inputs()[index].value;
    let picks_a_row = |node: &Node| node.op == ROW && node.inputs[0] == sequence && body.ty(node.inputs[1]).rank() == 0;
    // Handing it on is a use too.
    body.keeps(index)
        && body.use_counts()[sequence.index()] == 2
        && body.nodes().iter().any(picks_a_row)
        && condition.use_counts()[condition.inputs()[index].value.index()] == 0
}

/// The nodes that make `sequence` row by row, from the smallest tensor that they can start with.
fn chain_to<'g>(graph: &'g Graph, uses: &[usize], sequence: Value) -> Chain<'g> {
    let keeps_rows = |node: &&Node| {
        let rank = graph.ty(node.result()).rank();
        let is_dense = matches!(node.op, Op::Dense { .. } | Op::ScaledDense { dynamic: Dynamic::Off });
        let is_shared = |&input: &Value| {
            graph.constant(input).is_some() && (is_dense || node.op == Op::Table || graph.ty(input).rank() < rank)
        };
        let is_by_rows = if is_dense { rank > 2 } else { rank > 1 && is_pointwise(&node.op) };
        is_by_rows && graph.ty(node.inputs[0]).rank() == rank && node.inputs[1..].iter().all(is_shared)
    };
    let producer = |value: Value| graph.producer(value).filter(|_| uses[value.index()] == 1).filter(keeps_rows);
    let mut chain: Chain = std::iter::successors(producer(sequence), |node| producer(node.inputs[0])).collect();
    let bytes = |value: Value| {
        let ty = graph.ty(value);
        ty.shape.iter().skip(1).map(|dim| dim.size().bounds().1 as f64).product::<f64>() * ty.dtype.size() as f64
    };
    let sources = [sequence].into_iter().chain(chain.iter().map(|node| node.inputs[0]));
    let smallest = sources.enumerate().min_by(|a, b| bytes(a.1).total_cmp(&bytes(b.1)));
    chain.truncate(smallest.map_or(0, |(length, _)| length));
    chain.reverse();
    chain
}

/// A body that takes the start of each chain in the place of its end, and applies the chain to the row that it picks.
fn with_chains(body: &Body, outer: &Graph, chains: &[Chain]) -> Result<Body> {
    let chain_of = |value: Value| body.inputs().iter().zip(chains).find(|(port, _)| port.value == value);
    let chain_of = |value: Value| chain_of(value).map_or(&[][..], |(_, chain)| chain);
    let mut new = Rewriter::with_inputs(body, |port| match chain_of(port.value).first() {
        Some(first) => outer.ty(first.inputs[0]).clone(),
        None => body.ty(port.value).clone(),
    })?;
    for node in body.nodes() {
        new.copy(node)?;
        for link in node.inputs.first().map_or(&[][..], |&sequence| chain_of(sequence)) {
            let mut inputs = vec![new.get(node.result())];
            inputs.extend(link.inputs[1..].iter().filter_map(|&constant| new.copy_constant(outer, constant)));
            new.stand_for(link);
            let row = new.push(link.op.clone(), &inputs)?;
            new.replace(node.result(), row);
        }
    }
    Ok(new.finish()?.into())
}
