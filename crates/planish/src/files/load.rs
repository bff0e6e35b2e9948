//! Reads a model from a file of any format.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use planish_ir::Module;

use crate::{ErrorKind, Model, Observer, Result};

/// How [`Model::load_with`] loads.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    /// Sizes for inputs, by name, whose shapes the file leaves open.
    pub shapes: Vec<(String, Vec<usize>)>,
    /// Inputs of an ONNX or TensorFlow model, by name, that become constants. An `If` that tests one is then decided.
    pub constants: Vec<(String, f64)>,
    /// Nodes of a frozen TensorFlow graph that become inputs, as `name` or `name:1`.
    pub feeds: Vec<String>,
    /// Nodes of a frozen TensorFlow graph that become the outputs.
    pub fetches: Vec<String>,
    /// The room in a TensorFlow model's lists whose length is only known at run time.
    pub list_capacity: Option<usize>,
    /// Gives each result of an ONNX model whose length depends on data its greatest length. An output `NAME` that is
    /// padded so gets an output `NAME_count`.
    pub pad_results: bool,
    /// Channels-first inputs and outputs, by name, whose axis 1 moves to the end. `shapes` are those before the move.
    pub channels_last: Vec<String>,
    /// Inputs, each with the output that is its next value, that become state which starts at zero.
    pub state: Vec<(String, String)>,
    /// The one signature to load. Otherwise a SavedModel gives its default one, and a TFLite file all of them, of which
    /// the first is the one that runs.
    pub signature: Option<String>,
    /// Leaves open the dimensions that a TFLite file leaves open. Otherwise they get the sizes that it stores.
    pub keep_open: bool,
    /// Has the optimizer stop after this many rewrites, to find a bad one by bisection.
    pub stop_after: Option<usize>,
    /// Who hears of progress and warnings.
    pub observer: Option<Arc<dyn Observer>>,
}

impl Model {
    /// Reads and verifies a TFLite file; or ONNX or planish's text form, if the name ends in `.onnx` or `.pir`.
    /// A folder is a SavedModel, and a `.pb` file a frozen TensorFlow graph.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, &LoadOptions::default())
    }

    /// [`Model::load`], with options.
    pub fn load_with(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        let path = path.as_ref();
        let (_span, start) = (tracing::info_span!("import").entered(), Instant::now());
        let read = read(path, options)?;
        read.module.check_limits().map_err(|error| read.fault(error))?;
        tracing::info!("import: {} nodes, {:.2?}", read.graph().nodes().len(), start.elapsed());
        let observer = options.observer.clone().unwrap_or(read.observer);
        let model = Self { observer, stop_after: options.stop_after, ..read };
        model.dump_graph("import", &model.module);
        // An ONNX or TensorFlow model has taken its shapes already, since what it imports as depends on them.
        let is_shaped = options.shapes.is_empty() || has_extension(path, "onnx") || is_tensorflow(path);
        let model = if is_shaped { model } else { model.with_shapes(&options.shapes)? };
        let model = if options.state.is_empty() { model } else { model.with_state(&options.state)? };
        let module = planish_opt::channels_last(&model.module, &options.channels_last);
        Ok(model.with_module(module.map_err(|error| model.fault(error))?))
    }

    fn with_state(&self, pairs: &[(String, String)]) -> Result<Self> {
        let mut model = self.with_module(planish_opt::bind_state(self.graph(), pairs).map_err(|e| self.fault(e))?);
        model.extras.forget_signatures();
        Ok(model)
    }
}

pub(crate) fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

fn is_tensorflow(path: &Path) -> bool {
    path.is_dir() || has_extension(path, "pb")
}

