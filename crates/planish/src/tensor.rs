//! Tensors and the descriptions of a model's inputs and outputs.

use std::fmt;

use planish_ir::{DType, Dim, Type};
use serde::{Serialize, Serializer};

use crate::{ErrorKind, Result};

/// A dense, row-major array that is cheap to clone.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor(pub(crate) planish_ir::Tensor);

/// A Rust type that a [`Tensor`] can hold: `f32`, `i8`, `u8`, `i16`, `i32` or `i64`. No other can implement it.
pub trait Element: sealed::Sealed {}

mod sealed {
    /// What a tensor needs of its elements, with no bound that would make the graph's traits a part of the API.
    pub trait Sealed: Sized {
        fn vector(values: Vec<Self>) -> super::Tensor;
        fn values(tensor: &super::Tensor) -> Option<&[Self]>;
    }
}

macro_rules! elements {
    ($($rust:ty => $dtypes:pat),*) => {$(
        impl Element for $rust {}

        impl sealed::Sealed for $rust {
            fn vector(values: Vec<Self>) -> Tensor {
                Tensor(planish_ir::Tensor::vector(values))
            }

            fn values(tensor: &Tensor) -> Option<&[Self]> {
                matches!(tensor.0.dtype(), $dtypes).then(|| tensor.0.values())
            }
        }
    )*};
}

elements! {
    f32 => DType::F32, i8 => DType::I8, u8 => DType::U8 | DType::Bool,
    i16 => DType::I16, i32 => DType::I32, i64 => DType::I64
}

impl Tensor {
    /// Fails unless `values` fills `shape`.
    pub fn new<T: Element>(shape: &[usize], values: Vec<T>) -> Result<Self> {
        T::vector(values).0.reshaped(shape).map(Self).map_err(|error| ErrorKind::Usage.because(error))
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        self.0.dims()
    }

    /// The elements, if they are of type `T`. Booleans read as `u8`.
    pub fn values<T: Element>(&self) -> Option<&[T]> {
        T::values(self)
    }

    /// The elements of any type, `f16` too, as little-endian bytes.
    pub fn bytes(&self) -> &[u8] {
        self.0.bytes()
    }
}

/// An input or output of a model. It prints as its type, such as `f32[1,8,8,1]` or `i8<0.5,-128>[1,10]`.
#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    name: String,
    pub(crate) ty: Type,
}

impl Port {
    pub(crate) fn all(graph: &planish_ir::Graph, ports: &[planish_ir::Port]) -> Vec<Self> {
        ports.iter().map(|port| Self { name: port.name.clone(), ty: graph.port_type(port) }).collect()
    }

    /// The real values of a tensor that has the type which the port stores.
    pub(crate) fn real_values(&self, stored: &planish_ir::Tensor) -> planish_ir::Tensor {
        stored.dequantized(self.ty.quant.as_ref())
    }

    /// The name in the source model.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How an element is stored: `f32`, `f16`, `i8`, `u8`, `i16`, `i32`, `i64` or `bool`.
    pub fn element_type(&self) -> &str {
        self.ty.dtype.name()
    }

    /// The size of each axis, or `None` where the model leaves it open.
    pub fn shape(&self) -> Vec<Option<usize>> {
        self.ty.shape.iter().map(Dim::fixed).collect()
    }

    /// The scale and zero point, if the port is quantized: `real = scale * (stored - zero_point)`.
    pub fn quantization(&self) -> Option<(f32, i32)> {
        self.ty.uniform_quant()
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ty.fmt(f)
    }
}

impl Serialize for Port {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (scale, zero_point) = self.quantization().unzip();
        let fields = serde_json::json!({
            "name": self.name, "type": self.element_type(), "shape": self.shape(),
            "scale": scale, "zero_point": zero_point,
        });
        fields.serialize(serializer)
    }
}
