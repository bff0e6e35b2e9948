//! Reads the formula of a layer with filters, and picks the function from `stores.c` that computes it.

use planish_ir::{BinaryOp, DType, Op, Tensor};
use planish_lower::{Home, Multiplier, Plan, Step, Term};

use super::packing::TILE_FILTERS;
use super::{Function, Member, Members};

/// What becomes of a layer's sums.
pub struct Output {
    /// One for each filter, to be added to its sum.
    pub biases: Vec<f64>,
    pub store: Function,
    pub form: Form,
    /// Of a `struct output`.
    pub fields: Members,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Sums,
    Floats,
    Fractions {
        is_clamped: bool,
    },
    /// Any other requantization. None of them has a tuned function.
    General,
}

/// `sums` bounds the size of each filter's sum, the bias that is packed with it included.
pub fn read(plan: &Plan, step: &Step, sums: &[f64]) -> Option<Output> {
    let formula = Terms { plan, step, filters: sums.len() };
    let mut chain = formula.chain()?.into_iter().peekable();
    let mut biases = vec![0.0; sums.len()];
    if let Some(addends) = chain.peek().and_then(|(term, _)| formula.constant_of(term, BinaryOp::Add)) {
        biases = addends.to_f64();
        chain.next();
    }
    let (mut rest, dtype): (Vec<_>, _) = (chain.collect(), step.spec.formula.dtype());
    let (mut min, mut max) =
        dtype.range().map_or((f64::NEG_INFINITY, f64::INFINITY), |(min, max)| (min as f64, max as f64));
    // Clamps are taken from the last to the first. A cast between them changes nothing, if an earlier one leaves it no need to.
    let (mut is_within_type, mut is_clamped) = (true, false);
    while let Some(&(Term::Apply(op, _), _)) = rest.last() {
        match *op {
            Op::Clamp { min: low, max: high } => {
                let [low, high] =
                    [low, high].map(|bound| if dtype.is_float() { bound.0 } else { bound.0.trunc() } as f64);
                (min, max) = (low.min(high).clamp(min, max), high.clamp(min, max));
                is_within_type |= dtype.range().is_some_and(|(least, most)| least as f64 <= low && high <= most as f64);
                is_clamped = true;
            }
            Op::Cast { dtype: to } if to == dtype && is_within_type && dtype.is_integer() => is_within_type = false,
            _ => break,
        }
        rest.pop();
    }
    let bounds = (min as i32, max as i32);
    let scaling = match (&rest[..], dtype) {
        _ if !is_within_type => return None,
        ([], DType::I32) if !is_clamped => return Some(Output::new(biases, "sums", "", Form::Sums, Members::new())),
        ([], DType::F32) => {
            let [min, max] = [min, max].map(|bound| (bound as f32).to_bits().cast_signed().into());
            return Some(Output::new(biases, "floats", "", Form::Floats, vec![("min", min), ("max", max)]));
        }
        (_, DType::I8 | DType::I16) if step.spec.formula.terms[0].1 != DType::I32 => return None,
        (&[(&Term::Rescale { input_zero_point: 0, by, output_zero_point, .. }, own)], DType::I8 | DType::I16)
            if own == dtype && dtype.holds(output_zero_point) =>
        {
            formula.rescale(by, output_zero_point)?
        }
        ([(Term::Apply(Op::Cast { dtype: DType::I64 }, _), _), rest @ ..], DType::I8 | DType::I16) => {
            formula.long_product(rest)?.narrowed(sums, &mut biases)
        }
        _ => return None,
    };
    Some(scaling.output(biases, dtype, bounds))
}

impl Output {
    /// The instance `store_NAME` passes `arguments` to the function whose name is the first word of that.
    fn new(biases: Vec<f64>, name: &str, arguments: &str, form: Form, fields: Members) -> Output {
        let template = name.split('_').next().unwrap_or(name);
        let name = if arguments.is_empty() { format!("store_plain_{name}") } else { format!("store_{name}") };
        let parameters = "const struct output *output, const struct tile *tile";
        let store = Function::instance(name, parameters, format!("store_{template}(output, tile{arguments});"));
        Output { biases, store, form, fields }
    }
}

/// A requantization, with an entry for each filter in each list.
enum Scaling {
    Fractions { factors: Vec<i32>, shifts: Vec<i8>, zero_point: i32, rounds_twice: bool },
    Fixed { factors: Vec<i32>, exponents: Vec<i8>, zero_point: i32 },
    Long { factors: Vec<i32>, offsets: Vec<i64>, shifts: Vec<i8> },
    Scaled { scales: Vec<f32>, zero_point: i32 },
}

