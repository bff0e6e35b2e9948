//! Folding on demand, for a reader that keeps the file's nodes as they are.
//!
//! A TFLite model is often written back as TFLite, so even its small compressed weights must stay compressed. Its reader
//! therefore adds nodes straight to the builder. Where it needs a value as an attribute, as when the file joins two
//! constants into the shape for a reshape, it has just the nodes behind that value folded. Pruning then drops them.

use planish_interp::Budget;
use planish_ir::{Type, Value};

use crate::emit::MAX_TABLE;
use crate::{Emitter, Result};

/// No attribute is larger.
const ATTRIBUTE: Budget = Budget { measure: size, factor: 0, slack: 256 };

/// Bounds the chain of nodes that leads to an attribute.
const MAX_DEPTH: usize = 256;

/// An empty axis counts as 1, so that the other axes of an empty tensor are bounded too.
fn size(ty: &Type) -> Option<usize> {
    ty.shape.iter().try_fold(1usize, |size, dim| size.checked_mul(dim.fixed()?.max(1)))
}

impl Emitter {
    /// `x` as a constant, if it is known without running the model.
    pub fn folded(&self, x: Value) -> Result<Option<Value>> {
        self.folded_within(x, ATTRIBUTE, MAX_DEPTH)
    }

    /// A table that a translator has written as a formula: a constant if it can be one, and otherwise as it is.
    pub fn computed(&self, table: Value) -> Result<Value> {
        Ok(self.folded_within(table, Budget { slack: MAX_TABLE, ..ATTRIBUTE }, MAX_DEPTH)?.unwrap_or(table))
    }

    fn folded_within(&self, x: Value, budget: Budget, depth: usize) -> Result<Option<Value>> {
        if self.builder.borrow().constant(x).is_some() {
            return Ok(Some(x));
        }
        if let Some(&constant) = self.folded_results.borrow().get(&x) {
            return Ok(Some(constant));
        }
        let producer = self.builder.borrow().producer(x).cloned();
        let Some(node) = producer.filter(|node| depth > 0 && node.op.symbols().is_empty()) else { return Ok(None) };
        let mut inputs = Vec::new();
        for &input in &node.inputs {
            let Some(constant) = self.folded_within(input, budget, depth - 1)? else { return Ok(None) };
            inputs.push(constant);
        }
        let mut builder = self.builder.borrow_mut();
        let elem = builder.declared_elem(&node);
        let constants =
            planish_interp::fold(&mut builder, &node.op, &inputs, elem.as_ref(), budget)?.unwrap_or_default();
        let mut folded_results = self.folded_results.borrow_mut();
        folded_results.extend(node.results.into_iter().zip(constants));
        Ok(folded_results.get(&x).copied())
    }
}
