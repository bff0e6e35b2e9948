//! Shortens the arithmetic between a layer and the rounding of its result.
//!
//! On its way to the next integer product, a layer's sum meets its own scale and bias, perhaps a ReLU, a factor and an
//! offset for each channel, and the inverse of the new scale. A clamp commutes with a rising line, so all those lines make
//! one:
//!
//! ```text
//! round(clamp(x * a + b, 0, 6) * c + d)    =>    round(clamp(x * (a c) + (b c + d), d, 6 c + d))
//! ```
//!
//! A bound that the rounding saturates at anyway is left out. If `x` is a float layer, `absorb-scales` takes the line into
//! its weights. Arithmetic whose bits are [exact](Graph::exact_values) is left as it is.

use planish_ir::{BinaryOp, Builder, DType, Graph, Node, Op, Result, Rewriter, Tensor, Value, pattern as m};

use super::Options;
use super::affine::per_channel;

/// An offset of more steps than this would cost digits that the rounding can see.
const LARGEST_OFFSET: f64 = 4096.0;

pub(super) fn run(graph: &Graph, _: &Options) -> Result<Graph> {
    let (is_exact, uses) = (graph.exact_values(), graph.use_counts());
    let shortened = |node: &Node| {
        let Op::RoundToInt { zero_point, dtype, .. } = node.op else { return None };
        let steps = node.inputs[0];
        let channels = graph.ty(steps).shape.last()?.fixed().filter(|&channels| channels > 0)?;
        let walker = Walker { graph, uses: &uses, channels };
        (dtype.is_8_bit() && !is_exact[steps.index()]).then(|| walker.approach(steps, zero_point, dtype))?
    };
    if graph.nodes().iter().all(|node| shortened(node).is_none()) {
        return Ok(graph.clone());
    }
    let mut rewriter = Rewriter::new(graph)?;
    for node in graph.nodes() {
        let Some(Approach { source, lines, bounds }) = shortened(node) else {
            rewriter.copy(node)?;
            continue;
        };
        rewriter.stand_for(node);
        let source = rewriter.get(source);
        let scaled = apply(&mut rewriter, BinaryOp::Mul, lines.iter().map(|line| line.scale), source)?;
        let mut steps = apply(&mut rewriter, BinaryOp::Add, lines.iter().map(|line| line.offset), scaled)?;
        for (op, bound) in bounds {
            steps = apply(&mut rewriter, op, bound.into_iter(), steps)?;
        }
        let rounded = rewriter.push(node.op.clone(), &[steps])?;
        rewriter.replace(node.result(), rounded);
    }
    rewriter.finish()?.prune()
}

/// `x * scale + offset`, for one channel.
#[derive(Clone, Copy)]
struct Line {
    scale: f64,
    offset: f64,
}

impl Line {
    const IDENTITY: Line = Line { scale: 1.0, offset: 0.0 };

    fn at(self, x: f64) -> f64 {
        x * self.scale + self.offset
    }

    fn after(self, inner: Line) -> Line {
        Line { scale: self.scale * inner.scale, offset: self.at(inner.offset) }
    }

    fn is_tame(self) -> bool {
        (self.scale == 0.0 || (self.scale as f32).is_normal()) && self.offset.abs() <= LARGEST_OFFSET
    }
}

/// What leads to a rounding: a line for each channel of `source`, and then maxima and minima.
struct Approach {
    source: Value,
    lines: Vec<Line>,
    bounds: Vec<(BinaryOp, Vec<f64>)>,
}

/// Walks back from a rounding, through nodes that nothing else reads.
struct Walker<'g> {
    graph: &'g Graph,
    uses: &'g [usize],
    channels: usize,
}

impl Walker<'_> {
    fn approach(&self, steps: Value, zero_point: i32, dtype: DType) -> Option<Approach> {
        let (mut source, mut lines) = self.through_lines(steps, vec![Line::IDENTITY; self.channels]);
        let mut bounds = Vec::new();
        if let Some(clamp @ &Node { op: Op::Clamp { min, max }, .. }) = self.sole_producer(source)
            && lines.iter().all(|line| line.scale > 0.0)
        {
            let (least, most) = dtype.range()?;
            let [least, most] = [least, most].map(|limit| (limit - i64::from(zero_point)) as f64);
            let [lower, upper] =
                [min, max].map(|end| lines.iter().map(|line| line.at(end.0.into())).collect::<Vec<_>>());
            if lower.iter().any(|&bound| bound >= least + 0.5) {
                bounds.push((BinaryOp::Max, lower));
            }
            if upper.iter().any(|&bound| bound <= most - 0.5) {
                bounds.push((BinaryOp::Min, upper));
            }
            (source, lines) = self.through_lines(clamp.inputs[0], lines);
        }
        (source != steps && lines.iter().all(|line| line.is_tame())).then_some(Approach { source, lines, bounds })
    }

    /// The start of the chain of products and sums with constants that ends in `x`, and `lines` with the chain before them.
    fn through_lines(&self, mut x: Value, mut lines: Vec<Line>) -> (Value, Vec<Line>) {
        while let Some((operand, earlier)) = self.last_line(x) {
            lines.iter_mut().zip(earlier).for_each(|(line, earlier)| *line = line.after(earlier));
            x = operand;
        }
        (x, lines)
    }

    fn last_line(&self, x: Value) -> Option<(Value, Vec<Line>)> {
        let Op::Binary(op @ (BinaryOp::Mul | BinaryOp::Add)) = self.sole_producer(x)?.op else { return None };
        let [operand, constant] = m::binary(op, m::any(), m::constant()).captures(self.graph, x)?;
        let line = |entry: f32| match op {
            BinaryOp::Mul => Line { scale: entry.into(), offset: 0.0 },
            _ => Line { scale: 1.0, offset: entry.into() },
        };
        let lines = per_channel(self.graph, constant, self.channels)?.into_iter().map(line).collect();
        (self.graph.ty(operand) == self.graph.ty(x)).then_some((operand, lines))
    }

    fn sole_producer(&self, x: Value) -> Option<&Node> {
        self.graph.producer(x).filter(|_| self.uses[x.index()] == 1)
    }
}

/// `op` of `x` and an entry for each channel, unless that changes nothing.
fn apply(builder: &mut Builder, op: BinaryOp, entries: impl Iterator<Item = f64>, x: Value) -> Result<Value> {
    let entries: Vec<f32> = entries.map(|entry| entry as f32).collect();
    let is_uniform = entries.iter().all(|&entry| entry == entries[0]);
    if is_uniform && [(BinaryOp::Mul, 1.0), (BinaryOp::Add, 0.0)].contains(&(op, entries[0])) {
        return Ok(x);
    }
    let constant = builder.add_constant(if is_uniform { Tensor::scalar(entries[0]) } else { Tensor::vector(entries) });
    // As the second operand of a bound, a NaN stays one.
    let operands = if matches!(op, BinaryOp::Max | BinaryOp::Min) { [constant, x] } else { [x, constant] };
    builder.push(Op::Binary(op), &operands)
}
