//! A quantizing ahead-of-time compiler for neural networks.
//!
//! Load a [`Model`], quantize it on [`Samples`], and save it, run it or compile it into a library with a C interface.
//! [`Model::build`] does all of that and measures the result. The `planish` command is a thin layer over this API.
//!
//! ```
//! use planish::{CompileOptions, Model, QuantizeOptions, RunOptions, Samples, Tensor};
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let out = folder.path();
//! let model = Model::load("demo/digits.tflite")?;
//! let int8 = model.quantize(Some(&Samples::file("demo/digits.npz")), &QuantizeOptions::default())?;
//! int8.save(out.join("digits.tflite"))?;
//! int8.compile(out.join("libdigits.so"), &CompileOptions::default())?;
//!
//! // A vertical stroke, two pixels wide.
//! let pixels = (0..64).map(|index| if matches!(index % 8, 3 | 4) { 1.0f32 } else { 0.0 }).collect();
//! let outputs = int8.runner(&RunOptions::default())?.run(&[Tensor::new(&[1, 8, 8, 1], pixels)?])?;
//! assert!(outputs[0].values::<f32>().unwrap()[1] > 0.9);
//! # Ok::<(), planish::Error>(())
//! ```
//!
//! Option structs gain fields over time, so start from `default()` and set the ones that you need.

#![warn(missing_docs)]

mod bench;
mod budget;
mod build;
mod c_source;
mod calibrate;
mod cargo;
mod checked;
mod compare;
mod compile;
mod error;
mod export;
mod fidelity;
#[doc(hidden)]
#[allow(missing_docs)]
pub mod internal;
mod load;
mod losses;
mod model;
mod native;
mod observer;
mod open;
mod ops;
mod options;
mod pipeline;
mod place;
mod pool;
mod quantize;
mod recipe;
mod run;
#[cfg(test)]
mod same_results;
mod samples;
mod search;
mod staging;
mod summary;
mod tensor;
mod text;
mod tflite;
mod tuning;

pub use bench::{BenchOptions, Benchmark, Profile, Step};
pub use build::{BuildOptions, Figures, Report, SampleSource};
pub use c_source::Footprint;
pub use calibrate::{CalibrateOptions, Statistics};
pub use cargo::CargoOptions;
pub use compare::{Accuracy, CompareOptions, Comparison, Layer};
pub use compile::CompileOptions;
pub use error::{Error, ErrorKind, Result};
pub use fidelity::Fidelity;
pub use load::LoadOptions;
pub use model::Model;
pub use observer::Observer;
pub use options::{CodeOptions, Cpu, Effort, Engine, Io, Rewrites, Rounding, Runtime, Target};
pub use place::{AppliedRewrite, Border, Device, Part, PlaceOptions, PlacedOp, Placement};
pub use quantize::QuantizeOptions;
pub use recipe::{Budget, Recipe};
pub use run::{RunOptions, Runner};
pub use samples::{LabelSource, Layout, PictureSize, Preprocessing, SampleOptions, Samples};
pub use staging::Saved;
pub use summary::{OpCount, Summary};
pub use tensor::{Element, Port, Tensor};
