//! What the readers of ONNX, TensorFlow and TFLite models share. Internal to planish.
//!
//! All three formats compute shapes and axes with ordinary nodes, which an [`Emitter`] folds. The first two also spell
//! a quantized op as a float one between roundings, which it fuses when it finishes.

mod arrange;
mod bodies;
mod complex;
mod data_sizes;
mod emit;
mod error;
mod float64;
mod formulas;
mod fraction;
mod numbers;
mod on_demand;
mod padded;
mod patches;
mod products;
mod qdq;
mod quantized;
mod random;
mod ranges;
mod sampling;
mod selection;
mod signs;
mod sizes;
mod sound;
mod stretch;
mod suppression;
mod unnamed;
mod whole;
mod wiring;

pub use bodies::Start;
pub use complex::Complex;
pub use emit::{Emitter, ValueOrNumber};
pub use error::{Error, Result, Unsupported};
pub use float64::narrowed;
pub use numbers::{axes, axis, counts, integers};
pub use ranges::Ranges;
pub use sampling::{Beyond, Interpolation, Tap};
pub use selection::Distinct;
pub use sizes::dim;
pub use sound::{Mfcc, mel};
pub use stretch::{Filler, Margin};
pub use suppression::{Suppression, Taken};
pub use unnamed::Inputs;
pub use wiring::{Step, Wiring};
