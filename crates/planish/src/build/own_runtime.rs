//! Tells the user of a library what `--runtime planish` would gain, by making that model too and measuring it.

use super::{BuildOptions, Report};
use crate::compile::Format;
use crate::run::bench::{self, Timer};
use crate::run::native::Native;
use crate::samples::Bound;
use crate::{Budget, Model, QuantizeOptions, Recipe, Result, Runtime, Target, text};

/// Less of a gain is not worth a line.
const LEAST_GAIN_DB: f64 = 3.0;
const LEAST_SPEEDUP: f64 = 1.15;

/// A library that keeps this much, and is no slower than the source's, leaves too little to gain to be worth the time.
const PLENTY_DB: f64 = 30.0;

/// `report` is of the model that was `written`, on these `samples`.
pub(super) fn advice(
    source: &Model,
    written: &Model,
    samples: &Bound,
    options: &BuildOptions,
    report: &Report,
) -> Result<Option<String>> {
    let asked = &options.quantize;
    let is_plain_int8 = matches!(asked.recipe, Recipe::Default | Recipe::Int8) && options.calibration.is_some();
    let has_choice =
        source.runtime == Runtime::LiteRt && asked.device.is_none() && options.code.target != Target::Wasm32;
    let is_accurate = report.outputs.iter().all(|output| output.sqnr_db >= PLENTY_DB);
    if !is_plain_int8 || !has_choice || (is_accurate && report.after.latency_us <= report.before.latency_us) {
        return Ok(None);
    }
    let (source, written) = (&source.unobserved(), &written.unobserved());
    let budget = Budget { min_sqnr: Some(Budget::OFF), ..Budget::default() };
    let quantize = QuantizeOptions { cpu: options.code.cpu.clone(), budget, ..asked.clone() };
    let own = &source.for_runtime(Runtime::Planish).quantize(options.calibration.as_ref(), &quantize)?;
    let [before, after] = source.least_sqnrs([written, own], samples, asked.stream)?;

    own.check_loops_end(samples, asked.stream)?;
    let load = |model: &Model| Native::map(&model.image(&options.code, Format::Shared, false)?);
    let (mut old, mut new, timed) = (load(written)?, load(own)?, samples.first(source)?);
    let (mut old_timer, mut new_timer) = (Timer::new(written, &mut old, &timed)?, Timer::new(own, &mut new, &timed)?);
    bench::take_turns(source, &mut [&mut old_timer, &mut new_timer])?;
    let speedup = old_timer.best() / new_timer.best();

    // For a model that stays in float, the way out is another.
    let is_quantized = own.graph().weight_bytes() < source.graph().weight_bytes();
    let gains = after >= before + LEAST_GAIN_DB || (speedup >= LEAST_SPEEDUP && after >= before);
    let [before, after] = [before, after].map(text::decibels);
    Ok((is_quantized && gains).then(|| {
        format!("--runtime planish gives {after} in place of {before}, at {speedup:.2} times this library's speed, but no .tflite")
    }))
}
