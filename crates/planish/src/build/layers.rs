//! The parts of a page that are about layers: the few that matter, the error along the model, and a table of all.

use html_escape::encode_quoted_attribute as escape;

use super::charts;
use super::markup::{Names, bar, figure, sortable};
use crate::compare::culprits;
use crate::{Layer, text};

fn names(layers: &[Layer]) -> Names<'_> {
    Names::new(layers.iter().map(|layer| &*layer.name).collect())
}

/// The layers that cause most of the error, each with its cause.
pub(super) fn worst(layers: &[Layer]) -> String {
    let Some(summary) = culprits::summary(layers) else { return String::new() };
    let names = names(layers);
    let item = |at: usize| {
        let layer = &layers[at];
        format!(
            "<li><strong>{:.0}%</strong><div><a href=\"#layer-{at}\">{}</a> <small>{}</small><br>{}</div><div>{}</div></li>\n",
            100.0 * layer.share,
            names.html(at),
            escape(&layer.ops()),
            escape(&layer.explanation()),
            charts::histogram(layer),
        )
    };
    let items: String = culprits::culprits(layers).into_iter().map(item).collect();
    format!("<h2>Where the error comes from</h2>\n<p>{summary}</p>\n<ol class=\"culprits\">\n{items}</ol>\n")
}

pub(super) fn remedies(advice: &[String], recipe: Option<&str>) -> String {
    let recipe = recipe.map(|recipe| {
        let how = "This recipe keeps the worst layers in float. Save it as <code>mend.toml</code>, and add \
                   <code>--recipe mend.toml</code>.";
        format!("<details class=\"advice\"><summary>{how}</summary><pre>{}</pre></details>\n", escape(recipe))
    });
    let all: String =
        advice.iter().map(|advice| format!("<p class=\"advice\">{}</p>\n", escape(advice))).chain(recipe).collect();
    if all.is_empty() { all } else { format!("<h2>What would help</h2>\n{all}") }
}

/// The chart, and the table with the worst first.
pub(super) fn all(layers: &[Layer]) -> String {
    if layers.is_empty() {
        return String::new();
    }
    let (names, ratio) = (names(layers), |ratio| figure(ratio, &text::decibels(ratio)));
    let largest = layers.iter().map(|layer| layer.share).fold(0.0, f64::max);
    let row = |at: usize| {
        let layer = &layers[at];
        let rescaled = if layer.rescaled { " <small>equalised</small>" } else { "" };
        let cells = [
            figure(at as f64, &at.to_string()),
            format!("<td>{}</td><td>{}{rescaled}</td>", names.html(at), escape(&layer.ops())),
            ratio(layer.sqnr_db),
            ratio(layer.own_sqnr_db),
            ratio(layer.effect_sqnr_db),
            bar(layer.share, largest),
            figure(layer.clipped, &format!("{:.2}%", 100.0 * layer.clipped)),
        ];
        format!("<tr id=\"layer-{at}\">{}<td>{}</td></tr>\n", cells.concat(), charts::histogram(layer))
    };
    let rows: Vec<String> = culprits::by_effect(layers).into_iter().map(row).collect();
    let headings = ["#", "layer", "op", "so far", "own", "effect", "share", "clipped", "values and range"];
    format!(
        include_str!("layers.html"),
        chart = charts::along_the_model(layers),
        table = sortable("layers", "><<>>><><", &headings, &rows)
    )
}
