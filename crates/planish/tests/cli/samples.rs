//! Samples as people have them: pictures, labels, mistakes, and shapes that differ.

use std::fs;
use std::process::Stdio;

use image::{GrayImage, Luma, Rgb, RgbImage};
use planish::{Model, QuantizeOptions, RunOptions, SampleOptions, Samples, Tensor};

use crate::sandbox::{Sandbox, largest_difference, needs_native};

/// Channels first, with padding, a reshape and open dimensions.
const COLOURS: &str = "pir 1
func @main(%x: f32[1,3,h,w]) {
  %last = transpose %x {perm=[0,2,3,1]}
  %w = const f32[2,1,2,3] [-2.0,1.0,3.0,0.5,0.25,-1.0,1.0,0.5,-0.5,2.0,-1.5,0.75]
  %conv = conv %last, %w {padding=same}
  %bent = clamp %conv {min=0.0}
  %rows = reshape %bent {shape=[1,places,2]}
  return %rows
}
";

fn digits(sandbox: &Sandbox) -> Vec<f32> {
    sandbox.arrays("few.npz")[0].1.values().to_vec()
}

fn warnings(sandbox: &Sandbox, arguments: &str) -> String {
    let stderr = sandbox.expect(0, &format!("planish {arguments}")).1;
    stderr.lines().filter(|line| line.starts_with("warning")).collect::<Vec<_>>().join("\n")
}

/// The folder `photos`, with a picture of each width.
fn with_photos(widths: &[u32]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("colours.pir", COLOURS);
    fs::create_dir(sandbox.path("photos")).unwrap();
    for (at, &width) in (1..).zip(widths) {
        let level = |x: u32, y: u32, channel: u32| ((x * 37 + y * 101 + channel * 59) * (at + 2 * channel) % 256) as u8;
        let picture = RgbImage::from_fn(width, 6, |x, y| Rgb([0, 1, 2].map(|channel| level(x, y, channel))));
        picture.save(sandbox.path(&format!("photos/{at}.png"))).unwrap();
    }
    sandbox
}

#[test]
fn what_fills_the_last_batch_does_not_count_towards_accuracy() {
    needs_native!();
    let sandbox = Sandbox::new();
    sandbox.write("four.pir", "pir 1\nfunc @main(%x: f32[4,2]) {\n%y = tanh %x\nreturn %y\n}");
    sandbox.write("rows.csv", "a,b,kind\n1,0,0\n0,1,1\n2,0,0\n0,2,1\n3,0,1\n");
    let report = sandbox.json("compare four.pir four.pir --inputs rows.csv --label-column kind");
    assert_eq!(report["accuracy"]["before"], 0.8);
}

#[test]
fn a_folder_of_classes_is_all_that_a_build_needs() {
    needs_native!();
    let sandbox = Sandbox::new();
    let scores = sandbox.run("digits.tflite --inputs few.npz").to_f64();
    for (at, (pixels, scores)) in digits(&sandbox).chunks(64).zip(scores.chunks(10)).enumerate() {
        let top = (0..10).max_by(|&a, &b| scores[a].total_cmp(&scores[b])).unwrap();
        let folder = sandbox.path(&format!("digits/{}", if at < 5 { (top + 1) % 10 } else { top }));
        fs::create_dir_all(&folder).unwrap();
        let picture = GrayImage::from_fn(8, 8, |x, y| Luma([(pixels[(8 * y + x) as usize] * 255.0).round() as u8]));
        picture.save(folder.join(format!("{at}.png"))).unwrap();
    }
    let flags = "digits.tflite --calibration digits --preprocess unit --labels digits";
    for command in [format!("build {flags}"), format!("quantize {flags} -o q.tflite")] {
        assert_eq!(sandbox.json(&command)["accuracy"]["before"], 0.75);
    }
    sandbox.refuses(1, "build digits.tflite --calibration digits", &["uint8", "--mean and --std"]);
}

#[test]
fn no_samples_is_an_error_and_no_sample_is_replaced() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("some")).unwrap();
    sandbox.refuses(1, "quantize digits.tflite --calibration some -o q.tflite", &["some", "no samples"]);
    sandbox.write("some/a.npz", sandbox.read("few.npz"));
    sandbox.refuses(2, "run digits.tflite --inputs some -o some/a.npz", &["is an input"]);
}

