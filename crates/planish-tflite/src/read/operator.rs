//! The operators of a subgraph, decoded but not yet translated.

use super::entry;
use super::tensors::Tensors;
use crate::builtin::Builtin;
use crate::error::{Error, Result, Unsupported, fault};
use crate::flat::Table;
use crate::schema::{model, operator, operator_code, subgraph};

pub(super) struct Operator<'f> {
    pub op: Builtin,
    /// Operators have no names in the file, so this is that of the result.
    pub name: String,
    /// Tensor indexes; -1 stands for an input that is left out.
    pub inputs: Vec<i32>,
    pub outputs: Vec<i32>,
    pub options: Table<'f>,
    pub table: Table<'f>,
    pub code: Table<'f>,
}

fn code_of<'f>(codes: &[Table<'f>], table: Table) -> Result<Table<'f>> {
    entry(codes, table.get(operator::CODE_INDEX)?.into(), "operator code").copied()
}

/// An operator's op, or its number if planish does not read it.
pub(super) fn builtin_of(codes: &[Table], table: Table) -> Result<std::result::Result<Builtin, i32>> {
    let code = code_of(codes, table)?;
    let number = code.get(operator_code::CODE)?.max(code.get(operator_code::SHORT_CODE)?.into());
    Ok(Builtin::from_code(number).ok_or(number))
}

pub(super) fn name_of(table: Table, position: usize, tensors: &Tensors) -> Result<String> {
    let outputs = table.scalars::<i32>(operator::OUTPUTS)?;
    outputs.first().map_or_else(|| Ok(format!("operator_{position}")), |&first| tensors.name(first))
}

impl<'f> Operator<'f> {
    /// The operators at these positions. The error for an unsupported one lists nothing, as the caller looks for all.
    pub fn all(model: Table<'f>, graph: Table<'f>, tensors: &Tensors, positions: &[usize]) -> Result<Vec<Self>> {
        let (codes, tables) = (model.tables(model::OPERATOR_CODES)?, graph.tables(subgraph::OPERATORS)?);
        let decode = |&position: &usize| {
            let table = tables[position];
            let op = builtin_of(&codes, table)?.map_err(|_| Error::UnsupportedOps(Unsupported::default()))?;
            let (inputs, outputs) = (table.scalars(operator::INPUTS)?, table.scalars(operator::OUTPUTS)?);
            let has_options = table.get(operator::OPTIONS_TYPE)? == op.options_type();
            let options = if has_options { table.table(operator::OPTIONS)? } else { Table::default() };
            let (name, code) = (name_of(table, position, tensors)?, code_of(&codes, table)?);
            Ok(Self { op, name, inputs, outputs, options, table, code })
        };
        positions.iter().map(decode).collect()
    }

    pub fn optional_input(&self, position: usize) -> Option<i32> {
        self.inputs.get(position).copied().filter(|&tensor| tensor != -1)
    }

    pub fn input(&self, position: usize) -> Result<i32> {
        self.optional_input(position).ok_or_else(|| fault!("input {position} is missing"))
    }

    /// The first output.
    pub fn output(&self) -> Result<i32> {
        self.outputs.first().copied().ok_or_else(|| fault!("has no output"))
    }
}
