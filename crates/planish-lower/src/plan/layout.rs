//! Layout assignment: finds where and how each tensor's readers would like it stored.
//!
//! A kernel may need its input in a special form, and making that in a pass of its own costs a trip through memory. The
//! producer can often write the form at no cost. So the graph is walked backwards: each reader states a preference, and of
//! several the one wins that costs most to ignore. A reader that lost gets a copy.
//!
//! In `relu -> conv`, an int8 convolution with padding on AVX2 wants 16-bit values inside a border of zeros. The kernel that
//! ends in the `relu` then stores straight into the middle of such a buffer.

use std::collections::BTreeSet;

use planish_ir::{Graph, Op, Size, Value};
use planish_kernel::{Cpu, Goal};

use crate::plan::layer::WeightedOp;
use crate::plan::strided_view::{Halo, StridedView};
use crate::{Extent, Storage, dims_of};

/// What a kernel asks of a tensor, beyond dense rows.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct LayoutConstraint {
    pub storage: Option<Storage>,
    pub halo: Option<Halo>,
}

impl LayoutConstraint {
    pub fn stored_as(storage: Storage) -> LayoutConstraint {
        LayoutConstraint { storage: Some(storage), halo: None }
    }

    pub fn is_met_by(&self, layout: &StridedView) -> bool {
        layout.has_dense_rows()
            && self.storage.is_none_or(|storage| storage == layout.storage)
            && self.halo.as_ref().is_none_or(|halo| layout.halo.as_ref().is_some_and(|own| own.covers(halo)))
    }

    /// Grows to meet `other` as well, where one layout can meet both.
    fn absorb(&mut self, other: LayoutConstraint) {
        match (&mut self.halo, other.halo) {
            _ if self.storage != other.storage => {}
            (Some(own), Some(halo)) if own.value == halo.value => {
                own.pads.iter_mut().zip(halo.pads).for_each(|(own, pad)| *own = (own.0.max(pad.0), own.1.max(pad.1)));
            }
            (own @ None, halo) => *own = halo,
            _ => {}
        }
    }
}

/// Where a tensor should be written. Of two preferences the later kind wins, since ignoring it costs more.
#[derive(Clone, Debug, Default)]
pub(crate) enum LayoutPreference {
    #[default]
    Anywhere,
    /// A storage that spares its reader a conversion.
    Prefer(Storage),
    /// Inside the result of a concat or a pad, from this index on.
    Within {
        whole: Value,
        start: Vec<Size>,
    },
    /// A layout without which its reader needs a copy.
    Require(LayoutConstraint),
    Output(usize),
}

impl LayoutPreference {
    fn weight(&self) -> u8 {
        match self {
            LayoutPreference::Anywhere => 0,
            LayoutPreference::Prefer(_) => 1,
            LayoutPreference::Within { .. } => 2,
            LayoutPreference::Require(_) => 3,
            LayoutPreference::Output(_) => 4,
        }
    }

    fn join(&mut self, other: LayoutPreference) {
        match (self, other) {
            (LayoutPreference::Require(own), LayoutPreference::Require(other)) => own.absorb(other),
            (own, other) if other.weight() > own.weight() => *own = other,
            _ => {}
        }
    }
}

/// The preference for each value, by [`Value::index`].
pub(crate) fn preferences(graph: &Graph, cpu: Cpu, compact_layers: &BTreeSet<String>) -> Vec<LayoutPreference> {
    let mut preferences = vec![LayoutPreference::Anywhere; graph.value_count()];
    for (index, port) in graph.outputs().iter().enumerate() {
        preferences[port.value.index()].join(LayoutPreference::Output(index));
    }
    let (data_sizes, uses) = (graph.data_symbols(), graph.use_counts());
    for node in graph.nodes().iter().rev() {
        let whole = node.result();
        let preference = match (&node.op, WeightedOp::of(graph, node, cpu, compact_layers)) {
            (_, Some(layer)) if layer.needs_constraint() => LayoutPreference::Require(layer.constraint()),
            (_, Some(layer)) => layer.constraint().storage.map_or(LayoutPreference::Anywhere, LayoutPreference::Prefer),
            (Op::Reshape { .. } | Op::Transpose { .. }, _) => match &preferences[whole.index()] {
                LayoutPreference::Output(index) if matches!(node.op, Op::Reshape { .. }) => {
                    LayoutPreference::Output(*index)
                }
                LayoutPreference::Require(LayoutConstraint { storage: Some(storage), halo: None })
                | LayoutPreference::Prefer(storage) => LayoutPreference::Prefer(*storage),
                _ => LayoutPreference::Anywhere,
            },
            (Op::Pad { pads, .. }, _) => {
                LayoutPreference::Within { whole, start: pads.iter().map(|pad| pad.0.into()).collect() }
            }
            // A part may be computed before the data has told the size of the whole.
            (Op::Concat { .. }, _) if graph.ty(whole).shape.symbols().any(|size| data_sizes.contains(&size)) => {
                continue;
            }
            (Op::Concat { axis }, _) => {
                for (&part, start) in node.inputs.iter().zip(concat_starts(graph, &node.inputs, *axis)) {
                    // A single column of a wider tensor would leave its producer no dense rows.
                    let has_rows = dims_of(graph, part).last().is_some_and(|row| row.most() > 1);
                    // A skip connection would hold the room of the whole from the start.
                    let wastes_memory = cpu.target().goal == Goal::Memory && uses[part.index()] > 1;
                    if has_rows && !wastes_memory {
                        preferences[part.index()].join(LayoutPreference::Within { whole, start });
                    }
                }
                continue;
            }
            _ => continue,
        };
        preferences[node.inputs[0].index()].join(preference);
    }
    preferences
}

/// The index at which each part of a concat starts.
pub(crate) fn concat_starts(graph: &Graph, parts: &[Value], axis: usize) -> Vec<Vec<Size>> {
    let mut next = vec![Size::ZERO; graph.ty(parts[0]).rank()];
    let start_of = |&part: &Value| {
        let start = next.clone();
        next[axis] = &next[axis] + &graph.ty(part).shape[axis];
        start
    };
    parts.iter().map(start_of).collect()
}
