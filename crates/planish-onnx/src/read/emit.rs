//! The shared emitter, with a memory of the file's element types.

use std::cell::RefCell;
use std::collections::HashMap;

use planish_ir::{DType, Graph, Op, Tensor, Value};

use crate::error::Result;
use crate::proto::code;

pub(super) struct OnnxEmitter {
    shared: planish_import::Emitter,
    /// The file's element type of each stored constant and each float64 value. The graph may lack that type.
    stored_types: RefCell<HashMap<Value, i32>>,
    /// The tensors of each sequence, by the value that stands for it. The graph has no sequences.
    sequences: RefCell<HashMap<Value, Vec<Value>>>,
}

impl OnnxEmitter {
    pub(super) fn new() -> Self {
        let shared = planish_import::Emitter::new("main");
        Self { shared, stored_types: RefCell::default(), sequences: RefCell::default() }
    }

    pub(super) fn stored_constant(&self, tensor: Tensor, code: i32) -> Result<Value> {
        let value = self.widen_half(self.constant(tensor))?;
        self.stored_types.borrow_mut().insert(value, code);
        Ok(value)
    }

    /// The element type that the file has for `x`, as far as it is known.
    pub(super) fn stored_type(&self, x: Value) -> i32 {
        self.stored_types.borrow().get(&x).copied().unwrap_or_else(|| code::of(self.dtype(x)))
    }

    /// The f16 value that was widened to give `x`, or else `x`.
    pub(super) fn unwidened(&self, x: Value) -> Value {
        let builder = self.builder.borrow();
        let cast = builder.producer(x).filter(|node| node.op == Op::Cast { dtype: DType::F32 });
        cast.map(|node| node.inputs[0]).filter(|&source| builder.ty(source).dtype == DType::F16).unwrap_or(x)
    }

    pub(super) fn is_float64(&self, x: Value) -> bool {
        self.stored_type(x) == code::DOUBLE
    }

    /// Notes that the file has the floats among these values in float64.
    pub(super) fn mark_float64(&self, values: &[Value]) {
        let floats = values.iter().filter(|&&value| self.dtype(value) == DType::F32);
        self.stored_types.borrow_mut().extend(floats.map(|&value| (value, code::DOUBLE)));
    }

    /// A value that stands for a sequence of these tensors.
    pub(super) fn new_sequence(&self, elements: Vec<Value>) -> Value {
        let handle = self.constant(Tensor::scalar(0));
        self.sequences.borrow_mut().insert(handle, elements);
        handle
    }

    /// The tensors of `x`, if it stands for a sequence.
    pub(super) fn sequence(&self, x: Value) -> Option<Vec<Value>> {
        self.sequences.borrow().get(&x).cloned()
    }

    pub(super) fn is_sequence(&self, x: Value) -> bool {
        self.sequences.borrow().contains_key(&x)
    }

    pub(super) fn finish(self) -> Result<Graph> {
        self.shared.finish()
    }
}

impl std::ops::Deref for OnnxEmitter {
    type Target = planish_import::Emitter;

    fn deref(&self) -> &Self::Target {
        &self.shared
    }
}
