//! Functions of one 8-bit value. Each is defined by a lookup table of 256 entries.
//!
//! A vector looks up its lanes slowly on most CPUs, so a function that takes only a few products is computed instead. The
//! formula is tried on all 256 values, and is used only if it gives the table's very bits.

use planish_ir::{
    BinaryOp, Builder, DType, Error, Op, QuantParams, Result, Rounding, Tensor, Ties, Type, UnaryOp, Value,
};

use super::{Expander, StoredValue, params};

impl Expander<'_> {
    pub(super) fn function(&mut self, op: UnaryOp, x: StoredValue, result: QuantParams) -> Result<Value> {
        let input = params(x.ty);
        let table = self.table(op, input, result)?;
        // The other rounding is for machines that may have no floats.
        let formula = Formula::of(op, input, result).filter(|_| self.rounding == Rounding::Fast);
        if let Some(formula) = formula
            && tabulate(input.dtype, |builder, x| formula.apply(builder, x))? == table
        {
            return formula.apply(self.builder, x.value);
        }
        let table = self.builder.add_constant(table);
        self.builder.push(Op::Table, &[x.value, table])
    }

    /// `x * gate(x)` as one table, if `gate` is a lookup of `x`. That is how files spell SiLU.
    pub(super) fn gated(&mut self, x: StoredValue, gate: StoredValue, result: QuantParams) -> Result<Option<Value>> {
        let lookup = self.builder.producer(gate.value).filter(|node| node.op == Op::Table && node.inputs[0] == x.value);
        let Some(gates) = lookup.and_then(|lookup| self.builder.constant(lookup.inputs[1])) else { return Ok(None) };
        let table = tabulate(x.ty.dtype, |builder, value| {
            let gate = StoredValue { value: builder.add_constant(gates.clone()), ..gate };
            Expander { builder, rounding: self.rounding }.multiply(StoredValue { value, ..x }, gate, result)
        })?;
        let table = self.builder.add_constant(table);
        self.builder.push(Op::Table, &[x.value, table]).map(Some)
    }

    fn table(&self, op: UnaryOp, input: QuantParams, result: QuantParams) -> Result<Tensor> {
        let (min, max) = input.limits();
        let is_fixed_point = op == UnaryOp::HardSwish && self.rounding == Rounding::Tflm;
        let fixed_point = super::micro::hard_swish(input, result).filter(|_| is_fixed_point);
        let entries = (min..=max).map(|stored| stored - i64::from(input.zero_point)).map(|steps| match &fixed_point {
            Some(function) => {
                (function(steps) + i64::from(result.zero_point)).clamp(result.limits().0, result.limits().1) as u8
            }
            None => result.store(planish_interp::unary(op, steps as f32 * input.scale)) as u8,
        });
        Tensor::from_bytes(result.dtype, [256], entries.collect::<Vec<_>>())
    }
}

/// A function as float arithmetic on the steps of its input. Each operation rounds as IEEE 754 says, on every target.
#[derive(Clone, Copy)]
struct Formula {
    op: UnaryOp,
    input: QuantParams,
    result: QuantParams,
}

impl Formula {
    fn of(op: UnaryOp, input: QuantParams, result: QuantParams) -> Option<Self> {
        let has_formula = matches!(op, UnaryOp::HardSwish | UnaryOp::LeakyRelu { .. });
        // No step may then come near the subnormals, which a target may take for zero.
        let is_moderate = [input.scale, result.scale].iter().all(|scale| (1e-9..1e9).contains(scale));
        (has_formula && is_moderate).then_some(Self { op, input, result })
    }

    fn apply(self, builder: &mut Builder, x: Value) -> Result<Value> {
        let (scale, QuantParams { zero_point, dtype, .. }) = (f64::from(self.input.scale), self.result);
        let ratio = scale / f64::from(self.result.scale);
        builder.formula([x], |[x]| {
            let steps = (x.cast(DType::I32) - f64::from(self.input.zero_point)).cast(DType::F32);
            let result_steps = match self.op {
                UnaryOp::LeakyRelu { alpha } => steps.binary(BinaryOp::Prelu, f64::from(alpha.0)) * ratio,
                _ => {
                    let three = 3.0 / scale;
                    let gate = (steps + three).apply(Op::clamp(0.0, 2.0 * three as f32), &[]);
                    steps * gate * (ratio / (2.0 * three))
                }
            };
            result_steps.apply(Op::RoundToInt { ties: Ties::Even, zero_point, dtype }, &[])
        })
    }
}

/// What `function` makes of each value of an 8-bit type, from the least on.
fn tabulate(dtype: DType, function: impl FnOnce(&mut Builder, Value) -> Result<Value>) -> Result<Tensor> {
    let mut builder = Builder::new("table");
    let x = builder.input("x", Type::new(dtype, [256]))?;
    let y = function(&mut builder, x)?;
    builder.output("y", y);
    let (min, max) = dtype.range().expect("the type is an integer");
    let inputs = Tensor::from_bytes(dtype, [256], (min..=max).map(|x| x as u8).collect::<Vec<_>>())?;
    let outputs = planish_interp::run(&builder.finish()?, &[inputs]);
    Ok(outputs.map_err(|error| Error::Invalid(error.to_string()))?.remove(0))
}
