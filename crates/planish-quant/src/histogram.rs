//! What it costs to round some values to 255 steps of a range, and the range that costs least.
//!
//! Rounding adds a twelfth of the square of a step, and a value beyond the range adds the square of its distance. Between
//! two bins, the sum is a parabola in either end of the range, so the best end is found by one walk from the outside in.

use crate::Range;
use crate::channels::Channel;

const POOLED_BINS: usize = 256;

/// No end of a range moves nearer to 0 than this share of where it was seen, so the bins within that are not kept.
const LEAST_SHARE: f32 = 0.125;

pub struct Histogram {
    /// It includes 0.
    pub range: Range,
    /// In rising order: a value, and the cost of moving all of its bin by one unit.
    bins: Vec<(f32, f64)>,
    /// The cost of a step of one unit.
    rounding: f64,
}

impl Histogram {
    /// An element that is clipped costs `below` or `above` times its squared error, and one that is rounded `coherence` times.
    pub fn of(channel: &Channel, [below, above]: [f64; 2], coherence: f64) -> Self {
        let inner = channel.range.times(LEAST_SHARE);
        let outer = channel.histogram().filter(|&(value, _)| value < inner.min || value > inner.max);
        let bins = outer.map(|(value, share)| (value, share * if value < 0.0 { below } else { above })).collect();
        Self { range: channel.range, bins, rounding: coherence * channel.live_share() / 12.0 }
    }

    /// Channels that share their steps. Each is multiplied by its factor first, and its errors count by its gain.
    pub fn pooled(channels: &[Self], gains: &[f64], factors: &[f32]) -> Self {
        let scaled = channels.iter().zip(factors).map(|(channel, &factor)| channel.range.times(factor));
        let range = scaled.fold(Range::ZERO, Range::union);
        // Each side of 0 has half of the bins, however short it is.
        let [below, above] = [-range.min, range.max].map(|end| (POOLED_BINS / 2) as f32 / end);
        let bin = |value: f32| (POOLED_BINS / 2) as f32 + value * if value < 0.0 { below } else { above };
        let (mut sums, mut rounding) = ([(0.0, 0.0); POOLED_BINS], 0.0);
        for ((channel, gain), &factor) in channels.iter().zip(gains).zip(factors) {
            let gain = gain / f64::from(factor).powi(2);
            rounding += gain * channel.rounding;
            for &(value, cost) in &channel.bins {
                let (moment, weight) = &mut sums[(bin(value * factor) as usize).min(POOLED_BINS - 1)];
                *moment += gain * cost * f64::from(value * factor);
                *weight += gain * cost;
            }
        }
        let filled = sums.into_iter().filter(|&(_, weight)| weight > 0.0);
        Self { range, bins: filled.map(|(moment, weight)| ((moment / weight) as f32, weight)).collect(), rounding }
    }

    /// The cost of rounding alone, if 255 steps span `width`.
    pub fn rounding_cost(&self, width: f64) -> f64 {
        self.rounding * (width / 255.0).powi(2)
    }

    pub fn cost(&self, range: Range) -> f64 {
        let clipping =
            |&(value, cost): &(f32, f64)| cost * f64::from(value - value.clamp(range.min, range.max)).powi(2);
        self.bins.iter().map(clipping).sum::<f64>() + self.rounding_cost(range.width())
    }

    pub fn best_range(&self) -> Range {
        let mirrored = self.bins.iter().map(|&(value, cost)| (-value, cost));
        let max = self.best_end(self.bins.iter().rev().copied(), self.range.max, -self.range.min);
        Range { min: -self.best_end(mirrored, -self.range.min, max), max }
    }

    /// The best upper end, for `bins` in falling order and a range that reaches `other` below 0.
    fn best_end(&self, bins: impl Iterator<Item = (f32, f64)>, seen: f32, other: f32) -> f32 {
        let stiffness = self.rounding_cost(1.0);
        let (mut moment, mut weight) = (-stiffness * f64::from(other), stiffness);
        let mut end = 0.0;
        for (value, cost) in bins {
            if value <= end || value <= 0.0 {
                break;
            }
            moment += cost * f64::from(value);
            weight += cost;
            end = (moment / weight) as f32;
        }
        if weight > stiffness { end.clamp(LEAST_SHARE * seen, seen) } else { seen }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::channels;

    #[test]
    fn no_other_range_costs_less_than_the_best() {
        // Many small values, and tails that thin out on both sides.
        let tail = |at: u32| (at as f32 / 4e6).ln() * if at.is_multiple_of(3) { 0.5 } else { -1.0 };
        let mut channel = [Channel::EMPTY];
        channels::add(&mut channel, &(1..4_000_000).map(tail).collect::<Vec<_>>(), Range::ALL);
        let histogram = Histogram::of(&channel[0], [1.0; 2], 1.0);
        let (best, seen) = (histogram.best_range(), histogram.range);
        assert!(best.max < 0.9 * seen.max && best.min > 0.9 * seen.min, "{best} of {seen}");
        for (low, high) in (4..=20).flat_map(|low| (4..=20).map(move |high| (low as f32 / 20.0, high as f32 / 20.0))) {
            let other = Range { min: seen.min * low, max: seen.max * high };
            assert!(histogram.cost(best) <= 1.01 * histogram.cost(other), "{other} beats {best}");
        }
    }
}
