//! Element types, shapes and constants as TensorFlow stores them.

use bytes::Bytes;
use planish_import::{Emitter, Result, counts, ensure, fault, narrowed};
use planish_ir::{DType, Tensor, Value};

use crate::proto::{ShapeProto, TensorProto};

pub(crate) const FLOAT: i32 = 1;
pub(crate) const DOUBLE: i32 = 2;
pub(crate) const STRING: i32 = 7;
pub(crate) const COMPLEX: i32 = 8;
pub(crate) const COMPLEX_DOUBLE: i32 = 18;
pub(crate) const RESOURCE: i32 = 20;

/// A reference type, 100 further on, counts as the type itself.
pub(crate) fn dtype(code: i32) -> Result<DType> {
    let unsupported = |name: &str| Err(fault!("the element type {name} is not supported"));
    match code % 100 {
        FLOAT => Ok(DType::F32),
        3 => Ok(DType::I32),
        4 => Ok(DType::U8),
        5 => Ok(DType::I16),
        6 => Ok(DType::I8),
        9 => Ok(DType::I64),
        10 => Ok(DType::Bool),
        19 => Ok(DType::F16),
        DOUBLE => unsupported("float64"),
        STRING => unsupported("string"),
        COMPLEX | COMPLEX_DOUBLE => unsupported("complex"),
        14 => unsupported("bfloat16"),
        _ => unsupported(&format!("with code {code}")),
    }
}

/// As [`dtype`], inside the graph, where float64 is computed in f32.
pub(crate) fn inner_dtype(code: i32) -> Result<DType> {
    if code == DOUBLE { Ok(DType::F32) } else { dtype(code) }
}

impl ShapeProto {
    /// Sizes, of which the negative ones are unknown; or nothing, if the rank is.
    pub(crate) fn sizes(&self) -> Option<Vec<i64>> {
        (!self.unknown_rank).then(|| self.dims.iter().map(|dim| dim.size).collect())
    }
}

pub(crate) fn fixed_sizes(shape: &Option<ShapeProto>) -> Result<Vec<usize>> {
    counts(&shape.as_ref().and_then(ShapeProto::sizes).unwrap_or_default(), "the sizes")
}

pub(crate) fn from_bytes(code: i32, sizes: Vec<usize>, bytes: Bytes) -> Result<Tensor> {
    if code != DOUBLE {
        return Ok(Tensor::from_bytes(dtype(code)?, sizes, bytes)?);
    }
    Ok(narrowed(bytes.as_chunks().0.iter().map(|&double| f64::from_le_bytes(double)))?.reshaped(sizes)?)
}

pub(crate) fn constant(emitter: &Emitter, proto: &TensorProto) -> Result<Value> {
    let sizes = fixed_sizes(&proto.shape)?;
    if !proto.content.is_empty() {
        return emitter.widen_half(emitter.constant(from_bytes(proto.dtype, sizes, proto.content.clone())?));
    }
    let dtype = inner_dtype(proto.dtype)?;
    let doubles = narrowed(proto.doubles.iter().copied())?;
    let floats = proto.floats.iter().chain(doubles.values::<f32>());
    let words = (floats.map(|float| i64::from(float.to_bits())))
        .chain(proto.ints.iter().chain(&proto.halves).map(|&int| int.into()))
        .chain(proto.longs.iter().copied())
        .chain(proto.flags.iter().map(|&flag| flag.into()));
    let mut words: Vec<i64> = words.collect();
    // The last element stands for all that follow it, and none stands for zeros.
    let last = words.pop().unwrap_or(0);
    let vector = |words: &[i64]| {
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes().into_iter().take(dtype.size())).collect();
        emitter.widen_half(emitter.constant(Tensor::from_bytes(dtype, [words.len()], bytes)?))
    };
    let last = emitter.reshape(vector(&[last])?, [])?;
    if words.is_empty() {
        return emitter.broadcast(last, &sizes.into());
    }
    let count = sizes.iter().copied().fold(1, usize::saturating_mul);
    ensure!(words.len() < count, "it has more elements than shape {sizes:?} holds");
    let rest = emitter.broadcast(last, &[count - words.len()].into())?;
    emitter.reshape(emitter.concat(&[vector(&words)?, rest], 0)?, sizes)
}
