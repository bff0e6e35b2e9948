//! The cost model. [`Work`] counts what a node has to do, and [`Rates`] say how fast a device does each kind of work.
//!
//! The planner, the quantizer's search and placement all ask here. Every time is in microseconds.

mod demand;
mod layers;
mod rates;
mod work;

pub use demand::Demand;
pub use layers::{Arithmetic, layer_time, rounding_time};
pub(crate) use layers::{direct_integer_time, integer_winograd_time};
pub use rates::{LARGE_WEIGHTS, Rates, Speed};
pub use work::{Product, Work};

use planish_ir::{DType, Graph, Node, Type};

/// How many vector multiplies a core starts in a cycle.
pub(crate) const MULTIPLIES_PER_CYCLE: f64 = 2.0;

/// The arithmetic of a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Precision {
    /// Also plain integers of 32 bits and more.
    #[default]
    F32,
    Int8,
    /// 16-bit activations and 8-bit weights.
    Int16x8,
}

impl Precision {
    pub const ALL: [Self; 3] = [Self::F32, Self::Int8, Self::Int16x8];

    pub fn of_dtype(dtype: DType) -> Self {
        match dtype {
            DType::I4 | DType::I8 | DType::U8 | DType::Bool => Self::Int8,
            DType::I16 => Self::Int16x8,
            DType::F32 | DType::F16 | DType::I32 | DType::I64 => Self::F32,
        }
    }

    /// What a node computes in as it stands.
    pub fn of(graph: &Graph, node: &Node) -> Self {
        let subject = node.inputs[usize::from(node.op.info().selector == Some(0))];
        Self::of_dtype(graph.ty(subject).dtype)
    }

    /// The type of activations.
    pub fn dtype(self) -> DType {
        match self {
            Self::F32 => DType::F32,
            Self::Int8 => DType::I8,
            Self::Int16x8 => DType::I16,
        }
    }

    fn weight_bytes(self) -> f64 {
        if self == Self::F32 { 4.0 } else { 1.0 }
    }
}

fn elements(ty: &Type) -> f64 {
    ty.shape.iter().map(|dim| dim.fixed().unwrap_or(1) as f64).product()
}

#[cfg(test)]
mod tests {
    use planish_kernel::Cpu;

    use super::*;

    /// The time of the last node of a function.
    fn time(cpu: Cpu, precision: Precision, function: &str) -> f64 {
        let module = planish_ir::text::parse(&format!("pir 1\n{function}"), None).unwrap();
        Rates::of_cpu(cpu).node_time(module.main(), module.main().nodes().last().unwrap(), precision)
    }

    fn dense(rows: usize) -> String {
        format!("func @main(%x: f32[{rows},512], %w: f32[512,512]) {{\n%y = dense %x, %w\nreturn %y\n}}")
    }

    #[test]
    fn integers_gain_as_much_as_the_instruction_set_allows() {
        let gain = |cpu, precision| time(cpu, Precision::F32, &dense(256)) / time(cpu, precision, &dense(256));
        assert!((1.4..2.0).contains(&gain(Cpu::Avx2, Precision::Int8)));
        for cpu in [Cpu::Avx2Vnni, Cpu::Avx512Vnni, Cpu::NeonDot] {
            assert!((3.5..4.1).contains(&gain(cpu, Precision::Int8)), "{cpu}");
        }
        // Twice the multiplies, and narrower weights to read.
        assert!((1.9..2.1).contains(&gain(Cpu::Avx512Vnni, Precision::Int16x8)));
    }

    #[test]
    fn one_row_waits_for_its_weights() {
        let [one, many] = [1, 256].map(|rows| time(Cpu::Avx2, Precision::F32, &dense(rows)));
        assert!(one > 4.0 * many / 256.0, "{one} {many}");
    }

    #[test]
    fn a_loop_costs_its_body_once_for_each_round() {
        let counted = |rounds: usize| {
            let functions = format!(
                "func @main(%i: i32[], %x: f32[999]) {{
                   %j, %y = while %i, %x
                     func @condition(%i: i32[], %x: f32[999]) {{
                       %n = const i32[] [{rounds}]
                       %goes_on = less %i, %n
                       return %goes_on
                     }}
                     func @body(%i: i32[], %x: f32[999]) {{
                       %y = tanh %x
                       return %i, %y
                     }}
                   return %y
                 }}"
            );
            time(Cpu::Avx2, Precision::F32, &functions)
        };
        assert!((counted(30) / counted(10) - 3.0).abs() < 1e-6);
    }
}
