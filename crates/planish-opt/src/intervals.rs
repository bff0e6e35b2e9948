//! Interval analysis: the least and the greatest that the elements of an integer tensor can be.
//!
//! Exporters compute indexes in i64, which kernels take one element at a time and accelerators not at all. Nearly all such
//! numbers are small, and the graph shows it: an index into 400 scores lies in 0..399, so its quotient by 80 lies in 0..4.
//! Each op's interval follows from those of its inputs. One that may overflow, or that has no rule, spans its whole type.

use planish_ir::{BinaryOp, DType, Graph, Node, Op, ReduceOp, UnaryOp, Value};

/// Both ends are included. They are wider than any dtype, so that no sum or product of two overflows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval(pub i128, pub i128);

impl Interval {
    pub fn fits_i32(self) -> bool {
        self.is_within(Self::of_type(DType::I32))
    }

    /// Floats have no interval, and count as any i64.
    fn of_type(dtype: DType) -> Self {
        let (least, most) = dtype.range().unwrap_or(if dtype == DType::Bool { (0, 1) } else { (i64::MIN, i64::MAX) });
        Self(least.into(), most.into())
    }

    fn is_within(self, outer: Self) -> bool {
        outer.0 <= self.0 && self.1 <= outer.1
    }

    fn union(self, other: Self) -> Self {
        Self(self.0.min(other.0), self.1.max(other.1))
    }

    fn magnitude(self) -> i128 {
        self.0.abs().max(self.1.abs())
    }

    /// Of a function that has its extremes at the corners.
    fn at_corners(self, other: Self, function: impl Fn(i128, i128) -> i128) -> Self {
        let corners =
            [(self.0, other.0), (self.0, other.1), (self.1, other.0), (self.1, other.1)].map(|(a, b)| function(a, b));
        corners.into_iter().fold(Self(corners[0], corners[0]), |all, corner| all.union(Self(corner, corner)))
    }
}

/// The interval of each value, by [`Value::index`].
pub fn intervals(graph: &Graph) -> Vec<Interval> {
    let mut all: Vec<Interval> = graph.values().map(|value| of_leaf(graph, value)).collect();
    for node in graph.nodes() {
        all[node.result().index()] = of_result(graph, node, &|input| all[input.index()]);
    }
    all
}

/// The interval of one value, from the nodes up to `depth` steps before it. A node with many inputs counts as many steps.
pub(crate) fn interval_within(graph: &Graph, value: Value, depth: usize) -> Interval {
    let node = graph.producer(value).filter(|node| node.result() == value);
    match node.and_then(|node| Some((node, depth.checked_sub(node.inputs.len().max(2) - 1)?))) {
        Some((node, depth)) => of_result(graph, node, &|input| interval_within(graph, input, depth)),
        None => of_leaf(graph, value),
    }
}

fn of_leaf(graph: &Graph, value: Value) -> Interval {
    let dtype = graph.ty(value).dtype;
    let span = |elements: &mut dyn Iterator<Item = i128>| {
        elements.map(|element| Interval(element, element)).reduce(Interval::union).unwrap_or(Interval(0, 0))
    };
    match (graph.constant(value), dtype) {
        (Some(constant), DType::I32) => span(&mut constant.values::<i32>().iter().map(|&element| element.into())),
        (Some(constant), DType::I64) => span(&mut constant.values::<i64>().iter().map(|&element| element.into())),
        _ => Interval::of_type(dtype),
    }
}

fn of_result(graph: &Graph, node: &Node, of: &dyn Fn(Value) -> Interval) -> Interval {
    let ty = graph.ty(node.result());
    let whole = Interval::of_type(ty.dtype);
    let exact = if ty.dtype.is_integer() && !ty.is_quantized() { without_overflow(graph, node, of) } else { None };
    exact.filter(|exact| exact.is_within(whole)).unwrap_or(whole)
}

