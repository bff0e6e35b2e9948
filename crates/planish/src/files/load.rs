//! Reads a model from a file of any format.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use planish_ir::DType;

use super::checksum::Checksum;
use super::readers::FormatReader;
use crate::sizes::{Range, spelled};
use crate::{Cache, ErrorKind, Model, Observer, Result};

/// How [`Model::load_with`] loads.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    /// Sizes for inputs, by name, whose shapes the file leaves open.
    pub shapes: Vec<(String, Vec<usize>)>,
    /// As `shapes`, with a range for each axis. The model then takes any size in it.
    pub shape_ranges: Vec<(String, Vec<RangeInclusive<usize>>)>,
    /// Ranges for open sizes, by the names that the model gives them. A range of one size fixes it.
    pub sizes: Vec<(String, RangeInclusive<usize>)>,
    /// The most that a size may be that depends on data and has no bound of its own.
    pub data_size: Option<usize>,
    /// Inputs of an ONNX or TensorFlow model, by name, that become constants. An `If` that tests one is then decided.
    pub constants: Vec<(String, f64)>,
    /// As `constants`, with a number for each element.
    pub constant_lists: Vec<(String, Vec<f64>)>,
    /// Inner tensors that become inputs. In a TensorFlow model they are nodes, as `name` or `name:1`.
    pub feeds: Vec<String>,
    /// Tensors that become the outputs. Whatever those do not need is left out, and may have any op.
    pub fetches: Vec<String>,
    /// The room in a TensorFlow model's lists whose length is only known at run time.
    pub list_capacity: Option<usize>,
    /// Gives each result whose length depends on data its greatest length. An output `NAME` that is
    /// padded so gets an output `NAME_count`.
    pub pad_results: bool,
    /// Channels-first inputs and outputs, by name, whose axis 1 moves to the end. `shapes` are those before the move.
    pub channels_last: Vec<String>,
    /// Inputs, each with the output that is its next value, that become state which starts at zero, or empty if it
    /// has an open axis. A `*` in both names pairs all ports in which it stands for the same.
    pub state: Vec<(String, String)>,
    /// The type of state that a run only writes rows into.
    pub cache: Cache,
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
    /// A folder is a SavedModel or holds an ONNX file, as one from Hugging Face's Hub may. A `.pb` file is a frozen
    /// TensorFlow graph.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, &LoadOptions::default())
    }

    /// [`Model::load`], with options.
    pub fn load_with(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        let model = Self::load_for_samples(path.as_ref(), options)?;
        model.check_state_sizes().map(|()| model)
    }

    /// As [`Model::load_with`], but state may still have an open batch, which samples are to fix.
    pub(crate) fn load_for_samples(path: &Path, options: &LoadOptions) -> Result<Self> {
        let (_span, start) = (tracing::info_span!("import").entered(), Instant::now());
        let path = &super::foreign::model_file(path)?;
        options.check_repeats()?;
        options.check_ranges()?;
        let (for_reader, shapes) = options.split(FormatReader::of(path)?);
        let read = read(path, &for_reader)?;
        read.module.check_limits().map_err(|error| read.fault(error))?;
        tracing::info!("import: {} nodes, {:.2?}", read.graph().nodes().len(), start.elapsed());
        let checksum = Checksum::of_source(&read.sources, options).map_err(|error| read.fault(error))?;
        let observer = options.observer.clone().unwrap_or(read.observer);
        let model = Self { observer, checksum, stop_after: options.stop_after, ..read };
        model.dump_graph("import", &model.module);
        let model = model.with_declared(&shapes, &options.sizes, options.data_size)?;
        let model = if options.state.is_empty() { model } else { model.with_state(&options.state)? };
        let mut model = model.with_cache(&options.cache)?;
        options.channels_last.iter().for_each(|port| model.onnx_metadata.move_channels_last(port));
        model.channels_last.clone_from(&options.channels_last);
        let module = planish_opt::channels_last(&model.module, &options.channels_last);
        Ok(model.with_module(module.map_err(|error| model.fault(error))?))
    }

    fn with_cache(self, cache: &Cache) -> Result<Self> {
        let dtype = match cache {
            Cache::Same => None,
            Cache::F16 => Some(DType::F16),
            Cache::Int8 => Some(DType::I8),
        };
        match planish_opt::narrow_caches(self.graph(), dtype).map_err(|error| self.fault(error))? {
            Some(graph) => {
                let mut model = self.with_module(graph);
                model.checksum = dtype.map_or(self.checksum, |_| self.checksum.after(&format!("cache {cache}")));
                model.extras.forget_ports();
                Ok(model)
            }
            None if dtype.is_none() => Ok(self),
            None => Err(self.fault("--cache needs float state that a run writes rows into; name it with --state")),
        }
    }

    fn with_state(&self, pairs: &[(String, String)]) -> Result<Self> {
        let mut model = self.with_module(planish_opt::bind_state(self.graph(), pairs).map_err(|e| self.fault(e))?);
        model.extras.forget_ports();
        Ok(model)
    }
}

