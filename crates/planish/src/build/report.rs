//! What a build measured, as data and as text.

use std::fmt;
use std::path::PathBuf;

use serde::Serialize;

use crate::text::{self, Table};
use crate::{Accuracy, Alternative, Fidelity, Layer, OpenSize, Profile, SizeSource, SourceReport, compare, names};

/// The terminal shows the costs of this many layers, and this much of each name.
const SHOWN_LAYERS: usize = 16;
const NAME_LENGTH: usize = 72;

/// What [`Model::build`](crate::Model::build) wrote and measured. It prints as `planish build` does.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The prefix of the library's functions.
    pub name: String,
    /// The recipe, unless the model was compiled as it is.
    pub recipe: Option<String>,
    /// The instruction set of the library, and of both latencies.
    pub cpu: String,
    /// The sizes that the library leaves open. With any, it has `run_shaped` in the place of `run`.
    pub sizes: Vec<OpenSize>,
    /// The shapes of the inputs that both latencies are for.
    pub timed_shapes: Vec<Vec<usize>>,
    /// The source model, compiled by planish.
    pub before: Figures,
    /// The files that were written.
    pub after: Figures,
    /// Present if the other choice of `--optimize` gives a library of another size.
    pub alternative: Option<Alternative>,
    /// The written library against the source model.
    pub outputs: Vec<Fidelity>,
    /// Present if the samples had labels.
    pub accuracy: Option<Accuracy>,
    /// As in [`Comparison`](crate::Comparison).
    pub layers: Vec<Layer>,
    /// What might help.
    pub advice: Vec<String>,
    /// As in [`Comparison`](crate::Comparison).
    pub mending_recipe: Option<String>,
    /// Where the written model's time goes.
    pub profile: Option<Profile>,
    /// Only for C source. In JSON its fields stand beside the others.
    #[serde(flatten)]
    pub c_source: Option<SourceReport>,
    /// How many samples `outputs` was measured on.
    pub samples: usize,
    /// Which samples those were.
    pub sample_source: SampleSource,
    /// What deserves a look. The observer has heard the same.
    pub warnings: Vec<String>,
    /// Everything that was written.
    #[serde(serialize_with = "crate::staging::paths_as_text")]
    pub files: Vec<PathBuf>,
}

/// What a model costs.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Figures {
    /// The size of the model's file.
    pub model_bytes: u64,
    /// The size of its shared library, of what one host downloads of its WebAssembly, or of the constants in its C.
    pub library_bytes: u64,
    /// The memory that the library works in.
    pub workspace_bytes: u64,
    /// The time of one run on one thread, in microseconds. C source is not timed, and has NaN.
    pub latency_us: f64,
    /// Only for C source. As in [`Footprint`](crate::Footprint).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimated_instructions: Option<u64>,
}

/// What a build's outputs were compared on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum SampleSource {
    /// Samples given for that purpose.
    Inputs,
    /// The samples that the quantizer saw.
    Calibration,
    /// Seeded noise, for want of samples.
    Random,
}

impl Report {
    pub(super) fn costs(&self) -> Table {
        let after = self.recipe.as_deref().unwrap_or("built");
        let mut table = Table::new("<>><", &["", "source", after, ""]);
        let mut row = |label: &str, figure: fn(&Figures) -> f64, show: fn(f64) -> String, words| {
            let (before, after) = (figure(&self.before), figure(&self.after));
            let change = text::change(before, after, words).unwrap_or_default();
            table.push([label.to_owned(), show(before), show(after), change]);
        };
        let (bytes, size) = (|bytes| text::bytes(bytes as u64), text::SIZE_WORDS);
        row("model", |figures| figures.model_bytes as f64, bytes, size);
        if self.c_source.is_some() {
            let count = |count| text::count(count as u64);
            row("flash, in bytes", |figures| figures.library_bytes as f64, count, size);
            row("RAM, in bytes", |figures| figures.workspace_bytes as f64, count, size);
            let instructions = |figures: &Figures| figures.estimated_instructions.unwrap_or(0) as f64;
            row("instructions, estimated", instructions, count, ["fewer", "more"]);
            return table;
        }
        row("library", |figures| figures.library_bytes as f64, bytes, size);
        let (workspace, latency) = match self.sizes.is_empty() {
            true => ("workspace", "latency"),
            false => ("workspace, at most", "latency, first sample"),
        };
        row(workspace, |figures| figures.workspace_bytes as f64, bytes, size);
        row(latency, |figures| figures.latency_us, text::time, text::TIME_WORDS);
        table
    }

