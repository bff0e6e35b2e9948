use planish_ir::{Dim, Module, text};
use planish_tflite::{Extras, ReadOptions, Runtime, read_with, write_with};

use super::*;

pub fn parse(function: &str) -> Module {
    text::parse(&format!("pir 1\n{function}"), None).unwrap()
}

fn write_for(runtime: Runtime, module: &Module) -> Result<Vec<u8>, String> {
    write_with(module, &Extras::default(), runtime).map(|export| export.file).map_err(|error| error.to_string())
}

/// Integers are small and may be negative, so that they repeat and miss as indexes.
fn random_inputs(graph: &Graph) -> Vec<Tensor> {
    let mut rng = SmallRng::seed_from_u64(5);
    let input = |port: &planish_ir::Port| {
        let (ty, mut builder) = (graph.ty(port.value), Builder::new("noise"));
        let noise = noise(&mut rng, &ty.shape.fixed().unwrap());
        let gain = if ty.dtype.is_float() { 1.0 } else { 5.0 };
        let values = noise.values().iter().map(|value: &f32| value * gain).collect();
        let floats = builder.add_constant(Tensor::new(noise.dims(), values));
        let cast = builder.push(Op::Cast { dtype: ty.dtype }, &[floats]).unwrap();
        builder.output("noise", cast);
        run(&builder.finish().unwrap(), &[]).remove(0)
    };
    graph.inputs().iter().map(input).collect()
}

pub fn assert_same(graph: &Graph, copy: &Graph) {
    assert_eq!(ports(copy), ports(graph));
    let inputs = random_inputs(graph);
    let tolerance = if graph.ty(graph.outputs()[0].value).is_quantized() { 1.0 } else { 1e-5 };
    for (want, got) in run(graph, &inputs).iter().zip(run(copy, &inputs)) {
        let is_near = want.to_f64().iter().zip(got.to_f64()).all(|(want, got)| (want - got).abs() <= tolerance);
        assert!(is_near, "{}: {got:?} is not {want:?}", graph.name());
    }
}

fn op_names(graph: &Graph) -> Vec<&'static str> {
    graph.nodes().iter().map(|node| node.op.name()).collect()
}

#[test]
fn rewritten_forms_keep_their_results() {
    let mut refused = vec![];
    for graph in text::parse(include_str!("forms.pir"), None).unwrap().functions {
        assert_same(&graph, &read(write(&graph)));
        match write_for(Runtime::Micro, &graph.clone().into()) {
            Ok(file) => assert_same(&graph, &read(file)),
            Err(error) => {
                assert!(error.contains("Micro"), "{error}");
                refused.push(graph.name().to_owned());
            }
        }
    }
    let lacking = "scatter_repeats scatter_max smallest last_largest suppress_batches shift_left";
    assert_eq!(refused.join(" "), lacking);
}

#[test]
fn unsigned_activations_become_int8_with_the_same_scales() {
    let module = parse(
        "func @main(%x: f32[1,2]) {
          %q = quantize %x : u8<0.05,120>[1,2]
          %w = const i8<axis=0,[0.01,0.02],[0,0]>[2,2] [100,-50,3,7]
          %y = dense %q, %w : u8<0.1,130>[1,2]
          %real = dequantize %y
          return %real
        }",
    );
    let copy = read(write(module.main()));
    assert_eq!(op_names(&copy), ["quantize", "dense", "dequantize"]);
    let elems: Vec<_> = copy.nodes()[..2].iter().map(|node| copy.ty(node.result()).elem()).collect();
    assert_eq!(elems, [int8(0.05, -8), int8(0.1, 2)]);
    assert_same(module.main(), &copy);
}

#[test]
fn legacy_uint8_stays_for_litert_and_is_refused_for_micro() {
    let module = parse(
        "func @main(%x: u8<0.05,120>[1,2]) {
          %w = const u8<0.01,90>[2,2] [100,50,3,7]
          %y = dense %x, %w : u8<0.1,130>[1,2]
          return %y
        }",
    );
    assert_eq!(op_names(&read(write(module.main()))), ["dense"]);
    let refusal = write_for(Runtime::Micro, &module).unwrap_err();
    assert!(refusal.starts_with("dense node `y`: TFLite Micro has no FULLY_CONNECTED"), "{refusal}");
}

#[test]
fn compressed_weights_stay_so_except_for_micro() {
    let module = parse(
        "func @main(%x: f32[1,3,3,2]) {
          %q = const i8<axis=0,[0.01,0.02],[0,0]>[2,2,1,1] [100,-50,3,7]
          %w = dequantize %q
          %y = conv %x, %w {groups=2}
          return %y
        }",
    );
    assert!(op_names(&read(write(module.main()))).contains(&"dequantize"));
    assert_eq!(op_names(&read(write_for(Runtime::Micro, &module).unwrap())), ["conv"]);
}

#[test]
fn open_sizes_stay_open() {
    let module = parse(
        "func @main(%x: f32[batch,size_1,4]) {
          %heads = reshape %x {shape=[batch,size_1,2,2]}
          %ones = const f32[2] [1,2]
          %wide = broadcast %ones {shape=[batch,1,1,2]}
          %y = add %heads, %wide
          return %y
        }",
    );
    let (graph, file) = (module.main(), write(module.main()));
    let reread = |options: ReadOptions| read_with(file.clone(), &options).unwrap().0.main().clone();
    assert_eq!(ports(&reread(ReadOptions { keep_open: true, ..Default::default() })), ports(graph));
    assert_eq!(ports(&reread(ReadOptions::default()))[0].1.shape[..], [1, 1, 4].map(Dim::Fixed));
    for batch in [1, 2, 5] {
        let sizes = vec![batch, 3, 4];
        let copy = reread(ReadOptions { shapes: vec![("x".into(), sizes.clone())], ..Default::default() });
        assert_same(&graph.specialize(&[sizes]).unwrap(), &copy);
    }
    assert!(write_for(Runtime::Micro, &module).unwrap_err().contains("--shape"));
}

