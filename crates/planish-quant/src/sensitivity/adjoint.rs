//! Reverse-mode differentiation: a graph that carries random noise from a model's outputs back to its values.
//!
//! If each output element gets a random sign `r`, the gradient `g` of `Σ r y` at an element has the mean square
//! `Σ (∂y/∂x)²`, which is what a unit of noise there adds to the outputs (Hutchinson's estimator). One backward pass
//! gives that for every element of every value.
//!
//! ```text
//! y = dense(relu(x), w)      g_y = r      g_x = dense(g_y, wᵀ) * slope of relu at x
//! ```
//!
//! The gradients only weigh errors, so an op without a rule is simply taken to pass noise on unchanged.

use std::collections::{HashMap, HashSet};

use planish_ir::{
    BinaryOp, DType, Dim, Expr, ExprBuilder, Graph, Node, Op, Padding, ReduceOp, Response, Rewriter, Shape, Size, Span,
    Tensor, Type, UnaryOp, Value, Window,
};

use crate::{Result, channels, decide};

/// A further input, which is to be filled with random signs.
pub struct NoiseInput {
    pub shape: Shape,
    pub seed: Option<Seed>,
}

/// Where noise starts.
#[derive(Clone, Copy)]
pub struct Seed {
    /// Its errors count.
    pub value: Value,
    /// The number of the output that it is a part of.
    pub output: usize,
    /// What a softmax or a sigmoid makes of it on the way there.
    pub probabilities: Option<Value>,
}

/// A value whose gradient is wanted.
pub struct Wanted {
    pub value: Value,
    /// For each channel, a step at which to try rounding it.
    pub steps: Option<Vec<f32>>,
}

pub struct Adjoint {
    /// Its inputs are the model's and then the `noises`. Its outputs are the [`channel_sums`] of each value in `reached`,
    /// and then the model's.
    pub graph: Graph,
    /// So many of its first nodes are the model's.
    pub forward_nodes: usize,
    pub noises: Vec<NoiseInput>,
    /// Values of the model.
    pub reached: Vec<Value>,
}

impl Adjoint {
    pub fn of(model: &Graph, wanted: &[Wanted]) -> Result<Self> {
        let mut builder = Rewriter::new(model)?;
        model.nodes().iter().try_for_each(|node| push_forward(&mut builder, model, node))?;
        let forward = builder.nodes().to_vec();
        let copies: Vec<Value> = wanted.iter().map(|wanted| builder.get(wanted.value)).collect();
        let mut leads_to_wanted: HashSet<Value> = copies.iter().copied().collect();
        for node in &forward {
            if node.inputs.iter().any(|input| leads_to_wanted.contains(input)) {
                leads_to_wanted.extend(&node.results);
            }
        }
        let mut pass = BackwardPass { builder, leads_to_wanted, gradients: HashMap::new(), noises: vec![], outputs: 0 };
        for port in model.outputs() {
            let output = pass.builder.get(port.value);
            pass.seed(output)?;
        }
        forward.iter().rev().try_for_each(|node| pass.step(node))?;

        let mut reached = vec![];
        for (&Wanted { value, ref steps }, &copy) in wanted.iter().zip(&copies) {
            let Some(&gradient) = pass.gradients.get(&copy) else { continue };
            let channels = channels::count(model.ty(value));
            let sums =
                pass.builder.formula([copy, gradient], |[x, g]| channel_sums(x, g, channels, steps.as_deref()))?;
            pass.builder.output(&format!("planish.gain.{}", reached.len()), sums);
            reached.push(value);
        }
        Ok(Self { graph: pass.builder.finish()?, forward_nodes: forward.len(), noises: pass.noises, reached })
    }
}

/// Norms and attention are differentiated through the ops that define them.
fn push_forward(builder: &mut Rewriter, model: &Graph, node: &Node) -> Result<()> {
    let expands = matches!(
        node.op,
        Op::LayerNorm { .. } | Op::RmsNorm { .. } | Op::L2Normalize { .. } | Op::LogSoftmax | Op::Attention { .. }
    );
    if !expands || model.ty(node.result()).dtype != DType::F32 {
        return Ok(builder.copy(node)?);
    }
    let inputs = builder.enter(node);
    let results = builder.push_expansion(&node.op, &inputs, None)?;
    builder.replace(node.result(), results[0]);
    Ok(())
}

struct BackwardPass<'g> {
    builder: Rewriter<'g>,
    /// No gradient is needed for any other value.
    leads_to_wanted: HashSet<Value>,
    gradients: HashMap<Value, Value>,
    noises: Vec<NoiseInput>,
    /// How many values have been taken as outputs.
    outputs: usize,
}

