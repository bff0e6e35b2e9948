//! Layers large enough to be cut up: into bands, into tasks, and by Winograd's algorithm.

use planish_ir::{DType, Op, Padding, Tensor, Value, Window};
use planish_kernel::Cpu;
use planish_lower::{Anchor, Plan, Spec};

use crate::case::Case;
use crate::check::{check_planned, plan, sample};
use crate::layers::{dense, pool, weighted};

fn square_conv(case: &mut Case, x: Value, taps: usize, stride: usize, groups: usize, outputs: usize) -> Value {
    let padding = case.pick(&[Padding::Same, Padding::Explicit(vec![(0, 0); 2]), Padding::Explicit(vec![(2, 1); 2])]);
    let window = Window { strides: vec![stride; 2], dilations: vec![1; 2], padding };
    let filter = [outputs, taps, taps, case.dims(x)[3] / groups];
    weighted(case, x, &filter, |input_zero_point| Op::Conv { window: window.clone(), groups, input_zero_point })
}

fn dense_3x3(case: &mut Case) -> Vec<Value> {
    let dims = [case.pick(&[1, 1, 2]), case.pick(&[3, 4, 6, 13, 16]), case.pick(&[4, 6, 15]), case.pick(&[16, 21, 48])];
    let (dtype, outputs) = (case.pick(&[DType::F32, DType::I8, DType::U8]), case.pick(&[16, 43, 56]));
    let x = case.input(dtype, &dims);
    vec![square_conv(case, x, 3, 1, 1, outputs)]
}

fn inverted_residual(case: &mut Case) -> Vec<Value> {
    let (dims, dtype) = ([1, 85 + case.size(9), 40, 2], case.pick(&[DType::F32, DType::I8]));
    let (x, taps, stride) = (case.input(dtype, &dims), case.pick(&[3, 3, 5]), case.size(2));
    let wide = dense(case, x, 39);
    let spread = if case.chance(0.8) { square_conv(case, wide, taps, stride, 39, 39) } else { pool(case, wide) };
    vec![dense(case, spread, 3)]
}

/// How many of the first cases get a step that `is_wanted`.
fn count(
    cases: u64,
    threads: usize,
    build: fn(&mut Case) -> Vec<Value>,
    is_wanted: impl Fn(&planish_lower::Step) -> bool,
) -> usize {
    let plan = |seed| plan(&sample(seed, &build).graph, Cpu::Avx2, threads);
    (0..cases).map(plan).filter(|plan: &Plan| plan.steps.iter().any(&is_wanted)).count()
}

#[test]
fn many_rows_meet_large_weights_in_blocks() {
    let build = |case: &mut Case| {
        let x = case.input(DType::F32, &[1, 131, 1024]);
        let weights = case.constant(DType::F32, &[33, 1024]);
        vec![case.push(Op::Dense { input_zero_point: 0 }, &[x, weights])]
    };
    let steps = plan(&sample(0, &build).graph, Cpu::Avx2, 1).steps;
    assert_eq!(Vec::from_iter(steps.iter().map(|step| step.spec.dims[1].to_string())), ["44", "44", "43"]);
    check_planned(1, &[Cpu::Avx2], 1, build);
}

#[test]
fn winograd_keeps_floats_near_and_integers_exact() {
    for (size, is_float) in [(2, true), (4, true), (2, false), (4, false)] {
        let is_wanted = |step: &planish_lower::Step| {
            matches!(step.spec.anchor, Anchor::WinogradInput(winograd) if winograd.size == size)
                && step.spec.formula.dtype().is_float() == is_float
        };
        assert!(count(40, 1, dense_3x3, is_wanted) > 0, "no case of size {size} with is_float = {is_float}");
    }
    check_planned(40, &[Cpu::Avx2], 1, dense_3x3);
    check_planned(6, &[Cpu::Avx512Vnni, Cpu::Neon, Cpu::WasmSimd], 1, dense_3x3);
}