/// Files that hold weights, but no graph that runs without Python, and what to do with them.
const EXPORT_HINTS: &[(&[&str], &str)] = &[
    (&["keras", "h5", "hdf5"], r#"keras.saving.load_model(PATH).export("saved_model")"#),
    (&["pt", "pth"], r#"torch.onnx.export(model.eval(), (example_input,), "model.onnx")"#),
    (&["safetensors"], "optimum-cli export onnx --model FOLDER_OF_THE_MODEL exported"),
];

/// What the files hold, before any option that the format's reader does not take.
pub(crate) fn read(path: &Path, options: &LoadOptions) -> Result<Model> {
    let with_files = |module: Module, sources: Vec<PathBuf>| {
        let file_bytes = sources.iter().filter_map(|file| fs::metadata(file).ok()).map(|file| file.len()).sum();
        Model { file_bytes, sources, ..Model::new(module, path) }
    };
    let blame = |reason: &dyn Display| ErrorKind::Model.in_file(path, reason);
    let load = |path: &Path| planish_runtime::map_file(path).map(bytes::Bytes::from_owner);
    if let Some((_, line)) = EXPORT_HINTS.iter().find(|(known, _)| known.iter().any(|&ext| has_extension(path, ext))) {
        let line = line.replace("PATH", &format!("{path:?}"));
        return Err(blame(&format_args!(
            "only its own framework can run this file; export the model first:\n  {line}"
        )));
    }
    let LoadOptions { shapes, constants, feeds, fetches, .. } = options;
    let (signature, list_capacity) = (options.signature.as_deref(), options.list_capacity);
    if options.pad_results && !has_extension(path, "onnx") {
        return Err(ErrorKind::Usage.in_file(path, "--pad-results is for ONNX models"));
    }
    if is_tensorflow(path) {
        let options =
            planish_tensorflow::ReadOptions { shapes, constants, signature, feeds, fetches, list_capacity, load };
        let imported = planish_tensorflow::read(path, &options).map_err(|error| blame(&error))?;
        return Ok(with_files(imported.module, imported.files));
    }
    if signature.is_some() && (has_extension(path, "onnx") || has_extension(path, "pir")) {
        return Err(ErrorKind::Usage.in_file(path, "only a TFLite model or a SavedModel has signatures"));
    }
    if list_capacity.is_some() || !feeds.is_empty() || !fetches.is_empty() {
        let reason = "--feed, --fetch and --list-capacity are for TensorFlow models";
        return Err(ErrorKind::Usage.in_file(path, reason));
    }
    if has_extension(path, "onnx") {
        let options = planish_onnx::ReadOptions {
            shapes,
            constants,
            pad_results: options.pad_results,
            folder: path.parent().unwrap_or(path),
            load,
        };
        let bytes = fs::read(path).map_err(|error| blame(&error))?;
        let imported = planish_onnx::read(bytes, &options).map_err(|error| blame(&error))?;
        return Ok(with_files(imported.module, [vec![path.to_owned()], imported.data_files].concat()));
    }
    if !options.constants.is_empty() {
        return Err(
            ErrorKind::Usage.in_file(path, "only the inputs of an ONNX or TensorFlow model can become constants")
        );
    }
    let sources = vec![path.to_owned(), side_file(path)];
    if !has_extension(path, "pir") {
        let bytes = fs::read(path).map_err(|error| blame(&error))?;
        let file_bytes = bytes.len() as u64;
        let (module, extras) = super::tflite::read(bytes, options).map_err(|error| blame(&error))?;
        return Ok(Model { file_bytes, sources, extras, ..Model::new(module, path) });
    }
    let text = fs::read_to_string(path).map_err(|error| blame(&error))?;
    // The parser says so if it needs the side file and gets none.
    let constants = fs::read(side_file(path)).ok();
    let file_bytes = (text.len() + constants.as_ref().map_or(0, Vec::len)) as u64;
    let module = planish_ir::text::parse(&text, constants.map(Into::into));
    let module = module.map_err(|error| ErrorKind::Model.because(error.render(&path.to_string_lossy(), &text)))?;
    Ok(Model { file_bytes, sources, ..Model::new(module, path) })
}

/// Where the text form keeps its large constants.
pub(crate) fn side_file(text_file: &Path) -> PathBuf {
    text_file.with_added_extension("bin")
}
