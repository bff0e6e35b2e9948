//! Each node as the builtin op that says it, and the arithmetic among them.

use planish_ir::{DType, Dim, Node, Op, Size, UnaryOp};

use super::Writer;
use crate::builtin::Builtin;
use crate::codes::dtype_code;
use crate::error::Result;
use crate::form::is_offset_int16;
use crate::schema::{
    arg_extreme, arithmetic, blocks, concatenation, cumsum, gather, gelu, leaky_relu, reducer, softmax,
};
use crate::weights::Weights;

impl Writer<'_> {
    pub(super) fn translate(&mut self, node: &Node, op: Builtin) -> Result<()> {
        match &node.op {
            Op::Conv { window, groups, .. } => self.conv(node, op, window, *groups),
            Op::ConvTranspose { window, output_padding, .. } => self.conv_transpose(node, window, output_padding),
            Op::ScaledConv { window, .. } => self.conv(node, op, window, 1),
            Op::Dense { .. } | Op::ScaledDense { .. } => self.dense(node),
            Op::Dequantize if self.graph.constant(node.inputs[0]).is_some() => {
                let stored = Weights::of(self.graph, node.inputs[0]).expect("the input is a constant");
                let stored = self.compressed(&stored)?;
                self.emit(node, op, &[stored], |_| {})
            }
            Op::Dequantize if is_offset_int16(self.graph.ty(node.inputs[0])) => self.dequantize_by_steps(node),
            Op::While { .. } | Op::If { .. } => self.control(node, op),
            Op::Recurrent(layer) => self.lstm(node, layer),
            Op::MatMul { .. } => self.matmul(node),
            Op::MaxPool { kernel, window } | Op::AvgPool { kernel, window } => self.pool(node, op, kernel, window),
            Op::Resize(resize) => self.resize(node, resize),

            Op::Binary(_) if matches!(op, Builtin::Add | Builtin::Sub | Builtin::Mul | Builtin::Div) => {
                self.arithmetic(node, op)
            }
            Op::Unary(UnaryOp::GeluTanh) => self.direct(node, op, &[], |options| options.set(gelu::APPROXIMATE, 1)),
            Op::Unary(UnaryOp::LeakyRelu { alpha }) => {
                self.direct(node, op, &[], |options| options.set(leaky_relu::ALPHA, alpha.0))
            }
            Op::Clamp { min, max } if op == Builtin::Maximum => self.clamp(node, min.0, max.0),
            Op::Softmax { beta } => self.direct(node, op, &[], |options| options.set(softmax::BETA, beta.0)),
            Op::Reduce { axes, keep_dims, .. } => {
                let axes = self.integers("axes", axes)?;
                self.direct(node, op, &[axes], |options| options.set(reducer::KEEP_DIMS, (*keep_dims).into()))
            }
            &Op::Cumulative { axis, exclusive, reverse, .. } => {
                let axis = self.integer("axis", axis)?;
                self.direct(node, op, &[axis], |options| {
                    options.set(cumsum::EXCLUSIVE, exclusive.into());
                    options.set(cumsum::REVERSE, reverse.into());
                })
            }

            Op::Sizes { sizes } => {
                let sizes = self.sizes("sizes", sizes)?;
                self.emit(node, op, &[sizes], |_| {})
            }
            // Sizes are computed in i32 in the first place.
            Op::Cast { dtype: DType::I32 }
                if let Some(Op::Sizes { sizes }) = self.graph.producer(node.inputs[0]).map(|source| &source.op)
                    && !self.port_names.contains_key(&node.result()) =>
            {
                self.tensors[node.result().index()] = Some(self.sizes("sizes", sizes)?);
                Ok(())
            }
            Op::Iota { .. } | Op::DataSize { .. } => self.range(node),
            Op::Reshape { shape } => {
                let shape = self.reshape_target(shape)?;
                self.direct(node, op, shape.as_slice(), |_| {})
            }
            Op::Broadcast { shape } => {
                let own = self.graph.ty(node.inputs[0]).shape.iter();
                let repeats = own
                    .zip(shape.iter())
                    .map(|(own, whole)| if *own == Dim::Fixed(1) { whole.size() } else { Size::ONE });
                let (x, repeats) = (self.operand(node.inputs[0])?, self.sizes("repeats", repeats)?);
                self.emit(node, op, &[x, repeats], |_| {})
            }
            Op::Transpose { perm: sizes } | Op::Tile { repeats: sizes } => {
                let sizes = self.integers("axes", sizes)?;
                self.direct(node, op, &[sizes], |_| {})
            }
            Op::Pad { pads, .. } | Op::PadWith { pads, .. } => self.pad(node, op, pads),
            Op::Slice { spans } if op == Builtin::Slice => self.slice(node, spans),
            Op::Slice { spans } => self.strided_slice(node, spans),
            &Op::Concat { axis } => self.direct(node, op, &[], |options| options.set(concatenation::AXIS, axis as i32)),
            &Op::DepthToSpace { block } | &Op::SpaceToDepth { block } => {
                self.direct(node, op, &[], |options| options.set(blocks::SIZE, block as i32))
            }

            &Op::Gather { axis, batch_dims } => self.direct(node, op, &[], |options| {
                options.set(gather::AXIS, axis as i32);
                options.set(gather::BATCH_DIMS, batch_dims as i32);
            }),
            &Op::Scatter { combine } => self.scatter(node, op, combine),
            Op::DynamicUpdateSlice => {
                let inputs = self.operands(node)?;
                self.emit(node, op, &[inputs[0], inputs[2], inputs[1]], |_| {})
            }
            &Op::ArgExtreme { axis, .. } => {
                let axis = self.integer("axis", axis)?;
                self.direct(node, op, &[axis], |options| options.set(arg_extreme::OUTPUT_TYPE, dtype_code(DType::I32)))
            }
            &Op::TopK { k, .. } => self.top_k(node, k),
            &Op::NonMaxSuppression { limit, iou_threshold, score_threshold } => {
                self.suppress_overlaps(node, limit, iou_threshold.0, score_threshold.0)
            }
            Op::Opaque { name, options, .. } => {
                let inputs = self.operands(node)?;
                let results = node.results.iter().map(|&result| self.define(result, &node.name));
                let results = results.collect::<Result<Vec<_>>>()?;
                self.file.custom_operator(name, options, &inputs, &results);
                Ok(())
            }
            _ => self.direct(node, op, &[], |_| {}),
        }
    }

    fn arithmetic(&mut self, node: &Node, op: Builtin) -> Result<()> {
        let (inputs, x) = (self.operands(node)?, self.graph.ty(node.inputs[0]));
        self.emit_activated(node, op, &inputs, |options, activation| {
            options.set(arithmetic::ACTIVATION, activation);
            if x.dtype == DType::I16 && matches!(op, Builtin::Add | Builtin::Sub) {
                options.set(arithmetic::POWER_OF_TWO_SCALES, 0);
            }
        })
    }

    /// `(cast(x) - zero_point) * scale`
    fn dequantize_by_steps(&mut self, node: &Node) -> Result<()> {
        let (scale, zero_point) = self.graph.ty(node.inputs[0]).uniform_quant().expect("the input has one scale");
        let (stored, real) = (self.operand(node.inputs[0])?, self.graph.ty(node.result()));
        let terms = [self.helper(Builtin::Cast, &[stored], real)?, self.element(real, zero_point as f32)?];
        let factors = [self.helper(Builtin::Sub, &terms, real)?, self.element(real, scale)?];
        let result = self.define(node.result(), &node.name)?;
        self.file.operator(Builtin::Mul, real.dtype, &factors, &[result], |_| {});
        Ok(())
    }

    /// TFLite Micro has RELU and RELU6; any other clamp becomes a maximum, a minimum or both.
    fn clamp(&mut self, node: &Node, min: f32, max: f32) -> Result<()> {
        let (ty, mut x) = (self.graph.ty(node.inputs[0]), self.operand(node.inputs[0])?);
        if min != f32::NEG_INFINITY && max != f32::INFINITY {
            let inputs = [x, self.element(ty, min)?];
            x = self.helper(Builtin::Maximum, &inputs, ty)?;
        }
        let (op, bound) = if max == f32::INFINITY { (Builtin::Maximum, min) } else { (Builtin::Minimum, max) };
        let inputs = [x, self.element(ty, bound)?];
        self.emit(node, op, &inputs, |_| {})
    }
}
