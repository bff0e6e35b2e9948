//! Compiles the kernels of a model and joins them with their entry points and constants.
//!
//! Code must not run on a CPU that lacks its instructions, but asking the CPU is slow in a virtual machine, and a
//! library has no globals to keep the answer in. So `init` asks, and leaves a [`tag`] in the last cache line of the
//! workspace. `run` compares that with the tag of each variant, and jumps to the one that matches or returns an error.

use std::borrow::Cow;
use std::ops::Range;

use planish_kernel::{Arch, Cpu, Flow, Kernel, Program, Status};
use rayon::prelude::*;

use crate::aarch64::Aarch64;
use crate::assembly::{Assembly, LINE};
use crate::backend::{Isa, compile_kernel};
use crate::constants::ReadOnlyData;
use crate::parallel;
use crate::signature::{Caller, Signature};
use crate::x86::X86;
use crate::{Entries, Error, Image, KernelReport, Options, Os};

/// Writes the functions of the C interface, each at the end of the code so far.
pub trait EntryPoints {
    /// Refuses CPUs that cannot be compiled for, or told apart, on `os`.
    fn check_target(os: Os, cpus: &[Cpu]) -> Result<(), Error>;
    /// The instruction without which a protected CPU refuses an indirect call. Any other CPU ignores it.
    fn landing_pad(asm: &mut Assembly);
    /// A function that returns `value`.
    fn constant(asm: &mut Assembly, value: usize);
    /// A function that tells whether this is one of `cpus`.
    fn supported(asm: &mut Assembly, os: Os, cpus: &[Cpu]);
    /// Code that stores the [`tag`] of the best of `cpus` that this is, or 0, at `choice_at` in the workspace. That is the
    /// function's argument number `workspace`, and all arguments stay as they are.
    fn choose(asm: &mut Assembly, os: Os, cpus: &[Cpu], workspace: usize, choice_at: usize);
    /// A function that calls kernels, and returns 0 or the status that ends it.
    fn run(asm: &mut Assembly, os: Os, caller: &Caller);
    /// The function of [`Fork::entry`](parallel::Fork::entry), which goes on to one of `tasks`.
    fn pick_task(asm: &mut Assembly, os: Os, tasks: &[usize]);
    /// The start of a function that copies `bytes`, a multiple of 4, from the data at `start` to the workspace.
    fn reset_state(asm: &mut Assembly, os: Os, start: usize, bytes: usize);
    /// Code that jumps to the variant whose [`tag`] is at `choice_at` in the workspace, if there is one. The workspace is
    /// found as by [`EntryPoints::choose`].
    fn dispatch(asm: &mut Assembly, os: Os, variants: &[(Cpu, usize)], workspace: usize, choice_at: usize);
}

/// Names a variant in the workspace. Memory that `init` has not seen is unlikely to hold one.
pub fn tag(cpu: Cpu) -> u32 {
    0x706C_6E00 + cpu as u32
}

/// Compiles one model. Several programs are its variants for different CPUs, among which `init` chooses.
///
/// Programs that are passed by value give their weights to the image, with no copy.
pub fn compile<'a>(programs: impl Into<Cow<'a, [Program]>>, options: &Options) -> Result<Image, Error> {
    let programs = programs.into().into_owned();
    let first = programs.first().ok_or_else(|| Error::Unsupported("no CPU to compile for".into()))?;
    for program in &programs {
        planish_kernel::verify(program)?;
        if program.cpu.arch() != first.cpu.arch() {
            return Err(Error::Unsupported(format!("one library cannot serve {} and {}", first.cpu, program.cpu)));
        }
        if interface(program) != interface(first) {
            return Err(Error::Unsupported("the variants of a model differ in their inputs, outputs or state".into()));
        }
    }
    match first.cpu.arch() {
        Arch::X86_64 => link::<X86>(programs, options),
        Arch::Aarch64 => link::<Aarch64>(programs, options),
        Arch::C | Arch::Wasm32 => Err(no_machine_code(first.cpu)),
    }
}

/// What a caller sees of a program, whichever variant runs.
fn interface(program: &Program) -> impl PartialEq {
    (&program.inputs, &program.outputs, &program.state, program.state_bytes, program.sizing.is_some())
}

