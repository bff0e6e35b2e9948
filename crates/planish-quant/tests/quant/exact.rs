//! What must not be rounded. Each model has layers, which stay int8, around arithmetic that int8 would ruin.

use planish_ir::BinaryOp::{Add, Div, Max, Mul, Sub};
use planish_ir::{CompareOp, ReduceOp, Span, UnaryOp};
use planish_quant::Warning;

use super::effort::nearness;
use super::*;

fn softmax() -> Op {
    Op::Softmax { beta: 1.0.into() }
}

fn reduce(op: ReduceOp, axis: usize) -> Op {
    Op::Reduce { op, axes: vec![axis], keep_dims: true }
}

/// Checks at both efforts that the first output keeps so many decibels on `tests`, and that these layers are int8.
#[track_caller]
fn assert_keeps(float: &Graph, calibration: &Samples, tests: &Samples, least: f32, int8_layers: &[&str]) {
    for effort in [Effort::Fast, Effort::Full] {
        let graph = quantize_with(float, calibration, &Options { effort, ..Options::default() }).unwrap().graph;
        let found = nearness(float, &graph, tests);
        assert!(found >= least, "{found} dB at {effort:?}");
        for layer in int8_layers {
            assert!(dtypes(&graph, layer).contains(&DType::I8), "{layer} is not int8 at {effort:?}");
        }
    }
}

fn with_input(samples: &Samples, position: usize, tensor: &Tensor) -> Samples {
    let mut samples = samples.clone();
    samples.iter_mut().for_each(|sample| sample[position] = tensor.clone());
    samples
}

#[test]
fn a_logarithm_keeps_its_guard_and_its_small_probabilities() {
    let mut net = Net::new();
    let x = net.input("x", &[1, 16]);
    let logits = net.dense("layer", x, 10);
    let shares = net.node("shares", softmax(), &[logits]);
    let guarded = net.with_number("guard", Add, shares, 1e-7);
    let y = net.node("log", Op::Unary(UnaryOp::Log), &[guarded]);
    let float = net.finish(&[y]);
    let samples = samples(&float, &[(-5.0, 5.0)]);
    assert_keeps(&float, &samples, &samples, 30.0, &["layer"]);
    let warnings = quantize(&float, &samples).warnings;
    assert!(matches!(&warnings[..], [Warning::KeptFloat { node, others: 2, .. }] if node == "shares"), "{warnings:?}");
}

#[test]
fn a_division_keeps_its_guard_however_it_is_written() {
    for guard in [Op::Binary(Add), Op::Binary(Max), Op::clamp(1e-6, f32::INFINITY)] {
        let mut net = Net::new();
        let x = net.input("x", &[8, 16]);
        let y = net.dense("layer", x, 2);
        let y = net.node("relu", Op::clamp(0.0, f32::INFINITY), &[y]);
        let operands = [net.node("total", reduce(ReduceOp::Sum, 1), &[y]), net.constant(&[], &[1e-6])];
        let divisor = net.node("guard", guard.clone(), &operands[..*guard.info().inputs.start()]);
        let y = net.node("ratio", Op::Binary(Div), &[y, divisor]);
        let float = net.finish(&[y]);
        let samples = samples(&float, &[(-1.0, 1.0)]);
        assert_keeps(&float, &samples, &samples, 12.0, &["layer"]);
    }
}

#[test]
fn a_spectrum_stays_in_float_from_the_sound_to_the_first_layer() {
    let mut net = Net::new();
    let x = net.input("x", &[4, 1, 14]);
    let windowed = net.with_number("window", Mul, x, 0.7);
    let spectrum = net.node("spectrum", Op::Dft { length: 14, inverse: false, onesided: true }, &[windowed]);
    let squares = net.node("squares", Op::Binary(Mul), &[spectrum, spectrum]);
    let powers = net.node("powers", reduce(ReduceOp::Sum, 1), &[squares]);
    let y = net.dense("layer", powers, 4);
    let float = net.finish(&[y]);
    let graph = quantize(&float, &samples(&float, &[(-1.0, 1.0)])).graph;
    for node in ["window", "spectrum", "squares", "powers"] {
        let mut own = graph.nodes().iter().filter(|own| &*own.name == node && own.op != Op::Quantize).peekable();
        assert!(own.peek().is_some() && own.all(|own| graph.ty(own.result()).dtype == DType::F32), "{node}");
    }
    assert!(dtypes(&graph, "layer").contains(&DType::I8));
}

