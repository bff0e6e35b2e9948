//! Cuts a SavedModel at nodes inside its functions.
//!
//! Those nodes get their names only as the walk inlines each call, so it is the walk that looks out for them. It notes
//! what a watched node gives, and puts an input in the place of what a fed one gives.

use std::collections::HashMap;

use planish_import::{Result, ensure, fault};

use crate::item::Item;
use crate::proto::NodeDef;

/// A node's full name, and which of its results is meant.
fn parse(name: &str) -> (&str, usize) {
    name.rsplit_once(':').and_then(|(node, index)| Some((node, index.parse().ok()?))).unwrap_or((name, 0))
}

/// The name of a result, as `--feed` and `--fetch` take it.
pub(crate) fn result_name(node: &str, index: usize) -> String {
    if index == 0 { node.to_owned() } else { format!("{node}:{index}") }
}

/// A node and its results.
type Sighting<'m> = (&'m NodeDef, Result<Vec<Item>>);

#[derive(Default)]
pub(crate) struct Cuts<'m> {
    /// By the name of each watched node: every node that has had that name.
    seen: HashMap<&'m str, Vec<Sighting<'m>>>,
    fed: HashMap<&'m str, Vec<(usize, Item)>>,
}

impl<'m> Cuts<'m> {
    pub(crate) fn watch(&mut self, name: &'m str) {
        self.seen.entry(parse(name).0).or_default();
    }

    pub(crate) fn feed(&mut self, name: &'m str, input: Item) {
        let (node, index) = parse(name);
        self.fed.entry(node).or_default().push((index, input));
    }

    /// What the nodes after this one get in the place of its results.
    pub(crate) fn pass(&mut self, name: &str, def: &'m NodeDef, mut results: Result<Vec<Item>>) -> Result<Vec<Item>> {
        /// No op has more.
        const MAX_RESULTS: usize = 1 << 16;
        for (index, input) in self.fed.get(name).into_iter().flatten() {
            ensure!(*index < MAX_RESULTS, "it has no result {index}");
            let (mut items, missing) = match results {
                Ok(items) => (items, fault!("it has fewer results")),
                Err(error) => (Vec::new(), error),
            };
            items.resize(items.len().max(index + 1), Item::Failed(missing));
            items[*index] = input.clone();
            results = Ok(items);
        }
        if let Some(sightings) = self.seen.get_mut(name) {
            sightings.push((def, results.clone()));
        }
        results
    }

    /// The watched node, which of its results is meant, and that result.
    pub(crate) fn found(&self, name: &str) -> Result<(&'m NodeDef, usize, Item)> {
        let (node, index) = parse(name);
        let (def, results) = match self.seen.get(node).map_or(&[][..], Vec::as_slice) {
            [only] => only,
            [] => {
                return Err(fault!(
                    "there is no node {node:?} outside loops and branches; `inspect --dot` shows names"
                ));
            }
            _ => return Err(fault!("several nodes are named {node:?}; cut at one beside it")),
        };
        let result =
            results.clone().and_then(|all| all.get(index).cloned().ok_or_else(|| fault!("it has no result {index}")));
        Ok((def, index, result.unwrap_or_else(Item::Failed)))
    }
}
