//! Int8 for planish's own code, and weights for `vpmaddubsw`.

use planish_ir::{BinaryOp, Padding, UnaryOp, Window};
use planish_quant::{Costs, Form};

use super::effort::{nearness, uneven};
use super::*;

/// Integers halve the time of a layer, unless it is depthwise.
struct Halving;

impl Costs for Halving {
    fn node(&self, graph: &Graph, node: &Node, precision: Precision) -> f64 {
        let is_depthwise = matches!(node.op, Op::Conv { groups: 2.., .. });
        graph.macs(node) as f64 * if precision == Precision::Int8 && !is_depthwise { 0.5 } else { 1.0 }
    }

    fn conversion(&self, _: usize) -> f64 {
        0.0
    }
}

fn own_code(effort: Effort) -> Options<'static> {
    Options { form: Form::Products(&Halving), effort, ..Options::default() }
}

fn products(graph: &Graph) -> Vec<&str> {
    graph.nodes().iter().filter(|node| graph.integer_product(node).is_some()).map(|node| &*node.name).collect()
}

fn conv(groups: usize) -> Op {
    Op::Conv { window: Window { padding: Padding::Same, ..Window::unit(2) }, groups, input_zero_point: 0 }
}

/// Calibration samples and test samples.
fn two_sets(dims: &[usize]) -> [Samples; 2] {
    let mut rng = SmallRng::seed_from_u64(3);
    [(); 2].map(|()| (0..32).map(|_| vec![noise(&mut rng, dims, (-1.0, 1.0))]).collect())
}

/// An inverted residual block, whose channels differ a hundredfold in size.
fn block() -> Graph {
    let mut net = Net::new();
    let (x, size) = (net.input("x", &[1, 5, 5, 8]), |channel: usize| [30.0, 1.0, 0.3, 1.0][channel % 4]);
    let mut pointwise = |size: &dyn Fn(usize, usize) -> f32| {
        let weights = uneven(&mut net, [8, 8], size);
        net.0.add_constant(net.0.constant(weights).unwrap().reshaped([8, 1, 1, 8]).unwrap())
    };
    let (widen, narrow) = (pointwise(&|output, _| size(output)), pointwise(&|_, input| 1.0 / size(input)));
    let taps = net.noise(&[8, 3, 3, 1], 0.5);
    let y = net.node("expand", conv(1), &[x, widen]);
    let y = net.node("silu", Op::Unary(UnaryOp::Silu), &[y]);
    let y = net.node("depthwise", conv(8), &[y, taps]);
    let y = net.node("project", conv(1), &[y, narrow]);
    let y = net.node("residual", Op::Binary(BinaryOp::Add), &[y, x]);
    net.finish(&[y])
}

#[test]
fn only_the_operands_of_layers_that_gain_time_are_rounded() {
    let (float, [calibration, test]) = (block(), two_sets(&[1, 5, 5, 8]));
    for (effort, least_gain) in [(Effort::Fast, 8.0), (Effort::Full, 4.0)] {
        let own = quantize_with(&float, &calibration, &own_code(effort)).unwrap();
        assert_eq!((products(&own.graph), own.warnings), (vec!["expand", "project"], vec![]));
        let is_rounded = |node: &&Node| own.graph.ty(node.result()).is_quantized();
        assert!(own.graph.nodes().iter().filter(is_rounded).map(|node| &node.op).eq(&[Op::Quantize, Op::Quantize]));

        let tflite = quantize_with(&float, &calibration, &Options { effort, ..Options::default() }).unwrap();
        let [before, after] = [&tflite.graph, &own.graph].map(|graph| nearness(&float, graph, &test));
        assert!(after >= before + least_gain, "{effort:?}: {before} dB became {after} dB");
    }
}