#[test]
fn the_filters_of_a_spectrum_do_not_round_it_as_they_run() {
    let mut net = Net::new();
    let x = net.input("x", &[4, 1, 254]);
    let spectrum = net.node("spectrum", Op::Dft { length: 254, inverse: false, onesided: true }, &[x]);
    let bands = net.dense("filters", spectrum, 128);
    let y = net.dense("layer", bands, 128);
    let float = net.finish(&[y]);
    let options =
        Options { recipe: planish_quant::Recipe::uniform(planish_quant::Precision::Dynamic), ..Options::default() };
    let graph = quantize_with(&float, &samples(&float, &[(-1.0, 1.0)]), &options).unwrap().graph;
    let rounding = graph.nodes().iter().filter(|node| matches!(node.op, Op::DynamicFakeQuantize { .. }));
    assert_eq!(rounding.map(|node| &*node.name).collect::<Vec<_>>(), ["layer"]);
}

#[test]
fn the_filters_before_a_logarithm_stay_in_float() {
    let mut net = Net::new();
    let x = net.input("x", &[4, 8]);
    let power = net.node("power", Op::Unary(UnaryOp::Exp), &[x]);
    let filters: Vec<_> = (0..64).map(|at| f32::from(at % 9 == 0)).collect();
    let filters = net.constant(&[8, 8], &filters);
    let bands = net.node("filters", DENSE, &[power, filters]);
    let floored = net.node("guard", Op::clamp(1e-10, f32::INFINITY), &[bands]);
    let y = net.node("log", Op::Unary(UnaryOp::Log), &[floored]);
    let y = net.dense("layer", y, 4);
    let float = net.finish(&[y]);
    let samples = samples(&float, &[(-10.0, 10.0)]);
    assert_keeps(&float, &samples, &samples, 30.0, &["layer"]);
}

#[test]
fn a_norm_in_pieces_keeps_its_variance_and_its_factor() {
    let mut net = Net::new();
    let x = net.input("x", &[32, 8]);
    let weights = super::effort::uneven(&mut net, [8, 8], |output, _| 0.7f32.powi(output as i32));
    let y = net.node("first", DENSE, &[x, weights]);
    let squares = net.node("squares", Op::Binary(Mul), &[y, y]);
    let variance = net.node("variance", reduce(ReduceOp::Mean, 0), &[squares]);
    let guarded = net.with_number("guard", Add, variance, 1e-5);
    let factor = net.node("factor", Op::Unary(UnaryOp::Rsqrt), &[guarded]);
    let factor = net.node("flat", Op::Reshape { shape: [8].into() }, &[factor]);
    let y = net.node("normal", Op::Binary(Mul), &[y, factor]);
    let y = net.dense("second", y, 4);
    let float = net.finish(&[y]);
    let samples = samples(&float, &[(-1.0, 1.0)]);
    assert_keeps(&float, &samples, &samples, 22.0, &["first", "second"]);
    assert_eq!(dtypes(&quantize(&float, &samples).graph, "flat"), [DType::F32]);
}

/// `softmax(layer(x))` over the keys that the second input keeps, with `low` brought in by one of the usual forms.
fn masked_softmax(form: &str, low: f32) -> Graph {
    let mut net = Net::new();
    let (x, keep) = (net.input("x", &[1, 8]), net.input("keep", &[4]));
    let scores = net.dense("layer", x, 4);
    let [zero, one, low] = [0.0, 1.0, low].map(|value| net.constant(&[], &[value]));
    let mut is_kept = || net.node("is_kept", Op::Cast { dtype: DType::Bool }, &[keep]);
    let mask = match form {
        "select" => is_kept(),
        "added select" => {
            let choices = [is_kept(), zero, low];
            net.node("mask", Op::Select, &choices)
        }
        "gate" => {
            let gate = net.node("gate", Op::Binary(Sub), &[one, keep]);
            net.node("mask", Op::Binary(Mul), &[gate, low])
        }
        _ => keep,
    };
    let mask = net.node("by_key", Op::Reshape { shape: [1, 4].into() }, &[mask]);
    let masked = match form {
        "select" => net.node("masked", Op::Select, &[mask, scores, low]),
        _ => net.node("masked", Op::Binary(Add), &[scores, mask]),
    };
    let y = net.node("softmax", softmax(), &[masked]);
    net.finish(&[y])
}

