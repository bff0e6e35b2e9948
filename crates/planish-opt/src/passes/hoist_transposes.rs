//! Moves the transpose of an input above its quantization, where memory is scarce.
//!
//! A model from PyTorch takes its picture plane by plane. `transpose(quantize(x))` must hold all planes before the first row
//! of pixels is whole. `quantize(transpose(x))` reads each row straight from the caller's buffer.

use planish_ir::{Def, Graph, Node, Op, Result, Rewriter, Value};

use super::{Options, is_pointwise};

pub(super) fn run(graph: &Graph, options: &Options) -> Result<Graph> {
    if !options.saves_memory {
        return Ok(graph.clone());
    }
    let (mut new, uses) = (Rewriter::new(graph)?, graph.use_counts());
    let treats_all_alike = |node: &&Node| {
        let is_shared = |&input: &Value| node.op == Op::Table || graph.ty(input).rank() == 0;
        is_pointwise(&node.op) && node.inputs[1..].iter().all(is_shared)
    };
    let producer = |value: Value| graph.producer(value).filter(|_| uses[value.index()] == 1).filter(treats_all_alike);
    for node in graph.nodes() {
        let last = matches!(node.op, Op::Transpose { .. }).then(|| producer(node.inputs[0])).flatten();
        let chain: Vec<&Node> = std::iter::successors(last, |link| producer(link.inputs[0])).collect();
        let source = chain.last().map(|first| first.inputs[0]);
        let Some(source) = source.filter(|&source| matches!(graph.def(source), Def::Input(_))) else {
            new.copy(node)?;
            continue;
        };
        new.stand_for(node);
        let source = new.get(source);
        let mut value = new.push(node.op.clone(), &[source])?;
        for link in chain.into_iter().rev() {
            let mut inputs = new.enter(link);
            inputs[0] = value;
            value = new.push(link.op.clone(), &inputs)?;
        }
        new.replace(node.result(), value);
    }
    new.finish()
}
