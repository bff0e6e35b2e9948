//! Loads a command's model with the sizes that suit the job.
//!
//! A TFLite file stores a size even for an axis that it leaves open, so it can be read in two ways. Other formats have one.

use std::path::Path;
use std::sync::Arc;

use super::args::Source;
use super::sampling::Sampling;
use crate::files::load::{has_extension, stores_sizes};
use crate::{LoadOptions, Model, Observer, Result, Runtime, Samples};

pub struct Loader {
    pub source: Source,
    pub observer: Arc<dyn Observer>,
}

impl Loader {
    fn options(&self, keep_open: bool) -> LoadOptions {
        let (source, mut options) = (self.source.clone(), LoadOptions::default());
        (options.shape_ranges, options.constant_lists) = (source.shape, source.constant);
        (options.sizes, options.data_size) = (source.size, source.data_size);
        (options.channels_last, options.stop_after) = (source.channels_last, source.stop_after);
        (options.state, options.cache) = (source.state, source.cache);
        (options.signature, options.keep_open) = (source.signature, keep_open);
        (options.feeds, options.fetches) = (source.feed, source.fetch);
        (options.list_capacity, options.pad_results) = (source.list_capacity, source.pad_results);
        options.observer = Some(self.observer.clone());
        options
    }

    pub fn load(&self, keep_open: bool) -> Result<Model> {
        Model::load_with(&self.source.model, &self.options(keep_open))
    }

    /// A TFLite file with its axes open, if it has any. Nobody hears of it.
    fn try_opened(&self) -> Result<Option<Model>> {
        let (path, options) = (&self.source.model, LoadOptions { observer: None, ..self.options(true) });
        let model = stores_sizes(path).then(|| Model::load_for_samples(path, &options)).transpose()?;
        Ok(model.filter(Model::has_open_input))
    }

    pub fn opened(&self) -> Option<Model> {
        self.try_opened().ok().flatten()
    }

    /// Whether the file that is written from a TFLite file keeps its open axes. Another TFLite file stores a size for
    /// each again. In other formats an open batch alone stays at its stored size, so that they compile as their source does.
    pub fn keeps_open(&self, output: &Path, runtime: &Runtime) -> Result<bool> {
        let is_tflite = has_extension(output, "tflite");
        if is_tflite && *runtime != Runtime::LiteRt {
            return Ok(false);
        }
        match self.try_opened() {
            // State has one batch, for which the stored one will do.
            Ok(Some(model)) if !model.steady_state_symbols().is_empty() => Ok(false),
            Ok(opened) => Ok(opened.is_some_and(|model| is_tflite || is_open_beyond_batch(&model))),
            Err(reason) => {
                Model::load_with(&self.source.model, &LoadOptions { observer: None, ..self.options(false) })?;
                self.observer.warning(&format!("open axes get the sizes that the file stores, because of {reason}"));
                Ok(false)
            }
        }
    }

    /// The model that the samples are for. A TFLite file is read with open axes if they do not suit its stored sizes.
    pub fn load_for(&self, samples: &[&Samples], sampling: &Sampling, keep_open: bool) -> Result<Model> {
        let suits = |model: &Model| samples.iter().all(|samples| samples.suit(model));
        let load = |keep_open| sampling.model(Model::load_for_samples(&self.source.model, &self.options(keep_open))?);
        let mut model = load(keep_open)?;
        if stores_sizes(&self.source.model) && !keep_open && !suits(&model) {
            let opened = self.opened().and_then(|model| sampling.model(model).ok());
            // Nearly every file leaves its batch open. Samples that are simply wrong are best explained without that.
            if opened.is_some_and(|opened| is_open_beyond_batch(&opened) || suits(&opened)) {
                model = load(true)?;
            }
        }
        model.with_state_sized_by(samples.first().copied())
    }

    /// The model to hold against `source`. The flags describe the source; what planish writes from it has them built in.
    pub fn load_other(&self, path: &Path, source: &Model) -> Result<Model> {
        let mut shape = self.source.shape.clone();
        shape.retain(|(_, ranges)| ranges.iter().all(|range| range.start() == range.end()));
        let flags = Source { model: path.into(), shape, data_size: self.source.data_size, ..Default::default() };
        let other = Self { source: flags, observer: self.observer.clone() };
        let shapes = |model: &Model| model.inputs().iter().map(crate::Port::shape).collect::<Vec<_>>();
        let model = other.load(source.has_open_input())?;
        if !source.has_open_input() && shapes(&model) != shapes(source) && other.opened().is_some() {
            return other.load(true);
        }
        Ok(model)
    }
}

fn is_open_beyond_batch(model: &Model) -> bool {
    model.inputs().iter().any(|port| port.shape().iter().skip(1).any(Option::is_none))
}
