//! `--target c`: the files, their figures and the budgets.

use crate::recurrent;
use crate::sandbox::Sandbox;

/// Valid as C and as C++. It prints the scores of each image.
const PROGRAM: &str = r#"
#include <stdio.h>
#include "net.h"

static unsigned char workspace[NET_WORKSPACE_SIZE];

int main(void) {
    float image[64], scores[10];
    FILE *in = fopen("images.bin", "rb"), *out = fopen("scores.bin", "wb");
    net_init(workspace);
    while (fread(image, sizeof image, 1, in)) {
        if (!net_supported() || net_invoke(image, scores, workspace)) return 1;
        fwrite(scores, sizeof scores, 1, out);
    }
    return fclose(out);
}
"#;

fn with_int8_model() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.ok("quantize digits.tflite --calibration few.npz -o int8.tflite");
    sandbox
}

#[test]
fn c_called_from_cpp_gives_the_bits_of_the_reference() {
    let sandbox = with_int8_model();
    sandbox.write("main.cpp", PROGRAM);
    sandbox.write("images.bin", sandbox.arrays("few.npz")[0].1.bytes());
    for (flags, rounding) in [("--target c", "tflm"), ("--cpu cortex-m4 --rounding fast", "fast")] {
        let expected = sandbox.run(&format!("int8.tflite --inputs few.npz --engine reference --rounding {rounding}"));
        sandbox.ok(&format!("compile int8.tflite -o net.c {flags}"));
        sandbox.expect(0, "cc -std=c99 -O2 -Wall -Wextra -Werror -c net.c");
        sandbox.expect(0, "c++ -Wall -Wextra -Werror main.cpp net.o -o program");
        sandbox.expect(0, sandbox.path("program").to_str().unwrap());
        assert!(sandbox.read("scores.bin") == *expected.bytes(), "{flags}");
    }
}

#[test]
fn budgets_hold_to_the_byte_and_name_the_layers() {
    let sandbox = with_int8_model();
    let figures = sandbox.json("inspect int8.tflite --target c");
    let [ram, flash] = ["ram_bytes", "flash_bytes"].map(|field| figures[field].as_u64().unwrap());
    let compile = "compile int8.tflite -o net.c";
    sandbox.refuses(1, &format!("{compile} --max-ram {}", ram - 1), &["1 more than --max-ram", "pointwise"]);
    sandbox.refuses(1, &format!("{compile} --max-flash {}", flash - 1), &["1 more than --max-flash", "pointwise"]);
    let written = sandbox.json(&format!("{compile} --max-ram {ram} --max-flash {flash}"));
    assert!(written["ram_bytes"] == ram && written["flash_bytes"] == flash);
    assert!(sandbox.text("net.h").contains(&format!("NET_WORKSPACE_SIZE {ram}\n")));
    sandbox.ok(&format!("{compile} --max-ram {}K", ram.div_ceil(1024)));
}

#[test]
fn flags_that_do_not_go_with_c_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.refuses(2, "compile digits.tflite --target c -o net.so", &["net.so", "end in .c"]);
    sandbox.refuses(2, "compile digits.tflite --max-ram 1M -o net.o", &["net.o", "end in .c"]);
    sandbox.refuses(2, "compile digits.tflite --cpu avx2 -o net.c", &["generic, cortex-m0, ", "cortex-m55"]);
    sandbox.refuses(2, "compile digits.tflite --max-ram lots -o net.c", &["lots"]);
    sandbox.refuses(2, "build digits.tflite --cpu cortex-m4", &["not cortex-m4", "--target c"]);
    sandbox.refuses(2, "build digits.tflite --max-ram 1M", &["--target c"]);
    sandbox.refuses(2, "build digits.tflite --target c --separate-weights", &["--separate-weights"]);
    sandbox.refuses(2, "bench digits.tflite --target c", &["does not run C"]);
}

const BUILD: &str = "build digits.tflite --calibration few.npz --effort fast --target c --name net";

