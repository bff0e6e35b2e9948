//! Weights and biases of convolutions and dense layers, with a scale for each output channel.

use planish_ir::{DType, Graph, Node, Op, Quant, QuantParams, QuantRule, Tensor};

use crate::range::MIN_SCALE;
use crate::replay::Inputs;
use crate::statistics::Mean;
use crate::table::LayerParams;
use crate::{Error, Range, Result, bias, light_pairs, rounding};

/// The bias and all products together stay below this before rounding and correction, and so within i32 after.
/// Runtimes keep the sums of 16-bit inputs in 64 bits, of which they scale 48.
fn max_sum(input: QuantParams) -> f64 {
    2f64.powi(if input.dtype == DType::I16 { 45 } else { 29 })
}

/// XNNPACK and TFLite Micro need a multiplier of at least 2^-32; a channel with less could not move the result.
const MIN_MULTIPLIER: f32 = 1.0 / (1u32 << 30) as f32;

#[derive(Clone)]
pub struct RoundedLayer {
    pub weights: Tensor,
    pub quant: Quant,
    pub bias: Vec<i64>,
}

impl RoundedLayer {
    /// Moves each channel's result by a real amount.
    pub fn shift(&mut self, input: QuantParams, amounts: impl Iterator<Item = f64>) {
        for ((bias, &scale), amount) in self.bias.iter_mut().zip(self.quant.scales()).zip(amounts) {
            let steps = amount / (f64::from(input.scale) * f64::from(scale));
            *bias = (*bias as f64 + steps).round().clamp(-2.0 * max_sum(input), 2.0 * max_sum(input)) as i64;
        }
    }

    pub fn real_bias(&self, input: QuantParams) -> Tensor {
        let real = |(&steps, &scale): (&i64, &f32)| (steps as f64 * f64::from(input.scale) * f64::from(scale)) as f32;
        Tensor::vector(self.bias.iter().zip(self.quant.scales()).map(real).collect())
    }

    pub fn stored_bias(&self, input: QuantParams) -> Tensor {
        match input.dtype {
            DType::I16 => Tensor::vector(self.bias.clone()),
            _ => Tensor::vector(self.bias.iter().map(|&bias| bias as i32).collect()),
        }
    }
}

/// The constant float weights of a layer, as `[outputs, taps.., depth]`.
pub struct Filters<'g> {
    pub weights: &'g Tensor,
    pub outputs: usize,
    pub depth: usize,
    pub groups: usize,
}

impl<'g> Filters<'g> {
    pub fn of(graph: &'g Graph, node: &Node) -> Option<Self> {
        let weights = constant(graph, node, 1).filter(|weights| {
            node.op.info().quant == QuantRule::Weighted && weights.dtype() == DType::F32 && !weights.is_empty()
        })?;
        let groups = if let Op::Conv { groups, .. } | Op::ConvTranspose { groups, .. } = node.op { groups } else { 1 };
        Some(Self { weights, outputs: weights.dims()[0], depth: *weights.dims().last()?, groups })
    }

    pub fn inputs(&self) -> usize {
        self.depth * self.groups
    }

    /// The first of the `depth` input channels that an output reads.
    pub fn first_input(&self, output: usize) -> usize {
        output / (self.outputs / self.groups) * self.depth
    }

    pub fn taps(&self, output: usize) -> std::slice::Chunks<'g, f32> {
        let length = self.weights.len() / self.outputs;
        self.weights.values()[output * length..][..length].chunks(self.depth)
    }
}

/// The constants of a float layer that multiplies each input channel by its entry of `inputs` first, and each output
/// channel by that of `outputs` last. Either may be empty.
pub fn rescaled(graph: &Graph, layer: &Node, inputs: &[f32], outputs: &[f32]) -> Vec<Tensor> {
    let filters = Filters::of(graph, layer).expect("only layers with constant weights take factors");
    let at = |factors: &[f32], channel: usize| factors.get(channel).copied().unwrap_or(1.0);
    let mut weights = Vec::with_capacity(filters.weights.len());
    for output in 0..filters.outputs {
        let (gain, first) = (at(outputs, output), filters.first_input(output));
        for tap in filters.taps(output) {
            weights.extend(tap.iter().zip(first..).map(|(weight, input)| weight * gain * at(inputs, input)));
        }
    }
    let scaled =
        |bias: &Tensor| bias.values::<f32>().iter().zip(0..).map(|(b, output)| b * at(outputs, output)).collect();
    let bias = constant(graph, layer, 2).map(|bias| Tensor::vector(scaled(bias)));
    [Tensor::new(filters.weights.dims(), weights)].into_iter().chain(bias).collect()
}

/// One output channel of a float layer.
struct OutputChannel<'g> {
    weights: &'g [f32],
    magnitude: f32,
    bias: f32,
}

fn constant<'g>(graph: &'g Graph, node: &Node, position: usize) -> Option<&'g Tensor> {
    graph.constant(*node.inputs.get(position)?)
}

