//! The right answers, and how often each model gives them.

use serde::Serialize;

use super::fidelity;
use crate::samples::{Bound, NO_LABEL};
use crate::{Model, Result, Tensor};

/// The share of labels at which the first output is largest.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Accuracy {
    /// Of the source model.
    pub before: f64,
    /// Of the model that is held against it.
    pub after: f64,
}

impl std::fmt::Display for Accuracy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "accuracy {} before, {} after", crate::text::percent(self.before), crate::text::percent(self.after))
    }
}

#[derive(Clone)]
pub(crate) struct Labels {
    /// One for each row of each sample, in the order of a walk.
    right: Vec<usize>,
    rows: usize,
    classes: usize,
    hits: [usize; 2],
    scored: usize,
}

impl Labels {
    /// The samples' labels, if they have any.
    pub fn of(samples: &Bound, model: &Model) -> Result<Option<Self>> {
        if !samples.has_labels() {
            return Ok(None);
        }
        let mut dims = model.outputs_on(samples).first().and_then(|port| port.ty.shape.fixed()).unwrap_or_default();
        let Some(classes) = dims.pop().filter(|&classes| classes > 1) else {
            return Err(model.fault("labels need a first output with a score for each class along its last axis"));
        };
        let rows = dims.iter().product();
        if rows != 1 && samples.differ_in_shape() {
            return Err(model.fault("samples that differ in shape can have one label each, but it gives more answers"));
        }
        Ok(Some(Self { right: samples.labels(model, &dims, classes)?, rows, classes, hits: [0; 2], scored: 0 }))
    }

    /// How many rows of a model's first output are right, for the sample at this position of a walk.
    pub fn hits(&self, position: usize, output: &Tensor) -> usize {
        let (scores, right) = (output.0.to_f64(), &self.right[position * self.rows..][..self.rows]);
        scores.chunks(self.classes).zip(right).filter(|&(row, &label)| fidelity::top(row) == label).count()
    }

    pub fn score(&mut self, position: usize, outputs: [&Tensor; 2]) {
        self.hits = [0, 1].map(|side| self.hits[side] + self.hits(position, outputs[side]));
        self.scored +=
            self.right[position * self.rows..][..self.rows].iter().filter(|&&label| label != NO_LABEL).count();
    }

    /// On the samples that were scored.
    pub fn accuracy(&self) -> Accuracy {
        let [before, after] = self.hits.map(|hits| hits as f64 / self.scored.max(1) as f64);
        Accuracy { before, after }
    }
}
