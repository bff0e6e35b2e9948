//! What a model holds and costs.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use crate::text::{self, Table};
use crate::{CodeOptions, Footprint, Model, Port, Result, Target};

/// What [`Model::summary`] finds. It prints as `planish inspect` does.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// In the model's order.
    pub inputs: Vec<Port>,
    /// In the model's order.
    pub outputs: Vec<Port>,
    /// By name.
    pub ops: Vec<OpCount>,
    /// Multiply-accumulates in one run; `None` while a dimension is open.
    pub macs: Option<u64>,
    /// The size of the constants as the model stores them.
    pub weight_bytes: u64,
    /// The memory that the compiled model works in; `None` while a dimension is open.
    pub workspace_bytes: Option<u64>,
    /// Only for [`Target::C`].
    #[serde(flatten)]
    pub footprint: Option<Footprint>,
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
        let programs = (is_static && !is_c).then(|| self.programs(code)).transpose()?;
        let footprint = (is_static && is_c).then(|| self.c_source(code)).transpose()?.as_ref().map(Footprint::of);
        let native_workspace = programs.map(|programs| planish_codegen::workspace_bytes(&programs) as u64);
        Ok(Summary {
            inputs: self.inputs(),
            outputs: self.outputs(),
            ops: ops.into_iter().map(op_count).collect(),
            macs: is_static.then_some(macs),
            weight_bytes: graph.weight_bytes(),
            workspace_bytes: native_workspace.or(footprint.as_ref().map(|footprint| footprint.ram_bytes)),
            footprint,
        })
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut ports = Table { sides: "<<<", rows: vec![] };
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
        let known = |figure: Option<String>| figure.unwrap_or_else(|| "unknown without --shape".to_owned());
        writeln!(f, "{ports}\n{ops}")?;
        writeln!(f, "MACs       {}", known(self.macs.map(text::count)))?;
        writeln!(f, "weights    {}", text::bytes(self.weight_bytes))?;
        match &self.footprint {
            Some(footprint) => footprint.fmt(f),
            None => writeln!(f, "workspace  {}", known(self.workspace_bytes.map(text::bytes))),
        }
    }
}
