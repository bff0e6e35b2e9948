//! `If`, `Loop` and `Scan`.

use planish_import::integers;
use planish_ir::{BinaryOp, DType, Dim, Op, Scan, Shape, Span, Tensor, Type, Value};

use super::{Scope, Walker};
use crate::error::{Result, ensure, fault};
use crate::read::node::{Attributes, axis};

impl<'m> Walker<'m> {
    pub(super) fn structural(
        &mut self,
        op: &str,
        name: &str,
        inputs: &[Option<Value>],
        attributes: &Attributes<'m>,
        scope: &Scope<'m>,
    ) -> Result<Vec<Value>> {
        let mut inputs = inputs.to_vec();
        for input in inputs.iter_mut().flatten() {
            *input = self.emitter.plain(*input)?;
        }
        let site = ControlNode { name, attributes, scope };
        let controls = inputs.iter().take(if op == "Loop" { 2 } else { usize::from(op == "If") });
        ensure!(!self.has_sequence(controls.flatten()), "its condition or its count is a sequence");
        let required = |from: usize| {
            let values: Option<Vec<_>> = inputs.iter().skip(from).copied().collect();
            values.ok_or_else(|| fault!("an input is missing"))
        };
        match (op, &inputs[..]) {
            ("If", &[Some(condition)]) => self.branch(&site, condition),
            ("Loop", &[limit, goes_on, ref carried @ ..]) if self.has_sequence(carried.iter().flatten()) => {
                self.unroll(&site, limit, goes_on, required(2)?)
            }
            ("Loop", &[limit, goes_on, ..]) => self.repeat(&site, limit, goes_on, &required(2)?),
            ("SequenceMap", _) => self.map_sequence(&site, &required(0)?),
            _ if self.has_sequence(inputs.iter().flatten()) => Err(fault!("it cannot take a sequence")),
            ("Scan", _) => self.scan(&site, &required(0)?),
            _ => Err(fault!("it cannot take these {} inputs", inputs.len())),
        }
    }

    /// Emits the graph of an attribute in line.
    pub(super) fn graph(
        &mut self,
        site: &ControlNode<'_, 'm>,
        attribute: &str,
        arguments: &[Value],
    ) -> Result<Vec<Value>> {
        let graph = site.attributes.get(attribute).and_then(|attribute| attribute.g.as_deref());
        let graph = graph.ok_or_else(|| fault!("it has no {attribute}"))?;
        ensure!(graph.input.len() == arguments.len(), "its {attribute} must take {} inputs", arguments.len());
        self.check_supported(&graph.node)?;
        let mut scope = Scope { depth: site.scope.depth + 1, ..site.scope.clone() };
        self.initializers(graph, &mut scope)?;
        scope.values.extend(graph.input.iter().map(|input| &*input.name).zip(arguments.iter().copied()));
        self.nodes(&graph.node, &mut scope)?;
        self.emitter.set_source(site.name);
        graph.output.iter().map(|output| self.emitter.plain(scope.value(&output.name)?)).collect()
    }

    /// As [`Walker::graph`], for the body of a loop, which will be copied out. `turn` counts its turns.
    fn body(&mut self, site: &ControlNode<'_, 'm>, arguments: &[Value], turn: Option<Value>) -> Result<Vec<Value>> {
        self.emitter.enter_body(turn);
        let results = self.graph(site, "body", arguments);
        self.emitter.leave_body();
        self.tensors_only(results?)
    }

