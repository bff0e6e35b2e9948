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

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use planish_ir::Graph;
use planish_kernel::{Cpu, Port, Program};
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
    /// In the order in which they run.
    pub layers: Vec<LayerCost>,
    parts: SourceParts,
}

/// What one layer of the source model takes.
#[derive(Clone, Debug)]
pub struct LayerCost {
    pub name: Arc<str>,
    /// The most bytes of the workspace that are live while it runs.
    pub ram_bytes: usize,
    pub flash_bytes: usize,
    /// An estimate. There is none where sizes are open.
    pub instructions: Option<u64>,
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
        let estimate = estimate::estimate(plan, &program, &layers);
        let (parts, flash) = emit::write(plan, &program, &layers, &estimate.sized);
        let (usage, flash) = (arena::usage(plan), by_layer(flash));

        let flash_of: HashMap<_, _> = flash.iter().map(|share| (&share.layer, share.bytes)).collect();
        let (mut costs, mut positions) = (Vec::new(), HashMap::new());
        for (layer, instructions) in layers.all.iter().zip(estimate.instructions) {
            let name = &layer.whole.name;
            let position = *positions.entry(name).or_insert_with(|| {
                let (flash_bytes, instructions) =
                    (*flash_of.get(name).unwrap_or(&0), program.sizing.is_none().then_some(0));
                costs.push(LayerCost { name: name.clone(), ram_bytes: 0, flash_bytes, instructions });
                costs.len() - 1
            });
            let cost = &mut costs[position];
            cost.ram_bytes = layer.steps.iter().map(|&step| usage.of_steps[step]).fold(cost.ram_bytes, usize::max);
            cost.instructions = cost.instructions.map(|so_far| so_far.saturating_add(instructions as u64));
        }
        let Program { inputs, outputs, workspace_bytes, .. } = program;
        Ok(Self { inputs, outputs, workspace_bytes, ram: by_layer(usage.fullest), flash, layers: costs, parts })
    }

    /// An estimate for one run. There is none where sizes are open.
    pub fn instructions(&self) -> Option<u64> {
        self.layers.iter().try_fold(0u64, |total, layer| Some(total.saturating_add(layer.instructions?)))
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
    let mut totals = BTreeMap::<Arc<str>, usize>::new();
    shares.into_iter().for_each(|(layer, bytes)| *totals.entry(layer).or_default() += bytes);
    let mut merged: Vec<_> = totals.into_iter().map(|(layer, bytes)| Share { layer, bytes }).collect();
    merged.retain(|share| share.bytes > 0);
    merged.sort_by_key(|share| std::cmp::Reverse(share.bytes));
    merged
}
