//! The commands and their flags.

use std::path::PathBuf;

use crate::{Cache, CodeOptions, Cpu, Effort, Engine, Io, Model, QuantizeOptions, Recipe, Rounding, Runtime, Target};
use clap::builder::PossibleValuesParser;
use clap::{Args, Parser, Subcommand};

use super::sampling::Sampling;
use crate::sizes::Range;

/// A quantizing ahead-of-time compiler for neural networks.
#[derive(Parser)]
#[command(version, after_help = "Start with `planish demo`, then `planish build MODEL --calibration SAMPLES`.")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print the result as JSON
    #[arg(long, global = true, help_heading = "Output")]
    pub json: bool,
    /// Log each pass with its time
    #[arg(short, long, global = true, help_heading = "Output")]
    pub verbose: bool,
    /// With `json`, standard error gets the log, warnings and errors as one JSON object a line
    #[arg(long, global = true, value_name = "FORMAT", value_enum, default_value_t, help_heading = "Output")]
    pub log_format: super::log::LogFormat,
    /// Print the model to standard error after this stage; repeats
    #[arg(long, global = true, value_name = "STAGE", help_heading = "Output")]
    #[arg(value_parser = PossibleValuesParser::new(crate::internal::stages().chain(["all"])))]
    pub dump_after: Vec<String>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Quantize, compile, and measure the result against the source model
    #[command(mut_arg("recipe", |arg| arg.requires_if("int8", "calibration")), mut_arg("io", |arg| arg.requires("calibration")))]
    #[command(mut_arg("effort", |arg| arg.requires("calibration")))]
    #[command(group(clap::ArgGroup::new("samples").args(["calibration", "inputs"]).multiple(true)))]
    #[command(mut_arg("labels", |arg| arg.requires("samples")))]
    Build {
        #[command(flatten)]
        source: Source,
        /// Samples to quantize on; without them the model is compiled as it is
        #[arg(long, value_name = "SAMPLES")]
        calibration: Option<PathBuf>,
        /// Samples to compare outputs on [default: the calibration samples]
        #[arg(long, value_name = "SAMPLES")]
        inputs: Option<PathBuf>,
        /// The folder for the .tflite, the library, its header and report.html
        #[arg(short, long, value_name = "DIR", default_value = "out")]
        output: PathBuf,
        /// The prefix of the library's functions [default: from the model's file name]
        #[arg(long)]
        name: Option<String>,
        /// Put the weights in a file beside the library, as always past 2 GiB
        #[arg(long)]
        separate_weights: bool,
        #[command(flatten)]
        memory: Memory,
        /// What the model is for: litert or micro, as .tflite; or planish, as a more accurate .pir.
        /// C source takes micro for litert
        #[arg(long, default_value_t)]
        runtime: Runtime,
        #[command(flatten)]
        quantize: Quantization,
        #[command(flatten)]
        code: Code,
        #[command(flatten)]
        sampling: Sampling,
    },
    /// Build a small digit classifier that is embedded in this program
    Demo {
        /// The folder for the .tflite, the library, its header and report.html
        #[arg(short, long, value_name = "DIR", default_value = "out")]
        output: PathBuf,
        #[command(flatten)]
        quantize: Quantization,
        #[command(flatten)]
        code: Code,
    },
    /// Show inputs, outputs, ops, MACs, weight bytes and workspace bytes
    Inspect {
        #[command(flatten)]
        source: Source,
        /// Print the optimized graph for Graphviz instead
        #[arg(long, conflicts_with = "json")]
        dot: bool,
        #[command(flatten)]
        code: Code,
    },
    /// Optimize a model and write it as .tflite, .onnx or .pir
    Convert {
        #[command(flatten)]
        source: Source,
        /// The file to write; its extension picks the format
        #[arg(short, long)]
        output: PathBuf,
        #[command(flatten)]
        destination: OutputArgs,
    },
    /// Quantize a model and write it as .tflite, .onnx or .pir
    Quantize {
        #[command(flatten)]
        source: Source,
        /// The file to write; its extension picks the format
        #[arg(short, long)]
        output: PathBuf,
        /// Take ranges from these files of `planish calibrate`, merged
        #[arg(long, value_name = "STATS", num_args = 1..)]
        stats: Vec<PathBuf>,
        /// Typical inputs: a file, folder or pattern of .npy, .npz, JPEG, PNG, WAV, CSV or .bin
        #[arg(long, value_name = "SAMPLES")]
        calibration: Option<PathBuf>,
        #[command(flatten)]
        quantize: Quantization,
        /// The instruction set whose speeds --recipe auto and --runtime planish go by, as for `compile`
        #[arg(long, default_value_t)]
        cpu: Cpu,
        #[command(flatten)]
        destination: OutputArgs,
        #[command(flatten)]
        sampling: Sampling,
    },
    /// Measure a model on samples, or on a shard of them, and save the statistics for `quantize --stats`
    Calibrate {
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        calibrate: super::calibrate::Calibrate,
    },
    /// Split a model among devices so that it runs fastest, and say why ops stay on the CPU
    #[command(mut_arg("model", |arg| arg.required(false).required_unless_present_any(["measure_cpu", "show_device"])))]
    Place {
        #[command(flatten)]
        source: Option<Source>,
        #[command(flatten)]
        place: super::place::PlaceArgs,
    },
    /// List which ops import, quantize, export and compile
    Ops,
    /// Compile a model into a .so, .o, .a, .s or .c file and a C header, or into .wasm and an ES module
    Compile {
        #[command(flatten)]
        source: Source,
        /// The file to write; its extension picks the format
        #[arg(short, long)]
        output: PathBuf,
        /// The prefix of the functions and the stem of the header [default: from the output's name]
        #[arg(long)]
        name: Option<String>,
        #[command(flatten)]
        memory: Memory,
        /// Put the weights in a file beside the output, as always past 2 GiB
        #[arg(long)]
        separate_weights: bool,
        #[command(flatten)]
        code: Code,
    },
    /// Run a model on each sample and write its outputs as .npz
    Run {
        #[command(flatten)]
        source: Source,
        /// A file, folder or pattern: .npy, .npz, JPEG, PNG, WAV, CSV or .bin
        #[arg(long, value_name = "SAMPLES")]
        inputs: PathBuf,
        /// The .npz file to write
        #[arg(short, long)]
        output: PathBuf,
        /// native, or the reference interpreter
        #[arg(long, default_value_t)]
        engine: Engine,
        /// Keep quantized outputs as the integers that they are stored as
        #[arg(long)]
        raw: bool,
        /// Carry state from each sample to the next
        #[arg(long)]
        stream: bool,
        #[command(flatten)]
        code: Code,
        #[command(flatten)]
        sampling: Sampling,
    },
    /// Measure the error of a model against its source, for each output and layer
    Compare {
        #[command(flatten)]
        source: Source,
        /// The model to hold against it, such as its quantized form
        other: PathBuf,
        /// A file, folder or pattern: .npy, .npz, JPEG, PNG, WAV, CSV or .bin
        #[arg(long, value_name = "SAMPLES")]
        inputs: PathBuf,
        /// Carry state from each sample to the next
        #[arg(long)]
        stream: bool,
        #[command(flatten)]
        code: Code,
        #[command(flatten)]
        sampling: Sampling,
    },
    /// Measure a model's latency
    Bench {
        #[command(flatten)]
        source: Source,
        /// Also give the time of each step, and the least that this CPU and its memory would allow
        #[arg(long)]
        profile: bool,
        #[command(flatten)]
        code: Code,
    },
    /// Print a script that completes commands and flags in a shell
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
}

