//! Models past a limit are refused at once, and those within the limits cannot hurt.

use crate::sandbox::Sandbox;

#[track_caller]
fn refused(function: &str, words: &[&str]) {
    let sandbox = Sandbox::new();
    sandbox.write("large.pir", format!("pir 1 func @main{function}"));
    for command in ["inspect large.pir --cpu avx2", "convert large.pir -o new.tflite", "compile large.pir -o new.c"] {
        let error = sandbox.expect(1, &format!("planish {command}")).1;
        assert!(error.contains("large.pir") && words.iter().all(|word| error.contains(word)), "{command}\n{error}");
    }
}

#[test]
fn axes() {
    refused(&format!("(%x: f32{:?}) {{ return %x }}", [1; 33]), &["33 axes", "limit is 32"]);
}

#[test]
fn elements() {
    refused("(%x: i8[32768,16384]) { return %x }", &["input `x`", "too large"]);
    refused("(%x: i8[0,32768,16384]) { return %x }", &["input `x`", "too large"]);
    refused("(%x: f32[1]) { %wide = broadcast %x {shape=[65536,65536]} return %wide }", &["`wide`", "too large"]);
    let pool = "%pool = max_pool %x {kernel=[1000000,1000000], padding=same}";
    refused(&format!("(%x: f32[1,2,2,1]) {{ {pool} return %pool }}"), &["`pool`", "padding"]);
}

#[test]
fn bytes_at_once() {
    let names: Vec<String> = (0..20).map(|index| format!("%y{index}")).collect();
    let nodes: String = names.iter().map(|name| format!("{name} = neg %x\n")).collect();
    refused(&format!("(%x: f32[16384,16384]) {{ {nodes} return {} }}", names.join(", ")), &["`y15`", "16 GiB"]);
}
