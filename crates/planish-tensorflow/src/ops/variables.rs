//! Variables, and the op that gives them their stored values.

use bytes::Bytes;
use planish_import::{Result, ensure, fault};
use planish_ir::{Combine, Op, Span, Value};

use super::OpRow;
use super::Translator::{Items, One};
use crate::item::Item;
use crate::node::Node;

/// The shared name by which TensorFlow marks a variable that is not shared.
const ANONYMOUS: &str = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";

pub(super) const OPS: &[OpRow] = &[
    ("VarHandleOp Variable VariableV2", Items(handle)),
    ("ReadVariableOp", One(|n| n.input(0))),
    ("Assign AssignVariableOp", Items(|n| store(n, n.input(1)?))),
    ("AssignAdd AssignAddVariableOp", Items(|n| store(n, n.add(n.input(0)?, n.input(1)?)?))),
    ("AssignSub AssignSubVariableOp", Items(|n| store(n, n.sub(n.input(0)?, n.input(1)?)?))),
    (
        "ResourceScatterUpdate",
        Items(|n| store(n, super::indexing::checked(n, Op::Scatter { combine: Combine::Replace }, &n.first::<3>()?)?)),
    ),
    ("RestoreV2", Items(restore)),
];

/// Two handles with one shared name are one variable.
fn handle(n: &Node) -> Result<Vec<Item>> {
    let shared = n.text("shared_name", "");
    let is_anonymous = shared.is_empty() || shared == ANONYMOUS;
    Ok(vec![Item::Variable(if is_anonymous { &*n.place.name } else { shared }.into())])
}

fn store(n: &Node, value: Value) -> Result<Vec<Item>> {
    let handle = n.item(0)?;
    let Item::Variable(key) = &handle else { return Err(handle.is_not("a variable")) };
    n.scope.variables.borrow_mut().insert(key.clone(), Item::Tensor(value));
    Ok(vec![handle])
}

fn restore(n: &Node) -> Result<Vec<Item>> {
    let bundle = n.scope.library.bundle.ok_or_else(|| fault!("a frozen graph has no variables to restore"))?;
    let bundle = bundle.as_ref().map_err(Clone::clone)?;
    let (Item::Strings(keys), Item::Strings(slices)) = (n.item(1)?, n.item(2)?) else {
        return Err(fault!("the names of the variables must be constant"));
    };
    ensure!(keys.len() == slices.len(), "its names and slices differ in number");
    let restored = |(key, slice): (&Bytes, &Bytes)| part(n, n.widen_half(n.constant(bundle.tensor(key)?))?, slice);
    Ok(keys.iter().zip(&slices).map(|stored| restored(stored).into()).collect())
}

/// One part of a partitioned variable. `text` is empty for all of it, or else reads as `4 5 0,2:-` does: the shape of the
/// whole, and for each axis a start and a length, or a dash.
fn part(n: &Node, whole: Value, text: &[u8]) -> Result<Value> {
    let text = String::from_utf8_lossy(text);
    let Some((_, extents)) = text.rsplit_once(' ') else { return Ok(whole) };
    let span = |extent: &str| match extent.split_once(',') {
        Some((start, length)) => {
            Some(Span::run(i64::from(start.parse::<u32>().ok()?), i64::from(length.parse::<u32>().ok()?)))
        }
        None => (extent == "-").then_some(Span::ALL),
    };
    n.slice_spans(
        whole,
        extents.split(':').map(span).collect::<Option<_>>().ok_or_else(|| fault!("{text:?} is no slice"))?,
    )
}
