//! What the default recipe does about a model that int8 ruins: it leaves the fewest layers in float that will do.

use std::collections::HashSet;

use planish_ir::{Graph, Node, QuantRule};
use planish_quant::Precision;

use super::floor::names;
use crate::text;

/// A cost model for the search in which each float layer counts 1. Of as many layers, the smaller ones are cheaper.
pub(super) struct FloatLayers {
    pub total_macs: u64,
}

impl planish_quant::Costs for FloatLayers {
    fn node(&self, graph: &Graph, node: &Node, precision: Precision) -> f64 {
        match graph.macs(node) {
            _ if precision.is_integer() => 0.0,
            0 => 0.01,
            macs => 1.0 + 0.5 * macs as f64 / self.total_macs.max(1) as f64,
        }
    }

    fn conversion(&self, _: usize) -> f64 {
        0.001
    }
}

/// What is in float in `mended` and not in `plain`, and what that costs, in words. `None` if nothing is.
pub(super) fn describe(source: &Graph, plain: &Graph, mended: &Graph) -> Option<String> {
    let (was_rounded, stays_rounded) = (rounded_names(plain), rounded_names(mended));
    let is_widened = |node: &Node| was_rounded.contains(&*node.name) && !stays_rounded.contains(&*node.name);
    let widened: Vec<_> = source.nested_nodes().filter(|(_, node)| is_widened(node)).collect();
    let macs: u64 = widened.iter().map(|(graph, node)| graph.macs(node)).sum();
    let total: u64 = source.nested_nodes().map(|(graph, node)| graph.macs(node)).sum();
    // The ops between layers cost next to nothing, so they are named only if there is nothing else.
    let named = widened.iter().filter(|(graph, node)| macs == 0 || graph.macs(node) > 0);
    let which = if stays_rounded.is_empty() { "every layer".into() } else { names(named.map(|(_, node)| &*node.name)) };
    let share = text::percent(macs as f64 / total.max(1) as f64);
    let [before, after] = [plain, mended].map(|graph| text::bytes(graph.weight_bytes()));
    (!widened.is_empty()).then(|| {
        format!("planish keeps {which} in float: {share} of the multiplications, and {after} of weights in place of {before}")
    })
}

/// The names of the nodes that compute in integers.
fn rounded_names(graph: &Graph) -> HashSet<&str> {
    graph.nested_nodes().filter(|(graph, node)| is_rounded(graph, node)).map(|(_, node)| &*node.name).collect()
}

pub(super) fn is_rounded(graph: &Graph, node: &Node) -> bool {
    let gives_integers = graph.ty(node.result()).is_quantized() && node.op.info().quant != QuantRule::Boundary;
    gives_integers || graph.integer_product(node).is_some()
}
