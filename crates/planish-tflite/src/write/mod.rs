//! From a module to a file that LiteRT or TFLite Micro loads.
//!
//! Each function is legalized first, so that every node has a builtin op. The [`Writer`] then walks the nodes in order
//! and adds an operator for each. A few nodes join their neighbour's operator: an activation goes into the layer before
//! it, and a transpose of matrices into the product after it.

mod file;
mod flow;
mod layers;
mod movement;
mod ops;
mod sizes;

use std::collections::HashMap;

use planish_ir::{Graph, Module, Node, Op, Port, Quant, Tensor, Type, Value};

use crate::builtin::{Builtin, Runtime};
use crate::error::{Result, fault};
use crate::extras::Signature;
use crate::flat::Builder;
use crate::form::{self, is_real, last_two_swapped};
use crate::legalize::legalize;
use crate::names::UniqueNames;
use crate::weights::Weights;
use crate::{Extras, codes, versions};
use file::{File, StoredSizes, TensorId};
use sizes::KnownSizes;

pub struct Export {
    pub file: Vec<u8>,
    /// The module as the file spells it. Where the runtime lacks an integer kernel, its rounding may differ.
    pub module: Module,
}

/// [`write_with`] no extras, for LiteRT.
pub fn write(module: &Module) -> Result<Vec<u8>> {
    Ok(write_with(module, &Extras::default(), Runtime::LiteRt)?.file)
}

/// Writes a module whose quantization has not been expanded, with a subgraph and a signature for each function.
pub fn write_with(module: &Module, extras: &Extras, runtime: Runtime) -> Result<Export> {
    let mut signatures = extras.signatures.clone();
    if signatures.iter().any(|signature| signature.function >= module.functions.len()) {
        let keys: Vec<_> = signatures.iter().map(|signature| &signature.key).collect();
        return Err(fault!("the model has the signatures {keys:?}; take them one at a time, with --signature"));
    }
    let mut functions = vec![];
    for (function, graph) in module.functions.iter().enumerate() {
        require_fixed_state(graph)?;
        if runtime == Runtime::Micro {
            require_fixed_sizes(graph)?;
        }
        if signatures.iter().all(|signature| signature.function != function) {
            signatures.push(Signature::plain(function, graph));
        }
        functions.push(legalize(graph, runtime)?);
    }
    let constants = functions.iter().flat_map(|graph| graph.values().filter_map(|value| graph.constant(value)));
    let mut file = File::new(constants.map(|data| data.bytes().len()).sum());
    file.functions = functions.len();
    for (graph, source) in functions.iter().zip(&module.functions) {
        file.stored_sizes = least_sizes(source)?;
        Writer::new(graph, &mut file).subgraph()?;
    }
    flow::write_pending(&mut file)?;
    let file = extras.attach_to(file.finish(&signatures, &extras.metadata)?);
    let file = file.map_err(|error| fault!("cannot copy the attached files: {error}"))?;
    Ok(Export { file, module: Module { functions } })
}

/// Sizes at which a file allocates and runs as it is.
fn least_sizes(graph: &Graph) -> Result<StoredSizes> {
    let sizes = graph.example_values(&|_| 1);
    sizes.ok_or_else(|| fault!("no sizes were found that the model accepts; give the inputs' sizes with --shape"))
}

/// XNNPACK takes over a model's variables, and writes past the end of one that has grown.
fn require_fixed_state(graph: &Graph) -> Result<()> {
    let state = &graph.inputs()[graph.caller_inputs().len()..];
    let Some(port) = state.iter().find(|port| !graph.ty(port.value).shape.is_fixed()) else { return Ok(()) };
    let (name, shape) = (&port.name, &graph.ty(port.value).shape);
    Err(fault!(
        "state `{name}` has shape {shape}, but a TFLite variable has one size; leave --state out, or write .pir"
    ))
}

