//! What full effort gains over plain ranges and rounding, on samples that it has not seen.

use planish_ir::{BinaryOp, Padding, UnaryOp, Window};

use super::*;

/// In dB, for the first output.
pub fn nearness(float: &Graph, quantized: &Graph, samples: &Samples) -> f32 {
    let [want, got] = [float, quantized].map(|graph| run(graph, Rounding::Fast, samples, 0));
    let noise: f32 = want.iter().zip(got).map(|(want, got)| (want - got).powi(2)).sum();
    10.0 * (want.iter().map(|want| want * want).sum::<f32>() / noise).log10()
}

/// Calibrates on 128 samples of one input, tests on 128 others, and gives the graph of full effort.
#[track_caller]
fn assert_gain(float: &Graph, least: f32, mut sample: impl FnMut(&mut SmallRng) -> Tensor) -> Graph {
    let mut rng = SmallRng::seed_from_u64(7);
    let [calibration, test]: [Samples; 2] = [(); 2].map(|()| (0..128).map(|_| vec![sample(&mut rng)]).collect());
    let [fast, full] = [Effort::Fast, Effort::Full]
        .map(|effort| quantize_with(float, &calibration, &Options { effort, ..Options::default() }).unwrap().graph);
    let [before, after] = [&fast, &full].map(|graph| nearness(float, graph, &test));
    assert!(after >= before + least, "{before} dB became {after} dB");
    full
}

/// Random weights `[outputs, inputs]`, each times `size(output, input)`.
pub fn uneven(net: &mut Net, [outputs, inputs]: [usize; 2], size: impl Fn(usize, usize) -> f32) -> Value {
    let mut rng = SmallRng::seed_from_u64(net.0.value_count() as u64);
    let weight = |at| rng.random_range(-1.0..1.0) * size(at / inputs, at % inputs);
    net.constant(&[outputs, inputs], &(0..outputs * inputs).map(weight).collect::<Vec<_>>())
}

#[test]
fn a_large_channel_does_not_take_the_steps_of_the_others() {
    let mut net = Net::new();
    let x = net.input("x", &[4, 8]);
    let size = |channel| if channel == 0 { 30.0 } else { 1.0 };
    let (w1, w2) = (uneven(&mut net, [8, 8], |o, _| size(o)), uneven(&mut net, [8, 8], |_, i| 1.0 / size(i)));
    let bias = net.noise(&[8], 0.5);
    let y = net.node("first", DENSE, &[x, w1, bias]);
    let y = net.node("relu", Op::clamp(0.0, f32::INFINITY), &[y]);
    let y = net.node("second", DENSE, &[y, w2]);
    let graph = assert_gain(&net.finish(&[y]), 12.0, |rng| noise(rng, &[4, 8], (-1.0, 1.0)));
    assert_eq!(ops(&graph), ["quantize", "dense", "clamp", "dense", "dequantize"]);
}

#[test]
fn the_outliers_of_a_norm_move_into_the_weights() {
    let mut net = Net::new();
    let x = net.input("x", &[4, 8]);
    let sizes = [1.0, 1.0, 30.0, 1.0, 1.0, 1.0, 1.0, 1.0];
    let (scale, w) = (net.constant(&[8], &sizes), uneven(&mut net, [8, 8], |_, input| 1.0 / sizes[input]));
    let sum = net.node("residual", Op::Binary(BinaryOp::Add), &[x, x]);
    let y = net.node("norm", Op::LayerNorm { epsilon: 1e-5.into() }, &[sum, scale]);
    let y = net.node("dense", DENSE, &[y, w]);
    let graph = assert_gain(&net.finish(&[y]), 12.0, |rng| noise(rng, &[4, 8], (-1.0, 1.0)));
    assert_eq!(ops(&graph), ["add", "layer_norm", "mul", "quantize", "dense", "dequantize"]);
}

#[test]
fn a_channel_that_nothing_reads_is_clipped() {
    let mut net = Net::new();
    let x = net.input("x", &[4, 8]);
    let w1 = uneven(&mut net, [8, 8], |output, _| if output == 0 { 30.0 } else { 1.0 });
    let w2 = uneven(&mut net, [8, 8], |_, input| if input == 0 { 0.0 } else { 1.0 });
    let y = net.node("first", DENSE, &[x, w1]);
    let y = net.node("no factor passes", Op::Unary(UnaryOp::HardSwish), &[y]);
    let y = net.node("second", DENSE, &[y, w2]);
    assert_gain(&net.finish(&[y]), 6.0, |rng| noise(rng, &[4, 8], (-1.0, 1.0)));
}

#[test]
fn weights_make_up_for_each_other_where_inputs_move_together() {
    // Beside the 127, which meets only zeros, each of the other weights would round to 0.
    let mut weights = [[0.0, 0.4]; 9];
    weights[4][0] = 127.0;
    let mut net = Net::new();
    let (x, w) = (net.input("x", &[1, 6, 6, 2]), net.constant(&[1, 3, 3, 2], weights.as_flattened()));
    let window = Window { padding: Padding::Same, ..Window::unit(2) };
    let y = net.node("conv", Op::Conv { window, groups: 1, input_zero_point: 0 }, &[x, w]);
    let flat = |rng: &mut SmallRng| Tensor::new([1, 6, 6, 2], [0f32, rng.random_range(-1.0..1.0)].repeat(36));
    assert_gain(&net.finish(&[y]), 8.0, flat);
}

