//! What runs a model on stored bytes, whatever the engine and the sizes.

use planish_ir::{Dim, Graph, Tensor};
use planish_kernel::Status;

use super::Interpreter;
use super::native::Native;
use super::open::OpenRunner;
use super::pool::Instance;
use super::web::InNode;
use crate::{Error, ErrorKind, Model, Result};

pub(crate) enum Machine {
    Native(Native),
    Reference(Interpreter),
    Open(OpenRunner),
    Web(InNode),
}

/// A dense tensor in the type that its port stores.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    /// Outermost first.
    pub shape: &'a [usize],
    /// Row-major.
    pub bytes: &'a [u8],
}

impl<'a> Input<'a> {
    pub(crate) fn all(tensors: &'a [Tensor]) -> Vec<Self> {
        tensors.iter().map(|tensor| Self { shape: tensor.dims(), bytes: tensor.bytes() }).collect()
    }
}

/// An error of a run, with what a caller needs to know to try another way.
pub(crate) struct RunFailure {
    pub error: Error,
    pub cause: FailureCause,
}

#[derive(PartialEq)]
pub(crate) enum FailureCause {
    /// The sizes of the inputs were refused.
    Sizes(Status),
    /// This node gave a size that has no room.
    DataSize(String),
    /// It failed only because loops are bounded.
    OutOfFuel,
    Other,
}

impl From<Error> for RunFailure {
    fn from(error: Error) -> Self {
        Self { error, cause: FailureCause::Other }
    }
}

impl From<RunFailure> for Error {
    fn from(failure: RunFailure) -> Self {
        failure.error
    }
}

impl Machine {
    /// Puts the state back to its first value.
    pub fn reset(&mut self) {
        match self {
            Self::Native(native) => native.reset(),
            Self::Reference(interpreter) => interpreter.reset(),
            Self::Open(open) => open.reset(),
            Self::Web(web) => web.reset(),
        }
    }

    /// Cuts the state short. `model` is the one that this was made from.
    pub fn rewind(&mut self, model: &Model, length: usize) -> Result<()> {
        let graph = model.graph();
        if !graph.only_appends_to_state() {
            return Err(ErrorKind::Usage.because("only state that a run appends to, and no other, can be rewound"));
        }
        let check = |current: usize| match length <= current {
            true => Ok(()),
            false => Err(ErrorKind::Usage.because(format_args!("cannot rewind to {length}: the state has {current}"))),
        };
        let pieces = match self {
            Self::Native(native) => {
                let current = native.state().first_chunk_mut().expect("the state starts with its length");
                return check(u64::from_le_bytes(*current) as usize).map(|()| *current = (length as u64).to_le_bytes());
            }
            Self::Reference(interpreter) => interpreter.state(),
            Self::Open(open) => open.state(),
            Self::Web(web) => return web.rewind(length),
        };
        for (piece, port) in pieces.iter_mut().zip(&graph.inputs()[graph.caller_inputs().len()..]) {
            let axis = graph.ty(port.value).shape.iter().position(Dim::is_open).expect("state that grows is open");
            check(piece.dims()[axis])?;
            *piece = first_along(piece, axis, length).map_err(|error| model.bug(error))?;
        }
        Ok(())
    }

    /// `model` is the one that this was made from.
    pub fn run(&mut self, model: &Model, inputs: &[Input]) -> Result<Vec<Tensor>, RunFailure> {
        let is_compiled = matches!(self, Self::Native(_) | Self::Web(_));
        self.attempt(model, inputs).map_err(|failure| match failure.cause {
            FailureCause::Sizes(status) if is_compiled => {
                RunFailure { error: ErrorKind::Samples.because(refusal(model.graph(), inputs, status)), ..failure }
            }
            _ => failure,
        })
    }

    /// As [`Machine::run`], but takes no time to find out why sizes are refused.
    pub(super) fn attempt(&mut self, model: &Model, inputs: &[Input]) -> Result<Vec<Tensor>, RunFailure> {
        let graph = model.graph();
        match self {
            Self::Native(native) => {
                native.run(inputs)?;
                Ok(native.outputs(graph)?)
            }
            Self::Reference(interpreter) => {
                let tensor = |(input, port): (&Input, &planish_ir::Port)| {
                    Tensor::from_bytes(graph.ty(port.value).dtype, input.shape, input.bytes.to_vec())
                };
                let inputs: Result<Vec<_>, _> = inputs.iter().zip(graph.inputs()).map(tensor).collect();
                interpreter.run(model, &inputs.map_err(|error| model.bug(error))?)
            }
            Self::Open(open) => open.run(inputs),
            Self::Web(web) => web.run(graph, inputs),
        }
    }
}

impl Instance for Machine {
    fn instance(&self) -> Result<Self> {
        Ok(match self {
            Self::Native(native) => Self::Native(native.instance()?),
            Self::Reference(interpreter) => Self::Reference(interpreter.instance()),
            Self::Open(open) => Self::Open(open.instance()),
            Self::Web(web) => Self::Web(web.instance()?),
        })
    }
}

/// The first `count` indexes along one axis.
fn first_along(tensor: &Tensor, axis: usize, count: usize) -> planish_ir::Result<Tensor> {
    let mut dims = tensor.dims().to_vec();
    let step = dims[axis + 1..].iter().product::<usize>() * tensor.dtype().size();
    let runs = tensor.bytes().chunks((std::mem::replace(&mut dims[axis], count) * step).max(1));
    Tensor::from_bytes(tensor.dtype(), dims, runs.flat_map(|run| &run[..count * step]).copied().collect::<Vec<u8>>())
}

/// Says in words why machine code has refused `inputs`. Only that code knows how long its state is.
fn refusal(graph: &Graph, inputs: &[Input], status: Status) -> String {
    let shapes: Vec<_> = inputs.iter().map(|input| input.shape.to_vec()).collect();
    let lengths: Vec<_> = graph.state_symbols().into_iter().map(|(symbol, _)| symbol).collect();
    if status == Status::StateFull {
        let limits: Vec<_> =
            lengths.iter().map(|length| format!("`{}` at most {}", length.name, length.most)).collect();
        return format!(
            "the state is full, with {}; reset it, or give it a wider range with --size",
            limits.join(" and ")
        );
    }
    let mut given = graph.caller_inputs().iter().flat_map(|port| graph.ty(port.value).shape.symbols());
    let found = match graph.bind(&shapes) {
        Ok(bindings) => {
            let known = given.filter(|symbol| !lengths.contains(symbol));
            let known = known.filter_map(|symbol| Some((symbol.name.clone(), bindings.get(symbol)?.clone())));
            graph.check_guards(&known.collect()).err()
        }
        // `bind` has taken the state to be empty.
        Err(_) if status != Status::SizeOutOfRange && given.any(|symbol| lengths.contains(&symbol)) => None,
        Err(error) => Some(error),
    };
    found.map(|error| error.to_string()).unwrap_or_else(|| {
        let guards = graph.guards();
        let on_state = guards.iter().find(|(guard, _)| {
            guard.sides().iter().flat_map(|side| side.symbols()).any(|symbol| lengths.contains(&symbol))
        });
        let example = on_state.map(|(guard, node)| format!("; node `{node}`, for one, needs {guard}"));
        let or_state = if lengths.is_empty() { "" } else { " or the length of the state" };
        format!("inputs of sizes {shapes:?} do not fit each other{or_state}{}", example.unwrap_or_default())
    })
}
