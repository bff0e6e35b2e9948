//! Runs the nodes of a routine symbolically.
//!
//! Each node is visited after its inputs, and its translator adds ops to the graph in place of computing numbers. What
//! flows along an edge is an [`Item`]: a tensor, a list or a variable's handle. Variables and lists thus exist only during
//! the walk, which follows their contents as they change. A node that cannot be translated gives a failed item, which is
//! an error only if it reaches an output.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use planish_import::{Emitter, Error, Result, Unsupported, ensure, fault};
use planish_ir::Value;

use crate::bundle::Bundle;
use crate::cuts::{Cuts, result_name};
use crate::frames::{self, Predicates};
use crate::item::Item;
use crate::node::Node;
use crate::proto::{FunctionDef, GraphDef, NodeDef};
use crate::routine::{Edge, GraphRoutine};
use crate::tensors::DOUBLE;
use crate::{loops, ops};

/// Functions may call themselves, or each other many times over.
const MAX_DEPTH: usize = 32;
const MAX_NODES: usize = 1 << 20;

/// What all routines of a model share.
pub(crate) struct ModelContext<'m> {
    functions: HashMap<&'m str, &'m FunctionDef>,
    pub(crate) bundle: Option<&'m Result<Bundle>>,
    pub(crate) list_capacity: Option<usize>,
    /// The nodes that were met whose ops have no translation.
    unsupported: RefCell<Unsupported>,
    visited: Cell<usize>,
}

impl<'m> ModelContext<'m> {
    pub(crate) fn new(graph: &'m GraphDef, bundle: Option<&'m Result<Bundle>>, list_capacity: Option<usize>) -> Self {
        let functions = graph.library.iter().flat_map(|library| &library.functions);
        let functions =
            functions.filter_map(|function| Some((&*function.signature.as_ref()?.name, function))).collect();
        Self { functions, bundle, list_capacity, unsupported: RefCell::default(), visited: Cell::new(0) }
    }

    pub(crate) fn function(&self, name: &str) -> Result<GraphRoutine<'m>> {
        GraphRoutine::of_function(self.functions.get(name).ok_or_else(|| fault!("there is no function `{name}`"))?)
    }

    /// Takes the list of unsupported ops so far.
    pub(crate) fn take_unsupported(&self) -> Error {
        let mut unsupported = self.unsupported.take();
        // A node is met again each time that its function or its loop is walked.
        for names in unsupported.ops.values_mut().chain([&mut unsupported.before, &mut unsupported.after]) {
            *names = names.drain(..).collect::<BTreeSet<_>>().into_iter().collect();
        }
        Error::UnsupportedOps(unsupported)
    }
}

/// One graph in the making: the model's, or the body of a loop or a branch. Dereferences to its [`Emitter`].
pub(crate) struct GraphScope<'m> {
    pub(crate) library: &'m ModelContext<'m>,
    pub(crate) emitter: Emitter,
    /// What each variable holds now.
    pub(crate) variables: RefCell<BTreeMap<Rc<str>, Item>>,
    pub(crate) cuts: RefCell<Cuts<'m>>,
}

/// Where a node stands among the calls that led to it.
#[derive(Clone, Default)]
pub(crate) struct Place {
    pub(crate) name: String,
    depth: usize,
}

impl Place {
    /// A node in a function that this one calls. Its name begins with the caller's layer, unless it does so already.
    fn inner(&self, name: &str) -> Self {
        let layer = &self.name[..self.name.rfind('/').map_or(0, |slash| slash + 1)];
        let name = if name.starts_with(layer) { name.to_owned() } else { format!("{layer}{name}") };
        Self { name, depth: self.depth + 1 }
    }
}

impl<'m> GraphScope<'m> {
    pub(crate) fn new(library: &'m ModelContext<'m>, name: &str) -> Self {
        Self { library, emitter: Emitter::new(name), variables: RefCell::default(), cuts: RefCell::default() }
    }

