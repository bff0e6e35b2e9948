//! Which bytes of an argument a band of a step may touch.

use std::ops::Range;

use planish_ir::WindowAxis;

use super::part::ROWS;
use crate::*;

/// Row `r` of the argument lies within `extent` bytes from `start + r * pitch` on.
#[derive(Clone, Debug)]
pub struct Reach {
    pub arg: usize,
    pub buffer: BufferId,
    pub start: usize,
    /// 0 if every band may touch all.
    pub pitch: usize,
    pub extent: usize,
    pub rows: Rows,
}

/// Which rows of an argument one row of the result reads.
#[derive(Clone, Debug)]
pub enum Rows {
    Same,
    Window(WindowAxis),
    /// Those that a gather's constant indexes lead to, as in a resize. They never go back.
    Listed(Vec<Range<usize>>),
}

impl Reach {
    /// For a step that is cut along `axis`, if it is cut.
    pub fn of(plan: &Plan, step: &Step, arg: usize, axis: Option<usize>) -> Reach {
        let (View { buffer, offset }, access) = (step.args[arg], &step.spec.args[arg]);
        let all = Reach { arg, buffer, start: 0, pitch: 0, extent: plan.buffer(buffer).bytes, rows: Rows::Same };
        let is_regular = !access.shift.is_open() && access.strides.iter().all(|&stride| stride >= 0);
        let Some(axis) = axis.filter(|_| is_regular) else { return all };
        let Some((dims, mut further)) = extent(&step.spec, arg) else { return all };
        let across = dims.iter().zip(&access.strides).enumerate().filter(|&(other, _)| other != axis);
        let last: usize = across.map(|(_, (dim, &stride))| dim.saturating_sub(1) * stride as usize).sum();
        let (mut stride, mut rows) = (access.strides[axis], Rows::Same);
        match (&step.spec.anchor, arg) {
            (Anchor::Window { axes, .. }, INPUT) if axis == ROWS => rows = axes[0].fixed().map_or(rows, Rows::Window),
            (Anchor::Gather { axis: indexed, .. }, INPUT) if let Some(listed) = listed_rows(plan, step, axis) => {
                (stride, further, rows) = (indexed.stride, 0, Rows::Listed(listed));
            }
            _ => {}
        }
        let elem = access.storage.elem.bytes();
        Reach { start: offset, pitch: stride as usize * elem, extent: (last + further + 1) * elem, rows, ..all }
    }

    /// Whether a band finds each row by itself, so that its rows need not lie in one piece.
    pub fn finds_rows(&self) -> bool {
        !matches!(self.rows, Rows::Same)
    }

    pub fn is_written(&self) -> bool {
        self.arg == OUTPUT
    }

    /// What these rows of the result touch. It is empty where a window covers only padding.
    pub fn span(&self, rows: &Range<usize>) -> Range<usize> {
        let rows = match &self.rows {
            Rows::Same => rows.clone(),
            Rows::Window(window) => {
                let top = |row: usize| row * window.stride;
                let bottom = top(rows.end - 1) + (window.kernel - 1) * window.dilation + 1;
                let inside = |row: usize| row.saturating_sub(window.pad_before).min(window.input);
                inside(top(rows.start))..inside(bottom)
            }
            Rows::Listed(listed) => listed[rows.start].start..listed[rows.end - 1].end,
        };
        let start = self.start + rows.start * self.pitch;
        start..if rows.is_empty() { start } else { start + (rows.len() - 1) * self.pitch + self.extent }
    }
}

/// The rows that a gather reads for each index of `axis`, if its indexes are constants that follow that axis alone and ascend.
fn listed_rows(plan: &Plan, step: &Step, axis: usize) -> Option<Vec<Range<usize>>> {
    let Spec { anchor: Anchor::Gather { axis: indexed, taps, .. }, args, .. } = &step.spec else { return None };
    let taps = taps.unwrap_or(1);
    let follows_axis = args[INDEXES]
        .strides
        .iter()
        .enumerate()
        .all(|(own, &stride)| stride == if own == axis { taps as isize } else { 0 });
    let indexes =
        step.constant_indexes(plan).filter(|_| follows_axis && args[INPUT].strides[axis] == 0 && indexed.stride > 0)?;
    let rows_of = |taps: &[i32]| {
        let (first, last) = (usize::try_from(*taps.iter().min()?).ok()?, *taps.iter().max()? as usize);
        (last < indexed.size.most()).then_some(first..last + 1)
    };
    let listed: Vec<_> = indexes.chunks(taps).take(step.spec.dims[axis].most()).map(rows_of).collect::<Option<_>>()?;
    listed.is_sorted_by(|a, b| a.start <= b.start && a.end <= b.end).then_some(listed)
}

/// The sizes that go with an argument's strides, and how many elements further the anchor reads from each place.
fn extent(spec: &Spec, arg: usize) -> Option<(Vec<usize>, usize)> {
    let mut dims: Vec<usize> = spec.dims.iter().map(Extent::most).collect();
    let last_of = |count: usize, stride: isize| count.saturating_sub(1) * stride.unsigned_abs();
    let further = match (&spec.anchor, arg) {
        (Anchor::Window { op, axes, .. }, INPUT) => {
            axes.iter().zip(&mut dims[1..]).for_each(|(window, dim)| *dim = window.input.most());
            if let WindowOp::Convolution(layer) = op { last_of(layer.groups * layer.depth, 1) } else { 0 }
        }
        (Anchor::Contraction(Contraction { taps, depth, .. }), INPUT) => {
            taps.iter().map(|&(count, stride)| last_of(count, stride)).sum::<usize>() + last_of(depth.most(), 1)
        }
        (Anchor::Contraction(layer @ Contraction { weights: Weights::Strided(stride), .. }), WEIGHTS) => {
            last_of(layer.runs() * layer.depth.most(), *stride)
        }
        (Anchor::Gather { axis, .. }, INPUT) => last_of(axis.size.most(), axis.stride),
        (Anchor::Gather { taps: Some(taps), .. }, INDEXES | FACTORS) => last_of(*taps, 1),
        (Anchor::Attention(attention), _) => {
            if [&attention.queries, &attention.keys].iter().any(|operand| operand.args().any(|own| own == arg)) {
                *dims.last_mut()? = attention.depth;
            }
            0
        }
        (Anchor::Elementwise | Anchor::Border(_) | Anchor::Reduce { .. } | Anchor::Norm { .. }, _)
        | (Anchor::Window { .. } | Anchor::Contraction(_) | Anchor::Gather { .. }, _)
        | (Anchor::Softmax { .. } | Anchor::IntegerSoftmax { .. }, _) => 0,
        _ => return None,
    };
    Some((dims, further))
}