#[derive(Args, Clone, Default)]
pub struct Source {
    /// A .tflite, .onnx, .pb or .pir file, or a SavedModel's folder
    pub model: PathBuf,
    /// Give each open axis of an input a size or a range, and so every axis that shares its name; repeats
    #[arg(long, value_name = "NAME=1,1..512", value_parser = parse_shape)]
    pub shape: Vec<(String, Vec<Range>)>,
    /// Give an open size a value or a range, by the name that `inspect` shows; repeats
    #[arg(long, value_name = "NAME=0..1023", value_parser = parse_size)]
    pub size: Vec<(String, Range)>,
    /// The most that a size may be that depends on data and has no bound of its own
    #[arg(long, value_name = "N")]
    pub data_size: Option<usize>,
    /// Make an input of an ONNX or TensorFlow model a constant, with one number or one for each element; repeats
    #[arg(long, value_name = "NAME=0.5,1,2", value_parser = parse_constant)]
    pub constant: Vec<(String, Vec<f64>)>,
    /// Give results of data-dependent length their greatest length, and add outputs NAME_count
    #[arg(long)]
    pub pad_results: bool,
    /// Take only this signature of a TFLite model or a SavedModel
    #[arg(long, value_name = "KEY")]
    pub signature: Option<String>,
    /// Cut the model at this tensor or node, which becomes an input; repeats
    #[arg(long, value_name = "NAME")]
    pub feed: Vec<String>,
    /// Make this tensor or node an output, and leave out what no such output needs; repeats
    #[arg(long, value_name = "NAME")]
    pub fetch: Vec<String>,
    /// The most elements in a list whose length is only known at run time
    #[arg(long, value_name = "N", help_heading = "TensorFlow")]
    pub list_capacity: Option<usize>,
    /// Make a channels-first input or output channels-last, which saves its transpose; repeats
    #[arg(long, value_name = "NAME")]
    pub channels_last: Vec<String>,
    /// Keep this input inside the model, as state that this output replaces after each run; a `*` in both
    /// names pairs many; repeats
    #[arg(long, value_name = "IN=OUT", value_parser = parse_state)]
    pub state: Vec<(String, String)>,
    /// Store a cache of keys and values, which is state, as f16 or int8, or in the same type as the model does
    #[arg(long, default_value_t, value_name = "TYPE")]
    pub cache: Cache,
    /// Stop optimizing after this many rewrites, to find a bad one; -v names the last
    #[arg(long, value_name = "N")]
    pub stop_after: Option<usize>,
}

