//! Functions of float vectors, written once for every target.
//!
//! Polynomials are minimax fits of the relative error, but for that of `exp`, which is its Taylor series.

use std::f32::consts::{FRAC_1_PI, FRAC_1_SQRT_2, FRAC_2_SQRT_PI, FRAC_PI_2, LN_2, LOG2_E, PI};

use planish_ir::{BinaryOp, UnaryOp};
use planish_kernel::{Binary, Builder, Compare, Unary, Value};

pub fn unary(b: &mut Builder, op: UnaryOp, x: Value) -> Value {
    match op {
        UnaryOp::Neg => b.with_f32(Binary::Xor, x, -0.0),
        UnaryOp::Abs => abs(b, x),
        UnaryOp::Floor => b.unary(Unary::Floor, x),
        UnaryOp::Round => b.unary(Unary::Round, x),
        UnaryOp::Sqrt => b.unary(Unary::Sqrt, x),
        UnaryOp::Exp => exp(b, x),
        UnaryOp::Log => log(b, x),
        UnaryOp::Erf => erf(b, x),
        UnaryOp::Gelu => gelu(b, x),
        UnaryOp::Sin | UnaryOp::Cos => sinusoid(b, x, op == UnaryOp::Cos),
        UnaryOp::Logistic => logistic(b, x),
        UnaryOp::Tanh => tanh(b, x),
        _ => unreachable!("the planner refuses {op:?}"),
    }
}

pub fn binary(b: &mut Builder, op: BinaryOp, x: Value, y: Value) -> Value {
    match op {
        BinaryOp::Rem => remainder(b, x, y),
        BinaryOp::Pow => power(b, x, y),
        BinaryOp::Atan2 => angle(b, x, y),
        BinaryOp::Prelu => {
            let (is_negative, product) = (compare(b, Compare::Less, x, 0.0), b.mul(x, y));
            b.select(is_negative, product, x)
        }
        _ => unreachable!("the planner refuses {op:?}"),
    }
}

fn compare(b: &mut Builder, op: Compare, x: Value, constant: f32) -> Value {
    let constant = b.f32(constant);
    b.compare(op, x, constant)
}

/// `constant` where the mask is set, or else `x`.
fn replace(b: &mut Builder, mask: Value, constant: f32, x: Value) -> Value {
    let constant = b.f32(constant);
    b.select(mask, constant, x)
}

/// `constant op x`. As a minimum or a maximum, it keeps a NaN.
fn constant_first(b: &mut Builder, op: Binary, constant: f32, x: Value) -> Value {
    let constant = b.f32(constant);
    b.binary(op, constant, x)
}

/// `x - count * sum(parts)`. The first parts have few bits, so that their products are exact.
fn take_away(b: &mut Builder, x: Value, count: Value, parts: &[f32]) -> Value {
    parts.iter().fold(x, |rest, part| {
        let part = b.f32(-part);
        b.mul_add(count, part, rest)
    })
}

/// The mask of lanes with the sign bit set, -0 included.
fn has_sign(b: &mut Builder, x: Value) -> Value {
    let bits = b.unary(Unary::Bitcast, x);
    b.with_i32(Binary::ShiftRight, bits, 31)
}

pub fn abs(b: &mut Builder, x: Value) -> Value {
    b.with_f32(Binary::And, x, f32::from_bits(u32::MAX >> 1))
}

/// A `magnitude` of at least zero, with the sign of `x`.
fn with_sign_of(b: &mut Builder, magnitude: Value, x: Value) -> Value {
    let sign = b.with_f32(Binary::And, x, -0.0);
    b.binary(Binary::Or, magnitude, sign)
}

pub fn round_ties_away(b: &mut Builder, x: Value) -> Value {
    let magnitude = abs(b, x);
    // With a full half, the sum for the float just below 0.5 would round up to 1.
    let nudged = b.with_f32(Binary::Add, magnitude, 0.5f32.next_down());
    let whole = b.unary(Unary::Floor, nudged);
    with_sign_of(b, whole, x)
}

/// By Horner's rule, from the highest coefficient down.
fn polynomial(b: &mut Builder, x: Value, coefficients: &[f32]) -> Value {
    let highest = b.f32(coefficients[0]);
    coefficients[1..].iter().fold(highest, |sum, &coefficient| {
        let coefficient = b.f32(coefficient);
        b.mul_add(sum, x, coefficient)
    })
}

