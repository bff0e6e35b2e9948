//! Loops, branches and variables. A variable becomes state if it is read before it is written, and bodies take and give
//! all variables after their own values.

use std::collections::BTreeMap;
use std::mem;

use planish_import::Emitter;
use planish_ir::{Body, DType, Elem, Op, Tensor, Type, Value, numbered};

use super::{Operator, Reader};
use crate::builtin::Builtin;
use crate::error::{Result, fault};
use crate::names::UniqueNames;
use crate::schema::{branch, call_once, repeat, var_handle};

#[derive(Default)]
pub(super) struct Variables {
    /// What each holds now, by name.
    current: BTreeMap<String, Value>,
    /// What the initializer has given to those that are yet to be read.
    initial: BTreeMap<String, (Elem, Tensor)>,
    /// The variable, the input and the first value of each piece of state.
    state: Vec<(String, Value, Tensor)>,
    is_nested: bool,
}

/// What an operator hands to a subgraph.
#[derive(Clone)]
pub(super) enum SubgraphArgument {
    Value(Value),
    /// The name of a variable.
    Handle(String),
}

impl Reader<'_> {
    /// Translates an operator if it is one of this file's. These define their own outputs.
    pub(super) fn control(&mut self, operator: &Operator) -> Result<bool> {
        match operator.op {
            Builtin::While => self.repeat(operator)?,
            Builtin::If => self.branch(operator)?,
            Builtin::CallOnce => self.initialize(operator)?,
            Builtin::VarHandle => {
                let [container, name] =
                    [var_handle::CONTAINER, var_handle::NAME].map(|field| operator.options.string(field));
                self.scope.handles.insert(operator.output()?, container? + &name?);
            }
            Builtin::ReadVariable => {
                let value = self.read_variable(&self.handle(operator)?, operator.output()?)?;
                let value = self.reinterpreted(value, self.result_elem(operator)?)?;
                self.define(operator.output()?, value)?;
            }
            Builtin::AssignVariable => {
                let (name, value) = (self.handle(operator)?, self.operand(operator, 1)?);
                self.variables.current.insert(name, value);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn handle(&self, operator: &Operator) -> Result<String> {
        self.scope.handles.get(&operator.input(0)?).cloned().ok_or_else(|| fault!("input 0 is not a variable"))
    }

    /// `like` is a tensor of the variable's type.
    fn read_variable(&mut self, name: &str, like: i32) -> Result<Value> {
        if let Some(&value) = self.variables.current.get(name) {
            return Ok(value);
        }
        let ty = Type::new(self.tensors().elem(like)?, self.tensors().dims(like)?);
        let initial = match self.variables.initial.remove(name) {
            Some((_, initial)) => initial,
            None if ty.byte_size().is_none_or(|bytes| bytes > 1 << 30) => {
                return Err(fault!("variable `{name}` is too large"));
            }
            None => Tensor::zeros(&ty).ok_or_else(|| fault!("variable `{name}` cannot be {ty}"))?,
        };
        self.declare(name, ty.elem(), initial)
    }

    fn declare(&mut self, name: &str, elem: Elem, initial: Tensor) -> Result<Value> {
        if self.variables.is_nested {
            return Err(fault!(
                "variable `{name}` is first used inside a loop or a branch, which planish does not support"
            ));
        }
        let port = names_besides(self.builder().inputs()).take(name);
        let input = self.emitter.input(&port, Type::new(elem, initial.dims()))?;
        self.variables.state.push((name.to_owned(), input, initial));
        self.variables.current.insert(name.to_owned(), input);
        Ok(input)
    }

    /// Names are not unique in a file, but indexes are.
    fn variable_name(&self, tensor: i32) -> Result<String> {
        Ok(format!("{}#{tensor}", self.tensors().name(tensor)?))
    }

    pub(super) fn read_variable_tensor(&mut self, tensor: i32) -> Result<Value> {
        self.read_variable(&self.variable_name(tensor)?, tensor)
    }

    pub(super) fn write_variable_tensor(&mut self, tensor: i32, value: Value) -> Result<()> {
        self.variables.current.insert(self.variable_name(tensor)?, value);
        Ok(())
    }

    /// A variable holds bytes, so the same integers may be written with one scale and read with another.
    fn reinterpreted(&mut self, x: Value, elem: Elem) -> Result<Value> {
        let (from, to) = (self.emitter.ty(x), Type::new(elem.clone(), [0; 0]));
        match (from.uniform_quant(), to.uniform_quant()) {
            _ if from.elem() == elem => Ok(x),
            (Some(old), Some(new)) if from.dtype == to.dtype && to.dtype.size() <= 2 => {
                let real = self.widened(x)?;
                let shift = f64::from(old.1 - new.1);
                let real =
                    self.builder().formula([real], |[real]| (real / f64::from(old.0) + shift) * f64::from(new.0))?;
                Ok(self.builder().push_as(Op::Quantize, &[real], elem)?)
            }
            _ => Err(fault!("a variable is both {} and {elem}", from.elem())),
        }
    }

    /// Adds the outputs that hand the state on.
    pub(super) fn finish_state(&mut self) -> Result<()> {
        let (mut names, mut initial) = (names_besides(self.builder().outputs()), Vec::new());
        for (name, input, first) in mem::take(&mut self.variables.state) {
            let next = self.reinterpreted(self.variables.current[&name], self.emitter.ty(input).elem())?;
            self.emitter.output(&names.take(&format!("{name}/next")), next);
            initial.push(first);
        }
        self.builder().set_state(initial);
        Ok(())
    }

    fn initialize(&mut self, operator: &Operator) -> Result<()> {
        let mut names = Vec::new();
        let graph = self.nested("initializer", &[], Vec::new(), |reader, _| {
            reader.subgraph(operator.options.get(call_once::SUBGRAPH)?, Vec::new())?;
            names.extend(reader.variables.current.keys().cloned());
            Ok(reader.variables.current.values().copied().collect())
        })?;
        let elems = graph.outputs().iter().map(|port| graph.ty(port.value).elem());
        self.variables.initial.extend(names.into_iter().zip(elems.zip(planish_interp::run(&graph, &[])?)));
        Ok(())
    }

    /// Builds a body whose last inputs are the variables of these names.
    fn nested(
        &mut self,
        name: &str,
        inputs: &[Value],
        variables: Vec<String>,
        write: impl FnOnce(&mut Self, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Body> {
        let inner = Emitter::new(name);
        inner.enter_body(None);
        let types = numbered("in", inputs).map(|(port, value)| (port, self.emitter.ty(value)));
        let values = types.map(|(port, ty)| inner.input(&port, ty)).collect::<Result<Vec<_>>>()?;
        let (own, held) = values.split_at(values.len() - variables.len());
        let current = variables.into_iter().zip(held.iter().copied()).collect();
        let outer_variables =
            mem::replace(&mut self.variables, Variables { current, is_nested: true, ..Variables::default() });
        let outer = mem::replace(&mut self.emitter, inner);
        let results = write(self, own);
        let inner = mem::replace(&mut self.emitter, outer);
        self.variables = outer_variables;
        numbered("out", &results?).for_each(|(port, value)| inner.output(&port, value));
        Ok(inner.finish_as_stated()?.into())
    }

    /// The arguments from `first` on; and the inputs of their bodies, which end with the variables.
    fn arguments(&mut self, operator: &Operator, first: usize) -> Result<(Vec<SubgraphArgument>, Vec<Value>)> {
        for (name, (elem, initial)) in mem::take(&mut self.variables.initial) {
            if !self.variables.current.contains_key(&name) {
                self.declare(&name, elem, initial)?;
            }
        }
        let arguments =
            operator.inputs.iter().skip(first).map(|&tensor| self.argument(tensor)).collect::<Result<Vec<_>>>()?;
        let inputs = values(&arguments).chain(self.variables.current.values().copied()).collect();
        Ok((arguments, inputs))
    }

    /// A subgraph as a body. With `hands_on`, it gives the variables after its own outputs.
    fn body_of(
        &mut self,
        name: &str,
        index: i32,
        call: &(Vec<SubgraphArgument>, Vec<Value>),
        hands_on: bool,
    ) -> Result<Body> {
        let names: Vec<_> = self.variables.current.keys().cloned().collect();
        self.nested(name, &call.1, names.clone(), |reader, own| {
            let (before, mut own) = (reader.variables.current.clone(), own.iter().copied());
            let inside = |argument: &SubgraphArgument| match argument {
                SubgraphArgument::Value(_) => own.next().map(SubgraphArgument::Value),
                handle => Some(handle.clone()),
            };
            let results = reader.subgraph(index, call.0.iter().filter_map(inside).collect())?;
            let after = &reader.variables.current;
            if after.len() > names.len() || (!hands_on && *after != before) {
                return Err(fault!("its {name} sets a variable, which planish does not support there"));
            }
            Ok(values(&results).chain(after.values().copied().filter(|_| hands_on)).collect())
        })
    }

    fn repeat(&mut self, operator: &Operator) -> Result<()> {
        let call = self.arguments(operator, 0)?;
        let condition = self.body_of("condition", operator.options.get(repeat::CONDITION)?, &call, false)?;
        let body = self.body_of("body", operator.options.get(repeat::BODY)?, &call, true)?;
        let mut outputs = Vec::new();
        for (&tensor, argument) in operator.outputs.iter().zip(call.0) {
            match argument {
                SubgraphArgument::Handle(name) => _ = self.scope.handles.insert(tensor, name),
                SubgraphArgument::Value(_) => outputs.push(tensor),
            }
        }
        self.push_control(operator, Op::While { condition, body }, &call.1, &outputs)
    }

    fn branch(&mut self, operator: &Operator) -> Result<()> {
        let (condition, call) = (self.operand(operator, 0)?, self.arguments(operator, 1)?);
        let then = self.body_of("then", operator.options.get(branch::THEN)?, &call, true)?;
        let otherwise = self.body_of("else", operator.options.get(branch::ELSE)?, &call, true)?;
        let condition = self.builder().formula([condition], |[condition]| condition.cast(DType::Bool))?;
        self.push_control(operator, Op::If { then, otherwise }, &[vec![condition], call.1].concat(), &operator.outputs)
    }

    fn push_control(&mut self, operator: &Operator, op: Op, inputs: &[Value], outputs: &[i32]) -> Result<()> {
        self.emitter.set_source(&operator.name);
        let results = self.builder().push_node(op, inputs, None)?.results.clone();
        if results.len() != outputs.len() + self.variables.current.len() {
            return Err(fault!("has {} outputs, which its subgraphs do not give", outputs.len()));
        }
        self.variables.current.values_mut().zip(&results[outputs.len()..]).for_each(|(held, &next)| *held = next);
        outputs.iter().zip(results).try_for_each(|(&tensor, value)| self.define(tensor, value))
    }
}

pub(super) fn values(arguments: &[SubgraphArgument]) -> impl Iterator<Item = Value> {
    arguments
        .iter()
        .filter_map(|argument| if let SubgraphArgument::Value(value) = argument { Some(*value) } else { None })
}

fn names_besides(ports: &[planish_ir::Port]) -> UniqueNames {
    let mut names = UniqueNames::default();
    ports.iter().for_each(|port| _ = names.take(&port.name));
    names
}
