//! Convolutions, pools and resizes in the forms that TFLite has: two spatial axes, and `SAME` or `VALID` padding.

use planish_ir::{
    Coordinates, Dim, ExprBuilder, Filter, Op, OpenWindowAxis, Padding, Resize, Size, Span, Tensor, Value, Window,
    WindowAxis,
};

use super::NodeRewriter;
use crate::builtin::Runtime;
use crate::error::Result;
use crate::form::{is_real, kernel, resize_form, spatial};
use crate::weights::Weights;

fn unpadded(window: &Window) -> Window {
    Window { padding: Padding::Explicit(vec![(0, 0); window.strides.len()]), ..window.clone() }
}

/// Pads for the spatial axes as pads for all.
fn margins(pads: &[(usize, usize)]) -> Vec<(usize, usize)> {
    [&[(0, 0)], pads, &[(0, 0)]].concat()
}

/// How many taps of each window fall on the input.
fn tap_counts(axis: &WindowAxis) -> Vec<f32> {
    let count = |output| (0..axis.kernel).filter_map(|tap| axis.source(output, tap)).count() as f32;
    (0..axis.output).map(count).collect()
}

/// What one tap reads of a padded axis, for all outputs.
fn tap_span(axis: &OpenWindowAxis, tap: usize) -> Span {
    let (start, later) = (tap * axis.dilation, (axis.kernel - 1 - tap) * axis.dilation);
    // On an open axis, a tap ends where the later ones still have room.
    let end = match axis.output.fixed() {
        Some(output) => Size::from(output - 1) * axis.stride + start + 1,
        None if later == 0 => Span::ALL.end,
        None => Size::ZERO - later,
    };
    Span::new(start, end, axis.stride as i64)
}

