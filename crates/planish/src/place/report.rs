//! What `place` found, as data and as text.

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;

use planish_ir::{Graph, Value};
use planish_place::{CPU, Placed};
use serde::Serialize;

use crate::text::{self, Table};

/// Source names can be very long.
const SHOWN_NAME: usize = 48;

/// What [`Model::place`](crate::Model::place) found. Every time is an estimate, in microseconds. It prints as
/// `planish place` does.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Placement {
    /// The stem of the files.
    pub name: String,
    /// The devices' names, the CPU's first.
    pub devices: Vec<String>,
    /// The CPU's instruction set.
    pub cpu: String,
    /// The time of one run.
    pub estimate_us: f64,
    /// The same on the CPU alone, with no rewrites.
    pub cpu_only_us: f64,
    /// In the order in which they run.
    pub parts: Vec<Part>,
    /// The operators of the rewritten model, part after part.
    pub ops: Vec<PlacedOp>,
    /// The tensors that move between devices.
    pub borders: Vec<Border>,
    /// The rewrites that were made.
    pub rewrites: Vec<AppliedRewrite>,
    /// What was written.
    #[serde(serialize_with = "crate::staging::paths_as_text")]
    pub files: Vec<PathBuf>,
}

/// Ops that one device runs in one go.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Part {
    /// The device's name.
    pub device: String,
    /// How many ops it has.
    pub ops: usize,
    /// Their time, without that of borders.
    pub time_us: f64,
}

/// One TFLite operator, with any activation that is fused into it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PlacedOp {
    /// Its name in the source model. Ops that came from one source op share it.
    pub name: String,
    /// TFLite's name for it, such as `CONV_2D`. A node that takes several operators has their names, joined by `+`.
    pub op: String,
    /// The name of the device that runs it.
    pub device: String,
    /// The names of the devices that could.
    pub runs_on: Vec<String>,
    /// A position in [`Placement::parts`].
    pub part: usize,
    /// Its time on its device.
    pub time_us: f64,
    /// Why it is on the CPU, if it is and there are accelerators.
    pub reason: Option<String>,
    /// The ops whose results it reads, each with the bytes of that result.
    #[serde(skip)]
    pub(super) sources: Vec<(usize, u64)>,
}

/// A tensor that one device writes and another reads.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Border {
    /// The name of the input, or of the op that writes it.
    pub tensor: String,
    /// The name of the device that it leaves.
    pub from: String,
    /// The name of the device that it comes to.
    pub to: String,
    /// Its size in the model's own type.
    pub bytes: u64,
    /// The time to move it, and to quantize or dequantize it for a device that computes in floats.
    pub time_us: f64,
}

/// An op that was given another form, for a device.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct AppliedRewrite {
    /// Which rewrite it was.
    pub rule: String,
    /// The op's name, which the new ops keep.
    pub name: String,
    /// Whether an integer result may be one step from what it was.
    pub rounds: bool,
}

pub(super) fn tensor_name(graph: &Graph, value: Value) -> String {
    let port = graph.inputs().iter().chain(graph.outputs()).find(|port| port.value == value);
    port.map(|port| port.name.clone()).or_else(|| Some(graph.producer(value)?.name.to_string())).unwrap_or_default()
}

