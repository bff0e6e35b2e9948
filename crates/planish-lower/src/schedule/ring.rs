//! A ring holds a few rows of a tensor at a time: row `y` lies where row `y % capacity` would.
//!
//! Most bands lie in one piece of a ring, and are simply pointed at it. A window may wrap around the end, so it finds each
//! of its rows through a table. The indexes of a gather are such a table already.

use std::collections::HashMap;
use std::sync::Arc;

use planish_ir::{DType, Size, Tensor};

use super::band_order::BandOrder;
use super::part::{ROWS, open, part};
use super::reach::Rows;
use crate::*;

#[derive(Clone, Copy)]
pub struct Ring {
    pub rows: BufferId,
    /// The offset of each row, for two laps, so that a window may start anywhere in the first.
    table: BufferId,
}

impl Ring {
    /// `slack` more bytes may be loaded behind the last row.
    pub fn new(plan: &mut Plan, capacity: usize, pitch: usize, slack: usize) -> Ring {
        let table = Tensor::vector((0..2 * capacity).map(|row| (row % capacity * pitch) as i32).collect());
        let rows = plan.add_buffer(Home::Arena { offset: 0 }, capacity * pitch + slack);
        Ring { rows, table: plan.add_buffer(Home::Constant(table.clone()), table.bytes().len()) }
    }

    /// Has a window read the ring, from `offset` on in each row. The first row of its input has this `entry` in the table.
    pub fn feed_window(self, band: &mut Step, offset: usize, entry: Size) {
        let Anchor::Window { ring, .. } = &mut band.spec.anchor else { unreachable!("only a window takes a table") };
        let table = *ring.insert(band.args.len());
        band.redirect(INPUT, self.rows, offset.into());
        band.spec.args[INPUT].strides[ROWS] = 0;
        band.args.push(View { buffer: self.table, offset: 0 });
        let strides = (0..band.spec.dims.len()).map(|axis| isize::from(axis == ROWS)).collect();
        band.spec.args.push(Access::new(DType::I32, strides));
        band.skip(table, entry);
    }
}

/// A tensor that has become a ring.
struct Wound {
    tensor: BufferId,
    ring: Ring,
    /// The byte of the tensor that starts the first lap, and the bytes in a lap.
    origin: usize,
    lap: usize,
}

impl Wound {
    fn new(plan: &mut Plan, order: &BandOrder, tensor: BufferId, slack: usize) -> Wound {
        let lap = order.ring_bytes(tensor);
        let pitch = order.users(tensor).find(|(_, reach)| reach.finds_rows()).map_or(lap, |(_, reach)| reach.pitch);
        let origin = order.users(tensor).next().map_or(0, |(writer, reach)| writer.rows(0).start * reach.pitch);
        Wound { tensor, ring: Ring::new(plan, lap / pitch, pitch, slack), origin, lap }
    }
}

/// A gather's constant indexes, for a ring of so many rows.
fn wrapped_indexes(plan: &mut Plan, gather: &Step, capacity: usize) -> BufferId {
    let Home::Constant(indexes) = &plan.buffer(gather.args[INDEXES].buffer).home else {
        unreachable!("they are listed")
    };
    let wrapped = Tensor::vector(indexes.values::<i32>().iter().map(|index| index % capacity as i32).collect());
    plan.add_buffer(Home::Constant(wrapped.clone()), wrapped.bytes().len())
}

/// The step of each turn. The tensors in `rings`, each given with its slack, become rings.
pub fn bands(plan: &mut Plan, order: &BandOrder, rings: &[(BufferId, usize)]) -> Vec<Step> {
    let rings: Vec<Wound> = rings.iter().map(|&(tensor, slack)| Wound::new(plan, order, tensor, slack)).collect();
    let stage: Arc<[Step]> = order.steps.iter().map(|cut_step| cut_step.step.clone()).collect();
    let (mut bands, mut indexes) = (Vec::new(), HashMap::new());
    for &(position, number) in &order.turns {
        let (cut_step, whole) = (&order.steps[position], &stage[position]);
        let rows = cut_step.rows(number);
        let mut band =
            cut_step.cut.as_ref().map_or_else(|| whole.clone(), |cut| part(plan, whole, cut.axis, open(rows.clone())));
        // The bands of one step never run at once.
        whole.spec.scratch().into_iter().for_each(|arg| band.args[arg] = whole.args[arg]);
        let mut spans = Vec::new();
        for reach in &cut_step.reaches {
            let span = reach.span(&rows);
            if let Some(Wound { ring, origin, lap, .. }) = rings.iter().find(|wound| wound.tensor == reach.buffer) {
                let offset = span.start.saturating_sub(*origin) % lap;
                match reach.rows {
                    Rows::Same => band.redirect(reach.arg, ring.rows, offset.into()),
                    Rows::Window(_) => ring.feed_window(&mut band, offset % reach.pitch, (offset / reach.pitch).into()),
                    Rows::Listed(_) => {
                        let wrap = || wrapped_indexes(plan, whole, lap / reach.pitch);
                        band.args[INDEXES].buffer = *indexes.entry(position).or_insert_with(wrap);
                        band.redirect(INPUT, ring.rows, reach.start.into());
                    }
                }
            }
            spans.push((reach.arg, span));
        }
        bands.push(Step { band: Some(Band { stage: stage.clone(), position, rows, spans }), ..band });
    }
    bands
}
