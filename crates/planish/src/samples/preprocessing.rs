//! What training did to its pictures: done to samples, or built into the model.

use std::str::FromStr;

use planish_data::{Library, Size};
use planish_ir::{BinaryOp, DType, Elem, Graph, Op, Quant, Rewriter, Tensor, Type, Value};

use crate::{Error, ErrorKind, Model, Result};

/// How raw values become a model's input. Pixels go from 0 to 255.
///
/// The name of a preset parses as one: `imagenet`, `inception`, `caffe` or `unit`.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Preprocessing {
    /// The first step for a picture. A single number is its shorter side.
    pub resize: Option<PictureSize>,
    /// The centre of the picture that is kept, and then resized to the input.
    pub crop: Option<PictureSize>,
    /// Subtracted: one value, or one for each channel in the model's order.
    pub mean: Vec<f32>,
    /// Divides what is left: one value, or one for each channel in the model's order.
    pub std: Vec<f32>,
    /// The model wants blue first, and the samples have red first.
    pub bgr: bool,
    /// Where arrays have their channels, which are moved if the model wants them elsewhere.
    pub layout: Option<Layout>,
}

/// Parses from a side such as `256`, from width and height such as `320x240`, or from a share such as `87.5%`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PictureSize(Size);

/// Parses from `nchw` or `nhwc`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layout {
    /// Before the height and the width.
    ChannelsFirst,
    /// After them.
    ChannelsLast,
}

impl FromStr for Preprocessing {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let (mean, std): (&[f32], &[f32]) = match name {
            "imagenet" => (&[123.675, 116.28, 103.53], &[58.395, 57.12, 57.375]),
            "inception" => (&[127.5], &[127.5]),
            "caffe" => (&[103.939, 116.779, 123.68], &[1.0]),
            "unit" => (&[0.0], &[255.0]),
            _ => return Err(ErrorKind::Usage.because("expected imagenet or inception or caffe or unit")),
        };
        let crop = match name {
            "imagenet" => Some(Size::Share(0.875)),
            "inception" => Some(Size::As(Library::TensorFlow)),
            "caffe" => Some(Size::As(Library::Keras)),
            _ => None,
        };
        let crop = crop.map(PictureSize);
        Ok(Self { crop, mean: mean.into(), std: std.into(), bgr: name == "caffe", ..Default::default() })
    }
}

impl FromStr for PictureSize {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.parse().map(Self).map_err(|reason| ErrorKind::Usage.because(reason))
    }
}

impl FromStr for Layout {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "nchw" => Ok(Self::ChannelsFirst),
            "nhwc" => Ok(Self::ChannelsLast),
            _ => Err(ErrorKind::Usage.because("expected nchw or nhwc")),
        }
    }
}

impl Preprocessing {
    /// What is left to do to the samples of a model that [`Model::fold_preprocessing`] gave.
    pub fn after_folding(&self) -> Self {
        Self { mean: vec![], std: vec![], bgr: false, ..self.clone() }
    }

    pub(super) fn plain(&self) -> planish_data::Preprocessing {
        let Self { resize, crop, mean, std, bgr, layout } = self.clone();
        let layout = layout.map(|layout| match layout {
            Layout::ChannelsFirst => planish_data::Layout::ChannelsFirst,
            Layout::ChannelsLast => planish_data::Layout::ChannelsLast,
        });
        let [resize, crop] = [resize, crop].map(|size| size.map(|size| size.0));
        planish_data::Preprocessing { resize, crop, mean, std, bgr, layout }
    }
}

