//! What is particular to TFLite files: open sizes, signatures, metadata and the runtime that will load them.

use planish_ir::{Graph, Module, Node, Op};
use planish_tflite::{Error, Extras, ReadOptions};

use crate::{LoadOptions, Model, Result, Runtime};

/// Unless they are to stay open, open dimensions get the sizes that the file stores. Converters often store 1, which a
/// model's windows may not fit, and then they stay open all the same.
pub(crate) fn read(file: Vec<u8>, options: &LoadOptions) -> Result<(Module, Extras), Error> {
    let file = bytes::Bytes::from(file);
    let read = |keep_open| {
        let options = ReadOptions {
            shapes: options.shapes.clone(),
            keep_open,
            shape_ranges: options.shape_ranges.clone(),
            sizes: options.sizes.clone(),
            signature: options.signature.clone(),
            feeds: options.feeds.clone(),
            fetches: options.fetches.clone(),
            pad_results: options.pad_results,
        };
        planish_tflite::read_with(file.clone(), &options)
    };
    if !options.shapes.is_empty() {
        return read(false);
    }
    match read(options.keep_open) {
        Err(reason) if !options.keep_open && may_depend_on_sizes(&reason) => {
            let Ok(open) = read(true) else { return Err(reason) };
            tracing::info!("open dimensions stay open, since the sizes that the file stores do not fit: {reason}");
            Ok(open)
        }
        outcome => outcome,
    }
}

fn may_depend_on_sizes(error: &Error) -> bool {
    match error {
        Error::Node { .. } | Error::Model(_) => true,
        Error::Damaged(_) | Error::UnsupportedOps(_) => false,
    }
}

impl Runtime {
    pub(crate) fn of_tflite(&self) -> planish_tflite::Runtime {
        match self {
            Self::LiteRt | Self::TensorRt | Self::Planish => planish_tflite::Runtime::LiteRt,
            Self::Micro => planish_tflite::Runtime::Micro,
        }
    }
}

impl Model {
    /// The same model, whose files are written for this runtime.
    pub fn for_runtime(&self, runtime: Runtime) -> Self {
        Self { runtime, ..self.clone() }
    }

    /// Gives the file. A quantized model becomes what the file says, since an op that the runtime lacks rounds anew.
    pub(crate) fn write_tflite(&mut self) -> Result<Vec<u8>> {
        *self = self.with_checks_as_lookups()?;
        if self.runtime == Runtime::Micro {
            *self = self.with_batch_of_one()?;
        }
        let runtime = self.runtime.of_tflite();
        let export = planish_tflite::write_with(&self.module, &self.extras, runtime).map_err(|e| self.fault(e))?;
        self.warn_of_float_loops(&export.module);
        let graph = self.graph();
        let rounds_anew = |node: &Node| {
            let mut scales = node.inputs.iter().filter_map(|&input| graph.ty(input).quant.as_ref());
            let has_blocks = scales.any(|quant| quant.block_size().is_some());
            graph.ty(node.result()).is_quantized() || has_blocks || matches!(node.op, Op::DynamicFakeQuantize { .. })
        };
        if graph.nodes().iter().any(rounds_anew) {
            let unfused =
                export.module.functions.iter().map(|graph| graph.rewrite_nested(&mut Graph::without_scaled_layers));
            self.module.functions = unfused.collect::<planish_ir::Result<_>>().map_err(|error| self.bug(error))?;
        }
        Ok(export.file)
    }

    /// Whether the model has a custom op, which only its own runtime can run.
    pub(crate) fn is_opaque(&self) -> bool {
        self.graph().nodes().iter().any(|node| matches!(node.op, Op::Opaque { .. }))
    }
}
