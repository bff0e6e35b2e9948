//! Random valid graphs, on every engine, against the graph interpreter.

use planish_ir::{Rounding, Tensor};
use planish_kernel::{Arch, Cpu, Program};
use planish_opt::Driver;
use planish_testbed::{Board, Buffers};
use rand::SeedableRng;
use rand::rngs::SmallRng;

use crate::case::Case;
use crate::{check, graphs, layers};

const MOST_LAYERS: usize = 10;
const MOST_ELEMENTS: usize = 3000;
/// The first bytes that ask for a C compiler or an emulator, which take far longer than the rest.
const AS_C: u8 = 255;
const EMULATED: u8 = 254;

/// The first byte picks the engine and the second the options. Each pair after them seeds one layer, so that a mutation
/// keeps the layers before it.
pub fn compare(data: &[u8]) -> bool {
    let [engine, options, rest @ ..] = data else { return false };
    let mut seeds = rest.as_chunks().0.iter().map(|&pair| u64::from(u16::from_le_bytes(pair))).take(MOST_LAYERS);
    let Some(first) = seeds.next() else { return false };
    let mut case = Case::new(first);
    let channels = case.size(20);
    let mut values = vec![layers::image(&mut case, channels)];
    for seed in seeds {
        if case.dims(values[values.len() - 1]).iter().product::<usize>() < MOST_ELEMENTS {
            case.rng = SmallRng::seed_from_u64(seed);
            values.push(graphs::grow(&mut case, &values));
        }
    }
    let other = case.pick(&values);
    case.builder.output("last", values[values.len() - 1]);
    case.builder.output("other", other);
    let graph = case.builder.finish().unwrap();
    let expected = planish_interp::run(&graph, &case.inputs).unwrap();
    let inputs: Buffers = case.inputs.iter().map(|input| input.bytes().to_vec()).collect();

    let graph = match options & 1 {
        0 => planish_opt::legalize(&graph, &planish_opt::NativeCode).unwrap(),
        _ => planish_opt::lower(&graph.into(), Rounding::Fast, &mut Driver::default()).unwrap().main().clone(),
    };
    if *engine == AS_C {
        let source = planish_c::compile(&graph, Cpu::Generic);
        judge("C source", &expected, Board::Host.run(&[(source.unwrap(), inputs)]).and_then(|mut all| all.pop()));
        return true;
    }
    let cpus: Vec<Cpu> = Cpu::ALL.into_iter().filter(|&cpu| cpu.arch() != Arch::C || cpu == Cpu::Generic).collect();
    let (cpu, threads) = (cpus[usize::from(options >> 2) % cpus.len()], 1 + usize::from(options & 2));
    let program = check::compile(&graph, cpu, threads);
    let slices: Vec<&[u8]> = inputs.iter().map(Vec::as_slice).collect();
    if *engine == EMULATED && cpu != Cpu::Generic {
        judge("emulated machine code", &expected, planish_testbed::run(&program, &slices));
    } else if engine % 4 != 0 && planish_runtime::host_supports(cpu) {
        judge("machine code", &expected, Some(run_here(program, &inputs)));
    } else {
        judge("the kernel interpreter", &expected, Some(planish_kernel::interpret(&program, &slices).unwrap()));
    }
    true
}

/// There are no outputs if this machine lacks the engine.
fn judge(engine: &str, expected: &[Tensor], outputs: Option<Buffers>) {
    if let Some(Err(problem)) = outputs.map(|outputs| check::compare(expected, outputs)) {
        panic!("{engine}: {problem}");
    }
}

fn run_here(program: Program, inputs: &Buffers) -> Buffers {
    let mut outputs: Buffers = program.outputs.iter().map(|port| vec![0; port.bytes()]).collect();
    let options = planish_codegen::Options { parallel: program.tasks() > 1, ..planish_runtime::host_options() };
    let image = planish_codegen::compile(&[program], &options).unwrap();
    planish_runtime::Model::map(&image).unwrap().run(inputs, &mut outputs).unwrap();
    outputs
}

pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |index: u8| {
        let engine = [AS_C, EMULATED].get(usize::from(index)).map_or(index, |&slow| slow);
        [engine, index].into_iter().chain((0..4 + index % 8).map(|at| index.wrapping_mul(31) ^ at)).collect()
    };
    (0..32).map(seed).collect()
}
