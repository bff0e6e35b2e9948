//! Decides which array feeds which input, and how it divides into samples.

use planish_ir::{Dim, Shape};

use crate::labels::is_label_name;
use crate::{Feed, Layout, limits};

/// For each input, the position in `keys` of its array: by name, by position, or as the only one that `suits` a model's
/// one input. Other arrays are left out.
pub(crate) fn arrays_for(feed: &Feed, keys: &[String], suits: impl Fn(usize) -> bool) -> Result<Vec<usize>, String> {
    let names: Vec<String> = feed.inputs.iter().map(|input| input.name.clone()).collect();
    let positions: Vec<String> = (0..names.len()).map(|position| format!("arr_{position}")).collect();
    let find = |wanted: &Vec<String>| wanted.iter().map(|name| keys.iter().position(|key| key == name)).collect();
    let only_candidate = || {
        let is_labels = |key: &String| is_label_name(key) || feed.label_column.as_ref() == Some(key);
        let mut candidates: Vec<usize> =
            (0..keys.len()).filter(|&at| keys.len() == 1 || !is_labels(&keys[at])).collect();
        if candidates.len() > 1 {
            candidates.retain(|&at| suits(at));
        }
        Some(candidates).filter(|candidates| candidates.len() == 1 && names.len() == 1)
    };
    [&names, &positions].into_iter().find_map(find).or_else(only_candidate).ok_or_else(|| {
        format!(
            "found arrays {keys:?}, but the model's inputs are {names:?}; \
             save one array for each in an .npz file, under its name or by position"
        )
    })
}

/// How the elements of one sample become an input's tensor.
pub(crate) struct Placing {
    pub sizes: Vec<usize>,
    /// They are matrices of so many rows and columns, which must be transposed to move the channels.
    pub transpose: Option<(usize, usize)>,
}

impl Placing {
    pub fn as_it_is(sizes: Vec<usize>) -> Self {
        Self { sizes, transpose: None }
    }
}

/// How many samples an array of shape `dims` has: its first axis counts them, or else it is a single one.
pub(crate) fn divide(shape: &Shape, dims: &[usize], layout: Option<Layout>) -> Result<(usize, Placing), String> {
    let find = |layout| {
        let stacked = dims.split_first().and_then(|(&count, sample)| Some((count, place(shape, sample, layout)?)));
        stacked.or_else(|| Some((1, place(shape, dims, layout)?)))
    };
    let (count, placing) = find(layout).ok_or_else(|| {
        let stacked = |dims: &[Dim]| [Dim::symbol("N")].iter().chain(dims).cloned().collect::<Shape>();
        let expected = match shape.first().is_some_and(|batch| accepts(batch, 1)) {
            true => format!("{} or {}", stacked(&shape[1..]), stacked(shape)),
            false => stacked(shape).to_string(),
        };
        let advice = layout_advice(|layout| find(layout).is_some()).unwrap_or("; the first axis counts samples");
        format!("expected shape {expected}, but found {}{advice}", Shape::from(dims))
    })?;
    limits::elements(&placing.sizes)?;
    Ok((count, placing))
}

pub(crate) fn one_sample(shape: &Shape, dims: &[usize], layout: Option<Layout>) -> Result<Placing, String> {
    place(shape, dims, layout).ok_or_else(|| {
        let advice = layout_advice(|layout| place(shape, dims, layout).is_some()).unwrap_or_default();
        format!("expected shape {shape}, but found {dims:?}{advice}")
    })
}

fn layout_advice(works: impl Fn(Option<Layout>) -> bool) -> Option<&'static str> {
    let advice = [
        (Layout::ChannelsFirst, "; the model wants channels last: give --layout nchw to have them moved"),
        (Layout::ChannelsLast, "; the model wants channels first: give --layout nhwc to have them moved"),
    ];
    advice.into_iter().find_map(|(layout, advice)| works(Some(layout)).then_some(advice))
}

fn place(shape: &Shape, dims: &[usize], layout: Option<Layout>) -> Option<Placing> {
    let moved = layout.zip(dims.split_last_chunk()).and_then(|(layout, (batch, &[a, b, c]))| {
        let (picture, transpose) = match layout {
            Layout::ChannelsFirst => ([b, c, a], (a, b.saturating_mul(c))),
            Layout::ChannelsLast => ([c, a, b], (a.saturating_mul(b), c)),
        };
        Some(Placing { sizes: sizes(shape, &[batch, &picture].concat())?, transpose: Some(transpose) })
    });
    moved.or_else(|| sizes(shape, dims).map(Placing::as_it_is))
}

/// The input's sizes for a sample that may lack the batch axis, or differ in other axes of size 1.
fn sizes(shape: &Shape, dims: &[usize]) -> Option<Vec<usize>> {
    let long_axes = |dims: &[usize]| dims.iter().copied().filter(|&size| size != 1).collect::<Vec<_>>();
    let exact = [dims.to_vec(), [&[1], dims].concat()].into_iter().find(|sizes| fits(shape, sizes));
    exact.or_else(|| with_unit_batch(shape).filter(|sizes| long_axes(sizes) == long_axes(dims)))
}

/// The sizes, if no axis is open but the batch.
pub(crate) fn with_unit_batch(shape: &Shape) -> Option<Vec<usize>> {
    let size = |(axis, dim): (usize, &Dim)| dim.fixed().or((axis == 0 && shape.rank() > 1).then_some(1));
    shape.iter().enumerate().map(size).collect()
}

fn fits(shape: &Shape, sizes: &[usize]) -> bool {
    shape.rank() == sizes.len() && shape.iter().zip(sizes).all(|(dim, &size)| accepts(dim, size))
}

fn accepts(dim: &Dim, size: usize) -> bool {
    dim.fixed().is_none_or(|fixed| fixed == size)
}
