//! Sequences of tensors. Their lengths are known as the model is read, so only their elements reach the graph.

use planish_ir::{DType, Size, Value};

use super::OpRow;
use super::Translator::One;
use super::indexing::checked_gather;
use crate::error::{Result, ensure, fault};
use crate::read::node::{Node, axis};

pub(super) const OPS: &[OpRow] = &[
    ("ConcatFromSequence", One(concat)),
    ("SequenceAt", One(element)),
    ("SequenceConstruct", One(|n| sequence_of(n, n.inputs()?))),
    ("SequenceEmpty", One(|n| sequence_of(n, Vec::new()).inspect(|_| n.ignore(&["dtype"])))),
    ("SequenceErase", One(erase)),
    ("SequenceInsert", One(insert)),
    ("SequenceLength", One(|n| n.size_as(elements(n)?.len(), DType::I64))),
    ("SplitToSequence", One(split)),
];

/// Each insertion copies the list.
const MAX_LENGTH: usize = 4096;

fn sequence_of(n: &Node, elements: Vec<Value>) -> Result<Value> {
    ensure!(elements.len() <= MAX_LENGTH, "its sequence has more than {MAX_LENGTH} tensors");
    Ok(n.new_sequence(elements))
}

fn elements(n: &Node) -> Result<Vec<Value>> {
    n.sequence(n.tensor_or_sequence(0)?).ok_or_else(|| fault!("input 0 must be a sequence"))
}

/// The position that an input gives in a sequence of this length, from 0 to below `end`. The default is the last.
fn position(n: &Node, input: usize, length: usize, end: usize) -> Result<usize> {
    let given = if n.has(input) { n.number_input(input, "position")? as i64 } else { end as i64 - 1 };
    let from_start = if given < 0 { given + length as i64 } else { given };
    ensure!((0..end as i64).contains(&from_start), "position {given} lies outside a sequence of {length}");
    Ok(from_start as usize)
}

fn element(n: &Node) -> Result<Value> {
    let (elements, index) = (elements(n)?, n.input(1)?);
    if n.known(index).is_some() {
        return Ok(elements[position(n, 1, elements.len(), elements.len())?]);
    }
    let are_alike = elements.iter().all(|&element| n.ty(element) == n.ty(elements[0]));
    ensure!(are_alike, "its position is known only at run time, so the sequence's tensors must have one shape");
    checked_gather(n, n.stack(&elements, 0)?, n.reshape(index, [])?, 0)
}

fn insert(n: &Node) -> Result<Value> {
    let mut elements = elements(n)?;
    elements.insert(position(n, 2, elements.len(), elements.len() + 1)?, n.input(1)?);
    sequence_of(n, elements)
}

fn erase(n: &Node) -> Result<Value> {
    let mut elements = elements(n)?;
    elements.remove(position(n, 1, elements.len(), elements.len())?);
    sequence_of(n, elements)
}

fn concat(n: &Node) -> Result<Value> {
    let (elements, adds_axis) = (elements(n)?, n.flag("new_axis", false));
    let &first = elements.first().ok_or_else(|| fault!("its sequence is empty"))?;
    let axis = axis(n.int("axis").unwrap_or(0), n.rank(first) + usize::from(adds_axis))?;
    if adds_axis { n.stack(&elements, axis) } else { n.concat(&elements, axis) }
}

fn split(n: &Node) -> Result<Value> {
    let (x, given) = (n.input(0)?, n.optional(1)?);
    let (axis, keeps_axis) = (n.axis_of(x, 0)?, n.flag("keepdims", true) || given.is_some());
    let whole = n.length(x, axis)?;
    let lengths = match given {
        Some(lengths) if n.rank(lengths) > 0 => n.counts(lengths)?,
        _ => {
            let each =
                given.map_or(Ok(Size::ONE), |each| Ok::<_, crate::Error>(n.size_list(each, "length")?.remove(0)))?;
            ensure!(each.bounds().1 > 0, "its parts cannot have length {each}");
            let count = whole.exact_div(&each).unwrap_or_else(|| whole.ceil_div(&each)).fixed();
            let count = count.ok_or_else(|| fault!("the number of its parts depends on the open size {whole}"))?;
            ensure!(count <= MAX_LENGTH as i64, "its sequence has more than {MAX_LENGTH} tensors");
            (0..count).map(|part| if part + 1 < count { each.clone() } else { &whole - &each * part }).collect()
        }
    };
    let parts = n.split(x, axis, &lengths)?.into_iter();
    sequence_of(n, parts.map(|part| if keeps_axis { Ok(part) } else { n.squeeze(part, axis) }).collect::<Result<_>>()?)
}