#[test]
fn winograd_serves_lines_and_wider_filters() {
    const FILTERS: [&[usize]; 8] = [&[3], &[5], &[7], &[1, 3], &[5, 1], &[1, 7], &[5, 5], &[3, 5]];
    let build: fn(&mut Case) -> Vec<Value> = |case| {
        let taps = case.pick(&FILTERS);
        let sides = if taps.len() == 1 { vec![30 + case.size(8)] } else { vec![6 + case.size(4), 6 + case.size(4)] };
        let (inputs, outputs) = (case.pick(&[40, 45]), case.pick(&[28, 40]));
        let x = case.input(DType::F32, &[&[1], &sides[..], &[inputs]].concat());
        let padding = case.pick(&[Padding::Same, Padding::Explicit(vec![(0, 0); taps.len()])]);
        let window = Window { strides: vec![1; taps.len()], dilations: vec![1; taps.len()], padding };
        let filter = case.constant(DType::F32, &[&[outputs], taps, &[inputs]].concat());
        let bias = case.constant(DType::F32, &[outputs]);
        vec![case.push(Op::Conv { window, groups: 1, input_zero_point: 0 }, &[x, filter, bias])]
    };
    let plans = (0..24).map(|seed| plan(&sample(seed, &build).graph, Cpu::Avx2, 1));
    let form = |step: planish_lower::Step| match step.spec.anchor {
        Anchor::WinogradInput(winograd) => Some(winograd.taps),
        _ => None,
    };
    let forms: std::collections::BTreeSet<_> = plans.flat_map(|plan| plan.steps).filter_map(form).collect();
    assert_eq!(Vec::from_iter(forms), [[1, 3], [1, 7], [3, 1], [3, 5], [5, 1], [5, 5], [7, 1]]);
    check_planned(24, &[Cpu::Avx2], 1, build);
    check_planned(3, &[Cpu::Avx512Vnni, Cpu::Neon, Cpu::WasmSimd], 1, build);
}

#[test]
fn bytes_take_winograd_with_vnni_unless_their_sums_are_too_heavy() {
    let conv = |case: &mut Case, filter: Tensor| {
        let inputs = [case.input(DType::I8, &[1, 18, 18, filter.dims()[3]]), case.builder.add_constant(filter)];
        vec![case.push(Op::Conv { window: Window::unit(2), groups: 1, input_zero_point: -128 }, &inputs)]
    };
    let light = |case: &mut Case| {
        let filter = case.tensor(DType::I8, &[48, 3, 3, 64]);
        conv(case, filter)
    };
    let heavy = |case: &mut Case| conv(case, Tensor::new([48, 3, 3, 128], vec![-128i8; 48 * 9 * 128]));
    assert!(plan(&sample(0, &light).graph, Cpu::Avx2Vnni, 1).to_string().contains("Winograd"));
    assert!(plan(&sample(0, &heavy).graph, Cpu::Avx2Vnni, 1).to_string().contains("u8-s8-quads"));
    check_planned(1, &[Cpu::Avx512Vnni], 1, light);
}

#[test]
fn bands_give_what_whole_layers_give() {
    let has_ring = |step: &planish_lower::Step| matches!(step.spec.anchor, Anchor::Window { ring: Some(_), .. });
    assert!(count(16, 1, inverted_residual, has_ring) >= 5);
    check_planned(16, &[Cpu::Avx2], 1, inverted_residual);
    check_planned(2, &[Cpu::NeonI8mm], 1, inverted_residual);
}

#[test]
fn a_gate_meets_its_reader_in_bands() {
    let build = |case: &mut Case| {
        let (x, gate) = (case.input(DType::F32, &[1, 87, 40, 39]), case.input(DType::F32, &[39]));
        let gated = case.push(Op::Binary(planish_ir::BinaryOp::Mul), &[x, gate]);
        let weights = case.constant(DType::F32, &[3, 39]);
        vec![case.push(Op::Dense { input_zero_point: 0 }, &[gated, weights])]
    };
    assert!(plan(&sample(0, &build).graph, Cpu::Avx2, 1).workspace_bytes < 64 << 10);
    check_planned(1, &[Cpu::Avx2], 1, build);
}

