//! Choices that several operations share. Each parses from, and prints as, its spelling on the command line.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use planish_codegen::Os;
use planish_kernel::{Arch, Cpu as InstructionSet};

use crate::{Error, ErrorKind, Result};

/// Defines an enum whose default follows its variants, or else is the first of them.
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $spelling:literal,)+ } $($default:expr)?) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)+
        }

        impl Default for $name {
            fn default() -> Self {
                [$($default,)? $(Self::$variant),+][0].clone()
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                pick(text, vec![$(($spelling, Self::$variant)),+])
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self { $(Self::$variant => $spelling,)+ })
            }
        }
    };
}

fn pick<T>(text: &str, choices: Vec<(&str, T)>) -> Result<T> {
    let spellings: Vec<&str> = choices.iter().map(|&(spelling, _)| spelling).collect();
    let found = choices.into_iter().find_map(|(spelling, choice)| (spelling == text).then_some(choice));
    found.ok_or_else(|| ErrorKind::Usage.because(format_args!("expected {}", spellings.join(" or "))))
}

choice! {
    /// How much time quantizing may spend on accuracy. The model runs as fast either way.
    Effort {
        /// Equalises channels, tunes ranges and fits each layer, as far as held-back samples bear that out. The default.
        Full = "full",
        /// Takes ranges from the least and greatest values, in one pass.
        Fast = "fast",
    }
}

choice! {
    /// How a language model's cache of keys and values is stored.
    Cache {
        /// In the model's own type. The default.
        Same = "same",
        /// As half floats.
        F16 = "f16",
        /// As bytes, with a scale for each head and token.
        Int8 = "int8",
    }
}

choice! {
    /// What becomes of a model's float inputs and outputs when it is quantized.
    Io {
        /// They stay float. The default.
        Float = "float",
        /// They become integers, and the caller converts.
        Quantized = "quantized",
        /// They become the uint8 of the same scale, as cameras give it and some accelerators want it.
        Uint8 = "uint8",
    }
}

choice! {
    /// How integer layers round their results. Either way, every CPU gives the same bits.
    Rounding {
        /// Through an f32 multiplication, as XNNPACK does. The default.
        Fast = "fast",
        /// In integers, as TFLite Micro does. The default for [`Target::C`].
        Tflm = "tflm",
    }
}

choice! {
    /// What machine code makes the most of. Integer results are the same either way.
    Optimize {
        /// Weights may take up to four times the room that they do in the model. The default.
        Speed = "speed",
        /// The weights of a library take at most 1.15 times those of its model, for each instruction set.
        Size = "size",
    }
}

choice! {
    /// What will load a written file.
    Runtime {
        /// LiteRT, with or without XNNPACK; for an `.onnx` file, ONNX Runtime. The default.
        LiteRt = "litert",
        /// TFLite Micro, which has fewer ops and types, and needs fixed sizes.
        Micro = "micro",
        /// TensorRT, for an `.onnx` file. Activations are quantized to int8 with zero points of 0.
        TensorRt = "tensorrt",
        /// planish's own code, for a `.pir` file or a library. Only the operands of integer products are rounded, so the
        /// model is more accurate than one for another runtime.
        Planish = "planish",
    }
}

choice! {
    /// Which rewrites [`Model::place`](crate::Model::place) may make.
    Rewrites {
        /// Any that lowers the estimate. The default.
        All = "all",
        /// Only those that keep every bit of an integer result.
        Exact = "exact",
        /// None.
        None = "none",
    }
}

choice! {
    /// What runs a model.
    Engine {
        /// Machine code, as in a compiled library. The default.
        Native = "native",
        /// The plain interpreter that defines each op. It is slow, and runs on any machine.
        Reference = "reference",
    }
}

