//! What each channel of a value was over many samples: its range, its moments and a histogram.

use planish_ir::Type;

use crate::Range;
use crate::statistics::ExactSum;

const BINS: usize = 128;

/// A longer last axis is time or space. It counts as one channel, which bounds the memory.
const MAX_CHANNELS: usize = 8192;

/// The number of channels of a type. They lie along the last axis, unless that is open.
pub fn count(ty: &Type) -> usize {
    ty.shape.last().and_then(|dim| dim.fixed()).filter(|size| (1..=MAX_CHANNELS).contains(size)).unwrap_or(1)
}

#[derive(Clone)]
pub struct Channel {
    /// It includes 0.
    pub range: Range,
    pub sum: ExactSum,
    pub squares: ExactSum,
    /// What the values have been multiplied by since they were summed.
    pub factor: f64,
    pub total: u64,
    /// How many values were neither 0 nor saturated, and so would be rounded.
    pub live: u64,
    /// The bins span `-limit..limit`. It doubles whenever a value is beyond it, so no range need be known at first.
    /// Doubling does not round, so a value ends in the same bin whether it came before or after.
    pub limit: f32,
    pub bins: [u32; BINS],
}

impl Channel {
    pub const EMPTY: Self = Self {
        range: Range::ZERO,
        sum: ExactSum::ZERO,
        squares: ExactSum::ZERO,
        factor: 1.0,
        total: 0,
        live: 0,
        limit: 1e-12,
        bins: [0; BINS],
    };

    fn bins_per_unit(&self) -> f32 {
        (BINS / 2) as f32 / self.limit
    }

    fn double(&mut self) {
        let finer = std::mem::replace(&mut self.bins, [0; BINS]);
        for (merged, pair) in self.bins[BINS / 4..].iter_mut().zip(finer.chunks(2)) {
            *merged = pair[0].saturating_add(pair[1]);
        }
        self.limit *= 2.0;
    }

    /// The same channel on the samples of both.
    pub fn merged(mut self, mut other: Self) -> Self {
        if self.limit < other.limit {
            std::mem::swap(&mut self, &mut other);
        }
        while other.limit < self.limit {
            other.double();
        }
        self.bins.iter_mut().zip(other.bins).for_each(|(bin, more)| *bin = bin.saturating_add(more));
        self.sum.merge(&other.sum);
        self.squares.merge(&other.squares);
        let (total, live) = (self.total.saturating_add(other.total), self.live.saturating_add(other.live));
        Self { range: self.range.union(other.range), total, live, ..self }
    }

    /// As if every value had been multiplied by a positive factor.
    pub fn scale(&mut self, factor: f32) {
        self.range = self.range.times(factor);
        self.factor *= f64::from(factor);
        self.limit *= factor;
    }

    fn share(&self, amount: f64) -> f64 {
        amount / self.total.max(1) as f64
    }

    pub fn live_share(&self) -> f64 {
        self.share(self.live as f64)
    }

    pub fn mean_square(&self) -> f64 {
        self.share(self.squares.value()) * self.factor.powi(2)
    }

    pub fn mean(&self) -> f64 {
        self.share(self.sum.value()) * self.factor
    }

    pub fn variance(&self) -> f64 {
        (self.mean_square() - self.mean().powi(2)).max(0.0)
    }

    /// The outer edge of each bin that is not empty, so that clipping never looks cheaper than it is, and its share of the values.
    pub fn histogram(&self) -> impl Iterator<Item = (f32, f64)> {
        self.bins.iter().enumerate().filter(|(_, count)| **count > 0).map(|(bin, &count)| {
            let edge = ((bin + usize::from(bin >= BINS / 2)) as f32 / (BINS / 2) as f32 - 1.0) * self.limit;
            (edge.clamp(self.range.min, self.range.max), self.share(f64::from(count)))
        })
    }
}

/// Adds one sample's elements, which lie within `bounds`.
pub fn add(channels: &mut [Channel], elements: &[f32], bounds: Range) {
    // One array for each quantity, so that the loop over a row vectorises.
    let count = channels.len();
    let [mut min, mut max, mut sum, mut squares] = [(); 4].map(|()| vec![0f32; count]);
    let mut live = vec![0u32; count];
    for row in elements.chunks_exact(count) {
        for (((min, max), live), &x) in min.iter_mut().zip(&mut max).zip(&mut live).zip(row) {
            (*min, *max) = (if x < *min { x } else { *min }, if x > *max { x } else { *max });
            *live = live.wrapping_add(u32::from((x != 0.0) & (x > bounds.min) & (x < bounds.max)));
        }
        for ((sum, squares), &x) in sum.iter_mut().zip(&mut squares).zip(row) {
            (*sum, *squares) = (*sum + x, *squares + x * x);
        }
    }
    let mut bins_per_unit = Vec::with_capacity(count);
    for (at, channel) in channels.iter_mut().enumerate() {
        channel.range = channel.range.union(Range { min: min[at], max: max[at] });
        channel.sum.add(sum[at]);
        channel.squares.add(squares[at]);
        channel.total += (elements.len() / count) as u64;
        channel.live += u64::from(live[at]);
        while channel.range.magnitude() * channel.bins_per_unit() >= (BINS / 2) as f32 {
            channel.double();
        }
        bins_per_unit.push(channel.bins_per_unit());
    }
    let mut places = vec![0u8; count];
    for row in elements.chunks_exact(count) {
        for ((place, bins_per_unit), &x) in places.iter_mut().zip(&bins_per_unit).zip(row) {
            *place = bin(x, *bins_per_unit);
        }
        for (channel, &place) in channels.iter_mut().zip(&places) {
            let bin = &mut channel.bins[usize::from(place) % BINS];
            *bin = bin.saturating_add(1);
        }
    }
}

/// The bins on each side of 0 count outwards, by the whole part of a value's magnitude.
fn bin(x: f32, bins_per_unit: f32) -> u8 {
    // Adding this leaves the nearest whole number in the low bits. Unlike a cast, it vectorises on every CPU.
    const WHOLE: f32 = (1 << 23) as f32;
    let magnitude = x.abs() * bins_per_unit;
    let nearest = magnitude + WHOLE;
    let whole_part = nearest.to_bits().wrapping_sub(u32::from(nearest - WHOLE > magnitude));
    let from_middle = if x < 0.0 { !whole_part } else { whole_part };
    from_middle.wrapping_add(BINS as u32 / 2) as u8
}
