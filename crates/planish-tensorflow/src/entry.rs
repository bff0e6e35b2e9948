//! Where a model begins and ends: its inputs, its outputs and its state.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::rc::Rc;

use planish_import::{Error, Inputs, Result, ensure, fault};
use planish_ir::{DType, Dim, Graph, Shape, Tensor, Type, Value};

use crate::ReadOptions;
use crate::bundle::Bundle;
use crate::item::Item;
use crate::proto::{GraphDef, NodeDef, SavedModel, ShapeProto};
use crate::routine::{Edge, GraphRoutine, Nodes};
use crate::tensors::{FLOAT, dtype};
use crate::walk::{GraphScope, ModelContext, Place};

const DEFAULT_SIGNATURE: &str = "serving_default";
/// Ops whose names begin so are no outputs, even if nothing reads them.
const SINKS: &[&str] =
    &["Assert", "Assign", "Exit", "MergeV2Checkpoints", "NoOp", "Placeholder", "PrintV2", "Restore", "Save", "Switch"];

/// A port has no edge if it is a [cut](crate::cuts) at the node of its name.
struct EntryInput<'m> {
    name: &'m str,
    edge: Option<Edge<'m>>,
    dtype: Result<DType>,
    sizes: Option<Vec<i64>>,
}

#[derive(Clone, Copy)]
struct EntryOutput<'m> {
    name: &'m str,
    edge: Option<Edge<'m>>,
    is_half: bool,
}

/// What a walk over the model leaves.
struct Walked<'a> {
    scope: GraphScope<'a>,
    /// What each variable held at the start.
    starts: BTreeMap<Rc<str>, Value>,
    /// For each output.
    results: Vec<Item>,
}

type InitialValues = BTreeMap<Rc<str>, Result<Tensor>>;

pub(crate) struct EntryPoint<'m> {
    library: ModelContext<'m>,
    nodes: Rc<Nodes<'m>>,
    inputs: Vec<EntryInput<'m>>,
    outputs: Vec<EntryOutput<'m>>,
    /// What the walk also goes to, so that it comes by the nodes that are fetched.
    further_ends: Vec<Edge<'m>>,
    /// Whether inputs that no output needs are dropped.
    is_cut: bool,
    /// The node that gives the variables their values from the bundle.
    restore: Option<&'m str>,
}

impl<'m> EntryPoint<'m> {
    pub(crate) fn of_signature(
        model: &'m SavedModel,
        bundle: &'m Result<Bundle>,
        options: &ReadOptions<'m>,
    ) -> Result<Self> {
        let serves = |tags: &[String]| tags == ["serve"];
        let meta = model.meta_graphs.iter().find(|meta| meta.info.as_ref().is_some_and(|info| serves(&info.tags)));
        let found = meta.or(model.meta_graphs.first()).and_then(|meta| Some((meta, meta.graph.as_ref()?)));
        let (meta, graph) = found.ok_or_else(|| Error::damaged("a SavedModel", "it has no graph"))?;
        let names: Vec<&str> =
            meta.signatures.keys().map(|name| &**name).filter(|name| !name.starts_with("__")).collect();
        ensure!(!names.is_empty(), "it has no signature; save it with `signatures=`, or with Keras's `model.export`");
        let name = options.signature.unwrap_or(if let [only] = names[..] { only } else { DEFAULT_SIGNATURE });
        let signature = meta.signatures.get(name);
        let signature = signature
            .ok_or_else(|| fault!("it has no signature {name:?}; choose one of {names:?} with --signature"))?;

        let nodes = Nodes::new(&graph.nodes);
        let ports = || signature.inputs.iter().chain(&signature.outputs);
        if let Some((name, _)) = ports().find(|(_, info)| info.name.is_empty()) {
            return Err(fault!("`{name}` is sparse or ragged, and only dense tensors are supported"));
        }
        let inputs = signature.inputs.iter().map(|(name, info)| {
            let sizes = info.shape.as_ref().and_then(ShapeProto::sizes);
            EntryInput { name, edge: Some(nodes.edge(&info.name)), dtype: dtype(info.dtype), sizes }
        });
        let outputs = signature.outputs.iter().map(|(name, info)| EntryOutput {
            name,
            edge: Some(nodes.edge(&info.name)),
            is_half: is_half(info.dtype),
        });
        let (inputs, outputs) = (inputs.collect(), outputs.collect());
        let restore = meta.saver.as_ref().map(|saver| &*saver.restore_op).filter(|name| !name.is_empty());
        let library = ModelContext::new(graph, Some(bundle), options.list_capacity);
        let whole = Self { library, nodes, inputs, outputs, further_ends: Vec::new(), is_cut: false, restore };
        if options.feeds.is_empty() && options.fetches.is_empty() { Ok(whole) } else { whole.cut(options) }
    }

