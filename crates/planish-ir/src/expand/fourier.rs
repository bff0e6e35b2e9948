//! The fast Fourier transform, as a few small matrix products.
//!
//! A transform of length `n` is a product with an `n` by `n` matrix. Cooley and Tukey's algorithm does far less: the
//! transforms of the `r` interleaved parts of a signal give that of the whole, by one multiplication of each element with
//! a *twiddle factor* and transforms of length `r` across the parts. So each factor of `n`, a *radix*, is one stage:
//!
//! ```text
//! n = 400 = 16 * 5 * 5
//! gather             25 parts of 16 samples each, in the order in which they will be joined
//! dense              25 transforms of length 16
//! twiddle, matmul     5 transforms of length 80
//! twiddle, matmul     1 transform of length 400
//! ```
//!
//! Between stages the data is `[transforms, 2, length]`, real parts before imaginary ones. Every loop then runs along that
//! last axis, so one frame fills the vectors as well as many do, and no target needs a kernel of its own. A real signal
//! halves the first stage. Half a spectrum or a real result halves the last.

use std::f64::consts::TAU;

use super::Expr;
use crate::error::ensure;
use crate::infer::{Operand, attributes};
use crate::shape::Guards;
use crate::{DType, Dim, Op, Result, Span, Tensor, Type};

/// The first stage leaves rows as long as its radix, which should fill a vector.
const FIRST_RADIX: usize = 16;
/// A stage's work grows with its radix, and each stage is one more trip through memory.
const LATER_RADIX: usize = 8;
/// A prime cannot be split, so its stage is a plain product with a matrix of its size squared.
const MAX_PRIME: usize = 1024;
const MAX_LENGTH: usize = 1 << 22;

/// The radix of each stage.
fn radixes(length: usize) -> Vec<usize> {
    let (mut radixes, mut rest, mut most) = (Vec::new(), length, FIRST_RADIX);
    while rest > 1 || radixes.is_empty() {
        let divides = |radix: &usize| rest.is_multiple_of(*radix);
        let small = (2..=most).rev().find(divides);
        let radix = small.or_else(|| (most..rest).find(divides)).unwrap_or(rest);
        radixes.push(radix);
        (rest, most) = (rest / radix, LATER_RADIX);
    }
    radixes
}

/// How many parts and how many elements a result has.
fn result_sizes(length: usize, inverse: bool, onesided: bool) -> [usize; 2] {
    match (onesided, inverse) {
        (false, _) => [2, length],
        (true, false) => [2, length / 2 + 1],
        (true, true) => [1, length],
    }
}

pub(crate) fn dft_rule(op: &Op, inputs: &[Operand], guards: &Guards) -> Result<Vec<Type>> {
    attributes!(&Op::Dft { length, inverse, onesided } = op);
    ensure!((1..=MAX_LENGTH).contains(&length), "its length must be 1 to {MAX_LENGTH}, not {length}");
    let prime = radixes(length).into_iter().max().unwrap_or(1);
    ensure!(
        prime <= MAX_PRIME,
        "its length {length} has the prime factor {prime}, and the limit is {MAX_PRIME}; use a length such as {}",
        length.next_power_of_two()
    );
    let (x, given) = (&inputs[0], if inverse && onesided { length / 2 + 1 } else { length });
    let leading = match &x.shape[..] {
        [leading @ .., Dim::Fixed(1 | 2), last] if x.dtype == DType::F32 && guards.equal(given, last) => leading,
        _ => return Err(crate::error::invalid!("takes f32[.., 1 or 2, {given}], not {}", **x)),
    };
    Ok(vec![Type::new(DType::F32, [leading, &result_sizes(length, inverse, onesided).map(Dim::Fixed)].concat())])
}

pub(crate) fn dft<'s>(op: &Op, inputs: &[Expr<'s>]) -> Result<Vec<Expr<'s>>> {
    attributes!(&Op::Dft { length, inverse, onesided } = op);
    let shape = inputs[0].shape();
    let leading = &shape[..shape.rank() - 2];
    let (signals, parts) = (Dim::product(leading), inputs[0].size(leading.len())?);
    let [result_parts, result_length] = result_sizes(length, inverse, onesided);
    let radixes = radixes(length);

    let mut x = inputs[0];
    if inverse && onesided {
        x = with_mirror_image(x.reshape([signals.clone(), parts.into(), (length / 2 + 1).into()].to_vec()), length);
    }
    x = x.reshape(vec![signals.clone(), (parts * length).into()]);
    let order = joining_order(&radixes, parts);
    if !order.is_sorted() {
        x = x.gather(1, x.constant(Tensor::vector(order)));
    }

    let (mut done, mut last_length) = (1, 0);
    for (index, &radix) in radixes.iter().enumerate() {
        let (is_first, is_last) = (index == 0, index + 1 == radixes.len());
        let stage = Stage {
            radix,
            done,
            inverse,
            parts: if is_first { parts } else { 2 },
            result_parts: if is_last { result_parts } else { 2 },
            results: if is_last { result_length.div_ceil(done) } else { radix },
        };
        let transforms = signals.times(length / (done * radix));
        x = if is_first { stage.first(x, transforms, length) } else { stage.later(x, transforms) };
        (last_length, done) = (stage.results * done, done * radix);
    }
    let whole = x.reshape([leading, &[result_parts.into(), last_length.into()]].concat());
    Ok(vec![whole.slice(Span::run(0, result_length).along(shape.rank() - 1, shape.rank()))])
}

