//! Keeps weights narrow in the download, however wide the kernels want them.
//!
//! Kernels read bytes that have been widened to 16 bits, halves that have become floats, and zeros for padding. Their
//! layouts are many, so this knows none of them. It cuts the finished constants into vectors, and stores each *run* of
//! vectors in the narrowest [`Form`] that loses nothing. A panel of an int8 layer becomes two runs:
//!
//! ```text
//! memory     8 biases of 32 bits | 512 weights of 16 bits
//! download   header, 32 bytes    | header, 512 bytes
//! ```
//!
//! A kernel widens the runs as the model loads. It works in place: the download is copied to the end of the room that
//! the constants will take, far enough on that writing never overtakes reading.

use half::f16;
use planish_kernel::{Address, Binary, Builder, Cpu, Elem, IntOp, Kernel, Op, Stmt, StoreNarrow, Type, Unary};
use rayon::prelude::*;

const VECTOR_BYTES: usize = 16;
type Vector = [u8; VECTOR_BYTES];

/// A header has 16 bits for the form and the number of vectors, and 16 for the base.
const HEADER_BYTES: usize = 4;
const FORM_BITS: usize = 3;
const LONGEST_RUN: usize = (1 << (16 - FORM_BITS)) - 1;

/// How the vectors of a run are stored. An integer is stored as a *code*: how far it lies above the run's base.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Zeros,
    WholeFloatsAsBytes,
    IntsAsBytes,
    ShortsAsBytes,
    /// The low nibbles are the first half of the vector.
    BytesAsNibbles,
    FloatsAsHalves,
    Unchanged,
}

impl Form {
    /// The narrowest first.
    const ALL: [Form; 7] = [
        Form::Zeros,
        Form::WholeFloatsAsBytes,
        Form::IntsAsBytes,
        Form::ShortsAsBytes,
        Form::BytesAsNibbles,
        Form::FloatsAsHalves,
        Form::Unchanged,
    ];

    /// What one vector takes.
    fn bytes(self) -> usize {
        match self {
            Form::Zeros => 0,
            Form::WholeFloatsAsBytes | Form::IntsAsBytes => 4,
            Form::ShortsAsBytes | Form::BytesAsNibbles | Form::FloatsAsHalves => 8,
            Form::Unchanged => VECTOR_BYTES,
        }
    }

    /// The integer in this lane, if the form stores codes, the vector has such a lane, and it holds an `i16`.
    fn integer(self, vector: &Vector, lane: usize) -> Option<i16> {
        let word = || vector.as_chunks().0.get(lane).copied();
        match self {
            Form::WholeFloatsAsBytes => {
                let whole = f32::from_le_bytes(word()?) as i16;
                (f32::from(whole).to_le_bytes() == word()?).then_some(whole)
            }
            Form::IntsAsBytes => i32::from_le_bytes(word()?).try_into().ok(),
            Form::ShortsAsBytes => vector.as_chunks().0.get(lane).copied().map(i16::from_le_bytes),
            Form::BytesAsNibbles => vector.get(lane).map(|byte| byte.cast_signed().into()),
            Form::Zeros | Form::FloatsAsHalves | Form::Unchanged => None,
        }
    }

    /// How many codes a vector has, and the largest code.
    fn codes(self) -> (usize, i32) {
        match self {
            Form::WholeFloatsAsBytes | Form::IntsAsBytes | Form::ShortsAsBytes => (self.bytes(), 255),
            Form::BytesAsNibbles => (VECTOR_BYTES, 15),
            Form::Zeros | Form::FloatsAsHalves | Form::Unchanged => (0, 0),
        }
    }
}

fn halves(vector: &Vector) -> impl Iterator<Item = (f32, f16)> {
    vector.as_chunks().0.iter().map(|&word| f32::from_le_bytes(word)).map(|float| (float, f16::from_f32(float)))
}

#[derive(Clone, Copy)]
struct Run {
    form: Form,
    vectors: usize,
    /// Of the integers so far.
    least: i16,
    most: i16,
}

impl Run {
    fn narrowest(vector: &Vector) -> Run {
        let start = |form| Run { form, vectors: 0, least: i16::MAX, most: i16::MIN }.with(vector);
        Form::ALL.into_iter().find_map(start).expect("any vector can stay unchanged")
    }

    /// The run with one more vector, if its form can hold that too.
    fn with(mut self, vector: &Vector) -> Option<Run> {
        let (lanes, largest_code) = self.form.codes();
        for lane in 0..lanes {
            let integer = self.form.integer(vector, lane)?;
            (self.least, self.most) = (self.least.min(integer), self.most.max(integer));
            if i32::from(self.most) - i32::from(self.least) > largest_code {
                return None;
            }
        }
        let fits = match self.form {
            Form::Zeros => *vector == [0; VECTOR_BYTES],
            Form::FloatsAsHalves => halves(vector).all(|(float, half)| half.to_f32() == float),
            _ => true,
        };
        fits.then_some(Run { vectors: self.vectors + 1, ..self })
    }

