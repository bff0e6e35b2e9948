//! Bad models, bad samples and wrong usage: a short error, the right status, and nothing left behind.

use crate::sandbox::{Sandbox, needs_native};

/// Every command that reads a model, with `@` in the model's place.
const MODEL_COMMANDS: [&str; 7] = [
    "build @ --calibration few.npz",
    "inspect @",
    "convert @ -o new.tflite",
    "quantize @ --calibration few.npz -o new.tflite",
    "compile @ -o new.so",
    "run @ --inputs few.npz -o new.npz",
    "bench @",
];

const SAMPLE_COMMANDS: [&str; 4] = [
    "build digits.tflite --calibration @",
    "build digits.tflite --calibration few.npz --inputs @",
    "quantize digits.tflite --calibration @ -o new.tflite",
    "run digits.tflite --inputs @ -o new.npz",
];

#[track_caller]
fn all_refuse(sandbox: &Sandbox, commands: &[&str], file: &str, words: &[&str]) {
    for command in commands {
        sandbox.refuses(1, &command.replace('@', file), &[&[file], words].concat());
    }
}

#[test]
fn missing_truncated_and_foreign_models() {
    let sandbox = Sandbox::new();
    let model = sandbox.read("digits.tflite");
    sandbox.write("half.tflite", &model[..model.len() / 2]);
    sandbox.write("empty.tflite", "");
    sandbox.write("typo.pir", "pir 1\nfunc @main(%x: f32[1]) {\n  %y = tanj %x\n  return %y\n}\n");
    all_refuse(&sandbox, &MODEL_COMMANDS, "absent.tflite", &[]);
    all_refuse(&sandbox, &MODEL_COMMANDS, "half.tflite", &["truncated"]);
    all_refuse(&sandbox, &MODEL_COMMANDS, "empty.tflite", &["not a TFLite model"]);
    all_refuse(&sandbox, &MODEL_COMMANDS, "digits.npz", &["not a TFLite model"]);
    all_refuse(&sandbox, &MODEL_COMMANDS, "typo.pir", &["typo.pir:3:8", "tanj"]);
}

/// Changes what the entry at `position` in a TFLite file's operator codes stands for.
fn set_operator(file: &mut [u8], position: usize, code: u8) {
    let word = |at: usize| i32::from_le_bytes(file[at..][..4].try_into().unwrap()) as isize;
    let follow = |at: usize| at.strict_add_signed(word(at));
    let field =
        |table: usize, slot: usize| table + usize::from(file[table.strict_sub_signed(word(table)) + 4 + 2 * slot]);
    let entry = follow(follow(field(follow(0), 1)) + 4 + 4 * position);
    for at in [field(entry, 0), field(entry, 3)] {
        file[at] = code;
    }
}

#[test]
fn unsupported_ops_are_listed_together_with_their_nodes() {
    const LSH_PROJECTION: u8 = 15;
    const SKIP_GRAM: u8 = 30;
    let sandbox = Sandbox::new();
    let mut model = sandbox.read("digits.tflite");
    set_operator(&mut model, 0, LSH_PROJECTION);
    set_operator(&mut model, 2, SKIP_GRAM);
    sandbox.write("odd.tflite", model);
    all_refuse(&sandbox, &MODEL_COMMANDS, "odd.tflite", &["LSH_PROJECTION", "conv", "pointwise", "SKIP_GRAM", "pool"]);
}

#[test]
fn an_input_too_large_for_memory_is_an_error() {
    let sandbox = Sandbox::new();
    sandbox.refuses(1, "convert open.pir --shape x=1000000000,3 -o new.pir", &["open.pir", "too large"]);
}

#[test]
fn bad_samples() {
    needs_native!();
    let sandbox = Sandbox::new();
    let mut pixels = [0.5; 3 * 64];
    sandbox.samples("flat.npz", &[("image", &[64], &pixels)]);
    sandbox.samples("misnamed.npz", &[("picture", &[8, 8, 1], &pixels), ("photo", &[8, 8, 1], &pixels)]);
    pixels[2 * 64 + 7] = f32::NAN;
    sandbox.samples("nan.npz", &[("image", &[8, 8, 1], &pixels)]);
    sandbox.write("none.npy", b"\x93NUMPY\x01\x00\x39\x00{'descr':'<f4','fortran_order':False,'shape':(0,8,8,1),}\n");
    sandbox.write("half.npz", &sandbox.read("few.npz")[..1000]);
    all_refuse(&sandbox, &SAMPLE_COMMANDS, "flat.npz", &["[N,8,8,1]", "found [3,64]"]);
    all_refuse(&sandbox, &SAMPLE_COMMANDS, "misnamed.npz", &["picture", "image"]);
    all_refuse(&sandbox, &SAMPLE_COMMANDS[..3], "nan.npz", &["sample 2", "image", "NaN"]);
    all_refuse(&sandbox, &SAMPLE_COMMANDS, "none.npy", &["no samples"]);
    all_refuse(&sandbox, &SAMPLE_COMMANDS, "half.npz", &["cut short"]);
    all_refuse(&sandbox, &SAMPLE_COMMANDS, "absent.npz", &[]);
}

