//! What stands before and after a network: crops, warps, lists, noise, and scikit-learn's steps. Also cuts.

use super::*;

fn floats(dims: &[usize], values: &[f32]) -> Tensor {
    Tensor::new(dims, values.to_vec())
}

fn float_list(name: &str, values: &[f32]) -> Attribute {
    Attribute { name: name.into(), floats: values.to_vec(), ..Default::default() }
}

fn graph(name: &str, model: Model) -> Attribute {
    Attribute { name: name.into(), g: Some(model.0.into()), ..Default::default() }
}

fn with_x(shape: &str) -> Model {
    Model::default().input("x", DType::F32, shape)
}

fn all_outputs(model: &Model, inputs: &[Tensor]) -> Vec<Vec<f64>> {
    run(&model.read(), inputs).iter().map(Tensor::to_f64).collect()
}

#[test]
fn a_region_of_a_ramp_has_the_value_at_each_bin_s_centre() {
    // Pixel (y, x) holds 8y + x, and lies at (y + 0.5, x + 0.5).
    for ratio in [0, 2, 5] {
        let attributes = [Attribute::int("output_width", 2), Attribute::int("sampling_ratio", ratio)];
        let model = with_x("1,1,8,8").input("regions", DType::F32, "2,4").ints("images", &[0, 0]);
        let model = model.node_with("y = RoiAlign x regions images", attributes).outputs("y");
        let regions = floats(&[2, 4], &[1.0, 2.0, 7.0, 5.0, 3.0, 3.0, 4.0, 4.0]);
        assert_near(&model.run(&[counting(&[1, 1, 8, 8]), regions]), &[26.0, 29.0, 26.75, 27.25]);
    }
}

#[test]
fn an_affine_grid_flips_and_a_cubic_overshoots() {
    let flip = with_x("1,1,2,3").constant("theta", floats(&[1, 2, 3], &[-1.0, 0.0, 0.0, 0.0, 1.0, 0.0]));
    let flip = flip.ints("size", &[1, 1, 2, 3]).node("grid = AffineGrid theta size").node("y = GridSample x grid");
    assert_near(&flip.outputs("y").run(&[counting(&[1, 1, 2, 3])]), &[2.0, 1.0, 0.0, 5.0, 4.0, 3.0]);
    // Halfway between two pixels, the weights are -3/32, 19/32, 19/32 and -3/32.
    let cubic = with_x("1,1,1,4").constant("grid", floats(&[1, 1, 1, 2], &[0.0, 0.0]));
    let cubic = cubic.node_with("y = GridSample x grid", [Attribute::string("mode", "cubic")]).outputs("y");
    assert_near(&cubic.run(&[floats(&[1, 1, 1, 4], &[0.0, 32.0, 32.0, 0.0])]), &[38.0]);
}

#[test]
fn a_deformable_convolution_with_even_offsets_is_a_shifted_one() {
    let base = with_x("1,4,4,5").constant("w", wave(&[6, 2, 2, 3]));
    let groups = Attribute::int("group", 2);
    // Every tap moves one row down.
    let offsets = Tensor::new([1, 12, 3, 3], (0..108).map(|at| f32::from(at / 9 % 2 == 0)).collect());
    let deformed = base.clone().constant("offsets", offsets).node_with("y = DeformConv x w offsets", [groups.clone()]);
    let shifted = base
        .ints("pads", &[0, 0, -1, 0, 0, 0, 1, 0])
        .node("moved = Pad x pads")
        .node_with("y = Conv moved w", [groups]);
    let x = [wave(&[1, 4, 4, 5])];
    assert_near(&deformed.outputs("y").run(&x), &shifted.outputs("y").run(&x));
}

