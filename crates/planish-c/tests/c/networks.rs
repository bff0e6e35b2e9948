//! Whole networks give the interpreter's integers, on every core and for both roundings.

use std::ops::Range;

use planish_ir::{DType, Graph, Rounding, Tensor};
use planish_kernel::Cpu;
use planish_testbed::{Board, Buffers};

use crate::random::{Net, network};
use crate::{compile, lower};

/// What the source of a few networks of bytes, and of a few of shorts, must have between them.
const FOR_BYTES: &[&str] = &[
    "sum_i8_patch",
    "sum_i8_taps",
    "store_fractions_i8",
    "store_fractions_up",
    "store_fixed_i8",
    "store_scaled_i8",
    "softmax_fast(&",
    "softmax_tflm(&",
    "band % 3",
    "kernel_0(",
];
const FOR_SHORTS: &[&str] = &["sum_i16_patch", "sum_i16_taps", "store_fractions_once", "store_long_i16", "band % 3"];

fn bytes(tensors: &[Tensor]) -> Buffers {
    tensors.iter().map(|tensor| tensor.bytes().to_vec()).collect()
}

/// Two cases in three round as TFLite Micro does. Gives all the source that ran.
fn check(board: Board, cpu: Cpu, graphs: impl Iterator<Item = (Graph, Vec<Tensor>)>) -> String {
    let (mut cases, mut expected) = (Vec::new(), Vec::new());
    let roundings = [Rounding::Tflm, Rounding::Fast, Rounding::Tflm];
    for ((graph, inputs), rounding) in graphs.zip(roundings.into_iter().cycle()) {
        let lowered = lower(graph, rounding);
        expected.push(bytes(&planish_interp::run(lowered.main(), &inputs).unwrap()));
        cases.push((compile(&lowered, cpu), bytes(&inputs)));
    }
    for (index, outputs) in board.run(&cases).into_iter().flatten().enumerate() {
        let wrong = outputs.iter().zip(&expected[index]).position(|(found, expected)| found != expected);
        assert!(wrong.is_none(), "case {index} on {board:?} has a wrong output {wrong:?}");
    }
    cases.iter().map(|(source, _)| source.text("case")).collect()
}

/// The last third of the networks have 16 bits. Also makes sure that they reach every routine, rings and generated kernels.
fn check_networks(board: Board, cpu: Cpu, seeds: Range<u64>) {
    let first_short = seeds.end - (seeds.end - seeds.start) / 3;
    let text =
        check(board, cpu, seeds.map(|seed| network(seed, if seed < first_short { DType::I8 } else { DType::I16 })));
    for wanted in FOR_BYTES.iter().chain(FOR_SHORTS) {
        assert!(text.contains(wanted), "no network has `{wanted}`");
    }
}

fn emulated(cpu: Cpu) -> Board {
    Board::of(cpu).unwrap()
}

#[test]
fn plain_c_under_the_sanitizers() {
    check_networks(Board::Host, Cpu::Generic, 0..21);
}

#[test]
fn the_source_for_any_core_runs_on_the_host() {
    for (first, cpu) in (21..).step_by(4).zip([Cpu::CortexM0, Cpu::CortexM4, Cpu::CortexM55]) {
        check(
            Board::Host,
            cpu,
            (first..).zip([DType::I8, DType::I8, DType::I16, DType::I8]).map(|(seed, dtype)| network(seed, dtype)),
        );
    }
}

#[test]
fn on_a_cortex_m0() {
    check(
        emulated(Cpu::CortexM0),
        Cpu::CortexM0,
        (33..).zip([DType::I8, DType::I8, DType::I16]).map(|(seed, dtype)| network(seed, dtype)),
    );
}

#[test]
fn dsp_instructions_on_a_cortex_m4() {
    check_networks(emulated(Cpu::CortexM4), Cpu::CortexM4, 44..56);
}

#[test]
fn helium_on_a_cortex_m55() {
    check_networks(emulated(Cpu::CortexM55), Cpu::CortexM55, 60..72);
}

#[test]
fn inline_assembly_survives_any_optimization() {
    for (cpu, flags) in [Cpu::CortexM4, Cpu::CortexM55].into_iter().flat_map(|cpu| [(cpu, "-O0"), (cpu, "-Os")]) {
        check(Board::Emulated(cpu, flags), cpu, [network(60, DType::I8), network(70, DType::I16)].into_iter());
    }
}

/// The outputs of some networks of floats, which must be near the interpreter's.
fn run_floats(board: Board, cpu: Cpu, seeds: Range<u64>) -> Option<Vec<Buffers>> {
    let graphs: Vec<_> = seeds.map(|seed| network(seed, DType::F32)).collect();
    let cases: Vec<_> = graphs
        .iter()
        .map(|(graph, inputs)| (compile(&lower(graph.clone(), Rounding::Tflm), cpu), bytes(inputs)))
        .collect();
    for routine in ["sum_f32_patch", "sum_f32_taps"] {
        assert!(cases.iter().any(|(source, _)| source.text("case").contains(routine)), "no network has `{routine}`");
    }
    let all_outputs = board.run(&cases)?;
    for (index, ((graph, inputs), outputs)) in graphs.iter().zip(&all_outputs).enumerate() {
        for (expected, found) in planish_interp::run(graph, inputs).unwrap().iter().zip(outputs) {
            let found = Tensor::from_bytes(expected.dtype(), expected.dims(), found.clone()).unwrap();
            let is_near = |(a, b): (&f32, &f32)| (a - b).abs() <= 1e-4 * a.abs().max(1.0);
            assert!(
                expected.values().iter().zip(found.values()).all(is_near),
                "case {index}: {found:?}, not {expected:?}"
            );
        }
    }
    Some(all_outputs)
}

#[test]
fn float_networks_under_the_sanitizers() {
    run_floats(Board::Host, Cpu::Generic, 6..12);
}

#[test]
fn floats_on_a_cortex_m55_have_the_bits_of_the_host() {
    let Some(on_board) = run_floats(Board::Emulated(Cpu::CortexM55, "-O2"), Cpu::CortexM55, 0..6) else { return };
    assert!(run_floats(Board::Host, Cpu::Generic, 0..6).is_none_or(|on_host| on_host == on_board));
}

#[test]
fn softmax_of_any_length_and_sharpness() {
    let softmaxes = |seed| {
        let mut net = Net::new(seed);
        let x = net.input(&[1, 2, 3, 700]);
        let outputs = [1e-4, 0.1, 1.0, 30.0].map(|beta| net.softmax(x, beta));
        net.finish(&outputs)
    };
    check(Board::Host, Cpu::Generic, (0..2).map(softmaxes));
}
