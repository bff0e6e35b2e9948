//! How much larger than on the samples each channel is taken to be.
//!
//! A channel that was small, or even dead, may be large on the next input. Room for that costs noise, but little in a
//! channel that the outputs hardly depend on. So every channel gets the room that adds the same small amount of noise, as in
//! water-filling. Late in a classifier each channel waits for its own class, and there all are pulled towards the largest.

#[derive(Clone, Copy)]
pub struct Headroom {
    /// A channel keeps this share of its distance from the largest, on a logarithmic scale.
    pub strength: f32,
    pub margin: f32,
    /// The square root of the noise that each channel may add, in units of the mean channel's.
    pub fill: f32,
}

impl Headroom {
    /// The values that are tried for each field. The search starts from the first.
    pub const STRENGTHS: &[f32] = &[0.75, 1.0, 0.5, 0.25, 0.0];
    pub const MARGINS: &[f32] = &[1.2, 1.0, 1.5, 2.0];
    pub const FILLS: &[f32] = &[0.5, 0.2, 1.0, 2.0];

    /// The noise of a channel is its entry of `costs` times the square of its size.
    pub fn added_to(self, sizes: &[f32], costs: &[f64]) -> Vec<f32> {
        let largest = sizes.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
        let sizes: Vec<f32> = sizes.iter().map(|size| largest * (size / largest).powf(self.strength)).collect();
        let noises = sizes.iter().zip(costs).map(|(&size, cost)| cost * f64::from(size).powi(2));
        let allowed = f64::from(self.fill).powi(2) * noises.sum::<f64>() / sizes.len() as f64;
        let roomy = |(&size, &cost): (&f32, &f64)| {
            let filled = if cost > 0.0 { (allowed / cost).sqrt() as f32 } else { f32::INFINITY };
            (self.margin * size).hypot(filled)
        };
        sizes.iter().zip(costs).map(roomy).collect()
    }
}

/// Coordinate descent: starts from the first candidate for each field, and tries the others one field at a time. Gives the
/// best fields and their cost.
pub fn descend<const N: usize>(candidates: [&[f32]; N], cost: impl Fn([f32; N]) -> f64) -> ([f32; N], f64) {
    let mut best = candidates.map(|values| values[0]);
    let mut least = cost(best);
    for (field, values) in candidates.iter().enumerate() {
        for &value in &values[1..] {
            let mut tried = best;
            tried[field] = value;
            let cost = cost(tried);
            if cost < least {
                (best, least) = (tried, cost);
            }
        }
    }
    (best, least)
}
