//! Ops that take or give indexes.

use planish_ir::{Bounds, Combine, DType, Dim, Extreme, Op, Tensor, Value};

use super::shapes::MAX_RANGE;
use super::{Operator, Reader, axis, size};
use crate::builtin::Builtin;
use crate::error::{Result, fault};
use crate::schema::{gather, one_hot};
use crate::weights::Weights;

impl Reader<'_> {
    pub(super) fn gather(&mut self, operator: &Operator) -> Result<Value> {
        let (x, indexes, options) = (self.operand(operator, 0)?, self.operand(operator, 1)?, operator.options);
        let batch_dims = match options.get(gather::BATCH_DIMS)? {
            stated @ 0.. => stated as usize,
            from_end => axis(from_end, self.rank(indexes))?,
        };
        let axis = axis(options.get(gather::AXIS)?, self.rank(x))?;
        self.push_checked(operator, Op::Gather { axis, batch_dims }, x, indexes)
    }

    pub(super) fn gather_nd(&mut self, operator: &Operator) -> Result<Value> {
        let (x, indexes) = (self.operand(operator, 0)?, self.operand(operator, 1)?);
        self.push_checked(operator, Op::GatherNd { batch_dims: 0 }, x, indexes)
    }

    fn push_checked(&mut self, operator: &Operator, op: Op, x: Value, indexes: Value) -> Result<Value> {
        let indexes = self.checked(&op, x, indexes)?;
        self.push(operator, op, &[x, indexes])
    }

    /// LiteRT calls an index that is negative or too large an error.
    fn checked(&mut self, op: &Op, x: Value, indexes: Value) -> Result<Value> {
        let check = self.builder().index_check_for(op, x, indexes, false);
        Ok(check.map_or(Ok(indexes), |check| self.builder().push(check, &[indexes]))?)
    }

    /// A quantized table stays so, and only the rows that are picked become floats.
    pub(super) fn embedding_lookup(&mut self, operator: &Operator) -> Result<Value> {
        let (indexes, table) = (self.operand(operator, 0)?, self.operand(operator, 1)?);
        let indexes = self.checked(&Op::Gather { axis: 0, batch_dims: 0 }, table, indexes)?;
        let wants_floats = self.result_elem(operator)?.dtype == DType::F32;
        if wants_floats
            && let Some(Weights { data, quant: Some(quant), .. }) = Weights::of(self.builder(), table)
            && quant.axis() == Some(0)
            && quant.zero_points().iter().all(|&zero_point| zero_point == 0)
        {
            let column = [&data.dims()[..1], &vec![1; data.dims().len() - 1]].concat();
            let [table, scales] =
                [data, Tensor::new(column, quant.scales().to_vec())].map(|part| self.emitter.constant(part));
            return Ok(self.builder().formula([table, scales, indexes], |[table, scales, indexes]| {
                table.gather(0, indexes).cast(DType::F32) * scales.gather(0, indexes)
            })?);
        }
        let rows = self.builder().push(Op::Gather { axis: 0, batch_dims: 0 }, &[table, indexes])?;
        if wants_floats { self.widened(rows) } else { Ok(rows) }
    }

    pub(super) fn scatter_nd(&mut self, operator: &Operator) -> Result<Value> {
        let shape = self.shape_operand(operator, 2)?;
        let (zeros, indexes) = (self.zeros(operator, shape)?, self.operand(operator, 0)?);
        let indexes = self.checked(&Op::ScatterNd { combine: Combine::Add }, zeros, indexes)?;
        let inputs = [zeros, indexes, self.operand(operator, 1)?];
        if self.emitter.ty(inputs[0]).dtype == DType::Bool {
            return Ok(self.builder().formula(inputs, |[zeros, indexes, updates]| {
                let scatter = Op::ScatterNd { combine: Combine::Max };
                zeros.cast(DType::I32).apply(scatter, &[indexes, updates.cast(DType::I32)]).cast(DType::Bool)
            })?);
        }
        self.push(operator, Op::ScatterNd { combine: Combine::Add }, &inputs)
    }

    /// Rows with a negative segment are left out, so they go to a spare one.
    pub(super) fn segments(&mut self, operator: &Operator) -> Result<Value> {
        let (rows, segments) = (self.operand(operator, 0)?, self.operand(operator, 1)?);
        let count = Dim::product(&self.shape_operand(operator, 2)?);
        let (combine, empty) = match operator.op {
            Builtin::UnsortedSegmentSum => (Combine::Add, 0.0),
            Builtin::UnsortedSegmentProd => (Combine::Mul, 1.0),
            Builtin::UnsortedSegmentMax => (Combine::Max, f32::MIN),
            _ => (Combine::Min, f32::MAX),
        };
        let shape =
            [&[Dim::sum(&[count.clone(), 1.into()])], self.shape(rows).get(self.rank(segments)..).unwrap_or(&[])]
                .concat();
        let spans = planish_ir::Span::run(0, &count).along(0, shape.len());
        let sizes = vec![Dim::of(count.size().greater(1)).unwrap_or_default()].into();
        Ok(self.builder().formula([rows, segments], |[rows, segments]| {
            let start = rows.number(empty.into()).broadcast(shape);
            // A segment past the last is an error.
            let check = Op::CheckIndexes(Bounds { sizes, from_end: true });
            start.apply(Op::Scatter { combine }, &[segments.max(-1.0).apply(check, &[]), rows]).slice(spans)
        })?)
    }

    pub(super) fn dynamic_update_slice(&mut self, operator: &Operator) -> Result<Value> {
        let inputs = [self.operand(operator, 0)?, self.operand(operator, 2)?, self.operand(operator, 1)?];
        self.push(operator, Op::DynamicUpdateSlice, &inputs)
    }

    pub(super) fn one_hot(&mut self, operator: &Operator) -> Result<Value> {
        let (indexes, depth) = (self.operand(operator, 0)?, Dim::product(&self.shape_operand(operator, 1)?));
        if depth.least() > MAX_RANGE {
            return Err(fault!("depth {depth} is too large"));
        }
        let rank = self.rank(indexes);
        let axis = axis(operator.options.get(one_hot::AXIS)?, rank + 1)?;
        let inputs = [self.expand_dims(indexes, axis as i64)?, self.operand(operator, 2)?, self.operand(operator, 3)?];
        Ok(self.builder().formula(inputs, |[indexes, on, off]| {
            let places = indexes.counting(depth.clone()).cast(indexes.dtype());
            indexes.equals(places.reshape([vec![depth], vec![Dim::Fixed(1); rank - axis]].concat())).select(on, off)
        })?)
    }

    pub(super) fn arg_extreme(&mut self, operator: &Operator, extreme: Extreme) -> Result<Value> {
        let mut x = self.operand(operator, 0)?;
        if self.emitter.ty(x).dtype == DType::Bool {
            x = self.builder().push(Op::Cast { dtype: DType::I32 }, &[x])?;
        }
        let axis = axis(self.integer(operator, 1)?, self.rank(x))?;
        let indexes = self.builder().push(Op::ArgExtreme { extreme, axis, last_of_equals: false }, &[x])?;
        self.indexes_as(indexes, operator.outputs.first())
    }

    /// Gives the distinct elements as they first occur, and which of them each element is.
    pub(super) fn unique(&mut self, operator: &Operator) -> Result<Vec<Value>> {
        let x = self.operand(operator, 0)?;
        let real = self.widened(x)?;
        let distinct = self.emitter.distinct(real, 0, false)?;
        Ok(vec![
            self.emitter.gather(x, distinct.firsts, 0)?,
            self.indexes_as(distinct.inverse, operator.outputs.get(1))?,
        ])
    }

    pub(super) fn top_k(&mut self, operator: &Operator) -> Result<Vec<Value>> {
        let (x, k) = (self.operand(operator, 0)?, size(self.integer(operator, 1)?)?);
        let indexes = self.builder().push(Op::TopK { k, extreme: Extreme::Largest }, &[x])?;
        let axis = self.rank(x) - 1;
        let elements = self.builder().push(Op::GatherElements { axis }, &[x, indexes])?;
        Ok(vec![elements, self.indexes_as(indexes, operator.outputs.get(1))?])
    }
}
