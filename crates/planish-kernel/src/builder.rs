//! Writes a kernel statement by statement, folding integer constants on the way.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use crate::dead_code::remove_dead_code;
use crate::*;

pub struct Builder {
    cpu: Cpu,
    lanes: usize,
    types: Vec<Type>,
    known_ints: Vec<Option<i64>>,
    params: usize,
    /// The body of the innermost loop that is still open.
    block: Vec<Stmt>,
    /// The blocks around it, outermost first.
    outer_blocks: Vec<Vec<Stmt>>,
    /// What [`Builder::hoisted`] has computed, so that nothing is computed twice.
    invariants: HashMap<Op, Value>,
    is_hoisting: bool,
    variables: HashMap<Arc<str>, Value>,
}

impl Builder {
    pub fn new(cpu: Cpu) -> Builder {
        Builder::with_lanes(cpu, cpu.lanes())
    }

    /// For a CPU that has wider vectors for some kernels than for all.
    pub fn with_lanes(cpu: Cpu, lanes: usize) -> Builder {
        let (types, known_ints, block, outer_blocks, invariants, variables) = Default::default();
        Builder {
            cpu,
            lanes,
            types,
            known_ints,
            params: 0,
            block,
            outer_blocks,
            invariants,
            is_hoisting: false,
            variables,
        }
    }

    pub fn finish(mut self, name: impl Into<String>) -> Kernel {
        remove_dead_code(&mut self.block, self.types.len());
        Kernel { name: name.into(), params: self.params, types: self.types, body: self.block }
    }

    pub fn cpu(&self) -> Cpu {
        self.cpu
    }

    pub fn lanes(&self) -> usize {
        self.lanes
    }

    pub fn type_of(&self, value: Value) -> Type {
        self.types[value.index()]
    }

    fn fresh(&mut self, ty: Type) -> Value {
        self.types.push(ty);
        self.known_ints.push(None);
        Value(self.types.len() as u32 - 1)
    }

    pub fn define(&mut self, ty: Type, op: Op) -> Value {
        if !self.is_hoisting {
            let value = self.fresh(ty);
            self.block.push(Stmt::Let(value, op));
            return value;
        }
        if let Some(&known) = self.invariants.get(&op) {
            return known;
        }
        let value = self.fresh(ty);
        self.invariants.insert(op.clone(), value);
        self.outer_blocks.first_mut().unwrap_or(&mut self.block).push(Stmt::Let(value, op));
        value
    }

    /// Puts what `compute` defines before all loops, and only once. It may read no value but other hoisted ones.
    pub fn hoisted<T>(&mut self, compute: impl FnOnce(&mut Builder) -> T) -> T {
        let was_hoisting = mem::replace(&mut self.is_hoisting, true);
        let result = compute(self);
        self.is_hoisting = was_hoisting;
        result
    }

    /// Gives a hoisted value a name, by which any part of a generator can ask for it.
    pub fn set_variable(&mut self, name: &Arc<str>, value: Value) {
        self.variables.insert(name.clone(), value);
    }

    /// # Panics
    /// If nothing has that name.
    pub fn variable(&self, name: &str) -> Value {
        self.variables[name]
    }

    pub fn push(&mut self, stmt: Stmt) {
        self.block.push(stmt);
    }

