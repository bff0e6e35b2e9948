//! Which layers lose accuracy, and how much of that reaches the outputs.
//!
//! A layer's own error is what is left when the source's layer gets the very inputs that the other model's had. Its
//! effect is what that error alone does to the source model's outputs.

use std::collections::BTreeSet;

use planish_ir::{Bindings, Dim, QuantParams, Shape};
use rayon::prelude::*;
use serde::Serialize;

use super::effects::{Effects, power};
use super::fidelity::{Tally, decibels, slots};
use super::gains::{Fit, Unit};
use super::pairs::{self, Pair};
use super::probe::{Injection, Probe, ProbedValues, dims_of};
use super::spread;
use super::totals::{Cause, Totals};
use crate::{Model, Result, Tensor};

pub(super) const MAX_SAMPLES: usize = 32;
/// On fewer, many channels behind a ReLU never move, and their gains stay unknown.
const MIN_SAMPLES: usize = 12;
/// The work that each stage may take, in probed elements.
const BUDGET: usize = 40_000_000;
/// So many multiply-accumulates take about as long as one probed element.
const MACS_PER_ELEMENT: u64 = 64;
/// Of a histogram's bins, `MARGIN_BINS` lie on either side of the range.
const RANGE_BINS: usize = 32;
const MARGIN_BINS: usize = 4;

/// One layer of a model with its activation, held against the same layer of its source. Ratios are as in [`Fidelity`](crate::Fidelity).
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Layer {
    /// The name in the source model.
    pub name: String,
    /// What it computes, or `input`.
    pub op: String,
    /// The op of its activation, unless it has none or only a clamp.
    pub activation: Option<String>,
    /// The layer's result, with the error of all layers before it.
    pub sqnr_db: f64,
    /// The same, with only the error that this layer adds.
    pub own_sqnr_db: f64,
    /// The worst output, if this layer's own error were the only one.
    pub effect_sqnr_db: f64,
    /// That noise at the outputs, as a share of all layers'.
    pub share: f64,
    /// Where most of its own error comes from.
    pub cause: Cause,
    /// The nodes that a recipe must give more bits to remove that error: its own, and for its result its readers.
    pub nodes: Vec<String>,
    /// Whether it rounds its input and gives floats. That rounding is part of its own error.
    pub rounds_input: bool,
    /// The least and greatest value that the result can hold, if it is quantized.
    pub range: Option<[f32; 2]>,
    /// The share of the source's values that lie outside `range`.
    pub clipped: f64,
    /// How many steps of `range` the median channel spans.
    pub typical_steps: Option<u32>,
    /// Counts of the source's values in 40 equal bins, of which the middle 32 cover `range` and the outermost take
    /// all that lies beyond them. Empty without a range.
    pub histogram: Vec<u64>,
    /// Whether its channels were found equalised. The factors are then taken out of the errors.
    pub rescaled: bool,
}

impl Layer {
    pub(crate) const BINS: usize = RANGE_BINS + 2 * MARGIN_BINS;
    /// Where `range` lies in `histogram`.
    pub(crate) const RANGE: std::ops::Range<usize> = MARGIN_BINS..MARGIN_BINS + RANGE_BINS;
}