#[test]
fn the_flag_that_an_error_names_mends_the_layout() {
    needs_native!();
    let sandbox = with_photos(&[]);
    sandbox.samples("last.npz", &[("x", &[1, 2, 3], &[0.0, 2.0, 4.0, 1.0, 3.0, 5.0])]);
    sandbox.samples("first.npz", &[("x", &[3, 1, 2], &[0.0, 1.0, 2.0, 3.0, 4.0, 5.0])]);
    let words = ["expected shape [N,3,h,w]", "found [1,1,2,3]", "--layout nhwc"];
    sandbox.refuses(1, "run colours.pir --inputs last.npz -o out.npz", &words);
    assert_eq!(
        sandbox.run("colours.pir --inputs last.npz --layout nhwc"),
        sandbox.run("colours.pir --inputs first.npz")
    );
}

#[test]
fn bad_samples_stop_the_work_unless_they_are_skipped() {
    needs_native!();
    let sandbox = Sandbox::new();
    let good = [1.0, -2.0, 3.0, 0.5, 0.0, -1.0];
    sandbox.samples("good.npz", &[("x", &[3], &good)]);
    sandbox.samples("s.npz", &[("x", &[3], &[&good[..3], &[3e38; 3], &good[3..]].concat())]);
    sandbox.refuses(1, "quantize open.pir --calibration s.npz -o q.pir", &["s.npz", "sample 1", "`y`", "--skip-bad"]);

    sandbox.samples("s.npz", &[("x", &[3], &[&[0.0, f32::NAN, 0.0], &good[..3], &[3e38; 3], &good[3..]].concat())]);
    sandbox.refuses(1, "quantize open.pir --calibration s.npz -o q.pir", &["s.npz", "sample 0", "\"x\"", "--skip-bad"]);
    let skipping = warnings(&sandbox, "quantize open.pir --calibration s.npz -o q.pir --skip-bad-samples");
    assert_eq!(skipping.matches("skipped 2 bad samples of 4").count(), 1, "{skipping}");
    sandbox.ok("quantize open.pir --calibration good.npz -o good.pir");
    assert_eq!(sandbox.text("q.pir"), sandbox.text("good.pir"));

    assert!(warnings(&sandbox, "run open.pir --inputs s.npz -o out.npz").contains("sample 0"));
    assert!(sandbox.arrays("out.npz")[0].1.values::<f32>()[1].is_nan());
}

#[test]
fn labels_follow_the_samples_that_are_picked() {
    needs_native!();
    let sandbox = Sandbox::new();
    sandbox.write("s.csv", "a,b,c,kind\n1,0,0,0\n0,2,0,0\n0,0,?,0\n0,0,4,2\n0,5,0,1\n6,0,0,2\n");
    let line = "compare open.pir open.pir --inputs s.csv --label-column kind --skip-bad-samples";
    assert_eq!(sandbox.json(line)["accuracy"]["before"], 0.6);
    assert_eq!(sandbox.json(&format!("{line} --columns c,2,a"))["accuracy"]["before"], 0.4);
    let limited = sandbox.json(&format!("{line} --limit 2"));
    assert_eq!((&limited["samples"], &limited["accuracy"]["after"]), (&2.into(), &1.0.into()));
}

#[test]
fn untypical_samples_draw_warnings_and_typical_ones_none() {
    needs_native!();
    let sandbox = Sandbox::new();
    let quantize = |values: Vec<f32>| {
        sandbox.samples("s.npz", &[("image", &[8, 8, 1], &values)]);
        sandbox.expect(0, "planish quantize digits.tflite --calibration s.npz --io quantized -o q.tflite").1
    };
    let times = |factor: f32| digits(&sandbox).iter().map(|value| value * factor).collect();
    let pixels = quantize(times(255.0));
    assert!(["spans 0.0 to 255.0", "is saturated", "--mean"].iter().all(|words| pixels.contains(words)), "{pixels}");
    assert!(quantize(times(1.0 / 255.0)).contains("where about 1 is usual"));
    assert!(quantize(times(1e-5)).contains("nearly the same for all samples"));
    assert!(quantize(digits(&sandbox)[..64].repeat(20)).contains("19 of 20 samples are duplicates"));
    assert!(!quantize(times(1.0)).contains("warning"));

    for (factor, words) in [(255.0, "nearly all clipped"), (1.0 / 255.0, "use 2 of its steps")] {
        sandbox.samples("s.npz", &[("image", &[8, 8, 1], &times(factor))]);
        assert!(warnings(&sandbox, "compare q.tflite q.tflite --inputs s.npz").contains(words));
    }
}