#[test]
fn a_mask_holds_in_every_form_whether_or_not_the_samples_use_it() {
    for form in ["gate", "select", "added select", "input"] {
        // A gate of 0 times infinity is NaN in the float model too.
        let lows = [-100.0, -1e4, -1e9, f32::MIN, f32::NEG_INFINITY].into_iter();
        for low in lows.filter(|low| low.is_finite() || form != "gate") {
            let float = masked_softmax(form, low);
            let (kept, dropped) = if form == "input" { (0.0, low) } else { (1.0, 0.0) };
            let drawn = samples(&float, &[(-3.0, 3.0), (0.0, 1.0)]);
            let [full, padded] =
                [kept, dropped].map(|last| with_input(&drawn, 1, &Tensor::vector(vec![kept, kept, kept, last])));
            for (calibration, precision) in
                [(&full, Precision::Int8), (&padded, Precision::Int8), (&padded, Precision::Int16x8)]
            {
                let graph = quantize_by(&float, calibration, Recipe::uniform(precision));
                assert_near(&float, &graph, &padded, &[0.03]);
                let results = run(&graph, Rounding::Fast, &padded, 0);
                assert!(results.chunks(4).all(|row| row[3] < 1e-30), "{form}, {low}, {precision:?}");
                assert_ne!(dtypes(&graph, "layer"), [DType::F32]);
            }
        }
    }
    assert_eq!(planish_quant::mask_inputs(&masked_softmax("input", 0.0)), [false, true]);
}

#[test]
fn a_mask_may_be_attention_s_own_input() {
    let mut net = Net::new();
    let (x, keep) = (net.input("x", &[1, 4, 8]), net.input("keep", &[1, 4]));
    let [queries, keys, values] = ["q", "k", "v"].map(|name| net.dense(name, x, 8));
    let [zero, low] = [0.0, f32::NEG_INFINITY].map(|value| net.constant(&[], &[value]));
    let is_kept = net.node("is_kept", Op::Cast { dtype: DType::Bool }, &[keep]);
    let mask = net.node("mask", Op::Select, &[is_kept, zero, low]);
    let y = net.node("attention", Op::Attention { scale: 0.35.into() }, &[queries, keys, values, mask]);
    let float = net.finish(&[y]);
    let samples = with_input(&samples(&float, &[(-1.0, 1.0); 2]), 1, &Tensor::new([1, 4], vec![1f32, 1.0, 0.0, 0.0]));
    assert_keeps(&float, &samples, &samples, 30.0, &["q", "k", "v"]);
}

#[test]
fn masked_logits_may_leave_the_model() {
    let mut net = Net::new();
    let x = net.input("x", &[1, 8]);
    let operands = [net.dense("layer", x, 3), net.constant(&[3], &[0.0, f32::NEG_INFINITY, 0.0])];
    let y = net.node("masked", Op::Binary(Add), &operands);
    let float = net.finish(&[y]);
    let samples = samples(&float, &[(-1.0, 1.0)]);
    let graph = quantize(&float, &samples).graph;
    let [wanted, got] = [&float, &graph].map(|graph| run(graph, Rounding::Fast, &samples, 0));
    assert!(wanted.iter().zip(got).all(|(&want, got)| want == got || (want - got).abs() < 0.02));
}

#[test]
fn index_arithmetic_in_floats_is_exact() {
    let mut net = Net::new();
    let (index, x) = (net.0.input("index", Type::new(DType::I32, [8])).unwrap(), net.input("x", &[8]));
    let place = net.node("place", Op::Cast { dtype: DType::F32 }, &[index]);
    let quotient = net.with_number("quotient", Mul, place, 1.0 / 64.0);
    let row = net.node("row", Op::Unary(UnaryOp::Floor), &[quotient]);
    let start = net.with_number("start", Mul, row, 64.0);
    let column = net.node("column", Op::Binary(Sub), &[place, start]);
    let offset = net.dense("layer", x, 8);
    let refined = net.node("refined", Op::Binary(Add), &[place, offset]);
    let float = net.finish(&[column, refined]);
    let indexes = Tensor::vector(vec![0, 63, 64, 1000, 2047, 3333, 4031, 4095]);
    let samples = with_input(&samples(&float, &[(-1.0, 1.0); 2]), 0, &indexes);
    assert_near(&float, &quantize(&float, &samples).graph, &samples, &[0.0, 0.03]);
}

