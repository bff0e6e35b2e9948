//! Files that TensorFlow's converter wrote, against what its interpreter computes. `fixtures/record.py` makes both.

use std::path::Path;

use planish_tflite::{ReadOptions, read_with};

use super::*;

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/tflite/fixtures").join(name)).unwrap()
}

/// Runs the model twice, and gives its optimized graph.
fn checked(name: &str) -> Graph {
    let graph = read(fixture(&format!("{name}.tflite")));
    let dims = graph.ty(graph.inputs()[0].value).shape.fixed().unwrap();
    let wave = (0..dims.iter().product()).map(|index: usize| ((index * index + 1) as f32 * 0.37).sin());
    let inputs = [Tensor::new(dims, wave.collect())];
    let lowered = planish_opt::lower(&graph.clone().into(), Rounding::Fast, &mut Default::default()).unwrap();
    let mut state = lowered.main().state().to_vec();
    let found: Vec<_> =
        (0..2).flat_map(|_| planish_interp::run_with_state(lowered.main(), &inputs, &mut state).unwrap()).collect();
    let recorded = String::from_utf8(fixture(&format!("{name}.txt"))).unwrap();
    assert_eq!(found.len(), recorded.lines().count());
    for (found, line) in found.iter().zip(recorded.lines()) {
        let expected: Vec<f64> = line.split(' ').map(|number| number.parse().unwrap()).collect();
        let is_near =
            found.len() == expected.len() && found.to_f64().iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-4);
        assert!(is_near, "{name}: {found:?} is not {expected:?}");
    }
    planish_opt::optimize(&graph.into(), &mut Default::default()).unwrap().main().clone()
}

#[test]
fn stateful_keras_layers_stream() {
    assert_eq!(checked("stateful").state().len(), 3);
}

#[test]
fn dilated_keras_layers_are_one_convolution_each() {
    let graph = checked("dilated");
    assert!(graph.nodes().iter().all(|node| matches!(node.op.name(), "conv" | "clamp" | "reshape")), "{graph:?}");
}

#[test]
fn soft_suppression_and_selections() {
    assert_eq!(checked("selection").data_symbols().len(), 2);
}

#[test]
fn the_cuts_that_a_refusal_names_can_be_read() {
    let part = |feeds: &[&str], fetches: &[&str]| {
        let [feeds, fetches] = [feeds, fetches].map(|names| names.iter().map(|&name| name.to_owned()).collect());
        let read = read_with(fixture("diagonal.tflite"), &ReadOptions { feeds, fetches, ..Default::default() });
        read.map(|(module, _)| module.main().clone()).map_err(|error| error.to_string())
    };
    let refusal = part(&[], &[]).unwrap_err();
    assert!(
        ["MATRIX_DIAG at `spread`", "--fetch grown", "--feed spread"].iter().all(|words| refusal.contains(words)),
        "{refusal}"
    );
    let (front, back) = (part(&[], &["grown"]).unwrap(), part(&["spread"], &[]).unwrap());
    assert_eq!(run(&front, &[Tensor::vector(vec![0f32; 3])]), [Tensor::vector(vec![1f32; 3])]);
    assert_eq!((back.inputs().len(), ports(&back)[0].1.to_string()), (1, "f32[3,3]".to_owned()));
    assert!(part(&[], &["lunch"]).unwrap_err().contains("no tensor \"lunch\""));
}
