//! Statistics that outlive a run: measured for every recipe at once, in shards that merge.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use planish_ir::Graph;

use super::Wanted;
use super::probe::{Measured, Probe, Summary};
use crate::{Engine, Error, Progress, Result, Samples, borders, channels, flow, masks, prepare};

#[derive(Debug, thiserror::Error)]
pub enum SavedError {
    #[error("this is not a file of statistics; make one with `planish calibrate`")]
    NotStatistics,
    #[error("these statistics are of version {0}; calibrate again, or update planish")]
    Version(u32),
    #[error("the statistics are damaged or cut short; calibrate again")]
    Damaged,
    #[error("the statistics are of another model, or of other shapes, flags or another planish; calibrate again")]
    OtherModel,
    #[error("shard {}/{} of the same samples is given twice", .0.number, .0.count)]
    Twice(Shard),
    #[error(
        "the parts of a model with loops, recurrent layers or state are calibrated one after another, which saved \
         statistics cannot hold; use `quantize --calibration`"
    )]
    Flow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shard {
    pub count: u64,
    /// From 1.
    pub number: u64,
    /// Tells it from the same shard of other samples.
    pub(super) digest: u64,
}

#[derive(Clone)]
pub struct Saved {
    pub(super) fingerprint: u64,
    pub(super) samples: u64,
    pub(super) shards: BTreeSet<Shard>,
    pub(super) summaries: BTreeMap<String, Summary>,
}

/// Measures any number of shards, and compiles once.
pub struct Calibrator {
    probe: Probe,
    fingerprint: u64,
}

impl Calibrator {
    pub fn new(graph: &Graph, engine: &dyn Engine) -> Result<Self> {
        if !graph.is_static() {
            return Err(Error::NotStatic);
        }
        if flow::is_in(graph) {
            return Err(SavedError::Flow.into());
        }
        let probe = Probe::new(&masks::make_finite(&prepare::prepare(graph)?)?, engine)?;
        Ok(Self { probe, fingerprint: fingerprint(graph) })
    }

    /// `shard` is the number and the count that the samples go by, if they have any.
    pub fn measure(
        &self,
        samples: &mut dyn Samples,
        shard: Option<(u64, u64)>,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Saved> {
        let graph = &self.probe.graph;
        let Measured { summaries, samples, digest } =
            self.probe.measure(samples, &Wanted::all(graph), "calibrating", progress)?;
        if samples == 0 {
            return Err(Error::NoSamples);
        }
        Ok(Saved {
            fingerprint: self.fingerprint,
            samples: samples as u64,
            shards: shard.into_iter().map(|(number, count)| Shard { count, number, digest }).collect(),
            summaries: keys(graph).into_iter().zip(summaries).filter_map(|(key, of)| Some((key?, of))).collect(),
        })
    }
}

impl Saved {
    pub fn samples(&self) -> u64 {
        self.samples
    }

    /// Fails unless they were measured on this graph.
    pub fn check(&self, graph: &Graph) -> Result<(), SavedError> {
        if self.fingerprint == fingerprint(graph) { Ok(()) } else { Err(SavedError::OtherModel) }
    }

    pub fn merge(&mut self, other: &Self) -> Result<(), SavedError> {
        if self.fingerprint != other.fingerprint || !self.summaries.keys().eq(other.summaries.keys()) {
            return Err(SavedError::OtherModel);
        }
        if let Some(&shard) = self.shards.intersection(&other.shards).next() {
            return Err(SavedError::Twice(shard));
        }
        self.shards.extend(&other.shards);
        self.samples = self.samples.saturating_add(other.samples);
        self.summaries.values_mut().zip(other.summaries.values()).for_each(|(ours, theirs)| ours.merge(theirs));
        Ok(())
    }

    /// What is odd about the set of shards.
    pub fn warnings(&self) -> Vec<String> {
        let mut cuts: BTreeMap<u64, BTreeSet<u64>> = BTreeMap::new();
        self.shards.iter().for_each(|shard| _ = cuts.entry(shard.count).or_default().insert(shard.number));
        let gap = |(&count, numbers): (&u64, &BTreeSet<u64>)| {
            let first = (1..=count).find(|number| !numbers.contains(number))?;
            let more = count.saturating_sub(numbers.len() as u64 + 1);
            let more = if more == 0 { String::new() } else { format!(" and {more} more") };
            Some(format!("the statistics lack shard {first}/{count}{more}"))
        };
        let overlap = (cuts.len() > 1).then(|| {
            let counts: Vec<_> = cuts.keys().map(u64::to_string).collect();
            format!("the statistics mix shards out of {}, so some samples may count twice", counts.join(" and "))
        });
        cuts.iter().filter_map(gap).chain(overlap).collect()
    }

    /// The summaries of the measured graph's values, or of the same graph's with borders.
    pub(super) fn look_up(&self, graph: &Graph, wanted: &Wanted) -> Result<Vec<Summary>, SavedError> {
        let summary = |(value, key): (planish_ir::Value, Option<String>)| {
            let Some(key) = key else { return Ok(Summary::default()) };
            let (saved, ty) = (self.summaries.get(&key).ok_or(SavedError::OtherModel)?, graph.ty(value));
            let means = saved.means.as_ref().filter(|_| wanted.means[value.index()]).cloned();
            let halves = saved.halves.as_ref().filter(|_| wanted.channels[value.index()]).cloned();
            let fits = means.iter().all(|means| means.fits(&ty.shape.fixed().unwrap_or_default()))
                && halves.iter().flatten().all(|half| half.len() == channels::count(ty));
            if fits { Ok(Summary { range: saved.range, means, halves }) } else { Err(SavedError::Damaged) }
        };
        graph.values().zip(keys(graph)).map(summary).collect()
    }
}

/// Checksums of the graph's text and of its constants.
fn fingerprint(graph: &Graph) -> u64 {
    let (text, constants) = planish_ir::text::print_with_side_file(&graph.clone().into());
    u64::from(crc32fast::hash(text.as_bytes())) << 32 | u64::from(crc32fast::hash(&constants))
}

/// A name for each input and first result, which borders do not disturb: a border has the name of what it reads.
fn keys(graph: &Graph) -> Vec<Option<String>> {
    let (mut keys, mut seen) = (vec![None; graph.value_count()], HashMap::new());
    for (position, port) in graph.inputs().iter().enumerate() {
        keys[port.value.index()] = Some(format!("input {position}"));
    }
    for node in graph.nodes() {
        keys[node.result().index()] = if borders::is_border(graph, node) {
            keys[node.inputs[0].index()].clone()
        } else {
            let earlier = seen.entry((&node.name, node.op.name())).and_modify(|count| *count += 1).or_insert(0);
            Some(format!("{} {earlier} {}", node.op.name(), node.name))
        };
    }
    keys
}
