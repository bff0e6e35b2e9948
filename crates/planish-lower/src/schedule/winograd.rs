//! Replaces a dense convolution by Winograd's algorithm, which needs up to 4 times fewer multiplies.
//!
//! Neighbouring outputs share inputs, and the direct sum makes no use of that. In one dimension, F(2, 3) gives two outputs of
//! a filter `g` over inputs `d` with four products instead of six:
//!
//! ```text
//! m0 = (d0 - d2) g0                     m2 = (d2 - d1) (g0 - g1 + g2) / 2      y0 = m0 + m1 + m2
//! m1 = (d1 + d2) (g0 + g1 + g2) / 2     m3 = (d1 - d3) g2                      y1 = m1 - m2 - m3
//! ```
//!
//! Done along both axes, a patch of the input is transformed into *points*, each point is multiplied over all channels by a
//! matrix of its own, and the products are transformed back. The weights are transformed here, once. On widened integers all
//! this is exact: the weights are scaled to whole numbers, and the scale is divided out at the end.
//!
//! Floats of fixed sizes also take it for 5x5 filters, and along one axis for filters of 3, 5 or 7 taps in a line.
//!
//! The weights grow up to fourfold, and a small picture spends its time reading them. Where sizes are open, such a run takes
//! patches of one output instead. That needs only 9 of the 36 points, which is as much as the direct sum reads.

use std::ops::Range;

use planish_ir::{DType, Size, Tensor};
use planish_kernel::Elem;

use super::part::{ROWS, open, part};
use super::tasks::Stage;
use crate::cost::{Precision, Product, Rates};
use crate::kernels::setup::Transformed;
use crate::*;

/// The matrix that takes the taps of one axis to points, times its share of [`Winograd::denominator`]. Each row evaluates the
/// filter as a polynomial. The last of six is a quarter of the usual one, which keeps transformed bytes within 16 bits.
fn to_points(points: usize, taps: usize) -> Vec<Vec<f32>> {
    const FINITE_POINTS: [f32; 7] = [0., 1., -1., 2., -2., 0.5, -0.5];
    let factors: &[f32] = match points {
        1 => &[1.],
        4 => &[2., 1., 1., 2.],
        6 => &[6., -4., -4., 1., 1., 6.],
        _ => &[90., -20., -20., 1., 1., 64., 64., 90.],
    };
    let power = |point: usize, tap: usize| match point + 1 == points {
        true => f32::from(tap + 1 == taps),
        false => FINITE_POINTS[point].powi(tap as i32),
    };
    (0..points).map(|point| (0..taps).map(|tap| factors[point] * power(point, tap)).collect()).collect()
}

/// A convolution that qualifies.
struct Conv {
    contraction: Contraction,
    filter: Tensor,
    bias: Option<Tensor>,
    /// Down and across.
    taps: [usize; 2],
    inputs: usize,
    outputs: usize,
}

/// The same step over `[N, H, W, C]`. A sequence becomes a column, since bands are cut along rows.
fn as_picture(step: &Step) -> Step {
    let mut step = step.clone();
    if step.spec.dims.len() == 3 {
        step.spec.dims.insert(2, Size::ONE);
        step.spec.args.iter_mut().for_each(|arg| arg.strides.insert(2, 0));
    }
    step
}

impl Conv {
    fn of(plan: &Plan, step: &Step) -> Option<Conv> {
        let Anchor::Contraction(contraction @ Contraction { is_compact: false, .. }) = &step.spec.anchor else {
            return None;
        };
        let Home::Weights { filter, bias, .. } = &plan.buffer(step.args[WEIGHTS].buffer).home else { return None };
        let (outputs, taps @ [down, across], inputs, row, column) =
            match (filter.dims(), &step.spec.args[INPUT].strides[..]) {
                (&[outputs, down, across, inputs], &[_, row, column, _]) => {
                    (outputs, [down, across], inputs, row, column)
                }
                (&[outputs, taps, inputs], &[_, row, _]) => (outputs, [taps, 1], inputs, row, 0),
                _ => return None,
            };
        // Each tap must lie as far from the next as each output's inputs do.
        let run = across * inputs;
        let rows_step_alike = match contraction.taps[..] {
            [] => contraction.depth.is(down * run) && (down == 1 || row == run as isize),
            [tap] => contraction.depth.is(run) && tap == (down, row),
            _ => false,
        };
        let is_plain = rows_step_alike && (across == 1 || column == inputs as isize);
        // The other forms gain too little to undo a model's halving of its weights.
        let is_fixed_float = filter.dtype() == DType::F32 && !step.spec.dims.iter().any(Size::is_open);
        let is_supported = match contraction.scheme {
            _ if taps != [3, 3] && !is_fixed_float => false,
            Scheme::Plain | Scheme::F32Pairs => filter.dtype().is_float(),
            Scheme::I16Pairs => filter.dtype() == DType::I8 && contraction.dtype.is_8_bit(),
            _ => false,
        };
        let (contraction, filter, bias) = (contraction.clone(), filter.clone(), bias.clone());
        (is_plain && is_supported).then_some(Conv { contraction, filter, bias, taps, inputs, outputs })
    }

