//! The main job: quantize, compile, and measure what was written against the source.

mod alternative;
mod c_source;
mod charts;
mod check_c;
mod layers;
pub(crate) mod markup;
mod notebook;
mod own_runtime;
pub(crate) mod page;
mod report;
mod web;

use std::path::Path;
use std::sync::Arc;
use std::sync::Mutex;

pub use alternative::Alternative;
pub use c_source::{LayerCost, SourceReport};
pub use notebook::comparison_html;
use planish_codegen::Image;
pub use report::{Figures, Report, SampleSource};

use crate::compare::{Check, Labels};
use crate::compile::{self, Format};
use crate::files::MAX_FILE_BYTES;
use crate::run::Machine;
use crate::run::bench::{self, Timer};
use crate::run::native::Native;
use crate::samples::Bound;
use crate::sizes::Wanted;
use crate::staging::Staging;
use crate::{BenchOptions, Budget, Comparison, Profile, Runtime, Samples, Target, Tensor};
use crate::{CodeOptions, Engine, ErrorKind, Model, Observer, QuantizeOptions, Recipe, Result, RunOptions, Runner};

/// Enough to show a wrong kernel, and few enough for the reference engine.
const RANDOM_SAMPLES: usize = 4;

/// How [`Model::build`] works.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct BuildOptions {
    /// Samples to quantize on. Without them the model is compiled as it is.
    pub calibration: Option<Samples>,
    /// Samples to compare outputs on, in place of the calibration samples.
    pub inputs: Option<Samples>,
    /// The prefix of the library's functions and the stem of its files. The default is the stem of the model's file.
    pub name: Option<String>,
    /// How to quantize.
    pub quantize: QuantizeOptions,
    /// What code to generate. This machine must be able to run any machine code.
    pub code: CodeOptions,
    /// As in [`CompileOptions`](crate::CompileOptions).
    pub separate_weights: bool,
    /// As in [`CompileOptions`](crate::CompileOptions).
    pub max_ram: Option<u64>,
    /// As in [`CompileOptions`](crate::CompileOptions).
    pub max_flash: Option<u64>,
}

impl BuildOptions {
    fn samples_to_compare(&self, model: &Model) -> Result<(Samples, SampleSource)> {
        Ok(match (&self.inputs, &self.calibration) {
            (Some(samples), _) => (samples.clone(), SampleSource::Inputs),
            (None, Some(samples)) => (samples.clone(), SampleSource::Calibration),
            (None, None) => {
                let endless = || model.fault("a loop in it does not end on random inputs; give samples with --inputs");
                (Samples::random_that_ends(model, RANDOM_SAMPLES)?.ok_or_else(endless)?, SampleSource::Random)
            }
        })
    }
}

/// A build whose model has been written.
struct Job<'a> {
    options: &'a BuildOptions,
    staging: Staging,
    name: String,
    recipe: Option<String>,
    source: Model,
    written: Model,
    samples: Bound<'a>,
    sample_source: SampleSource,
    /// The sample that latencies are measured on.
    timed: Vec<Tensor>,
}

/// The code of the source and of the written model, loaded and timed.
struct Libraries {
    cpu: String,
    before: Figures,
    after: Figures,
    alternative: Option<Alternative>,
    profile: Option<Profile>,
    c_source: Option<SourceReport>,
    old: Runner,
    new: Runner,
}

impl Model {
    /// The model with a range for each open size, which is one size unless it is given or the samples differ in it.
    /// That for a microcontroller has fixed sizes.
    fn for_library(&self, options: &BuildOptions) -> Result<Self> {
        let samples = options.calibration.iter().chain(&options.inputs);
        let model =
            self.bounded_by(&samples.map(|samples| samples.for_stream(options.quantize.stream)).collect::<Vec<_>>())?;
        if options.code.target != Target::C {
            return model.require(Wanted::Ranges).map(|()| model);
        }
        let runtime = if model.runtime == Runtime::LiteRt { Runtime::Micro } else { model.runtime.clone() };
        model.for_runtime(runtime).with_batch_of_one()?.fixed()
    }