#[test]
fn what_is_compared_is_not_rounded_for_it() {
    let mut net = Net::new();
    let x = net.input("x", &[64]);
    let shifted = net.with_number("shifted", Add, x, 0.3);
    let threshold = net.constant(&[], &[0.5]);
    let is_low = net.node("less", Op::Compare(CompareOp::Less), &[shifted, threshold]);
    let flags = net.node("flags", Op::Cast { dtype: DType::F32 }, &[is_low]);
    let y = net.dense("layer", x, 4);
    let float = net.finish(&[flags, y]);
    let samples = samples(&float, &[(-1.0, 1.0)]);
    assert_near(&float, &quantize(&float, &samples).graph, &samples, &[0.0, 0.03]);
}

/// Each feature is `mean + size * u`, for a uniform `u`.
fn features(graph: &Graph, means: [f32; 4], sizes: [f32; 4]) -> Samples {
    let scaled = |sample: Vec<Tensor>| {
        let values = (0..4).map(|at| means[at] + sizes[at] * sample[0].values::<f32>()[at]);
        vec![Tensor::new([1, 4], values.collect())]
    };
    samples(graph, &[(-1.0, 1.0)]).into_iter().map(scaled).collect()
}

#[test]
fn unlike_features_stay_exact_until_the_model_has_made_them_alike() {
    let (means, sizes) = ([3.9, 1425.0, -119.6, 0.01], [1.9, 1132.0, 2.0, 0.004]);
    for form in ["scaler", "folded"] {
        let mut net = Net::new();
        let x = net.input("x", &[1, 4]);
        let y = if form == "scaler" {
            let (mean, factor) = (net.constant(&[4], &means), net.constant(&[4], &sizes.map(f32::recip)));
            let centered = net.node("centered", Op::Binary(Sub), &[x, mean]);
            let scaled = net.node("scaled", Op::Binary(Mul), &[centered, factor]);
            net.dense("first", scaled, 8)
        } else {
            let weights: Vec<_> = (0..16).map(|at| f32::from(at % 5 == 0) / sizes[at % 4]).collect();
            let bias: Vec<_> = (0..4).map(|at| -means[at] / sizes[at]).collect();
            let operands = [x, net.constant(&[4, 4], &weights), net.constant(&[4], &bias)];
            net.node("first", DENSE, &operands)
        };
        let y = net.dense("second", y, 3);
        let float = net.finish(&[y]);
        let samples = features(&float, means, sizes);
        assert_keeps(&float, &samples, &samples, 30.0, &["second", "first"][..1 + usize::from(form == "scaler")]);
    }
}

#[test]
fn a_row_is_sliced_before_it_is_rounded() {
    let mut net = Net::new();
    let x = net.input("x", &[1, 4]);
    let small = net.node("small", Op::Slice { spans: vec![Span::ALL, Span::run(1, 3)] }, &[x]);
    let y = net.dense("layer", small, 3);
    let float = net.finish(&[y]);
    let samples = features(&float, [500.0, 0.0, 0.0, 0.0], [500.0, 1.0, 1.0, 1.0]);
    assert_keeps(&float, &samples, &samples, 35.0, &["layer"]);
}

#[test]
fn scores_become_floats_before_they_are_joined_to_coordinates() {
    let mut net = Net::new();
    let x = net.input("x", &[1, 8]);
    let weights = net.noise(&[4, 8], 200.0);
    let (boxes, logits) = (net.node("boxes", DENSE, &[x, weights]), net.dense("logits", x, 4));
    let scores = net.node("scores", Op::Unary(UnaryOp::Logistic), &[logits]);
    let joined = net.node("joined", Op::Concat { axis: 0 }, &[boxes, scores]);
    let y = net.node("flat", Op::Reshape { shape: [8].into() }, &[joined]);
    let float = net.finish(&[y]);
    let samples = samples(&float, &[(-1.0, 1.0)]);
    let graph = quantize(&float, &samples).graph;
    let [wanted, got] = [&float, &graph].map(|graph| run(graph, Rounding::Fast, &samples, 0));
    assert!(wanted.iter().zip(got).enumerate().all(|(at, (want, got))| at % 8 < 4 || (want - got).abs() < 0.02));
    assert_eq!([dtypes(&graph, "boxes")[0], dtypes(&graph, "scores")[0]], [DType::I8; 2]);
}

