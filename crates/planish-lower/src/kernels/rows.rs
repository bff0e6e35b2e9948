//! Several passes over each row of the last axis, while it is in the first-level cache.

use planish_kernel::{Builder, Value};

use crate::Spec;
use crate::kernels::cursor::{Axis, Blocks, Cursor, collapse};
use crate::kernels::number::Number;
use crate::kernels::store::{Site, store};

/// Vectors in one iteration of a pass.
const UNROLL: usize = 4;

pub struct Row<'a> {
    spec: &'a Spec,
    axis: &'a Axis,
    at: Cursor,
}

pub fn for_each_row(b: &mut Builder, spec: &Spec, mut body: impl FnMut(&mut Builder, &Row)) {
    for_blocks_of_rows(b, spec, 1, |b, rows| body(b, &rows[0]));
}

/// Gives `body` up to `most` rows at a time.
pub fn for_blocks_of_rows(b: &mut Builder, spec: &Spec, most: usize, mut body: impl FnMut(&mut Builder, &[Row])) {
    let mut outer = Axis::all(spec);
    let axis = &outer.pop().expect("a row has an axis");
    let mut outer = collapse(&outer);
    let inner = outer.pop().unwrap_or_else(|| Axis::single(spec));
    Cursor::start(b, spec).nest(b, &outer, |b, at| {
        at.blocks(b, &inner, Blocks::Full(most), |b, at, count| {
            let rows: Vec<Row> = (0..count).map(|row| Row { spec, axis, at: at.moved(&inner, row) }).collect();
            body(b, &rows);
        })
    });
}

impl Row<'_> {
    /// Combines `element` over the row, and gives the result in every lane.
    pub fn reduce(
        &self,
        b: &mut Builder,
        identity: Value,
        element: impl Fn(&mut Builder, &Site) -> Value,
        combine: impl Fn(&mut Builder, Value, Value) -> Value,
    ) -> Value {
        let blocks = Blocks::Full(UNROLL * b.lanes());
        let total = self.at.fold_blocks(b, self.axis, blocks, &[identity], |b, at, elements, total| {
            let mut block = None;
            for site in Site::run(self.spec, self.axis, at, elements, b.lanes()) {
                let value = element(b, &site);
                let value = b.first_lanes_or(site.lanes, value, identity);
                block = Some(block.map_or(value, |block| combine(b, block, value)));
            }
            vec![combine(b, total[0], block.expect("no block is empty"))]
        });
        b.across_lanes_with(total[0], combine)
    }

    /// Stores what `result` gives for each element, through the step's formula.
    pub fn write(&self, b: &mut Builder, result: impl Fn(&mut Builder, &Site) -> Number) {
        self.at.blocks(b, self.axis, Blocks::Full(UNROLL * b.lanes()), |b, at, elements| {
            let sites = Site::run(self.spec, self.axis, at, elements, b.lanes());
            let results: Vec<_> = sites.iter().map(|site| Some(result(b, site))).collect();
            store(b, sites.into_iter().zip(results));
        });
    }
}
