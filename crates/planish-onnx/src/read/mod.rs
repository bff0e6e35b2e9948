//! From an ONNX file to a graph.

mod cut;
mod emit;
mod node;
mod ops;
mod ports;
mod quantized;
mod tensors;
mod walk;
mod wiring;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{fs, io};

use bytes::Bytes;
use planish_ir::{DType, Module};
use prost::Message;

use crate::Metadata;
use crate::error::{Result, damaged};
use crate::proto::{ModelProto, TensorProto, code};

pub use ops::imported_ops;
pub use planish_import::Ranges;

/// How much of a file may stay in memory for nothing, because weights lie in the rest of it.
const MAX_UNUSED_BYTES: usize = 1 << 24;

pub struct ReadOptions<'a> {
    /// Sizes for inputs, by name. They also bind the symbols that those inputs share with others.
    pub shapes: &'a [(String, Vec<usize>)],
    pub ranges: Ranges<'a>,
    /// Inputs that become constants, by name, with one number for all elements or one for each.
    pub constants: &'a [(String, Vec<f64>)],
    /// Tensors or nodes that become inputs.
    pub feeds: &'a [String],
    /// Tensors or nodes that become the outputs.
    pub fetches: &'a [String],
    /// Gives an output whose length depends on data its greatest length, and a count.
    pub pad_results: bool,
    /// The most for a size that depends on data and has no bound of its own.
    pub data_size: Option<usize>,
    /// The model's file, beside which its external data lies.
    pub path: &'a Path,
    pub load: LoadPart,
}

/// Gives these bytes of a file of external data.
pub type LoadPart = fn(&Path, Range<usize>) -> io::Result<Bytes>;

impl Default for ReadOptions<'_> {
    fn default() -> Self {
        Self {
            shapes: &[],
            ranges: Ranges::default(),
            constants: &[],
            feeds: &[],
            fetches: &[],
            pad_results: false,
            data_size: None,
            path: Path::new("model.onnx"),
            load: |path, part| Ok(Bytes::from(fs::read(path)?).slice(part)),
        }
    }
}

#[derive(Debug)]
pub struct Imported {
    pub module: Module,
    pub metadata: Metadata,
    /// The files of external data that went into it.
    pub data_files: Vec<PathBuf>,
}

pub fn read(file: impl Into<Bytes>, options: &ReadOptions) -> Result<Imported> {
    let (model, shared_file) = decode(file.into())?;
    let is_whole = options.feeds.is_empty() && options.fetches.is_empty();
    let (mut graph, data_files) = if is_whole { walk::import(&model, options) } else { cut::import(&model, options) }?;
    // Most weights have been transposed or unpacked by now.
    if let Some(file) = shared_file {
        graph.release(&file, MAX_UNUSED_BYTES);
    }
    Ok(Imported { module: graph.into(), metadata: Metadata::of(&model), data_files })
}

/// Weights stay in the file's bytes if all can. Protobuf aligns nothing, though, and once some have to be copied, the
/// others would keep the whole file in memory beside them. Also gives the file, if they stay in it.
fn decode(file: Bytes) -> Result<(ModelProto, Option<Bytes>)> {
    let model = ModelProto::decode(file.clone()).map_err(damaged)?;
    let is_aligned = |tensor: &TensorProto| {
        let size = code::dtype(tensor.data_type).map_or(1, DType::size);
        tensor.raw_data.as_ref().is_none_or(|data| data.as_ptr().addr().is_multiple_of(size))
    };
    let is_usable = model.graph.iter().flat_map(|graph| &graph.initializer).all(is_aligned);
    if is_usable { Ok((model, Some(file))) } else { Ok((ModelProto::decode(&file[..]).map_err(damaged)?, None)) }
}
