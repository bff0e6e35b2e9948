//! Runs machine code for any CPU by whatever means this machine has, or says that it is skipped.
//!
//! The code runs in another process, with an inaccessible page on both sides of every buffer. A crash, or a write just
//! outside a buffer, panics with the number of the case. Starting an emulator takes about a second, so give
//! [`run_all`] many cases at once. WebAssembly runs in Node, and has no such pages.

mod bochs;
mod c;
mod hosted;
mod memory;
mod web;

use std::collections::BTreeSet;
use std::io::{ErrorKind, Write};
use std::process::{Command, Output};
use std::sync::Mutex;

use planish_codegen::{Image, Options, compile};
use planish_kernel::{Arch, Cpu, Port, Program, Shaped};

pub use c::Board;
use memory::{Case, Memory, Replies};
pub use web::validate_module;

/// The bytes of each input or output.
pub type Buffers = Vec<Vec<u8>>;

/// The inputs of each run of a stream.
pub type Runs = Vec<Vec<Shaped>>;

/// The outputs of each run of a stream, or the status that ended it.
pub type RunResults = Vec<Result<Vec<Shaped>, i32>>;

#[derive(Clone, Copy, Debug)]
pub enum Machine {
    Native,
    /// `qemu-aarch64`, with this `-cpu`.
    Qemu(&'static str),
    /// Bochs, with this CPU model.
    Bochs(&'static str),
}

#[derive(Debug, PartialEq)]
pub struct Outcome {
    /// What `model_supported` said. If it said no, nothing else was called.
    pub supported: bool,
    pub outputs: Buffers,
}

/// Compiles and runs a program as [`planish_kernel::interpret`] would. `None` if nothing here can run it.
pub fn run(program: &Program, inputs: &[&[u8]]) -> Option<Buffers> {
    let inputs = inputs.iter().map(|input| input.to_vec()).collect();
    run_all(&[(program.clone(), inputs)])?.pop()
}

/// As [`run`], for many programs for one CPU, each with its inputs.
pub fn run_all(cases: &[(Program, Buffers)]) -> Option<Vec<Buffers>> {
    let Some((Program { cpu, .. }, _)) = cases.first() else { return Some(Vec::new()) };
    if cpu.arch() == Arch::Wasm32 {
        let streams = cases.iter().map(|(program, inputs)| (program.clone(), one_run(&program.inputs, inputs)));
        let outputs =
            |mut runs: RunResults| runs.remove(0).expect("the run succeeds").into_iter().map(|output| output.bytes);
        return Some(web::run(&streams.collect::<Vec<_>>())?.into_iter().map(|runs| outputs(runs).collect()).collect());
    }
    let machine = Machine::for_cpu(*cpu)?;
    let images: Vec<_> = cases.iter().map(|(program, inputs)| (image_for(*cpu, program), inputs.clone())).collect();
    let outcomes = machine.run(&images)?;
    assert!(outcomes.iter().all(|outcome| outcome.supported), "code for {cpu} refuses to run on {machine:?}");
    Some(outcomes.into_iter().map(|outcome| outcome.outputs).collect())
}

/// Compiles and runs a program as [`planish_kernel::interpret_shaped`] would. `None` if nothing here can run it.
pub fn run_shaped(program: &Program, runs: &[Vec<Shaped>]) -> Option<RunResults> {
    run_all_shaped(&[(program.clone(), runs.to_vec())])?.pop()
}

/// As [`run_shaped`], for many programs for one CPU, each with its runs.
pub fn run_all_shaped(cases: &[(Program, Runs)]) -> Option<Vec<RunResults>> {
    let Some((Program { cpu, .. }, _)) = cases.first() else { return Some(Vec::new()) };
    if cpu.arch() == Arch::Wasm32 {
        return web::run(cases);
    }
    let machine = Machine::for_cpu(*cpu)?;
    machine
        .run_shaped(&cases.iter().map(|(program, runs)| (image_for(*cpu, program), runs.clone())).collect::<Vec<_>>())
}

fn image_for(cpu: Cpu, program: &Program) -> Image {
    assert_eq!(program.cpu, cpu, "all cases must be for one CPU");
    // With no tag behind it, the workspace ends at its guard page.
    let image = compile(std::slice::from_ref(program), &Options { assumes_cpu: true, ..Options::default() });
    image.unwrap_or_else(|error| panic!("{error}"))
}

fn bytes_of(port: &Port, shape: &[usize]) -> usize {
    shape.iter().product::<usize>() * port.elem.bytes()
}

fn decode_shape(bytes: &[u8]) -> Vec<usize> {
    bytes.as_chunks().0.iter().map(|&size| u64::from_le_bytes(size) as usize).collect()
}

fn largest_shapes(ports: &[Port]) -> Vec<Vec<usize>> {
    ports.iter().map(|port| port.shape.clone()).collect()
}

/// One run at the largest shapes.
fn one_run(ports: &[Port], inputs: &Buffers) -> Runs {
    assert!(inputs.iter().map(Vec::len).eq(ports.iter().map(Port::bytes)), "inputs of wrong sizes");
    vec![
        ports
            .iter()
            .zip(inputs)
            .map(|(port, bytes)| Shaped { shape: port.shape.clone(), bytes: bytes.clone() })
            .collect(),
    ]
}

/// Each output at its true shape, which may take less than its room.
fn cut_to_shapes(ports: &[Port], shapes: Vec<Vec<usize>>, outputs: Buffers) -> Vec<Shaped> {
    let cut = |((port, shape), room): ((&Port, Vec<usize>), Vec<u8>)| {
        let bytes = room.get(..bytes_of(port, &shape)).expect("an output is no larger than its room").to_vec();
        Shaped { shape, bytes }
    };
    ports.iter().zip(shapes).zip(outputs).map(cut).collect()
}

impl Machine {
    /// The host if it will do, or else the oldest emulated CPU that does, where a newer instruction would trap.
    pub fn for_cpu(cpu: Cpu) -> Option<Machine> {
        match cpu {
            _ if planish_runtime::host_supports(cpu) => Some(Machine::Native),
            Cpu::Avx2 => Some(Machine::Bochs("corei7_haswell_4770")),
            Cpu::Avx512Vnni => Some(Machine::Bochs("tigerlake")),
            Cpu::Neon => Some(Machine::Qemu("cortex-a53")),
            Cpu::NeonDot => Some(Machine::Qemu("cortex-a76")),
            Cpu::NeonI8mm => Some(Machine::Qemu("max")),
            _ => skip(&format!("neither this CPU nor an emulator runs {cpu}")),
        }
    }

    /// Runs images for Linux, each on its inputs. `None` if a tool is missing.
    pub fn run(self, cases: &[(Image, Buffers)]) -> Option<Vec<Outcome>> {
        let streams: Vec<Runs> = cases.iter().map(|(image, inputs)| one_run(image.inputs(), inputs)).collect();
        let cases: Vec<Case> = cases.iter().zip(&streams).map(|((image, _), runs)| Case::roomy(image, runs)).collect();
        let outcome = |(case, mut replies): (usize, Vec<Replies>)| {
            let reply = replies.remove(0).run;
            assert!(
                reply.status.is_none_or(|status| status == 0),
                "on {self:?}, case {case} returned {:?}",
                reply.status
            );
            Outcome { supported: reply.status.is_some(), outputs: reply.outputs }
        };
        Some(self.call(&cases)?.into_iter().enumerate().map(outcome).collect())
    }

    /// As [`Machine::run`], for streams at the sizes of each run's inputs. A stream goes on after a run that fails.
    pub fn run_shaped(self, cases: &[(Image, Runs)]) -> Option<Vec<RunResults>> {
        let mut cases: Vec<Case> = cases.iter().map(|(image, runs)| Case::roomy(image, runs)).collect();
        // Buffers are laid out before the code runs, so a rehearsal finds how much room each run asks for.
        let rehearsal = self.call(&cases)?;
        for (run, replies) in cases.iter_mut().flat_map(|case| &mut case.runs).zip(rehearsal.into_iter().flatten()) {
            match replies.output_shapes {
                Some(asked) if asked.status == Some(0) => run.room = asked.shapes,
                Some(_) => run.room.fill(vec![0]),
                None => {}
            }
        }
        let result = |image: &Image, Replies { output_shapes, run }| {
            let status = run.status.unwrap_or_else(|| panic!("code for {:?} refuses to run on {self:?}", image.cpus()));
            let agrees = output_shapes.is_none_or(|asked| [Some(0), run.status].contains(&asked.status));
            assert!(agrees, "`output_shapes` refuses sizes that the run does not refuse alike");
            let shapes = if image.is_open() { run.shapes } else { largest_shapes(image.outputs()) };
            if status == 0 { Ok(cut_to_shapes(image.outputs(), shapes, run.outputs)) } else { Err(status) }
        };
        let results =
            |(case, runs): (&Case, Vec<Replies>)| runs.into_iter().map(|run| result(case.image, run)).collect();
        Some(cases.iter().zip(self.call(&cases)?).map(results).collect())
    }

    fn call(self, cases: &[Case]) -> Option<Vec<Vec<Replies>>> {
        if !cfg!(target_os = "linux") {
            return skip("the testbed needs Linux");
        }
        let memory = Memory::of(cases);
        let directory = tempfile::tempdir().expect("a temporary directory");
        let (replies, log) = match self {
            Machine::Native => hosted::run(&memory, None, directory.path())?,
            Machine::Qemu(cpu) => hosted::run(&memory, Some(cpu), directory.path())?,
            Machine::Bochs(model) => bochs::run(&memory, model, directory.path())?,
        };
        Some(memory.read_replies(cases, &replies).unwrap_or_else(|problem| panic!("on {self:?}, {problem}\n{log}")))
    }
}

/// Says once why tests are skipped. It writes past the test harness, which hides what passing tests print.
pub fn skip<T>(reason: &str) -> Option<T> {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if SAID.lock().expect("no holder panics").insert(reason.into()) {
        _ = writeln!(std::io::stderr(), "skipped: {reason}");
    }
    None
}

/// Runs a command to its end. `None` if it is not installed.
fn launch(command: &mut Command) -> Option<Output> {
    match command.output() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            skip(&format!("{} is not installed", command.get_program().display()))
        }
        output => Some(output.expect("the command starts")),
    }
}

/// Runs a command that must succeed, and gives what it printed. `None` if it is not installed.
pub fn tool(command: &mut Command) -> Option<String> {
    let Output { status, stdout, stderr } = launch(command)?;
    assert!(status.success(), "{command:?}: {status}\n{}", String::from_utf8_lossy(&stderr));
    Some(String::from_utf8_lossy(&stdout).into())
}
