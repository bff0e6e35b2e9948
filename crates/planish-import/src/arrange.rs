//! Shorthands for moving elements about. Each adds no node if it would change nothing.

use std::ops::Range;

use planish_ir::{Dim, Op, Shape, Size, Span, Value};

use crate::emit::Emitter;
use crate::{Result, ensure};

impl Emitter {
    pub fn reshape(&self, x: Value, shape: impl Into<Shape>) -> Result<Value> {
        let shape = shape.into();
        if self.shape(x) == shape { Ok(x) } else { self.push(Op::Reshape { shape }, &[x]) }
    }

    /// Puts other dimensions in the place of some axes.
    pub fn replace_axes(&self, x: Value, axes: Range<usize>, new: &[Dim]) -> Result<Value> {
        let mut dims = self.shape(x).to_vec();
        ensure!(axes.start <= axes.end && axes.end <= dims.len(), "shape {} has too few axes", self.shape(x));
        dims.splice(axes, new.iter().cloned());
        self.reshape(x, dims)
    }

    pub fn unsqueeze(&self, x: Value, axis: usize) -> Result<Value> {
        self.replace_axes(x, axis..axis, &[1.into()])
    }

    pub fn squeeze(&self, x: Value, axis: usize) -> Result<Value> {
        self.replace_axes(x, axis..axis + 1, &[])
    }

    /// Drops these axes, or else all of size 1.
    pub fn squeeze_axes(&self, x: Value, axes: Option<Vec<usize>>) -> Result<Value> {
        let shape = self.shape(x);
        let dropped = match axes {
            Some(axes) => axes,
            // An open size might be 1.
            None => self.sizes(x)?.iter().enumerate().filter(|&(_, &size)| size == 1).map(|(axis, _)| axis).collect(),
        };
        ensure!(dropped.iter().all(|&axis| shape[axis] == Dim::Fixed(1)), "axes {dropped:?} of {shape} are not all 1");
        let kept = (0..shape.rank()).filter(|axis| !dropped.contains(axis));
        self.reshape(x, kept.map(|axis| shape[axis].clone()).collect::<Shape>())
    }

    pub fn merge_axes(&self, x: Value, axes: Range<usize>) -> Result<Value> {
        let merged = Dim::product(self.shape(x).get(axes.clone()).unwrap_or_default());
        self.replace_axes(x, axes, &[merged])
    }

    /// Lays a vector along one axis of a tensor of this rank.
    pub fn along(&self, vector: Value, axis: usize, rank: usize) -> Result<Value> {
        ensure!(axis < rank, "there is no axis {axis} in rank {rank}");
        let mut dims = vec![Dim::Fixed(1); rank];
        dims[axis] = Dim::product(&self.shape(vector));
        self.reshape(vector, dims)
    }

    pub fn transpose(&self, x: Value, perm: Vec<usize>) -> Result<Value> {
        if perm.iter().copied().eq(0..self.rank(x)) {
            return Ok(x);
        }
        // Compressed weights are reordered as they are stored, so that their user still finds them.
        let producer = self.builder.borrow().producer(x).cloned();
        let unpacking = producer.filter(|node| matches!(node.op, Op::Dequantize | Op::Cast { .. }));
        let Some((stored, node)) = unpacking.and_then(|node| Some((self.known(node.inputs[0])?, node))) else {
            return self.push(Op::Transpose { perm }, &[x]);
        };
        let moved = self.push(Op::Transpose { perm: perm.clone() }, &[self.constant(stored)])?;
        let Some(quant) = self.ty(node.inputs[0]).quant else { return self.push(node.op, &[moved]) };
        let Some(quant) = quant.moved(|old| perm.iter().position(|&axis| axis == old)) else {
            return self.push(Op::Transpose { perm }, &[x]);
        };
        self.push(node.op, &[self.with_meaning(moved, quant)?])
    }

    pub fn move_axis(&self, x: Value, from: usize, to: usize) -> Result<Value> {
        let mut perm: Vec<_> = (0..self.rank(x)).collect();
        ensure!(from.max(to) < perm.len(), "shape {} has too few axes", self.shape(x));
        perm.remove(from);
        perm.insert(to, from);
        self.transpose(x, perm)
    }

    pub fn swap_last(&self, x: Value) -> Result<Value> {
        let last = self.rank(x).max(2) - 1;
        self.move_axis(x, last - 1, last)
    }

