//! The attention kernel against the expansion that defines the op.

use planish_ir::{BinaryOp, CompareOp, DType, Op, Tensor, Value};
use planish_kernel::Cpu;
use planish_lower::Anchor;

use crate::case::Case;
use crate::check::{check_planned, plan, sample};

const CPUS: [Cpu; 5] = [Cpu::Avx2, Cpu::Avx512Vnni, Cpu::Neon, Cpu::Generic, Cpu::WasmSimd];

/// An input whose rows may be open, and whose width is not.
fn rows(case: &mut Case, dtype: DType, heads: &[usize], count: usize, width: usize) -> Value {
    let x = case.input(dtype, &[heads, &[count, 1]].concat());
    let spread = case.constant(DType::F32, &[width]);
    let wide = case.push(Op::Cast { dtype: DType::F32 }, &[x]);
    let product = case.push(Op::Binary(BinaryOp::Mul), &[wide, spread]);
    case.push(Op::Unary(planish_ir::UnaryOp::Sin), &[product])
}

/// The number of each row of `x`, along `axis` of a matrix.
fn positions(case: &mut Case, x: Value, axis: usize) -> Value {
    let shape = case.builder.ty(x).shape.clone();
    let size = shape[shape.rank() - 2].clone();
    let numbers = case.push(Op::Iota { size: size.clone() }, &[]);
    if axis == 0 { case.push(Op::Reshape { shape: vec![size, 1.into()].into() }, &[numbers]) } else { numbers }
}

fn hide_unless(case: &mut Case, is_seen: Value) -> Value {
    let hidden = case.pick(&[f32::NEG_INFINITY, f32::MIN]);
    let [zero, hidden] = [0.0, hidden].map(|number| case.builder.add_constant(Tensor::scalar(number)));
    case.push(Op::Select, &[is_seen, zero, hidden])
}

/// Queries see the keys in a band. Some may see none.
fn band(case: &mut Case, queries: Value, keys: Value) -> Value {
    let (row, column) = (positions(case, queries, 0), positions(case, keys, 1));
    let distance = case.push(Op::Binary(BinaryOp::Sub), &[column, row]);
    let ends = [case.pick(&[-1000, -3, 60]), case.pick(&[0, 66])];
    let [first, last] = ends.map(|end| case.builder.add_constant(Tensor::scalar(end)));
    let sides = [[first, distance], [distance, last]].map(|pair| case.push(Op::Compare(CompareOp::LessOrEqual), &pair));
    let is_seen = case.push(Op::Binary(BinaryOp::And), &sides);
    hide_unless(case, is_seen)
}

fn layer(case: &mut Case, queries: usize, keys: usize) -> Vec<Value> {
    let (heads, group) = (case.size(2), case.pick(&[1, 1, 3, 5]));
    let (depth, columns) = (case.pick(&[1, 4, 16, 19]), case.pick(&[1, 7, 16, 35]));
    let q = rows(case, DType::F32, &[heads, group], queries, depth);
    let [k, v] = [depth, columns].map(|width| {
        let floats = rows(case, DType::F32, &[heads, 1], keys, width);
        let dtype = case.pick(&[DType::F32, DType::F32, DType::I8]);
        let hundred = case.builder.add_constant(Tensor::scalar(100f32));
        if dtype == DType::F32 {
            return floats;
        }
        // Rounding must not depend on the last bits of the sine, so the bytes come from a comparison of inputs.
        let (x, limits) = (case.input(DType::I8, &[heads, 1, keys, 1]), case.constant(DType::I8, &[width]));
        let bytes = case.push(Op::Binary(BinaryOp::Xor), &[x, limits]);
        let wide = case.push(Op::Cast { dtype: DType::F32 }, &[bytes]);
        let scale = case.push(Op::Binary(BinaryOp::Div), &[floats, hundred]);
        case.push(Op::Binary(BinaryOp::Mul), &[wide, scale])
    });
    let mut inputs = vec![q, k, v];
    match case.size(5) {
        1 => {}
        2 => inputs.push(case.input(DType::F32, &[group, queries, keys])),
        3 => {
            let (column, length) = (positions(case, k, 1), case.size(keys + 1) as i32 - 1);
            let length = case.feed(Tensor::scalar(length));
            let is_seen = case.push(Op::Compare(CompareOp::Less), &[column, length]);
            inputs.push(hide_unless(case, is_seen));
        }
        _ => inputs.push(band(case, q, k)),
    }
    let scale = case.pick(&[0.3, 4.0]).into();
    let y = case.push(Op::Attention { scale }, &inputs);
    vec![if case.chance(0.3) { case.push(Op::clamp(-0.2, 0.3), &[y]) } else { y }]
}

#[test]
fn few_queries() {
    check_planned(12, &CPUS, 1, |case| {
        let (queries, keys) = (case.size(3), case.pick(&[1, 5, 16, 70, 131]));
        layer(case, queries, keys)
    });
}

#[test]
fn many_queries() {
    check_planned(10, &CPUS[..3], 1, |case| {
        let (queries, keys) = (case.pick(&[6, 11, 41]), case.pick(&[3, 32, 70]));
        layer(case, queries, keys)
    });
}

#[test]
fn several_blocks_of_queries_and_keys_in_tasks() {
    let build = |case: &mut Case| {
        let [q, k, v] = [600, 261, 261].map(|count| rows(case, DType::F32, &[], count, 2));
        let mask = case.chance(0.5).then(|| band(case, q, k));
        vec![case.push(Op::Attention { scale: 2.0.into() }, &[q, k, v].into_iter().chain(mask).collect::<Vec<_>>())]
    };
    check_planned(2, &[Cpu::Avx512Vnni], 2, build);
}

#[test]
fn memory_is_linear_in_the_length_with_a_computed_mask() {
    let workspace = |length: usize| {
        let text = format!(
            "pir 2 func @main(%x: f32[{length},8]) {{
              %column = iota {{size={length}}}
              %row = reshape %column {{shape=[{length},1]}}
              %is_seen = less_or_equal %column, %row
              %zero = const f32[] [0.0]
              %hidden = const f32[] [-inf]
              %mask = select %is_seen, %zero, %hidden
              %y = attention %x, %x, %x, %mask {{scale=1.0}}
              %z = attention %y, %y, %y, %mask {{scale=1.0}}
              return %z }}"
        );
        plan(planish_ir::text::parse(&text, None).unwrap().main(), Cpu::Avx2, 1).workspace_bytes
    };
    assert_eq!(workspace(8192) - workspace(4096), 4096 * (4 + 8 * 4));
}

#[test]
fn the_cases_reach_the_kernel() {
    let graph = sample(0, &|case| layer(case, 2, 5)).graph;
    assert!(plan(&graph, Cpu::Avx2, 1).steps.iter().any(|step| matches!(step.spec.anchor, Anchor::Attention(_))));
}
