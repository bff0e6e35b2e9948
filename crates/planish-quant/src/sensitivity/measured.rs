//! Runs a model's [`Adjoint`] on some samples, and averages what it gives.

use planish_ir::{BinaryOp, Bindings, DType, Graph, Op, Tensor, UnaryOp, Value, numbered};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rayon::prelude::*;

use super::Sensitivity;
use super::adjoint::{Adjoint, NoiseInput, Wanted};
use crate::channels::Channel;
use crate::sizes::{self, SizeProbe, SizedRun};
use crate::{Context, Decision, Progress, Result, Statistics, channels};

const SAMPLES: usize = 32;

/// A part of an output counts by the variance of the whole, and by so many times its own. So scores are not lost beside
/// pixel coordinates.
const PART_LENIENCE: f64 = 16.0;

/// A channel that these samples gave no effect may have one on others. So each gets this share of the median gain, or
/// of the median effect if it is a large one.
const SHARE_OF_MEDIAN: f64 = 0.05;

/// Of a channel's gain, for the side of 0 that a PReLU turns down. Elsewhere a tail counts no less than the rest: hard swish is
/// flat far below 0, but not on the way to where such a value would be clipped.
const LEAST_TAIL_SHARE: f64 = 0.02;

/// For a value that reaches no output. Its channels then count alike.
const LEAST_GAIN: f64 = 1e-30;

/// For each value. Those that no rounding touches have none.
pub fn sensitivities(
    graph: &Graph,
    decisions: &[Decision],
    statistics: &Statistics,
    context: &mut Context,
) -> Result<Vec<Sensitivity>> {
    let wanted = touched_values(graph, decisions).into_iter();
    let wanted: Vec<_> = wanted.map(|value| Wanted { value, steps: trial_steps(graph, value, statistics) }).collect();
    let adjoint = Adjoint::of(graph, &wanted)?;
    let samples = context.some_samples(SAMPLES)?;
    let size_probe = SizeProbe::new(graph, context.engine)?;
    let all_sizes = samples.iter().map(|sample| size_probe.sizes(sample)).collect::<Result<Vec<_>>>()?;
    let amplitudes = amplitudes(&adjoint, &samples, &all_sizes, context)?;

    let run = SizedRun::compile(&adjoint.graph, &all_sizes, context.engine)?;
    let of_sample = |(position, (sample, sizes)): (usize, (&Vec<Tensor>, &Bindings))| {
        let (mut inputs, mut random) = (sample.clone(), SmallRng::seed_from_u64(position as u64));
        for (noise, &amplitude) in adjoint.noises.iter().zip(&amplitudes) {
            let dims = sizes::dims_at(&noise.shape, sizes)?;
            let signs = (0..dims.iter().product()).map(|_: usize| if random.random() { amplitude } else { -amplitude });
            inputs.push(Tensor::new(&dims[..], signs.collect()));
        }
        run.run(&inputs, sizes)
    };
    let results = samples.par_iter().zip(&all_sizes).enumerate().map(of_sample).collect::<Result<Vec<_>>>()?;
    (context.progress)(Progress { stage: "weighing channels", done: samples.len(), total: samples.len() });

    let (mut all, is_leaky_input) = (vec![Sensitivity::default(); graph.value_count()], leaky_inputs(graph));
    for &Wanted { value, .. } in &wanted {
        all[value.index()].gains = vec![LEAST_GAIN; channels::count(graph.ty(value))];
    }
    for (at, value) in adjoint.reached.iter().enumerate() {
        // A slope is infinite at a pole, and NaN under a mask.
        let of_samples = results.iter().map(|outputs| outputs[at].values::<f32>());
        let finite: Vec<_> = of_samples.filter(|sums| sums.iter().all(|sum| sum.is_finite())).collect();
        let least_tail_share = if is_leaky_input[value.index()] { LEAST_TAIL_SHARE } else { 1.0 };
        if !finite.is_empty() {
            all[value.index()] =
                averaged(&finite, channels::count(graph.ty(*value)), &statistics.channels(*value), least_tail_share);
        }
    }
    Ok(all)
}

