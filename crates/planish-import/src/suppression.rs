//! Non-maximum suppression (NMS): takes the best box, drops those that overlap it, and repeats.
//!
//! The usual form, with a fixed limit on the overlap, is one op of the graph. The others are a loop that takes one box a
//! turn and scores the rest anew. In *soft* NMS (Bodla et al., 2017) an overlap lowers a score, and does not end it.

use planish_ir::{BinaryOp, DType, Dim, Extreme, MAX_SIZE, Op, ReduceOp, Shape, Size, UnaryOp, Value};

use crate::{Emitter, Result, ensure};

/// The score of a box that is out of the running.
const GONE: f32 = f32::NEG_INFINITY;

/// Which boxes are taken. The thresholds are f32 scalars.
pub struct Suppression {
    /// The most that are taken.
    pub limit: usize,
    /// A box is dropped if its intersection over union with one that was taken is above this.
    pub overlap: Value,
    /// Only a box that scores above this is taken.
    pub score: Value,
    /// Above 0, each smaller overlap multiplies a score by `exp(-overlap² / (2 * softness))`.
    pub softness: f32,
}

/// The boxes that were taken, best first. Both are `[.., limit]`.
pub struct Taken {
    /// They end in -1 where there are fewer boxes.
    pub indexes: Value,
    /// They end in 0.
    pub scores: Value,
}

impl Emitter {
    /// For taking at most `wanted` of so many boxes: that number as a size, and the [`Suppression::limit`].
    pub fn box_limit(&self, wanted: Value, boxes: &Dim) -> Result<(Size, usize)> {
        let wanted = self.bounded_count(wanted, &boxes.size())?;
        let wanted = wanted.fixed().map_or_else(|| wanted.greater(0), |count| count.clamp(0, MAX_SIZE as i64).into());
        let limit = (wanted.bounds().1 as usize).min(boxes.most());
        ensure!(
            limit < MAX_SIZE && (limit < boxes.most() || boxes.is_bounded()),
            "nothing bounds the number of boxes; give the inputs ranges, as in --shape NAME=1,1..100"
        );
        Ok((wanted, limit))
    }

    /// `boxes [.., n, 4]` are two opposite corners each, and their leading axes broadcast to those of `scores [.., n]`.
    pub fn suppress(&self, boxes: Value, scores: Value, rule: &Suppression) -> Result<Taken> {
        let fits = self.rank(scores) > 0 && self.rank(boxes) == self.rank(scores) + 1;
        let fits = fits && self.shape(boxes).last() == Some(&Dim::Fixed(4));
        ensure!(fits, "boxes {} do not fit scores {}", self.shape(boxes), self.shape(scores));
        let last = self.rank(scores) - 1;
        let (boxes, scores) = (self.not_empty(boxes, last, 0.0)?, self.not_empty(scores, last, GONE)?);
        let boxes = self.broadcast(boxes, &Shape::from([&self.shape(scores)[..], &[4.into()]].concat()))?;
        let Some(overlap) = self.uniform(rule.overlap).filter(|_| rule.softness == 0.0 && rule.limit > 0) else {
            return self.take_greedily(scores, rule, |best| self.overlaps_with(boxes, best));
        };
        let (candidates, threshold) = match self.uniform(rule.score) {
            Some(threshold) => (scores, threshold as f32),
            None => (self.select(self.less(rule.score, scores)?, scores, GONE)?, GONE),
        };
        let (iou_threshold, score_threshold) = ((overlap as f32).into(), threshold.into());
        let op = Op::NonMaxSuppression { limit: rule.limit, iou_threshold, score_threshold };
        let indexes = self.push(op, &[boxes, candidates])?;
        let picked = self.push(Op::GatherElements { axis: last }, &[scores, indexes])?;
        Ok(Taken { indexes, scores: self.select(self.less(indexes, 0.0)?, 0.0, picked)? })
    }