    fn is_float(&self) -> bool {
        self.contraction.dtype.is_float()
    }

    /// Of transformed inputs and weights, and of their products.
    fn dtypes(&self) -> (DType, DType) {
        if self.is_float() { (DType::F32, DType::F32) } else { (DType::I16, DType::I32) }
    }

    fn is_exact(&self, size: usize) -> bool {
        self.is_float() || Winograd::new(size, self.taps).is_exact_for(&self.filter)
    }

    /// What each tap adds to each point: the transform of one filter for each tap, in which only that tap is 1.
    fn factors(&self, size: usize) -> Tensor {
        let (taps, count) = (self.taps, self.taps[0] * self.taps[1]);
        let filter =
            Tensor::new([count, count, 1], (0..count * count).map(|at| f32::from(at / count == at % count)).collect());
        Conv { contraction: self.contraction.clone(), filter, bias: None, taps, inputs: 1, outputs: count }
            .transformed_filter(size)
    }

    /// `[points * outputs, inputs]`.
    fn transformed_filter(&self, size: usize) -> Tensor {
        let (winograd, width) = (Winograd::new(size, self.taps), self.taps[1]);
        let [rows, columns] = [0, 1].map(|axis| to_points(winograd.points()[axis], self.taps[axis]));
        let scale = if self.is_float() { (winograd.denominator() as f32).recip() } else { 1.0 };
        let weights: Vec<f32> = self.filter.to_f64().into_iter().map(|weight| weight as f32).collect();
        let plane_length = self.outputs * self.inputs;
        let mut points = vec![0.0f32; winograd.point_count() * plane_length];
        for (row, column) in (0..rows.len()).flat_map(|row| (0..columns.len()).map(move |column| (row, column))) {
            let (down, across) = (&rows[row], &columns[column]);
            let plane = &mut points[winograd.plane(row, column) * plane_length..][..plane_length];
            for (sums, taps) in plane.chunks_mut(self.inputs).zip(weights.chunks(weights.len() / self.outputs)) {
                for (tap, weights) in taps.chunks(self.inputs).enumerate() {
                    let factor = down[tap / width] * across[tap % width] * scale;
                    sums.iter_mut().zip(weights).for_each(|(sum, weight)| *sum += factor * weight);
                }
            }
        }
        let dims = [points.len() / self.inputs, self.inputs];
        match self.is_float() {
            true => Tensor::new(dims, points),
            false => Tensor::new(dims, points.into_iter().map(|point| point as i16).collect()),
        }
    }
}

/// How a whole layer is computed. It is decided before the layer is cut up, since it changes how floats round.
pub struct Method {
    /// Of a patch.
    pub size: usize,
    /// A run with fewer pixels than this takes patches of one output. There is none if no run has.
    pub small_below: Option<usize>,
    /// Whether the bands are the turns of a loop.
    is_open: bool,
}

