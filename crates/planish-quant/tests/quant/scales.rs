//! Same-scale groups, pinned scales, and the borders between int8 and float.

use planish_ir::{Elem, Padding, Quant, UnaryOp, Window};

use super::*;

#[test]
fn a_concat_requantizes_the_fixed_side() {
    let mut net = Net::new();
    let (boxes, logits) = (net.input("boxes", &[1, 4]), net.input("logits", &[1, 2]));
    let scores = net.node("scores", Op::Unary(UnaryOp::Logistic), &[logits]);
    let y = net.node("detections", Op::Concat { axis: 1 }, &[boxes, scores]);
    let float = net.finish(&[y, scores]);
    // Enough of them that ranges get little room for unseen values, which would blur what requantizing costs.
    let mut rng = SmallRng::seed_from_u64(1);
    let samples: Samples =
        (0..512).map(|_| vec![noise(&mut rng, &[1, 4], (0.0, 2.0)), noise(&mut rng, &[1, 2], (-4.0, 4.0))]).collect();
    let graph = quantize(&float, &samples).graph;
    assert!(grid(&graph, "concat").0 > 1.9 / 255.0);
    assert_eq!(grid(&graph, "logistic"), (1.0 / 256.0, -128));
    assert_near(&float, &graph, &samples, &[0.015, 0.01]);
}

#[test]
fn trained_scales_stay_and_only_the_narrower_side_of_a_concat_is_requantized() {
    let (wide, narrow) = ((6.0 / 127.5, 0), (1.0 / 255.0, -128));
    let mut net = Net::new();
    let sides = [("a", wide), ("b", narrow)].map(|(name, (scale, zero_point))| {
        let (x, elem) =
            (net.input(name, &[1, 4]), Elem::quantized(DType::I8, Quant::per_tensor(scale, zero_point).unwrap()));
        let stored = net.0.push_as(Op::Quantize, &[x], elem).unwrap();
        net.node(name, Op::Dequantize, &[stored])
    });
    let y = net.node("concat", Op::Concat { axis: 1 }, &sides);
    let float = net.finish(&[y]);
    let samples = samples(&float, &[(-3.0, 3.0), (0.0, 1.0)]);
    let graph = quantize(&float, &samples).graph;
    let grids: Vec<_> =
        nodes(&graph, "quantize").iter().map(|node| graph.ty(node.result()).uniform_quant().unwrap()).collect();
    assert_eq!(grids, [wide, narrow, wide]);
    assert_eq!(ops(&graph)[3..], ["concat", "dequantize"]);
    assert_near(&float, &graph, &samples, &[0.024]);
}

#[test]
fn groups_do_not_depend_on_the_order_of_nodes() {
    let grids = [[0, 1], [1, 0]].map(|order| {
        let mut net = Net::new();
        let inputs = ["a", "b", "c"].map(|name| net.input(name, &[4]));
        let outputs = order.map(|first: usize| net.node("join", Op::Concat { axis: 0 }, &inputs[first..first + 2]));
        let float = net.finish(&outputs);
        let samples = samples(&float, &[(-9.0, 0.0), (-1.0, 1.0), (0.0, 5.0)]);
        let graph = try_quantize(&float, &samples, Io::Quantized).unwrap().graph;
        assert_eq!(ops(&graph), ["concat", "concat"]);
        grid(&graph, "concat")
    });
    assert_eq!(grids[0], grids[1]);
    assert!((grids[0].0 * 255.0 - 14.0).abs() < 0.5);
}

#[test]
fn padding_neither_wins_a_max_pool_nor_widens_its_range() {
    for explicit in [false, true] {
        let mut net = Net::new();
        let (mut x, mut window) = (net.input("x", &[1, 3, 3, 2]), Window::unit(2));
        if explicit {
            let pads = vec![(0, 0), (1, 1), (1, 1), (0, 0)];
            x = net.node("pad", Op::Pad { pads, value: f32::NEG_INFINITY.into() }, &[x]);
        } else {
            window.padding = Padding::Same;
        }
        let y = net.node("pool", Op::MaxPool { kernel: vec![3, 3], window }, &[x]);
        let float = net.finish(&[y]);
        let samples = samples(&float, &[(-3.0, -1.0)]);
        assert_near(&float, &quantize(&float, &samples).graph, &samples, &[3.0 / 255.0]);
    }
}