#[test]
fn a_bias_makes_up_for_the_rounding_before_it() {
    // The second element is always 0.4 of a step, which the input's grid loses.
    let mut net = Net::new();
    let (x, w) = (net.input("x", &[1, 2]), net.constant(&[1, 2], &[0.125, 127.0 * 0.125]));
    let y = net.node("dense", DENSE, &[x, w]);
    let sample = |rng: &mut SmallRng| Tensor::new([1, 2], vec![if rng.random() { 255f32 } else { 0.0 }, 0.4]);
    assert_gain(&net.finish(&[y]), 20.0, sample);
}

/// `first` makes one channel 30 times as large as the others, and `second` undoes that. `between` gets to join them.
fn uneven_pair(channels_between: usize, between: impl FnOnce(&mut Net, Value) -> Value) -> Graph {
    let mut net = Net::new();
    let x = net.input("x", &[1, 4, 8]);
    let size = |channel| if channel == 0 { 30.0 } else { 1.0 };
    let w1 = uneven(&mut net, [8, 8], |output, _| size(output));
    let w2 = uneven(&mut net, [8, channels_between], |_, input| 1.0 / size(input));
    let y = net.node("first", DENSE, &[x, w1]);
    let y = between(&mut net, y);
    let y = net.node("second", DENSE, &[y, w2]);
    net.finish(&[y])
}

fn rows(rng: &mut SmallRng) -> Tensor {
    noise(rng, &[1, 4, 8], (-1.0, 1.0))
}

#[test]
fn factors_pass_through_silu_and_hard_swish_by_a_gate() {
    for (activation, squash) in [(UnaryOp::Silu, "logistic"), (UnaryOp::HardSwish, "clamp")] {
        let float = uneven_pair(8, |net, y| net.node("activation", Op::Unary(activation), &[y]));
        let graph = assert_gain(&float, 9.0, rows);
        assert_eq!(ops(&graph), ["quantize", "dense", "conv", squash, "mul", "dense", "dequantize"]);

        let options = Options { form: planish_quant::Form::Qdq, ..Options::default() };
        let samples = samples(&float, &[(-1.0, 1.0)]);
        let for_onnx = quantize_with(&float, &samples, &options).unwrap().graph;
        assert_eq!(dtypes(&for_onnx, "activation"), [DType::F32]);
        assert!(nearness(&float, &for_onnx, &samples) > 30.0);
    }
}

#[test]
fn factors_follow_a_channel_through_pads_concats_and_slices() {
    let float = uneven_pair(14, |net, y| {
        let slopes = net.noise(&[8], 0.5);
        let y = net.node("prelu", Op::Binary(BinaryOp::Prelu), &[y, slopes]);
        let padded = net.node("pad", Op::Pad { pads: vec![(0, 0), (0, 0), (0, 2)], value: 0.0.into() }, &[y]);
        let half = net.node("slice", Op::Slice { spans: planish_ir::Span::run(4, 4).along(2, 3) }, &[y]);
        net.node("concat", Op::Concat { axis: 2 }, &[padded, half])
    });
    assert_gain(&float, 12.0, rows);
}

#[test]
fn the_logits_of_a_sure_classifier_keep_only_the_range_in_which_it_doubts() {
    let mut net = Net::new();
    let (x, w) = (net.input("x", &[1, 1]), net.constant(&[2, 1], &[40.0, -40.0]));
    let logits = net.node("logits", DENSE, &[x, w]);
    let y = net.node("softmax", Op::Softmax { beta: 1.0.into() }, &[logits]);
    let float = net.finish(&[y]);
    let samples = samples(&float, &[(-1.0, 1.0)]);
    let graph = quantize(&float, &samples).graph;
    assert_eq!(grid(&graph, "dense").0, 14.0 / 255.0);
    assert_near(&float, &graph, &samples, &[0.08]);
}

#[test]
fn a_depthwise_filter_gets_a_scale_at_which_its_taps_still_cancel() {
    // On a flat image only the small sum of the taps counts. At the plain scale it is 1.5 steps.
    let mut net = Net::new();
    let (x, w) = (net.input("x", &[1, 3, 1]), net.constant(&[1, 3, 1], &[-62.75, 127.0, -62.75]));
    let y = net.node("edges", Op::Conv { window: Window::unit(1), groups: 1, input_zero_point: 0 }, &[x, w]);
    assert_gain(&net.finish(&[y]), 4.0, |rng| Tensor::new([1, 3, 1], vec![rng.random_range(-1f32..1.0); 3]));
}

#[test]
fn a_range_from_few_values_gets_room_for_larger_ones() {
    let mut net = Net::new();
    let (x, w) = (net.input("x", &[1, 1]), net.constant(&[1, 1], &[1.0]));
    let y = net.node("dense", DENSE, &[x, w]);
    let float = net.finish(&[y]);
    let samples: Samples = (0..10).map(|power| vec![Tensor::new([1, 1], vec![1.5f32.powi(power)])]).collect();
    let reach = 255.0 * grid(&quantize(&float, &samples).graph, "dense").0 / 1.5f32.powi(9);
    assert!((1.2..1.8).contains(&reach), "{reach}");
}

#[test]
fn a_leaky_relu_does_not_round_positive_values_again() {
    let mut net = Net::new();
    let x = net.input("x", &[64, 1]);
    let y = net.node("leaky", Op::Unary(UnaryOp::LeakyRelu { alpha: 0.1.into() }), &[x]);
    let float = net.finish(&[y]);
    let graph = quantize(&float, &samples(&float, &[(-2.0, 1.0)])).graph;
    assert_eq!(grid(&graph, "quantize").0, 2.0 * grid(&graph, "leaky_relu").0);
}
