//! Results whose length depends on data.

use planish_ir::{DType, Module, Tensor};
use planish_onnx::ReadOptions;
use planish_onnx::proto::Attribute;

use crate::{Model, assert_mentions, counting, run, try_run};

fn padded(model: &Model) -> Result<Module, String> {
    model.read_with(&ReadOptions { pad_results: true, ..Default::default() })
}

fn results(model: &Model, inputs: &[Tensor]) -> Vec<Vec<f64>> {
    let module = padded(model).unwrap();
    assert!(module.main().data_symbols().is_empty());
    run(&module, inputs).iter().map(Tensor::to_f64).collect()
}

fn axis(axis: i64) -> [Attribute; 1] {
    [Attribute::int("axis", axis)]
}

/// Defines `kept`: at most two of three boxes for each of two classes.
fn detector() -> Model {
    (Model::default().input("boxes", DType::F32, "1,3,4").input("scores", DType::F32, "1,2,3"))
        .ints("limit", &[2])
        .ints("zero", &[0])
        .ints("one", &[1])
        .constant("half", Tensor::scalar(0.5f32))
        .node("kept = NonMaxSuppression boxes scores limit half half")
}

#[test]
fn a_detection_tail_gives_rows_and_a_count() {
    let model = (detector().ints("last", &[2]).ints("rows", &[-1, 4]).ints("three", &[3]))
        .node_with("which = Gather kept last", axis(1))
        .node_with("picked = Gather boxes which", axis(1))
        .node("corners = Reshape picked rows")
        .node("score = GatherND scores kept")
        .node("scores_column = Unsqueeze score one")
        .node("class = Slice kept one last one")
        .node_with("classes = Cast class", [Attribute::int("to", 1)])
        .node_with("all = Concat corners scores_column classes", axis(1))
        .node("found = Slice all zero three zero")
        .outputs("kept found");
    let module = padded(&model).unwrap();
    let names: Vec<_> = module.main().outputs().iter().map(|port| &*port.name).collect();
    assert_eq!(names, ["kept", "found", "kept_count", "found_count"]);

    // The first two boxes overlap.
    let boxes = Tensor::new([1, 3, 4], vec![0f32, 0.0, 4.0, 4.0, 0.0, 0.0, 4.0, 5.0, 6.0, 6.0, 7.0, 7.0]);
    let detect = |scores: [f32; 6]| results(&model, &[boxes.clone(), Tensor::new([1, 2, 3], scores.to_vec())]);
    let got = detect([0.75, 1.0, 0.25, 0.0, 0.0, 0.625]);
    assert_eq!(got[0], [&[0.0, 0.0, 1.0, 0.0, 1.0, 2.0][..], &[-1.0; 6]].concat());
    assert_eq!(got[1], [[0.0, 0.0, 4.0, 5.0, 1.0, 0.0], [6.0, 6.0, 7.0, 7.0, 0.625, 1.0], [0.0; 6]].concat());
    assert_eq!(got[2..], [[2.0], [2.0]]);
    assert_eq!(detect([1.0; 6])[2..], [[4.0], [3.0]]);
    assert_eq!(detect([0.0; 6]), [vec![-1.0; 12], vec![0.0; 18], vec![0.0], vec![0.0]]);

    let unpadded =
        run(&model.read(), &[boxes.clone(), Tensor::new([1, 2, 3], vec![0.75f32, 1.0, 0.25, 0.0, 0.0, 0.625])]);
    assert_eq!(unpadded[0], Tensor::new([2, 3], vec![0i64, 0, 1, 0, 1, 2]));
    assert_eq!(unpadded[1].dims(), [2, 6]);
}

#[test]
fn padding_is_never_taken_for_a_box() {
    let model = (Model::default().input("mask", DType::Bool, "3").ints("limit", &[3]).ints("last", &[2]))
        .constant("boxes", Tensor::new([1, 3, 4], [0f32, 4.0, 8.0].map(|center| [center, 0.0, 2.0, 2.0]).concat()))
        .constant("scores", counting(&[1, 1, 3]))
        .node_with("few_boxes = Compress boxes mask", axis(1))
        .node_with("few_scores = Compress scores mask", axis(2))
        .node_with("kept = NonMaxSuppression few_boxes few_scores limit", [Attribute::int("center_point_box", 1)])
        .node_with("which = Gather kept last", axis(1))
        .node("from_end = Sub which last")
        .node_with("best = Gather few_scores from_end", axis(2))
        .outputs("which best");
    let got = results(&model, &[Tensor::from_bytes(DType::Bool, vec![3], vec![1u8, 1, 0]).unwrap()]);
    assert_eq!(got, [vec![1.0, 0.0, -1.0], vec![1.0, 0.0, 0.0], vec![2.0], vec![2.0]]);
    let got = results(&model, &[Tensor::from_bytes(DType::Bool, vec![3], vec![0u8; 3]).unwrap()]);
    assert_eq!(got, [vec![-1.0; 3], vec![0.0; 3], vec![0.0], vec![0.0]]);
}

