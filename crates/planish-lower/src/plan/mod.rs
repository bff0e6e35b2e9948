//! Buffers, and the steps that run over them.

pub mod arena;
mod batch;
pub(crate) mod check;
pub(crate) mod compact;
mod control;
mod fuse;
mod inline;
mod layer;
mod layout;
mod print;
pub(crate) mod sharing;
pub(crate) mod spec;
pub(crate) mod steps;
pub(crate) mod strided_view;
pub(crate) mod symbols;

use std::ops::Range;
use std::sync::Arc;

use planish_ir::{DType, ScaledWeights, Size, Tensor};
use planish_kernel::{Cpu, Flow, Port};

use crate::{BlockPanels, Extent, INDEXES, Panels, Spec, Tiling};

#[derive(Clone, Debug)]
pub struct Plan {
    pub cpu: Cpu,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub buffers: Vec<Buffer>,
    pub steps: Vec<Step>,
    /// The loops, branches and checks. What it calls a call is a step here.
    pub flow: Flow<View>,
    /// The buffers that a run leaves for the next, and what they hold at first. They come first in the workspace.
    pub state: Vec<(BufferId, Tensor)>,
    pub tilings: Vec<Tiling>,
    pub workspace_bytes: usize,
    /// What a run with open sizes checks first.
    pub(crate) sizing: Option<symbols::Sizing>,
    pub(crate) table: symbols::SymbolTable,
    /// The filters that may be made as the model loads.
    pub(crate) transformed: Vec<crate::kernels::setup::Transformed>,
    /// While steps are being written, those from this one on are not yet in the flow.
    first_loose_step: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BufferId(pub usize);

#[derive(Clone, Debug)]
pub struct Buffer {
    pub home: Home,
    pub bytes: usize,
}

#[derive(Clone, Debug)]
pub enum Home {
    Input(usize),
    Output(usize),
    /// The sizes of a port in this run, as i64.
    InputShape(usize),
    OutputShape(usize),
    /// Read as it is.
    Constant(Tensor),
    /// `filter [O, ..]`, `bias [O]` and `scales [O, blocks]`, which the generator packs to suit its kernel.
    Weights {
        filter: Tensor,
        bias: Option<Tensor>,
        scales: Option<Tensor>,
    },
    /// As `Weights`, where a lookup reads them too. So their packing is settled, and threads share the one copy.
    Panels {
        filter: Tensor,
        bias: Option<Tensor>,
        scales: Option<Tensor>,
        panels: Panels,
    },
    /// The weights of a block product, and how they are to be packed.
    Blocks {
        weights: ScaledWeights,
        panels: BlockPanels,
    },
    Arena {
        offset: usize,
    },
}

/// Where an argument's first element is. If that is open, this is the start of the buffer and
/// [`Access::shift`](crate::Access::shift) has the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub buffer: BufferId,
    /// In bytes.
    pub offset: usize,
}

impl View {
    /// Moves a view and its shift on by some bytes.
    pub(crate) fn advance(&mut self, shift: &mut Size, bytes: Size) {
        let total = bytes + &*shift + self.offset;
        (self.offset, *shift) = total.number().map_or((0, total), |offset| (offset, Size::ZERO));
    }
}

#[derive(Clone, Debug)]
pub struct Step {
    /// The layer's name in the source model.
    pub name: Arc<str>,
    pub spec: Spec,
    /// One for each of [`Spec::args`].
    pub args: Vec<View>,
    pub macs: u64,
    /// As [`Call::task`](planish_kernel::Call::task).
    pub task: Option<usize>,
    pub band: Option<Band>,
}

/// What a step is a part of, if it is one of those that take turns a few rows at a time.
#[derive(Clone, Debug)]
pub struct Band {
    /// The steps that take turns, each as it was before it was cut. All their bands share this one list.
    pub stage: Arc<[Step]>,
    pub position: usize,
    /// Along the axis that was cut.
    pub rows: Range<usize>,
    /// For each argument that the stage writes, the bytes of the whole tensor that this band may touch.
    pub spans: Vec<(usize, Range<usize>)>,
}

impl Band {
    pub fn whole(&self) -> &Step {
        &self.stage[self.position]
    }
}

impl Step {
    pub(crate) fn new(name: Arc<str>, spec: Spec, args: Vec<View>, macs: u64) -> Step {
        Step { name, spec, args, macs, task: None, band: None }
    }

    /// As it was before it was cut into bands, if it was.
    pub fn whole(&self) -> &Step {
        self.band.as_ref().map_or(self, Band::whole)
    }

    /// A gather's indexes from its first on, if they are constants of 32 bits.
    pub(crate) fn constant_indexes<'p>(&self, plan: &'p Plan) -> Option<&'p [i32]> {
        let View { buffer, offset } = self.args[INDEXES];
        match &plan.buffer(buffer).home {
            Home::Constant(indexes) if indexes.dtype() == DType::I32 => indexes.values().get(offset / 4..),
            _ => None,
        }
    }

    /// The arguments that lie in rings, each with its [span](Band::spans).
    pub(crate) fn ring_spans(&self) -> impl Iterator<Item = &(usize, Range<usize>)> {
        self.band.iter().flat_map(move |band| {
            band.spans.iter().filter(move |(arg, _)| self.args[*arg].buffer != band.whole().args[*arg].buffer)
        })
    }
}

impl Plan {
    pub fn buffer(&self, id: BufferId) -> &Buffer {
        &self.buffers[id.0]
    }

    /// The start of the workspace before the first run. State that starts empty lies beyond it.
    pub fn initial_state(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for (buffer, initial) in self.state.iter().filter(|(_, initial)| !initial.is_empty()) {
            bytes.resize(self.workspace_offset(*buffer), 0);
            bytes.extend_from_slice(initial.bytes());
        }
        bytes
    }

    /// How much of the workspace a run leaves for the next.
    pub fn state_bytes(&self) -> usize {
        self.state.iter().map(|&(id, _)| self.workspace_offset(id) + self.buffer(id).bytes).max().unwrap_or(0)
    }

    pub(crate) fn workspace_offset(&self, id: BufferId) -> usize {
        let Home::Arena { offset } = self.buffer(id).home else { unreachable!("the buffer is in the workspace") };
        offset
    }

    /// The buffers that share their memory with no other, in the order in which they start the workspace.
    pub(crate) fn permanent_buffers(&self) -> Vec<BufferId> {
        let (empty, filled): (Vec<_>, Vec<_>) = self.state.iter().partition(|(_, initial)| initial.is_empty());
        filled.into_iter().chain(empty).map(|&(id, _)| id).chain(self.table.buffer).collect()
    }

    pub(crate) fn add_buffer(&mut self, home: Home, bytes: usize) -> BufferId {
        self.buffers.push(Buffer { home, bytes });
        BufferId(self.buffers.len() - 1)
    }

    pub(crate) fn is_in_arena(&self, id: BufferId) -> bool {
        matches!(self.buffer(id).home, Home::Arena { .. })
    }
}
