//! Views, indexes, rankings, and the composites that are built from them.

use planish_ir::{
    BinaryOp, Combine, Coordinates, DType, Extreme, Filter, Float, Op, PadMode, ReduceOp, Resize, Span, Tensor, Value,
};
use rand::Rng;
use rand::seq::SliceRandom;

use crate::case::Case;
use crate::check::check;

const NUMBERS: [DType; 7] = [DType::F32, DType::F32, DType::I8, DType::U8, DType::I16, DType::I32, DType::I64];

fn some_dims(case: &mut Case, least_rank: usize) -> Vec<usize> {
    (0..least_rank + case.size(3) - 1).map(|_| case.pick(&[1, 2, 3, 7, 18])).collect()
}

/// An input, at times seen through a transpose.
fn operand(case: &mut Case, dtype: DType, dims: &[usize]) -> Value {
    let mut perm: Vec<usize> = (0..dims.len()).collect();
    if case.chance(0.3) {
        perm.shuffle(&mut case.rng);
    }
    let mut stored = dims.to_vec();
    perm.iter().zip(dims).for_each(|(&axis, &size)| stored[axis] = size);
    let x = case.input(dtype, &stored);
    case.push(Op::Transpose { perm }, &[x])
}

/// Indexes that are often negative, and at times far out of range.
fn indexes(case: &mut Case, dims: &[usize]) -> Value {
    let dtype = case.pick(&[DType::I32, DType::I64]);
    let index = |_| {
        let index = if case.chance(0.1) { case.any_of(dtype) } else { case.rng.random_range(-5..9) };
        index.to_le_bytes()[..dtype.size()].to_vec()
    };
    let bytes: Vec<u8> = (0..dims.iter().product()).flat_map(index).collect();
    case.feed(Tensor::from_bytes(dtype, dims, bytes).unwrap())
}

#[test]
fn slices_and_broadcasts_are_views_that_any_op_can_read() {
    check(120, |case| {
        let (dims, dtype) = (some_dims(case, 1), case.pick(&NUMBERS));
        let mut span = |_| match case.size(4) {
            1 => Span::ALL,
            2 => Span::REVERSED,
            3 => Span::new(case.integer(-3, 1), case.integer(-1, 20), case.integer(1, 3)),
            _ => Span::new(case.integer(-2, 20), case.integer(-20, 0), case.integer(-3, -1)),
        };
        let spans = dims.iter().map(&mut span).collect();
        let x = operand(case, dtype, &dims);
        let part = case.push(Op::Slice { spans }, &[x]);
        let stretched = case.dims(part).into_iter().map(|size| if size == 1 { 5 } else { size });
        let wide = case.push(Op::Broadcast { shape: [2].into_iter().chain(stretched).collect() }, &[part]);
        let op = case.pick(&[ReduceOp::Min, ReduceOp::Max, ReduceOp::Product]);
        let reduce = Op::Reduce { op, axes: vec![case.size(dims.len())], keep_dims: false };
        let flat = Op::Reshape { shape: [case.dims(wide).iter().product()].into() };
        vec![part, case.push(reduce, &[wide]), case.push(flat, &[wide])]
    });
}

#[test]
fn gathers_clamp_their_indexes() {
    check(120, |case| {
        let (dims, dtype) = (some_dims(case, 1), case.pick(&DType::ALL));
        let axis = case.size(dims.len()) - 1;
        let batch_dims = case.size(axis + 1) - 1;
        let list = case.pick(&[&[][..], &[1], &[21], &[2, 3]]);
        let inputs = [operand(case, dtype, &dims), indexes(case, &[&dims[..batch_dims], list].concat())];
        let gathered = case.push(Op::Gather { axis, batch_dims }, &inputs);
        if !NUMBERS.contains(&dtype) || case.chance(0.5) {
            return vec![gathered];
        }
        let other = case.parameter(dtype, &case.dims(gathered));
        vec![case.push(Op::Binary(BinaryOp::Add), &[gathered, other])]
    });
}

#[test]
fn scatters_apply_their_updates_in_order() {
    check(100, |case| {
        let (dims, dtype) = (some_dims(case, 1), case.pick(&NUMBERS));
        let list = case.pick(&[&[][..], &[0], &[11], &[2, 3]]);
        let combine = case.pick(&[Combine::Replace, Combine::Add, Combine::Mul, Combine::Min, Combine::Max]);
        let inputs =
            [operand(case, dtype, &dims), indexes(case, list), operand(case, dtype, &[list, &dims[1..]].concat())];
        vec![case.push(Op::Scatter { combine }, &inputs)]
    });
}

#[test]
fn totals_run_along_any_axis() {
    check(80, |case| {
        let (dims, dtype) = (some_dims(case, 1), case.pick(&NUMBERS));
        let (op, axis) = (case.pick(&[ReduceOp::Sum, ReduceOp::Product]), case.size(dims.len()) - 1);
        let (op, x) = (
            Op::Cumulative { op, axis, exclusive: case.chance(0.5), reverse: case.chance(0.5) },
            operand(case, dtype, &dims),
        );
        vec![case.push(op, &[x])]
    });
}