#[test]
fn a_score_can_pass_the_greatest_that_the_samples_gave() {
    for is_compared in [false, true] {
        let mut net = Net::new();
        let operands = [net.input("x", &[1, 64]), net.constant(&[1, 64], &[0.1; 64]), net.constant(&[1], &[-2.0])];
        let logit = net.node("logit", DENSE, &operands);
        let logit = net.node("flat", Op::Reshape { shape: [1].into() }, &[logit]);
        let mut outputs = vec![net.node("score", Op::Unary(UnaryOp::Logistic), &[logit])];
        if is_compared {
            let half = net.constant(&[], &[0.5]);
            outputs.push(net.node("is_low", Op::Compare(CompareOp::Less), &[outputs[0], half]));
        }
        let float = net.finish(&outputs);
        let graph = quantize(&float, &samples(&float, &[(-1.0, 1.0)])).graph;
        assert_near(&float, &graph, &vec![vec![Tensor::new([1, 64], vec![0.9f32; 64])]], &[0.01]);
    }
}

#[test]
fn a_constant_that_no_sample_selects_is_within_the_range() {
    let mut net = Net::new();
    let (is_valid, x) = (net.0.input("is_valid", Type::new(DType::Bool, [1])).unwrap(), net.input("x", &[1, 8]));
    let choices = [is_valid, net.dense("layer", x, 4), net.constant(&[], &[-5.0])];
    let y = net.node("filled", Op::Select, &choices);
    let float = net.finish(&[y]);
    let drawn = samples(&float, &[(-1.0, 1.0); 2]);
    let [valid, invalid] =
        [1, 0].map(|flag| with_input(&drawn, 0, &Tensor::from_bytes(DType::Bool, [1], vec![flag]).unwrap()));
    assert_near(&float, &quantize(&float, &valid).graph, &invalid, &[0.03]);
}

#[test]
fn the_steps_of_one_source_op_are_not_rounded() {
    let mut net = Net::new();
    let x = net.input("x", &[4, 8]);
    let y = net.dense("first", x, 8);
    let large = net.with_number("formula", Add, y, 40.0);
    let square = net.node("formula", Op::Binary(Mul), &[large, large]);
    let y = net.with_number("formula", Sub, square, 1600.0);
    let y = net.dense("second", y, 4);
    let float = net.finish(&[y]);
    let samples = samples(&float, &[(-1.0, 1.0)]);
    assert_keeps(&float, &samples, &samples, 35.0, &["first", "second"]);
}

#[test]
fn nan_that_the_model_selects_away_does_no_harm() {
    let mut net = Net::new();
    let x = net.input("x", &[4, 8]);
    let y = net.dense("first", x, 8);
    let y = net.node("tanh", Op::Unary(UnaryOp::Tanh), &[y]);
    let root = net.node("root", Op::Unary(UnaryOp::Sqrt), &[y]);
    let is_number = net.node("is_number", Op::Compare(CompareOp::Equal), &[root, root]);
    let zero = net.constant(&[], &[0.0]);
    let y = net.node("cleaned", Op::Select, &[is_number, root, zero]);
    let y = net.dense("second", y, 4);
    let float = net.finish(&[y]);
    let samples = samples(&float, &[(-1.0, 1.0)]);
    assert_keeps(&float, &samples, &samples, 25.0, &["first", "second"]);
}

#[test]
fn a_product_of_scores_can_reach_1() {
    let mut net = Net::new();
    let operands = [net.input("x", &[1, 64]), net.constant(&[1, 64], &[0.1; 64]), net.constant(&[1], &[-2.0])];
    let scores = ["object", "class"].map(|name| {
        let logit = net.node(name, DENSE, &operands);
        net.node(&format!("{name} score"), Op::Unary(UnaryOp::Logistic), &[logit])
    });
    let y = net.node("product", Op::Binary(Mul), &scores);
    let float = net.finish(&[y]);
    let graph = quantize(&float, &samples(&float, &[(-1.0, 1.0)])).graph;
    assert_near(&float, &graph, &vec![vec![Tensor::new([1, 64], vec![0.9f32; 64])]], &[0.015]);
}

#[test]
fn a_log_softmax_is_not_cut_off_at_minus_16() {
    let mut net = Net::new();
    let x = net.input("x", &[1, 16]);
    let logits = net.dense("layer", x, 10);
    let y = net.node("log_shares", Op::LogSoftmax, &[logits]);
    let float = net.finish(&[y]);
    let samples = samples(&float, &[(-15.0, 15.0)]);
    assert_keeps(&float, &samples, &samples, 30.0, &["layer"]);
}