#[test]
fn patches_add_up_and_maxima_go_back_to_their_places() {
    let folded = with_x("1,2,4").ints("image", &[3]).ints("block", &[2]);
    let folded = folded.node_with("y = Col2Im x image block", [Attribute::ints("pads", vec![1, 1])]).outputs("y");
    assert_eq!(folded.run(&[counting(&[1, 2, 4])]), [5.0, 7.0, 9.0]);

    let window = || ["kernel_shape", "strides"].map(|name| Attribute::ints(name, vec![2]));
    let pooled = with_x("1,2,4")
        .node_with("maxima places = MaxPool x", window())
        .node_with("y = MaxUnpool maxima places", window());
    let x = floats(&[1, 2, 4], &[1.0, 3.0, 2.0, 2.0, -1.0, -5.0, 0.0, 4.0]);
    let expected = [vec![1.0, 2.0, 4.0, 7.0], vec![0.0, 3.0, 2.0, 0.0, -1.0, 0.0, 0.0, 4.0]];
    assert_eq!(all_outputs(&pooled.outputs("places y"), &[x]), expected);
}

#[test]
fn unique_rows_are_sorted_or_come_as_they_occur() {
    let x = [floats(&[4, 2], &[7.0, 1.0, 3.0, 9.0, 7.0, 1.0, 7.0, 0.0])];
    let unique = |sorted| {
        let model = with_x("4,2")
            .node_with("a b c d = Unique x", [Attribute::int("axis", 0), Attribute::int("sorted", sorted)]);
        all_outputs(&model.outputs("b c d"), &x)
    };
    assert_eq!(unique(1), [vec![1.0, 3.0, 0.0], vec![2.0, 0.0, 2.0, 1.0], vec![1.0, 1.0, 2.0]]);
    assert_eq!(
        unique(0),
        [vec![0.0, 1.0, 3.0], vec![0, 1, 0, 2].into_iter().map(f64::from).collect(), vec![2.0, 1.0, 1.0]]
    );
}

#[test]
fn a_branch_may_hold_a_length_that_depends_on_data() {
    let nothing = Model::default().constant("none", Tensor::new([1, 0], Vec::<i64>::new())).outputs("none");
    let found = Model::default().node("places = NonZero x").outputs("places");
    let model = with_x("3").input("skips", DType::Bool, "");
    let model =
        model.node_with("y = If skips", [graph("then_branch", nothing), graph("else_branch", found)]).outputs("y");
    let inputs =
        |skips: u8| [floats(&[3], &[4.0, 0.0, 5.0]), Tensor::from_bytes(DType::Bool, [], vec![skips]).unwrap()];
    assert_eq!([0, 1].map(|skips| model.run(&inputs(skips))), [vec![0.0, 2.0], vec![]]);
}

#[test]
fn a_loop_that_appends_to_a_sequence_is_written_out() {
    let body =
        Model::default().input("turn", DType::I64, "").input("goes_on", DType::Bool, "").input("list", DType::F32, "");
    let body = body
        .node("part = SequenceAt parts turn")
        .node("longer = SequenceInsert list part zero")
        .outputs("goes_on longer");
    let model = with_x("5").constant("two", Tensor::scalar(2i64)).constant("zero", Tensor::scalar(0i64));
    let model =
        model.node("parts = SplitToSequence x two").node("count = SequenceLength parts").node("empty = SequenceEmpty");
    let model = model.node_with("all = Loop count _ empty", [graph("body", body)]);
    let joined = model.clone().node_with("y = ConcatFromSequence all", [Attribute::int("axis", 0)]).outputs("y parts");
    let expected = [vec![4.0, 2.0, 3.0, 0.0, 1.0], vec![0.0, 1.0], vec![2.0, 3.0], vec![4.0]];
    assert_eq!(all_outputs(&joined, &[counting(&[5])]), expected);
    assert_mentions(&model.node("y = Relu all").outputs("y").error(), &["Relu node `y`", "sequence"]);
}