    /// As [`Emitter::suppress`], for `scores [n]` and a table `[n, n]` of each box's overlaps with the others.
    pub fn suppress_by_table(&self, overlaps: Value, scores: Value, rule: &Suppression) -> Result<Taken> {
        let fits = self.rank(scores) == 1 && self.rank(overlaps) == 2;
        ensure!(fits, "overlaps {} do not fit scores {}", self.shape(overlaps), self.shape(scores));
        let overlaps = self.not_empty(self.not_empty(overlaps, 0, 0.0)?, 1, 0.0)?;
        self.take_greedily(self.not_empty(scores, 0, GONE)?, rule, |best| self.gather(overlaps, best, 1))
    }

    /// How many boxes were taken, as an i32 for each set.
    pub fn count_taken(&self, indexes: Value) -> Result<Value> {
        let is_used = self.cast(self.less_or_equal(0.0, indexes)?, DType::I32)?;
        self.reduce(ReduceOp::Sum, is_used, &[self.rank(indexes).saturating_sub(1)], false)
    }

    /// `overlaps_with` gets the index of a box of each set, and gives that box's overlap with each of its set.
    fn take_greedily(
        &self,
        scores: Value,
        rule: &Suppression,
        overlaps_with: impl Fn(Value) -> Result<Value>,
    ) -> Result<Taken> {
        let last = self.rank(scores) - 1;
        let places = self.iota(self.length(scores, last)?, DType::I32)?;
        let turns = self.scan(rule.limit.into(), &[scores], &[], |carried| {
            let left = self.select(self.less(rule.score, carried[0])?, carried[0], GONE)?;
            let first_best = Op::ArgExtreme { extreme: Extreme::Largest, axis: last, last_of_equals: false };
            let (best, best_score) =
                (self.push(first_best, &[left])?, self.reduce(ReduceOp::Max, left, &[last], false)?);
            let overlaps = overlaps_with(best)?;
            let mut next = left;
            if rule.softness != 0.0 {
                let exponents = self.mul(self.mul(overlaps, overlaps)?, -0.5 / rule.softness)?;
                next = self.mul(left, self.unary(UnaryOp::Exp, exponents)?)?;
            }
            let is_taken = self.equal(places, self.unsqueeze(best, last)?)?;
            let is_out = self.binary(BinaryOp::Or, is_taken, self.less(rule.overlap, overlaps)?)?;
            let exists = self.less(GONE, best_score)?;
            let row = [self.select(exists, best, -1.0)?, self.select(exists, best_score, 0.0)?];
            Ok([&[self.select(is_out, GONE, next)?], &row[..]].concat())
        })?;
        Ok(Taken { indexes: self.move_axis(turns[1], 0, last)?, scores: self.move_axis(turns[2], 0, last)? })
    }

    /// The intersection over union of `boxes [.., n, 4]` with the one at `index [..]`.
    fn overlaps_with(&self, boxes: Value, index: Value) -> Result<Value> {
        let last = self.rank(boxes) - 1;
        let one = self.push(Op::Gather { axis: last - 1, batch_dims: last - 1 }, &[boxes, index])?;
        let extent = |boxes| -> Result<[Value; 2]> {
            let (corner, opposite) = (self.slice(boxes, last, 0..2)?, self.slice(boxes, last, 2..4)?);
            Ok([self.binary(BinaryOp::Min, corner, opposite)?, self.binary(BinaryOp::Max, corner, opposite)?])
        };
        let area = |[low, high]: [Value; 2]| {
            let sides = self.clamp(self.sub(high, low)?, 0.0, f32::INFINITY)?;
            self.reduce(ReduceOp::Product, sides, &[last], false)
        };
        let (all, own) = (extent(boxes)?, extent(self.unsqueeze(one, last - 1)?)?);
        let shared = area([self.binary(BinaryOp::Max, all[0], own[0])?, self.binary(BinaryOp::Min, all[1], own[1])?])?;
        let union = self.sub(self.add(area(all)?, area(own)?)?, shared)?;
        self.select(self.less(0.0, shared)?, self.div(shared, union)?, 0.0)
    }
}
