//! A report as one page that needs no other file.

use html_escape::encode_quoted_attribute as escape;

use super::markup::{Names, bar, figure, sortable, table};
use super::{Report, layers};
use crate::compare::{self, GOOD_SQNR_DB, POOR_SQNR_DB};
use crate::{Profile, SourceReport, text};

pub(crate) const STYLE: &str = include_str!("report.css");

pub(super) fn html(report: &Report) -> String {
    let notes = |class: &str, notes: &[String]| -> String {
        notes.iter().map(|note| format!("<p class=\"{class}\">{}</p>\n", escape(note))).collect()
    };
    format!(
        include_str!("report.html"),
        style = STYLE,
        script = include_str!("report.js"),
        name = escape(&report.name),
        verdict = verdict(report),
        notes = notes("sizes", report.openness().as_slice()) + &notes("warning", &report.warnings),
        worst = layers::worst(&report.layers),
        remedies = layers::remedies(&report.advice, report.mending_recipe.as_deref()),
        costs = table(&report.costs()),
        alternative = notes("alternative", report.alternative_costs().as_slice()),
        outputs = table(&compare::outputs_table(&report.outputs)),
        method = escape(&report.method()),
        layers = layers::all(&report.layers),
        profile =
            report.profile.as_ref().map(profile).or(report.c_source.as_ref().map(layer_costs)).unwrap_or_default(),
    )
}

fn verdict(report: &Report) -> String {
    let Some(worst) = report.outputs.iter().min_by(|a, b| a.sqnr_db.total_cmp(&b.sqnr_db)) else {
        return String::new();
    };
    let (class, headline) = match worst.sqnr_db {
        ratio if ratio < POOR_SQNR_DB => ("poor", "Far from the source model"),
        ratio if ratio < GOOD_SQNR_DB => ("fair", "A visible loss: check it on labelled samples"),
        _ => ("good", "Close to the source model"),
    };
    let agreement = worst.top1_agreement.map(|share| format!(", top-1 agreement {}", text::percent(share)));
    let accuracy = report.accuracy.as_ref().map(|accuracy| {
        format!(" Accuracy goes from {} to {}.", text::percent(accuracy.before), text::percent(accuracy.after))
    });
    format!(
        "<div class=\"verdict {class}\"><strong>{headline}</strong>Worst output: {}{}.{}</div>\n",
        text::decibels(worst.sqnr_db),
        agreement.unwrap_or_default(),
        accuracy.unwrap_or_default(),
    )
}

fn profile(profile: &Profile) -> String {
    let steps = &profile.steps;
    let (total, names) = (steps.iter().map(|step| step.time_us).sum::<f64>(), steps.iter().map(|step| &*step.layer));
    let (names, share) = (Names::new(names.collect()), |at: usize| steps[at].time_us / total.max(f64::MIN_POSITIVE));
    let mut slowest_first: Vec<usize> = (0..steps.len()).collect();
    slowest_first.sort_by(|&a, &b| share(b).total_cmp(&share(a)));
    let percent = |share: Option<f64>| figure(share.unwrap_or(0.0), &share.map(text::percent).unwrap_or_default());
    let row = |&at: &usize| {
        let step = &steps[at];
        let cells = [
            figure(at as f64, &at.to_string()),
            format!("<td>{}</td><td><small>{}</small></td>", names.html(at), escape(&step.kernel)),
            figure(step.time_us, &text::time(step.time_us)),
            bar(share(at), share(slowest_first[0])),
            percent(step.share_of_limit()),
            format!("<td>{}</td>", step.limit.map(|limit| limit.by.to_string()).unwrap_or_default()),
            percent(step.share_of_peak),
        ];
        format!("<tr>{}</tr>\n", cells.concat())
    };
    let rows: Vec<String> = slowest_first.iter().map(row).collect();
    let headings = ["#", "layer", "kernel", "time", "of run", "of limit", "limited by", "of peak"];
    format!(
        "<h2>Where the time goes</h2>\n<p class=\"lines\">{}</p>\n{}",
        escape(&profile.summary()),
        sortable("profile", "><<><><>", &headings, &rows)
    )
}

fn layer_costs(source: &SourceReport) -> String {
    let layers = &source.layer_costs;
    let names = Names::new(layers.iter().map(|layer| &*layer.name).collect());
    let total = source.footprint.estimated_instructions.unwrap_or(0).max(1) as f64;
    let share = |at: usize| layers[at].estimated_instructions as f64 / total;
    let mut costliest_first: Vec<usize> = (0..layers.len()).collect();
    costliest_first.sort_by(|&a, &b| share(b).total_cmp(&share(a)));
    let count = |count: u64| figure(count as f64, &text::count(count));
    let row = |&at: &usize| {
        let cells = [
            count(at as u64),
            format!("<td>{}</td>", names.html(at)),
            count(layers[at].estimated_instructions),
            bar(share(at), share(costliest_first[0])),
            count(layers[at].flash_bytes),
            count(layers[at].ram_bytes),
        ];
        format!("<tr>{}</tr>\n", cells.concat())
    };
    let rows: Vec<String> = costliest_first.iter().map(row).collect();
    let headings = ["#", "layer", "instructions", "of run", "flash", "RAM in use"];
    format!(
        "<h2>What each layer takes</h2>\n<p>Instructions are estimated. Sizes are bytes. The RAM in use while a layer runs \
         includes what other layers hold meanwhile.</p>\n{}",
        sortable("costs", "><><>>", &headings, &rows)
    )
}
