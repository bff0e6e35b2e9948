//! Layers whose weights stay as narrow as the model has them.

use std::collections::BTreeSet;

use planish_ir::{DType, Graph, Op, Padding, Tensor, Value, Window};
use planish_kernel::{Arch, Cpu, Program};
use planish_lower::{Choices, fit_constants};

use crate::case::Case;
use crate::check::{compare, sample};

fn compile(graph: &Graph, cpu: Cpu, compact_layers: BTreeSet<String>) -> Program {
    let choices = Choices { compact_layers, ..Choices::default() };
    let program = planish_lower::generate(&planish_lower::plan_with(graph, cpu, &choices).unwrap());
    planish_kernel::verify(&program).unwrap();
    program
}

fn all_layers(graph: &Graph) -> BTreeSet<String> {
    graph.nodes().iter().map(|node| node.name.to_string()).collect()
}

fn conv(case: &mut Case, x: Value, filter: Tensor, groups: usize, stride: usize) -> Value {
    let input_zero_point = if case.dtype(x).is_float() { 0 } else { case.any_of(case.dtype(x)) as i32 };
    let window = Window { strides: vec![stride; 2], dilations: vec![1; 2], padding: Padding::Same };
    let filter = case.builder.add_constant(filter);
    case.push(Op::Conv { window, groups, input_zero_point }, &[x, filter])
}

/// Weights of each kind that a kernel would rather have wide: bytes, bytes less a zero point, and halves as floats.
fn narrow_layer(case: &mut Case, kind: u64, dims: [usize; 4], groups: usize) -> Vec<Value> {
    let (count, zero_point) = (dims.iter().product(), case.any_of(DType::U8));
    let (dtype, filter) = match kind % 3 {
        0 => (DType::I8, case.tensor(DType::I8, &dims)),
        1 => (DType::U8, Tensor::new(dims, (0..count).map(|_| (case.any_of(DType::U8) - zero_point) as i16).collect())),
        _ => (DType::F32, Tensor::new(dims, (0..count).map(|_| case.integer(-99, 99) as f32 / 64.0).collect())),
    };
    let x = case.input(dtype, &[1, 5, 6, groups * dims[3]]);
    vec![conv(case, x, filter, groups, 1)]
}

#[test]
fn compact_layers_give_the_same_results() {
    let layer = |seed| {
        sample(seed, &|case| {
            let (taps, outputs, inputs) = (case.pick(&[1, 3]), case.size(21) + 1, case.pick(&[2, 3, 6, 10]));
            let (inputs, groups) = if seed < 9 { (inputs, 1) } else { (1, outputs) };
            narrow_layer(case, seed, [outputs, taps, taps, inputs], groups)
        })
    };
    let samples: Vec<_> = (0..15).map(layer).collect();
    for cpu in Cpu::ALL.into_iter().filter(|cpu| cpu.arch() != Arch::C) {
        let program = |sample: &crate::check::Sample| compile(&sample.graph, cpu, all_layers(&sample.graph));
        let programs: Vec<_> = samples.iter().map(|sample| (program(sample), sample.inputs.clone())).collect();
        let interpret = |(program, inputs): &(Program, Vec<Vec<u8>>)| {
            planish_kernel::interpret(program, &[inputs[0].as_slice()]).unwrap()
        };
        let interpreted: Vec<_> = programs.iter().map(interpret).collect();
        for results in [Some(interpreted), planish_testbed::run_all(&programs)].into_iter().flatten() {
            for (seed, outputs) in results.into_iter().enumerate() {
                assert_eq!(compare(&samples[seed].expected, outputs), Ok(()), "seed {seed} on {cpu}");
            }
        }
    }
}

#[test]
fn compact_layers_take_no_more_room_than_their_weights() {
    for (kind, weight_bytes) in [(0, 1), (1, 1), (2, 2)] {
        let graph = sample(kind, &|case| narrow_layer(case, kind, [16, 3, 3, 16], 1)).graph;
        // WebAssembly stores its weights narrow in any case, and makes its constants of them as it loads.
        for cpu in Cpu::ALL.into_iter().filter(|cpu| cpu.arch() != Arch::C && !cpu.target().unpacks_weights) {
            let bytes = compile(&graph, cpu, all_layers(&graph)).constants.len();
            assert!(bytes <= 16 * 9 * 16 * weight_bytes + 256, "kind {kind} on {cpu}: {bytes}");
        }
    }
}

#[test]
fn compact_layers_still_multiply_bytes() {
    let light = |case: &mut Case| {
        let (x, weights) = (case.input(DType::I8, &[1, 16, 16, 64]), vec![31i8; 48 * 9 * 64]);
        vec![conv(case, x, Tensor::new([48, 3, 3, 64], weights), 1, 1)]
    };
    let graph = sample(0, &light).graph;
    for (cpu, scheme) in [(Cpu::Avx2, "u8-s8-pairs"), (Cpu::Avx512Vnni, "u8-s8-quads")] {
        let kernels = compile(&graph, cpu, all_layers(&graph)).kernels;
        assert!(kernels.iter().any(|kernel| kernel.name.starts_with(scheme)), "{cpu}");
    }
}

#[test]
fn the_budget_goes_to_the_layer_with_the_most_pixels() {
    let two_layers = |case: &mut Case| {
        let layer = |side: usize| {
            let (x, filter) = (case.input(DType::F32, &[1, side, side, 16]), case.tensor(DType::F32, &[16, 3, 3, 16]));
            case.builder.set_source(format!("side {side}"));
            conv(case, x, filter, 1, 1)
        };
        [16, 24].map(layer).to_vec()
    };
    let (graph, filter_bytes) = (sample(0, &two_layers).graph, 4 * 16 * 9 * 16);
    for (filters, compact) in [(2, &["side 16", "side 24"][..]), (5, &["side 16"]), (8, &[])] {
        let budget = filters * filter_bytes + 5000;
        let fit = fit_constants(&graph, Cpu::Avx2, budget).unwrap();
        assert!(fit.compact_layers.iter().eq(compact), "{filters}: {:?}", fit.compact_layers);
        let bytes = compile(&graph, Cpu::Avx2, fit.compact_layers).constants.len();
        assert!(bytes <= budget && bytes > budget - filter_bytes, "{filters}: {bytes}");
    }
}
