//! Reads a part of a model: from the tensors that are fed to those that are fetched.
//!
//! The part is made as a model of its own before anything is translated, so the rest may have any op.

use std::collections::HashSet;
use std::path::PathBuf;

use planish_ir::Graph;

use super::{ReadOptions, walk, wiring};
use crate::error::{Result, damaged, fault};
use crate::proto::{GraphProto, ModelProto, TensorType, TypeProto, ValueInfo, code};

pub(super) fn import(model: &ModelProto, options: &ReadOptions) -> Result<(Graph, Vec<PathBuf>)> {
    let graph = model.graph.as_ref().ok_or_else(|| damaged("it has no graph"))?;
    let tensors = |names: &[String]| names.iter().map(|name| tensor(graph, name)).collect::<Result<Vec<_>>>();
    let (fed, fetched) = (tensors(options.feeds)?, tensors(options.fetches)?);
    let cut = Cut { model, graph, options, fed: &fed };
    let feeds = fed.iter().map(|name| cut.feed(name)).collect();
    let port = |name: &&str| declared(&graph.output, name).unwrap_or_else(|| untyped(name));
    cut.import(feeds, if fetched.is_empty() { graph.output.clone() } else { fetched.iter().map(port).collect() })
}

/// The tensor of this name, or else the first result of the node.
fn tensor<'m>(graph: &'m GraphProto, name: &str) -> Result<&'m str> {
    let results = graph.node.iter().flat_map(|node| &node.output);
    let given = graph.input.iter().map(|port| &port.name).chain(graph.initializer.iter().map(|tensor| &tensor.name));
    let of_node = || graph.node.iter().find(|node| node.name == name)?.output.first();
    let found = results.chain(given).find(|own| *own == name).or_else(of_node).filter(|_| !name.is_empty());
    found.map(String::as_str).ok_or_else(|| fault!("there is no tensor or node {name:?} to cut at"))
}

fn declared(ports: &[ValueInfo], name: &str) -> Option<ValueInfo> {
    ports.iter().find(|port| port.name == name).cloned()
}

fn untyped(name: &str) -> ValueInfo {
    ValueInfo { name: name.to_owned(), ..ValueInfo::default() }
}

struct Cut<'a> {
    model: &'a ModelProto,
    graph: &'a GraphProto,
    options: &'a ReadOptions<'a>,
    fed: &'a [&'a str],
}

impl Cut<'_> {
    /// An inner tensor as an input. Its type is what the nodes before it give; failing that, what the file states; and
    /// failing that, floats of the shape that the user gives.
    fn feed(&self, name: &str) -> ValueInfo {
        let inferred = || {
            let (front, _) = self.import(Vec::new(), vec![untyped(name)]).ok()?;
            let shape = &front.ty(front.outputs().first()?.value).shape;
            let mut port = ValueInfo::new(name, front.ty(front.outputs()[0].value));
            // A formula is of the sizes of inputs that the part may not have.
            let dimensions = port.dimensions_mut().iter_mut().zip(shape.iter());
            dimensions.filter(|(_, dim)| dim.as_symbol().is_none()).for_each(|(dimension, _)| dimension.param.clear());
            Some(port)
        };
        let stated = || declared(&self.graph.value_info, name).or_else(|| declared(&self.graph.output, name));
        let floats = || {
            let tensor = Some(TensorType { elem_type: code::of(planish_ir::DType::F32), shape: None });
            ValueInfo { ty: Some(TypeProto { tensor, ..TypeProto::default() }), ..untyped(name) }
        };
        declared(&self.graph.input, name).or_else(inferred).or_else(stated).unwrap_or_else(floats)
    }

    /// The part's inputs are `feeds`, and then those of the model that it still needs.
    fn import(&self, feeds: Vec<ValueInfo>, outputs: Vec<ValueInfo>) -> Result<(Graph, Vec<PathBuf>)> {
        let (graph, wiring) = (self.graph, wiring::of(&self.graph.node));
        let (fed, fetched) = (wiring::names(&feeds), wiring::names(&outputs));
        let roots = fetched.iter().filter(|name| !fed.contains(name)).filter_map(|name| wiring.writer(name));
        let mut kept = wiring.order(roots, &fed);
        kept.sort_unstable();
        let mut needed: HashSet<&str> = kept.iter().flat_map(|&at| wiring::reads(&graph.node[at])).collect();
        needed.extend(&fetched);
        needed.retain(|name| !fed.contains(name));

        let mut node: Vec<_> = kept.iter().map(|&at| graph.node[at].clone()).collect();
        // A node that is kept for another of its results must not define a fed one again.
        node.iter_mut()
            .flat_map(|node| &mut node.output)
            .filter(|name| fed.contains(&name.as_str()))
            .for_each(String::clear);
        let still_needed = graph.input.iter().filter(|port| needed.contains(port.name.as_str()));
        let part = GraphProto {
            node,
            initializer: graph.initializer.iter().filter(|own| needed.contains(own.name.as_str())).cloned().collect(),
            input: feeds.iter().chain(still_needed).cloned().collect(),
            output: outputs.clone(),
            quantization_annotation: graph.quantization_annotation.clone(),
            ..GraphProto::default()
        };

        // What is said of an input that is cut off only serves to type the feeds.
        let is_cut_off = |name: &String| {
            let is_known = self.fed.contains(&name.as_str()) || graph.input.iter().any(|port| port.name == *name);
            is_known && part.input.iter().all(|port| port.name != *name)
        };
        let shapes: Vec<_> = self.options.shapes.iter().filter(|(name, _)| !is_cut_off(name)).cloned().collect();
        let constants: Vec<_> = self.options.constants.iter().filter(|(name, _)| !is_cut_off(name)).cloned().collect();
        let (opset_import, functions) = (self.model.opset_import.clone(), self.model.functions.clone());
        let model = ModelProto { graph: Some(part), opset_import, functions, ..ModelProto::default() };
        walk::import(&model, &ReadOptions { shapes: &shapes, constants: &constants, ..*self.options })
    }
}
