//! Looks up each lane in a table of 256 entries, which is how a function of an 8-bit value is computed.
//!
//! A gather fetches its lanes one by one. But 256 bytes are only four vectors of AVX-512, which can pick lanes from two
//! vectors at once. So each 32-bit word holds four entries that lie 64 apart: the low six bits of an index pick the word, and
//! the next two the byte.

use planish_ir::{DType, Tensor};
use planish_kernel::{Address, Binary, Builder, Cpu, Op, Type, Value};

use crate::kernels::number::Number;
use crate::kernels::store::Site;

const WORDS: usize = 64;

/// A table as [`look_up`] reads it. Its first entry is that for the index `first`.
pub(crate) fn pack_table(cpu: Cpu, table: &Tensor, first: i32) -> Tensor {
    let entries = table.to_f64().into_iter();
    if table.dtype().is_float() {
        return Tensor::vector(entries.map(|entry| entry as f32).collect());
    }
    if !(table.dtype().is_8_bit() && cpu.shuffles_bytes()) {
        return Tensor::vector(entries.map(|entry| entry as i32).collect());
    }
    let mut bytes = vec![0; 4 * WORDS];
    for (index, &entry) in (first..).zip(table.bytes().iter()) {
        let index = usize::from(index as u8);
        bytes[4 * (index % WORDS) + 3 - index / WORDS] = entry;
    }
    Tensor::vector(bytes)
}

pub fn look_up(b: &mut Builder, site: &Site, table: usize, index: Number, first: i32, dtype: DType) -> Number {
    let (elem, from) = (site.spec.args[table].storage.elem, site.at[table]);
    if elem.bytes() == 1 {
        let index = index.to_ints(b);
        return Number::in_register(pick_byte(b, from, index, dtype), dtype);
    }
    let mut index = index.plus(b, (-first).into()).to_ints(b);
    if site.lanes < b.lanes() {
        // Unused lanes may hold anything.
        index = b.with_i32(Binary::And, index, 0xFF);
    }
    Number::in_register(b.gather(elem, from, index), dtype)
}

fn pick_byte(b: &mut Builder, table: Address, index: Value, dtype: DType) -> Value {
    let [lower, upper] = [table, table + 2 * WORDS].map(|from| b.define(Type::I32, Op::PickLanes { from, index }));
    let bit_five_first = b.with_i32(Binary::ShiftLeft, index, 26);
    let is_upper = b.with_i32(Binary::ShiftRight, bit_five_first, 31);
    let word = b.select(is_upper, upper, lower);
    let moved_down = b.with_i32(Binary::ShiftRight, index, 3);
    let bits_above = b.with_i32(Binary::And, moved_down, 24);
    let at_the_top = b.binary(Binary::ShiftLeft, word, bits_above);
    b.with_i32(if dtype == DType::I8 { Binary::ShiftRight } else { Binary::ShiftRightUnsigned }, at_the_top, 24)
}
