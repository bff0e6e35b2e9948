//! Sums of floats without rounding, which therefore do not depend on the order of their terms.

/// Each band counts the terms of 64 neighbouring exponents, in units of the least step among them. A term takes up to
/// 88 bits, which leaves room for 2^39 terms.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ExactSum(pub [i128; 4]);

impl ExactSum {
    pub const ZERO: Self = Self([0; 4]);

    /// Infinity counts as 2^128.
    pub fn add(&mut self, term: f32) {
        let (exponent, fraction) = (term.to_bits() >> 23 & 0xff, term.to_bits() & 0x7f_ffff);
        let steps = i128::from(fraction | u32::from(exponent > 0) << 23) << (exponent.max(1) % 64);
        let band = &mut self.0[exponent as usize / 64];
        *band = band.wrapping_add(if term < 0.0 { -steps } else { steps });
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(band, more)| *band = band.wrapping_add(more));
    }

    pub fn value(&self) -> f64 {
        let unit = |band: u64| f64::from_bits((1023 - 150 + 64 * band) << 52);
        self.0.iter().zip(0..).filter(|(steps, _)| **steps != 0).map(|(&steps, band)| steps as f64 * unit(band)).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum(terms: &[f32]) -> f64 {
        let mut sum = ExactSum::ZERO;
        terms.iter().for_each(|&term| sum.add(term));
        sum.value()
    }

    #[test]
    fn no_term_is_lost_beside_a_larger_one() {
        for term in [1e-45, f32::MIN_POSITIVE, -1e-20, 0.1, -3.0, 1e19, f32::MAX] {
            assert_eq!(sum(&[1e30, term, 7.0, -1e30, -7.0]), f64::from(term));
        }
    }
}
