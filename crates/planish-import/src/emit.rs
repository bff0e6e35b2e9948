//! Adds nodes to the graph, folding constants on the way.
//!
//! A file gives shapes, axes and pads as tensors, which other nodes often compute. The graph wants them as attributes.
//! Since each node of constants is computed as it is added, a translator finds a constant there when it asks for one.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};

use planish_interp::Budget;
use planish_ir::{
    BinaryOp, Builder, CompareOp, DType, Dim, Graph, Op, ReduceOp, Scalar, Shape, Size, Tensor, Type, UnaryOp, Value,
};

use crate::data_sizes::DataSizes;
use crate::formulas::Formulas;
use crate::random::{self, Randomness};
use crate::{Result, ensure, fault, padded, qdq};

/// Enough for shapes, masks and tables of positions.
const FOLDING: Budget = Budget::bytes(1 << 16);
pub(crate) const MAX_TABLE: usize = 1 << 24;

/// Its methods take `&self`, so that calls nest like the formula.
pub struct Emitter {
    pub builder: RefCell<Builder>,
    pub(crate) formulas: RefCell<Formulas>,
    pub(crate) data_sizes: RefCell<DataSizes>,
    pub(crate) randomness: RefCell<Randomness>,
    /// For each body that the next node lies in, the number of its turn if that is known.
    pub(crate) turns: RefCell<Vec<Option<Value>>>,
    /// Results that depend on constants alone, but were too large to fold.
    unfolded: RefCell<HashSet<Value>>,
    /// The constant for each result that [`Emitter::folded`] has computed.
    pub(crate) folded_results: RefCell<HashMap<Value, Value>>,
    /// Whether the file has the floats of the node at hand in float64.
    pub(crate) is_float64: Cell<bool>,
}

/// A value, or a number that takes the dtype of the operand beside it.
#[derive(Clone, Copy)]
pub enum ValueOrNumber {
    Value(Value),
    Number(f32),
}

impl From<Value> for ValueOrNumber {
    fn from(value: Value) -> Self {
        Self::Value(value)
    }
}

impl From<f32> for ValueOrNumber {
    fn from(number: f32) -> Self {
        Self::Number(number)
    }
}

macro_rules! operators {
    ($($name:ident => $op:expr),* $(,)?) => {$(
        pub fn $name(&self, a: impl Into<ValueOrNumber>, b: impl Into<ValueOrNumber>) -> Result<Value> {
            self.push($op, &self.pair(a.into(), b.into())?)
        }
    )*};
}

impl Emitter {
    pub fn new(name: &str) -> Self {
        Self {
            builder: Builder::new(name).into(),
            formulas: RefCell::default(),
            data_sizes: RefCell::default(),
            randomness: RefCell::default(),
            turns: RefCell::default(),
            unfolded: RefCell::default(),
            folded_results: RefCell::default(),
            is_float64: Cell::new(false),
        }
    }

    pub fn set_source(&self, name: &str) {
        self.builder.borrow_mut().set_source(name);
    }

    pub fn input(&self, name: &str, ty: Type) -> Result<Value> {
        Ok(self.builder.borrow_mut().input(name, ty)?)
    }

    pub fn output(&self, name: &str, value: Value) {
        self.builder.borrow_mut().output(name, value);
    }

    /// The graph without what was folded, with quantized ops in the place of their QDQ patterns, and i8 for u8.
    pub fn finish(self) -> Result<Graph> {
        Ok(qdq::fuse(&self.finish_as_stated()?)?.prune()?.to_signed()?)
    }

    /// The graph without what was folded, for a format that states its quantized ops and types itself.
    pub fn finish_as_stated(self) -> Result<Graph> {
        let graph = random::with_run_counter(self.builder.into_inner().finish()?.prune()?)?;
        let DataSizes { pads_results, greatest, .. } = self.data_sizes.into_inner();
        if pads_results { padded::at_greatest_lengths(&graph, greatest) } else { Ok(graph) }
    }

    pub fn ty(&self, x: Value) -> Type {
        self.builder.borrow().ty(x).clone()
    }

    pub fn dtype(&self, x: Value) -> DType {
        self.builder.borrow().ty(x).dtype
    }

    pub fn shape(&self, x: Value) -> Shape {
        self.ty(x).shape
    }

