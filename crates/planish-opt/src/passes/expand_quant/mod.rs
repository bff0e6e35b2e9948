//! Turns quantized types into plain integers, and quantized ops into integer ops: integer-only inference, as in Jacob
//! et al., "Quantization and Training of Neural Networks for Efficient Integer-Arithmetic-Only Inference" (2018).
//!
//! A stored `q` means `scale * (q - zero_point)`. An op works on the differences from the zero points in i32, and one
//! factor then takes the result to its own scale. With scales of 0.5 and 0.1 for the inputs and 0.2 for the result, a
//! product is `(a - za) * (b - zb) * 0.25 + zy`. Every such multiplier is derived here, so the interpreter and all
//! targets agree on each bit. An op without an integer recipe goes through f32.

mod convert;
mod elementwise;
mod layers;
mod lstm;
mod micro;
mod multiplier;
mod short;
mod softmax;
mod tables;

use planish_ir::{
    BinaryOp, Builder, DType, Float, Graph, Node, Op, QuantParams, QuantRule, ReduceOp, Result, Rewriter, Rounding,
    Tensor, Type, UnaryOp, Value,
};

use super::Options;

pub(super) fn run(graph: &Graph, options: &Options) -> Result<Graph> {
    let plain = |ty: &Type| Type::new(ty.dtype, ty.shape.clone());
    let mut rewriter = Rewriter::with_inputs(graph, |port| plain(graph.ty(port.value)))?;
    for value in graph.values().filter(|&value| graph.ty(value).is_quantized()) {
        if let Some(tensor) = graph.constant(value) {
            let stored = rewriter.add_constant(tensor.clone());
            rewriter.replace(value, stored);
        }
    }
    for node in graph.nodes() {
        if let Some(product) = graph.integer_product(node) {
            let bias = rewriter.enter(node).get(2).copied();
            let [x, w] = [product.input.integers, product.weights]
                .map(|old| StoredValue { value: rewriter.get(old), ty: graph.ty(old) });
            let mut expander = Expander { builder: &mut rewriter, rounding: options.rounding };
            let result = expander.real_product(&node.op, x, &product.input.moves, w, bias);
            rewriter.replace(node.result(), result.map_err(|error| error.at(&node.name, &node.op))?);
            continue;
        }
        let is_plain = node.inputs.iter().chain(&node.results).all(|&value| !graph.ty(value).is_quantized());
        if is_plain || node.op.has_bodies() {
            rewriter.copy(node)?;
            continue;
        }
        if let Op::Opaque { name, options, results } = &node.op {
            let (name, options, results) = (name.clone(), options.clone(), results.iter().map(plain).collect());
            rewriter.copy_as(node, Op::Opaque { name, options, results })?;
            continue;
        }
        let values = rewriter.enter(node).into_iter();
        let inputs: Vec<_> =
            values.zip(&node.inputs).map(|(value, &old)| StoredValue { value, ty: graph.ty(old) }).collect();
        let mut expander = Expander { builder: &mut rewriter, rounding: options.rounding };
        if let Op::Recurrent(layer) = &node.op {
            let results = expander.lstm(layer, &inputs).map_err(|error| error.at(&node.name, &node.op))?;
            node.results.iter().zip(results).for_each(|(&old, new)| rewriter.replace(old, new));
            continue;
        }
        let result = expander.expand(node, &inputs, graph.ty(node.result()));
        rewriter.replace(node.result(), result.map_err(|error| error.at(&node.name, &node.op))?);
    }
    rewriter.finish()
}

/// Stored integers in the new graph, with the type that they had in the old one.
#[derive(Clone, Copy)]
struct StoredValue<'a> {
    value: Value,
    ty: &'a Type,
}

fn params(ty: &Type) -> QuantParams {
    QuantParams::of(&ty.elem()).expect("the verifier allows only a single scale here")
}

struct Expander<'a> {
    builder: &'a mut Builder,
    rounding: Rounding,
}

