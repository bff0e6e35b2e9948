//! WAV files, cut into consecutive pieces of the input's length.

use std::fs::File;
use std::io::BufReader;

use hound::{SampleFormat, WavReader};
use planish_ir::{DType, Dim, Tensor};

use super::{Context, Format, Survey, Visit, text};
use crate::bind::Placing;
use crate::{Feed, limits, number};

pub(super) const FORMAT: Format = Format { name: "sounds", extensions: &["wav"], check, survey, read };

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

type Wav = WavReader<BufReader<File>>;

/// The file, the length of a piece, and its shape.
fn open(context: &Context) -> Result<(Wav, usize, Vec<usize>), String> {
    let wav = WavReader::open(context.path).map_err(|error| format!("not a WAV file of PCM or floats ({error})"))?;
    if u64::from(wav.len()) > std::fs::metadata(context.path).map_err(text)?.len() {
        return Err("the file is cut short".to_owned());
    }
    let (axis, shape) = (time_axis(context.feed)?, &context.feed.inputs[0].ty.shape);
    let mut sizes = vec![1; shape.rank()];
    sizes[axis] = shape[axis].fixed().unwrap_or(wav.duration() as usize).max(1);
    Ok((wav, limits::elements(&sizes)?, sizes))
}

fn survey(context: &Context) -> Result<Survey, String> {
    let (wav, length, sizes) = open(context)?;
    let frames = wav.duration() as usize;
    let remark = format!("sound at {} Hz is not resampled; that must be the model's rate", wav.spec().sample_rate);
    Ok(Survey { count: (frames / length).max(frames.min(1)), sizes: vec![sizes], remark: Some(remark) })
}

fn read(context: &Context, places: &[usize], visit: Visit) -> Result<(), String> {
    let (mut wav, length, sizes) = open(context)?;
    let (spec, ty, placing) = (wav.spec(), &context.feed.inputs[0].ty, Placing::as_it_is(sizes));
    let channels = usize::from(spec.channels);
    let full_scale = 2f32.powi(i32::from(spec.bits_per_sample) - 1);
    let wants_pcm = !ty.dtype.is_float() && !ty.is_quantized();
    let mut next = 0;
    for &place in places {
        let (skipped, wanted) = ((place - next) * length * channels, length * channels);
        let values: Result<Vec<f32>, _> = match spec.sample_format {
            SampleFormat::Float => wav.samples().skip(skipped).take(wanted).collect(),
            SampleFormat::Int => {
                wav.samples::<i32>().skip(skipped).take(wanted).map(|value| Ok(value? as f32 / full_scale)).collect()
            }
        };
        next = place + 1;
        let values = values.map_err(|error| format!("damaged or cut short ({error})"))?;
        let mono = values.chunks(channels).map(|frame| frame.iter().sum::<f32>() / channels as f32);
        let pcm = |value: f32| (value * 32768.0).round().clamp(-32768.0, 32767.0);
        let mut piece: Vec<f32> = mono.map(|value| if wants_pcm { pcm(value) } else { value }).collect();
        piece.resize(length, 0.0);
        let tensor = context.feed.tensor(0, number::Format::of(DType::F32), Tensor::vector(piece).bytes(), &placing);
        if visit(tensor.map(|tensor| vec![tensor])).is_break() {
            break;
        }
    }
    Ok(())
}
