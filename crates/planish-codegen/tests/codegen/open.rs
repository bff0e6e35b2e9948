//! Libraries whose runs are told their sizes.

use std::fs;
use std::process::Command;

use planish_codegen::{Options, Os, POOL_SOURCES, compile};
use planish_kernel::*;
use planish_testbed::{Machine, RunResults, Runs, tool};

use crate::files::STRICT;
use crate::{ARM_CPUS, X86_CPUS, port, words};

const MOST: usize = 6;
const HISTORY: usize = 10;

/// Appends `a + b` to its state, and gives all of that. Both have 1 to 6 integers, but never 5.
///
/// The workspace holds the state's length at 0 and its elements at 64. The inputs' length is put at 128.
fn history(cpu: Cpu) -> Program {
    let mut b = Builder::new(cpu);
    let [a_shape, b_shape, state, most, shape, status] = [0, 1, 2, 3, 4, 5].map(|index| b.param(index));
    let [count, other, length, most] = [a_shape, b_shape, state, most].map(|from| b.load_int(Elem::I64, from));
    let total = b.int_op(IntOp::Add, length, count);
    let (one, room) = (b.int(1), b.int(HISTORY as i64));
    let is_equal = b.int_op(IntOp::Equal, count, other);
    let faults = [
        (b.int_op(IntOp::Less, room, total), Status::StateFull),
        (b.int_op_with(IntOp::Equal, count, 5), Status::GuardFailed),
        (b.int_op_with(IntOp::Xor, is_equal, 1), Status::SizesDisagree),
        (b.int_op(IntOp::Less, most, count), Status::SizeOutOfRange),
        (b.int_op(IntOp::Less, count, one), Status::SizeOutOfRange),
    ];
    let accepted = b.int(0);
    b.store_int(Elem::I32, status, accepted);
    for (is_found, fault) in faults {
        b.repeat(is_found, &[], |b, _| {
            let fault = b.int(fault as i64);
            b.store_int(Elem::I32, status, fault);
            Vec::new()
        });
    }
    b.store_int(Elem::I64, shape, total);
    let sizing = b.finish("sizing");

    let mut b = Builder::new(cpu);
    let (shape, table) = (b.param(0), b.param(1));
    let count = b.load_int(Elem::I64, shape);
    b.store_int(Elem::I64, table, count);
    let table = b.finish("table");

    let mut b = Builder::new(cpu);
    let [left, right, workspace] = [0, 1, 2].map(|index| b.param(index));
    let [length, count] = [workspace, workspace + 128].map(|from| b.load_int(Elem::I64, from));
    let (skipped, total) = (b.int_op_with(IntOp::Mul, length, 4), b.int_op(IntOp::Add, length, count));
    let end = b.advance(workspace + 64, skipped);
    b.fold_dynamic(count, &[(left, 4), (right, 4), (end, 4)], &[], |b, at, _| {
        let [left, right] = [at[0], at[1]].map(|from| b.load(Elem::I32, from, 1));
        let sum = b.add(left, right);
        b.store(Elem::I32, at[2], sum, 1);
        Vec::new()
    });
    b.store_int(Elem::I64, workspace, total);
    let append = b.finish("append");

    let mut b = Builder::new(cpu);
    let [workspace, shape, output] = [0, 1, 2].map(|index| b.param(index));
    let total = b.load_int(Elem::I64, shape);
    b.fold_dynamic(total, &[(workspace + 64, 4), (output, 4)], &[], |b, at, _| {
        let element = b.load(Elem::I32, at[0], 1);
        b.store(Elem::I32, at[1], element, 1);
        Vec::new()
    });
    let copy = b.finish("copy");

    let open = |name, most| Port { least_shape: vec![1], ..port(name, Elem::I32, most) };
    let mut program = Program {
        cpu,
        inputs: vec![open("a", MOST), open("b", MOST)],
        outputs: vec![open("history", HISTORY)],
        kernels: vec![sizing, table, append, copy],
        setup: Vec::new(),
        sizing: None,
        calls: Vec::new(),
        flow: Flow::straight(3),
        state: vec![0; 8],
        state_bytes: 128,
        constants: MOST.to_le_bytes().into(),
        workspace_bytes: 136,
    };
    let whole = |space| Region { space, offset: 0, bytes: program.space_bytes(space).unwrap() };
    let word = |offset| Region { space: Space::Workspace, offset, bytes: 8 };
    let call = |kernel, args, task| Call { kernel, args, layer: "layer".into(), macs: 0, is_integer: true, task };
    let [a_shape, b_shape, shape] = [Space::InputShape(0), Space::InputShape(1), Space::OutputShape(0)].map(whole);
    let sizing = call(0, vec![a_shape, b_shape, word(0), whole(Space::Constants), shape, whole(Space::Status)], None);
    let calls = vec![
        call(1, vec![a_shape, word(128)], None),
        call(2, [Space::Input(0), Space::Input(1), Space::Workspace].map(whole).into(), Some(0)),
        call(3, vec![whole(Space::Workspace), shape, whole(Space::Output(0))], None),
    ];
    (program.sizing, program.calls) = (Some(sizing), calls);
    program
}