    /// Repeats `body`, which maps the carried values to the next ones, and gives the last ones.
    pub fn repeat(
        &mut self,
        count: Value,
        initial: &[Value],
        body: impl FnOnce(&mut Builder, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        match self.known_ints[count.index()] {
            Some(..=0) => return initial.to_vec(),
            Some(1) => return body(self, initial),
            _ => {}
        }
        let current: Vec<Value> = initial.iter().map(|&value| self.fresh(self.type_of(value))).collect();
        self.outer_blocks.push(mem::take(&mut self.block));
        let next = body(self, &current);
        let body = mem::replace(&mut self.block, self.outer_blocks.pop().expect("it was just pushed"));
        assert_eq!(next.len(), initial.len(), "a loop body gives one value for each that it carries");
        let carried: Vec<Carried> = (0..initial.len())
            .map(|i| {
                let result = self.fresh(self.type_of(initial[i]));
                Carried { initial: initial[i], current: current[i], next: next[i], result }
            })
            .collect();
        let results = carried.iter().map(|carried| carried.result).collect();
        self.push(Stmt::Loop(Loop { count, carried, body }));
        results
    }

    /// Runs `body` if `condition` is 1, and not if it is 0.
    pub fn when(&mut self, condition: Value, body: impl FnOnce(&mut Builder)) {
        self.repeat(condition, &[], |b, _| {
            body(b);
            Vec::new()
        });
    }

    /// Repeats `body` while each cursor moves by its stride in bytes, carrying values as [`Builder::repeat`] does.
    pub fn fold(
        &mut self,
        count: usize,
        cursors: &[(Address, i64)],
        initial: &[Value],
        body: impl FnOnce(&mut Builder, &[Address], &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let count = self.int(count as i64);
        self.fold_dynamic(count, cursors, initial, body)
    }

    /// As [`Builder::fold`], with a count that only the running kernel knows.
    pub fn fold_dynamic(
        &mut self,
        count: Value,
        cursors: &[(Address, i64)],
        initial: &[Value],
        body: impl FnOnce(&mut Builder, &[Address], &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        self.fold_onward(count, cursors, initial, body).0
    }

    /// As [`Builder::fold_dynamic`], and also gives the cursors as they stand after the last turn.
    pub fn fold_onward(
        &mut self,
        count: Value,
        cursors: &[(Address, i64)],
        initial: &[Value],
        body: impl FnOnce(&mut Builder, &[Address], &[Value]) -> Vec<Value>,
    ) -> (Vec<Value>, Vec<Address>) {
        // Cursors that move together share a register.
        let mut moving: Vec<(Value, i64)> = Vec::new();
        for &(address, stride) in cursors {
            if stride != 0 && !moving.contains(&(address.base, stride)) {
                moving.push((address.base, stride));
            }
        }
        let carried: Vec<Value> = initial.iter().copied().chain(moving.iter().map(|&(base, _)| base)).collect();
        let places = |bases: &[Value]| -> Vec<Address> {
            let place = |&(address, stride): &(Address, i64)| {
                let shared = moving.iter().position(|&cursor| cursor == (address.base, stride));
                Address { base: shared.map_or(address.base, |index| bases[index]), offset: address.offset }
            };
            cursors.iter().map(place).collect()
        };
        let mut results = self.repeat(count, &carried, |b, current| {
            let (values, bases) = current.split_at(initial.len());
            let mut next = body(b, &places(bases), values);
            for (&base, &(_, stride)) in bases.iter().zip(&moving) {
                let stride = b.int(stride);
                next.push(b.advance(base.into(), stride).base);
            }
            next
        });
        let ends = places(&results.split_off(initial.len()));
        (results, ends)
    }

    /// As [`Builder::fold`], with no carried value.
    pub fn walk(&mut self, count: usize, cursors: &[(Address, i64)], body: impl FnOnce(&mut Builder, &[Address])) {
        self.fold(count, cursors, &[], |b, at, _| {
            body(b, at);
            Vec::new()
        });
    }

    pub fn param(&mut self, index: usize) -> Address {
        self.params = self.params.max(index + 1);
        self.define(Type::Ptr, Op::Param(index)).into()
    }

    pub fn advance(&mut self, address: Address, bytes: Value) -> Address {
        Address { base: self.define(Type::Ptr, Op::Advance(address.base, bytes)), offset: address.offset }
    }

    /// The same address with its offset moved into the pointer, where it no longer lengthens every access.
    pub fn rebase(&mut self, address: Address) -> Address {
        if address.offset == 0 {
            return address;
        }
        let offset = self.int(address.offset);
        self.advance(address.base.into(), offset)
    }

    pub fn int(&mut self, constant: i64) -> Value {
        let value = self.define(Type::Int, Op::Int(constant));
        self.known_ints[value.index()] = Some(constant);
        value
    }

    pub fn int_op(&mut self, op: IntOp, a: Value, b: Value) -> Value {
        match (op, self.known_ints[a.index()], self.known_ints[b.index()]) {
            (_, Some(a), Some(b)) => self.int(op.apply(a, b)),
            (IntOp::Add | IntOp::Sub, _, Some(0)) | (IntOp::Mul | IntOp::Div, _, Some(1)) => a,
            (IntOp::Add, Some(0), _) => b,
            _ => self.define(Type::Int, Op::IntBinary(op, a, b)),
        }
    }

    pub fn int_op_with(&mut self, op: IntOp, a: Value, constant: i64) -> Value {
        let b = self.int(constant);
        self.int_op(op, a, b)
    }

    pub fn load_int(&mut self, elem: Elem, from: Address) -> Value {
        self.define(Type::Int, Op::LoadInt(elem, from))
    }

    pub fn store_int(&mut self, elem: Elem, to: Address, value: Value) {
        self.push(Stmt::StoreInt { elem, to, value });
    }

    pub fn f32(&mut self, constant: f32) -> Value {
        self.define(Type::F32, Op::Splat(constant.to_bits()))
    }

    pub fn i32(&mut self, constant: i32) -> Value {
        self.define(Type::I32, Op::Splat(constant as u32))
    }

    pub fn zero(&mut self, ty: Type) -> Value {
        self.define(ty, Op::Splat(0))
    }

    pub fn load(&mut self, elem: Elem, from: Address, lanes: usize) -> Value {
        self.define(elem.vector_type(), Op::Load { elem, from, lanes })
    }

    pub fn load_vector(&mut self, elem: Elem, from: Address) -> Value {
        self.load(elem, from, self.lanes())
    }

    /// One element of any type but `I64` in every lane.
    pub fn broadcast(&mut self, elem: Elem, from: Address) -> Value {
        match elem {
            Elem::I32 | Elem::F32 => self.define(elem.vector_type(), Op::Broadcast(elem, from)),
            Elem::F16 => {
                // The other lanes are loaded as zero.
                let first = self.load(elem, from, 1);
                self.across_lanes(Binary::Or, first)
            }
            _ => {
                let scalar = self.load_int(elem, from);
                self.define(Type::I32, Op::SplatInt(scalar))
            }
        }
    }

    pub fn gather(&mut self, elem: Elem, from: Address, index: Value) -> Value {
        self.define(elem.vector_type(), Op::Gather { elem, from, index })
    }

    /// Stores the first `lanes` lanes. An integer that does not fit a narrow element saturates.
    pub fn store(&mut self, elem: Elem, to: Address, value: Value, lanes: usize) {
        self.push(match elem.narrow_range() {
            Some((min, max)) => {
                Stmt::StoreNarrow(StoreNarrow { elem, to, values: vec![value], lanes, add: 0, min, max })
            }
            None => Stmt::Store { elem, to, value, lanes },
        });
    }

    pub fn unary(&mut self, op: Unary, a: Value) -> Value {
        let ty = match (op, self.type_of(a)) {
            (Unary::RoundToInt | Unary::RoundOrLeast | Unary::TruncateToInt, _) | (Unary::Bitcast, Type::F32) => {
                Type::I32
            }
            _ => Type::F32,
        };
        self.define(ty, Op::Unary(op, a))
    }

    pub fn binary(&mut self, op: Binary, a: Value, b: Value) -> Value {
        self.define(self.type_of(a), Op::Binary(op, a, b))
    }

    pub fn with_i32(&mut self, op: Binary, a: Value, constant: i32) -> Value {
        if constant == 0 && matches!(op, Binary::Add | Binary::Sub | Binary::ShiftLeft | Binary::ShiftRight) {
            return a;
        }
        let b = self.i32(constant);
        self.binary(op, a, b)
    }

    pub fn with_f32(&mut self, op: Binary, a: Value, constant: f32) -> Value {
        let b = self.f32(constant);
        self.binary(op, a, b)
    }

    pub fn add(&mut self, a: Value, b: Value) -> Value {
        self.binary(Binary::Add, a, b)
    }

    pub fn sub(&mut self, a: Value, b: Value) -> Value {
        self.binary(Binary::Sub, a, b)
    }

    pub fn mul(&mut self, a: Value, b: Value) -> Value {
        self.binary(Binary::Mul, a, b)
    }

    /// `a * b + c`, on floats or on integers.
    pub fn mul_add(&mut self, a: Value, b: Value, c: Value) -> Value {
        if self.type_of(a) == Type::F32 {
            return self.define(Type::F32, Op::MulAdd(a, b, c));
        }
        let product = self.mul(a, b);
        self.add(product, c)
    }

    pub fn compare(&mut self, op: Compare, a: Value, b: Value) -> Value {
        self.define(Type::I32, Op::Compare(op, a, b))
    }

    pub fn select(&mut self, mask: Value, a: Value, b: Value) -> Value {
        self.define(self.type_of(a), Op::Select { mask, a, b })
    }

    pub fn dot(&mut self, kind: Dot, acc: Value, a: Value, b: Value) -> Value {
        self.define(Type::I32, Op::Dot { kind, acc, a, b })
    }

    /// `value` in its first `lanes` lanes and `other` in the rest.
    pub fn first_lanes_or(&mut self, lanes: usize, value: Value, other: Value) -> Value {
        if lanes == self.lanes() {
            return value;
        }
        let (numbers, end) = (self.define(Type::I32, Op::LaneNumbers), self.i32(lanes as i32));
        let mask = self.compare(Compare::Less, numbers, end);
        self.select(mask, value, other)
    }

    /// Reduces the lanes with `op`, leaving the result in all of them.
    pub fn across_lanes(&mut self, op: Binary, value: Value) -> Value {
        self.across_lanes_with(value, |b, x, y| b.binary(op, x, y))
    }

    pub fn across_lanes_with(&mut self, value: Value, combine: impl Fn(&mut Builder, Value, Value) -> Value) -> Value {
        (0..self.lanes().ilog2()).fold(value, |value, step| {
            let swapped = self.define(self.type_of(value), Op::SwapLanes { value, distance: 1 << step });
            combine(self, value, swapped)
        })
    }
}
