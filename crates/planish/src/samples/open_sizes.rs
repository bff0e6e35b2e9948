//! Models with open dimensions, whose sizes come from the samples. Only a model without any is compiled or quantized.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Mutex};

use planish_data::Sizes;
use planish_ir::{Dim, Graph, Node, Op, Rewriter, Tensor, Type};

use super::{Bound, Samples};
use crate::{ErrorKind, Model, Result, Runner};

/// Each has its own packed weights.
const KEPT_RUNNERS: usize = 4;

type MakeRunner = dyn Fn(&Model) -> Result<Runner> + Send + Sync;

/// Compiles a model anew for the sizes that it meets.
pub(crate) struct OpenRunner {
    make: Arc<MakeRunner>,
    /// The latest ones, which all instances share. They never run.
    compiled: Arc<Mutex<VecDeque<(Sizes, Runner)>>>,
    current: Option<(Sizes, Box<Runner>)>,
}

impl OpenRunner {
    pub fn new(make: impl Fn(&Model) -> Result<Runner> + Send + Sync + 'static) -> Self {
        Self { make: Arc::new(make), compiled: Arc::default(), current: None }
    }

    pub fn instance(&self) -> Self {
        Self { make: self.make.clone(), compiled: self.compiled.clone(), current: None }
    }

    /// The runner for these inputs. With `stream`, it has the state that the last run left.
    pub fn for_inputs(&mut self, model: &Model, inputs: &[Tensor], stream: bool) -> Result<&mut Runner> {
        let sizes: Sizes = inputs.iter().map(|tensor| tensor.dims().to_vec()).collect();
        let current = match self.current.take() {
            Some(current) if current.0 == sizes => current,
            Some(current) if stream && !model.graph().state().is_empty() => {
                let reason = format!("a stream's samples need one shape, but {sizes:?} follows {:?}", current.0);
                self.current = Some(current);
                return Err(ErrorKind::Samples.because(reason));
            }
            _ => (sizes.clone(), Box::new(self.compile(model, sizes)?)),
        };
        Ok(&mut self.current.insert(current).1)
    }

    fn compile(&self, model: &Model, sizes: Sizes) -> Result<Runner> {
        let compiled = || self.compiled.lock().expect("no holder panics");
        if let Some((_, original)) = compiled().iter().find(|(known, _)| *known == sizes) {
            return original.instance();
        }
        let original = (self.make)(&model.with_sizes(&sizes)?)?;
        let (runner, mut compiled) = (original.instance(), compiled());
        compiled.truncate(KEPT_RUNNERS - 1);
        compiled.push_front((sizes, original));
        runner
    }
}

impl Model {
    pub(crate) fn has_open_input(&self) -> bool {
        self.inputs().iter().any(|port| port.ty.shape.fixed().is_none())
    }

    /// The model at the samples' sizes, or still open if those differ.
    pub(crate) fn sized_by(&self, samples: &Bound) -> Result<Self> {
        if samples.differ_in_shape() { Ok(self.clone()) } else { self.with_sizes(&samples.input_sizes()) }
    }

    /// The model at the one shape that all `samples` have, or a request for the shapes that it leaves open.
    pub(crate) fn fixed_by(&self, samples: Option<&Samples>) -> Result<Self> {
        match samples.filter(|_| self.has_open_input()) {
            Some(samples) => self.sized_by(&Bound::new(samples, self, false)?)?.fixed(),
            None => self.fixed(),
        }
    }

    /// A stand-in with the sizes of the largest sample, and the samples tiled to those. Tiling shows the model each value
    /// among its true neighbours, where padding would add values that it never meets.
    pub(crate) fn stand_in(&self, samples: &Samples) -> Result<(Self, Samples)> {
        let sized = self.with_sizes(&samples.bind(self)?.input_sizes())?;
        Ok((Self { is_stand_in: true, ..sized }, Samples { tiled_from: Some(self.inputs()), ..samples.clone() }))
    }

    /// Has `quantize` work on a stand-in for this model, and opens the dimensions of its result again.
    pub(crate) fn quantize_open(
        &self,
        samples: &Samples,
        quantize: impl FnOnce(&Self, &Samples) -> Result<Self>,
    ) -> Result<Self> {
        let open = self.optimize()?;
        let (stand_in, tiled) = open.stand_in(samples)?;
        let mut result = Self { is_stand_in: false, ..quantize(&stand_in, &tiled)? };
        match reopen(result.graph(), stand_in.graph(), open.graph()) {
            Some(graph) => result.module.functions[0] = graph,
            None if !samples.bind(self)?.differ_in_shape() => {
                self.observer.warning("the open dimensions cannot be kept, and get the sizes of the samples");
            }
            None => return Err(self.fault("its dimensions cannot stay open; give --shape, and samples of that shape")),
        }
        result.optimize()
    }
}

/// `quantized` was made from `fixed`, and that from `open`, node for node. Gives `quantized` with the symbols of `open`,
/// unless the quantizer has made use of a size.
fn reopen(quantized: &Graph, fixed: &Graph, open: &Graph) -> Option<Graph> {
    let mut shapes = open.inputs().iter().map(|port| open.ty(port.value).shape.clone());
    let input = |port: &planish_ir::Port| Type::new(quantized.ty(port.value).elem(), shapes.next().unwrap_or_default());
    let mut rewriter = Rewriter::with_inputs(quantized, input).ok()?;
    let states_shape =
        |node: &Node| matches!(node.op, Op::Reshape { .. } | Op::Broadcast { .. } | Op::DynamicSlice { .. });
    let mut originals: Vec<_> = fixed.nodes().iter().zip(open.nodes()).filter(|(node, _)| states_shape(node)).collect();
    for node in quantized.nodes() {
        let original = originals.iter().position(|(fixed, _)| fixed.name == node.name && fixed.op == node.op);
        rewriter.copy_as(node, original.map_or(node, |at| originals.remove(at).1).op.clone()).ok()?;
    }
    let reopened = rewriter.finish().ok()?;
    let dims = |graph: &Graph| {
        let dims = graph.values().flat_map(|value| graph.ty(value).shape.iter());
        dims.filter(|dim| dim.fixed().is_none()).cloned().collect::<HashSet<Dim>>()
    };
    let outputs =
        |graph: &Graph| graph.outputs().iter().map(|port| graph.ty(port.value).shape.clone()).collect::<Vec<_>>();
    (dims(&reopened) == dims(open) && outputs(&reopened) == outputs(open)).then_some(reopened)
}
