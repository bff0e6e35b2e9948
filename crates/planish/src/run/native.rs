//! Machine code that is loaded into this process.

use std::path::Path;

use bytes::{Bytes, BytesMut};
use planish_codegen::Image;
use planish_ir::{Graph, Tensor};
use planish_kernel::{Assertion, Program, Status};

use super::machine::{FailureCause, Input, RunFailure};
use crate::{Error, ErrorKind, Model, Result};

pub(crate) struct Native {
    code: planish_runtime::Model,
    /// The room of each output, as the last run left it.
    outputs: Vec<BytesMut>,
    /// The buffers of the outputs that were handed out last. Once their reader is done, they are used again.
    lent: Vec<Bytes>,
}

impl Native {
    /// Assembles `program` for this machine. `steps` lets its calls be made one at a time.
    pub fn assemble(model: &Model, program: Program, steps: bool) -> Result<Self> {
        let options =
            planish_codegen::Options { steps, parallel: program.tasks() > 1, ..planish_runtime::host_options() };
        Self::map(&model.assemble(vec![program], &options)?)
    }

    pub fn map(image: &Image) -> Result<Self> {
        let _span = tracing::info_span!("load").entered();
        planish_runtime::Model::map(image).map(Self::new).map_err(blame)
    }

    /// Loads the shared library that was written from `image`.
    pub fn load(path: &Path, name: &str, image: &Image) -> Result<Self> {
        let _span = tracing::info_span!("load").entered();
        planish_runtime::Model::load(path, name, image).map(Self::new).map_err(blame)
    }

    /// The same code with a workspace of its own.
    pub fn instance(&self) -> Result<Self> {
        self.code.instance().map(Self::new).map_err(blame)
    }

    fn new(code: planish_runtime::Model) -> Self {
        Self { code, outputs: vec![], lent: vec![] }
    }

    pub fn reset(&mut self) {
        self.code.reset();
    }

    /// What a run leaves for the next.
    pub fn state(&mut self) -> &mut [u8] {
        self.code.state()
    }

    /// Tells the code the shapes of `inputs`, and gives each output the room that it then asks for.
    fn make_room(&mut self, inputs: &[Input]) -> Result<(), RunFailure> {
        self.code.set_shapes(inputs.iter().map(|input| input.shape))?;
        self.outputs.extend(self.lent.drain(..).map(|lent| lent.try_into_mut().unwrap_or_default()));
        self.outputs.resize(self.code.outputs().len(), BytesMut::new());
        for ((buffer, port), shape) in self.outputs.iter_mut().zip(self.code.outputs()).zip(self.code.output_shapes()) {
            let bytes = shape.iter().product::<usize>() * port.elem.bytes();
            if buffer.len() != bytes {
                *buffer = BytesMut::zeroed(bytes);
            }
        }
        Ok(())
    }

    pub fn run(&mut self, inputs: &[Input]) -> Result<(), RunFailure> {
        self.make_room(inputs)?;
        self.run_again(inputs)
    }

    /// As [`Native::run`], where the outputs still have the room that they need.
    pub fn run_again(&mut self, inputs: &[Input]) -> Result<(), RunFailure> {
        Ok(self.code.run(inputs, &mut self.outputs)?)
    }

    /// As [`Native::run`], and tells `after_step` the number of each call that it has made.
    pub fn run_in_steps(&mut self, inputs: &[Input], after_step: &mut impl FnMut(usize)) -> Result<(), RunFailure> {
        self.make_room(inputs)?;
        Ok(self.code.run_in_steps(inputs, &mut self.outputs, after_step)?)
    }

    /// Runs code with fixed sizes on the caller's buffers.
    #[inline]
    pub fn run_into(&mut self, inputs: &[Input], outputs: &mut [&mut [u8]]) -> Result<()> {
        self.code.run(inputs, outputs).map_err(blame)
    }

    /// The last run's outputs, which are those of `graph`.
    pub fn outputs(&mut self, graph: &Graph) -> Result<Vec<Tensor>> {
        self.lent.extend(self.outputs.drain(..).map(BytesMut::freeze));
        let tensor = |((room, shape), port): ((&Bytes, &Vec<usize>), &planish_ir::Port)| {
            let dtype = graph.ty(port.value).dtype;
            let used = shape.iter().product::<usize>() * dtype.size();
            // A size that depends on data may take little of its room, and the tensor may be kept for long.
            let bytes = if used < room.len() { Bytes::copy_from_slice(&room[..used]) } else { room.clone() };
            Tensor::from_bytes(dtype, &shape[..], bytes).map_err(|error| ErrorKind::Internal.because(error))
        };
        self.lent.iter().zip(self.code.output_shapes()).zip(graph.outputs()).map(tensor).collect()
    }
}

impl AsRef<[u8]> for Input<'_> {
    fn as_ref(&self) -> &[u8] {
        self.bytes
    }
}

impl From<planish_runtime::Error> for RunFailure {
    fn from(error: planish_runtime::Error) -> Self {
        let cause = match &error {
            planish_runtime::Error::Refused(status) => FailureCause::Sizes(*status),
            planish_runtime::Error::Failed(Assertion { status: Status::SizeOutOfRange, layer }) => {
                FailureCause::DataSize(layer.clone())
            }
            _ => FailureCause::Other,
        };
        Self { error: blame(error), cause }
    }
}

pub(super) fn blame(error: planish_runtime::Error) -> Error {
    match error {
        planish_runtime::Error::UnsupportedCpu(_) => {
            ErrorKind::System.because(format_args!("{error}; leave --cpu out, or only `compile` for that CPU"))
        }
        planish_runtime::Error::NoNode(_) => {
            ErrorKind::System.because(format_args!("{error}; install Node, or only `compile`, which needs none"))
        }
        planish_runtime::Error::Map(_) | planish_runtime::Error::Load { .. } | planish_runtime::Error::Node(_) => {
            ErrorKind::System.because(error)
        }
        planish_runtime::Error::Refused(_) => ErrorKind::Samples.because(error),
        planish_runtime::Error::Failed(check) => ErrorKind::Samples.because(failed_check(check)),
        _ => ErrorKind::Internal.because(error),
    }
}

/// Both engines say it in the same words, where both can tell.
fn failed_check(Assertion { status, layer: name }: Assertion) -> String {
    match status {
        Status::IndexOutOfRange => planish_interp::Error::OutOfRange { name }.to_string(),
        Status::SizeOutOfRange => planish_interp::Error::DataSize { name }.to_string(),
        Status::SizesDisagree | Status::GuardFailed => format!("node `{name}` cannot take a size that depends on data"),
        Status::StateFull => format!("node `{name}` finds the state full"),
        Status::CheckFailed | Status::UnsupportedCpu => {
            super::turn_limit::exceeded(&name).unwrap_or(planish_interp::Error::Unmet { name }).to_string()
        }
    }
}
