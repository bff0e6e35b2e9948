//! Builds the body of a loop or a branch, which sees nothing of the graph around it but its inputs.

use std::collections::BTreeSet;
use std::rc::Rc;

use planish_import::Result;
use planish_ir::{Graph, Value};

use crate::item::Item;
use crate::walk::GraphScope;

/// A part of an item: its slot, and its position in [`Item::parts`].
pub(crate) type ItemPart = (usize, usize);

/// The items that pass through a body: its arguments or results, then what its variables hold.
#[derive(Clone)]
pub(crate) struct Slots {
    pub(crate) items: Vec<Item>,
    keys: Vec<Rc<str>>,
}

impl Slots {
    pub(crate) fn new(scope: &GraphScope, items: &[Item], keys: Vec<Rc<str>>) -> Self {
        let items = items.iter().cloned().chain(keys.iter().map(|key| scope.variable(key))).collect();
        Self { items, keys }
    }

    /// Gives the variables their contents, and returns the other items.
    pub(crate) fn store(mut self, scope: &GraphScope) -> Vec<Item> {
        let contents = self.items.split_off(self.items.len() - self.keys.len());
        scope.variables.borrow_mut().extend(self.keys.into_iter().zip(contents));
        self.items
    }

    pub(crate) fn parts(&self) -> Vec<(ItemPart, Value)> {
        let of_slot = |(slot, item): (usize, &Item)| {
            item.parts().into_iter().enumerate().map(move |(position, value)| ((slot, position), value))
        };
        self.items.iter().enumerate().flat_map(of_slot).collect()
    }

    pub(crate) fn part(&mut self, (slot, position): ItemPart) -> &mut Value {
        self.items[slot].parts_mut().swap_remove(position)
    }
}

pub(crate) struct Trace<'m> {
    pub(crate) scope: GraphScope<'m>,
    /// The parts that became inputs, with their values outside.
    pub(crate) inputs: Vec<(ItemPart, Value)>,
    /// The slots inside the body, before and after it runs.
    pub(crate) before: Slots,
    pub(crate) after: Slots,
}

impl<'m> Trace<'m> {
    /// Constants and sizes move into the body, unless they are among the parts that `change`.
    pub(crate) fn new(
        outer: &GraphScope<'m>,
        name: &str,
        slots: &Slots,
        change: &BTreeSet<ItemPart>,
        run: impl FnOnce(&GraphScope<'m>, &[Item]) -> Result<Vec<Item>>,
    ) -> Result<Self> {
        let scope = GraphScope::new(outer.library, name);
        scope.enter_body(None);
        let mut before = slots.clone();
        let mut inputs = Vec::new();
        for (part, value) in slots.parts() {
            let copy = if change.contains(&part) { None } else { scope.copy_known(outer, value)? };
            *before.part(part) = match copy {
                Some(copy) => copy,
                None => {
                    inputs.push((part, value));
                    scope.input(&format!("in{}", inputs.len() - 1), outer.ty(value))?
                }
            };
        }
        let arguments = before.clone().store(&scope);
        let after = Slots::new(&scope, &run(&scope, &arguments)?, slots.keys.clone());
        Ok(Self { scope, inputs, before, after })
    }

    /// The graph that gives these parts of the slots.
    pub(crate) fn finish(mut self, outputs: &[ItemPart]) -> Result<Graph> {
        for (index, &part) in outputs.iter().enumerate() {
            self.scope.output(&format!("out{index}"), *self.after.part(part));
        }
        self.scope.emitter.finish()
    }
}
