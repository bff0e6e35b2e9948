//! The CPUs, each as a row of facts. The CPU is always an argument, and never detected here.

use std::mem::discriminant;

use crate::{Dot, Elem, Op};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arch {
    X86_64,
    Aarch64,
    /// Whatever a C compiler builds for.
    C,
    Wasm32,
}

/// An instruction set to generate code for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Cpu {
    /// AVX2, FMA and F16C.
    Avx2,
    Avx2Vnni,
    /// AVX-512 F, BW, DQ, VL and VNNI.
    Avx512Vnni,
    Neon,
    NeonDot,
    NeonI8mm,
    /// Plain C99, one lane wide.
    Generic,
    /// The rest of the C targets differ from that in their [`Core`].
    CortexM0,
    CortexM0Plus,
    CortexM3,
    CortexM4,
    CortexM7,
    CortexM33,
    CortexM55,
    CortexM85,
    Rv32imc,
    /// WebAssembly with 128-bit SIMD.
    WasmSimd,
    /// That and relaxed SIMD. It runs the programs of [`Cpu::WasmSimd`] too.
    WasmRelaxed,
    /// Relaxed SIMD on a host whose dot product takes any unsigned bytes, as x86 with VNNI does.
    WasmUnsignedDot,
    /// Relaxed SIMD on a host whose dot product takes any signed bytes, as Arm does.
    WasmSignedDot,
}

impl Cpu {
    /// Within one architecture, a later CPU is the faster.
    pub const ALL: [Cpu; 20] = [
        Cpu::Avx2,
        Cpu::Avx2Vnni,
        Cpu::Avx512Vnni,
        Cpu::Neon,
        Cpu::NeonDot,
        Cpu::NeonI8mm,
        Cpu::Generic,
        Cpu::CortexM0,
        Cpu::CortexM0Plus,
        Cpu::CortexM3,
        Cpu::CortexM4,
        Cpu::CortexM7,
        Cpu::CortexM33,
        Cpu::CortexM55,
        Cpu::CortexM85,
        Cpu::Rv32imc,
        Cpu::WasmSimd,
        Cpu::WasmRelaxed,
        Cpu::WasmUnsignedDot,
        Cpu::WasmSignedDot,
    ];

    pub fn target(self) -> &'static Target {
        match self {
            Cpu::Avx2 => &AVX2,
            Cpu::Avx2Vnni => &AVX2_VNNI,
            Cpu::Avx512Vnni => &AVX512_VNNI,
            Cpu::Neon => &NEON,
            Cpu::NeonDot => &NEON_DOT,
            Cpu::NeonI8mm => &NEON_I8MM,
            Cpu::Generic => &GENERIC,
            Cpu::CortexM0 => &CORTEX_M0,
            Cpu::CortexM0Plus => &Target { name: "cortex-m0plus", ..CORTEX_M0 },
            Cpu::CortexM3 => &Target { name: "cortex-m3", has_floats: false, ..GENERIC },
            Cpu::CortexM4 => &CORTEX_M4,
            Cpu::CortexM7 => &Target { name: "cortex-m7", ..CORTEX_M4 },
            Cpu::CortexM33 => &Target { name: "cortex-m33", ..CORTEX_M4 },
            Cpu::CortexM55 => &CORTEX_M55,
            Cpu::CortexM85 => &Target { name: "cortex-m85", ..CORTEX_M55 },
            Cpu::Rv32imc => &Target { name: "rv32imc", core: Core::RiscV, has_floats: false, ..GENERIC },
            Cpu::WasmSimd => &WASM_SIMD,
            Cpu::WasmRelaxed => &WASM_RELAXED,
            Cpu::WasmUnsignedDot => &WASM_UNSIGNED_DOT,
            Cpu::WasmSignedDot => &WASM_SIGNED_DOT,
        }
    }

    pub fn name(self) -> &'static str {
        self.target().name
    }

    pub fn arch(self) -> Arch {
        self.target().arch
    }

    pub fn lanes(self) -> usize {
        self.target().lanes
    }

    pub fn vector_registers(self) -> usize {
        self.target().vector_registers
    }

    /// Whether vectors are so wide that it pays to shuffle bytes in them: four hold a whole table of 256.
    pub fn shuffles_bytes(self) -> bool {
        self.lanes() == 16
    }

    pub fn has_dot(self, dot: Dot) -> bool {
        self.target().dots.iter().any(|own| discriminant(own) == discriminant(&dot))
    }

    /// Whether vectors are so wide that it may pay to give each result two lanes.
    pub fn has_lane_pairs(self) -> bool {
        self.lanes() >= 8
    }

    /// Whether this CPU's back end has to translate `op`.
    pub fn supports(self, op: &Op) -> bool {
        match op {
            Op::BroadcastPair(_) | Op::AddPairs(..) => self.has_lane_pairs(),
            Op::Dot { kind, .. } => self.has_dot(*kind),
            Op::PickLanes { .. } | Op::Interleave { .. } | Op::TransposeLanes(_) => self.shuffles_bytes(),
            Op::SplatLane(..) | Op::ZipHalves { .. } => self.target().multiplies_by_lane,
            Op::LoadBytePairs(_) | Op::SwapLanes { .. } => self.lanes() > 1,
            _ => true,
        }
    }
}

