//! What the command and the Python package need beyond the public API. It changes without notice.

mod function;
mod pack;

pub use function::{Function, StreamState};
pub use pack::{pack, unpack};
pub use planish_ir::DType;

pub use crate::build::comparison_html as html;
pub use crate::compile::pipeline::stages;
pub use crate::ops::{OpSupport, Ops, ops};
pub use crate::quantize::calibrate::{Calibrator, calibrate_to_file};
pub use crate::quantize::checked::{Quantized, quantize_to_file};
pub use crate::run::machine::Input;
pub use crate::staging::abandon_outputs;
use crate::staging::cannot_write;
use crate::{Accuracy, Comparison, Error, ErrorKind, Fidelity, LoadOptions, Model, Port, Result, Statistics, Tensor};

/// [`Model::load_with`] for the contents of a TFLite or ONNX file.
pub fn load_bytes(bytes: &[u8], options: &LoadOptions) -> Result<Model> {
    const NAME: &str = "<bytes>";
    let failed = |error| cannot_write(&std::env::temp_dir(), error);
    // A folder of its own, since an ONNX file may name files beside it.
    let folder = tempfile::tempdir().map_err(failed)?;
    let path = folder.path().join(if bytes.get(4..8) == Some(b"TFL3") { "model.tflite" } else { "model.onnx" });
    std::fs::write(&path, bytes).map_err(failed)?;
    let renamed = |error: Error| error.kind().because(error.to_string().replace(&*path.to_string_lossy(), NAME));
    Ok(Model { path: NAME.into(), sources: vec![], ..Model::load_with(&path, options).map_err(renamed)? })
}

pub fn encode_statistics(statistics: &Statistics) -> Vec<u8> {
    statistics.0.encode()
}

pub fn decode_statistics(bytes: &[u8]) -> Result<Statistics> {
    Statistics::decode(bytes)
}

/// The graph as a drawing, in Graphviz's DOT language.
pub fn dot(model: &Model) -> String {
    planish_ir::text::print_dot(&model.module)
}

/// A comparison without layers, from each output's name, signal, noise and agreement.
pub fn comparison(outputs: Vec<(String, f64, f64, Option<f64>)>, samples: usize, hits: Option<[f64; 2]>) -> Comparison {
    let fidelity = |(output, signal, noise, top1_agreement)| Fidelity {
        output,
        sqnr_db: crate::compare::fidelity::decibels(signal, noise),
        top1_agreement,
        divergence: None,
    };
    let accuracy = hits.map(|[before, after]| Accuracy { before, after });
    Comparison {
        outputs: outputs.into_iter().map(fidelity).collect(),
        samples,
        accuracy,
        layers: vec![],
        advice: vec![],
        mending_recipe: None,
    }
}

#[inline]
pub fn dtype(port: &Port) -> DType {
    port.ty.dtype
}

#[inline]
pub fn is_quantized(port: &Port) -> bool {
    port.ty.quant.is_some()
}

pub fn tensor(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Tensor> {
    planish_ir::Tensor::from_bytes(dtype, shape, bytes.to_vec()).map(Tensor).map_err(|e| ErrorKind::Samples.because(e))
}

/// A tensor in the type that `port` stores.
pub fn fit(tensor: &Tensor, port: &Port) -> Result<Tensor> {
    let blame = |reason| ErrorKind::Samples.because(format_args!("input {:?}: {reason}", port.name()));
    planish_data::fit(&tensor.0, &port.ty).map(Tensor).map_err(blame)
}

/// The real values of what `port` stores.
pub fn dequantize(stored: &[u8], shape: &[usize], port: &Port) -> Result<Tensor> {
    Ok(Tensor(port.real_values(&tensor(port.ty.dtype, shape, stored)?.0)))
}
