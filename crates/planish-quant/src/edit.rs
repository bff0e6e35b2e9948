//! Changes a float graph between measuring and rounding it, and keeps what is known of it in step.

use planish_ir::{Graph, Node, Op, Rewriter, Value};

use crate::statistics::Facts;
use crate::{Decision, Result, Statistics};

pub struct MeasuredGraph {
    pub graph: Graph,
    /// For each node.
    pub decisions: Vec<Decision>,
    pub statistics: Statistics,
}

/// Dereferences to the [`Rewriter`], for constants and for the map of values. Nodes must be added here.
pub struct Editor<'g> {
    old: &'g MeasuredGraph,
    rewriter: Rewriter<'g>,
    decisions: Vec<Decision>,
    /// By the values of the new graph.
    facts: Vec<Facts>,
}

impl<'g> Editor<'g> {
    pub fn new(old: &'g MeasuredGraph) -> Result<Self> {
        let mut editor = Self { old, rewriter: Rewriter::new(&old.graph)?, decisions: vec![], facts: vec![] };
        old.graph.inputs().iter().for_each(|port| editor.carry_over(port.value, &[]));
        Ok(editor)
    }

    fn note(&mut self, new: Value, facts: Facts) {
        self.facts.resize_with(self.rewriter.value_count(), Facts::default);
        self.facts[new.index()] = facts;
    }

    fn carry_over(&mut self, old: Value, factors: &[f32]) {
        let new = self.rewriter.get(old);
        self.note(new, self.old.statistics.facts(old).clone().scaled(factors));
    }

    pub fn copy(&mut self, node: &Node, decision: Decision) -> Result<()> {
        self.copy_scaled(node, decision, &[])
    }

    /// Copies a node whose result's channels now come out multiplied by `factors`.
    pub fn copy_scaled(&mut self, node: &Node, decision: Decision, factors: &[f32]) -> Result<()> {
        self.rewriter.copy(node)?;
        self.decisions.push(decision);
        node.results.iter().for_each(|&result| self.carry_over(result, factors));
        Ok(())
    }

    pub fn add(&mut self, op: Op, inputs: &[Value], decision: Decision, facts: Facts) -> Result<Value> {
        let result = self.rewriter.push(op, inputs)?;
        self.decisions.push(decision);
        self.note(result, facts);
        Ok(result)
    }

    pub fn finish(mut self) -> Result<MeasuredGraph> {
        let graph = self.rewriter.finish()?;
        self.facts.resize_with(graph.value_count(), Facts::default);
        Ok(MeasuredGraph { graph, decisions: self.decisions, statistics: self.old.statistics.with_facts(self.facts) })
    }
}

impl<'g> std::ops::Deref for Editor<'g> {
    type Target = Rewriter<'g>;

    fn deref(&self) -> &Self::Target {
        &self.rewriter
    }
}

impl std::ops::DerefMut for Editor<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.rewriter
    }
}
