//! The translators, in one table for each family of ops.

mod detection;
mod elementwise;
mod gradients;
mod indexing;
mod layers;
mod lists;
mod movement;
mod quantization;
mod random;
mod selection;
mod shapes;
pub(crate) mod signal;
mod slices;
mod structure;
mod variables;

use std::collections::HashMap;
use std::sync::LazyLock;

use planish_import::Result;
use planish_ir::Value;

use crate::item::Item;
use crate::node::Node;

const FAMILIES: &[&[OpRow]] = &[
    detection::OPS,
    elementwise::OPS,
    gradients::OPS,
    indexing::OPS,
    layers::OPS,
    lists::OPS,
    movement::OPS,
    quantization::OPS,
    random::OPS,
    selection::OPS,
    shapes::OPS,
    signal::OPS,
    slices::OPS,
    structure::OPS,
    variables::OPS,
];

/// Ops that the walk itself handles.
const STRUCTURAL: &[&str] = &["Exit", "Merge", "Switch"];

/// The names of ops that mean the same, between spaces, and their translator.
type OpRow = (&'static str, Translator);

#[derive(Clone, Copy)]
pub(crate) enum Translator {
    One(fn(&Node) -> Result<Value>),
    Many(fn(&Node) -> Result<Vec<Value>>),
    Items(fn(&Node) -> Result<Vec<Item>>),
}

impl Translator {
    pub(crate) fn apply(self, node: &Node) -> Result<Vec<Item>> {
        match self {
            Self::One(translate) => Ok(vec![Item::Tensor(translate(node)?)]),
            Self::Many(translate) => Ok(translate(node)?.into_iter().map(Item::Tensor).collect()),
            Self::Items(translate) => translate(node),
        }
    }
}

fn rows() -> impl Iterator<Item = (&'static str, Translator)> {
    FAMILIES
        .iter()
        .copied()
        .flatten()
        .flat_map(|&(names, translator)| names.split(' ').map(move |name| (name, translator)))
}

pub(crate) fn find(op: &str) -> Option<Translator> {
    static BY_NAME: LazyLock<HashMap<&str, Translator>> = LazyLock::new(|| rows().collect());
    BY_NAME.get(op).copied()
}

/// The TensorFlow ops that import, sorted.
pub fn imported_ops() -> Vec<&'static str> {
    let mut names: Vec<_> = rows().map(|(name, _)| name).chain(STRUCTURAL.iter().copied()).collect();
    names.sort_unstable();
    names
}
