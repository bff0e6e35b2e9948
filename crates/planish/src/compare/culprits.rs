//! The few layers that cause most of a model's error, and why each does.

use planish_quant::{Precision, Recipe};

use super::{Cause, Layer};
use crate::text;

const MOST_CULPRITS: usize = 6;
/// More are named only until they explain this share of the error, and none with less than `LEAST_SHARE`.
const ENOUGH_SHARE: f64 = 0.8;
const LEAST_SHARE: f64 = 0.03;
/// Ten layers with a better effect than this still leave a good output.
const WORTH_MENDING_DB: f64 = super::GOOD_SQNR_DB + 10.0;
/// A better effect than this is the rounding of floats.
const HARMLESS_DB: f64 = 80.0;

/// The positions of all layers, from the worst effect to the least.
pub(crate) fn by_effect(layers: &[Layer]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..layers.len()).collect();
    order.sort_by(|&a, &b| layers[a].effect_sqnr_db.total_cmp(&layers[b].effect_sqnr_db));
    order
}

/// Positions of layers, the worst first.
pub(crate) fn culprits(layers: &[Layer]) -> Vec<usize> {
    let (mut found, mut explained) = (vec![], 0.0);
    for at in by_effect(layers).into_iter().take(MOST_CULPRITS) {
        let layer = &layers[at];
        let adds_little = !found.is_empty() && (explained >= ENOUGH_SHARE || layer.share < LEAST_SHARE);
        if adds_little || layer.effect_sqnr_db > HARMLESS_DB {
            break;
        }
        found.push(at);
        explained += layer.share;
    }
    found
}

/// How much the culprits account for.
pub(crate) fn summary(layers: &[Layer]) -> Option<String> {
    let found = culprits(layers);
    let share: f64 = found.iter().map(|&at| layers[at].share).sum();
    let subject = match found.len() {
        0 => return None,
        1 => format!("One of {} layers causes", layers.len()),
        count => format!("{count} of {} layers cause", layers.len()),
    };
    Some(match share {
        0.99.. => format!("{subject} nearly all of the error."),
        0.5.. => {
            let gain = -10.0 * (1.0 - share).log10();
            format!(
                "{subject} {:.0}% of the error; without it the SQNR could be up to {gain:.0} dB higher.",
                1e2 * share
            )
        }
        _ => format!("{subject} {:.0}% of the error; the rest is spread thinly.", 1e2 * share),
    })
}

/// The text of a recipe file that spares the culprits, and is otherwise int8. There is none if that would leave no layer.
pub(super) fn sparing_recipe(layers: &[Layer]) -> Option<String> {
    let found = culprits(layers);
    let mut names: Vec<&str> = vec![];
    for name in found.iter().flat_map(|&at| &layers[at].nodes) {
        if !names.contains(&name.as_str()) {
            names.push(name);
        }
    }
    let mut recipe = Recipe::uniform(Precision::Int8);
    names.iter().for_each(|name| recipe.set(name, Precision::Float));
    let has_weights = |layer: &&Layer| matches!(&*layer.op, "conv" | "conv_transpose" | "dense" | "matmul");
    let leaves_a_layer = layers.iter().filter(has_weights).any(|layer| !names.contains(&&*layer.name));
    (!names.is_empty() && leaves_a_layer).then(|| recipe.to_toml())
}

impl Layer {
    /// Its op, and its activation if that is more than a clamp.
    pub(crate) fn ops(&self) -> String {
        self.activation.as_ref().map_or_else(|| self.op.clone(), |activation| format!("{} + {activation}", self.op))
    }

    /// Its cause in a word or two.
    pub(crate) fn cause_in_short(&self) -> &'static str {
        match self.cause {
            Cause::Clipping => "clipping",
            Cause::Rounding => "coarse steps",
            Cause::Inside if self.rounds_input => "input, weights",
            Cause::Inside => "inside",
        }
    }

    /// Its cause, and what would mend it if it does harm.
    pub(crate) fn explanation(&self) -> String {
        /// Of int8's 256. Channels of like size span over half.
        const FEW_STEPS: u32 = 64;
        let [least, greatest] = self.range.unwrap_or_default().map(text::number);
        let range = format!("range, {least} to {greatest},");
        let (cause, remedy) = match (self.cause, self.typical_steps) {
            (Cause::Clipping, _) if self.clipped == 0.0 => (
                format!("Its {range} holds the source's values, but the errors of earlier layers push some past it."),
                "Mend those first.",
            ),
            (Cause::Clipping, _) => (
                format!("Values outside its {range} are cut off."),
                "Calibrate on more samples that are like these, or keep it and its readers in float.",
            ),
            (Cause::Rounding, Some(steps @ ..FEW_STEPS)) => (
                format!("Its largest values set the {range} so a typical channel spans only {steps} steps."),
                "It needs a scale for each channel, or more bits here and in its readers.",
            ),
            (Cause::Rounding, _) => (
                format!("The error is that of rounding its result to the steps of its range, {least} to {greatest}."),
                "It needs more bits, here and in its readers.",
            ),
            (Cause::Inside, _) if self.rounds_input => {
                ("The error comes from rounding its input and its weights.".to_owned(), "Keep it in float.")
            }
            (Cause::Inside, _) => {
                let earlier = if self.activation.is_some() { ", or from rounding before the activation" } else { "" };
                (format!("The error comes from its weights or its arithmetic{earlier}."), "Keep it in float.")
            }
        };
        if self.effect_sqnr_db < WORTH_MENDING_DB { format!("{cause} {remedy}") } else { cause }
    }
}
