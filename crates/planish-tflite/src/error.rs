pub use planish_import::{Error, Unsupported};
pub(crate) use planish_import::{Result, fault};

use crate::flat::OutOfBounds;

pub(crate) fn damaged(reason: impl std::fmt::Display) -> Error {
    Error::Damaged(format!("the file is truncated or damaged ({reason})"))
}

impl From<OutOfBounds> for Error {
    fn from(_: OutOfBounds) -> Self {
        damaged("an offset points outside it")
    }
}
