//! A model's WebAssembly, which runs in a Node process of its own.

use std::sync::Arc;

use planish_ir::{Graph, Tensor};
use planish_runtime::Node;

use super::bench::rounds;
use super::machine::{Input, RunFailure};
use super::native::blame;
use crate::compile::web::WebFiles;
use crate::sizes::growing_symbols;
use crate::{BenchOptions, Benchmark, CodeOptions, ErrorKind, Model, Result, samples};

pub(crate) struct InNode {
    files: Arc<WebFiles>,
    /// The instruction set that was loaded.
    pub variant: String,
    node: Node,
    /// Asking for a reset can fail, so it waits for the next call that may.
    is_due_for_reset: bool,
}

impl InNode {
    /// With an empty `variant`, the model's script chooses.
    pub fn load(files: Arc<WebFiles>, variant: &str) -> Result<Self> {
        let _span = tracing::info_span!("load").entered();
        let mut node = Node::start().map_err(blame)?;
        let variant = node.load(&files, variant).map_err(blame)?;
        Ok(Self { files, variant, node, is_due_for_reset: false })
    }

    /// The same code with a memory of its own.
    pub fn instance(&self) -> Result<Self> {
        Self::load(self.files.clone(), &self.variant)
    }

    pub fn reset(&mut self) {
        self.is_due_for_reset = true;
    }

    fn ready(&mut self) -> Result<&mut Node> {
        if std::mem::take(&mut self.is_due_for_reset) {
            self.node.reset().map_err(blame)?;
        }
        Ok(&mut self.node)
    }

    pub fn rewind(&mut self, length: usize) -> Result<()> {
        self.ready()?.rewind(length).map_err(|error| ErrorKind::Usage.because(error))
    }

    /// The outputs are those of `graph`.
    pub fn run(&mut self, graph: &Graph, inputs: &[Input]) -> Result<Vec<Tensor>, RunFailure> {
        let inputs: Vec<_> = inputs.iter().map(|input| (input.shape, input.bytes)).collect();
        let tensor = |(output, port): (planish_kernel::Shaped, &planish_ir::Port)| {
            let tensor = Tensor::from_bytes(graph.ty(port.value).dtype, output.shape, output.bytes);
            tensor.map_err(|error| ErrorKind::Internal.because(error).into())
        };
        self.ready()?.run(&inputs)?.into_iter().zip(graph.outputs()).map(tensor).collect()
    }
}

impl Model {
    pub(crate) fn in_node(&self, code: &CodeOptions) -> Result<InNode> {
        InNode::load(Arc::new(self.web_files(self.web_model(code)?, "model.wasm", "model")?), "")
    }

    pub(super) fn bench_in_node(&self, sample: &[crate::Tensor], options: &BenchOptions) -> Result<Benchmark> {
        if options.profile {
            let reason = "--profile is for machine code; a browser's profiler shows each kernel of WebAssembly by name";
            return Err(ErrorKind::Usage.because(reason));
        }
        let mut code = self.in_node(&options.code)?;
        let [bursts] = time_in_turns(self, [(self, &mut code)], sample)?;
        let shapes: Vec<_> = sample.iter().map(|tensor| tensor.shape().to_vec()).collect();
        let input_shapes = Some(shapes).filter(|_| !self.graph().is_static());
        let sized = input_shapes.as_ref().map(|shapes| self.graph().specialize(shapes));
        let sized = sized.transpose().map_err(|error| self.fault(error))?;
        Ok(Benchmark {
            cpu: code.variant,
            threads: 1,
            latency_us: bursts[0],
            median_us: bursts[bursts.len() / 2],
            macs: sized.as_ref().unwrap_or(self.graph()).total_macs(),
            input_shapes,
            generation: None,
            profile: None,
        })
    }
}

/// For each model's code, the microseconds of one run in each burst, the least first. `observed` hears of the progress.
pub(crate) fn time_in_turns<const N: usize>(
    observed: &Model,
    mut contenders: [(&Model, &mut InNode); N],
    sample: &[crate::Tensor],
) -> Result<[Vec<f64>; N]> {
    for (model, code) in &mut contenders {
        let inputs = samples::fit(sample, &model.inputs()).map_err(|reason| model.bug(reason))?;
        code.run(model.graph(), &Input::all(&inputs))?;
    }
    let mut bursts = [const { Vec::new() }; N];
    rounds(observed, "timing", || {
        for ((model, code), bursts) in contenders.iter_mut().zip(&mut bursts) {
            // State that grows would fill up, so each run is the first.
            bursts.push(code.node.time(!growing_symbols(model.graph()).is_empty()).map_err(blame)?);
        }
        Ok(())
    })?;
    contenders.iter_mut().for_each(|(_, code)| code.reset());
    bursts.iter_mut().for_each(|bursts| bursts.sort_by(f64::total_cmp));
    Ok(bursts)
}
