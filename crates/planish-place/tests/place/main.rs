//! Placement against the interpreter.

mod files;
mod parts;
mod rewrites;

use planish_ir::{DType, Graph, Module, Rounding, Tensor, Type};
use planish_kernel::Cpu;
use planish_place::{Device, Placement, Request, Rewrites};
use rand::Rng;
use rand::rngs::SmallRng;

/// A fast accelerator with these `[[ops]]`.
fn accelerator(name: &str, ops: &str) -> Device {
    let speed = |width| format!("{width} = {{ gmacs = FAST, window_gmacs = FAST, gops = FAST }}\n");
    let text = format!(
        "version = 1\nname = '{name}'\nkind = 'accelerator'\nops = [{}]\n\
         transfer = {{ latency_us = {{ estimated = 1 }}, gb_per_s = FAST }}\n\
         [speed]\nlaunch_us = {{ estimated = 0.1 }}\ngb_per_s = FAST\nlarge_weights_gb_per_s = FAST\n{}",
        ops.replace("names", "basis = 'documented', names"),
        ["8-bit", "16-bit", "32-bit"].map(speed).concat()
    );
    Device::parse(&text.replace("FAST", "{ estimated = 50 }")).unwrap()
}

fn shipped(name: &str) -> Device {
    Device::parse(&planish_place::shipped_file(name, Cpu::Avx2).unwrap()).unwrap()
}

fn graph(function: &str) -> Graph {
    planish_ir::text::parse(&format!("pir 1\n{function}"), None).unwrap().functions.remove(0)
}

/// Beside a microcontroller's CPU.
fn try_place(
    graph: &Graph,
    accelerators: &[Device],
    pins: &[(&str, usize)],
    rewrites: Rewrites,
) -> Result<Placement, String> {
    let devices = [&[Device::of_cpu(Cpu::CortexM4)], accelerators].concat();
    let pins: Vec<_> = pins.iter().map(|&(name, device)| (name.to_owned(), device)).collect();
    let request = Request { devices: &devices, pins: &pins, runtime: Default::default(), rewrites };
    planish_place::place(graph, &request).map_err(|error| error.to_string())
}

fn place(graph: &Graph, accelerators: &[Device]) -> Placement {
    try_place(graph, accelerators, &[], Rewrites::All).unwrap()
}

/// The name and the device of each op.
fn assigned(placement: &Placement) -> Vec<(&'static str, usize)> {
    placement.split.ops.iter().map(|placed| (placed.op.names[0], placed.device)).collect()
}

fn noise(rng: &mut SmallRng, ty: &Type) -> Tensor {
    let (dims, count) = (ty.shape.fixed().unwrap(), ty.shape.element_count().unwrap());
    match ty.dtype {
        DType::F32 => Tensor::new(dims, (0..count).map(|_| rng.random_range(-2.0f32..2.0)).collect()),
        _ => Tensor::new(dims, (0..count).map(|_| rng.random::<i8>()).collect()),
    }
}

fn inputs(rng: &mut SmallRng, graph: &Graph) -> Vec<Tensor> {
    graph.inputs().iter().map(|port| noise(rng, graph.ty(port.value))).collect()
}

fn run(graph: &Graph, inputs: &[Tensor]) -> Vec<Tensor> {
    let lowered = planish_opt::lower(&Module::from(graph.clone()), Rounding::Tflm, &mut Default::default()).unwrap();
    planish_interp::run(lowered.main(), inputs).unwrap()
}

fn largest_difference(a: &Tensor, b: &Tensor) -> f64 {
    assert_eq!(a.ty(), b.ty());
    a.to_f64().iter().zip(b.to_f64()).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max)
}
