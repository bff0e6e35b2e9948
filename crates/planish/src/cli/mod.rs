//! The `planish` command: it turns flags into calls of the library, and prints what they return.

mod args;
mod calibrate;
mod loading;
mod log;
mod manual;
mod place;
mod sampling;
#[cfg(unix)]
mod signals;
mod terminal;

use std::error::Error;
use std::fs;
use std::sync::Arc;

use crate::{BenchOptions, BuildOptions, CompareOptions, CompileOptions, ErrorKind, Observer, RunOptions, internal};
use args::{Cli, Command, Source};
use clap::FromArgMatches;
use loading::Loader;
use sampling::Sampling;
use terminal::Terminal;

const DEMO_MODEL: &[u8] = include_bytes!("../../demo/digits.tflite");
const DEMO_SAMPLES: &[u8] = include_bytes!("../../demo/digits.npz");

/// Runs the command, and gives its exit status.
pub fn run(arguments: Vec<std::ffi::OsString>) -> u8 {
    let cli =
        Cli::from_arg_matches(&manual::command().get_matches_from(arguments)).unwrap_or_else(|error| error.exit());
    log::start(cli.log_format, cli.verbose);
    let _span = tracing::info_span!("command").entered();
    let terminal = Arc::new(Terminal::new(cli.json, cli.log_format, cli.dump_after));
    #[cfg(unix)]
    if let Err(error) = signals::watch() {
        terminal.warning(&format!("Ctrl-C may leave a folder `.planish-*` behind: {error}"));
    }
    let Err(error) = execute(cli.command, &terminal) else { return 0 };
    terminal.error(&error);
    let is_usage = error.downcast_ref::<crate::Error>().is_some_and(|error| error.kind() == ErrorKind::Usage);
    if is_usage { 2 } else { 1 }
}

fn execute(command: Command, terminal: &Arc<Terminal>) -> Result<(), Box<dyn Error>> {
    let loader = |source| Loader { source, observer: terminal.clone() };
    let load = |source| loader(source).load(false);
    match command {
        Command::Build {
            source,
            calibration,
            inputs,
            output,
            name,
            separate_weights,
            memory,
            runtime,
            quantize,
            code,
            sampling,
        } => {
            let mut options = BuildOptions::default();
            (options.calibration, options.inputs) = sampling.for_build(calibration, inputs);
            (options.name, options.quantize, options.code) = (name, quantize.options(), code.options());
            (options.max_ram, options.max_flash, options.separate_weights) =
                (memory.max_ram, memory.max_flash, separate_weights);
            let samples: Vec<_> = options.calibration.iter().chain(&options.inputs).collect();
            terminal.result(
                &loader(source).load_for(&samples, &sampling, false)?.for_runtime(runtime).build(output, &options)?,
            )?;
        }
        Command::Demo { output, quantize, code } => {
            let folder = tempfile::tempdir()?;
            let (model, samples) = (folder.path().join("digits.tflite"), folder.path().join("digits.npz"));
            fs::write(&model, DEMO_MODEL)?;
            fs::write(&samples, DEMO_SAMPLES)?;
            terminal.note("Building a classifier of handwritten digits (data: E. Alpaydin and C. Kaynak, UCI).\n");
            let (source, calibration) = (Source { model, ..Default::default() }, Some(samples));
            let sampling = Sampling::default();
            execute(
                Command::Build {
                    source,
                    calibration,
                    inputs: None,
                    output,
                    name: None,
                    separate_weights: false,
                    memory: Default::default(),
                    runtime: Default::default(),
                    quantize,
                    code,
                    sampling,
                },
                terminal,
            )?;
        }
        Command::Inspect { source, dot: true, .. } => terminal.result(&internal::dot(&load(source)?.optimize()?))?,
        Command::Inspect { source, code, .. } => terminal.result(&load(source)?.summary(&code.options())?)?,
        Command::Convert { source, output, destination } => {
            // The source's weights are freed before the file is written.
            let loader = loader(source);
            let model = loader.load(loader.keeps_open(&output, &destination.runtime)?)?.optimize()?;
            terminal.result(&destination.apply(model)?.save(output)?)?;
        }
        Command::Quantize { source, output, stats, calibration, quantize, cpu, destination, sampling } => {
            let (samples, mut options) = (calibration.map(|path| sampling.samples(path)), quantize.options());
            options.statistics = calibrate::merge(&stats)?;
            options.cpu = cpu;
            let loader = loader(source);
            let job = |keep_open| {
                let model = destination.apply(loader.load_for(samples.as_ref().as_slice(), &sampling, keep_open)?)?;
                internal::quantize_to_file(&model, samples.as_ref(), &output, &options)
            };
            // An accelerator needs fixed sizes, and statistics are tied to the sizes that `calibrate` gave the model.
            let may_stay_open = options.device.is_none() && stats.is_empty();
            let outcome = match job(may_stay_open && loader.keeps_open(&output, &destination.runtime)?) {
                Err(error) if error.kind() == ErrorKind::Samples && !stats.is_empty() && loader.opened().is_some() => {
                    job(true).or(Err(error))
                }
                outcome => outcome,
            };
            terminal.result(&outcome?)?;
        }
        Command::Calibrate { source, calibrate } => terminal.result(&calibrate.run(&loader(source))?)?,
        Command::Completions { shell } => manual::completions(shell)?,
        Command::Place { source, place } => place.run(source.map(load).transpose()?, terminal)?,
        Command::Ops => terminal.result(&internal::ops()?)?,
        Command::Compile { source, output, name, memory, separate_weights, code } => {
            let mut options = CompileOptions::default();
            (options.name, options.code) = (name, code.options());
            (options.max_ram, options.max_flash, options.separate_weights) =
                (memory.max_ram, memory.max_flash, separate_weights);
            terminal.result(&load(source)?.compile(output, &options)?)?;
        }
        Command::Run { source, inputs, output, engine, raw, stream, code, sampling } => {
            let mut options = RunOptions::default();
            (options.engine, options.raw, options.stream, options.code) = (engine, raw, stream, code.options());
            let samples = sampling.samples(inputs);
            let model = loader(source).load_for(&[&samples], &sampling, false)?;
            terminal.result(&model.run_to_file(&samples, &output, &options)?)?;
        }
        Command::Compare { source, other, inputs, stream, code, sampling } => {
            let mut options = CompareOptions::default();
            (options.stream, options.code) = (stream, code.options());
            let (loader, samples) = (loader(source), sampling.samples(inputs));
            let model = loader.load_for(&[&samples], &sampling, false)?;
            terminal.result(&model.compare(&loader.load_other(&other, &model)?, &samples, &options)?)?;
        }
        Command::Bench { source, profile, code } => {
            let mut options = BenchOptions::default();
            (options.profile, options.code) = (profile, code.options());
            terminal.result(&load(source)?.bench(&options)?)?;
        }
    }
    Ok(())
}
