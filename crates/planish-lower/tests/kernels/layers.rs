//! Single layers of every kind, with odd sizes.

use planish_ir::{BinaryOp, DType, Dynamic, Op, Padding, ReduceOp, Rounding, ScaledWeights, Tensor, Value, Window};
use planish_kernel::Cpu;

use crate::case::Case;
use crate::check::{check, check_planned, plan, sample};

pub const LAYER_TYPES: [DType; 4] = [DType::F32, DType::I8, DType::I8, DType::U8];

/// Pushes a layer with weights of `dims`, a bias at times, and for integers a requantization.
pub fn weighted(case: &mut Case, x: Value, dims: &[usize], op: impl Fn(i32) -> Op) -> Value {
    let dtype = case.dtype(x);
    if dtype == DType::F32 {
        let mut inputs = vec![x, case.parameter(dtype, dims), case.parameter(dtype, &dims[..1])];
        inputs.truncate(case.pick(&[2, 3, 3]));
        return case.push(op(0), &inputs);
    }
    let weights = match case.chance(0.2) {
        true => Tensor::new(dims, (0..dims.iter().product()).map(|_| case.integer(-255, 255) as i16).collect()),
        false => case.tensor(DType::I8, dims),
    };
    let reach = case.pick(&[1000, 1000, 1 << 30]);
    let bias = Tensor::vector((0..dims[0]).map(|_| case.integer(-reach, reach) as i32).collect());
    let weights = if case.chance(0.9) { case.builder.add_constant(weights) } else { case.feed(weights) };
    let inputs = [x, weights, case.builder.add_constant(bias)];
    let (zero_point, count) = (case.any_of(dtype) as i32, case.pick(&[2, 3, 3]));
    let sums = case.push(op(zero_point), &inputs[..count]);
    case.requantize(sums, 2e4 * (dims[1..].iter().product::<usize>() as f32).sqrt(), dtype)
}

pub fn conv(case: &mut Case, x: Value, groups: usize, outputs: usize) -> Value {
    let dims = case.dims(x);
    let (kernel, window) = case.window(&dims[1..dims.len() - 1], 2);
    let filter = [&[outputs], &kernel[..], &[dims[dims.len() - 1] / groups]].concat();
    weighted(case, x, &filter, |input_zero_point| Op::Conv { window: window.clone(), groups, input_zero_point })
}

pub fn dense(case: &mut Case, x: Value, outputs: usize) -> Value {
    let depth = *case.dims(x).last().unwrap();
    weighted(case, x, &[outputs, depth], |input_zero_point| Op::Dense { input_zero_point })
}

pub fn pool(case: &mut Case, x: Value) -> Value {
    let dims = case.dims(x);
    let (kernel, window) = case.window(&dims[1..dims.len() - 1], 1);
    let op = if case.chance(0.5) { Op::MaxPool { kernel, window } } else { Op::AvgPool { kernel, window } };
    case.push(op, &[x])
}

pub fn image(case: &mut Case, channels: usize) -> Value {
    let (rank, dtype) = (case.pick(&[1, 2, 2, 2, 2, 3]), case.pick(&LAYER_TYPES));
    let mut dims = vec![case.pick(&[1, 1, 2])];
    dims.extend((0..rank).map(|axis| case.size(if axis + 1 == rank { 40 / rank } else { 10 / rank })));
    case.input(dtype, &[&dims[..], &[channels]].concat())
}

#[test]
fn convolutions() {
    check(60, |case| {
        let groups = case.pick(&[1, 1, 1, 2, 3]);
        let (inputs, outputs) = (case.size(12 / groups) * groups, case.size(40 / groups) * groups);
        let x = image(case, inputs);
        vec![conv(case, x, groups, outputs)]
    });
}

#[test]
fn thin_layers_take_two_inputs_at_once_and_none_beyond_their_window() {
    let build = |case: &mut Case| {
        let (inputs, outputs) = (case.pick(&[5, 7, 8]), case.pick(&[1, 8, 20, 24]));
        let mut picture = case.tensor(DType::F32, &[1, 5, 11, inputs]).values::<f32>().to_vec();
        // Each stands right behind a run of other windows.
        (picture[4 * inputs], picture[52 * inputs]) = (f32::NAN, f32::INFINITY);
        let x = case.feed(Tensor::new([1, 5, 11, inputs], picture));
        let window = Window { strides: vec![1; 2], dilations: vec![2, 1], padding: Padding::Same };
        let filter = case.constant(DType::F32, &[outputs, 3, 3, inputs]);
        let bias = case.constant(DType::F32, &[outputs]);
        vec![case.push(Op::Conv { window, groups: 1, input_zero_point: 0 }, &[x, filter, bias])]
    };
    for seed in 0..12 {
        assert!(plan(&sample(seed, &build).graph, Cpu::Avx512Vnni, 1).to_string().contains("f32 pairs"), "{seed}");
    }
    check_planned(12, &[Cpu::Avx2, Cpu::Avx512Vnni], 1, build);
}

