//! Prints a kernel as a C function, free of undefined behaviour.
//!
//! Integers wrap by way of unsigned types. Pointers are `uintptr_t`, since a kernel may move one out of its buffer.

use planish_kernel::{Address, Binary, Compare, Elem, IntOp, Kernel, Loop, Op, Stmt, StoreNarrow, Type, Unary, Value};

use super::helium;

/// The parameters and the body: all of a definition but its name. A kernel that `has_vectors` gets Helium's intrinsics.
pub fn function(kernel: &Kernel, has_vectors: bool) -> String {
    let names = (0..kernel.types.len()).map(|index| format!("v{index}")).collect();
    let (constants, is_param_used) = (vec![None; kernel.types.len()], vec![false; kernel.params]);
    let mut printer =
        KernelPrinter { kernel, has_vectors, names, constants, is_param_used, text: String::new(), depth: 1 };
    printer.block(&kernel.body);
    let params: Vec<_> = (0..kernel.params).map(|index| format!("uintptr_t arg{index}")).collect();
    let params = if params.is_empty() { "void".to_owned() } else { params.join(", ") };
    let unused = (0..kernel.params).filter(|&index| !printer.is_param_used[index]);
    let unused: String = unused.map(|index| format!("    (void)arg{index};\n")).collect();
    format!("({params})\n{{\n{unused}{}}}\n", printer.text)
}

pub struct KernelPrinter<'k> {
    kernel: &'k Kernel,
    has_vectors: bool,
    /// What stands for each value: a variable, a parameter or a literal.
    names: Vec<String>,
    /// Of the `I32` values.
    constants: Vec<Option<i32>>,
    is_param_used: Vec<bool>,
    text: String,
    depth: usize,
}

fn suffix(elem: Elem) -> &'static str {
    match elem {
        Elem::I8 => "i8",
        Elem::U8 => "u8",
        Elem::I16 => "i16",
        Elem::I32 => "i32",
        Elem::I64 => "i64",
        Elem::F16 => "f16",
        Elem::F32 => "f32",
    }
}

pub fn integer(number: i64) -> String {
    match number {
        i64::MIN => "INT64_MIN".into(),
        _ if number < 0 => format!("({number})"),
        _ => number.to_string(),
    }
}

fn float(bits: u32) -> String {
    match f32::from_bits(bits) {
        x if !x.is_finite() => format!("float_of({bits:#x}u)"),
        x if x.is_sign_negative() => format!("({x:?}f)"),
        x => format!("{x:?}f"),
    }
}

