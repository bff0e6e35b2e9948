//! Prints the calls of a plan's steps, and defines the structs, kernels and constants that they need.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use planish_kernel::{Call, Program, Region, Space};
use planish_lower::{Home, INPUT, OUTPUT, Plan, Spec, Step, View};

use super::data::{ConstData, DataOwner};
use super::functions::Functions;
use super::progression::Progression;
use super::shapes::ShapeLayout;
use super::{comment, indented};
use crate::layers::{Layers, share_a_stage};
use crate::routines::{Function, Kind, Routine, dims};

pub struct CallWriter<'a> {
    plan: &'a Plan,
    program: &'a Program,
    layers: &'a Layers<'a>,
    /// The instances for one size that are worth their code.
    sized: &'a BTreeSet<Function>,
    pub shapes: ShapeLayout,
    pub data: ConstData,
    pub functions: Functions,
    /// Where each piece of the program's constants starts, by its end.
    piece_starts: HashMap<usize, usize>,
    /// The array of each piece that has one by now, by its end.
    piece_symbols: HashMap<usize, String>,
}

/// One call but for its offsets. In `text`, each `@` stands for one of them.
struct Statement {
    text: String,
    offsets: Vec<usize>,
}

impl<'a> CallWriter<'a> {
    pub fn new(plan: &'a Plan, program: &'a Program, layers: &'a Layers, sized: &'a BTreeSet<Function>) -> Self {
        let mut piece_starts = HashMap::new();
        for arg in program.calls.iter().flat_map(|call| &call.args).filter(|arg| arg.space == Space::Constants) {
            let start = piece_starts.entry(arg.offset + arg.bytes).or_insert(arg.offset);
            *start = arg.offset.min(*start);
        }
        let (shapes, functions) = (ShapeLayout::of(program), Functions::new(plan.cpu));
        let (data, piece_symbols) = Default::default();
        CallWriter { plan, program, layers, sized, shapes, data, functions, piece_starts, piece_symbols }
    }

    /// The statements of a straight run of steps.
    pub fn run(&mut self, steps: Range<usize>) -> String {
        let (mut text, mut start, mut named) = (String::new(), steps.start, None);
        for stage in self.plan.steps[steps].chunk_by(share_a_stage) {
            if stage[0].band.is_some() {
                text += &format!("\n{}\n", self.stage(start..start + stage.len()));
                named = None;
            } else {
                if named.replace(&stage[0].name) != Some(&stage[0].name) {
                    text += &format!("{}\n", comment(&stage[0].name));
                }
                text += &self.layer(self.layers.of_step[start]);
            }
            start += stage.len();
        }
        text
    }

    fn stage(&mut self, steps: Range<usize>) -> String {
        let ids = &self.layers.of_step[steps];
        let (first, last) = (*ids.iter().min().unwrap_or(&0), *ids.iter().max().unwrap_or(&0));
        self.data.array("uint8_t", &format!("turns_{first}"), ids.iter().map(|id| id - first));
        let mut cases = String::new();
        for id in first..=last {
            let name = &self.layers.all[id].whole.name;
            self.data.charge(name, self.layers.all[id].steps.len());
            let statements = format!("{}\n{}break;\n", comment(name), self.layer(id));
            cases += &format!("case {}:\n{}", id - first, indented(&statements));
        }
        let (turns, count) = (ids.len(), last - first + 1);
        let body = format!(
            "int32_t which = turns_{first}[turn], band = bands[which]++;\n(void)band;\nswitch (which) {{\n{cases}}}\n"
        );
        format!(
            "/* These layers take turns a few rows at a time, so that only a few rows between them are in memory. */\n\
             for (int32_t turn = 0, bands[{count}] = {{0}}; turn < {turns}; turn++) {{\n{}}}\n",
            indented(&body)
        )
    }

    /// The statement that computes the band whose number is `band`. Bands at the edges may need one of their own.
    fn layer(&mut self, id: usize) -> String {
        let layer = &self.layers.all[id];
        if let Some(routine) = &layer.routine {
            let owner = DataOwner { symbol: &format!("layer_{id}"), layer: &layer.whole.name };
            self.data.parameters(routine, &owner, &mut self.functions, self.sized);
        }
        // The first band of each run of equal calls, their text, and how their offsets go on.
        let mut runs: Vec<(usize, String, Vec<Progression>)> = Vec::new();
        for (band, &index) in layer.steps.iter().enumerate() {
            let Statement { text, offsets } = match &layer.routine {
                Some(routine) => self.routine_call(id, routine, &self.plan.steps[index]),
                None => self.kernel_call(id, &self.program.calls[index], Some(&self.plan.steps[index].spec)),
            };
            if let Some((_, _, so_far)) = runs.last_mut().filter(|run| run.1 == text)
                && let Some(longer) = so_far.iter().zip(&offsets).map(|(all, &offset)| all.then(offset)).collect()
            {
                *so_far = longer;
            } else {
                runs.push((band, text, offsets.into_iter().map(Progression::starting_at).collect()));
            }
        }
        let mut text = String::new();
        for (index, (first_band, call, progressions)) in runs.iter().enumerate() {
            text += if index > 0 { "else " } else { "" };
            text.extend(runs.get(index + 1).map(|next| format!("if (band < {}) ", next.0)));
            text += &filled(call, progressions.iter().map(|offsets| offsets.addends(*first_band)));
        }
        text
    }

