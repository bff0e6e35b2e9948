//! Compiles the demo's model in memory, and classifies a vertical stroke.
//!
//!     cargo run --example run

use planish::{Model, RunOptions, Tensor};

fn main() -> planish::Result<()> {
    let model = Model::load(concat!(env!("CARGO_MANIFEST_DIR"), "/demo/digits.tflite"))?;
    model.inputs().iter().for_each(|port| println!("input {}: {port}", port.name()));

    let mut runner = model.runner(&RunOptions::default())?;
    let pixels = (0..64).map(|index| f32::from(matches!(index % 8, 3 | 4))).collect();
    let outputs = runner.run(&[Tensor::new(&[1, 8, 8, 1], pixels)?])?;
    let scores = outputs[0].values::<f32>().expect("the model's output is f32");
    println!("the digit is 1 with probability {:.2}", scores[1]);
    assert!(scores[1] > 0.9);
    Ok(())
}
