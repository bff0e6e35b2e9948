//! Weights that cannot make `vpmaddubsw` saturate.
//!
//! On AVX2 that instruction is the quickest way to multiply bytes, but it adds each two products in 16 bits. With inputs
//! up to 255, that is safe if the two weights sum to 128 at most in size. Kernels add two such sums before they widen
//! them if the magnitudes of the four weights sum to 255 at most. Those are places 0, 1, 4, 5 and 2, 3, 6, 7 of an octet.
//!
//! Large weights seldom stand side by side, so this costs about half a bit, where 7-bit weights cost a whole one.

use planish_ir::{Graph, Node};

use crate::weights::Filters;
use crate::{Context, Decision, Result, sizes};

const MAX_PAIR_SUM: f32 = 128.0;
const MAX_QUAD_SUM: f32 = 255.0;

/// For each node, whether it is a layer that is to get such weights.
pub fn layers(graph: &Graph, decisions: &[Decision], context: &mut Context) -> Result<Vec<bool>> {
    let Some(gains_time) = context.wants_light_pairs else { return Ok(vec![false; decisions.len()]) };
    let graph = &sizes::at_median_sizes(graph, context)?;
    let is_wanted = |(node, decision): (&Node, &Decision)| {
        matches!(decision, Decision::Int8 | Decision::Product)
            && Filters::of(graph, node).is_some()
            && gains_time(graph, node)
    };
    Ok(graph.nodes().iter().zip(decisions).map(is_wanted).collect())
}

/// The places whose products meet those of `at`: in its pair, and in the other pair of its quad.
fn partners(at: usize) -> [usize; 3] {
    [at ^ 1, at ^ 4, at ^ 5]
}

fn has_octets<T>(filter: &[T]) -> bool {
    filter.len().is_multiple_of(8)
}

/// The finest scale at which the nearest steps of a filter keep both limits.
pub fn least_scale(filter: &[f32]) -> f32 {
    // Rounding adds up to half a step for each weight.
    let for_pairs = filter.chunks(2).map(|pair| pair.iter().sum::<f32>().abs() / (MAX_PAIR_SUM - 1.0));
    let quad_sum = |at: usize| filter[at].abs() + partners(at).map(|other| filter[other].abs()).iter().sum::<f32>();
    let quads = (0..filter.len()).filter(|at| has_octets(filter) && matches!(at % 8, 0 | 2));
    for_pairs.chain(quads.map(|at| quad_sum(at) / (MAX_QUAD_SUM - 2.0))).fold(0.0, f32::max)
}

/// The least and the greatest step that the weight `at` may take. Those that are not rounded yet are still 0.
pub fn room(filter: &[i8], at: usize) -> (f32, f32) {
    let steps = partners(at).map(|other| filter.get(other).map_or(0.0, |&step| f32::from(step)));
    let left =
        if has_octets(filter) { MAX_QUAD_SUM - steps.iter().map(|step| step.abs()).sum::<f32>() } else { f32::MAX };
    ((-MAX_PAIR_SUM - steps[0]).max(-left), (MAX_PAIR_SUM - steps[0]).min(left))
}