impl Model {
    /// The model with mean, deviation and channel order built in. Its input keeps its shape, and takes RGB pixels as
    /// `u8` with scale 1. Give its samples [`Preprocessing::after_folding`].
    pub fn fold_preprocessing(&self, preprocessing: &Preprocessing) -> Result<Self> {
        let (inputs, plain) = (self.inputs(), preprocessing.plain());
        if !plain.changes_values() {
            return Err(ErrorKind::Usage.because("there is nothing to fold; give --preprocess, --mean, --std or --bgr"));
        }
        plain.check_for_pixels().map_err(|reason| ErrorKind::Usage.because(reason))?;
        let feed = super::bound::feed(&inputs, preprocessing, None)?;
        let chosen: Vec<usize> = (0..inputs.len()).filter(|&at| feed.is_preprocessed(at)).collect();
        let is_unfit = |port: &&crate::Port| {
            let channels = port.ty.shape.get(planish_data::channel_axis(&port.ty.shape));
            port.ty.dtype != DType::F32 || channels.and_then(planish_ir::Dim::fixed).is_none()
        };
        if let Some(port) = chosen.iter().map(|&at| &inputs[at]).find(is_unfit) {
            let reason = "preprocessing folds only into an f32 input with a known number of channels";
            return Err(self.fault(format_args!("input {:?} is {port}, but {reason}", port.name())));
        }
        let Preprocessing { mean, std, bgr, .. } = preprocessing;
        let mut model = Self { checksum: self.checksum.after(&format!("fold {mean:?} {std:?} {bgr}")), ..self.clone() };
        model.module.functions[0] = fold(self.graph(), &chosen, &plain).map_err(|error| self.bug(error))?;
        model.describe_raw_pixels();
        model.extras.describe_raw_pixels(&chosen);
        Ok(model)
    }
}

fn fold(graph: &Graph, inputs: &[usize], steps: &planish_data::Preprocessing) -> planish_ir::Result<Graph> {
    let pixel = Elem::quantized(DType::U8, Quant::per_tensor(1.0, 0)?);
    let ports: Vec<_> = inputs.iter().map(|&at| &graph.inputs()[at]).collect();
    let mut rewriter = Rewriter::with_inputs(graph, |port| {
        let (ty, is_chosen) = (graph.ty(port.value), ports.iter().any(|chosen| chosen.value == port.value));
        if is_chosen { Type::new(pixel.clone(), ty.shape.clone()) } else { ty.clone() }
    })?;
    for port in ports {
        let pixels = rewriter.get(port.value);
        rewriter.set_source(format!("{}/preprocessing", port.name));
        let real = preprocess(&mut rewriter, pixels, steps)?;
        rewriter.replace(port.value, real);
    }
    graph.nodes().iter().try_for_each(|node| rewriter.copy(node))?;
    rewriter.finish()
}

/// `(x + -mean) * (1 / std)` with the channels last, which is the form that the optimizer folds into a first layer.
fn preprocess(
    rewriter: &mut Rewriter,
    pixels: Value,
    steps: &planish_data::Preprocessing,
) -> planish_ir::Result<Value> {
    let shape = rewriter.ty(pixels).shape.clone();
    let (axis, last) = (planish_data::channel_axis(&shape), shape.rank() - 1);
    let mut x = rewriter.push_as(Op::Dequantize, &[pixels], DType::F32)?;
    if axis != last {
        x = rewriter.push(Op::Transpose { perm: (0..axis).chain(axis + 1..=last).chain([axis]).collect() }, &[x])?;
    }
    if steps.bgr {
        let spans = [vec![planish_ir::Span::ALL; last], vec![planish_ir::Span::REVERSED]].concat();
        x = rewriter.push(Op::Slice { spans }, &[x])?;
    }
    let channels = (0..shape[axis].fixed().unwrap_or(1)).map(|channel| steps.of_channel(channel));
    let (offsets, factors): (Vec<f32>, Vec<f32>) = channels.map(|(mean, std)| (-mean, 1.0 / std)).unzip();
    for (op, constant, neutral) in [(BinaryOp::Add, offsets, 0.0), (BinaryOp::Mul, factors, 1.0)] {
        if constant.iter().any(|&value| value != neutral) {
            let constant = rewriter.add_constant(Tensor::vector(constant));
            x = rewriter.push(Op::Binary(op), &[x, constant])?;
        }
    }
    if axis != last {
        x = rewriter.push(Op::Transpose { perm: (0..axis).chain([last]).chain(axis..last).collect() }, &[x])?;
    }
    Ok(x)
}
