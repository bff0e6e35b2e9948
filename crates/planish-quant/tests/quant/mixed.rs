//! 16-bit activations, and graphs whose nodes differ in precision.

use rand::seq::IndexedRandom;

use super::effort::{nearness, uneven};
use super::layers::classifier;
use super::*;

const INT16: Precision = Precision::Int16x8;

#[test]
fn int16x8_has_symmetric_activations_and_wide_biases() {
    let float = classifier();
    let samples = samples(&float, &[(-1.0, 1.0)]);
    let options = Options { recipe: Recipe::uniform(INT16), io: Io::Quantized, ..Options::default() };
    let graph = quantize_with(&float, &samples, &options).unwrap().graph;
    for value in graph.values().filter(|&value| graph.constant(value).is_none()) {
        assert_eq!((graph.ty(value).dtype, graph.ty(value).uniform_quant().unwrap().1), (DType::I16, 0));
    }
    let constants = nodes(&graph, "conv")[0].inputs[1..].iter().map(|&input| graph.ty(input).dtype);
    assert_eq!(constants.collect::<Vec<_>>(), [DType::I8, DType::I64]);
    assert_eq!(grid(&graph, "softmax"), (1.0 / 32768.0, 0));
    let [narrow, wide] = [Precision::Int8, INT16]
        .map(|precision| nearness(&float, &quantize_by(&float, &samples, Recipe::uniform(precision)), &samples));
    assert!(wide > narrow + 6.0, "{narrow} dB became {wide} dB");
}

#[test]
fn a_sum_of_16_bit_products_may_pass_32_bits() {
    let mut net = Net::new();
    let (x, ones) = (net.input("x", &[1, 1024]), net.constant(&[1024, 2], &[1.0; 2048]));
    let y = net.node("sum", Op::MatMul { input_zero_point: 0 }, &[x, ones]);
    let float = net.finish(&[y]);
    // Calibrated on halves, the ones fill the room that int16 leaves, and sum to 1024 * 32767 * 127.
    let [halves, ones] = [0.5f32, 1.0].map(|value| vec![vec![Tensor::new([1, 1024], vec![value; 1024])]]);
    let graph = quantize_by(&float, &halves, Recipe::uniform(INT16));
    assert_eq!(grid(&graph, "quantize").0, 1.0 / 32767.0);
    assert_near(&float, &graph, &ones, &[0.05]);
}

#[test]
fn any_mix_is_as_near_as_int8() {
    let float = classifier();
    let (samples, mut rng) = (samples(&float, &[(-1.0, 1.0)]), SmallRng::seed_from_u64(3));
    let choices = [("int8", DType::I8), ("int16x8", DType::I16), ("float", DType::F32)];
    for _ in 0..24 {
        let mix = ["stem", "depthwise", "residual", "pool", "flatten", "logits"]
            .map(|name| (name, choices.choose(&mut rng).unwrap()));
        let text =
            mix.map(|(name, (precision, _))| format!("[[rule]]\nnodes = ['{name}']\nprecision = '{precision}'\n"));
        let graph = quantize_by(&float, &samples, rules(&text.concat()));
        // The multiplications at the borders are floats.
        assert!(mix.iter().all(|(name, (_, dtype))| dtypes(&graph, name).contains(dtype)), "{mix:?}");
        assert_near(&float, &graph, &samples, &[0.01]);
    }
}

#[test]
fn a_node_gets_the_nearest_precision_that_the_destination_has() {
    let float = classifier();
    let destination = |_: &Graph, node: &Node, precision| match &*node.name {
        "stem" => precision == Precision::Int8,
        "softmax" => precision != INT16,
        _ => true,
    };
    let options = Options { recipe: Recipe::uniform(INT16), destination: Some(&destination), ..Options::default() };
    let graph = quantize_with(&float, &samples(&float, &[(-1.0, 1.0)]), &options).unwrap().graph;
    assert_eq!(["stem", "logits", "softmax"].map(|name| dtypes(&graph, name)[0]), [DType::I8, DType::I16, DType::F32]);
}

#[test]
fn a_layer_keeps_its_range_behind_a_relu_that_only_a_norm_reads() {
    let mut net = Net::new();
    let (x, w) = (net.input("x", &[1, 8]), net.noise(&[16, 8], 4.0));
    let y = net.node("dense", DENSE, &[x, w]);
    let y = net.node("relu", Op::clamp(0.0, f32::INFINITY), &[y]);
    let y = net.node("norm", Op::LayerNorm { epsilon: 1e-5.into() }, &[y]);
    let float = net.finish(&[y]);
    let samples = samples(&float, &[(-1.0, 1.0)]);
    assert_near(&float, &quantize(&float, &samples).graph, &samples, &[0.1]);
}

#[test]
fn a_norm_of_a_constant_row_gives_its_offset() {
    let mut net = Net::new();
    let (x, w) = (net.input("x", &[1, 4]), net.constant(&[4, 4], &[0.5, -1.0, 0.25, 1.0].repeat(4)));
    let (gain, offset) = (net.constant(&[4], &[1.0; 4]), net.constant(&[4], &[0.5, -0.5, 0.25, 0.0]));
    let y = net.node("alike", DENSE, &[x, w]);
    let y = net.node("norm", Op::LayerNorm { epsilon: 1e-6.into() }, &[y, gain, offset]);
    let float = net.finish(&[y]);
    let samples = samples(&float, &[(-1.0, 1.0)]);
    for precision in [Precision::Int8, INT16] {
        let graph = quantize_by(&float, &samples, Recipe::uniform(precision));
        assert_near(&float, &graph, &samples, &[0.01]);
    }
}

#[test]
fn the_outliers_of_a_dynamic_layer_move_into_its_weights() {
    let mut net = Net::new();
    let (x, size) = (net.input("x", &[4, 32]), |channel| if channel == 2 { 30.0 } else { 1.0 });
    let scale = net.constant(&[32], &(0..32).map(size).collect::<Vec<_>>());
    let w = uneven(&mut net, [32, 32], |_, input| 1.0 / size(input));
    let y = net.node("norm", Op::LayerNorm { epsilon: 1e-5.into() }, &[x, scale]);
    let y = net.node("dense", DENSE, &[y, w]);
    let float = net.finish(&[y]);
    let samples = samples(&float, &[(-1.0, 1.0)]);
    let [blind, calibrated] = [&vec![], &samples]
        .map(|given| nearness(&float, &quantize_by(&float, given, Recipe::uniform(Precision::Dynamic)), &samples));
    assert!(calibrated > blind + 8.0, "{blind} dB became {calibrated} dB");
}