    pub(crate) fn variable(&self, key: &str) -> Item {
        let unset =
            || Item::Failed(fault!("the variable `{key}` has no value; freeze the graph, or give a SavedModel"));
        self.variables.borrow().get(key).cloned().unwrap_or_else(unset)
    }

    /// An item, or what it holds if it is a variable: in TensorFlow 1 any op can read one.
    pub(crate) fn read(&self, item: &Item) -> Item {
        if let Item::Variable(key) = item { self.variable(key) } else { item.clone() }
    }

    pub(crate) fn run(&self, routine: &GraphRoutine<'m>, arguments: &[Item], caller: &Place) -> Result<Vec<Item>> {
        ensure!(caller.depth <= MAX_DEPTH, "functions and loops nest more than {MAX_DEPTH} deep");
        let (wanted, given) = (routine.parameters.len(), arguments.len());
        ensure!(wanted == given, "a function with {wanted} parameters gets {given} arguments");
        let mut walk = Walk { scope: self, routine, fed: HashMap::new(), done: HashMap::new() };
        for (edges, argument) in routine.parameters.iter().zip(arguments) {
            walk.fed.extend(edges.iter().map(|&edge| (edge, argument.clone())));
        }
        for def in routine.order()? {
            let visited = self.library.visited.replace(self.library.visited.get() + 1);
            ensure!(visited < MAX_NODES, "the model has more than {MAX_NODES} nodes once functions are inlined");
            if !walk.done.contains_key(&*def.name) {
                walk.visit(def, caller);
            }
        }
        Ok(routine.results.iter().filter(|edge| edge.output.is_some()).map(|&edge| walk.item(edge)).collect())
    }
}

impl std::ops::Deref for GraphScope<'_> {
    type Target = Emitter;

    fn deref(&self) -> &Emitter {
        &self.emitter
    }
}

struct Walk<'a, 'm> {
    scope: &'a GraphScope<'m>,
    routine: &'a GraphRoutine<'m>,
    fed: HashMap<Edge<'m>, Item>,
    done: HashMap<&'m str, Done>,
}

struct Done {
    results: Result<Vec<Item>>,
    guards: Predicates,
    /// Of a `Switch`.
    predicate: Option<Value>,
}

