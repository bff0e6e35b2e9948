//! Walks a subgraph, and keeps track of what each tensor has become.

use std::collections::{HashMap, HashSet};
use std::mem;

use bytes::Bytes;
use planish_import::{Complex, Emitter, Inputs, Ranges};
use planish_ir::{Builder, DType, Dim, Elem, Graph, Op, Shape, Size, Tensor, Type, Value};

use super::cut::Part;
use super::flow::{self, SubgraphArgument, Variables};
use super::tensors::Tensors;
use super::{Operator, ReadOptions, entry, lists, size};
use crate::builtin::Builtin;
use crate::error::{Error, Result, fault};
use crate::flat::Table;
use crate::form::fixed;
use crate::names::UniqueNames;
use crate::schema::{composite, model, operator, subgraph};

/// Bounds on subgraphs, which a damaged file could nest without end.
const MAX_DEPTH: usize = 16;
const MAX_INLINED: usize = 1 << 16;

pub(super) fn read(file: &Bytes, model: Table, index: i64, name: &str, options: &ReadOptions) -> Result<Graph> {
    let scope = Scope::new(file, model, index, 0)?;
    let (mut unique, mut names, mut shapes) = (UniqueNames::default(), Vec::new(), Vec::new());
    let part = Part::new(model, scope.table, &scope.tensors, options)?;
    for &tensor in &part.inputs {
        let name = unique.take(&scope.tensors.name(tensor)?);
        shapes.push(scope.input_shape(tensor, &name, options)?);
        names.push(name);
    }
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    let read = |shapes: &[Shape], pads_results: bool| {
        let (emitter, scope) = (Emitter::new(name), Scope::new(file, model, index, 0)?);
        emitter.set_data_sizes(None, pads_results);
        let reader = Reader { file, model, emitter, scope, inlined: 0, variables: Variables::default() };
        reader.read(&part, names.iter().copied().zip(shapes))
    };
    let ranges = Ranges { of_inputs: &options.shape_ranges, of_sizes: &options.sizes };
    let inputs =
        Inputs { names: &names, shapes: &shapes, is_unnamed: &|_, _| true, numbers: &[], ranges, constants: &[] };
    let shapes = ranges.apply(&names, &inputs.separated(|shapes| read(shapes, false).ok()))?;
    match read(&shapes, options.pad_results) {
        Err(Error::UnsupportedOps(_)) => Err(part.refusal(file, model, index)?),
        outcome => outcome,
    }
}

/// The subgraph being read.
pub(super) struct Scope<'f> {
    table: Table<'f>,
    tensors: Tensors<'f>,
    /// What each tensor has become so far.
    values: Vec<Option<Value>>,
    /// The variable that each handle names.
    pub handles: HashMap<i32, String>,
    /// The inputs that some operator would compute, were the subgraph not cut there.
    fed: Vec<i32>,
    /// The two parts of each complex tensor so far.
    pub complex: HashMap<i32, Complex>,
    /// Which part stands for a complex tensor, while an operator is read once for each.
    pub part: Option<usize>,
    depth: usize,
}

impl<'f> Scope<'f> {
    fn new(file: &'f Bytes, model: Table<'f>, index: i64, depth: usize) -> Result<Self> {
        let table = *entry(&model.tables(model::SUBGRAPHS)?, index, "subgraph")?;
        let tensors = Tensors::new(file, model, table)?;
        Ok(Self {
            table,
            values: vec![None; tensors.count()],
            tensors,
            handles: HashMap::new(),
            fed: Vec::new(),
            complex: HashMap::new(),
            part: None,
            depth,
        })
    }