/// Adding this rounds to a whole number, and leaves that plus the exponent's bias in the low bits.
const ROUNDER: f32 = 12_582_912.0 + 127.0;

const LN_2_PARTS: [f32; 2] = [0.693_359_4, -2.121_944_4e-4];

/// Two to the power of the whole number that [`ROUNDER`] has been added to.
fn exp2_of_whole(b: &mut Builder, biased: Value) -> Value {
    let bits = b.unary(Unary::Bitcast, biased);
    let bits = b.with_i32(Binary::ShiftLeft, bits, 23);
    b.unary(Unary::Bitcast, bits)
}

/// The `power` of two and the small `excess` with `exp(x) = power * (1 + excess)`. Where `exp(x)` is below the normal
/// floats, the power is 0. With `may_be_large`, `x` may go up to 89 instead of 0.
fn split_exp(b: &mut Builder, x: Value, may_be_large: bool) -> (Value, Value) {
    let floor = b.f32(-88.0);
    let x = b.binary(Binary::Max, floor, x);
    let (log2_e, rounder) = (b.f32(LOG2_E), b.f32(ROUNDER));
    let biased = b.mul_add(x, log2_e, rounder);
    let biased = if may_be_large { b.with_f32(Binary::Min, biased, ROUNDER + 127.0) } else { biased };
    let exponent = b.with_f32(Binary::Sub, biased, ROUNDER);
    let power = exp2_of_whole(b, biased);
    let rest = take_away(b, x, exponent, &LN_2_PARTS);
    let series = polynomial(b, rest, &[1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0]);
    (power, b.mul(series, rest))
}

pub fn exp_of_nonpositive(b: &mut Builder, x: Value) -> Value {
    let (power, excess) = split_exp(b, x, false);
    b.mul_add(excess, power, power)
}

/// As [`exp_of_nonpositive`] in fewer multiplies, for the weights of an average. Its relative error grows with `-x`, by
/// about 1e-7 for each unit, but so small a weight hardly counts.
pub fn exp_as_weight(b: &mut Builder, x: Value) -> Value {
    const FIT: [f32; 6] = [1.326_472_7e-3, 9.671_513e-3, 0.055_507_336, 0.240_222_42, LN_2 - 1.8e-7, 1.0];
    let exponent = b.with_f32(Binary::Mul, x, LOG2_E);
    let exponent = constant_first(b, Binary::Max, -127.0, exponent);
    let biased = b.with_f32(Binary::Add, exponent, ROUNDER);
    let whole = b.with_f32(Binary::Sub, biased, ROUNDER);
    let fraction = b.sub(exponent, whole);
    let (power, series) = (exp2_of_whole(b, biased), polynomial(b, fraction, &FIT));
    b.mul(series, power)
}

fn exp(b: &mut Builder, x: Value) -> Value {
    let x = constant_first(b, Binary::Min, 89.0, x);
    let (power, excess) = split_exp(b, x, true);
    b.mul_add(excess, power, power)
}

/// `exp(x) - 1` for `x` of at most 0, with no cancellation near 0.
fn exp_less_one(b: &mut Builder, x: Value) -> Value {
    let (power, excess) = split_exp(b, x, false);
    let power_less_one = b.with_f32(Binary::Sub, power, 1.0);
    b.mul_add(excess, power, power_less_one)
}

/// `1 / (1 + exp(-x))`. There is a division anyway, so the exponential is a quotient too, like Padé's: with
/// `-x = n * ln(2) - r`, it is `2^n * (p - r) / (p + r)`, where `p` is near `r * coth(r / 2)`.
fn logistic(b: &mut Builder, x: Value) -> Value {
    // At these bounds the power is infinite or 0, and the result is exactly 0 or 1.
    let x = constant_first(b, Binary::Max, -88.5, x);
    let x = constant_first(b, Binary::Min, 88.0, x);
    let (slope, rounder) = (b.f32(-LOG2_E), b.f32(ROUNDER));
    let biased = b.mul_add(x, slope, rounder);
    let negated_exponent = constant_first(b, Binary::Sub, ROUNDER, biased);
    let rest = take_away(b, x, negated_exponent, &LN_2_PARTS);
    let square = b.mul(rest, rest);
    let even = polynomial(b, square, &[0.166_250_56, 2.000_012_5]);
    let (above, below) = (b.add(even, rest), b.sub(even, rest));
    let power = exp2_of_whole(b, biased);
    let denominator = b.mul_add(below, power, above);
    b.binary(Binary::Div, above, denominator)
}