/// `[signals, parts, length / 2 + 1]` as a whole spectrum, of whose inverse only the real part is kept. There a bin and
/// its mirror image add the same, so the bin counts twice and the image is 0.
fn with_mirror_image(half: Expr<'_>, length: usize) -> Expr<'_> {
    let bins = length / 2 + 1;
    let counts = (0..bins).map(|bin| if bin == 0 || 2 * bin == length { 1f32 } else { 2.0 });
    (half * half.constant(Tensor::vector(counts.collect()))).pad(vec![(0, 0), (0, 0), (0, length - bins)])
}

/// Where the first stage finds its inputs in `[parts, length]`, such that each later one joins neighbours. This is the
/// *digit reversal* of the textbooks.
fn joining_order(radixes: &[usize], parts: usize) -> Vec<i32> {
    let (mut starts, mut step) = (vec![0], 1);
    for &radix in radixes[1..].iter().rev() {
        starts = starts.iter().flat_map(|start| (0..radix).map(move |digit| start + digit * step)).collect();
        step *= radix;
    }
    let row = |start: usize| (0..parts * radixes[0]).map(move |at| (start + at * step) as i32);
    starts.into_iter().flat_map(row).collect()
}

/// Joins `radix` transforms of length `done` into one.
struct Stage {
    radix: usize,
    done: usize,
    inverse: bool,
    /// 1 for real numbers, and 2 for complex ones.
    parts: usize,
    result_parts: usize,
    /// How many of the `radix` blocks of the joined transform are needed.
    results: usize,
}

impl Stage {
    /// Transforms of length 1 need no twiddles. The division of an inverse transform is done here.
    fn first<'s>(&self, x: Expr<'s>, transforms: Dim, length: usize) -> Expr<'s> {
        let (depth, scale) = (self.parts * self.radix, if self.inverse { 1.0 / length as f64 } else { 1.0 });
        let weights = self.matrix(scale, |column| (column / self.radix, column % self.radix));
        x.reshape(vec![transforms, depth.into()]).apply(Op::Dense { input_zero_point: 0 }, &[x.constant(weights)])
    }

    fn later<'s>(&self, x: Expr<'s>, transforms: Dim) -> Expr<'s> {
        let (radix, done) = (self.radix, self.done);
        let x = x.reshape(vec![transforms.clone(), radix.into(), 2.into(), done.into()]);
        // Each part of the input adds to both parts of its product with the twiddle.
        let [of_real, of_imaginary] = [0, 1].map(|part| {
            let factor = |at: usize| {
                let (transform, to, bin) = (at / (2 * done), at / done % 2, at % done);
                self.rotation(transform * bin, radix * done)[to][part] as f32
            };
            let twiddles = Tensor::new([radix, 2, done], (0..radix * 2 * done).map(factor).collect());
            x.slice(Span::run(part, 1).along(2, 4)) * x.constant(twiddles)
        });
        let twiddled = (of_real + of_imaginary).reshape(vec![transforms, (2 * radix).into(), done.into()]);
        let weights = self.matrix(1.0, |column| (column % 2, column / 2));
        x.constant(weights).apply(Op::MatMul { input_zero_point: 0 }, &[twiddled])
    }

    /// The transform of length `radix` as a real matrix. `input_of` gives the part and the index that a column stands for.
    fn matrix(&self, scale: f64, input_of: impl Fn(usize) -> (usize, usize)) -> Tensor {
        let (rows, columns) = (self.result_parts * self.results, self.parts * self.radix);
        let entry = |at: usize| {
            let (row, (from, input)) = (at / columns, input_of(at % columns));
            let (to, output) = (row / self.results, row % self.results);
            (scale * self.rotation(input * output, self.radix)[to][from]) as f32
        };
        Tensor::new([rows, columns], (0..rows * columns).map(entry).collect())
    }

    /// Multiplying by a root of unity, `steps / period` of a turn, as a matrix on a real and an imaginary part.
    fn rotation(&self, steps: usize, period: usize) -> [[f64; 2]; 2] {
        let angle = TAU * (steps % period) as f64 / period as f64;
        // Quarter turns are exact, so that a real signal's first and last bins have no imaginary part at all.
        let exact = |value: f64| if value.abs() < 1e-12 { 0.0 } else { value };
        let (cos, sin) = (exact(angle.cos()), exact(if self.inverse { angle.sin() } else { -angle.sin() }));
        [[cos, -sin], [sin, cos]]
    }
}