    fn write(self, vectors: &[Vector], out: &mut Vec<u8>) {
        out.extend(((self.vectors << FORM_BITS) as u16 | self.form as u16).to_le_bytes());
        out.extend(self.least.to_le_bytes());
        for vector in vectors {
            let code =
                |lane| (self.form.integer(vector, lane).expect("the run has taken the vector") - self.least) as u8;
            match self.form {
                Form::Unchanged => out.extend_from_slice(vector),
                Form::FloatsAsHalves => out.extend(halves(vector).flat_map(|(_, half)| half.to_le_bytes())),
                Form::BytesAsNibbles => out.extend((0..8).map(|lane| code(lane) | code(8 + lane) << 4)),
                form => out.extend((0..form.bytes()).map(code)),
            }
        }
    }
}

/// A run goes on while it can, unless a new one would save more than its header on the very next vector.
fn cut_into_runs(vectors: &[Vector]) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    for vector in vectors {
        let new = Run::narrowest(vector);
        let is_narrow_enough = |last: &&Run| last.form.bytes() <= new.form.bytes() + HEADER_BYTES;
        match runs.last().filter(is_narrow_enough).and_then(|last| last.with(vector)) {
            Some(longer) => *runs.last_mut().expect("a run has been continued") = longer,
            None => runs.push(new),
        }
    }
    runs
}

/// The constants as they are downloaded.
pub struct Narrowed {
    pub bytes: Vec<u8>,
    /// How far behind the start of the constants these bytes must be put, at the least.
    pub lead: usize,
    runs: usize,
}

impl Narrowed {
    /// `constants` must be whole vectors.
    pub fn new(constants: &[u8]) -> Narrowed {
        let mut vectors: &[Vector] = constants.as_chunks().0;
        let runs: Vec<Run> = vectors.par_chunks(LONGEST_RUN).flat_map_iter(cut_into_runs).collect();
        let (mut bytes, mut written, mut lead) = (Vec::new(), 0, 0);
        for run in &runs {
            run.write(vectors.split_off(..run.vectors).expect("the runs cover the vectors"), &mut bytes);
            written += run.vectors * VECTOR_BYTES;
            lead = written.saturating_sub(bytes.len()).max(lead);
        }
        Narrowed { bytes, lead, runs: runs.len() }
    }

    /// The kernel that writes the constants through its first parameter, and reads these bytes through its second.
    pub fn kernel(&self, cpu: Cpu) -> Kernel {
        let mut b = Builder::new(cpu);
        let (runs, starts) = (b.int(self.runs as i64), [b.param(1).base, b.param(0).base]);
        b.repeat(runs, &starts, |b, at| {
            let (header, mut to) = (Address::from(at[0]), Address::from(at[1]));
            let (fields, base) = (b.load_int(Elem::I16, header), b.load_int(Elem::I16, header + 2));
            let own_form = b.int_op_with(IntOp::And, fields, (1 << FORM_BITS) - 1);
            let upper_bits = b.int_op_with(IntOp::ShiftRight, fields, FORM_BITS as i64);
            let vectors = b.int_op_with(IntOp::And, upper_bits, LONGEST_RUN as i64);
            let (base, mut from) = (b.define(Type::I32, Op::SplatInt(base)), header + HEADER_BYTES);
            for form in Form::ALL {
                let is_own = b.int_op_with(IntOp::Equal, own_form, form as i64);
                let count = b.int_op(IntOp::Mul, vectors, is_own);
                let cursors = [(from, form.bytes() as i64), (to, VECTOR_BYTES as i64)];
                let (_, ends) = b.fold_onward(count, &cursors, &[], |b, at, _| {
                    widen(b, form, at[0], base, at[1]);
                    Vec::new()
                });
                (from, to) = (ends[0], ends[1]);
            }
            vec![b.rebase(from).base, to.base]
        });
        b.finish("widen the weights")
    }
}

/// Restores one vector.
fn widen(b: &mut Builder, form: Form, from: Address, base: planish_kernel::Value, to: Address) {
    let lanes = b.lanes();
    let (elem, mut values) = match form {
        Form::Zeros => (Elem::I32, vec![b.i32(0)]),
        Form::Unchanged => (Elem::I32, vec![b.load_vector(Elem::I32, from)]),
        Form::FloatsAsHalves => (Elem::F32, vec![b.load_vector(Elem::F16, from)]),
        Form::WholeFloatsAsBytes => (Elem::F32, vec![b.load_vector(Elem::U8, from)]),
        Form::IntsAsBytes => (Elem::I32, vec![b.load_vector(Elem::U8, from)]),
        Form::ShortsAsBytes => (Elem::I16, vec![b.load_vector(Elem::U8, from), b.load_vector(Elem::U8, from + lanes)]),
        Form::BytesAsNibbles => {
            let pairs = [from, from + lanes].map(|from| b.load_vector(Elem::U8, from));
            let low = pairs.map(|pairs| b.with_i32(Binary::And, pairs, 15));
            let high = pairs.map(|pairs| b.with_i32(Binary::ShiftRight, pairs, 4));
            (Elem::I8, [low, high].concat())
        }
    };
    if form.codes().0 > 0 {
        values.iter_mut().for_each(|code| *code = b.add(*code, base));
    }
    if form == Form::WholeFloatsAsBytes {
        values[0] = b.unary(Unary::ToFloat, values[0]);
    }
    b.push(match elem.narrow_range() {
        Some((min, max)) => {
            Stmt::StoreNarrow(StoreNarrow { elem, to, lanes: lanes * values.len(), values, add: 0, min, max })
        }
        None => Stmt::Store { elem, to, value: values[0], lanes },
    });
}
