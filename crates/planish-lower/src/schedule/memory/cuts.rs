//! Picks how each step would be cut into bands, if it took turns with its neighbours.
//!
//! A picture goes a row at a time. Any other tensor goes along its outermost axis, in bands that match those of a neighbour,
//! since a ring must hold a whole number of the bands of both.

use std::collections::HashMap;

use crate::schedule::band_order::{Cut, CutStep};
use crate::schedule::part::ROWS;
use crate::*;

/// A band of a sequence has this many rows, which the tile of every core divides.
const SEQUENCE_ROWS: usize = 6;
/// Each band is a step of the plan, and a byte of the C source's table of turns.
const MOST_BANDS: usize = 1 << 10;
/// A band of fewer elements does not repay its call.
const LEAST_ELEMENTS: usize = 64;

pub fn choose(plan: &Plan, steps: &[Step]) -> Vec<Option<Cut>> {
    let mut cuts: Vec<Option<Cut>> = vec![None; steps.len()];
    // The fewest bytes from band to band among the steps that have been cut, by tensor.
    let mut units: HashMap<BufferId, usize> = HashMap::new();
    let is_window = |&index: &usize| matches!(steps[index].spec.anchor, Anchor::Window { .. });
    let (windows, others): (Vec<usize>, Vec<usize>) = (0..steps.len()).partition(is_window);
    for index in windows.into_iter().chain(others) {
        let step = &steps[index];
        let Some(axis) = axis_to_cut(step) else { continue };
        let count = step.spec.dims[axis].most();
        let mut cut_step = CutStep::new(plan, step, Some(Cut { axis, rows: 0..count, height: 1 }));
        let matching = cut_step.reaches.iter().filter(|reach| reach.pitch > 0).filter_map(|reach| {
            let unit = *units.get(&reach.buffer)?;
            (unit.is_multiple_of(reach.pitch) || reach.pitch.is_multiple_of(unit)).then(|| unit.div_ceil(reach.pitch))
        });
        let row_elements = typical_count(&step.spec.dims[axis + 1..]).max(1);
        let least = match step.spec.anchor {
            Anchor::Window { .. } if step.spec.dims[ROWS + 1].is(1) => SEQUENCE_ROWS,
            Anchor::Window { .. } => 1,
            _ => matching.min().unwrap_or(LEAST_ELEMENTS.div_ceil(row_elements)),
        };
        let height = least * count.div_ceil(least).div_ceil(MOST_BANDS).next_power_of_two();
        if height >= count {
            continue;
        }
        cut_step.cut = Some(Cut { axis, rows: 0..count, height });
        for reach in cut_step.reaches.iter().filter(|reach| reach.pitch > 0) {
            let unit = height * reach.pitch;
            units.entry(reach.buffer).and_modify(|least| *least = unit.min(*least)).or_insert(unit);
        }
        cuts[index] = cut_step.cut;
    }
    cuts
}

fn axis_to_cut(step: &Step) -> Option<usize> {
    let Spec { dims, args, anchor, .. } = &step.spec;
    let axis = dims.iter().position(|dim| dim.most() > 1).filter(|&axis| step.is_divisible(axis))?;
    let suits = match anchor {
        Anchor::Window { axes, .. } => axis == ROWS && axes.len() > 1,
        // Packed weights would have to be cut too.
        Anchor::Contraction(Contraction { weights, .. }) => {
            axis + 1 < dims.len() && (*weights != Weights::Packed || args[WEIGHTS].strides[axis] == 0)
        }
        Anchor::BlockProduct(_) | Anchor::RoundBlocks(_) | Anchor::Lookup { .. } => false,
        _ => true,
    };
    suits.then_some(axis)
}
