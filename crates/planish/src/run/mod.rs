//! Runs a model, on either engine.

pub(crate) mod bench;
pub(crate) mod generation;
mod interpreter;
mod loops;
pub(crate) mod machine;
pub(crate) mod native;
mod open;
pub(crate) mod pool;
pub(crate) mod profile;
mod turn_limit;
mod unchecked;
pub(crate) mod web;

use std::fmt;
use std::fs::File;
use std::io::BufWriter;
use std::path::Path;

use planish_data::Results;

pub(crate) use self::interpreter::Interpreter;
pub(crate) use self::machine::Machine;
use self::machine::{FailureCause, Input, RunFailure};
use self::native::Native;
use self::open::CompiledSizes;
use self::pool::Instance;
use crate::samples::{self, Bound};
use crate::staging::{Staging, cannot_write, format_of};
use crate::{CodeOptions, Engine, ErrorKind, Model, Port, Result, Samples, Saved, Target, Tensor};

/// How a model is run.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RunOptions {
    /// What runs it.
    pub engine: Engine,
    /// Gives quantized outputs as their stored integers, and not as real values in f32.
    pub raw: bool,
    /// Carries state from each run to the next, and does not reset it.
    pub stream: bool,
    /// What code the native engine generates. The reference engine heeds only the rounding.
    pub code: CodeOptions,
}

/// A model that is ready to run.
pub struct Runner {
    model: Model,
    machine: Machine,
    raw: bool,
    stream: bool,
}

impl Model {
    /// Prepares the model to run. One with open sizes is compiled at its first run. If a size has no declared range, it is
    /// compiled again when that size outgrows its room.
    pub fn runner(&self, options: &RunOptions) -> Result<Runner> {
        let machine = match (&options.engine, &options.code.target) {
            (Engine::Native, Target::Wasm32) => Machine::Web(self.in_node(&options.code)?),
            (engine, _) => self.machine(engine, &options.code)?,
        };
        Ok(Runner { raw: options.raw, stream: options.stream, ..Runner::new(self, machine) })
    }

    pub(crate) fn machine(&self, engine: &Engine, code: &CodeOptions) -> Result<Machine> {
        let code = code.clone();
        match engine {
            Engine::Native => self.machine_by(CompiledSizes::Bounded, move |model| model.native_machine(&code)),
            Engine::Reference => self.machine_by(CompiledSizes::Unbounded, move |model| model.reference_machine(&code)),
        }
    }

    fn native_machine(&self, code: &CodeOptions) -> Result<Machine> {
        Native::assemble(self, self.program(code)?, false).map(Machine::Native)
    }

    fn reference_machine(&self, code: &CodeOptions) -> Result<Machine> {
        Ok(Machine::Reference(Interpreter::new(self.lower(code.rounding())?)))
    }

    /// A runner with raw outputs for planish's own use. It is native, unless this machine cannot run the model's code:
    /// such a model can still be quantized and converted. It clamps an index that is out of range, and gives up on
    /// a loop that does not end.
    pub(crate) fn quick_runner(&self) -> Result<Runner> {
        Ok(self.raw_runner(self.machine_by(CompiledSizes::Bounded, Self::quick_machine)?))
    }

    fn quick_machine(&self) -> Result<Machine> {
        let (unchecked, code) = (self.unobserved().without_index_checks()?.with_turn_limits()?, CodeOptions::default());
        if planish_runtime::host_cpu().is_none() {
            tracing::info!("planish has no machine code for this CPU, so the interpreter runs the model");
            return unchecked.reference_machine(&code);
        }
        match unchecked.native_machine(&code) {
            // For instance, a layer is over 2 GiB, or the system does not let it run. Open inputs get narrower ranges first.
            Err(error) if error.kind() != ErrorKind::Internal && !self.has_open_input() => {
                let interpreter = unchecked.reference_machine(&code)?;
                self.observer.warning(&format!("{error}; the interpreter runs the model instead, slowly"));
                Ok(interpreter)
            }
            native => native,
        }
    }