impl BackwardPass<'_> {
    fn needs_gradient(&self, value: Value) -> bool {
        let ty = self.builder.ty(value);
        self.leads_to_wanted.contains(&value) && (ty.dtype == DType::F32 || ty.is_quantized())
    }

    fn noise(&mut self, like: Value, seed: Option<Seed>) -> Result<Value> {
        let shape = self.builder.ty(like).shape.clone();
        let input = self
            .builder
            .input(&format!("planish.noise.{}", self.noises.len()), Type::new(DType::F32, shape.clone()))?;
        self.noises.push(NoiseInput { shape, seed });
        Ok(input)
    }

    fn add(&mut self, value: Value, term: Value) -> Result<()> {
        let sum = match self.gradients.get(&value) {
            Some(&earlier) => self.builder.push(Op::Binary(BinaryOp::Add), &[earlier, term])?,
            None => term,
        };
        self.gradients.insert(value, sum);
        Ok(())
    }

    /// Starts noise at each part that is joined into `output`. For probabilities it starts at the logits, since few samples
    /// leave a classifier in enough doubt to show its slope.
    fn seed(&mut self, output: Value) -> Result<()> {
        let mut open = vec![(output, None)];
        while let Some((value, probabilities)) = open.pop() {
            let maker = self.builder.producer(value);
            if let Some(Node { op: Op::Softmax { .. } | Op::Unary(UnaryOp::Logistic), inputs, .. }) = maker {
                open.push((inputs[0], Some(value)));
            } else if let Some(Node {
                op: Op::Concat { .. } | Op::Reshape { .. } | Op::Transpose { .. }, inputs, ..
            }) = maker
            {
                open.extend(inputs.iter().map(|&input| (input, probabilities)));
            } else if self.needs_gradient(value) {
                let noise = self.noise(value, Some(Seed { value, output: self.outputs, probabilities }))?;
                self.add(value, noise)?;
            }
        }
        self.outputs += 1;
        Ok(())
    }

    fn step(&mut self, node: &Node) -> Result<()> {
        let positions = (0..node.inputs.len()).filter(|&position| self.needs_gradient(node.inputs[position]));
        let positions: Vec<usize> = positions.collect();
        if matches!(node.op.info().response, Response::Jumps | Response::Rounds) {
            // What is only ranked or compared matters as an output does.
            for input in positions.into_iter().map(|position| node.inputs[position]) {
                if !self.gradients.contains_key(&input) {
                    self.seed(input)?;
                }
            }
            return Ok(());
        }
        let reached = node.results.iter().find_map(|result| Some((*result, *self.gradients.get(result)?)));
        let Some((result, gradient)) = reached else { return Ok(()) };
        self.builder.stand_for(node);
        let is_float = decide::data_inputs(node).all(|input| self.builder.ty(input).dtype == DType::F32);
        let converts = matches!(node.op, Op::Quantize | Op::Dequantize);
        for position in positions {
            let values = [&[gradient, result], &node.inputs[..]].concat();
            let by_rule = ExprBuilder::write(&mut self.builder, &values, |values| {
                let (g, y, inputs) = (values[0], values[1], &values[2..]);
                let found = if is_float || converts { rule(&node.op, g, y, inputs, position)? } else { None };
                Ok(found.into_iter().collect())
            })?;
            let term = match by_rule.first() {
                Some(&term) => term,
                None => {
                    let noise = self.noise(node.inputs[position], None)?;
                    self.builder.formula([noise, gradient], |[noise, g]| with_energy_of(noise, g))?
                }
            };
            self.add(node.inputs[position], term)?;
        }
        Ok(())
    }
}

