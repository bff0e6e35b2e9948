//! Where the time of a run goes, and how little it could be.
//!
//! Each step is timed inside whole runs, and held against its *roofline*: the longer of the time that its products take
//! at the CPU's peak, and the time that its bytes take to arrive. Those rates are measured beside the model, by programs
//! that do nothing else.

use std::collections::HashMap;
use std::fmt;

use planish_kernel::{Cpu, Program};
use planish_lower::cost::Demand;
use serde::Serialize;

use super::bench::{Timer, gmacs, macs, rounds};
use super::native::Native;
use crate::text::{self, Table};
use crate::{Model, Result};

/// Weights of this many bytes come from main memory, as any more do.
const BEYOND_CACHES: usize = 128 << 20;
const READING_BURSTS: usize = 8;

/// Where the time of a run goes.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Profile {
    /// In the order in which they run.
    pub steps: Vec<Step>,
    /// Billions of f32 multiply-accumulates a second, in a loop that does nothing else.
    pub peak_f32_gmacs: f64,
    /// The same for int8.
    pub peak_int8_gmacs: f64,
    /// Present if the model has fixed sizes.
    pub roofline: Option<Roofline>,
}

/// The least time in which one core of this machine could make a model's steps.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Roofline {
    /// The sum of the steps' limits over one run, in microseconds.
    pub limit_us: f64,
    /// That limit over the time of a run on one thread.
    pub share: f64,
    /// Gigabytes a second, in a loop that only reads as many bytes as the model has weights.
    pub weights_gb_per_s: f64,
    /// The same for as many as the second-level cache surely holds.
    pub cache_gb_per_s: f64,
}

/// The calls of one kind of kernel for one layer.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Step {
    /// The layer's name in the source model. A layer may take several steps.
    pub layer: String,
    /// What the kernel does, for people to read.
    pub kernel: String,
    /// How many calls it takes. A large layer goes in bands of rows.
    pub calls: usize,
    /// Its best time within a whole run, in microseconds.
    pub time_us: f64,
    /// The multiply-accumulates that the source model spends on this work.
    pub macs: u64,
    /// Its rate over the peak for its type; `None` for a step with no multiply-accumulates. Winograd's algorithm
    /// and skipped padding can take it above 1.
    pub share_of_peak: Option<f64>,
    /// Present if the model has fixed sizes and the run made this step, unless all of it is overhead, as a border is.
    pub limit: Option<Limit>,
}

/// The least time that a step could take.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Limit {
    /// In microseconds.
    pub time_us: f64,
    /// What takes that long.
    pub by: Resource,
}

/// What a step may have to wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Resource {
    /// The multipliers.
    Compute,
    /// Its weights and tensors.
    Memory,
}

/// Bytes in a microsecond.
struct ReadRates {
    weights: f64,
    cache: f64,
}

impl ReadRates {
    fn limit(&self, row: &Row, peak_gmacs: f64, cpu: Cpu) -> Limit {
        let Demand { products, weight_bytes, tensor_bytes } = row.demand;
        let computing = products as f64 / (1e3 * peak_gmacs);
        // The later turns of a loop find small weights where the first has left them.
        let stay_cached = weight_bytes <= cpu.target().cache_bytes as u64;
        let fetches_per_turn = if stay_cached { 1.0 / row.turns as f64 } else { 1.0 };
        let fetching = fetches_per_turn * weight_bytes as f64 / self.weights;
        let moving = fetching.max((weight_bytes + tensor_bytes) as f64 / self.cache);
        let by = if computing >= moving { Resource::Compute } else { Resource::Memory };
        Limit { time_us: computing.max(moving), by }
    }
}

/// A step, with what its limit is worked out from.
struct Row {
    step: Step,
    demand: Demand,
    is_integer: bool,
    /// How often a run makes it.
    turns: usize,
}

impl Model {
    /// `timer` runs `program`, whose calls have `demands`.
    pub(super) fn profile(&self, program: &Program, demands: &[Demand], timer: &mut Timer) -> Result<Profile> {
        let peak_programs = [false, true].map(|is_integer| planish_lower::peak_program(program.cpu, is_integer));
        let assemble = |peak: &Program| Native::assemble(self, peak.clone(), false);
        let mut peak_code = [assemble(&peak_programs[0])?, assemble(&peak_programs[1])?];
        let mut peak_timers = peak_code.each_mut().map(Timer::without_inputs);
        let mut times = vec![f64::INFINITY; program.calls.len()];
        let mut turns = vec![];
        rounds(self, "profiling", || {
            peak_timers.iter_mut().try_for_each(Timer::burst)?;
            timer.time_steps(&mut times).map(|counted| turns = counted)
        })?;
        let peaks = [0, 1].map(|index| gmacs(macs(&peak_programs[index]), peak_timers[index].best()));
        let mut rows = gather_rows(program, demands, &times, &turns);
        for Row { step, is_integer, .. } in &mut rows {
            let has_rate = step.macs > 0 && step.time_us > 0.0;
            step.share_of_peak = has_rate.then(|| gmacs(step.macs, step.time_us) / peaks[usize::from(*is_integer)]);
        }
        let mut roofline = None;
        if program.sizing.is_none() {
            let (rates, mut limit_us) = (self.read_rates(program)?, 0.0);
            for row in rows.iter_mut().filter(|row| row.turns > 0 && row.demand != Demand::default()) {
                let limit = rates.limit(row, peaks[usize::from(row.is_integer)], program.cpu);
                limit_us += limit.time_us * row.turns as f64;
                row.step.limit = Some(limit);
            }
            // The clock between the steps weighs on short ones, and whole runs are more often disturbed.
            let in_steps: f64 = times.iter().sum();
            let run_us = if program.tasks() == 1 { in_steps.min(timer.best()) } else { in_steps };
            let share = if run_us > 0.0 { limit_us / run_us } else { 1.0 };
            let [weights_gb_per_s, cache_gb_per_s] = [rates.weights, rates.cache].map(|rate| rate / 1e3);
            roofline = Some(Roofline { limit_us, share, weights_gb_per_s, cache_gb_per_s });
        }
        let steps = rows.into_iter().map(|row| row.step).collect();
        Ok(Profile { steps, peak_f32_gmacs: peaks[0], peak_int8_gmacs: peaks[1], roofline })
    }