impl KernelPrinter<'_> {
    fn line(&mut self, line: &str) {
        self.text += &format!("{}{line}\n", "    ".repeat(self.depth));
    }

    pub fn constant(&self, value: Value) -> Option<i32> {
        self.constants[value.index()]
    }

    pub fn name(&self, value: Value) -> &str {
        &self.names[value.index()]
    }

    fn ty(&self, value: Value) -> Type {
        self.kernel.types[value.index()]
    }

    fn c_type(&self, value: Value) -> &'static str {
        match self.ty(value) {
            Type::Int => "int64_t",
            Type::Ptr => "uintptr_t",
            Type::F32 => "float",
            Type::I32 if self.has_vectors => helium::TYPE,
            Type::I32 => "int32_t",
        }
    }

    pub fn address(&self, Address { base, offset }: Address) -> String {
        match offset {
            0 => self.name(base).into(),
            ..0 => format!("{} - {}", self.name(base), offset.unsigned_abs()),
            _ => format!("{} + {offset}", self.name(base)),
        }
    }

    fn store(&mut self, elem: Elem, to: Address, value: &str) {
        let elem = if elem == Elem::U8 { Elem::I8 } else { elem };
        self.line(&format!("store_{}({}, {value});", suffix(elem), self.address(to)));
    }

    fn block(&mut self, block: &[Stmt]) {
        for stmt in block {
            match *stmt {
                Stmt::Let(value, ref op) => self.define(value, op),
                Stmt::Store { elem, to, value, lanes } if self.has_vectors => {
                    self.line(&helium::store(elem, &self.address(to), self.name(value), lanes));
                }
                Stmt::Store { elem, to, value, .. } | Stmt::StoreInt { elem, to, value } => {
                    self.store(elem, to, &self.names[value.index()].clone());
                }
                Stmt::StoreNarrow(ref store) => self.store_narrow(store),
                Stmt::Prefetch(address) => self.line(&format!("(void){};", self.name(address.base))),
                Stmt::Loop(ref repeat) => self.repeat(repeat),
            }
        }
    }

    fn store_narrow(&mut self, &StoreNarrow { elem, to, ref values, lanes, add, min, max }: &StoreNarrow) {
        // Saturating to 16 bits, adding and clamping come to one clamp before the addition.
        let ends = [i16::MIN, i16::MAX].map(|end| end.saturating_add(add).clamp(min, max));
        let [low, high] = ends.map(|end| i32::from(end) - i32::from(add));
        let sum = if add == 0 { String::new() } else { format!(" + {}", integer(add.into())) };
        let width = if self.has_vectors { helium::LANES } else { 1 };
        for (first, &value) in (0..).step_by(width).zip(values) {
            let (to, value) = (to + first * elem.bytes(), self.name(value));
            if self.has_vectors {
                let narrowed = helium::clamp_and_add(value, [low, high], add);
                self.line(&helium::store(elem, &self.address(to), &narrowed, lanes - first));
            } else {
                self.store(elem, to, &format!("clamp({value}, {low}, {high}){sum}"));
            }
        }
    }

    fn define(&mut self, value: Value, op: &Op) {
        self.names[value.index()] = match *op {
            Op::Param(index) => {
                self.is_param_used[index] = true;
                format!("arg{index}")
            }
            Op::Int(number) => integer(number),
            Op::Splat(bits) if self.ty(value) == Type::F32 => float(bits),
            Op::Splat(bits) => {
                self.constants[value.index()] = Some(bits.cast_signed());
                let number = integer(bits.cast_signed().into());
                if self.has_vectors { helium::splat(&number) } else { number }
            }
            Op::LaneNumbers if !self.has_vectors => "0".into(),
            _ => {
                let of_vectors = if self.has_vectors { helium::expression(self, op) } else { None };
                let (ty, expression) = (self.c_type(value), of_vectors.unwrap_or_else(|| self.expression(op)));
                return self.line(&format!("{ty} {} = {expression};", self.name(value)));
            }
        };
    }

    /// A carried value is one variable, which holds the result after the loop.
    fn repeat(&mut self, Loop { count, carried, body }: &Loop) {
        for each in carried {
            let (ty, variable) = (self.c_type(each.current), self.name(each.current).to_owned());
            self.line(&format!("{ty} {variable} = {};", self.name(each.initial)));
            self.names[each.result.index()] = variable;
        }
        let (counter, count) = (format!("n{}", self.depth), self.name(*count));
        let ty = if count.parse::<i32>().is_ok() { "int32_t" } else { "int64_t" };
        self.line(&format!("for ({ty} {counter} = {count}; {counter} > 0; {counter}--) {{"));
        self.depth += 1;
        self.block(body);
        let mut assignments = Vec::new();
        for each in carried.iter().filter(|each| each.next != each.current) {
            let (variable, mut next) = (self.name(each.current).to_owned(), self.name(each.next).to_owned());
            // All change at once, so one that takes another's value must save it first.
            if carried.iter().any(|other| other.current == each.next) {
                self.line(&format!("{} next_{variable} = {next};", self.c_type(each.current)));
                next = format!("next_{variable}");
            }
            assignments.push(format!("{variable} = {next};"));
        }
        assignments.iter().for_each(|assignment| self.line(assignment));
        self.depth -= 1;
        self.line("}");
    }

    fn expression(&self, op: &Op) -> String {
        let name = |value| self.name(value);
        match *op {
            Op::Advance(base, bytes) => format!("{} + (uintptr_t){}", name(base), name(bytes)),
            Op::IntBinary(op, a, b) => long_binary(op, name(a), name(b)),
            Op::LoadInt(elem, from) | Op::Load { elem, from, .. } | Op::Broadcast(elem, from) => {
                format!("load_{}({})", suffix(elem), self.address(from))
            }
            Op::Gather { elem, from, index } => {
                format!("load_{}({} + 4 * (uintptr_t){})", suffix(elem), self.address(from), name(index))
            }
            Op::SplatInt(a) => format!("(int32_t){}", name(a)),
            Op::SplatIntAsFloat(a) | Op::Unary(Unary::ToFloat, a) => format!("(float){}", name(a)),
            Op::FirstLane(a) if self.ty(a) == Type::F32 => format!("truncate_i64({})", name(a)),
            Op::FirstLane(a) => name(a).into(),
            Op::Unary(Unary::Sqrt, a) => format!("square_root({})", name(a)),
            Op::Unary(Unary::Floor, a) => format!("round_down({})", name(a)),
            Op::Unary(Unary::Round, a) => format!("round_to_even({})", name(a)),
            Op::Unary(Unary::RoundToInt, a) => format!("truncate_i32(round_to_even({}))", name(a)),
            Op::Unary(Unary::RoundOrLeast, a) => format!("round_or_least({})", name(a)),
            Op::Unary(Unary::TruncateToInt, a) => format!("truncate_i32({})", name(a)),
            Op::Unary(Unary::Bitcast, a) if self.ty(a) == Type::F32 => format!("(int32_t)bits_of({})", name(a)),
            Op::Unary(Unary::Bitcast, a) => format!("float_of((uint32_t){})", name(a)),
            Op::Binary(op, a, b) => lane_binary(op, self.ty(a) == Type::F32, name(a), name(b)),
            Op::MulAdd(a, b, c) => format!("{} * {} + {}", name(a), name(b), name(c)),
            Op::Compare(op, a, b) if self.ty(a) == Type::I32 => match op {
                Compare::Equal => format!("-is_equal({}, {})", name(a), name(b)),
                Compare::Less => format!("-is_less({}, {})", name(a), name(b)),
                Compare::LessOrEqual => format!("is_less({}, {}) - 1", name(b), name(a)),
            },
            Op::Compare(Compare::Equal, a, b) => format!("-({} == {})", name(a), name(b)),
            Op::Compare(Compare::Less, a, b) => format!("-({} < {})", name(a), name(b)),
            Op::Compare(Compare::LessOrEqual, a, b) => format!("-({} <= {})", name(a), name(b)),
            Op::Select { mask, a, b } => format!("{} ? {} : {}", name(mask), name(a), name(b)),
            Op::Param(_) | Op::Int(_) | Op::Splat(_) | Op::LaneNumbers => unreachable!("these need no variable"),
            Op::Interleave { .. }
            | Op::TransposeLanes(_)
            | Op::PickLanes { .. }
            | Op::LoadBytePairs(_)
            | Op::BroadcastPair(_)
            | Op::AddPairs(..)
            | Op::Dot { .. }
            | Op::SwapLanes { .. }
            | Op::SplatLane(..)
            | Op::ZipHalves { .. } => {
                unreachable!("the verifier refuses `{op}` for C")
            }
        }
    }
}

