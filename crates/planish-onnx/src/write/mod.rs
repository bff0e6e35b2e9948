//! From a graph to an ONNX file.
//!
//! [`legalize`] first rewrites what the opset or the runtime lacks. Then each node is written in turn, with its quantized
//! operands and results in the form of [`qdq`].
//!
//! The graph's convolutions are channels-last and ONNX's are channels-first. A transpose on each side of every layer
//! would be right but slow. Instead each value is written with its axes in whatever order its producer left them, and the
//! writer remembers that order. A `transpose` node only changes that note, and an elementwise op takes any order. So a
//! `Transpose` is written only where two orders meet, and a model that came from ONNX gets its own layout back.

mod align;
mod elementwise;
mod external;
mod fences;
mod file;
mod flow;
mod integer;
mod layers;
mod legalize;
mod ops;
mod padding;
mod qdq;
mod resize;
mod sizes;
mod suppression;
mod tied;
mod values;

use std::collections::HashMap;
use std::ops::RangeInclusive;

use bytes::Bytes;
use planish_ir::{Graph, Module, Value};
use prost::Message;

use crate::Metadata;
use crate::error::{Result, ensure};
use crate::proto::{ModelProto, OperatorSet};
pub use external::DATA_FILE_MARK;
use file::File;
use sizes::KnownSizes;
use values::Held;

/// The opsets that can be written. The first has a scale for each channel.
pub const OPSETS: RangeInclusive<i64> = 13..=26;

/// What will load the file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Runtime {
    #[default]
    OnnxRuntime,
    /// It takes only i8 with zero points of 0, and float biases.
    TensorRt,
}

/// The form of ONNX to write.
#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    pub opset: i64,
    pub runtime: Runtime,
}

impl Default for Dialect {
    fn default() -> Self {
        Self::of(Runtime::default())
    }
}

impl Dialect {
    /// The runtime's default. Opset 21 is the first with 16-bit and 4-bit quantization, and 17 the last that
    /// TensorRT 8 reads.
    pub fn of(runtime: Runtime) -> Self {
        let opset = match runtime {
            Runtime::OnnxRuntime => 21,
            Runtime::TensorRt => 17,
        };
        Self { opset, runtime }
    }

    /// Whether activations can be quantized to 16 bits.
    pub fn has_int16(self) -> bool {
        self.opset >= 21 && self.runtime == Runtime::OnnxRuntime
    }

    fn require(self, opset: i64, what: &str) -> Result<()> {
        ensure!(self.opset >= opset, "opset {} has no {what}; give --opset {opset} or later", self.opset);
        Ok(())
    }

    /// The version of the format that came with the opset. A runtime refuses a later one than it knows.
    fn ir_version(self) -> i64 {
        match self.opset {
            ..=14 => 7,
            15..=18 => 8,
            19 | 20 => 9,
            21 | 22 => 10,
            23 => 11,
            24 => 12,
            _ => 13,
        }
    }
}

/// Takes a graph from before `expand-quant`.
pub fn write(module: &Module) -> Result<Vec<u8>> {
    write_with(module, &Metadata::default(), Dialect::default())
}

/// [`write`], with the metadata of a source and for another opset or runtime.
pub fn write_with(module: &Module, metadata: &Metadata, dialect: Dialect) -> Result<Vec<u8>> {
    encode(model_proto(module, metadata, dialect)?)
}

/// As [`write_with`], but a model of more than `most_bytes` gets its weights in the file `location` beside it. Also
/// gives the contents of that file, in pieces; none if it is not needed.
pub fn write_with_data_file(
    module: &Module,
    metadata: &Metadata,
    dialect: Dialect,
    location: &str,
    most_bytes: usize,
) -> Result<(Vec<u8>, Vec<Bytes>)> {
    let mut model = model_proto(module, metadata, dialect)?;
    let is_too_large = model.encoded_len() > most_bytes;
    let data = model.graph.as_mut().filter(|_| is_too_large).map(|graph| external::move_out(graph, location));
    Ok((encode(model)?, data.unwrap_or_default()))
}

fn encode(mut model: ModelProto) -> Result<Vec<u8>> {
    align::initializers(&mut model);
    ensure!(model.encoded_len() < 1 << 31, "an ONNX file holds at most 2 GiB; write .pir, or quantize the model");
    Ok(model.encode_to_vec())
}

fn model_proto(module: &Module, metadata: &Metadata, dialect: Dialect) -> Result<ModelProto> {
    ensure!(OPSETS.contains(&dialect.opset), "opsets {} to {} can be written", OPSETS.start(), OPSETS.end());
    ensure!(module.functions.len() == 1, "an ONNX file has one entry point, but the model has several");
    ensure!(
        module.main().state().is_empty(),
        "an ONNX file cannot keep state; write .tflite, leave --state out, or make random numbers inputs with --feed"
    );
    let graph = legalize::legalize(module.main(), dialect)?;
    let mut writer = Writer::new(&graph, dialect, File::new(&graph));
    writer.inputs();
    writer.nodes()?;
    writer.outputs()?;
    let mut opset_import = vec![OperatorSet { domain: String::new(), version: dialect.opset }];
    if writer.file.has_extensions() {
        opset_import.push(OperatorSet { domain: file::EXTENSIONS.into(), version: 1 });
    }
    let mut model = ModelProto {
        ir_version: dialect.ir_version(),
        producer_name: "planish".into(),
        graph: Some(writer.file.finish()),
        opset_import,
        ..ModelProto::default()
    };
    metadata.add_to(&mut model);
    Ok(model)
}

struct Writer<'g> {
    graph: &'g Graph,
    dialect: Dialect,
    file: File,
    /// The forms in which each value has been written; its producer's comes first.
    held: HashMap<Value, Vec<Held>>,
    known_sizes: KnownSizes,
    /// The input that the node being written reads through a [fence](fences).
    fenced: Option<Value>,
    table_shapes: Vec<&'g [usize]>,
}

impl<'g> Writer<'g> {
    fn new(graph: &'g Graph, dialect: Dialect, file: File) -> Self {
        Self {
            graph,
            dialect,
            file,
            held: HashMap::new(),
            known_sizes: KnownSizes::default(),
            fenced: None,
            table_shapes: tied::table_shapes(graph),
        }
    }

    fn nodes(&mut self) -> Result<()> {
        for node in self.graph.nodes() {
            self.file.source = node.name.clone();
            let is_fenced = self.dialect.runtime == Runtime::OnnxRuntime && fences::is_needed(self.graph, node);
            self.fenced = is_fenced.then(|| node.inputs[0]);
            self.node(node).map_err(|error| error.at(node.op.name(), &node.name))?;
        }
        self.fenced = None;
        Ok(())
    }
}