/// The method that is estimated to beat the direct sum, if one does.
pub fn choose(plan: &Plan, step: &Step) -> Option<Method> {
    /// On a picture with a longer side, the weights are read often enough to be cached.
    const SMALL_SIDE: usize = 16;
    let conv = Conv::of(plan, step)?;
    let pixels = &as_picture(step).spec.dims[..3];
    let sizes_that_win = |image: [usize; 3]| {
        let product = Product::sliding(image, conv.taps, conv.inputs, conv.outputs);
        let choices = Rates::of_cpu(plan.cpu).winograd_choices(&product, Precision::of_dtype(conv.contraction.dtype));
        choices.map(|(size, _)| size)
    };
    let size = sizes_that_win([0, 1, 2].map(|axis| pixels[axis].typical())).find(|&size| conv.is_exact(size))?;
    let is_open = pixels.iter().any(Size::is_open);
    let break_even = (1..SMALL_SIDE).find(|&side| sizes_that_win([1, side, side]).any(|winner| winner == size));
    let fewest: usize = pixels.iter().map(|dim| dim.least().max(1)).product();
    let small_below = Some(break_even.unwrap_or(SMALL_SIDE).pow(2));
    let small_below = small_below.filter(|&enough| is_open && size == Winograd::LARGEST && fewest < enough);
    Some(Method { size, small_below, is_open })
}

/// Adds the steps of a convolution, or of a part of one, to a stage. Those for small pictures go to another.
pub fn emit(plan: &mut Plan, step: &Step, method: &Method, stage: &mut Stage, for_small: &mut Stage) {
    let conv = Conv::of(plan, step).expect("a part of a convolution that qualifies does too");
    let (filter, wide) = (conv.transformed_filter(method.size), conv.dtypes().1);
    let filter = plan.add_buffer(Home::Weights { filter, bias: None, scales: None }, 0);
    if plan.cpu.target().unpacks_weights {
        let by_tap = [conv.outputs, conv.taps[0] * conv.taps[1], conv.inputs];
        plan.transformed.push(Transformed {
            buffer: filter,
            source: conv.filter.reshaped(by_tap).expect("it has as many elements"),
            factors: conv.factors(method.size),
        });
    }
    let zeros =
        || Tensor::from_bytes(wide, [conv.outputs], vec![0; 4 * conv.outputs]).expect("the zeros fill their shape");
    let bias = plan.add_buffer(Home::Constant(conv.bias.clone().unwrap_or_else(zeros)), 4 * conv.outputs);
    let layer = TransformedConv { step: &as_picture(step), conv, filter, bias, is_open: method.is_open };
    layer.emit(plan, method.size, stage);
    if method.small_below.is_some() {
        layer.emit(plan, 1, for_small);
    }
}

struct TransformedConv<'a> {
    step: &'a Step,
    conv: Conv,
    filter: BufferId,
    bias: BufferId,
    is_open: bool,
}

