//! Tells the quantizer how long planish's own code takes, by the cost model.

use planish_ir::{Graph, Node};
use planish_kernel::Cpu as InstructionSet;
use planish_lower::cost::{self, Arithmetic, Rates};
use planish_quant::Precision;

use crate::Cpu;

/// For a model in which only products are rounded.
pub(super) struct ProductCosts(pub InstructionSet);

impl planish_quant::Costs for ProductCosts {
    fn node(&self, graph: &Graph, node: &Node, precision: Precision) -> f64 {
        let time = |arithmetic| cost::layer_time(self.0, graph, node, arithmetic);
        match precision {
            Precision::Int8 if node.op.has_filter() => time(Arithmetic::IntegerLightPairs),
            Precision::Float if node.op.has_filter() => time(Arithmetic::Float),
            _ => CpuCosts::new(self.0).node(graph, node, precision),
        }
    }

    fn conversion(&self, elements: usize) -> f64 {
        cost::rounding_time(self.0, elements)
    }
}

/// Whether a float layer would be faster in int8 on one of these CPUs, if its weights could not saturate `vpmaddubsw`.
pub(super) fn gains_by_light_pairs(cpus: &Cpu, graph: &Graph, layer: &Node) -> bool {
    cpus.each().into_iter().any(|cpu| {
        let time = |arithmetic| cost::layer_time(cpu, graph, layer, arithmetic);
        time(Arithmetic::IntegerLightPairs) < time(Arithmetic::Integer)
    })
}

/// For a model in which every tensor is rounded.
pub(super) struct CpuCosts {
    rates: Rates,
}

impl CpuCosts {
    pub fn new(cpu: InstructionSet) -> Self {
        Self { rates: Rates::of_cpu(cpu) }
    }
}

impl planish_quant::Costs for CpuCosts {
    fn node(&self, graph: &Graph, node: &Node, precision: Precision) -> f64 {
        let time = |precision| self.rates.node_time(graph, node, precision);
        match precision {
            Precision::Int8 => time(cost::Precision::Int8),
            Precision::Int16x8 => time(cost::Precision::Int16x8),
            // One pass over the input finds its ranges, and another rounds it.
            Precision::Dynamic if matches!(node.op, planish_ir::Op::Dense { .. }) => {
                let elements = graph.ty(node.inputs[0]).shape.element_count().unwrap_or(0);
                time(cost::Precision::Int8) + 2.0 * self.conversion(elements)
            }
            _ => time(cost::Precision::F32),
        }
    }

    fn conversion(&self, elements: usize) -> f64 {
        self.rates.conversion_time(elements)
    }
}
