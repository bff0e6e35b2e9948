//! Decides which open axes without a name in the file are one size.
//!
//! Such an axis is first named by its position, as `batch`. That is right for ids and their mask, and wrong for a picture
//! and its boxes. So the model is read on trial with a symbol for each axis, and two keep the name that they shared only
//! if its guards want them equal. Axes at different positions are never joined: a run may stretch a 1 between them.

use std::collections::{BTreeSet, HashSet};
use std::ops::RangeInclusive;

use planish_ir::{Dim, Graph, Guard, Shape, Size, Symbol};

use crate::Ranges;

/// The inputs of a model, and what the user says of their sizes.
pub struct Inputs<'a> {
    pub names: &'a [&'a str],
    /// With the unnamed axes named by position.
    pub shapes: &'a [Shape],
    /// Whether the file leaves this axis of this input unnamed.
    pub is_unnamed: &'a dyn Fn(usize, usize) -> bool,
    pub numbers: &'a [(String, Vec<usize>)],
    pub ranges: Ranges<'a>,
    /// Inputs that become constants. They have no sizes of their own, so they keep the shared names.
    pub constants: &'a [(String, Vec<f64>)],
}

struct OpenAxis {
    input: usize,
    axis: usize,
    shared: Symbol,
    own: Symbol,
    given: Option<RangeInclusive<usize>>,
}

impl Inputs<'_> {
    /// The shapes, with the name `INPUT_AXIS` for each unnamed axis that may differ from the first of its position.
    /// `trial` reads the model for other shapes. If it gives nothing, only what the user says sets axes apart.
    pub fn separated(&self, trial: impl FnOnce(&[Shape]) -> Option<Graph>) -> Vec<Shape> {
        let mut axes = self.open_axes();
        // Numbers settle an axis whatever its name.
        let is_settled = |axis: &OpenAxis| self.numbers.iter().any(|(name, _)| name == self.names[axis.input]);
        if axes.iter().all(|axis| axis.own == axis.shared) || axes.iter().all(is_settled) {
            return self.shapes_with(&axes);
        }
        let classes = trial(&self.shapes_with(&axes)).map(|graph| equal_classes(&graph));
        let are_equal = |a: &Symbol, b: &Symbol| {
            classes.as_ref().is_none_or(|classes| classes.iter().any(|class| class.contains(a) && class.contains(b)))
        };
        let is_kept = |axis: &OpenAxis| self.ranges.of_sizes.iter().any(|(name, _)| **name == *axis.own.name);
        for at in 0..axes.len() {
            let (earlier, [axis, ..]) = axes.split_at_mut(at) else { continue };
            let fits = |first: &&mut OpenAxis| {
                let agrees = first.given.as_ref().zip(axis.given.as_ref()).is_none_or(|(a, b)| a == b);
                first.shared == axis.shared && agrees && are_equal(&first.own, &axis.own)
            };
            if axis.own != axis.shared
                && !is_kept(axis)
                && let Some(first) = earlier.iter_mut().find(fits)
            {
                first.given = first.given.take().or(axis.given.take());
                (axis.own, axis.given) = (first.own.clone(), first.given.clone());
            }
        }
        self.shapes_with(&axes)
    }

    /// Those that the file names come first, so that they keep their names.
    fn open_axes(&self) -> Vec<OpenAxis> {
        let mut axes = Vec::new();
        for (input, shape) in self.shapes.iter().enumerate() {
            for (axis, symbol) in shape.iter().enumerate().filter_map(|(axis, dim)| Some((axis, dim.as_symbol()?))) {
                axes.push(OpenAxis { input, axis, shared: symbol.clone(), own: symbol.clone(), given: None });
            }
        }
        axes.retain(|open| self.constants.iter().all(|(name, _)| name != self.names[open.input]));
        axes.sort_by_key(|open| (self.is_unnamed)(open.input, open.axis));
        let mut taken: HashSet<String> = axes.iter().map(|open| open.shared.name.to_string()).collect();
        let mut seen = BTreeSet::new();
        for open in &mut axes {
            if !seen.insert(open.shared.clone()) && (self.is_unnamed)(open.input, open.axis) {
                let mut name = format!("{}_{}", self.names[open.input], open.axis);
                while !taken.insert(name.clone()) {
                    name.push('_');
                }
                open.own = Symbol::new(&name, open.shared.least..=open.shared.most);
            }
            open.given = self.given(open);
        }
        axes
    }

    fn given(&self, open: &OpenAxis) -> Option<RangeInclusive<usize>> {
        let input = self.names[open.input];
        let number = self.numbers.iter().find(|(name, _)| name == input).and_then(|(_, sizes)| sizes.get(open.axis));
        let of_input = self.ranges.of_inputs.iter().find(|(name, _)| name == input);
        let of_size = self.ranges.of_sizes.iter().find(|(name, _)| **name == *open.own.name).map(|(_, range)| range);
        let range = of_input.and_then(|(_, ranges)| ranges.get(open.axis)).or(of_size);
        number.map(|&size| size..=size).or(range.cloned())
    }

    fn shapes_with(&self, axes: &[OpenAxis]) -> Vec<Shape> {
        let mut shapes: Vec<Vec<Dim>> = self.shapes.iter().map(|shape| shape.to_vec()).collect();
        for open in axes {
            shapes[open.input][open.axis] = Dim::Open(open.own.clone().into());
        }
        shapes.into_iter().map(Shape::from).collect()
    }
}

/// The sets of symbols that the guards want equal.
fn equal_classes(graph: &Graph) -> Vec<BTreeSet<Symbol>> {
    let mut classes: Vec<BTreeSet<Symbol>> = Vec::new();
    for (guard, _) in graph.guards() {
        if let (Guard::Equal(..), [Some(left), Some(right)]) = (&guard, guard.sides().map(Size::as_symbol)) {
            let joined = classes.extract_if(.., |class| class.contains(left) || class.contains(right));
            let class = joined.flatten().chain([left.clone(), right.clone()]).collect();
            classes.push(class);
        }
    }
    classes
}