impl Expander<'_> {
    fn expand(&mut self, node: &Node, inputs: &[StoredValue], result: &Type) -> Result<Value> {
        let (op, x) = (&node.op, inputs[0]);
        let recipe = match op {
            Op::Quantize => Some(self.convert(x, result)?),
            Op::Dequantize => Some(self.dequantize(x)?),
            _ if op.info().quant == QuantRule::PlainResult => Some(self.order(op, inputs)?),
            _ => self.recipe(op, inputs, params(result))?,
        };
        recipe.map_or_else(|| self.through_floats(op, inputs, result), Ok)
    }

    /// The op in integers, if it has a recipe for these types.
    fn recipe(&mut self, op: &Op, inputs: &[StoredValue], result: QuantParams) -> Result<Option<Value>> {
        let (x, is_tflm) = (inputs[0], self.rounding == Rounding::Tflm);
        if op.info().quant == QuantRule::SameScale {
            let exact = match op {
                Op::Resize(resize) if is_tflm => self.bilinear(resize, x)?,
                _ => None,
            };
            return exact.map_or_else(|| self.on_stored_values(op, inputs, result), Ok).map(Some);
        }
        let is_short = |ty: &Type| ty.dtype == DType::I16 && matches!(ty.uniform_quant(), Some((_, 0)));
        // A bias is wider by nature.
        let is_8_bit = result.dtype.is_8_bit() && inputs.iter().take(2).all(|input| input.ty.dtype.is_8_bit());
        let is_16_bit = (result.dtype, result.zero_point) == (DType::I16, 0) && is_short(x.ty);
        let is_uniform = is_8_bit || (is_tflm && is_16_bit && inputs.iter().all(|input| is_short(input.ty)));
        Ok(Some(match *op {
            Op::Conv { .. } | Op::ConvTranspose { .. } | Op::Dense { .. } | Op::MatMul { .. } if is_8_bit => {
                return self.product(op, inputs, result);
            }
            Op::Conv { .. } | Op::ConvTranspose { .. } | Op::Dense { .. }
                if is_16_bit && inputs[1].ty.dtype == DType::I8 =>
            {
                self.short_product(op, inputs, result)?
            }
            _ if !is_uniform => return Ok(None),
            Op::Unary(UnaryOp::LeakyRelu { alpha }) if is_tflm && alpha.0 > 0.0 => {
                self.two_slopes(x, None, alpha.0, result)?
            }
            Op::Unary(op) if is_8_bit => self.function(op, x, result)?,
            Op::Binary(op @ (BinaryOp::Add | BinaryOp::Sub)) => self.add(op, x, inputs[1], result)?,
            Op::Binary(BinaryOp::Mul) => {
                match self.gated(x, inputs[1], result)?.or(self.gated(inputs[1], x, result)?) {
                    Some(lookup) => lookup,
                    None => self.multiply(x, inputs[1], result)?,
                }
            }
            Op::Binary(BinaryOp::Prelu) if is_tflm => {
                self.two_slopes(x, Some(inputs[1]), params(inputs[1].ty).scale, result)?
            }
            Op::Binary(BinaryOp::Prelu) => self.prelu(x, inputs[1], result)?,
            Op::Binary(BinaryOp::SquaredDifference) if is_tflm => self.squared_difference(x, inputs[1], result)?,
            Op::Reduce { op: op @ (ReduceOp::Sum | ReduceOp::Mean), ref axes, keep_dims } => {
                return self.sum(op, x, axes, keep_dims, result);
            }
            Op::Softmax { beta } if is_8_bit => return self.softmax(x, beta.0, result),
            _ => return Ok(None),
        }))
    }

    /// Comparisons and rankings. Stored values of one type are in the order of their real ones.
    fn order(&mut self, op: &Op, inputs: &[StoredValue]) -> Result<Value> {
        let is_one_type = inputs.iter().all(|input| input.ty.elem() == inputs[0].ty.elem());
        let comparable = |&input: &StoredValue| if is_one_type { Ok(input.value) } else { self.dequantize(input) };
        let values = inputs.iter().map(comparable).collect::<Result<Vec<_>>>()?;
        self.builder.push(op.clone(), &values)
    }

    /// An op whose inputs and result share a type works on the stored values, once its real attributes are stored too.
    fn on_stored_values(&mut self, op: &Op, inputs: &[StoredValue], shared: QuantParams) -> Result<Value> {
        let values: Vec<_> = inputs.iter().map(|input| input.value).collect();
        let stored = |real: &Float| shared.store(real.0);
        let op = match op {
            Op::Clamp { min, max } if (stored(min), stored(max)) == shared.limits() => return Ok(values[0]),
            Op::Clamp { min, max } => Op::clamp(stored(min) as f32, stored(max) as f32),
            Op::Pad { pads, value } => Op::Pad { pads: pads.clone(), value: Float(stored(value) as f32) },
            other => other.clone(),
        };
        self.builder.push(op, &values)
    }

    /// The way of an op that has no integer recipe: dequantize, compute in f32, quantize.
    fn through_floats(&mut self, op: &Op, inputs: &[StoredValue], result: &Type) -> Result<Value> {
        let mut floats = Vec::new();
        for (index, &input) in inputs.iter().enumerate() {
            let is_bias = op.info().quant == QuantRule::Weighted && index == 2;
            floats.push(if is_bias { self.float_bias(inputs)? } else { self.dequantize(input)? });
        }
        let real = self.builder.push(op.clone(), &floats)?;
        self.quantize(real, result)
    }

    fn cast(&mut self, x: Value, dtype: DType) -> Result<Value> {
        if self.builder.ty(x).dtype == dtype { Ok(x) } else { self.builder.push(Op::Cast { dtype }, &[x]) }
    }

    fn with_constant(&mut self, op: BinaryOp, x: Value, constant: Tensor) -> Result<Value> {
        let constant = self.builder.add_constant(constant);
        self.builder.push(Op::Binary(op), &[x, constant])
    }

    /// The stored values less their zero point, as i32.
    fn centered(&mut self, x: StoredValue) -> Result<Value> {
        let wide = self.cast(x.value, DType::I32)?;
        let zero_points = convert::quant(x.ty).zero_points();
        if zero_points.iter().all(|&zero_point| zero_point == 0) {
            return Ok(wide);
        }
        self.with_constant(BinaryOp::Sub, wide, convert::along_axis(x.ty, zero_points.to_vec()))
    }
}
