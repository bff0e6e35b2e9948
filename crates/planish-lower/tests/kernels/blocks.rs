//! Dense layers that multiply block by block.

use planish_ir::{BinaryOp, DType, Dim, Dynamic, Op, ScaledWeights, Symbol, Tensor, Type, UnaryOp, Value};
use planish_kernel::{Arch, Cpu};
use planish_lower::Anchor;

use crate::case::Case;
use crate::check::{check, check_planned, compile, plan, sample};

pub const DENSE: Op = Op::Dense { input_zero_point: 0 };

/// Weights of 4 or 8 bits, with scales of either sign that halves may hold, and at times zero points.
pub fn weights(case: &mut Case, outputs: usize, blocks: usize, block: usize) -> ScaledWeights {
    let (reach, odd_scale) = (case.pick(&[8, 8, 128]), case.pick(&[0.5, 0.3]));
    let steps = (0..outputs * blocks * block).map(|_| case.integer(-reach, reach - 1) as i8).collect();
    let steps = Tensor::new([outputs, blocks * block], steps);
    let steps = if reach == 8 { steps.to_i4().unwrap() } else { steps };
    let scales = (0..outputs * blocks).map(|_| case.pick(&[-1.0, -0.125, odd_scale, 1.0]) / reach as f32).collect();
    let is_symmetric = i64::from(case.chance(0.6));
    let zero_points = (0..outputs * blocks).map(|_| (case.integer(-reach, reach - 1) * (1 - is_symmetric)) as i8);
    ScaledWeights::new(steps, scales).unwrap().with_zero_points(zero_points.collect())
}

/// Rows of which only the count may be open.
fn rows(case: &mut Case, count: usize, depth: usize) -> Value {
    let x = case.input(DType::F32, &[count, depth]);
    let shape = vec![case.builder.ty(x).shape[0].clone(), depth.into()];
    case.push(Op::Reshape { shape: shape.into() }, &[x])
}

fn layer(case: &mut Case, x: Value, dynamic: Dynamic, weights: ScaledWeights) -> Value {
    let bias = case.chance(0.5).then(|| case.parameter(DType::F32, &weights.steps.dims()[..1]));
    case.builder.push_scaled(&DENSE, dynamic, x, weights, bias).unwrap()
}

#[test]
fn products_of_any_blocks() {
    check(12, |case| {
        let (block, blocks) = (case.pick(&[8, 16, 24, 32, 32, 64]), case.size(3));
        let dynamic = [Dynamic::Blocks(block), Dynamic::Blocks(8), Dynamic::Blocks(block * blocks), Dynamic::Off];
        let (count, outputs, dynamic) = (case.pick(&[1, 1, 2, 9]), case.size(90), case.pick(&dynamic));
        let (x, weights) = (rows(case, count, blocks * block), weights(case, outputs, blocks, block));
        vec![layer(case, x, dynamic, weights)]
    });
}

#[test]
fn the_largest_products_do_not_saturate_and_zeros_stay_zeros() {
    check(1, |case| {
        let x = case.feed(Tensor::new([3, 32], [[5.0f32; 32], [-5.0; 32], [0.0; 32]].concat()));
        let extremes = |least: i8, most: i8| Tensor::new([2, 32], [[most; 32], [least; 32]].concat());
        let mut product = |steps| layer(case, x, Dynamic::Blocks(32), ScaledWeights::new(steps, vec![1.0; 2]).unwrap());
        vec![product(extremes(-8, 7).to_i4().unwrap()), product(extremes(-128, 127))]
    });
}

#[test]
fn threads_share_a_product() {
    let build = |case: &mut Case| {
        let (x, weights) = (rows(case, 30, 256), weights(case, 700, 8, 32));
        vec![layer(case, x, Dynamic::Blocks(32), weights)]
    };
    check_planned(1, &[Cpu::Avx2], 3, build);
    assert_eq!(compile(&sample(0, &build).graph, Cpu::Avx2, 3).tasks(), 3);
}

/// `silu(gate(x)) * up(x)`, for an open number of rows.
fn gated(case: &mut Case) -> Vec<Value> {
    let shape = vec![Dim::from(Symbol::new("rows", 1..=256)), 64.into()];
    let x = case.builder.input("x", Type::new(DType::F32, shape)).unwrap();
    let row = case.tensor(DType::F32, &[1, 64]);
    case.inputs.push(row);
    let shared = weights(case, 96, 2, 32);
    let [gate, up] = [(); 2].map(|()| layer(case, x, Dynamic::Blocks(32), shared.clone()));
    let gate = case.push(Op::Unary(UnaryOp::Silu), &[gate]);
    vec![case.push(Op::Binary(BinaryOp::Mul), &[gate, up])]
}

#[test]
fn a_gated_layer_rounds_once_and_spills_nothing() {
    for seed in 0..4 {
        let graph = sample(seed, &gated).graph;
        let is_work = |anchor: &&Anchor| !matches!(anchor, Anchor::Sizes(_) | Anchor::Assign(_));
        let plan = plan(&graph, Cpu::Avx2, 1);
        let anchors: Vec<_> = plan.steps.iter().map(|step| &step.spec.anchor).filter(is_work).collect();
        let work = &anchors[anchors.iter().position(|anchor| matches!(anchor, Anchor::RoundBlocks(_))).unwrap()..];
        assert!(matches!(work, [_, Anchor::BlockProduct(_), Anchor::BlockProduct(_)]), "{plan}");
        for cpu in Cpu::ALL.into_iter().filter(|cpu| matches!(cpu.arch(), Arch::X86_64 | Arch::Aarch64)) {
            for kernel in &compile(&graph, cpu, 1).kernels {
                let report = planish_codegen::assess(kernel, cpu).unwrap();
                assert_eq!(report.inner_spills, 0, "seed {seed} on {cpu}: {}", kernel.name);
            }
        }
    }
}
