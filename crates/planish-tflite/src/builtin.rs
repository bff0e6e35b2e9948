//! The builtin ops that planish reads, and the kernels that each runtime has for those that it writes.

use std::fmt;

use planish_ir::DType;

use crate::codes::op_name;

/// What will load a written file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Runtime {
    #[default]
    LiteRt,
    Micro,
}

impl fmt::Display for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Micro { "TFLite Micro" } else { "LiteRT" })
    }
}

macro_rules! builtins {
    ($(
        $op:ident = $code:literal, options $options:literal
        $(, versions $versions:expr, litert $litert:literal, micro $micro:literal)?;
    )*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Builtin { $($op = $code),* }

        impl Builtin {
            pub const ALL: &[Self] = &[$(Self::$op),*];

            /// Which member of the schema's options union the op takes.
            pub fn options_type(self) -> u8 {
                match self { $(Self::$op => $options),* }
            }

            fn kernels(self) -> Kernels {
                match self {
                    $($(Self::$op => Kernels { versions: $versions, litert: $litert, micro: $micro },)?)*
                    _ => Kernels { versions: [1; 3], litert: "", micro: "" },
                }
            }
        }
    };
}

struct Kernels {
    /// The first version of the op that takes f32, i8 and i16.
    versions: [i32; 3],
    /// A letter for each dtype that gives right results, as in [`letter`].
    litert: &'static str,
    micro: &'static str,
}

fn letter(dtype: DType) -> char {
    match dtype {
        DType::F32 => 'f',
        DType::F16 => 'h',
        DType::I4 | DType::I8 => 'q',
        DType::U8 => 'u',
        DType::I16 => 's',
        DType::I32 => 'i',
        DType::I64 => 'l',
        DType::Bool => 'b',
    }
}

