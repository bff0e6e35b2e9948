//! Where a model begins and ends, and in which types: `--feed`, `--fetch` and `--io`.

use planish::Model;

use crate::sandbox::{Sandbox, largest_difference};

const TWO_LAYERS: &str = "pir 1
func @main(%x: f32[1,2], %ids: i32[1]) {
  %w = const f32[2,2] [1,0.5,-0.25,1]
  %hidden = dense %x, %w
  %y = dense %hidden, %w
  return %y, %hidden, %ids
}
";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("two.pir", TWO_LAYERS);
    sandbox
}

/// Each input and output, with the type of its elements.
fn ports(sandbox: &Sandbox, file: &str) -> String {
    let model = Model::load(sandbox.path(file)).unwrap();
    let ports = model.inputs().into_iter().chain(model.outputs());
    let dtype = |port: &planish::Port| port.to_string().split(['[', '<', ' ']).next().unwrap().to_owned();
    ports.map(|port| format!("{}:{}", port.name(), dtype(&port))).collect::<Vec<_>>().join(" ")
}

#[test]
fn planish_s_own_files_are_cut_too() {
    let sandbox = sandbox();
    sandbox.ok("convert two.pir --feed hidden --fetch y -o back.pir");
    assert_eq!(ports(&sandbox, "back.pir"), "hidden:f32 y:f32");
    assert_eq!(sandbox.text("back.pir").matches("= dense").count(), 1);
    sandbox.refuses(1, "inspect two.pir --fetch lunch", &["two.pir", "lunch"]);
    sandbox.refuses(2, "inspect two.pir --fetch y --fetch y", &["twice"]);
}

#[test]
fn each_port_gets_its_own_type() {
    let sandbox = sandbox();
    sandbox.samples("x.npz", &[("x", &[1, 2], &[1.0, 0.0, 0.0, 1.0, -1.0, 0.5, 0.25, -1.0])]);
    let model = "two.pir --fetch y --fetch hidden";
    let float = sandbox.run(&format!("{model} --inputs x.npz --engine reference"));
    for (flags, expected) in [
        ("--io uint8", "x:u8 y:u8 hidden:u8"),
        ("--io x=uint8 --io hidden=quantized", "x:u8 y:f32 hidden:i8"),
        ("--io quantized --io x=float --io y=float", "x:f32 y:f32 hidden:i8"),
    ] {
        sandbox.ok(&format!("quantize {model} --calibration x.npz {flags} -o int8.tflite"));
        assert_eq!(ports(&sandbox, "int8.tflite"), expected);
        assert!(largest_difference(&float, &sandbox.run("int8.tflite --inputs x.npz --engine reference")) < 0.05);
    }
    let refused = |flags: &str| format!("quantize {model} --calibration x.npz {flags} -o no.tflite");
    sandbox.refuses(2, &refused("--io lunch=uint8"), &["lunch", "hidden"]);
    sandbox.refuses(1, &refused("--io uint8 --recipe int16x8"), &["i16", "=quantized"]);
    sandbox.refuses(2, "quantize two.pir --calibration x.npz --io ids=uint8 -o no.tflite", &["ids", "i32"]);
}