/// `-m / (2 + m)` with `m = exp(-2|x|) - 1`.
fn tanh(b: &mut Builder, x: Value) -> Value {
    let negative = b.with_f32(Binary::Or, x, -0.0);
    let doubled = b.add(negative, negative);
    let m = exp_less_one(b, doubled);
    let (numerator, denominator) = (abs(b, m), b.with_f32(Binary::Add, m, 2.0));
    let magnitude = b.binary(Binary::Div, numerator, denominator);
    with_sign_of(b, magnitude, x)
}

/// `1 - exp(-x * p(x))` for `x` from 0 to 4, where it rounds to 1.
fn erf(b: &mut Builder, x: Value) -> Value {
    const FIT: [f32; 8] = [
        -3.050_628_6e-5,
        3.151_367_7e-4,
        -1.090_962_7e-3,
        -3.924_014e-4,
        0.019_428_002,
        -0.102_841_794,
        -0.636_614,
        -FRAC_2_SQRT_PI,
    ];
    let size = abs(b, x);
    let size = constant_first(b, Binary::Min, 4.0, size);
    let slope = polynomial(b, size, &FIT);
    let exponent = b.mul(slope, size);
    let negated = exp_less_one(b, exponent);
    let magnitude = abs(b, negated);
    with_sign_of(b, magnitude, x)
}

/// `max(x, 0) - |x| * Q(|x|)`. The normal distribution's tail `Q` is one over the 16th power of a polynomial.
fn gelu(b: &mut Builder, x: Value) -> Value {
    const FIT: [f32; 8] = [
        9.609_357e-7,
        -3.366_357_8e-6,
        8.335_915_5e-5,
        -1.698_642e-5,
        3.473_691_6e-3,
        0.022_054_458,
        0.052_079_44,
        1.044_273_5,
    ];
    // Infinity stays itself, and does not become NaN.
    let capped = constant_first(b, Binary::Min, 14.0, x);
    let size = abs(b, capped);
    let root = polynomial(b, size, &FIT);
    let inverse_tail = (0..4).fold(root, |power, _| b.mul(power, power));
    let shortfall = b.binary(Binary::Div, size, inverse_tail);
    let positive = constant_first(b, Binary::Max, 0.0, x);
    b.sub(positive, shortfall)
}

/// With `x = m * 2^e` and `m` near 1, it is `e * log(2) + 2 * atanh((m - 1) / (m + 1))`.
fn log(b: &mut Builder, x: Value) -> Value {
    let (is_subnormal, raised) =
        (compare(b, Compare::Less, x, f32::MIN_POSITIVE), b.with_f32(Binary::Mul, x, 16_777_216.0));
    let normal = b.select(is_subnormal, raised, x);
    let bits = b.unary(Unary::Bitcast, normal);
    let above = b.with_i32(Binary::Sub, bits, FRAC_1_SQRT_2.to_bits() as i32);
    let (exponent, exponent_bits) =
        (b.with_i32(Binary::ShiftRight, above, 23), b.with_i32(Binary::And, above, -1 << 23));
    let mantissa = b.sub(bits, exponent_bits);
    let mantissa = b.unary(Unary::Bitcast, mantissa);
    let (below, beyond) = (b.with_f32(Binary::Sub, mantissa, 1.0), b.with_f32(Binary::Add, mantissa, 1.0));
    let ratio = b.binary(Binary::Div, below, beyond);
    let square = b.mul(ratio, ratio);
    let series = polynomial(b, square, &[0.299_257_8, 0.399_747_9, 0.666_668_2, 2.0]);
    let raise = b.with_i32(Binary::And, is_subnormal, 24);
    let exponent = b.sub(exponent, raise);
    let (exponent, ln_2, fraction) = (b.unary(Unary::ToFloat, exponent), b.f32(LN_2), b.mul(series, ratio));
    let result = b.mul_add(exponent, ln_2, fraction);
    let [is_finite, is_zero, is_negative] =
        [(Compare::Less, f32::INFINITY), (Compare::Equal, 0.0), (Compare::Less, 0.0)]
            .map(|(op, constant)| compare(b, op, x, constant));
    let result = b.select(is_finite, result, x);
    let result = replace(b, is_zero, f32::NEG_INFINITY, result);
    replace(b, is_negative, f32::NAN, result)
}

