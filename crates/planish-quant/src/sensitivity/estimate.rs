//! Estimates gains without running the model, from the outputs back.
//!
//! Noises are taken to be independent, so their variances add up, times the squares of the weights that they pass.

use planish_ir::{BinaryOp, Graph, Node, Op, QuantRule, ReduceOp, Value};

use crate::Statistics;
use crate::channels::{self, Channel};
use crate::weights::Filters;

/// For each value and channel.
pub fn gains(graph: &Graph, statistics: &Statistics) -> Vec<Vec<f64>> {
    let count = |value| if graph.constant(value).is_some() { 0 } else { channels::count(graph.ty(value)) };
    let mut gains = Gains(graph.values().map(|value| vec![0.0; count(value)]).collect());
    for port in graph.outputs() {
        // Outputs count alike, whatever their units.
        let signal: f64 = statistics.channels(port.value).iter().map(Channel::variance).sum();
        gains.0[port.value.index()].fill(if signal > 0.0 { 1.0 / signal } else { 1.0 });
    }
    for node in graph.nodes().iter().rev() {
        for (position, &input) in node.inputs.iter().enumerate().filter(|(_, input)| count(**input) > 0) {
            let passed = resized(gains.through(graph, statistics, node, position), count(input));
            gains.0[input.index()].iter_mut().zip(passed).for_each(|(gain, passed)| *gain += passed);
        }
    }
    gains.0
}

struct Gains(Vec<Vec<f64>>);

impl Gains {
    fn of(&self, value: Value) -> &[f64] {
        &self.0[value.index()]
    }

    /// For noise that arises before the value's activation, which hides it wherever it saturates.
    fn before_activation(&self, value: Value, statistics: &Statistics) -> Vec<f64> {
        times(self.of(value), statistics.channels(value).iter().map(Channel::live_share).collect())
    }

    /// What one input's channels owe to one of its readers.
    fn through(&self, graph: &Graph, statistics: &Statistics, node: &Node, position: usize) -> Vec<f64> {
        let result = self.of(node.result());
        let mean_squares = |value: Value| match graph.constant(value) {
            Some(constant) => constant.to_f64().iter().map(|entry| entry * entry).collect(),
            None => statistics.channels(value).iter().map(Channel::mean_square).collect(),
        };
        let elements = |value: Value| statistics.elements(graph, value);
        match node.op {
            _ if node.op.info().quant == QuantRule::Weighted => {
                let Some(filters) = Filters::of(graph, node) else { return result.to_vec() };
                let outputs = resized(self.before_activation(node.result(), statistics), filters.outputs);
                let mut inputs = vec![0.0; filters.inputs()];
                for (output, gain) in outputs.into_iter().enumerate() {
                    for tap in filters.taps(output) {
                        let reached = inputs[filters.first_input(output)..].iter_mut();
                        reached.zip(tap).for_each(|(input, &weight)| *input += gain * f64::from(weight).powi(2));
                    }
                }
                inputs
            }
            Op::Clamp { .. } => self.before_activation(node.result(), statistics),
            Op::Binary(BinaryOp::Mul) => times(result, mean_squares(node.inputs[1 - position])),
            Op::LayerNorm { .. } | Op::RmsNorm { .. } if position == 0 && node.inputs.len() > 1 => {
                let gains = times(result, mean_squares(node.inputs[1]));
                with_divisor(gains, &mean_squares(node.inputs[0]))
            }
            Op::AvgPool { .. } | Op::Reduce { op: ReduceOp::Mean, .. } => {
                times(result, vec![elements(node.result()) / elements(node.inputs[0])])
            }
            _ => result.to_vec(),
        }
    }
}

/// Whether the node is a norm that is weighed [`with_divisor`], for which the channels of its input must be measured.
pub fn counts_divisor(node: &Node) -> bool {
    matches!(node.op, Op::LayerNorm { .. } | Op::RmsNorm { .. })
}

/// Adds what a channel does through a norm's divisor. Transformers have huge channels that a norm then multiplies by 0.
/// They are not free to clip, since an error `e` in `x` scales the whole row by `x * e / sum(x²)`.
fn with_divisor(gains: Vec<f64>, mean_squares: &[f64]) -> Vec<f64> {
    let total: f64 = mean_squares.iter().sum();
    if mean_squares.len() != gains.len() || total == 0.0 {
        return gains;
    }
    let of_row: f64 = gains.iter().zip(mean_squares).map(|(gain, square)| gain * square).sum();
    gains.iter().zip(mean_squares).map(|(gain, square)| gain + of_row * square / total.powi(2)).collect()
}

/// Factors that are not known count as 1, and those that do not line up with the channels count by their mean.
fn times(gains: &[f64], factors: Vec<f64>) -> Vec<f64> {
    let mean = if factors.is_empty() { 1.0 } else { factors.iter().sum::<f64>() / factors.len() as f64 };
    let factors = if factors.len() == gains.len() { factors } else { vec![mean; gains.len()] };
    gains.iter().zip(factors).map(|(gain, factor)| gain * factor).collect()
}

/// Spreads the total evenly if the channels are others.
fn resized(gains: Vec<f64>, count: usize) -> Vec<f64> {
    if gains.len() == count { gains } else { vec![gains.iter().sum::<f64>() / count as f64; count] }
}
