//! Sizes that depend on data, such as the number of boxes that a detector keeps. Each becomes a symbol of its own, which
//! an [`Op::DataSize`] gives its value in mid-run.

use std::collections::HashMap;

use planish_ir::{BinaryOp, Bindings, DType, Dim, MAX_SIZE, Op, Size, Span, Symbol, Value};

use crate::formulas::FoldedElement;
use crate::{Emitter, Filler, Result, ensure, fault};

#[derive(Default)]
pub(crate) struct DataSizes {
    /// The most for a size that has no bound of its own.
    most: Option<usize>,
    /// Whether each such size is to become the greatest that it can be.
    pub(crate) pads_results: bool,
    /// The name and the true length of each output that has been padded.
    padded_outputs: Vec<(String, Size)>,
    /// How many elements of each mask are true.
    pub(crate) of_masks: HashMap<Value, Value>,
    /// The size that the element of a value at some place has become.
    of_elements: HashMap<(Value, usize), Size>,
    symbols: Vec<Symbol>,
    /// The most that each symbol with a bound of its own can be, in terms of the sizes of the inputs.
    pub(crate) greatest: Bindings,
}

impl Emitter {
    /// `most` bounds the sizes that have no bound of their own. With `pads_results` the finished graph has no such sizes.
    pub fn set_data_sizes(&self, most: Option<usize>, pads_results: bool) {
        let mut data_sizes = self.data_sizes.borrow_mut();
        (data_sizes.most, data_sizes.pads_results) = (most, pads_results);
    }

    /// How many sizes depend on data so far.
    pub fn data_size_count(&self) -> usize {
        self.data_sizes.borrow().symbols.len()
    }

    /// The elements of a tensor of integers. One that depends on data counts as 0 if it turns out negative.
    pub fn counts(&self, x: Value) -> Result<Vec<Size>> {
        self.counts_up_to(x, None)
    }

    /// The one integer of `x`, which is never above `bound`.
    pub fn bounded_count(&self, x: Value, bound: &Size) -> Result<Size> {
        Ok(self.counts_up_to(self.reshape(x, [])?, Some(bound))?.remove(0))
    }

    fn counts_up_to(&self, x: Value, bound: Option<&Size>) -> Result<Vec<Size>> {
        ensure!(self.dtype(x).is_integer(), "expected integers, but found {}", self.dtype(x));
        if let Some(sizes) = self.known_sizes(x) {
            return Ok(sizes);
        }
        let elements = self.elements(x).ok_or_else(|| fault!("a tensor of {} cannot hold sizes", self.ty(x)))?;
        let size = |element: FoldedElement| match element {
            FoldedElement::Known(fraction) => Ok(fraction.numerator),
            FoldedElement::Data(value, place) => self.data_size(value, place, bound),
        };
        elements.into_iter().map(size).collect()
    }

    fn data_size(&self, x: Value, place: usize, bound: Option<&Size>) -> Result<Size> {
        if let Some(size) = self.data_sizes.borrow().of_elements.get(&(x, place)) {
            return Ok(size.clone());
        }
        ensure!(!self.is_in_body(), "a size that depends on data is not supported inside a loop or a branch");
        let most = self.data_sizes.borrow().most.unwrap_or(MAX_SIZE);
        let (has_own_bound, bound) = (bound.is_some(), bound.map_or(most.into(), Size::clone));
        // A quarter of a size that has no range is no bound either, though it is less than the most for any size.
        let most = Dim::of(bound.clone()).map_or(0, |dim| if dim.is_bounded() { dim.most() } else { MAX_SIZE });
        let symbol = Symbol::new(&self.free_symbol_name(), 0..=most);
        if symbol.most > 0 {
            let element = self.slice(self.merge_axes(x, 0..self.rank(x))?, 0, place..place + 1)?;
            let mut count = if self.dtype(x) == DType::I32 { element } else { self.cast(element, DType::I64)? };
            if bound.is_open() {
                // From this node, the symbol gets a tighter range whenever the bound does.
                let bound = self.builder.borrow_mut().push_sizes(std::slice::from_ref(&bound), &[1], DType::I64)?;
                count = self.binary(BinaryOp::Min, self.cast(count, DType::I64)?, bound)?;
            }
            self.push(Op::DataSize { size: symbol.clone().into() }, &[count])?;
        }
        let (size, greatest) = (Size::from(symbol.clone()).lesser(&bound), self.at_most_data(&bound));
        let mut data_sizes = self.data_sizes.borrow_mut();
        if has_own_bound {
            data_sizes.greatest.insert(&symbol, greatest);
        }
        data_sizes.symbols.push(symbol);
        data_sizes.of_elements.insert((x, place), size.clone());
        Ok(size)
    }

    fn free_symbol_name(&self) -> String {
        let (builder, data_sizes) = (self.builder.borrow(), self.data_sizes.borrow());
        let of_inputs = builder.input_symbols();
        let is_free =
            |name: &String| of_inputs.iter().copied().chain(&data_sizes.symbols).all(|own| *own.name != **name);
        (1..).map(|number| format!("count_{number}")).find(is_free).expect("the numbers do not run out")
    }

