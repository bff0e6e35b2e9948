//! A comparison in words and tables.

use std::fmt;

use super::{Comparison, Layer, culprits};
use crate::text::{self, Table};
use crate::{Fidelity, names};

/// JSON and the page have the whole name.
const NAME_LENGTH: usize = 56;

pub(crate) fn outputs_table(outputs: &[Fidelity]) -> Table {
    let mut table = Table::new("<>>>", &["output", "SQNR", "top-1 agreement", "divergence"]);
    for output in outputs {
        let agreement = output.top1_agreement.map(text::percent).unwrap_or_default();
        let divergence = output.divergence.map(|nats| format!("{nats:.4} nats")).unwrap_or_default();
        table.push([output.output.clone(), text::decibels(output.sqnr_db), agreement, divergence]);
    }
    table.without_empty_columns()
}

pub(super) fn short_names(layers: &[Layer]) -> Vec<String> {
    names::shortened_together(&layers.iter().map(|layer| &*layer.name).collect::<Vec<_>>(), NAME_LENGTH)
}

/// The layers that cause most of the error, then the advice.
pub(crate) fn findings(layers: &[Layer], advice: &[String]) -> String {
    let names = short_names(layers);
    let mut table = Table::new(">>><<<", &["share", "effect on output", "own SQNR", "cause", "op", "worst layers"]);
    for at in culprits::culprits(layers) {
        let layer = &layers[at];
        let [effect, own] = [layer.effect_sqnr_db, layer.own_sqnr_db].map(text::decibels);
        table.push([
            text::percent(layer.share),
            effect,
            own,
            layer.cause_in_short().into(),
            layer.ops(),
            names[at].clone(),
        ]);
    }
    let table = culprits::summary(layers).map(|summary| format!("{table}{summary}\n\n"));
    table.into_iter().chain(advice.iter().map(|advice| format!("advice: {advice}\n"))).collect()
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", outputs_table(&self.outputs))?;
        if let Some(accuracy) = &self.accuracy {
            writeln!(f, "{accuracy}\n")?;
        }
        write!(f, "{}", findings(&self.layers, &self.advice))?;
        if let Some(recipe) = &self.mending_recipe {
            writeln!(f, "advice: saved as mend.toml for --recipe, this keeps the worst layers in float:\n\n{recipe}")?;
        }
        writeln!(f, "Outputs compared on {} samples.", self.samples)
    }
}
