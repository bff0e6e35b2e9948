//! Runs programs as WebAssembly in Node, once `wasmparser` has validated them.

use planish_codegen::WebModel;
use planish_kernel::{Assertion, Cpu, Program, Shaped};
use planish_runtime::{Error, Node};
use wasmparser::{Validator, WasmFeatures};

use crate::memory::POISON;
use crate::{RunResults, Runs, skip};

/// Panics unless this is a valid module that needs no more than `cpu` promises.
pub fn validate_module(bytes: &[u8], cpu: Cpu) {
    let mut features = WasmFeatures::WASM2;
    features.set(WasmFeatures::RELAXED_SIMD, cpu != Cpu::WasmSimd);
    if let Err(error) = Validator::new_with_features(features).validate_all(bytes) {
        panic!("the module for {cpu} is invalid: {error}");
    }
}

/// No host has both kinds of dot product, so a program for one runs with that made of other instructions.
fn instruction_set(program: &Program) -> Cpu {
    program.cpu.min(Cpu::WasmRelaxed)
}

/// `None` if there is no Node.
pub fn run(cases: &[(Program, Runs)]) -> Option<Vec<RunResults>> {
    let compile = |(program, _): &(Program, Runs)| {
        let model = WebModel::compile(vec![(program.clone(), vec![instruction_set(program)])])
            .unwrap_or_else(|error| panic!("{error}"));
        let (working_memory, files) =
            (model.working_memory(), model.files("m.wasm", "m", false).expect("the name is one"));
        validate_module(&files[0].1, program.cpu);
        (working_memory, files)
    };
    let compiled: Vec<_> = cases.iter().map(compile).collect();
    let Ok(mut node) = Node::start() else { return skip("node is not installed") };
    let mut results = Vec::new();
    for (case, ((program, runs), (working_memory, files))) in cases.iter().zip(compiled).enumerate() {
        let fail = |error: Error| -> ! { panic!("in Node, case {case} for {}: {error}", program.cpu) };
        let start = node
            .load(&files, instruction_set(program).name())
            .and_then(|_| node.fill(working_memory, POISON))
            .and_then(|()| node.reset());
        start.unwrap_or_else(|error| fail(error));
        let run = |inputs: &Vec<Shaped>| {
            let inputs: Vec<_> = inputs.iter().map(|input| (&input.shape[..], &input.bytes[..])).collect();
            node.run(&inputs).map_err(|error| match error {
                Error::Refused(status) | Error::Failed(Assertion { status, .. }) => status as i32,
                other => fail(other),
            })
        };
        results.push(runs.iter().map(run).collect());
    }
    Some(results)
}
