//! Internal to planish: reads and writes ONNX files.

mod error;
mod metadata;
pub mod proto;
mod read;
mod write;

pub use error::{Error, Unsupported};
pub use metadata::Metadata;
pub use read::{Imported, Ranges, ReadOptions, imported_ops, read};
pub use write::{DATA_FILE_MARK, Dialect, OPSETS, Runtime, write, write_with, write_with_data_file};
