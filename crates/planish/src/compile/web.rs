//! Writes a model as WebAssembly, with the ES module that loads it.

use std::path::Path;
use std::time::Instant;

use planish_codegen::WebModel;

use crate::staging::Staging;
use crate::{CodeOptions, ErrorKind, Model, Result, Saved, Target};

/// The name and the contents of each file.
pub(crate) type WebFiles = Vec<(String, Vec<u8>)>;

impl Model {
    pub(crate) fn web_model(&self, code: &CodeOptions) -> Result<WebModel> {
        let program = self.programs(code)?.swap_remove(0);
        let (_span, start) = (tracing::info_span!("machine-code").entered(), Instant::now());
        let model = WebModel::compile(program, &code.cpus()?).map_err(|error| self.blame_code(error))?;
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
