//! Seeded random kernels that use every op, and whose results are the same on any correct machine.

use half::f16;
use planish_kernel::Type::{F32, I32, Int};
use planish_kernel::*;
use planish_testbed::Buffers;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::{port, program};

/// The size of each input, of the constants and of the workspace.
const SOURCE_BYTES: usize = 5000;
/// Inputs and outputs each come as integers, floats and half floats.
const OUTPUTS: usize = 3;
const CONSTANTS: usize = 6;
const WORKSPACE: usize = 7;
const MAX_REPEATS: usize = 3;

const EDGE_INTS: [i64; 16] =
    [0, 1, -1, 2, 63, 127, -128, 128, 255, 4095, 4096, 1 << 31, -(1 << 31), 0x1_2345_6789, i64::MIN, i64::MAX];

pub fn case(cpu: Cpu, seed: u64) -> (Program, Buffers) {
    let mut writer = Writer { rng: SmallRng::seed_from_u64(seed), values: Vec::new(), written: [0; 3], depth: 0 };
    let mut b = Builder::new(cpu);
    let statements = *[3, 10, 40, 120].choose(&mut writer.rng).unwrap();
    writer.block(&mut b, statements);
    writer.store_unread(&mut b, 0);

    let Writer { mut rng, written, .. } = writer;
    let mut float = || rng.random_range(0.01..300.0_f32) * if rng.random() { 1.0 } else { -1.0 };
    let floats = (0..SOURCE_BYTES / 4).flat_map(|_| float().to_le_bytes()).collect();
    let halves = (0..SOURCE_BYTES / 2).flat_map(|_| f16::from_f32(float()).to_le_bytes()).collect();
    let mut bytes = || (0..SOURCE_BYTES).map(|_| rng.random()).collect();
    let ports = |sizes: [usize; 3]| {
        let elems = [Elem::U8, Elem::F32, Elem::F16].into_iter().zip(sizes);
        elems.map(|(elem, bytes)| port("", elem, bytes / elem.bytes())).collect()
    };
    let ports = [ports([SOURCE_BYTES; 3]), ports(written)];
    (program(cpu, b.finish(format!("seed {seed}")), ports, bytes(), SOURCE_BYTES), vec![bytes(), floats, halves])
}

/// Machines differ in which NaN they make.
pub fn unify_nans(mut outputs: Buffers) -> Buffers {
    outputs[1].as_chunks_mut().0.iter_mut().filter(|x| f32::from_le_bytes(**x).is_nan()).for_each(|x| x.fill(0xFF));
    outputs[2].as_chunks_mut().0.iter_mut().filter(|x| f16::from_le_bytes(**x).is_nan()).for_each(|x| x.fill(0xFF));
    outputs
}

struct Writer {
    rng: SmallRng,
    /// The values in scope, and whether each has been read.
    values: Vec<(Value, bool)>,
    written: [usize; 3],
    depth: usize,
}

fn stream(elem: Elem) -> usize {
    match elem {
        Elem::F32 => 1,
        Elem::F16 => 2,
        _ => 0,
    }
}

