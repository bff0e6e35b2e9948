//! A build's WebAssembly: written, read back, and run in Node.

use std::fs;
use std::sync::Arc;

use planish_kernel::Cpu;

use super::{Figures, Job, Libraries, SampleSource};
use crate::compare::fidelity::is_alike;
use crate::compile::web::WebFiles;
use crate::run::Machine;
use crate::run::machine::Input;
use crate::run::web::{InNode, time_in_turns};
use crate::staging::cannot_write;
use crate::{BuildOptions, ErrorKind, Model, Result, Runner, Tensor, samples};

/// Fails before any work is done if the build could not be checked.
pub(super) fn check_can_build(options: &BuildOptions) -> Result<()> {
    if options.separate_weights {
        return Err(ErrorKind::Usage.because("WebAssembly always has its weights apart; leave --separate-weights out"));
    }
    planish_runtime::Node::start().map(drop).map_err(|error| {
        ErrorKind::System
            .because(format_args!("{error}; install Node, or use `quantize` and `compile`, which need none"))
    })
}

struct Compiled {
    files: Arc<WebFiles>,
    /// Of each module, in the order of the files.
    cpus: Vec<Cpu>,
    workspace_bytes: usize,
}

impl Compiled {
    fn of(model: &Model, job: &Job) -> Result<Self> {
        let code = model.web_model(&job.options.code)?;
        let (cpus, workspace_bytes) = (code.cpus(), code.workspace_bytes());
        let files = model.web_files(code, &format!("{}.wasm", job.name), &job.name)?;
        Ok(Self { files: Arc::new(files), cpus, workspace_bytes })
    }

    /// The same, as it is read back from the files that it is written to.
    fn staged(self, job: &Job) -> Result<Self> {
        let stage = |(name, contents): &(String, Vec<u8>)| {
            let path = job.staging.write(name, contents)?;
            Ok((name.clone(), fs::read(&path).map_err(|error| cannot_write(name.as_ref(), error))?))
        };
        Ok(Self { files: Arc::new(self.files.iter().map(stage).collect::<Result<_>>()?), ..self })
    }

    /// The library's size is what a host downloads: one module, the weights and the script.
    fn figures(&self, model: &Model, variant: &str, latency_us: f64) -> Figures {
        let (modules, shared) = self.files.split_at(self.cpus.len());
        let module = modules.iter().zip(&self.cpus).filter(|(_, cpu)| cpu.name() == variant).map(|(file, _)| file);
        let download = module.chain(shared).filter(|(name, _)| !name.ends_with(".d.ts"));
        Figures {
            model_bytes: model.file_bytes,
            library_bytes: download.map(|(_, contents)| contents.len() as u64).sum(),
            workspace_bytes: self.workspace_bytes as u64,
            latency_us,
            estimated_instructions: None,
        }
    }

    /// Holds each other variant that Node can run against the `chosen` one, on one sample.
    fn check_variants(&self, model: &Model, chosen: &mut InNode, sample: &[Tensor]) -> Result<()> {
        let inputs = samples::fit(sample, &model.inputs()).map_err(|reason| model.bug(reason))?;
        let run = |code: &mut InNode| -> Result<_> {
            let outputs = code.run(model.graph(), &Input::all(&inputs))?;
            code.reset();
            Ok(outputs)
        };
        let (expected, best) = (run(chosen)?, self.cpus.iter().position(|cpu| cpu.name() == chosen.variant));
        // No host has both dot products, but one that has either has all the rest.
        for cpu in self.cpus[..best.unwrap_or(0)].iter().filter(|&&cpu| cpu <= Cpu::WasmRelaxed) {
            let outputs = run(&mut InNode::load(self.files.clone(), cpu.name())?)?;
            if !expected.iter().zip(&outputs).all(|(expected, found)| is_alike(expected, found)) {
                return Err(model.bug(format_args!("what was written for {cpu} and for {} disagrees", chosen.variant)));
            }
        }
        Ok(())
    }
}

impl Model {
    pub(super) fn web_libraries(&self, job: &Job) -> Result<Libraries> {
        let Job { source, written, timed, .. } = job;
        let shipped = Compiled::of(written, job)?.staged(job)?;
        // Noise may take an index out of range, which is no fault of the model.
        let needs_clamps = job.sample_source == SampleSource::Random && written.graph().checks_indexes();
        let clamped =
            needs_clamps.then(|| Compiled::of(&written.unobserved().without_index_checks()?, job)).transpose()?;
        if clamped.is_some() {
            InNode::load(shipped.files.clone(), "")?;
        }
        let tested = clamped.as_ref().unwrap_or(&shipped);
        let original = Compiled::of(&source.unobserved().without_index_checks()?, job)?;

        let (mut old, mut new) = (InNode::load(original.files.clone(), "")?, InNode::load(tested.files.clone(), "")?);
        tested.check_variants(written, &mut new, timed)?;
        let [old_times, new_times] = time_in_turns(source, [(source, &mut old), (written, &mut new)], timed)?;
        Ok(Libraries {
            cpu: new.variant.clone(),
            before: original.figures(self, &old.variant, old_times[0]),
            after: shipped.figures(written, &new.variant, new_times[0]),
            alternative: None,
            profile: None,
            c_source: None,
            old: Runner::new(source, Machine::Web(old)),
            new: Runner::new(written, Machine::Web(new)),
        })
    }
}