/// What the input at `position` gets of the gradient `g` of the result `y`, if the op has a rule.
fn rule<'s>(
    op: &Op,
    g: Expr<'s>,
    y: Expr<'s>,
    inputs: &[Expr<'s>],
    position: usize,
) -> planish_ir::Result<Option<Expr<'s>>> {
    let x = inputs[position];
    let (shape, rank) = (x.shape(), x.shape().rank());
    let product = |a: Expr<'s>, b: Expr<'s>| a.apply(Op::MatMul { input_zero_point: 0 }, &[b]);
    let gradient = match op {
        Op::Quantize | Op::Dequantize | Op::Broadcast { .. } | Op::Binary(BinaryOp::Add | BinaryOp::Sub) => {
            if *op == Op::Binary(BinaryOp::Sub) && position == 1 { -g } else { g }
        }
        Op::Binary(BinaryOp::Mul) => g * inputs[1 - position],
        Op::Select if position == 1 => inputs[0].select(g, 0.0),
        Op::Select => inputs[0].select(g.number(0.0), g),
        Op::Unary(_) | Op::Binary(_) | Op::Clamp { .. } => g * slope(op, y, inputs, position),
        Op::Softmax { beta } => y * (g - (g * y).reduce(ReduceOp::Sum, [rank - 1])) * f64::from(beta.0),
        Op::Reduce { op, axes, .. } => {
            let kept = |(axis, dim): (usize, &Dim)| if axes.contains(&axis) { Dim::Fixed(1) } else { dim.clone() };
            let kept: Shape = shape.iter().enumerate().map(kept).collect();
            let count: Size = axes.iter().map(|&axis| &shape[axis]).product();
            match op {
                ReduceOp::Sum => g.reshape(kept).broadcast(shape.clone()),
                ReduceOp::Mean => (g.reshape(kept) / count).broadcast(shape.clone()),
                ReduceOp::Max | ReduceOp::Min => x.equals(y.reshape(kept.clone())).select(g.reshape(kept), 0.0),
                ReduceOp::Product => return Ok(None),
            }
        }
        Op::MatMul { .. } if position == 0 => product(g, transposed(inputs[1])),
        Op::MatMul { .. } => product(transposed(inputs[0]), g),
        Op::Dense { .. } if position == 0 => g.apply(op.clone(), &[transposed(inputs[1])]),
        Op::Conv { window, groups, .. } if position == 0 => through_conv(g, x, inputs[1], window, *groups)?,
        Op::ConvTranspose { window, groups, .. } if position == 0 => {
            through_conv_transpose(g, x, inputs[1], window, *groups)?
        }
        Op::AvgPool { kernel, window } if let Some(channels) = shape[rank - 1].fixed() => {
            let taps: usize = kernel.iter().product();
            let filters =
                Tensor::new([&[channels], &kernel[..], &[1]].concat(), vec![1.0 / taps as f32; channels * taps]);
            through_conv(g, x, x.constant(filters), window, channels)?
        }
        Op::Reshape { .. } => g.reshape(shape.clone()),
        Op::Transpose { perm } => g.transpose((0..rank).filter_map(|axis| perm.iter().position(|&from| from == axis))),
        Op::Pad { pads, .. } => {
            g.slice(pads.iter().zip(shape.iter()).map(|(pad, dim)| Span::run(pad.0, dim)).collect())
        }
        Op::Concat { axis } => {
            let start: Size = inputs[..position].iter().map(|earlier| earlier.dim(*axis).size()).sum();
            g.slice(Span::run(start, &shape[*axis]).along(*axis, rank))
        }
        Op::Slice { spans } if let Some(pads) = cut_off(spans, &shape) => g.pad(pads),
        _ => return Ok(None),
    };
    Ok(Some(summed_to(gradient, &shape)))
}

/// A finite difference, which serves for every elementwise function.
fn slope<'s>(op: &Op, y: Expr<'s>, inputs: &[Expr<'s>], position: usize) -> Expr<'s> {
    let step = inputs[position].unary(UnaryOp::Abs) * (1.0 / 256.0) + 1e-4;
    let mut moved = inputs.to_vec();
    moved[position] = moved[position] + step;
    (moved[0].apply(op.clone(), &moved[1..]) - y) / step
}

/// Undoes broadcasting.
fn summed_to<'s>(g: Expr<'s>, shape: &Shape) -> Expr<'s> {
    let (wide, one) = (g.shape(), Dim::Fixed(1));
    let added = wide.rank() - shape.rank();
    let is_stretched = |&axis: &usize| wide[axis] != one && (axis < added || shape[axis - added] == one);
    let axes: Vec<usize> = (0..wide.rank()).filter(is_stretched).collect();
    let summed = if axes.is_empty() { g } else { g.reduce(ReduceOp::Sum, axes) };
    summed.reshape(shape.clone())
}

fn transposed(matrices: Expr) -> Expr {
    let last = matrices.shape().rank() - 1;
    matrices.transpose((0..last - 1).chain([last, last - 1]))
}

/// Filters whose inputs and outputs have changed places, within each group.
fn swapped_filters(filters: Expr, groups: usize) -> planish_ir::Result<(Expr, Vec<usize>)> {
    let sizes = filters.sizes()?;
    let (outputs, kernel, depth) = (sizes[0] / groups, &sizes[1..sizes.len() - 1], sizes[sizes.len() - 1]);
    let swapped = filters.reshape([groups, outputs, kernel.iter().product(), depth]).transpose([0, 3, 2, 1]);
    Ok((swapped.reshape([&[groups * depth], kernel, &[outputs]].concat()), kernel.to_vec()))
}

