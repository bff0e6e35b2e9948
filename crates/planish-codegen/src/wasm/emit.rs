//! Encodes a tree as a function that is small, and that compresses well.
//!
//! The engine allocates the real registers, so locals matter only for the size of the download. Two steps keep that down:
//!
//! - A value that only the next step reads stays on the stack, and needs no local. This is known as *stackification*.
//!   Nothing is reordered for it, since the generators chose their order to fit the registers.
//! - Locals are reused, the one freed last first. An updated sum so lands in the local that it came from, and the
//!   unrolled steps of a loop become nearly the same bytes.

use wasm_encoder::{BlockType, Function, Instruction, ValType};

use super::tree::{Expr, Loop, Step, Tree, Variable};

pub fn emit(Tree { params, types, body }: Tree) -> Function {
    let mut reads = vec![0; types.len()];
    count_reads(&body, &mut reads);
    let body = stackify(body, &reads);
    let places = vec![Place::default(); types.len()];
    let (locals, free, code, held) = Default::default();
    let mut emitter = Emitter { params: params as u32, types, reads, places, locals, free, held, code };
    emitter.block(body);
    let mut function = Function::new_with_locals_types(emitter.locals);
    for instruction in emitter.code.iter().chain([&Instruction::End]) {
        function.instruction(instruction);
    }
    function
}

fn count_reads(block: &[Step], reads: &mut [usize]) {
    fn count(expr: &Expr, reads: &mut [usize]) {
        match expr {
            Expr::Get(variable) => reads[variable.0] += 1,
            Expr::Apply(_, operands) => operands.iter().for_each(|operand| count(operand, reads)),
        }
    }
    for step in block {
        match step {
            Step::Set(_, expr) | Step::Do(expr) => count(expr, reads),
            Step::Loop(Loop { carried, body, .. }) => {
                carried
                    .iter()
                    .flat_map(|carried| [&carried.initial, &carried.next])
                    .for_each(|expr| count(expr, reads));
                count_reads(body, reads);
            }
        }
    }
}

fn stackify(block: Vec<Step>, reads: &[usize]) -> Vec<Step> {
    let mut done = Vec::new();
    for mut step in block {
        match &mut step {
            Step::Set(_, expr) | Step::Do(expr) => absorb(expr, &mut done, reads),
            Step::Loop(repeat) => repeat.body = stackify(std::mem::take(&mut repeat.body), reads),
        }
        done.push(step);
    }
    done
}

/// Moves the last of the `earlier` steps into `expr`, as far as nothing else reads them.
fn absorb(expr: &mut Expr, earlier: &mut Vec<Step>, reads: &[usize]) {
    match expr {
        Expr::Get(wanted) => {
            let is_private = |last: &mut Step| matches!(last, Step::Set(set, _) if set == wanted && reads[set.0] == 1);
            if let Some(Step::Set(_, value)) = earlier.pop_if(is_private) {
                *expr = value;
            }
        }
        Expr::Apply(_, operands) => operands.iter_mut().rev().for_each(|operand| absorb(operand, earlier, reads)),
    }
}

#[derive(Clone, Copy, Default)]
struct Place {
    local: u32,
    /// How many loops are around the variable's definition.
    depth: usize,
}

struct Emitter {
    params: u32,
    types: Vec<ValType>,
    /// How often each variable is still to be read.
    reads: Vec<usize>,
    places: Vec<Place>,
    locals: Vec<ValType>,
    free: Vec<u32>,
    /// For each open loop, the locals from before it that its next turn reads again, and nothing after it.
    held: Vec<Vec<u32>>,
    code: Vec<Instruction<'static>>,
}

impl Emitter {
    fn block(&mut self, block: Vec<Step>) {
        for step in block {
            match step {
                Step::Set(variable, expr) => self.set(variable, expr),
                Step::Do(expr) => self.push(expr),
                Step::Loop(repeat) => self.repeat(repeat),
            }
        }
    }

    fn push(&mut self, expr: Expr) {
        match expr {
            Expr::Get(variable) => {
                let local = self.read(variable);
                let just_set = self.code.pop_if(|last| matches!(last, Instruction::LocalSet(set) if *set == local));
                self.code.push(if just_set.is_some() {
                    Instruction::LocalTee(local)
                } else {
                    Instruction::LocalGet(local)
                });
            }
            Expr::Apply(instruction, operands) => {
                operands.into_iter().for_each(|operand| self.push(operand));
                self.code.push(instruction);
            }
        }
    }

    /// Gives the variable's local, and frees that after the last read.
    fn read(&mut self, variable: Variable) -> u32 {
        let Place { local, depth } = self.places[variable.0];
        self.reads[variable.0] -= 1;
        if self.reads[variable.0] == 0 {
            self.held.get_mut(depth).unwrap_or(&mut self.free).push(local);
        }
        local
    }

    fn set(&mut self, variable: Variable, expr: Expr) {
        self.push(expr);
        let ty = self.types[variable.0];
        let local = match self.free.iter().rposition(|&local| self.locals[(local - self.params) as usize] == ty) {
            Some(position) => self.free.remove(position),
            None => {
                self.locals.push(ty);
                self.params + self.locals.len() as u32 - 1
            }
        };
        self.places[variable.0] = Place { local, depth: self.held.len() };
        // A copy to the same local does nothing.
        if self.code.pop_if(|last| matches!(last, Instruction::LocalGet(got) if *got == local)).is_none() {
            self.code.push(Instruction::LocalSet(local));
        }
    }

    fn repeat(&mut self, Loop { may_be_skipped, carried, body }: Loop) {
        let mut locals = Vec::new();
        for carried in &carried {
            self.set(carried.current, carried.initial.clone());
            let place = &mut self.places[carried.current.0];
            place.depth += 1;
            locals.push(place.local);
        }
        let counter = Instruction::LocalGet(locals[0]);
        let is_positive = [counter.clone(), Instruction::I64Const(0), Instruction::I64GtS];
        if may_be_skipped {
            self.code.extend(is_positive.iter().cloned().chain([Instruction::If(BlockType::Empty)]));
        }
        self.code.push(Instruction::Loop(BlockType::Empty));
        self.held.push(Vec::new());
        self.block(body);

        // All carried values change at once, so they pass through the stack.
        let mut changed = Vec::new();
        for (carried, &local) in carried.iter().zip(&locals) {
            match carried.next {
                Expr::Get(next) if self.places[next.0].local == local => _ = self.read(next),
                ref next => {
                    self.push(next.clone());
                    changed.push(local);
                }
            }
        }
        self.code.extend(changed.into_iter().rev().map(Instruction::LocalSet));
        self.code.extend(if may_be_skipped { is_positive.to_vec() } else { vec![counter] });
        self.code.extend([Instruction::BrIf(0), Instruction::End]);
        self.code.extend(may_be_skipped.then_some(Instruction::End));

        self.free.retain(|local| !locals.contains(local));
        self.free.extend(self.held.pop().into_iter().flatten());
        for (carried, local) in carried.iter().zip(locals) {
            self.places[carried.result.0] = Place { local, depth: self.held.len() };
            self.free.extend((self.reads[carried.result.0] == 0).then_some(local));
        }
    }
}