    /// The layers of C source that take the most instructions, in the order in which they run.
    fn costliest_layers(&self) -> Option<String> {
        let layers = &self.c_source.as_ref()?.layer_costs;
        let mut shown: Vec<usize> = (0..layers.len()).collect();
        shown.sort_by_key(|&at| std::cmp::Reverse(layers[at].estimated_instructions));
        shown.truncate(SHOWN_LAYERS);
        shown.sort_unstable();
        let names: Vec<&str> = layers.iter().map(|layer| &*layer.name).collect();
        let names = names::shortened_together(&names, NAME_LENGTH);
        let mut table = Table::new(">>><", &["instructions", "flash", "RAM in use", "layer"]);
        for &at in &shown {
            let layer = &layers[at];
            let [instructions, flash, ram] =
                [layer.estimated_instructions, layer.flash_bytes, layer.ram_bytes].map(text::count);
            table.push([instructions, flash, ram, names[at].clone()]);
        }
        let left_out = layers.len() - shown.len();
        let rest = if left_out == 0 {
            String::new()
        } else {
            format!("report.html has {left_out} more, which take fewer instructions.\n")
        };
        Some(format!("{table}{rest}"))
    }

    pub(super) fn alternative_costs(&self) -> Option<String> {
        self.alternative.as_ref().map(|alternative| alternative.against(&self.after))
    }

    /// What a caller must know of a library with open sizes.
    pub(super) fn openness(&self) -> Option<String> {
        let describe = |size: &OpenSize| match size.source {
            SizeSource::Input => size.to_string(),
            SizeSource::State => format!("{size} (state)"),
            SizeSource::Data => format!("{size} (from data)"),
        };
        let sizes: Vec<String> = self.sizes.iter().map(describe).collect();
        let shapes: Vec<String> = self.timed_shapes.iter().map(|shape| format!("{shape:?}").replace(' ', "")).collect();
        let (ranges, shapes) = (sizes.join(", "), shapes.join(", "));
        let taker = if self.cpu.starts_with("wasm") { "it".into() } else { format!("{}_run_shaped", self.name) };
        (!sizes.is_empty())
            .then(|| format!("The library is open: {taker} takes {ranges}. The first sample is {shapes}."))
    }

    pub(super) fn method(&self) -> String {
        let samples = match self.sample_source {
            SampleSource::Inputs => "samples",
            SampleSource::Calibration => "calibration samples",
            SampleSource::Random => "random samples",
        };
        let (compared, cpu) = (format!("Outputs compared on {} {samples}", self.samples), &self.cpu);
        let Some(source) = &self.c_source else {
            return format!("{compared}. Both latencies are planish's, on {cpu}.");
        };
        let checked = match source.checked_samples {
            0 => "The C itself was not run".into(),
            count => format!("The C gave the same results on {count} of them"),
        };
        format!(
            "{compared}, as this machine's code. {checked}.\n\
             Instructions are for {cpu}. Code comes on top of flash; inputs, outputs and the stack on top of RAM."
        )
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (outputs, findings) =
            (compare::outputs_table(&self.outputs), compare::findings(&self.layers, &self.advice));
        let accuracy = self.accuracy.as_ref().map(|accuracy| format!("{accuracy}\n\n")).unwrap_or_default();
        let recipe = "advice: report.html has a recipe that keeps the worst layers in float\n";
        let recipe = if self.mending_recipe.is_some() { recipe } else { "" };
        writeln!(f, "{}", self.costs())?;
        self.costliest_layers().iter().try_for_each(|table| writeln!(f, "{table}"))?;
        self.alternative_costs().iter().try_for_each(|line| writeln!(f, "{line}\n"))?;
        writeln!(f, "{outputs}\n{accuracy}{findings}{recipe}{}", self.method())?;
        self.openness().iter().try_for_each(|line| writeln!(f, "{line}"))?;
        self.files.iter().try_for_each(|file| writeln!(f, "wrote {}", file.display()))
    }
}
