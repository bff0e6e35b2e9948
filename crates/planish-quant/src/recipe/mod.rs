//! What the user asks for: a precision for each node, and how much accuracy must be left.

mod file;

use glob::Pattern;
use planish_ir::{Graph, Node};
use serde::{Deserialize, Serialize};

pub use file::RecipeError;

use crate::Warning;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Precision {
    #[default]
    Int8,
    /// 16-bit activations and 8-bit weights.
    Int16x8,
    /// Float activations, which a layer rounds to 8 bits as it runs.
    Dynamic,
    WeightInt8,
    WeightInt4,
    Float16,
    Float,
}

impl Precision {
    /// Whether activations are stored as integers, whose scales come from samples.
    pub fn is_integer(self) -> bool {
        matches!(self, Self::Int8 | Self::Int16x8)
    }
}

/// Whether what is going to run the model can compute a float node in a precision.
pub type Destination<'a> = &'a dyn Fn(&Graph, &Node, Precision) -> bool;

/// What every output must keep of the float model's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Budget {
    /// In decibels.
    pub min_sqnr: Option<f64>,
    /// A share of rows, from 0 to 1.
    pub min_agreement: Option<f64>,
    /// In percentage points of accuracy.
    pub max_drop: Option<f64>,
}

impl Budget {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// What is wrong with a figure, if anything.
    pub fn flaw(&self) -> Option<&'static str> {
        let within = |figure: Option<f64>, most: f64| figure.is_none_or(|figure| (0.0..=most).contains(&figure));
        [
            (within(self.min_sqnr, 200.0), "the least SQNR must be from 0 to 200 decibels"),
            (within(self.min_agreement, 1.0), "the least agreement must be a share from 0 to 1, such as 0.99"),
            (within(self.max_drop, 100.0), "the greatest drop must be from 0 to 100 points"),
        ]
        .into_iter()
        .find_map(|(holds, flaw)| (!holds).then_some(flaw))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recipe {
    /// For the nodes that no rule matches.
    pub default: Precision,
    pub budget: Budget,
    /// The last that matches a node counts.
    rules: Vec<RecipeRule>,
}

/// It matches a node that has one of the names and one of the ops. An empty list asks for nothing.
#[derive(Clone, Debug, PartialEq)]
struct RecipeRule {
    nodes: Vec<Pattern>,
    ops: Vec<String>,
    precision: Precision,
    /// In the file that it came from, counted from 1.
    line: usize,
}

impl RecipeRule {
    fn matches(&self, node: &Node) -> bool {
        (self.ops.is_empty() || self.ops.iter().any(|op| op == node.op.name()))
            && (self.nodes.is_empty() || self.nodes.iter().any(|pattern| pattern.matches(&node.name)))
    }
}

impl Recipe {
    pub fn uniform(default: Precision) -> Self {
        Self { default, ..Self::default() }
    }

    pub(crate) fn with_default(&self, default: Precision) -> Self {
        Self { default, ..self.clone() }
    }

    pub fn precision(&self, node: &Node) -> Precision {
        self.rules.iter().rfind(|rule| rule.matches(node)).map_or(self.default, |rule| rule.precision)
    }

    /// Every precision that a node may get.
    pub fn precisions(&self) -> impl Iterator<Item = Precision> {
        self.rules.iter().map(|rule| rule.precision).chain([self.default])
    }

    /// Gives a precision to the nodes that have this very name, whatever the rules before say.
    pub fn set(&mut self, name: &str, precision: Precision) {
        let pattern = Pattern::new(&Pattern::escape(name)).expect("an escaped name is a pattern");
        match self.rules.last_mut().filter(|last| last.precision == precision && last.ops.is_empty()) {
            Some(last) => last.nodes.push(pattern),
            None => self.rules.push(RecipeRule { nodes: vec![pattern], ops: vec![], precision, line: 0 }),
        }
    }

    /// A warning for each pattern, op or whole rule that no node answers to.
    pub(crate) fn idle_rules(&self, graph: &Graph) -> Vec<Warning> {
        let (nodes, mut warnings) = (Vec::from_iter(graph.nested_nodes().map(|(_, node)| node)), vec![]);
        for rule in self.rules.iter().filter(|rule| rule.line > 0) {
            let patterns = rule.nodes.iter().filter(|pattern| !nodes.iter().any(|node| pattern.matches(&node.name)));
            let ops = rule.ops.iter().filter(|op| !nodes.iter().any(|node| node.op.name() == *op));
            let mut lacks: Vec<_> = patterns
                .map(|pattern| format!("a name like {:?}", pattern.as_str()))
                .chain(ops.map(|op| format!("the op {op:?}")))
                .collect();
            if lacks.is_empty() && !nodes.iter().any(|node| rule.matches(node)) {
                lacks.push("both such a name and such an op".to_owned());
            }
            warnings.extend(lacks.into_iter().map(|lack| Warning::IdleRule { line: rule.line, lack }));
        }
        warnings
    }
}
