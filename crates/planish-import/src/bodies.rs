//! Closure conversion for the bodies of loops and branches.
//!
//! In a file, a body may read any value around it. In the graph, a body sees only its own inputs. So a body is first
//! emitted in line, on placeholders for its parameters, where it sees everything and folds like the rest. The outer values
//! that it turns out to read are its *captures*, and become further inputs. It is then copied out, and what is left in line
//! falls away unused.
//!
//! For example, a loop whose body is `h = tanh(h + x)` has the parameter `h` and captures `x`, so it carries both.

use std::collections::BTreeSet;

use planish_ir::{Body, DType, Def, Dim, Graph, Op, Scan, Type, Value, numbered};

use crate::{Emitter, Result};

/// Where a body begins: the number of nodes before it.
#[derive(Clone, Copy)]
pub struct Start(usize);

/// The nodes from `start` on that `results` need, and the earlier values that they read, constants aside.
fn reach(graph: &Graph, start: Start, results: &[Value]) -> (BTreeSet<usize>, BTreeSet<Value>) {
    let (mut nodes, mut outer, mut open) = (BTreeSet::new(), BTreeSet::new(), results.to_vec());
    while let Some(value) = open.pop() {
        match graph.def(value) {
            Def::Constant(_) => {}
            Def::Node(id) if id.index() >= start.0 => {
                if nodes.insert(id.index()) {
                    open.extend(&graph.node(*id).inputs);
                }
            }
            _ => _ = outer.insert(value),
        }
    }
    (nodes, outer)
}

impl Emitter {
    /// Says that the next nodes lie in a loop or a branch, until [`Emitter::leave_body`]. `turn` counts its turns.
    pub fn enter_body(&self, turn: Option<Value>) {
        self.turns.borrow_mut().push(turn);
    }

    pub fn leave_body(&self) {
        self.turns.borrow_mut().pop();
    }

    pub fn is_in_body(&self) -> bool {
        !self.turns.borrow().is_empty()
    }

    /// Values of these types that nothing computes.
    pub(crate) fn placeholders(&self, name: &str, types: Vec<Type>) -> Result<Vec<Value>> {
        if types.is_empty() {
            return Ok(Vec::new());
        }
        let nothing = self.constant(planish_ir::Tensor::scalar(0));
        let op = Op::Opaque { name: name.into(), options: Vec::new(), results: types };
        Ok(self.builder.borrow_mut().push_node(op, &[nothing], None)?.results.clone())
    }

    /// Values that stand for a body's inputs. The body begins after them.
    pub fn begin_body(&self, inputs: Vec<Type>) -> Result<(Start, Vec<Value>)> {
        // Should the body draw random numbers, their state must lie outside it.
        self.runs()?;
        let values = self.placeholders("placeholder", inputs)?;
        Ok((Start(self.builder.borrow().nodes().len()), values))
    }

    /// What a body reads of the graph around it, besides its placeholders.
    pub fn captured(&self, start: Start, placeholders: &[Value], results: &[Value]) -> Vec<Value> {
        let (_, outer) = reach(&self.builder.borrow(), start, results);
        outer.into_iter().filter(|value| !placeholders.contains(value)).collect()
    }

    /// Copies a body out. `inputs` are its placeholders and all that it has captured.
    pub fn end_body(&self, name: &str, start: Start, inputs: &[Value], results: &[Value]) -> Result<Body> {
        let outer = self.builder.borrow();
        let (nodes, _) = reach(&outer, start, results);
        let nodes = nodes.iter().map(|&index| &outer.nodes()[index]);
        Ok(outer.extract(name, numbered("in", inputs), nodes, numbered("out", results))?.finish()?.into())
    }

    /// Runs the body from `old` to `new` over the rows of the sequences, as [`Emitter::scan`] does.
    pub fn end_scan(&self, start: Start, scan: Scan, old: &[Value], new: &[Value]) -> Result<Vec<Value>> {
        let shared = self.captured(start, old, new);
        let step = self.end_body("step", start, &[old, &shared].concat(), new)?;
        let scan = Scan { shared: &shared, ..scan };
        Ok(self.builder.borrow_mut().push_scan(scan, |inner, values| inner.inline(&step, values))?)
    }

    /// A loop of so many steps. `step` gets the carried values and a row of each sequence, and gives the next carried
    /// values and rows to stack. The results are the last carried values and the stacks.
    pub fn scan(
        &self,
        steps: Dim,
        carried: &[Value],
        sequences: &[Value],
        step: impl FnOnce(&[Value]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let row = |&sequence: &Value| Type::new(self.dtype(sequence), self.shape(sequence)[1..].to_vec());
        let types = carried.iter().map(|&value| self.ty(value)).chain(sequences.iter().map(row)).collect();
        let (start, old) = self.begin_body(types)?;
        let new = step(&old)?;
        self.end_scan(start, Scan { steps, reverse: false, carried, sequences, shared: &[] }, &old, &new)
    }

    /// Applies `step` to a value `count` times, which is an i32 that a run computes. `step` also gets the number of its turn.
    pub fn repeat(
        &self,
        count: Value,
        first: Value,
        step: impl FnOnce(Value, Value) -> Result<Value>,
    ) -> Result<Value> {
        let first = [self.scalar(0.0, DType::I32)?, first];
        let (start, old) = self.begin_body(first.map(|value| self.ty(value)).to_vec())?;
        let new = [self.add(old[0], 1.0)?, step(old[1], old[0])?];
        let goes_on = self.less(old[0], count)?;
        Ok(self.end_loop(start, &first, &old, &new, goes_on)?[1])
    }

    /// Carries `first` through the body from `old` to `new`, for as long as `goes_on` holds of `old`.
    pub fn end_loop(
        &self,
        start: Start,
        first: &[Value],
        old: &[Value],
        new: &[Value],
        goes_on: Value,
    ) -> Result<Vec<Value>> {
        let captured = self.captured(start, old, &[new, &[goes_on]].concat());
        let inputs = [old, &captured].concat();
        let op = Op::While {
            condition: self.end_body("condition", start, &inputs, &[goes_on])?,
            body: self.end_body("body", start, &inputs, &[new, &captured].concat())?,
        };
        self.push_many(op, &[first, &captured].concat())
    }
}