#[test]
fn depthwise_convolutions() {
    check(60, |case| {
        let channels = case.pick(&[2, 3, 8, 16, 21, 37, 70]);
        let x = image(case, channels);
        vec![conv(case, x, channels, channels)]
    });
}

/// Where zero is stored as 0, a quad needs no filling and a sum no correction, so both kinds of zero point come up.
#[test]
fn depthwise_convolutions_by_quads() {
    let build = |case: &mut Case| {
        let (channels, width, dtype) = (case.pick(&[5, 16, 40, 70]), case.size(30), case.pick(&[DType::I8, DType::U8]));
        let dims = [channels, case.size(3), 2 + case.size(5), 1];
        let window = Window { strides: vec![1, case.size(4)], padding: Padding::Same, ..Window::unit(2) };
        let inputs = [case.input(dtype, &[1, 3, width, channels]), case.constant(DType::I8, &dims)];
        let any = case.any_of(dtype);
        let input_zero_point = case.pick(&[dtype.range().unwrap().0, 0, any]) as i32;
        vec![case.push(Op::Conv { window, groups: channels, input_zero_point }, &inputs)]
    };
    check_planned(24, &[Cpu::Avx512Vnni], 1, build);
    assert!(plan(&sample(0, &build).graph, Cpu::Avx512Vnni, 1).to_string().contains("depthwise quads"));
}

#[test]
fn tables_give_every_entry() {
    check(8, |case| {
        let (index, entry) = (case.pick(&[DType::I8, DType::U8]), case.pick(&[DType::I8, DType::U8, DType::I32]));
        let every_byte = Tensor::from_bytes(index, [259], (0..259).map(|at| at as u8).collect::<Vec<_>>()).unwrap();
        let inputs = [case.feed(every_byte), case.constant(entry, &[256])];
        vec![case.push(Op::Table, &inputs)]
    });
}

#[test]
fn dense_layers() {
    check(60, |case| {
        let dims = [case.pick(&[1, 1, 2, 7, 29]), case.size(90)];
        let (dtype, outputs) = (case.pick(&LAYER_TYPES), case.size(130));
        let x = case.input(dtype, &dims);
        vec![dense(case, x, outputs)]
    });
}

#[test]
fn webassembly_packs_for_each_dot_product_as_it_loads() {
    check_planned(12, &[Cpu::WasmUnsignedDot, Cpu::WasmSignedDot], 1, |case| {
        let (groups, dtype) = (case.pick(&[1, 1, 2]), case.pick(&[DType::I8, DType::U8]));
        let (inputs, outputs) = (case.size(9) * groups, case.size(20) * groups);
        let x = case.input(dtype, &[1, 6, 7, inputs]);
        vec![conv(case, x, groups, outputs)]
    });
}

#[test]
fn layers_of_16_bit_values() {
    check(30, |case| {
        let (channels, outputs, is_depthwise) = (case.size(12), case.size(30), case.chance(0.3));
        let (groups, outputs) = if is_depthwise { (channels, channels) } else { (1, outputs) };
        let x = case.input(DType::I16, &[1, 6, 9, channels]);
        let (kernel, window) = case.window(&[6, 9], 2);
        let weights = case.constant(DType::I8, &[outputs, kernel[0], kernel[1], channels / groups]);
        vec![case.push(Op::Conv { window, groups, input_zero_point: 0 }, &[x, weights])]
    });
}

/// A layer on weights of 4 or 8 bits, with scales that differ widely.
pub fn scaled(case: &mut Case, layer: &Op, x: Value, dims: &[usize], blocks: usize) -> Value {
    let reach = case.pick(&[8, 128]);
    let steps = (0..dims.iter().product()).map(|_| case.integer(-reach, reach - 1) as i8).collect();
    let scales = (0..dims[0] * blocks).map(|_| case.pick(&[1e-9, 0.3, 0.7, 1.0]) / reach as f32).collect();
    let steps = Tensor::new(dims, steps);
    let steps = if reach == 8 { steps.to_i4().unwrap() } else { steps };
    let weights = ScaledWeights::new(steps, scales).unwrap();
    let bias = case.parameter(DType::F32, &dims[..1]);
    case.builder.push_scaled(layer, Dynamic::Off, x, weights, Some(bias)).unwrap()
}

