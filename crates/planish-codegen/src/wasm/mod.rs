//! The WebAssembly back end.
//!
//! WebAssembly has structured loops and any number of locals, as kernels do, and the browser allocates the registers. So a
//! kernel is translated statement by statement (`select`), and then made small (`emit`).
//!
//! An engine refuses a whole module for one instruction that it lacks. Each instruction set therefore gets a module of its
//! own, and the script picks one. All are made from one program, so that they share one file of `weights`.

mod arithmetic;
mod emit;
mod halves;
mod layout;
mod memory;
mod module;
mod script;
mod select;
mod tree;
mod weights;

use std::collections::HashSet;

use planish_kernel::{Call, Cpu, Port, Program, Region, Space};
use wasm_encoder::CustomSection;

use crate::Error;
use crate::assembly::LINE;
use crate::constants::ReadOnlyData;
use layout::Layout;
use weights::Narrowed;

/// Not every engine gives a module more.
const MAX_MEMORY_BYTES: usize = 1 << 31;

/// Each module and file of weights ends in this word, and then in the four bytes of its build's checksum.
const MARK: &str = "planish";

/// Whether these are the contents of a module or a file of weights that planish wrote.
pub fn is_web_file(bytes: &[u8]) -> bool {
    bytes.split_last_chunk::<4>().is_some_and(|(marked, _)| marked.ends_with(MARK.as_bytes()))
}

/// A model as WebAssembly, before its files have names.
pub struct WebModel {
    /// From the least instruction set to the best.
    modules: Vec<(Cpu, Vec<u8>)>,
    weights: Vec<u8>,
    /// The address that the file of weights is copied to.
    weights_at: usize,
    /// Tells the files of this build from those of any other, which a browser may still have in its cache.
    checksum: u32,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    layout: Layout,
    is_open: bool,
    checked_layers: Vec<String>,
}

impl WebModel {
    /// Writes a module for each of `cpus`, from the least to the best. `program` must suit the least.
    pub fn compile(mut program: Program, cpus: &[Cpu]) -> Result<WebModel, Error> {
        planish_kernel::verify(&program)?;
        let mut data = ReadOnlyData::default();
        data.take_constants(&mut program)?;
        // Equal weights have just been merged, and must be set up only once.
        let mut seen = HashSet::new();
        program
            .setup
            .retain(|call| seen.insert((call.kernel, call.args.iter().map(|arg| arg.offset).collect::<Vec<_>>())));
        data.close_weights();
        let first_state = data.add(&program.state);
        let constant_bytes = data.close_weights();
        let narrowed = Narrowed::new(&data.finish());

        let download_bytes = narrowed.bytes.len() + MARK.len() + 4;
        let download =
            Region { space: Space::Constants, offset: narrowed.lead.next_multiple_of(LINE), bytes: download_bytes };
        let args = vec![download, Region { space: Space::Constants, offset: 0, bytes: constant_bytes }];
        program.setup.insert(0, Call::setup(program.kernels.len(), args));
        program.kernels.push(narrowed.kernel(program.cpu));

        let layout = Layout::new(&program, download.offset + download.bytes);
        if layout.end > MAX_MEMORY_BYTES {
            return Err(Error::TooLargeForWeb(layout.end >> 20));
        }
        let write = |&cpu: &Cpu| module::write(&program, cpu, &layout, layout.constants + first_state);
        let mut modules = cpus.iter().map(write).collect::<Result<Vec<_>, _>>()?;

        let (mut weights, mut hasher) = (narrowed.bytes, crc32fast::Hasher::new());
        modules.iter().map(|module| module.as_slice()).chain([&weights[..]]).for_each(|bytes| hasher.update(bytes));
        let checksum = hasher.finalize();
        weights.extend(MARK.bytes().chain(checksum.to_le_bytes()));
        let mark = CustomSection { name: MARK.into(), data: checksum.to_le_bytes().to_vec().into() };
        modules.iter_mut().for_each(|module| _ = module.section(&mark));

        Ok(WebModel {
            modules: cpus.iter().copied().zip(modules.into_iter().map(wasm_encoder::Module::finish)).collect(),
            weights,
            weights_at: layout.address(&download),
            checksum,
            is_open: program.sizing.is_some(),
            checked_layers: module::checked_layers(&program.flow),
            inputs: program.inputs,
            outputs: program.outputs,
            layout,
        })
    }

    /// The workspace, the inputs and the outputs: all of the memory from this address on.
    pub fn working_memory(&self) -> std::ops::Range<usize> {
        self.layout.status..self.layout.end
    }

    /// The names and contents of the files. The first module is called `module_file`, and the other binary files are named
    /// after it. The script is `name.js`. `can_rewind` is as in [`Header`](crate::Header).
    pub fn files(self, module_file: &str, name: &str, can_rewind: bool) -> Result<Vec<(String, Vec<u8>)>, Error> {
        crate::check_name(name)?;
        let stem = module_file.rsplit_once('.').map_or(module_file, |(stem, _)| stem);
        let module_files = [module_file.to_owned(), format!("{stem}.relaxed.wasm")];
        let weights_file = format!("{stem}.weights.bin");
        let script =
            script::Script { model: &self, name, module_files: &module_files, weights_file: &weights_file, can_rewind };
        let texts = [(format!("{name}.js"), script.code()), (format!("{name}.d.ts"), script.types())];

        let mut files: Vec<_> =
            module_files.into_iter().zip(self.modules.into_iter().map(|(_, bytes)| bytes)).collect();
        files.push((weights_file, self.weights));
        files.extend(texts.map(|(file, text)| (file, text.into_bytes())));
        Ok(files)
    }
}
