//! Splits a graph among a CPU and accelerators. Internal to planish: nothing here is a stable API.
//!
//! 1. `canonical` optimizes, leaving out the passes that would take work from the accelerators.
//! 2. `ops` sees the graph as the operators of its `.tflite` file, which each [`Device`] accepts or refuses.
//! 3. `rewrite` offers other forms of refused ops, and keeps those that lower the estimate.
//! 4. `assign` finds the cheapest device for each op, by minimum cuts.
//! 5. `parts` groups the ops into parts that can run in turn, and lifts each into a function.

mod assign;
mod canonical;
mod cut;
mod device;
mod ops;
mod parts;
mod rewrite;
mod split;

pub use device::{Device, FileError, cpu_file, shipped_file, shipped_names};
pub use ops::FileOp;
pub use parts::{Lifted, Part};
pub use rewrite::Applied;
pub use split::{Border, Placed, Split};

use planish_ir::Graph;
use planish_tflite::Runtime;

/// The CPU's position among the devices. Inputs, outputs and state lie in its memory, and it runs every op.
pub const CPU: usize = 0;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Pin(String),
    #[error(transparent)]
    Export(#[from] planish_tflite::Error),
    #[error(transparent)]
    Optimize(#[from] planish_opt::Error),
    #[error(transparent)]
    Graph(#[from] planish_ir::Error),
}

pub struct Request<'a> {
    /// The CPU first.
    pub devices: &'a [Device],
    /// A node's name or a glob, and a position among the devices. Of several that match, the last holds.
    pub pins: &'a [(String, usize)],
    pub runtime: Runtime,
    pub rewrites: Rewrites,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rewrites {
    All,
    /// Only those that keep every bit of an integer result.
    Exact,
    None,
}

pub struct Placement {
    /// The optimized graph as its file would spell it, before any rewrite for a device.
    pub source: Graph,
    pub split: Split,
    pub rewrites: Vec<Applied>,
    /// The estimate for `source` on the CPU alone, in microseconds.
    pub cpu_time: f64,
}

/// Places a graph whose shapes are fixed and whose quantization has not been expanded.
pub fn place(graph: &Graph, request: &Request) -> Result<Placement, Error> {
    let source = planish_tflite::legalize(&canonical::optimize(graph, request)?, request.runtime)?;
    let plain = Split::cheapest(source.clone(), request);
    let cpu_time = plain.ops.iter().map(|placed| request.devices[CPU].time(&source, &placed.op)).sum();
    let (split, rewrites) = rewrite::improve(plain, request)?;
    split.check_pins(request)?;
    Ok(Placement { source, split, rewrites, cpu_time })
}
