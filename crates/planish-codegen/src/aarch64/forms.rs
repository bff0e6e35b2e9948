//! Every instruction that the back end writes: its bits with all operands zero, and its text.
//!
//! A name in braces is an operand. [`super::encoding`] says where its bits go.

#[derive(Clone, Copy)]
pub struct Form {
    pub word: u32,
    pub text: &'static str,
}

/// A load or store, in its form for multiples of its size and in that for small offsets of any kind.
#[derive(Clone, Copy)]
pub struct LoadStore {
    pub bytes: i64,
    pub scaled: Form,
    pub unscaled: Form,
}

macro_rules! forms {
    ($($name:ident $word:literal $text:literal)*) => {
        $(pub const $name: Form = Form { word: $word, text: $text };)*
        const FORMS: &[Form] = &[$($name),*];
    };
}

macro_rules! accesses {
    ($($name:ident $word:literal $bytes:literal $scaled:literal $unscaled:literal)*) => {
        $(pub const $name: LoadStore = LoadStore {
            bytes: $bytes,
            scaled: Form { word: $word, text: concat!($scaled, ", [{N}, #{times", $bytes, "}]") },
            unscaled: Form { word: $word & !(1 << 24), text: concat!($unscaled, ", [{N}, #{s9}]") },
        };)*
        const ACCESSES: &[LoadStore] = &[$($name),*];
    };
}

/// Where one word has two spellings, the more particular comes first.
pub fn all() -> impl Iterator<Item = Form> {
    FORMS.iter().copied().chain(ACCESSES.iter().flat_map(|access| [access.scaled, access.unscaled]))
}

accesses! {
    LDRSB 0x3980_0000 1 "ldrsb x{d}" "ldursb x{d}"
    LDRB  0x3940_0000 1 "ldrb w{d}" "ldurb w{d}"
    LDRSH 0x7980_0000 2 "ldrsh x{d}" "ldursh x{d}"
    LDRSW 0xB980_0000 4 "ldrsw x{d}" "ldursw x{d}"
    LDR_X 0xF940_0000 8 "ldr x{d}" "ldur x{d}"
    STRB  0x3900_0000 1 "strb w{d}" "sturb w{d}"
    STRH  0x7900_0000 2 "strh w{d}" "sturh w{d}"
    STR_W 0xB900_0000 4 "str w{d}" "stur w{d}"
    STR_X 0xF900_0000 8 "str x{d}" "stur x{d}"
    LDR_B 0x3D40_0000 1 "ldr b{d}" "ldur b{d}"
    LDR_H 0x7D40_0000 2 "ldr h{d}" "ldur h{d}"
    LDR_S 0xBD40_0000 4 "ldr s{d}" "ldur s{d}"
    LDR_D 0xFD40_0000 8 "ldr d{d}" "ldur d{d}"
    LDR_Q 0x3DC0_0000 16 "ldr q{d}" "ldur q{d}"
    STR_B 0x3D00_0000 1 "str b{d}" "stur b{d}"
    STR_H 0x7D00_0000 2 "str h{d}" "stur h{d}"
    STR_S 0xBD00_0000 4 "str s{d}" "stur s{d}"
    STR_D 0xFD00_0000 8 "str d{d}" "stur d{d}"
    STR_Q 0x3D80_0000 16 "str q{d}" "stur q{d}"
    PRFM  0xF980_0000 8 "prfm pldl1keep" "prfum pldl1keep"
}