#[test]
fn each_function_is_a_signature() {
    let module = parse(
        "func @main(%x: f32[2]) {\n %y = tanh %x\n return %y\n}\nfunc @decode(%z: f32[3]) {\n %e = exp %z\n return %e\n}",
    );
    let file = write_for(Runtime::LiteRt, &module).unwrap();
    let (both, extras) = read_with(file.clone(), &ReadOptions::default()).unwrap();
    assert_eq!(both.functions.iter().map(op_names).collect::<Vec<_>>(), [["tanh"], ["exp"]]);
    let only = |key: &str| read_with(file.clone(), &ReadOptions { signature: Some(key.into()), ..Default::default() });
    assert_same(&module.functions[1], only("decode").unwrap().0.main());
    assert!(only("encode").unwrap_err().to_string().ends_with(r#"are ["serving_default", "decode"]"#));
    let lossy = write_with(&both.main().clone().into(), &extras, Runtime::LiteRt);
    assert!(lossy.is_err_and(|error| error.to_string().contains("--signature")));
}

#[test]
fn a_custom_op_passes_through() {
    let module = parse(
        "func @main(%x: u8<0.5,1>[2]) {
          %a, %b = opaque %x {name=Mine, options=[1,2,3], results=[f32[4],i32[]]}
          return %a, %b
        }",
    );
    let copy = read(write(module.main()));
    assert_eq!(ports(&copy), ports(module.main()));
    assert_eq!(copy.nodes()[0].op, module.main().nodes()[0].op);
}

#[test]
fn an_integer_silu_stays_in_integers() {
    let module = parse("func @main(%x: i8<0.05,3>[64]) {\n %y = silu %x : i8<0.03,-110>[64]\n return %y\n}");
    let copy = read(write(module.main()));
    assert_eq!(op_names(&copy), ["logistic", "mul"]);
    assert_same(module.main(), &copy);
}

#[test]
fn coarse_16_bit_kernels_are_avoided() {
    for (op, length, has_kernel) in
        [("softmax", 64, true), ("softmax", 1000, false), ("log", 4, false), ("rsqrt", 4, false)]
    {
        let types = (format!("i16<0.001,0>[{length}]"), format!("i16<{},0>[{length}]", 1.0 / 32768.0));
        let module = parse(&format!("func @main(%x: {}) {{\n %y = {op} %x : {}\n return %y\n}}", types.0, types.1));
        let expected = if has_kernel { vec![op] } else { vec!["dequantize", op, "quantize"] };
        assert_eq!(op_names(&read(write(module.main()))), expected);
    }
}

#[test]
fn sixteen_bit_layers_sum_in_32_bits_only_where_that_is_safe_and_faster() {
    let bias_dtype = |depth: usize, runtime| {
        let text = format!(
            "pir 1 func @main(%x: i16<0.001,0>[1,{depth}]) {{
               %w = const i8<0.01,0>[1,{depth}] {:?}
               %b = const i64[1] [-140000]
               %y = dense %x, %w, %b : i16<1.0,0>[1,1]
               return %y
             }}",
            vec![127; depth]
        );
        let module = planish_ir::text::parse(&text, None).unwrap();
        let graph = read(planish_tflite::write_with(&module, &Default::default(), runtime).unwrap().file);
        graph.ty(graph.nodes()[0].inputs[2]).dtype
    };
    let cases = [(515, Runtime::LiteRt), (516, Runtime::LiteRt), (515, Runtime::Micro)];
    assert_eq!(cases.map(|(depth, runtime)| bias_dtype(depth, runtime)), [DType::I32, DType::I64, DType::I64]);
}

#[test]
fn a_reshape_of_open_sizes_works_out_the_rest() {
    let module = parse(
        "func @main(%x: f32[batch,size_1]) {
          %frames = reshape %x {shape=[batch,count,4]}
          return %frames
        }",
    );
    let open = ReadOptions { keep_open: true, ..Default::default() };
    let graph = read_with(write(module.main()), &open).unwrap().0.main().clone();
    // The nodes that computed the shape are gone.
    assert_eq!(op_names(&graph), ["reshape"]);
    assert_eq!(ports(&graph.specialize(&[vec![3, 20]]).unwrap())[1].1.shape[..], [3, 5, 4].map(Dim::Fixed));
}

#[test]
fn a_hybrid_layer_leaves_no_unused_node() {
    let mut builder = Builder::new("main");
    let x = builder.input("x", Type::new(DType::F32, [1, 4])).unwrap();
    let weights = planish_ir::ScaledWeights::new(Tensor::new([2, 4], vec![100i8; 8]), vec![0.5, 0.25]).unwrap();
    let y = builder
        .push_narrow_layer(&Op::Dense { input_zero_point: 0 }, planish_ir::Dynamic::Range, x, weights, None)
        .unwrap();
    builder.output("y", y);
    let graph = builder.finish().unwrap();
    assert_eq!(op_names(&read(write(&graph))), op_names(&graph));
}
