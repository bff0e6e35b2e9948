//! Reductions over any axes. The order of a float sum depends on the CPU's width and on nothing else.

use crate::kernels::sizes::evaluate;
use crate::{Extent, Formula, Spec};
use planish_ir::{DType, ReduceOp, Size};
use planish_kernel::{Binary, Builder, Goal, Op, Type, Value};

use crate::kernels::cursor::{Axis, Blocks, Cursor, collapse};
use crate::kernels::formula;
use crate::kernels::number::{Number, range_of};
use crate::kernels::store::{Site, store};

/// Independent accumulators, which hide the latency of an add.
const CHAINS: usize = 4;

pub fn generate(b: &mut Builder, spec: &Spec, op: ReduceOp, rank: usize, source: &Formula) {
    let axes = Axis::all(spec);
    let (kept, reduced) = axes.split_at(axes.len() - rank);
    let count = reduced.iter().map(|axis| &axis.count).product();
    let reduction = Reduction { spec, op, source, count };
    let (mut kept, mut reduced) = (collapse(kept), collapse(reduced));
    let is_dense =
        |axis: &&Axis| source.args().any(|arg| axis.strides[arg] == spec.args[arg].storage.elem.bytes() as i64);
    let is_scalar = source.is_scalar() || spec.formula.is_scalar();
    let start = Cursor::start(b, spec);
    if !is_scalar && reduced.last().filter(is_dense).is_some_and(|axis| Site::widest(b, spec, axis, source.args()) > 1)
    {
        let inner = reduced.pop().expect("it was just looked at");
        return start.nest(b, &kept, |b, at| reduction.along_lanes(b, at, &reduced, &inner));
    }
    let inner = kept.pop().unwrap_or_else(|| Axis::single(spec));
    let width = if is_scalar { 1 } else { Site::widest(b, spec, &inner, 0..spec.args.len()) };
    let block = if width == 1 || b.cpu().target().goal == Goal::Memory { width } else { 2 * CHAINS * width };
    start.nest(b, &kept, |b, at| {
        at.blocks(b, &inner, Blocks::Full(block), |b, at, elements| {
            reduction.one_for_each_lane(b, at, &reduced, &inner, elements, width)
        })
    });
}

struct Reduction<'a> {
    spec: &'a Spec,
    op: ReduceOp,
    source: &'a Formula,
    count: Size,
}

impl Reduction<'_> {
    /// Each lane holds a result of its own.
    fn one_for_each_lane(
        &self,
        b: &mut Builder,
        at: &Cursor,
        reduced: &[Axis],
        inner: &Axis,
        elements: usize,
        width: usize,
    ) {
        let sites = |at: &Cursor| Site::run(self.spec, inner, at, elements, width);
        let initial: Vec<Value> = sites(at).iter().map(|_| self.identity(b)).collect();
        let totals = at.fold_nest(b, reduced, &initial, &mut |b, at, totals| {
            let step = |(site, &total): (&Site, &Value)| {
                let next = self.read(b, site);
                self.combine(b, total, next)
            };
            sites(at).iter().zip(totals).map(step).collect()
        });
        let results: Vec<_> = totals.into_iter().map(|total| Some(self.finish(b, total))).collect();
        store(b, sites(at).into_iter().zip(results));
    }

    /// All lanes work on one result, and meet at the end.
    fn along_lanes(&self, b: &mut Builder, at: &Cursor, outer: &[Axis], inner: &Axis) {
        let width = b.lanes();
        let initial: Vec<Value> =
            (0..CHAINS.min(inner.count.most().div_ceil(width)).max(1)).map(|_| self.identity(b)).collect();
        let totals = at.fold_nest(b, outer, &initial, &mut |b, at, totals| {
            at.fold_blocks(b, inner, Blocks::Full(CHAINS * width), totals, |b, at, elements, totals| {
                let mut totals = totals.to_vec();
                for (site, total) in Site::run(self.spec, inner, at, elements, width).iter().zip(&mut totals) {
                    let (next, identity) = (self.read(b, site), self.identity(b));
                    let next = b.first_lanes_or(site.lanes, next, identity);
                    *total = self.combine(b, *total, next);
                }
                totals
            })
        });
        let total = totals[1..].iter().fold(totals[0], |total, &next| self.combine(b, total, next));
        let total = b.across_lanes_with(total, |b, x, y| self.combine(b, x, y));
        let result = self.finish(b, total);
        store(b, [(Site { spec: self.spec, axis: inner, at: at.clone(), lanes: 1 }, Some(result))]);
    }

    fn dtype(&self) -> DType {
        self.source.dtype()
    }

    fn read(&self, b: &mut Builder, site: &Site) -> Value {
        formula::evaluate(b, self.source, site, None).to_register(b, self.dtype())
    }

    fn identity(&self, b: &mut Builder) -> Value {
        let identity = match self.op {
            ReduceOp::Sum | ReduceOp::Mean => Number::Known(0),
            ReduceOp::Max if self.dtype().is_float() => Number::Float(b.f32(f32::NEG_INFINITY)),
            ReduceOp::Max => Number::Known(range_of(self.dtype()).0),
            ReduceOp::Min if self.dtype().is_float() => Number::Float(b.f32(f32::INFINITY)),
            ReduceOp::Min => Number::Known(range_of(self.dtype()).1),
            ReduceOp::Product => Number::Known(1),
        };
        identity.to_register(b, self.dtype())
    }

    fn combine(&self, b: &mut Builder, total: Value, next: Value) -> Value {
        let [total, next] = [total, next].map(|value| Number::in_register(value, self.dtype()));
        formula::binary(b, self.op.binary(), total, next, self.dtype()).to_register(b, self.dtype())
    }

    fn finish(&self, b: &mut Builder, total: Value) -> Number {
        let total = match (self.op, self.count.number()) {
            (ReduceOp::Mean, Some(count)) => b.with_f32(Binary::Div, total, count as f32),
            (ReduceOp::Mean, None) => {
                let count = evaluate(b, &self.count);
                let count = b.define(Type::F32, Op::SplatIntAsFloat(count));
                b.binary(Binary::Div, total, count)
            }
            _ => total,
        };
        Number::in_register(total, self.dtype())
    }
}
