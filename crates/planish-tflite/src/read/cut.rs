//! The part of a subgraph that is read: all of it, or what lies between the tensors that are fed and those that are fetched.

use planish_import::{Step, Unsupported, Wiring};

use super::operator::{builtin_of, name_of};
use super::tensors::Tensors;
use super::{ReadOptions, entry};
use crate::builtin::Builtin;
use crate::codes::op_name;
use crate::error::{Error, Result, fault};
use crate::flat::Table;
use crate::schema::{model, operator, subgraph};

/// Tensors by their indexes.
pub(super) struct Part {
    pub inputs: Vec<i32>,
    pub outputs: Vec<i32>,
    /// The positions of its operators, in order.
    pub operators: Vec<usize>,
}

fn wiring(operators: &[Table]) -> Result<Wiring<i32>> {
    let step =
        |table: &Table| Ok(Step { reads: table.scalars(operator::INPUTS)?, writes: table.scalars(operator::OUTPUTS)? });
    Ok(Wiring::new(operators.iter().map(step).collect::<Result<_>>()?))
}

impl Part {
    pub fn whole(graph: Table) -> Result<Self> {
        let operators = (0..graph.tables(subgraph::OPERATORS)?.len()).collect();
        Ok(Self { inputs: graph.scalars(subgraph::INPUTS)?, outputs: graph.scalars(subgraph::OUTPUTS)?, operators })
    }

    /// Its inputs are the feeds, and then those of the subgraph that it still needs.
    pub fn new(model: Table, graph: Table, tensors: &Tensors, options: &ReadOptions) -> Result<Self> {
        let whole = Self::whole(graph)?;
        if !options.cuts() {
            return Ok(whole);
        }
        let find = |name: &String| {
            let found = (0..tensors.count() as i32).find(|&tensor| tensors.name(tensor).is_ok_and(|own| own == *name));
            found.ok_or_else(|| fault!("there is no tensor {name:?} to cut at"))
        };
        let named = |names: &[String]| names.iter().map(find).collect::<Result<Vec<_>>>();
        let mut inputs = named(&options.feeds)?;
        let outputs = if options.fetches.is_empty() { whole.outputs } else { named(&options.fetches)? };

        let (tables, codes) = (graph.tables(subgraph::OPERATORS)?, model.tables(model::OPERATOR_CODES)?);
        let builtins = tables.iter().map(|&table| Ok(builtin_of(&codes, table)?.ok())).collect::<Result<Vec<_>>>()?;
        let wiring = wiring(&tables)?;
        let computed = outputs.iter().filter(|output| !inputs.contains(output));
        let mut operators = wiring.order(computed.filter_map(|&output| wiring.writer(output)), &inputs);
        // A part that has variables needs what sets them too, though nothing reads a result of that.
        if operators.iter().any(|&at| builtins[at] == Some(Builtin::VarHandle)) {
            let sets = |&at: &usize| matches!(builtins[at], Some(Builtin::AssignVariable | Builtin::CallOnce));
            operators = wiring.order(operators.iter().copied().chain((0..tables.len()).filter(sets)), &inputs);
        }
        operators.sort_unstable();

        let mut read = outputs.clone();
        for &at in &operators {
            read.extend(tables[at].scalars::<i32>(operator::INPUTS)?);
        }
        let still_needed: Vec<_> =
            whole.inputs.into_iter().filter(|own| read.contains(own) && !inputs.contains(own)).collect();
        inputs.extend(still_needed);
        Ok(Self { inputs, outputs, operators })
    }

    /// Lists the unsupported ops of this part of subgraph `index` and of all other subgraphs. If those have none, it also
    /// tells where to cut.
    pub fn refusal(&self, file: &bytes::Bytes, model: Table, index: i64) -> Result<Error> {
        let (graphs, codes) = (model.tables(model::SUBGRAPHS)?, model.tables(model::OPERATOR_CODES)?);
        let (mut unsupported, mut is_in_others) = (Unsupported::default(), false);
        for (at, &graph) in (0..).zip(&graphs) {
            let tensors = Tensors::new(file, model, graph)?;
            for (position, table) in graph.tables(subgraph::OPERATORS)?.into_iter().enumerate() {
                let is_read = at != index || self.operators.binary_search(&position).is_ok();
                if let (true, Err(number)) = (is_read, builtin_of(&codes, table)?) {
                    let op = op_name(number).map_or_else(|| format!("builtin op {number}"), str::to_owned);
                    unsupported.add(&op, &name_of(table, position, &tensors)?);
                    is_in_others |= at != index;
                }
            }
        }
        if !is_in_others {
            let graph = *entry(&graphs, index, "subgraph")?;
            let (tables, tensors) = (graph.tables(subgraph::OPERATORS)?, Tensors::new(file, model, graph)?);
            let is_supported = |at: usize| matches!(builtin_of(&codes, tables[at]), Ok(Ok(_)));
            let [before, after] = wiring(&tables)?.around(is_supported, &self.inputs, &self.outputs);
            let names = |all: Vec<i32>| all.into_iter().map(|tensor| tensors.name(tensor)).collect::<Result<Vec<_>>>();
            (unsupported.before, unsupported.after) = (names(before)?, names(after)?);
        }
        Ok(Error::UnsupportedOps(unsupported))
    }
}
