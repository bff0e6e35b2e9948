//! Groups ops into parts that run in turn, and lifts each into a function.

use std::collections::HashMap;

use planish_ir::{Builder, Graph, Result, Rewriter, Tensor, Value};

use crate::ops::{copy_constant, is_constant};
use crate::{CPU, Split};

/// Ops of one device that need nothing from a later part. So parts never form a cycle.
#[derive(Clone, Debug)]
pub struct Part {
    pub device: usize,
    /// Positions in [`Split::ops`], in order.
    pub ops: Vec<usize>,
}

/// A part as a function, with its own copy of each constant that it reads.
pub struct Lifted {
    pub graph: Graph,
    /// What its ports are in the whole graph.
    pub inputs: Vec<Value>,
    pub outputs: Vec<Value>,
}

impl Split {
    /// Each device in turn takes all of its ops that can run. For two devices, that gives the fewest parts.
    pub fn parts(&self) -> Vec<Part> {
        let devices = self.ops.iter().map(|placed| placed.device + 1).max().unwrap_or(0);
        (0..devices).map(|first| self.parts_from(first)).min_by_key(Vec::len).unwrap_or_default()
    }

    fn parts_from(&self, mut device: usize) -> Vec<Part> {
        let mut is_ready: Vec<bool> = self.graph.values().map(|value| self.graph.producer(value).is_none()).collect();
        let (mut waiting, mut parts) = (Vec::from_iter(0..self.ops.len()), vec![]);
        loop {
            let runs = |&mut index: &mut usize| {
                let placed = &self.ops[index];
                let runs = placed.device == device && placed.op.inputs.iter().all(|input| is_ready[input.index()]);
                placed.op.outputs.iter().for_each(|output| is_ready[output.index()] = runs);
                runs
            };
            let ops: Vec<usize> = waiting.extract_if(.., runs).collect();
            parts.extend((!ops.is_empty()).then_some(Part { device, ops }));
            let Some(&next) = waiting.first() else { return parts };
            device = self.ops[next].device;
        }
    }

    /// The whole graph with each part's ops next to each other, since delegates and compilers take runs of ops.
    pub fn in_order(&self, parts: &[Part]) -> Result<Graph> {
        let (graph, mut rewriter) = (&self.graph, Rewriter::new(&self.graph)?);
        for node in graph.nodes().iter().filter(|node| is_constant(graph, node.result())) {
            rewriter.copy(node)?;
        }
        for &node in parts.iter().flat_map(|part| &part.ops).flat_map(|&op| &self.ops[op].op.nodes) {
            rewriter.copy(&graph.nodes()[node])?;
        }
        rewriter.finish()
    }

    /// `name` names a port. An accelerator's part keeps the state that its ops keep; a CPU's gets it through ports.
    pub fn lift(&self, part: &Part, mut name: impl FnMut(Value) -> String) -> Result<Lifted> {
        let graph = &self.graph;
        let ops = || part.ops.iter().map(|&op| &self.ops[op].op);
        let nodes = || ops().flat_map(|op| &op.nodes).map(|&node| &graph.nodes()[node]);
        let mut uses_outside = graph.use_counts();
        nodes().flat_map(|node| &node.inputs).for_each(|input| uses_outside[input.index()] -= 1);
        let (mut inputs, mut outputs) = (vec![], vec![]);
        for op in ops() {
            inputs.extend(op.inputs.iter().filter(|input| !outputs.contains(*input)));
            outputs.extend(&op.outputs);
        }
        outputs.retain(|output: &Value| uses_outside[output.index()] > 0);
        inputs.sort();
        inputs.dedup();
        let (mut old_state, mut new_state): (Vec<Value>, Vec<Value>) = ops().flat_map(|op| op.state.clone()).unzip();
        if part.device == CPU {
            inputs.append(&mut old_state);
            outputs.append(&mut new_state);
        }

        let (mut builder, mut map) = (Builder::new("main"), HashMap::new());
        for &input in &inputs {
            map.insert(input, builder.input(&name(input), graph.ty(input).clone())?);
        }
        for (index, &old) in old_state.iter().enumerate() {
            map.insert(old, builder.input(&format!("state_{index}"), graph.ty(old).clone())?);
        }
        builder.set_state(old_state.iter().filter_map(|&old| Tensor::zeros(graph.ty(old))).collect());
        for node in nodes() {
            builder.set_source(node.name.clone());
            let mut operands = vec![];
            for &input in &node.inputs {
                let operand = map.get(&input).copied().map_or_else(|| copy_constant(&mut builder, graph, input), Ok)?;
                map.insert(input, operand);
                operands.push(operand);
            }
            let copy = builder.push_node(node.op.clone(), &operands, graph.declared_elem(node).as_ref())?;
            map.extend(node.results.iter().copied().zip(copy.results.iter().copied()));
        }
        outputs.iter().for_each(|&output| builder.output(&name(output), map[&output]));
        new_state.iter().enumerate().for_each(|(index, new)| builder.output(&format!("next_state_{index}"), map[new]));
        Ok(Lifted { graph: builder.finish()?, inputs, outputs })
    }
}
