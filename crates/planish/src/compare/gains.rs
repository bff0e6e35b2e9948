//! Tells a change of units from error.
//!
//! Equalisation enlarges a layer's small channels, and the layers after it undo that. A layer whose result is only rounded
//! may even count each channel in its own steps, from its own zero. A model file keeps no record of either, so they are
//! fitted by least squares, for each channel of the last axis.

/// Smaller gains are taken for error.
const LEAST_GAIN: f64 = 1.1;
/// Units of steps explain all but this share of a difference. No error does.
const LEFT_BY_STEPS: f64 = 0.01;

/// What the other model holds for a value of the source is `value * gain + offset`.
#[derive(Clone, Copy)]
pub(super) struct Unit {
    pub gain: f32,
    pub offset: f32,
}

impl Unit {
    pub const SAME: Self = Self { gain: 1.0, offset: 0.0 };

    pub fn apply(self, value: f32) -> f32 {
        value * self.gain + self.offset
    }

    pub fn undo(self, held: f32) -> f32 {
        (held - self.offset) / self.gain
    }
}

/// Sums over one channel, of the source's values `a` and the other model's `b`.
#[derive(Clone, Copy, Default)]
struct Sums {
    count: f64,
    a: f64,
    b: f64,
    aa: f64,
    ab: f64,
    bb: f64,
}

impl Sums {
    /// Never below 1, since clipping shrinks a channel and must count as error.
    fn enlarged(&self) -> (f64, f64) {
        (if self.aa > 0.0 { (self.ab / self.aa).max(1.0) } else { 1.0 }, 0.0)
    }

    /// The line of regression. A channel that never moves has only an offset.
    fn in_steps(&self) -> (f64, f64) {
        let (mean_a, mean_b) = (self.a / self.count, self.b / self.count);
        let slope = (self.ab - mean_a * self.b) / (self.aa - mean_a * self.a);
        let gain = if slope.is_normal() && slope > 0.0 { slope } else { 1.0 };
        (gain, mean_b - gain * mean_a)
    }

    /// The sum of the squares of `b - gain * a - offset`.
    fn error(&self, (gain, offset): (f64, f64)) -> f64 {
        let of_gain = self.bb - 2.0 * gain * self.ab + gain * gain * self.aa;
        of_gain - 2.0 * offset * (self.b - gain * self.a) + self.count * offset * offset
    }
}

#[derive(Default)]
pub(super) struct Fit {
    channels: Vec<Sums>,
    rows: usize,
}

impl Fit {
    /// Values of `other` from `ceiling` up may have been clipped, and say nothing of a gain.
    pub fn add(&mut self, source: &[f32], other: &[f32], channels: usize, ceiling: f32) {
        self.channels.resize(channels, Sums::default());
        for (a, b) in source.chunks(channels).zip(other.chunks(channels)) {
            self.rows += 1;
            for ((sums, &a), &b) in self.channels.iter_mut().zip(a).zip(b).filter(|(_, b)| **b < ceiling) {
                let (a, b) = (f64::from(a), f64::from(b));
                (sums.count, sums.a, sums.b) = (sums.count + 1.0, sums.a + a, sums.b + b);
                (sums.aa, sums.ab, sums.bb) = (sums.aa + a * a, sums.ab + a * b, sums.bb + b * b);
            }
        }
    }

    /// The unit of each channel, if those explain much more of the difference than chance would.
    pub fn units(&self, may_be_in_steps: bool) -> Option<Vec<Unit>> {
        type Line = fn(&Sums) -> (f64, f64);
        let error = |line: Line| self.channels.iter().map(|sums| sums.error(line(sums))).sum::<f64>();
        let units = |line: Line| {
            let lines = self.channels.iter().map(line);
            lines.map(|(gain, offset)| Unit { gain: gain as f32, offset: offset as f32 }).collect()
        };
        let plain = error(|_| (1.0, 0.0));
        let left_by_chance = |fitted_numbers: f64| plain * (1.0 - fitted_numbers / self.rows as f64);
        let power: f64 = self.channels.iter().map(|sums| sums.aa).sum();
        if may_be_in_steps && plain > power && error(Sums::in_steps) < LEFT_BY_STEPS * left_by_chance(2.0) {
            return Some(units(Sums::in_steps));
        }
        let is_enlarged = self.channels.iter().any(|sums| sums.enlarged().0 > LEAST_GAIN);
        (is_enlarged && error(Sums::enlarged) < 0.5 * left_by_chance(1.0)).then(|| units(Sums::enlarged))
    }
}
