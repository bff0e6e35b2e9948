//! Bias correction: rounding shifts a layer's mean result, and its bias takes that back (Nagel et al. 2019).
//!
//! The shift that its own weights cause is always corrected. What the layers before it have added is corrected only
//! where no activation follows. Noise raises the mean of a rectifier where that is off, and nowhere else. A bias that took
//! this back before the next one would push the places down that are on, and from layer to layer the signal would fade.

use planish_ir::{Graph, Node, Tensor};

use crate::Result;
use crate::replay::Inputs;
use crate::statistics::Mean;
use crate::weights::{Filters, RoundedLayer};

/// The real biases with which rounded weights give the mean result of the float layer. `inputs` are what they really
/// get, if the mean of that is not `mean_input`.
pub fn corrected(
    graph: &Graph,
    node: &Node,
    stored: &[i8],
    scales: &[f32],
    mean_input: &Mean,
    inputs: Option<&Inputs>,
) -> Result<Vec<f64>> {
    let bias = node.inputs.get(2).and_then(|&bias| graph.constant(bias));
    let mut biases = bias.map_or_else(|| vec![0.0; scales.len()], Tensor::to_f64);
    let Some(filters) = Filters::of(graph, node) else { return Ok(biases) };
    let Some(float) = mean_input.of_taps(graph, node)? else { return Ok(biases) };
    let integer = inputs.map_or_else(|| Ok(float.clone()), |inputs| inputs.tap_means(graph, node))?;
    let mut steps = stored.iter();
    for (output, (bias, &scale)) in biases.iter_mut().zip(scales).enumerate() {
        for (tap, weights) in filters.taps(output).enumerate() {
            let first = tap * filters.inputs() + filters.first_input(output);
            for ((&weight, at), &step) in weights.iter().zip(first..).zip(&mut steps) {
                *bias += f64::from(weight) * float[at] - f64::from(f32::from(step) * scale) * integer[at];
            }
        }
    }
    Ok(biases)
}

/// The weights of `layer` as floats, and the bias with which they suit the float `node` that it was.
pub fn as_rounded(graph: &Graph, node: &Node, layer: &RoundedLayer, mean_input: &Mean) -> Result<[Tensor; 2]> {
    let biases = corrected(graph, node, layer.weights.values(), layer.quant.scales(), mean_input, None)?;
    let biases = Tensor::vector(biases.into_iter().map(|bias| bias as f32).collect());
    Ok([layer.weights.dequantized(Some(&layer.quant)), biases])
}
