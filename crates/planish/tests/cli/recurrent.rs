//! Recurrent layers, loops and state, from the command line.

use planish_ir::Tensor;

use crate::sandbox::{Sandbox, largest_difference, needs_native};

const UNITS: usize = 3;

fn wave(count: usize, phase: usize) -> Vec<f32> {
    (0..count).map(|index| ((index * index + phase) as f32 * 0.37).sin()).collect()
}

fn constant(name: &str, dims: &[usize]) -> String {
    format!("%{name} = const f32{dims:?} {:?}\n", wave(dims.iter().product(), name.len()))
}

/// A layer over `steps` rows of two. With `ports` its state is the caller's, and otherwise it starts from zero.
pub fn layer(cell: &str, steps: usize, ports: bool) -> String {
    let (rows, states) = if cell == "lstm" { (4 * UNITS, &["h", "c"][..]) } else { (3 * UNITS, &["h"][..]) };
    let each = |text: &dyn Fn(&str) -> String| states.iter().map(|name| text(name)).collect::<String>();
    let when = |wanted: bool, text: String| if wanted { text } else { String::new() };
    format!(
        "pir 1 func @main(%x: f32[{steps},1,2]{}) {{\n{}{}{}{}%y{} = {cell} %x, %h, %w, %rr, %bias{}\nreturn %y{} }}",
        when(ports, each(&|name| format!(", %{name}: f32[1,{UNITS}]"))),
        when(!ports, each(&|name| format!("%{name} = const f32[1,{UNITS}] [0,0,0]\n"))),
        constant("w", &[rows, 2]),
        constant("rr", &[rows, UNITS]),
        constant("bias", &[rows]),
        each(&|name| format!(", %next_{name}")),
        when(cell == "lstm", ", %c".into()),
        when(ports, each(&|name| format!(", %next_{name}"))),
    )
}

/// `whole.pir` takes four rows at once; `step.pir` takes one and keeps its state.
pub fn sandbox(cell: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("whole.pir", layer(cell, 4, false));
    sandbox.write("open_step.pir", layer(cell, 1, true));
    let cell_state = if cell == "lstm" { " --state c=next_c" } else { "" };
    sandbox.ok(&format!("convert open_step.pir --state h=next_h{cell_state} -o step.pir"));
    sandbox.samples("whole.npz", &[("x", &[4, 1, 2], &wave(8, 0).repeat(2))]);
    sandbox.samples("steps.npz", &[("x", &[1, 1, 2], &wave(8, 0))]);
    sandbox.samples("many.npz", &[("x", &[4, 1, 2], &wave(400, 0))]);
    sandbox.samples("many_steps.npz", &[("x", &[1, 1, 2], &wave(400, 0))]);
    sandbox
}

fn flat(values: &[f32]) -> Tensor {
    Tensor::vector(values.to_vec())
}

#[test]
fn four_steps_with_state_equal_one_call_without() {
    needs_native!();
    for cell in ["lstm", "gru"] {
        let sandbox = sandbox(cell);
        let expected = flat(&sandbox.run("whole.pir --inputs whole.npz --engine reference").values()[..4 * UNITS]);
        for file in ["whole.tflite", "whole.onnx", "step.tflite"] {
            sandbox.ok(&format!("convert {}.pir -o {file}", &file[..file.find('.').unwrap()]));
        }
        for engine in ["native", "reference"] {
            for model in ["whole.pir", "whole.tflite", "whole.onnx"] {
                let twice = sandbox.run(&format!("{model} --inputs whole.npz --stream --engine {engine}"));
                for call in twice.values().chunks(4 * UNITS) {
                    assert!(largest_difference(&flat(call), &expected) < 1e-5, "{cell}, {model}, {engine}");
                }
            }
            for model in ["step.pir", "step.tflite"] {
                let run =
                    |flag| flat(sandbox.run(&format!("{model} --inputs steps.npz --engine {engine}{flag}")).values());
                assert!(largest_difference(&run(" --stream"), &expected) < 1e-5, "{cell}, {model}, {engine}");
                assert!(largest_difference(&run(""), &expected) > 0.01, "{cell}, {model}: the state was not reset");
            }
        }
    }
}

