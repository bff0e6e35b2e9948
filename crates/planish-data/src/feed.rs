//! What a model's inputs want, and the way there from the numbers that a user has.

use std::borrow::Cow;
use std::sync::Arc;

use planish_ir::{DType, Dim, Tensor};

use crate::bind::{self, Placing};
use crate::number::Format;
use crate::preprocessing::{channel_axis, picture_axes};
use crate::{Input, Preprocessing, Sizes, Tokenizer, convert};

#[derive(Clone, Debug)]
pub struct Feed {
    pub(crate) inputs: Vec<Input>,
    pub(crate) preprocessing: Preprocessing,
    /// A column of a table that is no feature.
    pub(crate) label_column: Option<String>,
    /// A table's features, in the model's order, by their headings or their numbers from 1; or none, for all.
    pub columns: Vec<String>,
    /// Rows from the start of one window of a table to the next, if they do not follow each other.
    pub window_step: Option<usize>,
    /// What sound is resampled to, in hertz.
    pub sample_rate: Option<u32>,
    pub tokenizer: Option<Arc<Tokenizer>>,
    /// For each input, whether mean, deviation and channel order apply to it.
    is_preprocessed: Vec<bool>,
}

impl Feed {
    pub fn new(inputs: Vec<Input>, preprocessing: Preprocessing, label_column: Option<String>) -> Result<Self, String> {
        let is_picture = |input: &Input| picture_axes(&input.ty.shape).is_some_and(|axes| axes.channels.is_some());
        let applies = |input| preprocessing.changes_values() && (inputs.len() == 1 || is_picture(input));
        let is_preprocessed: Vec<bool> = inputs.iter().map(applies).collect();
        if preprocessing.changes_values() && !is_preprocessed.contains(&true) {
            return Err(
                "--mean, --std and --bgr are for a model with one input, or for inputs that are pictures".into()
            );
        }
        let (columns, window_step, sample_rate, tokenizer) = Default::default();
        let feed =
            Self { inputs, preprocessing, label_column, columns, window_step, sample_rate, tokenizer, is_preprocessed };
        for (at, input) in feed.inputs.iter().enumerate().filter(|&(at, _)| feed.is_preprocessed[at]) {
            let channels = input.ty.shape.get(channel_axis(&input.ty.shape)).map_or(Some(1), Dim::fixed);
            feed.preprocessing.check(channels).map_err(|reason| feed.about(at, reason))?;
        }
        Ok(feed)
    }

    /// The fixed batch that all inputs share, if it is over 1, and the same feed for a batch of 1.
    pub(crate) fn for_one_item(&self) -> Option<(usize, Self)> {
        let batch_of = |input: &Input| input.ty.shape.first().and_then(Dim::fixed).filter(|_| input.ty.rank() > 1);
        let batch = batch_of(self.inputs.first()?).filter(|&batch| batch > 1)?;
        let mut feed = self.clone();
        for input in &mut feed.inputs {
            batch_of(input).filter(|&own| own == batch)?;
            input.ty.shape = [&[Dim::Fixed(1)], &input.ty.shape[1..]].concat().into();
        }
        Some((batch, feed))
    }

    /// Whether mean, deviation and channel order apply to the input at this position.
    pub fn is_preprocessed(&self, input: usize) -> bool {
        self.is_preprocessed[input]
    }