fn require_fixed_sizes(graph: &Graph) -> Result<()> {
    const RULE: &str = "TFLite Micro needs fixed sizes";
    if let Some(port) = graph.inputs().iter().find(|port| !graph.ty(port.value).shape.is_fixed()) {
        let (name, shape) = (&port.name, &graph.ty(port.value).shape);
        return Err(fault!("{RULE}, but `{name}` has shape {shape}; give its sizes with --shape"));
    }
    match graph.nodes().iter().find(|node| !graph.is_node_static(node)) {
        Some(node) => Err(fault!("{RULE}, but one of node `{}` depends on data; give --pad-results", node.name)),
        None => Ok(()),
    }
}

/// Writes a graph that has been legalized.
struct Writer<'g> {
    graph: &'g Graph,
    file: &'g mut File,
    /// The tensor of each value that has one so far.
    tensors: Vec<Option<TensorId>>,
    /// The port whose name a value's tensor bears.
    port_names: HashMap<Value, &'g str>,
    names: UniqueNames,
    /// For a value that nothing but an activation reads: that activation's code and result.
    activations: HashMap<Value, (i8, Value)>,
    known_sizes: KnownSizes,
}

impl<'g> Writer<'g> {
    fn new(graph: &'g Graph, file: &'g mut File) -> Self {
        let (mut names, mut port_names) = (UniqueNames::default(), HashMap::new());
        for port in graph.inputs().iter().chain(graph.outputs()) {
            names.take(&port.name);
            if graph.constant(port.value).is_none() {
                port_names.entry(port.value).or_insert(port.name.as_str());
            }
        }
        let uses = graph.use_counts();
        let activation = |node: &Node| {
            let (code, x) = (codes::activation_code(&node.op)?, node.inputs[0]);
            (uses[x.index()] == 1 && is_real(graph.ty(x))).then_some((x, (code, node.result())))
        };
        let activations = graph.nodes().iter().filter_map(activation).collect();
        let tensors = vec![None; graph.value_count()];
        Self { graph, file, tensors, port_names, names, activations, known_sizes: KnownSizes::default() }
    }

    fn subgraph(mut self) -> Result<()> {
        let graph = self.graph;
        let inputs = graph.caller_inputs().iter().map(|port| self.define(port.value, &port.name));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let state = self.read_state()?;
        self.nodes()?;
        self.write_state(state)?;
        let outputs = graph.caller_outputs().iter().map(|port| self.output(port)).collect::<Result<Vec<_>>>()?;
        self.file.end_subgraph(graph.name(), inputs, outputs);
        Ok(())
    }

    fn nodes(&mut self) -> Result<()> {
        for node in self.graph.nodes() {
            // A fused clamp was written with its producer.
            if self.tensors[node.result().index()].is_none() && !self.may_be_absorbed(node) {
                self.node(node)?;
            }
        }
        Ok(())
    }

    /// Their reader may take the place of these nodes, so they are written only once their result is asked for.
    fn may_be_absorbed(&self, node: &Node) -> bool {
        Weights::of(self.graph, node.result()).is_some()
            || transposes_matrices(node)
            || matches!(node.op, Op::Sizes { .. })
    }

    fn node(&mut self, node: &Node) -> Result<()> {
        let op = form::builtin(self.graph, node).expect("the legalizer leaves only builtin ops");
        self.translate(node, op).map_err(|error| error.at(node.op.name(), &node.name))
    }

    fn output(&mut self, port: &Port) -> Result<TensorId> {
        let source = self.operand(port.value)?;
        if self.port_names.get(&port.value) == Some(&port.name.as_str()) {
            return Ok(source);
        }
        // A tensor has one name, and runtimes fill only computed outputs: copy an input, a constant or a duplicate.
        let ty = self.graph.ty(port.value);
        let (shape, copy) = (self.reshape_target(&ty.shape)?, self.file.tensor(&port.name, ty, None)?);
        self.file.operator(Builtin::Reshape, ty.dtype, &[&[source], shape.as_slice()].concat(), &[copy], |_| {});
        Ok(copy)
    }

    /// Adds the tensor that will hold a value.
    fn define(&mut self, value: Value, wanted_name: &str) -> Result<TensorId> {
        let name = self.port_names.get(&value).map_or_else(|| self.names.take(wanted_name), |&name| name.to_owned());
        let ty = self.graph.ty(value);
        let tensor = self.file.tensor(&name, ty, self.graph.constant(value))?;
        self.tensors[value.index()] = Some(tensor);
        self.known_sizes.note(tensor, ty);
        Ok(tensor)
    }

