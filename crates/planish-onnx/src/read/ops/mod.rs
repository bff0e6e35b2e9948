//! The translators, in one table for each family of ops.

mod attention;
mod blocks;
mod conv;
mod deformable;
mod dynamic;
mod elementwise;
mod embedding;
mod group_query;
mod heads;
mod indexing;
mod integer;
mod linear;
mod linear_attention;
mod loss;
mod machine_learning;
mod movement;
mod multi_head;
mod norm;
mod pool;
mod random;
mod recurrent;
mod reduce;
mod resize;
mod rotary;
mod sampling;
mod selection;
mod sequences;
mod shapes;
mod signal;
mod window;

use planish_ir::Value;

use super::node::Node;
use crate::error::Result;

const FAMILIES: &[&[OpRow]] = &[
    attention::OPS,
    conv::OPS,
    deformable::OPS,
    dynamic::OPS,
    elementwise::OPS,
    embedding::OPS,
    group_query::OPS,
    indexing::OPS,
    integer::OPS,
    linear::OPS,
    linear_attention::OPS,
    loss::OPS,
    machine_learning::OPS,
    movement::OPS,
    multi_head::OPS,
    norm::OPS,
    pool::OPS,
    random::OPS,
    recurrent::OPS,
    reduce::OPS,
    resize::OPS,
    rotary::OPS,
    sampling::OPS,
    selection::OPS,
    sequences::OPS,
    shapes::OPS,
    signal::OPS,
];

/// Ops that hold graphs, which the walk itself handles.
pub(super) const STRUCTURAL: &[&str] = &["If", "Loop", "Scan", "SequenceMap"];

/// An op's name, after its domain unless that is the standard one, and its translator.
type OpRow = (&'static str, Translator);

#[derive(Clone, Copy)]
pub(super) enum Translator {
    One(fn(&Node) -> Result<Value>),
    Many(fn(&Node) -> Result<Vec<Value>>),
}

impl Translator {
    pub(super) fn apply(self, node: &Node) -> Result<Vec<Value>> {
        match self {
            Self::One(translate) => Ok(vec![translate(node)?]),
            Self::Many(translate) => translate(node),
        }
    }
}

fn rows() -> impl Iterator<Item = &'static OpRow> {
    FAMILIES.iter().copied().flatten()
}

pub(super) fn find(op: &str) -> Option<Translator> {
    rows().find(|(name, _)| *name == op).map(|&(_, translator)| translator)
}

/// The ONNX ops that import, sorted.
pub fn imported_ops() -> Vec<&'static str> {
    let mut names: Vec<_> = rows().map(|&(name, _)| name).chain(STRUCTURAL.iter().copied()).collect();
    names.sort_unstable();
    names
}
