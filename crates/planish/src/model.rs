//! A model in memory, and how it is loaded.

use std::fmt::{self, Display};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use planish_ir::{Graph, Module};
use planish_tflite::Extras;

use crate::{Error, ErrorKind, Observer, Port, Result, Runtime, Samples};

/// A neural network. Its methods return new models and leave this one, and its file, as they are.
#[derive(Clone)]
pub struct Model {
    pub(crate) module: Module,
    /// The file that it was first loaded from, which errors name.
    pub(crate) path: PathBuf,
    /// The size of the files that it was last read from.
    pub(crate) file_bytes: u64,
    /// Every file that went into it. No output may replace one.
    pub(crate) sources: Vec<PathBuf>,
    pub(crate) observer: Arc<dyn Observer>,
    /// As in [`LoadOptions`].
    pub(crate) stop_after: Option<usize>,
    /// What a TFLite source held besides its graphs.
    pub(crate) extras: Extras,
    pub(crate) runtime: Runtime,
    /// It stands in for a model with open dimensions, so it must not be optimized for its sizes.
    pub(crate) is_stand_in: bool,
    /// What the `auto` recipe decided, as TOML. It is saved beside the model.
    pub(crate) found_recipe: Option<String>,
}

/// How [`Model::load_with`] loads.
#[derive(Clone, Default)]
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
        let (module, file_bytes, sources, extras) = read(path, options)?;
        module.check_limits().map_err(|error| ErrorKind::Model.in_file(path, error))?;
        tracing::info!("import: {} nodes, {:.2?}", module.main().nodes().len(), start.elapsed());
        let model = Self {
            module,
            file_bytes,
            path: path.to_owned(),
            sources,
            observer: options.observer.clone().unwrap_or_else(|| Arc::new(())),
            stop_after: options.stop_after,
            extras,
            runtime: Runtime::default(),
            is_stand_in: false,
            found_recipe: None,
        };
        model.dump_graph("import", &model.module);
        // An ONNX or TensorFlow model has taken its shapes already, since what it imports as depends on them.
        let is_shaped = options.shapes.is_empty() || has_extension(path, "onnx") || is_tensorflow(path);
        let model = if is_shaped { model } else { model.with_shapes(&options.shapes)? };
        let model = if options.state.is_empty() { model } else { model.with_state(&options.state)? };
        let module = planish_opt::channels_last(&model.module, &options.channels_last);
        Ok(model.with_module(module.map_err(|error| model.fault(error))?))
    }

    /// The graph as a drawing, in Graphviz's DOT language.
    pub fn dot(&self) -> String {
        planish_ir::text::print_dot(&self.module)
    }

    /// The inputs, in the source model's order.
    pub fn inputs(&self) -> Vec<Port> {
        Port::all(self.graph(), self.graph().caller_inputs())
    }

    /// The outputs, in the source model's order.
    pub fn outputs(&self) -> Vec<Port> {
        Port::all(self.graph(), self.graph().caller_outputs())
    }

    pub(crate) fn graph(&self) -> &Graph {
        self.module.main()
    }

    /// A model that came from no file.
    pub(crate) fn of_graph(graph: Graph) -> Self {
        let (path, file_bytes, sources, stop_after, extras, runtime, found_recipe, is_stand_in) = Default::default();
        let (module, observer) = (graph.into(), Arc::new(()));
        Self { module, observer, path, file_bytes, sources, stop_after, extras, runtime, found_recipe, is_stand_in }
    }

    /// Another form of the same model.
    pub(crate) fn with_module(&self, module: impl Into<Module>) -> Self {
        Self { module: module.into(), ..self.clone() }
    }

    /// The same model, for work that the user did not ask to hear of.
    pub(crate) fn unobserved(&self) -> Self {
        Self { observer: Arc::new(()), ..self.clone() }
    }

    /// The model with no open dimension, if `shapes` has every input that has one.
    pub(crate) fn with_shapes(&self, shapes: &[(String, Vec<usize>)]) -> Result<Self> {
        let inputs = self.inputs();
        let names: Vec<&str> = inputs.iter().map(Port::name).collect();
        if let Some((unknown, _)) = shapes.iter().find(|(name, _)| !names.contains(&name.as_str())) {
            return Err(self.fault(format_args!("there is no input {unknown:?}; the inputs are {names:?}")));
        }
        let sizes = |port: &Port| {
            let name = port.name();
            let given = shapes.iter().rfind(|(given, _)| given == name).map(|(_, sizes)| sizes.clone());
            given.or_else(|| port.ty.shape.fixed()).ok_or_else(|| {
                let example: planish_ir::Shape = port.shape().into_iter().map(|size| size.unwrap_or(1)).collect();
                let example = example.to_string().replace(['[', ']'], "");
                self.fault(format_args!("input {name:?} is {port}; give its sizes, as in --shape {name}={example}"))
            })
        };
        self.with_sizes(&inputs.iter().map(sizes).collect::<Result<Vec<_>>>()?)
    }

    fn with_state(&self, pairs: &[(String, String)]) -> Result<Self> {
        let mut model = self.with_module(planish_opt::bind_state(self.graph(), pairs).map_err(|e| self.fault(e))?);
        model.extras.forget_signatures();
        Ok(model)
    }

    pub(crate) fn with_sizes(&self, input_sizes: &[Vec<usize>]) -> Result<Self> {
        let mut module = self.module.clone();
        module.functions[0] = self.graph().specialize(input_sizes).map_err(|error| self.fault(error))?;
        module.check_limits().map_err(|error| self.fault(error))?;
        Ok(self.with_module(module))
    }

    /// The model, or a request for the shapes that it leaves open.
    pub(crate) fn fixed(&self) -> Result<Self> {
        if self.graph().is_static() { Ok(self.clone()) } else { self.with_shapes(&[]) }
    }

    pub(crate) fn sources_with<'a>(&self, samples: impl IntoIterator<Item = &'a Samples>) -> Vec<PathBuf> {
        self.sources.iter().cloned().chain(samples.into_iter().flat_map(Samples::files)).collect()
    }

    /// Blames the model.
    pub(crate) fn fault(&self, reason: impl Display) -> Error {
        ErrorKind::Model.in_file(&self.path, reason)
    }

    /// Blames planish for what it made of the model.
    pub(crate) fn bug(&self, reason: impl Display) -> Error {
        ErrorKind::Internal.in_file(&self.path, reason)
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("path", &self.path).finish_non_exhaustive()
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

fn with_files(module: Module, files: Vec<PathBuf>) -> (Module, u64, Vec<PathBuf>, Extras) {
    (
        module,
        files.iter().filter_map(|file| fs::metadata(file).ok()).map(|file| file.len()).sum(),
        files,
        Extras::default(),
    )
}

/// A module, how many bytes its files have, those files, and what else they hold.
pub(crate) fn read(path: &Path, options: &LoadOptions) -> Result<(Module, u64, Vec<PathBuf>, Extras)> {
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
    let files = vec![path.to_owned(), side_file(path)];
    if !has_extension(path, "pir") {
        let bytes = fs::read(path).map_err(|error| blame(&error))?;
        let size = bytes.len() as u64;
        let (module, extras) = crate::tflite::read(bytes, options).map_err(|error| blame(&error))?;
        return Ok((module, size, files, extras));
    }
    let text = fs::read_to_string(path).map_err(|error| blame(&error))?;
    // The parser says so if it needs the side file and gets none.
    let constants = fs::read(side_file(path)).ok();
    let size = (text.len() + constants.as_ref().map_or(0, Vec::len)) as u64;
    let module = planish_ir::text::parse(&text, constants.map(Into::into));
    let module = module.map_err(|error| ErrorKind::Model.because(error.render(&path.to_string_lossy(), &text)))?;
    Ok((module, size, files, Extras::default()))
}

/// Where the text form keeps its large constants.
pub(crate) fn side_file(text_file: &Path) -> PathBuf {
    text_file.with_added_extension("bin")
}
