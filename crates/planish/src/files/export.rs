//! Writes a model as a file, and proves that the file is the model.

use std::path::Path;

use planish_ir::{Node, Op};

use super::load;
use crate::compare::fidelity;
use crate::staging::{Staging, format_of};
use crate::{ErrorKind, LoadOptions, Model, Result, Runtime, Samples, Saved};

/// An open model's file is checked with axes about this long. At 1, many a wrong shape would still fit.
const TRIAL_LENGTH: usize = 7;

#[derive(Clone, Copy)]
enum ModelFormat {
    Tflite,
    Onnx,
    Text,
}

impl Model {
    /// Writes a `.tflite` or `.onnx` file, or a `.pir` file with its large constants in `.pir.bin` beside it.
    ///
    /// An `.onnx` file that would pass 2 GiB gets its weights in `.onnx.data`.
    ///
    /// What [`Recipe::Auto`](crate::Recipe::Auto) decided goes beside it, in `.recipe.toml`.
    ///
    /// The file is read back and run against this model before it replaces anything.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<Saved> {
        let (staging, name) = Staging::beside(path.as_ref(), &self.sources)?;
        self.stage(&staging, name)?;
        staging.commit()
    }

    /// Writes the model under `name`, and returns what is read back from there. An open model is read back at some sizes
    /// only, so it is returned as it was written, with its ranges.
    pub(crate) fn stage(&self, staging: &Staging, name: &Path) -> Result<Self> {
        let (_span, mut meant) = (tracing::info_span!("export").entered(), self.clone());
        let formats = [("tflite", ModelFormat::Tflite), ("onnx", ModelFormat::Onnx), ("pir", ModelFormat::Text)];
        let format = format_of(name, &formats)?;
        if matches!(format, ModelFormat::Tflite) && (self.opset.is_some() || self.runtime == Runtime::TensorRt) {
            return Err(ErrorKind::Usage.in_file(name, "--opset and --runtime tensorrt are for .onnx files"));
        }
        self.check_runtime_reads(name)?;
        let contents = match format {
            ModelFormat::Tflite => meant.write_tflite()?,
            ModelFormat::Onnx => {
                meant = meant.with_checks_as_lookups()?;
                meant.write_onnx(staging, name)?
            }
            ModelFormat::Text => {
                let (text, constants) = planish_ir::text::print_with_side_file(&self.module);
                if !constants.is_empty() {
                    staging.write(load::side_file(name), constants)?;
                }
                text.into_bytes()
            }
        };
        if let Some(recipe) = &self.found_recipe {
            staging.write(name.with_extension("recipe.toml"), recipe)?;
        }
        let unknown = || self.fault("no sizes were found that the model accepts; give the inputs' sizes with --shape");
        let sizes = meant.example_sizes(TRIAL_LENGTH).ok_or_else(unknown)?;
        let trial = if meant.graph().is_static() { meant.clone() } else { meant.with_sizes(&sizes)? };
        let shapes = meant.inputs().iter().map(|port| port.name().to_owned()).zip(sizes).collect();
        let options = LoadOptions { shapes, ..Default::default() };
        let read_back = load::read(&staging.write(name, contents)?, &options);
        let Self { module, file_bytes, .. } =
            read_back.map_err(|error| self.bug(format_args!("cannot read back {error}")))?;
        let written = Self { file_bytes, ..self.with_module(module) };
        trial.check_copy(&written, format)?;
        Ok(if meant.graph().is_static() { written } else { Self { file_bytes, ..meant } })
    }

    pub(crate) fn check_runtime_reads(&self, name: &Path) -> Result<()> {
        if self.runtime == Runtime::Planish && !load::has_extension(name, "pir") {
            let reason = "a model for --runtime planish is written as .pir; name the file so, or leave the flag out";
            return Err(ErrorKind::Usage.in_file(name, reason));
        }
        Ok(())
    }

    fn check_copy(&self, copy: &Self, format: ModelFormat) -> Result<()> {
        let names = |model: &Self| {
            [model.inputs(), model.outputs()]
                .map(|side| side.iter().map(|port| port.name().to_owned()).collect::<Vec<_>>())
        };
        if names(self) != names(copy) {
            return Err(self.bug("the written model has other inputs or outputs"));
        }
        if self.is_opaque() {
            return Ok(());
        }
        let noise = Samples::random(self, 1)?;
        let noise = noise.bind(self)?;
        let runner = |model: &Self| model.with_sizes(&noise.input_sizes())?.one_shot_runner();
        // ONNX spells composites out, in another order of float operations.
        let graph = self.graph();
        let rounds_floats = |node: &Node| {
            matches!(node.op, Op::DynamicFakeQuantize { .. })
                || (node.op == Op::Quantize
                    && graph.producer(node.inputs[0]).is_some()
                    && !graph.ty(node.inputs[0]).is_quantized())
        };
        let drifts = matches!(format, ModelFormat::Onnx) && graph.nodes().iter().any(rounds_floats);
        let is_same = if drifts { fidelity::is_alike } else { fidelity::is_same };
        let meant = self.results_to_check(runner(self)?, &noise)?;
        self.check_same(meant, runner(copy)?, &noise, is_same)
    }
}
