//! The harness: compiles each case for every CPU, runs it, and compares.

use planish_ir::{DType, Graph, Tensor, Value};
use planish_kernel::{Arch, Cpu, Program};
use planish_lower::{Choices, Plan};
use planish_testbed::Buffers;

use crate::case::Case;

pub fn plan(graph: &Graph, cpu: Cpu, threads: usize) -> Plan {
    planish_lower::plan_with(graph, cpu, &Choices { threads, ..Choices::default() }).unwrap()
}

pub fn compile(graph: &Graph, cpu: Cpu, threads: usize) -> Program {
    let program = planish_lower::generate(&plan(graph, cpu, threads));
    planish_kernel::verify(&program).unwrap();
    program
}

/// A graph with inputs, and what the graph interpreter makes of them.
pub struct Sample {
    pub graph: Graph,
    pub inputs: Buffers,
    pub expected: Vec<Tensor>,
}

pub fn sample(seed: u64, build: &impl Fn(&mut Case) -> Vec<Value>) -> Sample {
    let mut case = Case::new(seed);
    for (index, value) in build(&mut case).into_iter().enumerate() {
        case.builder.output(&format!("y{index}"), value);
    }
    let graph = case.builder.finish().unwrap();
    let expected = planish_interp::run(&graph, &case.inputs).unwrap();
    let graph = planish_opt::legalize(&graph, &planish_opt::NativeCode).unwrap();
    Sample { graph, inputs: case.inputs.iter().map(|input| input.bytes().to_vec()).collect(), expected }
}

/// Checks `count` graphs, each written by `build`, which gives the outputs. The kernel interpreter runs them for every
/// CPU, and so does machine code wherever the host or an emulator can. Some are checked with open sizes too.
pub fn check(count: u64, build: impl Fn(&mut Case) -> Vec<Value>) {
    // These have the kernels of another, but for their dot products, which have a test of their own.
    let alike = [Cpu::WasmRelaxed, Cpu::WasmUnsignedDot, Cpu::WasmSignedDot];
    let is_distinct = |cpu: &Cpu| if cpu.arch() == Arch::C { *cpu == Cpu::Generic } else { !alike.contains(cpu) };
    let cpus: Vec<Cpu> = Cpu::ALL.into_iter().filter(is_distinct).collect();
    check_planned(count, &cpus, 1, build);
}

pub fn check_planned(count: u64, cpus: &[Cpu], threads: usize, build: impl Fn(&mut Case) -> Vec<Value>) {
    crate::open::check(count.div_ceil(4), cpus, threads, &build);
    let samples: Vec<Sample> = (0..count).map(|seed| sample(seed, &build)).collect();
    for &cpu in cpus {
        let judge = |seed: usize, engine: &str, outputs: Result<Buffers, String>| {
            let Sample { graph, expected, .. } = &samples[seed];
            if let Err(problem) = outputs.and_then(|outputs| compare(expected, outputs)) {
                panic!("seed {seed}, {engine} for {cpu}: {problem}\n{}", plan(graph, cpu, threads));
            }
        };
        let programs: Vec<_> =
            samples.iter().map(|sample| (compile(&sample.graph, cpu, threads), sample.inputs.clone())).collect();
        for (seed, (program, inputs)) in programs.iter().enumerate() {
            let outputs = planish_kernel::interpret(
                &with_tasks_reversed(program),
                &inputs.iter().map(Vec::as_slice).collect::<Vec<_>>(),
            );
            judge(seed, "kernel interpreter", outputs.map_err(|fault| fault.to_string()));
        }
        if cpu == Cpu::Generic {
            for (seed, outputs) in run_as_c(&samples).into_iter().flatten().enumerate() {
                judge(seed, "C source", Ok(outputs));
            }
        }
        if cpu.arch() != Arch::C {
            for (seed, outputs) in planish_testbed::run_all(&programs).into_iter().flatten().enumerate() {
                judge(seed, "machine code", Ok(outputs));
            }
        }
    }
}

/// Only the first few samples, since a C compiler takes a while for each.
fn run_as_c(samples: &[Sample]) -> Option<Vec<Buffers>> {
    let case = |sample: &Sample| (planish_c::compile(&sample.graph, Cpu::Generic).unwrap(), sample.inputs.clone());
    planish_testbed::Board::Host.run(&samples.iter().take(12).map(case).collect::<Vec<_>>())
}

/// Tasks may run in any order. Machine code takes them forwards, so the interpreter goes the other way.
pub fn with_tasks_reversed(program: &Program) -> Program {
    let mut program = program.clone();
    for stage in program.calls.chunk_by_mut(|call, next| planish_kernel::continues_stage(call.task, next.task)) {
        stage.sort_by_key(|call| std::cmp::Reverse(call.task));
    }
    program
}

/// Integers must be equal. Floats may differ by the order of their sums, so the tolerance follows the largest value.
pub fn compare(expected: &[Tensor], outputs: Buffers) -> Result<(), String> {
    for (output, (want, bytes)) in expected.iter().zip(outputs).enumerate() {
        let got = Tensor::from_bytes(want.dtype(), want.dims(), bytes).unwrap();
        let (wanted, gotten) = (want.to_f64(), got.to_f64());
        let largest = wanted.iter().filter(|value| value.is_finite()).fold(1e-3, |most, value| value.abs().max(most));
        let tolerance = match want.dtype() {
            DType::F32 => 2e-5 * largest,
            DType::F16 => 2e-3 * largest,
            _ if *want == got => continue,
            _ => 0.0,
        };
        let is_near = |(a, b): (&f64, &f64)| a == b || (a - b).abs() <= tolerance || (a.is_nan() && b.is_nan());
        match wanted.iter().zip(&gotten).position(|pair| !is_near(pair)) {
            Some(at) => return Err(format!("output {output}[{at}] is {}, not {}", gotten[at], wanted[at])),
            None if tolerance == 0.0 => return Err(format!("output {output} differs in its low bits")),
            None => {}
        }
    }
    Ok(())
}
