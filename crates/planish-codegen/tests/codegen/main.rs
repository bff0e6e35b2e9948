//! Tests of the back ends. The kernel interpreter is their oracle.

mod execution;
mod files;
mod instructions;
mod limits;
mod open;
mod phones;
mod random;
mod variants;
mod wasm;

use planish_codegen::{Image, Options, compile};
use planish_kernel::{Builder, Call, Cpu, Elem, Kernel, Port, Program, Region, Space, interpret};
use planish_testbed::Buffers;

const X86_CPUS: [Cpu; 3] = [Cpu::Avx2, Cpu::Avx2Vnni, Cpu::Avx512Vnni];
const ARM_CPUS: [Cpu; 3] = [Cpu::Neon, Cpu::NeonDot, Cpu::NeonI8mm];

fn port(name: &str, elem: Elem, elements: usize) -> Port {
    Port {
        name: name.into(),
        elem,
        is_bool: false,
        shape: vec![elements],
        least_shape: vec![elements],
        quantization: None,
    }
}

/// One call of `kernel`, whose parameters are the inputs, the outputs, the constants and the workspace.
fn program(cpu: Cpu, kernel: Kernel, ports: [Vec<Port>; 2], constants: Vec<u8>, workspace_bytes: usize) -> Program {
    let [inputs, outputs] = ports;
    let spaces = (0..inputs.len()).map(Space::Input).chain((0..outputs.len()).map(Space::Output));
    let mut program = Program {
        setup: Vec::new(),
        sizing: None,
        state_bytes: 0,
        cpu,
        inputs,
        outputs,
        kernels: vec![kernel],
        calls: vec![],
        flow: planish_kernel::Flow::straight(1),
        state: vec![],
        constants,
        workspace_bytes,
    };
    let whole = |space| Region { space, offset: 0, bytes: program.space_bytes(space).unwrap() };
    let args = spaces.chain([Space::Constants, Space::Workspace]).map(whole).collect();
    program.calls.push(Call { kernel: 0, args, layer: "the layer".into(), macs: 0, is_integer: false, task: None });
    program
}

fn checked_image(program: &Program) -> Image {
    let options = Options { check_allocation: true, comments: true, ..Options::default() };
    compile(std::slice::from_ref(program), &options).unwrap_or_else(|error| panic!("{error}\n{program}"))
}

fn object_file(image: &Image, name: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    image.write_object(name, &mut bytes).unwrap();
    bytes
}

fn archive_file(image: &Image, name: &str) -> Vec<u8> {
    let mut bytes = std::io::Cursor::new(Vec::new());
    image.write_archive(name, &object_file(image, name), &mut bytes).unwrap();
    bytes.into_inner()
}

fn library_file(image: &Image, name: &str, file_name: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    image.write_shared_library(name, file_name.as_ref(), &mut bytes).unwrap();
    bytes
}

fn interpreted(program: &Program, inputs: &Buffers) -> Buffers {
    interpret(program, &inputs.iter().map(Vec::as_slice).collect::<Vec<_>>()).unwrap()
}

/// Gives `(x + weight) * factor` for three integers. The weights, 10, 20 and 30, end `constant_bytes` of constants.
fn affine(cpu: Cpu, factor: i32, constant_bytes: usize) -> Program {
    let mut b = Builder::new(cpu);
    let (input, output, constants) = (b.param(0), b.param(1), b.param(2));
    let (x, weights) = (b.load(Elem::I32, input, 3), b.load(Elem::I32, constants + (constant_bytes - 12), 3));
    let sum = b.add(x, weights);
    let product = b.with_i32(planish_kernel::Binary::Mul, sum, factor);
    b.store(Elem::I32, output, product, 3);
    let constants = [vec![0; constant_bytes - 12], words(&[10, 20, 30])].concat();
    program(cpu, b.finish("affine"), [vec![port("x", Elem::I32, 3)], vec![port("y", Elem::I32, 3)]], constants, 100)
}

fn words(values: &[i32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}
