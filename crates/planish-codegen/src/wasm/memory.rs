//! Loads and stores. None touches a byte beyond its lanes.

use planish_kernel::{Address, Elem, StoreNarrow, Value};
use wasm_encoder::Instruction::{self, *};
use wasm_encoder::{MemArg, ValType};

use super::select::{Reused, Selector};
use super::tree::{Expr, apply, int32};

/// Instructions hold offsets below this, and all buffers lie above it.
///
/// An instruction adds its offset without wrapping, but a kernel's pointer may lie before its buffer. With this much room
/// below every buffer, a pointer that such an offset brings back into one cannot have been negative.
pub const OFFSET_REACH: usize = 1 << 20;

const VECTOR_BYTES: usize = 16;

/// The immediate of a load or store, which promises no alignment.
pub fn at_offset(offset: u64) -> MemArg {
    MemArg { offset, align: 0, target: Default::default(), ordering: None }
}

/// The powers of two that make up `bytes`, largest first, each with its offset.
fn pieces(bytes: usize) -> impl Iterator<Item = (usize, usize)> {
    [16, 8, 4, 2, 1].into_iter().filter(move |size| bytes & size != 0).map(move |size| (size, bytes & !(2 * size - 1)))
}

impl Selector<'_> {
    /// An instruction whose first operand is an address.
    pub fn access<const N: usize>(
        &mut self,
        instruction: impl FnOnce(MemArg) -> Instruction<'static>,
        address: Address,
        others: [Expr; N],
    ) -> Expr {
        let (pointer, memarg) = self.split(address);
        Expr::Apply(instruction(memarg), [pointer].into_iter().chain(others).collect())
    }

    /// As [`Selector::access`], for an instruction that moves less than a whole vector to or from one.
    ///
    /// V8 adds the offset of such an instruction to the start of the memory, and keeps that sum for all others with the same
    /// offset, in every loop of the kernel. The registers run out, and the inner loops fill with spills. Added to the
    /// pointer instead, an offset costs one `lea` and nothing else.
    pub fn access_part<const N: usize>(
        &mut self,
        instruction: impl FnOnce(MemArg) -> Instruction<'static>,
        address: Address,
        others: [Expr; N],
    ) -> Expr {
        let pointer = self.pointer(address);
        Expr::Apply(instruction(at_offset(0)), [pointer].into_iter().chain(others).collect())
    }

    fn pointer(&mut self, Address { base, offset }: Address) -> Expr {
        match offset as i32 {
            0 => self.get(base),
            offset => apply(I32Add, [self.get(base), int32(offset)]),
        }
    }

    fn split(&mut self, Address { base, offset }: Address) -> (Expr, MemArg) {
        let near = offset.rem_euclid(OFFSET_REACH as i64);
        let pointer = match offset.wrapping_sub(near) as i32 {
            0 => self.get(base),
            far => self.reuse(Reused::Pointer(base, far), ValType::I32, |s| apply(I32Add, [s.get(base), int32(far)])),
        };
        (pointer, at_offset(near as u64))
    }

    pub fn load_int(&mut self, elem: Elem, from: Address) -> Expr {
        let load = match elem {
            Elem::I8 => I64Load8S,
            Elem::U8 => I64Load8U,
            Elem::I16 | Elem::F16 => I64Load16S,
            Elem::I32 | Elem::F32 => I64Load32S,
            Elem::I64 => I64Load,
        };
        self.access(load, from, [])
    }

    pub fn store_int(&mut self, elem: Elem, to: Address, value: Value) {
        let store = match elem.bytes() {
            1 => I64Store8,
            2 => I64Store16,
            4 => I64Store32,
            _ => I64Store,
        };
        let value = self.get(value);
        let store = self.access(store, to, [value]);
        self.perform(store);
    }

    pub fn load(&mut self, elem: Elem, from: Address, lanes: usize) -> Expr {
        let stored = match elem.bytes() {
            2 if lanes == 4 => self.access_part(V128Load16x4S, from, []),
            2 => apply(I32x4ExtendLowI16x8S, [self.load_bytes(from, 2 * lanes)]),
            size => self.load_bytes(from, size * lanes),
        };
        match elem {
            Elem::I8 => apply(I32x4ExtendLowI16x8S, [apply(I16x8ExtendLowI8x16S, [stored])]),
            Elem::U8 => apply(I32x4ExtendLowI16x8U, [apply(I16x8ExtendLowI8x16U, [stored])]),
            Elem::F16 => self.widen_halves(stored),
            Elem::I16 | Elem::I32 | Elem::F32 | Elem::I64 => stored,
        }
    }

    /// The other bytes of the vector are zero.
    fn load_bytes(&mut self, from: Address, bytes: usize) -> Expr {
        let mut vector = apply(V128Const(0), []);
        for (size, offset) in pieces(bytes) {
            let (from, lane) = (from + offset, (offset / size) as u8);
            vector = match (size, offset) {
                (16, _) => self.access(V128Load, from, []),
                (8, _) => self.access_part(V128Load64Zero, from, []),
                (4, 0) => self.access_part(V128Load32Zero, from, []),
                (4, _) => self.access_part(|memarg| V128Load32Lane { memarg, lane }, from, [vector]),
                (2, _) => self.access_part(|memarg| V128Load16Lane { memarg, lane }, from, [vector]),
                _ => self.access_part(|memarg| V128Load8Lane { memarg, lane }, from, [vector]),
            };
        }
        vector
    }

    pub fn gather(&mut self, from: Address, index: Value) -> Expr {
        let table = self.pointer(from);
        let (table, memarg) = (self.keep(ValType::I32, table), at_offset(0));
        let mut entry = |lane| {
            let index = apply(I32x4ExtractLane(lane), [self.get(index)]);
            apply(I32Add, [table.clone(), apply(I32Shl, [index, int32(2)])])
        };
        let first = apply(V128Load32Zero(memarg), [entry(0)]);
        (1..4).fold(first, |vector, lane| apply(V128Load32Lane { memarg, lane }, [entry(lane), vector]))
    }

    pub fn store(&mut self, elem: Elem, to: Address, value: Value, lanes: usize) {
        let mut vector = self.get(value);
        if elem == Elem::F16 {
            vector = self.narrow_to_halves(vector);
        }
        self.store_bytes(to, vector, lanes * elem.bytes());
    }

    pub fn store_narrow(&mut self, &StoreNarrow { elem, to, ref values, lanes, add, min, max }: &StoreNarrow) {
        let mut shorts = Vec::new();
        for pair in values.chunks(2) {
            let mut packed = apply(I16x8NarrowI32x4S, [self.get(pair[0]), self.get(pair[pair.len() - 1])]);
            if add != 0 {
                packed = apply(I16x8AddSatS, [packed, self.splat_narrow(Elem::I16, add)]);
            }
            shorts.push(self.keep(ValType::V128, packed));
        }
        let bytes = |narrow| vec![apply(narrow, [shorts[0].clone(), shorts[shorts.len() - 1].clone()])];
        let (vectors, [raise, lower]) = match elem {
            Elem::I8 => (bytes(I8x16NarrowI16x8S), [I8x16MaxS, I8x16MinS]),
            Elem::U8 => (bytes(I8x16NarrowI16x8U), [I8x16MaxU, I8x16MinU]),
            _ => (shorts, [I16x8MaxS, I16x8MinS]),
        };
        let (least, most) = elem.narrow_range().expect("the verifier has checked the element");
        for (mut vector, start) in vectors.into_iter().zip((0..).step_by(VECTOR_BYTES)) {
            if min != least {
                vector = apply(raise.clone(), [vector, self.splat_narrow(elem, min)]);
            }
            if max != most {
                vector = apply(lower.clone(), [vector, self.splat_narrow(elem, max)]);
            }
            self.store_bytes(to + start, vector, VECTOR_BYTES.min(lanes * elem.bytes() - start));
        }
    }

    /// A vector full of elements of one or two bytes.
    fn splat_narrow(&mut self, elem: Elem, constant: i16) -> Expr {
        self.splat(match elem.bytes() {
            1 => u32::from(constant as u8) * 0x0101_0101,
            _ => u32::from(constant as u16) * 0x0001_0001,
        })
    }

    fn store_bytes(&mut self, to: Address, vector: Expr, bytes: usize) {
        let vector = if bytes.is_power_of_two() { vector } else { self.keep(ValType::V128, vector) };
        for (size, offset) in pieces(bytes) {
            let (to, lane, vector) = (to + offset, (offset / size) as u8, vector.clone());
            let store = match (size, offset) {
                (16, _) => self.access(V128Store, to, [vector]),
                // As a float, the first lane is stored by a plain move.
                (8, _) => self.access(F64Store, to, [apply(F64x2ExtractLane(0), [vector])]),
                (4, 0) => self.access(F32Store, to, [apply(F32x4ExtractLane(0), [vector])]),
                (4, _) => self.access_part(|memarg| V128Store32Lane { memarg, lane }, to, [vector]),
                (2, _) => self.access_part(|memarg| V128Store16Lane { memarg, lane }, to, [vector]),
                _ => self.access_part(|memarg| V128Store8Lane { memarg, lane }, to, [vector]),
            };
            self.perform(store);
        }
    }
}
