//! What a model holds and costs.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use crate::sizes::Wanted;
use crate::text::{self, Table};
use crate::{CodeOptions, Footprint, Guard, Model, OpenSize, Port, Result, SizeSource, Target};

const GUARDS_SHOWN: usize = 8;

/// What [`Model::summary`] finds. It prints as `planish inspect` does.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// In the model's order.
    pub inputs: Vec<Port>,
    /// In the model's order.
    pub outputs: Vec<Port>,
    /// The sizes that are open.
    pub sizes: Vec<OpenSize>,
    /// What the open sizes must satisfy, beyond their ranges.
    pub guards: Vec<Guard>,
    /// By name.
    pub ops: Vec<OpCount>,
    /// Multiply-accumulates in one run; `None` while a dimension is open.
    pub macs: Option<u64>,
    /// The size of the constants as the model stores them.
    pub weight_bytes: u64,
    /// The memory that the compiled model works in, at its largest sizes; `None` while a size has no range.
    pub workspace_bytes: Option<u64>,
    /// Only for [`Target::C`].
    #[serde(flatten)]
    pub footprint: Option<Footprint>,
    /// The flags that would give each open size a range.
    #[serde(skip)]
    hint: String,
}

/// How often an op occurs.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct OpCount {
    /// planish's name for the op, which belongs to no file format.
    pub op: String,
    /// The number of nodes.
    pub count: usize,
    /// Their multiply-accumulates together; `None` while a dimension is open.
    pub macs: Option<u64>,
}

impl Model {
    /// Describes the model. The workspace is that of the code that `code` asks for.
    pub fn summary(&self, code: &CodeOptions) -> Result<Summary> {
        let graph = self.module.main();
        let is_static = graph.is_static();
        let mut ops = BTreeMap::<&str, (usize, u64)>::new();
        for (graph, node) in graph.nested_nodes() {
            let (count, macs) = ops.entry(node.op.name()).or_default();
            *count += 1;
            *macs = macs.saturating_add(graph.macs(node));
        }
        let macs = ops.values().map(|&(_, macs)| macs).fold(0, u64::saturating_add);
        let op_count =
            |(op, (count, macs)): (&str, _)| OpCount { op: op.to_owned(), count, macs: is_static.then_some(macs) };
        let is_c = code.target == Target::C;
        let sizes = self.open_sizes();
        let is_bounded = sizes.iter().all(|size| size.most.is_some());
        let programs = (is_bounded && !is_c).then(|| self.programs(code)).transpose()?;
        let footprint = (is_bounded && is_c).then(|| self.c_source(code)).transpose()?.as_ref().map(Footprint::of);
        let native_workspace = programs.map(|programs| planish_codegen::workspace_bytes(&programs) as u64);
        Ok(Summary {
            inputs: self.inputs(),
            outputs: self.outputs(),
            sizes,
            guards: self.guards(),
            ops: ops.into_iter().map(op_count).collect(),
            macs: is_static.then_some(macs),
            weight_bytes: graph.weight_bytes(),
            workspace_bytes: native_workspace.or(footprint.as_ref().map(|footprint| footprint.ram_bytes)),
            footprint,
            hint: if is_bounded { String::new() } else { self.hint(Wanted::Ranges) },
        })
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut ports = Table { sides: "<<<".into(), rows: vec![] };
        for (side, list) in [("input", &self.inputs), ("output", &self.outputs)] {
            for port in list {
                ports.push([side.to_owned(), port.name().to_owned(), port.to_string()]);
            }
        }
        let mut ops = Table::new("<>>", &["op", "count", "MACs"]);
        for op in &self.ops {
            let macs = op.macs.filter(|&macs| macs > 0).map(text::count);
            ops.push([op.op.clone(), op.count.to_string(), macs.unwrap_or_default()]);
        }
        writeln!(f, "{ports}")?;
        if !self.sizes.is_empty() {
            writeln!(f, "{}", self.sizes_table())?;
        }
        writeln!(f, "{ops}")?;
        writeln!(f, "MACs       {}", self.macs.map_or("depend on the sizes".to_owned(), text::count))?;
        writeln!(f, "weights    {}", text::bytes(self.weight_bytes))?;
        match (&self.footprint, self.workspace_bytes.map(text::bytes)) {
            (Some(footprint), _) => footprint.fmt(f),
            (None, Some(bytes)) if self.sizes.is_empty() => writeln!(f, "workspace  {bytes}"),
            (None, Some(bytes)) => writeln!(f, "workspace  {bytes} for the largest sizes"),
            (None, None) => writeln!(f, "workspace  unknown without sizes, such as {}", self.hint),
        }
    }
}

impl Summary {
    fn sizes_table(&self) -> Table {
        let mut table = Table { sides: "<<<".into(), rows: vec![] };
        for size in &self.sizes {
            let remark = match (&size.next, size.source) {
                (Some(next), _) => format!("state, which starts empty and grows to {next}"),
                (None, SizeSource::Data) => "depends on data".to_owned(),
                (None, _) => String::new(),
            };
            table.push(["size".to_owned(), size.to_string(), remark]);
        }
        for Guard { condition, node } in self.guards.iter().take(GUARDS_SHOWN) {
            table.push([
                "guard".to_owned(),
                text::shortened(condition, 80),
                format!("for {}", text::shortened(node, 60)),
            ]);
        }
        if let more @ 1.. = self.guards.len().saturating_sub(GUARDS_SHOWN) {
            table.push(["guard".to_owned(), format!("and {more} more, which --json lists"), String::new()]);
        }
        table
    }
}