    /// The tensor of a value. A constant, or a node that might have been absorbed, gets one on its first use.
    fn operand(&mut self, value: Value) -> Result<TensorId> {
        if let (None, Some(node)) = (self.tensors[value.index()], self.graph.producer(value)) {
            self.node(node)?;
        }
        self.tensors[value.index()].map_or_else(|| self.define(value, "constant"), Ok)
    }

    fn operands(&mut self, node: &Node) -> Result<Vec<TensorId>> {
        node.inputs.iter().map(|&input| self.operand(input)).collect()
    }

    /// Writes a node as one operator.
    fn emit(
        &mut self,
        node: &Node,
        op: Builtin,
        inputs: &[TensorId],
        options: impl FnOnce(&mut Builder),
    ) -> Result<()> {
        let result = self.define(node.result(), &node.name)?;
        self.file.versioned_operator(op, versions::of_node(self.graph, node, op), inputs, &[result], options);
        Ok(())
    }

    /// As [`Self::emit`], with `attributes` after the node's inputs.
    fn direct(
        &mut self,
        node: &Node,
        op: Builtin,
        attributes: &[TensorId],
        options: impl FnOnce(&mut Builder),
    ) -> Result<()> {
        let inputs = [&self.operands(node)?, attributes].concat();
        self.emit(node, op, &inputs, options)
    }

    /// As [`Self::emit`], together with the activation that follows, if one can be fused. `options` gets its code.
    fn emit_activated(
        &mut self,
        node: &Node,
        op: Builtin,
        inputs: &[TensorId],
        options: impl FnOnce(&mut Builder, i8),
    ) -> Result<()> {
        let fused = self.activations.get(&node.result()).copied();
        let (activation, result) = fused.unwrap_or((codes::NO_ACTIVATION, node.result()));
        let (result, version) = (self.define(result, &node.name)?, versions::of_node(self.graph, node, op));
        self.file.versioned_operator(op, version, inputs, &[result], |table| options(table, activation));
        Ok(())
    }

    /// Adds a tensor that stands for no value of the graph.
    fn scratch(&mut self, name: &str, ty: &Type) -> Result<TensorId> {
        self.file.tensor(&self.names.take(name), ty, None)
    }

    /// Adds an operator with default options whose result stands for no value of the graph.
    fn helper(&mut self, op: Builtin, inputs: &[TensorId], result: &Type) -> Result<TensorId> {
        let output = self.scratch(&op.name().to_lowercase(), result)?;
        self.file.operator(op, result.dtype, inputs, &[output], |_| {});
        Ok(output)
    }

    fn constant(&mut self, name: &str, data: &Tensor, quant: Option<Quant>) -> Result<TensorId> {
        self.file.tensor(&self.names.take(name), &Type { quant, ..data.ty() }, Some(data))
    }

    /// An attribute that TFLite takes as an input. Its entries are no larger than a size that the file has accepted.
    fn integers(&mut self, name: &str, values: &[usize]) -> Result<TensorId> {
        self.constant(name, &Tensor::vector(values.iter().map(|&value| value as i32).collect()), None)
    }

    fn integer(&mut self, name: &str, value: usize) -> Result<TensorId> {
        self.constant(name, &Tensor::scalar(value as i32), None)
    }

    /// A real value as a scalar constant with the elements of `like`, saturated.
    fn element(&mut self, like: &Type, real: f32) -> Result<TensorId> {
        let stored =
            like.uniform_quant().map_or(real, |(scale, zero_point)| (real / scale).round() + zero_point as f32);
        self.constant("element", &planish_interp::cast(&Tensor::scalar(stored), like.dtype)?, like.quant.clone())
    }
}

pub(crate) fn transposes_matrices(node: &Node) -> bool {
    matches!(&node.op, Op::Transpose { perm } if perm.len() >= 2 && *perm == last_two_swapped(perm.len()))
}
