//! The ops and statements of a kernel.
//!
//! A kernel is in SSA form with structured loops. Every vector has [`Cpu::lanes`](crate::Cpu::lanes) lanes of 32 bits:
//! narrower elements widen as they are loaded and narrow as they are stored. No access needs more alignment than its
//! element's.

#[derive(Clone, Debug, PartialEq)]
pub struct Kernel {
    /// Says what the kernel does, for listings and profiles. It need not be unique, nor an identifier.
    pub name: String,
    pub params: usize,
    /// The type of each [`Value`].
    pub types: Vec<Type>,
    pub body: Vec<Stmt>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub u32);

impl Value {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    /// One signed 64-bit integer.
    Int,
    Ptr,
    /// A vector of floats.
    F32,
    /// A vector of integers, of masks (all bits set or none), or of bytes packed for a [`Dot`].
    I32,
}

/// An element in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Elem {
    I8,
    U8,
    I16,
    I32,
    /// Only scalar loads and stores reach these.
    I64,
    F16,
    F32,
}

impl Elem {
    pub fn bytes(self) -> usize {
        match self {
            Elem::I8 | Elem::U8 => 1,
            Elem::I16 | Elem::F16 => 2,
            Elem::I32 | Elem::F32 => 4,
            Elem::I64 => 8,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Elem::F16 | Elem::F32)
    }

    /// The vector that a load of this element gives.
    pub fn vector_type(self) -> Type {
        if self.is_float() { Type::F32 } else { Type::I32 }
    }

    /// The least and greatest value of an element that a [`Stmt::StoreNarrow`] can write.
    pub fn narrow_range(self) -> Option<(i16, i16)> {
        match self {
            Elem::I8 => Some((-128, 127)),
            Elem::U8 => Some((0, 255)),
            Elem::I16 => Some((i16::MIN, i16::MAX)),
            _ => None,
        }
    }
}

/// A pointer plus a constant number of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub base: Value,
    pub offset: i64,
}

impl From<Value> for Address {
    fn from(base: Value) -> Address {
        Address { base, offset: 0 }
    }
}

impl std::ops::Add<usize> for Address {
    type Output = Address;

    fn add(self, bytes: usize) -> Address {
        self.shifted(bytes as i64)
    }
}

impl Address {
    pub fn shifted(self, bytes: i64) -> Address {
        Address { base: self.base, offset: self.offset + bytes }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Stmt {
    Let(Value, Op),
    /// Writes the first `lanes` lanes as `I32`, `F32` or `F16` (to nearest, ties to even), and no other byte.
    Store {
        elem: Elem,
        to: Address,
        value: Value,
        lanes: usize,
    },
    StoreNarrow(StoreNarrow),
    /// Writes the low bits of an `Int`.
    StoreInt {
        elem: Elem,
        to: Address,
        value: Value,
    },
    /// Hints that this address, which may be outside every buffer, will soon be read.
    Prefetch(Address),
    Loop(Loop),
}

/// Writes `clamp(saturate_to_i16(lane) + add, min, max)` as `I8`, `U8` or `I16`, for the first `lanes` lanes of
/// `values` laid end to end.
///
/// It takes up to four vectors, so that a back end adds and clamps once, on whole packed registers. `lanes` ends in the
/// last of them, and `min..=max` lies within the element's range.
#[derive(Clone, Debug, PartialEq)]
pub struct StoreNarrow {
    pub elem: Elem,
    pub to: Address,
    pub values: Vec<Value>,
    pub lanes: usize,
    pub add: i16,
    pub min: i16,
    pub max: i16,
}

/// Runs `body` `count` times, and not at all if that is 0 or less, so it also serves as an `if`.
#[derive(Clone, Debug, PartialEq)]
pub struct Loop {
    pub count: Value,
    pub carried: Vec<Carried>,
    pub body: Vec<Stmt>,
}

/// A value that changes from one iteration to the next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Carried {
    /// From before the loop.
    pub initial: Value,
    /// Defined by the loop, for its body.
    pub current: Value,
    /// From the body or from before the loop. All carried values change at once.
    pub next: Value,
    /// Defined by the loop, for what follows it.
    pub result: Value,
}

/// A computation with no effect. Constants cost no register until a back end chooses to give them one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// The kernel's nth pointer. It may be asked for anywhere, and more than once.
    Param(usize),
    /// A pointer plus an `Int` of bytes. It may leave its buffer, as long as no access does.
    Advance(Value, Value),

