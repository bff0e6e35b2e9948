//! Step 5: build the quantized graph from the [`QuantTable`]. Nothing is decided here.
//!
//! Each value is made once, in the type that its producer gives, and converted only for a reader that needs another.
//! So no dequantize is ever followed by a quantize.

use std::collections::HashMap;

use planish_ir::{Builder, DType, Elem, Graph, Node, Op, QuantParams, QuantRule, Tensor, Type, Value};

use crate::scales::Groups;
use crate::table::{LayerParams, tied_layer};
use crate::weights::RoundedLayer;
use crate::{Decision, QuantTable, Result, compress};

pub fn rewrite(old: &Graph, table: &QuantTable) -> Result<Graph> {
    let mut rewrite = Rewrite::start(old, table)?;
    (0..old.nodes().len()).try_for_each(|position| rewrite.apply(position, table))?;
    for port in old.outputs() {
        rewrite.builder.set_source(port.name.as_str());
        let output = rewrite.value(port.value, table.port_elem(old, port.value)?)?;
        rewrite.builder.output(&port.name, output);
    }
    Ok(rewrite.builder.finish()?)
}

/// Keys are values of the old graph.
pub struct Rewrite<'a> {
    old: &'a Graph,
    builder: Builder,
    /// Each input and result as its producer gives it.
    made: HashMap<Value, Value>,
    /// Constants, and values in other types.
    converted: HashMap<(Value, Elem), Value>,
}

impl<'a> Rewrite<'a> {
    /// A graph with its inputs, and no node yet.
    pub fn start(old: &'a Graph, table: &QuantTable) -> Result<Self> {
        let (mut builder, mut made) = (Builder::new(old.name()), HashMap::new());
        for port in old.inputs() {
            let ty = Type::new(table.port_elem(old, port.value)?, old.ty(port.value).shape.clone());
            made.insert(port.value, builder.input(&port.name, ty)?);
        }
        Ok(Self { old, builder, made, converted: HashMap::new() })
    }

    /// The new graph so far.
    pub fn graph(&self) -> &Graph {
        &self.builder
    }

    /// Each old value with each new one that stands for it.
    pub fn copies(&self) -> impl Iterator<Item = (Value, Value)> {
        let converted = self.converted.iter().map(|((old, _), new)| (old, new));
        self.made.iter().chain(converted).map(|(&old, &new)| (old, new))
    }

    /// Adds the node at `position`.
    pub fn apply(&mut self, position: usize, table: &QuantTable) -> Result<()> {
        let (old, decision) = (self.old, table.decisions[position]);
        let node = &old.nodes()[position];
        let tied = tied_layer(old, &table.decisions, node).and_then(|layer| table.layers[layer].as_ref());
        self.builder.set_source(node.name.clone());
        let results = match (decision.dtype(), &table.layers[position]) {
            (_, Some(layer)) => vec![self.layer(node, layer, table.layer_params(old, position)?)?],
            (Some(dtype), None) => vec![self.integer(node, table.scales.of(dtype))?],
            _ if let Some(layer) = tied => vec![self.tied_lookup(node, layer)?],
            _ if decision == Decision::NarrowRows => vec![self.narrow_lookup(node)?],
            _ if decision != Decision::Dissolve => self.keep(node)?,
            _ if node.op == Op::Dequantize => vec![self.unchanged(node.inputs[0])?],
            _ => vec![self.value(node.inputs[0], old.ty(node.result()).elem())?],
        };
        self.made.extend(node.results.iter().copied().zip(results));
        Ok(())
    }

    /// An old value with the given elements.
    pub fn value(&mut self, old: Value, elem: Elem) -> Result<Value> {
        if let Some(&value) = self.converted.get(&(old, elem.clone())) {
            return Ok(value);
        }
        let value = match self.old.constant(old) {
            Some(constant) => {
                let params = QuantParams::of(&elem).filter(|_| constant.dtype() == DType::F32);
                let stored = params.map(|params| params.store_all(constant));
                self.builder.add_quantized_constant(stored.unwrap_or_else(|| constant.clone()), elem.quant.clone())?
            }
            None if self.builder.ty(self.made[&old]).elem() == elem => self.made[&old],
            None => {
                let op = if elem.quant.is_some() { Op::Quantize } else { Op::Dequantize };
                self.builder.push_as(op, &[self.made[&old]], elem.clone())?
            }
        };
        self.converted.insert((old, elem), value);
        Ok(value)
    }

    fn unchanged(&mut self, old: Value) -> Result<Value> {
        self.value(old, self.old.ty(old).elem())
    }

    fn keep(&mut self, node: &Node) -> Result<Vec<Value>> {
        let inputs = node.inputs.iter().map(|&input| self.unchanged(input)).collect::<Result<Vec<_>>>()?;
        Ok(self.builder.push_node(node.op.clone(), &inputs, self.old.declared_elem(node).as_ref())?.results.clone())
    }

    fn integer(&mut self, node: &Node, groups: &Groups) -> Result<Value> {
        let mut inputs = vec![];
        for &input in &node.inputs {
            let is_index = self.old.ty(input).dtype != DType::F32;
            inputs.push(if is_index {
                self.unchanged(input)?
            } else {
                self.value(input, groups.operand_params(self.old, node, input)?.elem()?)?
            });
        }
        Ok(match node.op.info().quant {
            QuantRule::PlainResult => self.builder.push(node.op.clone(), &inputs)?,
            _ => self.builder.push_as(node.op.clone(), &inputs, groups.params(node.result()).elem()?)?,
        })
    }

    fn layer(&mut self, node: &Node, layer: &RoundedLayer, params: LayerParams) -> Result<Value> {
        let LayerParams { input, result, .. } = params;
        let x = self.value(node.inputs[0], input.elem()?)?;
        // Layers that shared their weights still do, unless one had to widen a scale.
        let key = (node.inputs[1], Elem::quantized(DType::I8, layer.quant.clone()));
        let weights = match self.converted.get(&key) {
            Some(&shared) => shared,
            None => self.builder.add_quantized_constant(layer.weights.clone(), layer.quant.clone())?,
        };
        self.converted.insert(key, weights);
        let Some(result) = result else {
            // Lowering makes an integer product of a float layer whose operands are both dequantized.
            let [x, weights] = [x, weights].map(|stored| self.builder.push(Op::Dequantize, &[stored]));
            let bias = self.builder.add_constant(layer.real_bias(input));
            return Ok(self.builder.push(node.op.clone(), &[x?, weights?, bias])?);
        };
        let bias = self.builder.add_constant(layer.stored_bias(input));
        Ok(self.builder.push_as(node.op.clone(), &[x, weights, bias], result.elem()?)?)
    }

    fn narrow_lookup(&mut self, lookup: &Node) -> Result<Value> {
        let table = compress::NarrowTable::int8(self.old, lookup)?;
        let indexes = self.unchanged(lookup.inputs[1])?;
        table.rows(&mut self.builder, indexes)
    }

    /// Reads the rows from the very integers that `layer` has, so that they are stored once.
    fn tied_lookup(&mut self, lookup: &Node, layer: &RoundedLayer) -> Result<Value> {
        let scales = Tensor::new([layer.quant.scales().len(), 1], layer.quant.scales().to_vec());
        let table = compress::NarrowTable {
            stored: layer.weights.clone(),
            scales: Some(scales),
            width: layer.weights.dims()[1],
        };
        let indexes = self.unchanged(lookup.inputs[1])?;
        table.rows(&mut self.builder, indexes)
    }
}
