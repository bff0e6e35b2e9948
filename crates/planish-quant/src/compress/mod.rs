//! The recipes that make weights smaller and leave activations in float. They need no samples.

mod compensation;
mod grids;
mod patches;
mod tables;

use std::collections::{HashMap, HashSet};

use planish_ir::{
    Builder, DType, Dynamic, Graph, MIN_NARROW_WEIGHTS, Node, Op, Recurrent, Rewriter, ScaledWeights, Tensor, Value,
    Window, f16,
};

use crate::weights::Filters;
use crate::{Context, Error, Precision, Result, flow};
pub use compensation::Compensation;
pub use grids::WeightFormat;
use patches::Layer;
pub use tables::{NarrowTable, looked_up_table};

/// A thinner layer gains little from 4-bit weights or an 8-bit input, and is most often among a model's first.
const MIN_NARROW_DEPTH: usize = 32;

/// Gives the float layers and tables of a graph the narrow weights that the recipe names for them. With samples, the
/// weights of a layer make up for each other's errors. `None` if there are no such weights.
pub fn compress(graph: &Graph, context: &mut Context) -> Result<Option<Graph>> {
    let (recipe, destination) = (context.recipe, context.destination);
    let precision = |graph: &Graph, node: &Node| crate::decide::precision(graph, node, recipe, destination);
    let graph = graph.rewrite_nested(&mut crate::prepare::prepare)?;
    let mut known = Narrowed { tied: tied_tables(&graph), is_decoder: is_decoder(&graph), ..Narrowed::default() };
    if context.fits_layers() {
        known.fitted = flow::with_state_as_ports(&graph, context, |graph, context| {
            let reads = reads_but_for_lookups(graph);
            let to_fit = |node| {
                let format = known.format(graph, node, precision(graph, node))?;
                let weights = graph.constant(node.inputs[1])?;
                let is_alone = reads[&identity(weights)] == 1;
                let may_change = !known.is_tied(weights) || (known.is_decoder && format.has_blocks());
                let is_plain = matches!(node.op, Op::Dense { .. } | Op::Conv { groups: 1, .. });
                (is_plain && is_alone && may_change).then(|| Layer::new(graph, node, format, known.is_decoder))?
            };
            let mut layers: Vec<_> = graph.nodes().iter().filter_map(to_fit).collect();
            let fitted = patches::fit(graph, &mut layers, context)?;
            Ok(layers.iter().map(|layer| identity(layer.filters(graph).weights)).zip(fitted).collect())
        })?;
    }
    let narrowed = graph.rewrite_nested(&mut |graph| {
        let mut rewriter = Rewriter::new(graph)?;
        for node in graph.nodes() {
            let inputs = rewriter.enter(node);
            let mut narrower = Narrower { graph, node, inputs, builder: &mut rewriter, known: &mut known };
            let results = narrower.narrowed(precision(graph, node))?;
            node.results.iter().zip(results).for_each(|(&old, new)| rewriter.replace(old, new));
        }
        Ok::<_, Error>(rewriter.finish()?)
    })?;
    Ok((stored_bytes(&narrowed) < stored_bytes(&graph)).then_some(narrowed))
}

/// Tells one constant from all others, in a graph and in its bodies.
type Identity = *const u8;

fn identity(constant: &Tensor) -> Identity {
    constant.bytes().as_ptr()
}

/// A constant that several nodes read counts once.
fn stored_bytes(graph: &Graph) -> usize {
    let read = graph.nested_nodes().flat_map(|(graph, node)| node.inputs.iter().filter_map(|&x| graph.constant(x)));
    let sizes: HashMap<_, _> = read.map(|constant| (identity(constant), constant.bytes().len())).collect();
    sizes.into_values().sum()
}

/// Whether the model has a cache that grows. No file format of another runtime holds one, so its layers may take forms
/// that only planish runs.
fn is_decoder(graph: &Graph) -> bool {
    !graph.state_symbols().is_empty()
}