fn vector(values: &[i32]) -> Shaped {
    Shaped { shape: vec![values.len()], bytes: words(values) }
}

/// Each kind of bad input, between runs that show the state.
fn stream() -> (Runs, RunResults) {
    let refused = |status: Status| Err(status as i32);
    let runs: [(&[i32], &[i32], _); 9] = [
        (&[1, 2], &[10, 20], Ok(&[11, 22][..])),
        (&[], &[], refused(Status::SizeOutOfRange)),
        (&[0; 7], &[0; 7], refused(Status::SizeOutOfRange)),
        (&[0; 2], &[0; 3], refused(Status::SizesDisagree)),
        (&[0; 5], &[0; 5], refused(Status::GuardFailed)),
        (&[1; 6], &[2; 6], Ok(&[11, 22, 3, 3, 3, 3, 3, 3])),
        (&[0; 3], &[0; 3], refused(Status::StateFull)),
        (&[4, 5], &[0, 0], Ok(&[11, 22, 3, 3, 3, 3, 3, 3, 4, 5])),
        (&[0], &[0], refused(Status::StateFull)),
    ];
    runs.into_iter().map(|(a, b, result)| (vec![vector(a), vector(b)], result.map(|all| vec![vector(all)]))).unzip()
}

#[test]
fn bad_sizes_are_named_and_leave_the_state_alone() {
    let (runs, expected) = stream();
    let interpreted = interpret_shaped(&history(Cpu::Avx2), &runs);
    let statuses = interpreted.into_iter().map(|result| result.map_err(|fault| fault.status.unwrap()));
    assert_eq!(statuses.collect::<Vec<_>>(), expected);
    for cpu in [Cpu::Avx2, Cpu::Avx512Vnni, Cpu::Neon] {
        if let Some(results) = planish_testbed::run_shaped(&history(cpu), &runs) {
            assert_eq!(results, expected, "{cpu}");
        }
    }
}

#[test]
fn an_open_library_chooses_its_variant() {
    let (runs, expected) = stream();
    for (machine, cpus) in [(Machine::for_cpu(Cpu::Avx2), X86_CPUS), (Machine::for_cpu(Cpu::NeonDot), ARM_CPUS)] {
        let image = compile(&cpus.map(history), &Options::default()).unwrap();
        if let Some(results) = machine.and_then(|machine| machine.run_shaped(&[(image, runs.clone())])) {
            assert_eq!(results[0], expected, "{cpus:?}");
        }
    }
}

#[test]
fn asking_for_shapes_takes_no_vector_instruction() {
    for os in [Os::Linux, Os::Windows] {
        let listing = compile(&[history(Cpu::Avx512Vnni)], &Options { os, ..Options::default() }).unwrap().listing("m");
        let listing = listing.unwrap();
        for function in ["m_kernel_0:", "m_output_shapes:"] {
            let lines = listing.lines().skip_while(|line| *line != function).skip(1);
            let mnemonics: Vec<_> = lines.map_while(|line| line.split_whitespace().nth(1)).collect();
            assert!(
                mnemonics.contains(&"ret") && !mnemonics.iter().any(|name| name.starts_with(['v', 'k'])),
                "{listing}"
            );
        }
    }
}

#[test]
fn the_sizing_call_may_not_write_the_workspace() {
    let mut program = history(Cpu::Avx2);
    let args = &mut program.sizing.as_mut().unwrap().args;
    args[4] = args[2];
    assert!(verify(&program).unwrap_err().to_string().contains("write only its status"));
}

const PROGRAM: &str = r#"
#include <stdio.h>
#include "planish_pool.h"
#include "m.h"

static unsigned char workspace[M_WORKSPACE_SIZE] __attribute__((aligned(M_WORKSPACE_ALIGNMENT)));

int main(void)
{
    int32_t x[M_INPUT_0_MAX_ELEMENTS] = {1, 2, 3, 4, 5, 6}, all[M_OUTPUT_0_MAX_ELEMENTS];
    size_t least[] = M_INPUT_0_MIN_SHAPE, most[] = M_INPUT_0_MAX_SHAPE, five[] = {5}, huge[] = {(size_t)-1}, shape[1];
    const void *inputs[] = {x, x};
    void *outputs[] = {all};
    const size_t *input_shapes[] = {most, most};
    size_t *output_shapes[] = {shape};
    planish_pool *pool = planish_pool_create(2);
    m_init(workspace);
    if (m_output_shapes(input_shapes, output_shapes, workspace) != M_OK || shape[0] != 6
        || m_run_shaped_parallel(inputs, input_shapes, outputs, output_shapes, workspace, planish_pool_run, pool)
        || m_invoke_shaped(x, huge, x, huge, all, shape, workspace) != M_ERROR_SIZE_OUT_OF_RANGE
        || m_invoke_shaped(x, least, x, most, all, shape, workspace) != M_ERROR_SIZES_DISAGREE
        || m_invoke_shaped(x, five, x, five, all, shape, workspace) != M_ERROR_GUARD_FAILED
        || m_invoke_shaped(x, most, x, most, all, shape, workspace) != M_ERROR_STATE_FULL
        || m_invoke_shaped(x, least, x, least, all, shape, workspace) != M_OK)
        return 1;
    for (size_t i = 0; i < shape[0]; i++)
        printf("%d ", (int)all[i]);
    planish_pool_destroy(pool);
    return 0;
}
"#;

