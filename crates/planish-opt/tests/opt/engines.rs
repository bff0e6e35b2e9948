//! Runs the functions of the `.pir` file tests on every engine, against the graph interpreter.
//!
//! A file's `// run:` line names its engines, and a file without one runs on all. `docs/extending.md` lists them.

use std::path::Path;

use planish_ir::{Graph, Module, Tensor};
use planish_kernel::{Arch, Cpu, Program};
use planish_opt::Driver;
use planish_testbed::{Board, Buffers};
use rand::SeedableRng;
use rand::rngs::SmallRng;

use crate::files::FileTest;
use crate::{assert_close, evaluate, random_inputs};

/// The kernel interpreter, which needs no particular machine and checks every access.
const KERNELS: &str = "kernels";

struct Case {
    place: String,
    lowered: Graph,
    inputs: Buffers,
    expected: Vec<Tensor>,
}

impl Case {
    fn new(file: &FileTest, function: &Graph) -> Self {
        let inputs = random_inputs(function, &mut SmallRng::seed_from_u64(1));
        let sizes: Vec<_> = inputs.iter().map(|input| input.dims().to_vec()).collect();
        let fixed = Module::from(function.specialize(&sizes).unwrap());
        let (expected, rounding) = (evaluate(&fixed, file.rounding, &inputs), file.rounding);
        let lowered = if inputs.is_empty() {
            // The optimizer would fold the whole function, and leave the engines nothing to do.
            planish_opt::legalize(fixed.main(), &planish_opt::NativeCode).unwrap()
        } else {
            planish_opt::lower(&fixed, rounding, &mut Driver::default()).unwrap().main().clone()
        };
        let inputs = inputs[..function.caller_inputs().len()].iter().map(|input| input.bytes().to_vec()).collect();
        Self { place: format!("{} @{}", file.path.display(), function.name()), lowered, inputs, expected }
    }

    fn program(&self, cpu: Cpu) -> Program {
        let plan = planish_lower::plan(&self.lowered, cpu);
        planish_lower::generate(&plan.unwrap_or_else(|error| panic!("{} for {cpu}: {error}", self.place)))
    }

    fn judge(&self, engine: &str, outputs: Buffers) {
        let tensor = |(like, bytes): (&Tensor, Vec<u8>)| Tensor::from_bytes(like.dtype(), like.dims(), bytes).unwrap();
        let found: Vec<_> = self.expected.iter().zip(outputs).map(tensor).collect();
        assert_close(&self.expected, &found, &format!("{} on {engine}", self.place));
    }
}

fn runs_on(file: &FileTest, engine: &str) -> bool {
    let Some(line) = file.directives("run").next() else { return true };
    let is_known = |name| ["all", "interp", KERNELS].contains(&name) || Cpu::ALL.iter().any(|cpu| cpu.name() == name);
    assert!(line.split(' ').all(is_known), "{}: `// run: {line}` names an unknown engine", file.path.display());
    line.split(' ').any(|name| name == "all" || name == engine)
}

/// The tests of passes, and those of each op's meaning.
fn cases(engine: &str) -> Vec<Case> {
    let folders = ["tests/opt/files", "../planish-interp/tests/interp"];
    let files = folders.into_iter().flat_map(|folder| FileTest::all_in(Path::new(folder)));
    let mut cases = vec![];
    for file in files.filter(|file| runs_on(file, engine)) {
        // A function with state starts from values of its own, which the interpreter is not given here.
        let functions = file.module.functions.iter().filter(|function| function.state().is_empty());
        cases.extend(functions.map(|function| Case::new(&file, function)));
    }
    assert!(!cases.is_empty());
    cases
}

/// Runs all cases in one process or emulator for each CPU. The testbed says so if it must skip one.
fn check(arch: Arch) {
    for cpu in Cpu::ALL.into_iter().filter(|cpu| cpu.arch() == arch) {
        let board = Board::of(cpu);
        if arch == Arch::C && board.is_none() {
            continue;
        }
        let cases = cases(cpu.name());
        let outputs = if let Some(board) = board {
            let source = |case: &Case| {
                let source = planish_c::compile(&case.lowered, cpu);
                (source.unwrap_or_else(|error| panic!("{} for {cpu}: {error}", case.place)), case.inputs.clone())
            };
            board.run(&cases.iter().map(source).collect::<Vec<_>>())
        } else {
            let program = |case: &Case| (case.program(cpu), case.inputs.clone());
            planish_testbed::run_all(&cases.iter().map(program).collect::<Vec<_>>())
        };
        for (case, outputs) in cases.iter().zip(outputs.unwrap_or_default()) {
            case.judge(cpu.name(), outputs);
        }
    }
}

#[test]
fn files_run_in_the_kernel_interpreter() {
    for case in cases(KERNELS) {
        let inputs: Vec<&[u8]> = case.inputs.iter().map(Vec::as_slice).collect();
        case.judge(KERNELS, planish_kernel::interpret(&case.program(Cpu::Avx2), &inputs).unwrap());
    }
}

#[test]
fn files_run_on_x86() {
    check(Arch::X86_64);
}

#[test]
fn files_run_on_aarch64() {
    check(Arch::Aarch64);
}

#[test]
fn files_run_as_webassembly() {
    check(Arch::Wasm32);
}

#[test]
fn files_run_as_c() {
    check(Arch::C);
}