    /// The part of a signature from the feeds to the fetches. Each is one of its keys, or a node.
    fn cut(mut self, options: &ReadOptions<'m>) -> Result<Self> {
        let fed: Vec<&str> = options.feeds.iter().map(|name| &**name).collect();
        let fed: Vec<_> = fed.into_iter().filter(|name| self.inputs.iter().all(|input| input.name != *name)).collect();
        let at_node = |name| EntryOutput { name, edge: None, is_half: false };
        let all_outputs = std::mem::replace(&mut self.outputs, fed.iter().copied().map(at_node).collect());
        self.further_ends = all_outputs.iter().filter_map(|output| output.edge).collect();
        let feeds = if fed.is_empty() { Vec::new() } else { self.as_inputs(options)? };
        self.inputs.splice(0..0, feeds);
        let fetch =
            |name: &'m String| all_outputs.iter().copied().find(|own| own.name == name).unwrap_or(at_node(name));
        self.outputs =
            if options.fetches.is_empty() { all_outputs.clone() } else { options.fetches.iter().map(fetch).collect() };
        Ok(Self { is_cut: true, ..self })
    }

    /// The outputs as inputs. Each has the type that the walk finds for it, or else the one that its node declares.
    fn as_inputs(&self, options: &ReadOptions) -> Result<Vec<EntryInput<'m>>> {
        let is_own = |name: &String| self.inputs.iter().any(|input| input.name == name);
        let shapes: Vec<_> = options.shapes.iter().filter(|(name, _)| is_own(name)).cloned().collect();
        let constants: Vec<_> = options.constants.iter().filter(|(name, _)| is_own(name)).cloned().collect();
        let options = ReadOptions { shapes: &shapes, constants: &constants, ..*options };
        let types = self.input_types(&options, |_| None)?;
        let scope = self.walk(&types, &options, &self.restored()?, &BTreeSet::new())?.scope;
        self.library.take_unsupported();
        let input = |output: &EntryOutput<'m>| {
            let (def, index, item) = scope.cuts.borrow().found(output.name)?;
            let (dtype, sizes) = match scope.read(&item).tensor().map(|value| scope.ty(value)) {
                Ok(ty) => (
                    Ok(ty.dtype),
                    Some(ty.shape.iter().map(|dim| dim.fixed().map_or(-1, |size| size as i64)).collect()),
                ),
                Err(_) => (dtype(declared_dtype(def)), declared_sizes(def, Edge::data("", index))),
            };
            Ok(EntryInput { name: output.name, edge: None, dtype, sizes })
        };
        self.outputs.iter().map(input).collect()
    }

    pub(crate) fn of_graph(graph: &'m GraphDef, options: &ReadOptions<'m>) -> Result<Self> {
        let nodes = Nodes::new(&graph.nodes);
        let input = |name: &'m str| {
            let edge = nodes.edge(name);
            let node = nodes.get(edge.node)?;
            Ok(EntryInput {
                name,
                edge: Some(edge),
                dtype: dtype(declared_dtype(node)),
                sizes: declared_sizes(node, edge),
            })
        };
        let output = |name: &'m str| {
            let edge = nodes.edge(name);
            ensure!(edge.output.is_some(), "`{name}` names no tensor");
            Ok(EntryOutput { name, edge: Some(edge), is_half: is_half(declared_dtype(nodes.get(edge.node)?)) })
        };
        let mut fetches: Vec<&str> = options.fetches.iter().map(|name| &**name).collect();
        if fetches.is_empty() {
            fetches = unconsumed(&nodes, graph);
        }
        ensure!(!fetches.is_empty(), "no node of the graph is an output; name one with --fetch");
        let outputs = fetches.into_iter().map(output).collect::<Result<Vec<_>>>()?;
        let mut inputs = options.feeds.iter().map(|name| input(name)).collect::<Result<Vec<_>>>()?;
        let needed = routine(&nodes, &inputs, &outputs).order()?;
        let needed: HashSet<_> = needed.into_iter().map(|node| &node.name).collect();
        for node in graph.nodes.iter().filter(|node| is_placeholder(node) && needed.contains(&node.name)) {
            inputs.push(input(&node.name)?);
        }
        Ok(Self {
            library: ModelContext::new(graph, None, options.list_capacity),
            nodes,
            inputs,
            outputs,
            further_ends: Vec::new(),
            is_cut: false,
            restore: None,
        })
    }

    pub(crate) fn import(&self, options: &ReadOptions) -> Result<Graph> {
        let initial = self.restored()?;
        let types = self.input_types(options, |types| {
            let graph = self.graph_for(types, options, &initial).ok();
            self.library.take_unsupported();
            graph
        })?;
        let graph = self.graph_for(&types, options, &initial);
        let example = |(input, ty): (&EntryInput, &Type)| {
            let sizes: Vec<_> = ty.shape.iter().map(|dim| dim.fixed().unwrap_or(1).to_string()).collect();
            ty.shape.fixed().is_none().then(|| format!("--shape {}={}", input.name, sizes.join(",")))
        };
        let open: Vec<_> = self.inputs.iter().zip(&types).filter_map(example).collect();
        graph.map_err(|error| match error {
            Error::UnsupportedOps(_) => self.library.take_unsupported(),
            _ => error.with_open_sizes(&open),
        })
    }

    fn graph_for(&self, types: &[Type], options: &ReadOptions, initial: &InitialValues) -> Result<Graph> {
        // Variables are constants until a run shows that they change.
        let mut state = BTreeSet::new();
        loop {
            if let Some(graph) = self.attempt(types, options, initial, &mut state)? {
                return Ok(graph);
            }
        }
    }

    /// `trial` reads the model for other types.
    fn input_types(&self, options: &ReadOptions, trial: impl FnOnce(&[Type]) -> Option<Graph>) -> Result<Vec<Type>> {
        let names: Vec<&str> = self.inputs.iter().map(|input| input.name).collect();
        for name in options.shapes.iter().map(|(name, _)| name).chain(options.constants.iter().map(|(name, _)| name)) {
            ensure!(names.contains(&name.as_str()), "there is no input {name:?}; the inputs are {names:?}");
        }
        let input_type = |input: &EntryInput| {
            let name = input.name;
            let dtype = input.dtype.clone().map_err(|error| fault!("input `{name}`: {error}"))?;
            let dim = |(axis, &size): (usize, &i64)| match usize::try_from(size) {
                Ok(size) => size.into(),
                Err(_) if axis == 0 => Dim::symbol("batch"),
                Err(_) => Dim::symbol(&format!("{name}_{axis}")),
            };
            let declared = input.sizes.as_ref().map(|sizes| sizes.iter().enumerate().map(dim).collect::<Shape>());
            let Some((_, sizes)) = options.shapes.iter().rfind(|(given, _)| given == name) else {
                let numbers = options.constants.iter().rfind(|(given, _)| given == name).map(|(_, all)| all.len());
                let shape =
                    declared.or(numbers.map(|count| if count == 1 { Shape::default() } else { [count].into() }));
                let unranked = || fault!("input `{name}` has no known rank; give its sizes with --shape {name}=…");
                return Ok(Type::new(dtype, shape.ok_or_else(unranked)?));
            };
            // Old graphs write an unknown shape as that of a scalar.
            if let Some(shape) = declared.filter(|shape| shape.rank() > 0) {
                let agrees = |(dim, &size): (&Dim, &usize)| dim.fixed().is_none_or(|fixed| fixed == size);
                let fits = shape.rank() == sizes.len() && shape.iter().zip(sizes).all(agrees);
                ensure!(fits, "input `{name}` has shape {shape}, which {sizes:?} does not fit");
            }
            Ok(Type::new(dtype, &sizes[..]))
        };
        let types = self.inputs.iter().map(input_type).collect::<Result<Vec<_>>>()?;
        let typed = |shapes: &[Shape]| -> Vec<Type> {
            types.iter().zip(shapes).map(|(ty, shape)| Type::new(ty.dtype, shape.clone())).collect()
        };
        let shapes: Vec<_> = types.iter().map(|ty| ty.shape.clone()).collect();
        let ReadOptions { ranges, constants, .. } = *options;
        let inputs =
            Inputs { names: &names, shapes: &shapes, is_unnamed: &|_, _| true, numbers: &[], ranges, constants };
        let shapes = inputs.separated(|shapes| trial(&typed(shapes)));
        Ok(typed(&options.ranges.apply(&names, &shapes)?))
    }

    /// Runs the model's own restore op, as TensorFlow's loader does: only that knows which key belongs to a variable.
    fn restored(&self) -> Result<InitialValues> {
        let scope = GraphScope::new(&self.library, "restore");
        let results = self.restore.map(Edge::control).into_iter().collect();
        scope.run(
            &GraphRoutine { nodes: self.nodes.clone(), parameters: Vec::new(), results },
            &[],
            &Place::default(),
        )?;
        self.library.take_unsupported();
        let tensor = |item: &Item| scope.known(item.tensor()?).ok_or_else(|| fault!("a variable is not stored whole"));
        Ok(scope.variables.take().iter().map(|(key, item)| (key.clone(), tensor(item))).collect())
    }

    /// Runs the model symbolically, with these variables as state.
    fn walk(
        &self,
        types: &[Type],
        options: &ReadOptions,
        initial: &InitialValues,
        state: &BTreeSet<Rc<str>>,
    ) -> Result<Walked<'_>> {
        let scope = GraphScope::new(&self.library, "main");
        scope.set_data_sizes(None, options.pad_results);
        let mut arguments = Vec::new();
        for (input, ty) in self.inputs.iter().zip(types) {
            scope.set_source(input.name);
            let value = match options.constants.iter().rfind(|(given, _)| given == input.name) {
                Some((_, numbers)) => scope.constant_input(input.name, ty, numbers)?,
                None => scope.input(input.name, ty.clone())?,
            };
            let item = Item::Tensor(scope.widen_half(value)?);
            if input.edge.is_some() { arguments.push(item) } else { scope.cuts.borrow_mut().feed(input.name, item) }
        }
        let mut starts = BTreeMap::new();
        for (key, tensor) in initial {
            let define = |tensor: Tensor| match state.contains(key) {
                true => scope.input(&state_name(key), tensor.ty()),
                false => Ok(scope.constant(tensor)),
            };
            let value = tensor.clone().and_then(define).inspect(|&value| _ = starts.insert(key.clone(), value));
            scope.variables.borrow_mut().insert(key.clone(), value.into());
        }

        let at_nodes = self.outputs.iter().filter(|output| output.edge.is_none());
        at_nodes.for_each(|output| scope.cuts.borrow_mut().watch(output.name));
        let mut routine = routine(&self.nodes, &self.inputs, &self.outputs);
        routine.results.extend(&self.further_ends);
        let mut at_edges = scope.run(&routine, &arguments, &Place::default())?.into_iter();
        let result = |output: &EntryOutput| match output.edge {
            Some(_) => at_edges.next().ok_or_else(|| fault!("`{}` names no tensor", output.name)),
            None => Ok(scope.cuts.borrow().found(output.name)?.2),
        };
        let results = self.outputs.iter().map(result).collect::<Result<_>>()?;
        Ok(Walked { scope, starts, results })
    }

    /// The graph; or nothing, if `state` has had to grow.
    fn attempt(
        &self,
        types: &[Type],
        options: &ReadOptions,
        initial: &InitialValues,
        state: &mut BTreeSet<Rc<str>>,
    ) -> Result<Option<Graph>> {
        let Walked { scope, starts, results } = self.walk(types, options, initial, state)?;
        for (output, item) in self.outputs.iter().zip(results) {
            scope.set_source(output.name);
            let value = scope.read(&item).tensor().and_then(|value| scope.padded_output(output.name, value));
            let value = value.map_err(|error| error.at("output", output.name))?;
            let is_half = output.is_half && scope.dtype(value) == DType::F32;
            scope.output(output.name, if is_half { scope.cast(value, DType::F16)? } else { value });
        }
        scope.output_counts()?;
        let known = state.len();
        let has_changed =
            |key: &&Rc<str>| starts.get(&***key).is_some_and(|&start| scope.variable(key).parts() != [start]);
        state.extend(initial.keys().filter(has_changed).cloned());
        if state.len() > known {
            return Ok(None);
        }
        for key in state.iter() {
            scope.output(&state_name(key), scope.variable(key).tensor()?);
        }
        scope.builder.borrow_mut().set_state(state.iter().map(|key| initial[key].clone()).collect::<Result<_>>()?);
        let graph = scope.emitter.finish()?;
        Ok(Some(if self.is_cut { without_unused_inputs(&graph)? } else { graph }))
    }
}

