//! Quantizes the demo's model by two recipes, prints what each has lost, and saves them.
//!
//!     cargo run --example quantize -- FOLDER

use std::path::{Path, PathBuf};

use planish::{CompareOptions, Model, QuantizeOptions, Recipe, Samples};

fn main() -> planish::Result<()> {
    let folder = PathBuf::from(std::env::args_os().nth(1).unwrap_or("out".into()));
    let demo = Path::new(env!("CARGO_MANIFEST_DIR")).join("demo");
    let (model, samples) = (Model::load(demo.join("digits.tflite"))?, Samples::file(demo.join("digits.npz")));
    for recipe in [Recipe::Int8, Recipe::Int16x8] {
        let mut options = QuantizeOptions::default();
        options.recipe = recipe.clone();
        let quantized = model.quantize(Some(&samples), &options)?;
        let comparison = model.compare(&quantized, &samples, &CompareOptions::default())?;
        println!("{recipe}: {:.1} dB", comparison.outputs[0].sqnr_db);
        print!("{}", quantized.save(folder.join(format!("digits.{recipe}.tflite")))?);
    }
    Ok(())
}
