//! WebAssembly and its script, as a JavaScript program meets them.

use planish_kernel::Cpu;
use planish_testbed::{tool, validate_module};

use crate::sandbox::{Sandbox, largest_difference};

/// A stream of rows that are looked up in a table. Its names try to be code.
const DECODER: &str = r#"pir 2
func @main<t=1..4, past=0..5>(%ids: i32[t] as "\"]);</script>`${é}\\", %old: f32[past,2] state []) {
  %table = const f32[3,2] [1,2,3,4,5,6]
  %checked = check_indexes %ids {sizes=[3]} from lookup
  %rows = gather %table, %checked {axis=0}
  %all = concat %old, %rows {axis=0}
  %y = add %all, %all
  return %y as "*/ __proto__", %all as "new"
}"#;

/// Runs JavaScript in which `load` and `assert` are at hand. `None` if there is no Node.
#[track_caller]
fn run_script(sandbox: &Sandbox, module: &str, script: &str) -> Option<String> {
    sandbox.write("package.json", r#"{"type": "module"}"#);
    let imports = format!("import assert from 'node:assert/strict';\nimport {{ load }} from './{module}';\n");
    sandbox.write("test.js", imports + script);
    tool(&mut sandbox.command("node test.js"))
}

fn has_node(sandbox: &Sandbox) -> bool {
    tool(&mut sandbox.command("node --version")).is_some()
}

#[test]
fn the_script_resizes_streams_rewinds_and_names_its_errors() {
    let sandbox = Sandbox::new();
    sandbox.write("m.pir", DECODER);
    sandbox.ok("compile m.pir --name model -o a#b%.wasm");
    validate_module(&sandbox.read("a#b%.wasm"), Cpu::WasmSimd);
    validate_module(&sandbox.read("a#b%.relaxed.wasm"), Cpu::WasmRelaxed);
    assert!(["model.js", "model.d.ts"].iter().all(|file| !sandbox.text(file).contains("</script")));
    let script = r#"
        const [model, other] = [await load(), await load()];
        const [[ids], [y]] = [model.inputs, model.outputs];
        assert.deepEqual([ids.name, y.name], ["\"]);</script>`${é}\\", "*/ __proto__"]);
        const feed = (...values) => {
          ids.resize([values.length]).set(values);
          model.run();
          return [...y.data];
        };
        assert.deepEqual(feed(2, 0), [10, 12, 2, 4]);
        assert.deepEqual([feed(1).slice(2), y.shape, model.stateLength()], [[2, 4, 6, 8], [3, 2], 3]);
        assert.equal(other.stateLength(), 0);
        assert.equal(feed(0, 0, 0, 0).length, 14);
        assert.throws(() => feed(0), { name: "RunError", code: "STATE_FULL" });
        model.rewind(1);
        assert.deepEqual(feed(1), [10, 12, 6, 8]);
        assert.throws(() => model.rewind(3), RangeError);
        assert.throws(() => ids.resize([5]), /takes the shape \[1\.\.4\], not \[5\]/);
        assert.throws(() => (ids.data = new Int32Array(1)), TypeError);
        assert.throws(() => feed(3), { code: "INDEX_OUT_OF_RANGE", node: "lookup" });
        model.reset();
        assert.deepEqual(feed(0), [2, 4]);"#;
    run_script(&sandbox, "model.js", script);
}

#[test]
fn files_of_another_build_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.ok("compile ports.pir -o old/net.wasm");
    sandbox.ok("compile digits.tflite -o net.wasm");
    let script = r#"
        import { readFile } from "node:fs/promises";
        for (const stale of [".wasm", ".bin"]) {
          const read = (url) => readFile(url.href.endsWith(stale) ? new URL(`old/net${url.href.split("/net").at(-1)}`, url) : url);
          await assert.rejects(load({ read }), /was not written with net\.js/);
        }
        await assert.rejects(load({ read: async (url) => (await readFile(url)).subarray(0, -1) }), /cut short/);
        await assert.rejects(load({ variant: "avx2" }), /no variant "avx2"/);
        assert.equal((await load({ variant: "wasm-simd" })).variant, "wasm-simd");"#;
    run_script(&sandbox, "net.js", script);
}

#[test]
fn winograds_weights_are_made_at_load() {
    let sandbox = Sandbox::new();
    let weights: Vec<f32> = (0..32 * 9 * 32).map(|at| ((at * at) as f32).sin()).collect();
    let layers = format!("%w = const f32[32,3,3,32] {weights:?}\n%a = conv %x, %w\n%b = tanh %a\n%y = conv %b, %w");
    sandbox.write("m.pir", format!("pir 2 func @main(%x: f32[1,20,20,32]) {{\n{layers}\nreturn %y\n}}"));
    let (_, dump) = sandbox.expect(0, "planish compile m.pir -o net.wasm --dump-after kernels");
    assert!(dump.contains("Winograd"));
    assert!(sandbox.read("net.weights.bin").len() < 4 * weights.len() + 2048);
    if has_node(&sandbox) {
        sandbox.samples("x.npz", &[("x", &[20, 20, 32], &weights.repeat(2)[..20 * 20 * 32])]);
        let [web, reference] =
            ["--target wasm32", "--engine reference"].map(|how| sandbox.run(&format!("m.pir --inputs x.npz {how}")));
        assert!(largest_difference(&web, &reference) < 0.01);
    }
}

#[test]
fn build_measures_what_it_wrote_in_node() {
    let sandbox = Sandbox::new();
    if !has_node(&sandbox) {
        return;
    }
    let report = sandbox.json("build digits.tflite --calibration few.npz --effort fast --target wasm32");
    assert!(report["outputs"][0]["sqnr_db"].as_f64().unwrap() > 20.0, "{report}");
    let module = report["cpu"].as_str().unwrap().replace("wasm-", "") + ".wasm";
    let bytes_of = |suffix: &str| sandbox.read(&format!("out/digits.{suffix}")).len();
    assert_eq!(report["after"]["library_bytes"], bytes_of("js") + bytes_of(&module) + bytes_of("weights.bin"));
    // All four variants take their weights from this one copy.
    assert!(bytes_of("weights.bin") < bytes_of("int8.tflite"));
    validate_module(&sandbox.read("out/digits.u8-dot.wasm"), Cpu::WasmUnsignedDot);
    validate_module(&sandbox.read("out/digits.s8-dot.wasm"), Cpu::WasmSignedDot);
    assert!(sandbox.json("bench ports.pir --target wasm32")["latency_us"].as_f64().unwrap() > 0.0);
}

#[test]
fn what_cannot_be_written_is_refused() {
    let sandbox = Sandbox::new();
    let refuses = |flags: &str, words: &[&str]| sandbox.refuses(2, &format!("compile ports.pir {flags}"), words);
    refuses("--target wasm32 -o net.so", &[".wasm"]);
    refuses("--cpu avx2 -o net.wasm", &["wasm-simd or wasm-relaxed"]);
    refuses("--threads 2 -o net.wasm", &["one thread"]);
    refuses("--separate-weights -o net.wasm", &["--separate-weights"]);
    sandbox.ok("compile digits.tflite -o net.wasm");
    sandbox.ok("compile ports.pir -o net.wasm");
    for file in ["net.js", "net.d.ts", "net.relaxed.wasm", "net.weights.bin"] {
        let own = sandbox.read(file);
        sandbox.write(file, "// Written by hand.");
        refuses("-o net.wasm", &[file, "did not write"]);
        sandbox.write(file, own);
    }
}
