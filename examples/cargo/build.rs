//! Quantizes the demo's model and compiles it into this program.

use planish::{CargoOptions, Model, QuantizeOptions, Samples};

fn main() -> planish::Result<()> {
    let model = Model::load("../../crates/planish/demo/digits.tflite")?;
    let samples = Samples::file("../../crates/planish/demo/digits.npz");
    let int8 = model.quantize(Some(&samples), &QuantizeOptions::default())?;
    int8.compile_for_cargo("digits", &CargoOptions::default())
}
