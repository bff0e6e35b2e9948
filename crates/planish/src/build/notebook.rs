//! A comparison as a piece of HTML for a notebook.

use html_escape::encode_quoted_attribute as escape;

use super::{layers as layer_parts, markup};
use crate::{Comparison, compare};

/// It is a frame, so that its style and the notebook's leave each other alone.
pub fn comparison_html(comparison: &Comparison) -> String {
    let Comparison { outputs, samples, accuracy, layers, advice, mending_recipe } = comparison;
    let page = format!(
        "<!doctype html><meta charset=\"utf-8\"><style>{}body {{ margin-top: 0; }}</style><table>{}</table>\
         <p>Outputs compared on {samples} samples.</p>{}{}{}{}<script>{}</script>",
        include_str!("report.css"),
        markup::table(&compare::outputs_table(outputs)),
        accuracy.iter().map(|accuracy| format!("<p>{}</p>", escape(&accuracy.to_string()))).collect::<String>(),
        layer_parts::worst(layers),
        layer_parts::remedies(advice, mending_recipe.as_deref()),
        layer_parts::all(layers),
        include_str!("report.js"),
    );
    let height = if layers.is_empty() { 14 } else { 44 };
    format!(
        "<iframe title=\"planish comparison\" sandbox=\"allow-scripts\" \
         style=\"width:100%;height:{height}em;border:0\" srcdoc=\"{}\"></iframe>",
        escape(&page)
    )
}
