//! Open axes without a name share a symbol only where the model needs them equal.

use planish_ir::{DType, Module, Tensor, text};
use planish_onnx::proto::Attribute;
use planish_onnx::{Ranges, ReadOptions};

use crate::Model;

fn input_shapes(module: &Module) -> Vec<String> {
    module.main().inputs().iter().map(|port| module.main().ty(port.value).shape.to_string()).collect()
}

/// `x` and `mask` go together, and `boxes` with neither.
fn detector() -> Model {
    let inputs = [("x", "?,2"), ("boxes", "?,4"), ("mask", "?,2")];
    let model = inputs.into_iter().fold(Model::default(), |model, (name, shape)| model.input(name, DType::F32, shape));
    model.node("y = Mul x mask").node("z = Relu boxes").outputs("y z")
}

#[test]
fn first_axes_are_one_batch_only_if_they_meet() {
    assert_eq!(input_shapes(&detector().read()), ["[batch,2]", "[boxes_0,4]", "[batch,2]"]);
    let model = Model::default().input("a", DType::F32, "?").input("b", DType::F32, "batch");
    assert_eq!(input_shapes(&model.node("y = Relu a").node("z = Relu b").outputs("y z").read()), ["[a_0]", "[batch]"]);
}

#[test]
fn flags_join_and_part_first_axes() {
    let shapes = |shapes: &[_], of_inputs: &[_], of_sizes: &[_]| {
        let options = ReadOptions { shapes, ranges: Ranges { of_inputs, of_sizes }, ..Default::default() };
        input_shapes(&detector().read_with(&options).unwrap())
    };
    let three = [("x".to_owned(), vec![3, 2])];
    assert_eq!(shapes(&three, &[], &[]), ["[3,2]", "[3,4]", "[3,2]"]);
    assert_eq!(shapes(&three, &[("boxes".into(), vec![0..=9, 4..=4])], &[]), ["[3,2]", "[boxes_0,4]", "[3,2]"]);
    assert_eq!(shapes(&three, &[], &[("boxes_0".into(), 0..=9)]), ["[3,2]", "[boxes_0,4]", "[3,2]"]);
    // A mask of one row stretches.
    let ranges = [("x".into(), vec![1..=8, 2..=2]), ("mask".into(), vec![1..=1, 2..=2])];
    assert_eq!(shapes(&[], &ranges, &[]), ["[batch,2]", "[boxes_0,4]", "[1,2]"]);
}

#[test]
fn an_input_that_becomes_a_constant_takes_the_batch() {
    let model = Model::default().input("x", DType::F32, "?,2").input("extra", DType::F32, "?,2");
    let model = model.node_with("y = Concat x extra", [Attribute::int("axis", 0)]).outputs("y");
    let module =
        model.read_with(&ReadOptions { constants: &[("extra".into(), vec![7.0])], ..Default::default() }).unwrap();
    let outputs = planish_interp::run(module.main(), &[Tensor::new([1, 2], vec![1f32, 2.0])]).unwrap();
    assert_eq!(outputs[0].to_f64(), [1.0, 2.0, 7.0, 7.0]);
}

#[test]
fn a_tflite_file_keeps_two_lengths_apart_through_rewriting() {
    let source = "pir 2
        func @main(%source: f32[n,s], %target: f32[n,t], %mask: f32[n,t]) {
          %kept = mul %target, %mask
          %both = concat %source, %kept {axis=1}
          %length = sizes {sizes=[t]}
          return %both, %length
        }";
    let rewritten = |module: Module| {
        let options = planish_tflite::ReadOptions { keep_open: true, ..Default::default() };
        planish_tflite::read_with(planish_tflite::write(&module).unwrap(), &options).unwrap().0
    };
    let module = rewritten(rewritten(text::parse(source, None).unwrap()));
    assert_eq!(input_shapes(&module), ["[batch,size_1]", "[batch,target_1]", "[batch,target_1]"]);
    let inputs = [vec![1f32], vec![2.0, 3.0], vec![1.0, 0.0]].map(|row| Tensor::new([1, row.len()], row));
    let outputs = planish_interp::run(module.main(), &inputs).unwrap();
    assert_eq!((outputs[0].to_f64(), outputs[1].to_f64()), (vec![1.0, 2.0, 0.0], vec![2.0]));
}
