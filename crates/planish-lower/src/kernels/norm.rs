//! Layer norm and RMS norm, a row at a time. The scale, the bias and whatever follows them are the step's formula.
//!
//! The variance is the mean square after the mean has been taken off. `E[x²] - E[x]²` would save a pass, but loses all its
//! digits where the mean is large.
//!
//! Each pass waits for the sum of the last, which in a short row takes longer than the passes do. Such rows go four at a time,
//! pass by pass, so that their waits overlap.

use planish_ir::DType;
use planish_kernel::{Binary, Builder, Op, Type, Unary, Value};

use crate::kernels::number::Number;
use crate::kernels::rows::{Row, for_blocks_of_rows};
use crate::kernels::sizes::evaluate;
use crate::kernels::store::Site;
use crate::{Extent, INPUT, Spec};

/// The most vectors in a short row.
const SHORT_ROW: usize = 16;

pub fn generate(b: &mut Builder, spec: &Spec, centres: bool, epsilon: f32) {
    let width = &spec.dims[spec.dims.len() - 1];
    let is_short = b.lanes() > 1 && width.most() <= SHORT_ROW * b.lanes();
    let mean_of = |b: &mut Builder, row: &Row, element: &dyn Fn(&mut Builder, &Site) -> Value| {
        let (zero, count) = (b.f32(0.0), evaluate(b, width));
        let (sum, count) =
            (row.reduce(b, zero, element, Builder::add), b.define(Type::F32, Op::SplatIntAsFloat(count)));
        b.binary(Binary::Div, sum, count)
    };
    let scale_of = |b: &mut Builder, row: &Row, mean: Option<Value>| {
        let variance = mean_of(b, row, &|b, site| {
            let x = centred(b, site, mean);
            b.mul(x, x)
        });
        let (one, variance) = (b.f32(1.0), b.with_f32(Binary::Add, variance, epsilon));
        let deviation = b.unary(Unary::Sqrt, variance);
        b.binary(Binary::Div, one, deviation)
    };
    for_blocks_of_rows(b, spec, if is_short { 4 } else { 1 }, |b, rows| {
        let mean = |row| centres.then(|| mean_of(b, row, &|b, site| centred(b, site, None)));
        let means: Vec<_> = rows.iter().map(mean).collect();
        let scales: Vec<_> = rows.iter().zip(&means).map(|(row, &mean)| scale_of(b, row, mean)).collect();
        for ((row, mean), scale) in rows.iter().zip(means).zip(scales) {
            row.write(b, |b, site| {
                let x = centred(b, site, mean);
                Number::Float(b.mul(x, scale))
            });
        }
    });
}

/// The input, less the mean if there is one.
fn centred(b: &mut Builder, site: &Site, mean: Option<Value>) -> Value {
    let x = site.read(b, INPUT, DType::F32).to_floats(b);
    mean.map_or(x, |mean| b.sub(x, mean))
}
