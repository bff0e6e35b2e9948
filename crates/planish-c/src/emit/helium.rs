//! Prints a kernel of integers with four lanes, in Helium's intrinsics. The file keeps that of one lane for other CPUs.
//!
//! Floats stay with one lane, since vectors would add them in another order.

use planish_kernel::{Binary, Compare, Core, Cpu, Elem, Kernel, Op, Stmt, StoreNarrow, Type, Value};
use planish_lower::Spec;

use super::kernel::KernelPrinter;

pub const CONDITION: &str = "#if defined(__ARM_FEATURE_MVE)";
pub const LANES: usize = 4;
/// Of an `I32`.
pub const TYPE: &str = "int32x4_t";

/// The kernel of four lanes for a step, if the CPU has them and they gain something.
pub fn kernel(spec: &Spec, cpu: Cpu) -> Option<Kernel> {
    let kernel = (cpu.target().core == Core::Helium).then(|| planish_lower::widened(spec, cpu, LANES))??;
    let mut statements: Vec<&Stmt> = kernel.body.iter().collect();
    let mut stores_vectors = false;
    while let Some(stmt) = statements.pop() {
        match stmt {
            Stmt::Loop(repeat) => statements.extend(&repeat.body),
            Stmt::Let(value, op) if kernel.types[value.index()] == Type::F32 || matches!(op, Op::SwapLanes { .. }) => {
                return None;
            }
            Stmt::Store { lanes, .. } | Stmt::StoreNarrow(StoreNarrow { lanes, .. }) => stores_vectors |= *lanes > 1,
            _ => {}
        }
    }
    stores_vectors.then_some(kernel)
}

/// The letter of an intrinsic for elements in memory, and their C type.
fn memory_form(elem: Elem) -> (&'static str, &'static str) {
    match elem {
        Elem::I8 | Elem::U8 => ("b", "int8_t"),
        Elem::I16 => ("h", "int16_t"),
        _ => ("w", "int32_t"),
    }
}

pub fn splat(number: &str) -> String {
    format!("vdupq_n_s32({number})")
}

pub fn store(elem: Elem, to: &str, value: &str, lanes: usize) -> String {
    let (width, ty) = memory_form(elem);
    match lanes {
        LANES.. => format!("vstr{width}q_s32(({ty} *)({to}), {value});"),
        _ => format!("vstr{width}q_p_s32(({ty} *)({to}), {value}, vctp32q({lanes}));"),
    }
}

pub fn clamp_and_add(value: &str, [low, high]: [i32; 2], add: i16) -> String {
    let clamped = format!("vminq_s32(vmaxq_s32({value}, vdupq_n_s32({low})), vdupq_n_s32({high}))");
    if add == 0 { clamped } else { format!("vaddq_n_s32({clamped}, {add})") }
}

/// `None` for an op on scalars.
pub fn expression(printer: &KernelPrinter, op: &Op) -> Option<String> {
    let name = |value: Value| printer.name(value);
    let unsigned = |value: Value| format!("vreinterpretq_u32_s32({})", name(value));
    Some(match *op {
        Op::Load { elem, from, lanes } => {
            let ((width, ty), from) = (memory_form(elem), printer.address(from));
            let (zeroing, predicate) =
                if lanes < LANES { ("_z", format!(", vctp32q({lanes})")) } else { ("", String::new()) };
            match elem {
                Elem::U8 => {
                    format!("vreinterpretq_s32_u32(vldrbq{zeroing}_u32((const uint8_t *)({from}){predicate}))")
                }
                _ => format!("vldr{width}q{zeroing}_s32((const {ty} *)({from}){predicate})"),
            }
        }
        Op::Broadcast(_, from) => splat(&format!("load_i32({})", printer.address(from))),
        Op::Gather { from, index, .. } => {
            format!(
                "vldrwq_gather_shifted_offset_s32((const int32_t *)({}), {})",
                printer.address(from),
                unsigned(index)
            )
        }
        Op::LaneNumbers => "vreinterpretq_s32_u32(vidupq_n_u32(0, 1))".into(),
        Op::SplatInt(a) => splat(&format!("(int32_t){}", name(a))),
        Op::FirstLane(a) => format!("vgetq_lane_s32({}, 0)", name(a)),
        Op::Binary(op, a, b) => binary(op, name(a), name(b), printer.constant(b)),
        Op::Compare(op, a, b) => {
            let relation = match op {
                Compare::Equal => "eq",
                Compare::Less => "lt",
                Compare::LessOrEqual => "le",
            };
            // A `vpselq` between two constants can crash GCC 12.
            format!("vdupq_m_n_s32(vdupq_n_s32(0), -1, vcmp{relation}q_s32({}, {}))", name(a), name(b))
        }
        Op::Select { mask, a, b } => {
            format!("vpselq_s32({}, {}, vcmpneq_n_s32({}, 0))", name(a), name(b), name(mask))
        }
        _ => return None,
    })
}

/// There are only eight vector registers, so a `constant` second operand stays a scalar where an instruction allows it.
fn binary(op: Binary, a: &str, b: &str, constant: Option<i32>) -> String {
    let stem = match op {
        Binary::Add => "vaddq",
        Binary::Sub => "vsubq",
        Binary::Mul => "vmulq",
        Binary::MulQ31 => "vqrdmulhq",
        Binary::Min => "vminq",
        Binary::Max => "vmaxq",
        Binary::And => "vandq",
        Binary::Or => "vorrq",
        Binary::Xor => "veorq",
        Binary::ShiftLeft | Binary::ShiftRight | Binary::ShiftRightUnsigned => "vshlq",
        Binary::Div => unreachable!("only floats are divided"),
    };
    match (op, constant) {
        (Binary::Add | Binary::Sub | Binary::Mul | Binary::MulQ31, Some(number))
        | (Binary::ShiftLeft, Some(number @ 0..32)) => format!("{stem}_n_s32({a}, {number})"),
        (Binary::ShiftRight, Some(count @ 1..32)) => format!("vshrq_n_s32({a}, {count})"),
        (Binary::ShiftRight, _) => format!("vshlq_s32({a}, vnegq_s32({b}))"),
        (Binary::ShiftRightUnsigned, _) => {
            format!("vreinterpretq_s32_u32(vshlq_u32(vreinterpretq_u32_s32({a}), vnegq_s32({b})))")
        }
        _ => format!("{stem}_s32({a}, {b})"),
    }
}
