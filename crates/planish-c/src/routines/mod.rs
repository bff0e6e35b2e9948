//! Finds the steps that a routine from `c/` computes. Anything else is left to a generated kernel.
//!
//! A generated kernel is written for one layer's sizes, and each layer needs its own. A routine reads the sizes from a `const`
//! struct, so all layers of a kind share its code, and its inner loops can be tuned for each core.

mod filters;
mod output;
mod packing;

use planish_ir::{DType, Rounding, Size, Tensor};
use planish_lower::{Anchor, Home, INPUT, OUTPUT, Plan, Spec, Step, Term, WEIGHTS, WindowOp};

pub use filters::FilterCounts;
pub use output::Form;
pub use packing::{Layout, TILE_FILTERS};

/// Routines index with 32 bits, and this leaves room for every product of sizes that they form.
const MAX_BYTES: usize = 1 << 26;

/// It is called with its struct, a number, its input, its result, and for a convolution its scratch.
pub struct Routine {
    pub function: Function,
    pub struct_name: &'static str,
    pub fields: Members,
    pub kind: Kind,
}

pub enum Kind {
    /// The number is that of a band. Each call takes one image.
    Filters(FilterCounts),
    /// The number counts vectors of this length.
    Softmax { length: usize },
}

pub type Members = Vec<(&'static str, Member)>;

pub enum Member {
    Int(i64),
    /// A pointer to these elements. Floats are finite.
    Array(Tensor),
    Struct(Members),
    Function(Function),
    /// A function for any size, and one that is faster for this layer's.
    Choice {
        general: Function,
        sized: Function,
    },
}

/// A function of the library, or an *instance* of one: a function that calls it with some arguments fixed.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Function {
    pub name: String,
    /// The parameters and the statements of an instance.
    pub instance: Option<(&'static str, String)>,
}

impl Function {
    fn of_library(name: &str) -> Function {
        Function { name: name.into(), instance: None }
    }

    fn instance(name: String, parameters: &'static str, statements: String) -> Function {
        Function { name, instance: Some((parameters, statements)) }
    }
}

impl From<usize> for Member {
    fn from(size: usize) -> Member {
        Member::Int(size as i64)
    }
}

impl From<i32> for Member {
    fn from(number: i32) -> Member {
        Member::Int(number.into())
    }
}

impl Routine {
    /// `step` is a whole step, or the first of its bands.
    pub fn of(plan: &Plan, step: &Step) -> Option<Routine> {
        let whole = step.whole();
        let is_small = whole.args.iter().all(|arg| plan.buffer(arg.buffer).bytes <= MAX_BYTES);
        let is_plain = whole.spec.args.iter().all(|arg| !arg.shift.is_open() && arg.storage.offset == 0);
        if !(is_small && is_plain) || whole.spec.dims.iter().any(Size::is_open) {
            return None;
        }
        match whole.spec.anchor {
            Anchor::Window { op: WindowOp::Convolution(_) | WindowOp::Depthwise { .. }, .. } => {
                filters::routine(plan, whole, step)
            }
            Anchor::IntegerSoftmax { rounding, dtype: DType::I8 } => softmax(plan, whole, rounding),
            _ => None,
        }
    }
}

/// The sizes of a step that has no open one.
pub fn dims(spec: &Spec) -> Vec<usize> {
    spec.dims.iter().map(|dim| dim.bounds().1 as usize).collect()
}

fn softmax(plan: &Plan, Step { spec, args, .. }: &Step, rounding: Rounding) -> Option<Routine> {
    let (dims, Home::Constant(powers)) = (dims(spec), &plan.buffer(args[WEIGHTS].buffer).home) else { return None };
    let is_dense = |arg: usize| {
        let dense_stride = |axis: usize| dims[axis + 1..].iter().product::<usize>() as isize;
        (0..dims.len()).all(|axis| dims[axis] == 1 || spec.args[arg].strides[axis] == dense_stride(axis))
    };
    let length = *dims.last()?;
    let fields = vec![("length", length.into()), ("powers", Member::Array(powers.clone()))];
    let function = Function::of_library(if rounding == Rounding::Fast { "softmax_fast" } else { "softmax_tflm" });
    (is_dense(INPUT) && is_dense(OUTPUT) && matches!(spec.formula.terms[..], [(Term::Anchor, _)])).then_some(Routine {
        function,
        struct_name: "softmax",
        fields,
        kind: Kind::Softmax { length },
    })
}