impl Scaling {
    /// The same in 32 bits, if a product of 64 is a bias, a factor of 15 bits and a rounding, and the bias cannot make a sum
    /// overflow. Then `biases` take that in.
    fn narrowed(self, sums: &[f64], biases: &mut [f64]) -> Scaling {
        let Scaling::Long { factors, offsets, shifts } = &self else { return self };
        let bias_of = |filter: usize| {
            let (factor, shift) = (i64::from(factors[filter]), shifts[filter]);
            let scaled_bias = offsets[filter].checked_sub(1 << (shift - 1).max(0))?;
            let bias = if factor == 0 { 0 } else { scaled_bias / factor };
            let fits = sums[filter] + biases[filter].abs() + (bias as f64).abs() <= f64::from(i32::MAX);
            let is_silent = factor == 0 && shift > 0;
            let suits = is_silent || (1..1 << 15).contains(&factor) && (17..=48).contains(&shift) && fits;
            (suits && bias * factor == scaled_bias).then_some(bias as f64)
        };
        let Some(added) = (0..sums.len()).map(bias_of).collect::<Option<Vec<_>>>() else { return self };
        biases.iter_mut().zip(added).for_each(|(bias, added)| *bias += added);
        let factors = factors.iter().map(|factor| factor << 16).collect();
        let shifts = shifts.iter().map(|shift| (16 - shift).clamp(-32, -1)).collect();
        Scaling::Fractions { factors, shifts, zero_point: 0, rounds_twice: false }
    }

    fn output(self, biases: Vec<f64>, dtype: DType, (min, max): (i32, i32)) -> Output {
        let (size, mut form) = (dtype.size(), Form::General);
        let (name, more_arguments, zero_point, arrays) = match self {
            Scaling::Fractions { factors, shifts, zero_point, rounds_twice } => {
                let is_clamped = Some((min.into(), max.into())) != dtype.range();
                form = Form::Fractions { is_clamped };
                let (suffix, rounding) = match rounds_twice {
                    false => ("_once", "ROUND_ONCE"),
                    true if min >= zero_point => ("_up", "ROUND_TWICE_UP"),
                    true => ("", "ROUND_TWICE"),
                };
                let name = format!("fractions{suffix}{}", if is_clamped { "_clamped" } else { "" });
                let flags = format!(", {rounding}, {}", u8::from(is_clamped));
                (
                    name,
                    flags,
                    zero_point,
                    vec![("factors", Tensor::vector(factors)), ("shifts", Tensor::vector(shifts))],
                )
            }
            Scaling::Fixed { factors, exponents, zero_point } => {
                let arrays = vec![("factors", Tensor::vector(factors)), ("shifts", Tensor::vector(exponents))];
                ("fixed".into(), String::new(), zero_point, arrays)
            }
            Scaling::Long { factors, offsets, shifts } => {
                let arrays = [Tensor::vector(factors), Tensor::vector(shifts), Tensor::vector(offsets)];
                ("long".into(), String::new(), 0, ["factors", "shifts", "offsets"].into_iter().zip(arrays).collect())
            }
            Scaling::Scaled { scales, zero_point } => {
                ("scaled".into(), String::new(), zero_point, vec![("factors", Tensor::vector(scales))])
            }
        };
        let is_uniform =
            |array: &Tensor| array.bytes().chunks(array.dtype().size()).all(|entry| array.bytes().starts_with(entry));
        let is_shared = arrays.iter().all(|(_, array)| is_uniform(array));
        let length = if is_shared { TILE_FILTERS.min(biases.len()) } else { biases.len() };
        let mut fields: Members =
            arrays.iter().map(|(name, array)| (*name, Member::Array(cycled(array, length)))).collect();
        let numbers = [-i32::from(!is_shared), zero_point, min, max].map(Member::from);
        fields.extend(["mask", "zero_point", "min", "max"].into_iter().zip(numbers));
        Output::new(biases, &format!("{name}_{dtype}"), &format!(", {size}{more_arguments}"), form, fields)
    }
}

/// The elements over and over, up to this length.
fn cycled(array: &Tensor, length: usize) -> Tensor {
    let bytes: Vec<u8> = array.bytes().iter().copied().cycle().take(length * array.dtype().size()).collect();
    Tensor::from_bytes(array.dtype(), [length], bytes).expect("the bytes are whole elements")
}

type Link<'a> = (&'a Term, DType);

struct Terms<'a> {
    plan: &'a Plan,
    step: &'a Step,
    filters: usize,
}

