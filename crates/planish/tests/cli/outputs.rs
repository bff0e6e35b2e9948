//! What holds for everything that planish writes or prints.

use std::process::Stdio;

use crate::sandbox::{Sandbox, needs_native};

#[test]
fn an_input_is_never_an_output() {
    let sandbox = Sandbox::new();
    sandbox.refuses(2, "convert digits.tflite -o ./digits.tflite", &["this is an input"]);
    sandbox.refuses(2, "quantize digits.tflite --calibration few.npz -o digits.tflite", &["this is an input"]);
    sandbox.refuses(2, "run digits.tflite --inputs few.npz -o few.npz", &["this is an input"]);
    sandbox.refuses(2, "convert digits.tflite -o absent/../digits.tflite", &["this is an input"]);
    sandbox.write("net.int8.tflite", sandbox.read("digits.tflite"));
    sandbox.refuses(2, "build net.int8.tflite --name net --calibration few.npz -o .", &["this is an input"]);
}

#[test]
#[cfg(unix)]
fn an_input_is_recognised_through_a_link() {
    let sandbox = Sandbox::new();
    std::os::unix::fs::symlink("digits.tflite", sandbox.path("link.tflite")).unwrap();
    sandbox.refuses(2, "convert link.tflite -o digits.tflite", &["this is an input"]);
}

#[test]
fn older_outputs_survive_a_failure_and_give_way_to_a_success() {
    let sandbox = Sandbox::new();
    sandbox.write("result.npz", "old");
    sandbox.write("typo.csv", "1,2,3\n4,five,6\n");
    sandbox.refuses(1, "run open.pir --inputs typo.csv --engine reference -o result.npz", &["sample 1"]);
    assert_eq!(sandbox.run("digits.tflite --inputs few.npz --engine reference").dims(), [20, 1, 10]);
}

#[test]
fn files_that_belong_together_are_written_together_or_not_at_all() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("net.h")).unwrap();
    sandbox.refuses(1, "compile digits.tflite --cpu avx2 -o net.a", &["net.h", "cannot write"]);
    sandbox.refuses(1, "convert digits.tflite -o few.npz/new.tflite", &["few.npz", "cannot write"]);
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let sandbox = Sandbox::new();
    let mut command = sandbox.command("planish convert digits.tflite -o new.pir -v --dump-after all");
    command.stdout(Stdio::from(writer.try_clone().unwrap())).stderr(writer);
    assert!(command.status().unwrap().success() && sandbox.path("new.pir").exists());
}

#[test]
fn names_from_a_model_stay_text() {
    needs_native!();
    let sandbox = Sandbox::new();
    sandbox.write("3 odd.pir", sandbox.text("ports.pir").replace("out/1", "<script>*/\x1b[2J"));
    let output = sandbox.command("planish build").arg("3 odd.pir").output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(printed.contains("<script>") && !printed.contains('\x1b'), "{printed}");
    let page = sandbox.text("out/report.html");
    // The page has one script of its own, which sorts tables.
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script>*") && page.matches("<script").count() == 1);
    sandbox.expect(0, "cc -fsyntax-only -Wall -Werror out/model_3_odd.h");
}
