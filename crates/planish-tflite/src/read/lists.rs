//! Recognises how TFLite's converter sets one row of a list, as the loop of a Keras RNN does in each turn:
//!
//! ```text
//! concat(list[:i], row, list[i + 1:])
//! ```
//!
//! The lengths of the two slices depend on data, but their sum does not. So the three operators become one scatter.

use std::collections::HashMap;

use planish_ir::{BinaryOp, Combine, Dim, Op, Value};

use super::{Operator, Reader};
use crate::builtin::Builtin;
use crate::codes::NO_ACTIVATION;
use crate::error::Result;
use crate::schema::concatenation;

/// For each concatenation that may set a row, its position and those of the two slices that nothing else reads.
pub(super) fn candidates(operators: &[Operator], outputs: &[i32]) -> HashMap<usize, [usize; 2]> {
    let mut readers = HashMap::<i32, usize>::new();
    for &tensor in operators.iter().flat_map(|operator| &operator.inputs).chain(outputs) {
        *readers.entry(tensor).or_default() += 1;
    }
    let slices = operators.iter().enumerate().filter(|(_, own)| own.op == Builtin::Slice && own.inputs.len() == 3);
    let slices: HashMap<i32, usize> = slices.filter_map(|(at, slice)| Some((*slice.outputs.first()?, at))).collect();
    let candidate = |(at, operator): (usize, &Operator)| {
        let (Builtin::Concatenation, &[head, _, tail]) = (operator.op, &operator.inputs[..]) else { return None };
        let private_slice = |tensor| slices.get(&tensor).copied().filter(|&slice| slice < at && readers[&tensor] == 1);
        let [head, tail] = [private_slice(head)?, private_slice(tail)?];
        (operators[head].inputs[0] == operators[tail].inputs[0]).then_some((at, [head, tail]))
    };
    operators.iter().enumerate().filter_map(candidate).collect()
}

impl Reader<'_> {
    /// The list with its row set, if that is what the operators do.
    pub(super) fn set_row(&mut self, concat: &Operator, [head, tail]: [&Operator; 2]) -> Result<Option<Value>> {
        let options = concat.options;
        if options.get(concatenation::AXIS)? != 0 || options.get(concatenation::ACTIVATION)? != NO_ACTIVATION {
            return Ok(None);
        }
        let (head_starts, head_sizes) = (self.sizes_operand(head, 1)?, self.sizes_operand(head, 2)?);
        let (tail_starts, tail_sizes) = (self.sizes_operand(tail, 1)?, self.sizes_operand(tail, 2)?);
        let (Some(index), Some(next)) = (self.computed_entry(head_sizes, -1.0), self.computed_entry(tail_starts, 0.0))
        else {
            return Ok(None);
        };
        let is_next = self.emitter.builder.borrow().producer(next).is_some_and(|sum| {
            let is_from =
                |side: usize| self.unshaped(sum.inputs[side]) == index && self.is_all(sum.inputs[1 - side], 1.0);
            sum.op == Op::Binary(BinaryOp::Add) && (is_from(0) || is_from(1))
        });
        let row = self.operand(concat, 1)?;
        let is_one_row = self.shape(row).first() == Some(&Dim::Fixed(1));
        if !(is_next && is_one_row && self.is_all(head_starts, 0.0) && self.is_all(tail_sizes, -1.0)) {
            return Ok(None);
        }
        let elem = self.result_elem(concat)?;
        let mut parts = [self.operand(head, 0)?, self.emitter.squeeze(row, 0)?];
        for part in parts.iter_mut().filter(|_| elem.quant.is_some()) {
            if self.emitter.ty(*part).elem() != elem {
                *part = self.emitter.quantize_as(*part, elem.clone())?;
            }
        }
        let inputs = [parts[0], self.emitter.reshape(index, [])?, parts[1]];
        self.emitter.push_checked(Op::Scatter { combine: Combine::Replace }, &inputs, false).map(Some)
    }

    /// The first entry of a vector, if only a run knows it, and all the others are the constant `rest`.
    fn computed_entry(&self, vector: Value, rest: f64) -> Option<Value> {
        let graph = self.emitter.builder.borrow();
        let joined = graph.producer(vector).filter(|node| matches!(node.op, Op::Concat { .. }));
        let (&first, others) = joined.map_or(Some((&vector, &[][..])), |node| node.inputs.split_first())?;
        let is_computed = graph.ty(first).shape.element_count() == Some(1) && self.emitter.known_size(first).is_none();
        (is_computed && others.iter().all(|&other| self.is_all(other, rest))).then(|| self.unshaped(first))
    }

    fn is_all(&self, x: Value, number: f64) -> bool {
        self.emitter.known(x).is_some_and(|known| known.to_f64().iter().all(|&element| element == number))
    }

    /// What was reshaped to give `x`, or else `x`.
    fn unshaped(&self, x: Value) -> Value {
        let graph = self.emitter.builder.borrow();
        let source =
            |&x: &Value| Some(graph.producer(x).filter(|node| matches!(node.op, Op::Reshape { .. }))?.inputs[0]);
        std::iter::successors(Some(x), source).last().unwrap_or(x)
    }
}
