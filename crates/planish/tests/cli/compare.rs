use serde_json::{Value, json};

use crate::sandbox::{Sandbox, needs_native};

/// Four layers, of which the first two have the given weights. One has a name that a page must escape.
fn chain(first: &str, second: &str) -> String {
    format!(
        r#"pir 1
func @main(%x: f32[1,2]) {{
  %u = const f32[2,2] [{first}]
  %sum = dense %x, %u from "first"
  %first = clamp %sum {{min=0.0}} from "first"
  %v = const f32[2,2] [{second}]
  %second = dense %first, %v from "<b>second</b>"
  %bent = sin %second
  %w = const f32[2,2] [2.0,0.5,-1.0,1.0]
  %last = dense %bent, %w
  return %last
}}
"#
    )
}

fn with_chain() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("chain.pir", chain("1.0,0.5,-0.5,1.0", "1.0,0.5,0.25,-1.0"));
    let values: Vec<f32> = (0..48).map(|at| (at as f32 * at as f32).sin()).collect();
    sandbox.samples("x.npz", &[("x", &[2], &values)]);
    sandbox
}

/// One field of each layer.
fn column<'a>(comparison: &'a Value, field: &str) -> Vec<&'a Value> {
    comparison["layers"].as_array().unwrap().iter().map(|layer| &layer[field]).collect()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn a_wrong_layer_gets_the_blame_and_its_readers_do_not() {
    needs_native!();
    let sandbox = with_chain();
    sandbox.write("wrong.pir", chain("1.0,0.5,-0.5,1.0", "0.8,0.5,0.25,-0.8"));
    let result = sandbox.json("compare chain.pir wrong.pir --inputs x.npz");
    assert_eq!(column(&result, "name"), ["x", "first", "<b>second</b>", "bent", "last"]);
    assert_eq!(column(&result, "op"), ["input", "dense", "dense", "sin", "dense"]);
    let are_low = |field| column(&result, field).into_iter().map(|ratio| number(ratio) < 80.0).collect::<Vec<_>>();
    assert_eq!(are_low("own_sqnr_db"), [false, false, true, false, false], "{result}");
    assert_eq!(are_low("sqnr_db"), [false, false, true, true, true], "{result}");
    // It is the only error, so its effect is the whole loss.
    let (effect, whole) = (&result["layers"][2]["effect_sqnr_db"], &result["outputs"][0]["sqnr_db"]);
    assert!((number(effect) - number(whole)).abs() < 0.01, "{result}");
}

#[test]
fn layers_with_other_names_get_no_blame() {
    needs_native!();
    let sandbox = with_chain();
    sandbox.write("renamed.pir", sandbox.text("chain.pir").replace("first", "one").replace("second", "two"));
    let (stdout, stderr) = sandbox.expect(0, "planish compare chain.pir renamed.pir --inputs x.npz");
    assert!(stdout.contains("exact") && !stdout.contains("worst layers") && stderr.contains("other names"), "{stderr}");
}

#[test]
fn equalised_channels_are_no_error() {
    needs_native!();
    let sandbox = with_chain();
    sandbox.write("equalised.pir", chain("1.0,0.5,-4.0,8.0", "1.0,0.0625,0.25,-0.125"));
    let result = sandbox.json("compare chain.pir equalised.pir --inputs x.npz");
    assert_eq!(column(&result, "rescaled"), [false, true, false, false, false]);
    assert!(column(&result, "own_sqnr_db").into_iter().all(|ratio| number(ratio) > 80.0), "{result}");
}

#[test]
fn clipping_is_counted_and_named() {
    needs_native!();
    let sandbox = with_chain();
    sandbox.ok("quantize chain.pir --calibration x.npz -o int8.tflite");
    let values: Vec<f32> = (0..16).map(|at| [0.5, 3.0, -0.5, 0.1 * at as f32 - 0.8][at % 4]).collect();
    sandbox.samples("wide.npz", &[("x", &[2], &values)]);
    let result = sandbox.json("compare chain.pir int8.tflite --inputs wide.npz");
    assert_eq!(column(&result, "name"), ["x", "first", "<b>second</b>", "bent", "last"]);
    assert_eq!((&result["layers"][0]["clipped"], &result["layers"][0]["histogram"][39]), (&json!(0.25), &json!(4)));
    assert!(sandbox.ok("compare chain.pir int8.tflite --inputs wide.npz").contains(r#"advice: 25.0% of "x" lies"#));
}

/// Two layers, with `between` making `%a` of the first one's `%sum`. Its second channel is far larger than its first.
fn gated(weights: [&str; 2], between: &str) -> String {
    let [first, last] = weights;
    format!(
        r#"pir 1 func @main(%x: f32[1,2]) {{
  %u = const f32[2,2] [{first}]
  %sum = dense %x, %u from "first"
  {between}
  %v = const f32[2,2] [{last}]
  %last = dense %a, %v
  return %last
}}"#
    )
}