/// How often each constant is read, other than as a table.
fn reads_but_for_lookups(graph: &Graph) -> HashMap<Identity, usize> {
    let mut reads = HashMap::new();
    for (graph, node) in graph.nested_nodes().filter(|(graph, node)| looked_up_table(graph, node).is_none()) {
        for constant in node.inputs.iter().filter_map(|&input| graph.constant(input)) {
            *reads.entry(identity(constant)).or_default() += 1;
        }
    }
    reads
}

/// The tables that are also a dense layer's weights.
fn tied_tables(graph: &Graph) -> HashSet<Identity> {
    let layers = graph.nested_nodes().filter(|(_, node)| matches!(node.op, Op::Dense { .. }));
    let weights: HashSet<_> = layers.filter_map(|(graph, node)| graph.constant(node.inputs[1])).map(identity).collect();
    let tables = graph.nested_nodes().filter_map(|(graph, node)| looked_up_table(graph, node));
    tables.map(identity).filter(|table| weights.contains(table)).collect()
}

fn is_large(tensor: &&Tensor) -> bool {
    tensor.dtype() == DType::F32 && tensor.len() >= MIN_NARROW_WEIGHTS
}

/// Whether a node is a layer that, given the precision `Dynamic`, multiplies integers.
pub fn rounds_input(graph: &Graph, node: &Node) -> bool {
    Filters::of(graph, node).is_some_and(|filters| is_large(&filters.weights) && filters.depth >= MIN_NARROW_DEPTH)
}

/// Whether some layer, given the precision `Dynamic`, finds one range for all its channels, and so gains from their
/// being equalised.
pub fn rounds_whole_rows(graph: &Graph) -> bool {
    let has_blocks =
        |node: &Node| Filters::of(graph, node).is_some_and(|filters| can_round_by_blocks(node, filters.weights));
    !is_decoder(graph) || graph.nodes().iter().any(|node| rounds_input(graph, node) && !has_blocks(node))
}

fn can_round_by_blocks(node: &Node, weights: &Tensor) -> bool {
    is_dense(node, weights) && weights.dims()[weights.dims().len() - 1].is_multiple_of(grids::BLOCK)
}

/// Whether a layer works on each pixel by itself.
fn is_dense(node: &Node, weights: &Tensor) -> bool {
    let kernel = &weights.dims()[1..weights.dims().len() - 1];
    match &node.op {
        Op::Conv { window, groups: 1, .. } => {
            let same = Window { padding: planish_ir::Padding::Same, ..Window::unit(kernel.len()) };
            kernel.iter().all(|&taps| taps == 1) && [same, Window::unit(kernel.len())].contains(window)
        }
        op => matches!(op, Op::Dense { .. }),
    }
}

/// A layer's rounded weights, and what its bias must gain for their error on the mean input.
type FittedWeights = (ScaledWeights, Vec<f32>);

/// What has become of each constant. One that several nodes read is narrowed once, and they all get the same tensor.
#[derive(Default)]
struct Narrowed {
    is_decoder: bool,
    tied: HashSet<Identity>,
    fitted: HashMap<Identity, FittedWeights>,
    rounded: HashMap<Identity, Vec<(WeightFormat, ScaledWeights)>>,
    halved: HashMap<Identity, Option<Tensor>>,
}

impl Narrowed {
    /// How a float layer's weights are to be rounded, if at all.
    fn format(&self, graph: &Graph, node: &Node, precision: Precision) -> Option<WeightFormat> {
        let filters = Filters::of(graph, node).filter(|filters| is_large(&filters.weights))?;
        let length = filters.weights.len() / filters.outputs;
        match precision {
            Precision::WeightInt4 if length >= MIN_NARROW_DEPTH && filters.groups == 1 => {
                let format = WeightFormat::int4(filters.weights, is_dense(node, filters.weights));
                Some(format.with_signed_scales(self.is_decoder))
            }
            Precision::WeightInt4 | Precision::WeightInt8 | Precision::Dynamic => Some(WeightFormat::INT8),
            _ => None,
        }
    }

