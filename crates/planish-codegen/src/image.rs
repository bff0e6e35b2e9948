//! A compiled model, before it is mapped into memory or written to a file.

use std::ops::Range;

use bytes::Bytes;
use object::BinaryFormat;
use planish_kernel::{Arch, Assertion, Cpu, Flow, Port};

use crate::KernelReport;
use crate::assembly::{PAGE, Relocation, RelocationKind};
use crate::separate::SeparateWeights;

/// Decides the calling convention and the format of object files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Os {
    #[default]
    Linux,
    MacOs,
    Windows,
    Android,
    Ios,
    /// Apple's linker refuses an object for a device in a build for the simulator, and the other way round.
    IosSimulator,
}

impl Os {
    pub(crate) fn format(self) -> BinaryFormat {
        match self {
            Os::Linux | Os::Android => BinaryFormat::Elf,
            Os::MacOs | Os::Ios | Os::IosSimulator => BinaryFormat::MachO,
            Os::Windows => BinaryFormat::Coff,
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub os: Os,
    /// Adds an entry point for each call of the first program, for profiles.
    pub steps: bool,
    /// The caller has seen to it that the CPU suits the code, so code for one CPU does not ask.
    pub assumes_cpu: bool,
    /// Adds `run_parallel`.
    pub parallel: bool,
    /// Keeps the comments that a listing shows.
    pub comments: bool,
    /// Has an independent checker prove each register allocation right. It is slow, and meant for tests.
    pub check_allocation: bool,
}

/// Where the functions of the C interface are in the code.
#[derive(Clone, Debug)]
pub struct Entries {
    pub workspace_size: Range<usize>,
    pub supported: Range<usize>,
    pub init: Range<usize>,
    /// Only a library with open sizes has it. Its other functions are then `run_shaped` and `run_shaped_parallel`.
    pub output_shapes: Option<Range<usize>>,
    pub run: Range<usize>,
    /// With [`Options::parallel`].
    pub run_parallel: Option<Range<usize>>,
    /// With [`Options::steps`], a function like `run` for each call. It checks no sizes.
    pub steps: Vec<usize>,
}

#[derive(Clone, Debug)]
pub struct Image {
    pub(crate) os: Os,
    pub(crate) cpus: Vec<Cpu>,
    pub(crate) inputs: Vec<Port>,
    pub(crate) outputs: Vec<Port>,
    pub(crate) workspace_bytes: usize,
    pub(crate) state_bytes: usize,
    pub(crate) tasks: usize,
    pub(crate) code: Vec<u8>,
    /// The first `weight_bytes` are the weights. Literals and the first state follow.
    pub(crate) data: Bytes,
    pub(crate) weight_bytes: usize,
    pub(crate) separate: Option<SeparateWeights>,
    pub(crate) relocations: Vec<Relocation>,
    pub(crate) entries: Entries,
    pub(crate) kernels: Vec<Range<usize>>,
    pub(crate) flow: Flow,
    pub(crate) checks: Vec<Assertion>,
    pub(crate) reports: Vec<KernelReport>,
    pub(crate) comments: Vec<(usize, String)>,
}

impl Image {
    pub fn arch(&self) -> Arch {
        self.cpus[0].arch()
    }

    pub fn os(&self) -> Os {
        self.os
    }

    /// The CPU of each variant.
    pub fn cpus(&self) -> &[Cpu] {
        &self.cpus
    }

    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    pub fn workspace_bytes(&self) -> usize {
        self.workspace_bytes
    }

    /// How much of the start of the workspace a run leaves for the next.
    pub fn state_bytes(&self) -> usize {
        self.state_bytes
    }

    /// Whether each run is told its sizes.
    pub fn is_open(&self) -> bool {
        self.entries.output_shapes.is_some()
    }

    /// How many threads `run_parallel` can keep busy.
    pub fn tasks(&self) -> usize {
        self.tasks
    }

    pub fn entries(&self) -> &Entries {
        &self.entries
    }

    /// The order in which a run makes the [steps](Entries::steps).
    pub fn flow(&self) -> &Flow {
        &self.flow
    }

    /// For [`failed_check`](crate::failed_check).
    pub fn checks(&self) -> &[Assertion] {
        &self.checks
    }

    /// One for each kernel of each program, in order.
    pub fn reports(&self) -> &[KernelReport] {
        &self.reports
    }

    pub fn code_bytes(&self) -> usize {
        self.code.len()
    }

    /// Literals, and the weights unless they are [separate](Image::separate_weights). They are to be aligned to 64 bytes.
    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// The code as it must be when it starts on a page, and the data starts `data_at` bytes after it.
    pub fn code_with_data_at(&self, data_at: usize) -> Vec<u8> {
        let mut code = self.code.clone();
        for &Relocation { at, target, kind } in &self.relocations {
            let field = code[at..].first_chunk_mut::<4>().expect("a relocation lies within the code");
            let target = data_at + target;
            let bits = match kind {
                RelocationKind::RipRelative { to_end } => (target - at - usize::from(to_end)) as u32,
                RelocationKind::Page => {
                    let pages = (target / PAGE - at / PAGE) as u32;
                    u32::from_le_bytes(*field) | (pages & 3) << 29 | pages >> 2 << 5
                }
                RelocationKind::PageOffset => u32::from_le_bytes(*field) | ((target % PAGE) as u32) << 10,
                RelocationKind::WordOffset => u32::from_le_bytes(*field) | ((target % PAGE / 8) as u32) << 10,
            };
            *field = bits.to_le_bytes();
        }
        code
    }
}
