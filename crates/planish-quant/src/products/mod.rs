//! Int8 for planish's own code, where only the operands of a product need be integers.
//!
//! A file for another runtime rounds every tensor to one scale, even between a layer and its activation. Compiled code has
//! its sums in float registers anyway. So activations, sums and gates stay as they are, and the input of a layer gets a
//! scale and a zero point for each channel, which the layer's weights and bias undo:
//!
//! ```text
//! conv(x, w, b)  =>  conv(round(x / steps + zeros), w * steps, b - Σ w * steps * zeros)
//! ```
//!
//! `grid` chooses the steps, and `choice` the layers.

mod choice;
mod grid;

use std::collections::{BTreeMap, HashMap};

use planish_ir::{BinaryOp, Graph, Node, Op, Tensor, Value};
use rayon::prelude::*;

pub use choice::{NodeTimes, keep_all_else_in_float};

use crate::edit::{Editor, MeasuredGraph};
use crate::statistics::Facts;
use crate::weights::{self, Filters};
use crate::{Decision, Result, channels, saturation};
use grid::ChannelGrid;

/// A value, and the layers that read it rounded.
struct Operand {
    value: Value,
    /// Positions of nodes.
    readers: Vec<usize>,
}

fn operands(graph: &Graph, decisions: &[Decision]) -> Vec<Operand> {
    let mut readers = BTreeMap::<Value, Vec<usize>>::new();
    for (position, node) in graph.nodes().iter().enumerate().filter(|&(position, _)| decisions[position].is_product()) {
        readers.entry(node.inputs[0]).or_default().push(position);
    }
    readers.into_iter().map(|(value, readers)| Operand { value, readers }).collect()
}

/// Puts each operand on its grid. If the statistics tell what the noise of each is, the worst stay in float.
pub fn with_channel_grids(old: &MeasuredGraph, times: &NodeTimes, knows_noise: bool) -> Result<MeasuredGraph> {
    let (graph, mut decisions) = (&old.graph, old.decisions.clone());
    let (uses, bounds) = (graph.use_counts(), saturation::bounds(graph));
    let mut operands = operands(graph, &decisions);
    operands.retain(|operand| can_have_grid(graph, operand, &uses));
    let fit = |operand: &Operand| ChannelGrid::fit(old, operand, bounds[operand.value.index()]);
    let grids: Vec<_> = operands.par_iter().map(fit).collect();
    if knows_noise {
        let noises: Vec<f64> = grids.iter().map(|grid| grid.as_ref().map_or(0.0, |grid| grid.noise)).collect();
        choice::keep_noisiest_in_float(graph, times, &operands, &noises, &mut decisions);
    }

    let grids: HashMap<_, _> = operands.iter().zip(grids).filter_map(|(of, grid)| Some((of.value, grid?))).collect();
    let (mut editor, mut in_steps) = (Editor::new(old)?, HashMap::new());
    for (node, decision) in graph.nodes().iter().zip(decisions) {
        let Some(grid) = node.inputs.first().and_then(|x| grids.get(x)).filter(|_| decision.is_product()) else {
            editor.copy(node, decision)?;
            continue;
        };
        editor.stand_for(node);
        let x = match in_steps.get(&node.inputs[0]) {
            Some(&shared) => shared,
            None => add_conversion(&mut editor, old, node.inputs[0], grid)?,
        };
        in_steps.insert(node.inputs[0], x);
        let [weights, bias] = undoing(graph, node, grid).map(|constant| editor.add_constant(constant));
        let facts = old.statistics.facts(node.result()).clone();
        let result = editor.add(node.op.clone(), &[x, weights, bias], decision, facts)?;
        editor.replace(node.result(), result);
    }
    editor.finish()
}

/// Any other operand has one scale. Shared weights would have to be copied, and a trained scale is best kept.
fn can_have_grid(graph: &Graph, operand: &Operand, uses: &[usize]) -> bool {
    let is_trained = graph.producer(operand.value).is_some_and(|maker| maker.op == Op::Dequantize);
    let can_undo = |&position: &usize| {
        let layer = &graph.nodes()[position];
        let count = channels::count(graph.ty(operand.value));
        uses[layer.inputs[1].index()] == 1 && Filters::of(graph, layer).is_some_and(|filters| filters.inputs() == count)
    };
    !is_trained && operand.readers.iter().all(can_undo)
}

/// Adds `x / steps + offsets`, which is to be rounded with a scale of 1.
fn add_conversion(editor: &mut Editor, old: &MeasuredGraph, x: Value, grid: &ChannelGrid) -> Result<Value> {
    let factors: Vec<f32> = grid.steps.iter().map(|step| step.recip()).collect();
    let mut mean = old.statistics.mean(x).clone();
    mean.scale(&factors);
    mean.shift(&grid.offsets);
    let facts = Facts::pinned(grid.range(), mean);

    let operands = [editor.get(x), editor.add_constant(Tensor::vector(factors))];
    let scaled = editor.add(Op::Binary(BinaryOp::Mul), &operands, Decision::Keep, facts.clone())?;
    if grid.offsets.iter().all(|&offset| offset == 0.0) {
        return Ok(scaled);
    }
    let offsets = editor.add_constant(Tensor::vector(grid.offsets.clone()));
    editor.add(Op::Binary(BinaryOp::Add), &[scaled, offsets], Decision::Keep, facts)
}

/// The weights and the bias with which a layer gives the same results on an input in steps of `grid`.
fn undoing(graph: &Graph, layer: &Node, grid: &ChannelGrid) -> [Tensor; 2] {
    let constants = weights::rescaled(graph, layer, &grid.steps, &[]);
    let filters = Filters { weights: &constants[0], ..Filters::of(graph, layer).expect("a product has filters") };
    let mut biases = constants.get(1).map_or_else(|| vec![0.0; filters.outputs], Tensor::to_f64);
    for (output, bias) in biases.iter_mut().enumerate() {
        let offsets = &grid.offsets[filters.first_input(output)..];
        let products = filters.taps(output).flat_map(|tap| tap.iter().zip(offsets));
        *bias -= products.map(|(&weight, &offset)| f64::from(weight) * f64::from(offset)).sum::<f64>();
    }
    [constants[0].clone(), Tensor::vector(biases.into_iter().map(|bias| bias as f32).collect())]
}
