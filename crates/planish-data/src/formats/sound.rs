//! Sound files, resampled and cut into consecutive pieces of the input's length.

use std::collections::VecDeque;

use planish_ir::{DType, Dim, Tensor};

use super::decoder::Decoder;
use super::resampler::{Resampler, check_rates, resampled_length};
use super::{Format, ReadContext, SampleVisitor, Survey};
use crate::bind::Placing;
use crate::{Feed, limits, number};

pub(super) const FORMAT: Format =
    Format { name: "sounds", extensions: &["wav", "flac", "mp3", "ogg", "oga"], check, survey, read };

fn check(feed: &Feed) -> Result<(), String> {
    super::has_one_plain_input(feed)?;
    time_axis(feed).map(drop)
}

/// The one axis that is longer than 1, or open and not the batch.
fn time_axis(feed: &Feed) -> Result<usize, String> {
    let shape = &feed.only_input()?.ty.shape;
    let long: Vec<usize> = (0..shape.rank()).filter(|&axis| shape[axis] != Dim::Fixed(1)).collect();
    match long[..] {
        [axis] => Ok(axis),
        [0, axis] if shape[0].fixed().is_none() => Ok(axis),
        _ => Err(feed.about(0, format_args!("shape {shape} is not a waveform's; compute its features, and save .npy"))),
    }
}

/// The shape of a piece. An input of open length takes the `whole` file.
fn piece_sizes(feed: &Feed, whole: impl FnOnce() -> Result<usize, String>) -> Result<Vec<usize>, String> {
    let (axis, shape) = (time_axis(feed)?, &feed.inputs[0].ty.shape);
    let mut sizes = vec![1; shape.rank()];
    sizes[axis] = shape[axis].fixed().map_or_else(whole, Ok)?.max(1);
    limits::elements(&sizes).map(|_| sizes)
}

/// A file's samples at the model's rate.
struct Sound {
    decoder: Decoder,
    /// The file's rate and the model's, if they differ.
    rates: Option<[u32; 2]>,
}

impl Sound {
    fn open(&ReadContext { path, feed, .. }: &ReadContext) -> Result<Self, String> {
        let decoder = Decoder::open(path)?;
        let rates = feed.sample_rate.map(|rate| [decoder.sample_rate, rate]).filter(|[from, to]| from != to);
        rates.map_or(Ok(()), check_rates).map(|()| Self { decoder, rates })
    }

    fn length(self) -> Result<usize, String> {
        let stored = self.decoder.length()?;
        Ok(self.rates.map_or(stored, |rates| resampled_length(stored, rates)))
    }

    /// Gives `visit` the sound piece by piece, until it returns false. The last piece may be short.
    fn each_piece(mut self, length: usize, mut visit: impl FnMut(Vec<f32>) -> bool) -> Result<(), String> {
        let (mut resampler, mut ready) = (self.rates.map(Resampler::new).transpose()?, VecDeque::new());
        let mut has_ended = false;
        loop {
            while ready.len() < length && !has_ended {
                let packet = self.decoder.next_packet()?;
                has_ended = packet.is_none();
                ready.extend(match (packet, &mut resampler) {
                    (Some(samples), Some(resampler)) => resampler.push(&samples)?,
                    (Some(samples), None) => samples,
                    (None, resampler) => resampler.take().map_or(Ok(vec![]), Resampler::finish)?,
                });
            }
            if ready.is_empty() || !visit(ready.drain(..length.min(ready.len())).collect()) {
                return Ok(());
            }
        }
    }
}

fn survey(context: &ReadContext) -> Result<Survey, String> {
    let sound = Sound::open(context)?;
    let (rate, file_length) = (sound.decoder.sample_rate, sound.length()?);
    let sizes = piece_sizes(context.feed, || Ok(file_length))?;
    let count = (file_length / sizes.iter().product::<usize>()).max(file_length.min(1));
    let sample_rate = context.feed.sample_rate.is_none().then_some(rate);
    let remark =
        sample_rate.map(|rate| format!("the sound has {rate} Hz; if the model wants another rate, give --sample-rate"));
    Ok(Survey { remark, sample_rate, ..Survey::of(count, vec![sizes]) })
}

fn read(context: &ReadContext, places: &[usize], visit: SampleVisitor) -> Result<(), String> {
    let placing = Placing::as_it_is(piece_sizes(context.feed, || Sound::open(context)?.length())?);
    let (ty, piece_length) = (&context.feed.inputs[0].ty, placing.sizes.iter().product());
    let wants_pcm = !ty.dtype.is_float() && !ty.is_quantized();
    let mut all_places = 0..;
    Sound::open(context)?.each_piece(piece_length, |mut piece| {
        let place = all_places.next().expect("numbers do not run out");
        let position = match places.binary_search(&place) {
            Ok(position) => position,
            Err(earlier) => return earlier < places.len(),
        };
        if wants_pcm {
            piece.iter_mut().for_each(|value| *value = (*value * 32768.0).round().clamp(-32768.0, 32767.0));
        }
        piece.resize(piece_length, 0.0);
        let tensor = context.feed.tensor(0, number::Format::of(DType::F32), Tensor::vector(piece).bytes(), &placing);
        visit(tensor.map(|tensor| vec![tensor])).is_continue() && position + 1 < places.len()
    })
}
