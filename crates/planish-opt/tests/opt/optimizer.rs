//! The optimizer as a whole: its switches, its ports and its speed.

use planish_ir::{BinaryOp, Builder, DType, Module, Op, Rounding, Tensor, Type, Window, f16, text};
use planish_opt::{Driver, channels_last, lower, optimize};
use rand::SeedableRng;
use rand::rngs::SmallRng;

use crate::{evaluate, random_inputs};

fn op_names(module: &Module) -> Vec<&'static str> {
    module.main().nodes().iter().map(|node| node.op.name()).collect()
}

/// Residual blocks of a channels-first convolution, a scale and a ReLU.
fn channels_first_model(blocks: usize) -> Module {
    let mut graph = Builder::new("main");
    let mut x = graph.input("x", Type::new(DType::F32, [1, 2, 3, 4])).unwrap();
    for block in 0..blocks {
        let weights = graph.add_constant(Tensor::new([2, 1, 1, 2], vec![1.0, -2.0, 0.5, block as f32]));
        let scale = graph.add_constant(Tensor::new([2, 1, 1], vec![2f32, 4.0]));
        let last = graph.push(Op::Transpose { perm: vec![0, 2, 3, 1] }, &[x]).unwrap();
        let conv = Op::Conv { window: Window::unit(2), groups: 1, input_zero_point: 0 };
        let conv = graph.push(conv, &[last, weights]).unwrap();
        let first = graph.push(Op::Transpose { perm: vec![0, 3, 1, 2] }, &[conv]).unwrap();
        let scaled = graph.push(Op::Binary(BinaryOp::Mul), &[first, scale]).unwrap();
        let sum = graph.push(Op::Binary(BinaryOp::Add), &[x, scaled]).unwrap();
        x = graph.push(Op::clamp(0.0, f32::INFINITY), &[sum]).unwrap();
    }
    graph.output("y", x);
    graph.finish().unwrap().into()
}

/// The clock ticks for which this thread has run. Unlike the time of day, they do not grow on a busy machine.
fn cpu_ticks() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/thread-self/stat").ok()?;
    status.rsplit_once(") ")?.1.split(' ').nth(11)?.parse().ok()
}

#[test]
fn time_grows_linearly_up_to_ten_thousand_layers() {
    let ticks = |blocks| {
        let (module, start) = (channels_first_model(blocks), cpu_ticks()?);
        let optimized = optimize(&module, &mut Driver::default()).unwrap();
        assert_eq!(optimized.main().nodes().len(), 3 * blocks + 2);
        Some(cpu_ticks()? - start)
    };
    let Some((small, large)) = ticks(1_000).zip(ticks(10_000)) else {
        return eprintln!("skipped: this system does not tell a thread's CPU time");
    };
    println!("{small} ticks for 1,000 layers, and {large} for 10,000");
    // Caches make it more than 10 times as many; quadratic work would make it 100.
    assert!(large < 30 * (small + 1));
}

#[test]
fn channels_last_ports_leave_no_transpose() {
    let source = channels_first_model(1);
    let converted = channels_last(&source, &["x".into(), "y".into()]).unwrap();
    let converted = optimize(&converted, &mut Driver::default()).unwrap();
    assert_eq!(op_names(&converted), ["conv", "add", "clamp"]);

    let to_last = "pir 1 func @main(%x: f32[1,2,3,4]) { %y = transpose %x {perm=[0,2,3,1]} return %y }";
    let to_last = text::parse(to_last, None).unwrap();
    let run = |module, inputs: Vec<Tensor>| evaluate(module, Rounding::Fast, &inputs);
    let inputs = random_inputs(source.main(), &mut SmallRng::seed_from_u64(1));
    assert_eq!(run(&converted, run(&to_last, inputs.clone())), run(&to_last, run(&source, inputs)));
}

#[test]
fn channels_last_needs_a_port_with_spatial_axes() {
    let module = text::parse("pir 1 func @main(%x: f32[1,2]) { %y = tanh %x return %y }", None).unwrap();
    let error = |name: &str| channels_last(&module, &[name.into()]).unwrap_err().to_string();
    assert_eq!(error("z"), "no input or output is named `z`; there are `x`, `y`");
    assert_eq!(error("y"), "`y` of shape [1,2] cannot be channels-last: it needs batch, channel and spatial axes");
}

#[test]
fn each_limit_allows_one_more_rewrite() {
    let module = channels_first_model(2);
    let run = |limit| {
        let mut driver = Driver::default().stop_after(limit);
        (text::print(&optimize(&module, &mut driver).unwrap()), driver.rewrites())
    };
    let (complete, total) = run(None);
    let steps: Vec<_> = (0..=total).map(|limit| run(Some(limit))).collect();
    assert!(steps.iter().map(|step| step.1).eq(0..=total));
    assert!(steps.windows(2).all(|pair| pair[0].0 != pair[1].0));
    assert_eq!(steps[0].0.matches("transpose").count(), 4);
    assert_eq!(steps[total].0, complete);
}

