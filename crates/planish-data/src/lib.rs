//! Samples, labels and results as files. Internal to planish: nothing here is a stable API.
//!
//! [`Samples`] finds files, has the reader of their format divide them into samples, and streams those. Each reader
//! hands its numbers to the [`Feed`], which knows what the model's inputs want. [`Results`] collects a model's outputs
//! into an `.npz` file. No tensor stays in memory longer than its sample.

mod array;
mod bind;
mod convert;
mod feed;
mod find;
mod formats;
mod fortran;
mod items;
mod labels;
mod limits;
mod number;
mod preprocessing;
mod results;
mod samples;
mod spool;
mod table;
mod tokens;

use std::fmt::Display;
use std::path::{Path, PathBuf};

pub use convert::{check_finite, fit};
pub use feed::Feed;
pub use find::sample_files;
pub use formats::{Windows, may_hold_labels};
pub use labels::{LabelReader, Labels};
pub use preprocessing::{Layout, Library, Preprocessing, Size, channel_axis};
pub use results::Results;
pub use samples::Samples;
pub use spool::Spool;
pub use tokens::Tokenizer;

/// Why a file of samples cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{}: {reason}", file.display())]
pub struct Error {
    file: PathBuf,
    reason: String,
}

impl Error {
    fn new(file: &Path, reason: impl Display) -> Self {
        Self { file: file.to_owned(), reason: reason.to_string() }
    }
}

/// An input of the model that samples are for.
#[derive(Clone, Debug)]
pub struct Input {
    pub name: String,
    pub ty: planish_ir::Type,
}

/// The shape of each input's tensor in one sample.
pub type Sizes = Vec<Vec<usize>>;