    /// The shapes that a sample in memory will have.
    pub fn sizes<'a>(&self, shapes: impl ExactSizeIterator<Item = &'a [usize]>) -> Result<Sizes, String> {
        Ok(self.place(shapes)?.into_iter().map(|placing| placing.sizes).collect())
    }

    /// A sample in memory, by the rules for one from a file.
    pub fn fit(&self, sample: &[Tensor]) -> Result<Vec<Tensor>, String> {
        let fit_one = |(at, (tensor, placing)): (usize, (&Tensor, Placing))| {
            let format = Format::of(tensor.dtype());
            self.check_meaning(at, format)?;
            self.tensor(at, format, tensor.bytes(), &placing)
        };
        sample.iter().zip(self.place(sample.iter().map(Tensor::dims))?).enumerate().map(fit_one).collect()
    }

    fn place<'a>(&self, shapes: impl ExactSizeIterator<Item = &'a [usize]>) -> Result<Vec<Placing>, String> {
        let (wanted, found) = (self.inputs.len(), shapes.len());
        if wanted != found {
            return Err(format!("expected {wanted} tensors, one for each input, but found {found}"));
        }
        let place = |(at, dims): (usize, &[usize])| {
            let placing = bind::one_sample(&self.inputs[at].ty.shape, dims, self.preprocessing.layout);
            placing.map_err(|reason| self.about(at, reason))
        };
        shapes.enumerate().map(place).collect()
    }

    /// The model's input, for a format that holds one tensor for each sample.
    pub(crate) fn only_input(&self) -> Result<&Input, String> {
        let [input] = &self.inputs[..] else {
            let names: Vec<_> = self.inputs.iter().map(|input| &input.name).collect();
            return Err(format!("such files feed one input, but the model's inputs are {names:?}; use .npz files"));
        };
        Ok(input)
    }

    pub(crate) fn about(&self, input: usize, reason: impl std::fmt::Display) -> String {
        format!("input {:?}: {reason}", self.inputs[input].name)
    }

    /// Whether a mean or a deviation says what the input's numbers mean.
    pub(crate) fn scales(&self, input: usize) -> bool {
        self.is_preprocessed[input] && self.preprocessing.scales()
    }

    /// Refuses numbers whose meaning for the input would be a guess.
    pub(crate) fn check_meaning(&self, input: usize, format: Format) -> Result<(), String> {
        let checked = match self.scales(input) {
            true if format.stores(DType::U8) => self.preprocessing.check_for_pixels(),
            true => Ok(()),
            false => convert::check_meaning(format, &self.inputs[input].ty),
        };
        checked.map_err(|reason| self.about(input, reason))
    }

    /// One sample's tensor for an input, from its elements in row-major order.
    pub(crate) fn tensor(&self, input: usize, format: Format, bytes: &[u8], to: &Placing) -> Result<Tensor, String> {
        let (ty, mut bytes, mut format) = (&self.inputs[input].ty, Cow::Borrowed(bytes), format);
        if let Some((rows, columns)) = to.transpose {
            bytes = transposed(&bytes, format.size, rows, columns).into();
        }
        if self.is_preprocessed[input] && !bytes.is_empty() {
            let axis = channel_axis(&ty.shape);
            let run: usize = to.sizes.iter().skip(axis + 1).product();
            self.preprocessing.check(to.sizes.get(axis).copied()).map_err(|reason| self.about(input, reason))?;
            if self.preprocessing.bgr {
                for channels in bytes.to_mut().chunks_exact_mut(3 * run * format.size) {
                    let (red, others) = channels.split_at_mut(run * format.size);
                    red.swap_with_slice(&mut others[run * format.size..]);
                }
            }
            if self.preprocessing.scales() {
                let scaled = self.preprocessing.scale(format.reals(&bytes), run);
                (bytes, format) = (scaled.flat_map(f32::to_le_bytes).collect(), Format::of(DType::F32));
            }
        }
        convert::convert(format, &bytes, &to.sizes, ty).map_err(|reason| self.about(input, reason))
    }
}

/// Transposes each matrix in a stack of them, whose elements have `size` bytes.
fn transposed(bytes: &[u8], size: usize, rows: usize, columns: usize) -> Vec<u8> {
    let mut result = Vec::with_capacity(bytes.len());
    for matrix in bytes.chunks_exact((rows * columns * size).max(1)) {
        for (column, row) in (0..columns).flat_map(|column| (0..rows).map(move |row| (column, row))) {
            result.extend_from_slice(&matrix[(row * columns + column) * size..][..size]);
        }
    }
    result
}