    /// The call that checks the sizes of a run.
    pub fn sizing(&mut self, call: &Call) -> String {
        let Statement { text, offsets } = self.kernel_call(0, call, None);
        filled(&text, offsets.into_iter().map(|offset| Progression::starting_at(offset).addends(0)))
    }

    fn routine_call(&mut self, id: usize, routine: &Routine, step: &Step) -> Statement {
        let whole = self.layers.all[id].whole;
        let (dims, mut views) = (dims(&step.spec), [step.args[INPUT], step.args[OUTPUT]]);
        let (number, images) = match routine.kind {
            Kind::Softmax { length } => ((dims.iter().product::<usize>() / length).to_string(), 1),
            Kind::Filters(_) => {
                // It finds the rows of a band by itself.
                if step.args[INPUT].buffer == whole.args[INPUT].buffer {
                    views[0] = whole.args[INPUT];
                }
                (if step.band.is_some() { "band" } else { "0" }.into(), dims[0])
            }
        };
        let (mut args, mut offsets) = (vec![format!("&layer_{id}"), number], Vec::new());
        let scratch = step.spec.scratch().map(|arg| (arg, step.args[arg]));
        for (arg, view) in [INPUT, OUTPUT].into_iter().zip(views).chain(scratch) {
            let (start, offset) = self.address(id, view);
            let access = &step.spec.args[arg];
            let pitch = access.strides[0] * access.storage.elem.bytes() as isize;
            args.push(if images > 1 && pitch != 0 {
                format!("{start}@ + image * {pitch}")
            } else {
                format!("{start}@")
            });
            offsets.push(offset);
        }
        args.extend((routine.struct_name == "conv" && scratch.is_none()).then(|| "NULL".into()));
        let call = format!("{}({});", self.functions.name(&routine.function), args.join(", "));
        let text = if images > 1 { format!("for (int32_t image = 0; image < {images}; image++) {call}") } else { call };
        Statement { text, offsets }
    }

    /// A pointer to bytes, and the offset of a view from there.
    fn address(&mut self, id: usize, View { buffer, offset }: View) -> (String, usize) {
        match &self.plan.buffer(buffer).home {
            Home::Input(index) => (format!("(const int8_t *)inputs[{index}]"), offset),
            Home::Output(index) => (format!("(int8_t *)outputs[{index}]"), offset),
            Home::Arena { offset: start } => ("ram".into(), start + offset),
            Home::Constant(tensor) => {
                let symbol = self.data.words(tensor.bytes(), id, &self.layers.all[id].whole.name);
                (format!("(const int8_t *){symbol}"), offset)
            }
            _ => unreachable!("shapes and packed weights are no layer's input or result"),
        }
    }

    fn kernel_call(&mut self, id: usize, call: &Call, spec: Option<&Spec>) -> Statement {
        let kernel = &self.program.kernels[call.kernel];
        let (args, offsets): (Vec<String>, _) =
            call.args[..kernel.params].iter().map(|arg| self.region(id, arg)).unzip();
        let args: Vec<String> = args.iter().map(|start| format!("(uintptr_t){start}@")).collect();
        Statement {
            text: format!("{}({});", self.functions.kernel(call.kernel, kernel, spec), args.join(", ")),
            offsets,
        }
    }

    /// A pointer of any type, and the bytes from there to the region.
    fn region(&mut self, id: usize, &Region { space, offset, bytes }: &Region) -> (String, usize) {
        match space {
            Space::Input(index) => (format!("inputs[{index}]"), offset),
            Space::Output(index) => (format!("outputs[{index}]"), offset),
            Space::InputShape(index) => ("sizes".into(), offset + self.shapes.offset(index)),
            Space::OutputShape(index) => {
                ("sizes".into(), offset + self.shapes.offset(self.program.inputs.len() + index))
            }
            Space::Status => ("&status".into(), offset),
            Space::Workspace => ("ram".into(), offset),
            Space::Constants if bytes == 0 => ("0".into(), 0),
            Space::Constants => {
                let (end, name) = (offset + bytes, &self.layers.all[id].whole.name);
                let start = self.piece_starts[&end];
                let define = || self.data.words(&self.program.constants[start..end], id, name);
                (self.piece_symbols.entry(end).or_insert_with(define).clone(), offset - start)
            }
        }
    }
}

/// A line with these texts in the place of each `@`.
fn filled(statement: &str, addends: impl Iterator<Item = String>) -> String {
    statement.split('@').zip(addends.chain(["\n".into()])).flat_map(|(text, addend)| [text.into(), addend]).collect()
}
