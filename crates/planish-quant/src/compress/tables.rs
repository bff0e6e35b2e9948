//! Tables that a gather reads. Only the rows that it picks become floats, by ops that every runtime has.

use planish_ir::{Builder, DType, Dim, Expr, ExprBuilder, Graph, Node, Op, Tensor, UnaryOp, Value};

use super::grids::{BLOCK, WeightFormat};
use super::{Narrower, identity, is_large};
use crate::{Precision, Result};

/// The large float matrix whose rows a node looks up.
pub fn looked_up_table<'g>(graph: &'g Graph, node: &Node) -> Option<&'g Tensor> {
    let is_lookup = node.op == Op::Gather { axis: 0, batch_dims: 0 };
    graph.constant(*node.inputs.first()?).filter(is_large).filter(|table| is_lookup && table.dims().len() == 2)
}

pub struct NarrowTable {
    /// Halves, steps, or pairs of 4-bit steps.
    pub stored: Tensor,
    /// For each row or block, unless the table holds halves.
    pub scales: Option<Tensor>,
    pub width: usize,
}

impl NarrowTable {
    /// The table that `lookup` reads, in 8 bits with a scale for each row.
    pub fn int8(graph: &Graph, lookup: &Node) -> Result<Self> {
        let rows = looked_up_table(graph, lookup).and_then(|table| WeightFormat::INT8.nearest(table));
        let rows = rows.ok_or_else(|| super::unfit(lookup))?;
        Ok(Self { width: rows.steps.dims()[1], stored: rows.steps, scales: Some(rows.scales) })
    }

    /// The float rows at `indexes`.
    pub fn rows(self, builder: &mut Builder, indexes: Value) -> Result<Value> {
        let is_paired = self.stored.dims()[1] < self.width;
        let picked = ExprBuilder::write(builder, &[indexes], |indexes| {
            let pick = |table| indexes[0].constant(table).gather(0, indexes[0]).cast(DType::F32);
            Ok(vec![match self.scales {
                None => pick(self.stored),
                Some(scales) if is_paired => unpaired(pick(self.stored), pick(scales), self.width),
                Some(scales) => pick(self.stored) * pick(scales),
            }])
        })?;
        Ok(picked[0])
    }
}

impl Narrower<'_> {
    pub(super) fn table(&mut self, precision: Precision) -> Result<Option<Value>> {
        let Some(table) = looked_up_table(self.graph, self.node) else { return Ok(None) };
        if let (Precision::WeightInt4, Some((weights, _))) = (precision, self.known.fitted.get(&identity(table))) {
            // The table is also a layer's weights. Compiled code picks its rows from those.
            let stored = self.builder.add_quantized_constant(weights.steps.clone(), weights.block_quant()?)?;
            let reals = self.builder.push(Op::Dequantize, &[stored])?;
            return Ok(Some(self.builder.push(self.node.op.clone(), &[reals, self.inputs[1]])?));
        }
        let width = table.dims()[1];
        let (stored, scales) = match precision {
            Precision::Float16 => (self.known.halved(table), None),
            Precision::WeightInt4 if width.is_multiple_of(2 * BLOCK) && !self.known.is_tied(table) => {
                let blocks = self.known.rounded(table, WeightFormat::int4(table, true), WeightFormat::nearest);
                let blocks = blocks.filter(|weights| weights.blocks() > 1);
                blocks.map(|weights| (paired(&weights.steps), weights.scales)).unzip()
            }
            // A scale takes the room of four columns.
            Precision::WeightInt4 | Precision::WeightInt8 | Precision::Dynamic if width > 4 => {
                let rows = self.known.rounded(table, WeightFormat::INT8, WeightFormat::nearest);
                rows.map(|weights| (weights.steps, weights.scales)).unzip()
            }
            _ => (None, None),
        };
        stored.map(|stored| NarrowTable { stored, scales, width }.rows(self.builder, self.inputs[1])).transpose()
    }
}

/// Each byte is 16 times a step of a row's first half, plus 8, plus the step below it in the second.
fn paired(steps: &Tensor) -> Tensor {
    let (rows, half) = (steps.dims()[0], steps.dims()[1] / 2);
    let pairs = steps.values::<i8>().chunks(2 * half).flat_map(|row| row.iter().zip(&row[half..]));
    Tensor::new([rows, half], pairs.map(|(first, second)| 16 * first + (8 + second)).collect())
}

fn unpaired<'s>(pairs: Expr<'s>, scales: Expr<'s>, width: usize) -> Expr<'s> {
    let (shape, first) = (pairs.shape(), (pairs * (1.0 / 16.0)).unary(UnaryOp::Floor));
    let axis = shape.rank() - 1;
    let rows = |sizes: &[usize]| {
        shape[..axis].iter().cloned().chain(sizes.iter().map(|&size| Dim::Fixed(size))).collect::<Vec<_>>()
    };
    let steps = first.apply(Op::Concat { axis }, &[pairs - first * 16.0 - 8.0]);
    (steps.reshape(rows(&[width / BLOCK, BLOCK])) * scales.reshape(rows(&[width / BLOCK, 1]))).reshape(rows(&[width]))
}