/// Compiles one well-formed kernel only to say how good its code is.
pub fn assess(kernel: &Kernel, cpu: Cpu) -> Result<KernelReport, Error> {
    let compiled = match cpu.arch() {
        Arch::X86_64 => compile_kernel::<X86>(kernel, cpu, &Options::default()),
        Arch::Aarch64 => compile_kernel::<Aarch64>(kernel, cpu, &Options::default()),
        Arch::C | Arch::Wasm32 => Err(no_machine_code(cpu)),
    };
    compiled.map(|(_, report)| report)
}

/// The workspace of the library that holds these variants.
pub fn workspace_bytes(programs: &[Program]) -> usize {
    workspace_layout(programs, &Options::default()).0
}

/// The size of the workspace, and where the [`tag`] is in it if there is need of one.
fn workspace_layout(programs: &[Program], options: &Options) -> (usize, Option<usize>) {
    let largest = programs.iter().map(|program| program.workspace_bytes).max().unwrap_or(0);
    // Every AArch64 CPU has NEON, and WebAssembly's script does the choosing.
    let needs_no_choice = |cpu: Cpu| options.assumes_cpu || cpu == Cpu::Neon || cpu.arch() == Arch::Wasm32;
    if matches!(programs, [only] if needs_no_choice(only.cpu)) {
        return (largest, None);
    }
    let choice_at = largest.next_multiple_of(LINE);
    (choice_at + LINE, Some(choice_at))
}

fn no_machine_code(cpu: Cpu) -> Error {
    Error::Unsupported(format!("planish writes no machine code for {cpu}"))
}

/// A program whose kernels and constants are in place.
struct Variant<'a> {
    program: &'a Program,
    kernels: Vec<usize>,
}

impl Variant<'_> {
    /// The function that makes a whole run on one thread.
    fn caller(&self) -> Caller<'_> {
        let Self { program: program @ Program { sizing, calls, .. }, kernels } = self;
        let signature = Signature::to_run(program);
        Caller { signature, sizing: sizing.as_ref(), calls, flow: &program.flow, kernels, forks: &[] }
    }
}