const WEIGHTS: [&str; 2] = ["1.0,0.5,-20.0,40.0", "2.0,0.01,-1.0,0.02"];
const SILU: &str = r#"%a = silu %sum from "act""#;

#[test]
fn what_an_activation_discards_is_no_error() {
    needs_native!();
    let sandbox = with_chain();
    sandbox.write("source.pir", gated(WEIGHTS, SILU));
    sandbox.write("cut.pir", gated(WEIGHTS, r#"%cut = clamp %sum {min=-20.0} from "first" %a = silu %cut from "act""#));
    let spelt_out = r#"%back = const f32[2] [0.125,1.0]
        %plain = mul %sum, %back from "act" %gate = logistic %plain from "act" %a = mul %sum, %gate from "act""#;
    sandbox.write("scaled.pir", gated(["8.0,4.0,-20.0,40.0", "0.25,0.01,-0.125,0.02"], spelt_out));
    for other in ["cut.pir", "scaled.pir"] {
        let result = sandbox.json(&format!("compare source.pir {other} --inputs x.npz"));
        assert_eq!(column(&result, "name"), ["x", "first", "last"]);
        assert_eq!(result["layers"][1]["activation"], "silu");
        assert!(column(&result, "own_sqnr_db").into_iter().all(|ratio| number(ratio) > 80.0), "{result}");
    }
}

#[test]
fn the_rounding_of_an_input_is_the_error_of_its_reader() {
    needs_native!();
    let sandbox = with_chain();
    let model = |activation: &str, rest: &str| {
        format!(
            r#"pir 1 func @main(%x: f32[1,2]) {{
              %u = const f32[1,2] [1.0,0.5] %sum = dense %x, %u from "first" {activation} {rest} return %last
            }}"#
        )
    };
    // Without an activation, the optimizer moves the steps and the zeros into the first layer.
    for (activation, x) in [(SILU, "%a"), ("", "%sum")] {
        let plain = format!("%v = const f32[4,1] [2.0,-1.0,0.5,3.0] %last = dense {x}, %v");
        let rounded = format!(
            r#"%steps = const f32[1] [10.0] %zeros = const f32[1] [4.0]
            %scaled = mul {x}, %steps from "last" %moved = add %scaled, %zeros from "last"
            %q = quantize %moved : i8<1.0,0>[1,1] from "last" %input = dequantize %q from "last"
            %w = const i8<0.01,0>[4,1] [20,-10,5,30] %weights = dequantize %w from "last"
            %bias = const f32[4] [-0.8,0.4,-0.2,-1.2] %last = dense %input, %weights, %bias"#
        );
        sandbox.write("source.pir", model(activation, &plain));
        sandbox.write("rounded.pir", model(activation, &rounded));
        let result = sandbox.json("compare source.pir rounded.pir --inputs x.npz");
        let (first, last) = (&result["layers"][1], &result["layers"][2]);
        assert!(number(&first["own_sqnr_db"]) > 80.0 && number(&last["share"]) > 0.99, "{result}");
        assert!((15.0..50.0).contains(&number(&last["own_sqnr_db"])) && last["rounds_input"] == true, "{result}");
    }
}

