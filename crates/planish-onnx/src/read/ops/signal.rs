//! Fourier transforms, and the windows and mel filters around them. A complex tensor has its parts along its last axis.

use planish_import::mel;
use planish_ir::{BinaryOp, DType, Size, UnaryOp, Value};

use super::OpRow;
use super::Translator::One;
use crate::error::{Result, ensure, fault};
use crate::proto::code;
use crate::read::node::{Node, axis, counts};

pub(super) const OPS: &[OpRow] = &[
    ("BlackmanWindow", One(|n| window(n, &[0.42, -0.5, 0.08]))),
    ("DFT", One(dft)),
    ("HammingWindow", One(hamming_window)),
    ("HannWindow", One(|n| window(n, &[0.5, -0.5]))),
    ("MelWeightMatrix", One(mel_weights)),
    ("STFT", One(stft)),
];

/// The room for a window, and for mel filters, whose number is known only as the model runs.
const LONGEST_WINDOW: usize = 1 << 16;
const MOST_FILTERS: usize = 1 << 10;

fn count_input(n: &Node, index: usize, what: &str) -> Result<usize> {
    Ok(counts(&[n.number_input(index, what)? as i64], what)?[0])
}

fn dft(n: &Node) -> Result<Value> {
    let (x, inverse, onesided) = (n.input(0)?, n.flag("inverse", false), n.flag("onesided", false));
    let stated = match n.opset {
        ..20 => n.int("axis").unwrap_or(1),
        _ if n.has(2) => n.number_input(2, "axis")? as i64,
        _ => -2,
    };
    let (rank, axis) = (n.rank(x), axis(stated, n.rank(x))?);
    ensure!(axis + 1 < rank, "axis {stated} holds the real and imaginary parts, and cannot be transformed");
    let length = match n.has(1) {
        true => count_input(n, 1, "length")?,
        false if inverse && onesided => 2 * n.size(x, axis)?.saturating_sub(1),
        false => n.size(x, axis)?,
    };
    n.on_last_axis(x, axis, |planes| n.dft(planes, length, inverse, onesided))
}

fn stft(n: &Node) -> Result<Value> {
    let (mut signal, window) = (n.input(0)?, n.optional(2)?);
    // PyTorch's older exporter leaves out the axis of a real signal's one part.
    if n.rank(signal) == 2 {
        signal = n.unsqueeze(signal, 2)?;
    }
    ensure!(n.rank(signal) == 3, "takes [batch, samples, parts], not {}", n.shape(signal));
    let length = match window {
        _ if n.has(3) => count_input(n, 3, "frame length")?,
        Some(window) => n.size(window, 0)?,
        None => n.size(signal, 1)?,
    };
    let frames = n.frames(n.swap_last(signal)?, length, count_input(n, 1, "frame step")?)?;
    let windowed = window.map_or(Ok(frames), |window| n.mul(frames, n.reshape(window, [length])?))?;
    n.swap_last(n.dft(n.move_axis(windowed, 1, 2)?, length, false, n.flag("onesided", true))?)
}

fn require_float_result(n: &Node) -> Result<()> {
    let stated = n.int("output_datatype").unwrap_or(code::of(DType::F32).into());
    let floats = [code::of(DType::F32), code::of(DType::F16), code::DOUBLE];
    ensure!(floats.map(i64::from).contains(&stated), "its `output_datatype` must be a float, not type {stated}");
    Ok(())
}

fn window(n: &Node, coefficients: &[f32]) -> Result<Value> {
    require_float_result(n)?;
    let length = n.bounded_count(n.input(0)?, &LONGEST_WINDOW.into())?;
    n.cosine_window(&length, n.flag("periodic", true), coefficients)
}

fn hamming_window(n: &Node) -> Result<Value> {
    let (alpha, beta) = if n.opset < 29 { (25.0 / 46.0, 21.0 / 46.0) } else { (0.54, 0.46) };
    window(n, &[n.float("alpha", alpha), -n.float("beta", beta)])
}

/// `[bins, filters]`. Each filter is a triangle whose corners lie on whole bins.
fn mel_weights(n: &Node) -> Result<Value> {
    require_float_result(n)?;
    let (filters, length) = (n.bounded_count(n.input(0)?, &MOST_FILTERS.into())?, count_input(n, 1, "length")?);
    let corners = mel_corners(n, &filters, length)?;
    let corner = |first: usize| n.part(corners, 0, first, &filters);
    let (left, peak, right) = (corner(0)?, corner(1)?, corner(2)?);
    let bins = n.unsqueeze(n.iota(length / 2 + 1, DType::F32)?, 1)?;
    let slope = |end: Value, distance: Value| {
        // A side without width leaves just the peak.
        let width = n.binary(BinaryOp::Max, n.abs(n.sub(end, peak)?)?, 1.0)?;
        n.sub(1.0, n.div(distance, width)?)
    };
    let (rising, falling) = (slope(left, n.sub(peak, bins)?)?, slope(right, n.sub(bins, peak)?)?);
    n.computed(n.clamp(n.binary(BinaryOp::Min, rising, falling)?, 0.0, 1.0)?)
}

/// The bins of `filters + 2` frequencies that are evenly spaced in mels.
fn mel_corners(n: &Node, filters: &Size, length: usize) -> Result<Value> {
    let rate = n.number_input(2, "sample rate")?;
    let (lowest, highest) = (n.number_input(3, "lower edge")?, n.number_input(4, "upper edge")?);
    if !(rate > 0.0 && 0.0 <= lowest && lowest <= highest) {
        return Err(fault!("cannot have filters from {lowest} to {highest} Hz at a sample rate of {rate}"));
    }
    // In these units, a frequency in hertz is `700 * expm1(pitch)`.
    let (first, span) = (mel(lowest) / 1127.0, (mel(highest) - mel(lowest)) / 1127.0);
    let (count, to_bins) = (filters + 2, 700.0 * (length + 1) as f64 / rate);
    // In f32 a corner that is just short of a bin might reach it, so the graph computes only what it must.
    if let Some(count) = count.fixed() {
        let corner = |at: usize| ((first + span * at as f64 / count as f64).exp_m1() * to_bins).floor() as f32;
        return n.table(count.max(0) as usize, corner);
    }
    let step = n.div(span as f32, n.size_as(&count, DType::F32)?)?;
    let pitches = n.add(n.mul(n.iota(count, DType::F32)?, step)?, first as f32)?;
    n.unary(UnaryOp::Floor, n.mul(n.unary(UnaryOp::Expm1, pitches)?, to_bins as f32)?)
}
