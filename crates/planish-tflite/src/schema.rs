//! The part of TFLite's schema that planish uses: field numbers, defaults and enumerations.

pub const IDENTIFIER: &str = "TFL3";
pub const VERSION: u32 = 3;

/// The least norm that `L2_NORMALIZATION` divides by.
pub const L2_EPSILON: f32 = 1e-6;

/// Declares a module for each table, holding its links (`NAME = number`), then its scalar fields
/// (`NAME: type = number or default`).
macro_rules! tables {
    ($($table:ident {
        $($link:ident = $slot:literal),*; $($field:ident: $type:ty = $number:literal or $default:literal),*
    })*) => {$(
        pub mod $table {
            $(pub const $link: crate::flat::Link = crate::flat::Link($slot);)*
            $(pub const $field: crate::flat::Field<$type> = crate::flat::Field($number, $default);)*
        }
    )*};
}

tables! {
    model {
        OPERATOR_CODES = 1, SUBGRAPHS = 2, DESCRIPTION = 3, BUFFERS = 4, METADATA = 6, SIGNATURES = 7;
        VERSION: u32 = 0 or 0
    }
    subgraph { TENSORS = 0, INPUTS = 1, OUTPUTS = 2, OPERATORS = 3, NAME = 4; }
    tensor {
        SHAPE = 0, NAME = 3, QUANTIZATION = 4, SPARSITY = 6, SHAPE_SIGNATURE = 7;
        TYPE: i8 = 1 or 0, BUFFER: u32 = 2 or 0, IS_VARIABLE: u8 = 5 or 0, HAS_RANK: u8 = 8 or 0,
        EXTERNAL_BUFFER: u32 = 10 or 0
    }
    quantization { SCALES = 2, ZERO_POINTS = 3, DETAILS = 5; DETAILS_TYPE: u8 = 4 or 0, AXIS: i32 = 6 or 0 }
    buffer { DATA = 0; OFFSET: u64 = 1 or 0, SIZE: u64 = 2 or 0 }
    blockwise { SHAPE = 3; SCALES: i32 = 0 or 0, ZERO_POINTS: i32 = 1 or 0, SIZE: i32 = 2 or 0 }
    sparsity { ORDER = 0, BLOCK_AXES = 1, LEVELS = 2; }
    sparse_level {
        SEGMENTS = 3, INDEXES = 5;
        IS_COMPRESSED: i8 = 0 or 0, SIZE: i32 = 1 or 0, SEGMENTS_TYPE: u8 = 2 or 0, INDEXES_TYPE: u8 = 4 or 0
    }
    index_vector { VALUES = 0; }
    metadata { NAME = 0; BUFFER: u32 = 1 or 0 }
    operator {
        INPUTS = 1, OUTPUTS = 2, OPTIONS = 4, CUSTOM_OPTIONS = 5, INTERMEDIATES = 8, LATER_OPTIONS = 12;
        CODE_INDEX: u32 = 0 or 0, OPTIONS_TYPE: u8 = 3 or 0, LARGE_OPTIONS_SIZE: u64 = 10 or 0
    }
    operator_code { CUSTOM_NAME = 1; SHORT_CODE: i8 = 0 or 0, VERSION: i32 = 2 or 1, CODE: i32 = 3 or 0 }
    signature { INPUTS = 0, OUTPUTS = 1, KEY = 2; SUBGRAPH: u32 = 4 or 0 }
    signature_port { NAME = 0; TENSOR: u32 = 1 or 0 }

    // Convolutions and pools begin their options alike.
    window { ; PADDING: i8 = 0 or 0, STRIDE_W: i32 = 1 or 0, STRIDE_H: i32 = 2 or 0 }
    conv { ; ACTIVATION: i8 = 3 or 0, DILATION_W: i32 = 4 or 1, DILATION_H: i32 = 5 or 1, BIAS_TYPE: i8 = 6 or 0 }
    depthwise {
        ; MULTIPLIER: i32 = 3 or 0, ACTIVATION: i8 = 4 or 0, DILATION_W: i32 = 5 or 1, DILATION_H: i32 = 6 or 1
    }
    pool { ; WIDTH: i32 = 3 or 0, HEIGHT: i32 = 4 or 0, ACTIVATION: i8 = 5 or 0 }
    fully_connected {
        ; ACTIVATION: i8 = 0 or 0, WEIGHTS_FORMAT: i8 = 1 or 0, KEEP_DIMS: u8 = 2 or 0, ASYMMETRIC: u8 = 3 or 0,
        BIAS_TYPE: i8 = 4 or 0
    }
    arithmetic { ; ACTIVATION: i8 = 0 or 0, POWER_OF_TWO_SCALES: u8 = 1 or 1 }
    softmax { ; BETA: f32 = 0 or 0.0 }
    concatenation { ; AXIS: i32 = 0 or 0, ACTIVATION: i8 = 1 or 0 }
    pack { ; AXIS: i32 = 1 or 0 }
    reducer { ; KEEP_DIMS: u8 = 0 or 0 }
    reshape { SHAPE = 0; }
    squeeze { AXES = 0; }
    conv_3d {
        ; STRIDE_D: i32 = 1 or 0, STRIDE_W: i32 = 2 or 0, STRIDE_H: i32 = 3 or 0, ACTIVATION: i8 = 4 or 0,
        DILATION_D: i32 = 5 or 1, DILATION_W: i32 = 6 or 1, DILATION_H: i32 = 7 or 1
    }
    response_norm { ; RADIUS: i32 = 0 or 0, BIAS: f32 = 1 or 0.0, ALPHA: f32 = 2 or 0.0, BETA: f32 = 3 or 0.0 }
    bilinear { ; ALIGN_CORNERS: u8 = 2 or 0, HALF_PIXEL: u8 = 3 or 0 }
    nearest { ; ALIGN_CORNERS: u8 = 0 or 0, HALF_PIXEL: u8 = 1 or 0 }
    blocks { ; SIZE: i32 = 0 or 0 }
    gather { ; AXIS: i32 = 0 or 0, BATCH_DIMS: i32 = 1 or 0 }
    strided_slice {
        ; OPEN_STARTS: i32 = 0 or 0, OPEN_ENDS: i32 = 1 or 0, ELLIPSES: i32 = 2 or 0, NEW_AXES: i32 = 3 or 0,
        DROPPED_AXES: i32 = 4 or 0, ENDS_ARE_OFFSETS: u8 = 5 or 0
    }
    arg_extreme { ; OUTPUT_TYPE: i8 = 0 or 0 }
    shape { ; OUTPUT_TYPE: i8 = 0 or 0 }
    fake_quant { ; MIN: f32 = 0 or 0.0, MAX: f32 = 1 or 0.0, BITS: i32 = 2 or 0, NARROW_RANGE: u8 = 3 or 0 }
    one_hot { ; AXIS: i32 = 0 or 0 }
    leaky_relu { ; ALPHA: f32 = 0 or 0.0 }
    gelu { ; APPROXIMATE: u8 = 0 or 0 }
    mirror_pad { ; IS_SYMMETRIC: i8 = 0 or 0 }
    cumsum { ; EXCLUSIVE: u8 = 0 or 0, REVERSE: u8 = 1 or 0 }
    random { ; SEED: u64 = 0 or 0, SECOND_SEED: u64 = 1 or 0 }
    repeat { ; CONDITION: i32 = 0 or 0, BODY: i32 = 1 or 0 }
    branch { ; THEN: i32 = 0 or 0, ELSE: i32 = 1 or 0 }
    call_once { ; SUBGRAPH: i32 = 0 or 0 }
    var_handle { CONTAINER = 0, NAME = 1; }
    // The LSTMs begin their options alike, and so do the RNNs over sequences.
    lstm { ; ACTIVATION: i8 = 0 or 0, CELL_CLIP: f32 = 1 or 0.0, PROJECTION_CLIP: f32 = 2 or 0.0, KERNEL: i8 = 3 or 0 }
    sequence_lstm { ; TIME_MAJOR: u8 = 3 or 0, IS_DIAGONAL: u8 = 5 or 0 }
    bidirectional_lstm { ; MERGES: u8 = 3 or 0, TIME_MAJOR: u8 = 4 or 1 }
    rnn { ; ACTIVATION: i8 = 0 or 0 }
    sequence_rnn { ; TIME_MAJOR: u8 = 0 or 0, ACTIVATION: i8 = 1 or 0 }
    bidirectional_rnn { ; MERGES: u8 = 2 or 0 }
    svdf { ; RANK: i32 = 0 or 0, ACTIVATION: i8 = 1 or 0 }
    composite { ; SUBGRAPH: i32 = 1 or 0 }
    batch_matmul { ; TRANSPOSE_LEFT: u8 = 0 or 0, TRANSPOSE_RIGHT: u8 = 1 or 0 }

    // The schema of TFLITE_METADATA.
    model_metadata { SUBGRAPHS = 3; }
    subgraph_metadata { INPUTS = 2, OUTPUTS = 3, INPUT_GROUPS = 7, OUTPUT_GROUPS = 8; }
    tensor_metadata { PROCESS_UNITS = 4, STATS = 5; }
    process_unit { OPTIONS = 1; OPTIONS_TYPE: u8 = 0 or 0 }
    normalization { MEAN = 0, STD = 1; }
    stats { MAX = 0, MIN = 1; }
}

pub mod padding {
    pub const SAME: i8 = 0;
    pub const VALID: i8 = 1;
}
