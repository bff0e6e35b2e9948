//! What other converters get wrong.

use planish_ir::{DType, Op, Port, Tensor};
use planish_onnx::ReadOptions;
use planish_onnx::proto::{Attribute, FunctionProto};

use crate::{Model, assert_mentions, assert_near, counting, image_model, op_names, optimized, read, run, wave};

#[test]
fn ports_keep_their_names_and_order() {
    let mut model = Model::default();
    for name in ["z", "a/b:0", "m@1"] {
        model = model.input(name, DType::F32, "2");
    }
    let mut outputs: Vec<_> = (0..11).map(|index| format!("out_{index}")).collect();
    for name in &outputs[..10] {
        model = model.node(&format!("{name} = Sub z a/b:0"));
    }
    outputs.push("m@1".into());
    let imported = model.node("out_10 = Identity out_9").outputs(&outputs.join(" ")).read();
    let written = planish_onnx::write(&optimized(&imported)).unwrap();
    for module in [imported, planish_onnx::read(written, &ReadOptions::default()).unwrap().module] {
        let names = |ports: &[Port]| ports.iter().map(|port| port.name.clone()).collect::<Vec<_>>();
        assert_eq!(names(module.main().inputs()), ["z", "a/b:0", "m@1"]);
        assert_eq!(names(module.main().outputs()), outputs);
        let results = run(&module, &[[5f32, 7.0], [1.0, 2.0], [8.0, 9.0]].map(|pair| Tensor::vector(pair.into())));
        assert_eq!((results[10].to_f64(), results[11].to_f64()), (vec![4.0, 5.0], vec![8.0, 9.0]));
    }
}

#[test]
fn a_channels_first_model_keeps_one_transpose() {
    let imported = image_model().read();
    let module = optimized(&imported);
    let names = op_names(module.main());
    assert!(names[0] == "transpose" && !names[1..].contains(&"transpose"), "{names:?}");
    let x = [wave(&[1, 3, 4, 4])];
    assert_near(&run(&module, &x)[0].to_f64(), &planish_interp::run(imported.main(), &x).unwrap()[0].to_f64());
}

#[test]
fn a_bias_finds_its_axis_among_equal_sizes() {
    let model = (Model::default().input("x", DType::F32, "N,64").ints("shape", &[-1, 8, 8]))
        .constant("bias", Tensor::vector((0..8).map(|index| index as f32 * 100.0).collect()))
        .node("square = Reshape x shape")
        .node_with("turned = Transpose square", [Attribute::ints("perm", vec![0, 2, 1])])
        .node("y = Add turned bias")
        .outputs("y");
    let want: Vec<_> = (0..64).map(|index| f64::from(index % 8 * 8 + index / 8 + index % 8 * 100)).collect();
    assert_eq!(model.run(&[counting(&[1, 64])]), want);
}

#[test]
fn a_symbolic_batch_survives_shape_arithmetic() {
    let model = (Model::default().input("x", DType::F32, "batch,2,3"))
        .constant("zero", Tensor::scalar(0i64))
        .constant("two", Tensor::scalar(2i64))
        .ints("first", &[0])
        .ints("rest", &[-1])
        .node("shape = Shape x")
        .node("batch = Gather shape zero")
        .node("rows = Mul batch two")
        .node("list = Unsqueeze rows first")
        .node_with("target = Concat list rest", [Attribute::int("axis", 0)])
        .node("matrix = Reshape x target")
        .node("y = Reshape matrix shape");
    let module = model.clone().outputs("matrix y").read();
    assert_eq!(op_names(module.main()), ["reshape", "reshape"]);
    for batch in [1, 2, 5] {
        let results = run(&module, &[counting(&[batch, 2, 3])]);
        assert_eq!(results, [counting(&[2 * batch, 3]), counting(&[batch, 2, 3])]);
    }

    // The number itself is computed at run time, unless the user gives it.
    let model = model.outputs("rows");
    assert_eq!(model.run(&[counting(&[3, 2, 3])]), [6.0]);
    let module = model.read_with(&ReadOptions { shapes: &[("x".into(), vec![4, 2, 3])], ..Default::default() });
    assert_eq!(run(&module.unwrap(), &[counting(&[4, 2, 3])])[0], Tensor::scalar(8i64));
}