choice! {
    /// The architecture and system that compiled code is for. The default is this machine's.
    Target {
        /// ELF and the System V calling convention.
        X86_64Linux = "x86_64-linux",
        /// Mach-O objects and static libraries.
        X86_64Macos = "x86_64-macos",
        /// COFF objects and static libraries, with the Windows x64 calling convention.
        X86_64Windows = "x86_64-windows",
        /// ELF and AAPCS64.
        Aarch64Linux = "aarch64-linux",
        /// Mach-O objects and static libraries.
        Aarch64Macos = "aarch64-macos",
        /// One C99 file, made for microcontrollers.
        C = "c",
        /// WebAssembly with SIMD, and an ES module that loads it.
        Wasm32 = "wasm32",
        /// ELF and AAPCS64, for pages of up to 64 KB.
        Aarch64Android = "aarch64-android",
        /// Mach-O objects and static libraries, for an iPhone or iPad.
        Aarch64Ios = "aarch64-ios",
        /// The same for Xcode's simulator on an Arm Mac.
        Aarch64IosSimulator = "aarch64-ios-simulator",
    }
    format!("{}-{}", std::env::consts::ARCH, std::env::consts::OS).parse().unwrap_or(Self::X86_64Linux)
}

impl Target {
    pub(crate) fn os(&self) -> Os {
        match self {
            Self::X86_64Macos | Self::Aarch64Macos => Os::MacOs,
            Self::X86_64Windows => Os::Windows,
            Self::Aarch64Android => Os::Android,
            Self::Aarch64Ios => Os::Ios,
            Self::Aarch64IosSimulator => Os::IosSimulator,
            _ => Os::Linux,
        }
    }

    /// The least that planish asks of the target's machines.
    fn baseline(&self) -> InstructionSet {
        match self {
            Self::X86_64Linux | Self::X86_64Macos | Self::X86_64Windows => InstructionSet::Avx2,
            Self::Aarch64Linux | Self::Aarch64Android | Self::Aarch64Ios => InstructionSet::Neon,
            Self::Aarch64Macos | Self::Aarch64IosSimulator => InstructionSet::NeonDot,
            Self::C => InstructionSet::Generic,
            Self::Wasm32 => InstructionSet::WasmSimd,
        }
    }

    /// What `--cpu native` stands for. This machine says nothing about a phone or a browser.
    fn default_cpus(&self) -> Vec<InstructionSet> {
        let own = planish_runtime::host_cpu().filter(|cpu| cpu.arch() == self.baseline().arch());
        match self {
            Self::Wasm32 => InstructionSet::ALL.into_iter().filter(|cpu| cpu.arch() == Arch::Wasm32).collect(),
            Self::Aarch64Android | Self::Aarch64Ios | Self::Aarch64IosSimulator => vec![self.baseline()],
            _ => vec![own.unwrap_or(self.baseline())],
        }
    }
}

/// The instruction sets to generate code for, separated by commas: `avx2`, `avx2-vnni`, `avx512-vnni`, `neon`,
/// `neon-dot`, `neon-i8mm`, `wasm-simd`, `wasm-relaxed`, `wasm-u8-dot`, `wasm-s8-dot`, or for C `generic`,
/// `cortex-m0`, `cortex-m0plus`, `cortex-m3`, `cortex-m4`, `cortex-m7`, `cortex-m33`, `cortex-m55`, `cortex-m85` or `rv32imc`.
/// Given several, a library picks the best as it starts.
///
/// The default, `native`, is the best that this machine has. For another architecture or a phone it is the least of the
/// target, and for WebAssembly it is all four.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cpu(Vec<InstructionSet>);

impl FromStr for Cpu {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let named = InstructionSet::ALL.map(|cpu| (cpu.name(), Some(cpu)));
        let parse = |name| pick(name, [("native", None)].into_iter().chain(named).collect());
        match text.split(',').map(parse).collect::<Result<Option<BTreeSet<_>>>>()? {
            Some(cpus) => Ok(Self(cpus.into_iter().collect())),
            None if text == "native" => Ok(Self::default()),
            None => Err(ErrorKind::Usage.because("`native` cannot be part of a list")),
        }
    }
}

