//! The ops and their meaning, corner cases included. Kernels are written from these comments.
//!
//! Unless an op says otherwise: its inputs share one dtype, which is also the result's; float arithmetic is f32, in any
//! order of summation; integer arithmetic wraps; and on quantized tensors it means the float op on the real values,
//! rounded to the result's type. `expand-quant` settles that rounding.
//!
//! Indexes are i32 or i64, and come out as i32. A negative one counts from the end of its axis, and one that is still
//! out of range is clamped, so nothing traps; an [`Op::CheckIndexes`] makes it an error. A result whose length
//! depends on data has the greatest length, with -1 in the places that are not used; counting the others gives its true
//! length, which an [`Op::DataSize`] can make a size.

use std::hash::{Hash, Hasher};

use crate::{
    BinaryOp, Body, Bounds, Combine, CompareOp, DType, Dim, Extreme, Failure, PadMode, Recurrent, ReduceOp, Resize,
    Shape, Size, Span, Symbol, Type, UnaryOp, Window,
};

/// A float attribute, compared and hashed by its bits.
#[derive(Clone, Copy, Debug, Default)]
pub struct Float(pub f32);

impl PartialEq for Float {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_bits() == other.0.to_bits()
    }
}

impl Eq for Float {}

impl Hash for Float {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.to_bits().hash(state);
    }
}

impl From<f32> for Float {
    fn from(value: f32) -> Self {
        Self(value)
    }
}

/// How quantized results are rounded. Either way, every target gets the same bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Rounding {
    /// Through one f32 multiplication, as XNNPACK does.
    #[default]
    Fast,
    /// In integers, bit for bit as TFLite Micro does.
    Tflm,
}