    fn input_shape(&self, tensor: i32, name: &str, options: &ReadOptions) -> Result<Shape> {
        let (stored, open) = (self.tensors.dims(tensor)?, self.tensors.open_axes(tensor)?);
        let given = options.shapes.iter().rfind(|(given, _)| given == name).map(|(_, sizes)| sizes);
        let dim = |(axis, stored): (usize, usize)| match given.and_then(|sizes| sizes.get(axis)) {
            _ if !open.contains(&axis) => stored.into(),
            Some(&size) => size.into(),
            None if !options.keep_open => stored.into(),
            None if axis == 0 => Dim::symbol("batch"),
            None => Dim::symbol(&format!("size_{axis}")),
        };
        Ok(stored.into_iter().enumerate().map(dim).collect())
    }
}

pub(super) struct Reader<'f> {
    file: &'f Bytes,
    model: Table<'f>,
    pub emitter: Emitter,
    pub scope: Scope<'f>,
    pub variables: Variables,
    inlined: usize,
}

impl<'f> Reader<'f> {
    fn read<'a>(mut self, part: &Part, inputs: impl Iterator<Item = (&'a str, &'a Shape)>) -> Result<Graph> {
        for (&tensor, (name, shape)) in part.inputs.iter().zip(inputs) {
            let value = self.emitter.input(name, Type::new(self.tensors().elem(tensor)?, shape.clone()))?;
            self.define(tensor, value)?;
        }
        let own_inputs = self.scope.table.scalars::<i32>(subgraph::INPUTS)?;
        self.scope.fed = part.inputs.iter().copied().filter(|tensor| !own_inputs.contains(tensor)).collect();
        self.body(part)?;
        let mut names = UniqueNames::default();
        for &tensor in &part.outputs {
            let (name, value) = (names.take(&self.tensors().name(tensor)?), self.value(tensor)?);
            self.emitter.output(&name, self.emitter.padded_output(&name, value)?);
        }
        self.emitter.output_counts()?;
        self.finish_state()?;
        self.emitter.finish_as_stated()
    }

    pub fn tensors(&self) -> &Tensors<'f> {
        &self.scope.tensors
    }

    /// Adds nodes without folding them, so that the graph has what the file has.
    pub fn builder(&mut self) -> &mut Builder {
        self.emitter.builder.get_mut()
    }

    fn body(&mut self, part: &Part) -> Result<()> {
        let operators = Operator::all(self.model, self.scope.table, self.tensors(), &part.operators)?;
        let row_writes = lists::candidates(&operators, &part.outputs);
        // These slices wait for their concatenation, which may do without them.
        let waiting: HashSet<usize> = row_writes.values().flatten().copied().collect();
        for (at, operator) in operators.iter().enumerate().filter(|(at, _)| !waiting.contains(at)) {
            let blame = |operator: &Operator, error: Error| error.at(operator.op.name(), &operator.name);
            let slices = row_writes.get(&at).map(|slices| slices.map(|slice| &operators[slice]));
            self.emitter.set_source(&operator.name);
            let list = slices.map(|slices| self.set_row(operator, slices)).transpose();
            match list.map_err(|error| blame(operator, error))?.flatten() {
                Some(list) => self.define(operator.output()?, list)?,
                None => (slices.into_iter().flatten().chain([operator]))
                    .try_for_each(|each| self.operator(each).map_err(|error| blame(each, error)))?,
            }
        }
        Ok(())
    }

    fn operator(&mut self, operator: &Operator) -> Result<()> {
        self.emitter.set_source(&operator.name);
        if self.control(operator)? || self.gives_complex(operator)? {
            return Ok(());
        }
        let values = match operator.op {
            // Of a complex tensor, these look at the real part.
            Builtin::Cast | Builtin::Rank | Builtin::Shape => self.on_part(operator, 0)?,
            _ => self.translate(operator)?,
        };
        if values.len() != operator.outputs.len() {
            return Err(fault!("has {} outputs, not {}", operator.outputs.len(), values.len()));
        }
        let reads_open_sizes = self.reads_open_sizes(operator)?;
        for (&tensor, mut value) in operator.outputs.iter().zip(values) {
            if reads_open_sizes {
                value = self.emitter.simplified(value)?;
            }
            let (found, stated) = (self.emitter.ty(value).elem(), self.tensors().elem(tensor)?);
            if found != stated {
                return Err(fault!("gives {found}, but its output is stated to be {stated}"));
            }
            self.define(tensor, value)?;
        }
        Ok(())
    }

    /// A composite means what its decomposition does.
    pub fn inline(&mut self, operator: &Operator) -> Result<Vec<Value>> {
        let arguments = self.operands(operator)?.into_iter().map(SubgraphArgument::Value).collect();
        let index = operator.table.table(operator::LATER_OPTIONS)?.get(composite::SUBGRAPH)?;
        Ok(flow::values(&self.subgraph(index, arguments)?).collect())
    }

    /// Adds the nodes of another subgraph, and gives its outputs.
    pub fn subgraph(&mut self, index: i32, arguments: Vec<SubgraphArgument>) -> Result<Vec<SubgraphArgument>> {
        self.inlined += 1;
        if self.scope.depth == MAX_DEPTH || self.inlined > MAX_INLINED {
            return Err(fault!("subgraphs are nested too deeply"));
        }
        let inner = Scope::new(self.file, self.model, index.into(), self.scope.depth + 1)?;
        let outer = mem::replace(&mut self.scope, inner);
        for (tensor, argument) in self.scope.table.scalars(subgraph::INPUTS)?.into_iter().zip(arguments) {
            match argument {
                SubgraphArgument::Value(value) => self.define(tensor, value)?,
                SubgraphArgument::Handle(name) => _ = self.scope.handles.insert(tensor, name),
            }
        }
        self.body(&Part::whole(self.scope.table)?)?;
        let results =
            self.scope.table.scalars(subgraph::OUTPUTS)?.into_iter().map(|tensor| self.argument(tensor)).collect();
        self.scope = outer;
        results
    }

    pub fn argument(&mut self, tensor: i32) -> Result<SubgraphArgument> {
        match self.scope.handles.get(&tensor) {
            Some(name) => Ok(SubgraphArgument::Handle(name.clone())),
            None => self.value(tensor).map(SubgraphArgument::Value),
        }
    }

    pub fn known(&self, tensor: i32) -> Result<Option<Value>> {
        entry(&self.scope.values, tensor.into(), "tensor").copied()
    }

    pub fn define(&mut self, tensor: i32, value: Value) -> Result<()> {
        self.tensors().require_real(tensor)?;
        if self.scope.fed.contains(&tensor) {
            return Ok(());
        }
        if self.tensors().is_variable(tensor)? {
            return self.write_variable_tensor(tensor, value);
        }
        if self.known(tensor)?.is_some() {
            return Err(fault!("tensor `{}` is written twice", self.tensors().name(tensor)?));
        }
        self.scope.values[tensor as usize] = Some(value);
        Ok(())
    }

    /// The value of a tensor. A constant enters the graph on its first use.
    fn value(&mut self, tensor: i32) -> Result<Value> {
        if let (Some(part), true) = (self.scope.part, self.tensors().is_complex(tensor)?) {
            return Ok(self.complex(tensor)?[part]);
        }
        self.tensors().require_real(tensor)?;
        if let Some(value) = self.known(tensor)? {
            return Ok(value);
        }
        if self.tensors().is_variable(tensor)? {
            return self.read_variable_tensor(tensor);
        }
        let data = self.tensors().data(tensor)?;
        let value = match self.tensors().block_scales(tensor)? {
            None => {
                let quant = self.tensors().elem(tensor)?.quant;
                self.builder().add_quantized_constant(data, quant)?
            }
            Some((block, scales)) => {
                let (dims, count) = (data.dims().to_vec(), scales.len());
                let parts = [data.reshaped([count, block])?, scales.reshaped([count, 1])?];
                let parts = parts.map(|part| self.emitter.constant(part));
                self.builder().formula(parts, |[blocks, scales]| {
                    (blocks.cast(DType::F32) * scales.cast(DType::F32)).reshape(dims)
                })?
            }
        };
        self.define(tensor, value)?;
        Ok(value)
    }

    pub fn operand(&mut self, operator: &Operator, position: usize) -> Result<Value> {
        self.value(operator.input(position)?)
    }

    pub fn operands(&mut self, operator: &Operator) -> Result<Vec<Value>> {
        (0..operator.inputs.len()).map(|position| self.operand(operator, position)).collect()
    }

    pub fn shape(&self, value: Value) -> Shape {
        self.emitter.shape(value)
    }

    pub fn rank(&self, value: Value) -> usize {
        self.emitter.rank(value)
    }

    pub fn dims(&self, value: Value) -> Result<Vec<usize>> {
        fixed(&self.shape(value))
    }

    /// The element type of the operator's first output.
    pub fn result_elem(&self, operator: &Operator) -> Result<Elem> {
        self.tensors().elem(operator.output()?)
    }

    /// An input that the graph holds as an attribute: a shape, axes, pads or a threshold.
    pub fn attribute(&mut self, operator: &Operator, position: usize) -> Result<Tensor> {
        let value = self.value(operator.input(position)?)?;
        let unknown = || fault!("input {position} is known only at run time, but must be a constant");
        self.emitter.folded(value)?.and_then(|constant| self.emitter.known(constant)).ok_or_else(unknown)
    }

    /// An input that holds sizes, folded if it is made of constants.
    pub fn sizes_operand(&mut self, operator: &Operator, position: usize) -> Result<Value> {
        let value = self.operand(operator, position)?;
        Ok(self.emitter.folded(value)?.unwrap_or(value))
    }

    /// An input of sizes that may be open, but do not depend on data.
    pub fn size_list(&mut self, operator: &Operator, position: usize, what: &str) -> Result<Vec<Size>> {
        let value = self.sizes_operand(operator, position)?;
        self.emitter.size_list(value, what)
    }

    pub fn integers(&mut self, operator: &Operator, position: usize) -> Result<Vec<i64>> {
        let data = self.attribute(operator, position)?;
        if !data.dtype().is_integer() {
            return Err(fault!("input {position} must hold integers, not {}", data.dtype()));
        }
        Ok(planish_interp::cast(&data, DType::I64)?.values().to_vec())
    }

    pub fn sizes(&mut self, operator: &Operator, position: usize) -> Result<Vec<usize>> {
        self.integers(operator, position)?.into_iter().map(size).collect()
    }

    /// An attribute of one element, as it is stored.
    pub fn number(&mut self, operator: &Operator, position: usize) -> Result<f64> {
        match self.attribute(operator, position)?.to_f64()[..] {
            [number] => Ok(number),
            _ => Err(fault!("input {position} must be one number")),
        }
    }

    pub fn integer(&mut self, operator: &Operator, position: usize) -> Result<i64> {
        Ok(self.number(operator, position)? as i64)
    }

    /// Adds a node with the element type of the operator's output.
    pub fn push(&mut self, operator: &Operator, op: Op, inputs: &[Value]) -> Result<Value> {
        let elem = self.result_elem(operator)?;
        Ok(self.builder().push_as(op, inputs, elem)?)
    }

    /// Adds a node that takes the operator's first `count` inputs.
    pub fn apply(&mut self, operator: &Operator, op: Op, count: usize) -> Result<Value> {
        let inputs = (0..count).map(|position| self.operand(operator, position)).collect::<Result<Vec<_>>>()?;
        self.push(operator, op, &inputs)
    }

    /// A value in f32 if it is quantized or f16, and as it is otherwise.
    pub fn widened(&mut self, x: Value) -> Result<Value> {
        match self.emitter.ty(x) {
            ty if ty.is_quantized() => Ok(self.builder().push(Op::Dequantize, &[x])?),
            ty if ty.dtype == DType::F16 => Ok(self.builder().push(Op::Cast { dtype: DType::F32 }, &[x])?),
            _ => Ok(x),
        }
    }
}