    fn has_sequence<'a>(&self, values: impl IntoIterator<Item = &'a Value>) -> bool {
        values.into_iter().any(|&value| self.emitter.is_sequence(value))
    }

    pub(super) fn tensors_only(&self, results: Vec<Value>) -> Result<Vec<Value>> {
        ensure!(
            !self.has_sequence(&results),
            "it gives a sequence that is known only at run time; export with tensors"
        );
        Ok(results)
    }

    fn types(&self, values: &[Value]) -> Vec<Type> {
        self.emitter.builder.borrow().types(values)
    }

    /// A branch that is sure to be taken is inlined, and the other is not even read.
    fn branch(&mut self, site: &ControlNode<'_, 'm>, condition: Value) -> Result<Vec<Value>> {
        if let Some(known) = self.emitter.known(condition) {
            let [known] = integers(&known)?[..] else { return Err(fault!("the condition must be one element")) };
            return self.graph(site, if known == 0 { "else_branch" } else { "then_branch" }, &[]);
        }
        let (start, _) = self.emitter.begin_body(Vec::new())?;
        let known_sizes = self.emitter.data_size_count();
        let (then, otherwise) = (self.graph(site, "then_branch", &[])?, self.graph(site, "else_branch", &[])?);
        let (then, otherwise) = (self.tensors_only(then)?, self.tensors_only(otherwise)?);
        let (types, other_types) = (self.types(&then), self.types(&otherwise));
        let differs_by_data =
            |(a, b): (&Dim, &Dim)| a == b || [a, b].iter().any(|dim| self.emitter.depends_on_data(dim));
        let is_alike = |(a, b): (&Type, &Type)| {
            a.dtype == b.dtype && a.rank() == b.rank() && a.shape.iter().zip(b.shape.iter()).all(differs_by_data)
        };
        ensure!(
            types.len() == other_types.len() && types.iter().zip(&other_types).all(is_alike),
            "its branches give different shapes or types; fix the input that it tests, as in --constant NAME=1"
        );
        // A body has no sizes of its own. So both sides stay in line, as a detector's do around its suppression.
        if types != other_types || self.emitter.data_size_count() > known_sizes {
            return then.into_iter().zip(otherwise).map(|(a, b)| self.emitter.either(condition, [a, b])).collect();
        }
        let captured = self.emitter.captured(start, &[], &[&then[..], &otherwise].concat());
        let op = Op::If {
            then: self.emitter.end_body("then", start, &captured, &then)?,
            otherwise: self.emitter.end_body("else", start, &captured, &otherwise)?,
        };
        self.emitter.push_many(op, &[vec![condition], captured].concat())
    }

    fn repeat(
        &mut self,
        site: &ControlNode<'_, 'm>,
        limit: Option<Value>,
        goes_on: Option<Value>,
        carried: &[Value],
    ) -> Result<Vec<Value>> {
        let scalar = |x| self.emitter.reshape(x, Shape::default());
        let limit = limit.map(scalar).transpose()?;
        let goes_on = goes_on.map_or_else(|| self.emitter.scalar(1.0, DType::Bool), scalar)?;
        let first = [&[self.emitter.constant(Tensor::scalar(0i64)), goes_on], carried].concat();
        let (start, old) = self.emitter.begin_body(self.types(&first))?;
        // A body runs only while the condition holds.
        let always = self.emitter.scalar(1.0, DType::Bool)?;
        let mut new = self.body(site, &[&[old[0], always], &old[2..]].concat(), Some(old[0]))?;
        ensure!(new.len() > carried.len(), "its body gives too few results");
        new[0] = self.emitter.reshape(new[0], Shape::default())?;
        let (emitter, rows) = (&self.emitter, new.split_off(1 + carried.len()));
        let is_counted = [goes_on, new[0]].iter().all(|&condition| emitter.uniform(condition) == Some(1.0));
        ensure!(limit.is_some() || !is_counted, "the loop never ends");
        if !rows.is_empty() {
            let steps = limit.and_then(|limit| emitter.known_size(limit)).filter(|_| is_counted).ok_or_else(|| {
                fault!("the length of its stacked outputs is known only at run time; fix the inputs that end the loop, as in --constant NAME=10")
            })?;
            let (counts, inputs) =
                (emitter.iota(emitter.positive_part(&steps), DType::I64)?, [&old[2..], &old[..1]].concat());
            return self.stack(start, carried, &[counts], &inputs, &[&new[1..], &rows].concat());
        }
        new.insert(0, emitter.add(old[0], 1.0)?);
        let within = |limit| emitter.binary(BinaryOp::And, old[1], emitter.less(old[0], limit)?);
        let test = limit.map_or(Ok(old[1]), within)?;
        Ok(emitter.end_loop(start, &first, &old, &new, test)?[2..][..carried.len()].to_vec())
    }

    fn scan(&mut self, site: &ControlNode<'_, 'm>, inputs: &[Value]) -> Result<Vec<Value>> {
        ensure!(site.scope.opset >= 9, "the op is supported from opset 9 on; export with a later opset");
        let count = site.attributes.get("num_scan_inputs").and_then(|count| usize::try_from(count.i?).ok());
        let count = count.filter(|count| (1..=inputs.len()).contains(count));
        let (carried, sequences) =
            inputs.split_at(inputs.len() - count.ok_or_else(|| fault!("`num_scan_inputs` is out of range"))?);
        let (mut types, mut sequences) = (self.types(carried), sequences.to_vec());
        for (index, sequence) in sequences.iter_mut().enumerate() {
            let along = axis(site.listed("scan_input_axes", index), self.emitter.rank(*sequence))?;
            *sequence = self
                .directed(self.emitter.move_axis(*sequence, along, 0)?, site.listed("scan_input_directions", index))?;
            types.push(Type::new(self.emitter.dtype(*sequence), self.emitter.shape(*sequence)[1..].to_vec()));
        }
        let (start, old) = self.emitter.begin_body(types)?;
        let new = self.body(site, &old, None)?;
        let mut results = self.stack(start, carried, &sequences, &old, &new)?;
        for (index, stack) in results[carried.len()..].iter_mut().enumerate() {
            let along = axis(site.listed("scan_output_axes", index), self.emitter.rank(*stack))?;
            *stack = self.emitter.move_axis(
                self.directed(*stack, site.listed("scan_output_directions", index))?,
                0,
                along,
            )?;
        }
        Ok(results)
    }

    fn directed(&self, x: Value, direction: i64) -> Result<Value> {
        let mut spans = vec![Span::ALL; self.emitter.rank(x)];
        spans[0] = if direction == 0 { Span::ALL } else { Span::REVERSED };
        self.emitter.slice_spans(x, spans)
    }

    /// Runs the body from `old` to `new` over the rows of the sequences.
    fn stack(
        &self,
        start: planish_import::Start,
        carried: &[Value],
        sequences: &[Value],
        old: &[Value],
        new: &[Value],
    ) -> Result<Vec<Value>> {
        let steps = self.emitter.shape(sequences[0])[0].clone();
        self.emitter.end_scan(start, Scan { steps, reverse: false, carried, sequences, shared: &[] }, old, new)
    }
}

/// A node that holds graphs, and what they see.
pub(super) struct ControlNode<'a, 'm> {
    name: &'a str,
    attributes: &'a Attributes<'m>,
    scope: &'a Scope<'m>,
}

impl ControlNode<'_, '_> {
    /// An entry of a list whose default is all zeros.
    fn listed(&self, attribute: &str, index: usize) -> i64 {
        self.attributes.get(attribute).and_then(|list| list.ints.get(index)).copied().unwrap_or(0)
    }
}
