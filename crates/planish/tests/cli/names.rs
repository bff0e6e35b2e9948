//! Names from a model stay text wherever they go.

use crate::sandbox::{Sandbox, needs_native};

/// Something to end or start a construct in C, HTML, DOT, a terminal and a path.
const ODD: &str = "<script>*/\"\\??/ %n\x1b[2J\u{9b}\u{202e}\n#error\r\0/../../up";

/// An input, an open dimension, a node and an output have the odd name. The file's name is no C identifier.
fn sandbox() -> Sandbox {
    let (sandbox, odd) = (Sandbox::new(), ODD.replace('\\', r"\\").replace('"', "\\\""));
    let model = |batch: &str| {
        format!(
            "pir 1 func @main(%x: f32[{batch},3] as \"{odd} in\") {{
              %w = const f32[2,3] [1,2,3,4,5,6]
              %y = dense %x, %w from \"{odd} node\"
              %z = sin %y from \"{odd} other\"
              return %z as \"{odd} out\", %y as \"/layer/out:0\"
            }}"
        )
    };
    sandbox.write("3-odd.pir", model("1"));
    sandbox.write("odd_batch.pir", model(&format!("\"{odd}\"")));
    sandbox.samples("x.npz", &[("arr_0", &[3], &[0.1, 0.2, 0.3, 0.3, -0.2, 0.0])]);
    sandbox
}

#[track_caller]
fn assert_harmless(text: &str) {
    assert!(text.contains("<script>") && !text.contains(['\x1b', '\u{9b}', '\u{202e}', '\r', '\0']), "{text:?}");
}

#[test]
fn on_the_terminal() {
    needs_native!();
    let sandbox = sandbox();
    for command in
        ["inspect 3-odd.pir", "inspect 3-odd.pir --json", "inspect odd_batch.pir --dot", "bench 3-odd.pir --profile"]
    {
        let printed = sandbox.ok(command);
        assert_harmless(&printed);
        assert!(!printed.lines().any(|line| line.starts_with("#error")), "{command}: {printed}");
    }
    assert_harmless(&sandbox.expect(0, "planish inspect 3-odd.pir -v --dump-after all").1);
    assert_harmless(&sandbox.expect(1, "planish compile odd_batch.pir -o new.so").1);
    assert_harmless(&sandbox.expect(1, "planish compile odd_batch.pir -o new.so --log-format json").1);
}

#[test]
fn in_model_files() {
    let sandbox = sandbox();
    for copy in ["copy.tflite", "copy.onnx", "copy.pir"] {
        sandbox.ok(&format!("convert odd_batch.pir -o {copy}"));
        sandbox.ok(&format!("convert 3-odd.pir -o {copy}"));
        assert_eq!(sandbox.json(&format!("inspect {copy} --cpu avx2"))["outputs"][0]["name"], format!("{ODD} out"));
    }
}

#[test]
fn in_c_and_listings() {
    needs_native!();
    let sandbox = sandbox();
    sandbox.ok("compile 3-odd.pir -o 3-odd.c");
    let main = "#include <stdio.h>\n#include \"model_3_odd.h\"
        int main(void) { return !fwrite(MODEL_3_ODD_INPUT_0_NAME, sizeof MODEL_3_ODD_INPUT_0_NAME - 1, 1, stdout); }\n";
    sandbox.write("main.c", main);
    sandbox.expect(0, "cc -std=c99 -pedantic -Wall -Werror main.c 3-odd.c -o main");
    assert_eq!(sandbox.expect(0, &sandbox.path("main").to_string_lossy()).0, format!("{ODD} in"));

    sandbox.ok("compile 3-odd.pir -o odd.s");
    let listing = sandbox.text("odd.s");
    assert_harmless(&listing);
    assert!(listing.lines().all(|line| !line.split("//").next().unwrap().contains("#error")));
}

#[test]
fn on_the_page_and_in_file_names() {
    needs_native!();
    let sandbox = sandbox();
    assert_harmless(&sandbox.ok("build 3-odd.pir --calibration x.npz"));
    let page = sandbox.text("out/report.html");
    // The page has one script of its own, which sorts tables.
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script>*") && page.matches("<script").count() == 1);
    assert!(sandbox.path("out/libmodel_3_odd.so").exists());
}

#[test]
fn in_archives() {
    let sandbox = sandbox();
    sandbox.ok("run 3-odd.pir --inputs x.npz --engine reference -o result.npz");
    let keys: Vec<String> = sandbox.arrays("result.npz").into_iter().map(|(key, _)| key).collect();
    assert_eq!(keys, ["arr_0", "/layer/out:0"]);
}