/// Channel 0 is never negative and channel 1 never positive, so zero points of their own would double their steps.
#[test]
fn channels_get_their_own_zero_points_unless_the_layer_pads() {
    for (taps, has_offsets) in [(1, true), (3, false)] {
        let mut net = Net::new();
        let x = net.input("x", &[1, 4, 4, 2]);
        let (sides, weights) = (net.constant(&[2], &[1.0, -1.0]), net.noise(&[4, taps, taps, 2], 1.0));
        let y = net.node("apart", Op::Binary(BinaryOp::Add), &[x, sides]);
        let y = net.node("conv", conv(1), &[y, weights]);
        let (float, [calibration, test]) = (net.finish(&[y]), two_sets(&[1, 4, 4, 2]));
        let graph = quantize_with(&float, &calibration, &own_code(Effort::Full)).unwrap().graph;
        assert_eq!(nodes(&graph, "add").len(), 1 + usize::from(has_offsets));
        assert!(nearness(&float, &graph, &test) > 40.0);
    }
}

#[test]
fn a_small_layer_that_makes_most_of_the_noise_stays_in_float() {
    let mut net = Net::new();
    let x = net.input("x", &[4, 32]);
    let wide = net.dense("wide", x, 32);
    // Two nearly equal features, of which only the difference counts.
    let mut rng = SmallRng::seed_from_u64(0);
    let row: Vec<f32> = noise(&mut rng, &[32], (-1.0, 1.0)).values().to_vec();
    let twins: Vec<f32> =
        row.iter().copied().chain(row.iter().map(|weight| weight + rng.random_range(-0.03..0.03))).collect();
    let (twins, difference) = (net.constant(&[2, 32], &twins), net.constant(&[1, 2], &[1.0, -1.0]));
    let y = net.node("twins", DENSE, &[wide, twins]);
    let y = net.node("difference", DENSE, &[y, difference]);
    let (float, [calibration, test]) = (net.finish(&[y]), two_sets(&[4, 32]));
    let graph = quantize_with(&float, &calibration, &own_code(Effort::Full)).unwrap().graph;
    assert_eq!(products(&graph), ["wide"]);
    assert!(nearness(&float, &graph, &test) > 35.0);
}

#[test]
fn tables_and_shared_weights_are_stored_once_in_8_bits() {
    let mut net = Net::new();
    let ids = net.0.input("ids", Type::new(DType::I32, [6])).unwrap();
    let (table, shared) = (net.noise(&[64, 32], 1.0), net.noise(&[32, 32], 0.3));
    let y = net.node("lookup", Op::Gather { axis: 0, batch_dims: 0 }, &[table, ids]);
    let y = net.node("first", DENSE, &[y, shared]);
    let y = net.node("second", DENSE, &[y, shared]);
    let float = net.finish(&[y]);
    let samples: Samples = (0..16)
        .map(|first| vec![Tensor::vector((0..6).map(|at| (first * 4 + at) % 64).collect::<Vec<i32>>())])
        .collect();
    let graph = quantize_with(&float, &samples, &own_code(Effort::Full)).unwrap().graph;
    assert_eq!(products(&graph), ["first", "second"]);
    assert!(graph.weight_bytes() < float.weight_bytes() / 3, "{}", graph.weight_bytes());
    assert!(nearness(&float, &graph, &samples) > 33.0);
}

#[test]
fn light_pairs_cannot_saturate_and_cost_little() {
    let mut net = Net::new();
    let x = net.input("x", &[8, 64]);
    let y = net.dense("dense", x, 16);
    let (float, [calibration, test]) = (net.finish(&[y]), two_sets(&[8, 64]));
    let is_light = |graph: &Graph| {
        let stored =
            graph.values().filter_map(|value| graph.constant(value)).find(|tensor| tensor.dtype() == DType::I8);
        stored.unwrap().values::<i8>().chunks(8).all(|octet| {
            let w = |at: usize| i32::from(octet[at]);
            let quads_fit =
                [0, 2].iter().all(|at| [0, 1, 4, 5].map(|step| w(at + step).abs()).iter().sum::<i32>() <= 255);
            quads_fit && [0, 2, 4, 6].iter().all(|&at| (w(at) + w(at + 1)).abs() <= 128)
        })
    };
    for options in [own_code(Effort::Fast), own_code(Effort::Full), Options::default()] {
        let light = Options { wants_light_pairs: Some(&|_, _| true), ..options.clone() };
        let [free, light] =
            [options, light].map(|options| quantize_with(&float, &calibration, &options).unwrap().graph);
        assert_eq!([&free, &light].map(is_light), [false, true]);
        assert!(nearness(&float, &light, &test) > nearness(&float, &free, &test) - 5.0);
    }
}
