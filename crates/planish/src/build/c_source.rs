//! A build's C source: written with what a firmware's build needs, checked, and counted.

use planish_c::CModel;
use serde::Serialize;

use super::{Figures, Job, Libraries, SampleSource, check_c};
use crate::{BuildOptions, CodeOptions, Engine, ErrorKind, Footprint, Model, Result, Rounding, RunOptions, Target};

/// What a build for a microcontroller adds to its [`Report`](crate::Report).
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SourceReport {
    /// Of the whole model.
    #[serde(flatten)]
    pub footprint: Footprint,
    /// In the order in which they run.
    pub layer_costs: Vec<LayerCost>,
    /// On how many samples the C itself was run. It is 0 on a machine that has no C compiler.
    pub checked_samples: usize,
}

/// What one layer takes as C source.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LayerCost {
    /// As in the source model.
    pub name: String,
    /// The most bytes of the workspace that are in use while it runs, by it or by others.
    pub ram_bytes: u64,
    /// Its `const` data. What several layers share counts for the first.
    pub flash_bytes: u64,
    /// As in [`Footprint`].
    pub estimated_instructions: u64,
}

/// Fails before any work is done if the options do not suit the target.
pub(super) fn check_options(options: &BuildOptions) -> Result<()> {
    let is_for_c = options.code.target == Target::C;
    if is_for_c && options.separate_weights {
        return Err(ErrorKind::Usage.because("C source holds its weights; leave --separate-weights out"));
    }
    if !is_for_c && options.max_ram.or(options.max_flash).is_some() {
        return Err(ErrorKind::Usage.because("--max-ram and --max-flash are for --target c"));
    }
    options.code.cpus().map(drop)
}

/// The library has no build of its own, so the project that links it compiles it with its own flags.
fn cmake_text(name: &str) -> String {
    format!(
        "# The compiled model `{name}`, written by planish.
# Include this file, and link the model to the one target that calls it:
#
#   target_link_libraries(firmware PRIVATE planish::{name})
#
# That target is `app` in Zephyr, and `${{COMPONENT_LIB}}` in ESP-IDF. It compiles the model with its own flags.
if(NOT TARGET planish::{name})
  add_library(planish::{name} INTERFACE IMPORTED)
  target_sources(planish::{name} INTERFACE \"${{CMAKE_CURRENT_LIST_DIR}}/{name}.c\")
  target_include_directories(planish::{name} INTERFACE \"${{CMAKE_CURRENT_LIST_DIR}}\")
endif()
"
    )
}

fn figures(model: &Model, source: &CModel) -> Figures {
    let Footprint { ram_bytes, flash_bytes, estimated_instructions } = Footprint::of(source);
    let (model_bytes, library_bytes, workspace_bytes) = (model.file_bytes, flash_bytes, ram_bytes);
    Figures { model_bytes, library_bytes, workspace_bytes, latency_us: f64::NAN, estimated_instructions }
}

impl Model {
    pub(super) fn c_libraries(&self, job: &Job) -> Result<Libraries> {
        let Job { options, staging, name, source, written, .. } = job;
        let (old_source, new_source) = (source.unobserved().c_source(&options.code)?, written.c_source(&options.code)?);
        written.hold_to_budgets(&new_source, options.max_ram, options.max_flash)?;
        let file = written.stage_c(staging, format!("{name}.c").as_ref(), name, &new_source)?;
        staging.write(format!("{name}.cmake"), cmake_text(name))?;

        // With the same rounding, this machine's code gives the integers of the C, and much sooner.
        let code = CodeOptions {
            rounding: Some(options.code.rounding.clone().unwrap_or(Rounding::Tflm)),
            ..Default::default()
        };
        let engine = if code.runs_here() { Engine::Native } else { Engine::Reference };
        let here = RunOptions { code, engine, ..Default::default() };
        let checked_samples = check_c::run(job, &file, &new_source, &here)?;
        let clamped = |model: &Model| model.unobserved().without_index_checks()?.runner(&here);
        // Noise may take an index out of range, which is no fault of the model.
        let new = if job.sample_source == SampleSource::Random {
            clamped(written)
        } else {
            written.unobserved().runner(&here)
        };

        let cost = |layer: &planish_c::LayerCost| LayerCost {
            name: layer.name.to_string(),
            ram_bytes: layer.ram_bytes as u64,
            flash_bytes: layer.flash_bytes as u64,
            estimated_instructions: layer.instructions.unwrap_or(0),
        };
        let (footprint, layer_costs) = (Footprint::of(&new_source), new_source.layers.iter().map(cost).collect());
        Ok(Libraries {
            cpu: options.code.cpu()?.to_string(),
            before: figures(self, &old_source),
            after: figures(written, &new_source),
            alternative: None,
            profile: None,
            c_source: Some(SourceReport { footprint, layer_costs, checked_samples }),
            old: clamped(source)?,
            new: new?,
        })
    }
}