/// Halfway between the steps that suit each channel and those that suit all. `None` for a value of one pixel.
fn trial_steps(graph: &Graph, value: Value, statistics: &Statistics) -> Option<Vec<f32>> {
    let (channels, whole) = (statistics.channels(value), statistics.range(value)?.width());
    let has_pixels = !channels.is_empty() && statistics.elements(graph, value) > channels.len() as f64;
    let step = |channel: &Channel| ((channel.range.width() * whole).sqrt().max(whole / 16.0) / 255.0) as f32;
    (has_pixels && whole > 1e-20).then(|| channels.iter().map(step).collect())
}

/// From the sums that each sample gave for `count` channels.
fn averaged(samples: &[&[f32]], count: usize, channels: &[Channel], least_tail_share: f64) -> Sensitivity {
    let mean = |term: &dyn Fn(&[f32]) -> f64| samples.iter().map(|sums| term(sums)).sum::<f64>() / samples.len() as f64;
    let mut gains: Vec<f64> = (0..count).map(|channel| mean(&|sums| sums[channel].into())).collect();
    let variance = |at: usize| channels.get(at).map_or(1.0, Channel::variance);
    let usual_gain = positive_median(gains.iter().copied());
    let usual_effect = positive_median(gains.iter().enumerate().map(|(at, gain)| gain * variance(at)));
    for (at, gain) in gains.iter_mut().enumerate() {
        *gain += LEAST_GAIN + SHARE_OF_MEDIAN * usual_gain.min(usual_effect / variance(at));
    }

    let coherence = |(at, channel): (usize, &Channel)| {
        let [weighted_errors, gradients, errors] = [1, 2, 3].map(|vector| vector * count + at);
        // A bias can take up the mean error.
        let mean_error = mean(&|sums| sums[errors].into());
        let noise = mean(&|sums| (f64::from(sums[weighted_errors]) - mean_error * f64::from(sums[gradients])).powi(2));
        let if_independent = gains[at] * channel.live_share() / 12.0;
        if if_independent > 0.0 { (noise / if_independent).max(1.0) } else { 1.0 }
    };
    let has_trial = samples[0].len() > count;
    let coherences = channels.iter().enumerate().filter(|_| has_trial).map(coherence).collect();
    let tails = |at: usize| {
        [4, 6].map(|vector| {
            let [weighted, plain] = [vector, vector + 1].map(|vector| mean(&|sums| sums[vector * count + at].into()));
            if plain > 0.0 { (weighted / plain / gains[at]).max(least_tail_share) } else { 1.0 }
        })
    };
    let tail_gains = (0..count).filter(|_| has_trial).map(tails).collect();
    Sensitivity { gains, coherences, tail_gains }
}

/// For each value, whether a PReLU or a leaky ReLU reads it.
fn leaky_inputs(graph: &Graph) -> Vec<bool> {
    let mut is_read = vec![false; graph.value_count()];
    for node in graph.nodes() {
        if matches!(node.op, Op::Binary(BinaryOp::Prelu) | Op::Unary(UnaryOp::LeakyRelu { .. })) {
            is_read[node.inputs[0].index()] = true;
        }
    }
    is_read
}

/// Of the values above 0, or else 0.
fn positive_median(values: impl Iterator<Item = f64>) -> f64 {
    let mut sorted: Vec<f64> = values.filter(|&value| value > 0.0).collect();
    sorted.sort_by(f64::total_cmp);
    sorted.get(sorted.len() / 2).copied().unwrap_or(0.0)
}

/// The floats that a node which multiplies integers reads or writes.
fn touched_values(graph: &Graph, decisions: &[Decision]) -> Vec<Value> {
    let nodes = graph.nodes().iter().zip(decisions).filter(|(_, decision)| decision.multiplies_integers());
    let mut values: Vec<Value> = nodes.flat_map(|(node, _)| node.inputs.iter().chain(&node.results).copied()).collect();
    values.retain(|&value| graph.ty(value).dtype == DType::F32 && graph.constant(value).is_none());
    values.sort_unstable();
    values.dedup();
    values
}