/// The pixels of `whole` that stand for those of `x`, from `starts` on.
fn cropped<'s>(whole: Expr<'s>, x: Expr<'s>, starts: impl Iterator<Item = Size>) -> Expr<'s> {
    let spatial = starts.zip(1..).map(|(start, axis)| Span::run(start, x.dim(axis)));
    whole.slice([Span::ALL].into_iter().chain(spatial).chain([Span::ALL]).collect())
}

fn through_conv<'s>(
    g: Expr<'s>,
    x: Expr<'s>,
    filters: Expr<'s>,
    window: &Window,
    groups: usize,
) -> planish_ir::Result<Expr<'s>> {
    let (filters, kernel) = swapped_filters(filters, groups)?;
    let axes = window.open_axes(&x.shape()[1..=kernel.len()], &kernel)?;
    let unpadded = Window { padding: Padding::Explicit(vec![(0, 0); kernel.len()]), ..window.clone() };
    // A stride may leave the last inputs unread.
    let output_padding = window.strides.iter().map(|stride| stride - 1).collect();
    let whole =
        g.apply(Op::ConvTranspose { window: unpadded, output_padding, groups, input_zero_point: 0 }, &[filters]);
    Ok(cropped(whole, x, axes.into_iter().map(|axis| axis.pad_before)))
}

fn through_conv_transpose<'s>(
    g: Expr<'s>,
    x: Expr<'s>,
    filters: Expr<'s>,
    window: &Window,
    groups: usize,
) -> planish_ir::Result<Expr<'s>> {
    let (filters, kernel) = swapped_filters(filters, groups)?;
    let pads = |(axis, &taps): (usize, &usize)| {
        let (skipped, _) = window.transposed_axis(axis, &x.dim(axis + 1), taps, 0)?;
        let cropped_after = if let Padding::Explicit(pads) = &window.padding { pads[axis].1 } else { 0 };
        Ok((skipped, cropped_after.max(taps * window.dilations[axis])))
    };
    let padding = Padding::Explicit(kernel.iter().enumerate().map(pads).collect::<planish_ir::Result<_>>()?);
    let whole =
        g.apply(Op::Conv { window: Window { padding, ..window.clone() }, groups, input_zero_point: 0 }, &[filters]);
    Ok(cropped(whole, x, kernel.iter().map(|_| Size::ZERO)))
}

/// What a slice leaves out at the ends of each axis, if it takes a fixed run of each.
fn cut_off(spans: &[Span], shape: &Shape) -> Option<Vec<(usize, usize)>> {
    let ends = |(span, dim): (&Span, &Dim)| {
        let (first, count) = span.resolve_on(dim);
        let rest = dim.size() - &first - count.size();
        let [first, rest] = [first, rest].map(|size| usize::try_from(size.fixed()?).ok());
        first.zip(rest).filter(|_| span.step == 1)
    };
    spans.iter().zip(shape.iter()).map(ends).collect()
}

/// `Σ g²` for each channel. With `steps`, seven more vectors follow it. For the error `e` of rounding `x`, in steps, they
/// are `Σ g e`, `Σ g` and the mean of `e`. For the part `p` of `x` below 0, and then above, they are `Σ g² p²` and the mean of `p²`.
fn channel_sums<'s>(x: Expr<'s>, g: Expr<'s>, channels: usize, steps: Option<&[f32]>) -> Expr<'s> {
    let squares = by_channel(ReduceOp::Sum, g * g, channels);
    let Some(steps) = steps else { return squares };
    // Two spellings keep the optimizer from storing a term once for two sums.
    let error = |sign: f32| {
        let in_steps = x * x.constant(Tensor::vector(steps.iter().map(|step| sign / step).collect()));
        if sign > 0.0 { in_steps - in_steps.unary(UnaryOp::Round) } else { in_steps.unary(UnaryOp::Round) - in_steps }
    };
    let mut sums = vec![(ReduceOp::Sum, g * error(1.0)), (ReduceOp::Sum, g), (ReduceOp::Mean, error(-1.0))];
    for side in [-1.0, 1.0] {
        let weighted = (if side < 0.0 { x.min(0.0) } else { x.max(0.0) }) * g;
        let cut = if side < 0.0 { (-x).max(0.0) } else { (-x).min(0.0) };
        sums.extend([(ReduceOp::Sum, weighted * weighted), (ReduceOp::Mean, cut * cut)]);
    }
    let sums: Vec<_> = sums.into_iter().map(|(op, terms)| by_channel(op, terms, channels)).collect();
    squares.apply(Op::Concat { axis: 0 }, &sums)
}

