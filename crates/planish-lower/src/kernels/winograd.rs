//! The transforms on either side of the products of Winograd's algorithm, for floats and, exactly, for integers.

use crate::kernels::sizes::{evaluate, shifted};
use crate::{Extent, INPUT, OUTPUT, Spec, WEIGHTS, Winograd};
use planish_ir::Size;
use planish_kernel::{Binary, Builder, IntOp, Type, Value};

use crate::kernels::cursor::{Axis, Blocks, Cursor};
use crate::kernels::number::Number;
use crate::kernels::store::{Site, store};

/// One vector of channels of one patch. At the far edges, fewer than `size` of its outputs exist.
struct Patch<'a> {
    site: Site<'a>,
    /// Rows and columns of outputs.
    sides: [Side<'a>; 2],
}

#[derive(Clone)]
struct Side<'a> {
    axis: &'a Axis,
    /// How many outputs the patch has, at the most.
    outputs: usize,
    /// On an open axis, how many there are from the patch's first one to the end.
    left: Option<Value>,
}

impl Side<'_> {
    /// Runs `body` if this output exists.
    fn if_it_has(&self, b: &mut Builder, output: usize, body: impl FnOnce(&mut Builder)) {
        let Some(left) = self.left.filter(|_| output > 0) else { return body(b) };
        let position = b.int(output as i64);
        let exists = b.int_op(IntOp::Less, position, left);
        b.repeat(exists, &[], |b, _| {
            body(b);
            Vec::new()
        });
    }
}

/// Visits each patch. The argument `points` moves by its stride once for each patch, and the others for each pixel.
fn for_each_patch(
    b: &mut Builder,
    spec: &Spec,
    [down, across]: [usize; 2],
    points: usize,
    body: impl Fn(&mut Builder, Patch),
) {
    let [rows, columns, channels] = &Axis::all(spec)[..] else { unreachable!("a transform has three axes") };
    let column_bytes = Size::from(columns.strides[points]);
    let row_bytes = columns.count.ceil_div(across) * &column_bytes;
    let start = Cursor::start(b, spec);
    over_patches(b, &start, rows, down, (points, &row_bytes), &|b, at, rows| {
        over_patches(b, at, columns, across, (points, &column_bytes), &|b, at, columns| {
            at.blocks(b, channels, Blocks::Full(b.lanes()), |b, at, lanes| {
                let site = Site { spec, axis: channels, at: at.clone(), lanes };
                body(b, Patch { site, sides: [rows.clone(), columns.clone()] })
            })
        })
    });
}

fn over_patches<'a>(
    b: &mut Builder,
    at: &Cursor,
    axis: &'a Axis,
    size: usize,
    (points, patch_bytes): (usize, &Size),
    body: &dyn Fn(&mut Builder, &Cursor, Side<'a>),
) {
    let mut patches = axis.stepped(size, axis.count.ceil_div(size));
    patches.set_stride(points, patch_bytes.clone());
    let Some(count) = axis.count.number() else {
        let total = evaluate(b, &axis.count);
        at.fold(b, &patches, &[total], |b, at, left| {
            body(b, at, Side { axis, outputs: size, left: Some(left[0]) });
            vec![b.int_op_with(IntOp::Sub, left[0], size as i64)]
        });
        return;
    };
    let whole = count / size;
    at.nest(b, &[patches.with_count(whole)], |b, at| body(b, at, Side { axis, outputs: size, left: None }));
    if !count.is_multiple_of(size) {
        let mut last = at.moved(&patches, whole);
        last.0[points] = shifted(b, at[points], &(patch_bytes * whole));
        body(b, &last, Side { axis, outputs: count % size, left: None });
    }
}

impl<'a> Patch<'a> {
    fn pixel(&self, row: usize, column: usize) -> Site<'a> {
        Site { at: self.site.at.moved(self.sides[0].axis, row).moved(self.sides[1].axis, column), ..self.site }
    }
}