#[test]
fn noise_has_its_distribution_and_is_new_in_each_run() {
    const COUNT: usize = 4096;
    let logits = floats(&[1, 3], &[0.0, f32::NEG_INFINITY, 3f32.ln()]);
    let model = with_x(&COUNT.to_string()).constant("logits", logits).node("a = RandomUniformLike x");
    let model =
        model.node_with("b = RandomNormalLike x", [Attribute::float("mean", 2.0), Attribute::float("scale", 3.0)]);
    let model =
        model.node_with("c = Multinomial logits", [Attribute::int("sample_size", COUNT as i64)]).outputs("a b c");
    let lowered = planish_opt::lower(&model.read(), Rounding::Fast, &mut Default::default()).unwrap();
    let draw =
        |state: &mut Vec<Tensor>| planish_interp::run_with_state(lowered.main(), &[counting(&[COUNT])], state).unwrap();
    let mut state = lowered.main().state().to_vec();
    let (first, second) = (draw(&mut state), draw(&mut state));
    assert_eq!(first, draw(&mut lowered.main().state().to_vec()));

    let mean = |values: &mut dyn Iterator<Item = f64>| values.sum::<f64>() / COUNT as f64;
    let expected = [(0.5, 1.0 / 12.0), (2.0, 9.0), (1.5, 0.75)];
    for ((first, second), (centre, variance)) in first.iter().zip(&second).zip(expected) {
        let [a, b] = [first, second]
            .map(|noise| Vec::from_iter(noise.to_f64().into_iter().map(|x| (x - centre) / f64::sqrt(variance))));
        let correlation = |a: &[f64], b: &[f64]| mean(&mut a.iter().zip(b).map(|(a, b)| a * b));
        let faults =
            [mean(&mut a.iter().copied()), correlation(&a, &a) - 1.0, correlation(&a, &a[1..]), correlation(&a, &b)];
        assert!(faults.iter().all(|fault| fault.abs() < 0.08), "{faults:?}");
    }
    assert!(!first[2].to_f64().contains(&1.0));
}

#[test]
fn each_turn_of_a_loop_has_its_own_noise() {
    let body = Model::default().input("turn", DType::I64, "").input("goes_on", DType::Bool, "");
    let body = body.node("noise = RandomUniformLike x").outputs("goes_on noise");
    let model =
        with_x("1").constant("turns", Tensor::scalar(2i64)).node_with("y = Loop turns _", [graph("body", body)]);
    let earlier_runs = Tensor::vector(vec![0i32]);
    let noise = model.outputs("y").run(&[counting(&[1]), earlier_runs]);
    assert!(noise.len() == 2 && noise[0] != noise[1], "{noise:?}");
}

#[test]
fn linear_attention_reads_what_earlier_tokens_wrote() {
    let heads = ["q_num_heads", "kv_num_heads"].map(|name| Attribute::int(name, 1));
    let attributes = [&heads[..], &[Attribute::string("update_rule", "linear")]].concat();
    let model = with_x("1,3,1").node_with("y memory = LinearAttention x x x", attributes).outputs("y memory");
    assert_eq!(all_outputs(&model, &[floats(&[1, 3, 1], &[1.0, 2.0, 3.0])]), [vec![1.0, 10.0, 42.0], vec![14.0]]);
}

