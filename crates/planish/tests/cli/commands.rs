//! Each command on good input.

use planish_ir::DType;
use serde_json::json;

use crate::sandbox::{Sandbox, largest_difference, needs_native};

const DIGITS_MACS: u64 = 64 * 32 * 9 + 64 * 32 * 9 + 64 * 32 * 64 + 1024 * 10;

#[test]
fn demo_quantizes_with_little_loss_and_writes_four_files() {
    needs_native!();
    let sandbox = Sandbox::new();
    let report = sandbox.json("demo");
    assert_eq!(
        report["files"],
        json!(["out/digits.h", "out/digits.int8.tflite", "out/libdigits.so", "out/report.html"])
    );
    assert_eq!(std::fs::read_dir(sandbox.path("out")).unwrap().count(), 4);
    assert_eq!(report["before"]["model_bytes"], sandbox.read("digits.tflite").len());
    assert_eq!(report["after"]["model_bytes"], sandbox.read("out/digits.int8.tflite").len());
    assert_eq!(report["after"]["library_bytes"], sandbox.read("out/libdigits.so").len());
    assert_eq!((&report["samples"], &report["warnings"]), (&json!(500), &json!([])));
    let output = &report["outputs"][0];
    assert!(
        output["sqnr_db"].as_f64().unwrap() > 30.0 && output["top1_agreement"].as_f64().unwrap() > 0.99,
        "{output}"
    );
}

#[test]
fn build_reports_the_error_that_the_written_model_has() {
    needs_native!();
    let sandbox = Sandbox::new();
    let report =
        sandbox.json("build digits.tflite --calibration digits.npz --inputs few.npz --io quantized --name net");
    let float = sandbox.run("digits.tflite --inputs few.npz --engine reference").to_f64();
    let int8 = sandbox.run("out/net.int8.tflite --inputs few.npz --engine reference").to_f64();
    let mean = |index: usize| float.iter().skip(index % 10).step_by(10).sum::<f64>() / 20.0;
    let signal: f64 = float.iter().enumerate().map(|(index, value)| (value - mean(index)).powi(2)).sum();
    let noise: f64 = float.iter().zip(&int8).map(|(a, b)| (a - b).powi(2)).sum();
    let reported = report["outputs"][0]["sqnr_db"].as_f64().unwrap();
    assert!((reported - 10.0 * (signal / noise).log10()).abs() < 0.01, "{report}");
    assert_eq!((&report["samples"], &report["sample_source"]), (&json!(20), &json!("inputs")));
    assert!(sandbox.text("out/report.html").contains(&format!("{reported:.1} dB")));
}

#[test]
fn build_without_samples_compiles_the_model_as_it_is() {
    needs_native!();
    let sandbox = Sandbox::new();
    let report = sandbox.json("build digits.tflite -o deep/er");
    assert_eq!((&report["recipe"], &report["sample_source"]), (&json!(null), &json!("random")));
    assert!(report["outputs"][0]["sqnr_db"].as_f64().unwrap() > 70.0, "{report}");
    assert_eq!(sandbox.json("inspect deep/er/digits.optimized.tflite")["macs"], DIGITS_MACS);
}

#[test]
fn build_warns_of_samples_that_show_nothing_or_that_ruin_the_model() {
    needs_native!();
    let sandbox = Sandbox::new();
    let digits = sandbox.arrays("few.npz").remove(0).1;
    sandbox.samples("same.npz", &[("image", &[8, 8, 1], &digits.values()[..64].repeat(5))]);
    let stderr = sandbox.expect(0, "planish build digits.tflite --calibration same.npz").1;
    assert!(stderr.contains("warning: 4 of 5 samples are duplicates"), "{stderr}");

    let pixels: Vec<f32> = digits.values::<f32>().iter().map(|value| value * 255.0).collect();
    sandbox.samples("pixels.npz", &[("image", &[8, 8, 1], &pixels)]);
    let stderr = sandbox.expect(0, "planish build digits.tflite --calibration pixels.npz --inputs few.npz").1;
    assert!(stderr.contains("spans 0.0 to 255.0") && stderr.contains("is far from the source"), "{stderr}");
    assert!(sandbox.text("out/report.html").contains("is far from the source"));
}

#[test]
fn inspect_counts_the_demo_model() {
    let sandbox = Sandbox::new();
    let summary = sandbox.json("inspect digits.tflite --cpu avx2");
    let input = json!({"name": "image", "type": "f32", "shape": [1, 8, 8, 1], "scale": null, "zero_point": null});
    assert_eq!(summary["inputs"], json!([input]));
    assert_eq!(summary["macs"], DIGITS_MACS);
    assert_eq!(summary["weight_bytes"], 4 * (32 * 10 + 32 * 10 + 64 * 33 + 10 * 1025));
    assert!(summary["ops"].as_array().unwrap().contains(&json!({"op": "dense", "count": 1, "macs": 10240})));
    assert!(sandbox.ok("inspect digits.tflite --cpu avx2").contains("178,176"));
}

