//! Passes over the graph, their table and their driver. Internal to planish: nothing here is a stable API.

mod axes;
mod cache;
mod channels_last;
mod cut;
mod driver;
mod edit;
mod intervals;
mod legalize;
mod passes;
mod refusals;
mod state;
mod tables;

use planish_ir::{Module, Rounding};

pub use cache::narrow_caches;
pub use channels_last::channels_last;
pub use cut::cut;
pub use driver::Driver;
pub use intervals::{Interval, intervals};
pub use legalize::{Action, Destination, Visit, legalize};
pub use passes::{NativeCode, Options, PASSES, Pass, Stage};
pub use refusals::Refusal;
pub use state::bind_state;
pub use tables::{Nibbles, with_narrow_lookups};

#[derive(Debug, thiserror::Error)]
#[error("{reason} (in pass {pass})")]
pub struct Error {
    pub pass: &'static str,
    pub reason: planish_ir::Error,
}

/// Simplifies a model and keeps its ports and its quantized types: what an exporter wants.
pub fn optimize(module: &Module, driver: &mut Driver) -> Result<Module, Error> {
    let passes = PASSES.iter().filter(|pass| pass.stage == Stage::Optimize);
    driver.run(passes, module, &Options::default())
}

/// Optimizes, then leaves only plain floats and integers: what the interpreter and the planner want.
/// Ports still tell their scale and zero point.
pub fn lower(module: &Module, rounding: Rounding, driver: &mut Driver) -> Result<Module, Error> {
    lower_with(module, &Options { rounding, ..Options::default() }, driver)
}

/// [`lower`], with all options.
pub fn lower_with(module: &Module, options: &Options, driver: &mut Driver) -> Result<Module, Error> {
    // Fixing shapes can take a model past a limit, and so can expanding an op.
    let check = |module: &Module| module.check_limits().map_err(|reason| Error { pass: "check-limits", reason });
    check(module)?;
    let merged = module.functions.iter().map(planish_ir::Graph::merge_equal_symbols).collect::<Result<_, _>>();
    let merged = Module { functions: merged.map_err(|reason| Error { pass: "merge-sizes", reason })? };
    let lowered = driver.run(PASSES, &merged, options)?;
    check(&lowered).map(|()| lowered)
}