impl Cpu {
    /// The list, or else this machine's.
    pub(crate) fn each(&self) -> Vec<InstructionSet> {
        if self.0.is_empty() { vec![self.best()] } else { self.0.clone() }
    }

    /// The last of the list, or this machine's, whatever the target.
    pub(crate) fn best(&self) -> InstructionSet {
        self.0.last().copied().or_else(planish_runtime::host_cpu).unwrap_or(InstructionSet::Generic)
    }
}

impl fmt::Display for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<&str> = self.0.iter().map(|cpu| cpu.name()).collect();
        f.write_str(&if names.is_empty() { "native".into() } else { names.join(",") })
    }
}

/// What code to generate.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CodeOptions {
    /// The architecture and system.
    pub target: Target,
    /// The instruction set.
    pub cpu: Cpu,
    /// `None` leaves it to the target.
    pub rounding: Option<Rounding>,
    /// A file of measured choices, which need not exist yet. Layers that it lacks are timed and added to it.
    /// Without one, a cost model decides. The choices change speed and no result.
    pub tune: Option<std::path::PathBuf>,
    /// How many threads share each large step; 0 means 1. With more, a library also has `run_parallel`. No result
    /// depends on the number.
    pub threads: usize,
    /// Whether weights may grow where that gains time. C source is always small.
    pub optimize: Optimize,
}

impl CodeOptions {
    /// The instruction set of each variant, from the least to the best. There is at least one.
    pub(crate) fn cpus(&self) -> Result<Vec<InstructionSet>> {
        let (target, baseline) = (&self.target, self.target.baseline());
        let suits = |cpu: &InstructionSet| cpu.arch() == baseline.arch();
        if let Some(wrong) = self.cpu.0.iter().find(|cpu| !suits(cpu)) {
            let names: Vec<&str> = InstructionSet::ALL.into_iter().filter(suits).map(InstructionSet::name).collect();
            let names = names.join(if names.len() > 4 { ", " } else { " or " });
            let way_out = if wrong.arch() == Arch::C { "; that is for --target c" } else { "" };
            return Err(
                ErrorKind::Usage.because(format_args!("--target {target} takes --cpu {names}, not {wrong}{way_out}"))
            );
        }
        if self.cpu.0.len() > 1 && baseline.arch() == Arch::C {
            return Err(ErrorKind::Usage.because("C source is for one --cpu, not a list"));
        }
        if self.threads > 1 && baseline.arch() == Arch::C {
            return Err(ErrorKind::Usage.because("C source runs on one thread; leave --threads out"));
        }
        if self.threads > 1 && baseline.arch() == Arch::Wasm32 {
            return Err(ErrorKind::Usage.because("WebAssembly runs on one thread; leave --threads out"));
        }
        Ok(if self.cpu.0.is_empty() { target.default_cpus() } else { self.cpu.0.clone() })
    }

    /// The variant that would run on this machine, or else the least.
    pub(crate) fn cpu(&self) -> Result<InstructionSet> {
        let cpus = self.cpus()?;
        Ok(cpus.iter().copied().rfind(|&cpu| planish_runtime::host_supports(cpu)).unwrap_or(cpus[0]))
    }

    /// Whether this process can load a library of this code.
    pub(crate) fn runs_here(&self) -> bool {
        self.target.os() == planish_runtime::host_options().os && self.cpu().is_ok_and(planish_runtime::host_supports)
    }

    pub(crate) fn rounding(&self) -> planish_ir::Rounding {
        let usual = if self.target == Target::C { Rounding::Tflm } else { Rounding::Fast };
        match self.rounding.clone().unwrap_or(usual) {
            Rounding::Fast => planish_ir::Rounding::Fast,
            Rounding::Tflm => planish_ir::Rounding::Tflm,
        }
    }
}
