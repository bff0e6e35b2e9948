//! Writes a model as machine code with a C header.

pub(crate) mod c_source;
pub(crate) mod cargo;
mod compact;
pub(crate) mod pipeline;
#[cfg(test)]
mod same_results;
mod tuning;
pub(crate) mod web;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use planish_codegen::Image;

use crate::run::Machine;
use crate::run::native::Native;
use crate::staging::{Staging, StreamError, format_of};
use crate::{CodeOptions, ErrorKind, Model, Result, Runner, Samples, Saved, Target};

/// How [`Model::compile`] works.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CompileOptions {
    /// The prefix of the C functions and the stem of the header or the ES module. The default comes from the output: `kws` for
    /// `libkws.so`.
    pub name: Option<String>,
    /// What code to generate.
    pub code: CodeOptions,
    /// The most bytes of workspace that a `.c` file may need.
    pub max_ram: Option<u64>,
    /// The most bytes of constants that a `.c` file may hold.
    pub max_flash: Option<u64>,
    /// Puts the weights in a file of their own, whose name is the output's with `.weights` added. Weights past 2 GiB
    /// always go there. Only for Linux.
    pub separate_weights: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Format {
    Shared,
    Object,
    Archive,
    Listing,
}

/// What an output's extension asks for.
#[derive(Clone, Copy, PartialEq)]
enum Output {
    Code(Format),
    CSource,
    WebAssembly,
}

const OUTPUTS: [(&str, Output); 6] = [
    ("so", Output::Code(Format::Shared)),
    ("o", Output::Code(Format::Object)),
    ("a", Output::Code(Format::Archive)),
    ("s", Output::Code(Format::Listing)),
    ("c", Output::CSource),
    ("wasm", Output::WebAssembly),
];

impl CompileOptions {
    fn check_suits(&self, output: Output) -> Result<(), &'static str> {
        let is_for_c = self.code.target == Target::C || self.max_ram.or(self.max_flash).is_some();
        if self.separate_weights && !matches!(output, Output::Code(_)) {
            Err("--separate-weights is for a .so, .o or .a file")
        } else if is_for_c && output != Output::CSource {
            Err("with --target c, --max-ram or --max-flash, the output's name must end in .c")
        } else if self.code.target == Target::Wasm32 && output != Output::WebAssembly {
            Err("with --target wasm32, the output's name must end in .wasm")
        } else {
            Ok(())
        }
    }
}

impl Model {
    /// Writes a `.so`, `.o`, `.a`, `.s` or `.c` file, by the extension of `path`, and the header beside it. A `.wasm`
    /// file gets a second variant, a file of weights, an ES module and its types.
    ///
    /// A model with open sizes needs a range for each, and its library then takes any sizes within them.
    ///
    /// A `.so` that this machine can run is loaded before it replaces anything, and run unless the model has a loop.
    pub fn compile(&self, path: impl AsRef<Path>, options: &CompileOptions) -> Result<Saved> {
        let path = path.as_ref();
        let output = format_of(path, &OUTPUTS)?;
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let name = c_name(options.name.as_deref(), stem.strip_prefix("lib").unwrap_or(&stem))?;
        options.check_suits(output).map_err(|reason| ErrorKind::Usage.in_file(path, reason))?;
        let format = match output {
            Output::Code(format) => format,
            Output::CSource => return self.compile_to_c(path, &name, options),
            Output::WebAssembly => return self.compile_to_web(path, &name, &options.code),
        };
        let (staging, file) = Staging::beside(path, &self.sources)?;
        let image = self.image(&options.code, format, options.separate_weights)?;
        if format != Format::Shared || !options.code.runs_here() {
            self.stage_code(&staging, file, format, &name, image)?;
            return staging.commit();
        }
        let runner = |native| Runner::new(self, Machine::Native(native));
        // Machine code cannot be stopped, and a loop may never end on noise. Noise for open inputs takes several sizes
        // in turn, the least among them.
        let count = if self.has_open_input() { 3 } else { 1 };
        let noise = (!self.has_loop()).then(|| Samples::random(self, count)).transpose()?;
        let noise = noise.as_ref().map(|noise| noise.bind(self)).transpose()?;
        let meant =
            noise.as_ref().map(|noise| self.results_to_check(runner(Native::map(&image)?), noise)).transpose()?;
        // The weights leave memory before the written ones are loaded.
        let interface = image.without_data();
        let staged = self.stage_code(&staging, file, format, &name, image)?;
        let written = runner(Native::load(&staged, &name, &interface)?);
        if let Some((meant, noise)) = meant.zip(noise) {
            self.check_same(meant, written, &noise, crate::compare::fidelity::is_same)?;
        }
        staging.commit()
    }

