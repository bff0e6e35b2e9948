//! Samples from files, from memory or from a random generator, behind one way to walk them.

mod bound;
mod doubts;
mod indexes;
mod made_up;
mod noise;
mod preprocessing;
mod ranges;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

pub(crate) use bound::{Bound, NO_LABEL};
use planish_data::{Spool, Tokenizer};
pub use preprocessing::{Layout, PictureSize, Preprocessing};

use crate::staging::cannot_write;
use crate::{Error, ErrorKind, Model, Port, Result, Tensor};

/// Values for a model's inputs. They are checked against the model when they are used.
#[derive(Clone, Debug)]
pub struct Samples {
    source: Source,
    pub(crate) options: SampleOptions,
    is_noise: bool,
    is_stream: bool,
    /// What observers have been told, since one job binds its samples several times.
    told: Arc<Mutex<HashSet<String>>>,
    /// That of the options, once it has been read.
    tokenizer: Arc<OnceLock<Arc<Tokenizer>>>,
}

#[derive(Clone, Debug)]
enum Source {
    Files(PathBuf),
    Memory(Arc<Vec<Vec<Tensor>>>),
    Spooled(Arc<Spool>),
}

/// Which [`Samples`] are used, and what is done to them.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SampleOptions {
    /// Takes so many at most, evenly spaced; or the first so many of a stream.
    pub limit: Option<usize>,
    /// With `(k, n)`, takes every `n`-th of those, from number `k` on. The first is number 0.
    pub shard: Option<(usize, usize)>,
    /// Leaves out samples that cannot be read, or that have or cause NaN or infinity, and warns of them.
    pub skip_bad: bool,
    /// The columns of a table that are features, in the model's order, by their headings or their numbers from 1.
    pub columns: Vec<String>,
    /// Where a sample is a window of a table's rows: how many rows lie from the start of one to that of the next.
    /// Otherwise windows follow each other.
    pub window_step: Option<usize>,
    /// The model's sample rate in hertz, to which sound files are resampled.
    pub sample_rate: Option<u32>,
    /// A Hugging Face `tokenizer.json`. With it, each line of a `.txt` file is a sample.
    pub tokenizer: Option<PathBuf>,
    /// The right class of each sample, for measuring accuracy.
    pub labels: Option<LabelSource>,
    /// The column of labels, by its heading or its number from 1: in their table, or else in that of the samples.
    /// In an `.npz` file, the name of their array.
    pub label_column: Option<String>,
    /// Added to each label: 1 if the model's class 0 is the background, -1 if the labels count from 1.
    pub label_offset: i64,
    /// How pictures and other raw values become what the model takes.
    pub preprocessing: Preprocessing,
}

/// Where the right classes are. A class is a position along the last axis of the model's first output.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum LabelSource {
    /// An `.npy`, text or CSV file, or the folder whose subfolders hold the samples of each class.
    File(PathBuf),
    /// Those of each sample in turn.
    Classes(Vec<i64>),
}

