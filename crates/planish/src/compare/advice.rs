//! What would bring a poor model nearer to its source.

use planish_ir::{DType, Graph};

use super::culprits::{by_effect, sparing_recipe};
use super::text::short_names;
use super::{Comparison, GOOD_SQNR_DB, Layer};
use crate::{Effort, Fidelity, text};

/// Narrowing a range on purpose clips less than this.
const MUCH_CLIPPED: f64 = 0.02;
/// Values in so few of a range's 32 bins leave three bits unused.
const FEW_BINS: usize = 4;

fn are_good(outputs: &[Fidelity]) -> bool {
    outputs.iter().all(|output| output.sqnr_db >= GOOD_SQNR_DB)
}

/// `other` is the model that was held against its source.
pub(super) fn advice(outputs: &[Fidelity], layers: &[Layer], other: &Graph) -> Vec<String> {
    if are_good(outputs) {
        return vec![];
    }
    let (worst, names) = (by_effect(layers), short_names(layers));
    // The cause comes first in the model: what follows a bad range inherits it.
    let suspects = layers.iter().enumerate().filter(|(at, layer)| layer.op == "input" || worst[..1].contains(at));
    let diagnose = |(at, layer): (usize, &Layer)| {
        let ([least, greatest], name) = (layer.range?.map(text::number), &names[at]);
        let used = layer.histogram.iter().skip_while(|&&count| count == 0).copied().collect::<Vec<_>>();
        let span = used.iter().rposition(|&count| count > 0).map_or(0, |last| last + 1);
        if layer.clipped > MUCH_CLIPPED {
            let share = text::percent(layer.clipped);
            Some(format!(
                "{share} of {name:?} lies outside its range, {least} to {greatest}; \
                 give --calibration samples that are like these"
            ))
        } else {
            (span <= FEW_BINS).then(|| {
                format!(
                    "{name:?} uses little of its range, {least} to {greatest}; \
                     look for outliers or a wrong scale in the --calibration samples"
                )
            })
        }
    };
    suspects.filter_map(diagnose).chain(wider_recipe(other)).collect()
}

pub(super) fn mending_recipe(outputs: &[Fidelity], layers: &[Layer], other: &Graph) -> Option<String> {
    sparing_recipe(layers).filter(|_| !are_good(outputs) && has_8_bit_activations(other))
}

fn has_8_bit_activations(model: &Graph) -> bool {
    model.nested_nodes().any(|(graph, node)| {
        let result = graph.ty(node.result());
        result.is_quantized() && result.dtype.is_8_bit()
    })
}

/// Nothing for a float model, whose error no recipe has caused.
fn wider_recipe(model: &Graph) -> Option<String> {
    let is_quantized = model.nested_nodes().any(|(graph, node)| {
        let is_narrow_constant = |&input: &_| graph.constant(input).is_some() && graph.ty(input).dtype == DType::I8;
        graph.ty(node.result()).is_quantized() || node.inputs.iter().any(is_narrow_constant)
    });
    let all_layers = if has_8_bit_activations(model) { ", and --recipe int16x8 to all activations" } else { "" };
    is_quantized
        .then(|| format!("--recipe auto --min-sqnr 25 gives more bits to the layers that need them{all_layers}"))
}

impl Comparison {
    /// Adds what only the maker of the model can know.
    pub(crate) fn made_with(mut self, effort: &Effort) -> Self {
        if *effort == Effort::Fast && !are_good(&self.outputs) {
            self.advice.insert(0, "--effort full is more accurate, and the model runs as fast".to_owned());
        }
        self
    }
}