fn without_overflow(graph: &Graph, node: &Node, of: &dyn Fn(Value) -> Interval) -> Option<Interval> {
    let input = |position: usize| of(node.inputs[position]);
    let shape = |position: usize| &graph.ty(node.inputs[position]).shape;
    let below = |dim: Option<&planish_ir::Dim>| Some(dim?.most().max(1) as i128 - 1);
    let sum_of = |count: i128| input(0).at_corners(Interval(0, count), i128::saturating_mul);
    Some(match &node.op {
        Op::Iota { size } | Op::DataSize { size } => Interval(0, below(Some(size))?),
        // No size is above the greatest i32, however loose its bounds are.
        Op::Sizes { sizes } => {
            let end = |bound: i64| bound.clamp(-i64::from(i32::MAX), i32::MAX.into()).into();
            sizes.iter().map(|size| Interval(end(size.bounds().0), end(size.bounds().1))).reduce(Interval::union)?
        }
        Op::ArgExtreme { axis, .. } => Interval(0, below(shape(0).get(*axis))?),
        Op::TopK { .. } => Interval(0, below(shape(0).last())?),
        Op::TrueIndexes => Interval(-1, below(shape(0).last())?),
        Op::NonMaxSuppression { .. } => Interval(-1, below(shape(1).last())?),

        Op::Cast { .. } if graph.ty(node.inputs[0]).dtype.is_float() => {
            let Op::Clamp { min, max } = graph.producer(node.inputs[0])?.op else { return None };
            // NaN becomes 0.
            Interval(min.0 as i128, max.0 as i128).union(Interval(0, 0))
        }
        Op::Cast { .. } | Op::CheckIndexes(_) | Op::Require { .. } => input(0),
        Op::Reshape { .. } | Op::Transpose { .. } | Op::Slice { .. } | Op::Broadcast { .. } | Op::Tile { .. } => {
            input(0)
        }
        Op::Gather { .. } | Op::GatherNd { .. } | Op::GatherElements { .. } | Op::PadWith { .. } => input(0),
        Op::Concat { .. } => node.inputs.iter().map(|&part| of(part)).reduce(Interval::union)?,
        Op::Pad { value, .. } => input(0).union(Interval(value.0 as i128, value.0 as i128)),
        Op::Select => input(1).union(input(2)),
        Op::Scatter { combine } | Op::ScatterNd { combine } | Op::ScatterElements { combine, .. } => {
            matches!(combine.binary(), None | Some(BinaryOp::Min | BinaryOp::Max)).then(|| input(0).union(input(2)))?
        }

        Op::Clamp { min, max } => {
            let (x, clamped) = (input(0), |end: i128| end.max(min.0 as i128).min(max.0 as i128));
            Interval(clamped(x.0), clamped(x.1))
        }
        Op::Unary(UnaryOp::Neg) => input(0).at_corners(Interval(-1, -1), |a, b| a * b),
        Op::Unary(UnaryOp::Abs) => Interval(0, input(0).magnitude()),
        Op::Unary(UnaryOp::Sign) => Interval(-1, 1),
        Op::Binary(op) => of_binary(*op, input(0), input(1))?,
        Op::Reduce { op: ReduceOp::Sum, axes, .. } => {
            sum_of(axes.iter().map(|&axis| shape(0)[axis].most() as i128).fold(1, i128::saturating_mul))
        }
        Op::Cumulative { op: ReduceOp::Sum, axis, .. } => sum_of(shape(0)[*axis].most() as i128),
        // Of nothing, these give an end of the type.
        Op::Reduce { op: ReduceOp::Min | ReduceOp::Max, axes, .. } => {
            axes.iter().all(|&axis| shape(0)[axis].least() > 0).then(|| input(0))?
        }
        _ => return None,
    })
}

fn of_binary(op: BinaryOp, a: Interval, b: Interval) -> Option<Interval> {
    Some(match op {
        BinaryOp::Add => a.at_corners(b, |a, b| a + b),
        BinaryOp::Sub => a.at_corners(b, |a, b| a - b),
        BinaryOp::Mul => a.at_corners(b, |a, b| a * b),
        BinaryOp::Min => a.at_corners(b, i128::min),
        BinaryOp::Max => a.at_corners(b, i128::max),
        BinaryOp::Div if b.0 > 0 => a.at_corners(b, |a, b| a / b),
        BinaryOp::FloorDiv if b.0 > 0 => a.at_corners(b, i128::div_euclid),
        BinaryOp::Div | BinaryOp::FloorDiv => Interval(-a.magnitude(), a.magnitude()),
        BinaryOp::Rem | BinaryOp::Mod => {
            let (most, has_sign_of) = ((b.magnitude() - 1).max(0), if op == BinaryOp::Rem { a } else { b });
            Interval(if has_sign_of.0 < 0 { -most } else { 0 }, most)
        }
        _ => return None,
    })
}