#[test]
fn recurrent_layers_quantize_to_integers_throughout() {
    needs_native!();
    for (cell, op) in [("lstm", "= lstm"), ("gru", "= while")] {
        let sandbox = sandbox(cell);
        for (model, samples) in [("whole", "many.npz"), ("step", "many_steps.npz --stream")] {
            sandbox.ok(&format!("quantize {model}.pir --calibration {samples} --io quantized -o int8.pir"));
            let text = sandbox.text("int8.pir");
            assert!(!text.contains("f32") && (model == "step" || text.contains(op)), "{text}");
            sandbox.ok("convert int8.pir -o int8.tflite");
            let [float, native, reference] = [&format!("{model}.pir"), "int8.tflite", "int8.tflite --engine reference"]
                .map(|model| sandbox.run(&format!("{model} --inputs {samples}")));
            assert_eq!(native, reference, "{cell}, {model}");
            assert!(largest_difference(&float, &native) < 0.06, "{cell}, {model}");
        }
    }
}

#[test]
fn state_that_cannot_be_is_refused() {
    let sandbox = sandbox("gru");
    sandbox.refuses(1, "inspect open_step.pir --state hidden=next_h", &["no input is named `hidden`", "`h`"]);
    sandbox.refuses(1, "inspect open_step.pir --state x=next_h", &["state `x`", "f32[1,3]"]);
    sandbox.refuses(2, "inspect open_step.pir --state h", &["an output's name"]);
    sandbox.refuses(1, "convert step.pir -o step.onnx", &["cannot keep state"]);
}