/// What the code is to make the most of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    /// Tiles fill the registers, and tensors are stored as wide as their readers like.
    Speed,
    /// Code and tensors stay small, as on a microcontroller.
    Memory,
}

/// The instructions that C source is written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Core {
    /// None in particular.
    Plain,
    /// Armv6-M, with eight registers for arithmetic and no long multiplication.
    Thumb1,
    /// Arm's DSP extension, which multiplies two pairs of 16 bits at once.
    Dsp,
    /// Arm's M-profile vector extension, with eight registers of 128 bits.
    Helium,
    RiscV,
}

impl Core {
    /// How many pixels share each load of a weight. More would not fit the registers.
    pub fn tile_pixels(self) -> usize {
        match self {
            Core::Thumb1 => 1,
            Core::Plain | Core::Dsp | Core::RiscV => 2,
            Core::Helium => 3,
        }
    }

    /// The inputs of a sum are read in pieces of this many bytes.
    pub fn granule(self, input: Elem) -> usize {
        if self == Core::Helium && !input.is_float() { 16 } else { 4 }
    }
}

/// All that the planner and the generators know about a CPU. They never ask for its name or its architecture.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    /// The spelling of `--cpu`.
    pub name: &'static str,
    /// Which back end writes the code.
    pub arch: Arch,
    pub goal: Goal,
    pub core: Core,
    /// Whether floats are computed in hardware. Chips that leave it out of a core that may have it are not told apart.
    pub has_floats: bool,
    /// How many 32-bit lanes a vector has.
    pub lanes: usize,
    /// How many vectors can be live at once with no spill.
    pub vector_registers: usize,
    /// The integer dot products, the fastest first.
    pub dots: &'static [Dot],
    /// Whether a multiply can take one lane of a register for all lanes, so that one load serves several.
    pub multiplies_by_lane: bool,
    /// Buffers and constants start at a multiple of this many bytes.
    pub alignment: usize,
    /// The second-level cache of one core, at the small end of what such CPUs have.
    pub cache_bytes: usize,
    /// How many products of int8, and of int16 by int8, take the time of one of f32.
    pub integer_speedups: [f64; 2],
    /// Whether [`Op::MulAdd`] rounds only once.
    pub fuses_multiply_add: bool,
    /// Whether one instruction both multiplies and accumulates in a [`Dot::I16Pairs`].
    pub fuses_i16_pairs: bool,
    /// Whether the weights are widened as the model loads, so that no form of them makes its file larger. Such a program
    /// may have a [`setup`](crate::Program::setup).
    pub unpacks_weights: bool,
}

const BY_ELEMENT: Dot = Dot::I16ByElement { upper: false, element: 0 };

