//! Computes i64 in i32 wherever [interval analysis](planish_opt::intervals) proves that the numbers fit.
//!
//! No accelerator takes i64, and LiteRT itself lacks some of its kernels. Each such node is put between two casts. The
//! cast to i32 looks through a cast to i64, so a chain of these nodes keeps only the casts at its ends.

use std::collections::HashMap;

use planish_ir::{BinaryOp, Builder, DType, Graph, Op, QuantRule, Result, Rewriter, UnaryOp, Value};

/// Whether the op gives the same numbers in either width, as long as they fit.
fn ignores_width(op: &Op) -> bool {
    match op {
        Op::Binary(BinaryOp::ShiftLeft) | Op::Unary(UnaryOp::Not) => false,
        Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Cast { .. } | Op::Reduce { .. } | Op::Cumulative { .. } => {
            true
        }
        Op::ArgExtreme { .. } | Op::TopK { .. } | Op::CheckIndexes(_) | Op::DataSize { .. } => true,
        _ => op.info().selector.is_some() || op.info().quant == QuantRule::SameScale,
    }
}

pub(super) fn narrow(graph: &Graph) -> Result<Graph> {
    let is_wide = |value: Value| graph.ty(value).dtype == DType::I64;
    if !graph.nodes().iter().flat_map(|node| node.inputs.iter().chain(&node.results)).any(|&value| is_wide(value)) {
        return Ok(graph.clone());
    }
    let intervals = planish_opt::intervals(graph);
    let fits = |value: Value| is_wide(value) && !graph.ty(value).is_quantized() && intervals[value.index()].fits_i32();
    let mut narrow_forms = HashMap::new();
    Rewriter::rewrite(graph, |builder, node, inputs| {
        // Indexes may be narrower than the elements that they pick.
        let is_index = |position: usize| node.op.info().selector == Some(position);
        let elements =
            node.inputs.iter().enumerate().filter(|&(position, _)| !is_index(position)).map(|(_, &input)| input);
        let all_fit = elements.chain([node.result()]).filter(|&value| is_wide(value)).all(fits);
        let narrows = |position: usize| fits(node.inputs[position]) && (all_fit || is_index(position));
        let narrows_result = all_fit && is_wide(node.result());
        if !ignores_width(&node.op) || !(narrows_result || (0..inputs.len()).any(narrows)) {
            return Ok(None);
        }
        let mut inputs = inputs.to_vec();
        for (_, input) in inputs.iter_mut().enumerate().filter(|&(position, _)| narrows(position)) {
            let narrow = narrow_forms.get(input).copied().map_or_else(|| as_i32(builder, *input), Ok)?;
            narrow_forms.insert(std::mem::replace(input, narrow), narrow);
        }
        let result = match node.op {
            Op::Cast { dtype } => cast(builder, inputs[0], if narrows_result { DType::I32 } else { dtype })?,
            _ => builder.push_node(node.op.clone(), &inputs, graph.declared_elem(node).as_ref())?.result(),
        };
        cast(builder, result, graph.ty(node.result()).dtype).map(Some)
    })
}

fn cast(builder: &mut Builder, x: Value, dtype: DType) -> Result<Value> {
    builder.formula([x], |[x]| x.cast(dtype))
}

fn as_i32(builder: &mut Builder, x: Value) -> Result<Value> {
    let source = builder.producer(x).filter(|node| matches!(node.op, Op::Cast { .. })).map(|node| node.inputs[0]);
    // A cast of a constant is folded later.
    cast(builder, source.filter(|&source| builder.ty(source).dtype == DType::I32).unwrap_or(x), DType::I32)
}
