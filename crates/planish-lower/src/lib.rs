//! Turns a lowered graph into a [`Plan`]: which ops share a kernel, how each tensor is laid out, and where it lives.
//!
//! 1. `fuse` groups each layer with the elementwise ops around it.
//! 2. `layout` lets the readers of a tensor say how they want it stored.
//! 3. `steps` writes one step for each group, and a copy wherever a reader did not get its layout.
//! 4. `schedule` cuts steps into parts: for threads, into bands that meet in cache or need little memory, and for
//!    Winograd's algorithm.
//! 5. `arena` overlaps the buffers that are never live together, and `check` proves that no step misses its operands.
//! 6. [`generate`] writes a kernel for each distinct step, and packs the weights to suit it.
//!
//! Sizes may be open if each has a range. Strides and offsets then come from the largest sizes and stay constant, so
//! that only the counts of loops are left to the run. `plan::symbols` says how kernels learn them.
//!
//! This crate is internal to planish. Its API changes without notice.

pub mod cost;
mod extent;
mod kernels;
mod plan;
mod schedule;
mod schemes;
mod tile;

pub use kernels::{
    BlockPanels, PackedTable, Panels, RoundedRows, generate, generate_only, peak_program, reading_program, widened,
};
pub use plan::compact::{Fit, fit_constants};
pub use plan::spec::*;
pub use plan::steps::describe_port;
pub use plan::{Band, Buffer, BufferId, Home, Plan, Step, View, arena};
pub use schemes::{BlockScheme, Scheme};
pub use tile::{Tile, Tiling, even_blocks, full_blocks};

use extent::{Extent, typical_count};
use planish_ir::{Graph, Size};
use planish_kernel::Cpu;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{what} has the open shape {shape}; give its sizes or their ranges, as in --shape NAME=1,1..512")]
    OpenShape { what: String, shape: String },
    #[error(
        "node {node:?} has the shape {shape}, which depends on data; give the most that it may be with --data-size"
    )]
    UnboundedData { node: String, shape: String },
    #[error("node {node:?}: `{op}` cannot be compiled: {reason}")]
    Unsupported { node: String, op: &'static str, reason: &'static str },
    #[error("node {node:?} is the custom op `{op}`, which only its own runtime can run; export the model without it")]
    Custom { node: String, op: String },
    #[error("the plan is invalid, which is a bug in planish: {0}")]
    Invalid(String),
}

/// Plans a graph that has been through `expand-quant`.
pub fn plan(graph: &Graph, cpu: Cpu) -> Result<Plan, Error> {
    plan_with(graph, cpu, &Choices::default())
}

/// What may change the speed and the size of a plan, and never an integer result.
#[derive(Clone, Debug, Default)]
pub struct Choices {
    /// Large steps are cut into this many tasks. 0 means 1.
    pub threads: usize,
    /// By [`Tiling::key`].
    pub tiles: std::collections::BTreeMap<String, Tile>,
    /// The layers whose weights must not grow, by their names. Their floats may round differently.
    pub compact_layers: std::collections::BTreeSet<String>,
}

pub fn plan_with(graph: &Graph, cpu: Cpu, choices: &Choices) -> Result<Plan, Error> {
    require_bounded_shapes(graph)?;
    let mut plan = plan::steps::write_steps(graph, cpu, &choices.compact_layers)?;
    plan::compact::make_compact(&mut plan, &choices.compact_layers);
    plan::sharing::tie_tables(&mut plan);
    schedule::schedule(&mut plan, choices.threads);
    tile::choose_tiles(&mut plan, &choices.tiles);
    arena::lay_out(&mut plan);
    plan::check::check(&plan).map_err(Error::Invalid)?;
    Ok(plan)
}

/// Refuses a graph with an open size that nothing defines, or that has no bound.
fn require_bounded_shapes(graph: &Graph) -> Result<(), Error> {
    let (of_inputs, of_data) = (graph.input_symbols(), graph.data_symbols());
    let is_known = |symbol: &planish_ir::Symbol| symbol.is_bounded() && of_inputs.contains(&symbol);
    for port in graph.inputs() {
        let shape = &graph.ty(port.value).shape;
        if !shape.symbols().all(is_known) {
            return Err(Error::OpenShape { what: format!("input {:?}", port.name), shape: shape.to_string() });
        }
    }
    for (graph, node) in graph.nested_nodes().filter(|(graph, node)| !graph.is_node_static(node)) {
        let shape = &graph.ty(node.result()).shape;
        if !node.op.symbols().iter().all(|symbol| is_known(symbol) || of_data.contains(&symbol)) {
            return Err(Error::OpenShape { what: format!("node {:?}", node.name), shape: shape.to_string() });
        }
        // A size may be too large to count to, as long as nothing does.
        let is_stored = || node.op.defined_symbol().is_none() || graph.use_counts()[node.result().index()] > 0;
        if !shape.iter().all(planish_ir::Dim::is_bounded) && is_stored() {
            return Err(Error::UnboundedData { node: node.name.to_string(), shape: shape.to_string() });
        }
    }
    Ok(())
}

/// Refuses a graph with a size that is open.
pub fn require_fixed_shapes(graph: &Graph) -> Result<(), Error> {
    let inputs = graph.inputs().iter().map(|port| ("input", port.name.as_str(), port.value));
    let results = graph.nodes().iter().flat_map(|node| node.results.iter().map(|&value| ("node", &*node.name, value)));
    match inputs.chain(results).find(|&(_, _, value)| graph.ty(value).shape.fixed().is_none()) {
        Some((kind, name, value)) => {
            Err(Error::OpenShape { what: format!("{kind} {name:?}"), shape: graph.ty(value).shape.to_string() })
        }
        None => Ok(()),
    }
}

fn dims_of(graph: &Graph, value: planish_ir::Value) -> Vec<Size> {
    graph.ty(value).shape.iter().map(Size::from).collect()
}
