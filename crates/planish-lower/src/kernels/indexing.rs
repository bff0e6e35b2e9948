//! Gathers, scatters and running totals. Where one index serves a whole row, the row moves in vectors.

use crate::kernels::sizes::{evaluate, with_size};
use crate::{Extent, FACTORS, INDEXES, INPUT, IndexedAxis, OUTPUT, Spec};
use planish_ir::{DType, ReduceOp, Size};
use planish_kernel::{Address, Binary, Builder, Elem, IntOp, Op, Type, Value};

use crate::kernels::cursor::{Axis, Blocks, Cursor, collapse};
use crate::kernels::formula;
use crate::kernels::number::Number;
use crate::kernels::store::{Site, store};

/// Vectors that one iteration moves.
const UNROLL: usize = 4;

/// The loops around the innermost one, that one, and how many lanes its vectors can have.
fn loops(b: &Builder, spec: &Spec, axes: &[Axis]) -> (Vec<Axis>, Axis, usize) {
    let mut outer = collapse(axes);
    let inner = outer.pop().unwrap_or_else(|| Axis::single(spec));
    let width = if spec.formula.is_scalar() { 1 } else { Site::widest(b, spec, &inner, 0..spec.args.len()) };
    (outer, inner, width)
}

fn block(width: usize) -> usize {
    if width == 1 { 1 } else { UNROLL * width }
}

/// The index of a tap along an axis of this size. A negative one counts from the end.
pub fn clamped_index(b: &mut Builder, spec: &Spec, at: &Cursor, size: &Size, tap: usize) -> Value {
    let elem = spec.args[INDEXES].storage.elem;
    let index = b.load_int(elem, at[INDEXES] + tap * elem.bytes());
    let sign = b.int_op_with(IntOp::ShiftRight, index, 63);
    let wrap = with_size(b, IntOp::And, sign, size);
    let index = b.int_op(IntOp::Add, index, wrap);
    let index = b.int_op_with(IntOp::Max, index, 0);
    with_size(b, IntOp::Min, index, &(size - 1))
}

/// The address in argument `arg` that the index of a tap leads to.
fn follow(b: &mut Builder, spec: &Spec, at: &Cursor, arg: usize, axis: &IndexedAxis, tap: usize) -> Address {
    let index = clamped_index(b, spec, at, &axis.size, tap);
    let bytes = b.int_op_with(IntOp::Mul, index, axis.stride as i64 * spec.args[arg].storage.elem.bytes() as i64);
    b.advance(at[arg], bytes)
}

/// `op` on a vector and a size in every lane.
fn with_lanes(b: &mut Builder, op: Binary, vector: Value, size: &Size) -> Value {
    if let Some(number) = size.fixed() {
        return b.with_i32(op, vector, number as i32);
    }
    let size = evaluate(b, size);
    let size = b.define(Type::I32, Op::SplatInt(size));
    b.binary(op, vector, size)
}

/// One element for each lane, each by its own index.
fn follow_lanes(b: &mut Builder, site: &Site, axis: &IndexedAxis, dtype: DType) -> Number {
    let (index, size) = (site.read(b, INDEXES, DType::I32).to_ints(b), &axis.size);
    let sign = b.with_i32(Binary::ShiftRight, index, 31);
    let wrap = with_lanes(b, Binary::And, sign, size);
    let index = b.add(index, wrap);
    let index = b.with_i32(Binary::Max, index, 0);
    let index = with_lanes(b, Binary::Min, index, &(size - 1));
    let index = if axis.stride == 1 { index } else { b.with_i32(Binary::Mul, index, axis.stride as i32) };
    let storage = site.spec.args[INPUT].storage;
    Number::loaded(b.gather(storage.elem, site.at[INPUT], index), storage, dtype)
}