impl<'m> Walk<'_, 'm> {
    fn item(&self, edge: Edge) -> Item {
        let computed = || match &self.done.get(edge.node)?.results {
            Ok(items) => items.get(edge.output?).cloned(),
            Err(error) => Some(Item::Failed(error.clone())),
        };
        let absent = || Item::Failed(fault!("an output of node `{}` is absent or not supported", edge.node));
        self.fed.get(&edge).cloned().or_else(computed).unwrap_or_else(absent)
    }

    fn guards(&self, edge: Edge) -> Predicates {
        let Some(done) = self.done.get(edge.node) else { return Predicates::new() };
        let side = done.predicate.zip(edge.output.map(|output| output == 1));
        done.guards.clone().into_iter().chain(side).collect()
    }

    /// Notes where a cut would be rid of an unsupported node: at what it reads, or if no node computes that, behind it.
    fn suggest_cut(&self, node: &Node, caller: &Place) {
        let library = self.scope.library;
        // A frozen graph is cut only at its outermost nodes.
        if self.scope.is_in_body() || (library.bundle.is_none() && caller.depth > 0) {
            return;
        }
        let is_computed = |edge: &Edge| {
            let is_of_inputs = |x| !self.scope.is_weights(x) && self.scope.builder.borrow().producer(x).is_some();
            edge.output.is_some() && !self.fed.contains_key(edge) && self.item(*edge).tensor().is_ok_and(is_of_inputs)
        };
        let named = |edge: Edge| result_name(&caller.inner(edge.node).name, edge.output.unwrap_or(0));
        let mut unsupported = library.unsupported.borrow_mut();
        unsupported.before.extend(self.routine.nodes.inputs(node.def).into_iter().filter(is_computed).map(named));
        let is_first = node.inputs.iter().all(|item| !matches!(item, Item::Failed(_)));
        match is_first && unsupported.ops.values().flatten().all(|name| *name == node.place.name) {
            true => unsupported.after.push(node.place.name.clone()),
            false => unsupported.after.clear(),
        }
    }

    fn visit(&mut self, def: &'m NodeDef, caller: &Place) {
        let (scope, nodes, place) = (self.scope, &self.routine.nodes, caller.inner(&def.name));
        scope.set_source(&place.name);
        let edges = nodes.inputs(def);
        let data = || edges.iter().copied().filter(|edge| edge.output.is_some());
        let node = Node { scope, def, place, inputs: data().map(|edge| self.item(edge)).collect() };
        let mut guards: Predicates = edges.iter().flat_map(|&edge| self.guards(edge)).collect();
        let (mut predicate, frame) = (None, nodes.frames.get(&*def.name));
        let op = def.op.strip_prefix("Ref").unwrap_or(&def.op);
        let results = if op == "Merge" {
            let merged = frames::merge(scope, data().map(|edge| (self.item(edge), self.guards(edge))).collect());
            guards = merged.as_ref().map(|(_, guards)| guards.clone()).unwrap_or_default();
            merged.map(|(item, _)| vec![item])
        } else if frames::is_never_taken(scope, &guards) {
            Err(fault!("its branch is never taken"))
        } else if op == "Switch" {
            node.input(1).and_then(|value| {
                predicate = Some(value);
                Ok(vec![node.item(0)?; 2])
            })
        } else {
            let is_sure = guards.keys().all(|&predicate| scope.known(predicate).is_some());
            with_effects(&node, is_sure, || match frame.map(|frame| frame.routines(nodes)) {
                Some([condition, body]) => loops::repeat(&node, &condition, &body),
                None => translate(&node, op),
            })
        };
        if matches!(results, Err(Error::UnsupportedOps(_))) && ops::find(op).is_none() && frame.is_none() {
            self.suggest_cut(&node, caller);
        }
        let results = scope.cuts.borrow_mut().pass(&node.place.name, def, results.map_err(|error| node.blame(error)));
        for &(exit, variable) in frame.iter().flat_map(|frame| &frame.exits) {
            let results = results.clone().map(|items| vec![items[variable].clone()]);
            self.done.insert(exit, Done { results, guards: guards.clone(), predicate });
        }
        self.done.entry(&def.name).or_insert(Done { results, guards, predicate });
    }
}

fn translate(node: &Node, op: &str) -> Result<Vec<Item>> {
    let Some(translator) = ops::find(op) else {
        node.scope.library.unsupported.borrow_mut().add(&node.def.op, &node.place.name);
        return Err(Error::UnsupportedOps(Unsupported::default()));
    };
    let is_float64 = ["T", "SrcT", "DstT"].iter().filter_map(|name| node.attribute(name)).any(|ty| ty.dtype == DOUBLE);
    node.in_float64(is_float64, || ops::signal::apply(node, translator))
}

/// Runs a node. If it fails, or changes a variable though it might not run, nothing is known of that variable after.
fn with_effects(node: &Node, is_sure: bool, run: impl FnOnce() -> Result<Vec<Item>>) -> Result<Vec<Item>> {
    let keys = node.variable_keys();
    let contents = || keys.iter().map(|key| node.scope.variable(key).parts()).collect::<Vec<_>>();
    let before = contents();
    let results = run().and_then(|results| {
        ensure!(is_sure || contents() == before, "a variable cannot change behind a Switch; export with TensorFlow 2");
        Ok(results)
    });
    if let Err(error) = &results {
        let failed = keys.iter().map(|key| (key.clone(), Item::Failed(node.blame(error.clone()))));
        node.scope.variables.borrow_mut().extend(failed);
    }
    results
}
