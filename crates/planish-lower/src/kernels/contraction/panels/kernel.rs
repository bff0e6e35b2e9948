//! Packs integer weights as [`Panels::pack`] does, but in a kernel, for a target that does so as the model loads.

use planish_kernel::{Address, Builder, Cpu, Elem, IntOp, Kernel, Value};

use super::Panels;

/// Where the kernel finds the weights. Those of one channel are adjacent.
pub(crate) struct FilterLayout {
    pub elem: Elem,
    /// The elements from one channel to the next.
    pub channel_stride: usize,
    /// How many groups there are, and the elements from one to the next.
    pub groups: usize,
    pub group_stride: usize,
}

impl Panels {
    /// Whether [`Panels::packing_kernel`] can write these panels: they hold only biases and integers.
    pub(crate) fn are_plain_integers(&self) -> bool {
        let is_plain = self.scaled_blocks == 0 && self.step_bytes == self.step_depth * self.elem.bytes();
        is_plain && matches!(self.elem, Elem::I8 | Elem::I16)
    }

    /// The layout of a whole filter with so many channels.
    pub(crate) fn dense_filter(&self, elem: Elem, channels: usize) -> FilterLayout {
        let channel_stride = self.runs * self.run_depth;
        let (groups, group_stride) = (channels / self.group_channels, self.group_channels * channel_stride);
        FilterLayout { elem, channel_stride, groups, group_stride }
    }

    /// Its parameters are the panels, which must be all zeros, the filter, and an `I32` bias for each channel.
    pub(crate) fn packing_kernel(&self, cpu: Cpu, filter: &FilterLayout) -> Kernel {
        let mut b = Builder::new(cpu);
        let channel_strides = [self.channel_bytes(), filter.channel_stride * filter.elem.bytes(), 4];
        let group_strides = [self.group_bytes(), filter.group_stride * filter.elem.bytes(), 4 * self.group_channels];
        let groups = [0, 1, 2].map(|param| (b.param(param), group_strides[param] as i64));
        b.walk(filter.groups, &groups, |b, group| {
            let mut first = 0;
            for (channels, panels) in crate::full_blocks(self.group_channels, self.panel_channels) {
                let cursor = |param: usize| {
                    (group[param] + first * channel_strides[param], (channels * channel_strides[param]) as i64)
                };
                b.walk(panels, &[0, 1, 2].map(cursor), |b, at| self.write_panel(b, filter, channels, at));
                first += panels * channels;
            }
        });
        b.finish("pack the weights")
    }

    fn write_panel(&self, b: &mut Builder, filter: &FilterLayout, channels: usize, at: &[Address]) {
        let (panel, width) = (at[0], channels.next_multiple_of(self.lanes));
        let weights_stride = (filter.channel_stride * filter.elem.bytes()) as i64;
        let cursors = [(panel + 4 * width, self.step_bytes as i64), (at[1], weights_stride), (panel, 4), (at[2], 4)];
        b.walk(channels, &cursors, |b, at| {
            let sum = self.write_channel(b, filter.elem, width * self.step_bytes, at[0], at[1]);
            let (bias, excess) =
                (b.load_int(Elem::I32, at[3]), b.int_op_with(IntOp::Mul, sum, self.stored_zero.into()));
            let corrected = b.int_op(IntOp::Sub, bias, excess);
            b.store_int(Elem::I32, at[2], corrected);
        });
    }

    /// Copies one channel's weights to steps that are `step_stride` bytes apart, and gives their sum.
    fn write_channel(&self, b: &mut Builder, elem: Elem, step_stride: usize, to: Address, from: Address) -> Value {
        let copy = |b: &mut Builder, count: usize, at: &[Address], sum: &[Value]| {
            let copy_one = |sum, index: usize| {
                let weight = b.load_int(elem, at[1] + index * elem.bytes());
                b.store_int(self.elem, at[0] + index * self.elem.bytes(), weight);
                b.int_op(IntOp::Add, sum, weight)
            };
            vec![(0..count).fold(sum[0], copy_one)]
        };
        let (whole_steps, rest) = (self.run_depth / self.step_depth, self.run_depth % self.step_depth);
        let runs = [(to, (self.steps_in_a_run() * step_stride) as i64), (from, (self.run_depth * elem.bytes()) as i64)];
        let zero = b.int(0);
        b.fold(self.runs, &runs, &[zero], |b, run, sum| {
            let steps = [(run[0], step_stride as i64), (run[1], (self.step_depth * elem.bytes()) as i64)];
            let sum = b.fold(whole_steps, &steps, sum, |b, at, sum| copy(b, self.step_depth, at, sum));
            copy(b, rest, &steps.map(|(start, stride)| start.shifted(stride * whole_steps as i64)), &sum)
        })[0]
    }
}
