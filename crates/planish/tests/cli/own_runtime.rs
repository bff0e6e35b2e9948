//! `--runtime planish`, and the choice of methods on held-back samples.

use crate::sandbox::{Sandbox, needs_native};

/// Sure to differ from each other, and to lie between -1 and 1.
fn waves(count: usize) -> Vec<f32> {
    (0..count).map(|at| (at as f32 * at as f32 * 0.37).sin()).collect()
}

/// Two dense layers of 64 around a GELU, which takes no factors. One channel between them is 100 times the others.
fn with_uneven_model() -> Sandbox {
    let size = |channel: usize| if channel == 0 { 100.0 } else { 1.0 };
    let weights = |factor: &dyn Fn(usize) -> f32| -> Vec<f32> {
        waves(4096).iter().zip(0..).map(|(weight, at)| 0.2 * weight * factor(at)).collect()
    };
    let (first, second) = (weights(&|at| size(at / 64)), weights(&|at| 1.0 / size(at % 64)));
    let sandbox = Sandbox::new();
    let layers = format!(
        "%a = const f32[64,64] {first:?}\n%wide = dense %x, %a\n%bent = gelu %wide\n\
         %b = const f32[64,64] {second:?}\n%y = dense %bent, %b"
    );
    sandbox.write("model.pir", format!("pir 2\nfunc @main(%x: f32[1,48,64]) {{\n{layers}\nreturn %y\n}}\n"));
    sandbox.samples("x.npz", &[("x", &[48, 64], &waves(8 * 48 * 64))]);
    sandbox
}

#[test]
fn build_says_what_the_own_runtime_would_gain_and_that_holds() {
    needs_native!();
    let sandbox = with_uneven_model();
    let sqnr = |report: &serde_json::Value| report["outputs"][0]["sqnr_db"].as_f64().unwrap();
    let plain = sandbox.json("build model.pir --calibration x.npz -o plain");
    let own = sandbox.json("build model.pir --calibration x.npz -o own --runtime planish");
    assert!(sqnr(&own) > sqnr(&plain) + 10.0, "{own}");
    let promise = format!("--runtime planish gives {:.1} dB in place of {:.1} dB", sqnr(&own), sqnr(&plain));
    assert!(plain["advice"].to_string().contains(&promise), "{promise}: {}", plain["advice"]);
    assert!(!own["advice"].to_string().contains("--runtime"), "{}", own["advice"]);
    assert_eq!(
        ["pir", "tflite"].map(|format| sandbox.path(&format!("own/model.int8.{format}")).exists()),
        [true, false]
    );

    let [alone, shared] =
        [1, 2].map(|threads| sandbox.run(&format!("own/model.int8.pir --inputs x.npz --threads {threads}")));
    assert_eq!(alone, shared);
}

#[test]
fn a_model_for_the_own_runtime_is_written_only_as_pir() {
    let sandbox = with_uneven_model();
    for file in ["q.tflite", "q.onnx"] {
        let (_, log) =
            sandbox.expect(2, &format!("planish quantize model.pir --calibration x.npz --runtime planish -o {file}"));
        assert!(log.contains("written as .pir") && !sandbox.path(file).exists(), "{log}");
    }
}

#[test]
fn on_avx2_its_layers_multiply_bytes() {
    needs_native!();
    let sandbox = with_uneven_model();
    for (cpu, multiplies_bytes) in [("avx2", true), ("neon-dot", false)] {
        sandbox.expect(
            0,
            &format!("planish quantize model.pir --calibration x.npz --runtime planish --cpu {cpu} -o q.pir"),
        );
        let (_, plan) =
            sandbox.expect(0, "planish compile q.pir --target x86_64-linux --cpu avx2 -o q.o --dump-after plan");
        assert_eq!(plan.contains("u8-s8"), multiplies_bytes, "{cpu}: {plan}");
    }
}

/// Whole numbers up to 255 are exact in the plain range, and in no other. The greatest is too rare to show that it is a limit.
#[test]
fn full_effort_gives_way_where_fast_effort_is_better() {
    needs_native!();
    let sandbox = Sandbox::new();
    sandbox.write(
        "model.pir",
        "pir 2\nfunc @main(%x: f32[1,1]) {\n%w = const f32[1,1] [1]\n%y = dense %x, %w\nreturn %y\n}\n",
    );
    let values: Vec<f32> = (0..64u8).map(|at| if at == 5 { 255.0 } else { f32::from(2 * at) }).collect();
    sandbox.samples("x.npz", &[("x", &[1], &values)]);
    let (_, log) = sandbox.expect(0, "planish quantize model.pir --calibration x.npz -o q.pir -v");
    assert!(log.contains("methods:") && !log.contains("Full wins"), "{log}");
    assert_eq!(sandbox.run("q.pir --inputs x.npz").values::<f32>(), values);
}
