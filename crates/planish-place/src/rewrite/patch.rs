//! A node's replacement, built as a function of its own so that a device can judge it alone.

use planish_ir::{Builder, DType, Elem, Graph, Node, Op, Quant, Type, Value};

use crate::ops::{copy_constant, is_constant};

/// How many steps of 16 bits one step of 8 bits becomes. Any zero point then still fits.
pub const FINER: f32 = 128.0;

/// Its methods give `None` for what does not type, so a rule need not check everything first.
pub struct Patch<'g> {
    /// The whole graph.
    pub graph: &'g Graph,
    pub builder: Builder,
    inputs: Vec<Value>,
}

impl<'g> Patch<'g> {
    pub fn new(graph: &'g Graph, node: &Node) -> Self {
        let mut builder = Builder::new("patch");
        builder.set_source(node.name.clone());
        Self { graph, builder, inputs: vec![] }
    }

    /// Brings in a value of the whole graph.
    pub fn take(&mut self, value: Value) -> Option<Value> {
        if is_constant(self.graph, value) {
            return copy_constant(&mut self.builder, self.graph, value).ok();
        }
        self.inputs.push(value);
        self.builder.input(&self.inputs.len().to_string(), self.graph.ty(value).clone()).ok()
    }

    pub fn take_all(&mut self, values: &[Value]) -> Option<Vec<Value>> {
        values.iter().map(|&value| self.take(value)).collect()
    }

    /// The sizes of a value of the whole graph.
    pub fn dims(&self, value: Value) -> Option<Vec<usize>> {
        self.graph.ty(value).shape.fixed()
    }

    pub fn push(&mut self, op: Op, x: Value) -> Option<Value> {
        self.builder.push(op, &[x]).ok()
    }

    pub fn reshape(&mut self, x: Value, dims: &[usize]) -> Option<Value> {
        self.push(Op::Reshape { shape: dims.to_vec().into() }, x)
    }

    /// Adds an op whose result has the elements of that of `node`.
    pub fn push_like(&mut self, node: &Node, op: Op, inputs: &[Value]) -> Option<Value> {
        self.builder.push_as(op, inputs, self.graph.ty(node.result()).elem()).ok()
    }

    /// Adds an op whose result has 16 bits and this scale.
    pub fn push_wide(&mut self, op: Op, inputs: &[Value], scale: f32) -> Option<Value> {
        self.builder.push_as(op, inputs, Elem::quantized(DType::I16, Quant::per_tensor(scale, 0).ok()?)).ok()
    }

    /// The same real values as an 8-bit `x`, in 16 bits.
    pub fn widen(&mut self, x: Value) -> Option<Value> {
        let ty = self.builder.ty(x);
        let (scale, _) = ty.uniform_quant().filter(|_| ty.dtype.is_8_bit())?;
        self.push_wide(Op::Quantize, &[x], scale / FINER)
    }

    /// The function, and what its inputs are in the whole graph.
    pub fn finish(mut self, result: Value, ty: &Type) -> Option<(Graph, Vec<Value>)> {
        self.builder.output("result", Some(result).filter(|&result| self.builder.ty(result) == ty)?);
        Some((self.builder.finish().ok()?, self.inputs))
    }
}