#[test]
fn a_shared_factor_folds_without_changing_the_answer() {
    let model = (Model::default().input("x", DType::F32, "1,2"))
        .constant("c", Tensor::vector(vec![2f32, 3.0]))
        .constant("w", counting(&[2, 2]))
        .constant("b", Tensor::vector(vec![1f32, -1.0]))
        .constant("wide", Tensor::new([2, 1], vec![1f32, 10.0]))
        .node("scaled = Mul x c")
        .node("product = MatMul scaled w")
        .node("biased = Add product b")
        .node("again = Mul biased c")
        .node("y = Mul again wide")
        .outputs("y");
    assert_eq!(model.run(&[Tensor::new([1, 2], vec![1f32, 2.0])]), [26.0, 57.0, 260.0, 570.0]);
}

#[test]
fn open_sizes_and_integer_inputs_import() {
    let mut model = (Model::default().input("ids", DType::I64, "1,?").input("mask", DType::I64, "n,length"))
        .constant("table", counting(&[3, 2]))
        .node("y = Gather table ids")
        .outputs("y");
    model.0.input[0].ty.as_mut().unwrap().tensor.as_mut().unwrap().shape.as_mut().unwrap().dim[0].value = Some(-1);
    let ids = Tensor::new([2, 1], vec![2i64, -3]);
    assert_eq!(model.run(&[ids.clone(), ids]), [4.0, 5.0, 0.0, 1.0]);

    let shaped =
        |name: &str, sizes| model.read_with(&ReadOptions { shapes: &[(name.into(), sizes)], ..Default::default() });
    assert_mentions(&shaped("idz", vec![1, 1]).unwrap_err(), &["\"idz\"", "\"ids\", \"mask\""]);
    assert_mentions(&shaped("ids", vec![1]).unwrap_err(), &["input `ids`", "does not fit"]);
}

#[test]
fn an_if_on_a_fixed_input_is_inlined() {
    let branch = |name: &str, op: &str| {
        let graph = Model::default().node(&format!("inner = {op} x")).outputs("inner").0;
        Attribute { name: name.into(), g: Some(graph.into()), ..Default::default() }
    };
    let model = (Model::default().input("x", DType::F32, "1").input("rate", DType::I64, ""))
        .constant("wide", Tensor::scalar(16000i64))
        .node("is_wide = Equal rate wide")
        .node_with("y = If is_wide", [branch("then_branch", "Neg"), branch("else_branch", "Mystery")])
        .outputs("y");
    let fixed =
        |rate| model.read_with(&ReadOptions { constants: &[("rate".into(), vec![rate])], ..Default::default() });
    assert_eq!(run(&fixed(16000.0).unwrap(), &[Tensor::vector(vec![3f32])])[0].to_f64(), [-3.0]);
    assert_mentions(&fixed(8000.0).unwrap_err(), &["Mystery at `inner`"]);
    assert_mentions(&fixed(0.5).unwrap_err(), &["input `rate` holds i64"]);
    assert_mentions(&model.error(), &["Mystery at `inner`"]);
}

fn function(name: &str, body: Model) -> FunctionProto {
    let (input, output) = (vec!["in".into()], vec!["out".into()]);
    FunctionProto { name: name.into(), domain: "local".into(), input, output, node: body.0.node, ..Default::default() }
}

#[test]
fn functions_are_inlined_with_their_attributes() {
    let slope = Attribute { ref_attr_name: "slope".into(), ..Attribute::float("alpha", 0.0) };
    let mut leak = function("Leak", Model::default().node_with("out = LeakyRelu in", [slope]));
    leak.attribute_proto.push(Attribute::float("slope", 0.25));
    let calls =
        Model::default().input("x", DType::F32, "1").node_with("a = local.Leak x", [Attribute::float("slope", 0.5)]);
    let mut model = calls.node("y = local.Leak a").outputs("y").proto(21);
    model.functions.push(leak);
    let module = read(&model, &ReadOptions::default()).unwrap();
    assert!(matches!(&module.main().nodes()[1], node if &*node.name == "y/out" && matches!(node.op, Op::Unary(_))));
    assert_eq!(run(&module, &[Tensor::vector(vec![-8f32])])[0].to_f64(), [-1.0]);
}

#[test]
fn functions_cannot_grow_without_bound() {
    let mut model = Model::default().input("x", DType::F32, "1").node("y = local.F0 x").outputs("y").proto(21);
    model.functions = vec![function("F0", Model::default().node("out = local.F0 in"))];
    assert_mentions(&read(&model, &ReadOptions::default()).unwrap_err(), &["nest more than"]);

    let twice = |level: usize| {
        let body = Model::default().node(&format!("half = local.F{} in", level + 1));
        function(&format!("F{level}"), body.node(&format!("out = local.F{} half", level + 1)))
    };
    model.functions = (0..18).map(twice).chain([function("F18", Model::default().node("out = Identity in"))]).collect();
    assert_mentions(&read(&model, &ReadOptions::default()).unwrap_err(), &["once functions are inlined"]);
}