    Int(i64),
    IntBinary(IntOp, Value, Value),
    /// Any integer element, extended by its own signedness.
    LoadInt(Elem, Address),
    /// The low 32 bits of an `Int` in every lane of an `I32`.
    SplatInt(Value),
    /// The nearest float to an `Int`, in every lane.
    SplatIntAsFloat(Value),
    /// The first lane as an `Int`. A float is truncated; outside the range of `Int` the result is unspecified.
    FirstLane(Value),

    /// These bits in every lane.
    Splat(u32),
    /// 0, 1, 2, … as an `I32`.
    LaneNumbers,
    /// Reads `lanes` elements and no other byte, and widens them. The other lanes are zero.
    Load {
        elem: Elem,
        from: Address,
        lanes: usize,
    },
    /// One `I32` or `F32` in every lane. An `I32` needs no alignment.
    Broadcast(Elem, Address),
    /// Two `F32` in every pair of lanes.
    BroadcastPair(Address),
    /// Two `I8` for each lane, each widened to 16 bits.
    LoadBytePairs(Address),
    /// For every lane, one of the two vectors' worth of `I32` at `from`, by the low bits of `index`.
    PickLanes {
        from: Address,
        index: Value,
    },
    /// For every lane, the `I32` or `F32` at `from + 4 * index`.
    Gather {
        elem: Elem,
        from: Address,
        index: Value,
    },

    Unary(Unary, Value),
    Binary(Binary, Value, Value),
    /// `a * b + c` on floats. Machine code rounds once; C and WebAssembly may round twice.
    MulAdd(Value, Value, Value),
    /// A mask. Every comparison with a NaN is false.
    Compare(Compare, Value, Value),
    /// `mask ? a : b`, lane by lane.
    Select {
        mask: Value,
        a: Value,
        b: Value,
    },
    /// `acc` plus the products that `kind` says, wrapping.
    Dot {
        kind: Dot,
        acc: Value,
        a: Value,
        b: Value,
    },

    /// Lane `i` becomes lane `i ^ distance`, a power of two.
    SwapLanes {
        value: Value,
        distance: usize,
    },
    /// In each 128 bits, the elements of the lower or upper half of `a` and of `b` in turn. They have 1 or 2 `bytes`.
    Interleave {
        bytes: usize,
        upper: bool,
        a: Value,
        b: Value,
    },
    /// Takes 16 lanes for a matrix of 4 by 4, and transposes it.
    TransposeLanes(Value),
    /// The sum of each pair of neighbouring floats: those of the first vector, and then those of the second.
    AddPairs(Value, Value),
    /// One lane in every lane.
    SplatLane(Value, usize),
    /// The lower or upper half of `a`, then the same half of `b`.
    ZipHalves {
        upper: bool,
        a: Value,
        b: Value,
    },
}

/// Arithmetic on two `Int`s. It wraps, and never traps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum IntOp {
    Add,
    Sub,
    Mul,
    /// Truncates. Division by zero gives 0.
    Div,
    Min,
    Max,
    And,
    Or,
    Xor,
    /// Shifts use the low six bits of their count.
    ShiftLeft,
    /// Keeps the sign.
    ShiftRight,
    /// 1 or 0.
    Less,
    /// 1 or 0.
    Equal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    Sqrt,
    Floor,
    /// To the nearest whole float, ties to even.
    Round,
    /// `I32` to the nearest `F32`.
    ToFloat,
    /// `F32` to the nearest `I32`, ties to even. For a NaN or outside the range the lane is unspecified.
    RoundToInt,
    /// As `RoundToInt`, but a quiet NaN, and a float below the range, give the least `I32`.
    RoundOrLeast,
    /// `F32` to `I32`, toward zero. For a NaN or outside the range the lane is unspecified.
    TruncateToInt,
    /// `F32` to `I32` or back, with the same bits.
    Bitcast,
}

/// Lane by lane, on two vectors of one type. Integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Floats only.
    Div,
    /// A NaN in the second operand gives NaN; one in the first alone gives either operand. So may zeros of both signs.
    Min,
    /// As [`Binary::Min`].
    Max,
    /// The three bitwise ops take floats too.
    And,
    Or,
    Xor,
    /// Shifts take a count from 0 to 31 in each lane; with another, the lane is unspecified.
    ShiftLeft,
    /// Keeps the sign.
    ShiftRight,
    ShiftRightUnsigned,
    /// `(a * b + 2^30) >> 31`, exactly. Unspecified where both are the least integer.
    MulQ31,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Compare {
    Equal,
    Less,
    LessOrEqual,
}