    /// `round` gives the weights in `format`, unless they are known.
    fn rounded(
        &mut self,
        weights: &Tensor,
        format: WeightFormat,
        round: fn(WeightFormat, &Tensor) -> Option<ScaledWeights>,
    ) -> Option<ScaledWeights> {
        let known = self.rounded.entry(identity(weights)).or_default();
        if let Some((_, rounded)) = known.iter().find(|(own, _)| *own == format) {
            return Some(rounded.clone());
        }
        let rounded = round(format, weights)?;
        known.push((format, rounded.clone()));
        Some(rounded)
    }

    fn halved(&mut self, reals: &Tensor) -> Option<Tensor> {
        self.halved.entry(identity(reals)).or_insert_with(|| halved(reals)).clone()
    }

    /// A table and a layer share 8 bits with a scale for each row, which every runtime can look up. They share 4 bits
    /// only in a decoder, and only if those are fitted: rounded to the nearest, an output layer loses too much.
    fn is_tied(&self, weights: &Tensor) -> bool {
        self.tied.contains(&identity(weights))
    }
}

/// One node of the old graph, on its way into the new one.
struct Narrower<'a> {
    graph: &'a Graph,
    node: &'a Node,
    inputs: Vec<Value>,
    builder: &'a mut Builder,
    known: &'a mut Narrowed,
}

impl<'a> Narrower<'a> {
    fn narrowed(&mut self, precision: Precision) -> Result<Vec<Value>> {
        let (graph, node) = (self.graph, self.node);
        let is_integer = matches!(precision, Precision::Dynamic | Precision::WeightInt8 | Precision::WeightInt4);
        if let Some(rows) = self.table(precision)? {
            return Ok(vec![rows]);
        }
        if let Some(format) = self.known.format(graph, node, precision) {
            let fitted = self.large(1).and_then(|weights| self.known.fitted.get(&identity(weights)).cloned());
            let (weights, shifts) = match fitted {
                Some((weights, shifts)) => (weights, Some(shifts)),
                None => (self.rounded(1, format)?, None),
            };
            shifts.into_iter().for_each(|shifts| self.shift_bias(shifts));
            if let Some(result) = self.narrow_layer(&weights, precision)? {
                return Ok(vec![result]);
            }
            self.inputs[1] = self.dequantized(weights)?;
        } else if is_integer && matches!(node.op, Op::Recurrent(_)) {
            for input in [Recurrent::W, Recurrent::R] {
                if self.large(input).is_some() {
                    let weights = self.rounded(input, WeightFormat::INT8)?;
                    self.inputs[input] = self.dequantized(weights)?;
                }
            }
        } else if precision == Precision::Float16 {
            for input in 0..self.inputs.len() {
                let reals = self.large(input).filter(|_| takes_any_value(node));
                let Some(halves) = reals.and_then(|reals| self.known.halved(reals)) else { continue };
                let stored = self.builder.add_constant(halves);
                self.inputs[input] = self.builder.push(Op::Cast { dtype: DType::F32 }, &[stored])?;
            }
        }
        let elem = graph.declared_elem(node);
        Ok(self.builder.push_node(node.op.clone(), &self.inputs, elem.as_ref())?.results.clone())
    }

