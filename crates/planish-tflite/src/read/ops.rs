//! Each builtin op as nodes of the graph, and the arithmetic among them.

use planish_ir::{BinaryOp, CompareOp, DType, Extreme, Op, ReduceOp, Type, UnaryOp, Value};

use super::{Operator, Reader, axis, detection, size};
use crate::builtin::Builtin;
use crate::codes;
use crate::error::{Result, fault};
use crate::schema::{
    L2_EPSILON, arithmetic, blocks, cumsum, fake_quant, gelu, leaky_relu, operator, operator_code, reducer,
    response_norm, softmax,
};

impl Reader<'_> {
    /// The value of each output.
    pub(super) fn translate(&mut self, operator: &Operator) -> Result<Vec<Value>> {
        use Builtin::*;
        let options = operator.options;
        let result = match operator.op {
            Conv2d | DepthwiseConv2d | Conv3d => self.conv(operator),
            TransposeConv | Conv3dTranspose => self.conv_transpose(operator),
            FullyConnected => self.fully_connected(operator),
            AveragePool2d | MaxPool2d | L2Pool2d => self.pool(operator),
            BatchMatmul => self.batch_matmul(operator),
            ResizeBilinear | ResizeNearestNeighbor => self.resize(operator),
            SpaceToBatchNd => self.space_to_batch(operator),
            BatchToSpaceNd => self.batch_to_space(operator),

            Abs => self.unary(operator, UnaryOp::Abs),
            Ceil => self.unary(operator, UnaryOp::Ceil),
            Cos => self.unary(operator, UnaryOp::Cos),
            Elu => self.unary(operator, UnaryOp::Elu { alpha: 1.0.into() }),
            Exp => self.unary(operator, UnaryOp::Exp),
            Floor => self.unary(operator, UnaryOp::Floor),
            Gelu if options.get(gelu::APPROXIMATE)? != 0 => self.unary(operator, UnaryOp::GeluTanh),
            Gelu => self.unary(operator, UnaryOp::Gelu),
            HardSwish => self.unary(operator, UnaryOp::HardSwish),
            LeakyRelu => self.unary(operator, UnaryOp::LeakyRelu { alpha: options.get(leaky_relu::ALPHA)?.into() }),
            Log => self.unary(operator, UnaryOp::Log),
            LogicalNot => self.unary(operator, UnaryOp::Not),
            Logistic => self.unary(operator, UnaryOp::Logistic),
            Neg => self.unary(operator, UnaryOp::Neg),
            Round => self.unary(operator, UnaryOp::Round),
            Rsqrt => self.unary(operator, UnaryOp::Rsqrt),
            Sign => self.unary(operator, UnaryOp::Sign),
            Sin => self.unary(operator, UnaryOp::Sin),
            Sqrt => self.unary(operator, UnaryOp::Sqrt),
            Tanh => self.unary(operator, UnaryOp::Tanh),
            Square => self.operand(operator, 0).and_then(|x| self.push(operator, Op::Binary(BinaryOp::Mul), &[x, x])),
            Relu => self.clamp(operator, 0.0, f32::INFINITY),
            Relu6 => self.clamp(operator, 0.0, 6.0),
            ReluN1To1 => self.clamp(operator, -1.0, 1.0),
            Relu0To1 => self.clamp(operator, 0.0, 1.0),

            Add => self.arithmetic(operator, BinaryOp::Add),
            Sub => self.arithmetic(operator, BinaryOp::Sub),
            Mul => self.arithmetic(operator, BinaryOp::Mul),
            Div => self.arithmetic(operator, BinaryOp::Div),
            Atan2 => self.binary(operator, BinaryOp::Atan2),
            BitwiseXor => self.binary(operator, BinaryOp::Xor),
            FloorDiv => self.binary(operator, BinaryOp::FloorDiv),
            FloorMod => self.binary(operator, BinaryOp::Mod),
            LogicalAnd => self.binary(operator, BinaryOp::And),
            LogicalOr => self.binary(operator, BinaryOp::Or),
            Maximum => self.binary(operator, BinaryOp::Max),
            Minimum => self.binary(operator, BinaryOp::Min),
            Pow => self.binary(operator, BinaryOp::Pow),
            Prelu => self.prelu(operator),
            RightShift => self.binary(operator, BinaryOp::ShiftRight),
            SquaredDifference => self.binary(operator, BinaryOp::SquaredDifference),
            AddN => self.add_all(operator),
            Equal => self.compare(operator, CompareOp::Equal, [0, 1]),
            NotEqual => self.compare(operator, CompareOp::NotEqual, [0, 1]),
            Less => self.compare(operator, CompareOp::Less, [0, 1]),
            LessEqual => self.compare(operator, CompareOp::LessOrEqual, [0, 1]),
            Greater => self.compare(operator, CompareOp::Less, [1, 0]),
            GreaterEqual => self.compare(operator, CompareOp::LessOrEqual, [1, 0]),
            Select | SelectV2 => self.select(operator),

            Mean => self.reduce(operator, ReduceOp::Mean),
            Sum => self.reduce(operator, ReduceOp::Sum),
            ReduceProd => self.reduce(operator, ReduceOp::Product),
            ReduceMax | ReduceAny => self.reduce(operator, ReduceOp::Max),
            ReduceMin | ReduceAll => self.reduce(operator, ReduceOp::Min),
            Cumsum => self.cumsum(operator),
            Softmax => self.apply(operator, Op::Softmax { beta: options.get(softmax::BETA)?.into() }, 1),
            LogSoftmax => self.apply(operator, Op::LogSoftmax, 1),
            L2Normalization => self.apply(operator, Op::L2Normalize { epsilon: L2_EPSILON.into() }, 1),
            LocalResponseNormalization => self.response_norm(operator),

            Shape | Rank | Range | BroadcastArgs => self.static_result(operator),
            Reshape => self.reshape(operator),
            Squeeze => self.squeeze(operator),
            ExpandDims => {
                let (x, stated) = (self.operand(operator, 0)?, self.integer(operator, 1)?);
                self.expand_dims(x, stated)
            }
            BroadcastTo => self.broadcast(operator, 0, 1),
            Fill => self.broadcast(operator, 1, 0),
            ZerosLike => self.operand(operator, 0).and_then(|x| self.zeros(operator, self.shape(x))),
            Tile => self.tile(operator),
            Transpose => self.transpose(operator),
            Pad | PadV2 | MirrorPad => self.pad(operator),
            Concatenation | Pack => self.concat(operator),
            Slice | StridedSlice => self.slice(operator),
            ReverseV2 => self.reverse(operator),
            Split | SplitV | Unpack => return self.split(operator),
            DepthToSpace => self.apply(operator, Op::DepthToSpace { block: size(options.get(blocks::SIZE)?)? }, 1),
            SpaceToDepth => self.apply(operator, Op::SpaceToDepth { block: size(options.get(blocks::SIZE)?)? }, 1),

            Gather => self.gather(operator),
            GatherNd => self.gather_nd(operator),
            EmbeddingLookup => self.embedding_lookup(operator),
            ScatterNd => self.scatter_nd(operator),
            UnsortedSegmentSum | UnsortedSegmentProd | UnsortedSegmentMax | UnsortedSegmentMin => {
                self.segments(operator)
            }
            DynamicUpdateSlice => self.dynamic_update_slice(operator),
            OneHot => self.one_hot(operator),
            ArgMax => self.arg_extreme(operator, Extreme::Largest),
            ArgMin => self.arg_extreme(operator, Extreme::Smallest),
            TopkV2 => return self.top_k(operator),
            NonMaxSuppressionV4 | NonMaxSuppressionV5 => return self.suppress_overlaps(operator),

            Where => self.operand(operator, 0).and_then(|x| self.emitter.non_zero(x, 1)),
            Unique => return self.unique(operator),
            RandomUniform | RandomStandardNormal | Multinomial => self.random(operator),

            Real => self.complex_operand(operator, 0).map(|[real, _]| real),
            Imag => self.complex_operand(operator, 0).map(|[_, imaginary]| imaginary),
            ComplexAbs => self.complex_operand(operator, 0).and_then(|z| self.emitter.complex_abs(z)),
            Rfft2d => Err(fault!("its output must be complex")),

            Cast => self.cast(operator),
            Quantize => self.apply(operator, Op::Quantize, 1),
            Dequantize => self.operand(operator, 0).and_then(|x| self.widened(x)),
            FakeQuant => self.fake_quant(operator),
            // A constant is made dense when it is read.
            Densify => self.operand(operator, 0),
            StablehloComposite => return self.inline(operator),
            Custom => return self.custom(operator),
            Svdf => self.svdf(operator),
            Lstm
            | UnidirectionalSequenceLstm
            | BidirectionalSequenceLstm
            | Rnn
            | UnidirectionalSequenceRnn
            | BidirectionalSequenceRnn => return self.recurrent(operator),
            While | If | CallOnce | VarHandle | ReadVariable | AssignVariable => unreachable!("`control` takes these"),
        };
        Ok(vec![result?])
    }

    pub(super) fn activate(&mut self, x: Value, activation: i8) -> Result<Value> {
        if activation == codes::NO_ACTIVATION {
            return Ok(x);
        }
        let op =
            codes::activation_op(activation).ok_or_else(|| fault!("has unsupported fused activation {activation}"))?;
        Ok(self.builder().push(op, &[x])?)
    }

    /// An input in the scale of the operator's output, for ops that rescale on the way in TFLite but not in the graph.
    pub(super) fn rescaled_operand(&mut self, operator: &Operator, position: usize) -> Result<Value> {
        let x = self.operand(operator, position)?;
        let ty = self.emitter.ty(x);
        let differs = ty.is_quantized() && ty.elem() != self.result_elem(operator)?;
        if differs { self.push(operator, Op::Quantize, &[x]) } else { Ok(x) }
    }

    fn unary(&mut self, operator: &Operator, op: UnaryOp) -> Result<Value> {
        self.apply(operator, Op::Unary(op), 1)
    }

    fn binary(&mut self, operator: &Operator, op: BinaryOp) -> Result<Value> {
        self.apply(operator, Op::Binary(op), 2)
    }

    fn arithmetic(&mut self, operator: &Operator, op: BinaryOp) -> Result<Value> {
        let result = self.binary(operator, op)?;
        self.activate(result, operator.options.get(arithmetic::ACTIVATION)?)
    }

    /// A 16-bit PRELU has slopes of 8 bits.
    fn prelu(&mut self, operator: &Operator) -> Result<Value> {
        let (x, mut slopes) = (self.operand(operator, 0)?, self.operand(operator, 1)?);
        let (dtype, stored) = (self.emitter.dtype(x), self.emitter.ty(slopes));
        if let Some(quant) = stored.quant.filter(|_| dtype == DType::I16 && stored.dtype == DType::I8) {
            slopes = match self.emitter.known(slopes) {
                Some(steps) => self.builder().add_quantized_constant(planish_interp::cast(&steps, dtype)?, quant)?,
                None => self.emitter.quantize_as(slopes, planish_ir::Elem::quantized(dtype, quant))?,
            };
        }
        self.push(operator, Op::Binary(BinaryOp::Prelu), &[x, slopes])
    }

    fn add_all(&mut self, operator: &Operator) -> Result<Value> {
        let (first, terms) = (self.operand(operator, 0)?, self.operands(operator)?);
        terms[1..].iter().try_fold(first, |sum, &term| self.push(operator, Op::Binary(BinaryOp::Add), &[sum, term]))
    }

    fn compare(&mut self, operator: &Operator, op: CompareOp, [left, right]: [usize; 2]) -> Result<Value> {
        let inputs = [self.operand(operator, left)?, self.operand(operator, right)?];
        self.push(operator, Op::Compare(op), &inputs)
    }

    fn select(&mut self, operator: &Operator) -> Result<Value> {
        let (mut condition, then) = (self.operand(operator, 0)?, self.operand(operator, 1)?);
        // The older op lets a vector choose whole rows.
        while operator.op == Builtin::Select && (1..self.rank(then)).contains(&self.rank(condition)) {
            condition = self.expand_dims(condition, -1)?;
        }
        let otherwise = self.operand(operator, 2)?;
        self.push(operator, Op::Select, &[condition, then, otherwise])
    }

    fn clamp(&mut self, operator: &Operator, min: f32, max: f32) -> Result<Value> {
        let x = self.rescaled_operand(operator, 0)?;
        self.push(operator, Op::clamp(min, max), &[x])
    }

    fn reduce(&mut self, operator: &Operator, op: ReduceOp) -> Result<Value> {
        let (x, stated) = (self.operand(operator, 0)?, self.integers(operator, 1)?);
        let mut axes = stated.into_iter().map(|stated| axis(stated, self.rank(x))).collect::<Result<Vec<_>>>()?;
        axes.sort_unstable();
        axes.dedup();
        self.push(operator, Op::Reduce { op, axes, keep_dims: operator.options.get(reducer::KEEP_DIMS)? != 0 }, &[x])
    }

    fn cumsum(&mut self, operator: &Operator) -> Result<Value> {
        let (x, options) = (self.operand(operator, 0)?, operator.options);
        let axis = axis(self.integer(operator, 1)?, self.rank(x))?;
        let (exclusive, reverse) = (options.get(cumsum::EXCLUSIVE)? != 0, options.get(cumsum::REVERSE)? != 0);
        self.push(operator, Op::Cumulative { op: ReduceOp::Sum, axis, exclusive, reverse }, &[x])
    }

    fn response_norm(&mut self, operator: &Operator) -> Result<Value> {
        use response_norm::{ALPHA, BETA, BIAS, RADIUS};
        let options = operator.options;
        let (radius, bias) = (size(options.get(RADIUS)?)?, options.get(BIAS)?.into());
        let (alpha, beta) = (options.get(ALPHA)?.into(), options.get(BETA)?.into());
        self.apply(operator, Op::LocalResponseNorm { before: radius, after: radius, bias, alpha, beta }, 1)
    }

    /// A cast reads the stored integers, whatever they stand for.
    fn cast(&mut self, operator: &Operator) -> Result<Value> {
        let mut x = self.operand(operator, 0)?;
        if let Some((scale, zero_point)) = self.emitter.ty(x).uniform_quant() {
            x = self.builder().formula([x], |[x]| {
                (x.apply(Op::Dequantize, &[]) / f64::from(scale)).unary(UnaryOp::Round) + f64::from(zero_point)
            })?;
        }
        self.push(operator, Op::Cast { dtype: self.result_elem(operator)?.dtype }, &[x])
    }

    fn fake_quant(&mut self, operator: &Operator) -> Result<Value> {
        let (x, options) = (self.operand(operator, 0)?, operator.options);
        let (min, max) = (options.get(fake_quant::MIN)?, options.get(fake_quant::MAX)?);
        let least = f32::from(options.get(fake_quant::NARROW_RANGE)?.min(1));
        let greatest = 2f32.powi(options.get(fake_quant::BITS)?.clamp(1, 32)) - 1.0;
        let scale = (max - min) / (greatest - least);
        let zero_point = (least - min / scale).round().clamp(least, greatest);
        let (low, high) = ((least - zero_point) * scale, (greatest - zero_point) * scale);
        Ok(self.builder().formula([x], |[x]| {
            let steps = (x.apply(Op::clamp(low, high), &[]) - f64::from(low)) / f64::from(scale);
            (steps + 0.5).unary(UnaryOp::Floor) * f64::from(scale) + f64::from(low)
        })?)
    }

    /// A custom op that has no translation is opaque, so its results are as the file states them.
    fn custom(&mut self, operator: &Operator) -> Result<Vec<Value>> {
        let name = operator.code.string(operator_code::CUSTOM_NAME)?;
        let options = operator.table.bytes(operator::CUSTOM_OPTIONS)?;
        if operator.table.get(operator::LARGE_OPTIONS_SIZE)? != 0 {
            return Err(fault!("`{name}` keeps its options outside the flatbuffer, which planish does not support"));
        }
        let inputs = self.operands(operator)?;
        if name == detection::NAME {
            return self.detection(&inputs, options);
        }
        if let Some(result) = self.custom_for_sound(&name, &inputs, options)? {
            return Ok(vec![result]);
        }
        for (&tensor, &input) in operator.inputs.iter().zip(&inputs) {
            if self.shape(input).fixed() != Some(self.tensors().dims(tensor)?) {
                return Err(fault!("the results of `{name}` are known only for the sizes that the file stores"));
            }
        }
        if name == "Convolution2DTransposeBias"
            && let Some(result) = self.mediapipe_conv_transpose(operator, &inputs, options)?
        {
            return Ok(vec![result]);
        }
        let stated = |&tensor: &i32| Ok(Type::new(self.tensors().elem(tensor)?, self.tensors().dims(tensor)?));
        let results = operator.outputs.iter().map(stated).collect::<Result<_>>()?;
        let op = Op::Opaque { name, options: options.to_vec(), results };
        Ok(self.builder().push_node(op, &inputs, None)?.results.clone())
    }

    /// Indexes in the type that the file states for an output.
    pub(super) fn indexes_as(&mut self, indexes: Value, output: Option<&i32>) -> Result<Value> {
        let dtype = output.map_or(Ok(DType::I32), |&tensor| self.tensors().elem(tensor).map(|elem| elem.dtype))?;
        Ok(self.builder().formula([indexes], |[indexes]| indexes.cast(dtype))?)
    }
}