/// An input also counts as used if it is the first to tell a size that a node needs.
fn without_unused_inputs(graph: &Graph) -> Result<Graph> {
    let (uses, first_state) = (graph.use_counts(), graph.caller_inputs().len());
    let is_read = |at: usize| at >= first_state || uses[graph.inputs()[at].value.index()] > 0;
    let symbols_of = |at: usize| graph.ty(graph.inputs()[at].value).shape.symbols().cloned();
    let of_bodies = graph.nodes().iter().flat_map(|node| node.op.bodies()).flat_map(|body| body.symbols());
    let mut untold: BTreeSet<_> = graph.nodes().iter().flat_map(|node| node.op.symbols()).chain(of_bodies).collect();
    (0..graph.inputs().len())
        .filter(|&at| is_read(at))
        .flat_map(symbols_of)
        .for_each(|symbol| _ = untold.remove(&symbol));
    let is_needed = |&at: &usize| is_read(at) || symbols_of(at).filter(|symbol| untold.remove(symbol)).count() > 0;
    let named = |port: &planish_ir::Port| (port.name.clone(), port.value);
    let inputs = (0..graph.inputs().len()).filter(is_needed).map(|at| named(&graph.inputs()[at]));
    let mut part = graph.extract(graph.name(), inputs, graph.nodes(), graph.outputs().iter().map(named))?;
    part.set_state(graph.state().to_vec());
    Ok(part.finish()?)
}

