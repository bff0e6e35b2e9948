//! A piece of a graph with parameters and results: a function, a signature, or a part of a TensorFlow 1 loop.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use planish_import::{Result, ensure, fault};

use crate::frames::{self, LoopFrame};
use crate::proto::{FunctionDef, NodeDef};

/// Inside a function an output goes by name. These are the names of every op that has more than one.
const OUTPUT_NAMES: &[(&str, &[&str])] = &[
    ("BroadcastGradientArgs", &["r0", "r1"]),
    ("CombinedNonMaxSuppression", &["nmsed_boxes", "nmsed_scores", "nmsed_classes", "valid_detections"]),
    ("FusedBatchNorm", &["y"]),
    ("MaxPoolWithArgmax", &["output", "argmax"]),
    ("NonMaxSuppressionV4", &["selected_indices", "valid_outputs"]),
    ("NonMaxSuppressionV5", &["selected_indices", "selected_scores", "valid_outputs"]),
    ("Switch", &["output_false", "output_true"]),
    ("Merge", &["output"]),
    ("TensorArrayV3", &["handle", "flow"]),
    ("TensorListPopBack", &["output_handle", "tensor"]),
    ("TopKV2", &["values", "indices"]),
    ("Unique", &["y", "idx", "count"]),
];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Edge<'m> {
    pub(crate) node: &'m str,
    /// Nothing for a control edge, which only orders two nodes.
    pub(crate) output: Option<usize>,
}

impl<'m> Edge<'m> {
    pub(crate) fn data(node: &'m str, output: usize) -> Self {
        Self { node, output: Some(output) }
    }

    pub(crate) fn control(node: &'m str) -> Self {
        Self { node, output: None }
    }
}

/// The nodes of a graph or of a function.
pub(crate) struct Nodes<'m> {
    by_name: HashMap<&'m str, &'m NodeDef>,
    /// By the name of each `Exit`.
    pub(crate) frames: HashMap<&'m str, Rc<LoopFrame<'m>>>,
}

impl<'m> Nodes<'m> {
    pub(crate) fn new(list: &'m [NodeDef]) -> Rc<Self> {
        let by_name = list.iter().map(|node| (&*node.name, node)).collect();
        let nodes = Self { by_name, frames: HashMap::new() };
        Rc::new(Self { frames: frames::find(&nodes, list), ..nodes })
    }

    pub(crate) fn get(&self, name: &str) -> Result<&'m NodeDef> {
        self.by_name.get(name).copied().ok_or_else(|| fault!("there is no node `{name}`"))
    }

    /// Reads `node`, `node:1`, `node:output:1` or `^node`. An output that makes no sense gets an index that none has.
    pub(crate) fn edge(&self, text: &'m str) -> Edge<'m> {
        if let Some(node) = text.strip_prefix('^') {
            return Edge::control(node);
        }
        let (node, rest) = text.split_once(':').unwrap_or((text, "0"));
        let first = |name| {
            let op = &self.by_name.get(node)?.op;
            let names = OUTPUT_NAMES.iter().find(|(family, _)| op.starts_with(family));
            names.map_or(Some(0), |(_, names)| names.iter().position(|&known| known == name))
        };
        let (first, index) = rest.split_once(':').map_or((Some(0), rest), |(name, index)| (first(name), index));
        let output = first.zip(index.parse().ok()).and_then(|(first, index): (usize, _)| first.checked_add(index));
        Edge::data(node, output.unwrap_or(usize::MAX))
    }

    /// The edges that a node waits for. A whole loop runs at its first `Exit`.
    pub(crate) fn inputs(&self, node: &'m NodeDef) -> Vec<Edge<'m>> {
        if let Some(frame) = self.frames.get(&*node.name) {
            return frame.entries.clone();
        }
        let edges = node.inputs.iter().map(|input| self.edge(input));
        // What is only checked or printed is never computed.
        let only_reports = matches!(&*node.op, "Assert" | "PrintV2");
        edges.filter(|edge| !only_reports || edge.output.is_none()).collect()
    }
}

pub(crate) struct GraphRoutine<'m> {
    pub(crate) nodes: Rc<Nodes<'m>>,
    /// For each parameter, the edges that carry it.
    pub(crate) parameters: Vec<Vec<Edge<'m>>>,
    /// Control edges may follow the others: they lead to nodes that run for their effect.
    pub(crate) results: Vec<Edge<'m>>,
}

impl<'m> GraphRoutine<'m> {
    pub(crate) fn of_function(function: &'m FunctionDef) -> Result<Self> {
        let signature = function.signature.as_ref().ok_or_else(|| fault!("a function has no signature"))?;
        let nodes = Nodes::new(&function.nodes);
        let returned = signature.outputs.iter().map(|output| Some(nodes.edge(function.returns.get(&output.name)?)));
        let effects = function.effects.values().map(|node| Some(Edge::control(node)));
        let results = returned.chain(effects).collect::<Option<_>>();
        let results = results.ok_or_else(|| fault!("the function `{}` lacks a result", signature.name))?;
        let parameters = signature.inputs.iter().map(|input| vec![Edge::data(&input.name, 0)]).collect();
        Ok(Self { nodes, parameters, results })
    }

    /// The nodes that the results need, each after its inputs.
    pub(crate) fn order(&self) -> Result<Vec<&'m NodeDef>> {
        let fed = self.parameters.iter().flatten().flat_map(|&edge| [edge, Edge::control(edge.node)]);
        let fed: HashSet<_> = fed.collect();
        let (mut order, mut is_done) = (Vec::new(), HashMap::new());
        // With `true`, a node's inputs have been seen to.
        let mut stack: Vec<_> = self.results.iter().rev().map(|&edge| (edge, false)).collect();
        while let Some((edge, is_ready)) = stack.pop() {
            if is_ready {
                is_done.insert(edge.node, true);
                order.push(self.nodes.get(edge.node)?);
            } else if fed.contains(&edge) {
            } else if let Some(&is_done) = is_done.get(edge.node) {
                ensure!(is_done, "node `{}` depends on itself; a loop cannot be cut", edge.node);
            } else {
                is_done.insert(edge.node, false);
                stack.push((edge, true));
                stack.extend(self.nodes.inputs(self.nodes.get(edge.node)?).into_iter().rev().map(|edge| (edge, false)));
            }
        }
        Ok(order)
    }
}