    pub fn rank(&self, x: Value) -> usize {
        self.builder.borrow().ty(x).rank()
    }

    pub fn size(&self, x: Value, axis: usize) -> Result<usize> {
        let shape = self.shape(x);
        shape.get(axis).and_then(Dim::fixed).ok_or_else(|| fault!("needs a fixed size on axis {axis} of {shape}"))
    }

    pub fn sizes(&self, x: Value) -> Result<Vec<usize>> {
        (0..self.rank(x)).map(|axis| self.size(x, axis)).collect()
    }

    /// The elements of a constant.
    pub fn known(&self, x: Value) -> Option<Tensor> {
        self.builder.borrow().constant(x).cloned()
    }

    /// The one element of a constant.
    pub fn uniform(&self, x: Value) -> Option<f64> {
        self.known(x).filter(|tensor| tensor.len() == 1).map(|tensor| tensor.to_f64()[0])
    }

    /// Whether no input of the model has a part in `x`.
    pub fn is_weights(&self, x: Value) -> bool {
        self.builder.borrow().constant(x).is_some() || self.unfolded.borrow().contains(&x)
    }

    pub fn constant(&self, tensor: Tensor) -> Value {
        self.builder.borrow_mut().add_constant(tensor)
    }

    pub fn scalar(&self, number: f64, dtype: DType) -> Result<Value> {
        let tensor = if dtype.is_float() { Tensor::scalar(number as f32) } else { Tensor::scalar(number as i64) };
        self.cast(self.constant(tensor), dtype)
    }

    /// A constant vector.
    pub fn table<T: Scalar>(&self, length: usize, element: impl FnMut(usize) -> T) -> Result<Value> {
        ensure!(length <= MAX_TABLE, "a constant of {length} elements is too large to compute");
        Ok(self.constant(Tensor::vector((0..length).map(element).collect())))
    }

    /// What stands for an input that the user has given one number for all elements, or a number for each.
    pub fn constant_input(&self, name: &str, ty: &Type, numbers: &[f64]) -> Result<Value> {
        let dtype = ty.dtype;
        let fits = |number: f64| match dtype.range() {
            Some((min, max)) => number.fract() == 0.0 && (min as f64..=max as f64).contains(&number),
            None => dtype.is_float() || number == 0.0 || number == 1.0,
        };
        if let Some(misfit) = numbers.iter().find(|&&number| !fits(number)) {
            return Err(fault!("input `{name}` holds {dtype}, which {misfit} is not"));
        }
        if let [number] = *numbers {
            return self.broadcast(self.scalar(number, dtype)?, &ty.shape);
        }
        let list = match dtype.is_float() {
            true => self.table(numbers.len(), |at| numbers[at] as f32)?,
            false => self.table(numbers.len(), |at| numbers[at] as i64)?,
        };
        // One open axis takes the length that the list gives it.
        let sizes = ty.shape.iter().map(|dim| dim.fixed().map_or((-1).into(), Size::from)).collect();
        let shaped = self.completed_shape(list, sizes).and_then(|shape| self.reshape(list, shape)).map_err(|_| {
            let (shape, count) = (&ty.shape, numbers.len());
            fault!(
                "input `{name}` has shape {shape}, which {count} numbers do not fill; give one, or one for each element"
            )
        })?;
        self.cast(shaped, dtype)
    }

    pub fn push(&self, op: Op, inputs: &[Value]) -> Result<Value> {
        Ok(self.push_many(op, inputs)?[0])
    }

    pub fn push_many(&self, op: Op, inputs: &[Value]) -> Result<Vec<Value>> {
        if inputs.iter().any(|&input| self.is_open(input)) {
            return self.push_and_fold(op, inputs)?.into_iter().map(|result| self.simplified(result)).collect();
        }
        if self.is_float64.get() && !inputs.is_empty() {
            let checked = self.checked_for_f32(&op, inputs)?;
            return self.push_and_fold(op, &checked);
        }
        self.push_and_fold(op, inputs)
    }