/// With `taps`, each result is a weighted sum of that many gathered elements.
pub fn gather(b: &mut Builder, spec: &Spec, axis: &IndexedAxis, dtype: DType, taps: Option<usize>) {
    let (mut outer, mut inner, mut width) = loops(b, spec, &Axis::all(spec));
    let start = Cursor::start(b, spec);
    if inner.strides[INDEXES] != 0 || (taps.is_some() && inner.strides[FACTORS] != 0) {
        let has_gather = spec.args[INPUT].storage.elem.bytes() == 4
            && spec.args[INDEXES].storage.elem == Elem::I32
            && axis.size.most() * axis.stride.unsigned_abs() < 1 << 29;
        if has_gather && width > 1 && inner.strides[INPUT] == 0 {
            return start.nest(b, &outer, |b, at| {
                at.blocks(b, &inner, Blocks::Full(width), |b, at, lanes| {
                    let site = Site { spec, axis: &inner, at: at.clone(), lanes };
                    let result = combine_taps(b, taps, dtype, |b, tap| {
                        let mut at = at.clone();
                        at.0[INDEXES] = at[INDEXES] + 4 * tap;
                        let site = Site { at, ..site };
                        (follow_lanes(b, &site, axis, dtype), taps.map(|_| factor(b, &site, tap, dtype)))
                    });
                    store(b, [(site, Some(result))]);
                })
            });
        }
        outer.push(std::mem::replace(&mut inner, Axis::single(spec)));
        width = 1;
    }
    start.nest(b, &outer, |b, at| {
        // The row of each tap rides along as one more argument.
        let (mut cursor, mut along, mut factors) = (at.clone(), inner.clone(), Vec::new());
        for tap in 0..taps.unwrap_or(1) {
            cursor.0.push(follow(b, spec, at, INPUT, axis, tap));
            along.strides.push(inner.strides[INPUT]);
            factors
                .push(taps.map(|_| factor(b, &Site { spec, axis: &inner, at: at.clone(), lanes: width }, tap, dtype)));
        }
        along.strides[INPUT] = 0;
        cursor.blocks(b, &along, Blocks::Full(block(width)), |b, at, elements| {
            let mut tile = Vec::new();
            for site in Site::run(spec, &along, at, elements, width) {
                let result = combine_taps(b, taps, dtype, |b, tap| {
                    let mut at = site.at.clone();
                    at.0[INPUT] = at[spec.args.len() + tap];
                    (Site { at, axis: &inner, ..site }.read(b, INPUT, dtype), factors[tap])
                });
                tile.push((site, Some(result)));
            }
            store(b, tile);
        });
    });
}

fn sum_dtype(dtype: DType) -> DType {
    if dtype.is_float() { DType::F32 } else { DType::I32 }
}

fn factor(b: &mut Builder, site: &Site, tap: usize, dtype: DType) -> Value {
    let mut at = site.at.clone();
    at.0[FACTORS] = at[FACTORS] + 4 * tap;
    Site { at, ..*site }.read(b, FACTORS, sum_dtype(dtype)).to_register(b, sum_dtype(dtype))
}

/// `read` gives the element of a tap, and its factor if there are taps to be summed.
fn combine_taps(
    b: &mut Builder,
    taps: Option<usize>,
    dtype: DType,
    read: impl Fn(&mut Builder, usize) -> (Number, Option<Value>),
) -> Number {
    let (dtype, mut sum) = (sum_dtype(dtype), None);
    for tap in 0..taps.unwrap_or(1) {
        let (element, factor) = read(b, tap);
        let Some(factor) = factor else { return element };
        let element = element.to_register(b, dtype);
        // Not every CPU can fuse the two, and an interpolated integer must round alike on all.
        let product = b.mul(element, factor);
        sum = Some(sum.map_or(product, |sum| b.add(sum, product)));
    }
    Number::in_register(sum.expect("a resampling has a tap"), dtype)
}

pub fn scatter(b: &mut Builder, spec: &Spec, axis: &IndexedAxis) {
    let (mut outer, mut inner, mut width) = loops(b, spec, &Axis::all(spec));
    // Lanes must not meet in one element.
    if inner.strides[INDEXES] != 0 || inner.strides[OUTPUT] == 0 {
        outer.push(std::mem::replace(&mut inner, Axis::single(spec)));
        width = 1;
    }
    Cursor::start(b, spec).nest(b, &outer, |b, at| {
        let mut row = at.clone();
        row.0[OUTPUT] = follow(b, spec, at, OUTPUT, axis, 0);
        row.blocks(b, &inner, Blocks::Full(block(width)), |b, at, elements| {
            store(b, Site::run(spec, &inner, at, elements, width).into_iter().map(|site| (site, None)));
        });
    });
}

/// The total runs along the last axis, and lanes lie along another.
pub fn cumulative(b: &mut Builder, spec: &Spec, op: ReduceOp, exclusive: bool, reverse: bool) {
    let (mut axes, mut start, dtype) = (Axis::all(spec), Cursor::start(b, spec), spec.formula.dtype());
    let mut running = axes.pop().expect("a total runs along an axis");
    if reverse {
        start = start.moved_by(b, &running, &(&running.count - 1));
        running.strides.iter_mut().for_each(|stride| *stride = -*stride);
    }
    let (outer, inner, width) = loops(b, spec, &axes);
    start.nest(b, &outer, |b, at| {
        at.blocks(b, &inner, Blocks::Full(width), |b, at, lanes| {
            let identity = Number::Known(op.identity() as i64).to_register(b, dtype);
            at.fold(b, &running, &[identity], |b, at, total| {
                let site = Site { spec, axis: &inner, at: at.clone(), lanes };
                let (before, next) = (Number::in_register(total[0], dtype), site.read(b, INPUT, dtype));
                let after = formula::binary(b, op.binary(), before, next, dtype).to_register(b, dtype);
                store(b, [(site, Some(if exclusive { before } else { Number::in_register(after, dtype) }))]);
                vec![after]
            });
        })
    });
}