    /// They are not timed in turn with the model, since they would take the caches from it.
    fn read_rates(&self, program: &Program) -> Result<ReadRates> {
        let rate = |bytes: usize| -> Result<f64> {
            let (reading, bytes_read) = planish_lower::reading_program(program.cpu, bytes);
            let mut code = Native::assemble(self, reading, false)?;
            let mut timer = Timer::without_inputs(&mut code);
            (0..READING_BURSTS).try_for_each(|_| timer.burst())?;
            Ok(bytes_read as f64 / timer.best())
        };
        let weights = program.constants.len().min(BEYOND_CACHES);
        let cached = (weights + program.workspace_bytes).min(program.cpu.target().cache_bytes / 4);
        Ok(ReadRates { weights: rate(weights)?, cache: rate(cached)? })
    }
}

/// Adds up the calls of each layer and kind of kernel.
fn gather_rows(program: &Program, demands: &[Demand], times: &[f64], turns: &[usize]) -> Vec<Row> {
    let (mut rows, mut places) = (Vec::new(), HashMap::new());
    for (index, call) in program.calls.iter().enumerate() {
        // The bands of a layer differ only in their sizes, which end a kernel's name.
        let kernel = &program.kernels[call.kernel].name;
        let place = *places.entry((&call.layer, kernel.split('[').next(), turns[index])).or_insert_with(|| {
            let (layer, kernel) = (call.layer.clone(), kernel.clone());
            let step = Step { layer, kernel, calls: 0, time_us: 0.0, macs: 0, share_of_peak: None, limit: None };
            rows.push(Row { step, demand: Demand::default(), is_integer: call.is_integer, turns: turns[index] });
            rows.len() - 1
        });
        let Row { step, demand, .. } = &mut rows[place];
        // The multiply-accumulates of a fixed program count a loop's body once, so its times do too.
        let counted_turns = if program.sizing.is_none() { turns[index].max(1) } else { 1 };
        step.time_us += times[index] / counted_turns as f64;
        step.calls += 1;
        step.macs += call.macs;
        *demand += demands[index];
    }
    rows
}

impl Step {
    /// Its limit over its time.
    pub(crate) fn share_of_limit(&self) -> Option<f64> {
        self.limit.filter(|_| self.time_us > 0.0).map(|limit| limit.time_us / self.time_us)
    }
}

impl Profile {
    /// The measured rates, and how near to them the whole model comes.
    pub(crate) fn summary(&self) -> String {
        let peaks = format!("peak {:.1} GMAC/s in f32, {:.1} in int8", self.peak_f32_gmacs, self.peak_int8_gmacs);
        let Some(Roofline { limit_us, share, weights_gb_per_s, cache_gb_per_s }) = self.roofline else {
            return format!("{peaks}\nfor the limit of each step, give fixed sizes");
        };
        format!(
            "{peaks}; weights arrive at {weights_gb_per_s:.1} GB/s, and from the cache at {cache_gb_per_s:.1}\n\
             roofline {}, of which one thread reaches {}",
            text::time(limit_us),
            text::percent(share)
        )
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Compute => "compute",
            Self::Memory => "memory",
        })
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total: f64 = self.steps.iter().map(|step| step.time_us).sum();
        // Source names can be very long, so they come last.
        let headings = ["time", "of run", "MACs", "of peak", "limit", "by", "reached", "calls", "kernel", "layer"];
        let mut table = Table::new(">>>>><>><<", &headings);
        for step in &self.steps {
            table.push([
                text::time(step.time_us),
                text::percent(step.time_us / total),
                step.share_of_peak.map(|_| text::count(step.macs)).unwrap_or_default(),
                step.share_of_peak.map(text::percent).unwrap_or_default(),
                step.limit.map(|limit| text::time(limit.time_us)).unwrap_or_default(),
                step.limit.map(|limit| limit.by.to_string()).unwrap_or_default(),
                step.share_of_limit().map(text::percent).unwrap_or_default(),
                step.calls.to_string(),
                step.kernel.clone(),
                step.layer.clone(),
            ]);
        }
        write!(f, "{}\n{}", table.without_empty_columns(), self.summary())
    }
}
