//! Joins the kernels and the functions that call them into a module.
//!
//! A module imports nothing. It exports its `memory`, and three functions without parameters that return a status:
//! `unpack` makes the constants from the download, `reset` starts the state afresh, and `run` makes one run.

use planish_kernel::{Call, Control, Cpu, Flow, Program};
use wasm_encoder::{
    BlockType, CodeSection, ConstExpr, DataSection, ExportKind, ExportSection, Function, FunctionSection,
    InstructionSink, MemorySection, MemoryType, Module, NameMap, NameSection, TypeSection, ValType,
};

use super::emit::emit;
use super::layout::Layout;
use super::memory::{OFFSET_REACH, at_offset};
use super::select::{Literals, select};
use crate::Error;

const PAGE_BYTES: usize = 1 << 16;
/// The limits that all engines agree on.
const MAX_FUNCTION_BYTES: usize = 7_654_321;
const MAX_PARAMS: usize = 1000;

/// What `run` returns has the status in so many low bits. Above them is the number of a check that failed, from 1 on.
pub const STATUS_BITS: usize = 8;

/// `first_state` is the address of what `reset` copies.
pub fn write(program: &Program, cpu: Cpu, layout: &Layout, first_state: usize) -> Result<Module, Error> {
    let mut literals = Literals::default();
    let mut bodies: Vec<Function> =
        program.kernels.iter().map(|kernel| emit(select(kernel, cpu, &mut literals))).collect();
    let unpack = Caller::write(program, layout, |caller| program.setup.iter().for_each(|call| caller.call(call)));
    let reset = Caller::write(program, layout, |Caller { code, .. }| {
        code.i32_const(layout.workspace as i32).i32_const(first_state as i32).i32_const(program.state.len() as i32);
        code.memory_copy(0, 0);
    });
    let run = Caller::write(program, layout, |caller| {
        program.sizing.iter().for_each(|call| caller.check_sizes(call));
        caller.follow(&program.flow);
    });
    bodies.extend([unpack, reset, run]);

    let most_params = program.kernels.iter().map(|kernel| kernel.params).max().unwrap_or(0);
    let is_too_long = bodies.iter().any(|body| body.byte_len() > MAX_FUNCTION_BYTES);
    if is_too_long || most_params > MAX_PARAMS || literals.bytes.len() > OFFSET_REACH {
        return Err(Error::Unsupported("the model's code is more than a WebAssembly engine takes; split it".into()));
    }

    // A kernel's type has the number of its parameters as its index.
    let (mut types, mut functions, mut names) = (TypeSection::new(), FunctionSection::new(), NameMap::new());
    (0..=most_params).for_each(|params| types.ty().function(vec![ValType::I32; params], []));
    for kernel in &program.kernels {
        names.append(functions.len(), &kernel.name);
        functions.function(kernel.params as u32);
    }
    let mut exports = ExportSection::new();
    for name in ["unpack", "reset", "run"] {
        exports.export(name, ExportKind::Func, functions.len());
        functions.function(types.len());
    }
    types.ty().function([], [ValType::I32]);
    exports.export("memory", ExportKind::Memory, 0);

    let (mut memory, pages) = (MemorySection::new(), layout.end.div_ceil(PAGE_BYTES) as u64);
    memory.memory(MemoryType {
        minimum: pages,
        maximum: Some(pages),
        memory64: false,
        shared: false,
        page_size_log2: None,
    });
    let mut code = CodeSection::new();
    bodies.iter().for_each(|body| _ = code.function(body));
    let mut data = DataSection::new();
    data.active(0, &ConstExpr::i32_const(0), literals.bytes);
    // A browser's profiler shows these.
    let mut name_section = NameSection::new();
    name_section.functions(&names);

    let mut module = Module::new();
    module.section(&types).section(&functions).section(&memory).section(&exports);
    module.section(&code).section(&data).section(&name_section);
    Ok(module)
}

/// Writes a function that calls kernels.
struct Caller<'a> {
    program: &'a Program,
    layout: &'a Layout,
    code: InstructionSink<'a>,
    /// How many checks have been written.
    checks: usize,
}

impl Caller<'_> {
    fn write(program: &Program, layout: &Layout, body: impl FnOnce(&mut Caller)) -> Function {
        let mut function = Function::new([]);
        body(&mut Caller { program, layout, code: function.instructions(), checks: 0 });
        function.instructions().i32_const(0).end();
        function
    }

    fn call(&mut self, call: &Call) {
        for arg in &call.args[..self.program.kernels[call.kernel].params] {
            self.code.i32_const(self.layout.address(arg) as i32);
        }
        self.code.call(call.kernel as u32);
    }

    fn push_byte(&mut self, address: usize) {
        self.code.i32_const(address as i32).i32_load8_u(at_offset(0));
    }

    fn check_sizes(&mut self, sizing: &Call) {
        self.call(sizing);
        self.push_byte(self.layout.status);
        self.code.if_(BlockType::Empty);
        self.push_byte(self.layout.status);
        self.code.return_().end();
    }

    /// Opens a block that runs if the flag is set.
    fn if_set(&mut self, flag: usize) {
        self.push_byte(self.layout.workspace + flag);
        self.code.if_(BlockType::Empty);
    }

    fn follow(&mut self, flow: &Flow) {
        for control in &flow.0 {
            match control {
                Control::Calls(calls) => self.program.calls[calls.clone()].iter().for_each(|call| self.call(call)),
                Control::Loop { condition, flag, body } => {
                    self.code.loop_(BlockType::Empty);
                    self.follow(condition);
                    self.if_set(*flag);
                    self.follow(body);
                    self.code.br(1).end().end();
                }
                Control::Branch { flag, then, otherwise } => {
                    self.if_set(*flag);
                    self.follow(then);
                    self.code.else_();
                    self.follow(otherwise);
                    self.code.end();
                }
                Control::Require { flag, check } => {
                    self.checks += 1;
                    self.if_set(*flag);
                    self.code
                        .else_()
                        .i32_const((self.checks << STATUS_BITS) as i32 | check.status as i32)
                        .return_()
                        .end();
                }
            }
        }
    }
}

/// The layer of each check, in the order of the code.
pub fn checked_layers(flow: &Flow) -> Vec<String> {
    let layers_of = |control: &Control| match control {
        Control::Calls(_) => Vec::new(),
        Control::Loop { condition: first, body: second, .. }
        | Control::Branch { then: first, otherwise: second, .. } => {
            [checked_layers(first), checked_layers(second)].concat()
        }
        Control::Require { check, .. } => vec![check.layer.clone()],
    };
    flow.0.iter().flat_map(layers_of).collect()
}
