//! The README and the pages under `docs/`, held against the product.

use std::collections::BTreeSet;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use image::{Rgb, RgbImage};

use crate::sandbox::{Sandbox, needs_native};

/// Those of Vela and of Cargo that the text names.
const FOREIGN_FLAGS: [&str; 2] = ["--accelerator-config", "--open"];

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages.chain([root().join("README.md")]).map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// What stands in the fenced blocks of a language.
fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// The lines of shell blocks and of indented blocks.
fn shell_lines(page: &str) -> Vec<String> {
    let page = page.replace("\\\n", " ");
    let indented = page.split("```").step_by(2).flat_map(str::lines).filter_map(|line| line.strip_prefix("    "));
    let mut lines: Vec<&str> = blocks(&page, "sh").flat_map(str::lines).chain(indented).collect();
    lines.sort_by_key(|line| line.as_ptr());
    lines.into_iter().map(str::to_owned).collect()
}

/// A model of one dense layer, from `x` of this shape to three scores.
fn dense(shape: &str, depth: usize) -> String {
    let weights: Vec<f32> = (0..3 * depth).map(|at| (at as f32).sin()).collect();
    let layer = format!("%w = const f32[3,{depth}] {weights:?}\n%y = dense %row, %w");
    format!("pir 1\nfunc @main(%x: f32[{shape}]) {{\n%row = reshape %x {{shape=[1,{depth}]}}\n{layer}\nreturn %y\n}}")
}

const OPEN_IMAGE: &str = "pir 1 func @main(%x: f32[n,3,h,w]) {\n%y = tanh %x\nreturn %y\n}";
const STREAM: &str =
    "pir 1 func @main(%x: f32[1,4], %h: f32[1,4] state [0,0,0,0]) {\n%y = add %x, %h\nreturn %y, %y as next\n}";
const OPEN_STREAM: &str = "pir 1 func @main(%input: f32[b,n], %h: f32[1,b,128], %c: f32[1,b,128]) {
  %y = tanh %input\n%hn = add %h, %c\n%cn = tanh %c\nreturn %y, %hn, %cn\n}";

const ENCODER: &str = "pir 2 func @main(%input_ids: f32[batch,tokens], %mask: f32[batch,tokens]) {
  %kept = add %input_ids, %mask\n%y = tanh %kept\nreturn %y\n}";
const DECODER: &str = r#"pir 2 func @main(%input_ids: f32[batch,tokens], %past: f32[batch,past] as "past_key_values.0") {
  %all = concat %past, %input_ids {axis=1}
  %y = tanh %all
  return %y, %all as "present.0"
}"#;

const TEXT_ENCODER: &str = "pir 1
func @main(%input_ids: i64[1,tokens]) {
  %table = const f32[3,2] [0.5,1.0,-1.0,2.0,3.0,-0.5]
  %y = gather %table, %input_ids {axis=0}
  return %y
}
";

const TOKENIZER: &str = r#"{"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"},
  "model": {"type": "WordLevel", "unk_token": "?", "vocab": {"?": 0, "a": 1, "b": 2}}}"#;