// An op without kernels is only read. The kernels were found by running each op in LiteRT 2.4 and in TFLite Micro.
builtins! {
    Add = 0, options 11, versions [1, 2, 3], litert "fqusil", micro "fqsi";
    AveragePool2d = 1, options 5, versions [1, 2, 3], litert "fqus", micro "fqs";
    Concatenation = 2, options 10, versions [1, 2, 3], litert "fqusilb", micro "fqsilb";
    Conv2d = 3, options 1, versions [1, 3, 4], litert "fqus", micro "fqs";
    DepthwiseConv2d = 4, options 2, versions [1, 3, 5], litert "fqus", micro "fqs";
    DepthToSpace = 5, options 94, versions [1, 2, 2], litert "fquil", micro "fq";
    Dequantize = 6, options 38, versions [1, 2, 3], litert "hqus", micro "qus";
    EmbeddingLookup = 7, options 0;
    Floor = 8, options 0, versions [1, 1, 1], litert "f", micro "f";
    FullyConnected = 9, options 8, versions [1, 4, 7], litert "fqus", micro "fqs";
    L2Normalization = 11, options 12, versions [1, 2, 2], litert "fqu", micro "fq";
    L2Pool2d = 12, options 5;
    // The reference kernel leaves out the last element of each window.
    LocalResponseNormalization = 13, options 13;
    Logistic = 14, options 0, versions [1, 2, 3], litert "fqus", micro "fqs";
    Lstm = 16, options 14;
    MaxPool2d = 17, options 5, versions [1, 2, 3], litert "fqus", micro "fqs";
    Mul = 18, options 21, versions [1, 2, 4], litert "fqusil", micro "fqsi";
    Relu = 19, options 0, versions [1, 2, 3], litert "fqus", micro "fqs";
    ReluN1To1 = 20, options 0;
    Relu6 = 21, options 0, versions [1, 2, 3], litert "fqus", micro "fqs";
    Reshape = 22, options 17, versions [1, 1, 1], litert "fhqusilb", micro "fqusilb";
    // The 16-bit kernel places its samples to 10 bits only.
    ResizeBilinear = 23, options 15, versions [1, 2, 4], litert "fqu", micro "fq";
    Rnn = 24, options 7;
    Softmax = 25, options 9, versions [1, 2, 3], litert "fqus", micro "fqs";
    SpaceToDepth = 26, options 19, versions [1, 2, 2], litert "fquil", micro "fq";
    Svdf = 27, options 6;
    Tanh = 28, options 0, versions [1, 2, 3], litert "fqus", micro "fqs";
    Custom = 32, options 0;
    Pad = 34, options 22, versions [1, 2, 3], litert "fqusilb", micro "fqsi";
    UnidirectionalSequenceRnn = 35, options 31;
    Gather = 36, options 23, versions [1, 2, 4], litert "fhqusilb", micro "fq";
    BatchToSpaceNd = 37, options 24;
    SpaceToBatchNd = 38, options 25;
    Transpose = 39, options 26, versions [1, 2, 5], litert "fqusilb", micro "fqs";
    Mean = 40, options 27, versions [1, 2, 3], litert "fqus", micro "fqs";
    Sub = 41, options 28, versions [1, 2, 5], litert "fqusil", micro "fqsi";
    // Quantized kernels exist, but saturate where the quotient is near 0.
    Div = 42, options 29, versions [1, 2, 2], litert "fi", micro "fi";
    Squeeze = 43, options 30;
    UnidirectionalSequenceLstm = 44, options 71, versions [1, 1, 1], litert "fq", micro "fq";
    StridedSlice = 45, options 32, versions [1, 2, 2], litert "fqusilb", micro "fqsib";
    BidirectionalSequenceRnn = 46, options 70;
    Exp = 47, options 33, versions [1, 2, 2], litert "fqs", micro "f";
    TopkV2 = 48, options 34, versions [1, 2, 3], litert "fqusil", micro "";
    Split = 49, options 35;
    LogSoftmax = 50, options 36, versions [1, 2, 2], litert "fqu", micro "fq";
    BidirectionalSequenceLstm = 52, options 69;
    Cast = 53, options 37, versions [1, 1, 1], litert "fhqusilb", micro "fqsib";
    Prelu = 54, options 0, versions [1, 1, 1], litert "fqu", micro "fq";
    Maximum = 55, options 39, versions [1, 2, 4], litert "fqusil", micro "fqsil";
    ArgMax = 56, options 40, versions [1, 2, 2], litert "fqui", micro "fq";
    Minimum = 57, options 39, versions [1, 2, 4], litert "fqusil", micro "fqsil";
    Less = 58, options 41, versions [1, 1, 1], litert "fil", micro "fil";
    Neg = 59, options 42, versions [1, 1, 1], litert "fil", micro "f";
    PadV2 = 60, options 43, versions [1, 2, 3], litert "fqusilb", micro "fqsi";
    Greater = 61, options 44;
    GreaterEqual = 62, options 45;
    LessEqual = 63, options 46, versions [1, 1, 1], litert "fil", micro "fil";
    Select = 64, options 47;
    Slice = 65, options 48, versions [1, 2, 4], litert "fqusilb", micro "fqsib";
    Sin = 66, options 0, versions [1, 1, 1], litert "f", micro "f";
    TransposeConv = 67, options 49, versions [3, 3, 5], litert "fqus", micro "fqs";
    Tile = 69, options 51, versions [1, 3, 3], litert "fqusilb", micro "";
    ExpandDims = 70, options 52;
    Equal = 71, options 53, versions [1, 1, 1], litert "filb", micro "filb";
    NotEqual = 72, options 54, versions [1, 1, 1], litert "filb", micro "filb";
    // The 16-bit LOG and RSQRT join 512 points by lines, which is far off near 0.
    Log = 73, options 0, versions [1, 2, 2], litert "fq", micro "f";
    Sum = 74, options 27, versions [1, 2, 2], litert "fqusil", micro "fqs";
    // The quantized kernels round down, and fail the run on an input below 0.
    Sqrt = 75, options 0, versions [1, 2, 2], litert "f", micro "f";
    Rsqrt = 76, options 0, versions [1, 2, 3], litert "fq", micro "fq";
    Shape = 77, options 55, versions [1, 1, 1], litert "fqusilb", micro "";
    Pow = 78, options 56, versions [1, 1, 1], litert "fi", micro "";
    ArgMin = 79, options 57, versions [1, 2, 2], litert "fqui", micro "fq";
    FakeQuant = 80, options 58;
    ReduceProd = 81, options 27, versions [1, 1, 1], litert "fil", micro "";
    ReduceMax = 82, options 27, versions [1, 2, 3], litert "fqusil", micro "fq";
    Pack = 83, options 59;
    LogicalOr = 84, options 60, versions [1, 1, 1], litert "b", micro "b";
    OneHot = 85, options 61;
    LogicalAnd = 86, options 62, versions [1, 1, 1], litert "b", micro "b";
    LogicalNot = 87, options 63, versions [1, 1, 1], litert "b", micro "b";
    Unpack = 88, options 64;
    ReduceMin = 89, options 27, versions [1, 2, 3], litert "fqusil", micro "fq";
    FloorDiv = 90, options 65, versions [2, 2, 2], litert "fi", micro "f";
    ReduceAny = 91, options 27, versions [1, 1, 1], litert "b", micro "";
    Square = 92, options 66;
    ZerosLike = 93, options 67;
    Fill = 94, options 68;
    FloorMod = 95, options 72, versions [1, 1, 1], litert "fil", micro "f";
    Range = 96, options 73, versions [1, 1, 1], litert "i", micro "";
    ResizeNearestNeighbor = 97, options 74, versions [1, 2, 4], litert "fqus", micro "fqs";
    LeakyRelu = 98, options 75, versions [1, 2, 2], litert "fqus", micro "fqs";
    SquaredDifference = 99, options 76, versions [1, 2, 2], litert "fq", micro "fq";
    MirrorPad = 100, options 77, versions [1, 2, 3], litert "fqusilb", micro "fq";
    // The version that takes i32 is unknown to the reference kernels.
    Abs = 101, options 78, versions [1, 2, 3], litert "fqs", micro "fqs";
    SplitV = 102, options 79;
    Unique = 103, options 80;
    Ceil = 104, options 0, versions [1, 1, 1], litert "f", micro "f";
    ReverseV2 = 105, options 81;
    AddN = 106, options 82;
    GatherNd = 107, options 83, versions [1, 1, 3], litert "fqusilb", micro "fq";
    Cos = 108, options 84, versions [1, 1, 1], litert "f", micro "f";
    Where = 109, options 85;
    Rank = 110, options 86;
    Elu = 111, options 0, versions [1, 1, 1], litert "fq", micro "fq";
    Quantize = 114, options 89, versions [1, 1, 2], litert "fqus", micro "fqus";
    Round = 116, options 0, versions [1, 1, 1], litert "f", micro "f";
    HardSwish = 117, options 91, versions [1, 1, 1], litert "fqu", micro "fq";
    If = 118, options 92, versions [1, 1, 1], litert "b", micro "b";
    While = 119, options 93, versions [1, 1, 1], litert "fhqusilb", micro "fhqusilb";
    NonMaxSuppressionV4 = 120, options 95, versions [1, 1, 1], litert "f", micro "";
    NonMaxSuppressionV5 = 121, options 96;
    ScatterNd = 122, options 97;
    SelectV2 = 123, options 98, versions [1, 1, 1], litert "fqusilb", micro "fqs";
    Densify = 124, options 99;
    BatchMatmul = 126, options 101, versions [1, 2, 3], litert "fqs", micro "fqs";
    Cumsum = 128, options 102, versions [1, 1, 1], litert "fil", micro "f";
    CallOnce = 129, options 103;
    BroadcastTo = 130, options 104;
    Rfft2d = 131, options 105;
    Conv3d = 132, options 106, versions [1, 1, 1], litert "f", micro "";
    Imag = 133, options 0;
    Real = 134, options 0;
    ComplexAbs = 135, options 0;
    ReduceAll = 140, options 27, versions [1, 1, 1], litert "b", micro "b";
    Conv3dTranspose = 141, options 106;
    VarHandle = 142, options 111;
    ReadVariable = 143, options 112;
    AssignVariable = 144, options 113;
    BroadcastArgs = 145, options 0;
    RandomStandardNormal = 146, options 114;
    RandomUniform = 148, options 114;
    Multinomial = 149, options 114;
    Gelu = 150, options 116, versions [1, 2, 2], litert "fqus", micro "";
    DynamicUpdateSlice = 151, options 117, versions [1, 1, 1], litert "fqsi", micro "fqsi";
    Relu0To1 = 152, options 0;
    UnsortedSegmentProd = 153, options 118, versions [1, 1, 1], litert "fi", micro "";
    UnsortedSegmentMax = 154, options 119, versions [1, 1, 1], litert "fi", micro "";
    UnsortedSegmentSum = 155, options 121, versions [1, 1, 1], litert "fi", micro "";
    Atan2 = 156, options 122, versions [1, 1, 1], litert "f", micro "";
    UnsortedSegmentMin = 157, options 120, versions [1, 1, 1], litert "fi", micro "";
    Sign = 158, options 123, versions [1, 1, 1], litert "fi", micro "";
    BitwiseXor = 160, options 125, versions [1, 1, 1], litert "i", micro "";
    RightShift = 161, options 126, versions [1, 1, 1], litert "i", micro "";
    StablehloComposite = 206, options 0;
}