#[test]
fn an_upsampled_picture_is_copied_once() {
    let build = |case: &mut Case| {
        let (dtype, inputs) = (case.pick(&[DType::F32, DType::I8]), case.pick(&[3, 20]));
        let x = case.input(dtype, &[1, 3, 1, 5, 1, inputs]);
        let mut shape = case.builder.ty(x).shape.to_vec();
        (shape[2], shape[4]) = (2.into(), 2.into());
        let joined = vec![shape[0].clone(), shape[1].times(2), shape[3].times(2), shape[5].clone()];
        let repeated = case.push(Op::Broadcast { shape: shape.into() }, &[x]);
        let mut up = case.push(Op::Reshape { shape: joined.into() }, &[repeated]);
        if case.chance(0.5) {
            let other = case.push(Op::clamp(0.0, 1.0), &[up]);
            up = case.push(Op::Concat { axis: 3 }, &[other, up]);
        }
        let filter = case.constant(dtype, &[4, 3, 3, case.dims(up)[3]]);
        let window = Window { strides: vec![1; 2], dilations: vec![1; 2], padding: Padding::Same };
        vec![case.push(Op::Conv { window, groups: 1, input_zero_point: 0 }, &[up, filter])]
    };
    for seed in 0..8 {
        let steps = plan(&sample(seed, &build).graph, Cpu::Avx2, 1).steps;
        let is_copy = |spec: &Spec| spec.anchor == Anchor::Elementwise && spec.formula.terms.len() == 1;
        assert_eq!(steps.iter().filter(|step| is_copy(&step.spec)).count(), 1, "seed {seed}");
    }
    check_planned(8, &[Cpu::Avx2], 1, build);
}

#[test]
fn a_pool_behind_a_large_layer_leaves_it_to_winograd() {
    let source = "pir 2 func @main(%x: f32[1,96,96,16]) {
      %y = conv %x, %w {padding=[[1,1],[1,1]]}
      %z = max_pool %y {kernel=[2,2], strides=[2,2]}
      return %z }";
    let weights = format!("%w = const f32[32,3,3,16] {:?} %y =", [0.3; 32 * 9 * 16]);
    let module = planish_ir::text::parse(&source.replace("%y =", &weights), None).unwrap();
    assert!(plan(module.main(), Cpu::Avx2, 1).to_string().contains("Winograd 4x4"));
}

#[test]
fn threads_share_every_step_of_a_run_of_short_ones() {
    let build = |case: &mut Case| {
        let mut x = case.input(DType::F32, &[1, 32, 32, 24]);
        for channels in [28, 32, 36, 40, 44, 48] {
            let pads = vec![(0, 0), (0, 0), (0, 0), (0, 4)];
            let padded = case.push(Op::Pad { pads, value: 0.0.into() }, &[x]);
            let weights = case.constant(DType::F32, &[channels, channels - 4]);
            let mixed = case.push(Op::Dense { input_zero_point: 0 }, &[x, weights]);
            x = case.push(Op::Binary(planish_ir::BinaryOp::Add), &[mixed, padded]);
        }
        vec![x]
    };
    let steps = plan(&sample(0, &build).graph, Cpu::Avx2, 2).steps;
    assert!(steps.iter().all(|step| step.task.is_some()));
    check_planned(1, &[Cpu::Avx2], 2, build);
}

#[test]
fn tasks_cover_their_step() {
    // A large layer first, so that the small steps after it are shared as well.
    let network: fn(&mut Case) -> Vec<Value> = |case| {
        let (dims, dtype) = ([1, 24 + case.size(5), 23, 32], case.pick(&[DType::F32, DType::I8]));
        let x = case.input(dtype, &dims);
        let x = square_conv(case, x, 3, 1, 1, 56);
        let x = square_conv(case, x, 3, 1, 56, 56);
        let x = dense(case, x, 20);
        vec![pool(case, x)]
    };
    let banded: fn(&mut Case) -> Vec<Value> = |case| {
        let x = case.input(DType::F32, &[1, 91, 40, 24]);
        let wide = dense(case, x, 40);
        let stride = case.size(2);
        vec![square_conv(case, wide, 3, stride, 40, 40)]
    };
    let few_pixels: fn(&mut Case) -> Vec<Value> = |case| {
        let rows = case.pick(&[1, 3, 9]);
        let x = case.input(DType::F32, &[rows, 1500]);
        vec![dense(case, x, 450)]
    };
    for (cases, build) in [(6, network), (3, banded), (2, few_pixels)] {
        assert!(count(cases, 3, build, |step| step.task == Some(2)) > 0);
        check_planned(cases, &[Cpu::Avx2], 3, build);
    }
}
