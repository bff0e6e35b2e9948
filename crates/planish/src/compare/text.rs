//! A comparison in words and tables.

use std::fmt;

use super::{Comparison, Layer};
use crate::Fidelity;
use crate::text::{self, Table};

/// How many layers are printed for their effect, and how many for their own error.
const WORST: usize = 3;
/// JSON and the page have the whole name.
pub(super) const NAME_LENGTH: usize = 60;

pub(crate) fn outputs_table(outputs: &[Fidelity]) -> Table {
    let mut table = Table::new("<>>>", &["output", "SQNR", "top-1 agreement", "divergence"]);
    for output in outputs {
        let agreement = output.top1_agreement.map(text::percent).unwrap_or_default();
        let divergence = output.divergence.map(|nats| format!("{nats:.4} nats")).unwrap_or_default();
        table.push([output.output.clone(), text::decibels(output.sqnr_db), agreement, divergence]);
    }
    table.without_empty_columns()
}

pub(super) fn ranked(layers: &[Layer], figure: fn(&Layer) -> f64) -> Vec<usize> {
    let mut order: Vec<usize> = (0..layers.len()).collect();
    order.sort_by(|&a, &b| figure(&layers[a]).total_cmp(&figure(&layers[b])));
    order
}

/// The layers with the worst effect and those with the worst own error, then the advice.
pub(crate) fn findings(layers: &[Layer], advice: &[String]) -> String {
    let by_effect = ranked(layers, |layer| layer.effect_sqnr_db);
    let mut by_own = ranked(layers, |layer| layer.own_sqnr_db);
    by_own.truncate(WORST);
    let mut table = Table::new(">>><<", &["effect on output", "own SQNR", "clipped", "op", "worst layers"]);
    for (_, &at) in by_effect.iter().enumerate().filter(|(rank, at)| *rank < WORST || by_own.contains(at)) {
        let layer = &layers[at];
        let (effect, own) = (text::decibels(layer.effect_sqnr_db), text::decibels(layer.own_sqnr_db));
        table.push([
            effect,
            own,
            text::percent(layer.clipped),
            layer.op.clone(),
            text::shortened(&layer.name, NAME_LENGTH),
        ]);
    }
    let table = (!layers.is_empty()).then(|| format!("{table}\n"));
    table.into_iter().chain(advice.iter().map(|advice| format!("advice: {advice}\n"))).collect()
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", outputs_table(&self.outputs))?;
        if let Some(accuracy) = &self.accuracy {
            writeln!(f, "{accuracy}\n")?;
        }
        writeln!(f, "{}Outputs compared on {} samples.", findings(&self.layers, &self.advice), self.samples)
    }
}