    /// Applies an op that works on the last axis to another one.
    pub fn on_last_axis(&self, x: Value, axis: usize, op: impl FnOnce(Value) -> Result<Value>) -> Result<Value> {
        let last = self.rank(x).saturating_sub(1);
        self.move_axis(op(self.move_axis(x, axis, last)?)?, last, axis)
    }

    /// Applies a channels-last op to a channels-first tensor.
    pub fn channels_last(&self, x: Value, op: impl FnOnce(Value) -> Result<Value>) -> Result<Value> {
        self.on_last_axis(x, 1, op)
    }

    pub fn broadcast(&self, x: Value, shape: &Shape) -> Result<Value> {
        if self.shape(x) == *shape { Ok(x) } else { self.push(Op::Broadcast { shape: shape.clone() }, &[x]) }
    }

    /// `a b` becomes `a a b b`.
    pub fn repeat_each(&self, x: Value, axis: usize, times: usize) -> Result<Value> {
        if times == 1 {
            return Ok(x);
        }
        let x = self.unsqueeze(x, axis + 1)?;
        let mut dims = self.shape(x).to_vec();
        dims[axis + 1] = times.into();
        self.merge_axes(self.broadcast(x, &dims.into())?, axis..axis + 2)
    }

    pub fn concat(&self, parts: &[Value], axis: usize) -> Result<Value> {
        let is_empty = |part: &Value| self.shape(*part).get(axis) == Some(&Dim::Fixed(0));
        match parts.iter().copied().filter(|part| !is_empty(part)).collect::<Vec<_>>()[..] {
            [only] => Ok(only),
            [] => self.push(Op::Concat { axis }, parts),
            ref filled => self.push(Op::Concat { axis }, filled),
        }
    }

    /// Joins tensors of one shape along a new axis.
    pub fn stack(&self, parts: &[Value], axis: usize) -> Result<Value> {
        let parts = parts.iter().map(|&part| self.unsqueeze(part, axis)).collect::<Result<Vec<_>>>()?;
        self.concat(&parts, axis)
    }

    pub fn slice_spans(&self, x: Value, spans: Vec<Span>) -> Result<Value> {
        let is_forward = spans.iter().all(|span| span.step == 1);
        let sliced = self.push(Op::Slice { spans }, &[x])?;
        Ok(if is_forward && self.shape(sliced) == self.shape(x) { x } else { sliced })
    }

    pub fn slice(&self, x: Value, axis: usize, range: Range<usize>) -> Result<Value> {
        self.strided(x, axis, range.start, range.len(), 1)
    }

    /// `count` elements, `step` apart.
    pub fn strided(&self, x: Value, axis: usize, start: usize, count: impl Into<Size>, step: usize) -> Result<Value> {
        let span = Span { step: step as i64, ..Span::run(start, self.position(&(count.into() * step))) };
        self.slice_spans(x, span.along(axis, self.rank(x)))
    }

    pub fn pad(&self, x: Value, pads: Vec<(usize, usize)>, value: f32) -> Result<Value> {
        if pads.iter().all(|&pad| pad == (0, 0)) {
            Ok(x)
        } else {
            self.push(Op::Pad { pads, value: value.into() }, &[x])
        }
    }

    pub fn pad_axis(&self, x: Value, axis: usize, pad: (usize, usize), value: f32) -> Result<Value> {
        self.pad(x, (0..self.rank(x)).map(|other| if other == axis { pad } else { (0, 0) }).collect(), value)
    }

    /// Adds a gather or a scatter that fails the run if an index is out of range. With `from_end`, an index may be
    /// negative.
    pub fn push_checked(&self, op: Op, inputs: &[Value], from_end: bool) -> Result<Value> {
        let mut inputs = inputs.to_vec();
        if let [x, indexes, ..] = &mut inputs[..] {
            let check = self.builder.borrow().index_check_for(&op, *x, *indexes, from_end);
            *indexes = check.map_or(Ok(*indexes), |check| self.push(check, &[*indexes]))?;
        }
        self.push(op, &inputs)
    }

    pub fn gather(&self, x: Value, indexes: Value, axis: usize) -> Result<Value> {
        self.push(Op::Gather { axis, batch_dims: 0 }, &[x, indexes])
    }
}