/// The mask of whole numbers that are even.
fn is_even(b: &mut Builder, x: Value) -> Value {
    let half = b.with_f32(Binary::Mul, x, 0.5);
    let whole = b.unary(Unary::Floor, half);
    b.compare(Compare::Equal, half, whole)
}

/// The sine of the distance from the nearest zero crossing, with the sign of the slope there.
fn sinusoid(b: &mut Builder, x: Value, is_cosine: bool) -> Value {
    const PI_PARTS: [f32; 4] = [201.0 / 64.0, 2029.0 / 2_097_152.0, 1297.0 / 8_589_934_592.0, 5.126_566e-12];
    let turns = b.with_f32(Binary::Mul, x, FRAC_1_PI);
    let whole = b.unary(if is_cosine { Unary::Floor } else { Unary::Round }, turns);
    let crossing = if is_cosine { b.with_f32(Binary::Add, whole, 0.5) } else { whole };
    let rest = take_away(b, x, crossing, &PI_PARTS);
    // Where too few bits are left to find the crossing, the result at least stays a sine.
    let rest = constant_first(b, Binary::Min, 1.6, rest);
    let rest = constant_first(b, Binary::Max, -1.6, rest);
    let square = b.mul(rest, rest);
    let series = polynomial(b, square, &[2.601_507_7e-6, -1.980_798_1e-4, 8.333_05e-3, -0.166_666_6, 1.0]);
    let (sine, is_even) = (b.mul(series, rest), is_even(b, whole));
    let negated = unary(b, UnaryOp::Neg, sine);
    if is_cosine { b.select(is_even, negated, sine) } else { b.select(is_even, sine, negated) }
}

/// `atan2(y, x)`: the angle in the first octant, mirrored into place.
fn angle(b: &mut Builder, y: Value, x: Value) -> Value {
    const FIT: [f32; 9] = [
        3.039_641_5e-3,
        -0.016_848_113,
        0.044_000_518,
        -0.076_197_7,
        0.106_981_05,
        -0.142_193_33,
        0.199_948_1,
        -0.333_332,
        1.0,
    ];
    let (height, width) = (abs(b, y), abs(b, x));
    let is_steep = b.compare(Compare::Less, width, height);
    let (short, long) = (b.select(is_steep, width, height), b.select(is_steep, height, width));
    let (ratio, is_diagonal, sum) =
        (b.binary(Binary::Div, short, long), b.compare(Compare::Equal, short, long), b.add(short, long));
    let (ratio, is_origin) = (replace(b, is_diagonal, 1.0, ratio), compare(b, Compare::Equal, sum, 0.0));
    let ratio = replace(b, is_origin, 0.0, ratio);
    let square = b.mul(ratio, ratio);
    let series = polynomial(b, square, &FIT);
    let (mut angle, is_left) = (b.mul(series, ratio), has_sign(b, x));
    for (is_mirrored, sum) in [(is_steep, FRAC_PI_2), (is_left, PI)] {
        let mirrored = constant_first(b, Binary::Sub, sum, angle);
        angle = b.select(is_mirrored, mirrored, angle);
    }
    with_sign_of(b, angle, y)
}

/// `exp(y * log |x|)` with the special cases of `pow`. Results that a model may cast to integers are exact: small whole
/// powers are products, powers of two are put together from bits, and a power of a half is a root.
fn power(b: &mut Builder, x: Value, y: Value) -> Value {
    let size = abs(b, x);
    let logarithm = log(b, size);
    let exponent = b.mul(y, logarithm);
    let general = exp(b, exponent);
    let (is_half, root) = (compare(b, Compare::Equal, y, 0.5), b.unary(Unary::Sqrt, size));
    let general = b.select(is_half, root, general);
    let (is_power_of_two, power_of_two) = power_of_two(b, size, y);
    let (general, is_unit) = (b.select(is_power_of_two, power_of_two, general), compare(b, Compare::Equal, size, 1.0));
    let (is_number, is_one) = (b.compare(Compare::Equal, y, y), compare(b, Compare::Equal, x, 1.0));
    let is_unit = b.select(is_number, is_unit, is_one);
    let magnitude = replace(b, is_unit, 1.0, general);

    let (signed, is_even, whole) = (with_sign_of(b, magnitude, x), is_even(b, y), b.unary(Unary::Floor, y));
    let (of_whole, is_whole) = (b.select(is_even, magnitude, signed), b.compare(Compare::Equal, whole, y));
    let (is_negative, is_finite) = (compare(b, Compare::Less, x, 0.0), compare(b, Compare::Less, size, f32::INFINITY));
    let has_no_root = b.binary(Binary::And, is_negative, is_finite);
    let of_fraction = replace(b, has_no_root, f32::NAN, magnitude);

    let small = b.with_f32(Binary::Max, whole, 0.0);
    let small = b.with_f32(Binary::Min, small, 15.0);
    let (is_small, bits) = (b.compare(Compare::Equal, small, y), b.unary(Unary::TruncateToInt, small));
    let (mut product, mut square) = (b.f32(1.0), x);
    for bit in 0..4 {
        let high = b.with_i32(Binary::ShiftLeft, bits, 31 - bit);
        let (is_set, more) = (b.with_i32(Binary::ShiftRight, high, 31), b.mul(product, square));
        (product, square) = (b.select(is_set, more, product), b.mul(square, square));
    }
    let result = b.select(is_whole, of_whole, of_fraction);
    b.select(is_small, product, result)
}

