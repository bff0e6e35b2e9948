//! Writes a model as C source, and holds it to a microcontroller's memory.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use planish_c::{CModel, Share};
use planish_codegen::Header;
use serde::Serialize;

use crate::staging::Staging;
use crate::{CodeOptions, CompileOptions, Model, Result, Saved, Target, text};

/// An error names this many layers, and this much of each name.
const MAX_BLAMED: usize = 4;
const MAX_NAME: usize = 90;

/// What a model takes as C source. It prints as a line for each figure.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Footprint {
    /// The workspace. Inputs, outputs and the stack are the caller's.
    pub ram_bytes: u64,
    /// All `const` data, with 32-bit pointers. The size of the code depends on the C compiler, and is left out.
    pub flash_bytes: u64,
    /// An estimate of the instructions of one run, with GCC's `-O2`. There is none for a model with open sizes.
    pub estimated_instructions: Option<u64>,
}

impl Footprint {
    pub(crate) fn of(source: &CModel) -> Self {
        let (ram_bytes, flash_bytes) = (source.workspace_bytes as u64, source.flash_bytes() as u64);
        Self { ram_bytes, flash_bytes, estimated_instructions: source.instructions() }
    }
}

impl fmt::Display for Footprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "RAM        {} bytes, plus inputs, outputs and stack", text::count(self.ram_bytes))?;
        writeln!(f, "flash      {} bytes, plus code", text::count(self.flash_bytes))?;
        let line = |count| writeln!(f, "run        {} instructions, estimated", text::count(count));
        self.estimated_instructions.map_or(Ok(()), line)
    }
}

impl Model {
    pub(crate) fn c_source(&self, code: &CodeOptions) -> Result<CModel> {
        let (cpu, lowered) = (code.cpu()?, self.lower_for_target(code)?);
        // No choice of tiles or of weights' forms applies to C.
        let plan = self.plan(&lowered, cpu, &CodeOptions::default())?;
        let (_span, start) = (tracing::info_span!("c-source").entered(), Instant::now());
        let source = CModel::of(&plan).map_err(|error| self.fault(error))?;
        tracing::info!("C source: {:.2?}", start.elapsed());
        Ok(source)
    }

    /// Writes `path` and the header beside it.
    pub(crate) fn compile_to_c(&self, path: &Path, name: &str, options: &CompileOptions) -> Result<Saved> {
        let (staging, file) = Staging::beside(path, &self.sources)?;
        let source = self.c_source(&CodeOptions { target: Target::C, ..options.code.clone() })?;
        self.hold_to_budgets(&source, options.max_ram, options.max_flash)?;
        self.stage_c(&staging, file, name, &source)?;
        Ok(Saved { footprint: Some(Footprint::of(&source)), ..staging.commit()? })
    }

    pub(crate) fn hold_to_budgets(&self, source: &CModel, max_ram: Option<u64>, max_flash: Option<u64>) -> Result<()> {
        let footprint = Footprint::of(source);
        self.hold_to(max_ram, "RAM", footprint.ram_bytes, &source.ram)?;
        self.hold_to(max_flash, "flash", footprint.flash_bytes, &source.flash)
    }

    /// Returns where `file` is.
    pub(crate) fn stage_c(&self, staging: &Staging, file: &Path, name: &str, source: &CModel) -> Result<PathBuf> {
        let &CModel { ref inputs, ref outputs, workspace_bytes, .. } = source;
        let can_rewind = self.graph().only_appends_to_state();
        let header =
            Header { inputs, outputs, workspace_bytes, is_open: source.is_open(), can_rewind, ..Header::default() };
        staging.write(format!("{name}.h"), header.text(name).map_err(|error| self.bug(error))?)?;
        staging.write(file, source.text(name))
    }

    fn hold_to(&self, budget: Option<u64>, memory: &str, bytes: u64, shares: &[Share]) -> Result<()> {
        let Some(budget) = budget.filter(|&budget| bytes > budget) else { return Ok(()) };
        let blame = |share: &Share| {
            format!("\n{:>12}  {:.MAX_NAME$}", text::count(share.bytes as u64), share.layer.escape_debug().to_string())
        };
        let blamed: String = shares.iter().take(MAX_BLAMED).map(blame).collect();
        let [needed, excess] = [bytes, bytes - budget].map(text::count);
        Err(self.fault(format_args!(
            "needs {needed} bytes of {memory}, {excess} more than --max-{} allows; \
             quantize the model, or shrink the layers that take the most:{blamed}",
            memory.to_lowercase()
        )))
    }
}
