//! A model's machine code, which threads share and which runs on the caller's bytes.

use crate::fork::ForkSafeMutex;
use crate::run::Machine;
use crate::run::machine::Input;
use crate::run::pool::Pool;
use crate::{CodeOptions, Engine, ErrorKind, Model, Port, Result, Tensor};

pub struct Function {
    model: Model,
    inputs: Vec<Port>,
    /// Only if the model has no open size.
    output_shapes: Option<Vec<Vec<usize>>>,
    /// State carries over from each run to the next.
    streams: bool,
    /// A run that finds it busy takes a spare, unless it needs the state that this one has.
    /// It is missing before the first run, and in a process that was forked during a run.
    first: ForkSafeMutex<Option<Machine>>,
    spares: Pool<Machine>,
}

/// How far a stream has come: the shape and the bytes of each piece of its state.
pub type StreamState = Vec<(Vec<usize>, Vec<u8>)>;

impl Function {
    /// Compiles at once if no size is open.
    pub fn new(model: &Model, code: &CodeOptions, stream: bool) -> Result<Self> {
        let shapes: Option<_> = model.outputs().iter().map(|port| port.ty.shape.fixed()).collect();
        Ok(Self {
            model: model.clone(),
            inputs: model.inputs(),
            output_shapes: shapes.filter(|_| model.graph().is_static()),
            streams: stream && !model.graph().state().is_empty(),
            first: ForkSafeMutex::default(),
            spares: Pool::new(model.machine(&Engine::Native, code)?),
        })
    }

    #[inline]
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// `None` if a size is open. Otherwise a caller can make room for the outputs, and use [`Function::run_into`].
    #[inline]
    pub fn output_shapes(&self) -> Option<&[Vec<usize>]> {
        self.output_shapes.as_deref()
    }

    /// The outputs, in their stored types.
    pub fn run(&self, inputs: &[Input]) -> Result<Vec<Tensor>> {
        self.with_machine(inputs, |machine| Ok(machine.run(&self.model, inputs)?.into_iter().map(Tensor).collect()))
    }

    #[inline]
    pub fn run_into(&self, inputs: &[Input], outputs: &mut [&mut [u8]]) -> Result<()> {
        self.with_machine(inputs, |machine| match machine {
            Machine::Native(native) => native.run_into(inputs, outputs),
            _ => Err(self.model.bug("only code with fixed sizes writes to its caller's buffers")),
        })
    }

    #[inline]
    fn with_machine<T>(&self, inputs: &[Input], run: impl FnOnce(&mut Machine) -> Result<T>) -> Result<T> {
        for (port, input) in self.inputs.iter().zip(inputs) {
            let is_exact = port.ty.shape.iter().map(|dim| dim.fixed()).eq(input.shape.iter().copied().map(Some));
            if !is_exact && let Err(reason) = crate::samples::check_shape(port, input.shape) {
                return Err(ErrorKind::Samples.because(format_args!("input {:?}: {reason}", port.name())));
            }
        }
        let run = |machine: &mut Machine| {
            if !self.streams {
                machine.reset();
            }
            run(machine)
        };
        let first = if self.streams { Some(self.first.lock()) } else { self.first.try_lock() };
        let Some(mut first) = first else { return self.spares.with(run) };
        match &mut *first {
            Some(machine) => run(machine),
            None => run(first.insert(self.spares.new_instance()?)),
        }
    }

    /// `None` unless there is a stream that has begun.
    pub fn stream_state(&self) -> Option<StreamState> {
        match self.first.lock().as_mut().filter(|_| self.streams)? {
            Machine::Native(native) => Some(vec![(vec![], native.state().to_vec())]),
            Machine::Open(open) => {
                Some(open.state().iter().map(|piece| (piece.dims().to_vec(), piece.bytes().to_vec())).collect())
            }
            Machine::Reference(_) | Machine::Web(_) => None,
        }
    }

    /// Goes on from the [`Function::stream_state`] of the same model.
    pub fn resume(&self, state: StreamState) -> Result<()> {
        let foreign = || ErrorKind::Usage.because("this is the state of another model");
        let mut machine = self.spares.new_instance()?;
        match &mut machine {
            Machine::Native(native) => match &state[..] {
                [(_, bytes)] if bytes.len() == native.state().len() => native.state().copy_from_slice(bytes),
                _ => return Err(foreign()),
            },
            Machine::Open(open) => {
                if state.len() != open.state().len() {
                    return Err(foreign());
                }
                for (piece, (shape, bytes)) in open.state().iter_mut().zip(state) {
                    *piece = planish_ir::Tensor::from_bytes(piece.dtype(), shape, bytes).map_err(|_| foreign())?;
                }
            }
            Machine::Reference(_) | Machine::Web(_) => return Err(foreign()),
        }
        *self.first.lock() = Some(machine);
        Ok(())
    }

    /// As [`Runner::rewind`](crate::Runner::rewind).
    pub fn rewind(&self, length: usize) -> Result<()> {
        match &mut *self.first.lock() {
            Some(machine) => machine.rewind(&self.model, length),
            None => self.spares.new_instance()?.rewind(&self.model, length),
        }
    }

    pub fn reset(&self) {
        if let Some(machine) = &mut *self.first.lock() {
            machine.reset();
        }
    }
}
