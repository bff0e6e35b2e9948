//! All that the quantizer has chosen, as plain data. Each step fills in one part, and `rewrite` only applies the whole.

use planish_ir::{DType, Elem, Graph, Node, Op, QuantParams, Value};

use crate::weights::RoundedLayer;
use crate::{Decision, Io, Result, Scales, compress};

pub struct QuantTable {
    /// For each node.
    pub decisions: Vec<Decision>,
    /// For each node; see [`crate::light_pairs`].
    pub has_light_pairs: Vec<bool>,
    /// Whether a depthwise filter's scale may grow a little to suit its taps, even without samples.
    pub searches_scales: bool,
    pub scales: Scales,
    /// For each node, its rounded weights and bias if it is an integer layer.
    pub layers: Vec<Option<RoundedLayer>>,
    pub io: Io,
}

/// What an integer layer's weights must suit.
#[derive(Clone, Copy)]
pub struct LayerParams {
    pub input: QuantParams,
    /// `None` for a result in floats.
    pub result: Option<QuantParams>,
    pub has_light_pairs: bool,
    pub searches_scales: bool,
}

impl QuantTable {
    pub fn layer_params(&self, graph: &Graph, position: usize) -> Result<LayerParams> {
        let (node, decision) = (&graph.nodes()[position], self.decisions[position]);
        let groups = self.scales.of(decision.dtype().unwrap_or(DType::I8));
        Ok(LayerParams {
            input: groups.operand_params(graph, node, node.inputs[0])?,
            result: decision.is_integer().then(|| groups.params(node.result())),
            has_light_pairs: self.has_light_pairs[position],
            searches_scales: self.searches_scales,
        })
    }

    /// What an input or an output of the graph becomes. A quantized one has the most bits that a node reads or writes it
    /// with; failing that, any node's.
    pub fn port_elem(&self, graph: &Graph, port: Value) -> Result<Elem> {
        if self.io == Io::Float || graph.ty(port).dtype != DType::F32 || graph.constant(port).is_some() {
            return Ok(graph.ty(port).elem());
        }
        let touches = |(node, _): &(&Node, _)| node.inputs.contains(&port) || node.results.contains(&port);
        let near =
            graph.nodes().iter().zip(&self.decisions).filter(touches).filter_map(|(_, decision)| decision.dtype());
        let any = self.decisions.iter().find_map(|decision| decision.dtype());
        let dtype = near.max_by_key(|dtype| dtype.size()).or(any).unwrap_or(DType::I8);
        Ok(self.scales.of(dtype).params(port).elem()?)
    }
}

/// If `node` looks up rows in the weights of an integer layer, as a language model's embedding does: that layer's position.
pub fn tied_layer(graph: &Graph, decisions: &[Decision], node: &Node) -> Option<usize> {
    compress::looked_up_table(graph, node)?;
    let is_tied = |layer: &Node| matches!(layer.op, Op::Dense { .. }) && layer.inputs[1] == node.inputs[0];
    graph.nodes().iter().zip(decisions).position(|(layer, decision)| is_tied(layer) && decision.is_calibrated())
}
