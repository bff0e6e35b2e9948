//! Measures latency.
//!
//! Noise only ever adds time, so figures are the best of many short tries. What is to be compared takes turns, so
//! that a change of clock speed falls on all alike.

use std::collections::HashMap;
use std::fmt;
use std::time::{Duration, Instant};

use planish_kernel::Program;
use planish_lower::cost::Demand;
use serde::Serialize;

use super::generation::Generation;
use super::machine::Input;
use super::native::Native;
use crate::sizes::{Wanted, growing_symbols};
use crate::{CodeOptions, ErrorKind, Model, Profile, Result, Samples, Tensor, samples, text};

const ROUNDS: usize = 50;
/// A slow model gets fewer rounds: as many as start within this time, but no fewer than `LEAST_ROUNDS`.
const PATIENCE: Duration = Duration::from_secs(2);
const LEAST_ROUNDS: usize = 3;
/// A run that takes this long gains nothing from one that has warmed the caches.
const LONG_RUN: Duration = Duration::from_millis(50);
const BURST: Duration = Duration::from_millis(4);
/// An open axis is timed at this size, or the nearest that the model takes.
pub(super) const USUAL_LENGTH: usize = 128;

/// How [`Model::bench`] works.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct BenchOptions {
    /// Whether to time each step too.
    pub profile: bool,
    /// What code to generate. This machine must be able to run it.
    pub code: CodeOptions,
}

/// What [`Model::bench`] measured. It prints as `planish bench` does.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Benchmark {
    /// The instruction set.
    pub cpu: String,
    /// How many threads had work.
    pub threads: usize,
    /// The time of one run in the best burst of runs, in microseconds.
    pub latency_us: f64,
    /// The same in the median burst.
    pub median_us: f64,
    /// Multiply-accumulates in one run.
    pub macs: u64,
    /// The shape that each input was timed at, if the model has open sizes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_shapes: Option<Vec<Vec<usize>>>,
    /// Present if the model has state that grows, as a language model's cache does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generation: Option<Generation>,
    /// Present if it was asked for.
    pub profile: Option<Profile>,
}

impl Model {
    /// Compiles the model in memory and times it on a random input.
    ///
    /// A model with ranges of sizes is timed at a batch of 1 and lengths of 128, or the nearest sizes that it takes.
    pub fn bench(&self, options: &BenchOptions) -> Result<Benchmark> {
        self.bench_on(&self.noise_to_time()?, options)
    }

    /// One sample of noise, on which the model's loops end.
    pub(crate) fn noise_to_time(&self) -> Result<Vec<Tensor>> {
        self.require(Wanted::Ranges)?;
        let model = self.at_length(USUAL_LENGTH)?;
        let endless =
            || self.fault("a loop in it does not end on random inputs; `build --inputs` times it on a sample");
        let mut noise = Samples::random_that_ends(&model, 1)?.ok_or_else(endless)?.bind(&model)?.first(&model)?;
        // A decoder's mask must hide nothing, or there is less work than its tokens call for.
        let is_decoder = !growing_symbols(self.graph()).is_empty();
        for (tensor, port) in noise.iter_mut().zip(self.inputs()) {
            if is_decoder && port.ty.dtype.range().is_some() && !port.ty.is_quantized() {
                *tensor = Tensor(planish_ir::Tensor::new(tensor.shape(), vec![1f32; tensor.0.len()]));
            }
        }
        Ok(noise)
    }

    /// The model for inputs whose open axes are near `length`.
    fn at_length(&self, length: usize) -> Result<Self> {
        if !self.has_open_input() {
            return Ok(self.clone());
        }
        let sizes = self.example_sizes(length);
        self.with_sizes(&sizes.ok_or_else(|| self.fault("no sizes within its ranges were found that it takes"))?)
    }

    pub(crate) fn bench_on(&self, sample: &[Tensor], options: &BenchOptions) -> Result<Benchmark> {
        match self.bench_as_it_is(sample, options) {
            Err(error) if error.kind() == ErrorKind::Samples && self.graph().checks_indexes() => {
                self.without_index_checks()?.bench_as_it_is(sample, options)
            }
            outcome => outcome,
        }
    }

    fn bench_as_it_is(&self, sample: &[Tensor], options: &BenchOptions) -> Result<Benchmark> {
        if options.code.target == crate::Target::Wasm32 {
            return self.bench_in_node(sample, options);
        }
        let plan = self.plan_for_this_machine(&options.code)?;
        let (demands, program) = (Demand::of_steps(&plan), self.generate(plan));
        let mut native = Native::assemble(self, program.clone(), options.profile)?;
        let mut timer = Timer::new(self, &mut native, sample)?;
        take_turns(self, &mut [&mut timer])?;
        let (mut program, mut input_shapes) = (program, None);
        if program.sizing.is_some() {
            let shapes: Vec<_> = sample.iter().map(|tensor| tensor.shape().to_vec()).collect();
            count_macs_as(&mut program, &self.graph().specialize(&shapes).map_err(|error| self.fault(error))?);
            input_shapes = Some(shapes);
        }
        let profile = options.profile.then(|| self.profile(&program, &demands, &mut timer)).transpose()?;
        Ok(Benchmark {
            cpu: program.cpu.to_string(),
            threads: program.tasks(),
            latency_us: timer.best(),
            median_us: timer.median(),
            macs: macs(&program),
            input_shapes,
            generation: self.time_generation(&mut native)?,
            profile,
        })
    }
}

