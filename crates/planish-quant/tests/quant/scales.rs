//! Same-scale groups, pinned scales, masks, and the borders between int8 and float.

use planish_ir::{BinaryOp, Elem, Padding, Quant, UnaryOp, Window};
use planish_quant::Warning;

use super::*;

#[test]
fn a_concat_of_unlike_sizes_warns_and_requantizes_the_fixed_side() {
    let mut net = Net::new();
    let (boxes, logits) = (net.input("boxes", &[1, 4]), net.input("logits", &[1, 2]));
    let scores = net.node("scores", Op::Unary(UnaryOp::Logistic), &[logits]);
    let y = net.node("detections", Op::Concat { axis: 1 }, &[boxes, scores]);
    let float = net.finish(&[y, scores]);
    let samples = samples(&float, &[(0.0, 640.0), (-4.0, 4.0)]);
    let Quantized { graph, warnings, .. } = quantize(&float, &samples);
    assert!(matches!(&warnings[..], [Warning::CoarseInput { node, input: 1, steps: 0, .. }] if node == "detections"));
    assert_eq!(grid(&graph, "logistic"), (1.0 / 256.0, -128));
    assert_near(&float, &graph, &samples, &[1.3, 0.01]);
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

/// `softmax(scores)` over the keys where `keep` is 1, with `constant` brought in by one of the usual forms.
fn masked_softmax(form: &str, constant: f32) -> Graph {
    let mut net = Net::new();
    let (scores, keep) = (net.input("scores", &[1, 4]), net.input("keep", &[1, 4]));
    let [zero, one, low] = [0.0, 1.0, constant].map(|value| net.constant(&[], &[value]));
    let mut is_kept = || net.node("is_kept", Op::Cast { dtype: DType::Bool }, &[keep]);
    let (op, inputs) = match form {
        "select" => (Op::Select, vec![is_kept(), scores, low]),
        "added select" => {
            let choices = [is_kept(), zero, low];
            (Op::Binary(BinaryOp::Add), vec![scores, net.node("mask", Op::Select, &choices)])
        }
        "gate" => {
            let gate = net.node("gate", Op::Binary(BinaryOp::Sub), &[one, keep]);
            (Op::Binary(BinaryOp::Add), vec![scores, net.node("mask", Op::Binary(BinaryOp::Mul), &[gate, low])])
        }
        _ => (Op::Binary(BinaryOp::Add), vec![scores, net.constant(&[4], &[0.0, 0.0, 0.0, constant])]),
    };
    let masked = net.node("masked", op, &inputs);
    let y = net.node("softmax", Op::Softmax { beta: 1.0.into() }, &[masked]);
    net.finish(&[y])
}

#[test]
fn a_mask_constant_stays_out_of_every_range() {
    for form in ["constant", "gate", "select", "added select"] {
        // A gate of 0 times infinity is NaN in the float model too.
        for constant in
            [-1e4, -1e9, f32::MIN, f32::NEG_INFINITY].into_iter().filter(|c| c.is_finite() || form != "gate")
        {
            let float = masked_softmax(form, constant);
            let mut samples = samples(&float, &[(-3.0, 3.0), (0.0, 1.0)]);
            samples.iter_mut().for_each(|sample| sample[1] = Tensor::new([1, 4], vec![1f32, 1.0, 1.0, 0.0]));
            for (precision, tolerance) in [(Precision::Int8, 0.03), (Precision::Int16x8, 0.001)] {
                let graph = quantize_by(&float, &samples, Recipe::uniform(precision));
                assert_near(&float, &graph, &samples, &[tolerance]);
                let results = run(&graph, Rounding::Fast, &samples, 0);
                assert!(results.chunks(4).all(|row| row[3] == 0.0), "{form}, {constant}, {precision:?}");
            }
        }
    }
}

#[test]
fn a_division_stays_in_float_and_says_so() {
    let mut net = Net::new();
    let (x, offset) = (net.input("x", &[8]), net.constant(&[], &[2.0]));
    let divisor = net.node("shift", Op::Binary(BinaryOp::Add), &[x, offset]);
    let y = net.node("ratio", Op::Binary(BinaryOp::Div), &[x, divisor]);
    let y = net.node("squash", Op::Unary(UnaryOp::Tanh), &[y]);
    let float = net.finish(&[y, x]);
    let samples = samples(&float, &[(-1.0, 1.0)]);
    let Quantized { graph, warnings, .. } = quantize(&float, &samples);
    assert_eq!(ops(&graph), ["quantize", "add", "dequantize", "div", "quantize", "tanh", "dequantize"]);
    assert!(matches!(&warnings[..], [Warning::KeptFloat { node, .. }] if node == "ratio"));
    assert_near(&float, &graph, &samples, &[0.02, 0.0]);
}