#[test]
fn build_reports_what_compile_gives_for_its_file() {
    let sandbox = Sandbox::new();
    let report = sandbox.json(&format!("{BUILD} --cpu cortex-m55"));
    let compiled = sandbox.json("compile out/net.int8.tflite --cpu cortex-m55 -o net.c");
    assert!(sandbox.read("net.c") == sandbox.read("out/net.c"));
    assert!(report["checked_samples"] == 4 && report["outputs"][0]["sqnr_db"].as_f64().unwrap() > 25.0, "{report}");

    let layers = report["layer_costs"].as_array().unwrap();
    let of_layers = |field: &'static str| layers.iter().map(move |layer| layer[field].as_u64().unwrap());
    assert!(layers.iter().any(|layer| layer["name"] == "pointwise"));
    for field in ["ram_bytes", "flash_bytes", "estimated_instructions"] {
        assert_eq!(report[field], compiled[field], "{field}");
    }
    assert_eq!(report["ram_bytes"], of_layers("ram_bytes").max().unwrap());
    assert_eq!(report["flash_bytes"], of_layers("flash_bytes").sum::<u64>());
    assert_eq!(report["estimated_instructions"], of_layers("estimated_instructions").sum::<u64>());

    // A second build replaces the first, unless it misses its budget.
    sandbox.refuses(1, &format!("{BUILD} --max-ram 1K"), &["more than --max-ram"]);
    let for_m4 = sandbox.json(&format!("{BUILD} --cpu cortex-m4"));
    assert!(for_m4["estimated_instructions"].as_u64() > report["estimated_instructions"].as_u64());
}

#[test]
fn a_cmake_project_includes_what_build_wrote() {
    let sandbox = Sandbox::new();
    if sandbox.command("cmake --version").output().is_err() {
        return eprintln!("skipped: this needs cmake");
    }
    sandbox.ok(BUILD);
    sandbox.write("main.c", PROGRAM);
    sandbox.write("images.bin", sandbox.arrays("few.npz")[0].1.bytes());
    sandbox.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.13)\nproject(firmware C)\ninclude(out/net.cmake)\n\
         add_executable(firmware main.c)\ntarget_link_libraries(firmware PRIVATE planish::net)\n",
    );
    sandbox.expect(0, "cmake -S . -B made");
    sandbox.expect(0, "cmake --build made");
    sandbox.expect(0, sandbox.path("made/firmware").to_str().unwrap());
    let expected = sandbox.run("out/net.int8.tflite --inputs few.npz --engine reference --rounding tflm");
    assert!(sandbox.read("scores.bin") == *expected.bytes());
}

#[test]
fn build_says_so_if_it_has_no_compiler_to_check_with() {
    let sandbox = Sandbox::new();
    let output = sandbox.command(&format!("planish {BUILD} --json")).env("PATH", "").output().unwrap();
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(report["checked_samples"] == 0 && report["warnings"].to_string().contains("was not run"), "{report}");
}

#[test]
fn a_cameras_bytes_in_an_open_batch_become_one_picture_without_floats() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "camera.pir",
        "pir 1 func @main(%x: u8[batch,4,4,1]) {
          %real = cast %x {dtype=f32}
          %scale = const f32[] [0.00392]
          %scaled = mul %real, %scale
          %w = const f32[2,2,2,1] [1,-2,0.5,3,-1,0.25,2,1]
          %y = conv %scaled, %w
          return %y
        }",
    );
    let pixels: Vec<f32> = (0..50 * 16).map(|at| (at * at * 7 % 256) as f32).collect();
    sandbox.samples("frames.npz", &[("x", &[4, 4, 1], &pixels)]);
    let report = sandbox.json("build camera.pir --calibration frames.npz --target c --io quantized");
    assert!(report["outputs"][0]["sqnr_db"].as_f64().unwrap() > 30.0, "{report}");
    assert!(sandbox.text("out/camera.c").split(|letter: char| !letter.is_alphanumeric()).all(|word| word != "float"));
    let header = sandbox.text("out/camera.h");
    assert!(header.contains("const uint8_t *") && header.contains("CAMERA_INPUT_0_ELEMENTS 16\n"), "{header}");
}

#[test]
fn a_recurrent_layer_keeps_the_gates_of_one_step() {
    let sandbox = Sandbox::new();
    let ram = |steps: u64| {
        sandbox.write("lstm.pir", recurrent::layer("lstm", steps as usize, false));
        sandbox.json("inspect lstm.pir --target c")["ram_bytes"].as_u64().unwrap()
    };
    // A step's result is three floats, and its gates would be twelve more.
    assert!(ram(110) - ram(10) <= 100 * 3 * 4);
}
