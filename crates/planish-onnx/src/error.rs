//! The shared errors of import, under this crate's names.

pub use planish_import::{Error, Unsupported};
pub(crate) use planish_import::{Result, ensure, fault};

pub(crate) fn damaged(reason: impl std::fmt::Display) -> Error {
    Error::damaged("an ONNX model", reason)
}