impl Placement {
    pub(super) fn new(
        name: String,
        cpu: String,
        placed: &planish_place::Placement,
        parts: &[planish_place::Part],
        devices: &[planish_place::Device],
    ) -> Self {
        let (split, graph) = (&placed.split, &placed.split.graph);
        let devices: Vec<String> = devices.iter().map(|device| device.name.clone()).collect();
        let bytes = |value: Value| graph.ty(value).byte_size().unwrap_or(0) as u64;
        let (mut ops, mut writers) = (vec![], HashMap::new());
        for (part, placed) in
            parts.iter().enumerate().flat_map(|(at, part)| part.ops.iter().map(move |&op| (at, &split.ops[op])))
        {
            let able = devices.iter().zip(&placed.refusals).filter(|(_, refusal)| refusal.is_none());
            writers.extend(placed.op.outputs.iter().map(|&output| (output, ops.len())));
            ops.push(PlacedOp {
                name: placed.op.node(graph).name.to_string(),
                op: placed.op.names.join("+"),
                device: devices[placed.device].clone(),
                runs_on: able.map(|(device, _)| device.clone()).collect(),
                part,
                time_us: placed.time,
                reason: (placed.device == CPU && devices.len() > 1).then(|| reason(placed, &devices)),
                sources: placed
                    .op
                    .inputs
                    .iter()
                    .filter_map(|input| Some((*writers.get(input)?, bytes(*input))))
                    .collect(),
            });
        }
        let part = |part: &planish_place::Part| Part {
            device: devices[part.device].clone(),
            ops: part.ops.len(),
            time_us: part.ops.iter().map(|&op| split.ops[op].time).sum(),
        };
        let border = |border: &planish_place::Border| Border {
            tensor: tensor_name(graph, border.value),
            from: devices[border.from].clone(),
            to: devices[border.to].clone(),
            bytes: bytes(border.value),
            time_us: border.time,
        };
        let rewrite = |made: &planish_place::Applied| AppliedRewrite {
            rule: made.rule.into(),
            name: made.node.clone(),
            rounds: made.rounds,
        };
        Self {
            name,
            cpu,
            estimate_us: split.time(),
            cpu_only_us: placed.cpu_time,
            parts: parts.iter().map(part).collect(),
            ops,
            borders: split.borders.iter().map(border).collect(),
            rewrites: placed.rewrites.iter().map(rewrite).collect(),
            files: vec![],
            devices,
        }
    }

    pub(super) fn verdict(&self) -> String {
        let [estimate, alone] = [self.estimate_us, self.cpu_only_us].map(text::time);
        match self.devices.len() {
            1 => format!("estimate {estimate} on the CPU ({})", self.cpu),
            _ => format!("estimate {estimate}, against {alone} on the CPU alone ({})", self.cpu),
        }
    }

    /// Each with its title. Those that would be empty are left out.
    pub(super) fn tables(&self) -> Vec<(&'static str, Table)> {
        let mut parts = Table::new("><>>", &["part", "device", "ops", "time"]);
        for (at, part) in self.parts.iter().enumerate() {
            parts.push([at.to_string(), part.device.clone(), part.ops.to_string(), text::time(part.time_us)]);
        }
        let mut borders = Table::new("<<>><", &["from", "to", "bytes", "time", "tensor"]);
        for Border { tensor, from, to, bytes, time_us } in &self.borders {
            borders.push([from.clone(), to.clone(), text::count(*bytes), text::time(*time_us), shown(tensor)]);
        }
        let mut rewrites = Table::new("<<<", &["rewrite", "results", "op"]);
        for AppliedRewrite { rule, name, rounds } in &self.rewrites {
            rewrites.push([rule.clone(), if *rounds { "round anew" } else { "the same" }.into(), shown(name)]);
        }
        let mut alike: Vec<Vec<&PlacedOp>> = vec![];
        for op in self.ops.iter().filter(|op| op.reason.is_some()) {
            match alike.iter_mut().find(|group| (&group[0].op, &group[0].reason) == (&op.op, &op.reason)) {
                Some(group) => group.push(op),
                None => alike.push(vec![op]),
            }
        }
        let mut left = Table::new("<>><<", &["on the CPU", "ops", "time", "first", "why"]);
        for group in alike {
            let (first, time) = (group[0], text::time(group.iter().map(|op| op.time_us).sum()));
            left.push([
                first.op.clone(),
                group.len().to_string(),
                time,
                shown(&first.name),
                first.reason.clone().unwrap_or_default(),
            ]);
        }
        let tables = [("Parts", parts), ("Borders", borders), ("Rewrites", rewrites), ("Left on the CPU", left)];
        tables.into_iter().filter(|(_, table)| table.rows.len() > 1).collect()
    }
}

fn reason(placed: &Placed, devices: &[String]) -> String {
    let each = devices.iter().zip(&placed.refusals).skip(CPU + 1).map(|(device, refusal)| {
        format!("{device}: {}", refusal.as_deref().unwrap_or("it would take longer there, with its borders"))
    });
    if placed.pin.is_some() { "pinned".into() } else { each.collect::<Vec<_>>().join("; ") }
}

pub(super) fn shown(name: &str) -> String {
    text::shortened(name, SHOWN_NAME).replace(char::is_control, "\u{fffd}")
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tables().iter().try_for_each(|(_, table)| writeln!(f, "{table}"))?;
        writeln!(f, "{}", self.verdict())?;
        self.files.iter().try_for_each(|file| writeln!(f, "wrote {}", file.display()))
    }
}
