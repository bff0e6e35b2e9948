//! A broadcast without `BROADCAST_TO`, which no accelerator takes. LiteRT gets a `TILE`, and TFLite Micro, which lacks
//! that, gets copies joined by `CONCATENATION`.

use planish_ir::{Expr, Op, Span, Value};

use super::NodeRewriter;
use super::ranks::aligned;
use crate::builtin::Runtime;
use crate::error::Result;
use crate::form::fixed;

/// `x` so many times along an axis. A long run is made of eight shorter ones, and a few single copies.
fn repeated(x: Expr<'_>, axis: usize, count: usize) -> Expr<'_> {
    const RUNS: usize = 8;
    let parts = match count {
        0 => return x.slice(Span::run(0, 0).along(axis, x.shape().rank())),
        1 => return x,
        2..=RUNS => vec![x; count],
        _ => [vec![repeated(x, axis, count / RUNS); RUNS], vec![x; count % RUNS]].concat(),
    };
    parts[0].apply(Op::Concat { axis }, &parts[1..])
}

impl NodeRewriter<'_> {
    /// A tile adds no axes.
    pub(super) fn align_broadcast(&mut self) -> Result<Option<Value>> {
        let Op::Broadcast { shape } = &self.node.op else { return Ok(None) };
        if self.x.rank() == shape.rank() && self.x.shape != *shape {
            return Ok(None);
        }
        let dims = aligned(&self.x.shape, shape.rank());
        Ok(Some(self.builder.formula([self.inputs[0]], |[x]| x.reshape(dims).broadcast(shape.clone()))?))
    }

    pub(super) fn join_copies(&mut self) -> Result<Option<Value>> {
        let (Op::Broadcast { shape }, Runtime::Micro) = (&self.node.op, self.runtime) else { return Ok(None) };
        let (dims, sizes) = (aligned(&self.x.shape, shape.rank()), fixed(shape)?);
        // The inner axes go first, while there is least to copy in small pieces.
        let stretched = (0..sizes.len()).rev().filter(|&axis| dims[axis] != shape[axis]);
        Ok(Some(self.builder.formula([self.inputs[0]], |[x]| {
            stretched.fold(x.reshape(dims.clone()), |x, axis| repeated(x, axis, sizes[axis]))
        })?))
    }
}