#[test]
fn convert_through_text_and_back_keeps_the_results() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.ok("convert digits.tflite -o text.pir"), "wrote text.pir\nwrote text.pir.bin\n");
    sandbox.ok("convert text.pir -o back.tflite");
    let run = |model: &str| sandbox.run(&format!("{model} --inputs few.npz --engine reference"));
    assert_eq!(run("back.tflite"), run("digits.tflite"));
}

#[test]
fn quantize_keeps_float_ports_unless_told_otherwise() {
    let sandbox = Sandbox::new();
    let float = sandbox.run("digits.tflite --inputs few.npz --engine reference");
    for (flags, stored) in [("", DType::F32), (" --io quantized --recipe int8 --effort fast", DType::I8)] {
        sandbox.ok(&format!("quantize digits.tflite --calibration few.npz -o int8.tflite{flags}"));
        assert!(sandbox.read("int8.tflite").len() < sandbox.read("digits.tflite").len() / 2);
        assert_eq!(sandbox.json("inspect int8.tflite --cpu avx2")["inputs"][0]["type"], stored.name());
        let real = sandbox.run("int8.tflite --inputs few.npz --engine reference");
        assert!(largest_difference(&real, &float) < 0.1);
        assert_eq!(sandbox.run("int8.tflite --inputs few.npz --engine reference --raw").dtype(), stored);
    }
}

#[test]
fn run_gives_the_reference_results_on_every_cpu_at_hand() {
    needs_native!();
    let sandbox = Sandbox::new();
    sandbox.ok("quantize digits.tflite --calibration few.npz -o int8.tflite");
    for (model, tolerance) in [("digits.tflite", 1e-5), ("int8.tflite", 0.0), ("int8.tflite --rounding tflm", 0.0)] {
        let expected = sandbox.run(&format!("{model} --inputs few.npz --engine reference"));
        assert_eq!(expected.dims(), [20, 1, 10]);
        for cpu in planish_kernel::Cpu::ALL.into_iter().filter(|&cpu| planish_runtime::host_supports(cpu)) {
            let native = sandbox.run(&format!("{model} --inputs few.npz --stream --cpu {cpu}"));
            assert!(largest_difference(&native, &expected) <= tolerance, "{model} on {cpu}");
        }
    }
}

#[test]
fn ports_keep_their_names_and_order() {
    needs_native!();
    let sandbox = Sandbox::new();
    sandbox.samples("in.npz", &[("a", &[3], &[1.0, 2.0, 3.0]), ("z", &[3], &[10.0; 3])]);
    sandbox.ok("convert ports.pir -o ports.tflite");
    for model in ["ports.pir", "ports.tflite", "ports.tflite --engine reference"] {
        sandbox.run(&format!("{model} --inputs in.npz"));
        let arrays = sandbox.arrays("result.npz");
        let found: Vec<(&str, &[f32])> = arrays.iter().map(|(name, array)| (&**name, array.values())).collect();
        let (difference, a) = (&[9.0, 8.0, 7.0][..], &[1.0, 2.0, 3.0][..]);
        assert_eq!(found, [("out/1", difference), ("echo", a), ("again", difference)], "{model}");
    }
}

