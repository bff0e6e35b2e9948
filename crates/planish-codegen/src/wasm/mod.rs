//! The WebAssembly back end.
//!
//! WebAssembly has structured loops and any number of locals, as kernels do, and the browser allocates the registers. So a
//! kernel is translated statement by statement (`select`), and then made small (`emit`).
//!
//! An engine refuses a whole module for one instruction that it lacks. Each instruction set therefore gets a module of its
//! own, and the script picks one. They share one file of `weights`, from which each makes its own constants.

mod arithmetic;
mod emit;
mod halves;
mod layout;
mod link;
mod memory;
mod module;
mod probe;
mod script;
mod select;
mod tree;
mod weights;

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
    /// Without the constants that follow it.
    workspace_bytes: usize,
    is_open: bool,
    checked_layers: Vec<String>,
}

impl WebModel {
    /// Takes the variants of one model, each with the instruction sets to write a module of it for. Those go from the least
    /// to the best, and any dot product that one lacks is made of other instructions.
    pub fn compile(mut variants: Vec<(Program, Vec<Cpu>)>) -> Result<WebModel, Error> {
        let largest_workspace =
            |variants: &[(Program, _)]| variants.iter().map(|(program, _)| program.workspace_bytes).max();
        let workspace_bytes = largest_workspace(&variants).expect("there is a variant").next_multiple_of(LINE);
        let mut data = ReadOnlyData::default();
        for (program, _) in &mut variants {
            planish_kernel::verify(program)?;
            link::take_constants(program, &mut data, workspace_bytes)?;
        }
        let first = variants[0].0.clone();
        data.close_weights();
        let first_state = data.add(&first.state);
        let constant_bytes = data.close_weights();
        let narrowed = Narrowed::new(&data.finish());

        let download_bytes = narrowed.bytes.len() + MARK.len() + 4;
        let download =
            Region { space: Space::Constants, offset: narrowed.lead.next_multiple_of(LINE), bytes: download_bytes };
        let layout = Layout::new(&first, download.offset + download.bytes, largest_workspace(&variants).unwrap_or(0));
        if layout.end > MAX_MEMORY_BYTES {
            return Err(Error::TooLargeForWeb(layout.end >> 20));
        }
        let mut modules = Vec::new();
        for (mut program, cpus) in variants {
            let args = vec![Region { space: Space::Constants, offset: 0, bytes: constant_bytes }, download];
            program.setup.insert(0, Call::setup(program.kernels.len(), args));
            program.kernels.push(narrowed.kernel(program.cpu));
            for cpu in cpus {
                modules.push((cpu, module::write(&program, cpu, &layout, layout.constants + first_state)?));
            }
        }

        let (mut weights, mut hasher) = (narrowed.bytes, crc32fast::Hasher::new());
        modules
            .iter()
            .map(|(_, module)| module.as_slice())
            .chain([&weights[..]])
            .for_each(|bytes| hasher.update(bytes));
        let checksum = hasher.finalize();
        weights.extend(MARK.bytes().chain(checksum.to_le_bytes()));
        let mark = CustomSection { name: MARK.into(), data: checksum.to_le_bytes().to_vec().into() };
        modules.iter_mut().for_each(|(_, module)| _ = module.section(&mark));

        Ok(WebModel {
            modules: modules.into_iter().map(|(cpu, module)| (cpu, module.finish())).collect(),
            weights,
            weights_at: layout.address(&download),
            checksum,
            is_open: first.sizing.is_some(),
            checked_layers: module::checked_layers(&first.flow),
            inputs: first.inputs,
            outputs: first.outputs,
            layout,
            workspace_bytes,
        })
    }

    /// The addresses of the inputs, the outputs and the workspace.
    pub fn working_memory(&self) -> std::ops::Range<usize> {
        self.layout.status..self.layout.workspace + self.workspace_bytes
    }

    pub fn workspace_bytes(&self) -> usize {
        self.workspace_bytes
    }

    /// The instruction set of each module, in the order of their files.
    pub fn cpus(&self) -> Vec<Cpu> {
        self.modules.iter().map(|&(cpu, _)| cpu).collect()
    }

    /// The names and contents of the modules, the weights, the script and its types. The first module is called `module_file`, and the other binary files are named
    /// after it. The script is `name.js`. `can_rewind` is as in [`Header`](crate::Header).
    pub fn files(self, module_file: &str, name: &str, can_rewind: bool) -> Result<Vec<(String, Vec<u8>)>, Error> {
        crate::check_name(name)?;
        let stem = module_file.rsplit_once('.').map_or(module_file, |(stem, _)| stem);
        let others =
            self.modules[1..].iter().map(|(cpu, _)| format!("{stem}.{}.wasm", cpu.name().replace("wasm-", "")));
        let module_files: Vec<String> = [module_file.to_owned()].into_iter().chain(others).collect();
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