const AVX2: Target = Target {
    name: "avx2",
    arch: Arch::X86_64,
    goal: Goal::Speed,
    core: Core::Plain,
    has_floats: true,
    lanes: 8,
    vector_registers: 16,
    dots: &[Dot::U8S8Pairs, Dot::I16Pairs],
    multiplies_by_lane: false,
    alignment: 64,
    cache_bytes: 512 << 10,
    // The sum takes an instruction of its own, so it falls short of 2.
    integer_speedups: [1.6, 1.6],
    fuses_multiply_add: true,
    fuses_i16_pairs: false,
    unpacks_weights: false,
};

const AVX2_VNNI: Target = Target {
    name: "avx2-vnni",
    dots: &[Dot::U8S8Quads, Dot::I16Pairs],
    cache_bytes: 1 << 20,
    integer_speedups: [4.0, 2.0],
    fuses_i16_pairs: true,
    ..AVX2
};

const AVX512_VNNI: Target = Target { name: "avx512-vnni", lanes: 16, vector_registers: 32, ..AVX2_VNNI };

const NEON: Target = Target {
    name: "neon",
    arch: Arch::Aarch64,
    goal: Goal::Speed,
    core: Core::Plain,
    has_floats: true,
    lanes: 4,
    vector_registers: 32,
    dots: &[BY_ELEMENT],
    multiplies_by_lane: true,
    alignment: 64,
    cache_bytes: 512 << 10,
    integer_speedups: [1.0, 1.0],
    fuses_multiply_add: true,
    fuses_i16_pairs: false,
    unpacks_weights: false,
};

const NEON_DOT: Target =
    Target { name: "neon-dot", dots: &[Dot::S8Quads, BY_ELEMENT], integer_speedups: [4.0, 1.0], ..NEON };

const NEON_I8MM: Target = Target {
    name: "neon-i8mm",
    dots: &[Dot::S8Matrix, Dot::S8Quads, BY_ELEMENT],
    integer_speedups: [8.0, 1.0],
    ..NEON
};

const GENERIC: Target = Target {
    name: "generic",
    arch: Arch::C,
    goal: Goal::Memory,
    core: Core::Plain,
    has_floats: true,
    lanes: 1,
    vector_registers: 16,
    dots: &[],
    multiplies_by_lane: false,
    alignment: 8,
    cache_bytes: 0,
    integer_speedups: [1.0, 1.0],
    fuses_multiply_add: true,
    fuses_i16_pairs: false,
    unpacks_weights: false,
};

const CORTEX_M0: Target = Target { name: "cortex-m0", core: Core::Thumb1, has_floats: false, ..GENERIC };

const CORTEX_M4: Target = Target { name: "cortex-m4", core: Core::Dsp, integer_speedups: [2.0, 1.0], ..GENERIC };

const CORTEX_M55: Target = Target { name: "cortex-m55", core: Core::Helium, integer_speedups: [4.0, 2.0], ..GENERIC };

/// The figures are those of V8 on x86-64, which has the fewest registers of the usual hosts.
const WASM_SIMD: Target = Target {
    name: "wasm-simd",
    arch: Arch::Wasm32,
    goal: Goal::Speed,
    core: Core::Plain,
    has_floats: true,
    lanes: 4,
    // The engine keeps the sixteenth for itself.
    vector_registers: 15,
    dots: &[Dot::I16Pairs, Dot::U7S8Quads],
    multiplies_by_lane: false,
    alignment: 64,
    cache_bytes: 512 << 10,
    integer_speedups: [1.7, 1.7],
    fuses_multiply_add: false,
    fuses_i16_pairs: false,
    unpacks_weights: true,
};

const WASM_RELAXED: Target = Target { name: "wasm-relaxed", fuses_multiply_add: true, ..WASM_SIMD };

const WASM_UNSIGNED_DOT: Target = Target {
    name: "wasm-u8-dot",
    dots: &[Dot::U8S8Quads, Dot::I16Pairs, Dot::U7S8Quads],
    integer_speedups: [4.0, 1.7],
    ..WASM_RELAXED
};

const WASM_SIGNED_DOT: Target =
    Target { name: "wasm-s8-dot", dots: &[Dot::S8Quads, Dot::I16Pairs, Dot::U7S8Quads], ..WASM_UNSIGNED_DOT };

impl std::fmt::Display for Cpu {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}