#[test]
fn rankings_break_ties_by_index() {
    check(80, |case| {
        let (length, dtype) = (case.size(40), case.pick(&NUMBERS));
        let extreme = case.pick(&[Extreme::Largest, Extreme::Smallest]);
        let x = operand(case, dtype, &[3, length]);
        let choices = [0.0, -0.0, 1.0, -1.0, f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY];
        let specials = Tensor::vector((0..length).map(|_| case.pick(&choices)).collect());
        let (specials, top) = (case.feed(specials), Op::TopK { k: case.size(length), extreme });
        let arg = Op::ArgExtreme { extreme, axis: case.size(2) - 1, last_of_equals: case.chance(0.5) };
        let mask = case.input(DType::Bool, &[length]);
        vec![
            case.push(top.clone(), &[x]),
            case.push(top, &[specials]),
            case.push(arg, &[x]),
            case.push(Op::TrueIndexes, &[mask]),
        ]
    });
}

#[test]
fn overlapping_boxes_are_suppressed() {
    check(40, |case| {
        let (classes, count) = (case.size(3), case.size(50));
        let lists = case.pick(&[1, classes]);
        let boxes = case.input(DType::F32, &[lists, count, 4]);
        let boxes = case.push(Op::Broadcast { shape: [classes, count, 4].into() }, &[boxes]);
        let scores = operand(case, DType::F32, &[classes, count]);
        let scores =
            if case.chance(0.5) { case.push(Op::Unary(planish_ir::UnaryOp::Round), &[scores]) } else { scores };
        let (iou_threshold, score_threshold) =
            (Float(case.pick(&[0.0, 0.2, 0.5])), Float(case.pick(&[f32::NEG_INFINITY, 1.0])));
        let op = Op::NonMaxSuppression { limit: case.size(30), iou_threshold, score_threshold };
        vec![case.push(op, &[boxes, scores])]
    });
}

#[test]
fn images_are_resized_and_padded() {
    check(80, |case| {
        let filter = case.pick(&[Filter::Floor, Filter::HalfUp, Filter::Linear, Filter::Linear, Filter::Cubic]);
        let coordinates = case.pick(&[Coordinates::Asymmetric, Coordinates::HalfPixel, Coordinates::AlignCorners]);
        // With more than two taps, interpolated integers may round either way.
        let dtype = if filter.is_nearest() { case.pick(&DType::ALL) } else { DType::F32 };
        let dims = [case.size(2), case.size(6), case.size(9), case.pick(&[1, 3, 21])];
        let sizes = [dims[1] * case.size(3), case.pick(&[2 * dims[2], 4, 19])];
        let resize = Resize { antialias: case.chance(0.3), ..Resize::spatial(&sizes, filter, coordinates) };
        let x = operand(case, dtype, &dims);
        let mode = case.pick(&[PadMode::Reflect, PadMode::Symmetric, PadMode::Edge, PadMode::Wrap]);
        let pads = dims.iter().map(|_| (case.size(3) - 1, case.size(2) - 1)).collect();
        vec![case.push(Op::Resize(resize), &[x]), case.push(Op::PadWith { pads, mode }, &[x])]
    });
}

#[test]
fn bilinear_integers_round_alike_on_every_cpu() {
    check(4, |case| {
        let x = case.input(DType::I8, &[1, 8, 5, 21]);
        vec![case.push(Op::Resize(Resize::spatial(&[18, 15], Filter::Linear, Coordinates::HalfPixel)), &[x])]
    });
}

#[test]
fn pools_may_be_dilated() {
    check(16, |case| {
        let dtype = case.pick(&[DType::F32, DType::I8]);
        let (x, (kernel, mut window)) = (case.input(dtype, &[1, 17, 19, 5]), case.window(&[17, 19], 1));
        window.dilations = vec![2, case.size(2)];
        let pools = [Op::MaxPool { kernel: kernel.clone(), window: window.clone() }, Op::AvgPool { kernel, window }];
        pools.map(|pool| case.push(pool, &[x])).to_vec()
    });
}

#[test]
fn integers_are_resampled_exactly() {
    check(30, |case| {
        let (dims, dtype) = (some_dims(case, 1), case.pick(&NUMBERS[2..6]));
        let (axis, table) = (case.size(dims.len()) - 1, [case.size(20), case.size(3)]);
        let inputs = [operand(case, dtype, &dims), indexes(case, &table), case.parameter(DType::I32, &table)];
        vec![case.push(Op::Resample { axis }, &inputs)]
    });
}

#[test]
fn transposed_convolutions_become_ordinary_ones() {
    check(40, |case| {
        let (spatial, groups) = (vec![case.size(5); case.size(2)], case.size(2));
        let (kernel, mut window) = case.window(&spatial, 2);
        if case.chance(0.5) || kernel.iter().any(|&taps| taps > 2) {
            window.padding = planish_ir::Padding::Same;
        }
        let (dtype, sums) = case.pick(&[(DType::F32, DType::F32), (DType::I8, DType::I32)]);
        let (depth, outputs) = (case.size(5), groups * case.size(5));
        let inputs = [
            case.input(dtype, &[&[2], &spatial[..], &[groups * depth]].concat()),
            case.parameter(dtype, &[&[outputs], &kernel[..], &[depth]].concat()),
            case.parameter(sums, &[outputs]),
        ];
        let (output_padding, input_zero_point) =
            (vec![case.size(2); spatial.len()], if dtype == sums { 0 } else { -9 });
        vec![case.push(Op::ConvTranspose { window, output_padding, groups, input_zero_point }, &inputs)]
    });
}