#[test]
fn non_zero_is_exact_on_constants_and_padded_on_inputs() {
    let x = Tensor::new([2, 2], vec![0f32, 3.0, -1.0, 0.0]);
    let tail = |model: Model| model.node("y = NonZero x").outputs("y");
    assert_eq!(tail(Model::default().constant("x", x.clone())).run(&[]), [0.0, 1.0, 1.0, 0.0]);
    let got = results(&tail(Model::default().input("x", DType::F32, "2,2")), &[x]);
    assert_eq!(got, [vec![0.0, 1.0, -1.0, -1.0, 1.0, 0.0, -1.0, -1.0], vec![2.0]]);
}

#[test]
fn an_op_that_would_read_padding_is_refused() {
    let model = detector().constant("wide", Tensor::new([4, 1], vec![1i64; 4])).ints("back", &[-1]);
    let calls = [
        "ReduceMax kept zero",
        "ReduceSum kept",
        "Add kept wide",
        "Gather kept back",
        "Slice kept back limit zero",
        "CumSum kept zero",
        "NonZero kept",
    ];
    for call in calls {
        let error = padded(&model.clone().node(&format!("y = {call}")).outputs("y")).unwrap_err();
        assert_mentions(&error, &["node `y`", "padding", "--pad-results"]);
    }
    let branches = ["then_branch", "else_branch"].map(|name| {
        let graph = Model::default().node("inner = Neg kept").outputs("inner").0;
        Attribute { name: name.into(), g: Some(graph.into()), ..Default::default() }
    });
    let model = model.input("test", DType::Bool, "").node_with("y = If test", branches).outputs("y");
    assert_mentions(&padded(&model).unwrap_err(), &["node `y`", "padding"]);
}

#[test]
fn the_first_of_no_entries_is_none() {
    let model = finder("2").node("y = Slice found zero one one").outputs("y");
    for (x, want) in [([0f32, 0.0], vec![]), ([0.0, 4.0], vec![1.0])] {
        let inputs = [Tensor::vector(x.to_vec())];
        assert_eq!(model.run(&inputs), want);
        assert_eq!(results(&model, &inputs)[1], [want.len() as f64]);
    }
}

/// `found` is the indexes of the elements of `x` that are not zero, as a row.
fn finder(shape: &str) -> Model {
    Model::default().input("x", DType::F32, shape).ints("zero", &[0]).ints("one", &[1]).node("found = NonZero x")
}

#[test]
fn any_op_sees_only_the_real_entries() {
    let model = finder("4").ints("last", &[-1]).ints("two", &[2]);
    let cases: [(_, &[f64]); 6] = [
        ("ReduceMin found", &[1.0]),
        ("Shape found", &[1.0, 2.0]),
        ("Reshape found last", &[1.0, 3.0]),
        ("Slice found last two one", &[3.0]),
        ("CumSum found one", &[1.0, 4.0]),
        ("NonZero found", &[0.0, 0.0, 0.0, 1.0]),
    ];
    for (call, want) in cases {
        let model = model.clone().node(&format!("y = {call}")).outputs("y");
        assert_eq!(model.run(&[Tensor::vector(vec![0f32, 5.0, 0.0, 6.0])]), want, "{call}");
    }
}

#[test]
fn the_bound_of_a_count_follows_the_range_of_the_input() {
    let model = finder("n,3").outputs("found");
    let module = model.read();
    let narrowed = module.main().narrow(&[("n", 0..=5)]).unwrap();
    assert_eq!(narrowed.data_symbols()[0].most, 15);
    assert_eq!(narrowed.ty(narrowed.outputs()[0].value).shape[1].most(), 15);
    assert_eq!(run(&module, &[counting(&[0, 3])])[0].dims(), [2, 0]);
    assert_eq!(results(&model, &[counting(&[1, 3])]), [vec![0.0, 0.0, -1.0, 1.0, 2.0, -1.0], vec![2.0]]);
}