#[test]
fn f16_weights_stay_small_for_export_and_take_in_scales_for_execution() {
    let mut graph = Builder::new("main");
    let x = graph.input("x", Type::new(DType::F32, [1, 1000])).unwrap();
    let stored = graph.add_constant(Tensor::new([2, 1000], vec![f16::ONE; 2000]));
    let weights = graph.push(Op::Cast { dtype: DType::F32 }, &[stored]).unwrap();
    let dense = graph.push(Op::Dense { input_zero_point: 0 }, &[x, weights]).unwrap();
    let scale = graph.add_constant(Tensor::scalar(3f32));
    let y = graph.push(Op::Binary(BinaryOp::Mul), &[dense, scale]).unwrap();
    graph.output("y", y);
    let module = graph.finish().unwrap().into();
    assert_eq!(op_names(&optimize(&module, &mut Driver::default()).unwrap()), ["cast", "dense", "mul"]);
    assert_eq!(op_names(&lower(&module, Rounding::Fast, &mut Driver::default()).unwrap()), ["dense"]);
}

#[test]
fn shared_weights_are_not_copied_to_take_in_a_scale() {
    for (factors, expected) in [([2f32, 3.0], &["dense", "mul", "dense", "mul"][..]), ([2.0, 2.0], &["dense", "dense"])]
    {
        let mut graph = Builder::new("main");
        let weights = graph.add_constant(Tensor::new([32, 32], (0..1024).map(|at| at as f32).collect()));
        for (branch, factor) in factors.into_iter().enumerate() {
            let x = graph.input(&format!("x{branch}"), Type::new(DType::F32, [1, 32])).unwrap();
            let y = graph.push(Op::MatMul { input_zero_point: 0 }, &[x, weights]).unwrap();
            let factor = graph.add_constant(Tensor::scalar(factor));
            let y = graph.push(Op::Binary(BinaryOp::Mul), &[y, factor]).unwrap();
            graph.output(&format!("y{branch}"), y);
        }
        let optimized = optimize(&graph.finish().unwrap().into(), &mut Driver::default()).unwrap();
        assert_eq!(op_names(&optimized), expected);
        assert!(optimized.main().weight_bytes() < 4200);
    }
}

#[test]
fn a_value_times_its_gate_is_one_table_with_the_same_bits() {
    let silu = |gate_reads: &str| {
        let source = format!(
            "pir 2 func @main(%x: i8<0.06,9>[256], %copy: i8<0.06,9>[256]) {{
               %gate = logistic {gate_reads} : i8<0.00390625,-128>[256]
               %y = mul %gate, %x : i8<0.03,-119>[256]
               return %y }}"
        );
        text::parse(&source, None).unwrap()
    };
    let every_value = vec![Tensor::vector((i8::MIN..=i8::MAX).collect()); 2];
    for rounding in [Rounding::Fast, Rounding::Tflm] {
        assert_eq!(op_names(&lower(&silu("%x"), rounding, &mut Driver::default()).unwrap()), ["table"]);
        assert_eq!(evaluate(&silu("%x"), rounding, &every_value), evaluate(&silu("%copy"), rounding, &every_value));
    }
}

#[test]
fn an_integer_product_is_the_float_layer_and_survives_the_optimizer() {
    let layer = |weights: &str| {
        let source = format!(
            "pir 2 func @main(%x: f32[1,3,3,2]) {{
               %q = quantize %x : i8<1.0,-3>[1,3,3,2]
               %real = dequantize %q
               {weights}
               %b = const f32[2] [0.5,-0.25]
               %y = conv %real, %weights, %b {{padding=same}}
               return %y }}"
        );
        text::parse(&source, None).unwrap()
    };
    let narrow =
        layer("%w = const i8<axis=0,[0.5,0.25],[0,0]>[2,1,2,2] [2,-4,6,8,4,8,-12,16] %weights = dequantize %w");
    let float = layer("%weights = const f32[2,1,2,2] [1.0,-2.0,3.0,4.0,1.0,2.0,-3.0,4.0]");
    let saved = text::print(&optimize(&narrow, &mut Driver::default()).unwrap());
    let lowered = lower(&text::parse(&saved, None).unwrap(), Rounding::Fast, &mut Driver::default()).unwrap();
    let conv = lowered.main().nodes().iter().find(|node| node.op.name() == "conv").unwrap();
    assert_eq!(lowered.main().ty(conv.result()).dtype, DType::I32);
    let inputs = random_inputs(float.main(), &mut SmallRng::seed_from_u64(1));
    assert_eq!(planish_interp::run(lowered.main(), &inputs).unwrap(), evaluate(&float, Rounding::Fast, &inputs));
}