#[test]
fn scaled_dense_layers() {
    check(30, |case| {
        let (rows, blocks, outputs) = (case.pick(&[1, 2, 13]), case.size(3), 20 + case.size(50));
        let depth = blocks * case.pick(&[5, 16, 32, 56]);
        let x = case.input(DType::F32, &[rows, depth]);
        vec![scaled(case, &Op::Dense { input_zero_point: 0 }, x, &[outputs, depth], blocks)]
    });
}

#[test]
fn scaled_convolutions() {
    check(20, |case| {
        let (channels, outputs) = (case.pick(&[3, 8, 16]), 20 + case.size(20));
        let x = case.input(DType::F32, &[1, 4, 7, channels]);
        let (kernel, window) = case.window(&[4, 7], 2);
        let layer = Op::Conv { window, groups: 1, input_zero_point: 0 };
        vec![scaled(case, &layer, x, &[outputs, kernel[0], kernel[1], channels], 1)]
    });
}

#[test]
fn weights_that_halves_can_hold() {
    check(6, |case| {
        let (kernel, window) = case.window(&[5, 6], 1);
        let dims = [35, kernel[0], kernel[1], 33];
        let weights = case.tensor(DType::F16, &dims).to_f64().into_iter().map(|weight| weight as f32).collect();
        let inputs = [case.input(DType::F32, &[1, 5, 6, 33]), case.builder.add_constant(Tensor::new(dims, weights))];
        vec![case.push(Op::Conv { window, groups: 1, input_zero_point: 0 }, &inputs)]
    });
}

#[test]
fn weights_too_large_for_the_cache() {
    check(2, |case| {
        let x = case.input(DType::F32, &[9, 300]);
        vec![dense(case, x, 115)]
    });
}

#[test]
fn products_of_the_largest_bytes_do_not_saturate() {
    check(1, |case| {
        let x = case.feed(Tensor::new([3, 64], vec![255u8; 3 * 64]));
        let weights = case.builder.add_constant(Tensor::new([2, 64], [[127i8; 64], [-128; 64]].concat()));
        vec![case.push(Op::Dense { input_zero_point: 0 }, &[x, weights])]
    });
}

/// AVX2 has faster schemes for weights that cannot saturate 16 bits. The extreme cases are at their limits.
#[test]
fn dense_layers_on_light_weights() {
    let build = |case: &mut Case| {
        let (rows, depth, outputs) = (case.pick(&[1, 8, 23]), case.pick(&[7, 64, 72]), case.size(40));
        let (dtype, least) = (case.pick(&[DType::I8, DType::U8]), case.pick(&[-63, -63, -64]));
        let weights = (0..outputs * depth).map(|_| case.integer(least, 63) as i8).collect();
        let inputs =
            [case.input(dtype, &[rows, depth]), case.builder.add_constant(Tensor::new([outputs, depth], weights))];
        let input_zero_point = case.any_of(dtype) as i32;
        vec![case.push(Op::Dense { input_zero_point }, &inputs)]
    };
    check_planned(40, &[Cpu::Avx2], 1, build);
    let plans: String = (0..40).map(|seed| plan(&sample(seed, &build).graph, Cpu::Avx2, 1).to_string()).collect();
    assert!(plans.contains("u8-s8-pairs") && plans.contains("u8-s8-octets") && !plans.contains("i16-pairs"));
}

#[test]
fn convolutions_on_light_weights() {
    let build = |case: &mut Case| {
        let (groups, depth, outputs) = (case.pick(&[1, 1, 2]), case.pick(&[3, 6, 8, 16]), 2 * case.size(10));
        let (kernel, window) = case.window(&[5, 9], 2);
        let dims = [outputs, kernel[0], kernel[1], depth];
        // A weight of 127 is light beside a neighbour of 0, and heavy if the pairs are counted from elsewhere.
        let reach = case.pick(&[[63, 63], [127, 0]]);
        let weight = |index: usize| case.integer(-reach[index % depth % 2], reach[index % depth % 2]) as i8;
        let weights = Tensor::new(dims, (0..dims.iter().product()).map(weight).collect());
        let inputs = [case.input(DType::I8, &[1, 5, 9, groups * depth]), case.builder.add_constant(weights)];
        let input_zero_point = case.any_of(DType::I8) as i32;
        vec![case.push(Op::Conv { window, groups, input_zero_point }, &inputs)]
    };
    check_planned(32, &[Cpu::Avx2], 1, build);
    let plans: String = (0..32).map(|seed| plan(&sample(seed, &build).graph, Cpu::Avx2, 1).to_string()).collect();
    assert!(["u8-s8-pairs", "u8-s8-octets", "i16-pairs"].iter().all(|scheme| plans.contains(scheme)));
}

