//! Copies of a model that show their inner values, and that let them be changed.

use planish_ir::{Disturbance, Value};

use crate::{ErrorKind, Model, Port, Result, Runner, Tensor, samples};

/// What the readers of a probed value get.
pub(super) enum Injection {
    Unchanged,
    Plus(Vec<f32>),
    Instead(Vec<f32>),
}

pub(super) struct Probe {
    model: Model,
    runner: Runner,
    outputs: Vec<Port>,
    shown: usize,
    /// The values that take an [`Injection`].
    fed: Vec<Value>,
    /// The sizes of the last sample, and a tensor of zeros like each of those values on it.
    dims: Option<Vec<Vec<usize>>>,
    zeros: Vec<planish_ir::Tensor>,
}

/// Real values, from one run.
pub(super) struct ProbedValues {
    /// Each shown value as its node computed it, before any [`Injection`].
    pub values: Vec<planish_ir::Tensor>,
    pub outputs: Vec<planish_ir::Tensor>,
}

impl Probe {
    /// A run gives the values that are `shown`, and asks for an [`Injection`] for each of those that are `fed`.
    pub fn new(model: &Model, shown: &[Value], fed: &[Value]) -> Result<Self> {
        let disturbance = Disturbance { values: fed, reaches: &|_, _| true };
        let exposed = model.graph().expose("probed", shown.iter().copied(), disturbance);
        let probed = model.with_module(exposed.map_err(|error| model.bug(error))?);
        let (runner, outputs, fed) = (probed.quick_runner()?, probed.outputs(), fed.to_vec());
        Ok(Self { model: model.clone(), runner, outputs, shown: shown.len(), fed, dims: None, zeros: vec![] })
    }

    fn size_zeros(&mut self, dims: Vec<Vec<usize>>) -> Result<()> {
        if self.dims.as_ref() == Some(&dims) {
            return Ok(());
        }
        let (model, graph) = (&self.model, self.model.graph());
        let sizes = graph.bind(&dims).map_err(|error| model.fault(error))?;
        let zeros = |&value: &Value| {
            let dims = sizes.shape(&graph.ty(value).shape).ok()?.fixed()?;
            Some(planish_ir::Tensor::new(&dims[..], vec![0f32; dims.iter().product()]))
        };
        let zeros = self.fed.iter().map(zeros).collect::<Option<_>>();
        (self.zeros, self.dims) = (zeros.ok_or_else(|| model.bug("a probed value has no known size"))?, Some(dims));
        Ok(())
    }

    pub fn run(&mut self, sample: &[Tensor], mut feed: impl FnMut(usize) -> Injection) -> Result<ProbedValues> {
        let inputs = samples::fit(sample, &self.model.inputs());
        let mut inputs = inputs.map_err(|reason| ErrorKind::Samples.because(reason))?;
        self.size_zeros(dims_of(sample))?;
        for (position, zeros) in self.zeros.iter().enumerate() {
            let (keep, added) = match feed(position) {
                Injection::Unchanged => (1.0f32, zeros.clone()),
                Injection::Plus(elements) => (1.0, planish_ir::Tensor::new(zeros.dims(), elements)),
                Injection::Instead(elements) => (0.0, planish_ir::Tensor::new(zeros.dims(), elements)),
            };
            inputs.extend([planish_ir::Tensor::new(vec![1; zeros.dims().len()], vec![keep]), added]);
        }
        let results = self.runner.run_stored(&inputs)?;
        let real = |(tensor, port): (_, &Port)| port.real_values(tensor);
        let mut results: Vec<_> = results.iter().zip(&self.outputs).map(real).collect();
        Ok(ProbedValues { outputs: results.split_off(self.shown), values: results })
    }
}

pub(super) fn dims_of(sample: &[Tensor]) -> Vec<Vec<usize>> {
    sample.iter().map(|tensor| tensor.shape().to_vec()).collect()
}
