//! The arithmetic of one lane, on its bits.

use crate::{Binary, Compare, Dot, Unary};

pub const MAX_LANES: usize = 16;
pub type Lanes = [u32; MAX_LANES];

/// Stands for a lane that CPUs disagree on. None of them gives this, so a kernel that relies on one fails its test.
const UNSPECIFIED: u32 = 0x5A5A_1234;

pub fn zip(width: usize, a: &Lanes, b: &Lanes, lane: impl Fn(u32, u32) -> u32) -> Lanes {
    std::array::from_fn(|i| if i < width { lane(a[i], b[i]) } else { 0 })
}

pub fn unary(op: Unary, bits: u32) -> u32 {
    let float = f32::from_bits(bits);
    let to_int = |whole: f32| i32::try_from(whole as i64).ok().filter(|_| !whole.is_nan());
    match op {
        Unary::Sqrt => float.sqrt().to_bits(),
        Unary::Floor => float.floor().to_bits(),
        Unary::Round => float.round_ties_even().to_bits(),
        Unary::ToFloat => (bits as i32 as f32).to_bits(),
        Unary::RoundToInt => to_int(float.round_ties_even()).map_or(UNSPECIFIED, i32::cast_unsigned),
        Unary::RoundOrLeast => unary(Unary::RoundToInt, float.max(i32::MIN as f32).to_bits()),
        Unary::TruncateToInt => to_int(float).map_or(UNSPECIFIED, i32::cast_unsigned),
        Unary::Bitcast => bits,
    }
}

pub fn float_binary(op: Binary, a_bits: u32, b_bits: u32) -> u32 {
    let (a, b) = (f32::from_bits(a_bits), f32::from_bits(b_bits));
    match op {
        Binary::Add => (a + b).to_bits(),
        Binary::Sub => (a - b).to_bits(),
        Binary::Mul => (a * b).to_bits(),
        Binary::Div => (a / b).to_bits(),
        Binary::Min if a < b => a_bits,
        Binary::Max if a > b => a_bits,
        Binary::Min | Binary::Max => b_bits,
        _ => int_binary(op, a_bits, b_bits),
    }
}

pub fn int_binary(op: Binary, a_bits: u32, b_bits: u32) -> u32 {
    let (a, b) = (a_bits as i32, b_bits as i32);
    let result = match op {
        Binary::Add => Some(a.wrapping_add(b)),
        Binary::Sub => Some(a.wrapping_sub(b)),
        Binary::Mul => Some(a.wrapping_mul(b)),
        Binary::Div => unreachable!("the verifier refuses integer division of vectors"),
        Binary::Min => Some(a.min(b)),
        Binary::Max => Some(a.max(b)),
        Binary::And => Some(a & b),
        Binary::Or => Some(a | b),
        Binary::Xor => Some(a ^ b),
        Binary::ShiftLeft => a.checked_shl(b_bits),
        Binary::ShiftRight => a.checked_shr(b_bits),
        Binary::ShiftRightUnsigned => a_bits.checked_shr(b_bits).map(u32::cast_signed),
        Binary::MulQ31 => i32::try_from((i64::from(a) * i64::from(b) + (1 << 30)) >> 31).ok(),
    };
    result.map_or(UNSPECIFIED, i32::cast_unsigned)
}

pub fn mul_add(width: usize, a: &Lanes, b: &Lanes, c: &Lanes) -> Lanes {
    let lane = |i: usize| f32::from_bits(a[i]).mul_add(f32::from_bits(b[i]), f32::from_bits(c[i])).to_bits();
    std::array::from_fn(|i| if i < width { lane(i) } else { 0 })
}

pub fn interleave(bytes: usize, upper: bool, sources: [&Lanes; 2]) -> Lanes {
    let byte = |at: usize| {
        let element = at % 16 / bytes;
        let from = at / 16 * 16 + 8 * usize::from(upper) + element / 2 * bytes + at % bytes;
        sources[element % 2][from / 4].to_le_bytes()[from % 4]
    };
    std::array::from_fn(|lane| u32::from_le_bytes(std::array::from_fn(|within| byte(4 * lane + within))))
}

pub fn compare(op: Compare, is_float: bool, a: u32, b: u32) -> u32 {
    let order =
        if is_float { f32::from_bits(a).partial_cmp(&f32::from_bits(b)) } else { Some((a as i32).cmp(&(b as i32))) };
    let holds = order.is_some_and(|order| match op {
        Compare::Equal => order.is_eq(),
        Compare::Less => order.is_lt(),
        Compare::LessOrEqual => order.is_le(),
    });
    if holds { u32::MAX } else { 0 }
}

pub fn dot(kind: Dot, width: usize, acc: &Lanes, a: &Lanes, b: &Lanes) -> Lanes {
    let unsigned = |v: &Lanes, i: usize| i64::from(v[i / 4].to_le_bytes()[i % 4]);
    let signed = |v: &Lanes, i: usize| i64::from(unsigned(v, i) as i8);
    let half = |v: &Lanes, i: usize| i64::from((v[i / 2] >> (i % 2 * 16)) as i16);
    let products = |lane: usize| -> i64 {
        match kind {
            Dot::I16Pairs => (2 * lane..2 * lane + 2).map(|i| half(a, i) * half(b, i)).sum(),
            Dot::U8S8Pairs => {
                let short_sum = |at: usize| {
                    let pair: i64 = (2 * at..2 * at + 2).map(|i| unsigned(a, i) * signed(b, i)).sum();
                    i64::from((half(acc, at) + pair.clamp(i16::MIN.into(), i16::MAX.into())) as u16)
                };
                // No carry passes from one half to the other.
                (short_sum(2 * lane) | short_sum(2 * lane + 1) << 16) - i64::from(acc[lane])
            }
            Dot::U7S8Quads if a[lane] & 0x8080_8080 != 0 => UNSPECIFIED.into(),
            Dot::U8S8Quads | Dot::U7S8Quads => (4 * lane..4 * lane + 4).map(|i| unsigned(a, i) * signed(b, i)).sum(),
            Dot::S8Quads => (4 * lane..4 * lane + 4).map(|i| signed(a, i) * signed(b, i)).sum(),
            Dot::S8Matrix => (0..8).map(|k| signed(a, lane / 2 * 8 + k) * signed(b, lane % 2 * 8 + k)).sum(),
            Dot::I16ByElement { upper, element } => half(a, lane + 4 * usize::from(upper)) * half(b, element.into()),
        }
    };
    std::array::from_fn(|lane| if lane < width { acc[lane].wrapping_add(products(lane) as u32) } else { 0 })
}