    /// As [`Model::quick_runner`], for a few runs on made-up inputs. A loop may never end on those, so its work is
    /// bounded, and a run that exceeds the bound blames the samples.
    pub(crate) fn one_shot_runner(&self) -> Result<Runner> {
        Ok(self.raw_runner(self.machine_by(CompiledSizes::Exact, Self::one_shot_machine)?))
    }

    fn one_shot_machine(&self) -> Result<Machine> {
        // What compiling costs, in products that the interpreter does meanwhile.
        const MACS_TO_COMPILE: u64 = 100_000_000;
        const MACS_TO_PACK_A_BYTE: u64 = 10;
        // The interpreter turns a layer's narrow weights into floats, which machine code never does.
        const MOST_WIDENED_WEIGHTS: usize = 8 << 20;
        if self.has_loop() {
            return Ok(Machine::Reference(self.bounded_interpreter()?));
        }
        let graph = self.graph();
        let widened = graph.nodes().iter().filter(|node| node.op == planish_ir::Op::Dequantize);
        if widened.filter_map(|node| graph.constant(node.inputs[0])).any(|steps| steps.len() > MOST_WIDENED_WEIGHTS) {
            return self.quick_machine();
        }
        // On a short run the interpreter is done before the compiler would be, and it makes no copy of the weights.
        if graph.total_macs() > MACS_TO_COMPILE + MACS_TO_PACK_A_BYTE * graph.weight_bytes() {
            return self.quick_machine();
        }
        self.unobserved().without_index_checks()?.reference_machine(&CodeOptions::default())
    }

    pub(crate) fn bounded_interpreter(&self) -> Result<Interpreter> {
        let lowered = self.unobserved().without_index_checks()?.lower(CodeOptions::default().rounding())?;
        Ok(Interpreter::new(lowered).with_bounded_loops())
    }

    fn raw_runner(&self, machine: Machine) -> Runner {
        Runner { raw: true, ..Runner::new(self, machine) }
    }

    /// Runs each sample, and writes an `.npz` file with an array `[samples, *shape]` for each output, under its name.
    ///
    /// Open dimensions take their sizes from the samples. Where those of an output differ, sample `N` has its own array,
    /// `NAME/N`.
    pub fn run_to_file(&self, samples: &Samples, path: impl AsRef<Path>, options: &RunOptions) -> Result<Saved> {
        let path = path.as_ref();
        format_of(path, &[("npz", ())])?;
        let (staging, name) = Staging::beside(path, &self.sources_with([samples]))?;
        let samples = samples.for_stream(options.stream);
        let samples = samples.bind_to_run(self)?;
        let mut runner = self.sized_by(&samples)?.runner(options)?;
        let unwritable = |error| cannot_write(path, error);
        let names = self.outputs().into_iter().enumerate().map(|(index, port)| npz_key(index, port.name()));
        let mut results = Results::new(names, samples.count()).map_err(unwritable)?;
        let (mut position, mut is_finite) = (0, true);
        samples.walk(self, "running", |sample| {
            if is_finite && let Err(reason) = samples.check_finite(sample) {
                self.observer.warning(&format!("{}; such samples run all the same", samples.blame(position, reason)));
                is_finite = false;
            }
            let outputs = runner.run_stored(sample).map_err(|error| match error.kind() {
                ErrorKind::Samples => samples.blame(position, error),
                _ => error,
            })?;
            position += 1;
            results.push(&outputs).map_err(unwritable)
        })?;
        let file = File::create(staging.reserve(name)?).map_err(unwritable)?;
        results.finish(BufWriter::new(file)).map_err(unwritable)?;
        staging.commit()
    }

