//! Which layers multiply integers.
//!
//! A layer that gains no time by it stays in float, as depthwise layers and thin stems mostly do. Of the others, a few
//! often make most of the noise and save little. Those stay in float too, as long as each decibel comes cheap.

use planish_ir::{Graph, Node};

use super::{Operand, operands};
use crate::weights::Filters;
use crate::{Context, Decision, Form, Precision, Result, compress, sizes};

/// A decibel is worth this share of the model's time, so a bit is worth an eighth.
const WORTH_OF_A_DECIBEL: f64 = 0.02;

/// No more than this share of the time that integers could save is given up.
const MAX_GIVEN_UP: f64 = 0.2;

/// A ratio of noise to signal that no task notices: 36 dB.
const NEGLIGIBLE_NOISE: f64 = 1.0 / 4096.0;

/// In microseconds.
pub struct NodeTimes {
    /// Of the whole graph in floats.
    total: f64,
    /// For each node that is faster in integers.
    savings: Vec<Option<Saving>>,
}

#[derive(Clone, Copy)]
struct Saving {
    time: f64,
    /// What rounding the input takes, unless its producer can store nothing else.
    rounding: f64,
}

impl NodeTimes {
    /// `None` unless the model is for planish's own code.
    pub fn of(graph: &Graph, context: &mut Context) -> Result<Option<Self>> {
        let Form::Products(costs) = context.form else { return Ok(None) };
        let graph = &sizes::at_median_sizes(graph, context)?;
        let saving = |node: &Node| {
            let x =
                *node.inputs.first().filter(|&&x| graph.constant(x).is_none() && Filters::of(graph, node).is_some())?;
            let time = costs.node(graph, node, Precision::Float) - costs.node(graph, node, Precision::Int8);
            let rounding = costs.conversion(graph.ty(x).shape.element_count().unwrap_or(0));
            (time > 0.0).then_some(Saving { time, rounding })
        };
        Ok(Some(Self {
            total: graph.nodes().iter().map(|node| costs.node(graph, node, Precision::Float)).sum(),
            savings: graph.nodes().iter().map(saving).collect(),
        }))
    }

    fn saved_by(&self, graph: &Graph, operand: &Operand, uses: &[usize]) -> f64 {
        let savings = || operand.readers.iter().filter_map(|&position| self.savings[position]);
        let needs_copy = uses[operand.value.index()] > operand.readers.len() || graph.producer(operand.value).is_none();
        let rounding = savings().next().filter(|_| needs_copy).map_or(0.0, |saving| saving.rounding);
        savings().map(|saving| saving.time).sum::<f64>() - rounding
    }
}

/// Of the int8 nodes, the layers that gain time become products, and large tables get narrow rows.
pub fn keep_all_else_in_float(graph: &Graph, times: &NodeTimes, decisions: &mut [Decision]) {
    for ((node, saving), decision) in graph.nodes().iter().zip(&times.savings).zip(&mut *decisions) {
        // A scale takes the room of four columns.
        let has_wide_rows = compress::looked_up_table(graph, node).is_some_and(|table| table.dims()[1] > 4);
        *decision = match saving {
            _ if *decision != Decision::Int8 => *decision,
            Some(_) => Decision::Product,
            None if has_wide_rows => Decision::NarrowRows,
            None => Decision::Keep,
        };
    }
    let uses = graph.use_counts();
    for operand in operands(graph, decisions).iter().filter(|operand| times.saved_by(graph, operand, &uses) <= 0.0) {
        operand.readers.iter().for_each(|&position| decisions[position] = Decision::Keep);
    }
}

/// `noises` are what rounding each of the `operands` costs, as a share of the signal.
pub(super) fn keep_noisiest_in_float(
    graph: &Graph,
    times: &NodeTimes,
    operands: &[Operand],
    noises: &[f64],
    decisions: &mut [Decision],
) {
    let uses = graph.use_counts();
    let saved: Vec<f64> = operands.iter().map(|operand| times.saved_by(graph, operand, &uses)).collect();
    let mut order: Vec<usize> = (0..operands.len()).collect();
    order.sort_by(|&a, &b| (noises[b] / saved[b]).total_cmp(&(noises[a] / saved[a])));

    // The price of a mix is in decibels. Each prefix of the order is one mix.
    let (all_saved, mut noise): (f64, f64) = (saved.iter().sum(), noises.iter().sum());
    let price = |noise: f64, given_up: f64| {
        let time = times.total - all_saved + given_up;
        10.0 * (noise.max(0.0) + NEGLIGIBLE_NOISE).log10() + time.ln() / WORTH_OF_A_DECIBEL
    };
    let (mut given_up, mut kept, mut best) = (0.0, vec![], (price(noise, 0.0), 0));
    for at in order {
        if given_up + saved[at] <= MAX_GIVEN_UP * all_saved {
            (given_up, noise) = (given_up + saved[at], noise - noises[at]);
            kept.push(at);
            if price(noise, given_up) < best.0 {
                best = (price(noise, given_up), kept.len());
            }
        }
    }
    let readers = kept[..best.1].iter().flat_map(|&at| &operands[at].readers);
    readers.for_each(|&position| decisions[position] = Decision::Keep);
}
