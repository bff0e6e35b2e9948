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
    /// Leads from the rows of the result to those of the argument, unless they are the same.
    pub window: Option<WindowAxis>,
}

impl Reach {
    /// For a step that is cut along `axis`, if it is cut.
    pub fn of(plan: &Plan, step: &Step, arg: usize, axis: Option<usize>) -> Reach {
        let (View { buffer, offset }, access) = (step.args[arg], &step.spec.args[arg]);
        let all = Reach { arg, buffer, start: 0, pitch: 0, extent: plan.buffer(buffer).bytes, window: None };
        let is_regular = !access.shift.is_open() && access.strides.iter().all(|&stride| stride >= 0);
        let Some(axis) = axis.filter(|_| is_regular) else { return all };
        let Some((dims, further)) = extent(&step.spec, arg) else { return all };
        let across = dims.iter().zip(&access.strides).enumerate().filter(|&(other, _)| other != axis);
        let last: usize = across.map(|(_, (dim, &stride))| dim.saturating_sub(1) * stride as usize).sum();
        let window = match &step.spec.anchor {
            Anchor::Window { axes, .. } if (arg, axis) == (INPUT, ROWS) => axes[0].fixed(),
            _ => None,
        };
        let elem = access.storage.elem.bytes();
        let (pitch, extent) = (access.strides[axis] as usize * elem, (last + further + 1) * elem);
        Reach { start: offset, pitch, extent, window, ..all }
    }

    pub fn is_written(&self) -> bool {
        self.arg == OUTPUT
    }

    /// What these rows of the result touch. It is empty where a window covers only padding.
    pub fn span(&self, rows: &Range<usize>) -> Range<usize> {
        let rows = self.window.map_or(rows.clone(), |window| {
            let top = |row: usize| row * window.stride;
            let bottom = top(rows.end - 1) + (window.kernel - 1) * window.dilation + 1;
            let [start, end] = [top(rows.start), bottom].map(|row| row.saturating_sub(window.pad_before).min(window.input));
            start..end
        });
        let start = self.start + rows.start * self.pitch;
        start..if rows.is_empty() { start } else { start + (rows.len() - 1) * self.pitch + self.extent }
    }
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
