//! The way from a graph to machine code, with a dump after any stage.

use std::time::Instant;

use planish_codegen::Image;
use planish_ir::{Module, Rounding};
use planish_kernel::{Cpu, Program};
use planish_lower::Plan;
use planish_opt::Driver;

use crate::sizes::Wanted;
use crate::{CodeOptions, Error, ErrorKind, Model, Optimize, Result, Target};

/// The stages that `--dump-after` takes, in the order in which they run.
pub fn stages() -> impl Iterator<Item = &'static str> {
    let mut seen = std::collections::HashSet::new();
    let passes = planish_opt::PASSES.iter().map(|pass| pass.name).filter(move |&name| seen.insert(name));
    ["import", "quantize"].into_iter().chain(passes).chain(["plan", "kernels"])
}

impl Model {
    /// The same function with less work: constants folded, and repeated or unused nodes removed.
    pub fn optimize(&self) -> Result<Self> {
        let optimized = planish_opt::optimize(&self.module, &mut self.driver());
        Ok(self.with_module(optimized.map_err(|error| self.fault(error))?))
    }

    /// The model in plain floats and integers, as the interpreter and the planner want it.
    pub(crate) fn lower(&self, rounding: Rounding) -> Result<Module> {
        planish_opt::lower(&self.module, rounding, &mut self.driver()).map_err(|error| self.fault(error))
    }

    /// As [`Model::lower`] but to suit the target, or a request for the ranges that memory is laid out by.
    pub(super) fn lower_for_target(&self, code: &CodeOptions) -> Result<Module> {
        self.require(Wanted::Ranges)?;
        let options = planish_opt::Options {
            rounding: code.rounding(),
            keeps_halves: !matches!(code.target, Target::Wasm32 | Target::C),
            saves_memory: code.target == Target::C,
        };
        planish_opt::lower_with(&self.module, &options, &mut self.driver()).map_err(|error| self.fault(error))
    }

    /// The variant that would run on this machine.
    pub(crate) fn program(&self, code: &CodeOptions) -> Result<Program> {
        Ok(self.generate(self.plan_for_this_machine(code)?))
    }

    pub(crate) fn plan_for_this_machine(&self, code: &CodeOptions) -> Result<Plan> {
        if code.target == Target::C {
            let reason = "planish does not run C source; --rounding tflm without --target c gives the same integers";
            return Err(ErrorKind::Usage.because(reason));
        }
        let cpu = code.cpu()?;
        self.plan(&self.lower_for_target(code)?, cpu, code)
    }

    /// A variant for each CPU. For WebAssembly this gives only the least.
    pub(crate) fn programs(&self, code: &CodeOptions) -> Result<Vec<Program>> {
        let (cpus, lowered) = (code.cpus()?, self.lower_for_target(code)?);
        let count = if code.target == Target::Wasm32 { 1 } else { cpus.len() };
        cpus.into_iter().take(count).map(|cpu| Ok(self.generate(self.plan(&lowered, cpu, code)?))).collect()
    }

    pub(super) fn plan(&self, lowered: &Module, cpu: Cpu, code: &CodeOptions) -> Result<Plan> {
        let mut choices = planish_lower::Choices { threads: code.threads, ..Default::default() };
        if code.optimize == Optimize::Size {
            choices.compact_layers = self.compact_layers(lowered, cpu)?;
        }
        if let Some(file) = &code.tune {
            self.tune(lowered.main(), cpu, file, &mut choices)?;
        }
        let (_span, start) = (tracing::info_span!("plan").entered(), Instant::now());
        let plan = planish_lower::plan_with(lowered.main(), cpu, &choices).map_err(|error| self.fault(error))?;
        tracing::info!("plan: {} steps, {:.2?}", plan.steps.len(), start.elapsed());
        self.dump("plan", || plan.to_string());
        Ok(plan)
    }

    pub(crate) fn generate(&self, plan: Plan) -> Program {
        let (_span, start) = (tracing::info_span!("kernels").entered(), Instant::now());
        let program = planish_lower::generate(&plan);
        tracing::info!("kernels: {} for {}, {:.2?}", program.kernels.len(), program.cpu, start.elapsed());
        self.dump("kernels", || program.to_string());
        program
    }

    pub(crate) fn assemble(&self, programs: Vec<Program>, options: &planish_codegen::Options) -> Result<Image> {
        let (_span, start) = (tracing::info_span!("machine-code").entered(), Instant::now());
        let image = planish_codegen::compile(programs, options).map_err(|error| self.blame_code(error))?;
        tracing::info!("machine code: {} bytes, {:.2?}", image.code_bytes(), start.elapsed());
        Ok(image)
    }

    pub(crate) fn blame_code(&self, error: planish_codegen::Error) -> Error {
        match error {
            planish_codegen::Error::Unsupported(_) => ErrorKind::Usage.because(error),
            planish_codegen::Error::TooLarge
            | planish_codegen::Error::TooLargeForWeb(_)
            | planish_codegen::Error::LayerTooLarge(_) => self.fault(error),
            _ => self.bug(error),
        }
    }

    fn driver(&self) -> Driver<'_> {
        Driver::default().stop_after(self.stop_after).dump_after("all", |pass, module| self.dump_graph(pass, module))
    }

    pub(crate) fn dump_graph(&self, stage: &str, module: &Module) {
        self.dump(stage, || planish_ir::text::print_with_side_file(module).0);
    }

    fn dump(&self, stage: &str, text: impl FnOnce() -> String) {
        if self.observer.wants_dump(stage) {
            self.observer.dump(stage, &text());
        }
    }
}
