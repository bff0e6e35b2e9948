//! The pass table.

mod activations;
mod affine;
mod algebra;
mod attention;
mod attention_operands;
mod broadcasts;
mod clamps;
mod common_subexpressions;
mod constant_arithmetic;
mod dense;
mod dilations;
mod expand_quant;
mod flow;
mod fold_constants;
mod fold_scales;
mod group_norms;
mod hoist;
mod hoist_transposes;
mod layer_pairs;
mod legalize;
mod lookups;
mod move_reshapes;
mod narrow_indexes;
mod narrow_positions;
mod narrow_weights;
mod norms;
mod pads;
mod quantize_pairs;
mod reductions;
mod reshapes;
mod sink_into_loops;
mod strided_gathers;
mod transposes;

use planish_ir::{Axes, Graph, Op, Result, Rounding};

use crate::edit::Rule;
pub(crate) use fold_constants::GROWTH_BUDGET;
pub use legalize::NativeCode;

/// What passes may depend on, besides the graph.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub rounding: Rounding,
    /// Leaves [large f16 weights](Graph::half_weights) and tables as they are stored.
    pub keeps_halves: bool,
    /// Prefers small tensors to large matrix products.
    pub saves_memory: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Keeps the model fit for export.
    Optimize,
    /// Prepares it for execution.
    Lower,
}

pub struct Pass {
    pub name: &'static str,
    pub stage: Stage,
    pub(crate) transform: Transform,
    /// Passes that must come earlier in the table.
    pub after: &'static [&'static str],
}

type GraphPass = fn(&Graph, &Options) -> Result<Graph>;

