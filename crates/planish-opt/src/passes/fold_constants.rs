//! Constant folding: computes nodes whose inputs are all constants, unless that would bloat the model.
//!
//! One sweep suffices, since a folded result is a constant by the time that its readers are seen. A transpose of
//! weights folds. `dequantize` of int8 weights would be four times their size, so it folds only once the model is to be
//! run.

use std::collections::HashSet;

use planish_interp::Budget;
use planish_ir::{DType, Error, Graph, Node, Op, QuantRule, Result, Rewriter, Type, Value};

use super::Options;

/// How much larger than its inputs a folded result may be.
pub(crate) const GROWTH_BUDGET: usize = 1024;

/// Measures in bytes, so compressed weights stay compressed.
pub(super) fn run(graph: &Graph, _: &Options) -> Result<Graph> {
    fold_all(graph, Budget::bytes(GROWTH_BUDGET), false)
}

/// Measures in elements, so weights become the type that kernels compute with.
pub(super) fn widen(graph: &Graph, options: &Options) -> Result<Graph> {
    fold_all(graph, Budget::elements(GROWTH_BUDGET), options.keeps_halves)
}

/// Takes f16 for f32, so that scales can fold into such weights, and the quantizer can read them.
pub(super) fn widen_f16(graph: &Graph, options: &Options) -> Result<Graph> {
    let measure = |ty: &Type| Some(ty.byte_size()? * if ty.dtype == DType::F16 { 2 } else { 1 });
    let graph = if options.keeps_halves { &with_half_lookups(graph)? } else { graph };
    fold_all(graph, Budget { measure, ..Budget::bytes(GROWTH_BUDGET) }, options.keeps_halves)
}

/// `gather(cast(table), i) => cast(gather(table, i))`, for a large table of f16.
fn with_half_lookups(graph: &Graph) -> Result<Graph> {
    let rewritten = Rewriter::rewrite(graph, |builder, node, inputs| {
        let is_lookup = matches!(node.op, Op::Gather { .. });
        let Some(table) = is_lookup.then(|| graph.stored_halves(node.inputs[0])).flatten() else { return Ok(None) };
        let table = builder.add_constant(table.clone());
        let rows = builder.push(node.op.clone(), &[table, inputs[1]])?;
        builder.push(Op::Cast { dtype: DType::F32 }, &[rows]).map(Some)
    })?;
    rewritten.prune()
}

fn fold_all(graph: &Graph, budget: Budget, keeps_halves: bool) -> Result<Graph> {
    let mut kept = if keeps_halves { graph.half_weights() } else { HashSet::new() };
    kept.extend(graph.nodes().iter().filter_map(|node| weights_of_rounded_input(graph, node)));
    let mut rewriter = Rewriter::new(graph)?;
    for node in graph.nodes() {
        if kept.contains(&node.result()) {
            rewriter.copy(node)?;
            continue;
        }
        match fold_node(&mut rewriter, graph, node, budget)? {
            Some(results) => node.results.iter().zip(results).for_each(|(&old, new)| rewriter.replace(old, new)),
            None => rewriter.copy(node)?,
        }
    }
    rewriter.finish()
}

/// The dequantized weights of a layer whose input is rounded too. However few they are, it needs them as integers.
fn weights_of_rounded_input(graph: &Graph, layer: &Node) -> Option<Value> {
    let weights = (layer.op.info().quant == QuantRule::Weighted).then(|| layer.inputs[1])?;
    let is_dequantized = graph.producer(weights)?.op == Op::Dequantize;
    (is_dequantized && graph.rounded_input(layer.inputs[0]).is_some()).then_some(weights)
}

/// The results of a node of `graph` as new constants, if it folds.
fn fold_node(new: &mut Rewriter, graph: &Graph, node: &Node, budget: Budget) -> Result<Option<Vec<Value>>> {
    let inputs = new.enter(node);
    let folded = planish_interp::fold(new, &node.op, &inputs, graph.declared_elem(node).as_ref(), budget);
    folded.map_err(|error| Error::Invalid(error.to_string()))
}
