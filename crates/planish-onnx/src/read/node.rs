//! One node, as its translator sees it.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};

use planish_import::integers;
pub(super) use planish_import::{axes, axis, counts, dim};
use planish_ir::{Tensor, Value};

use super::emit::OnnxEmitter;
use super::ports::DeclaredShapes;
use crate::error::{Result, ensure, fault};
use crate::proto::{Attribute, NodeProto};

pub(super) type Attributes<'m> = BTreeMap<&'m str, &'m Attribute>;

/// Dereferences to the [`OnnxEmitter`].
pub(super) struct Node<'a> {
    emitter: &'a OnnxEmitter,
    pub(super) opset: i64,
    inputs: Vec<Option<Value>>,
    proto: &'a NodeProto,
    declared: &'a DeclaredShapes<'a>,
    attributes: Attributes<'a>,
    /// The attribute `value`, if it is a tensor.
    tensor: Option<Value>,
    read: RefCell<HashSet<&'static str>>,
}

impl<'a> Node<'a> {
    pub(super) fn new(
        emitter: &'a OnnxEmitter,
        opset: i64,
        inputs: Vec<Option<Value>>,
        proto: &'a NodeProto,
        declared: &'a DeclaredShapes<'a>,
        attributes: Attributes<'a>,
        tensor: Option<Value>,
    ) -> Self {
        Self { emitter, opset, inputs, proto, declared, attributes, tensor, read: RefCell::default() }
    }

    /// An attribute that the translator did not look at might change the result.
    pub(super) fn check_all_read(&self) -> Result<()> {
        match self.attributes.keys().find(|name| !self.read.borrow().contains(*name)) {
            Some(name) => Err(fault!("the attribute `{name}` is not supported")),
            None => Ok(()),
        }
    }

