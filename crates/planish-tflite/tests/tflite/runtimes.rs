//! What the runtimes' kernels and planners would get wrong is written in another way.

use planish_tflite::{ReadOptions, Runtime, legalize, operators, read_with};

use super::legalize::{assert_same, parse};
use super::*;

fn operator_names(function: &str, runtime: Runtime) -> String {
    let graph = legalize(parse(function).main(), runtime).unwrap();
    operators(&graph).into_iter().flat_map(|operator| operator.names).collect::<Vec<_>>().join(" ")
}

fn one_op(input: &str, op: &str, result: &str) -> String {
    format!("func @main(%x: {input}) {{\n %y = {op} : {result}\n return %y\n}}")
}

#[test]
fn a_node_that_misses_a_precondition_is_computed_in_floats() {
    let resize = |size| {
        format!("resize %x {{sizes=[_,{size},{size},_], scales=[_,_,_,_], filter=linear, coordinates=asymmetric}}")
    };
    let (doubled, stretched) = (resize(24), resize(101));
    let rows = [
        ("i8<0.2,0>[8]", "hard_swish %x", "i8<0.002,0>[8]", true),
        ("i8<0.3,0>[8]", "hard_swish %x", "i8<0.002,0>[8]", false),
        ("i8<0.1,0>[8]", "add %x, %x", "i8<0.001,0>[8]", true),
        ("i8<0.2,0>[8]", "add %x, %x", "i8<0.001,0>[8]", false),
        ("i8<0.1,0>[8]", "mul %x, %x", "i8<0.01,0>[8]", true),
        ("i8<0.1,-128>[8]", "mul %x, %x", "i8<0.01,0>[8]", false),
        ("i16<0.0003,0>[8]", "gelu %x", "i16<0.0002,0>[8]", true),
        ("i16<0.003,0>[8]", "gelu %x", "i16<0.0002,0>[8]", false),
        ("i16<0.00003,0>[8]", "exp %x", "i16<0.0001,0>[8]", true),
        ("i16<0.001,0>[8]", "exp %x", "i16<0.00003,0>[8]", false),
        ("i16<3.0,0>[8]", "tanh %x", "i16<0.000030517578,0>[8]", false),
        ("i16<0.1,0>[65536]", "reduce_mean %x {axes=[0]}", "i16<0.1,0>[]", true),
        ("i16<0.1,0>[65537]", "reduce_mean %x {axes=[0]}", "i16<0.1,0>[]", false),
        ("i8<0.1,0>[1,12,12,1]", &doubled, "i8<0.1,0>[1,24,24,1]", true),
        ("i8<0.1,0>[1,12,12,1]", &stretched, "i8<0.1,0>[1,101,101,1]", false),
    ];
    for (input, op, result, stays_in_integers) in rows {
        let function = one_op(input, op, result);
        let names = operator_names(&function, Runtime::LiteRt);
        assert_eq!(!names.contains("DEQUANTIZE"), stays_in_integers, "{function}: {names}");
        let module = parse(&function);
        assert_same(module.main(), &read(write(module.main())));
    }
    // TFLite Micro's kernel saturates rightly.
    assert_eq!(operator_names(&one_op("i8<0.2,0>[8]", "add %x, %x", "i8<0.001,0>[8]"), Runtime::Micro), "ADD");
}

#[test]
fn sixteen_bits_with_a_zero_point_reach_no_kernel_that_refuses_them() {
    for (op, result, name) in [("tanh %x", 8, "TANH"), ("concat %x, %x {axis=0}", 16, "CONCATENATION")] {
        let function = one_op("i16<0.001,266>[8]", op, &format!("i16<0.001,266>[{result}]"));
        let names = operator_names(&function, Runtime::LiteRt);
        assert!(names.starts_with("CAST SUB MUL") && names.ends_with(&format!("{name} QUANTIZE")), "{names}");
        let module = parse(&function);
        assert_same(module.main(), &read(write(module.main())));
    }
}

