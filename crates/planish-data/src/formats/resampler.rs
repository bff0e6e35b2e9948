//! Changes a sound's sample rate as it is decoded, with no shift in time.

use std::ops::RangeInclusive;

use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Async, FixedAsync, Resampler as _, SincInterpolationParameters, SincInterpolationType};

use super::text;

const RATES: RangeInclusive<u32> = 1000..=768_000;
/// How many samples the filter spans, and how many it takes at a time.
const FILTER: usize = 256;
const CHUNK: usize = 1024;

pub(super) struct Resampler {
    filter: Async<f32>,
    rates: [u32; 2],
    waiting: Vec<f32>,
    /// How many results still come before the start of the sound.
    early: usize,
    taken: usize,
    given: usize,
}

pub(super) fn check_rates(rates: [u32; 2]) -> Result<(), String> {
    match rates.iter().find(|rate| !RATES.contains(rate)) {
        Some(rate) => {
            Err(format!("cannot resample with {rate} Hz; rates go from {} to {}", RATES.start(), RATES.end()))
        }
        None => Ok(()),
    }
}

/// Rounded up, as in SciPy and librosa.
pub(super) fn resampled_length(length: usize, [from, to]: [u32; 2]) -> usize {
    (length as u128 * u128::from(to)).div_ceil(from.into()) as usize
}

impl Resampler {
    pub fn new(rates @ [from, to]: [u32; 2]) -> Result<Self, String> {
        check_rates(rates)?;
        let settings = SincInterpolationParameters::default().sinc_len(FILTER);
        let settings = settings.interpolation(SincInterpolationType::Linear).oversampling_factor(512);
        let ratio = f64::from(to) / f64::from(from);
        let filter = Async::new_sinc(ratio, 1.0, &settings, CHUNK, 1, FixedAsync::Input).map_err(text)?;
        // The filter lags by half its length. Silence in front lengthens that to a whole number of results.
        let is_whole = |lag: &usize| (*lag as u64 * u64::from(to)).is_multiple_of(from.into());
        let lag = (FILTER / 2..).find(is_whole).expect("a whole second is a whole number of results");
        let (waiting, early) = (vec![0.0; lag - FILTER / 2], resampled_length(lag, rates) - 1);
        Ok(Self { filter, rates, waiting, early, taken: 0, given: 0 })
    }

    /// What is ready, once these samples have been added.
    pub fn push(&mut self, samples: &[f32]) -> Result<Vec<f32>, String> {
        self.waiting.extend_from_slice(samples);
        self.taken += samples.len();
        self.filter_whole_chunks()
    }

    /// The rest, at the end of the sound.
    pub fn finish(mut self) -> Result<Vec<f32>, String> {
        let missing = resampled_length(self.taken, self.rates).saturating_sub(self.given);
        let mut rest = Vec::new();
        while rest.len() < missing {
            self.waiting.resize(self.waiting.len() + CHUNK, 0.0);
            rest.extend(self.filter_whole_chunks()?);
        }
        rest.truncate(missing);
        Ok(rest)
    }

    fn filter_whole_chunks(&mut self) -> Result<Vec<f32>, String> {
        let mut results = Vec::new();
        for chunk in self.waiting.chunks_exact(CHUNK) {
            let chunk = InterleavedSlice::new(chunk, 1, CHUNK).map_err(text)?;
            results.extend(self.filter.process(&chunk, None).map_err(text)?.take_data());
        }
        self.waiting.drain(..self.waiting.len() / CHUNK * CHUNK);
        let early = self.early.min(results.len());
        results.drain(..early);
        self.early -= early;
        self.given += results.len();
        Ok(results)
    }
}