    /// Writes a `.tflite`, a shared library, its header and `report.html` into `folder`.
    ///
    /// The library is compiled from the written `.tflite`, then loaded from disk and run against this model. It takes
    /// each open size in the range that was given, or else in that of the samples. Weights that a `.tflite` cannot
    /// hold go into a `.pir` instead, as does a model for [`Runtime::Planish`]. For [`Target::Wasm32`]
    /// the library is WebAssembly with its ES module, and Node runs it. For [`Target::C`] it is C source with a file for
    /// CMake, and the `.tflite` is one for TFLite Micro.
    pub fn build(&self, folder: impl AsRef<Path>, options: &BuildOptions) -> Result<Report> {
        c_source::check_options(options)?;
        let warnings = Arc::new(Warnings { heard: Mutex::default(), next: self.observer.clone() });
        let source = Model { observer: warnings.clone(), ..self.clone() }.for_library(options)?;
        let stem = self.path.file_stem().unwrap_or_default().to_string_lossy();
        let name = compile::c_name(options.name.as_deref(), &stem)?;
        let quantizes = options.calibration.is_some()
            || !matches!(options.quantize.recipe, Recipe::Default | Recipe::Int8)
            || options.quantize.budget != Budget::default();
        let recipe = quantizes.then(|| options.quantize.recipe.label().to_owned());
        let model_file = |extension| format!("{name}.{}.{extension}", recipe.as_deref().unwrap_or("optimized"));
        let inputs = self.sources_with(options.calibration.iter().chain(&options.inputs));
        let staging = Staging::new(folder.as_ref(), &inputs)?;
        let target = &options.code.target;
        let code_files = match target {
            Target::Wasm32 => vec![format!("{name}.wasm"), format!("{name}.js")],
            Target::C => vec![format!("{name}.c"), format!("{name}.h"), format!("{name}.cmake")],
            _ => vec![format!("lib{name}.so"), format!("{name}.h")],
        };
        let format = if self.runtime == Runtime::Planish { "pir" } else { "tflite" };
        for file in [&model_file(format)].into_iter().chain(&code_files).chain([&"report.html".into()]) {
            staging.reserve(file)?;
        }
        if *target == Target::Wasm32 {
            web::check_can_build(options)?;
        } else if *target != Target::C && !options.code.runs_here() {
            let reason = "`build` runs what it writes, which this machine cannot; use `quantize` and `compile`";
            return Err(ErrorKind::System.because(reason));
        }
        let (samples, sample_source) = options.samples_to_compare(&source)?;
        let samples = samples.for_stream(options.quantize.stream);
        let samples = samples.bind(&source)?;
        let labels = Labels::of(&samples, &source)?;

        // The speeds of this machine's own instruction set say nothing about a browser or a microcontroller.
        let is_elsewhere = matches!(target, Target::Wasm32 | Target::C);
        let cpu = if is_elsewhere { options.code.cpu()?.name().parse()? } else { options.code.cpu.clone() };
        let quantize = QuantizeOptions { cpu, is_for_library: true, ..options.quantize.clone() };
        let result = match quantizes {
            true => source.quantize(options.calibration.as_ref(), &quantize)?,
            false => source.optimize()?,
        };
        let fits_tflite = result.graph().weight_bytes() <= MAX_FILE_BYTES as u64;
        let written = result.stage(&staging, model_file(if fits_tflite { format } else { "pir" }).as_ref())?;
        drop(result);
        source.check_loops_end(&samples, options.quantize.stream)?;
        written.check_loops_end(&samples, options.quantize.stream)?;

        let timed = samples.first(&source)?;
        let job = Job { options, staging, name, recipe, source, written, samples, sample_source, timed };
        let libraries = match target {
            Target::Wasm32 => self.web_libraries(&job),
            Target::C => self.c_libraries(&job),
            _ => self.native_libraries(&job, &code_files[0]),
        }?;
        job.finish(libraries, labels, &warnings)
    }

