//! Tensors with more axes than accelerators take, and joins of more tensors than a kernel takes.
//!
//! A reshape costs nothing, and axes that an op treats alike can be merged into one. So the sum of a `[2,3,4,5,6,7,8]`
//! and a `[7,8]` becomes that of a `[720,56]` and a `[1,56]`. Where merging is not enough, the op works on one axis at a
//! time, as the middle one of three.

use planish_ir::{Axes, Dim, Op, Value};

use super::NodeRewriter;
use crate::error::Result;
use crate::weights::Weights;

/// No accelerator takes more axes, though some of the runtimes' own kernels do.
const PORTABLE_RANK: usize = 4;

/// TFLite Micro joins no more tensors at once.
const MAX_CONCAT_INPUTS: usize = 10;

const ONE: Dim = Dim::Fixed(1);

/// The axes before one, that axis, and those after it.
fn around(dims: &[Dim], axis: usize) -> Vec<Dim> {
    vec![Dim::product(&dims[..axis]), dims[axis].clone(), Dim::product(&dims[axis + 1..])]
}

/// With axes of 1 in front, up to this rank.
pub(super) fn aligned(dims: &[Dim], rank: usize) -> Vec<Dim> {
    [&vec![ONE; rank - dims.len()], dims].concat()
}

fn picked(dims: &[Dim], axes: &[usize]) -> Vec<Dim> {
    axes.iter().map(|&axis| dims[axis].clone()).collect()
}

/// Merges the neighbours for which `belong_together` holds.
fn runs(axes: impl Iterator<Item = usize>, belong_together: impl Fn(usize, usize) -> bool) -> Vec<Vec<usize>> {
    axes.collect::<Vec<_>>().chunk_by(|&a, &b| belong_together(a, b)).map(<[usize]>::to_vec).collect()
}

/// The runs of a result's axes along which the same operands stretch.
fn runs_of_stretch(operands: &[Vec<Dim>], result: &[Dim]) -> Vec<Vec<usize>> {
    let axes = (0..result.len()).filter(|&axis| result[axis] != ONE);
    runs(axes, |a, b| operands.iter().all(|dims| (dims[a] == ONE) == (dims[b] == ONE)))
}

fn merged(dims: &[Dim], runs: &[Vec<usize>]) -> Vec<Dim> {
    runs.iter().map(|run| Dim::product(&picked(dims, run))).collect()
}

