//! Compiles a model into a Rust program, from its build script.

mod interface;

use std::env;
use std::path::Path;

use crate::compile::{Format, c_name};
use crate::staging::Staging;
use crate::{CodeOptions, Cpu, ErrorKind, Model, Result, Rounding, Target};

/// How [`Model::compile_for_cargo`] works.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CargoOptions {
    /// With `None`, the program runs on every CPU that planish supports for Cargo's target. On Linux it then holds code
    /// for each, and picks the best as it starts.
    pub cpu: Option<Cpu>,
    /// `None` leaves it to the target.
    pub rounding: Option<Rounding>,
}

impl Model {
    /// In a build script: compiles the model for Cargo's target, links it, and writes `NAME.rs` into `OUT_DIR`.
    ///
    /// That file is a safe interface with arrays of the right types and lengths. The program needs no crate for it.
    /// For a model with ranges of sizes it has `output_shapes` and `run_shaped`, which take slices and their shapes.
    ///
    /// ```no_run
    /// // In `main` of build.rs:
    /// planish::Model::load("digits.tflite")?.compile_for_cargo("digits", &Default::default())?;
    /// # Ok::<(), planish::Error>(())
    /// ```
    ///
    /// ```text
    /// mod digits {
    ///     include!(concat!(env!("OUT_DIR"), "/digits.rs"));
    /// }
    ///
    /// let mut scores = [0.0; 10];
    /// digits::Model::new()?.run(&pixels, &mut scores)?;
    /// ```
    pub fn compile_for_cargo(&self, name: &str, options: &CargoOptions) -> Result<()> {
        let variable = |key| {
            env::var(key)
                .map_err(|error| ErrorKind::Usage.because(format_args!("{key}: {error}; call this in build.rs")))
        };
        let (name, folder) = (c_name(Some(name), name)?, variable("OUT_DIR")?);
        let simulator = if variable("CARGO_CFG_TARGET_ABI").is_ok_and(|abi| abi == "sim") { "-simulator" } else { "" };
        let triple = format!("{}-{}{simulator}", variable("CARGO_CFG_TARGET_ARCH")?, variable("CARGO_CFG_TARGET_OS")?);
        let target = triple.parse().map_err(|error| ErrorKind::Usage.because(format_args!("{triple}: {error}")))?;
        let every_cpu = match target {
            Target::X86_64Linux => "avx2,avx2-vnni,avx512-vnni",
            Target::Aarch64Linux => "neon,neon-dot,neon-i8mm",
            Target::Aarch64Macos | Target::Aarch64IosSimulator => "neon-dot",
            Target::Aarch64Android | Target::Aarch64Ios => "neon",
            _ => "avx2",
        };
        let cpu = options.cpu.clone().map_or_else(|| every_cpu.parse(), Ok)?;
        let code = CodeOptions { target, cpu, rounding: options.rounding.clone(), ..Default::default() };
        let image = self.image(&code, Format::Archive, false)?;
        if image.separate_weights().is_some() {
            return Err(self.blame_code(planish_codegen::Error::TooLarge));
        }

        let staging = Staging::in_build_folder(Path::new(&folder), &self.sources)?;
        // The prefix keeps a model named `m` or `z` from hiding a library of the system.
        let library = format!("planish_{name}");
        let is_msvc = variable("CARGO_CFG_TARGET_ENV").is_ok_and(|env| env == "msvc");
        let file = if is_msvc { format!("{library}.lib") } else { format!("lib{library}.a") };
        staging.write(format!("{name}.rs"), interface::write(&library, &image))?;
        self.stage_image(&staging, file.as_ref(), Format::Archive, &library, image)?;
        staging.commit()?;
        println!("cargo::rustc-link-search=native={folder}\ncargo::rustc-link-lib=static={library}");
        // Cargo would run the script on every build if it were to watch a file that is not there.
        for source in self.sources.iter().filter(|source| source.exists()) {
            println!("cargo::rerun-if-changed={}", source.display());
        }
        Ok(())
    }
}