    pub(crate) fn push_and_fold(&self, op: Op, inputs: &[Value]) -> Result<Vec<Value>> {
        let is_weights = inputs.iter().all(|&input| self.is_weights(input)) && op.symbols().is_empty();
        let mut builder = self.builder.borrow_mut();
        if is_weights && let Some(folded) = planish_interp::fold(&mut builder, &op, inputs, None, FOLDING)? {
            return Ok(folded);
        }
        let results = builder.push_node(op, inputs, None)?.results.clone();
        self.unfolded.borrow_mut().extend(results.iter().filter(|_| is_weights));
        Ok(results)
    }

    fn pair(&self, a: ValueOrNumber, b: ValueOrNumber) -> Result<[Value; 2]> {
        let dtype = match (a, b) {
            (ValueOrNumber::Value(value), _) | (_, ValueOrNumber::Value(value)) => self.dtype(value),
            _ => DType::F32,
        };
        let value = |operand| match operand {
            ValueOrNumber::Value(value) => Ok(value),
            ValueOrNumber::Number(number) => self.scalar(number.into(), dtype),
        };
        Ok([value(a)?, value(b)?])
    }

    operators! {
        add => Op::Binary(BinaryOp::Add),
        sub => Op::Binary(BinaryOp::Sub),
        mul => Op::Binary(BinaryOp::Mul),
        div => Op::Binary(BinaryOp::Div),
        equal => Op::Compare(CompareOp::Equal),
        less => Op::Compare(CompareOp::Less),
        less_or_equal => Op::Compare(CompareOp::LessOrEqual),
    }

    pub fn binary(&self, op: BinaryOp, a: Value, b: impl Into<ValueOrNumber>) -> Result<Value> {
        self.push(Op::Binary(op), &self.pair(a.into(), b.into())?)
    }

    /// `op` of all these values, from left to right.
    pub fn combine_all(&self, op: BinaryOp, values: &[Value]) -> Result<Value> {
        let (&first, rest) = values.split_first().ok_or_else(|| fault!("there is nothing to combine"))?;
        rest.iter().try_fold(first, |all, &next| self.binary(op, all, next))
    }

    pub fn select(&self, condition: Value, a: impl Into<ValueOrNumber>, b: impl Into<ValueOrNumber>) -> Result<Value> {
        let [a, b] = self.pair(a.into(), b.into())?;
        self.push(Op::Select, &[condition, a, b])
    }

    pub fn unary(&self, op: UnaryOp, x: Value) -> Result<Value> {
        self.push(Op::Unary(op), &[x])
    }

    pub fn abs(&self, x: Value) -> Result<Value> {
        self.unary(UnaryOp::Abs, x)
    }

    pub fn neg(&self, x: Value) -> Result<Value> {
        self.unary(UnaryOp::Neg, x)
    }

    /// A float to a fixed power, by the cheapest op.
    pub fn power(&self, x: Value, exponent: f32) -> Result<Value> {
        match exponent {
            1.0 => Ok(x),
            2.0 => self.mul(x, x),
            3.0 => self.mul(self.mul(x, x)?, x),
            0.5 => self.unary(UnaryOp::Sqrt, x),
            -0.5 => self.unary(UnaryOp::Rsqrt, x),
            -1.0 => self.div(1.0, x),
            _ => self.binary(BinaryOp::Pow, x, exponent),
        }
    }

    pub fn clamp(&self, x: Value, min: f32, max: f32) -> Result<Value> {
        self.push(Op::clamp(min, max), &[x])
    }

    pub fn cast(&self, x: Value, dtype: DType) -> Result<Value> {
        if self.dtype(x) == dtype { Ok(x) } else { self.push(Op::Cast { dtype }, &[x]) }
    }

    /// What the file holds in f16 is computed in f32.
    pub fn widen_half(&self, x: Value) -> Result<Value> {
        if self.dtype(x) == DType::F16 { self.cast(x, DType::F32) } else { Ok(x) }
    }

    pub fn reduce(&self, op: ReduceOp, x: Value, axes: &[usize], keep_dims: bool) -> Result<Value> {
        let mut axes = axes.to_vec();
        axes.sort_unstable();
        if axes.is_empty() { Ok(x) } else { self.push(Op::Reduce { op, axes, keep_dims }, &[x]) }
    }

    pub fn softmax(&self, x: Value, axis: usize) -> Result<Value> {
        self.on_last_axis(x, axis, |x| self.push(Op::Softmax { beta: 1.0.into() }, &[x]))
    }
}