#[test]
fn a_scikit_learn_pipeline_gives_labels_and_probabilities() {
    let fill = [Attribute::float("replaced_value_float", f32::NAN), float_list("imputed_value_floats", &[3.0, 0.0])];
    let classes = [
        float_list("coefficients", &[1.0, 0.0, 0.0, 1.0]),
        float_list("intercepts", &[0.0, 1.0]),
        Attribute::ints("classlabels_ints", vec![7, 9]),
    ];
    let renaming = [Attribute::ints("keys_int64s", vec![9]), Attribute::ints("values_int64s", vec![90])];
    let model = with_x("n,2")
        .node_with("filled = ai.onnx.ml.Imputer x", fill)
        .node_with(
            "scaled = ai.onnx.ml.Scaler filled",
            [float_list("offset", &[1.0, 0.0]), float_list("scale", &[1.5, 2.0])],
        )
        .node_with("label scores = ai.onnx.ml.LinearClassifier scaled", classes)
        .node_with("shares = ai.onnx.ml.Normalizer scores", [Attribute::string("norm", "L1")])
        .node("maps = ai.onnx.ml.ZipMap shares")
        .node_with("renamed = ai.onnx.ml.LabelEncoder label", renaming)
        .node_with("hot = ai.onnx.ml.OneHotEncoder label", [Attribute::ints("cats_int64s", vec![9, 8])]);
    let found = all_outputs(&model.outputs("label maps renamed hot"), &[floats(&[2, 2], &[f32::NAN, 0.0, 1.0, 2.0])]);
    assert_eq!(found, [vec![7.0, 9.0], vec![0.75, 0.25, 0.0, 1.0], vec![-1.0, 90.0], vec![0.0, 0.0, 1.0, 0.0]]);
}

#[test]
fn nodes_may_come_in_any_order() {
    let model = with_x("2").node("y = Add b a").node("b = Neg a").node("a = Exp x").outputs("y b");
    assert_eq!(all_outputs(&model, &[floats(&[2], &[0.0, 0.0])]), [vec![0.0, 0.0], vec![-1.0, -1.0]]);
    assert_mentions(&with_x("2").node("a = Add x b").node("b = Neg a").outputs("b").error(), &["used before"]);
}

#[test]
fn the_cuts_that_a_refusal_names_can_be_read() {
    let model = with_x("n,2").node("a = Neg x").node("b = Lunch a").node("c = Dinner b").node("y = Abs c").outputs("y");
    assert_mentions(&model.error(), &["Dinner at `c`", "Lunch at `b`", "give --fetch a\n", "give --feed c"]);
    let names = |name: &str| [name.to_owned()];
    let front = model.read_with(&ReadOptions { fetches: &names("a"), ..Default::default() }).unwrap();
    assert_eq!(op_names(front.main()), ["neg"]);
    let untyped = ReadOptions { feeds: &names("c"), ..Default::default() };
    assert_mentions(&model.read_with(&untyped).unwrap_err(), &["--shape c="]);
    let back = model.read_with(&ReadOptions { shapes: &[("c".into(), vec![3])], ..untyped }).unwrap();
    assert_eq!((op_names(back.main()), back.main().inputs().len()), (vec!["abs"], 1));
}

#[test]
fn a_fed_tensor_has_the_type_that_the_model_gives_it() {
    let model = with_x("n,4").node_with("a b = Split x", [Attribute::int("axis", 1)]).node("y = Sub a b").outputs("y");
    let part = model.read_with(&ReadOptions { feeds: &["b".into()], ..Default::default() }).unwrap();
    let inputs = part.main().inputs().iter().map(|port| format!("{} {}", port.name, part.main().ty(port.value)));
    assert_eq!(inputs.collect::<Vec<_>>(), ["b f32[n,2]", "x f32[n,4]"]);
    assert_eq!(run(&part, &[floats(&[1, 2], &[10.0, 20.0]), counting(&[1, 4])])[0].to_f64(), [-10.0, -19.0]);
}

#[test]
fn a_constant_input_may_be_a_list() {
    let model = with_x("3").input("scales", DType::F32, "k").node("y = Mul x scales").outputs("y");
    let given = |numbers: &[f64]| {
        model.read_with(&ReadOptions { constants: &[("scales".into(), numbers.to_vec())], ..Default::default() })
    };
    assert_eq!(run(&given(&[1.0, 0.5, 4.0]).unwrap(), &[counting(&[3])])[0].to_f64(), [0.0, 0.5, 8.0]);
    let short = model.read_with(&ReadOptions { constants: &[("x".into(), vec![1.0, 2.0])], ..Default::default() });
    assert_mentions(&short.unwrap_err(), &["`x`", "[3]", "2 numbers"]);
}