/// `outputs` gives the signal of each output. With `only_if_cheap`, a large model gives no layers.
pub(super) fn measure(
    source: &Model,
    other: &Model,
    samples: &[Vec<Tensor>],
    outputs: &[Tally],
    only_if_cheap: bool,
) -> Result<Vec<Layer>> {
    if samples.is_empty() || [source, other].iter().any(|model| !model.graph().state().is_empty()) {
        return Ok(vec![]);
    }
    let (observer, source, other) = (&source.observer, source.unobserved().optimize()?, other.unobserved().optimize()?);
    let (graph, all_dims) = (source.graph(), samples.iter().map(|sample| dims_of(sample)).collect::<BTreeSet<_>>());
    let bind = |model: &Model, dims| model.graph().bind(dims).map_err(|error| model.fault(error));
    let sizes = all_dims.iter().map(|dims| Ok([bind(&source, dims)?, bind(&other, dims)?]));
    let sizes = sizes.collect::<Result<Vec<_>>>()?;
    let pairs = pairs::find(graph, other.graph(), &sizes);
    let count = |dims: &&Vec<Vec<usize>>| dims.iter().map(|dims| dims.iter().product::<usize>()).sum::<usize>();
    let largest = all_dims.iter().max_by_key(count).expect("there is a sample");
    let (sized, largest) = (planish_quant::for_estimates(graph, largest), bind(&source, largest)?);
    if pairs::are_few(graph, &sized, &pairs) {
        observer.note("the layers are not compared, since most have other names or shapes in the two models");
        return Ok(vec![]);
    }
    let elements = |pair: &Pair| largest.shape(&graph.ty(pair.source).shape).ok()?.element_count();
    let work = pairs.iter().filter_map(elements).sum::<usize>() + (sized.total_macs() / MACS_PER_ELEMENT) as usize;
    let runs = BUDGET / work.max(1);
    if pairs.is_empty() || (only_if_cheap && runs < pairs.len()) {
        return Ok(vec![]);
    }
    let samples: Vec<_> = spread(samples, runs.max(MIN_SAMPLES)).collect();
    let thorough_samples = (runs / pairs.len()).clamp(1, samples.len());

    let shared = if let [[only, _]] = &sizes[..] { only.clone() } else { Bindings::default() };
    let mut bench = Bench::new(&source, &other, &pairs, &shared)?;
    bench.find_units(&samples)?;
    let mut totals: Vec<Totals> = pairs.iter().map(|_| Totals::default()).collect();
    let disturbed = Probe::new(&source, &[], &pairs.iter().map(|pair| pair.source).collect::<Vec<_>>())?;
    let mut effects = Effects::new(disturbed, pairs.len(), outputs.iter().map(Tally::signal_per_sample).collect());
    for (index, sample) in samples.iter().enumerate() {
        observer.progress("comparing layers", index, samples.len());
        let (errors, exact) = bench.add(sample, &mut totals)?;
        effects.add(sample, errors, &exact, super::is_picked(index, thorough_samples, samples.len()))?;
    }
    observer.progress("comparing layers", samples.len(), samples.len());

    let noise = |at: usize| 10f64.powf(-effects.sqnr(at) / 10.0);
    let all_noise: f64 = (0..pairs.len()).map(noise).sum();
    let layer = |(at, (pair, totals)): (usize, (&Pair, Totals))| {
        let cause = totals.cause();
        let consumers = pair.consumers.iter().filter(|_| cause != Cause::Inside);
        let mut seen = BTreeSet::new();
        Layer {
            name: pair.name.clone(),
            op: pair.op.to_owned(),
            activation: pair.activation.map(str::to_owned),
            sqnr_db: totals.result.finish("").sqnr_db,
            own_sqnr_db: decibels(totals.result.signal_per_sample(), totals.own_noise / samples.len() as f64),
            effect_sqnr_db: effects.sqnr(at),
            share: noise(at) / all_noise,
            cause,
            nodes: pair.members.iter().chain(consumers).filter(|&name| seen.insert(name)).cloned().collect(),
            rounds_input: pair.rounds_input,
            range: bench.params[at].map(|params| params.real_limits().into()),
            clipped: totals.clipped_share(),
            typical_steps: totals.typical_steps(),
            histogram: totals.histogram,
            rescaled: bench.units[at].is_some(),
        }
    };
    Ok(pairs.iter().zip(totals).enumerate().map(layer).collect())
}

/// Both models with probes on their paired values.
struct Bench<'a> {
    pairs: &'a [Pair],
    source: Probe,
    other: Probe,
    params: Vec<Option<QuantParams>>,
    /// Open where the samples differ.
    shapes: Vec<Shape>,
    /// Of each channel in the other model, where they are not the source's.
    units: Vec<Option<Vec<Unit>>>,
}

impl<'a> Bench<'a> {
    /// `shared` are the sizes that all samples have.
    fn new(source: &Model, other: &Model, pairs: &'a [Pair], shared: &Bindings) -> Result<Self> {
        let shape =
            |pair: &Pair| shared.shape(&source.graph().ty(pair.source).shape).map_err(|error| source.bug(error));
        let (ours, theirs): (Vec<_>, Vec<_>) = pairs.iter().map(|pair| (pair.source, pair.other)).unzip();
        Ok(Self {
            pairs,
            source: Probe::new(source, &ours, &ours)?,
            other: Probe::new(other, &theirs, &[])?,
            params: theirs.iter().map(|&value| QuantParams::of(&other.graph().ty(value).elem())).collect(),
            shapes: pairs.iter().map(shape).collect::<Result<_>>()?,
            units: vec![None; pairs.len()],
        })
    }

