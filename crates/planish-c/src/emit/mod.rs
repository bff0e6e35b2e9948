//! Prints a plan as C.

mod calls;
mod data;
mod functions;
pub mod helium;
mod kernel;
mod library;
mod progression;
mod shapes;

use std::collections::BTreeSet;
use std::sync::Arc;

use planish_kernel::{Control, Flow, Program};
use planish_lower::Plan;

use crate::layers::Layers;
use crate::routines::Function;
use calls::CallWriter;
use data::ConstData;

/// Longer names are cut, to keep comments readable.
const MAX_COMMENT: usize = 200;

#[derive(Clone, Debug)]
pub struct SourceParts {
    /// All that comes before the entry points.
    pub definitions: String,
    /// The statements of the entry points.
    pub init: String,
    /// Only a model with open sizes has it.
    pub output_shapes: Option<String>,
    pub run: String,
}

/// `program` has the kernels of the steps that have no routine, and `sized` the instances for one size that are to be used.
/// Also gives the bytes of `const` data, each with its layer.
pub fn write(
    plan: &Plan,
    program: &Program,
    layers: &Layers,
    sized: &BTreeSet<Function>,
) -> (SourceParts, Vec<(Arc<str>, usize)>) {
    let mut writer = CallWriter::new(plan, program, layers, sized);
    let opening = program.sizing.as_ref().map(|call| writer.sizing(call)).map(|check| writer.shapes.opening(&check));
    let mut statements = control_flow(&program.flow, &mut writer);
    let output_shapes = opening.map(|opening| {
        let closing = writer.shapes.closing();
        statements = format!("{opening}\n{statements}\n{closing}");
        indented(&format!("const int8_t *ram = (const int8_t *)workspace;\n(void)ram;\n{opening}\n{closing}"))
    });
    let start = "int8_t *ram = (int8_t *)workspace;\n(void)inputs, (void)outputs, (void)ram;\n";
    let run = indented(&format!("{start}\n{}", statements.trim_start()));
    let init = indented(&first_state(&mut writer.data, &program.state));
    let (ConstData { arrays, structs, shares, .. }, functions) = (writer.data, writer.functions.text);
    let library = library::definitions_for(&[&functions, &structs, &run], plan.cpu.target().core);
    (SourceParts { definitions: [library, functions, arrays, structs].concat(), init, output_shapes, run }, shares)
}

fn control_flow(flow: &Flow, writer: &mut CallWriter) -> String {
    let statements = |control: &Control| match control {
        Control::Calls(steps) => writer.run(steps.clone()),
        Control::Loop { condition, flag, body } => {
            let [condition, body] = [condition, body].map(|part| indented(&control_flow(part, writer)));
            format!("for (;;) {{\n{condition}    if (!ram[{flag}])\n        break;\n{body}}}\n")
        }
        Control::Branch { flag, then, otherwise } => {
            let [then, otherwise] = [then, otherwise].map(|part| indented(&control_flow(part, writer)));
            format!("if (ram[{flag}]) {{\n{then}}} else {{\n{otherwise}}}\n")
        }
        Control::Require { flag, check } => format!("if (!ram[{flag}])\n    return {};\n", check.status as i32),
    };
    flow.0.iter().map(statements).collect()
}

/// The statement that puts the state at the start of the workspace.
fn first_state(data: &mut ConstData, bytes: &[u8]) -> String {
    match bytes.first() {
        None => "(void)workspace;".into(),
        Some(first) if bytes.iter().all(|byte| byte == first) => {
            format!("memset(workspace, {first}, {});", bytes.len())
        }
        Some(_) => {
            data.array("uint8_t", "first_state", bytes.iter());
            data.charge(&"state".into(), bytes.len());
            format!("memcpy(workspace, first_state, {});", bytes.len())
        }
    }
}

/// Whatever could end or nest a comment, join lines or start a trigraph becomes an underscore.
fn comment(text: &str) -> String {
    let is_harmless = |letter: char| matches!(letter, ' '..='~') && !matches!(letter, '*' | '\\' | '?');
    let letters = text.chars().take(MAX_COMMENT).map(|letter| if is_harmless(letter) { letter } else { '_' });
    format!("/* {} */", letters.collect::<String>())
}

fn indented(lines: &str) -> String {
    lines.lines().map(|line| if line.is_empty() { "\n".to_owned() } else { format!("    {line}\n") }).collect()
}