impl Samples {
    /// A file, a folder or a pattern such as `photos/*.jpg`: NumPy arrays, pictures, sounds, tables, text or raw data.
    /// They are streamed, and never held in memory.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self::new(Source::Files(path.into()))
    }

    /// Each sample is a tensor for each input, in the model's order. A batch axis of 1 may be left out.
    pub fn from_tensors(samples: Vec<Vec<Tensor>>) -> Self {
        Self::new(Source::Memory(Arc::new(samples)))
    }

    /// As [`Samples::from_tensors`], but drains `samples` into a temporary file, up to their first error.
    pub fn spool<E: From<Error>>(samples: impl IntoIterator<Item = Result<Vec<Tensor>, E>>) -> Result<Self, E> {
        let failed = |error| cannot_write(&std::env::temp_dir(), error);
        let mut spool = Spool::new().map_err(failed)?;
        for sample in samples {
            spool.push(&sample?.into_iter().map(|tensor| tensor.0).collect::<Vec<_>>()).map_err(failed)?;
        }
        Ok(Self::new(Source::Spooled(Arc::new(spool))))
    }

    /// The same samples, with these options in place of any earlier ones.
    pub fn with(self, options: SampleOptions) -> Self {
        Self { options, ..Self::new(self.source) }
    }

    fn new(source: Source) -> Self {
        let (options, told, tokenizer) = Default::default();
        Self { source, options, is_noise: false, is_stream: false, told, tokenizer }
    }

    fn tokenizer(&self) -> Result<Option<Arc<Tokenizer>>> {
        if let (Some(path), None) = (&self.options.tokenizer, self.tokenizer.get()) {
            let loaded = Tokenizer::load(path).map_err(|error| ErrorKind::Samples.because(error))?;
            self.tokenizer.get_or_init(|| loaded.into());
        }
        Ok(self.tokenizer.get().cloned())
    }

    /// With `stream`, a limit takes the first samples, since each must meet the state that its predecessor left.
    pub(crate) fn for_stream(&self, stream: bool) -> Self {
        Self { is_stream: stream, ..self.clone() }
    }

    fn path(&self) -> Option<&Path> {
        if let Source::Files(path) = &self.source { Some(path) } else { None }
    }

    /// The files of samples and labels, and the tokenizer's, which no output may replace.
    pub(crate) fn files(&self) -> Vec<PathBuf> {
        let (labels, tokenizer) = (self.label_file(), self.options.tokenizer.as_deref());
        let samples = self.path().and_then(|path| planish_data::sample_files(path, labels, tokenizer.is_some()).ok());
        samples.into_iter().flatten().chain(labels.into_iter().chain(tokenizer).map(Path::to_owned)).collect()
    }

    fn label_file(&self) -> Option<&Path> {
        if let Some(LabelSource::File(path)) = &self.options.labels { Some(path) } else { None }
    }

    /// Checks the samples against `model`, and tells its observer what is doubtful about them.
    pub(crate) fn bind(&self, model: &Model) -> Result<Bound<'_>> {
        let mut bound = Bound::new(self, model, true)?;
        if self.options.skip_bad {
            let mut watch = doubts::Watch::new(model)?;
            bound.skip_bad(model, |sample| watch.first_bad_node(sample))?;
        }
        if !self.is_noise {
            bound.tell_sizes(model)?;
            indexes::check(&bound, model)?;
        }
        if !self.is_noise && self.is_news(format!("checked for {}", model.path.display())) {
            doubts::check(&bound, model)?.iter().for_each(|doubt| model.observer.warning(doubt));
        }
        Ok(bound)
    }

    /// For just running a model: float inputs take NaN and infinity, and nothing needs to be typical.
    pub(crate) fn bind_to_run(&self, model: &Model) -> Result<Bound<'_>> {
        let mut bound = Bound::new(self, model, self.options.skip_bad)?;
        if self.options.skip_bad {
            bound.skip_bad(model, |_| Ok(None))?;
        }
        bound.tell_sizes(model)?;
        Ok(bound)
    }

    /// The error for a node that gave NaN or infinity at this position of a walk.
    pub(crate) fn blame_node(&self, model: &Model, position: usize, node: &str) -> Error {
        let advice = "check how the samples are scaled, or give --skip-bad-samples";
        let reason = format!("node `{node}` is the first to give NaN or infinity; {advice}");
        self.bind(model).map_or_else(|error| error, |bound| bound.blame(position, reason))
    }

    fn is_news(&self, message: String) -> bool {
        self.told.lock().expect("no holder panics").insert(message)
    }
}

/// One sample in the stored types of `inputs`, or what is wrong with it.
pub(crate) fn fit(sample: &[Tensor], inputs: &[Port]) -> Result<Vec<planish_ir::Tensor>, String> {
    if sample.len() != inputs.len() {
        return Err(format!("expected {} tensors, one for each input, but found {}", inputs.len(), sample.len()));
    }
    let fit_one = |tensor: &Tensor, port: &Port| {
        check_shape(port, tensor.shape())?;
        planish_data::fit(&tensor.0, &port.ty)
    };
    let named = |(tensor, port)| fit_one(tensor, port).map_err(|reason| format!("input {:?}: {reason}", port.name()));
    sample.iter().zip(inputs).map(named).collect()
}

pub(crate) fn check_shape(port: &Port, found: &[usize]) -> Result<(), String> {
    let (wanted, agrees) =
        (port.shape(), |(wanted, found): (&Option<usize>, &usize)| wanted.is_none_or(|size| size == *found));
    if wanted.len() != found.len() || !wanted.iter().zip(found).all(agrees) {
        return Err(format!("expected shape {}, but found {found:?}", port.ty.shape));
    }
    Ok(())
}
