//! Ops that pick as many entries as the data says.

use planish_import::{Distinct, Result, axis, ensure};
use planish_ir::{DType, Value};

use super::OpRow;
use super::Translator::{Many, One};
use crate::node::Node;

pub(super) const OPS: &[OpRow] = &[
    ("Unique UniqueV2 UniqueWithCounts UniqueWithCountsV2", Many(unique)),
    ("Where", One(|n| n.non_zero(n.input(0)?, 1))),
];

fn unique(n: &Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let given = if n.inputs.len() > 1 { n.int_input(1, "axis")? } else { Vec::new() };
    ensure!(given.len() == 1 || (given.is_empty() && n.rank(x) == 1), "it takes a vector, or one axis");
    let axis = axis(given.first().copied().unwrap_or(0), n.rank(x))?;
    let (Distinct { firsts, inverse, counts }, dtype) =
        (n.distinct(x, axis, false)?, n.dtype_in("out_idx", DType::I32)?);
    Ok(vec![n.gather(x, firsts, axis)?, n.cast(inverse, dtype)?, n.cast(counts, dtype)?])
}