#[test]
fn the_worst_layer_comes_with_its_cause_and_a_recipe_that_mends_it() {
    needs_native!();
    let sandbox = with_chain();
    // The outputs hang on the small channel, which no equalisation can enlarge through a GELU.
    let ends = ["0.1,0.05,-20.0,40.0", "20.0,0.001,-10.0,0.002"];
    let model = gated(ends, r#"%a = gelu %sum from "act [1]""#);
    sandbox.write("uneven.pir", model.replace("return %last", "%beside = dense %x, %v return %last, %beside"));
    let quantize = "quantize uneven.pir --calibration x.npz --effort fast --min-sqnr off -o q.pir --recipe";
    let before = sandbox.json(&format!("{quantize} int8"));
    let worst = &before["layers"][1];
    assert!(number(&worst["share"]) > 0.5 && worst["cause"] == "rounding", "{before}");
    assert_eq!(worst["nodes"], json!(["first", "act [1]", "last"]));
    let printed = sandbox.ok("compare uneven.pir q.pir --inputs x.npz");
    assert!(printed.contains("coarse steps  dense + gelu  first") && printed.contains("[[rule]]"), "{printed}");
    sandbox.write("mend.toml", before["mending_recipe"].as_str().unwrap());
    let (after, warnings) = sandbox.expect(0, &format!("planish {quantize} mend.toml --json"));
    let [before, after] =
        [before, serde_json::from_str(&after).unwrap()].map(|of| number(&of["outputs"][0]["sqnr_db"]));
    assert!(before < 20.0 && after > 30.0 && !warnings.contains("a name like"), "{before} {after} {warnings}");
}

#[test]
fn labels_give_both_accuracies_and_must_fit() {
    needs_native!();
    let sandbox = with_chain();
    let scores = sandbox.run("chain.pir --inputs x.npz").to_f64();
    let mut labels: Vec<i32> = scores.chunks(2).map(|row| i32::from(row[1] > row[0])).collect();
    labels[..6].iter_mut().for_each(|label| *label = 1 - *label);
    let write = |labels: &[i32]| npyz::to_file_1d(sandbox.path("labels.npy"), labels.iter().copied()).unwrap();
    write(&labels);
    sandbox.write("swapped.pir", sandbox.text("chain.pir").replace("2.0,0.5,-1.0,1.0", "-2.0,-0.5,1.0,-1.0"));
    let line = "compare chain.pir swapped.pir --inputs x.npz --labels labels.npy";
    let result = sandbox.json(line);
    let ties = scores.chunks(2).filter(|row| row[0] == row[1]).count() as f64;
    assert_eq!(result["accuracy"]["before"], 0.75);
    assert!((number(&result["accuracy"]["after"]) - 0.25).abs() <= ties / 24.0, "{result}");

    write(&labels[1..]);
    sandbox.refuses(1, line, &["labels.npy", "23 samples", "24"]);
    labels[7] = 2;
    write(&labels);
    sandbox.refuses(1, line, &["labels.npy", "sample 7", "0 to 1"]);
    sandbox.refuses(1, "compare chain.pir digits.tflite --inputs x.npz", &["digits.tflite", "f32[1,8,8,1]"]);
}

#[test]
fn quantize_says_what_compare_finds_in_the_file() {
    needs_native!();
    let sandbox = Sandbox::new();
    let checked = sandbox.json("quantize digits.tflite --calibration few.npz -o int8.tflite");
    let compared = sandbox.json("compare digits.tflite int8.tflite --inputs few.npz");
    assert_eq!((&checked["outputs"], &checked["layers"]), (&compared["outputs"], &compared["layers"]));
    let ratios = column(&checked, "own_sqnr_db");
    assert!(ratios.len() >= 6 && ratios.into_iter().all(|ratio| number(ratio) > 20.0), "{checked}");
    // A probability of 1 lies a step past its range, and that is no clipping.
    let last = checked["layers"].as_array().unwrap().last().unwrap();
    assert!(last["activation"] == "softmax" && last["cause"] != "clipping", "{last}");
    let bounded = sandbox.json("quantize digits.tflite --calibration digits.npz -o int8.onnx");
    assert_eq!((&bounded["samples"], column(&bounded, "name")), (&json!(256), column(&checked, "name")));
    let from_onnx = sandbox.json("compare digits.tflite int8.onnx --inputs few.npz");
    assert_eq!(column(&from_onnx, "name"), column(&checked, "name"));
    assert!(column(&from_onnx, "own_sqnr_db").into_iter().all(|ratio| number(ratio) > 20.0), "{from_onnx}");
}

#[test]
fn the_page_sorts_its_layers_in_a_browser() {
    needs_native!();
    let sandbox = with_chain();
    if sandbox.command("chromium --version").output().is_err() {
        return eprintln!("skipped: this needs chromium");
    }
    let report = sandbox.json("build chain.pir --calibration x.npz");
    let page = sandbox.text("out/report.html");
    assert!(!page.contains("http") && !page.contains("src=") && !page.contains("<b>second"));
    let order_in = |page: &str| -> Vec<usize> {
        page.split("<tr id=\"layer-").skip(1).map(|row| row.split('"').next().unwrap().parse().unwrap()).collect()
    };
    assert!(order_in(&page).is_sorted_by_key(|&at| number(&report["layers"][at]["effect_sqnr_db"])));
    // The fifth heading is the layers' own error, and the second click turns the order round.
    let clicks = r##"<script>for (const _ of [1, 2]) document.querySelectorAll("#layers th")[4].click()</script>"##;
    sandbox.write("clicked.html", page + clicks);
    let mut browser = sandbox.command(
        "chromium --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
         --disable-component-update --disable-sync --user-data-dir=profile --dump-dom",
    );
    let is_root = sandbox.expect(0, "id -u").0.trim() == "0";
    browser.args(is_root.then_some("--no-sandbox")).arg(sandbox.path("clicked.html"));
    let document = String::from_utf8(browser.output().unwrap().stdout).unwrap();
    let order = order_in(&document);
    let ratios: Vec<f64> = order.iter().map(|&at| number(&report["layers"][at]["own_sqnr_db"])).collect();
    assert!(order.len() == 5 && !order.is_sorted() && ratios.is_sorted_by(|a, b| a >= b), "{order:?} {ratios:?}");
}