/// `fixtures/recurrent/record.py` wrote the models, and has ONNX Runtime, LiteRT and TFLite Micro run them.
#[test]
fn layers_give_what_their_own_runtimes_give() {
    needs_native!();
    let (sandbox, folder) = (Sandbox::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/recurrent"));
    let onnx = ["lstm", "coupled_lstm", "gru", "gru_reset_after", "scan"].map(|name| (name, "onnx"));
    let tflite = ["lstm_with_extras", "rnn", "svdf", "integer_lstm"].map(|name| (name, "tflite"));
    for (name, format) in onnx.into_iter().chain(tflite) {
        for extension in [format, "npz", "expected.npz"] {
            sandbox
                .write(&format!("model.{extension}"), std::fs::read(format!("{folder}/{name}.{extension}")).unwrap());
        }
        sandbox.ok(&format!("convert model.{format} -o copy.tflite"));
        for model in [&format!("model.{format}"), &format!("model.{format} --engine reference"), "copy.tflite"] {
            sandbox.ok(&format!("run {model} --inputs model.npz --stream --raw --rounding tflm -o result.npz"));
            let [expected, found] = ["model.expected.npz", "result.npz"].map(|file| sandbox.arrays(file));
            assert_eq!(expected.len(), found.len());
            for ((_, expected), (port, found)) in expected.iter().zip(&found) {
                assert!(largest_difference(expected, found) < 1e-4, "{port} of {name}, as {model}");
            }
        }
    }
}

#[test]
fn an_integer_lstm_that_becomes_a_float_loop_draws_a_warning() {
    let sandbox = sandbox("lstm");
    let (state, cells) = (wave(4 * UNITS, 1), wave(4 * UNITS, 2));
    sandbox
        .samples("open.npz", &[("x", &[1, 1, 2], &wave(8, 0)), ("h", &[1, UNITS], &state), ("c", &[1, UNITS], &cells)]);
    for (source, warns) in [("open_step.pir --calibration open.npz", true), ("whole.pir --calibration many.npz", false)]
    {
        let log = sandbox.expect(0, &format!("planish quantize {source} -o new.tflite")).1;
        assert_eq!(log.contains("is written as a float loop"), warns, "{log}");
    }
}

#[test]
fn recurrent_layers_take_16_bits_by_recipe_by_rule_and_by_budget() {
    needs_native!();
    for cell in ["lstm", "gru"] {
        let sandbox = sandbox(cell);
        sandbox.write("rule.toml", format!("version = 1\n[[rule]]\nops = ['{cell}']\nprecision = 'int16x8'"));
        for (model, samples) in [("whole", "many.npz"), ("step", "many_steps.npz --stream")] {
            let sqnr = |flags: &str| {
                let result =
                    sandbox.json(&format!("quantize {model}.pir --calibration {samples} {flags} -o out.tflite"));
                result["outputs"][0]["sqnr_db"].as_f64().unwrap()
            };
            let (int8, int16) = (sqnr("--recipe int8"), sqnr("--recipe int16x8"));
            assert!(int16 > int8 + 4.0 && sqnr("--recipe rule.toml") > int8 + 1.0, "{cell}, {model}: {int8}, {int16}");
            assert!(sqnr(&format!("--recipe auto --min-sqnr {:.1}", int8 + 2.0)) > int8 + 2.0, "{cell}, {model}");
            sandbox.ok(&format!(
                "quantize {model}.pir --calibration {samples} --recipe int16x8 --io quantized -o wide.pir"
            ));
            assert!(!sandbox.text("wide.pir").contains("f32"), "{cell}, {model}");
        }
    }
}

#[test]
fn a_fused_lstm_with_state_stays_fused_for_litert() {
    needs_native!();
    let sandbox = sandbox("lstm");
    let text = sandbox.text("open_step.pir").replace("return %y", "%out = add %y, %y\nreturn %out");
    sandbox.write("head.pir", text);
    sandbox.ok("convert head.pir --state h=next_h --state c=next_c -o head.tflite");
    for (runtime, is_fused) in [("litert", true), ("micro", false)] {
        let flags = format!("--calibration many_steps.npz --stream --recipe int16x8 --runtime {runtime}");
        let (_, warnings) = sandbox.expect(0, &format!("planish quantize head.tflite {flags} -o wide.tflite"));
        let ops = sandbox.ok("inspect wide.tflite");
        assert_eq!([ops.contains("lstm"), warnings.contains("can reset its state")], [is_fused; 2], "{ops}{warnings}");
    }
}

#[test]
fn a_limit_takes_the_start_of_a_stream() {
    let sandbox = sandbox("gru");
    let line = "step.pir --inputs many_steps.npz --stream --engine reference";
    let (whole, limited) = (sandbox.run(line), sandbox.run(&format!("{line} --limit 10")));
    assert_eq!(limited.values::<f32>(), &whole.values::<f32>()[..10 * UNITS]);

    sandbox.samples("start.npz", &[("x", &[1, 1, 2], &wave(400, 0)[..2 * 40])]);
    for (command, output) in [("quantize", "int8.tflite"), ("calibrate", "step.stats")] {
        sandbox.ok(&format!("{command} step.pir --calibration start.npz --stream -o {output}"));
        let expected = sandbox.read(output);
        sandbox.ok(&format!("{command} step.pir --calibration many_steps.npz --limit 40 --stream -o {output}"));
        assert!(sandbox.read(output) == expected, "{command}");
    }
}

#[test]
fn a_recurrent_layer_stays_in_float_for_onnx() {
    needs_native!();
    let sandbox = sandbox("lstm");
    let (_, log) = sandbox.expect(1, "planish quantize whole.pir --calibration many.npz -o q.onnx");
    assert!(log.contains("stays in float") && log.contains("no float op"), "{log}");
    let head = format!("{}%z = dense %y, %head\nreturn %z", constant("head", &[2, UNITS]));
    sandbox.write("headed.pir", layer("lstm", 4, false).replace("return %y", &head));
    let (_, log) = sandbox.expect(0, "planish quantize headed.pir --calibration many.npz -o q.onnx");
    let [float, written] = ["headed.pir", "q.onnx"].map(|model| sandbox.run(&format!("{model} --inputs many.npz")));
    assert!(log.contains("stays in float") && largest_difference(&float, &written) < 0.01, "{log}");
}
