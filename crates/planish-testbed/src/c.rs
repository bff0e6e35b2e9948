//! Builds and runs models that were written as C source.

use std::fs;
use std::path::Path;
use std::process::Command;

use planish_c::CModel;
use planish_codegen::Header;
use planish_kernel::{Cpu, Shaped};

use crate::{Buffers, RunResults, Runs, cut_to_shapes, decode_shape, one_run, tool};

const STRICT: &str = "-std=c99 -pedantic -Wall -Wextra -Werror";
const QEMU: &str = "-display none -chardev stdio,id=host -semihosting-config enable=on,chardev=host";

const DRIVER: &str = include_str!("board_driver.c");

/// Where C source runs.
#[derive(Clone, Copy, Debug)]
pub enum Board {
    /// This machine, under the address and undefined-behaviour sanitizers.
    Host,
    /// One of the bare-metal example's boards under QEMU: a Cortex-M0, M4 or M55, with these flags for the compiler.
    Emulated(Cpu, &'static str),
}

impl Board {
    /// The three cores that have code of their own, and the CPU that has none. Their compiler fuses every multiply and add
    /// that it can.
    pub const FOR_EACH_CORE: [(Cpu, Board); 4] = {
        const FLAGS: &str = "-O2 -ffp-contract=fast";
        [
            (Cpu::Generic, Board::Host),
            (Cpu::CortexM0, Board::Emulated(Cpu::CortexM0, FLAGS)),
            (Cpu::CortexM4, Board::Emulated(Cpu::CortexM4, FLAGS)),
            (Cpu::CortexM55, Board::Emulated(Cpu::CortexM55, FLAGS)),
        ]
    };

    /// `None` for a CPU whose code is that of another.
    pub fn of(cpu: Cpu) -> Option<Board> {
        Board::FOR_EACH_CORE.into_iter().find(|&(own, _)| own == cpu).map(|(_, board)| board)
    }

    /// Runs each model on its inputs, all in one program. `None` if a tool is missing.
    pub fn run(self, cases: &[(CModel, Buffers)]) -> Option<Vec<Buffers>> {
        let streams: Vec<_> =
            cases.iter().map(|(source, inputs)| (source.clone(), one_run(&source.inputs, inputs))).collect();
        let outputs = |(case, mut results): (usize, RunResults)| {
            let outputs = results.remove(0).unwrap_or_else(|status| panic!("case {case} returned {status}"));
            outputs.into_iter().map(|output| output.bytes).collect()
        };
        Some(self.run_shaped(&streams)?.into_iter().enumerate().map(outputs).collect())
    }

    /// As [`Board::run`], for streams at the sizes of each run's inputs. A stream goes on after a run that fails.
    pub fn run_shaped(self, cases: &[(CModel, Runs)]) -> Option<Vec<RunResults>> {
        let folder = tempfile::tempdir().expect("a temporary directory");
        let write = |name: &str, text: String| fs::write(folder.path().join(name), text).expect("a writable folder");
        let (mut includes, mut main, mut files) = (String::new(), String::new(), vec!["main.c".to_owned()]);
        for (index, (source, runs)) in cases.iter().enumerate() {
            let (name, &CModel { ref inputs, ref outputs, workspace_bytes, .. }) = (format!("case_{index}"), source);
            let header = Header { inputs, outputs, workspace_bytes, is_open: source.is_open(), ..Header::default() };
            write(&format!("{name}.h"), header.text(&name).expect("the name is an identifier"));
            write(&format!("{name}.c"), source.text(&name));
            files.push(format!("{name}.c"));
            includes += &format!("#include \"{name}.h\"\n");
            main += &stream(&name, source, runs);
        }
        write("main.c", format!("{includes}{DRIVER}\nint main(void) {{\n{main}return 0;\n}}\n"));
        let printed = self.build_and_run(folder.path(), &files)?;
        let byte = |letters: &[u8]| (letters[0] - b'a') * 16 + (letters[1] - b'a');
        let mut buffers = printed.lines().map(|line| line.as_bytes().chunks(2).map(byte).collect());
        let mut next = || -> Vec<u8> { buffers.next().expect("the program prints every line") };
        let mut result = |source: &CModel| match i32::from_le_bytes(next().as_chunks().0[0]) {
            0 => {
                let (shapes, outputs) = source.outputs.iter().map(|_| (decode_shape(&next()), next())).unzip();
                Ok(cut_to_shapes(&source.outputs, shapes, outputs))
            }
            status => Err(status),
        };
        Some(cases.iter().map(|(source, runs)| runs.iter().map(|_| result(source)).collect()).collect())
    }