    /// Declares that attributes make no difference.
    pub(super) fn ignore(&self, names: &[&'static str]) {
        self.read.borrow_mut().extend(names);
    }

    fn attribute(&self, name: &'static str) -> Option<&'a Attribute> {
        self.ignore(&[name]);
        self.attributes.get(name).copied()
    }

    pub(super) fn int(&self, name: &'static str) -> Option<i64> {
        self.attribute(name).map(|attribute| attribute.i.unwrap_or(0))
    }

    pub(super) fn flag(&self, name: &'static str, default: bool) -> bool {
        self.int(name).map_or(default, |value| value != 0)
    }

    /// An attribute that counts something: at least 1, and small enough to multiply.
    pub(super) fn count(&self, name: &'static str, default: Option<usize>) -> Result<usize> {
        let count = self.int(name).or(default.map(|count| count as i64));
        let count = count.ok_or_else(|| fault!("the attribute `{name}` is missing"))?;
        ensure!((1..=1 << 20).contains(&count), "`{name}` is out of range at {count}");
        Ok(count as usize)
    }

    pub(super) fn maybe_float(&self, name: &'static str) -> Option<f32> {
        self.attribute(name).map(|attribute| attribute.f.unwrap_or(0.0))
    }

    pub(super) fn float(&self, name: &'static str, default: f32) -> f32 {
        self.maybe_float(name).unwrap_or(default)
    }

    pub(super) fn ints(&self, name: &'static str) -> Option<Vec<i64>> {
        self.attribute(name).map(|attribute| attribute.ints.clone())
    }

    pub(super) fn floats(&self, name: &'static str) -> Option<Vec<f32>> {
        self.attribute(name).map(|attribute| attribute.floats.clone())
    }

    pub(super) fn string(&self, name: &'static str, default: &'a str) -> &'a str {
        self.attribute(name).map_or(default, |attribute| str::from_utf8(&attribute.s).unwrap_or("(not text)"))
    }

    pub(super) fn strings(&self, name: &'static str) -> Vec<std::borrow::Cow<'a, str>> {
        self.attribute(name).iter().flat_map(|list| &list.strings).map(|text| String::from_utf8_lossy(text)).collect()
    }

    pub(super) fn tensor_attribute(&self) -> Option<Value> {
        self.tensor.inspect(|_| self.ignore(&["value"]))
    }

    /// The attribute `axis`, as an axis of `x`.
    pub(super) fn axis_of(&self, x: Value, default: i64) -> Result<usize> {
        axis(self.int("axis").unwrap_or(default), self.rank(x))
    }

    pub(super) fn input_count(&self) -> usize {
        self.inputs.len()
    }

    pub(super) fn output_count(&self) -> usize {
        self.proto.output.len()
    }

    pub(super) fn wants(&self, output: usize) -> bool {
        self.proto.output.get(output).is_some_and(|name| !name.is_empty())
    }

    pub(super) fn has(&self, index: usize) -> bool {
        self.inputs.get(index).is_some_and(Option::is_some)
    }

    /// Refuses a node that has one of these optional inputs, each given with its name.
    pub(super) fn refuse_inputs(&self, inputs: &[(usize, &str)]) -> Result<()> {
        match inputs.iter().find(|&&(index, _)| self.has(index)) {
            Some((_, name)) => Err(fault!("the input `{name}` is not supported")),
            None => Ok(()),
        }
    }

    /// Whether an input and an output are ports for which the file declares one size on this axis.
    pub(super) fn is_declared_alike(&self, input: usize, output: usize, axis: usize) -> bool {
        let size = |name: Option<&String>| self.declared.size(name?, axis);
        size(self.proto.input.get(input)).is_some_and(|own| size(self.proto.output.get(output)) == Some(own))
    }

    /// An input that keeps its scale if it has one: for ops that move or dequantize elements.
    pub(super) fn stored(&self, index: usize) -> Result<Value> {
        let input = self.tensor_or_sequence(index)?;
        ensure!(!self.is_sequence(input), "input {index} is a sequence, and must be a tensor");
        Ok(input)
    }

    pub(super) fn tensor_or_sequence(&self, index: usize) -> Result<Value> {
        self.inputs.get(index).copied().flatten().ok_or_else(|| fault!("input {index} is missing"))
    }

    pub(super) fn input(&self, index: usize) -> Result<Value> {
        self.plain(self.stored(index)?)
    }

    pub(super) fn optional(&self, index: usize) -> Result<Option<Value>> {
        self.has(index).then(|| self.input(index)).transpose()
    }

    /// Every input, and at least one.
    pub(super) fn inputs(&self) -> Result<Vec<Value>> {
        (0..self.input_count().max(1)).map(|index| self.input(index)).collect()
    }

    pub(super) fn constant_input(&self, index: usize, what: &str) -> Result<Tensor> {
        self.known(self.input(index)?).ok_or_else(|| fault!("the {what} must be constant, not computed at run time"))
    }

    pub(super) fn int_input(&self, index: usize, what: &str) -> Result<Vec<i64>> {
        integers(&self.constant_input(index, what)?)
    }

    pub(super) fn number_input(&self, index: usize, what: &str) -> Result<f64> {
        match self.constant_input(index, what)?.to_f64()[..] {
            [number] => Ok(number),
            _ => Err(fault!("the {what} must be one number")),
        }
    }

    /// A list that early opsets have as the attribute `name`, and later ones as an input.
    pub(super) fn ints_or_input(&self, name: &'static str, index: usize) -> Result<Option<Vec<i64>>> {
        if self.has(index) { self.int_input(index, name).map(Some) } else { Ok(self.ints(name)) }
    }

    /// As [`Node::ints_or_input`], for a list that need not be constant.
    pub(super) fn vector_or_input(&self, name: &'static str, index: usize) -> Result<Option<Value>> {
        Ok(self.optional(index)?.or_else(|| Some(self.constant(Tensor::vector(self.ints(name)?)))))
    }
}

impl std::ops::Deref for Node<'_> {
    type Target = OnnxEmitter;

    fn deref(&self) -> &OnnxEmitter {
        self.emitter
    }
}
