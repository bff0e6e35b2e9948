//! From a file to a module. Types are inferred again, so a shape that the file states for a result is never trusted.

mod cut;
mod detection;
mod extras;
mod flow;
mod graph;
mod indexing;
mod layers;
mod lists;
mod movement;
mod operator;
mod ops;
mod random;
mod recurrent;
mod shapes;
mod signal;
mod sparse;
mod tensors;

use std::ops::RangeInclusive;

use bytes::Bytes;
use planish_ir::Module;

use crate::Extras;
use crate::error::{Result, damaged, fault};
use crate::flat::Table;
use crate::names::UniqueNames;
use crate::schema::{self, model};
use graph::Reader;
use operator::Operator;

/// How to read a model. By default an open dimension gets the size that the file stores for it.
#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    /// Sizes for inputs, by name. They count only where the file leaves a dimension open.
    pub shapes: Vec<(String, Vec<usize>)>,
    /// Makes symbols of the other open dimensions. Not every model can be read so.
    pub keep_open: bool,
    /// Ranges for the dimensions that stay open, by input and by size. What does not fit the model is passed over.
    pub shape_ranges: Vec<(String, Vec<RangeInclusive<usize>>)>,
    pub sizes: Vec<(String, RangeInclusive<usize>)>,
    /// Reads only the signature with this key.
    pub signature: Option<String>,
    /// Tensors of the first subgraph, or of the signature's, that become its inputs.
    pub feeds: Vec<String>,
    /// Those that become its outputs.
    pub fetches: Vec<String>,
    /// Gives an output whose length depends on data its greatest length, and a count.
    pub pad_results: bool,
}

impl ReadOptions {
    fn cuts(&self) -> bool {
        !(self.feeds.is_empty() && self.fetches.is_empty())
    }
}

/// [`read_with`] the default options, for the graphs alone.
pub fn read(file: impl Into<Bytes>) -> Result<Module> {
    Ok(read_with(file, &ReadOptions::default())?.0)
}

/// Reads a model, with a function for each subgraph that a caller can enter. Its constants share `file`, except those
/// that change their layout.
pub fn read_with(file: impl Into<Bytes>, options: &ReadOptions) -> Result<(Module, Extras)> {
    let file: Bytes = file.into();
    if file.get(4..8) != Some(schema::IDENTIFIER.as_bytes()) {
        return Err(fault!("this is not a TFLite model: it lacks the identifier `{}`", schema::IDENTIFIER));
    }
    let model = Table::root(&file)?;
    let version = model.get(model::VERSION)?;
    if version != schema::VERSION {
        return Err(fault!("the file has schema version {version}; planish reads version {}", schema::VERSION));
    }
    let (mut entries, mut extras) = extras::read(&file, model, options.signature.as_deref())?;
    if options.cuts() {
        entries.truncate(1);
        extras.forget_ports();
    }
    let (mut functions, mut names) = (vec![], UniqueNames::default());
    for (function, &subgraph) in entries.iter().enumerate() {
        let signature = extras.signatures.iter().find(|signature| function > 0 && signature.function == function);
        let name = names.take(signature.map_or("main", |signature| &signature.key));
        functions.push(graph::read(&file, model, subgraph, &name, options)?);
    }
    // A signature lists every output, and counts are new.
    let has_counts = |signature: &crate::extras::Signature| {
        functions[signature.function].caller_outputs().len() > signature.outputs.len()
    };
    if options.pad_results && extras.signatures.iter().any(has_counts) {
        extras.forget_ports();
    }
    if functions.iter().filter(|function| !function.state().is_empty()).count() > 1 {
        return Err(fault!("several signatures have variables, which they may share; pick one with --signature"));
    }
    Ok((Module { functions }, extras))
}

/// Looks up an index that comes from the file.
fn entry<'a, T>(list: &'a [T], index: i64, what: &str) -> Result<&'a T> {
    let found = usize::try_from(index).ok().and_then(|index| list.get(index));
    found.ok_or_else(|| damaged(format!("it has no {what} {index}")))
}

/// An axis that may count from the end.
fn axis(stated: impl Into<i64>, rank: usize) -> Result<usize> {
    let stated = stated.into();
    let from_start = if stated < 0 { stated + rank as i64 } else { stated };
    usize::try_from(from_start).ok().filter(|&axis| axis < rank).ok_or_else(|| fault!("axis {stated} is out of range"))
}

fn size(stated: impl Into<i64>) -> Result<usize> {
    let stated = stated.into();
    let fits = (0..=i32::MAX.into()).contains(&stated);
    if fits { Ok(stated as usize) } else { Err(fault!("size {stated} is out of range")) }
}

/// The product of sizes that come from the file. One that saturates fails the size check of its type.
fn product(sizes: &[usize]) -> usize {
    sizes.iter().copied().fold(1, usize::saturating_mul)
}

#[cfg(test)]
mod tests;
