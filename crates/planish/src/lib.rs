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

mod build;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod compare;
mod compile;
mod error;
mod files;
mod fork;
#[doc(hidden)]
#[allow(missing_docs)]
pub mod internal;
mod model;
mod names;
mod observer;
mod ops;
mod options;
mod place;
mod quantize;
mod run;
mod samples;
mod sizes;
mod staging;
mod summary;
mod tensor;
mod text;

pub use build::{Alternative, BuildOptions, Figures, LayerCost, Report, SampleSource, SourceReport};
pub use compare::fidelity::Fidelity;
pub use compare::{Accuracy, Cause, CompareOptions, Comparison, Layer};
pub use compile::CompileOptions;
pub use compile::c_source::Footprint;
pub use compile::cargo::CargoOptions;
pub use error::{Error, ErrorKind, Result};
pub use files::load::LoadOptions;
pub use model::Model;
pub use observer::Observer;
pub use options::{Cache, CodeOptions, Cpu, Effort, Engine, Io, Optimize, Rewrites, Rounding, Runtime, Target};
pub use place::{AppliedRewrite, Border, Device, Part, PlaceOptions, PlacedOp, Placement};
pub use quantize::QuantizeOptions;
pub use quantize::calibrate::{CalibrateOptions, Statistics};
pub use quantize::recipe::{Budget, Recipe};
pub use run::bench::{BenchOptions, Benchmark};
pub use run::generation::Generation;
pub use run::profile::{Limit, Profile, Resource, Roofline, Step};
pub use run::{RunOptions, Runner};
pub use samples::{LabelSource, Layout, PictureSize, Preprocessing, SampleOptions, Samples};
pub use sizes::{Guard, OpenSize, SizeSource};
pub use staging::Saved;
pub use summary::{OpCount, Summary};
pub use tensor::{Element, Port, Tensor};
