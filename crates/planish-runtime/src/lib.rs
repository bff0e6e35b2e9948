//! Loads compiled models and calls them.
//!
//! This is the only crate with `unsafe` code. It checks the CPU and the size of every buffer. That a kernel then stays
//! within its buffers is the generators' promise, which their tests hold them to with the kernel interpreter.
//!
//! This crate is internal to planish. Its API changes without notice.

mod code;
mod file;
mod fork;
mod host;
mod model;
mod node;
mod pool;
mod shapes;

pub use file::{map_file, map_file_part};
pub use fork::fork_generation;
pub use host::{host_cpu, host_options, host_supports};
pub use model::Model;
pub use node::Node;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("this machine cannot run code for {0}")]
    UnsupportedCpu(String),
    #[error("cannot get memory or threads for the model: {0}")]
    Map(#[from] std::io::Error),
    #[error("cannot load {path}: {problem}")]
    Load { path: std::path::PathBuf, problem: String },
    #[error("the model has {expected} {kind}s, not {found}")]
    BufferCount { kind: &'static str, expected: usize, found: usize },
    #[error("{kind} {name:?} takes {expected} bytes, not {found}")]
    BufferSize { kind: &'static str, name: String, expected: usize, found: usize },
    /// Nothing has run, and the state is as it was.
    #[error("the sizes of the inputs are refused with {0:?}")]
    Refused(planish_kernel::Status),
    #[error("the model was compiled without steps")]
    NoSteps,
    #[error("a check in node {:?} failed with {:?}", .0.layer, .0.status)]
    Failed(planish_kernel::Assertion),
    #[error("cannot start `node`, which runs the WebAssembly: {0}")]
    NoNode(std::io::Error),
    #[error("in Node, {0}")]
    Node(String),
    #[error("the model failed with status {0}")]
    Status(i32),
}
