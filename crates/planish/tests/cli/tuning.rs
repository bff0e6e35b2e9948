//! `--tune` and its file.

use crate::sandbox::{Sandbox, needs_native};

const PRODUCT: &str = "pir 1
func @main(%a: f32[12,32], %b: f32[32,32]) {
  %y = matmul %a, %b
  return %y
}
";

#[test]
fn a_file_of_version_1_decides_the_tile() {
    let sandbox = Sandbox::new();
    let stored = include_str!("../fixtures/tuning-1.json");
    sandbox.write("product.pir", PRODUCT);
    sandbox.write("tuning.json", stored);
    let compile = "compile product.pir --target x86_64-linux --cpu avx2 -o net.s";
    sandbox.ok(compile);
    assert!(sandbox.text("net.s").contains("6x2 contraction"));
    sandbox.ok(&format!("{compile} --tune tuning.json"));
    assert!(sandbox.text("net.s").contains("4x2 contraction"));
    assert_eq!(sandbox.text("tuning.json"), stored);
}

#[test]
fn tuning_changes_no_result_and_builds_repeat() {
    needs_native!();
    let sandbox = Sandbox::new();
    sandbox.write("tuning.json", include_str!("../fixtures/tuning-1.json"));
    let tuned = sandbox.run("digits.tflite --inputs few.npz --tune tuning.json");
    assert_eq!(tuned, sandbox.run("digits.tflite --inputs few.npz"));
    let written = sandbox.text("tuning.json");
    assert!(written.contains("49x960x160") && written.matches(" f32 ").count() > 1, "{written}");
    sandbox.ok("compile digits.tflite --tune tuning.json -o net.so");
    assert_eq!(sandbox.text("tuning.json"), written);
}

#[test]
fn another_file_is_not_overwritten() {
    let sandbox = Sandbox::new();
    sandbox.refuses(1, "compile digits.tflite --tune few.npz -o net.o", &["few.npz", "not a tuning file"]);
    sandbox.write("later.json", r#"{"version": 2, "tiles": []}"#);
    sandbox.refuses(1, "compile digits.tflite --tune later.json -o net.o", &["later.json", "newer"]);
}