impl<'a> Terms<'a> {
    /// The terms that compute something, if each takes the result of the one before, and the first that of the anchor.
    fn chain(&self) -> Option<Vec<Link<'a>>> {
        let (mut chain, mut last) = (Vec::new(), 0);
        for (index, (term, dtype)) in self.step.spec.formula.terms.iter().enumerate() {
            let operand = match term {
                Term::Anchor | Term::Arg(_) | Term::Integer(_) | Term::Float(_) => continue,
                Term::Apply(_, operands) => operands[0],
                Term::Rescale { input, .. } => *input,
                Term::MulAdd(_) | Term::Lookup { .. } => return None,
            };
            (operand == std::mem::replace(&mut last, index)).then(|| chain.push((term, *dtype)))?;
        }
        Some(chain)
    }

    /// A term's value for each filter, if it is constant and the same for all pixels.
    fn constant(&self, index: usize) -> Option<Tensor> {
        let entries = match self.step.spec.formula.terms[index] {
            (Term::Integer(number), DType::I64) => Tensor::scalar(number),
            (Term::Integer(number), _) => Tensor::scalar(number as i32),
            (Term::Float(bits), _) => Tensor::scalar(f32::from_bits(bits)),
            (Term::Arg(arg), _) => {
                let Home::Constant(tensor) = &self.plan.buffer(self.step.args[arg].buffer).home else { return None };
                let (last, outer) = self.step.spec.args[arg].strides.split_last()?;
                let is_by_filter =
                    *last == 1 && outer.iter().all(|&stride| stride == 0) && tensor.len() == self.filters;
                is_by_filter.then(|| tensor.clone())?
            }
            _ => return None,
        };
        // C99 has no literal for what is not finite.
        entries.to_f64().iter().all(|entry| entry.is_finite()).then(|| cycled(&entries, self.filters))
    }

    /// The second operand of a term that applies `op`.
    fn constant_of(&self, term: &Term, op: BinaryOp) -> Option<Tensor> {
        let Term::Apply(own, operands) = term else { return None };
        self.constant(*operands.get(1).filter(|_| *own == Op::Binary(op))?)
    }

    fn rescale(&self, by: Multiplier, zero_point: i32) -> Option<Scaling> {
        let integers = |index: usize| Some(self.constant(index)?.values::<i32>().to_vec());
        let (factors, exponents): (Vec<i32>, Vec<i32>) = match by {
            Multiplier::Float { scale, .. } => {
                return Some(Scaling::Scaled { scales: self.constant(scale)?.values().to_vec(), zero_point });
            }
            Multiplier::Fraction { multiplier, shift } => {
                (integers(multiplier)?, integers(shift)?.iter().map(|shift| -shift - 1).collect())
            }
            Multiplier::Fixed { multiplier, exponent } => (integers(multiplier)?, integers(exponent)?),
        };
        let fraction = |(&factor, &exponent): (&i32, &i32)| match factor {
            // No product survives this shift.
            0 => Some((1 << 30, -32)),
            _ => (factor >= 1 << 30 && exponent < 0).then_some((factor, exponent as i8)),
        };
        Some(match factors.iter().zip(&exponents).map(fraction).collect::<Option<(Vec<i32>, Vec<i8>)>>() {
            Some((factors, shifts)) => Scaling::Fractions { factors, shifts, zero_point, rounds_twice: true },
            None => {
                Scaling::Fixed { factors, exponents: exponents.iter().map(|&wide| wide as i8).collect(), zero_point }
            }
        })
    }

    /// Additions and multiplications in 64 bits, and then a shift.
    fn long_product(&self, chain: &[Link]) -> Option<Scaling> {
        let ((shift, _), arithmetic) = chain.split_last().filter(|_| chain.iter().all(|link| link.1 == DType::I64))?;
        let (mut factors, mut offsets) = (vec![1i64; self.filters], vec![0i64; self.filters]);
        for (term, _) in arithmetic {
            if let Some(addends) = self.constant_of(term, BinaryOp::Add) {
                offsets
                    .iter_mut()
                    .zip(addends.values::<i64>())
                    .for_each(|(offset, &more)| *offset = offset.wrapping_add(more));
                continue;
            }
            let by = self.constant_of(term, BinaryOp::Mul)?;
            for list in [&mut factors, &mut offsets] {
                list.iter_mut().zip(by.values::<i64>()).for_each(|(entry, &by)| *entry = entry.wrapping_mul(by));
            }
        }
        let shifts = self.constant_of(shift, BinaryOp::ShiftRight)?;
        let shifts = shifts.values::<i64>().iter().map(|shift| (0..64).contains(shift).then_some(*shift as i8));
        let factors = factors.into_iter().map(|factor| i32::try_from(factor).ok());
        Some(Scaling::Long {
            factors: factors.collect::<Option<_>>()?,
            offsets,
            shifts: shifts.collect::<Option<_>>()?,
        })
    }
}
