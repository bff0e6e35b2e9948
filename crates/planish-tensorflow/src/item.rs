//! What flows along an edge of a TensorFlow graph.

use std::rc::Rc;

use bytes::Bytes;
use planish_import::{Complex, Emitter, Error, Filler, Result, dim, ensure, fault};
use planish_ir::{DType, Dim, Shape, Size, Value};

#[derive(Clone)]
pub(crate) enum Item {
    Tensor(Value),
    Complex(Complex),
    List(List),
    /// A handle: the key of a variable in its scope.
    Variable(Rc<str>),
    /// A constant. Only the names of variables in a checkpoint are of use.
    Strings(Vec<Bytes>),
    /// What could not be imported. It is an error only if it reaches an output, since graphs are full of nodes for
    /// training, saving and checking that nothing needs.
    Failed(Error),
}

impl Item {
    pub(crate) fn tensor(&self) -> Result<Value> {
        match self {
            Self::Tensor(value) => Ok(*value),
            Self::Complex(_) => {
                Err(fault!("complex numbers are not supported here; take their real and imaginary parts"))
            }
            Self::Strings(_) => Err(fault!("strings are not supported")),
            _ => Err(self.is_not("a tensor")),
        }
    }

    pub(crate) fn is_not(&self, expected: &str) -> Error {
        match self {
            Self::Failed(error) => error.clone(),
            _ => fault!("expected {expected}"),
        }
    }

    /// The values that it consists of.
    pub(crate) fn parts(&self) -> Vec<Value> {
        self.clone().parts_mut().into_iter().map(|part| *part).collect()
    }

    pub(crate) fn parts_mut(&mut self) -> Vec<&mut Value> {
        match self {
            Self::Tensor(value) => vec![value],
            Self::Complex(parts) => parts.iter_mut().collect(),
            Self::List(list) => [&mut list.length].into_iter().chain(&mut list.rows).collect(),
            _ => Vec::new(),
        }
    }

    /// Requires that another item, in a graph of its own, can take the place of this one.
    pub(crate) fn require_like(&self, emitter: &Emitter, other: &Item, other_emitter: &Emitter) -> Result<()> {
        let is_same_kind = match (self, other) {
            (Self::Failed(error), _) | (_, Self::Failed(error)) => return Err(error.clone()),
            (Self::Variable(own), Self::Variable(other)) => own == other,
            (Self::Strings(own), Self::Strings(other)) => own == other,
            _ => self.parts().len() == other.parts().len(),
        };
        let is_same_kind = is_same_kind && std::mem::discriminant(self) == std::mem::discriminant(other);
        ensure!(is_same_kind, "which variable, string or list a value holds cannot be chosen at run time");
        for (own, other) in self.parts().into_iter().zip(other.parts()) {
            let (own, other) = (emitter.ty(own), other_emitter.ty(other));
            ensure!(own == other, "a value is {own} or {other}, but shapes cannot be chosen at run time");
        }
        Ok(())
    }
}

impl From<Result<Value>> for Item {
    fn from(value: Result<Value>) -> Self {
        value.map_or_else(Self::Failed, Self::Tensor)
    }
}

/// A TensorList or a TensorArray, as a tensor with room for a number of elements that does not depend on data.
#[derive(Clone)]
pub(crate) struct List {
    pub(crate) capacity: Size,
    /// `[capacity, element..]`, with zeros where nothing was written. It is absent until an element tells its shape.
    pub(crate) rows: Option<Value>,
    /// An i32 scalar.
    pub(crate) length: Value,
    pub(crate) growth: ListGrowth,
}

/// What a write beyond the end of a list does.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ListGrowth {
    None,
    /// It lengthens the list, which the model has given a capacity.
    Bounded,
    Free,
}

impl List {
    pub(crate) fn growing(self, grows: bool) -> Self {
        if grows && self.growth == ListGrowth::None { Self { growth: ListGrowth::Free, ..self } } else { self }
    }

    pub(crate) fn allocate(&mut self, emitter: &Emitter, dtype: DType, element: &[Dim]) -> Result<Value> {
        let shape = Shape::from([&[dim(&self.capacity)?], element].concat());
        let rows = self.rows.map_or_else(|| emitter.broadcast(emitter.scalar(0.0, dtype)?, &shape), Ok)?;
        Ok(*self.rows.insert(rows))
    }

    pub(crate) fn reserve(&mut self, emitter: &Emitter, capacity: &Size) -> Result<()> {
        let added = emitter.positive_part(&(capacity - &self.capacity));
        let lengthened = |rows| emitter.pad_axis_by(rows, 0, (Size::ZERO, added.clone()), Filler::Number(0.0));
        self.rows = self.rows.map(lengthened).transpose()?;
        self.capacity = &self.capacity + added;
        Ok(())
    }

    /// Takes on the room and the element type of a list in another graph, and tells whether that changed it.
    pub(crate) fn conform(&mut self, emitter: &Emitter, other: &List, other_emitter: &Emitter) -> Result<bool> {
        let before = (self.capacity.clone(), self.rows);
        self.reserve(emitter, &other.capacity)?;
        if let Some(ty) = other.rows.map(|rows| other_emitter.ty(rows)) {
            self.allocate(emitter, ty.dtype, &ty.shape[1..])?;
        }
        Ok(before != (self.capacity.clone(), self.rows))
    }
}