#[test]
fn a_tensor_is_copied_only_where_litert_would_overwrite_it() {
    let function = |first: &str, outputs: &str| {
        format!(
            "func @main(%x: f32[24]) {{
               %t = tanh %x
               %sum = {first}
               %rows = reshape %sum {{shape=[4,6]}}
               %z = softmax %rows
               return {outputs}
             }}"
        )
    };
    let at_risk = function("add %t, %x", "%sum, %z");
    assert_eq!(operator_names(&at_risk, Runtime::LiteRt), "TANH ADD RESHAPE MAXIMUM SOFTMAX");
    let module = parse(&at_risk);
    let (once, copy) = (legalize(module.main(), Runtime::LiteRt).unwrap(), read(write(module.main())));
    assert_eq!(legalize(&once, Runtime::LiteRt).unwrap().nodes().len(), once.nodes().len());
    assert_same(module.main(), &copy);
    for (function, runtime) in [
        (at_risk, Runtime::Micro),
        (function("add %t, %x", "%z"), Runtime::LiteRt),
        (function("exp %t", "%sum, %z"), Runtime::LiteRt),
    ] {
        assert!(!operator_names(&function, runtime).contains("MAXIMUM"), "{function}");
    }
}

/// The reader puts a check in front of each gather, so an index that is still negative would fail the run.
#[test]
fn a_negative_index_counts_from_the_end_of_an_open_axis() {
    let lookups = [
        "gather %x, %i {axis=1}",
        "gather %x, %checked {axis=1}",
        "gather %x, %constants {axis=1}",
        "gather_nd %x, %i",
    ];
    for lookup in lookups {
        let module = parse(&format!(
            "func @main(%x: f32[5,size_1,2], %i: i32[9,2]) {{
               %constants = const i32[3] [-1,0,-3]
               %checked = check_indexes %i {{sizes=[size_1], from_end=true}}
               %y = {lookup}
               return %y
             }}"
        ));
        let file = write(module.main());
        for steps in [5, 8] {
            let options = ReadOptions { shapes: vec![("x".into(), vec![5, steps, 2])], ..Default::default() };
            let copy = read_with(file.clone(), &options).unwrap().0;
            assert_same(&module.main().specialize(&[vec![5, steps, 2], vec![9, 2]]).unwrap(), copy.main());
        }
    }
}

#[test]
fn a_resize_is_legalized_to_what_is_read_back() {
    let op = "resize %x {sizes=[_,_,_,_], scales=[_,3,3,_], filter=linear, coordinates=pytorch_half_pixel}";
    let module = parse(&one_op("f32[1,4,4,1]", op, "f32[1,12,12,1]"));
    let legal = legalize(module.main(), Runtime::LiteRt).unwrap();
    assert_eq!(legal.nodes()[0].op, read(write(module.main())).nodes()[0].op);
}

#[test]
fn operators_have_their_own_versions_and_the_file_names_its_oldest_runtime() {
    let module = parse(
        "func @main(%x: f32[1,2,2,2]) {
          %w = const f32[2,1,1,2] [1,2,3,4]
          %halves = const f32[4,1,1,2] [1,2,3,4,5,6,7,8]
          %plain = conv %x, %w
          %large = conv_transpose %plain, %w {strides=[2,2]}
          %positive = clamp %large {min=0.0}
          %wide = concat %positive, %positive {axis=3}
          %grouped = conv %wide, %halves {groups=2}
          return %grouped
        }",
    );
    let operators = operators(&legalize(module.main(), Runtime::LiteRt).unwrap());
    let versions: Vec<_> = operators.iter().map(|operator| (operator.names[0], operator.version)).collect();
    assert_eq!(versions, [("CONV_2D", 1), ("TRANSPOSE_CONV", 3), ("RELU", 1), ("CONCATENATION", 1), ("CONV_2D", 6)]);
    assert!(write(module.main()).windows(6).any(|text| text == b"2.9.0\0"));
    let per_channel = parse(
        "func @main(%x: i8<0.1,0>[1,1]) {
          %w = const i8<axis=0,[0.01,0.02],[0,0]>[2,1] [100,-50]
          %y = dense %x, %w : i8<0.1,0>[1,2]
          return %y
        }",
    );
    assert!(write(per_channel.main()).windows(7).any(|text| text == b"2.10.0\0"));
}

#[test]
fn tied_weights_are_stored_once() {
    let table: Vec<f32> = (0..4096u16).map(f32::from).collect();
    let module = parse(&format!(
        "func @main(%ids: i32[3]) {{
           %table = const f32[256,16] {table:?}
           %rows = gather %table, %ids
           %columns = transpose %table {{perm=[1,0]}}
           %scores = matmul %rows, %columns
           return %scores
         }}"
    ));
    let optimized = planish_opt::optimize(&module, &mut Default::default()).unwrap();
    let table_bytes = size_of_val(&table[..]);
    assert!(write(optimized.main()).len() < table_bytes * 3 / 2);
}