fn long_binary(op: IntOp, a: &str, b: &str) -> String {
    let wrapping = |sign: &str| format!("(int64_t)((uint64_t){a} {sign} (uint64_t){b})");
    match op {
        IntOp::Add => wrapping("+"),
        IntOp::Sub => wrapping("-"),
        IntOp::Mul => wrapping("*"),
        IntOp::Div => format!("divide_i64({a}, {b})"),
        IntOp::Min => format!("is_less({a}, {b}) ? {a} : {b}"),
        IntOp::Max => format!("is_less({b}, {a}) ? {a} : {b}"),
        IntOp::And => format!("{a} & {b}"),
        IntOp::Or => format!("{a} | {b}"),
        IntOp::Xor => wrapping("^"),
        IntOp::ShiftLeft => format!("(int64_t)((uint64_t){a} << ({b} & 63))"),
        IntOp::ShiftRight => format!("(int64_t){a} >> ({b} & 63)"),
        IntOp::Less => format!("is_less({a}, {b})"),
        IntOp::Equal => format!("is_equal({a}, {b})"),
    }
}

fn lane_binary(op: Binary, is_float: bool, a: &str, b: &str) -> String {
    let wrapping = |sign: &str| format!("(int32_t)((uint32_t){a} {sign} (uint32_t){b})");
    let arithmetic = |sign: &str| if is_float { format!("{a} {sign} {b}") } else { wrapping(sign) };
    let bitwise =
        |sign: &str| if is_float { format!("float_of(bits_of({a}) {sign} bits_of({b}))") } else { wrapping(sign) };
    match op {
        Binary::Add => arithmetic("+"),
        Binary::Sub => arithmetic("-"),
        Binary::Mul if is_float => format!("multiply({a}, {b})"),
        Binary::Mul => wrapping("*"),
        Binary::Div => format!("{a} / {b}"),
        Binary::Min if is_float => format!("{a} < {b} ? {a} : {b}"),
        Binary::Max if is_float => format!("{a} > {b} ? {a} : {b}"),
        Binary::Min => long_binary(IntOp::Min, a, b),
        Binary::Max => long_binary(IntOp::Max, a, b),
        Binary::And => bitwise("&"),
        Binary::Or => bitwise("|"),
        Binary::Xor => bitwise("^"),
        Binary::ShiftLeft => format!("(int32_t)((uint32_t){a} << ({b} & 31))"),
        Binary::ShiftRight => format!("(int32_t){a} >> ({b} & 31)"),
        Binary::ShiftRightUnsigned => format!("(int32_t)((uint32_t){a} >> ({b} & 31))"),
        Binary::MulQ31 => format!("high_product({a}, {b})"),
    }
}