/// How a dot product reads the bits of its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dot {
    /// Each lane of `a` and `b` holds two i16: `vpdpwssd`, or `vpmaddwd` and an add.
    I16Pairs,
    /// Each lane of `a` holds four u8, and of `b` four i8: `vpdpbusd`.
    U8S8Quads,
    /// The same where no byte of `a` is above 127, or else the lane is unspecified: WebAssembly's relaxed dot product.
    U7S8Quads,
    /// `acc` holds two i16 in each lane, and each gains two products of u8 in `a` and i8 in `b`: `vpmaddubsw` and an add.
    /// This one saturates, as it adds the two products to each other.
    U8S8Pairs,
    /// Each lane of `a` and `b` holds four i8: `sdot`.
    S8Quads,
    /// `a` and `b` each hold two rows of eight i8; lane `2i + j` gains row `i` of `a` times row `j` of `b`: `smmla`.
    S8Matrix,
    /// `a` and `b` hold eight i16; the lower or upper four of `a` are each multiplied by one `element` of `b`: `smlal`.
    I16ByElement { upper: bool, element: u8 },
}

impl Dot {
    /// How many products it adds to each lane.
    pub fn products(self) -> usize {
        match self {
            Dot::I16ByElement { .. } => 1,
            Dot::I16Pairs => 2,
            Dot::U8S8Pairs | Dot::U8S8Quads | Dot::U7S8Quads | Dot::S8Quads => 4,
            Dot::S8Matrix => 8,
        }
    }
}

impl Op {
    /// Calls `visit` on each value that the op reads.
    pub fn operands(&self, mut visit: impl FnMut(Value)) {
        match *self {
            Op::Param(_) | Op::Int(_) | Op::Splat(_) | Op::LaneNumbers => {}
            Op::LoadInt(_, from)
            | Op::Load { from, .. }
            | Op::Broadcast(_, from)
            | Op::LoadBytePairs(from)
            | Op::BroadcastPair(from) => visit(from.base),
            Op::SplatInt(a)
            | Op::SplatIntAsFloat(a)
            | Op::FirstLane(a)
            | Op::Unary(_, a)
            | Op::TransposeLanes(a)
            | Op::SwapLanes { value: a, .. }
            | Op::SplatLane(a, _) => visit(a),
            Op::Advance(a, b)
            | Op::IntBinary(_, a, b)
            | Op::Gather { from: Address { base: a, .. }, index: b, .. }
            | Op::PickLanes { from: Address { base: a, .. }, index: b }
            | Op::Interleave { a, b, .. }
            | Op::Binary(_, a, b)
            | Op::Compare(_, a, b)
            | Op::AddPairs(a, b)
            | Op::ZipHalves { a, b, .. } => [a, b].into_iter().for_each(visit),
            Op::MulAdd(a, b, c) | Op::Select { mask: a, a: b, b: c } | Op::Dot { acc: a, a: b, b: c, .. } => {
                [a, b, c].into_iter().for_each(visit)
            }
        }
    }
}

impl Stmt {
    /// Calls `visit` on each value that the statement reads, and that the statements inside it read.
    pub fn operands(&self, visit: &mut impl FnMut(Value)) {
        match self {
            Stmt::Let(_, op) => op.operands(visit),
            Stmt::Store { to, value, .. } | Stmt::StoreInt { to, value, .. } => {
                visit(to.base);
                visit(*value);
            }
            Stmt::StoreNarrow(store) => {
                visit(store.to.base);
                store.values.iter().copied().for_each(visit);
            }
            Stmt::Prefetch(address) => visit(address.base),
            Stmt::Loop(repeat) => {
                visit(repeat.count);
                repeat.carried.iter().for_each(|carried| visit(carried.initial));
                repeat.body.iter().for_each(|stmt| stmt.operands(visit));
                repeat.carried.iter().for_each(|carried| visit(carried.next));
            }
        }
    }
}

impl IntOp {
    pub fn apply(self, a: i64, b: i64) -> i64 {
        match self {
            IntOp::Add => a.wrapping_add(b),
            IntOp::Sub => a.wrapping_sub(b),
            IntOp::Mul => a.wrapping_mul(b),
            IntOp::Div if b == 0 => 0,
            IntOp::Div => a.wrapping_div(b),
            IntOp::Min => a.min(b),
            IntOp::Max => a.max(b),
            IntOp::And => a & b,
            IntOp::Or => a | b,
            IntOp::Xor => a ^ b,
            IntOp::ShiftLeft => a.wrapping_shl(b as u32),
            IntOp::ShiftRight => a.wrapping_shr(b as u32),
            IntOp::Less => (a < b).into(),
            IntOp::Equal => (a == b).into(),
        }
    }
}