#[test]
fn a_stated_shape_follows_an_open_size_that_a_rewrite_renames() {
    let mut builder = Builder::new("main");
    let sizes = vec![1.into(), planish_ir::Dim::symbol("size_1"), 4.into(), 1.into()];
    let x = builder.input("x", Type::new(DType::F32, sizes)).unwrap();
    let weights = builder.add_constant(Tensor::new([1, 3, 3, 1], vec![0.5f32; 9]));
    let padded = builder.push(conv(1, [2, 2], [1, 1], Padding::Explicit(vec![(1, 1); 2])), &[x, weights]).unwrap();
    let shape = [&builder.ty(padded).shape[..3], &[5.into()]].concat();
    let y = builder.push(Op::Broadcast { shape: shape.into() }, &[padded]).unwrap();
    builder.output("y", y);
    let graph = builder.finish().unwrap();
    let options = ReadOptions { shapes: vec![("x".into(), vec![1, 7, 4, 1])], ..Default::default() };
    let copy = read_with(write(&graph), &options).unwrap().0;
    assert_same(&graph.specialize(&[vec![1, 7, 4, 1]]).unwrap(), copy.main());
}

#[test]
fn plain_integers_reach_the_first_layer_of_micro_without_floats() {
    let rows = [("u8", "i8<1.5,-100>", 1), ("i8", "i8<0.7,3>", 1), ("i16", "i8<0.2,0>", 1), ("u8", "i16<0.01,0>", 2)];
    for (raw, wanted, quantizes) in rows {
        let function = format!(
            "func @main(%x: {raw}[2,8]) {{
              %real = cast %x {{dtype=f32}}
              %y = quantize %real : {wanted}[2,8]
              return %y
            }}"
        );
        assert_eq!(operator_names(&function, Runtime::Micro), vec!["QUANTIZE"; quantizes].join(" "), "{function}");
        let module = parse(&function);
        let (graph, copy) = (module.main(), legalize(module.main(), Runtime::Micro).unwrap());
        let dtype = graph.ty(graph.inputs()[0].value).dtype;
        let bytes: Vec<u8> =
            (0..=255u16).step_by(17).flat_map(|number| number.to_le_bytes().into_iter().take(dtype.size())).collect();
        let inputs = [Tensor::from_bytes(dtype, [2, 8], bytes).unwrap()];
        let [expected, found] = [graph, &copy].map(|graph| run(graph, &inputs).remove(0).to_f64());
        assert!(expected.iter().zip(&found).all(|(a, b)| (a - b).abs() <= 1.0), "{function}: {found:?}");
    }
}

#[test]
fn micro_keeps_grouped_and_dilated_transposed_convolutions_in_integers() {
    let weights: Vec<i32> = (0..4 * 3 * 2 * 2).map(|at| at * 37 % 200 - 100).collect();
    let windows = [
        ("strides=[2,2], padding=same, groups=2", 4, "6,8"),
        ("strides=[1,3], dilations=[2,1], padding=[[0,0],[0,0]], output_padding=[0,1]", 2, "7,12"),
        ("strides=[3,2], dilations=[1,2], padding=[[4,1],[1,3]], groups=2", 4, "4,5"),
    ];
    for (window, channels, sizes) in windows {
        let function = format!(
            "func @main(%x: i8<0.05,7>[2,3,4,{channels}]) {{
              %w = const i8<axis=0,[0.01,0.02,0.01,0.03],[0,0,0,0]>[4,3,2,2] {weights:?}
              %b = const i32[4] [100,-200,0,50]
              %y = conv_transpose %x, %w, %b {{{window}}} : i8<0.03,-5>[2,{sizes},4]
              return %y
            }}"
        );
        let names = operator_names(&function, Runtime::Micro);
        assert!(names.ends_with("CONV_2D") && !names.contains("QUANTIZE"), "{window}: {names}");
        let module = parse(&function);
        assert_same(module.main(), &legalize(module.main(), Runtime::Micro).unwrap());
    }
}
