//! A model as a shared library, and its weights as another where they are separate.
//!
//! The model's library then names the file of weights as one that it needs, and looks for it in its own folder. So the
//! system's loader maps the weights, and the C interface stays as it is. The loader also refuses a file that is missing,
//! cut short or of another model, and names it.

use std::ffi::{OsStr, OsString};
use std::io::Write;

use super::elf::{Import, Library, Symbol};
use crate::separate::SeparateWeights;
use crate::{Error, Image, Os};

/// The name of the file of weights that goes with a library, an object or an archive.
pub fn weights_file_name(code_file: &OsStr) -> OsString {
    let mut name = code_file.to_owned();
    name.push(".weights");
    name
}

impl Image {
    /// A program that links the library looks for it under `file_name`, its SONAME, and not by the linker's path to it.
    /// With its weights inside, it needs no other library and no relocation at load time.
    pub fn write_shared_library(&self, name: &str, file_name: &OsStr, out: impl Write) -> Result<(), Error> {
        if !matches!(self.os, Os::Linux | Os::Android) {
            return Err(Error::Unsupported(
                "a .so is only for Linux and Android; write a .o or a .a for this target".into(),
            ));
        }
        self.check_writable()?;
        let import = self.separate.as_ref().map(|weights| Import {
            file_name: weights_file_name(file_name),
            symbol: weights.symbol(name),
            pointers: &weights.pointers,
        });
        let functions = self.symbols(name)?.into_iter().map(|function| Symbol {
            name: function.name,
            range: function.code,
            is_function: true,
            is_exported: function.is_exported,
        });
        let library = Library {
            code: &|data_at| self.code_with_data_at(data_at),
            code_bytes: self.code.len(),
            import,
            ..self.library_of(file_name, &self.data, functions.collect())
        };
        library.write(out)
    }

    /// Writes the file of weights for the library, object or archive called `code_file`.
    ///
    /// # Panics
    /// If the weights are not [separate](Image::with_separate_weights).
    pub fn write_weights(&self, name: &str, code_file: &OsStr, out: impl Write) -> Result<(), Error> {
        self.check_writable()?;
        let weights @ SeparateWeights { bytes, .. } = self.separate.as_ref().expect("the weights are separate");
        let symbol =
            Symbol { name: weights.symbol(name), range: 0..bytes.len(), is_function: false, is_exported: true };
        let file_name = weights_file_name(code_file);
        Library { headers_last: true, ..self.library_of(&file_name, bytes, vec![symbol]) }.write(out)
    }

    /// A library for this image's architecture, with no code.
    fn library_of<'a>(&self, file_name: &'a OsStr, data: &'a [u8], symbols: Vec<Symbol>) -> Library<'a> {
        Library {
            arch: self.arch(),
            file_name,
            note: self.protection_note(),
            code: &|_| Vec::new(),
            code_bytes: 0,
            data,
            symbols,
            import: None,
            headers_last: false,
        }
    }
}