fn link<A: Isa + EntryPoints>(mut programs: Vec<Program>, options: &Options) -> Result<Image, Error> {
    let os = options.os;
    let cpus: Vec<Cpu> = programs.iter().map(|program| program.cpu).collect();
    A::check_target(os, &cpus)?;

    let (mut asm, mut data) = (Assembly::new(options.comments), ReadOnlyData::default());
    programs.iter_mut().try_for_each(|program| data.take_constants(program))?;
    let (programs, weight_bytes) = (&programs[..], data.close_weights());
    let (mut kernels, mut reports, mut variants) = (Vec::new(), Vec::new(), Vec::new());
    for program in programs {
        let step = tracing::Span::current();
        let compile = |kernel: &Kernel| {
            let _step = step.enter();
            tracing::debug!("compiling {:?}", kernel.name);
            compile_kernel::<A>(kernel, program.cpu, options)
        };
        let compiled: Result<Vec<_>, Error> = program.kernels.par_iter().map(compile).collect();
        let mut starts = Vec::new();
        for (index, (kernel, report)) in compiled?.into_iter().enumerate() {
            A::align(&mut asm, LINE);
            describe_kernel(&mut asm, program, index);
            starts.push(asm.here());
            kernels.push(asm.here()..asm.here() + kernel.here());
            asm.append(&kernel, data.add(&kernel.literals));
            reports.push(report);
        }
        variants.push(Variant { program, kernels: starts });
    }

    let mut state = programs[0].state.clone();
    state.resize(state.len().next_multiple_of(4), 0);
    let state_at = (!state.is_empty()).then(|| data.add(&state));
    let reset = |asm: &mut Assembly| state_at.into_iter().for_each(|start| A::reset_state(asm, os, start, state.len()));

    let (workspace_bytes, choice_at) = workspace_layout(programs, options);
    let first = variants[0].caller();
    let mut entry = |title: &str, is_parallel: bool| {
        let mut runs = Vec::new();
        for variant @ Variant { program, kernels } in &variants {
            let title = if choice_at.is_some() { &format!("{title} for {}", program.cpu) } else { title };
            let forks = if is_parallel {
                parallel::write_stages::<A>(&mut asm, os, &program.calls, kernels)
            } else {
                Vec::new()
            };
            let caller = Caller { forks: &forks, ..variant.caller() };
            runs.push(function::<A>(&mut asm, title, |asm| A::run(asm, os, &caller)));
        }
        let Some(choice_at) = choice_at else { return runs.remove(0) };
        let runs: Vec<_> = cpus.iter().copied().zip(runs.iter().map(|run| run.start)).collect();
        function::<A>(&mut asm, title, |asm| guarded_run::<A>(asm, os, first.signature, &runs, choice_at))
    };
    let (run, run_parallel) = (entry("run", false), options.parallel.then(|| entry("run_parallel", true)));
    // Scalar ops run on any CPU of the architecture, so one variant answers for all.
    let no_calls = Flow::default();
    let sizing = Caller { signature: Signature::OutputShapes, calls: &[], flow: &no_calls, ..first };
    let output_shapes = first.sizing.map(|_| function::<A>(&mut asm, "output_shapes", |asm| A::run(asm, os, &sizing)));
    let init = function::<A>(&mut asm, "init", |asm| {
        reset(asm);
        if let Some(choice_at) = choice_at {
            A::choose(asm, os, &cpus, 0, choice_at);
        }
        A::constant(asm, 0);
    });
    let workspace_size = function::<A>(&mut asm, "workspace_size", |asm| A::constant(asm, workspace_bytes));
    let supported = function::<A>(&mut asm, "supported", |asm| A::supported(asm, os, &cpus));
    let step = |calls| {
        let step = Caller { sizing: None, calls, flow: &Flow::straight(1), ..first };
        function::<A>(&mut asm, "step", |asm| A::run(asm, os, &step)).start
    };
    let steps = first.calls.chunks(1).filter(|_| options.steps).map(step).collect();

    Ok(Image {
        os,
        cpus,
        inputs: programs[0].inputs.clone(),
        outputs: programs[0].outputs.clone(),
        workspace_bytes,
        state_bytes: programs[0].state_bytes,
        tasks: programs.iter().map(Program::tasks).max().unwrap_or(1),
        code: asm.code,
        data: data.finish(),
        weight_bytes,
        separate: None,
        relocations: asm.relocations,
        entries: Entries { workspace_size, supported, init, output_shapes, run, run_parallel, steps },
        kernels,
        flow: programs[0].flow.clone(),
        checks: asm.checks,
        reports,
        comments: asm.comments.unwrap_or_default(),
    })
}

/// A function with the arguments of `run`, which goes on to the variant that suits the CPU.
fn guarded_run<A: EntryPoints>(
    asm: &mut Assembly,
    os: Os,
    signature: Signature,
    variants: &[(Cpu, usize)],
    choice_at: usize,
) {
    let workspace = signature.workspace_position();
    A::dispatch(asm, os, variants, workspace, choice_at);
    // A model for one CPU may share its workspace with others between runs, which overwrites the tag.
    if let [(cpu, _)] = variants {
        A::choose(asm, os, &[*cpu], workspace, choice_at);
        A::dispatch(asm, os, variants, workspace, choice_at);
    }
    A::constant(asm, Status::UnsupportedCpu as usize);
}

/// Writes a function that may be called through a pointer.
pub fn function<A: Isa + EntryPoints>(
    asm: &mut Assembly,
    title: &str,
    write: impl FnOnce(&mut Assembly),
) -> Range<usize> {
    A::align(asm, 16);
    asm.comment(|| format!("\n{title}"));
    let start = asm.here();
    A::landing_pad(asm);
    write(asm);
    start..asm.here()
}

fn describe_kernel(asm: &mut Assembly, program: &Program, index: usize) {
    asm.comment(|| format!("\nkernel {index} for {}: {}", program.cpu, program.kernels[index].name.escape_debug()));
    let calls = program.sizing.iter().chain(&program.calls);
    let mut layers: Vec<&str> = calls.filter(|c| c.kernel == index).map(|c| &c.layer[..]).collect();
    layers.dedup();
    layers.iter().for_each(|layer| asm.comment(|| format!("layer {layer:?}")));
}
