//! Visits each node after those that it reads, inlining functions and the branches of `If` that are sure to be taken.

mod flow;
mod unrolled;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use planish_ir::{Graph, Shape, Value};

use super::emit::OnnxEmitter;
use super::node::{Attributes, Node};
use super::tensors::TensorReader;
use super::{ReadOptions, ops, ports, wiring};
use crate::error::{Result, damaged, ensure, fault};
use crate::proto::{FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSet, TensorProto};
use crate::{Error, Unsupported};

/// A later opset may give an op another meaning.
const NEWEST_OPSET: i64 = 29;
/// Functions may call themselves, or each other many times over.
const MAX_DEPTH: usize = 32;
const MAX_NODES: usize = 1 << 18;

pub(super) fn import(model: &ModelProto, options: &ReadOptions) -> Result<(Graph, Vec<PathBuf>)> {
    let unpadded = ReadOptions { pad_results: false, ..*options };
    let trial = |shapes: &[Shape]| Some(import_for(model, &unpadded, &|_| Ok(shapes.to_vec())).ok()?.0);
    import_for(model, options, &|inputs| ports::shapes(inputs, options, trial))
}

fn import_for(model: &ModelProto, options: &ReadOptions, shapes_of: &ports::ShapesOf) -> Result<(Graph, Vec<PathBuf>)> {
    let graph = model.graph.as_ref().ok_or_else(|| damaged("it has no graph"))?;
    let mut walker = Walker {
        emitter: OnnxEmitter::new(),
        tensors: TensorReader::new(options.path, options.load),
        functions: model.functions.iter().map(|f| ((&*f.domain, &*f.name, &*f.overload), f)).collect(),
        declared: ports::DeclaredShapes::of(graph),
        visited: 0,
    };
    walker.emitter.set_data_sizes(options.data_size, options.pad_results);
    walker.check_supported(&graph.node).map_err(|_| walker.refusal(graph))?;
    // A model may use only the ops of another domain.
    let opset = opset(&model.opset_import)?.or(model.opset_import.first().map(|_| NEWEST_OPSET));
    let mut scope = Scope { opset: opset.ok_or_else(|| damaged("it names no opset"))?, ..Scope::default() };
    walker.initializers(graph, &mut scope)?;
    let open = ports::inputs(&walker.emitter, graph, options, shapes_of, &mut scope)?;
    match walker.nodes(&graph.node, &mut scope).and_then(|()| ports::outputs(&walker.emitter, graph, &scope)) {
        Err(Error::UnsupportedOps(_)) => Err(walker.refusal(graph)),
        Err(error) => Err(error.with_open_sizes(&open)),
        Ok(()) => Ok((walker.emitter.finish()?, walker.tensors.files.into_keys().collect())),
    }
}

fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

fn opset(imports: &[OperatorSet]) -> Result<Option<i64>> {
    let version = imports.iter().find(|set| is_standard(&set.domain)).map(|set| set.version);
    if let Some(version) = version {
        ensure!(version <= NEWEST_OPSET, "opset {version} is too new; export with opset {NEWEST_OPSET} or lower");
    }
    Ok(version)
}

/// The op as the table spells it: with its domain, unless that is the standard one.
fn op_name(node: &NodeProto) -> String {
    if is_standard(&node.domain) { node.op_type.clone() } else { format!("{}.{}", node.domain, node.op_type) }
}

fn node_name(node: &NodeProto) -> &str {
    [&node.name].into_iter().chain(&node.output).find(|name| !name.is_empty()).unwrap_or(&node.op_type)
}

/// What the nodes of one graph or function see.
#[derive(Clone, Default)]
pub(super) struct Scope<'m> {
    pub(super) values: HashMap<&'m str, Value>,
    /// Those of the call, inside a function.
    attributes: Attributes<'m>,
    opset: i64,
    /// The calls that led here, for the names of nodes.
    prefix: String,
    depth: usize,
}

impl<'m> Scope<'m> {
    pub(super) fn value(&self, name: &str) -> Result<Value> {
        self.values.get(name).copied().ok_or_else(|| fault!("`{name}` is used before anything defines it"))
    }

    fn attributes_of(&self, node: &'m NodeProto) -> Attributes<'m> {
        let resolved = node.attribute.iter().filter_map(|attribute| match attribute.ref_attr_name.as_str() {
            "" => Some((attribute.name.as_str(), attribute)),
            outer => Some((attribute.name.as_str(), *self.attributes.get(outer)?)),
        });
        resolved.collect()
    }
}

struct Walker<'m> {
    emitter: OnnxEmitter,
    tensors: TensorReader<'m>,
    /// By domain, name and overload.
    functions: HashMap<(&'m str, &'m str, &'m str), &'m FunctionProto>,
    declared: ports::DeclaredShapes<'m>,
    visited: usize,
}

impl<'m> Walker<'m> {
    fn function(&self, node: &NodeProto) -> Option<&'m FunctionProto> {
        self.functions.get(&(&*node.domain, &*node.op_type, &*node.overload)).copied()
    }

    fn is_supported(&self, node: &NodeProto) -> bool {
        let op = op_name(node);
        self.function(node).is_some() || ops::find(&op).is_some() || ops::STRUCTURAL.contains(&op.as_str())
    }

