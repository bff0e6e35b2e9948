//! Loops over sequences. The graph has none, so each turn is written out, with the sequence as it is by then.

use planish_ir::{DType, Tensor, Value};

use super::Walker;
use super::flow::ControlNode;
use crate::error::{Result, ensure, fault};

impl<'m> Walker<'m> {
    /// A `Loop` that carries a sequence, as PyTorch writes one that appends to a list.
    pub(super) fn unroll(
        &mut self,
        site: &ControlNode<'_, 'm>,
        limit: Option<Value>,
        goes_on: Option<Value>,
        mut carried: Vec<Value>,
    ) -> Result<Vec<Value>> {
        let known = |walker: &Self, x: Value| {
            let way_out = "fix the inputs that end the loop, with --shape or --constant";
            walker
                .emitter
                .uniform(x)
                .ok_or_else(|| fault!("the length of its sequence is known only at run time; {way_out}"))
        };
        let limit = limit.map_or(Ok(f64::INFINITY), |limit| known(self, limit))?;
        let always = self.emitter.scalar(1.0, DType::Bool)?;
        let (mut condition, mut rows) = (goes_on.unwrap_or(always), Vec::new());
        while (rows.len() as f64) < limit && known(self, condition)? != 0.0 {
            self.count_visit()?;
            let turn = self.emitter.constant(Tensor::scalar(rows.len() as i64));
            let mut results = self.graph(site, "body", &[&[turn, always], &carried[..]].concat())?;
            ensure!(results.len() > carried.len(), "its body gives too few results");
            rows.push(self.tensors_only(results.split_off(1 + carried.len()))?);
            carried = results.split_off(1);
            condition = if goes_on.is_some() { results[0] } else { always };
        }
        for stacked in columns(&rows) {
            carried.push(self.emitter.stack(&stacked, 0)?);
        }
        Ok(carried)
    }

    /// `SequenceMap`: the body gets an element of each sequence, and the other inputs whole.
    pub(super) fn map_sequence(&mut self, site: &ControlNode<'_, 'm>, inputs: &[Value]) -> Result<Vec<Value>> {
        let sequences: Vec<_> = inputs.iter().map(|&input| self.emitter.sequence(input)).collect();
        let Some(Some(first)) = sequences.first() else { return Err(fault!("its first input must be a sequence")) };
        ensure!(sequences.iter().flatten().all(|own| own.len() == first.len()), "its sequences differ in length");
        let mut rows = Vec::new();
        for index in 0..first.len() {
            self.count_visit()?;
            let argument =
                |(&whole, elements): (&Value, &Option<Vec<Value>>)| elements.as_ref().map_or(whole, |all| all[index]);
            let results = self.graph(site, "body", &inputs.iter().zip(&sequences).map(argument).collect::<Vec<_>>())?;
            rows.push(self.tensors_only(results)?);
        }
        Ok(columns(&rows).into_iter().map(|elements| self.emitter.new_sequence(elements)).collect())
    }
}

/// From the results of each turn to the turns of each result.
fn columns(rows: &[Vec<Value>]) -> Vec<Vec<Value>> {
    (0..rows.first().map_or(0, Vec::len)).map(|column| rows.iter().map(|row| row[column]).collect()).collect()
}