impl Builtin {
    pub fn from_code(code: i32) -> Option<Self> {
        Self::ALL.iter().copied().find(|&op| op as i32 == code)
    }

    pub fn name(self) -> &'static str {
        op_name(self as i32).expect("every translated op is listed")
    }

    pub fn version(self, dtype: DType) -> i32 {
        let [plain, int8, int16] = self.kernels().versions;
        match dtype {
            DType::I4 | DType::I8 => int8,
            DType::I16 => int16,
            _ => plain,
        }
    }

    pub fn takes(self, dtype: DType, runtime: Runtime) -> bool {
        let kernels = self.kernels();
        (if runtime == Runtime::Micro { kernels.micro } else { kernels.litert }).contains(letter(dtype))
    }

    /// Beyond this, kernels abort or give wrong values.
    pub fn max_rank(self, runtime: Runtime) -> usize {
        use Builtin::*;
        match (self, runtime) {
            (Reshape, _) => usize::MAX,
            (Equal | NotEqual | Less | LessEqual | LogicalAnd | LogicalOr | Prelu | Pow | Atan2, _)
            | (FloorDiv | FloorMod | SquaredDifference | BitwiseXor | RightShift, _)
            | (StridedSlice | SelectV2 | Div | Maximum | Minimum, Runtime::Micro) => 4,
            (Pad | PadV2 | MirrorPad | Slice | StridedSlice | BatchMatmul | SelectV2 | Div | Maximum | Minimum, _)
            | (_, Runtime::Micro) => 5,
            (Add | Sub | Mul | Transpose | Concatenation, _) => 6,
            _ => 8,
        }
    }
}

/// The names of the builtin ops that planish reads, in the schema's order.
pub fn imported_ops() -> impl Iterator<Item = &'static str> {
    Builtin::ALL.iter().map(|op| op.name())
}