fn parse_constant(text: &str) -> Result<(String, Vec<f64>), String> {
    let (name, list) = text.rsplit_once('=').ok_or("expected an input's name, `=` and a number, or a list of them")?;
    let number = |word: &str| word.trim().parse().map_err(|_| format!("{word:?} is not a number"));
    Ok((name.to_owned(), list.split(',').map(number).collect::<Result<_, _>>()?))
}

/// The port, unless the type is for all.
fn parse_io(text: &str) -> crate::Result<(Option<String>, Io)> {
    let (name, io) = text.rsplit_once('=').map_or((None, text), |(name, io)| (Some(name.to_owned()), io));
    Ok((name, io.parse()?))
}

fn parse_bytes(text: &str) -> Result<u64, parse_size::Error> {
    parse_size::Config::new().with_binary().parse_size(text)
}

fn parse_state(text: &str) -> Result<(String, String), String> {
    let (input, output) = text.split_once('=').ok_or("expected an input's name, `=` and an output's name")?;
    Ok((input.to_owned(), output.to_owned()))
}

fn parse_shape(text: &str) -> Result<(String, Vec<Range>), String> {
    let (name, sizes) = text.rsplit_once('=').ok_or("expected an input's name, `=` and its sizes")?;
    Ok((name.to_owned(), sizes.split_terminator(',').map(parse_range).collect::<Result<_, _>>()?))
}

fn parse_size(text: &str) -> Result<(String, Range), String> {
    let (name, range) = text.rsplit_once('=').ok_or("expected a size's name, `=` and a number or a range")?;
    Ok((name.to_owned(), parse_range(range)?))
}

fn parse_range(text: &str) -> Result<Range, String> {
    let (least, most) = text.split_once("..").unwrap_or((text, text));
    let range = least.trim().parse().ok().zip(most.trim().parse().ok()).map(|(least, most)| least..=most);
    range.ok_or_else(|| format!("{text:?} is not a size, or a range such as 1..512"))
}

fn parse_decibels(text: &str) -> Result<f64, &'static str> {
    if text == "off" { Ok(crate::Budget::OFF) } else { text.parse().map_err(|_| "expected decibels, or `off`") }
}

#[derive(Args)]
pub struct OutputArgs {
    /// What will load the file: litert or micro for .tflite, tensorrt for .onnx in place of ONNX Runtime, or planish for .pir
    #[arg(long, default_value_t)]
    pub runtime: Runtime,
    /// The opset of an .onnx file, from 13 to 26 [default: 21, or 17 for tensorrt]
    #[arg(long, value_name = "N")]
    opset: Option<u32>,
}