#[test]
fn a_model_with_its_preprocessing_takes_pixels() {
    needs_native!();
    let sandbox = with_photos(&[5; 8]);
    let (model, steps) = ("colours.pir --shape x=1,3,6,5", "--mean 100,120,140 --std 50,60,70 --bgr");
    let expected = sandbox.run(&format!("{model} --inputs photos {steps}"));
    let folded = sandbox.run(&format!("{model} --inputs photos {steps} --fold-preprocessing"));
    assert!(largest_difference(&expected, &folded) < 1e-4);
    for file in ["q.tflite", "q.onnx"] {
        sandbox.ok(&format!("quantize {model} --calibration photos {steps} --fold-preprocessing -o {file}"));
        assert_eq!(sandbox.json(&format!("inspect {file}"))["inputs"][0]["type"], "u8");
        assert!(largest_difference(&expected, &sandbox.run(&format!("{file} --inputs photos"))) < 0.2);
    }
    sandbox.refuses(2, "run colours.pir --inputs photos --fold-preprocessing -o out.npz", &["nothing to fold"]);
}

#[test]
fn samples_may_differ_in_shape() {
    needs_native!();
    let sandbox = with_photos(&[5, 9, 7, 9]);
    let outputs = |model: &str| {
        sandbox.ok(&format!("run {model} --inputs photos --std 255 -o out.npz"));
        sandbox.arrays("out.npz")
    };
    let expected = outputs("colours.pir");
    let shapes: Vec<_> = expected.iter().map(|(name, tensor)| (name.as_str(), tensor.dims()[1])).collect();
    assert_eq!(shapes, [("rows/0", 30), ("rows/1", 54), ("rows/2", 42), ("rows/3", 54)]);
    for file in ["q.pir", "q.onnx", "q.tflite"] {
        sandbox.ok(&format!("quantize colours.pir --calibration photos --std 255 -o {file}"));
        let comparison = sandbox.json(&format!("compare colours.pir {file} --inputs photos --std 255"));
        assert!((30.0..60.0).contains(&comparison["outputs"][0]["sqnr_db"].as_f64().unwrap()), "{comparison}");
        assert!(outputs(file).iter().zip(&expected).all(|(got, want)| largest_difference(&want.1, &got.1) < 0.05));
    }
    sandbox.write("valid.pir", COLOURS.replace(" {padding=same}", ""));
    sandbox.ok("quantize valid.pir --calibration photos --std 255 -o valid.tflite");
    assert_eq!(outputs("valid.tflite")[1].1.dims(), [1, 48, 2]);
    assert_eq!(sandbox.json("build colours.pir --calibration photos --std 255")["sizes"][0]["most"], 9);
}

#[test]
fn an_iterator_is_drained_once_and_shards_share_it_out() {
    needs_native!();
    let sandbox = Sandbox::new();
    let model = Model::load(sandbox.path("open.pir")).unwrap();
    let samples =
        Samples::spool((0..7u8).map(|at| Ok::<_, planish::Error>(vec![Tensor::new(&[3], vec![f32::from(at); 3])?])));
    let samples = samples.unwrap();
    model.quantize(Some(&samples), &QuantizeOptions::default()).unwrap();
    let mut options = SampleOptions::default();
    options.shard = Some((1, 3));
    model.run_to_file(&samples.with(options), sandbox.path("out.npz"), &RunOptions::default()).unwrap();
    assert_eq!(sandbox.arrays("out.npz")[0].1.values::<f32>(), [2.0, 2.0, 2.0, 8.0, 8.0, 8.0]);
}

#[test]
fn memory_does_not_grow_with_the_samples() {
    needs_native!();
    let sandbox = Sandbox::new();
    sandbox.write("colours.pir", COLOURS);
    let peak_kib = |samples: u32| {
        sandbox.write("s.bin", (0..samples * 3 * 48 * 48).map(|at| (at % 1009 * (at % 251)) as u8).collect::<Vec<_>>());
        let line = "planish quantize colours.pir --shape x=1,3,48,48 --calibration s.bin --std 255 -o q.pir";
        let mut command = sandbox.command(line);
        let mut child =
            command.env("RAYON_NUM_THREADS", "2").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let mut peak = 0;
        while child.try_wait().unwrap().is_none() {
            let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
            let field = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
            peak = field.map_or(peak, |kib| kib.trim().parse().unwrap());
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        assert!(child.wait().unwrap().success());
        peak
    };
    let (few, many): (u64, u64) = (peak_kib(40), peak_kib(800));
    assert!(10 * many < 11 * few, "{few} KiB, then {many} KiB");
}