forms! {
    NOP          0xD503_201F "nop"
    BTI_C        0xD503_245F "bti c"
    RET          0xD65F_03C0 "ret"
    B            0x1400_0000 "b {far}"
    BL           0x9400_0000 "bl {far}"
    BLR          0xD63F_0000 "blr x{n}"
    ADR_HERE     0x1000_0000 "adr x{d}, ."
    B_EQ         0x5400_0000 "b.eq {near}"
    B_NE         0x5400_0001 "b.ne {near}"
    B_GT         0x5400_000C "b.gt {near}"
    B_LE         0x5400_000D "b.le {near}"
    ADRP         0x9000_0000 "adrp x{d}, {page}"
    MRS_ISAR0    0xD538_0600 "mrs x{d}, id_aa64isar0_el1"
    MRS_ISAR1    0xD538_0620 "mrs x{d}, id_aa64isar1_el1"

    MOV          0xAA00_03E0 "mov x{d}, x{m}"
    MOVZ         0xD280_0000 "movz x{d}, #{u16}, lsl #{quarter}"
    MOVN         0x9280_0000 "movn x{d}, #{u16}, lsl #{quarter}"
    MOVK         0xF280_0000 "movk x{d}, #{u16}, lsl #{quarter}"
    ADD_IMM      0x9100_0000 "add {D}, {N}, #{times1}"
    ADD_PAGES    0x9140_0000 "add {D}, {N}, #{times1}, lsl #12"
    SUB_IMM      0xD100_0000 "sub {D}, {N}, #{times1}"
    SUB_PAGES    0xD140_0000 "sub {D}, {N}, #{times1}, lsl #12"
    CMP_IMM      0xF100_001F "cmp x{n}, #{times1}"
    SUBS_IMM     0xF100_0000 "subs x{d}, x{n}, #{times1}"
    ADD_ANY      0x8B20_6000 "add {D}, {N}, x{m}, uxtx"
    ADD_X        0x8B00_0000 "add x{d}, x{n}, x{m}"
    ADD_WORDS    0x8B00_0800 "add x{d}, x{n}, x{m}, lsl #2"
    SUB_X        0xCB00_0000 "sub x{d}, x{n}, x{m}"
    MUL_X        0x9B00_7C00 "mul x{d}, x{n}, x{m}"
    SDIV         0x9AC0_0C00 "sdiv x{d}, x{n}, x{m}"
    AND_X        0x8A00_0000 "and x{d}, x{n}, x{m}"
    ORR_X        0xAA00_0000 "orr x{d}, x{n}, x{m}"
    EOR_X        0xCA00_0000 "eor x{d}, x{n}, x{m}"
    LSL          0x9AC0_2000 "lsl x{d}, x{n}, x{m}"
    ASR          0x9AC0_2800 "asr x{d}, x{n}, x{m}"
    ASR_IMM      0x9340_FC00 "asr x{d}, x{n}, #{rotation}"
    UBFM         0xD340_0000 "ubfm x{d}, x{n}, #{rotation}, #{top}"
    CMP          0xEB00_001F "cmp x{n}, x{m}"
    CSEL_LT      0x9A80_B000 "csel x{d}, x{n}, x{m}, lt"
    CSEL_GT      0x9A80_C000 "csel x{d}, x{n}, x{m}, gt"
    CSET_LT      0x9A9F_A7E0 "cset x{d}, lt"
    CSET_GT      0x9A9F_D7E0 "cset x{d}, gt"
    CSET_EQ      0x9A9F_17E0 "cset x{d}, eq"

    LD1R         0x4D40_C800 "ld1r { v{d}.4s }, [{N}]"
    LD1_B        0x0D40_0000 "ld1 { v{d}.b }[{byte}], [{N}]"
    LD1_H        0x0D40_4000 "ld1 { v{d}.h }[{half}], [{N}]"
    LD1_S        0x0D40_8000 "ld1 { v{d}.s }[{word}], [{N}]"
    ST1_B        0x0D00_0000 "st1 { v{d}.b }[{byte}], [{N}]"
    ST1_H        0x0D00_4000 "st1 { v{d}.h }[{half}], [{N}]"
    ST1_S        0x0D00_8000 "st1 { v{d}.s }[{word}], [{N}]"

    ZERO         0x6F00_E400 "movi v{d}.2d, #0"
    DUP_INT      0x4E04_0C00 "dup v{d}.4s, w{n}"
    DUP_LANE     0x4E04_0400 "dup v{d}.4s, v{n}.s[{source}]"
    SMOV         0x4E04_2C00 "smov x{d}, v{n}.s[{source}]"
    SCVTF_X      0x9E22_0000 "scvtf s{d}, x{n}"
    FCVTZS_X     0x9E38_0000 "fcvtzs x{d}, s{n}"
    REV64        0x4EA0_0800 "rev64 v{d}.4s, v{n}.4s"
    EXT_8        0x6E00_4000 "ext v{d}.16b, v{n}.16b, v{m}.16b, #8"
    ZIP1         0x4EC0_3800 "zip1 v{d}.2d, v{n}.2d, v{m}.2d"
    ZIP2         0x4EC0_7800 "zip2 v{d}.2d, v{n}.2d, v{m}.2d"

    FADD         0x4E20_D400 "fadd v{d}.4s, v{n}.4s, v{m}.4s"
    FSUB         0x4EA0_D400 "fsub v{d}.4s, v{n}.4s, v{m}.4s"
    FMUL         0x6E20_DC00 "fmul v{d}.4s, v{n}.4s, v{m}.4s"
    FMUL_LANE    0x4F80_9000 "fmul v{d}.4s, v{n}.4s, v{m}.s[{lane}]"
    FDIV         0x6E20_FC00 "fdiv v{d}.4s, v{n}.4s, v{m}.4s"
    FMIN         0x4EA0_F400 "fmin v{d}.4s, v{n}.4s, v{m}.4s"
    FMAXNM       0x4E20_C400 "fmaxnm v{d}.4s, v{n}.4s, v{m}.4s"
    FMAX         0x4E20_F400 "fmax v{d}.4s, v{n}.4s, v{m}.4s"
    FMLA         0x4E20_CC00 "fmla v{d}.4s, v{n}.4s, v{m}.4s"
    FMLA_LANE    0x4F80_1000 "fmla v{d}.4s, v{n}.4s, v{m}.s[{lane}]"
    FSQRT        0x6EA1_F800 "fsqrt v{d}.4s, v{n}.4s"
    FRINTM       0x4E21_9800 "frintm v{d}.4s, v{n}.4s"
    FRINTN       0x4E21_8800 "frintn v{d}.4s, v{n}.4s"
    SCVTF        0x4E21_D800 "scvtf v{d}.4s, v{n}.4s"
    FCVTNS       0x4E21_A800 "fcvtns v{d}.4s, v{n}.4s"
    FCVTZS       0x4EA1_B800 "fcvtzs v{d}.4s, v{n}.4s"
    FCMEQ        0x4E20_E400 "fcmeq v{d}.4s, v{n}.4s, v{m}.4s"
    FCMGT        0x6EA0_E400 "fcmgt v{d}.4s, v{n}.4s, v{m}.4s"
    FCMGE        0x6E20_E400 "fcmge v{d}.4s, v{n}.4s, v{m}.4s"

    ADD          0x4EA0_8400 "add v{d}.4s, v{n}.4s, v{m}.4s"
    SUB          0x6EA0_8400 "sub v{d}.4s, v{n}.4s, v{m}.4s"
    MUL          0x4EA0_9C00 "mul v{d}.4s, v{n}.4s, v{m}.4s"
    NEG          0x6EA0_B800 "neg v{d}.4s, v{n}.4s"
    SMIN         0x4EA0_6C00 "smin v{d}.4s, v{n}.4s, v{m}.4s"
    SMAX         0x4EA0_6400 "smax v{d}.4s, v{n}.4s, v{m}.4s"
    SQRDMULH     0x6EA0_B400 "sqrdmulh v{d}.4s, v{n}.4s, v{m}.4s"
    SSHL         0x4EA0_4400 "sshl v{d}.4s, v{n}.4s, v{m}.4s"
    USHL         0x6EA0_4400 "ushl v{d}.4s, v{n}.4s, v{m}.4s"
    SHL          0x4F20_5400 "shl v{d}.4s, v{n}.4s, #{left}"
    SSHR         0x4F20_0400 "sshr v{d}.4s, v{n}.4s, #{right}"
    USHR         0x6F20_0400 "ushr v{d}.4s, v{n}.4s, #{right}"
    CMEQ         0x6EA0_8C00 "cmeq v{d}.4s, v{n}.4s, v{m}.4s"
    CMGT         0x4EA0_3400 "cmgt v{d}.4s, v{n}.4s, v{m}.4s"
    CMGE         0x4EA0_3C00 "cmge v{d}.4s, v{n}.4s, v{m}.4s"
    AND          0x4E20_1C00 "and v{d}.16b, v{n}.16b, v{m}.16b"
    ORR          0x4EA0_1C00 "orr v{d}.16b, v{n}.16b, v{m}.16b"
    EOR          0x6E20_1C00 "eor v{d}.16b, v{n}.16b, v{m}.16b"
    BSL          0x6E60_1C00 "bsl v{d}.16b, v{n}.16b, v{m}.16b"
    BIT          0x6EA0_1C00 "bit v{d}.16b, v{n}.16b, v{m}.16b"
    BIF          0x6EE0_1C00 "bif v{d}.16b, v{n}.16b, v{m}.16b"

    SDOT         0x4E80_9400 "sdot v{d}.4s, v{n}.16b, v{m}.16b"
    SDOT_LANE    0x4F80_E000 "sdot v{d}.4s, v{n}.16b, v{m}.4b[{lane}]"
    SMMLA        0x4E80_A400 "smmla v{d}.4s, v{n}.16b, v{m}.16b"
    SMLAL        0x0F40_2000 "smlal v{d}.4s, v{n}.4h, v{low}.h[{element}]"
    SMLAL2       0x4F40_2000 "smlal2 v{d}.4s, v{n}.8h, v{low}.h[{element}]"

    SXTL_B       0x0F08_A400 "sxtl v{d}.8h, v{n}.8b"
    UXTL_B       0x2F08_A400 "uxtl v{d}.8h, v{n}.8b"
    SXTL_H       0x0F10_A400 "sxtl v{d}.4s, v{n}.4h"
    FCVTL        0x0E21_7800 "fcvtl v{d}.4s, v{n}.4h"
    FCVTN        0x0E21_6800 "fcvtn v{d}.4h, v{n}.4s"
    SQXTN_H      0x0E61_4800 "sqxtn v{d}.4h, v{n}.4s"
    SQXTN2_H     0x4E61_4800 "sqxtn2 v{d}.8h, v{n}.4s"
    SQXTN_B      0x0E21_4800 "sqxtn v{d}.8b, v{n}.8h"
    SQXTN2_B     0x4E21_4800 "sqxtn2 v{d}.16b, v{n}.8h"
    SQXTUN_B     0x2E21_2800 "sqxtun v{d}.8b, v{n}.8h"
    SQXTUN2_B    0x6E21_2800 "sqxtun2 v{d}.16b, v{n}.8h"
    SQADD_H      0x4E60_0C00 "sqadd v{d}.8h, v{n}.8h, v{m}.8h"
    SMAX_H       0x4E60_6400 "smax v{d}.8h, v{n}.8h, v{m}.8h"
    SMIN_H       0x4E60_6C00 "smin v{d}.8h, v{n}.8h, v{m}.8h"
    SMAX_B       0x4E20_6400 "smax v{d}.16b, v{n}.16b, v{m}.16b"
    SMIN_B       0x4E20_6C00 "smin v{d}.16b, v{n}.16b, v{m}.16b"
    UMAX_B       0x6E20_6400 "umax v{d}.16b, v{n}.16b, v{m}.16b"
    UMIN_B       0x6E20_6C00 "umin v{d}.16b, v{n}.16b, v{m}.16b"
}