    fn native_libraries(&self, job: &Job, library_file: &str) -> Result<Libraries> {
        let Job { options, staging, name, source, written, samples, sample_source, timed, .. } = job;
        let new_image = written.image(&options.code, Format::Shared, options.separate_weights)?;
        let library = written.stage_code(staging, library_file.as_ref(), Format::Shared, name, new_image.clone())?;
        let old_image = source.unobserved().without_index_checks()?.image(&options.code, Format::Shared, false)?;
        let (mut old, new) = (Native::map(&old_image)?, Native::load(&library, name, &new_image)?);
        let is_noise = *sample_source == SampleSource::Random;
        let mut new = if is_noise { written.fit_for_noise(new, &options.code, samples)? } else { new };

        let mut old_timer = Timer::new(source, &mut old, timed)?;
        let mut new_timer = Timer::new(written, &mut new, timed)?;
        let other = written.alternative_image(&options.code, &new_image)?;
        let mut other_code = other.as_ref().map(|(_, image)| Native::map(image)).transpose()?;
        let mut other_timer = other_code.as_mut().map(|code| Timer::new(written, code, timed)).transpose()?;
        let mut timers: Vec<_> = [&mut old_timer, &mut new_timer].into_iter().chain(&mut other_timer).collect();
        bench::take_turns(source, &mut timers)?;
        let alternative = other.zip(other_timer).map(|((optimize, image), timer)| -> Result<_> {
            let library_bytes = self.library_bytes(&image, name, library_file.as_ref())?;
            Ok(Alternative { optimize: optimize.to_string(), library_bytes, latency_us: timer.best() })
        });
        let alternative = alternative.transpose()?;
        let figures = |model: &Model, image: &Image, timer: Timer| -> Result<Figures> {
            Ok(Figures {
                model_bytes: model.file_bytes,
                library_bytes: self.library_bytes(image, name, library_file.as_ref())?,
                workspace_bytes: image.workspace_bytes() as u64,
                latency_us: timer.best(),
                estimated_instructions: None,
            })
        };
        let (before, after) = (figures(self, &old_image, old_timer)?, figures(written, &new_image, new_timer)?);
        let profile =
            written.unobserved().bench_on(timed, &BenchOptions { profile: true, code: options.code.clone() })?.profile;
        let (old, new) = (Runner::new(source, Machine::Native(old)), Runner::new(written, Machine::Native(new)));
        let cpu = options.code.cpu()?.to_string();
        Ok(Libraries { cpu, before, after, alternative, profile, c_source: None, old, new })
    }
}

impl Job<'_> {
    /// Compares the outputs of the two libraries, writes the report, and puts all files in place.
    fn finish(self, libraries: Libraries, labels: Option<Labels>, warnings: &Warnings) -> Result<Report> {
        let Job { options, staging, name, recipe, source, written, samples, sample_source, timed } = self;
        let Libraries { cpu, before, after, alternative, profile, c_source, old, new } = libraries;
        let expected = if sample_source == SampleSource::Random {
            // Both libraries come from the same kernels here, so they would agree on a wrong answer.
            let reference = RunOptions { engine: Engine::Reference, code: options.code.clone(), ..Default::default() };
            source.unobserved().without_index_checks()?.runner(&reference)?
        } else {
            old
        };
        let stream = options.quantize.stream;
        let check = Check { source: &source, other: &written, samples: &samples, stream, is_quick: false };
        let Comparison { outputs, accuracy, layers, advice, mending_recipe, .. } =
            check.run([expected, new], labels)?.made_with(&options.quantize.effort);

        let mut report = Report {
            name,
            recipe,
            cpu,
            sizes: source.open_sizes(),
            timed_shapes: timed.iter().map(|tensor| tensor.shape().to_vec()).collect(),
            before,
            after,
            alternative,
            outputs,
            accuracy,
            layers,
            advice,
            mending_recipe,
            profile,
            c_source,
            samples: samples.count(),
            sample_source,
            warnings: std::mem::take(&mut warnings.heard.lock().expect("no holder panics")),
            files: vec![],
        };
        report.advice.extend(own_runtime::advice(&source, &written, &samples, options, &report)?);
        staging.write("report.html", page::html(&report))?;
        report.files = staging.commit()?.files;
        Ok(report)
    }
}

/// Keeps warnings for the report, and passes everything on.
struct Warnings {
    heard: Mutex<Vec<String>>,
    next: Arc<dyn Observer>,
}

impl Observer for Warnings {
    fn progress(&self, task: &str, done: usize, total: usize) {
        self.next.progress(task, done, total);
    }

    fn note(&self, message: &str) {
        self.next.note(message);
    }

    fn warning(&self, message: &str) {
        self.heard.lock().expect("no holder panics").push(message.to_owned());
        self.next.warning(message);
    }

    fn wants_dump(&self, stage: &str) -> bool {
        self.next.wants_dump(stage)
    }

    fn dump(&self, stage: &str, text: &str) {
        self.next.dump(stage, text);
    }
}