/// A vector of `channels` results, which is one if the last axis is not of channels.
fn by_channel(op: ReduceOp, terms: Expr, channels: usize) -> Expr {
    let axes = terms.shape().rank() - usize::from(channels > 1);
    let reduced = if axes == 0 { terms } else { terms.reduce(op, 0..axes) };
    reduced.reshape([channels])
}

/// Random signs with the sum of squares that `g` has, channel by channel if the two have the same channels.
fn with_energy_of<'s>(signs: Expr<'s>, g: Expr<'s>) -> Expr<'s> {
    let (shape, theirs) = (signs.shape(), g.shape());
    let shared = shape.last().filter(|&last| Some(last) == theirs.last()).and_then(Dim::fixed);
    let channels = shared.unwrap_or(1).max(1);
    let elements: Size = shape.iter().product();
    let mean_squares = by_channel(ReduceOp::Sum, g * g, channels) * channels as f64 / elements.greater(1);
    (signs * mean_squares.unary(UnaryOp::Sqrt)).reshape(shape)
}

#[cfg(test)]
mod tests {
    use planish_ir::Rounding;
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    const IMAGE: [usize; 4] = [1, 5, 4, 2];

    fn random(rng: &mut SmallRng, dims: &[usize]) -> Tensor {
        Tensor::new(dims, (0..dims.iter().product()).map(|_: usize| rng.random_range(-1f32..1.0)).collect())
    }

    fn runner(graph: &Graph) -> impl Fn(&[Tensor]) -> Vec<f64> {
        let lowered = planish_opt::lower(&graph.clone().into(), Rounding::Fast, &mut Default::default()).unwrap();
        move |inputs| planish_interp::run(lowered.main(), inputs).unwrap()[0].to_f64()
    }

    /// Each body gives `%z` from `%x`, and may read the filters `%w` and `%d`.
    #[test]
    fn gradients_are_those_of_finite_differences() {
        let bodies = [
            "%a = conv %x, %w {strides=[2,2]}\n%z = silu %a",
            "%z = conv %x, %d {groups=2, dilations=[2,1]}",
            "%z = conv_transpose %x, %w {strides=[2,3]}",
            "%a = reduce_mean %x {axes=[1,2], keep_dims=true}\n%b = tanh %a\n%c = mul %x, %b\n%z = sub %a, %c",
            "%a = transpose %x {perm=[0,3,1,2]}\n%b = layer_norm %a {epsilon=0.01}\n%z = attention %a, %b, %b {scale=0.5}",
            "%a = slice %x {spans=[all,[1,4,1],all,all]}\n%b = concat %a, %x {axis=1}\n%z = reduce_max %b {axes=[2]}",
        ];
        let mut rng = SmallRng::seed_from_u64(0);
        for body in bodies {
            let mut filters = |name: &str, dims: [usize; 4]| {
                format!("%{name} = const f32{dims:?} {:?}", random(&mut rng, &dims).values::<f32>())
            };
            let (w, d) = (filters("w", [3, 3, 3, 2]), filters("d", [2, 3, 3, 1]));
            let text = format!("pir 2\nfunc @main(%x: f32{IMAGE:?}) {{\n{w}\n{d}\n{body}\n%y = neg %z\nreturn %y\n}}");
            let module = planish_ir::text::parse(&text, None).unwrap();
            let model = module.main();
            let adjoint = Adjoint::of(model, &[Wanted { value: model.inputs()[0].value, steps: None }]).unwrap();
            let [noise] = &adjoint.noises[..] else { panic!("{body}: an op lacks its rule") };
            let (x, signs) = (random(&mut rng, &IMAGE), random(&mut rng, &noise.shape.fixed().unwrap()));

            let (run, mut wanted) = (runner(model), [0.0; 2]);
            for at in 0..x.len() {
                let moved = |step: f32| {
                    let mut values = x.values::<f32>().to_vec();
                    values[at] += step;
                    run(&[Tensor::new(IMAGE, values)]).iter().zip(signs.to_f64()).map(|(y, sign)| y * sign).sum::<f64>()
                };
                wanted[at % 2] += ((moved(1e-3) - moved(-1e-3)) / 2e-3).powi(2);
            }
            let found = runner(&adjoint.graph)(&[x, signs]);
            let is_near = |(want, got): (&f64, &f64)| (want - got).abs() < 0.03 * want;
            assert!(wanted.iter().zip(&found).all(is_near), "{body}: {found:?} for {wanted:?}");
        }
    }
}
