//! Statistics that are measured in shards, saved, and merged.

use std::path::Path;
use std::sync::Arc;
use std::{fmt, fs};

use planish_quant::{Precision, Recipe};

use crate::quantize::{Calibration, Calibrator};
use crate::staging::Staging;
use crate::{ErrorKind, Model, Result, Samples, Saved};

/// What a model's values were on some samples. It stands for them in
/// [`QuantizeOptions::statistics`](crate::QuantizeOptions::statistics), whatever the recipe.
#[derive(Clone)]
pub struct Statistics(pub(crate) Arc<planish_quant::Saved>);

impl Statistics {
    /// Reads a file that [`Model::calibrate_to_file`] wrote.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let blame = |reason: &dyn fmt::Display| ErrorKind::Samples.in_file(path.as_ref(), reason);
        Self::decode(&fs::read(&path).map_err(|error| blame(&error))?).map_err(|error| blame(&error))
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self> {
        planish_quant::Saved::decode(bytes)
            .map(|saved| Self(Arc::new(saved)))
            .map_err(|e| ErrorKind::Samples.because(e))
    }

    /// Adds the statistics of other samples. The result is that of all samples at once, in whatever order they merge.
    ///
    /// It fails for another model's statistics, and for a shard that is in both.
    pub fn merge(&mut self, other: &Self) -> Result<()> {
        Arc::make_mut(&mut self.0).merge(&other.0).map_err(|error| ErrorKind::Samples.because(error))
    }

    /// How many samples they were measured on.
    pub fn samples(&self) -> u64 {
        self.0.samples()
    }

    /// Fails unless they are those of the optimized `source`, and warns of shards that are missing.
    pub(crate) fn check(&self, source: &Model, recipe: &Recipe) -> Result<&planish_quant::Saved> {
        if !recipe.precisions().any(Precision::is_integer) {
            return Err(ErrorKind::Usage.because("this recipe takes no ranges; leave --stats out"));
        }
        self.0.check(source.graph()).map_err(|error| ErrorKind::Samples.in_file(&source.path, error))?;
        self.0.warnings().iter().for_each(|warning| source.observer.warning(warning));
        Ok(&self.0)
    }
}

impl fmt::Debug for Statistics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Statistics").field("samples", &self.samples()).finish_non_exhaustive()
    }
}

impl Model {
    /// Runs the float model on `samples`, which may be a shard of more.
    pub fn calibrate(&self, samples: &Samples) -> Result<Statistics> {
        Gauge::new(self)?.measure(samples, None)
    }

    /// [`Model::calibrate`] into a file, which records the shard that it holds.
    pub fn calibrate_to_file(&self, samples: &Samples, path: impl AsRef<Path>) -> Result<Saved> {
        let (staging, name) = Staging::beside(path.as_ref(), &self.sources_with([samples]))?;
        staging.write(name, Gauge::new(self)?.measure(samples, Some((1, 1)))?.0.encode())?;
        Ok(Saved { files: staging.commit()?, footprint: None })
    }
}

/// A model that is compiled once, to measure many sets of samples.
pub struct Gauge {
    source: Model,
    calibrator: planish_quant::Calibrator,
}

impl Gauge {
    pub fn new(model: &Model) -> Result<Self> {
        let source = model.fixed()?.optimize()?;
        let calibrator = planish_quant::Calibrator::new(source.graph(), &Calibrator(&source.unobserved()));
        Ok(Self { calibrator: calibrator.map_err(|error| source.blame_quantizer(error, None))?, source })
    }

    pub fn measure(&self, samples: &Samples, shard: Option<(u64, u64)>) -> Result<Statistics> {
        let Self { source, calibrator } = self;
        let bound = samples.bind(source)?;
        let mut calibration = Calibration { samples: Some(&bound), saved: None, model: &source.unobserved() };
        let saved = calibrator.measure(&mut calibration, shard, &mut |progress| {
            source.observer.progress(progress.stage, progress.done, progress.total);
        });
        saved.map(|saved| Statistics(Arc::new(saved))).map_err(|error| source.blame_quantizer(error, Some(samples)))
    }
}
