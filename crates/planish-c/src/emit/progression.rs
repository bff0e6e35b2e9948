//! Rolls the bands of a layer back into one statement.
//!
//! The plan has a step for each band, with its own addresses. From band to band, an address moves on by a fixed stride, and
//! in a ring it wraps around. So 0, 320, 640, 0, 320 is `band % 3 * 320`.

/// Offsets that start at `first`, and go up by `stride`, or by `stride - lap` where they wrap.
#[derive(Clone, Copy, Debug)]
pub struct Progression {
    first: i64,
    last: i64,
    least: i64,
    most: i64,
    /// The larger and the smaller difference so far.
    differences: Option<(i64, i64)>,
}

impl Progression {
    pub fn starting_at(offset: usize) -> Self {
        let first = offset as i64;
        Progression { first, last: first, least: first, most: first, differences: None }
    }

    /// The same with one more offset, if that continues it.
    pub fn then(self, offset: usize) -> Option<Self> {
        let (last, difference) = (offset as i64, offset as i64 - self.last);
        let (up, down) = match self.differences {
            None => (difference, difference),
            Some((up, down)) if up == down => (up.max(difference), down.min(difference)),
            Some((up, down)) => Some((up, down)).filter(|_| [up, down].contains(&difference))?,
        };
        let (least, most) = (self.least.min(last), self.most.max(last));
        let wraps = down < 0 && 0 < up && most - least < up - down;
        (up == down || wraps).then_some(Progression { last, least, most, differences: Some((up, down)), ..self })
    }

    /// What to add to a pointer, such as ` + 64 + band * 8`, if the offsets are those of the bands from `first_band` on.
    pub fn addends(self, first_band: usize) -> String {
        let (stride, down) = self.differences.unwrap_or((0, 0));
        let (lap, skipped) = (stride - down, first_band as i64 * stride);
        let plus = |number: i64| if number == 0 { String::new() } else { format!(" + {number}") };
        if lap == 0 {
            let band = if first_band == 0 { "band".into() } else { format!("(band - {first_band})") };
            return plus(self.first) + &if stride == 0 { String::new() } else { format!(" + {band} * {stride}") };
        }
        let phase = (self.first - self.least - skipped).rem_euclid(lap);
        let place = match (lap % stride, phase % stride, phase / stride) {
            (0, 0, 0) => format!("band % {} * {stride}", lap / stride),
            (0, 0, ahead) => format!("(band + {ahead}) % {} * {stride}", lap / stride),
            _ => format!("(band * {stride}{}) % {lap}", plus(phase)),
        };
        format!("{} + {place}", plus(self.least))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rolled(first_band: usize, offsets: &[usize]) -> Option<String> {
        let all = offsets[1..].iter().try_fold(Progression::starting_at(offsets[0]), |all, &offset| all.then(offset));
        all.map(|all| all.addends(first_band))
    }

    #[test]
    fn offsets_become_formulas() {
        assert_eq!(rolled(0, &[8, 8, 8]).unwrap(), " + 8");
        assert_eq!(rolled(1, &[0, 20, 40]).unwrap(), " + (band - 1) * 20");
        assert_eq!(rolled(0, &[64, 384, 704, 64]).unwrap(), " + 64 + band % 3 * 320");
        assert_eq!(rolled(2, &[4, 8, 0, 4]).unwrap(), " + (band + 2) % 3 * 4");
        assert_eq!(rolled(0, &[0, 8, 4, 0, 8]).unwrap(), " + (band * 8) % 12");
    }

    #[test]
    fn other_offsets_do_not() {
        assert_eq!([rolled(0, &[0, 0, 4]), rolled(0, &[0, 4, 0, 8]), rolled(0, &[0, 4, 0, 4, 8])], [None, None, None]);
    }
}