impl OutputArgs {
    pub fn apply(&self, model: Model) -> crate::Result<Model> {
        let model = model.for_runtime(self.runtime.clone());
        match self.opset {
            Some(opset) => model.for_opset(opset),
            None => Ok(model),
        }
    }
}

#[derive(Args)]
pub struct Quantization {
    /// int8, int16x8, dynamic, weight-int8, weight-int4, float16, auto (with a budget), or a .toml file of rules.
    /// The default is int8, with floats for the layers that would be ruined
    #[arg(long, default_value_t)]
    recipe: Recipe,
    /// Fail if an output keeps fewer decibels on held-back samples; `off` accepts even a ruined model
    #[arg(long, value_name = "DB", help_heading = "Budget", value_parser = parse_decibels)]
    min_sqnr: Option<f64>,
    /// Fail if a smaller share of rows, from 0 to 1, keeps its top class
    #[arg(long, value_name = "SHARE", help_heading = "Budget")]
    min_agreement: Option<f64>,
    /// Fail if accuracy falls by more percentage points; needs --labels
    #[arg(long, value_name = "POINTS", help_heading = "Budget")]
    max_drop: Option<f64>,
    /// `full` fits ranges and weights to the samples; `fast` takes their extremes in one pass
    #[arg(long, default_value_t)]
    effort: Effort,
    /// Whether float inputs and outputs stay `float`, the default, or become `quantized` or `uint8`; with NAME=,
    /// for that port alone; repeats
    #[arg(long, value_name = "[NAME=]TYPE", value_parser = parse_io)]
    io: Vec<(Option<String>, Io)>,
    /// Calibrate a model with state on its samples as one sequence
    #[arg(long)]
    stream: bool,
    /// Give each op a precision that this accelerator runs: ethos-u55, litert-gpu or a .toml file
    #[arg(long, value_parser = |device: &str| crate::Device::load(device))]
    device: Option<crate::Device>,
}

impl Quantization {
    pub fn options(self) -> QuantizeOptions {
        let mut options = QuantizeOptions::default();
        (options.effort, options.device) = (self.effort, self.device);
        (options.budget.min_sqnr, options.budget.min_agreement) = (self.min_sqnr, self.min_agreement);
        options.budget.max_drop = self.max_drop;
        (options.recipe, options.stream) = (self.recipe, self.stream);
        for (port, io) in self.io {
            match port {
                Some(port) => options.port_io.push((port, io)),
                None => options.io = io,
            }
        }
        options
    }
}

#[derive(Args, Default)]
pub struct Memory {
    /// Fail if the .c file needs a larger workspace; K is 1024
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    pub max_ram: Option<u64>,
    /// Fail if the .c file holds more constants
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    pub max_flash: Option<u64>,
}

#[derive(Args)]
pub struct Code {
    /// The architecture and system to generate code for; `c` for C source, or `wasm32` for the web
    #[arg(long, default_value_t)]
    target: Target,
    /// native, avx2, avx2-vnni, avx512-vnni, neon, neon-dot or neon-i8mm; a list makes one library for all of them.
    /// For C, generic, cortex-m0, -m0plus, -m3, -m4, -m7, -m33, -m55, -m85 or rv32imc;
    /// for the web, wasm-simd, wasm-relaxed, wasm-u8-dot or wasm-s8-dot
    #[arg(long, default_value_t)]
    cpu: Cpu,
    /// Requantize in f32 (`fast`, the default) or as TFLite Micro does (`tflm`, the default for C)
    #[arg(long)]
    rounding: Option<Rounding>,
    /// Use the choices in this file, after timing the layers that it lacks and adding them to it
    #[arg(long, value_name = "FILE")]
    tune: Option<PathBuf>,
    /// Share each large step among this many threads; a library then also has NAME_run_parallel
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=256))]
    threads: u16,
    /// `speed` lets weights grow where that gains time; `size` keeps them within 1.15 times the model's
    #[arg(long, default_value_t, value_name = "GOAL")]
    optimize: crate::Optimize,
}

impl Code {
    pub fn options(self) -> CodeOptions {
        let mut options = CodeOptions::default();
        (options.target, options.cpu, options.rounding) = (self.target, self.cpu, self.rounding);
        (options.tune, options.threads, options.optimize) = (self.tune, self.threads.into(), self.optimize);
        options
    }
}
