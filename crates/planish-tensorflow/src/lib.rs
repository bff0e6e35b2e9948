//! Internal to planish: reads TensorFlow's SavedModels and frozen graphs.
//!
//! The reader runs the model symbolically. Calls are inlined, variables and lists are followed as they change, and
//! whatever is constant is folded, so only the work that depends on the inputs reaches the graph.

mod branches;
mod bundle;
mod cells;
mod counters;
mod cuts;
mod entry;
mod frames;
mod item;
mod loops;
mod node;
mod ops;
mod proto;
mod routine;
mod slices;
mod tensors;
mod trace;
mod walk;

use std::path::{Path, PathBuf};
use std::{fs, io};

use bytes::Bytes;
use planish_import::{Result, ensure, fault};
use planish_ir::Module;
use prost::Message;

use bundle::Bundle;
use entry::EntryPoint;
pub use ops::imported_ops;
pub use planish_import::{Error, Ranges};

const SAVED_MODEL: &str = "saved_model.pb";

pub struct ReadOptions<'a> {
    /// Sizes for inputs, by name.
    pub shapes: &'a [(String, Vec<usize>)],
    pub ranges: Ranges<'a>,
    /// Inputs that become constants, by name, with one number for all elements or one for each.
    pub constants: &'a [(String, Vec<f64>)],
    /// Which of a SavedModel's signatures to read, if not the default one.
    pub signature: Option<&'a str>,
    /// Nodes that become inputs, as `name` or `name:1`.
    pub feeds: &'a [String],
    /// Nodes that become the outputs.
    pub fetches: &'a [String],
    /// The room in lists whose length is only known at run time.
    pub list_capacity: Option<usize>,
    /// Gives an output whose length depends on data its greatest length, and a count.
    pub pad_results: bool,
    /// Gives the bytes of a file of variables.
    pub load: fn(&Path) -> io::Result<Bytes>,
}

impl Default for ReadOptions<'_> {
    fn default() -> Self {
        let (shapes, ranges, constants, signature, feeds, fetches, list_capacity) = Default::default();
        let load = |path: &Path| fs::read(path).map(Bytes::from);
        Self { shapes, ranges, constants, signature, feeds, fetches, list_capacity, pad_results: false, load }
    }
}

#[derive(Debug)]
pub struct Imported {
    pub module: Module,
    /// The files that went into it.
    pub files: Vec<PathBuf>,
}

/// Reads a SavedModel, given its folder or its `saved_model.pb`, or else a frozen graph.
pub fn read(path: &Path, options: &ReadOptions) -> Result<Imported> {
    if path.is_dir() {
        return saved_model(&path.join(SAVED_MODEL), options);
    }
    if path.ends_with(SAVED_MODEL) {
        return saved_model(path, options);
    }
    ensure!(options.signature.is_none(), "a frozen graph has no signatures; choose nodes with --feed and --fetch");
    let bytes = Bytes::from(fs::read(path).map_err(|error| fault!("{error}"))?);
    let graph = proto::GraphDef::decode(bytes).map_err(|error| Error::damaged("a frozen TensorFlow graph", error))?;
    let graph = EntryPoint::of_graph(&graph, options)?.import(options)?;
    Ok(Imported { module: graph.into(), files: vec![path.to_owned()] })
}

fn saved_model(file: &Path, options: &ReadOptions) -> Result<Imported> {
    let bytes = fs::read(file).map_err(|error| fault!("cannot read a SavedModel's {SAVED_MODEL} here: {error}"))?;
    let model = proto::SavedModel::decode(Bytes::from(bytes)).map_err(|error| Error::damaged("a SavedModel", error))?;
    let bundle = Bundle::open(&file.with_file_name("variables"), options.load);
    let graph = EntryPoint::of_signature(&model, &bundle, options)?.import(options)?;
    let files = [file.to_owned()].into_iter().chain(bundle.into_iter().flat_map(|bundle| bundle.files)).collect();
    Ok(Imported { module: graph.into(), files })
}
