//! What each node reads and writes.

use std::collections::HashSet;

use planish_import::{Step, Wiring};

use crate::proto::{GraphProto, NodeProto, ValueInfo};

pub(super) fn of(nodes: &[NodeProto]) -> Wiring<&str> {
    Wiring::new(nodes.iter().map(|node| Step { reads: reads(node), writes: given(&node.output) }).collect())
}

pub(super) fn names(ports: &[ValueInfo]) -> Vec<&str> {
    ports.iter().map(|port| port.name.as_str()).collect()
}

pub(super) fn bodies(node: &NodeProto) -> impl Iterator<Item = &GraphProto> {
    node.attribute.iter().filter_map(|attribute| attribute.g.as_deref())
}

fn given(names: &[String]) -> Vec<&str> {
    names.iter().map(String::as_str).filter(|name| !name.is_empty()).collect()
}

/// A node's inputs, and what its bodies read of the graph around them.
pub(super) fn reads(node: &NodeProto) -> Vec<&str> {
    let mut all = given(&node.input);
    for body in bodies(node) {
        let mut own: HashSet<&str> = names(&body.input).into_iter().collect();
        own.extend(body.initializer.iter().map(|tensor| tensor.name.as_str()));
        own.extend(body.node.iter().flat_map(|inner| given(&inner.output)));
        all.extend(body.node.iter().flat_map(reads).chain(names(&body.output)).filter(|name| !own.contains(name)));
    }
    all
}