#[test]
fn a_c_program_meets_each_error_by_name() {
    let host = planish_runtime::host_cpu().filter(|_| cfg!(target_os = "linux")).map(|cpu| (cpu, "cc", "env"));
    let emulated = (Cpu::NeonDot, "aarch64-linux-gnu-gcc", "qemu-aarch64 -L /usr/aarch64-linux-gnu");
    for (cpu, compiler, launcher) in host.into_iter().chain([emulated]) {
        let directory = tempfile::tempdir().unwrap();
        let write = |name: &str, bytes: &[u8]| fs::write(directory.path().join(name), bytes).unwrap();
        let run = |line: String| {
            let words: Vec<&str> = line.split(' ').collect();
            tool(Command::new(words[0]).args(&words[1..]).current_dir(&directory))
        };
        let image = compile(&[history(cpu)], &Options { parallel: true, ..Options::default() }).unwrap();
        POOL_SOURCES.iter().for_each(|(name, text)| write(name, text.as_bytes()));
        write("main.c", PROGRAM.as_bytes());
        write("m.h", image.header("m", false).unwrap().as_bytes());
        write("m.a", &crate::archive_file(&image, "m"));
        write("m.so", &crate::library_file(&image, "m", "m.so"));
        for library in ["m.a", "m.so"] {
            let flags = format!("{} -pthread -Wl,-rpath,$ORIGIN", STRICT.join(" "));
            let built = run(format!("{compiler} {flags} main.c planish_pool.c ./{library} -o main"));
            if let Some(printed) = built.and_then(|_| run(format!("{launcher} ./main"))) {
                assert_eq!(printed, "2 4 6 8 10 12 2 ");
            }
        }
    }
}

#[test]
#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
fn windows_code_finds_its_arguments_on_the_stack() {
    const PROGRAM: &str = r#"
#include <stddef.h>
#include <stdio.h>
#include <sys/mman.h>
#define WINDOWS __attribute__((ms_abi))
typedef WINDOWS void Task(void *, size_t);
static WINDOWS void in_order(int *stages, Task *task, void *closure, size_t count) {
    for (++*stages; count--;) task(closure, count);
}
int main(void) {
    char *code = mmap(NULL, BYTES, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(fopen("code", "r")), 0);
    static char workspace[4096] __attribute__((aligned(64)));
    int x[] = {1, 2, 3, 4, 5}, all[10], stages = 0;
    size_t two = 2, five = 5, length;
    void *inputs[] = {x, x}, *outputs[] = {all}, *twos[] = {&two, &two}, *fives[] = {&five, &five}, *shapes[] = {&length};
    int WINDOWS (*ask)(void *, void *, void *) = (void *)(code + ASK);
    int WINDOWS (*run)(void *, void *, void *, void *, void *) = (void *)(code + RUN);
    int WINDOWS (*parallel)(void *, void *, void *, void *, void *, void *, void *) = (void *)(code + PARALLEL);
    printf("%d ", ask(fives, shapes, workspace));
    printf("%d ", run(inputs, twos, outputs, shapes, workspace));
    printf("%d ", run(inputs, fives, outputs, shapes, workspace));
    printf("%d ", parallel(inputs, twos, outputs, shapes, workspace, in_order, &stages));
    printf("%d %zu %d", stages, length, all[3]);
}
"#;
    let Some(cpu) = planish_runtime::host_cpu() else { return };
    let image = compile(&[history(cpu)], &Options { os: Os::Windows, parallel: true, ..Options::default() }).unwrap();
    let data_at = image.code_bytes().next_multiple_of(4096);
    let mut code = image.code_with_data_at(data_at);
    code.resize(data_at, 0);
    code.extend(image.data());
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("code"), &code).unwrap();
    fs::write(directory.path().join("main.c"), PROGRAM).unwrap();
    let entries = image.entries().clone();
    let (ask, parallel) = (entries.output_shapes.unwrap().start, entries.run_parallel.unwrap().start);
    let macros = [("BYTES", code.len()), ("ASK", ask), ("RUN", entries.run.start), ("PARALLEL", parallel)];
    let macros = macros.map(|(name, value)| format!("-D{name}={value}"));
    if tool(Command::new("cc").args(macros).args(["main.c", "-o", "main"]).current_dir(&directory)).is_some() {
        let printed = tool(Command::new(directory.path().join("main")).current_dir(&directory));
        assert_eq!(printed.unwrap(), "6 0 6 0 1 4 4");
    }
}