/// The mask of lanes where both `size` and `size^y` are normal powers of two, and the latter.
fn power_of_two(b: &mut Builder, size: Value, y: Value) -> (Value, Value) {
    let bits = b.unary(Unary::Bitcast, size);
    let (biased, exponent_bits) = (b.with_i32(Binary::ShiftRight, bits, 23), b.with_i32(Binary::And, bits, 0xff << 23));
    // Zero and infinity have no mantissa either, and the bounds rule them out.
    let leading = b.unary(Unary::Bitcast, exponent_bits);
    let leading = b.with_f32(Binary::Max, leading, f32::MIN_POSITIVE);
    let leading = b.with_f32(Binary::Min, leading, 2f32.powi(127));
    let has_one_bit = b.compare(Compare::Equal, leading, size);

    let exponent = b.with_i32(Binary::Sub, biased, 127);
    let exponent = b.unary(Unary::ToFloat, exponent);
    let product = b.mul(exponent, y);
    let whole = b.unary(Unary::Floor, product);
    let whole = b.with_f32(Binary::Max, whole, -126.0);
    let whole = b.with_f32(Binary::Min, whole, 127.0);
    let is_whole = b.compare(Compare::Equal, whole, product);

    let exponent = b.unary(Unary::TruncateToInt, whole);
    let biased = b.with_i32(Binary::Add, exponent, 127);
    let bits = b.with_i32(Binary::ShiftLeft, biased, 23);
    (b.binary(Binary::And, has_one_bit, is_whole), b.unary(Unary::Bitcast, bits))
}

/// `x * y + z` where the two nearly cancel. With no fused instruction, the error of the product is found from the halves
/// of its factors, by Dekker's method.
fn add_exact_product(b: &mut Builder, x: Value, y: Value, z: Value) -> Value {
    if b.cpu().target().fuses_multiply_add {
        return b.mul_add(x, y, z);
    }
    let [[x_high, x_low], [y_high, y_low]] = [x, y].map(|whole| {
        let high = b.with_f32(Binary::And, whole, f32::from_bits(u32::MAX << 12));
        [high, b.sub(whole, high)]
    });
    let product = b.mul(x, y);
    let negated = unary(b, UnaryOp::Neg, product);
    let parts = [(x_high, y_high), (x_high, y_low), (x_low, y_high), (x_low, y_low)];
    let error = parts.into_iter().fold(negated, |sum, (x, y)| b.mul_add(x, y, sum));
    let rough = b.add(product, z);
    b.add(rough, error)
}

/// Each round takes 23 bits off the quotient.
fn remainder(b: &mut Builder, x: Value, y: Value) -> Value {
    let (size, divisor) = (abs(b, x), abs(b, y));
    let negated = unary(b, UnaryOp::Neg, divisor);
    let rest = (0..2).fold(size, |rest, _| {
        let quotient = b.binary(Binary::Div, rest, divisor);
        let quotient = b.unary(Unary::Round, quotient);
        add_exact_product(b, quotient, negated, rest)
    });
    let (is_short, mended) = (compare(b, Compare::Less, rest, 0.0), b.add(rest, divisor));
    let (rest, is_within) = (b.select(is_short, mended, rest), b.compare(Compare::Less, size, divisor));
    let rest = b.select(is_within, size, rest);
    with_sign_of(b, rest, x)
}