/// For each noise input. Those at the outputs make the outputs count alike, whatever their units.
fn amplitudes(
    adjoint: &Adjoint,
    samples: &[Vec<Tensor>],
    all_sizes: &[Bindings],
    context: &Context,
) -> Result<Vec<f32>> {
    let (graph, seeds): (_, Vec<_>) = (&adjoint.graph, adjoint.noises.iter().filter_map(|noise| noise.seed).collect());
    if seeds.is_empty() {
        return Ok(vec![1.0; adjoint.noises.len()]);
    }
    let values: Vec<Value> =
        seeds.iter().flat_map(|seed| [seed.value, seed.probabilities.unwrap_or(seed.value)]).collect();
    let inputs = graph.inputs()[..graph.inputs().len() - adjoint.noises.len()].iter();
    let inputs = inputs.map(|port| (port.name.clone(), port.value));
    let forward =
        graph.extract(graph.name(), inputs, &graph.nodes()[..adjoint.forward_nodes], numbered("seed.", &values))?;
    let run = SizedRun::compile(&forward.finish()?, all_sizes, context.engine)?;
    let results = samples.par_iter().zip(all_sizes).map(|(sample, sizes)| run.run(sample, sizes));
    let results = results.collect::<Result<Vec<_>>>()?;

    let tensors = |at: usize| {
        let quant = graph.ty(values[at]).quant.as_ref();
        results
            .iter()
            .map(move |outputs| if quant.is_some() { outputs[at].dequantized(quant) } else { outputs[at].clone() })
    };
    let signal_of = |at: usize| {
        let ty = graph.ty(values[at]);
        signal(tensors(at), ty.shape.element_count().unwrap_or(channels::count(ty)))
    };
    let signals: Vec<f64> = (0..values.len()).map(signal_of).collect();
    let mut of_seeds = seeds.iter().enumerate().map(|(at, seed)| {
        let parts = || (0..seeds.len()).filter(|&other| seeds[other].output == seed.output);
        let whole: f64 = parts().map(|part| signals[2 * part]).sum();
        let as_part = (PART_LENIENCE * parts().count() as f64 * signals[2 * at]).recip();
        let as_probabilities =
            seed.probabilities.map_or(0.0, |_| mean_square_slope(tensors(2 * at + 1)) / signals[2 * at + 1]);
        whole.recip().max(as_part).max(as_probabilities).sqrt() as f32
    });
    let amplitude = |noise: &NoiseInput| noise.seed.and_then(|_| of_seeds.next()).unwrap_or(1.0);
    Ok(adjoint.noises.iter().map(amplitude).collect())
}

/// Of a sigmoid that gives these probabilities. A softmax has much the same.
fn mean_square_slope(probabilities: impl Iterator<Item = Tensor>) -> f64 {
    let (mut sum, mut count) = (0.0, 0);
    for tensor in probabilities {
        sum += tensor.values::<f32>().iter().map(|&p| f64::from(p * (1.0 - p)).powi(2)).sum::<f64>();
        count += tensor.len();
    }
    sum / count.max(1) as f64
}

/// The sum of squares of what varies in an average sample, which is made of rows of `width`. For a tensor that never
/// varies, it is that of its values.
fn signal(tensors: impl ExactSizeIterator<Item = Tensor>, width: usize) -> f64 {
    let (samples, mut rows) = (tensors.len() as f64, 0.0);
    let (mut sums, mut power) = (vec![0.0; width], 0.0);
    for tensor in tensors {
        for row in tensor.values::<f32>().chunks(width.max(1)) {
            for (sum, &x) in sums.iter_mut().zip(row).filter(|(_, x)| x.is_finite()) {
                *sum += f64::from(x);
                power += f64::from(x).powi(2);
            }
            rows += 1.0;
        }
    }
    let variation = power - sums.iter().map(|sum| sum * sum).sum::<f64>() / rows;
    [variation, power].into_iter().find(|&signal| signal > 1e-12 * power).unwrap_or(1.0) / samples
}
