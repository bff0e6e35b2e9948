//! The back end that prints a plan as one C99 file, for microcontrollers.
//!
//! The planner has already chosen the order, the bands and the rings that need the least RAM. What is left is small code:
//!
//! 1. `layers` gathers the bands of each layer, and `routines` finds those that a function from `c/` computes. The other
//!    steps get their kernels from the generators, as on any target.
//! 2. `estimate` counts instructions, and so tells which sizes are worth a function of their own.
//! 3. `emit` prints the functions that are used, the constants, and the calls, with the bands rolled back into loops.
//!
//! This crate is internal to planish. Its API changes without notice.

mod emit;
mod estimate;
mod layers;
mod routines;

use std::sync::Arc;

use planish_ir::Graph;
use planish_kernel::{Cpu, Port};
use planish_lower::{Error, Plan, arena};

use emit::SourceParts;
use layers::Layers;

/// A model in C, which [`CModel::text`] gives a name.
#[derive(Clone, Debug)]
pub struct CModel {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub workspace_bytes: usize,
    /// What the layers hold in the workspace when it is fullest, largest first.
    pub ram: Vec<Share>,
    /// Every byte of `const` data where pointers have 32 bits, largest share first.
    pub flash: Vec<Share>,
    parts: SourceParts,
}

/// The memory that one layer is to blame for.
#[derive(Clone, Debug)]
pub struct Share {
    pub layer: Arc<str>,
    pub bytes: usize,
}

/// Plans and prints a graph that has been through `expand-quant`.
pub fn compile(graph: &Graph, cpu: Cpu) -> Result<CModel, Error> {
    CModel::of(&planish_lower::plan(graph, cpu)?)
}

impl CModel {
    /// The plan is for a CPU of [`Arch::C`](planish_kernel::Arch::C).
    pub fn of(plan: &Plan) -> Result<Self, Error> {
        let layers = Layers::of(plan);
        let program = planish_lower::generate_only(plan, &|step| layers.all[layers.of_step[step]].routine.is_none());
        planish_kernel::verify(&program).map_err(|error| Error::Invalid(error.to_string()))?;
        let sized = estimate::sized(&layers);
        let (parts, flash) = emit::write(plan, &program, &layers, &sized);
        let usage = arena::usage(plan);
        let (inputs, outputs) = (program.inputs, program.outputs);
        let (ram, flash) = (by_layer(usage.fullest), by_layer(flash));
        Ok(Self { inputs, outputs, workspace_bytes: plan.workspace_bytes, ram, flash, parts })
    }

    /// Whether each run is told its sizes.
    pub fn is_open(&self) -> bool {
        self.parts.output_shapes.is_some()
    }

    pub fn flash_bytes(&self) -> usize {
        self.flash.iter().map(|share| share.bytes).sum()
    }

    /// The file, which includes `NAME.h`. The name must be a C identifier.
    pub fn text(&self, name: &str) -> String {
        let SourceParts { definitions, init, output_shapes, run } = &self.parts;
        let (workspace_bytes, flash) = (self.workspace_bytes, self.flash_bytes());
        let entry = match output_shapes {
            None => format!("int {name}_run(const void *const *inputs, void *const *outputs, void *workspace)"),
            Some(output_shapes) => format!(
                "#if SIZE_MAX < {workspace_bytes}
#error \"the workspace for the largest sizes does not fit this CPU's memory\"
#endif

int {name}_output_shapes(const size_t *const *input_shapes, size_t *const *output_shapes, const void *workspace)
{{
{output_shapes}    return 0;
}}

int {name}_run_shaped(
    const void *const *inputs, const size_t *const *input_shapes,
    void *const *outputs, size_t *const *output_shapes, void *workspace)"
            ),
        };
        format!(
            r#"/* The compiled model `{name}`, written by planish.
   It works in {workspace_bytes} bytes of the caller's RAM and has {flash} bytes of constants. */
#include "{name}.h"

{definitions}size_t {name}_workspace_size(void)
{{
    return {workspace_bytes};
}}

int {name}_supported(void)
{{
    return 1;
}}

void {name}_init(void *workspace)
{{
{init}}}

{entry}
{{
{run}    return 0;
}}
"#
        )
    }
}

/// One share for each layer, largest first.
fn by_layer(shares: Vec<(Arc<str>, usize)>) -> Vec<Share> {
    let mut totals = std::collections::BTreeMap::<Arc<str>, usize>::new();
    shares.into_iter().for_each(|(layer, bytes)| *totals.entry(layer).or_default() += bytes);
    let mut merged: Vec<_> = totals.into_iter().map(|(layer, bytes)| Share { layer, bytes }).collect();
    merged.retain(|share| share.bytes > 0);
    merged.sort_by_key(|share| std::cmp::Reverse(share.bytes));
    merged
}