impl NodeRewriter<'_> {
    pub(super) fn split_concat(&mut self) -> Result<Option<Value>> {
        if !matches!(self.node.op, Op::Concat { .. }) || self.inputs.len() <= MAX_CONCAT_INPUTS {
            return Ok(None);
        }
        let (inputs, op) = (self.inputs.clone(), &self.node.op);
        let join = |parts: &[Value]| if let [only] = parts { Ok(*only) } else { self.push(op.clone(), parts) };
        let parts = inputs.chunks(MAX_CONCAT_INPUTS).map(join).collect::<Result<Vec<_>>>()?;
        let joined = self.push(op.clone(), &parts)?;
        Ok(Some(self.builder.formula([joined], |[x]| x.reshape(self.result.shape.clone()))?))
    }

    /// Gives a node that has a kernel a form with at most four axes, if it has one. Of a chain of reshapes, the wider
    /// tensors between two such nodes then go.
    pub(super) fn prefer_four_axes(&mut self) -> Result<Option<Value>> {
        let types = || self.node.inputs.iter().map(|&input| self.graph.ty(input)).chain([self.result]);
        let has_one_scale =
            types().take(1).chain([self.result]).all(|ty| !ty.is_quantized() || ty.uniform_quant().is_some());
        let is_weights = Weights::of(self.graph, self.node.result()).is_some();
        if types().all(|ty| ty.rank() <= PORTABLE_RANK) || !has_one_scale || is_weights || !self.has_kernel() {
            return Ok(None);
        }
        match (&self.node.op, self.reshaped_input()) {
            (Op::Reshape { shape }, Some(source)) => {
                Ok(Some(self.builder.formula([source], |[x]| x.reshape(shape.clone()))?))
            }
            _ => self.lower_rank(),
        }
    }

    /// What the first input is a reshape of.
    fn reshaped_input(&self) -> Option<Value> {
        let producer = self.builder.producer(*self.inputs.first()?)?;
        matches!(producer.op, Op::Reshape { .. }).then(|| producer.inputs[0])
    }

    pub(super) fn lower_rank(&mut self) -> Result<Option<Value>> {
        let (dims, result, op) = (self.x.shape.to_vec(), self.result.shape.to_vec(), self.node.op.clone());
        let x = self.inputs[0];
        let lowered = match op {
            // In the shape of the node before it, an activation still fuses with that.
            _ if op.info().axes == Axes::Elementwise
                && self.inputs.len() == 1
                && let Some(source) =
                    self.reshaped_input().filter(|&source| self.builder.ty(source).rank() <= PORTABLE_RANK) =>
            {
                self.push(op, &[source])?
            }
            _ if op.info().axes == Axes::Elementwise => self.merge_broadcast(&result)?,
            Op::Transpose { perm } => self.transpose_in_steps(&dims, &perm)?,
            Op::Slice { spans } => self.axis_by_axis(dims.clone(), &result, |axis| {
                (spans[axis].step != 1 || dims[axis] != result[axis])
                    .then(|| Op::Slice { spans: spans[axis].along(1, 3) })
            })?,
            Op::Pad { pads, value } => self.axis_by_axis(dims, &result, |axis| {
                (pads[axis] != (0, 0)).then(|| Op::Pad { pads: vec![(0, 0), pads[axis], (0, 0)], value })
            })?,
            Op::PadWith { pads, mode } => self.axis_by_axis(dims, &result, |axis| {
                (pads[axis] != (0, 0)).then(|| Op::PadWith { pads: vec![(0, 0), pads[axis], (0, 0)], mode })
            })?,
            Op::Tile { repeats } => self.axis_by_axis(dims, &result, |axis| {
                (repeats[axis] != 1).then(|| Op::Tile { repeats: vec![1, repeats[axis], 1] })
            })?,
            Op::Cumulative { op, axis, exclusive, reverse } => {
                self.on_reshaped(Op::Cumulative { op, axis: 1, exclusive, reverse }, around(&dims, axis))?
            }
            Op::ArgExtreme { extreme, axis, last_of_equals } => {
                self.on_reshaped(Op::ArgExtreme { extreme, axis: 1, last_of_equals }, around(&dims, axis))?
            }
            Op::Reduce { op, axes, .. } => {
                let runs = runs(0..dims.len(), |a, b| axes.contains(&a) == axes.contains(&b));
                if runs.len() > PORTABLE_RANK {
                    return Ok(None);
                }
                let axes = (0..runs.len()).filter(|&run| axes.contains(&runs[run][0])).collect();
                self.on_reshaped(Op::Reduce { op, axes, keep_dims: true }, merged(&dims, &runs))?
            }
            Op::Gather { axis, batch_dims } => {
                let batch = Vec::from_iter((batch_dims > 0).then(|| Dim::product(&dims[..batch_dims])));
                let rows = [&batch[..], &around(&dims[batch_dims..], axis - batch_dims)].concat();
                let list = [&batch[..], &[Dim::product(&self.ty(1).shape[batch_dims..])]].concat();
                self.builder.formula([x, self.inputs[1]], |[x, indexes]| {
                    x.reshape(rows)
                        .apply(Op::Gather { axis: batch.len() + 1, batch_dims: batch.len() }, &[indexes.reshape(list)])
                })?
            }
            Op::Broadcast { .. } => {
                let dims = aligned(&dims, result.len());
                self.axis_by_axis(dims.clone(), &result, |axis| {
                    let so_far = [&result[..=axis], &dims[axis + 1..]].concat();
                    (dims[axis] != result[axis]).then(|| Op::Broadcast { shape: around(&so_far, axis).into() })
                })?
            }
            Op::Concat { axis } => {
                let mut parts = vec![];
                for (position, &part) in self.inputs.iter().enumerate() {
                    let dims = around(&self.ty(position).shape, axis);
                    parts.push(self.builder.formula([part], |[x]| x.reshape(dims))?);
                }
                self.push(Op::Concat { axis: 1 }, &parts)?
            }
            Op::MatMul { .. } => self.merge_stacks(&result[..result.len() - 2])?,
            Op::Softmax { .. } | Op::LogSoftmax | Op::TopK { .. } | Op::Dense { .. } | Op::ScaledDense { .. } => {
                self.on_reshaped(op, around(&dims, dims.len() - 1)[..2].to_vec())?
            }
            _ => return Ok(None),
        };
        Ok(Some(self.builder.formula([lowered], |[x]| x.reshape(result))?))
    }

    /// Applies an op to the first input in another shape, and to the other inputs as they are.
    fn on_reshaped(&mut self, op: Op, dims: Vec<Dim>) -> Result<Value> {
        let inputs = [&[self.builder.formula([self.inputs[0]], |[x]| x.reshape(dims))?], &self.inputs[1..]].concat();
        self.push(op, &inputs)
    }

    /// As [`Self::merge_broadcast`], for the leading axes of a matrix product.
    fn merge_stacks(&mut self, batch: &[Dim]) -> Result<Value> {
        let shapes = [0, 1].map(|position| aligned(&self.ty(position).shape, batch.len() + 2));
        let runs = runs_of_stretch(&shapes, batch);
        let fits = runs.len() < batch.len() && runs.len() + 2 <= PORTABLE_RANK;
        let mut stacks = vec![];
        for (&input, dims) in self.inputs.iter().zip(&shapes) {
            let matrix = &dims[batch.len()..];
            stacks.push(self.builder.formula([input], |[x]| match fits {
                true => x.reshape([&merged(dims, &runs), matrix].concat()),
                false => x.broadcast([batch, matrix].concat()).reshape([&[Dim::product(batch)], matrix].concat()),
            })?);
        }
        self.push(self.node.op.clone(), &stacks)
    }

    /// Neighbouring axes along which the same inputs stretch are one axis. If too many remain, the inputs are stretched.
    fn merge_broadcast(&mut self, result: &[Dim]) -> Result<Value> {
        let shapes: Vec<_> = (0..self.inputs.len()).map(|at| aligned(&self.ty(at).shape, result.len())).collect();
        let runs = runs_of_stretch(&shapes, result);
        let mut inputs = vec![];
        for (&input, dims) in self.inputs.iter().zip(&shapes) {
            inputs.push(self.builder.formula([input], |[x]| match runs.len() < result.len() {
                true => x.reshape(merged(dims, &runs)),
                false => x.broadcast(result.to_vec()).reshape(vec![Dim::product(result)]),
            })?);
        }
        self.push(self.node.op.clone(), &inputs)
    }

    /// Merges the axes that move together or, if none do, brings the first axis that is out of place there.
    fn transpose_in_steps(&mut self, dims: &[Dim], perm: &[usize]) -> Result<Value> {
        let moving = perm.iter().copied().filter(|&axis| dims[axis] != ONE);
        let moved = runs(moving, |a, b| a < b && dims[a + 1..b].iter().all(|dim| *dim == ONE));
        let mut sources = moved.clone();
        sources.sort();
        let place = perm.iter().zip(0..).position(|(&source, place)| source != place).unwrap_or(0);
        Ok(self.builder.formula([self.inputs[0]], |[x]| {
            if moved.len() < perm.len() {
                let order = moved.iter().filter_map(|run| sources.iter().position(|source| source == run));
                return x.reshape(merged(dims, &sources)).transpose(order);
            }
            let (source, rank) = (perm[place], perm.len());
            let parts = [0..place, place..source, source..source + 1, source + 1..rank].map(Vec::from_iter);
            let order = [&parts[0], &parts[2], &parts[1], &parts[3]].map(Vec::as_slice).concat();
            let rest = perm.iter().filter_map(|axis| order.iter().position(|other| other == axis));
            let stepped = x.reshape(merged(dims, &parts)).transpose([0, 2, 1, 3]);
            stepped.reshape(picked(dims, &order)).transpose(rest)
        })?)
    }

    /// Applies each axis's op, if it has one, to the middle of three axes.
    fn axis_by_axis(
        &mut self,
        mut dims: Vec<Dim>,
        result: &[Dim],
        op_for: impl Fn(usize) -> Option<Op>,
    ) -> Result<Value> {
        let mut x = self.inputs[0];
        for (axis, op) in (0..dims.len()).filter_map(|axis| Some((axis, op_for(axis)?))) {
            x = self.builder.formula([x], |[x]| x.reshape(around(&dims, axis)).apply(op, &[]))?;
            dims[axis] = result[axis].clone();
        }
        Ok(x)
    }
}
