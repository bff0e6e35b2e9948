//! What the other choice of `--optimize` would give.

use planish_codegen::Image;
use serde::Serialize;

use super::Figures;
use crate::compile::Format;
use crate::{CodeOptions, Model, Optimize, Result, text};

/// A smaller difference in size is no reason to choose.
const LEAST_SHARE: f64 = 0.05;

/// The written model's library under the other choice of [`Optimize`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Alternative {
    /// That choice, as the command line spells it.
    pub optimize: String,
    /// The size of its shared library.
    pub library_bytes: u64,
    /// As in [`Figures`], and timed in turn with the written library.
    pub latency_us: f64,
}

impl Model {
    /// The other choice and its code, if that differs in size from `written`.
    pub(super) fn alternative_image(&self, code: &CodeOptions, written: &Image) -> Result<Option<(Optimize, Image)>> {
        let optimize = match code.optimize {
            Optimize::Speed if data_bytes(written) <= self.constants_budget() => return Ok(None),
            Optimize::Speed => Optimize::Size,
            Optimize::Size => Optimize::Speed,
        };
        let code = CodeOptions { optimize: optimize.clone(), tune: None, ..code.clone() };
        let image = self.unobserved().without_index_checks()?.image(&code, Format::Shared, false)?;
        let difference = data_bytes(&image).abs_diff(data_bytes(written)) as f64;
        let library = (data_bytes(written) + written.code_bytes()) as f64;
        Ok((difference > LEAST_SHARE * library).then_some((optimize, image)))
    }
}

fn data_bytes(image: &Image) -> usize {
    image.data().len() + image.separate_weights().map_or(0, |weights| weights.len())
}

impl Alternative {
    pub(super) fn against(&self, written: &Figures) -> String {
        let change = |before: f64, after: f64, words| text::change(before, after, words).unwrap_or("the same".into());
        format!(
            "With --optimize {}, the library has {} ({}) and takes {} ({}).",
            self.optimize,
            text::bytes(self.library_bytes),
            change(written.library_bytes as f64, self.library_bytes as f64, text::SIZE_WORDS),
            text::time(self.latency_us),
            change(written.latency_us, self.latency_us, text::TIME_WORDS),
        )
    }
}