#[test]
fn a_sum_of_durations_is_a_size() {
    let model = (Model::default().input("durations", DType::I64, "t").ints("zero", &[0]).ints("two", &[2]))
        .node("total = ReduceSum durations")
        .node_with("shape = Concat total two", axis(0))
        .node("frames = ConstantOfShape shape")
        .node("steps = Range zero total two")
        .node("first = Slice durations zero total")
        .outputs("frames steps first");
    let module = model.read_with(&ReadOptions { data_size: Some(6), ..Default::default() }).unwrap();
    let got = run(&module, &[Tensor::vector(vec![1i64, 0, 2, 0])]);
    assert_eq!(got[0].dims(), [3, 2]);
    assert_eq!(got[1..], [Tensor::vector(vec![0i64, 2]), Tensor::vector(vec![1i64, 0, 2])]);
    assert_mentions(&try_run(&module, &[Tensor::vector(vec![7i64])]).unwrap_err(), &["`frames`", "--data-size"]);
    assert_eq!(run(&model.read(), &[Tensor::vector(vec![70i64])])[0].dims(), [70, 2]);
    assert_mentions(&padded(&model).unwrap_err(), &["node `frames`", "--pad-results"]);
}

#[test]
fn a_slice_may_begin_and_end_where_the_data_says() {
    for step in [1, 2, -1, -3] {
        let model = Model::default().ints("zero", &[0]).ints("step", &[step]).constant("x", counting(&[6]));
        let slice = |model: Model| model.node("y = Slice x start end zero step").outputs("y");
        let open = slice(model.clone().input("start", DType::I64, "1").input("end", DType::I64, "1")).read();
        for (start, end) in [(1, 4), (4, 1), (-2, 99), (-1, -99), (3, 3)] {
            let got = run(&open, &[Tensor::vector(vec![start]), Tensor::vector(vec![end])]);
            assert_eq!(got[0].to_f64(), slice(model.clone().ints("start", &[start]).ints("end", &[end])).run(&[]));
        }
    }
}

#[test]
fn a_branch_may_use_such_a_size_and_make_one() {
    let branching = |node| {
        let branches = ["then_branch", "else_branch"].map(|name| {
            let graph = Model::default().node(node).outputs("inner").0;
            Attribute { name: name.into(), g: Some(graph.into()), ..Default::default() }
        });
        finder("3").input("test", DType::Bool, "").node_with("y = If test", branches).outputs("y")
    };
    let inputs = [counting(&[3]), Tensor::from_bytes(DType::Bool, vec![], vec![1u8]).unwrap()];
    assert_eq!(branching("inner = Neg found").run(&inputs), [-1.0, -2.0]);
    assert_eq!(branching("inner = NonZero found").run(&inputs), [0.0, 0.0, 0.0, 1.0]);
}

#[test]
fn a_loop_may_not_make_such_a_size() {
    let body = Model::default().input("turn", DType::I64, "").input("goes_on", DType::Bool, "");
    let body = body.node("inner = NonZero found").outputs("goes_on inner").0;
    let body = Attribute { name: "body".into(), g: Some(body.into()), ..Default::default() };
    let model = finder("3").constant("turns", Tensor::scalar(2i64)).node_with("y = Loop turns _", [body]);
    assert_mentions(&model.outputs("y").error(), &["NonZero node `inner`", "inside a loop or a branch"]);
}

#[test]
fn a_fraction_of_a_size_without_a_range_bounds_nothing() {
    let thinned = |shape: &str| {
        let model = Model::default().input("x", DType::F32, shape).ints("zero", &[0]).ints("one", &[1]);
        model.ints("step", &[4]).ints("end", &[i64::MAX]).node("few = Slice x zero end one step")
    };
    let module = thinned("1,t").node("y = NonZero few").outputs("y").read();
    for graph in [module.main(), &module.main().narrow(&[]).unwrap()] {
        assert!(!graph.data_symbols()[0].is_bounded());
    }
    assert_eq!(module.main().narrow(&[("t", 0..=40)]).unwrap().data_symbols()[0].most, 10);

    let sorted = thinned("1,t").node("shape = Shape few").node("k = Gather shape one").node("y at = TopK few k");
    assert_mentions(&sorted.outputs("y").error(), &["nothing bounds", "--shape"]);
    let scores = thinned("1,t,4").input("all", DType::F32, "1,1,t").ints("two", &[2]);
    let kept = scores.node("scores = Slice all zero end two step").node("y = NonMaxSuppression few scores end");
    assert_mentions(&kept.outputs("y").error(), &["nothing bounds", "--shape"]);
}
