//! Random numbers, with the distributions of LiteRT's ops but not their generator.

use planish_ir::{Dim, Value};

use super::{Operator, Reader};
use crate::builtin::Builtin;
use crate::error::Result;
use crate::schema::random::{SECOND_SEED, SEED};

impl Reader<'_> {
    pub(super) fn random(&mut self, operator: &Operator) -> Result<Value> {
        let seed = (operator.options.get(SEED)?.rotate_left(16) ^ operator.options.get(SECOND_SEED)?) as i64;
        if operator.op == Builtin::Multinomial {
            let (logits, count) = (self.operand(operator, 0)?, Dim::product(&self.shape_operand(operator, 1)?));
            let classes = self.emitter.random_classes(logits, count, seed)?;
            return self.indexes_as(classes, operator.outputs.first());
        }
        let shape = self.shape_operand(operator, 0)?;
        match operator.op {
            Builtin::RandomUniform => self.emitter.random_uniform(&shape, seed),
            _ => self.emitter.random_normal(&shape, seed),
        }
    }
}
