//! The table of formats that models are read from.

use std::fmt::Display;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use planish_ir::Module;

use super::load::{has_extension, side_file};
use crate::{Error, ErrorKind, LoadOptions, Model, Result};

pub(super) struct FormatReader {
    extension: &'static str,
    /// Those of [`FORMAT_OPTIONS`] that it takes.
    options: &'static [&'static FormatOption],
    /// Whether it applies `--shape` itself, because what the model imports as depends on its sizes.
    pub fixes_shapes: bool,
    pub read: fn(&Path, &LoadOptions) -> Result<Model>,
}

const TFLITE: FormatReader =
    FormatReader { extension: "tflite", options: &[&SIGNATURE, &PAD_RESULTS], fixes_shapes: false, read: read_tflite };
const ONNX: FormatReader =
    FormatReader { extension: "onnx", options: &[&CONSTANTS, &PAD_RESULTS], fixes_shapes: true, read: read_onnx };
const TENSORFLOW: FormatReader = FormatReader {
    extension: "pb",
    options: &[&SIGNATURE, &CONSTANTS, &PAD_RESULTS, &LISTS],
    fixes_shapes: true,
    read: read_tensorflow,
};
const TEXT: FormatReader = FormatReader { extension: "pir", options: &[], fixes_shapes: false, read: read_text };
const READERS: [&FormatReader; 4] = [&TFLITE, &ONNX, &TENSORFLOW, &TEXT];

/// An option that only some formats take.
struct FormatOption {
    is_given: fn(&LoadOptions) -> bool,
    refusal: &'static str,
}

const PAD_RESULTS: FormatOption = FormatOption {
    is_given: |options| options.pad_results,
    refusal: "--pad-results is for ONNX, TFLite and TensorFlow models",
};
const SIGNATURE: FormatOption = FormatOption {
    is_given: |options| options.signature.is_some(),
    refusal: "only a TFLite model or a SavedModel has signatures",
};
const LISTS: FormatOption = FormatOption {
    is_given: |options| options.list_capacity.is_some(),
    refusal: "--list-capacity is for TensorFlow models",
};
const CONSTANTS: FormatOption = FormatOption {
    is_given: |options| !options.all_constants().is_empty(),
    refusal: "only the inputs of an ONNX or TensorFlow model can become constants",
};
const FORMAT_OPTIONS: [&FormatOption; 4] = [&PAD_RESULTS, &SIGNATURE, &LISTS, &CONSTANTS];

impl FormatReader {
    /// A folder is a SavedModel. A file of no known extension is taken for TFLite, whose reader checks its signature.
    pub fn of(path: &Path) -> Result<&'static Self> {
        super::foreign::refuse(path)?;
        if path.is_dir() {
            return Ok(&TENSORFLOW);
        }
        Ok(READERS.into_iter().find(|reader| has_extension(path, reader.extension)).unwrap_or(&TFLITE))
    }

    pub fn is_tflite(&self) -> bool {
        self.extension == TFLITE.extension
    }

    pub fn check_options(&self, path: &Path, options: &LoadOptions) -> Result<()> {
        let is_taken = |option: &FormatOption| self.options.iter().any(|own| own.refusal == option.refusal);
        let refused = FORMAT_OPTIONS.into_iter().find(|option| (option.is_given)(options) && !is_taken(option));
        refused.map_or(Ok(()), |option| Err(ErrorKind::Usage.in_file(path, option.refusal)))
    }
}

fn read_tflite(path: &Path, options: &LoadOptions) -> Result<Model> {
    let bytes = fs::read(path).map_err(|error| blame(path, error))?;
    let file_bytes = bytes.len() as u64;
    let (module, extras) = super::tflite::read(bytes, options).map_err(|error| blame(path, error))?;
    Ok(Model { file_bytes, sources: vec![path.to_owned()], extras, ..Model::new(module, path) })
}

fn read_onnx(path: &Path, options: &LoadOptions) -> Result<Model> {
    let options = planish_onnx::ReadOptions {
        shapes: &options.shapes,
        ranges: ranges(options),
        constants: &options.all_constants(),
        feeds: &options.feeds,
        fetches: &options.fetches,
        pad_results: options.pad_results,
        data_size: options.data_size,
        path,
        load: |path, part| planish_runtime::map_file_part(path, part).map(Bytes::from_owner),
    };
    let bytes = fs::read(path).map_err(|error| blame(path, error))?;
    let imported = planish_onnx::read(bytes, &options).map_err(|error| blame(path, error))?;
    let model = from_files(imported.module, path, [vec![path.to_owned()], imported.data_files].concat());
    Ok(Model { onnx_metadata: imported.metadata, ..model })
}

fn read_tensorflow(path: &Path, options: &LoadOptions) -> Result<Model> {
    let options = planish_tensorflow::ReadOptions {
        shapes: &options.shapes,
        ranges: ranges(options),
        constants: &options.all_constants(),
        signature: options.signature.as_deref(),
        feeds: &options.feeds,
        fetches: &options.fetches,
        list_capacity: options.list_capacity,
        pad_results: options.pad_results,
        load: map_weights,
    };
    let imported = planish_tensorflow::read(path, &options).map_err(|error| blame(path, error))?;
    Ok(from_files(imported.module, path, imported.files))
}

fn ranges(options: &LoadOptions) -> planish_onnx::Ranges<'_> {
    planish_onnx::Ranges { of_inputs: &options.shape_ranges, of_sizes: &options.sizes }
}

fn read_text(path: &Path, options: &LoadOptions) -> Result<Model> {
    let text = fs::read_to_string(path).map_err(|error| blame(path, error))?;
    let constants = match fs::read(side_file(path)) {
        // The parser says so if it needs the side file and gets none.
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        contents => Some(contents.map_err(|error| blame(&side_file(path), error))?),
    };
    let file_bytes = (text.len() + constants.as_ref().map_or(0, Vec::len)) as u64;
    let module = planish_ir::text::parse(&text, constants.map(Into::into));
    let mut module = module.map_err(|error| ErrorKind::Model.because(error.render(&path.to_string_lossy(), &text)))?;
    if !(options.feeds.is_empty() && options.fetches.is_empty()) {
        let part = planish_opt::cut(module.main(), &options.feeds, &options.fetches);
        module = part.map_err(|error| blame(path, error))?.into();
    }
    Ok(Model { file_bytes, sources: vec![path.to_owned(), side_file(path)], ..Model::new(module, path) })
}

fn from_files(module: Module, path: &Path, sources: Vec<PathBuf>) -> Model {
    let file_bytes = sources.iter().filter_map(|file| fs::metadata(file).ok()).map(|file| file.len()).sum();
    Model { file_bytes, sources, ..Model::new(module, path) }
}

fn map_weights(path: &Path) -> io::Result<Bytes> {
    planish_runtime::map_file(path).map(Bytes::from_owner)
}

fn blame(path: &Path, reason: impl Display) -> Error {
    ErrorKind::Model.in_file(path, reason)
}