/// Writes a small file under a name that the pages use. It stands for what the reader would bring.
fn stand_in(sandbox: &Sandbox, name: &str, page: &str) {
    let converted = |text: &str| {
        sandbox.write("stand_in.pir", text);
        sandbox.ok(&format!("convert stand_in.pir -o {name}"));
    };
    let array = |shape: &[usize], values: &[f32]| {
        sandbox.samples("stand_in.npz", &[("x", shape, values)]);
        let (mut archive, mut bytes) =
            (zip::ZipArchive::new(fs::File::open(sandbox.path("stand_in.npz")).unwrap()).unwrap(), vec![]);
        archive.by_index(0).unwrap().read_to_end(&mut bytes).unwrap();
        sandbox.write(name, bytes);
    };
    let wave = |count: usize| (0..count).map(|at| ((at * at) as f32).sin()).collect::<Vec<_>>();
    let tensorflow = root().join("crates/planish-tensorflow/tests/tensorflow/fixtures");
    match name {
        "model.tflite" | "model.onnx" | "resnet8.tflite" => {
            drop(sandbox.ok(&format!("convert digits.tflite -o {name}")))
        }
        "kws.tflite" | "model_int8.tflite" => {
            drop(sandbox.ok(&format!("quantize digits.tflite --calibration few.npz -o {name}")))
        }
        "samples.npz" => sandbox.write(name, sandbox.read("few.npz")),
        "samples.npy" | "test.npy" => array(&[8, 8, 1], sandbox.arrays("few.npz")[0].1.values()),
        "labels.npy" => array(&[], &[1.0; 20]),
        "resnet18.onnx" => converted(&dense("1,3,8,8", 192)),
        "ocr.onnx" => converted(OPEN_IMAGE),
        "keywords.tflite" | "iris.onnx" | "iris_int8.onnx" => converted(&dense("1,4", 4)),
        "wakeword.tflite" | "vad.pir" => converted(STREAM),
        "silero_vad.onnx" => converted(OPEN_STREAM),
        "encoder.onnx" => converted(ENCODER),
        "decoder.onnx" => converted(DECODER),
        "sentences/" => {
            fs::create_dir(sandbox.path(name)).unwrap();
            for tokens in [5, 9, 40] {
                let (shape, values) = ([1, tokens], wave(4 * tokens));
                let arrays = ["input_ids", "mask"].map(|input| (input, &shape[..], &values[..]));
                sandbox.samples(&format!("{name}{tokens}.npz"), &arrays);
            }
        }
        "minilm.onnx" => converted(TEXT_ENCODER),
        "sentences.txt" => sandbox.write(name, "a b\nb\nb a a\n"),
        "tokenizer.json" => sandbox.write(name, TOKENIZER),
        "frames.npy" => array(&[4], &wave(80)),
        "sequences.npy" => array(&[5, 3], &wave(300)),
        "test.csv" => sandbox.write(name, "a,b,c,d,species\n1,2,3,4,x\n2,1,0,3,y\n0,1,1,0,z\n"),
        "accelerator.toml" => sandbox.write(name, blocks(page, "toml").next().unwrap()),
        "frozen.pb" => sandbox.write(name, fs::read(tensorflow.join("fake_quant.pb")).unwrap()),
        "saved_model/" => {
            fs::create_dir_all(sandbox.path("saved_model/variables")).unwrap();
            for file in ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"] {
                fs::copy(tensorflow.join("keras_gru").join(file), sandbox.path(name).join(file)).unwrap();
            }
        }
        "photos/" => {
            fs::create_dir(sandbox.path(name)).unwrap();
            for at in 1..9 {
                let picture = RgbImage::from_fn(12, 9, |x, y| Rgb([x, y, x + y].map(|level| (level * 29 * at) as u8)));
                picture.save(sandbox.path(&format!("photos/{at}.png"))).unwrap();
            }
        }
        "clips/*.wav" => {
            fs::create_dir(sandbox.path("clips")).unwrap();
            let format = hound::WavSpec {
                channels: 1,
                sample_rate: 8000,
                bits_per_sample: 32,
                sample_format: hound::SampleFormat::Float,
            };
            let mut clip = hound::WavWriter::create(sandbox.path("clips/1.wav"), format).unwrap();
            wave(80).into_iter().for_each(|level| clip.write_sample(level).unwrap());
        }
        _ => {}
    }
}

#[test]
fn the_commands_of_each_page_run_in_their_order() {
    needs_native!();
    let mut count = 0;
    for (_, page) in pages() {
        let sandbox = Sandbox::new();
        for line in shell_lines(&page).iter().filter(|line| line.starts_with("planish ")) {
            let words = shlex::split(line).unwrap();
            let words: Vec<_> = words.iter().map(String::as_str).take_while(|&word| word != ">").collect();
            for pair in words.windows(2).filter(|pair| pair[0] != "-o" && !sandbox.path(pair[1]).exists()) {
                stand_in(&sandbox, pair[1], &page);
            }
            sandbox.expect(0, &words.join(" "));
            count += 1;
        }
    }
    assert!(count >= 25, "only {count} commands were found");
}

fn flags(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-');
    words.filter(|word| word.strip_prefix("--").is_some_and(|name| name.starts_with(char::is_alphabetic)))
}

#[test]
fn the_pages_name_every_flag_and_no_other() {
    let sandbox = Sandbox::new();
    let overview = sandbox.ok("--help");
    let commands = overview
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .map_while(|line| line.split_whitespace().next());
    let help: String =
        commands.filter(|&name| name != "help").map(|name| sandbox.ok(&format!("{name} --help"))).collect();
    let mut manual = String::new();
    for (_, page) in pages() {
        let others: Vec<_> = shell_lines(&page).into_iter().filter(|line| !line.starts_with("planish ")).collect();
        manual
            .extend(page.split_inclusive('\n').filter(|line| !others.iter().any(|other| other.trim() == line.trim())));
    }
    let (real, told): (BTreeSet<_>, BTreeSet<_>) =
        (flags(&help).chain(FOREIGN_FLAGS).collect(), flags(&manual).collect());
    assert_eq!(real.difference(&told).collect::<Vec<_>>(), [] as [&&str; 0], "these flags are on no page");
    assert_eq!(told.difference(&real).collect::<Vec<_>>(), [] as [&&str; 0], "planish has no such flags");
}

#[test]
fn links_lead_to_files_and_headings() {
    let anchor = |heading: &str| {
        let kept = heading.trim().chars().filter(|&letter| letter.is_alphanumeric() || " -_".contains(letter));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    for (path, page) in pages() {
        let links = page.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.starts_with("https:")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            assert!(target.exists(), "{}: {link}", path.display());
            let has_heading = || {
                let text = fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line.trim_start_matches('#')) == heading)
            };
            assert!(heading.is_empty() || has_heading(), "{}: {link}", path.display());
        }
    }
}
