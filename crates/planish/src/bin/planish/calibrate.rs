//! `planish calibrate`, and the statistics that `quantize` takes from it.

use std::error::Error;
use std::path::PathBuf;

use clap::Args;
use planish::{Model, Samples, Saved, Statistics};

#[derive(Args)]
pub struct Calibrate {
    /// Typical inputs
    #[arg(long, value_name = "SAMPLES")]
    calibration: PathBuf,
    /// The file to write, for `quantize --stats`
    #[arg(short, long, value_name = "STATS")]
    output: PathBuf,
}

impl Calibrate {
    pub fn run(self, model: Model) -> planish::Result<Saved> {
        model.calibrate_to_file(&Samples::file(self.calibration), self.output)
    }
}

/// The statistics in all of the files, if there are any.
pub fn merge(files: &[PathBuf]) -> Result<Option<Statistics>, Box<dyn Error>> {
    let Some((first, others)) = files.split_first() else { return Ok(None) };
    let mut merged = Statistics::load(first)?;
    for file in others {
        merged.merge(&Statistics::load(file)?).map_err(|error| format!("{}: {error}", file.display()))?;
    }
    Ok(Some(merged))
}
