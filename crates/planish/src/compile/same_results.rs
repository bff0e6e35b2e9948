//! Runs whole models as machine code or C for every CPU, natively or in an emulator, and compares the results.

use planish_kernel::{Arch, Cpu, Elem, Port};
use planish_testbed::{Board, Buffers};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::{CodeOptions, Io, Model, QuantizeOptions, Rounding, Samples, Target};

fn random_input(port: &Port, rng: &mut SmallRng) -> Vec<u8> {
    match port.elem {
        Elem::F32 => (0..port.bytes() / 4).flat_map(|_| rng.random::<f32>().to_le_bytes()).collect(),
        _ => (0..port.bytes()).map(|_| rng.random()).collect(),
    }
}

/// Integers must be equal. Floats may differ a little, since CPUs add in different orders.
fn agree(port: &Port, a: &[u8], b: &[u8]) -> bool {
    if port.elem != Elem::F32 {
        return a == b;
    }
    let [a, b]: [Vec<f32>; 2] =
        [a, b].map(|bytes| bytes.as_chunks().0.iter().map(|x| f32::from_le_bytes(*x)).collect());
    let largest = a.iter().fold(0.0, |largest, x| x.abs().max(largest));
    a.iter().zip(b).all(|(a, b)| (a - b).abs() <= 1e-4 * largest)
}

/// The output ports, and what they hold after a run on noise. `None` if nothing here can run code for `cpu`.
fn run(model: &Model, cpu: Cpu, rounding: &Rounding) -> Option<(Vec<Port>, Buffers)> {
    let target = match cpu.arch() {
        Arch::X86_64 => Target::X86_64Linux,
        Arch::Aarch64 => Target::Aarch64Linux,
        Arch::C => Target::C,
        Arch::Wasm32 => Target::Wasm32,
    };
    let code = CodeOptions {
        target,
        cpu: cpu.name().parse().unwrap(),
        rounding: Some(rounding.clone()),
        ..Default::default()
    };
    let mut rng = SmallRng::seed_from_u64(0);
    let mut noise = |ports: &[Port]| ports.iter().map(|port| random_input(port, &mut rng)).collect();
    if cpu.arch() == Arch::C {
        let board = Board::of(cpu)?;
        let source = model.c_source(&code).unwrap();
        let inputs = noise(&source.inputs);
        return Some((source.outputs.clone(), board.run(&[(source, inputs)])?.pop()?));
    }
    let program = model.program(&code).unwrap();
    let inputs = noise(&program.inputs);
    Some((program.outputs.clone(), planish_testbed::run_all(&[(program, inputs)])?.pop()?))
}

fn compare_cpus(model: &Model, rounding: Rounding) {
    let mut first = None;
    for cpu in Cpu::ALL {
        let Some((ports, outputs)) = run(model, cpu, &rounding) else { continue };
        let (first_cpu, expected) = first.get_or_insert_with(|| (cpu, outputs.clone()));
        let title = format!("{} with --rounding {rounding}: {cpu} against {first_cpu}", model.path.display());
        for ((port, expected), found) in ports.iter().zip(expected).zip(&outputs) {
            assert!(agree(port, expected, found), "{title}: {:?} differs", port.name);
        }
        println!("{title}: agrees");
    }
}

#[test]
fn every_cpu_gives_the_same_results() {
    let demo = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("demo");
    let float = Model::load(demo.join("digits.tflite")).unwrap();
    let options = QuantizeOptions { io: Io::Quantized, ..QuantizeOptions::default() };
    let int8 = float.quantize(Some(&Samples::file(demo.join("digits.npz"))), &options).unwrap();
    let paths = std::env::var_os("PLANISH_MODELS");
    let others = paths.iter().flat_map(std::env::split_paths).map(|path| Model::load(path).unwrap());
    for model in [float, int8].into_iter().chain(others) {
        compare_cpus(&model, Rounding::Fast);
        if model.outputs().iter().any(|port| port.ty.dtype != planish_ir::DType::F32) {
            compare_cpus(&model, Rounding::Tflm);
        }
    }
}
