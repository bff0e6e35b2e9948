//! Which precisions the runtime and the accelerator that a model is meant for can compute in.

use planish_ir::{Graph, Node, Op};
use planish_quant::Precision;

use crate::{Model, QuantizeOptions, Recipe, Runtime};

pub(super) struct Capabilities<'a> {
    source: &'a Model,
    options: &'a QuantizeOptions,
    /// Callers reset a fused LSTM with LiteRT's `reset_all_variables`, which would miss the state of a 16-bit loop.
    keeps_fused_lstms: bool,
}

impl<'a> Capabilities<'a> {
    pub fn new(source: &'a Model, options: &'a QuantizeOptions) -> Self {
        let keeps_fused_lstms = source.runtime == Runtime::LiteRt
            && crate::files::load::has_extension(&source.path, "tflite")
            && !source.graph().state().is_empty()
            && !matches!(options.recipe, Recipe::File(_));
        Self { source, options, keeps_fused_lstms }
    }

    pub fn has(&self, graph: &Graph, node: &Node, precision: Precision) -> bool {
        let runtime = &self.source.runtime;
        let is_written = match precision {
            Precision::Int8 | Precision::Int16x8 if self.lacks_integer_form(node) => false,
            Precision::Int16x8 if self.keeps_fused_lstms && matches!(node.op, Op::Recurrent(_)) => false,
            _ if *runtime == Runtime::Planish => true,
            Precision::Int16x8 if !self.source.onnx_dialect().has_int16() => false,
            Precision::Int16x8 => planish_tflite::has_int16_kernel(graph, node, runtime.of_tflite()),
            // A recipe that asks for it by name has been warned.
            Precision::Dynamic => *runtime == Runtime::LiteRt || self.options.recipe != Recipe::Auto,
            _ => true,
        };
        is_written && crate::place::runs_in(self.options.device.as_ref(), graph, node, precision)
    }

    fn lacks_integer_form(&self, node: &Node) -> bool {
        self.options.is_for_onnx && matches!(node.op, Op::Recurrent(_) | Op::While { .. })
    }

    /// Whether every node may compute in floats.
    pub fn has_floats(&self) -> bool {
        let graph = self.source.graph();
        graph.nodes().iter().all(|node| self.has(graph, node, Precision::Float))
    }

    /// Warns of what `recipe` asks for and will not get.
    pub fn warn(&self, recipe: &planish_quant::Recipe) {
        let Model { observer, runtime, .. } = self.source;
        if *runtime == Runtime::Micro && recipe.precisions().any(|each| !each.is_integer() && each != Precision::Float)
        {
            observer.warning(
                "TFLite Micro has no float kernels for narrow weights, so a .tflite file holds them as f32; use int8 or int16x8",
            );
        }
        let kept = self.source.graph().nodes().iter().find(|node| self.lacks_integer_form(node));
        if let Some(layer) = kept.filter(|layer| recipe.precision(layer).is_integer()) {
            let reason = "ONNX has no integer form of a loop or a recurrent layer, as a .tflite file has";
            observer.warning(&format!("node `{}` stays in float: {reason}", layer.name));
        } else if self.keeps_fused_lstms && self.options.recipe == Recipe::Int16x8 {
            for lstm in self.source.graph().nodes().iter().filter(|node| matches!(node.op, Op::Recurrent(_))) {
                observer.warning(&format!(
                    "node `{}` stays in float, so that LiteRT can reset its state; --runtime micro gives it 16 bits",
                    lstm.name
                ));
            }
        }
    }
}
