//! The steps of a plan, gathered by the layer that they were cut from.

use std::collections::HashMap;
use std::sync::Arc;

use planish_lower::{Plan, Step};

use crate::routines::Routine;

pub struct Layer<'p> {
    /// As it was before it was cut.
    pub whole: &'p Step,
    /// Its bands, or itself, as indexes of the plan's steps.
    pub steps: Vec<usize>,
    /// Without one, each step has a generated kernel.
    pub routine: Option<Routine>,
}

pub struct Layers<'p> {
    pub all: Vec<Layer<'p>>,
    /// The index of each step's layer.
    pub of_step: Vec<usize>,
}

impl<'p> Layers<'p> {
    /// They come in the order of the model, and not in that of their first turns.
    pub fn of(plan: &'p Plan) -> Self {
        let (mut all, mut of_step): (Vec<Layer>, _) = (Vec::new(), Vec::new());
        let mut first_of_stage = HashMap::new();
        for (index, step) in plan.steps.iter().enumerate() {
            let (stage, position) = match &step.band {
                Some(band) => (&band.stage[..], band.position),
                None => (std::slice::from_ref(step), 0),
            };
            let first = *first_of_stage.entry(stage.as_ptr()).or_insert_with(|| {
                all.extend(stage.iter().map(|whole| Layer { whole, steps: Vec::new(), routine: None }));
                all.len() - stage.len()
            });
            let layer = &mut all[first + position];
            if layer.steps.is_empty() {
                layer.routine = Routine::of(plan, step);
            }
            layer.steps.push(index);
            of_step.push(first + position);
        }
        Layers { all, of_step }
    }
}

/// Whether two steps take turns in one stage.
pub fn share_a_stage(step: &Step, other: &Step) -> bool {
    step.band.as_ref().zip(other.band.as_ref()).is_some_and(|(band, other)| Arc::ptr_eq(&band.stage, &other.stage))
}
