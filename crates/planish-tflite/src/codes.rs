//! TFLite's numbers for ops, element types and fused activations.

use planish_ir::{Activation, DType, Op};

/// The schema's name for any builtin op. Line `n` of the list names code `n`.
pub fn op_name(code: i32) -> Option<&'static str> {
    include_str!("op_names.txt").lines().nth(code.try_into().ok()?)
}

pub fn dtype_code(dtype: DType) -> i8 {
    match dtype {
        DType::F32 => 0,
        DType::F16 => 1,
        DType::I32 => 2,
        DType::U8 => 3,
        DType::I64 => 4,
        DType::Bool => 6,
        DType::I16 => 7,
        // As it is in memory. Only what packs it calls it `INT4`.
        DType::I4 | DType::I8 => 9,
    }
}

/// Two values to a byte, the first in the low half.
pub const INT4: i8 = 17;

/// Two f32: a real part and an imaginary one.
pub const COMPLEX: i8 = 8;

/// The type of a variable's handle.
pub const RESOURCE: i8 = 13;

pub const NO_ACTIVATION: i8 = 0;
pub const RELU: i8 = 1;
const RELU_N1_TO_1: i8 = 2;
pub const RELU6: i8 = 3;

/// Those of recurrent ops.
pub const CELL_ACTIVATIONS: [(i8, Activation); 4] = [
    (NO_ACTIVATION, Activation::Identity),
    (RELU, Activation::Relu),
    (RELU6, Activation::Relu6),
    (4, Activation::Tanh),
];

/// Where an LSTM's inputs begin. Each gate has its own, and `c` follows `h`.
pub mod lstm_inputs {
    pub const W: usize = 1;
    pub const R: usize = 5;
    pub const PEEPHOLES: usize = 9;
    pub const BIAS: usize = 12;
    pub const PROJECTION: usize = 16;
    pub const H: usize = 18;
    pub const NORMS: usize = 20;
    pub const COUNT: usize = 24;
}

/// The clamps that an op can apply to its own result.
fn activations() -> impl Iterator<Item = (i8, Op)> {
    [(RELU, Op::clamp(0.0, f32::INFINITY)), (RELU_N1_TO_1, Op::clamp(-1.0, 1.0)), (RELU6, Op::clamp(0.0, 6.0))]
        .into_iter()
}

pub fn activation_op(code: i8) -> Option<Op> {
    activations().find(|row| row.0 == code).map(|row| row.1)
}

pub fn activation_code(op: &Op) -> Option<i8> {
    activations().find(|row| row.1 == *op).map(|row| row.0)
}

/// The member of the schema's union of quantization details.
pub const BLOCKWISE: u8 = 2;
