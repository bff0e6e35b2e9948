//! The ways to multiply in a [block product](crate::BlockProduct).
//!
//! A lane of packed weights is a 32-bit *word* with eight nibbles or four bytes of one channel. The instruction decides how
//! many of them one step takes, and the word is packed so that a shift and a mask leave just those, each in its own field.
//! With four products a step, the nibbles of inputs 0 to 7 lie like this:
//!
//! ```text
//! word                  w7 w3 | w6 w2 | w5 w1 | w4 w0
//! word & 0f0f0f0f          w3 |    w2 |    w1 |    w0
//! word >> 4 & 0f0f0f0f     w7 |    w6 |    w5 |    w4
//! ```
//!
//! A mask extends no sign, so weights are packed as unsigned *codes*: the weight plus an offset. Each sum starts from
//! `-offset * sum(inputs)`, which takes the offset out again.

use planish_kernel::{Binary, Builder, Cpu, Dot, Elem, Unary, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BlockScheme {
    /// `vpdpbusd`, with the codes as its unsigned operand.
    U8S8Quads,
    /// `vpmaddubsw` on nibbles. Sixteen of their products fit 16 bits, so a chunk is widened only once.
    U8S8Pairs,
    /// WebAssembly's relaxed dot product, which every host computes alike for codes as small as nibbles.
    U7S8Quads,
    /// `sdot` by element.
    S8Quads,
    /// `vpmaddwd`, for bytes that would saturate `vpmaddubsw`.
    I16Pairs,
    /// An FMA, where there is no dot product or the input is not rounded.
    Floats,
}

impl BlockScheme {
    /// The fastest for rounded inputs, and weights of so many bits.
    pub(crate) fn choose(cpu: Cpu, bits: usize) -> Self {
        match bits {
            // All variants of WebAssembly take the same, so that they share the packed weights.
            4 if cpu.has_dot(Dot::U7S8Quads) => Self::U7S8Quads,
            _ if cpu.has_dot(Dot::U7S8Quads) => Self::I16Pairs,
            _ if cpu.has_dot(Dot::U8S8Quads) => Self::U8S8Quads,
            _ if cpu.has_dot(Dot::S8Quads) => Self::S8Quads,
            4 if cpu.has_dot(Dot::U8S8Pairs) => Self::U8S8Pairs,
            _ if cpu.has_dot(Dot::I16Pairs) => Self::I16Pairs,
            _ => Self::Floats,
        }
    }

    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::U8S8Quads => "u8-s8-quads",
            Self::U8S8Pairs => "u8-s8-pairs",
            Self::U7S8Quads => "u7-s8-quads",
            Self::S8Quads => "s8-quads",
            Self::I16Pairs => "i16-pairs",
            Self::Floats => "float",
        }
    }

    /// What the inputs are stored as.
    pub(crate) fn input(self) -> Elem {
        match self {
            Self::U8S8Quads | Self::U8S8Pairs | Self::U7S8Quads | Self::S8Quads => Elem::I8,
            Self::I16Pairs => Elem::I16,
            Self::Floats => Elem::F32,
        }
    }

    /// The type of a sum, and of a lane of inputs.
    pub(crate) fn lane(self) -> Elem {
        if self == Self::Floats { Elem::F32 } else { Elem::I32 }
    }

    /// How many products a step adds to each lane.
    pub(crate) fn step_depth(self) -> usize {
        4 / self.input().bytes()
    }

    /// How many steps a word serves.
    pub(crate) fn steps_in_a_word(self, bits: usize) -> usize {
        32 / bits / self.step_depth()
    }

    /// A code less its weight. `sdot` takes whole bytes with their sign.
    pub(crate) fn offset(self, bits: usize) -> i32 {
        if self == Self::S8Quads && bits == 8 { 0 } else { 1 << (bits - 1) }
    }

    /// The lowest bit of the code for one of a word's inputs.
    pub(crate) fn position(self, bits: usize, input: usize) -> usize {
        let (step, field) = (input / self.step_depth(), input % self.step_depth());
        step * bits + field * 32 / self.step_depth()
    }

    /// The codes for one of a word's steps.
    pub(crate) fn unpack(self, b: &mut Builder, bits: usize, words: Value, step: usize) -> Value {
        let fields = (0..self.step_depth()).map(|input| ((1u32 << bits) - 1) << self.position(bits, input));
        let (mask, mut codes) = (fields.sum::<u32>(), words);
        if step > 0 {
            codes = b.with_i32(Binary::ShiftRightUnsigned, codes, (step * bits) as i32);
        }
        if mask != u32::MAX >> (step * bits) {
            codes = b.with_i32(Binary::And, codes, mask.cast_signed());
        }
        if self == Self::Floats { b.unary(Unary::ToFloat, codes) } else { codes }
    }

    /// Whether sums have 16 bits. They then start from 0, and their true start is added as they are widened.
    pub(crate) fn has_short_sums(self) -> bool {
        self == Self::U8S8Pairs
    }

    pub(crate) fn multiply(self, b: &mut Builder, sum: Value, codes: Value, inputs: Value) -> Value {
        match self {
            Self::U8S8Quads => b.dot(Dot::U8S8Quads, sum, codes, inputs),
            Self::U8S8Pairs => b.dot(Dot::U8S8Pairs, sum, codes, inputs),
            Self::U7S8Quads => b.dot(Dot::U7S8Quads, sum, codes, inputs),
            Self::S8Quads => b.dot(Dot::S8Quads, sum, codes, inputs),
            Self::I16Pairs => b.dot(Dot::I16Pairs, sum, codes, inputs),
            Self::Floats => b.mul_add(codes, inputs, sum),
        }
    }
}