pub(crate) enum Transform {
    Graph(GraphPass),
    /// Local rewrites, which the driver counts.
    Rules(&'static [Rule]),
}

const fn whole(name: &'static str, stage: Stage, run: GraphPass, after: &'static [&'static str]) -> Pass {
    Pass { name, stage, transform: Transform::Graph(run), after }
}

const fn rules(name: &'static str, rules: &'static [Rule], after: &'static [&'static str]) -> Pass {
    Pass { name, stage: Stage::Optimize, transform: Transform::Rules(rules), after }
}

const FOLD_CONSTANTS: Pass = whole("fold-constants", Stage::Optimize, fold_constants::run, &[]);
// Folding makes equal constants out of different expressions.
const CSE: Pass = whole("cse", Stage::Optimize, common_subexpressions::run, &["fold-constants"]);
const DCE: Pass = whole("dce", Stage::Optimize, |graph, _| graph.prune(), &[]);
const TIDY_BODIES: Pass = whole("tidy-bodies", Stage::Optimize, flow::run, &["fold-constants"]);
const MERGE_RESHAPES: Pass = rules("merge-reshapes", reshapes::RULES, &[]);
const MOVE_RESHAPES: Pass = rules("move-reshapes", move_reshapes::RULES, &[]);
const SINK_TRANSPOSES: Pass = rules("sink-transposes", transposes::RULES, &[]);
const MERGE_CONSTANTS: Pass = rules("merge-constants", constant_arithmetic::RULES, &["fold-constants"]);
const FOLD_AFFINE: Pass =
    rules("fold-affine", affine::RULES, &["sink-transposes", "move-reshapes", "matmul-to-dense", "merge-constants"]);
const FIND_CLAMPS: Pass = rules("find-clamps", clamps::RULES, &["fold-constants"]);
const FIND_REDUCTIONS: Pass = rules("find-reductions", reductions::RULES, &["merge-constants"]);
const FIND_NORMS: Pass = rules("find-norms", norms::RULES, &["cse", "simplify", "find-clamps", "find-reductions"]);

/// Every pass, in the order in which they run. Some run again, on what later ones have uncovered.
pub const PASSES: &[Pass] = &[
    whole("widen-f16", Stage::Lower, fold_constants::widen_f16, &[]),
    whole("cancel-quantize-pairs", Stage::Optimize, quantize_pairs::run, &[]),
    FOLD_CONSTANTS,
    TIDY_BODIES,
    FOLD_CONSTANTS,
    CSE,
    // Rules ask how many nodes read a value.
    DCE,
    // One spelling for each piece, so that the recognisers have few to know.
    rules("find-views", strided_gathers::RULES, &["fold-constants"]),
    rules("drop-broadcasts", broadcasts::RULES, &[]),
    rules("simplify", algebra::RULES, &["fold-constants"]),
    MERGE_CONSTANTS,
    FIND_CLAMPS,
    FIND_REDUCTIONS,
    rules("matmul-to-dense", dense::RULES, &["fold-constants"]),
    // These look for transposes and scales where the source model has them.
    rules("find-dilations", dilations::RULES, &[]),
    rules("find-attention", attention::RULES, &["merge-constants", "matmul-to-dense"]),
    rules("find-activations", activations::RULES, &["simplify", "merge-constants", "find-clamps"]),
    FIND_NORMS,
    rules("find-lookups", lookups::RULES, &["matmul-to-dense"]),
    MOVE_RESHAPES,
    SINK_TRANSPOSES,
    // What stood apart, or on another axis, is now in reach.
    MERGE_RESHAPES,
    MOVE_RESHAPES,
    MERGE_CONSTANTS,
    FIND_CLAMPS,
    FIND_REDUCTIONS,
    FIND_NORMS,
    FOLD_AFFINE,
    // An offset can enter a layer only while the layer does not pad.
    rules("fold-pads", pads::RULES, &["sink-transposes", "fold-affine"]),
    FOLD_AFFINE,
    rules("merge-layers", layer_pairs::RULES, &["fold-affine"]),
    CSE,
    Pass { stage: Stage::Lower, ..rules("group-norms", group_norms::RULES, &["find-norms"]) },
    Pass { stage: Stage::Lower, ..MOVE_RESHAPES },
    Pass { stage: Stage::Lower, ..SINK_TRANSPOSES },
    whole("narrow-weights", Stage::Lower, narrow_weights::run, &["matmul-to-dense"]),
    whole("narrow-indexes", Stage::Lower, narrow_indexes::run, &[]),
    // A pair that has become arithmetic no longer cancels.
    whole("expand-quant", Stage::Lower, expand_quant::run, &["cancel-quantize-pairs"]),
    // Expansion leaves the arithmetic that unpacks weights.
    whole("widen-constants", Stage::Lower, fold_constants::widen, &["expand-quant"]),
    whole("fold-scales", Stage::Lower, fold_scales::run, &["widen-constants"]),
    Pass { stage: Stage::Lower, ..rules("absorb-scales", affine::AFTER_A_LAYER, &["fold-scales"]) },
    // It rearranges weights, which must be constants by then.
    whole("legalize", Stage::Lower, legalize::run, &["widen-constants"]),
    // Recurrent layers have become loops, whose weights may have been compressed until now.
    whole("tidy-bodies", Stage::Lower, flow::tidy, &["legalize"]),
    whole("widen-constants", Stage::Lower, fold_constants::widen, &["legalize"]),
    whole("legalize", Stage::Lower, legalize::run, &["tidy-bodies"]),
    Pass { stage: Stage::Lower, ..rules("narrow-positions", narrow_positions::RULES, &[]) },
    Pass { stage: Stage::Lower, ..rules("attention-operands", attention_operands::RULES, &["narrow-positions"]) },
    // Dynamic layers with one input quantize it once.
    Pass { stage: Stage::Lower, ..CSE },
    Pass { stage: Stage::Lower, ..rules("hoist-activations", hoist::RULES, &["legalize"]) },
    whole("hoist-transposes", Stage::Lower, hoist_transposes::run, &["hoist-activations"]),
    whole("sink-into-loops", Stage::Lower, sink_into_loops::run, &["legalize"]),
    whole("final-dce", Stage::Lower, |graph, _| graph.prune(), &["widen-constants"]),
];

/// An expansion may start by undoing a transpose or a reshape. These rules remove such a pair.
pub(crate) const SEAMS: &[Rule] = &[algebra::idle, transposes::merge, reshapes::merge];

fn is_elementwise(op: &Op) -> bool {
    op.info().axes == Axes::Elementwise
}

/// Whether each element of the result comes from that of the first input. The others may be tables.
fn is_pointwise(op: &Op) -> bool {
    is_elementwise(op) || matches!(op, Op::Rescale { .. } | Op::Table)
}

#[cfg(test)]
mod tests {
    use super::PASSES;

    #[test]
    fn passes_follow_what_they_need() {
        for (position, pass) in PASSES.iter().enumerate() {
            let is_earlier = |name: &&str| PASSES[..position].iter().any(|earlier| earlier.name == *name);
            assert!(pass.after.iter().all(is_earlier), "{}", pass.name);
        }
    }
}