pub fn input(b: &mut Builder, spec: &Spec, winograd: Winograd) {
    let ([height, width], elem) = (winograd.points(), spec.args[INPUT].storage.elem);
    for_each_patch(b, spec, winograd.outputs(), OUTPUT, |b, patch| {
        let (lanes, mut columns) = (patch.site.lanes, Vec::new());
        // No output that exists depends on the inputs past the edge. On an open axis, the halo has room for them.
        let reach = [0, 1].map(|axis| patch.sides[axis].outputs + winograd.taps[axis] - 1);
        for column in 0..width {
            let read = |row| match row < reach[0] && column < reach[1] {
                true => b.load(elem, patch.pixel(row, column).at[INPUT], lanes),
                false => b.zero(elem.vector_type()),
            };
            let inputs: Vec<Value> = (0..height).map(read).collect();
            columns.push(to_points(b, &inputs));
        }
        for row in 0..height {
            let points = to_points(b, &columns.iter().map(|column| column[row]).collect::<Vec<_>>());
            for (column, point) in points.into_iter().enumerate() {
                let plane = winograd.plane(row, column) * winograd.point_stride * elem.bytes();
                b.store(elem, patch.site.at[OUTPUT] + plane, point, lanes);
            }
        }
    });
}

pub fn output(b: &mut Builder, spec: &Spec, winograd: Winograd) {
    let ([height, width], elem, dtype) = (winograd.points(), spec.args[INPUT].storage.elem, spec.formula.terms[0].1);
    for_each_patch(b, spec, winograd.outputs(), INPUT, |b, patch| {
        let (Site { at, lanes, .. }, mut columns) = (&patch.site, Vec::new());
        for column in 0..width {
            let plane = |row| winograd.plane(row, column) * winograd.point_stride * elem.bytes();
            let points: Vec<Value> = (0..height).map(|row| b.load(elem, at[INPUT] + plane(row), *lanes)).collect();
            columns.push(from_points(b, &points, winograd.size));
        }
        let [down, across] = &patch.sides;
        for row in 0..down.outputs {
            down.if_it_has(b, row, |b| {
                let points: Vec<Value> = columns.iter().map(|column| column[row]).collect();
                let sums = from_points(b, &points, winograd.size);
                for (column, &sum) in sums.iter().enumerate().take(across.outputs) {
                    across.if_it_has(b, column, |b| {
                        let sum = if dtype.is_float() { sum } else { divide_exactly(b, sum, winograd.denominator()) };
                        let bias = b.load(elem, at[WEIGHTS], *lanes);
                        let result = Number::in_register(b.add(sum, bias), dtype);
                        store(b, [(patch.pixel(row, column), Some(result))]);
                    });
                }
            });
        }
    });
}

/// `x * factor + y`, for a factor that is plus or minus a power of two.
fn scaled_plus(b: &mut Builder, x: Value, factor: i32, y: Value) -> Value {
    if b.type_of(x) == Type::F32 {
        let factor = b.f32(factor as f32);
        return b.mul_add(x, factor, y);
    }
    let scaled = b.with_i32(Binary::ShiftLeft, x, factor.trailing_zeros() as i32);
    b.binary(if factor < 0 { Binary::Sub } else { Binary::Add }, y, scaled)
}

/// `first` plus each float times its factor.
fn weighted_sum<const N: usize>(b: &mut Builder, first: Value, terms: [(Value, f32); N]) -> Value {
    terms.into_iter().fold(first, |sum, (x, factor)| {
        let factor = b.f32(factor);
        b.mul_add(x, factor, sum)
    })
}

fn times(b: &mut Builder, x: Value, factor: i32) -> Value {
    if b.type_of(x) == Type::F32 {
        b.with_f32(Binary::Mul, x, factor as f32)
    } else {
        b.with_i32(Binary::Mul, x, factor)
    }
}