#[test]
fn a_float_model_is_never_reported_as_quantized() {
    let sandbox = Sandbox::new();
    sandbox.refuses(1, "quantize digits.tflite -o new.tflite", &["--calibration"]);
    sandbox.refuses(2, "build digits.tflite --recipe int8", &["--calibration"]);
    sandbox.refuses(2, "build digits.tflite --io quantized", &["--calibration"]);
    sandbox.samples("huge.npz", &[("x", &[3], &[3e38; 3])]);
    sandbox.refuses(
        1,
        "quantize open.pir --shape x=1,3 --calibration huge.npz -o new.tflite",
        &["huge.npz", "`y`", "sample 0"],
    );
}

#[test]
fn wrong_usage_has_its_own_status() {
    let sandbox = Sandbox::new();
    sandbox.refuses(2, "convert digits.tflite", &["--output"]);
    sandbox.refuses(2, "convert digits.tflite -o new.txt", &["new.txt", ".tflite or .onnx or .pir"]);
    sandbox.refuses(2, "compile digits.tflite -o new.dll", &["new.dll", ".so"]);
    sandbox.refuses(2, "run digits.tflite --inputs few.npz -o new.npy", &[".npz"]);
    sandbox.refuses(2, "compile digits.tflite -o new.so --name 2-fast", &["2-fast", "starting with a letter"]);
    sandbox.refuses(2, "compile digits.tflite -o new.so --cpu z80", &["avx2"]);
    sandbox.refuses(2, "compile digits.tflite -o new.so --target vax", &["x86_64-linux"]);
    sandbox.refuses(2, "inspect digits.tflite --dump-after lunch", &["fold-constants"]);
    sandbox.refuses(2, "inspect digits.tflite --shape image=1,-8", &["-8"]);
}

#[test]
fn files_of_weights_get_the_line_that_exports_them() {
    let sandbox = Sandbox::new();
    let hints = [
        ("net.keras", r#"load_model("net.keras").export("#),
        ("net.h5", r#"load_model("net.h5").export("#),
        ("net.pt", "torch.onnx.export("),
        ("net.pt2", r#"torch.onnx.export(torch.export.load("net.pt2")"#),
        ("net.safetensors", "export onnx --model '.'"),
        ("net.gguf", "export onnx"),
    ];
    for (file, line) in hints {
        sandbox.write(file, "weights");
        all_refuse(&sandbox, &["inspect @"], file, &[line]);
    }
}

#[test]
fn a_hub_folder_stands_for_its_onnx_file() {
    let sandbox = Sandbox::new();
    std::fs::create_dir_all(sandbox.path("hub/onnx")).unwrap();
    sandbox.write("hub/config.json", "{}");
    sandbox.refuses(1, "inspect hub", &["export onnx --model 'hub'"]);
    sandbox.ok("convert digits.tflite -o hub/onnx/encoder.onnx");
    let described = sandbox.json("inspect hub");
    assert_eq!(described, sandbox.json("inspect hub/onnx/encoder.onnx"));
    sandbox.write("hub/onnx/decoder.onnx", "damaged");
    sandbox.refuses(2, "inspect hub", &["several", "hub/onnx/decoder.onnx", "hub/onnx/encoder.onnx"]);
    std::fs::rename(sandbox.path("hub/onnx/encoder.onnx"), sandbox.path("hub/onnx/model.onnx")).unwrap();
    assert_eq!(sandbox.json("inspect hub")["inputs"], described["inputs"]);
}

#[test]
fn tensorflow_flags_reach_its_reader_and_no_other() {
    let sandbox = Sandbox::new();
    sandbox.write("lists.pb", include_bytes!("../../../planish-tensorflow/tests/tensorflow/fixtures/functional.pb"));
    sandbox.refuses(1, "inspect lists.pb --fetch out/growing", &["lists.pb", "--list-capacity"]);
    assert!(sandbox.ok("inspect lists.pb --feed x:0 --fetch out/growing --list-capacity 3").contains("x:0"));
    sandbox.refuses(1, "inspect lists.pb --signature serve", &["no signatures"]);
    sandbox.refuses(2, "inspect digits.tflite --list-capacity 3", &["for TensorFlow models"]);
}

#[test]
fn a_name_that_gets_two_values_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.ok("convert open.pir -o open.onnx");
    for (flags, flag) in [
        ("--shape x=1,3 --shape x=2,3", "--shape"),
        ("--constant x=1 --constant x=2", "--constant"),
        ("--constant x=1 --state x=y", "--constant"),
    ] {
        sandbox.refuses(2, &format!("convert open.onnx {flags} -o new.pir"), &[flag, "\"x\""]);
    }
    sandbox.ok("convert open.onnx --shape x=2,3 --shape x=2,3 -o new.pir");
}
