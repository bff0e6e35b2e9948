//! The formats that samples come in, one reader to a file.

mod decoder;
mod numpy;
mod picture;
mod raw;
mod resampler;
mod rows;
mod sound;
mod text_lines;

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use planish_ir::Tensor;

use crate::{Feed, Size, Sizes};
pub use rows::Windows;

pub(crate) struct Format {
    pub name: &'static str,
    pub extensions: &'static [&'static str],
    /// Whether such files can feed the model at all.
    pub check: fn(&Feed) -> Result<(), String>,
    /// Looks into a file as little as it can.
    pub survey: fn(&ReadContext) -> Result<Survey, String>,
    /// Gives the samples at these rising places in the file.
    pub read: fn(&ReadContext, &[usize], SampleVisitor) -> Result<(), String>,
}

/// The formats to look for. In a folder that has as many files of one as of another, the earlier wins. Without a
/// tokenizer, text files are labels or notes.
pub(crate) fn formats(has_tokenizer: bool) -> &'static [Format] {
    const ALL: &[Format] =
        &[text_lines::FORMAT, picture::FORMAT, sound::FORMAT, numpy::FORMAT, raw::FORMAT, rows::FORMAT];
    if has_tokenizer { ALL } else { &ALL[1..] }
}

impl Format {
    pub fn has(&self, file: &Path) -> bool {
        file.extension().is_some_and(|found| self.extensions.iter().any(|known| found.eq_ignore_ascii_case(known)))
    }
}

pub(crate) struct ReadContext<'a> {
    pub path: &'a Path,
    pub feed: &'a Feed,
    /// Whether this is the only file.
    pub is_alone: bool,
}

#[derive(Default)]
pub(crate) struct Survey {
    pub count: usize,
    /// Those of each sample, or one entry for all.
    pub sizes: Vec<Arc<Sizes>>,
    /// What was assumed.
    pub remark: Option<String>,
    /// Of a sound that is not resampled, in hertz.
    pub sample_rate: Option<u32>,
    pub windows: Option<Windows>,
    /// Those of a table's features, if they are taken from left to right.
    pub headings: Vec<String>,
}

impl Survey {
    fn of(count: usize, sizes: Sizes) -> Self {
        Self { count, sizes: vec![sizes.into()], ..Self::default() }
    }
}

/// Takes a sample, or what is wrong with that one alone.
pub(crate) type SampleVisitor<'a> = &'a mut dyn FnMut(Result<Vec<Tensor>, String>) -> ControlFlow<()>;

pub(crate) fn text(error: impl ToString) -> String {
    error.to_string()
}

fn has_no_pictures(feed: &Feed) -> Result<(), String> {
    // Presets crop in these ways, and they serve arrays of pixels too.
    let crops = feed.preprocessing.crop.is_some_and(|crop| !matches!(crop, Size::Share(_) | Size::As(_)));
    match crops || feed.preprocessing.resize.is_some() {
        true => Err("--resize and --crop are for pictures".to_owned()),
        false => Ok(()),
    }
}

fn has_one_plain_input(feed: &Feed) -> Result<(), String> {
    feed.only_input().and_then(|_| has_no_pictures(feed))
}

/// Whether a file of samples can hold their labels too, in a column or an array of their own.
pub fn may_hold_labels(file: &Path) -> bool {
    rows::FORMAT.has(file) || file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npz"))
}