    /// The outputs that [`Model::check_same`] wants, for each sample on which the model does not fail. They are taken
    /// beforehand so that two copies of the weights need not be in memory at once.
    pub(crate) fn results_to_check(
        &self,
        mut meant: Runner,
        samples: &Bound,
    ) -> Result<Vec<Option<Vec<planish_ir::Tensor>>>> {
        let mut results = Vec::new();
        samples.walk(self, "checking", |sample| -> Result<()> {
            results.push(match meant.run_stored(sample) {
                // Noise may well fail a check in the model, or keep a loop from ending.
                Err(error) if error.kind() == ErrorKind::Samples => {
                    tracing::info!("what was written is not run, since the model fails on noise: {error}");
                    None
                }
                want => Some(want?),
            });
            Ok(())
        })?;
        Ok(results)
    }

    /// Fails unless what was read back from disk computes what was meant to be written.
    pub(crate) fn check_same(
        &self,
        meant: Vec<Option<Vec<planish_ir::Tensor>>>,
        mut written: Runner,
        samples: &Bound,
        is_same: fn(&planish_ir::Tensor, &planish_ir::Tensor) -> bool,
    ) -> Result<()> {
        let mut meant = meant.into_iter();
        samples.walk(self, "checking", |sample| {
            let Some(want) = meant.next().flatten() else { return Ok(()) };
            let got = match written.try_run(sample) {
                // A file may spell a loop with more nodes, so it may be the only one to run out of fuel.
                Err(RunFailure { error, cause: FailureCause::OutOfFuel }) => {
                    tracing::info!("what was written is not run to its end: {error}");
                    return Ok(());
                }
                got => got?,
            };
            let pairs = want.into_iter().zip(got);
            match pairs.zip(self.outputs()).find(|((want, got), _)| !is_same(want, got)) {
                Some((_, port)) => Err(self.bug(format_args!("what was written gives a wrong {:?}", port.name()))),
                None => Ok(()),
            }
        })
    }
}

/// An output's name, or else its position if the name would lead out of the folder that the archive is unpacked in, or
/// is more than a reader takes for a member's.
fn npz_key(index: usize, name: &str) -> String {
    let climbs = name.split(['/', '\\']).any(|part| part == "..");
    if climbs || name.contains(char::is_control) || name.len() > 4096 { format!("arr_{index}") } else { name.into() }
}

impl Instance for Runner {
    fn instance(&self) -> Result<Self> {
        Ok(Self { model: self.model.clone(), machine: self.machine.instance()?, ..*self })
    }
}

impl fmt::Debug for Runner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runner").field("model", &self.model).finish_non_exhaustive()
    }
}

impl Runner {
    /// Puts a stream's state back to what it was at an earlier length, such as a number of tokens. Each run must only append
    /// to it.
    pub fn rewind(&mut self, length: usize) -> Result<()> {
        self.machine.rewind(&self.model, length)
    }

    pub(crate) fn new(model: &Model, machine: Machine) -> Self {
        Self { model: model.clone(), machine, raw: false, stream: false }
    }

    pub(crate) fn give_real_values(&mut self, stream: bool) {
        (self.raw, self.stream) = (false, stream);
    }

    /// The outputs for one tensor for each input, both in the model's order.
    ///
    /// A quantized input takes its stored integers as they are, and quantizes floats.
    pub fn run(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let inputs = samples::fit(inputs, &self.model.inputs()).map_err(|reason| ErrorKind::Samples.because(reason))?;
        Ok(self.run_stored(&inputs)?.into_iter().map(Tensor).collect())
    }

    /// Runs on tensors that have the inputs' own types and shapes.
    pub(crate) fn run_stored(&mut self, inputs: &[planish_ir::Tensor]) -> Result<Vec<planish_ir::Tensor>> {
        Ok(self.try_run(inputs)?)
    }

    fn try_run(&mut self, inputs: &[planish_ir::Tensor]) -> Result<Vec<planish_ir::Tensor>, RunFailure> {
        if !self.stream {
            self.machine.reset();
        }
        let outputs = self.machine.run(&self.model, &Input::all(inputs))?;
        let real = |(tensor, port): (_, Port)| port.real_values(tensor);
        Ok(if self.raw { outputs } else { outputs.iter().zip(self.model.outputs()).map(real).collect() })
    }
}