    /// The weights are separate if that is asked for, or if the code could not reach them otherwise.
    pub(crate) fn image(&self, code: &CodeOptions, format: Format, separate_weights: bool) -> Result<Image> {
        let options = planish_codegen::Options {
            os: code.target.os(),
            comments: format == Format::Listing,
            parallel: code.threads > 1,
            ..Default::default()
        };
        let image = self.assemble(self.programs(code)?, &options)?;
        Ok(if separate_weights || !image.is_within_reach() { image.with_separate_weights() } else { image })
    }

    /// Writes `image` under `file`, with its header and any thread pool. Returns where the first one is.
    pub(crate) fn stage_code(
        &self,
        staging: &Staging,
        file: &Path,
        format: Format,
        name: &str,
        image: Image,
    ) -> Result<PathBuf> {
        staging.write(
            format!("{name}.h"),
            image.header(name, self.graph().only_appends_to_state()).map_err(|error| self.bug(error))?,
        )?;
        if image.entries().run_parallel.is_some() {
            planish_codegen::POOL_SOURCES.iter().try_for_each(|(file, text)| staging.write(file, text).map(drop))?;
        }
        self.stage_image(staging, file, format, name, image)
    }

    /// Writes `image` under `file`, and its weights beside that if they are separate.
    pub(crate) fn stage_image(
        &self,
        staging: &Staging,
        file: &Path,
        format: Format,
        name: &str,
        image: Image,
    ) -> Result<PathBuf> {
        let blame = |error| match error {
            planish_codegen::Error::Io(error) => StreamError::Io(error),
            other => StreamError::Contents(self.blame_code(other)),
        };
        let file_name = file.as_os_str();
        if image.separate_weights().is_some() && format != Format::Listing {
            let weights_file = planish_codegen::weights_file_name(file_name);
            staging.stream(weights_file, |out| image.write_weights(name, file_name, out).map_err(blame))?;
        }
        staging.stream(file, |out| match format {
            Format::Shared => image.write_shared_library(name, file_name, out).map_err(blame),
            Format::Object => image.write_object(name, out).map_err(blame),
            Format::Listing => Ok(out.write_all(image.listing(name).map_err(blame)?.as_bytes())?),
            Format::Archive => {
                // The object goes through a file, so that the weights are in memory only once.
                let object = staging.temporary_file()?;
                image.write_object(name, io::BufWriter::new(object.as_file())).map_err(blame)?;
                let interface = image.without_data();
                drop(image);
                let mapped = planish_runtime::map_file(object.path())?;
                interface.write_archive(name, mapped.as_ref(), out).map_err(blame)
            }
        })
    }

    /// The size of the shared library of `image`, with that of its weights if they are separate.
    pub(crate) fn library_bytes(&self, image: &Image, name: &str, file: &Path) -> Result<u64> {
        let mut counter = ByteCounter(0);
        image.write_shared_library(name, file.as_os_str(), &mut counter).map_err(|error| self.blame_code(error))?;
        Ok(counter.0 + image.separate_weights().map_or(0, |weights| weights.len() as u64))
    }
}

struct ByteCounter(u64);

impl Write for ByteCounter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The name that was `given`, or else `stem` made into a C identifier.
pub(crate) fn c_name(given: Option<&str>, stem: &str) -> Result<String> {
    if let Some(name) = given {
        return planish_codegen::check_name(name)
            .map(|()| name.to_owned())
            .map_err(|why| ErrorKind::Usage.because(why));
    }
    let name = stem.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
    Ok(if planish_codegen::check_name(&name).is_ok() { name } else { format!("model_{name}") })
}
