use planish_ir::{DType, Graph, Tensor};
use planish_tensorflow::{ReadOptions, read};

use crate::{Recording, are_near, count, fixture, import, lower, strings};

/// Cuts each recorded output out of a graph by itself.
fn check_each_output(model: &str, options: ReadOptions) {
    let (recording, mut faults) = (Recording::of(model), Vec::new());
    assert!(recording.output_names().len() >= 10);
    for name in recording.output_names() {
        match read(&fixture(model), &ReadOptions { fetches: std::slice::from_ref(&name), ..options }) {
            Ok(imported) => faults.extend(recording.mismatches(imported.module.main(), 1e-5)),
            Err(error) => faults.push(format!("{name}: {error}")),
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// Imports a model with its batch open and with it fixed, and checks both.
fn checked(model: &str) -> Graph {
    let (recording, open) = (Recording::of(model), import(model, &ReadOptions::default()));
    assert_eq!(open.outputs().len(), recording.output_names().len());
    recording.check(&open);
    let sizes = recording.inputs(&open).into_iter().map(|input| input.dims().to_vec());
    let shapes: Vec<_> = open.inputs().iter().map(|port| port.name.clone()).zip(sizes).collect();
    let fixed = import(model, &ReadOptions { shapes: &shapes, ..ReadOptions::default() });
    assert!(fixed.is_static());
    recording.check(&fixed);
    open
}

#[test]
fn ops_give_what_tensorflow_gives() {
    check_each_output("ops.pb", ReadOptions::default());
}

#[test]
fn spectra_and_complex_numbers() {
    check_each_output("sound.pb", ReadOptions::default());
}

#[test]
fn functional_loops_branches_and_lists() {
    check_each_output("functional.pb", ReadOptions { list_capacity: Some(6), ..ReadOptions::default() });
}

#[test]
fn switch_and_merge_loops_and_branches() {
    check_each_output("frames.pb", ReadOptions::default());
}

#[test]
fn a_constant_input_decides_a_branch() {
    for (model, choice) in [("functional.pb", "if"), ("frames.pb", "select")] {
        let (fetches, constants) = (&strings(&["out/then"]), &[("count".to_owned(), vec![2.0])]);
        assert_eq!(count(&import(model, &ReadOptions { fetches, ..ReadOptions::default() }), choice), 1);
        let decided = import(model, &ReadOptions { fetches, constants, ..ReadOptions::default() });
        assert_eq!((count(&decided, choice), decided.inputs().len()), (0, 1));
        Recording::of(model).check(&decided);
    }
}

#[test]
fn keras_recurrent_layers_are_fused() {
    let cases = [("keras_lstm", 3), ("frozen_lstm.pb", 1), ("keras_gru", 3)];
    for (model, layers) in cases {
        let graph = checked(model);
        let fused = graph.nodes().iter().filter(|node| matches!(node.op, planish_ir::Op::Recurrent(_))).count();
        assert_eq!((fused, count(&graph, "while")), (layers, 0), "{model}");
    }
}

#[test]
fn keras_recurrent_layers_keep_an_open_time_axis() {
    let graph = checked("keras_open");
    let masked = graph.outputs().iter().find(|port| port.name == "masked").unwrap();
    assert_eq!(graph.ty(masked.value).to_string(), "f32[batch,x_1,4]");
    // The two directions that read the mask stay loops.
    let fused = graph.nodes().iter().filter(|node| matches!(node.op, planish_ir::Op::Recurrent(_))).count();
    assert_eq!((fused, count(&graph, "while")), (3, 2));
}

#[test]
fn ops_take_open_sizes() {
    check_each_output("open_ops.pb", ReadOptions::default());
    for name in Recording::of("open_ops.pb").output_names() {
        let graph = import("open_ops.pb", &ReadOptions { fetches: &strings(&[&name]), ..ReadOptions::default() });
        assert_eq!(graph.data_symbols().len(), usize::from(name == "out/by_data"), "{name}");
    }
}

#[test]
fn keras_layers_keep_an_open_batch() {
    let graph = checked("keras_layers");
    assert_eq!(graph.ty(graph.outputs()[0].value).to_string(), "f32[batch,3]");
}

#[test]
fn a_tensorflow_1_model_has_its_ports_in_the_order_of_their_keys() {
    let graph = checked("session");
    let names: Vec<_> = graph.inputs().iter().chain(graph.outputs()).map(|port| &port.name).collect();
    assert_eq!(names, ["a", "z", "b", "y"]);
}

#[test]
fn a_variable_is_state_only_where_it_is_assigned() {
    let of = |signature| import("stateful", &ReadOptions { signature: Some(signature), ..ReadOptions::default() });
    assert!(of("peek").state().is_empty());
    let (graph, recording) = (of("step"), Recording::of("stateful"));
    assert_eq!(graph.state(), [Tensor::vector(vec![1f32, 2.0])]);
    let inputs = recording.inputs(&graph);
    let (graph, mut state) = (lower(&graph, &inputs), graph.state().to_vec());
    let calls = (0..3).flat_map(|_| planish_interp::run_with_state(&graph, &inputs, &mut state).unwrap()[0].to_f64());
    assert!(are_near(&calls.collect::<Vec<_>>(), &recording.get("outputs/y").to_f64(), 1e-5));
}

#[test]
fn fake_quantized_layers_become_integer_ones() {
    let graph = import("fake_quant.pb", &ReadOptions::default());
    assert_eq!(["quantize", "conv", "dense", "dequantize"].map(|op| count(&graph, op)), [1, 2, 1, 1]);
    let float = graph.nodes().iter().filter(|node| graph.ty(node.result()).dtype != DType::I8);
    assert_eq!(float.map(|node| node.op.name()).collect::<Vec<_>>(), ["dequantize"]);
    // A bias is rounded now, which may move a result by one step.
    assert_eq!(Recording::of("fake_quant").mismatches(&graph, 80.1 / 255.0), [""; 0]);
}

#[test]
fn a_feed_cuts_off_what_is_before_it() {
    let (feeds, fetches) = (&strings(&["Relu6:0"]), &strings(&["depthwise"]));
    let shapes = &[("Relu6:0".to_owned(), vec![2, 3, 3, 4])];
    let graph = import("fake_quant.pb", &ReadOptions { feeds, fetches, shapes, ..ReadOptions::default() });
    let ports = graph.inputs().iter().chain(graph.outputs());
    let ports: Vec<_> = ports.map(|port| format!("{} {}", port.name, graph.ty(port.value))).collect();
    assert_eq!(ports, ["Relu6:0 f32[2,3,3,4]", "depthwise f32[2,2,2,8]"]);
}

#[test]
fn detectors_end_as_in_tensorflow() {
    check_each_output("detection.pb", ReadOptions::default());
}

#[test]
fn padded_results_have_fixed_sizes_and_a_count() {
    let options = ReadOptions { fetches: &strings(&["out/v3_0"]), pad_results: true, ..ReadOptions::default() };
    let (graph, recording) = (import("detection.pb", &options), Recording::of("detection.pb"));
    assert!(graph.is_static());
    let (inputs, kept) = (recording.inputs(&graph), recording.get("outputs/out/v3_0").to_f64());
    let found = planish_interp::run(&lower(&graph, &inputs), &inputs).unwrap();
    assert_eq!((&found[0].to_f64()[..kept.len()], found[1].to_f64()), (&kept[..], vec![kept.len() as f64]));
}

#[test]
fn variables_that_are_stored_in_slices_are_joined() {
    Recording::of("sharded")
        .check(&import("sharded", &ReadOptions { signature: Some("front"), ..ReadOptions::default() }));
    checked("partitioned");
}

#[test]
fn a_saved_model_is_cut_where_its_refusal_says() {
    let whole = || ReadOptions { signature: Some("whole"), ..ReadOptions::default() };
    let refusal = read(&fixture("sharded"), &whole()).unwrap_err().to_string();
    assert!(["Lgamma", "--fetch product", "--feed gamma"].iter().all(|words| refusal.contains(words)), "{refusal}");
    let front = import("sharded", &ReadOptions { fetches: &strings(&["product"]), ..whole() });
    assert_eq!((front.nodes().len(), &*front.outputs()[0].name), (1, "product"));
    let back = import("sharded", &ReadOptions { feeds: &strings(&["gamma"]), ..whole() });
    assert_eq!((count(&back, "tanh"), back.nodes().len(), back.inputs().len()), (1, 1, 1));
    assert_eq!(back.ty(back.inputs()[0].value).to_string(), "f32[1,70]");
}
