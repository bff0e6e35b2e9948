//! Ops that pick as many entries as the data says.
//!
//! Each works at the greatest length, counts what it has found, and cuts its result to that [size](crate::data_sizes).

use planish_ir::{BinaryOp, Combine, CompareOp, DType, Dim, Extreme, MAX_SIZE, Op, ReduceOp, Size, Span, Value};

use crate::{Emitter, Filler, Result, counts, ensure};

/// The distinct entries along an axis. All three are i32 vectors.
pub struct Distinct {
    /// Where each distinct entry first occurs.
    pub firsts: Value,
    /// For each entry of the input, which of the distinct ones it equals.
    pub inverse: Value,
    /// How often each occurs.
    pub counts: Value,
}

impl Emitter {
    pub fn flatten(&self, x: Value) -> Result<Value> {
        self.merge_axes(x, 0..self.rank(x))
    }

    /// `x` with one more element on an axis that may be empty, for an op that needs one.
    pub(crate) fn not_empty(&self, x: Value, axis: usize, filler: f32) -> Result<Value> {
        let is_needed = self.shape(x)[axis].least() == 0;
        self.pad_axis_by(x, axis, (Size::ZERO, usize::from(is_needed).into()), Filler::Number(filler))
    }

    /// How many elements of a vector of `bool`s are true, as an i32.
    pub(crate) fn count_true(&self, mask: Value) -> Result<Value> {
        self.reduce(ReduceOp::Sum, self.cast(mask, DType::I32)?, &[0], false)
    }

    /// The row-major places at which `x` is not zero.
    pub fn true_places(&self, x: Value) -> Result<Value> {
        let mask = self.cast(self.flatten(x)?, DType::Bool)?;
        let count = self.count_true(mask)?;
        // What one mask picks from several values has one count.
        let count = *self.data_sizes.borrow_mut().of_masks.entry(x).or_insert(count);
        let count = self.bounded_count(count, &self.length(mask, 0)?)?;
        self.part(self.push(Op::TrueIndexes, &[self.not_empty(mask, 0, 0.0)?])?, 0, 0, count)
    }

    /// For each axis of a tensor with these sizes, the index of each row-major place.
    pub fn coordinates(&self, places: Value, dims: &[Dim]) -> Result<Vec<Value>> {
        let number = |dims: &[Dim]| self.size_as(Dim::product(dims).size().greater(1), DType::I32);
        let on_axis = |axis: usize| {
            let outer = self.div(places, number(&dims[axis + 1..])?)?;
            self.binary(BinaryOp::Mod, outer, number(&dims[axis..=axis])?)
        };
        (0..dims.len()).map(on_axis).collect()
    }

    /// The i64 coordinates of the elements that are not zero. Those of one element lie along `axis`, which is 0 or 1.
    pub fn non_zero(&self, x: Value, axis: usize) -> Result<Value> {
        ensure!(self.rank(x) > 0, "the input must have an axis");
        let coordinates = self.coordinates(self.true_places(x)?, &self.shape(x))?;
        self.cast(self.stack(&coordinates, axis)?, DType::I64)
    }

    /// The i32 indexes of the `count` most extreme elements along an axis. Equal ones keep their order.
    pub fn ranking(&self, x: Value, axis: usize, count: Size, extreme: Extreme) -> Result<Value> {
        let length = self.length(x, axis)?;
        let most = if count.is_open() { count.bounds().1.min(length.bounds().1) } else { count.bounds().1 };
        let k = counts(&[most], "counts")?[0];
        let is_bounded = k < MAX_SIZE && Dim::of(count.lesser(&length)).is_none_or(|count| count.is_bounded());
        ensure!(is_bounded, "nothing bounds its count; give the inputs ranges, as in --shape NAME=1,1..100");
        // An open count takes the first of as many as it can be. Elements that rank last make sure that there are so many.
        let missing = if count.is_open() { self.positive_part(&(Size::from(k) - &length)) } else { Size::ZERO };
        let last = Filler::Number(if extreme == Extreme::Largest { f32::NEG_INFINITY } else { f32::INFINITY });
        let filled = self.pad_axis_by(x, axis, (Size::ZERO, missing.bounds().1.into()), last)?;
        let ranked = self.on_last_axis(filled, axis, |x| self.push(Op::TopK { k, extreme }, &[x]))?;
        self.part(ranked, axis, 0, count)
    }

