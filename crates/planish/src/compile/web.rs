//! Writes a model as WebAssembly, with the ES module that loads it.

use std::path::Path;
use std::time::Instant;

use planish_codegen::WebModel;
use planish_kernel::{Cpu, Program};
use planish_lower::{Anchor, Contraction, Scheme, Step};

use crate::staging::Staging;
use crate::{CodeOptions, ErrorKind, Model, Result, Saved, Target};

/// The name and the contents of each file.
pub(crate) type WebFiles = Vec<(String, Vec<u8>)>;

impl Model {
    /// Each program, with the instruction sets that run it. A variant for a dot product is left out if no layer takes that.
    fn web_variants(&self, code: &CodeOptions) -> Result<Vec<(Program, Vec<Cpu>)>> {
        let (cpus, lowered) = (code.cpus()?, self.lower_for_target(code)?);
        let mut variants: Vec<(Program, Vec<Cpu>)> = Vec::new();
        for cpu in cpus {
            // Relaxed SIMD alone changes only which instructions are picked.
            if let (Cpu::WasmRelaxed, [(_, cpus)]) = (cpu, &mut variants[..]) {
                cpus.push(cpu);
                continue;
            }
            if variants.first().is_some_and(|(least, _)| !least.calls.iter().any(|call| call.is_integer)) {
                break;
            }
            let plan = self.plan(&lowered, cpu, code)?;
            if variants.is_empty() || plan.steps.iter().any(multiplies_bytes) {
                variants.push((self.generate(plan), vec![cpu]));
            }
        }
        Ok(variants)
    }

    pub(crate) fn web_model(&self, code: &CodeOptions) -> Result<WebModel> {
        let variants = self.web_variants(code)?;
        let (_span, start) = (tracing::info_span!("machine-code").entered(), Instant::now());
        let model = WebModel::compile(variants).map_err(|error| self.blame_code(error))?;
        tracing::info!("WebAssembly: {:.2?}", start.elapsed());
        Ok(model)
    }

    /// The first module is called `module_file`, and the script `name.js`.
    pub(crate) fn web_files(&self, model: WebModel, module_file: &str, name: &str) -> Result<WebFiles> {
        model.files(module_file, name, self.graph().only_appends_to_state()).map_err(|error| self.bug(error))
    }

    /// Writes `path`, and the other files beside it.
    pub(crate) fn compile_to_web(&self, path: &Path, name: &str, code: &CodeOptions) -> Result<Saved> {
        let (staging, file) = Staging::beside(path, &self.sources)?;
        let unspeakable = || ErrorKind::Usage.in_file(path, "a script can only name a file whose name is Unicode");
        let file = file.to_str().ok_or_else(unspeakable)?;
        let model = self.web_model(&CodeOptions { target: Target::Wasm32, ..code.clone() })?;
        for (file, contents) in self.web_files(model, file, name)? {
            staging.write(file, contents)?;
        }
        staging.commit()
    }
}

fn multiplies_bytes(step: &Step) -> bool {
    matches!(step.spec.anchor, Anchor::Contraction(Contraction { scheme: Scheme::U8S8Quads | Scheme::S8Quads, .. }))
}