    fn build_and_run(self, folder: &Path, files: &[String]) -> Option<String> {
        let command = |line: String| {
            let mut words = line.split(' ');
            let mut command = Command::new(words.next().unwrap_or_default());
            command.args(words).current_dir(folder);
            command
        };
        let files = files.join(" ");
        match self {
            Board::Host => {
                let sanitizers = "-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all";
                tool(&mut command(format!("cc {STRICT} {sanitizers} {files} -o program")))?;
                tool(&mut Command::new(folder.join("program")))
            }
            Board::Emulated(cpu, flags) => {
                let board = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/cortex-m4");
                let (family, image) = if cpu == Cpu::CortexM55 { ("mps3", "an547") } else { ("mps2", "an386") };
                let floats = if cpu == Cpu::CortexM0 { "soft" } else { "hard" };
                let core = format!("-mcpu={cpu} -mthumb -mfloat-abi={floats} -nostartfiles -T {family}.ld");
                let mut build = command(format!("arm-none-eabi-gcc {core} {STRICT} {flags} {files} -o program"));
                tool(build.arg("-I").arg(&board).arg("-L").arg(&board).arg(board.join("board.c")))?;
                tool(&mut command(format!("qemu-system-arm -M {family}-{image} {QEMU} -kernel program")))
            }
        }
    }
}

fn array(name: &str, bytes: usize) -> String {
    format!("unsigned char {name}[{}] __attribute__((aligned(64)))", bytes.max(1))
}

/// The elements of an initializer, which may not be empty.
fn elements(numbers: &[impl std::fmt::Display]) -> String {
    if numbers.is_empty() { "0".into() } else { numbers.iter().map(|number| format!("{number}u,")).collect() }
}

/// A block that runs one model on each of `runs`. Every buffer has its exact size, so a sanitizer sees past it.
fn stream(name: &str, source: &CModel, runs: &Runs) -> String {
    let mut text = format!("static {};\nmemset(ram, 0xA5, sizeof ram);\n", array("ram", source.workspace_bytes));
    for (index, port) in source.outputs.iter().enumerate() {
        text += &format!("static {};\n", array(&format!("out{index}"), port.bytes()));
        text += &format!("size_t out_shape{index}[] = {{{}}};\n", elements(&port.shape));
    }
    let runs: String = runs.iter().map(|inputs| run(name, source, inputs)).collect();
    format!("{{\n{text}{name}_init(ram);\n{runs}}}\n")
}

/// A block that shows the status of one run, and then the shape and the bytes of each output.
fn run(name: &str, source: &CModel, inputs: &[Shaped]) -> String {
    let list =
        |stem: &str, count: usize| (0..count).map(|index| format!("{stem}{index}, ")).collect::<String>() + "NULL";
    let mut text = String::new();
    for (index, Shaped { shape, bytes }) in inputs.iter().enumerate() {
        text += &format!("static const {} = {{{}}};\n", array(&format!("in{index}"), bytes.len()), elements(bytes));
        if source.is_open() {
            text += &format!("static const size_t in_shape{index}[] = {{{}}};\n", elements(shape));
        }
    }
    let (mut fit, mut shows, outputs) = (String::new(), String::new(), source.outputs.len());
    for (index, port) in source.outputs.iter().enumerate() {
        let (rank, element) = (port.shape.len(), port.elem.bytes());
        let bytes = format!("bytes_of(out_shape{index}, {rank}, {element})");
        fit += &format!("shorten(out{index}, status ? 0 : {bytes}, sizeof out{index});\n");
        shows += &format!("show_shape(out_shape{index}, {rank});\nshow(out{index}, {bytes});\n");
    }
    text += &format!("const void *inputs[] = {{{}}};\n", list("in", inputs.len()));
    text += &format!("void *outputs[] = {{{}}};\n", list("out", outputs));
    if source.is_open() {
        text += &format!("const size_t *input_shapes[] = {{{}}};\n", list("in_shape", inputs.len()));
        text += &format!("size_t *output_shapes[] = {{{}}};\n", list("out_shape", outputs));
        text += &format!("int32_t status = {name}_output_shapes(input_shapes, output_shapes, ram);\n{fit}");
        text += &format!("status = {name}_run_shaped(inputs, input_shapes, outputs, output_shapes, ram);\n");
    } else {
        text += &format!("int32_t status = {name}_run(inputs, outputs, ram);\n");
    }
    format!("{{\n{text}show(&status, 4);\nif (!status) {{\n{shows}}}\n}}\n")
}
