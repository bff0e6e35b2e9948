//! Turns the elementwise nodes of a group into a [`Formula`].

use std::collections::HashMap;

use planish_ir::{DType, Node, Op, Rounding, Tensor, Value, pattern as m};

use super::{StepBuilder, StepWriter};
use crate::kernels::pack_table;
use crate::plan::fuse::FusedGroup;
use crate::plan::layout::LayoutConstraint;
use crate::plan::strided_view::StridedView;
use crate::{Formula, Multiplier, Term};

/// A constant of any dtype. One beyond an integer type's range saturates.
pub(super) fn number(value: f64, dtype: DType) -> Term {
    match dtype.range() {
        Some((least, most)) => Term::Integer((value as i64).clamp(least, most)),
        None if dtype == DType::Bool => Term::Integer((value != 0.0).into()),
        None => Term::Float((value as f32).to_bits()),
    }
}

pub(super) struct FormulaWriter<'a, 'g> {
    writer: &'a mut StepWriter<'g>,
    group: &'a FusedGroup<'g>,
    step: &'a mut StepBuilder,
    /// Whether arguments must have dense rows, as an anchor demands.
    dense_rows: bool,
    formula: Formula,
    terms: HashMap<Value, usize>,
}

impl<'a, 'g> FormulaWriter<'a, 'g> {
    pub fn new(writer: &'a mut StepWriter<'g>, group: &'a FusedGroup<'g>, step: &'a mut StepBuilder) -> Self {
        let dense_rows = group.anchor.is_some();
        FormulaWriter { writer, group, step, dense_rows, formula: Formula::default(), terms: HashMap::new() }
    }

    /// Says that `value` is the anchor's result, once `bias` and `correction` are added to it.
    pub fn with_anchor(mut self, value: Value, bias: Option<Value>, correction: Option<Tensor>) -> Self {
        let dtype = self.writer.dtype(value);
        let mut term = self.formula.push(Term::Anchor, dtype);
        let addends = [bias.map(|bias| self.term(bias)), correction.map(|correction| self.derived(&correction))];
        for addend in addends.into_iter().flatten() {
            let add = Term::Apply(Op::Binary(planish_ir::BinaryOp::Add), vec![term, addend]);
            term = self.formula.push(add, dtype);
        }
        self.terms.insert(value, term);
        self
    }

    pub fn finish(mut self, result: Value) -> Formula {
        self.term(result);
        self.formula
    }

    fn term(&mut self, value: Value) -> usize {
        if let Some(&known) = self.terms.get(&value) {
            return known;
        }
        let member = self.group.nodes.iter().find(|node| node.result() == value);
        let term = match (member, self.writer.graph.constant(value).and_then(uniform)) {
            (Some(node), _) => self.apply(node),
            (None, Some(number)) => number,
            (None, None) if self.dense_rows => {
                Term::Arg(self.step.read(&self.writer.require(value, &LayoutConstraint::default())))
            }
            (None, None) => Term::Arg(self.step.read(&self.writer.place_of(value))),
        };
        let index = self.formula.push(term, self.writer.dtype(value));
        self.terms.insert(value, index);
        index
    }

    fn apply(&mut self, node: &Node) -> Term {
        let graph = self.writer.graph;
        let constant = |index: usize| graph.constant(node.inputs[index]).expect("the op takes a constant here");
        match node.op {
            Op::Table => {
                let first = graph.ty(node.inputs[0]).dtype.range().expect("a table is indexed by integers").0 as i32;
                let table = self.writer.constant(&pack_table(self.writer.plan.cpu, constant(1), first));
                Term::Lookup { table: self.step.read_whole(&table), index: self.term(node.inputs[0]), first }
            }
            Op::Rescale { rounding, input_zero_point, output_zero_point, .. } => {
                let (input, factor) = (self.term(node.inputs[0]), self.term(node.inputs[1]));
                let by = match rounding {
                    Rounding::Fast => {
                        let is_narrow = graph.ty(node.inputs[0]).dtype.size() < 4 && input_zero_point.abs() <= 1 << 15;
                        let limit = if is_narrow { 16384.0 } else { 0.999 };
                        let fits = constant(1).values::<f32>().iter().all(|scale| scale.abs() <= limit);
                        Multiplier::Float { scale: factor, fits }
                    }
                    Rounding::Tflm if constant(2).values::<i32>().iter().all(|&exponent| exponent < 0) => {
                        let shifts = constant(2).values::<i32>().iter().map(|exponent| -exponent - 1).collect();
                        let shift = self.derived(&Tensor::new(constant(2).dims(), shifts));
                        Multiplier::Fraction { multiplier: factor, shift }
                    }
                    Rounding::Tflm => Multiplier::Fixed { multiplier: factor, exponent: self.term(node.inputs[2]) },
                };
                Term::Rescale { input, input_zero_point, by, output_zero_point }
            }
            _ if let Some(operands) = self.as_mul_add(node) => Term::MulAdd(operands.map(|operand| self.term(operand))),
            _ => Term::Apply(node.op.clone(), node.inputs.iter().map(|&input| self.term(input)).collect()),
        }
    }

    /// The operands of `x * scale + offset` with two constants, if the last bits of the result are not settled anyway.
    fn as_mul_add(&self, sum: &Node) -> Option<[Value; 3]> {
        let graph = self.writer.graph;
        let [product, offset] = m::add(m::any(), m::constant()).captures(graph, sum.result())?;
        let [x, scale] = m::mul(m::any(), m::constant()).captures(graph, product)?;
        let is_member = self.group.nodes.iter().any(|node| node.result() == product);
        let may_round = self.writer.dtype(product) == DType::F32 && !self.writer.is_exact[product.index()];
        (is_member && may_round).then_some([x, scale, offset])
    }

    /// A term for a constant that the graph does not hold.
    fn derived(&mut self, tensor: &Tensor) -> usize {
        let term = uniform(tensor).unwrap_or_else(|| Term::Arg(self.step.read(&self.writer.constant(tensor))));
        self.formula.push(term, tensor.dtype())
    }
}

impl StepBuilder {
    /// An argument that the kernel indexes by itself.
    pub(super) fn read_whole(&mut self, layout: &StridedView) -> usize {
        self.push(layout.view, layout.access_along(vec![0; self.dims.len()]))
    }
}

/// The one value that all elements of a constant have.
fn uniform(tensor: &Tensor) -> Option<Term> {
    let dtype = tensor.dtype();
    let mut elements = tensor.bytes().chunks(dtype.size());
    let first = elements.next().filter(|&first| elements.all(|other| other == first))?;
    let scalar = Tensor::from_bytes(dtype, [], first.to_vec()).ok()?;
    Some(if dtype == DType::I64 { Term::Integer(scalar.values::<i64>()[0]) } else { number(scalar.to_f64()[0], dtype) })
}
