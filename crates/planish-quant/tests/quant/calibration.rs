//! Samples, progress and bad input.

use planish_ir::BinaryOp;
use planish_quant::Range;

use super::*;

fn squares() -> Graph {
    let mut net = Net::new();
    let x = net.input("x", &[2]);
    let square = net.node("square", Op::Binary(BinaryOp::Mul), &[x, x]);
    let double = net.node("double", Op::Binary(BinaryOp::Add), &[square, square]);
    net.finish(&[double])
}

fn pairs(pairs: &[[f32; 2]]) -> Samples {
    pairs.iter().map(|pair| vec![Tensor::vector(pair.to_vec())]).collect()
}

fn failure(graph: &Graph, samples: &Samples) -> String {
    try_quantize(graph, samples, Io::Float).err().unwrap().to_string()
}

#[test]
fn input_ranges_and_progress_are_reported() {
    let (mut samples, mut steps) = (pairs(&[[-0.5, -3.0], [2.0, -0.0]]), vec![]);
    let mut progress = |progress: planish_quant::Progress| steps.push((progress.done, progress.total));
    let quantized = planish_quant::quantize(
        &squares(),
        &mut samples,
        &Interpreter(Rounding::Fast),
        &Options::default(),
        &mut progress,
    );
    assert_eq!(quantized.unwrap().input_ranges, [("x".to_owned(), Range { min: -3.0, max: 2.0 })]);
    assert_eq!(steps, [(1, 2), (2, 2)]);
}

#[test]
fn bad_samples_are_named() {
    for bad in [f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
        let message = failure(&squares(), &pairs(&[[1.0, 2.0], [bad, 1.0]]));
        assert!(message.starts_with("sample 1 has NaN or infinity in input `x`"), "{message}");
    }
    assert_eq!(failure(&squares(), &vec![]), "there are no samples to calibrate with");
    let long = vec![vec![Tensor::vector(vec![0f32; 3])]];
    assert_eq!(failure(&squares(), &long), "sample 0 is f32[3], but the model takes f32[2]");
}

#[test]
fn infinity_made_inside_names_the_first_node_and_the_sample() {
    let result = try_quantize(&squares(), &pairs(&[[1.0, 2.0], [3.0, 4.0], [1e30, 0.0]]), Io::Float);
    assert!(matches!(result, Err(Error::ResultNotFinite { sample: 2, node }) if node == "square"));
}

#[test]
fn infinite_weights_are_refused_though_a_clamp_hides_them() {
    let mut net = Net::new();
    let (x, w) = (net.input("x", &[2]), net.constant(&[1, 2], &[f32::INFINITY, 1.0]));
    let y = net.node("dense", DENSE, &[x, w]);
    let y = net.node("relu6", Op::clamp(0.0, 6.0), &[y]);
    let message = failure(&net.finish(&[y]), &pairs(&[[1.0, 2.0]]));
    assert!(message.starts_with("node `dense` has a constant with NaN or infinity"), "{message}");
}