fn weights<'g>(graph: &'g Graph, node: &Node) -> &'g Tensor {
    constant(graph, node, 1).expect("only layers with constant weights are quantized")
}

fn channels<'g>(graph: &'g Graph, node: &Node) -> Result<Vec<OutputChannel<'g>>> {
    let (weights, bias) = (weights(graph, node), constant(graph, node, 2).map(Tensor::values::<f32>));
    let length: usize = weights.dims()[1..].iter().product();
    let channel = |index: usize| {
        let (weights, bias) = (&weights.values()[index * length..][..length], bias.map_or(0.0, |bias| bias[index]));
        bias.is_finite().then_some(OutputChannel { weights, magnitude: Range::of(weights)?.magnitude(), bias })
    };
    let channels: Option<_> = (0..weights.dims()[0]).map(channel).collect();
    channels.ok_or_else(|| Error::ConstantNotFinite { node: node.name.to_string() })
}

/// The largest real value of one step of a layer's sums. A bias counts too: TFLite Micro shifts the sum left in 32
/// bits before it scales it, so a bias of 2^31 steps of the result would wrap.
pub fn accumulator_unit(graph: &Graph, node: &Node, input_scale: f32) -> Result<f32> {
    let unit =
        |channel: &OutputChannel| (input_scale * channel.magnitude / 127.0).max(channel.bias.abs() / (1 << 22) as f32);
    Ok(channels(graph, node)?.iter().map(unit).fold(0.0, f32::max))
}

/// Rounds a layer's weights, and sets its bias so that its mean result is the one that the float layer gives on
/// `mean_input`. With the `inputs` that it will really get, its weights make up for each other's errors, and its bias
/// may correct the mean of those.
pub fn quantize(
    graph: &Graph,
    node: &Node,
    params: LayerParams,
    mean_input: &Mean,
    inputs: Option<&Inputs>,
    corrects_inputs: bool,
) -> Result<RoundedLayer> {
    let channels = channels(graph, node)?;
    let mut scales: Vec<_> = channels.iter().map(|channel| weight_scale(channel, params)).collect();
    let compensated =
        inputs.map(|inputs| rounding::compensated(graph, node, &mut scales, params.has_light_pairs, inputs));
    let stored = compensated.transpose()?.flatten().unwrap_or_else(|| {
        if params.searches_scales && Filters::of(graph, node).is_some_and(|filters| filters.depth == 1) {
            channels
                .iter()
                .zip(&mut scales)
                .for_each(|(channel, scale)| *scale = cancelling_scale(channel.weights, *scale));
        }
        let nearest = |(channel, &scale): (&OutputChannel, &f32)| {
            channel.weights.iter().map(|weight| (weight / scale).round() as i8).collect::<Vec<_>>()
        };
        channels.iter().zip(&scales).flat_map(nearest).collect()
    });
    let biases = bias::corrected(graph, node, &stored, &scales, mean_input, inputs.filter(|_| corrects_inputs))?;
    let quant = Quant::per_axis(0, scales, vec![0; channels.len()]).map_err(|error| error.at(&node.name, &node.op))?;
    let weights = Tensor::new(weights(graph, node).dims(), stored);
    let mut layer = RoundedLayer { weights, quant, bias: vec![0; channels.len()] };
    layer.shift(params.input, biases.into_iter());
    Ok(layer)
}

/// For a depthwise filter without samples, the best of some scales from `least` up. Neighbouring pixels are taken to be
/// alike, so the error of the taps' sum counts as much as their own.
fn cancelling_scale(taps: &[f32], least: f32) -> f32 {
    const LIKENESS: f32 = 0.5;
    let noise = |scale: f32| {
        let errors = || taps.iter().map(|tap| tap - (tap / scale).round() * scale);
        LIKENESS * errors().sum::<f32>().powi(2) + (1.0 - LIKENESS) * errors().map(|error| error * error).sum::<f32>()
    };
    let scales = (0..16u8).map(|step| least * (1.0 + f32::from(step) / 128.0));
    scales.min_by(|&a, &b| noise(a).total_cmp(&noise(b))).unwrap_or(least)
}

/// Spreads the weights over -127..=127, unless the sum would then overflow or the multiplier underflow.
fn weight_scale(channel: &OutputChannel, LayerParams { input, result, has_light_pairs, .. }: LayerParams) -> f32 {
    let (least, greatest) = input.limits();
    let products =
        (greatest - least) as f64 * channel.weights.iter().map(|weight| f64::from(weight.abs())).sum::<f64>();
    let fitting = (f64::from(channel.bias.abs()) / f64::from(input.scale) + products) / max_sum(input);
    let least = result.map_or(0.0, |result| MIN_MULTIPLIER * result.scale / input.scale).max(MIN_SCALE);
    let light = if has_light_pairs { light_pairs::least_scale(channel.weights) } else { 0.0 };
    (channel.magnitude / 127.0).max(fitting as f32).max(least).max(light)
}
