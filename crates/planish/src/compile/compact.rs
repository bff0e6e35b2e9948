//! `--optimize size`: how much room a library's weights may take.

use std::collections::BTreeSet;

use planish_ir::Module;
use planish_kernel::Cpu;

use crate::{Model, Result, text};

/// A library's weights over its model's.
const MOST_GROWTH: f64 = 1.15;
/// Padding and tables pass that ratio in a tiny model, and are then no more than its code.
const NEGLIGIBLE_BYTES: usize = 16 << 10;

impl Model {
    pub(crate) fn constants_budget(&self) -> usize {
        (MOST_GROWTH * self.graph().weight_bytes() as f64) as usize
    }

    /// The layers of `lowered` that must stay compact for that budget to hold.
    pub(super) fn compact_layers(&self, lowered: &Module, cpu: Cpu) -> Result<BTreeSet<String>> {
        let budget = self.constants_budget();
        let fit = planish_lower::fit_constants(lowered.main(), cpu, budget).map_err(|error| self.fault(error))?;
        // A file also holds scales, which are not among its weights.
        let promised = budget.max((MOST_GROWTH * self.file_bytes as f64) as usize);
        if fit.bytes > promised + NEGLIGIBLE_BYTES {
            self.observer.warning(&format!(
                "even with --optimize size the constants take {} for {cpu}, where the model's take {}: some of its \
                 layers have no kernel for weights so narrow",
                text::bytes(fit.bytes as u64),
                text::bytes(self.graph().weight_bytes()),
            ));
        }
        Ok(fit.compact_layers)
    }
}