#[test]
fn an_open_dimension_comes_from_the_flag_or_the_samples() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.json("inspect open.pir")["outputs"][0]["shape"], json!([null, 3]));
    assert_eq!(sandbox.json("inspect open.pir --cpu avx2 --shape x=5,3")["outputs"][0]["shape"], json!([5, 3]));
    sandbox.refuses(1, "compile open.pir --cpu avx2 -o open.so", &["open.pir", "--shape x=1,3"]);
    sandbox.refuses(1, "inspect open.pir --shape y=1,3", &[r#"the inputs are ["x"]"#]);
    sandbox.refuses(1, "inspect open.pir --shape x=1,4", &["[batch,3]"]);
    sandbox.ok("convert open.pir -o still.pir");
    assert!(sandbox.text("still.pir").contains("f32[batch,3]"));
    sandbox.samples("in.npz", &[("x", &[2, 3], &[1.5; 6])]);
    let doubled = sandbox.run("open.pir --inputs in.npz --engine reference");
    assert_eq!((doubled.dims(), doubled.values::<f32>()), (&[1, 2, 3][..], &[3.0; 6][..]));
}

#[test]
fn bench_profiles_each_layer_under_its_source_name() {
    needs_native!();
    let sandbox = Sandbox::new();
    let benchmark = sandbox.json("bench digits.tflite --profile");
    let (best, median) = (benchmark["latency_us"].as_f64().unwrap(), benchmark["median_us"].as_f64().unwrap());
    assert!(0.0 < best && best <= median, "{benchmark}");
    let steps = benchmark["profile"]["steps"].as_array().unwrap();
    assert_eq!(steps.iter().map(|step| step["macs"].as_u64().unwrap()).sum::<u64>(), DIGITS_MACS);
    for layer in ["conv", "depthwise", "pointwise", "dense"] {
        let has_a_share = |step: &serde_json::Value| step["share_of_peak"].as_f64().is_some_and(|share| share > 0.0);
        assert!(steps.iter().any(|step| step["layer"] == layer && has_a_share(step)), "{benchmark}");
    }
}

#[test]
fn a_profile_holds_each_step_against_its_roofline() {
    needs_native!();
    let sandbox = Sandbox::new();
    let weights = |count: usize| (0..count).map(|at| format!("0.{}1", at % 97)).collect::<Vec<_>>().join(",");
    let model = format!(
        "pir 1 func @main(%rows: f32[50,64], %image: f32[1,24,24,32], %a: f32[3000], %b: f32[3000]) {{
           %w = const f32[64,64] [{}]
           %dense = dense %rows, %w
           %filter = const f32[32,3,3,32] [{}]
           %conv = conv %image, %filter
           %sum = add %a, %b
           return %dense, %conv, %sum
         }}",
        weights(64 * 64),
        weights(32 * 9 * 32)
    );
    sandbox.write("steps.pir", model);
    let profile = &sandbox.json("bench steps.pir --cpu avx2 --profile")["profile"];
    let (steps, roofline) = (profile["steps"].as_array().unwrap(), &profile["roofline"]);
    let number = |value: &serde_json::Value| value.as_f64().unwrap();
    // A limit times the measured rate is a count, whatever the machine's speed.
    let work = |layer: &str, by: &str, rate: &serde_json::Value| {
        let step = steps.iter().find(|step| step["layer"] == layer && step["limit"]["by"] == by);
        (1e3 * number(&step.expect(layer)["limit"]["time_us"]) * number(rate)).round() as usize
    };
    assert_eq!(work("dense", "compute", &profile["peak_f32_gmacs"]), 50 * 64 * 64);
    assert_eq!(work("sum", "memory", &roofline["cache_gb_per_s"]), 3 * 4 * 3000);
    // Winograd's algorithm makes fewer products than the model has.
    assert!(work("conv", "compute", &profile["peak_f32_gmacs"]) < 22 * 22 * 32 * 9 * 32 / 2);
    let sum: f64 = steps.iter().filter_map(|step| step["limit"]["time_us"].as_f64()).sum();
    assert!((sum / number(&roofline["limit_us"]) - 1.0).abs() < 1e-9 && number(&roofline["share"]) > 0.0, "{profile}");
}

#[test]
fn optimizing_for_size_keeps_a_library_near_its_model() {
    needs_native!();
    let sandbox = Sandbox::new();
    let weights: Vec<String> = (0..48 * 9 * 48).map(|at| format!("{:.3}", (at as f32).sin())).collect();
    let layer = format!("%w = const f32[48,3,3,48] [{}] %y = conv %x, %w", weights.join(","));
    sandbox.write("wide.pir", format!("pir 1 func @main(%x: f32[1,14,14,48]) {{ {layer} return %y }}"));
    let fast = sandbox.json("build wide.pir");
    let (stdout, stderr) = sandbox.expect(0, "planish build wide.pir --optimize size");
    let (model, small) = (sandbox.read("out/wide.optimized.tflite").len(), sandbox.read("out/libwide.so").len());
    assert!(small < model * 115 / 100 + 20_000 && !stderr.contains("warning"), "{small} {model} {stderr}");
    assert!(fast["after"]["library_bytes"].as_u64().unwrap() > 2 * model as u64, "{fast}");
    assert_eq!(fast["alternative"]["library_bytes"], small);
    assert!(stdout.contains("With --optimize speed, the library has") && stdout.contains("x larger)"), "{stdout}");
}

#[test]
fn dumps_and_logs_go_to_standard_error() {
    let sandbox = Sandbox::new();
    let compile = "planish compile digits.tflite --cpu avx2 -o net.o";
    assert_eq!(sandbox.expect(0, compile), ("wrote net.h\nwrote net.o\n".to_owned(), String::new()));
    let dumped = sandbox.expect(0, &format!("{compile} --dump-after all")).1;
    let stages: Vec<&str> = dumped.lines().filter_map(|line| line.strip_prefix("// after ")).collect();
    let passes: Vec<&str> = planish_opt::PASSES.iter().map(|pass| pass.name).collect();
    assert_eq!(stages, [&["import"], &passes[..], &["plan", "kernels"]].concat());
    assert!(stages.iter().all(|&dumped| planish::internal::stages().any(|stage| stage == dumped)));
    let (stdout, stderr) = sandbox.expect(0, &format!("{compile} --dump-after plan -v --json"));
    assert!(serde_json::from_str::<serde_json::Value>(&stdout).is_ok());
    assert_eq!(stderr.matches("// after ").count(), 1);
    assert!(stderr.contains("fold-constants: ") && stderr.contains("kernels: "), "{stderr}");
}