    fn large(&self, input: usize) -> Option<&'a Tensor> {
        self.graph.constant(self.node.inputs[input]).filter(is_large)
    }

    fn rounded(&mut self, input: usize, format: WeightFormat) -> Result<ScaledWeights> {
        let weights = self.large(input).expect("only large constants are rounded");
        let rounded = match self.node.op {
            _ if self.known.is_tied(weights) => self.known.rounded(weights, WeightFormat::INT8, WeightFormat::nearest),
            // What a recurrent layer reads has no mean to speak of.
            Op::Recurrent(_) => self.known.rounded(weights, format, WeightFormat::nearest),
            _ => self.known.rounded(weights, format, WeightFormat::balanced),
        };
        rounded.ok_or_else(|| unfit(self.node))
    }

    /// A bias that is computed stays as it is.
    fn shift_bias(&mut self, mut shifts: Vec<f32>) {
        if let Some(&bias) = self.node.inputs.get(2) {
            let Some(bias) = self.graph.constant(bias) else { return };
            shifts.iter_mut().zip(bias.values::<f32>()).for_each(|(shift, bias)| *shift += bias);
        }
        self.inputs.truncate(2);
        self.inputs.push(self.builder.add_constant(Tensor::vector(shifts)));
    }

    /// The layer, if it rounds its input or has blocks. A convolution that works on each pixel by itself becomes dense.
    fn narrow_layer(&mut self, weights: &ScaledWeights, precision: Precision) -> Result<Option<Value>> {
        let (mut layer, mut weights) = (self.node.op.clone(), weights.clone());
        let dims = weights.steps.dims();
        let (outputs, depth) = (dims[0], dims[dims.len() - 1]);
        let has_blocks = weights.blocks() > 1;
        let is_plain_dense = matches!(layer, Op::Dense { .. });
        let dynamic = match precision {
            // A few of a language model's channels are so large that they would leave a row's others no steps.
            Precision::Dynamic if self.known.is_decoder && can_round_by_blocks(self.node, &weights.steps) => {
                Dynamic::Blocks(grids::BLOCK)
            }
            Precision::Dynamic if depth >= MIN_NARROW_DEPTH => Dynamic::Range,
            Precision::WeightInt4 if has_blocks => Dynamic::Blocks(weights.block_size()),
            // The tied output layer of a language model, which has 8 bits.
            Precision::WeightInt4 if is_plain_dense && !weights.is_int4() && depth.is_multiple_of(grids::BLOCK) => {
                Dynamic::Blocks(grids::BLOCK)
            }
            _ => Dynamic::Off,
        };
        // A dense layer finds a range for each pixel, and a convolution only one for the image.
        if has_blocks || (dynamic != Dynamic::Off && is_dense(self.node, &weights.steps)) {
            (layer, weights.steps) = (Op::Dense { input_zero_point: 0 }, weights.steps.reshaped([outputs, depth])?);
        } else if dynamic == Dynamic::Off {
            return Ok(None);
        }
        Ok(self.builder.push_narrow_layer(&layer, dynamic, self.inputs[0], weights, self.inputs.get(2).copied()))
    }

    fn dequantized(&mut self, weights: ScaledWeights) -> Result<Value> {
        let quant = weights.quant().expect("only dense layers get blocks");
        let stored = self.builder.add_quantized_constant(weights.steps, quant)?;
        Ok(self.builder.push(Op::Dequantize, &[stored])?)
    }
}

fn unfit(node: &Node) -> Error {
    Error::ConstantNotFinite { node: node.name.to_string() }
}

/// Whether the op's inputs may stop being constants, and a small change in one makes a small change in its result.
fn takes_any_value(node: &Node) -> bool {
    use planish_ir::BinaryOp::{Add, Mul, Prelu, Sub};
    node.op.info().quant == planish_ir::QuantRule::Weighted
        || matches!(
            node.op,
            Op::MatMul { .. } | Op::Recurrent(_) | Op::Concat { .. } | Op::Binary(Add | Sub | Mul | Prelu)
        )
}

/// The nearest halves, unless the tensor is too large or too small for them.
fn halved(reals: &Tensor) -> Option<Tensor> {
    let halves: Vec<f16> = reals.values().iter().map(|&real| f16::from_f32(real)).collect();
    let (mut signal, mut noise) = (0.0, 0.0);
    for (&real, half) in reals.values::<f32>().iter().zip(&halves) {
        signal += f64::from(real).powi(2);
        noise += (f64::from(real) - half.to_f64()).powi(2);
    }
    // Normal halves have 11 bits.
    (noise <= signal / 4f64.powi(10)).then(|| Tensor::new(reals.dims(), halves))
}
