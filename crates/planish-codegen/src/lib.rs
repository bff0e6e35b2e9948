//! Turns kernel programs into machine code, and writes that as objects, libraries, headers and listings.
//!
//! [`compile`] takes each kernel through instruction selection, register allocation and encoding, then links the
//! kernels with their entry points and constants into an [`Image`]. [`WebModel`] makes WebAssembly of the same programs.
//!
//! This crate is internal to planish. Its API changes without notice.

mod aarch64;
mod assembly;
mod backend;
mod constants;
mod flow;
mod image;
mod link;
mod output;
mod parallel;
mod separate;
mod signature;
mod wasm;
mod x86;

pub use backend::KernelReport;
pub use flow::failed_check;
pub use image::{Entries, Image, Options, Os};
pub use link::{assess, compile, workspace_bytes};
pub use output::{Header, POOL_SOURCES, check_name, weights_file_name};
pub use wasm::{WebModel, is_web_file};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Invalid(#[from] planish_kernel::Invalid),
    /// A fault of planish itself, not of the model.
    #[error("cannot allocate registers for kernel `{kernel}`: {problem}")]
    Allocation { kernel: String, problem: String },
    #[error("{0:?} cannot name a model: use letters, digits and `_`, starting with a letter")]
    Name(String),
    #[error("cannot write the object: {0}")]
    Object(#[from] object::write::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("code and weights pass 2 GiB, which is the limit for one file; quantize the model or split it")]
    TooLarge,
    #[error("the weights of node {0:?} pass 2 GiB, which is the limit for one layer; quantize the model")]
    LayerTooLarge(String),
    #[error(
        "it needs {0} MiB of memory, and WebAssembly can count on 2,048; quantize it, or narrow its ranges of sizes"
    )]
    TooLargeForWeb(usize),
    #[error("{0}")]
    Unsupported(String),
}