impl NodeRewriter<'_> {
    pub(super) fn spatial_form(&mut self) -> Result<Option<Value>> {
        let result = match &self.node.op {
            Op::Conv { .. } | Op::ConvTranspose { .. } if !is_real(self.x) => return Ok(None),
            Op::Conv { .. }
            | Op::ScaledConv { .. }
            | Op::ConvTranspose { .. }
            | Op::MaxPool { .. }
            | Op::AvgPool { .. }
                if self.x.rank() == 3 =>
            {
                self.with_height_of_one()
            }
            Op::Conv { window, .. } | Op::ScaledConv { window, .. }
                if let Padding::Explicit(pads) = &window.padding
                    && *window != unpadded(window) =>
            {
                let (mut op, mut inputs) = (self.node.op.clone(), self.inputs.clone());
                inputs[0] = self.builder.formula([inputs[0]], |[x]| x.pad(margins(pads)))?;
                if let Op::Conv { window, .. } | Op::ScaledConv { window, .. } = &mut op {
                    *window = unpadded(window);
                }
                self.push(op, &inputs)
            }
            Op::ConvTranspose { window, output_padding, groups: 1, .. } if window.dilations == [1, 1] => {
                return self.crop_afterwards(window, output_padding);
            }
            Op::MaxPool { kernel, window } => self.max_pool(kernel, window),
            Op::AvgPool { kernel, window } if self.x.dtype.is_float() => self.avg_pool(kernel, window),
            Op::Resize(resize) => return self.resize_as_image(resize),
            _ => return Ok(None),
        };
        result.map(Some)
    }

    fn with_height_of_one(&mut self) -> Result<Value> {
        let (mut op, mut inputs) = (self.node.op.clone(), self.inputs.clone());
        let window = match &mut op {
            Op::ConvTranspose { window, output_padding, .. } => {
                output_padding.insert(0, 0);
                window
            }
            Op::MaxPool { kernel, window } | Op::AvgPool { kernel, window } => {
                kernel.insert(0, 1);
                window
            }
            Op::Conv { window, .. } | Op::ScaledConv { window, .. } => window,
            _ => unreachable!("only ops with a window come here"),
        };
        window.strides.insert(0, 1);
        window.dilations.insert(0, 1);
        if let Padding::Explicit(pads) = &mut window.padding {
            pads.insert(0, (0, 0));
        }
        for input in inputs.iter_mut().take(2) {
            let shape = &self.builder.ty(*input).shape;
            let lifted = [&shape[..1], &[Dim::Fixed(1)], &shape[1..]].concat();
            *input = match Weights::of(self.builder, *input) {
                Some(weights) => weights.expanded(1)?.add_to(self.builder)?,
                None => self.builder.formula([*input], |[x]| x.reshape(lifted))?,
            };
        }
        let image = self.push(op, &inputs)?;
        Ok(self.builder.formula([image], |[x]| x.reshape(self.result.shape.clone()))?)
    }

    /// A convolution over three axes as a sum of ones over two: one for each tap in depth, with the depth in the batch.
    /// `CONV_3D` has no groups and no delegate, so it serves only to keep weights compressed.
    pub(super) fn by_depth_taps(&mut self) -> Result<Option<Value>> {
        let (&Op::Conv { ref window, groups, .. }, [batch, depth, image @ ..]) = (&self.node.op, &self.x.shape[..])
        else {
            return Ok(None);
        };
        let has_plain_weights = self.graph.constant(self.node.inputs[1]).is_some();
        if image.len() != 3 || !self.x.dtype.is_float() || (self.has_kernel() && !has_plain_weights) {
            return Ok(None);
        }
        let along = self.window_axes(&kernel(self.graph, self.node), window)?.remove(0);
        let padding = match &window.padding {
            Padding::Explicit(pads) => Padding::Explicit(pads[1..].to_vec()),
            Padding::Same => Padding::Same,
        };
        let window =
            Window { strides: window.strides[1..].to_vec(), dilations: window.dilations[1..].to_vec(), padding };
        let images = [&[Dim::product(&self.result.shape[..2])], image].concat();
        let filters = [&self.ty(1).shape[..1], &self.ty(1).shape[2..]].concat();
        let result = ExprBuilder::write(self.builder, &self.inputs, |inputs| {
            let mut frames = inputs[0].reshape(vec![batch.clone(), depth.clone(), Dim::product(image)]);
            if [&along.pad_before, &along.pad_after] != [&Size::ZERO; 2] {
                frames = frames.padded_for(std::slice::from_ref(&along), 0.0);
            }
            let term = |tap: usize| {
                let weights = inputs[1].slice(Span::run(tap, 1).along(1, 5)).reshape(filters.clone());
                let operands = [&[weights], &inputs[2..if tap == 0 { inputs.len() } else { 2 }]].concat();
                let op = Op::Conv { window: window.clone(), groups, input_zero_point: 0 };
                frames.slice(tap_span(&along, tap).along(1, 3)).reshape(images.clone()).apply(op, &operands)
            };
            Ok(vec![(1..along.kernel).fold(term(0), |sum, tap| sum + term(tap)).reshape(self.result.shape.clone())])
        })?;
        Ok(Some(result[0]))
    }

    /// Computes every output that an input reaches, and slices.
    fn crop_afterwards(&mut self, window: &Window, extra: &[usize]) -> Result<Option<Value>> {
        let (kernel, mut spans, mut output_padding) = (kernel(self.graph, self.node), vec![Span::ALL; 4], vec![]);
        for (axis, dim) in spatial(self.x).iter().enumerate() {
            let stride = window.strides[axis];
            let (skipped, output) = window.transposed_axis(axis, dim, kernel[axis], extra[axis])?;
            let full = (dim.size() - 1) * stride + kernel[axis];
            let beyond = (output.size() + skipped - full).fixed().expect("both grow by a stride for each input");
            if beyond >= stride as i64 {
                return Ok(None);
            }
            output_padding.push(beyond.max(0) as usize);
            spans[axis + 1] = Span::new(skipped, if beyond >= 0 { i64::MAX } else { beyond }, 1);
        }
        let op = Op::ConvTranspose { window: unpadded(window), output_padding, groups: 1, input_zero_point: 0 };
        let whole = self.push(op, &self.inputs.clone())?;
        Ok(Some(self.builder.formula([whole], |[whole]| whole.slice(spans))?))
    }

    /// An integer transposed convolution that has no kernel, as an ordinary one: zeros go between the inputs, and the taps are
    /// reversed. TFLite Micro cannot take the way through floats that LiteRT does.
    pub(super) fn spread_input(&mut self) -> Result<Option<Value>> {
        let &Op::ConvTranspose { ref window, ref output_padding, groups, .. } = &self.node.op else { return Ok(None) };
        let (Some([images, height, width, channels]), Some(weights)) = (
            self.x.shape.fixed().and_then(|dims| <[usize; 4]>::try_from(dims).ok()),
            Weights::of(self.builder, self.inputs[1]),
        ) else {
            return Ok(None);
        };
        if self.runtime != Runtime::Micro || !self.x.is_quantized() {
            return Ok(None);
        }
        let (kernel, mut spans, mut pads) = (kernel(self.graph, self.node), vec![Span::ALL; 4], Vec::new());
        let spread: [usize; 2] = [height * window.strides[0], width * window.strides[1]];
        for (axis, dim) in spatial(self.x).iter().enumerate() {
            let (skipped, _) = window.transposed_axis(axis, dim, kernel[axis], output_padding[axis])?;
            let (reach, output) =
                ((kernel[axis] - 1) * window.dilations[axis], spatial(self.result)[axis].size().bounds().1 as usize);
            // The outputs read the spread input from `skipped - reach` up to `end`.
            let (start, end) = (skipped.saturating_sub(reach), skipped + output);
            pads.push((reach.saturating_sub(skipped), end.saturating_sub(spread[axis])));
            spans[axis + 1] = Span::run(start, end.min(spread[axis]).saturating_sub(start));
        }
        let is_cropped = spans[1..3] != spread.map(|size| Span::run(0, size));
        let with_zeros = self.builder.formula([self.inputs[0]], |[mut x]| {
            let rows = [[images * height, width, 1, channels], [images, height, 1, spread[1] * channels]];
            for (shape, &stride) in rows.into_iter().zip(window.strides.iter().rev()).filter(|(_, stride)| **stride > 1)
            {
                x = x.reshape(shape).pad(vec![(0, 0), (0, 0), (0, stride - 1), (0, 0)]);
            }
            let x = x.reshape([images, spread[0], spread[1], channels]);
            if is_cropped { x.slice(spans) } else { x }
        })?;
        let mut inputs = self.inputs.clone();
        (inputs[0], inputs[1]) = (with_zeros, weights.with_taps_reversed()?.add_to(self.builder)?);
        let window =
            Window { dilations: window.dilations.clone(), padding: Padding::Explicit(pads), ..Window::unit(2) };
        self.push(Op::Conv { window, groups, input_zero_point: 0 }, &inputs).map(Some)
    }

    fn max_pool(&mut self, kernel: &[usize], window: &Window) -> Result<Value> {
        // XNNPACK pads with zeros only, and they do no harm after a ReLU.
        let producer = self.graph.producer(self.node.inputs[0]).map(|node| &node.op);
        let filler = if matches!(producer, Some(Op::Clamp { min, .. }) if min.0 >= 0.0) { 0.0 } else { f32::MIN };
        let (Padding::Explicit(pads), [1, 1]) = (&window.padding, &window.dilations[..]) else {
            return self.pool_by_slices(self.inputs[0], &self.window_axes(kernel, window)?, filler);
        };
        Ok(self.builder.formula([self.inputs[0]], |[x]| {
            let padded = x.apply(Op::Pad { pads: margins(pads), value: filler.into() }, &[]);
            padded.apply(Op::MaxPool { kernel: kernel.to_vec(), window: unpadded(window) }, &[])
        })?)
    }

    /// Averages with the padding counted, and then makes up for that.
    fn avg_pool(&mut self, kernel: &[usize], window: &Window) -> Result<Value> {
        let axes = self.window_axes(kernel, window)?;
        let (pooled, divisor) = self.pool_with_zeros(self.inputs[0], kernel, window)?;
        let Some(axes) = axes.iter().map(OpenWindowAxis::fixed).collect::<Option<Vec<_>>>() else {
            let ones = self.builder.formula([self.inputs[0]], |[x]| x.plane_of_ones())?;
            let (counts, _) = self.pool_with_zeros(ones, kernel, window)?;
            return Ok(self.builder.formula([pooled, counts], |[pooled, counts]| pooled / counts)?);
        };
        let factors = axes.iter().map(tap_counts).fold(vec![divisor], |outer, counts| {
            outer.iter().flat_map(|factor| counts.iter().map(move |count| factor / count)).collect()
        });
        let dims: Vec<_> = axes.iter().map(|axis| axis.output).chain([1]).collect();
        Ok(self.builder.formula([pooled], |[pooled]| pooled * pooled.constant(Tensor::new(dims, factors)))?)
    }

    /// The sum of each window over a divisor, and that divisor.
    fn pool_with_zeros(&mut self, x: Value, kernel: &[usize], window: &Window) -> Result<(Value, f32)> {
        let (Padding::Explicit(pads), [1, 1]) = (&window.padding, &window.dilations[..]) else {
            return Ok((self.pool_by_slices(x, &self.window_axes(kernel, window)?, 0.0)?, 1.0));
        };
        let op = Op::AvgPool { kernel: kernel.to_vec(), window: unpadded(window) };
        let means = self.builder.formula([x], |[x]| x.pad(margins(pads)).apply(op, &[]))?;
        Ok((means, kernel.iter().product::<usize>() as f32))
    }

    fn window_axes(&self, kernel: &[usize], window: &Window) -> Result<Vec<OpenWindowAxis>> {
        Ok(window.open_axes(spatial(self.x), kernel)?)
    }

    /// The maximum or the sum of each window, from a slice for each tap, one axis after another.
    fn pool_by_slices(&mut self, x: Value, axes: &[OpenWindowAxis], filler: f32) -> Result<Value> {
        let (is_max, rank) = (matches!(self.node.op, Op::MaxPool { .. }), self.x.rank());
        let mut shape = self.builder.ty(x).shape.to_vec();
        shape[1..rank - 1].clone_from_slice(spatial(self.result));
        Ok(self.builder.formula([x], |[x]| {
            let pooled = axes.iter().zip(1..).fold(x.padded_for(axes, filler), |x, (axis, at)| {
                let tap = |tap: usize| x.slice(tap_span(axis, tap).along(at, rank));
                (1..axis.kernel).fold(tap(0), |all, next| if is_max { all.max(tap(next)) } else { all + tap(next) })
            });
            pooled.reshape(shape)
        })?)
    }

    /// A resize as it is read back from the file. Another spelling of the same positions may differ in their last bit,
    /// and so round a tie the other way.
    pub(super) fn respell_resize(&mut self) -> Result<Option<Value>> {
        let Op::Resize(resize) = &self.node.op else { return Ok(None) };
        let Some((_, coordinates)) = resize_form(resize, self.x, self.result) else { return Ok(None) };
        let filter = match coordinates {
            _ if resize.filter == Filter::Linear => Filter::Linear,
            Coordinates::Asymmetric => Filter::Floor,
            _ => Filter::HalfUp,
        };
        let plain = Resize::spatial(spatial(self.result), filter, coordinates);
        if plain == *resize {
            return Ok(None);
        }
        self.push(Op::Resize(plain), &[self.inputs[0]]).map(Some)
    }

    /// Moves the two axes of a channels-first resize to where TFLite has them.
    fn resize_as_image(&mut self, resize: &Resize) -> Result<Option<Value>> {
        const TO_IMAGE: [usize; 4] = [0, 2, 3, 1];
        let keeps = |axis: usize| resize.keeps(axis, &self.x.shape[axis]);
        if self.x.rank() != 4 || !keeps(0) || !keeps(1) || keeps(3) {
            return Ok(None);
        }
        let (sizes, scales) =
            (TO_IMAGE.map(|axis| resize.sizes[axis].clone()), TO_IMAGE.map(|axis| resize.scales[axis]));
        let op = Op::Resize(Resize { sizes: sizes.into(), scales: scales.into(), ..resize.clone() });
        Ok(Some(
            self.builder
                .formula([self.inputs[0]], |[x]| x.transpose(TO_IMAGE).apply(op, &[]).transpose([0, 3, 1, 2]))?,
        ))
    }
}
