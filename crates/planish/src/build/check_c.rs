//! Builds written C with this machine's compiler, and holds its results against those of planish's own machine code.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::Command;

use planish_c::CModel;
use planish_ir::{Graph, Op, Tensor};
use planish_kernel::Port;

use super::Job;
use crate::compare::fidelity::{is_alike, is_same};
use crate::run::Runner;
use crate::{ErrorKind, Result, RunOptions, samples};

/// The machine code is compared with the source model on all samples. These few show that the C is the same model.
const SAMPLES: usize = 4;

/// The inputs of some runs, and their outputs.
struct Runs {
    inputs: Vec<u8>,
    outputs: Vec<Vec<Tensor>>,
}

/// `file` holds `source`, and has its header beside it. `here` gives the same integers. Returns how many samples it
/// was run on, which is 0 if this machine cannot build C.
pub(super) fn run(job: &Job, file: &Path, source: &CModel, here: &RunOptions) -> Result<usize> {
    let model = &job.written.unobserved();
    let runs = first_runs(job, &mut model.runner(&RunOptions { raw: true, stream: true, ..here.clone() })?)?;
    let failed = |error: io::Error| ErrorKind::System.because(format_args!("cannot check the C source: {error}"));
    let folder = tempfile::tempdir().map_err(failed)?;
    let [driver, program, inputs] = ["main.c", "program", "inputs"].map(|name| folder.path().join(name));
    fs::write(&driver, driver_text(&job.name, source, runs.outputs.len())).map_err(failed)?;
    fs::write(&inputs, &runs.inputs).map_err(failed)?;

    let mut compiler = Command::new("cc");
    compiler
        .args(["-std=c99", "-O1", "-iquote"])
        .arg(file.with_file_name(""))
        .arg(&driver)
        .arg(file)
        .arg("-o")
        .arg(&program);
    let problem = match compiler.output() {
        Ok(output) if output.status.success() => None,
        Ok(output) => Some(String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or("it failed").to_owned()),
        Err(error) => Some(error.to_string()),
    };
    if let Some(problem) = problem {
        job.written.observer.warning(&format!("the C source was not run, since `cc` cannot build it here: {problem}"));
        return Ok(0);
    }

    let output = Command::new(&program).stdin(File::open(&inputs).map_err(failed)?).output().map_err(failed)?;
    let agrees = if may_drift(model.lower(here.code.rounding())?.main()) { is_alike } else { is_same };
    let mut rest = &output.stdout[..];
    for (expected, port) in runs.outputs.iter().flat_map(|outputs| outputs.iter().zip(&source.outputs)) {
        let bytes = rest.split_off(..port.bytes()).filter(|_| output.status.success());
        let found = bytes.and_then(|bytes| Tensor::from_bytes(expected.dtype(), expected.dims(), bytes.to_vec()).ok());
        if !found.is_some_and(|found| agrees(expected, &found)) {
            return Err(model.bug(format_args!("the C source gives a wrong {:?}", port.name)));
        }
    }
    Ok(runs.outputs.len())
}

/// Whether floats are rounded to steps anywhere but at the inputs. Their last bits differ from CPU to CPU.
fn may_drift(lowered: &Graph) -> bool {
    let mut later = lowered.nested_nodes().skip_while(|(graph, node)| graph.macs(node) == 0);
    later.any(|(_, node)| matches!(node.op, Op::RoundToInt { .. }) || node.op.is_dynamic())
}

/// The runs follow each other, so any state is carried from one to the next.
fn first_runs(job: &Job, runner: &mut Runner) -> Result<Runs> {
    let (model, mut runs) = (&job.written, Runs { inputs: Vec::new(), outputs: Vec::new() });
    let mut has_failed = false;
    job.samples.walk(&job.source, "checking", |sample| -> Result<()> {
        if runs.outputs.len() < SAMPLES && !has_failed {
            let sample: Vec<_> = sample.iter().cloned().map(crate::Tensor).collect();
            let inputs = samples::fit(&sample, &model.inputs()).map_err(|reason| model.bug(reason))?;
            match runner.run_stored(&inputs) {
                // Noise may well fail a check in the model.
                Err(error) if error.kind() == ErrorKind::Samples => has_failed = true,
                outputs => {
                    runs.outputs.push(outputs?);
                    inputs.iter().for_each(|input| runs.inputs.extend_from_slice(input.bytes()));
                }
            }
        }
        Ok(())
    })?;
    Ok(runs)
}

fn driver_text(name: &str, source: &CModel, samples: usize) -> String {
    let sizes = |ports: &[Port]| ports.iter().map(|port| format!("{}, ", port.bytes())).collect::<String>();
    include_str!("check_c.c.in")
        .replace("@INPUT_BYTES@", &sizes(&source.inputs))
        .replace("@OUTPUT_BYTES@", &sizes(&source.outputs))
        .replace("@SAMPLES@", &samples.to_string())
        .replace("@NAME@", name)
}