    pub fn depends_on_data(&self, dim: &Dim) -> bool {
        dim.size().symbols().into_iter().any(|symbol| self.data_sizes.borrow().symbols.contains(symbol))
    }

    /// What a size is if every count in it is at its own bound.
    pub fn at_most_data(&self, size: &Size) -> Size {
        self.data_sizes.borrow().greatest.size(size)
    }

    /// What the output `name` becomes of `x`: `x`, or if results are padded, `x` at its greatest length.
    pub fn padded_output(&self, name: &str, x: Value) -> Result<Value> {
        let shape = self.shape(x);
        let is_padded = |&axis: &usize| self.data_sizes.borrow().pads_results && self.depends_on_data(&shape[axis]);
        let axis = match (0..shape.rank()).filter(is_padded).collect::<Vec<_>>()[..] {
            [] => return Ok(x),
            [axis] => axis,
            _ => {
                return Err(fault!(
                    "several sizes of {shape} depend on data, and a count tells one; drop --pad-results"
                ));
            }
        };
        let count = shape[axis].size();
        let missing = self.at_most_data(&count) - &count;
        self.data_sizes.borrow_mut().padded_outputs.push((name.to_owned(), count));
        let is_index = matches!(self.dtype(x), DType::I32 | DType::I64);
        self.pad_axis_by(x, axis, (Size::ZERO, missing), Filler::Number(if is_index { -1.0 } else { 0.0 }))
    }

    /// Adds an output `NAME_count` for each [padded](Emitter::padded_output) one.
    pub fn output_counts(&self) -> Result<()> {
        let padded_outputs = std::mem::take(&mut self.data_sizes.borrow_mut().padded_outputs);
        for (output, count) in padded_outputs {
            let name = format!("{output}_count");
            let is_free = {
                let graph = self.builder.borrow();
                graph.inputs().iter().chain(graph.outputs()).all(|port| port.name != name)
            };
            ensure!(is_free, "the count of output `{output}` needs the name `{name}`, which is taken");
            self.set_source(&name);
            self.output(&name, self.unsqueeze(self.size_as(count, DType::I32)?, 0)?);
        }
        Ok(())
    }

    /// The first or the second of two values, which may differ in their sizes. Those then depend on the condition.
    pub fn either(&self, condition: Value, mut sides: [Value; 2]) -> Result<Value> {
        let (condition, shapes) = (self.reshape(condition, [])?, sides.map(|side| self.shape(side)));
        let mut lengths = Vec::new();
        for (axis, (first, second)) in shapes[0].iter().zip(shapes[1].iter()).enumerate().filter(|(_, (a, b))| a != b) {
            let longest = first.size().greater(second);
            let chosen = self.select(condition, self.size_as(first, DType::I64)?, self.size_as(second, DType::I64)?)?;
            lengths.push((axis, self.data_size(chosen, 0, Some(&longest))?));
            for (side, own) in sides.iter_mut().zip([first, second]) {
                let missing = self.positive_part(&(&longest - own));
                *side = self.pad_axis_by(*side, axis, (Size::ZERO, missing), Filler::Number(0.0))?;
            }
        }
        // If a side without elements is chosen, nothing is left of the other.
        let whole = match shapes.iter().position(|shape| shape.contains(&Dim::Fixed(0))) {
            Some(empty) => sides[1 - empty],
            None => self.select(condition, sides[0], sides[1])?,
        };
        lengths.into_iter().try_fold(whole, |whole, (axis, length)| self.part(whole, axis, 0, length))
    }

    /// Python's `x[start:end:step]` along an axis, for scalar positions that may depend on data.
    pub fn slice_between(&self, x: Value, axis: usize, [start, end]: [Value; 2], step: i64) -> Result<Value> {
        let (length, rank) = (self.length(x, axis)?, self.rank(x));
        if let Some((start, end)) = self.known_size(start).zip(self.known_size(end)) {
            return self.slice_spans(x, Span::new(self.position(&start), self.position(&end), step).along(axis, rank));
        }
        ensure!(step != 0, "a step cannot be 0");
        let number = |size: Size| self.size_as(size, DType::I64);
        let behind = i64::from(step < 0);
        let index = |position: Value| {
            let position = self.cast(self.reshape(position, [])?, DType::I64)?;
            let from_end = self.add(position, number(length.clone())?)?;
            let from_front = self.select(self.less(position, 0.0)?, from_end, position)?;
            let raised = self.binary(BinaryOp::Max, from_front, -behind as f32)?;
            self.binary(BinaryOp::Min, raised, number(&length - behind)?)
        };
        let (first, stride) = (index(start)?, number(step.into())?);
        let steps = self.neg(self.binary(BinaryOp::FloorDiv, self.sub(first, index(end)?)?, stride)?)?;
        let count = self.bounded_count(steps, &length.ceil_div(step.saturating_abs().min(MAX_SIZE as i64)))?;
        match self.known_size(first) {
            Some(first) if step == 1 => self.part(x, axis, first, count),
            _ => self.gather(x, self.add(self.mul(self.iota(count, DType::I64)?, stride)?, first)?, axis),
        }
    }
}
