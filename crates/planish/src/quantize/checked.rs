//! Quantizes into a file, and says what that cost.

use std::fmt;
use std::path::Path;

use serde::Serialize;

use crate::compare::{Check, Labels};
use crate::staging::Staging;
use crate::{Comparison, Model, QuantizeOptions, Result, Samples, Saved};

/// What [`quantize_to_file`] wrote and measured. It prints as `planish quantize` does.
#[derive(Clone, Debug, Serialize)]
pub struct Quantized {
    /// The files.
    #[serde(flatten)]
    pub saved: Saved,
    /// The written model against its source, on a few of the calibration samples if there were any.
    #[serde(flatten)]
    pub comparison: Option<Comparison>,
}

/// [`Model::quantize`] and [`Model::save`], with a quick [`Model::compare`] of what was written.
pub fn quantize_to_file(
    model: &Model,
    calibration: Option<&Samples>,
    path: &Path,
    options: &QuantizeOptions,
) -> Result<Quantized> {
    let (staging, name) = Staging::beside(path, &model.sources_with(calibration))?;
    model.check_runtime_reads(name)?;
    let is_for_onnx = crate::files::load::has_extension(path, "onnx");
    let quantized = model.quantize(calibration, &QuantizeOptions { is_for_onnx, ..options.clone() })?;
    let written = quantized.stage(&staging, name)?;
    let check = |samples: &Samples| {
        let samples = samples.for_stream(options.stream);
        let samples = &samples.bind(model)?;
        // Outputs come from the file, and layers from memory, where no format has renamed them.
        let check = Check { source: model, other: &quantized, samples, stream: options.stream, is_quick: true };
        check.run_other(written.quick_runner()?, Labels::of(samples, model)?)
    };
    if calibration.is_none() {
        model.observer.note(
            "without samples, the loss on real inputs is not known; give --calibration, or run `planish compare`",
        );
    }
    let comparison = calibration.map(check).transpose()?.map(|found| found.made_with(&options.effort));
    Ok(Quantized { saved: staging.commit()?, comparison })
}

impl fmt::Display for Quantized {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.comparison.iter().try_for_each(|comparison| comparison.fmt(f))?;
        self.saved.fmt(f)
    }
}