impl Writer {
    fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.rng).unwrap()
    }

    fn lanes(&mut self, b: &Builder) -> usize {
        if self.rng.random() { b.lanes() } else { self.rng.random_range(1..=b.lanes()) }
    }

    /// The same place by another way, with an offset that may be out of an instruction's reach.
    fn disguise(&mut self, b: &mut Builder, address: Address) -> Address {
        let shift = self.one_of(&[0, 0, 0, 0, 0, 0, 1, -16, 300, -70_000, 1 << 20, 1 << 33]);
        b.rebase(address.shifted(-shift)).shifted(shift)
    }

    /// Where to read `bytes`: often right beside a guard page.
    fn source(&mut self, b: &mut Builder, elem: Elem, bytes: usize) -> Address {
        let param = if elem.is_float() { stream(elem) } else { self.one_of(&[0, 0, CONSTANTS, WORKSPACE]) };
        let last = (SOURCE_BYTES - bytes) / elem.bytes();
        let anywhere = self.rng.random_range(0..=last);
        let address = b.param(param) + elem.bytes() * self.one_of(&[0, last, anywhere, anywhere % 64]);
        self.disguise(b, address)
    }

    /// Where to write `bytes`, with a gap after the last such place.
    fn sink(&mut self, b: &mut Builder, elem: Elem, bytes: usize) -> Address {
        let written = &mut self.written[stream(elem)];
        let offset = written.next_multiple_of(elem.bytes()) + elem.bytes();
        *written = offset + bytes;
        let address = b.param(OUTPUTS + stream(elem)) + offset;
        self.disguise(b, address)
    }

    /// A load or a constant. Such a float is finite, small, and not -0.
    fn leaf(&mut self, b: &mut Builder, ty: Type) -> Value {
        let word = if ty == F32 { Elem::F32 } else { Elem::I32 };
        match (ty, self.rng.random_range(0..8)) {
            (Int, 0..4) => b.int(self.one_of(&EDGE_INTS)),
            (Int, _) => {
                let elem = self.one_of(&[Elem::I8, Elem::U8, Elem::I16, Elem::I32, Elem::I64]);
                let from = self.source(b, elem, elem.bytes());
                b.load_int(elem, from)
            }
            (F32, 0 | 1) => b.f32(self.one_of(&[0.0, 1.0, -0.5, 2.5, 6.0, 1.0e-3, 255.5])),
            (_, 0 | 1) => b.i32(self.one_of(&EDGE_INTS) as i32),
            (_, 2) => {
                let from = self.source(b, word, 4);
                b.broadcast(word, from)
            }
            (_, 3 | 4) => {
                let from = self.source(b, word, 4 * b.lanes());
                b.load_vector(word, from)
            }
            _ => {
                let narrow = if ty == F32 { Elem::F16 } else { self.one_of(&[Elem::I8, Elem::U8, Elem::I16]) };
                let (elem, lanes) = (self.one_of(&[word, narrow, narrow]), self.lanes(b));
                let from = self.source(b, elem, lanes * elem.bytes());
                b.load(elem, from, lanes)
            }
        }
    }

    fn operand(&mut self, b: &mut Builder, ty: Type) -> Value {
        let known: Vec<usize> = (0..self.values.len()).filter(|&i| b.type_of(self.values[i].0) == ty).collect();
        if known.is_empty() || self.rng.random_ratio(1, 3) {
            let leaf = self.leaf(b, ty);
            let is_lane = ty != Int && b.cpu().arch() == Arch::Aarch64 && self.rng.random_ratio(1, 3);
            return if is_lane { b.define(ty, Op::SplatLane(leaf, self.rng.random_range(0..4))) } else { leaf };
        }
        let reach = self.one_of(&[2, known.len()]).min(known.len());
        let index = self.one_of(&known[known.len() - reach..]);
        self.values[index].1 = true;
        self.values[index].0
    }

    /// An operand for an op that is unspecified on NaN, on large floats or on zeros of both signs.
    fn tame(&mut self, b: &mut Builder, ty: Type) -> Value {
        if ty != F32 {
            return self.operand(b, ty);
        }
        if self.rng.random() {
            return self.leaf(b, ty);
        }
        let (wild, limit, other) = (self.operand(b, ty), b.f32(1.0e12), b.f32(1.5));
        let square = b.mul(wild, wild);
        let is_small = b.compare(Compare::Less, square, limit);
        let small = b.select(is_small, wild, other);
        b.with_f32(Binary::Add, small, 0.0)
    }

    fn scalar(&mut self, b: &mut Builder) -> Value {
        use IntOp::*;
        if self.rng.random_ratio(1, 6) {
            let ty = self.one_of(&[F32, I32]);
            let vector = self.tame(b, ty);
            return b.define(Int, Op::FirstLane(vector));
        }
        let op = self.one_of(&[Add, Sub, Mul, Div, Min, Max, And, Or, Xor, ShiftLeft, ShiftRight, Less, Equal]);
        let operands = (self.operand(b, Int), self.operand(b, Int));
        b.define(Int, Op::IntBinary(op, operands.0, operands.1))
    }

    fn binary(&mut self, b: &mut Builder, ty: Type) -> Value {
        use Binary::*;
        let special = if ty == F32 { Div } else { self.one_of(&[ShiftLeft, ShiftRight, ShiftRightUnsigned, MulQ31]) };
        let op = self.one_of(&[Add, Sub, Mul, Min, Max, And, Or, Xor, special, special, special]);
        let is_exact = matches!(op, Add | Sub | Mul | Div);
        let [x, mut y] = [(); 2].map(|()| if is_exact { self.operand(b, ty) } else { self.tame(b, ty) });
        match op {
            ShiftLeft | ShiftRight | ShiftRightUnsigned if self.rng.random() => y = b.i32(self.rng.random_range(0..32)),
            ShiftLeft | ShiftRight | ShiftRightUnsigned => y = b.with_i32(And, y, 31),
            MulQ31 if self.rng.random() => y = b.i32(self.rng.random::<i32>() | 1),
            MulQ31 => y = b.with_i32(Or, y, 1),
            _ => {}
        }
        b.binary(op, x, y)
    }

    fn unary(&mut self, b: &mut Builder) -> Value {
        use Unary::*;
        let op = self.one_of(&[Sqrt, Floor, Round, ToFloat, RoundToInt, RoundOrLeast, TruncateToInt, Bitcast, Bitcast]);
        let operand = match op {
            Sqrt | Floor | Round => self.operand(b, F32),
            ToFloat => self.operand(b, I32),
            RoundOrLeast => {
                let (wild, cap) = (self.operand(b, F32), b.f32(1.0e6));
                let quiet = b.add(wild, wild);
                b.binary(Binary::Min, cap, quiet)
            }
            Bitcast if self.rng.random() => self.operand(b, I32),
            _ => self.tame(b, F32),
        };
        b.unary(op, operand)
    }

    fn mask(&mut self, b: &mut Builder) -> Value {
        let (op, ty) = (self.one_of(&[Compare::Equal, Compare::Less, Compare::LessOrEqual]), self.one_of(&[F32, I32]));
        let (x, y) = (self.operand(b, ty), self.operand(b, ty));
        b.compare(op, x, y)
    }

    fn vector(&mut self, b: &mut Builder) -> Value {
        let ty = self.one_of(&[F32, I32]);
        let op = match self.rng.random_range(0..24) {
            0..6 => return self.binary(b, ty),
            6..9 => return self.unary(b),
            9 | 10 => return self.leaf(b, ty),
            11 => return self.mask(b),
            12 => Op::Select { mask: self.mask(b), a: self.operand(b, ty), b: self.operand(b, ty) },
            13..18 if ty == F32 => Op::MulAdd(self.operand(b, ty), self.operand(b, ty), self.operand(b, ty)),
            13..18 => {
                let by_element = Dot::I16ByElement { upper: self.rng.random(), element: self.rng.random_range(0..8) };
                let mut kinds = vec![
                    Dot::I16Pairs,
                    Dot::U8S8Pairs,
                    Dot::U8S8Quads,
                    Dot::U7S8Quads,
                    Dot::S8Quads,
                    Dot::S8Matrix,
                    by_element,
                ];
                kinds.retain(|&kind| b.cpu().has_dot(kind));
                let kind = self.one_of(&kinds);
                let (acc, a) = (self.operand(b, ty), self.operand(b, ty));
                let a = if kind == Dot::U7S8Quads { b.with_i32(Binary::And, a, 0x7F7F_7F7F) } else { a };
                Op::Dot { kind, acc, a, b: self.operand(b, ty) }
            }
            18 if ty == F32 => Op::SplatIntAsFloat(self.operand(b, Int)),
            18 => Op::SplatInt(self.operand(b, Int)),
            19 => {
                let elem = if ty == F32 { Elem::F32 } else { Elem::I32 };
                let bits = self.operand(b, I32);
                let index = b.with_i32(Binary::ShiftRight, bits, 28);
                Op::Gather { elem, from: self.source(b, elem, 64) + 32, index }
            }
            20 if ty == I32 && b.cpu().shuffles_bytes() && self.rng.random() => {
                Op::PickLanes { from: self.source(b, Elem::I32, 128), index: self.operand(b, I32) }
            }
            20 if ty == I32 && b.cpu().shuffles_bytes() && self.rng.random() => {
                Op::TransposeLanes(self.operand(b, I32))
            }
            20 if ty == I32 => Op::LaneNumbers,
            21 if ty == I32 && b.cpu().shuffles_bytes() && self.rng.random() => {
                let (bytes, upper) = (self.one_of(&[1, 2]), self.rng.random());
                Op::Interleave { bytes, upper, a: self.operand(b, I32), b: self.operand(b, I32) }
            }
            21 if ty == I32 => Op::LoadBytePairs(self.source(b, Elem::I8, 2 * b.lanes())),
            20 if b.cpu().has_lane_pairs() => Op::BroadcastPair(self.source(b, Elem::F32, 8)),
            21 if b.cpu().has_lane_pairs() => Op::AddPairs(self.operand(b, F32), self.operand(b, F32)),
            22 if b.cpu().arch() == Arch::Aarch64 => {
                Op::ZipHalves { upper: self.rng.random(), a: self.operand(b, ty), b: self.operand(b, ty) }
            }
            _ => {
                Op::SwapLanes { value: self.operand(b, ty), distance: 1 << self.rng.random_range(0..b.lanes().ilog2()) }
            }
        };
        b.define(ty, op)
    }

    fn store_narrow(&mut self, b: &mut Builder) {
        let (elem, count) = (self.one_of(&[Elem::I8, Elem::U8, Elem::I16]), self.rng.random_range(1..=4));
        // Shifted, most lanes escape saturation.
        let shift = self.one_of(&[0, 15, 23, 24]);
        let values = (0..count).map(|_| {
            let value = self.operand(b, I32);
            b.with_i32(Binary::ShiftRight, value, shift)
        });
        let values = values.collect();
        let lanes = (count - 1) * b.lanes() + self.lanes(b);
        let (least, most) = elem.narrow_range().unwrap();
        let (min, max) = (self.one_of(&[least, least / 2 + 3]), self.one_of(&[most, most / 2]));
        let (add, to) = (self.one_of(&[0, -128, 77, i16::MAX]), self.sink(b, elem, lanes * elem.bytes()));
        b.push(Stmt::StoreNarrow(StoreNarrow { elem, to, values, lanes, add, min, max }));
    }

    fn store(&mut self, b: &mut Builder, mut value: Value, whole: bool) {
        let elem = match (b.type_of(value), whole) {
            (Int, true) => Elem::I64,
            (Int, false) => self.one_of(&[Elem::I8, Elem::I16, Elem::I32]),
            (F32, false) => self.one_of(&[Elem::F32, Elem::F16]),
            (F32, true) => Elem::F32,
            _ => Elem::I32,
        };
        if b.type_of(value) == Int {
            let to = self.sink(b, elem, elem.bytes());
            return b.store_int(elem, to, value);
        }
        if elem == Elem::F16 && b.cpu() == Cpu::Avx512Vnni {
            // Bochs rounds ties wrongly, so they have a test of their own. An odd float is never one.
            let one = b.define(F32, Op::Splat(1));
            value = b.binary(Binary::Or, value, one);
        }
        let lanes = if whole { b.lanes() } else { self.rng.random_range(1..=b.lanes()) };
        let to = self.sink(b, elem, lanes * elem.bytes());
        b.store(elem, to, value, lanes);
    }

    /// Drops the values from `first` on, making sure that each has a say in the outputs.
    fn store_unread(&mut self, b: &mut Builder, first: usize) {
        for (value, _) in self.values.split_off(first).into_iter().filter(|(_, is_read)| !is_read) {
            self.store(b, value, true);
        }
    }

    /// A load that must not move past the store after it.
    fn exchange(&mut self, b: &mut Builder) -> Value {
        let place = b.param(WORKSPACE) + 4 * self.rng.random_range(0..16);
        let (new, old) = (self.operand(b, I32), b.load_vector(Elem::I32, place));
        b.store(Elem::I32, place, new, b.lanes());
        b.sub(new, old)
    }

    fn repeat(&mut self, b: &mut Builder, statements: usize) {
        let count = match self.rng.random() {
            true => b.int(self.rng.random_range(2..=MAX_REPEATS as i64)),
            false => {
                let any = self.operand(b, Int);
                let small = b.int_op_with(IntOp::And, any, 3);
                b.int_op_with(IntOp::Sub, small, self.rng.random_range(0..2))
            }
        };
        let types: Vec<Type> = (0..self.one_of(&[0, 1, 3, 8, 36])).map(|_| self.one_of(&[Int, F32, I32])).collect();
        let initial: Vec<Value> = types.iter().map(|&ty| self.operand(b, ty)).collect();
        let stride = 4 * b.lanes();
        let trace = [(self.sink(b, Elem::I32, MAX_REPEATS * stride), stride as i64)];
        let results = b.fold_dynamic(count, &trace, &initial, |b, at, current| {
            let first = self.values.len();
            self.values.extend(current.iter().map(|&value| (value, false)));
            self.depth += 1;
            self.block(b, statements);
            self.depth -= 1;
            let traced = self.operand(b, I32);
            b.store(Elem::I32, at[0], traced, b.lanes());
            let next = types.iter().map(|&ty| self.operand(b, ty)).collect();
            self.store_unread(b, first);
            next
        });
        self.values.extend(results.into_iter().map(|value| (value, false)));
    }

    fn block(&mut self, b: &mut Builder, statements: usize) {
        for _ in 0..statements {
            let value = match self.rng.random_range(0..32) {
                0..18 => self.vector(b),
                18..25 => self.scalar(b),
                25 => self.exchange(b),
                effect => {
                    let ty = self.one_of(&[Int, F32, F32, I32]);
                    match effect {
                        26 if self.depth < 3 => self.repeat(b, (statements / 3).min(20) + 1),
                        27 | 28 => self.store_narrow(b),
                        29 if ty == Int => {
                            let anywhere = self.source(b, Elem::U8, 1) + self.one_of(&[0, 1 << 20]);
                            b.push(Stmt::Prefetch(anywhere));
                        }
                        _ => {
                            let value = self.operand(b, ty);
                            self.store(b, value, false);
                        }
                    }
                    continue;
                }
            };
            self.values.push((value, false));
        }
    }
}