/// One dimension of the input's transform. The points are the first of 0, ±1, ±2 and ±1/2, and then infinity.
fn to_points(b: &mut Builder, inputs: &[Value]) -> Vec<Value> {
    match *inputs {
        [d0] => vec![d0],
        // The factors undo those that the weights for six points have.
        [d0, d1, d2] => {
            let (first, last) = (b.sub(d0, d1), b.sub(d2, d1));
            vec![times(b, first, 4), times(b, d1, -6), times(b, last, 4)]
        }
        [d0, d1, d2, d3] => vec![b.sub(d0, d2), b.add(d1, d2), b.sub(d2, d1), b.sub(d1, d3)],
        [d0, d1, d2, d3, d4, d5] => {
            let (even, odd) = (scaled_plus(b, d2, -4, d4), scaled_plus(b, d1, -4, d3));
            let [first, lower, upper, last] = [(d0, d2), (d3, d1), (d4, d2), (d5, d3)].map(|(x, y)| b.sub(x, y));
            vec![
                scaled_plus(b, first, 4, upper),
                b.add(even, odd),
                b.sub(even, odd),
                scaled_plus(b, lower, 2, upper),
                scaled_plus(b, lower, -2, upper),
                scaled_plus(b, lower, -4, last),
            ]
        }
        [d0, d1, d2, d3, d4, d5, d6, d7] => {
            let mut points = vec![weighted_sum(b, d0, [(d2, -5.25), (d4, 5.25), (d6, -1.0)])];
            for (point, middle, low) in [(1.0, -4.25, 1.0), (2.0, -1.25, 0.25), (0.5, -5.0, 4.0)] {
                let even = weighted_sum(b, d6, [(d4, middle), (d2, low)]);
                let odd = weighted_sum(b, d5, [(d3, middle), (d1, low)]);
                points.extend([point, -point].map(|point| weighted_sum(b, even, [(odd, point)])));
            }
            points.push(weighted_sum(b, d7, [(d5, -5.25), (d3, 5.25), (d1, -1.0)]));
            points
        }
        _ => unreachable!("there is no transform for {} points", inputs.len()),
    }
}

/// One dimension of the transform back. Output `i` sums each product times its point to the power of `i`, and only the last
/// output has a share of infinity.
fn from_points(b: &mut Builder, points: &[Value], size: usize) -> Vec<Value> {
    let &[zero, ref pairs @ .., infinity] = points else { return points.to_vec() };
    if let &[one] = pairs {
        let sum = b.add(one, infinity);
        return vec![b.add(zero, sum)];
    }
    // Even powers take the sum of two opposite points, and odd ones the difference.
    let pairs: Vec<_> = pairs.chunks(2).map(|pair| [b.add(pair[0], pair[1]), b.sub(pair[0], pair[1])]).collect();
    let output = |power: usize| {
        let terms: Vec<Value> = pairs.iter().map(|pair| pair[power % 2]).collect();
        let mut sum = if power == 0 { b.add(zero, terms[0]) } else { terms[0] };
        if let Some(&two) = terms.get(1) {
            sum = if power == 0 { b.add(sum, two) } else { scaled_plus(b, two, 1 << power, sum) };
        }
        if let Some(&half) = terms.get(2) {
            sum = weighted_sum(b, sum, [(half, 0.5f32.powi(power as i32))]);
        }
        match points.len() {
            _ if power + 1 < size => sum,
            4 => b.sub(sum, infinity),
            6 => scaled_plus(b, infinity, 4, sum),
            _ => b.add(sum, infinity),
        }
    };
    (0..size).map(output).collect()
}

/// Divides a multiple of `divisor` that may have wrapped. The odd part of the divisor has an inverse modulo 2^32, so the
/// quotient is right as long as it fits the bits that the power of two leaves.
fn divide_exactly(b: &mut Builder, multiple: Value, divisor: i32) -> Value {
    let twos = divisor.trailing_zeros() as i32;
    let odd = divisor >> twos;
    // Each round of Newton's method doubles the number of correct low bits.
    let inverse = (0..4).fold(odd, |x, _| x.wrapping_mul(2i32.wrapping_sub(odd.wrapping_mul(x))));
    let shifted = if odd == 1 { multiple } else { b.with_i32(Binary::Mul, multiple, inverse) };
    b.with_i32(Binary::ShiftRight, shifted, twos)
}
