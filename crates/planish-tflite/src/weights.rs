//! Constant weights, which change their layout between a file and a graph and stay compressed meanwhile.

use planish_ir::{Builder, DType, Graph, Op, Quant, Span, Tensor, Value};

use crate::error::Result;

/// Leads from depthwise weights in a file, `[1, H, W, O]`, to those in a graph, `[O, H, W, 1]`, and back.
pub const SWAP_ENDS: [usize; 4] = [3, 1, 2, 0];

pub struct Weights {
    pub data: Tensor,
    pub quant: Option<Quant>,
    /// The op that makes f32 of them before they are used.
    pub widening: Option<Op>,
}

impl Weights {
    /// Finds a constant, or one that is dequantized or cast from f16.
    pub fn of(graph: &Graph, value: Value) -> Option<Self> {
        let widens = |node: &&planish_ir::Node| match node.op {
            Op::Cast { dtype: DType::F32 } => graph.ty(node.inputs[0]).dtype == DType::F16,
            _ => node.op == Op::Dequantize,
        };
        let widening = graph.producer(value).filter(widens);
        let stored = widening.map_or(value, |node| node.inputs[0]);
        let (data, quant) = (graph.constant(stored)?.clone(), graph.ty(stored).quant.clone());
        Some(Self { data, quant, widening: widening.map(|node| node.op.clone()) })
    }

    pub fn transposed(self, perm: &[usize]) -> Result<Self> {
        self.rearranged(Op::Transpose { perm: perm.to_vec() }, |axis| perm.iter().position(|&source| source == axis))
    }

    /// With a new axis of size 1 at this position.
    pub fn expanded(self, position: usize) -> Result<Self> {
        let mut dims = self.data.dims().to_vec();
        dims.insert(position, 1);
        self.rearranged(Op::Reshape { shape: dims[..].into() }, |axis| Some(axis + usize::from(axis >= position)))
    }

    /// Those of a convolution over two axes, with each filter turned by half a circle.
    pub fn with_taps_reversed(self) -> Result<Self> {
        self.rearranged(Op::Slice { spans: vec![Span::ALL, Span::REVERSED, Span::REVERSED, Span::ALL] }, Some)
    }

    /// Blocks cannot be rearranged, so such weights become floats.
    fn rearranged(self, op: Op, new_axis: impl Fn(usize) -> Option<usize>) -> Result<Self> {
        match self.quant.as_ref().map(|quant| quant.moved(new_axis)) {
            Some(None) => Ok(Self { data: planish_interp::apply(op, &self.to_f32()?)?, quant: None, widening: None }),
            quant => Ok(Self {
                data: planish_interp::apply(op, &self.data)?,
                quant: quant.flatten(),
                widening: self.widening,
            }),
        }
    }

    /// The scales with which a file holds them two to a byte, if they are symmetric i4.
    pub fn int4_scales(&self) -> Option<&Quant> {
        let suits = |quant: &&Quant| quant.axis().is_some() && quant.is_symmetric();
        self.quant.as_ref().filter(suits).filter(|_| self.data.dtype() == DType::I4)
    }

    /// The real values.
    pub fn to_f32(&self) -> Result<Tensor> {
        match &self.quant {
            Some(quant) => Ok(self.data.dequantized(Some(quant))),
            None => Ok(planish_interp::cast(&self.data, DType::F32)?),
        }
    }

    pub fn add_to(self, builder: &mut Builder) -> Result<Value> {
        let stored = builder.add_quantized_constant(self.data, self.quant)?;
        Ok(self.widening.map_or(Ok(stored), |op| builder.push(op, &[stored]))?)
    }
}