fn state_name(key: &str) -> String {
    format!("variables/{key}")
}

fn routine<'m>(nodes: &Rc<Nodes<'m>>, inputs: &[EntryInput<'m>], outputs: &[EntryOutput<'m>]) -> GraphRoutine<'m> {
    let parameters = inputs.iter().filter_map(|input| Some(vec![input.edge?])).collect();
    GraphRoutine {
        nodes: nodes.clone(),
        parameters,
        results: outputs.iter().filter_map(|output| output.edge).collect(),
    }
}

fn is_half(code: i32) -> bool {
    matches!(dtype(code), Ok(DType::F16))
}

fn is_placeholder(node: &NodeDef) -> bool {
    matches!(&*node.op, "Placeholder" | "PlaceholderV2")
}

/// The nodes that nothing reads or waits for. Stray constants count only if there is nothing else.
fn unconsumed<'m>(nodes: &Nodes<'m>, graph: &'m GraphDef) -> Vec<&'m str> {
    let edges = graph.nodes.iter().flat_map(|node| &node.inputs).map(|input| nodes.edge(input));
    let consumed: HashSet<_> = edges.map(|edge| edge.node).collect();
    let is_output =
        |node: &&NodeDef| !consumed.contains(&*node.name) && !SINKS.iter().any(|sink| node.op.starts_with(sink));
    let (constants, others): (Vec<_>, Vec<_>) =
        graph.nodes.iter().filter(is_output).partition(|node| node.op == "Const");
    (if others.is_empty() { constants } else { others }).into_iter().map(|node| &*node.name).collect()
}

/// The element type of a node's result, as far as its attributes tell.
fn declared_dtype(node: &NodeDef) -> i32 {
    let found = ["dtype", "DstT", "out_type", "output_type", "T"].iter().find_map(|&name| node.attributes.get(name));
    found.map_or(FLOAT, |attribute| attribute.dtype)
}

fn declared_sizes(node: &NodeDef, edge: Edge) -> Option<Vec<i64>> {
    let own = node.attributes.get("shape").and_then(|attribute| attribute.shape.as_ref());
    own.or_else(|| node.attributes.get("_output_shapes")?.list.as_ref()?.shapes.get(edge.output?))?.sizes()
}
