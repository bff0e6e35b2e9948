//! Random numbers, from a counter-based generator.
//!
//! A graph has no side effects, and a usual generator makes one number after another. So each number is instead a hash of
//! where it is needed: the node's seed, the element's place, the turn of any loop around it, and the number of the run.
//! That last is the only state, one integer. The hash is plain i32 arithmetic, so it works on whole vectors, and every
//! target gets the same bits. Salmon et al. describe the method in "Parallel random numbers: as easy as 1, 2, 3".

use planish_ir::{BinaryOp, DType, Dim, Graph, Op, ReduceOp, Shape, Tensor, Type, UnaryOp, Value};

use crate::{Emitter, Result, fault};

/// The name of the state, and of the placeholder that stands for it until the graph is finished.
const RUNS: &str = "random/runs";
/// 2³² over the golden ratio. Its multiples spread small numbers evenly.
const SPREAD: u32 = 0x9e37_79b9;
/// The bits that an f32 holds.
const FRACTION_BITS: i32 = 24;

#[derive(Default)]
pub(crate) struct Randomness {
    runs: Option<Value>,
    /// How many tensors of noise there are so far.
    draws: u32,
}

impl Emitter {
    /// Floats from 0 to below 1.
    pub fn random_uniform(&self, shape: &Shape, seed: i64) -> Result<Value> {
        self.in_float64(false, || {
            let (key, places) = (self.next_key(seed)?, self.push(Op::Iota { size: Dim::product(shape) }, &[])?);
            let bits = self.hash(self.binary(BinaryOp::Xor, self.hash(self.add(places, key)?)?, key)?)?;
            let steps = self.cast(self.shift_in_zeros(bits, 32 - FRACTION_BITS)?, DType::F32)?;
            self.reshape(self.mul(steps, 2f32.powi(-FRACTION_BITS))?, shape.clone())
        })
    }

    /// Floats with a mean of 0 and a deviation of 1, by the Box-Muller transform.
    pub fn random_normal(&self, shape: &Shape, seed: i64) -> Result<Value> {
        self.in_float64(false, || {
            let above_zero = self.sub(1.0, self.random_uniform(shape, seed)?)?;
            // A logarithm near 1 may come out a hair above 0.
            let square = self.abs(self.mul(self.unary(UnaryOp::Log, above_zero)?, 2.0)?)?;
            let angle = self.mul(self.random_uniform(shape, seed)?, std::f32::consts::TAU)?;
            self.mul(self.unary(UnaryOp::Sqrt, square)?, self.unary(UnaryOp::Cos, angle)?)
        })
    }

    /// `count` i32 classes for each row of `logits [rows, classes]`: where a uniform number falls among the running sums
    /// of their probabilities.
    pub fn random_classes(&self, logits: Value, count: Dim, seed: i64) -> Result<Value> {
        let shape = self.shape(logits);
        let [rows, classes] = &shape[..] else { return Err(fault!("the logits must be a matrix, not {shape}")) };
        let running = Op::Cumulative { op: ReduceOp::Sum, axis: 1, exclusive: false, reverse: false };
        let sums = self.push(running, &[self.softmax(logits, 1)?])?;
        let total = self.reduce(ReduceOp::Max, sums, &[1], true)?;
        let marks = self.mul(self.random_uniform(&vec![rows.clone(), count].into(), seed)?, total)?;
        let is_passed = self.less_or_equal(self.unsqueeze(sums, 1)?, self.unsqueeze(marks, 2)?)?;
        let passed = self.reduce(ReduceOp::Sum, self.cast(is_passed, DType::I32)?, &[2], false)?;
        self.binary(BinaryOp::Min, passed, self.size_as(classes.size() - 1, DType::I32)?)
    }

    /// The number of runs before this one.
    pub(crate) fn runs(&self) -> Result<Value> {
        if let Some(runs) = self.randomness.borrow().runs {
            return Ok(runs);
        }
        let runs = self.placeholders(RUNS, vec![Type::new(DType::I32, [1])])?[0];
        self.randomness.borrow_mut().runs = Some(runs);
        Ok(runs)
    }

    /// An i32 that differs for each tensor of noise, each run and each turn of a loop.
    fn next_key(&self, seed: i64) -> Result<Value> {
        let turns: Option<Vec<Value>> = self.turns.borrow().iter().copied().collect();
        let way_out = "make its noise an input of the model, or export the model without it";
        let turns =
            turns.ok_or_else(|| fault!("random numbers are not supported in this loop or branch; {way_out}"))?;
        let draw = {
            let mut randomness = self.randomness.borrow_mut();
            randomness.draws += 1;
            randomness.draws
        };
        let salt = ((seed ^ seed >> 32) as u32).wrapping_mul(SPREAD).wrapping_add(draw).wrapping_mul(SPREAD);
        let mut key = self.constant(Tensor::scalar(salt as i32));
        for counter in [self.runs()?].into_iter().chain(turns) {
            key = self.hash(self.add(key, self.hash(self.cast(counter, DType::I32)?)?)?)?;
        }
        Ok(key)
    }

    /// The last step of MurmurHash3, after which each bit depends on every bit of `x`.
    fn hash(&self, x: Value) -> Result<Value> {
        let folded = |x, count| self.binary(BinaryOp::Xor, x, self.shift_in_zeros(x, count)?);
        let times = |x, factor: u32| self.mul(x, self.constant(Tensor::scalar(factor as i32)));
        let x = times(folded(x, 16)?, 0x85eb_ca6b)?;
        let x = times(folded(x, 13)?, 0xc2b2_ae35)?;
        folded(x, 16)
    }

    /// A shift to the right as of an unsigned number. The copies of the sign are subtracted, since TFLite has no mask.
    fn shift_in_zeros(&self, x: Value, count: i32) -> Result<Value> {
        let shifted = |count: i32| self.binary(BinaryOp::ShiftRight, x, count as f32);
        self.sub(shifted(count)?, self.mul(shifted(31)?, 2f32.powi(32 - count))?)
    }
}

/// Makes state of the number of runs, if the graph reads it.
pub(crate) fn with_run_counter(graph: Graph) -> Result<Graph> {
    let is_counter = |op: &Op| matches!(op, Op::Opaque { name, .. } if name == RUNS);
    let Some(counter) = graph.nodes().iter().find(|node| is_counter(&node.op)) else { return Ok(graph) };
    let named = |port: &planish_ir::Port| (port.name.clone(), port.value);
    let inputs = graph.inputs().iter().map(named).chain([(RUNS.to_owned(), counter.result())]);
    let nodes = graph.nodes().iter().filter(|node| node.results != counter.results);
    let mut builder = graph.extract(graph.name(), inputs, nodes, graph.outputs().iter().map(named))?;
    let runs = builder.inputs()[graph.inputs().len()].value;
    builder.set_source(RUNS);
    let next = builder.formula([runs], |[runs]| runs + 1.0)?;
    builder.output(&format!("{RUNS}/next"), next);
    builder.set_state([graph.state(), &[Tensor::vector(vec![0i32])]].concat());
    Ok(builder.finish()?)
}