impl LoadOptions {
    /// Each input that becomes a constant, with one number for all its elements or one for each.
    pub(super) fn all_constants(&self) -> Vec<(String, Vec<f64>)> {
        let uniform = self.constants.iter().map(|(name, number)| (name.clone(), vec![*number]));
        uniform.chain(self.constant_lists.iter().cloned()).collect()
    }

    fn all_shapes(&self) -> Vec<(String, Vec<Range>)> {
        let as_ranges = |sizes: &[usize]| sizes.iter().map(|&size| size..=size).collect();
        let fixed = self.shapes.iter().map(|(name, sizes)| (name.clone(), as_ranges(sizes)));
        fixed.chain(self.shape_ranges.iter().cloned()).collect()
    }

    /// The options for a reader, which takes only shapes that are numbers, and the shapes that are left to apply.
    fn split(&self, reader: &FormatReader) -> (Self, Vec<(String, Vec<Range>)>) {
        let mut shapes = self.all_shapes();
        let numbers = |ranges: &[Range]| -> Option<Vec<usize>> {
            ranges.iter().map(|range| (range.start() == range.end()).then_some(*range.start())).collect()
        };
        let mut fixed: Vec<_> =
            shapes.iter().filter_map(|(name, ranges)| Some((name.clone(), numbers(ranges)?))).collect();
        let has_ranges = fixed.len() < shapes.len() || !self.sizes.is_empty();
        if reader.fixes_shapes {
            shapes.retain(|(_, ranges)| numbers(ranges).is_none());
        } else if has_ranges {
            // A TFLite file would give its other inputs the sizes that it stores.
            fixed.clear();
        }
        (
            Self {
                shapes: fixed,
                shape_ranges: shapes.clone(),
                keep_open: self.keep_open || has_ranges,
                ..self.clone()
            },
            shapes,
        )
    }

    fn check_ranges(&self) -> Result<()> {
        let of_shapes =
            self.shape_ranges.iter().flat_map(|(name, ranges)| ranges.iter().map(move |range| (name, range)));
        for (name, range) in of_shapes.chain(self.sizes.iter().map(|(name, range)| (name, range))) {
            if range.is_empty() {
                let reason = format!("the range {} of {name:?} is empty; give the least size first", spelled(range));
                return Err(ErrorKind::Usage.because(reason));
            }
        }
        match self.data_size {
            Some(0) => Err(ErrorKind::Usage.because("--data-size must be 1 or more")),
            _ => Ok(()),
        }
    }

    /// Fails if two values are given for one name, since either could be meant.
    fn check_repeats(&self) -> Result<()> {
        let conflict = |flags: &str, name: &str| {
            let reason = format!("input {name:?} is given twice, by {flags}; keep one, or run the command for each");
            Err(ErrorKind::Usage.because(reason))
        };
        if let Some(name) = given_twice(&self.all_shapes()) {
            return conflict("--shape", name);
        }
        for (flag, names) in [("--feed", &self.feeds), ("--fetch", &self.fetches)] {
            if let Some(at) = (0..names.len()).find(|&at| names[..at].contains(&names[at])) {
                return Err(ErrorKind::Usage.because(format!("{flag} names {:?} twice; keep one", names[at])));
            }
        }
        if let Some(name) = given_twice(&self.all_constants()) {
            return conflict("--constant", name);
        }
        match self.all_constants().iter().find(|(name, _)| self.state.iter().any(|(input, _)| input == name)) {
            Some((name, _)) => conflict("--constant and --state", name),
            None => Ok(()),
        }
    }
}

/// The first name that has two different values.
fn given_twice<T: PartialEq>(pairs: &[(String, T)]) -> Option<&str> {
    let conflicts = |at: usize| pairs[..at].iter().any(|(name, value)| *name == pairs[at].0 && *value != pairs[at].1);
    (0..pairs.len()).find(|&at| conflicts(at)).map(|at| pairs[at].0.as_str())
}

pub(crate) fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

/// What the files hold, before any option that the format's reader does not take.
pub(crate) fn read(path: &Path, options: &LoadOptions) -> Result<Model> {
    let reader = FormatReader::of(path)?;
    reader.check_options(path, options)?;
    (reader.read)(path, options)
}

/// Where the text form keeps its large constants.
pub(crate) fn side_file(text_file: &Path) -> PathBuf {
    text_file.with_added_extension("bin")
}

/// Whether the file has a size even for an axis that it leaves open, so that [`LoadOptions::keep_open`] matters.
pub(crate) fn stores_sizes(path: &Path) -> bool {
    FormatReader::of(path).is_ok_and(FormatReader::is_tflite)
}