/// Where a value halfway between two integers goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Ties {
    #[default]
    Even,
    /// Away from zero.
    Away,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Unary(UnaryOp),
    /// Broadcasts as NumPy does.
    Binary(BinaryOp),
    /// Broadcasts, and gives `bool`s. Quantized inputs may differ in scale.
    Compare(CompareOp),
    /// `condition ? a : b` for a `bool` condition. All three broadcast.
    Select,
    /// `min(max(x, min), max)`; an open side is infinite, and NaN gives NaN or a bound. The result has the input's
    /// type. On a quantized tensor the bounds are real values. On plain integers they are whole numbers, and one beyond
    /// the dtype's range does nothing.
    Clamp {
        min: Float,
        max: Float,
    },
    /// Converts plain values. Integer to integer wraps; to a float rounds to nearest even; float to integer rounds
    /// toward zero and saturates, with 0 for NaN; to `bool` is `x != 0`.
    Cast {
        dtype: DType,
    },
    /// `axes` are in increasing order. With `keep_dims` they stay, with size 1.
    Reduce {
        op: ReduceOp,
        axes: Vec<usize>,
        keep_dims: bool,
    },
    /// Along the last axis: `exp(beta * (x - max x))`, divided by its sum. `beta` is above zero.
    Softmax {
        beta: Float,
    },
    /// Running sums or products along an axis, from its end with `reverse`. With `exclusive`, each leaves out its own
    /// element.
    Cumulative {
        op: ReduceOp,
        axis: usize,
        exclusive: bool,
        reverse: bool,
    },
    /// `x - log(sum exp(x))` along the last axis.
    LogSoftmax,
    /// `(x - mean) / sqrt(variance + epsilon) * scale + bias` along the last axis. `scale` and `bias` are optional
    /// inputs that broadcast to `x`.
    LayerNorm {
        epsilon: Float,
    },
    /// As [`Op::LayerNorm`], with the mean taken to be 0.
    RmsNorm {
        epsilon: Float,
    },
    /// `x / max(sqrt(sum x^2), epsilon)` along the last axis.
    L2Normalize {
        epsilon: Float,
    },
    /// `x / (bias + alpha * sum x^2)^beta`, where the sum runs from `before` places earlier on the last axis to `after`
    /// places later.
    LocalResponseNorm {
        before: usize,
        after: usize,
        bias: Float,
        alpha: Float,
        beta: Float,
    },
    /// The discrete Fourier transform of f32 `x [.., parts, length]`, which has one part if it is real, and otherwise its
    /// real and its imaginary part. The result has both. An `inverse` transform divides by the length.
    ///
    /// `onesided` is for the spectrum of a real signal, of which the first `length / 2 + 1` bins tell all. A forward
    /// transform gives only those. An inverse one takes only those, and gives one part.
    Dft {
        length: usize,
        inverse: bool,
        onesided: bool,
    },

    /// `x [N, spatial.., C]`, `w [O, kernel.., C / groups]` and an optional `bias [O]` give `[N, spatial.., O]`.
    /// Output channel `o` reads group `o / (O / groups)`; a depthwise convolution has `groups == C`.
    ///
    /// On plain integers `x` is i8, u8, or i16 with zero point 0, `w` is i8 or i16, and the bias and the result are
    /// i32: the wrapping sum of the bias and every `(x - input_zero_point) * w`. Padding adds nothing.
    /// On other types `input_zero_point` is 0. A quantized bias is i32 or i64, and is taken to have zero point 0 and
    /// the scale of `x` times that of `w`.
    Conv {
        window: Window,
        groups: usize,
        input_zero_point: i32,
    },
    /// The gradient of a convolution, with the inputs and types of [`Op::Conv`]. Input `i` and tap `k` add to output
    /// `i * stride + k * dilation - pad_before`, so padding crops the result; `output_padding` then lengthens it at the
    /// end. `Same` padding gives `input * stride` outputs before that.
    ConvTranspose {
        window: Window,
        output_padding: Vec<usize>,
        groups: usize,
        input_zero_point: i32,
    },
    /// `x [.., K]`, `w [O, K]` and an optional `bias [O]` give `[.., O]`. Types are as for [`Op::Conv`].
    Dense {
        input_zero_point: i32,
    },
    /// The f32 [`Op::Dense`] of `x`, constant i8 or i4 `w`, `bias`, constant `scales [O, blocks]` and optional constant i8
    /// `zero_points [O, blocks]`. A real weight is its integer, less the zero point and times the scale of its block, one of
    /// the equal runs that `K` is cut into.
    ///
    /// `dynamic` says how `x` is first rounded, as by [`Op::DynamicFakeQuantize`].
    ///
    /// Only lowering and the writers make scaled layers, by [`with_scaled_layers`](crate::Graph::with_scaled_layers).
    ScaledDense {
        dynamic: crate::Dynamic,
    },
    /// As [`Op::ScaledDense`], for an [`Op::Conv`] of one group and one block. `dynamic` finds a range for each image.
    ScaledConv {
        window: Window,
        dynamic: bool,
    },
    /// `x [.., M, K]` and `w [.., K, N]` give `[.., M, N]`; the leading axes broadcast. Types are as for [`Op::Conv`].
    MatMul {
        input_zero_point: i32,
    },
    /// `softmax(scale * q k^T + mask) v` for `q [.., L, E]`, `k [.., S, E]`, `v [.., S, V]` and an optional f32 `mask`
    /// that broadcasts to `[.., L, S]`. The leading axes broadcast. A key whose mask is -1e30 or less may be left unread, with
    /// its value, unless the query sees no other.
    Attention {
        scale: Float,
    },
    /// Over `[N, spatial.., C]`. Padding never wins, and a NaN may win or lose. Every window meets the input.
    MaxPool {
        kernel: Vec<usize>,
        window: Window,
    },
    /// As [`Op::MaxPool`], with padding left out of both the sum and the count. On plain integers, of at most 16 bits,
    /// it is the wrapping i32 sum over the count, with ties away from zero.
    AvgPool {
        kernel: Vec<usize>,
        window: Window,
    },

    /// These numbers as an i64 vector. It has no input.
    Sizes {
        sizes: Vec<Size>,
    },
    /// The i32 vector `0, 1, .., size - 1`. It has no input.
    Iota {
        size: Dim,
    },
    /// Gives the symbol `size` its value, which is the one integer of the input, or 0 if that is negative. The result is
    /// that of [`Op::Iota`]. Later nodes may use the symbol. The run fails if the value is above the symbol's range.
    DataSize {
        size: Dim,
    },

    /// Keeps the row-major order.
    Reshape {
        shape: Shape,
    },
    /// Axis `i` of the result is axis `perm[i]` of the input.
    Transpose {
        perm: Vec<usize>,
    },
    /// Adds elements before and after each axis. On a quantized tensor `value` is a real value.
    Pad {
        pads: Vec<(usize, usize)>,
        value: Float,
    },
    /// As [`Op::Pad`], with elements of the input.
    PadWith {
        pads: Vec<(usize, usize)>,
        mode: PadMode,
    },
    Concat {
        axis: usize,
    },
    /// One span for each axis.
    Slice {
        spans: Vec<Span>,
    },
    /// Stretches to `shape` by NumPy's rule.
    Broadcast {
        shape: Shape,
    },
    /// Repeats each axis as a whole.
    Tile {
        repeats: Vec<usize>,
    },
    /// `[N, H, W, (block, block, C)]` becomes `[N, (H, block), (W, block), C]`.
    DepthToSpace {
        block: usize,
    },
    /// The inverse of [`Op::DepthToSpace`].
    SpaceToDepth {
        block: usize,
    },
    /// Integers of at most 32 bits are interpolated as floats and rounded to nearest.
    Resize(Resize),
    /// `y[.., o, ..]` is the sum over `t` of `x[.., indexes[o, t], ..] * weights[o, t]`. For integers of at most 32 bits
    /// the weights and the result are i32.
    Resample {
        axis: usize,
    },

    /// `x [B.., P.., n, S..]` and `indexes [B.., I..]` give `[B.., P.., I.., S..]`, where `n` is at `axis` and `B` has
    /// `batch_dims` axes.
    Gather {
        axis: usize,
        batch_dims: usize,
    },
    /// `x [B.., D.., S..]` and `indexes [B.., I.., d]` give `[B.., I.., S..]`, where `D` has `d` axes.
    GatherNd {
        batch_dims: usize,
    },
    /// Each index picks the element at its own position but for `axis`. The result has the shape of the indexes.
    GatherElements {
        axis: usize,
    },
    /// `x [n, S..]`, `indexes [I..]` and `updates [I.., S..]` give `x` with each update combined into the row at its
    /// index, in row-major order.
    Scatter {
        combine: Combine,
    },
    /// As [`Op::Scatter`], into the places that [`Op::GatherNd`] reads.
    ScatterNd {
        combine: Combine,
    },
    /// As [`Op::Scatter`], into the places that [`Op::GatherElements`] reads.
    ScatterElements {
        axis: usize,
        combine: Combine,
    },
    /// The window of `x` that has this shape and begins at `starts [rank]`. Each start is clamped so that the window
    /// fits; a negative one does not count from the end.
    DynamicSlice {
        shape: Shape,
    },
    /// `x`, `starts` and `update` give `x` with the window of [`Op::DynamicSlice`] replaced.
    DynamicUpdateSlice,
    /// The index of the largest or smallest element along `axis`, which goes away. With a NaN it is any valid index.
    ArgExtreme {
        extreme: Extreme,
        axis: usize,
        last_of_equals: bool,
    },
    /// The indexes of the `k` largest or smallest elements along the last axis, most extreme first, and equal ones by
    /// index. NaN is above infinity. A [`Op::GatherElements`] gives the elements.
    TopK {
        k: usize,
        extreme: Extreme,
    },
    /// The indexes at which a vector of `bool`s is true, in order, then -1.
    TrueIndexes,
    /// `boxes [.., n, 4]`, each two opposite corners, and `scores [.., n]` give indexes `[.., limit]`, then -1. Boxes
    /// that score above `score_threshold` are taken best first, equal ones by index, unless their intersection over
    /// union with one already taken is above `iou_threshold`. A box with no area overlaps nothing.
    NonMaxSuppression {
        limit: usize,
        iou_threshold: Float,
        score_threshold: Float,
    },
    /// An op that only its own file format knows. It passes through unchanged, and cannot be run.
    Opaque {
        name: String,
        options: Vec<u8>,
        results: Vec<Type>,
    },

    /// Carries its inputs through `body` for as long as `condition` gives true, and gives their last values. Both take
    /// them all, and `body` gives them back in the same types. `condition` gives one `bool`.
    While {
        condition: Body,
        body: Body,
    },
    /// Runs one body on the inputs after the first, which is one `bool`. Both give the same types.
    If {
        then: Body,
        otherwise: Body,
    },
    Recurrent(Recurrent),
    /// Gives `x` if its second input, one `bool`, is true. Otherwise the run fails. It goes away with an unused result.
    Require {
        failure: Failure,
    },
    /// Gives its input if all of those indexes are within the bounds, and otherwise fails as [`Op::Require`] does.
    CheckIndexes(Bounds),

    /// From f32 or from another quantized type to the result's quantized type, saturating.
    Quantize,
    /// From a quantized type to f32.
    Dequantize,
    /// Quantizes f32 to the range that it has at run time, widened to hold 0, for each index of the first `batch_dims`
    /// axes. Gives plain 8-bit values, f32 scales and zero points of `dtype`; the last two keep the other axes, with
    /// size 1. Ties go to even, and zeros get a scale of 1. `symmetric` takes i8 and makes every zero point 0.
    DynamicQuantize {
        batch_dims: usize,
        symmetric: bool,
        dtype: DType,
    },
    /// Rounds f32 as [`Op::DynamicQuantize`] does to asymmetric i8, and gives the real values of those integers, as f32.
    ///
    /// A `block` above 0 cuts the last axis into runs of that many elements, and rounds each to *symmetric* i8 by itself.
    /// All other axes are then batch axes.
    DynamicFakeQuantize {
        batch_dims: usize,
        block: usize,
    },

    /// Scales integers of at most 32 bits: with `d = x - input_zero_point` (wrapping in i32), the result is
    /// `scaled(d) + output_zero_point`, saturated to `dtype`. The inputs after `x` are constants, all scalars or all
    /// with one entry for each index of the last axis.
    ///
    /// - `Fast` takes one f32 `scale`: `scaled(d) = round_ties_even(f32(d) * scale)`. The product is rounded to f32
    ///   first, so no fused multiply-add may add the zero point. `dtype` has at most 16 bits.
    /// - `Tflm` takes an i32 `multiplier` of at least 0 and an i32 `exponent` in -31..=30. With `d` shifted left by
    ///   `max(exponent, 0)` (wrapping in i32), `h = (d * multiplier + 2^30) >> 31` in 64 bits, and `scaled(d)` is
    ///   `h / 2^max(-exponent, 0)` with ties away from zero.
    Rescale {
        rounding: Rounding,
        input_zero_point: i32,
        output_zero_point: i32,
        dtype: DType,
    },
    /// Rounds f32 to an integer, adds `zero_point` and saturates to `dtype`, which has at most 32 bits.
    /// NaN gives the least value of `dtype`.
    RoundToInt {
        ties: Ties,
        zero_point: i32,
        dtype: DType,
    },
    /// `table[x - least value of x's dtype]`, for an 8-bit `x` and a constant `table [256]` of the result's dtype.
    Table,
    /// Softmax along the last axis of an 8-bit `x`, with `e = table[max x - x]` from a constant i32 `table [256]`
    /// whose entries are at least 0. The result is `p` plus the least value of the dtype of `x`, saturated to it.
    ///
    /// - `Fast`: `p = round_ties_even(f32(e) * (256 / f32(sum e)))`. The first entry is above 0, and no row's sum can
    ///   overflow i32.
    /// - `Tflm`: entries are Q0.31 and the first is `i32::MAX`. `sum` adds up `e / 2^12`, ties away. If it reaches 2^28
    ///   (it could go on to overflow i32), `p = 0`. Otherwise, with `z = leading_zeros(sum)` and `r` the Q0.31 value
    ///   of `1 / (1 + f)` for `f = (sum << z) - 2^31` by three Newton steps (`one_over_one_plus` in planish-interp),
    ///   `p = ((r * e + 2^30) >> 31) / 2^(35 - z)`, ties away.
    IntegerSoftmax {
        rounding: Rounding,
    },
}

impl Op {
    pub fn clamp(min: f32, max: f32) -> Self {
        Self::Clamp { min: Float(min), max: Float(max) }
    }

    /// The symbol that gets its value from this op.
    pub fn defined_symbol(&self) -> Option<&Symbol> {
        if let Self::DataSize { size } = self { size.as_symbol() } else { None }
    }

    /// The name in the text form and in messages.
    pub fn name(&self) -> &'static str {
        self.info().name
    }
}