    /// The ops that have no translation, among these nodes and in the functions that they call. A branch that is never
    /// taken may have any op, so the graphs of attributes count only `with_bodies`.
    fn unsupported(&self, nodes: &'m [NodeProto], with_bodies: bool) -> Unsupported {
        let (mut lists, mut seen, mut unsupported) = (vec![nodes], HashSet::new(), Unsupported::default());
        while let Some(list) = lists.pop() {
            for node in list {
                if let Some(function) = self.function(node) {
                    lists.extend(seen.insert((op_name(node), &node.overload)).then_some(&*function.node));
                } else if !self.is_supported(node) {
                    unsupported.add(&op_name(node), node_name(node));
                } else if with_bodies {
                    lists.extend(wiring::bodies(node).map(|body| &*body.node));
                }
            }
        }
        unsupported
    }

    fn check_supported(&self, nodes: &'m [NodeProto]) -> Result<()> {
        let unsupported = self.unsupported(nodes, false);
        if unsupported.ops.is_empty() { Ok(()) } else { Err(Error::UnsupportedOps(unsupported)) }
    }

    /// Lists all of a model's unsupported ops. If none lies in a function or a body, it also tells where to cut.
    fn refusal(&self, graph: &'m GraphProto) -> Error {
        let mut unsupported = self.unsupported(&graph.node, true);
        let outermost = graph.node.iter().filter(|node| !self.is_supported(node)).count();
        if unsupported.ops.values().map(Vec::len).sum::<usize>() == outermost {
            let [inputs, outputs] = [&graph.input, &graph.output].map(|ports| wiring::names(ports));
            let cuts = wiring::of(&graph.node).around(|at| self.is_supported(&graph.node[at]), &inputs, &outputs);
            [unsupported.before, unsupported.after] = cuts.map(|names| names.into_iter().map(str::to_owned).collect());
        }
        Error::UnsupportedOps(unsupported)
    }

    fn constant(&mut self, proto: &TensorProto) -> Result<Value> {
        self.emitter.stored_constant(self.tensors.read(proto)?, proto.data_type)
    }

    fn initializers(&mut self, graph: &'m GraphProto, scope: &mut Scope<'m>) -> Result<()> {
        for proto in &graph.initializer {
            self.emitter.set_source(&proto.name);
            scope.values.insert(&proto.name, self.constant(proto)?);
        }
        Ok(())
    }

    fn nodes(&mut self, nodes: &'m [NodeProto], scope: &mut Scope<'m>) -> Result<()> {
        ensure!(scope.depth <= MAX_DEPTH, "functions and branches nest more than {MAX_DEPTH} deep");
        for node in wiring::of(nodes).order(0..nodes.len(), &[]).into_iter().map(|at| &nodes[at]) {
            self.count_visit()?;
            let (op, name) = (op_name(node), format!("{}{}", scope.prefix, node_name(node)));
            self.node(node, &op, &name, scope).map_err(|error| error.at(&op, &name))?;
        }
        Ok(())
    }

    fn count_visit(&mut self) -> Result<()> {
        self.visited += 1;
        ensure!(self.visited <= MAX_NODES, "the model has more than {MAX_NODES} nodes once functions are inlined");
        Ok(())
    }

    fn node(&mut self, node: &'m NodeProto, op: &str, name: &str, scope: &mut Scope<'m>) -> Result<()> {
        self.emitter.set_source(name);
        let inputs = node.input.iter().map(|name| (!name.is_empty()).then(|| scope.value(name)).transpose());
        let (inputs, attributes) = (inputs.collect::<Result<Vec<_>>>()?, scope.attributes_of(node));
        let results = if let Some(function) = self.function(node) {
            self.call(function, &inputs, attributes, name, scope)?
        } else if ops::STRUCTURAL.contains(&op) {
            self.structural(op, name, &inputs, &attributes, scope)?
        } else {
            let tensor = attributes.get("value").and_then(|value| value.t.as_deref());
            let tensor = tensor.map(|proto| self.constant(proto)).transpose()?;
            let translator = ops::find(op).ok_or_else(|| fault!("the op is not supported"))?;
            let is_float64 = inputs.iter().flatten().chain(&tensor).any(|&input| self.emitter.is_float64(input));
            let view = Node::new(&self.emitter, scope.opset, inputs, node, &self.declared, attributes, tensor);
            let results = self.emitter.in_float64(is_float64, || translator.apply(&view))?;
            if is_float64 && !matches!(op, "Cast" | "CastLike") {
                self.emitter.mark_float64(&results);
            }
            view.check_all_read()?;
            results
        };
        for (index, output) in node.output.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            let result =
                results.get(index).ok_or_else(|| fault!("its result {index}, `{output}`, is not supported"))?;
            scope.values.insert(output, *result);
        }
        Ok(())
    }

    fn call(
        &mut self,
        function: &'m FunctionProto,
        inputs: &[Option<Value>],
        attributes: Attributes<'m>,
        name: &str,
        caller: &Scope,
    ) -> Result<Vec<Value>> {
        let defaults = function.attribute_proto.iter().map(|attribute| (attribute.name.as_str(), attribute));
        let mut scope = Scope {
            values: function.input.iter().zip(inputs).filter_map(|(name, value)| Some((&**name, (*value)?))).collect(),
            attributes: defaults.chain(attributes).collect(),
            opset: opset(&function.opset_import)?.unwrap_or(caller.opset),
            prefix: format!("{name}/"),
            depth: caller.depth + 1,
        };
        self.nodes(&function.node, &mut scope)?;
        function.output.iter().map(|name| scope.value(name)).collect()
    }
}