pub(super) fn macs(program: &Program) -> u64 {
    program.calls.iter().map(|call| call.macs).sum()
}

/// Gives the calls of an open program the multiply-accumulates that their layers have in the `sized` graph.
fn count_macs_as(program: &mut Program, sized: &planish_ir::Graph) {
    let (mut planned, mut actual) = (HashMap::<String, u64>::new(), HashMap::<&str, u64>::new());
    program.calls.iter().for_each(|call| *planned.entry(call.layer.clone()).or_default() += call.macs);
    sized.nested_nodes().for_each(|(graph, node)| *actual.entry(&node.name).or_default() += graph.macs(node));
    for call in program.calls.iter_mut().filter(|call| call.macs > 0) {
        let share = call.macs as f64 / planned[&call.layer] as f64;
        call.macs = actual.get(&*call.layer).map_or(0, |&macs| (macs as f64 * share).round() as u64);
    }
}

pub(super) fn gmacs(macs: u64, microseconds: f64) -> f64 {
    macs as f64 / microseconds / 1e3
}

/// Code with its inputs, and the time of one run in each burst so far, in microseconds.
pub(crate) struct Timer<'a> {
    native: &'a mut Native,
    inputs: Vec<planish_ir::Tensor>,
    /// State that grows would fill up, so each run is the first.
    resets: bool,
    bursts: Vec<f64>,
}

impl<'a> Timer<'a> {
    pub fn new(model: &Model, native: &'a mut Native, sample: &[Tensor]) -> Result<Self> {
        let inputs = samples::fit(sample, &model.inputs()).map_err(|reason| model.bug(reason))?;
        Ok(Self { native, inputs, resets: !growing_symbols(model.graph()).is_empty(), bursts: vec![] })
    }

    pub(super) fn without_inputs(native: &'a mut Native) -> Self {
        Self { native, inputs: vec![], resets: false, bursts: vec![] }
    }

    pub fn best(&self) -> f64 {
        self.bursts.iter().copied().fold(f64::INFINITY, f64::min)
    }

    fn median(&mut self) -> f64 {
        self.bursts.sort_by(f64::total_cmp);
        self.bursts[self.bursts.len() / 2]
    }

    pub(super) fn burst(&mut self) -> Result<()> {
        let runs = ((microseconds(BURST) / self.best().max(0.01)) as usize).max(1);
        let needs_warming = self.bursts.is_empty() || self.best() < microseconds(LONG_RUN);
        let (inputs, native) = (Input::all(&self.inputs), &mut *self.native);
        // The first run takes the caches back from whatever ran before.
        if needs_warming {
            if self.resets {
                native.reset();
            }
            native.run(&inputs)?;
        }
        let start = Instant::now();
        for _ in 0..runs {
            if self.resets {
                native.reset();
            }
            native.run_again(&inputs)?;
        }
        self.bursts.push(microseconds(start.elapsed()) / runs as f64);
        Ok(())
    }

    /// Lowers each of `times` to that step's time in a burst of whole runs, where it finds the caches as it really does.
    /// Gives how often a run makes each step.
    pub fn time_steps(&mut self, times: &mut [f64]) -> Result<Vec<usize>> {
        let (inputs, start) = (Input::all(&self.inputs), Instant::now());
        loop {
            if self.resets {
                self.native.reset();
            }
            let (mut totals, mut turns) = (vec![0.0; times.len()], vec![0; times.len()]);
            let mut last = Instant::now();
            self.native.run_in_steps(&inputs, &mut |step| {
                totals[step] += microseconds(last.elapsed());
                (turns[step], last) = (turns[step] + 1, Instant::now());
            })?;
            times.iter_mut().zip(totals).for_each(|(best, total)| *best = best.min(total));
            if start.elapsed() >= BURST {
                return Ok(turns);
            }
        }
    }
}

pub(crate) fn take_turns(model: &Model, timers: &mut [&mut Timer]) -> Result<()> {
    rounds(model, "timing", || timers.iter_mut().try_for_each(|timer| timer.burst()))
}

pub(super) fn rounds(model: &Model, task: &str, mut round: impl FnMut() -> Result<()>) -> Result<()> {
    let start = Instant::now();
    for done in 1..=ROUNDS {
        round()?;
        let is_enough = done >= LEAST_ROUNDS && start.elapsed() >= PATIENCE;
        model.observer.progress(task, if is_enough { ROUNDS } else { done }, ROUNDS);
        if is_enough {
            break;
        }
    }
    Ok(())
}

fn microseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}

impl fmt::Display for Benchmark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(profile) = &self.profile {
            writeln!(f, "{profile}")?;
        }
        let (best, median, rate) =
            (text::time(self.latency_us), text::time(self.median_us), gmacs(self.macs, self.latency_us));
        let threads = match self.threads {
            1 => format!("one {} thread", self.cpu),
            count => format!("{count} {} threads", self.cpu),
        };
        let shapes = self.input_shapes.iter().flatten().map(|shape| format!("{shape:?}")).collect::<Vec<_>>();
        let sizes = if shapes.is_empty() { String::new() } else { format!(", for inputs of {}", shapes.join(" ")) };
        writeln!(f, "latency {best} (median {median}), {rate:.1} GMAC/s, on {threads}{sizes}")?;
        self.generation.iter().try_for_each(|generation| writeln!(f, "{generation}"))
    }
}