    /// The distinct slices of `x` along an axis: in rising order if `is_sorted`, or else as they first occur.
    ///
    /// Sorting brings equal entries together. A running count of the places where the entry changes then numbers them:
    ///
    /// ```text
    /// x [7, 3, 7, 5]     order [1, 3, 0, 2]     is_new [1, 1, 1, 0]     groups [0, 1, 2, 2]
    /// ```
    pub fn distinct(&self, x: Value, axis: usize, is_sorted: bool) -> Result<Distinct> {
        let length = self.length(x, axis)?;
        let x = if self.dtype(x) == DType::Bool { self.cast(x, DType::I32)? } else { x };
        let rows = self.merge_axes(self.move_axis(x, axis, 0)?, 1..self.rank(x))?;
        let (places, order) = (self.iota(&length, DType::I32)?, self.row_order(rows)?);
        let filled = |number: Value| self.broadcast(number, &self.shape(places));
        let zeros = filled(self.scalar(0.0, DType::I32)?)?;
        let scatter = |combine, start, indexes, updates| self.push(Op::Scatter { combine }, &[start, indexes, updates]);
        let numbered = |is_first| {
            let sums = Op::Cumulative { op: ReduceOp::Sum, axis: 0, exclusive: false, reverse: false };
            self.sub(self.push(sums, &[self.cast(is_first, DType::I32)?])?, 1.0)
        };

        let sorted = self.gather(rows, order, 0)?;
        let previous = self.gather(sorted, self.binary(BinaryOp::Max, self.sub(places, 1.0)?, 0.0)?, 0)?;
        let differs = self.push(Op::Compare(CompareOp::NotEqual), &[sorted, previous])?;
        let differs = self.reduce(ReduceOp::Max, differs, &[1], false)?;
        let is_new = self.binary(BinaryOp::Or, differs, self.equal(places, 0.0)?)?;
        let groups = numbered(is_new)?;
        let mut inverse = scatter(Combine::Add, zeros, order, groups)?;
        let mut firsts = scatter(Combine::Min, filled(self.size_as(&length, DType::I32)?)?, groups, order)?;
        if is_sorted {
            firsts = self.part(firsts, 0, 0, self.bounded_count(self.count_true(is_new)?, &length)?)?;
        } else {
            let first_equals = self.gather(firsts, inverse, 0)?;
            let is_first = self.equal(first_equals, places)?;
            (firsts, inverse) = (self.true_places(is_first)?, self.gather(numbered(is_first)?, first_equals, 0)?);
        }
        let counts = scatter(Combine::Add, zeros, inverse, filled(self.scalar(1.0, DType::I32)?)?)?;
        Ok(Distinct { firsts, inverse, counts: self.part(counts, 0, 0, self.length(firsts, 0)?)? })
    }

    /// The order of a matrix's rows as in a dictionary: one stable sort for each column, from the last to the first.
    fn row_order(&self, rows: Value) -> Result<Value> {
        let length = self.length(rows, 0)?;
        let order_by = |keys| self.ranking(keys, 0, length.clone(), Extreme::Smallest);
        if self.shape(rows)[1] == Dim::Fixed(1) {
            return order_by(self.squeeze(rows, 1)?);
        }
        let columns = self.slice_spans(self.swap_last(rows)?, Span::REVERSED.along(0, 2))?;
        let sorted =
            self.scan(self.shape(rows)[1].clone(), &[self.iota(&length, DType::I32)?], &[columns], |step| {
                let (order, column) = (step[0], step[1]);
                Ok(vec![self.gather(order, order_by(self.gather(column, order, 0)?)?, 0)?])
            })?;
        Ok(sorted[0])
    }
}
