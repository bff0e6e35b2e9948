//! The one error type of the API.

use std::fmt::Display;
use std::path::Path;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, where, and what to do about it. The command line prints the same text.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What is at fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The model cannot be read, or holds something that planish does not support.
    Model,
    /// The samples cannot be read, or do not fit the model.
    Samples,
    /// The quantized model is less accurate than the budget allows.
    Budget,
    /// The request makes no sense, whatever the files hold.
    Usage,
    /// The machine: a file cannot be written, or the CPU cannot run the code.
    System,
    /// planish itself: it checked its own work and found it wrong.
    Internal,
}

impl Error {
    /// What is at fault.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl ErrorKind {
    pub(crate) fn because(self, reason: impl Display) -> Error {
        let plea = if self == Self::Internal { "\nThis is a bug in planish; please report it." } else { "" };
        Error { kind: self, message: format!("{reason}{plea}") }
    }

    pub(crate) fn in_file(self, file: &Path, reason: impl Display) -> Error {
        self.because(format_args!("{}: {reason}", file.display()))
    }
}