impl TransformedConv<'_> {
    fn emit(&self, plan: &mut Plan, size: usize, stage: &mut Stage) {
        let (Conv { inputs, outputs, .. }, (narrow, wide)) = (&self.conv, self.conv.dtypes());
        let winograd = Winograd::new(size, self.conv.taps);
        let (points, [height, width], dims) = (winograd.point_count(), winograd.outputs(), &self.step.spec.dims);
        let (across, down) = (dims[2].ceil_div(width), dims[ROWS].ceil_div(height));
        // A band should fit the cache, unless reading the weights once more would cost more than leaving it.
        let patch_bytes = points * (inputs * narrow.size() + outputs * wide.size());
        let patches =
            (plan.cpu.target().cache_bytes / 2).max(points * inputs * outputs * narrow.size() / 2) / patch_bytes;
        let most_rows = stage.before.name(plan, "rows", Size::from(patches).ceil_div(across.greater(1)).greater(1));
        let bands = stage.before.name(plan, "bands", down.ceil_div(most_rows).greater(1));
        let band_rows = stage.before.name(plan, "rows", down.ceil_div(&bands));
        let most_patches = (&band_rows * &across).most().min(patches + across.most());
        let buffers = [(*inputs, narrow), (*outputs, wide)]
            .map(|(channels, dtype)| PointBuffer::new(plan, winograd, most_patches, channels, dtype));
        for (image, rows) in self.pieces(plan, &bands, &(band_rows * height), stage) {
            let band = part(plan, self.step, 0, image.clone()..image + 1);
            stage.steps.extend(self.three_steps(&part(plan, &band, ROWS, rows), &buffers));
        }
    }

    /// Each band as its image, and its rows of that. With open sizes, that is the band of the current turn.
    fn pieces(&self, plan: &mut Plan, bands: &Size, band_height: &Size, stage: &mut Stage) -> Vec<(Size, Range<Size>)> {
        let (images, height) = (&self.step.spec.dims[0], &self.step.spec.dims[ROWS]);
        if !self.is_open {
            let (height, band_height) = (height.most(), band_height.most());
            let rows = || (0..height).step_by(band_height).map(|first| open(first..height.min(first + band_height)));
            return (0..images.most()).flat_map(|image| rows().map(move |rows| (image.into(), rows))).collect();
        }
        let turn = stage.turn_of(plan, images * bands);
        let image = stage.each_turn.name(plan, "image", turn.floor_div(bands).lesser(images - 1).greater(0));
        let first =
            stage.each_turn.name(plan, "start", ((turn - &image * bands).greater(0) * band_height).lesser(height));
        // A task may have fewer images than another, or none.
        let count = (height - &first).clamped(0, band_height) * images.lesser(1);
        vec![(image, first.clone()..first + stage.each_turn.name(plan, "rows", count))]
    }

    /// The transform of a band's input, the products, and the transform back.
    fn three_steps(&self, band: &Step, [transformed, products]: &[PointBuffer; 2]) -> [Step; 3] {
        let (&Conv { inputs, outputs, .. }, (narrow, wide)) = (&self.conv, self.conv.dtypes());
        let (height, width, [down, across]) = (&band.spec.dims[ROWS], &band.spec.dims[2], products.winograd.outputs());
        let picture = |channels: usize| [height.clone(), width.clone(), channels.into()];
        let constant = |buffer, dtype: DType, strides: [isize; 3]| {
            (View { buffer, offset: 0 }, Access::new(dtype, strides.to_vec()))
        };
        let step = |dims: [Size; 3], args: Vec<(View, Access)>, anchor, formula, macs| {
            let (views, args) = args.into_iter().unzip();
            let spec = Spec { dims: dims.to_vec(), args, anchor, formula };
            Step::new(band.name.clone(), spec, views, macs)
        };
        let mut args: Vec<(View, Access)> = band.args.iter().copied().zip(band.spec.args.iter().cloned()).collect();
        args.iter_mut().for_each(|(_, access)| _ = access.strides.remove(0));

        let mut image = args[INPUT].clone();
        image.1.strides[2] = 1;
        debug_assert!(matches!(image.1.storage.elem, Elem::F32 | Elem::I16), "integers are stored centred");
        let sides = vec![(transformed.view, transformed.by_patch.clone()), image];
        let anchor = Anchor::WinogradInput(transformed.winograd);
        let there = step(picture(inputs), sides, anchor, Formula::of(Term::Anchor, narrow), 0);

        let mut rows = transformed.by_point.clone();
        rows.strides[2] = 0;
        let weights = constant(self.filter, narrow, [1, 0, 0]);
        let sides = vec![(products.view, products.by_point.clone()), (transformed.view, rows), weights];
        let product = Contraction {
            taps: Vec::new(),
            depth: inputs.into(),
            dtype: narrow,
            zero_point: 0,
            ..self.conv.contraction
        };
        let dims =
            [products.winograd.point_count().into(), height.ceil_div(down) * width.ceil_div(across), outputs.into()];
        let multiply = step(dims, sides, Anchor::Contraction(product), Formula::of(Term::Anchor, wide), band.macs);

        args[INPUT] = (products.view, products.by_patch.clone());
        args[WEIGHTS] = constant(self.bias, wide, [0, 0, 1]);
        let back =
            step(picture(outputs), args, Anchor::WinogradOutput(products.winograd), band.spec.formula.clone(), 0);
        [there, multiply, back]
    }
}

/// Points by patches by channels, as the transforms and as the product see it.
struct PointBuffer {
    view: View,
    winograd: Winograd,
    by_patch: Access,
    by_point: Access,
}

impl PointBuffer {
    fn new(plan: &mut Plan, winograd: Winograd, patches: usize, channels: usize, dtype: DType) -> PointBuffer {
        // The extra cache line keeps the points of a patch out of each other's cache sets.
        let point_stride = ((patches * channels * dtype.size()).next_multiple_of(128) + 64) / dtype.size();
        let buffer = plan.add_buffer(Home::Arena { offset: 0 }, winograd.point_count() * point_stride * dtype.size());
        let access = |strides: [usize; 3]| Access::new(dtype, strides.map(|stride| stride as isize).to_vec());
        PointBuffer {
            view: View { buffer, offset: 0 },
            winograd: Winograd { point_stride, ..winograd },
            by_patch: access([0, channels, 1]),
            by_point: access([point_stride, channels, 1]),
        }
    }
}