    /// Equalisation leaves ports alone, and needs a fixed number of channels.
    fn may_be_rescaled(&self, layer: usize) -> bool {
        !self.pairs[layer].is_port && !self.shapes[layer].last().is_some_and(Dim::is_open)
    }

    /// They repeat along the last axis.
    fn units_of(&self, layer: usize) -> &[Unit] {
        self.units[layer].as_deref().unwrap_or(&[Unit::SAME])
    }

    /// The other model's values, at the source's scale.
    fn levelled(&self, other: &ProbedValues) -> Vec<Vec<f32>> {
        let level = |(layer, tensor): (usize, &planish_ir::Tensor)| {
            let Some(units) = &self.units[layer] else { return tensor.values::<f32>().to_vec() };
            tensor.values::<f32>().iter().zip(units.iter().cycle()).map(|(&held, unit)| unit.undo(held)).collect()
        };
        other.values.iter().enumerate().map(level).collect()
    }

    /// The first round finds the rescaled layers. The second gives each the same inputs in both models, so that
    /// earlier layers' errors do not bend its gains.
    fn find_units(&mut self, samples: &[&Vec<Tensor>]) -> Result<()> {
        self.units = self.fit(samples, false)?;
        if self.units.iter().any(Option::is_some) {
            let refined = self.fit(samples, true)?;
            self.units = self.units.iter().zip(refined).map(|(first, second)| first.as_ref().and(second)).collect();
        }
        Ok(())
    }

    fn fit(&mut self, samples: &[&Vec<Tensor>], on_same_inputs: bool) -> Result<Vec<Option<Vec<Unit>>>> {
        let mut fits: Vec<Fit> = self.pairs.iter().map(|_| Fit::default()).collect();
        for sample in samples {
            let other = self.other.run(sample, |_| Injection::Unchanged)?;
            let fed = on_same_inputs.then(|| self.levelled(&other));
            let feed =
                |layer: usize| fed.as_ref().map_or(Injection::Unchanged, |fed| Injection::Instead(fed[layer].clone()));
            let source = self.source.run(sample, feed)?;
            for (layer, fit) in fits.iter_mut().enumerate().filter(|&(layer, _)| self.may_be_rescaled(layer)) {
                let (ours, theirs) = (&source.values[layer], &other.values[layer]);
                let ceiling = self.params[layer].map_or(f32::INFINITY, |own| own.real_limits().1 - own.scale / 2.0);
                fit.add(ours.values(), theirs.values(), ours.dims().last().copied().unwrap_or(1), ceiling);
            }
        }
        Ok(fits.iter().zip(self.pairs).map(|(fit, pair)| fit.units(pair.may_be_in_steps)).collect())
    }

    /// Gives each layer's own error, and the source's outputs.
    fn add(&mut self, sample: &[Tensor], totals: &mut [Totals]) -> Result<(Vec<Vec<f32>>, Vec<planish_ir::Tensor>)> {
        let other = self.other.run(sample, |_| Injection::Unchanged)?;
        let actual = self.levelled(&other);
        let exact = self.source.run(sample, |_| Injection::Unchanged)?;
        let alone = self.source.run(sample, |layer| Injection::Instead(actual[layer].clone()))?;
        let (shapes, params) = (&self.shapes, &self.params);
        let units: Vec<&[Unit]> = (0..totals.len()).map(|layer| self.units_of(layer)).collect();
        let add_layer = |(layer, totals): (usize, &mut Totals)| {
            let wide: Vec<f64> = actual[layer].iter().copied().map(f64::from).collect();
            let (wanted, shape, due) = (&exact.values[layer], &shapes[layer], alone.values[layer].values::<f32>());
            match shape.is_fixed() {
                true => totals.result.add(&wanted.to_f64(), &wide, 1),
                false => totals.result.add_in_slots(&wanted.to_f64(), &wide, 1, slots(shape, wanted.dims())),
            }
            if let Some(params) = params[layer] {
                let channels = shape.last().and_then(Dim::fixed).unwrap_or(1).max(1);
                totals.count(wanted.values(), units[layer], params);
                totals.store(due, channels, units[layer], params);
            }
            let error: Vec<f32> = actual[layer].iter().zip(due).map(|(got, want)| got - want).collect();
            totals.own_noise += power(&error);
            error
        };
        let errors = totals.par_iter_mut().enumerate().map(add_layer).collect();
        Ok((errors, exact.outputs))
    }
}
