//! The part of a step that computes a range of one axis.

use std::ops::Range;

use planish_ir::{OpenWindowAxis, Size, Tensor};

use crate::{Anchor, Contraction, Extent, Home, INPUT, Plan, SCRATCH, Step, WEIGHTS, Weights, typical_count};

/// The axis of an image's rows in `[N, H, W, C]`.
pub const ROWS: usize = 1;

impl Step {
    /// Whether [`part`] can cut this axis.
    pub(super) fn is_divisible(&self, axis: usize) -> bool {
        let rank = self.spec.dims.len();
        match &self.spec.anchor {
            Anchor::Elementwise | Anchor::Gather { .. } => true,
            // The weights of one group's channels are not one piece of the filter.
            Anchor::Contraction(_) if self.has_packed_weights() && axis + 1 == rank => {
                self.spec.args[WEIGHTS].strides.iter().all(|&stride| stride == 0)
            }
            Anchor::Contraction(_) | Anchor::BlockProduct(_) => true,
            Anchor::Window { .. } => axis <= ROWS,
            // Padded channels lie in every row, so each thread had better write those of its own.
            Anchor::Border(pads) => {
                axis == ROWS && rank > 2 && pads[ROWS] == (0, 0) && !self.spec.dims.iter().any(Size::is_open)
            }
            Anchor::Reduce { rank: reduced, .. } => axis + reduced < rank,
            // Queries share out unevenly under a causal mask, and not at all for one new token.
            Anchor::Attention(_) if axis + 3 == rank => {
                !self.spec.dims[axis].is_open() || typical_count(&self.spec.dims[..axis]) == 1
            }
            Anchor::Attention(_) => axis + 3 < rank,
            Anchor::Norm { .. }
            | Anchor::Softmax { .. }
            | Anchor::IntegerSoftmax { .. }
            | Anchor::RoundBlocks(_)
            | Anchor::Lookup { .. } => axis + 1 < rank,
            _ => false,
        }
    }

    fn has_packed_weights(&self) -> bool {
        matches!(self.spec.anchor, Anchor::Contraction(Contraction { weights: Weights::Packed, .. }))
    }

    /// The rows of its input that the step reads for some rows of its output.
    pub(super) fn input_rows(&self, rows: Range<Size>) -> Range<Size> {
        let Anchor::Window { axes, .. } = &self.spec.anchor else { return rows };
        let reach = reach(&axes[0], &rows);
        reach.start.clamped(0, &axes[0].input)..reach.end.clamped(0, &axes[0].input)
    }

    /// Moves an argument on by some elements.
    pub(super) fn skip(&mut self, arg: usize, elements: Size) {
        let access = &mut self.spec.args[arg];
        self.args[arg].advance(&mut access.shift, elements * access.storage.elem.bytes());
    }

    /// Has an argument start so many bytes into another buffer.
    pub(super) fn redirect(&mut self, arg: usize, buffer: crate::BufferId, bytes: Size) {
        (self.args[arg], self.spec.args[arg].shift) = (crate::View { buffer, offset: 0 }, Size::ZERO);
        self.args[arg].advance(&mut self.spec.args[arg].shift, bytes);
    }
}

/// The rows that a window covers. Those of the padding lie outside the input.
fn reach(window: &OpenWindowAxis, outputs: &Range<Size>) -> Range<Size> {
    let top = |output: &Size| output * window.stride - &window.pad_before;
    top(&outputs.start)..top(&(&outputs.end - 1)) + window.span()
}

pub fn open(range: Range<usize>) -> Range<Size> {
    range.start.into()..range.end.into()
}

/// The range, if it is fixed.
pub fn fixed(range: &Range<Size>) -> Option<Range<usize>> {
    Some(range.start.number()?..range.end.number()?)
}

pub fn part(plan: &mut Plan, whole: &Step, axis: usize, range: Range<Size>) -> Step {
    let (mut step, total, count) = (whole.clone(), &whole.spec.dims[axis], &range.end - &range.start);
    if range.start.is(0) && count == *total {
        return step;
    }
    let macs_before = |index: usize| (u128::from(whole.macs) * index as u128 / total.typical() as u128) as u64;
    step.macs = macs_before(range.start.typical() + count.typical()) - macs_before(range.start.typical());
    step.spec.dims[axis] = count.clone();
    let mut starts = vec![range.start.clone(); step.args.len()];
    if let (Anchor::Window { axes, .. }, ROWS) = (&mut step.spec.anchor, axis) {
        let (window, rows) = (&mut axes[0], whole.input_rows(range.clone()));
        // Where the part's rows are open, it keeps the whole input, and negative padding leads to its own.
        let rows = if fixed(&range).and(window.fixed()).is_some() { rows } else { Size::ZERO..window.input.clone() };
        let reach = reach(window, &range);
        let (pad_before, pad_after) = (&rows.start - reach.start, (reach.end - &rows.end).greater(0));
        *window = OpenWindowAxis { input: rows.end - &rows.start, output: count, pad_before, pad_after, ..*window };
        starts[INPUT] = rows.start;
    }
    let cuts_weights =
        axis + 1 == whole.spec.dims.len() || whole.spec.args.get(WEIGHTS).is_some_and(|w| w.strides[axis] != 0);
    let packed = (whole.has_packed_weights() && cuts_weights).then(|| &plan.buffer(whole.args[WEIGHTS].buffer).home);
    if let Some(Home::Panels { panels, .. }) = packed {
        step.args[WEIGHTS].advance(&mut step.spec.args[WEIGHTS].shift, &range.start * panels.channel_bytes());
    } else if let Some(home) = packed {
        let Home::Weights { filter, bias, scales } = home else {
            unreachable!("packed weights have a home of their own")
        };
        let range = fixed(&range).expect("packed weights have fixed sizes");
        let share = |tensor: &Tensor| share_of(tensor, &range, total.most());
        let home =
            Home::Weights { filter: share(filter), bias: bias.as_ref().map(share), scales: scales.as_ref().map(share) };
        step.args[WEIGHTS].buffer = plan.add_buffer(home, 0);
        starts[WEIGHTS] = Size::ZERO;
    }
    if let Anchor::Attention(_) = step.spec.anchor {
        let bytes = crate::kernels::attention_scratch_bytes(&step.spec, plan.cpu);
        step.args[SCRATCH].buffer = plan.add_buffer(Home::Arena { offset: 0 }, bytes);
    }
    for (arg, start) in starts.into_iter().enumerate() {
        step.skip(arg, start * whole.spec.args[arg].strides[axis]);
    }
    step
}

/// Some of the `total` equal pieces of a tensor's first axis.
fn share_of(tensor: &Tensor, range: &Range<usize>, total: usize) -> Tensor {
    let (mut dims, piece) = (tensor.dims().to_vec(), tensor.bytes().len() / total);
    dims[0] = dims[0] / total * range.len();
    let bytes = tensor.bytes().slice(range.start * piece..range.end * piece);
    Tensor::from_bytes(tensor.dtype(), dims, bytes).expect("whole pieces fill the smaller shape")
}
