//! Attention masks: a hugely negative constant `C` that is added to the scores of a softmax, as it is or through
//! `gate * C` or `select(_, 0, C)`, or that takes their place in `select(_, scores, C)`.
//!
//! `C` would take up the whole range of the sum. Any value far enough below the scores gives the same probabilities, so
//! it is raised to the highest such value. Nodes keep their positions.

use std::collections::HashMap;

use planish_ir::{BinaryOp, DType, Graph, Node, Op, Rewriter, Tensor, Value};

use crate::{Decision, Result, Statistics};

/// A constant whose entries are 0 or below this is meant to be minus infinity.
const MASKED: f32 = -1e3;

/// One softmax that a mask feeds.
struct Reader {
    scores: Value,
    /// Whether `C` takes the place of a score, and is not added to it.
    replaces: bool,
    /// The softmax's position among the nodes.
    position: usize,
}

struct Mask {
    /// Which input of its node `C` is.
    position: usize,
    gate: Option<Value>,
    readers: Vec<Reader>,
}

/// Replaces minus infinity, so that the graph can be calibrated.
pub fn make_finite(graph: &Graph) -> Result<Graph> {
    raise(graph, &find(graph), |_| Some(f32::MIN / 2.0))
}

/// The graph with each mask just below its scores, if it has a mask.
pub fn fit_to_scores(graph: &Graph, decisions: &[Decision], statistics: &Statistics) -> Result<Option<Graph>> {
    let floor = |mask: &Mask| {
        if let Some(gate) = mask.gate {
            statistics.range(gate).filter(|range| range.min >= 0.0 && range.max <= 1.0)?;
        }
        let highest = |reader: &Reader| {
            let scores = statistics.range(reader.scores)?;
            let margin = margin(graph, &graph.nodes()[reader.position], decisions[reader.position])?;
            Some(if reader.replaces { scores.min } else { -scores.width() as f32 } - margin)
        };
        mask.readers.iter().try_fold(0f32, |floor, reader| Some(floor.min(highest(reader)?)))
    };
    let masks = find(graph);
    (!masks.is_empty()).then(|| raise(graph, &masks, floor)).transpose()
}

/// How far below every other score a masked one must lie, for all masked keys together to round to 0.
fn margin(graph: &Graph, softmax: &Node, decision: Decision) -> Option<f32> {
    let Op::Softmax { beta } = softmax.op else { return None };
    let keys = graph.ty(softmax.result()).shape.last()?.fixed()?;
    let steps = if decision == Decision::Int8 { 256.0 } else { 32768.0 };
    Some((2.0 * steps * keys as f32).ln() / beta.0)
}

/// Masks by the result of the node that reads `C`.
fn find(graph: &Graph) -> HashMap<Value, Mask> {
    let uses = graph.use_counts();
    let mut masks = HashMap::new();
    for (position, softmax) in graph.nodes().iter().enumerate() {
        let (Op::Softmax { .. }, logits) = (&softmax.op, softmax.inputs[0]) else { continue };
        let Some(node) = graph.producer(logits).filter(|_| uses[logits.index()] == 1) else { continue };
        let replaces = node.op == Op::Select;
        if graph.ty(logits).dtype != DType::F32 || !(replaces || node.op == Op::Binary(BinaryOp::Add)) {
            continue;
        }
        let last = node.inputs.len() - 1;
        for (side, other) in [(last - 1, last), (last, last - 1)] {
            let (term, scores) = (node.inputs[side], node.inputs[other]);
            let found = match graph.producer(term) {
                Some(maker) if !replaces => within(graph, maker).map(|mask| (term, mask)),
                _ => is_mask(graph, term).then_some((logits, Mask { position: side, gate: None, readers: vec![] })),
            };
            if let Some((result, mask)) = found {
                masks.entry(result).or_insert(mask).readers.push(Reader { scores, replaces, position });
            }
        }
    }
    masks.retain(|result, mask| mask.readers.len() == uses[result.index()]);
    masks
}

/// The mask of a node that gives `gate * C` or `select(_, 0, C)`.
fn within(graph: &Graph, node: &Node) -> Option<Mask> {
    let is_zero = |&value: &Value| graph.constant(value).is_some_and(|zeros| zeros.to_f64().iter().all(|&x| x == 0.0));
    let position = match node.op {
        Op::Binary(BinaryOp::Mul) => (0..2).find(|&at| is_mask(graph, node.inputs[at])),
        Op::Select => (1..3).find(|&at| is_mask(graph, node.inputs[at]) && is_zero(&node.inputs[3 - at])),
        _ => None,
    }?;
    Some(Mask { position, gate: (node.op != Op::Select).then(|| node.inputs[1 - position]), readers: vec![] })
}

fn is_mask(graph: &Graph, value: Value) -> bool {
    graph.constant(value).map(Tensor::values::<f32>).is_some_and(|entries| {
        entries.iter().all(|&entry| entry == 0.0 || entry <= MASKED) && entries.iter().any(|&entry| entry != 0.0)
    })
}

fn raise(graph: &Graph, masks: &HashMap<Value, Mask>, floor: impl Fn(&Mask) -> Option<f32>) -> Result<Graph> {
    Ok(Rewriter::rewrite(graph, |builder, node, inputs| {
        let Some(mask) = masks.get(&node.result()) else { return Ok(None) };
        let (Some(floor), Some(constant)) = (floor(mask), graph.constant(node.inputs[mask.position])) else {
            return Ok(None);
        };
        let raised = constant.values::<f32>().iter().map(|entry| entry.max(floor)).collect();
        let mut inputs = inputs.to_vec();
        inputs[mask.position] = builder.add_constant(Tensor::new(constant.dims(), raised));
        builder.push(node.op.clone(), &inputs).map(Some)
    })?)
}
