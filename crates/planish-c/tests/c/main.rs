//! The C that planish writes, built strictly and held against the graph interpreter.
//!
//! Ops that have no routine are covered by the tests of planish-lower, which run their random graphs as C too.

mod footprint;
mod networks;
mod open;
mod random;
mod scalars;
mod state;

use planish_c::CModel;
use planish_ir::{Graph, Module, Rounding};
use planish_kernel::Cpu;

/// All that a source file needs of its header.
const BARE_HEADER: &str = "#include <stddef.h>\n#include <stdint.h>\n";

fn lower(graph: Graph, rounding: Rounding) -> Module {
    let options = planish_opt::Options { rounding, saves_memory: true, ..Default::default() };
    planish_opt::lower_with(&graph.into(), &options, &mut planish_opt::Driver::default()).unwrap()
}

fn compile(lowered: &Module, cpu: Cpu) -> CModel {
    planish_c::compile(lowered.main(), cpu).unwrap()
}
