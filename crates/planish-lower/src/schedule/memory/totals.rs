//! Turns a reduction over a whole picture into running totals, so that the picture need never be whole in memory.
//!
//! ```text
//! y[c] = mean of x[h, w, c]     =>     totals[c] = 0
//!                                      totals[c] += sum over w of x[h, w, c]      for each h, so it can be cut along h
//!                                      y[c] = totals[c] / count
//! ```

use planish_ir::{BinaryOp, DType, Op, ReduceOp, Size};

use crate::plan::strided_view::StridedView;
use crate::*;

/// The step itself, or the three that stand for it.
pub fn split(plan: &mut Plan, step: &Step) -> Vec<Step> {
    let reduction = as_reduction(step).unwrap_or_else(|| step.clone());
    with_totals(plan, &reduction).unwrap_or_else(|| vec![step.clone()])
}

/// An average pool whose one window covers the picture, as a reduction over `[channels, rows, columns]`.
fn as_reduction(pool: &Step) -> Option<Step> {
    let Anchor::Window { op: WindowOp::Average, axes, dtype, .. } = &pool.spec.anchor else { return None };
    let (&[rows, columns], [images, _, _, channels]) =
        (&[axes[0].fixed()?, axes.get(1)?.fixed()?], &pool.spec.dims[..])
    else {
        return None;
    };
    let covers_all = [rows, columns]
        .iter()
        .all(|axis| (axis.output, axis.dilation) == (1, 1) && axis.kernel >= axis.pad_before + axis.input);
    if !(covers_all && images.is(1)) {
        return None;
    }
    let mut step = pool.clone();
    step.spec.dims = vec![channels.clone(), rows.input.into(), columns.input.into()];
    for (arg, Access { strides, .. }) in step.spec.args.iter_mut().enumerate() {
        *strides = if arg == INPUT { vec![strides[3], strides[1], strides[2]] } else { vec![strides[3], 0, 0] };
    }
    let mut source = Formula::of(Term::Arg(INPUT), *dtype);
    if dtype.is_integer() {
        source.push(Term::Apply(Op::Cast { dtype: DType::I32 }, vec![0]), DType::I32);
        step.spec.formula = rounded_quotient(rows.input * columns.input, *dtype).then(&pool.spec.formula);
    }
    let op = if dtype.is_integer() { ReduceOp::Sum } else { ReduceOp::Mean };
    step.spec.anchor = Anchor::Reduce { op, rank: 2, source };
    Some(step)
}

fn binary(formula: &mut Formula, op: BinaryOp, left: usize, right: usize) -> usize {
    formula.push(Term::Apply(Op::Binary(op), vec![left, right]), formula.terms[left].1)
}

/// The anchor over `count`, with ties away from zero.
fn rounded_quotient(count: usize, dtype: DType) -> Formula {
    let mut formula = Formula::default();
    let [sum, count, half, sign_bit] =
        [Term::Anchor, Term::Integer(count as i64), Term::Integer(count as i64 / 2), Term::Integer(31)]
            .map(|term| formula.push(term, DType::I32));
    let sign = binary(&mut formula, BinaryOp::ShiftRight, sum, sign_bit);
    let flipped = binary(&mut formula, BinaryOp::Xor, half, sign);
    let signed_half = binary(&mut formula, BinaryOp::Sub, flipped, sign);
    let dividend = binary(&mut formula, BinaryOp::Add, sum, signed_half);
    let quotient = binary(&mut formula, BinaryOp::Div, dividend, count);
    formula.push(Term::Apply(Op::Cast { dtype }, vec![quotient]), dtype);
    formula
}

/// What no total is changed by.
fn identity(op: ReduceOp, dtype: DType) -> Option<Term> {
    Some(match (op, dtype) {
        (ReduceOp::Sum | ReduceOp::Mean, DType::F32) => Term::Float(0),
        (ReduceOp::Max, DType::F32) => Term::Float(f32::NEG_INFINITY.to_bits()),
        (ReduceOp::Sum, DType::I32) => Term::Integer(0),
        (ReduceOp::Max, DType::I8 | DType::U8 | DType::I16) => Term::Integer(dtype.range()?.0),
        _ => return None,
    })
}

fn with_totals(plan: &mut Plan, step: &Step) -> Option<Vec<Step>> {
    let Spec { dims, args, anchor: Anchor::Reduce { op, rank, source }, formula } = &step.spec else { return None };
    let (kept, dtype) = (dims.len() - rank, source.dtype());
    let identity = identity(*op, dtype)?;
    let picture = source.args().find(|&arg| plan.is_in_arena(step.args[arg].buffer))?;
    let outermost =
        (0..dims.len()).filter(|&axis| dims[axis].most() > 1).max_by_key(|&axis| args[picture].strides[axis])?;
    let count = typical_count(&dims[..kept]);
    let saves_memory = 2 * count * dtype.size() < plan.buffer(step.args[picture].buffer).bytes;
    // The lanes of a vector lie along the last axis that is kept, so that must not be the rows.
    if outermost < kept || count < 2 || !saves_memory || dims.contains(&Size::ZERO) {
        return None;
    }
    let buffer = plan.add_buffer(Home::Arena { offset: 0 }, count * dtype.size());
    let totals = StridedView::dense(buffer, dtype.into(), dims[..kept].to_vec());
    let of_totals = Access::new(dtype, [totals.access(kept).strides, vec![0; *rank]].concat());

    // Each new step has the old arguments, along `axes`. The totals stand in for those that it does not need, and come last.
    let stage = |axes: &[usize], anchor: Anchor, formula: Formula, is_needed: &dyn Fn(usize) -> bool| {
        let arg = |index: usize| {
            let is_old = index < args.len() && is_needed(index);
            let (view, access) = if is_old { (step.args[index], &args[index]) } else { (totals.view, &of_totals) };
            (view, Access { strides: axes.iter().map(|&axis| access.strides[axis]).collect(), ..access.clone() })
        };
        let (views, args) = (0..=args.len()).map(arg).unzip();
        let dims = axes.iter().map(|&axis| dims[axis].clone()).collect();
        Step::new(step.name.clone(), Spec { dims, args, anchor, formula }, views, 0)
    };
    let kept_axes: Vec<usize> = (0..kept).collect();
    let start = stage(&kept_axes, Anchor::Elementwise, Formula::of(identity, dtype), &|_| false);

    let rows_first: Vec<usize> =
        [outermost].into_iter().chain((0..dims.len()).filter(|&axis| axis != outermost)).collect();
    let mut update = Formula::of(Term::Anchor, dtype);
    let so_far = update.push(Term::Arg(args.len()), dtype);
    binary(&mut update, op.binary(), so_far, 0);
    let row_op = if *op == ReduceOp::Mean { ReduceOp::Sum } else { *op };
    let of_a_row = Anchor::Reduce { op: row_op, rank: rank - 1, source: source.clone() };
    let add_rows = stage(&rows_first, of_a_row, update, &|arg| source.reads(arg));

    let mut total = Formula::of(Term::Arg(args.len()), dtype);
    if *op == ReduceOp::Mean {
        let count = total.push(Term::Float((typical_count(&dims[kept..]) as f32).to_bits()), dtype);
        binary(&mut total, BinaryOp::Div, 0, count);
    }
    let end = stage(&kept_axes, Anchor::Elementwise, total.then(formula), &|arg| arg == OUTPUT || formula.reads(arg));
    Some(vec![start, add_rows, end])
}