#[test]
fn matrix_products() {
    check(40, |case| {
        let [rows, depth, columns] = [15, 20, 35].map(|most| case.size(most));
        let batches: [&[usize]; 4] = [&[], &[2], &[3, 1], &[1, 2]];
        let (left, right, dtype) = (case.pick(&batches), case.pick(&batches), case.pick(&LAYER_TYPES));
        let x = case.input(dtype, &[left, &[rows, depth]].concat());
        let w = case.input(if dtype == DType::F32 { dtype } else { DType::I8 }, &[right, &[depth, columns]].concat());
        let input_zero_point = if dtype == DType::F32 { 0 } else { case.any_of(dtype) as i32 };
        vec![case.push(Op::MatMul { input_zero_point }, &[x, w])]
    });
}

#[test]
fn pools() {
    check(60, |case| {
        let channels = case.pick(&[1, 5, 16, 75]);
        let x = image(case, channels);
        vec![pool(case, x)]
    });
}

#[test]
fn reductions() {
    check(80, |case| {
        let dims: Vec<usize> = (0..case.size(3)).map(|_| case.pick(&[1, 2, 5, 19, 70])).collect();
        let dims = if dims.iter().product::<usize>() > 10_000 { &dims[1..] } else { &dims[..] };
        let dtype = case.pick(&[DType::F32, DType::F32, DType::I8, DType::I32, DType::I64]);
        let mut x = case.input(dtype, dims);
        if dtype == DType::I8 && case.chance(0.7) {
            x = case.push(Op::Cast { dtype: DType::I32 }, &[x]);
        }
        let op =
            case.pick(&[ReduceOp::Sum, ReduceOp::Max, if dtype.is_float() { ReduceOp::Mean } else { ReduceOp::Sum }]);
        let (axes, keep_dims) = ((0..dims.len()).filter(|_| case.chance(0.6)).collect(), case.chance(0.5));
        let reduced = case.push(Op::Reduce { op, axes, keep_dims }, &[x]);
        vec![if case.dtype(reduced) == DType::I32 { case.requantize(reduced, 3e3, DType::I8) } else { reduced }]
    });
}

#[test]
fn norms() {
    check(12, |case| {
        let (rows, width) = (case.size(9), case.pick(&[40, 64, 77, 200]));
        let (x, spread) = (case.input(DType::F32, &[rows, 1]), case.constant(DType::F32, &[width]));
        let mut inputs = vec![case.push(Op::Binary(BinaryOp::Add), &[x, spread])];
        inputs.extend((1..case.size(3)).map(|_| case.parameter(DType::F32, &[width])));
        let epsilon = case.pick(&[1e-12, 0.5]).into();
        let op = case.pick(&[Op::LayerNorm { epsilon }, Op::RmsNorm { epsilon }]);
        vec![case.push(op, &inputs)]
    });
}

#[test]
fn softmax() {
    check(40, |case| {
        let (dims, dtype) = ([case.size(3), case.pick(&[1, 2, 10, 33, 100, 1001])], case.pick(&LAYER_TYPES));
        let x = case.input(dtype, &dims);
        if dtype == DType::F32 {
            let beta = case.pick(&[1.0, 0.3, 60.0]).into();
            return vec![case.push(Op::Softmax { beta }, &[x])];
        }
        let (rounding, step) = (case.pick(&[Rounding::Fast, Rounding::Tflm]), case.pick(&[1e-4, 0.02, 0.3]));
        let one = if rounding == Rounding::Fast { 2f64.powi(20) } else { 2f64.powi(31) };
        let table = Tensor::vector((0..256).map(|below| (one * (-step * f64::from(below)).exp()) as i32).collect());
        let table = case.builder.add_constant(table);
        vec![case.push(Op::IntegerSoftmax { rounding }, &[x, table])]
    });
}

#[test]
fn fourier_transforms() {
    check(6, |case| {
        let (length, inverse, onesided) = (case.pick(&[5, 24, 60, 144]), case.chance(0.5), case.chance(0.5));
        let dims = [case.pick(&[1, 3]), case.pick(&[1, 2]), if inverse && onesided { length / 2 + 1 } else { length }];
        let x = case.tensor(DType::F32, &dims);
        let x = case.feed(x);
        vec![case.push(Op::Dft { length, inverse, onesided }, &[x])]
    });
}
