//! How much noise in each channel of each value matters to the outputs.
//!
//! A channel's *gain* is the ratio of noise to signal at the outputs for a unit of variance in that channel. Every choice
//! of a range or a factor weighs its errors by these. With samples they are `measured` by backpropagation. Saved
//! statistics allow only an `estimate` from the weights, which knows nothing of the slopes of activations.
//!
//! The errors of rounding are independent only if neighbouring pixels differ by a step or more. In a channel that is smooth
//! and small beside its step they are alike, and add up as many times faster as there are pixels. That factor is a
//! channel's *coherence*, which only samples can show.

mod adjoint;
mod estimate;
mod measured;

use planish_ir::Graph;

pub use estimate::counts_divisor;

use crate::{Context, Decision, Result, Statistics};

/// Of each channel of a value.
#[derive(Clone, Default)]
pub struct Sensitivity {
    pub gains: Vec<f64>,
    /// Empty if they are not known, as the next are.
    pub coherences: Vec<f64>,
    /// How many times its gain the large elements of a channel have, below 0 and above. PReLU discards much of the first.
    pub tail_gains: Vec<[f64; 2]>,
}

/// Gives `statistics` the gains of the values that may be rounded. Tells whether they were measured: only then do they
/// compare between layers that lie far apart.
pub fn add_gains(
    graph: &Graph,
    decisions: &[Decision],
    statistics: &mut Statistics,
    context: &mut Context,
) -> Result<bool> {
    let rounds_to_8_bits = |decision: &Decision| matches!(decision, Decision::Int8 | Decision::Product);
    let can_measure =
        context.has_typical_samples() && statistics.has_halves() && decisions.iter().any(rounds_to_8_bits);
    let gains = match can_measure {
        true => measured::sensitivities(graph, decisions, statistics, context)?,
        false => estimate::gains(graph, statistics)
            .into_iter()
            .map(|gains| Sensitivity { gains, ..Sensitivity::default() })
            .collect(),
    };
    statistics.set_sensitivities(gains);
    Ok(can_measure)
}
