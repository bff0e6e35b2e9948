//! Runs a model with open dimensions.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use planish_data::Sizes;
use planish_ir::Tensor;

use super::pool::Instance;
use crate::{ErrorKind, Model, Result, Runner};

/// Each has its own packed weights.
const KEPT_RUNNERS: usize = 4;

type MakeRunner = dyn Fn(&Model) -> Result<Runner> + Send + Sync;

/// Compiles a model anew for the sizes that it meets.
pub(crate) struct OpenRunner {
    make: Arc<MakeRunner>,
    /// The latest ones, which all instances share. They never run.
    compiled: Arc<Mutex<VecDeque<(Sizes, Runner)>>>,
    current: Option<(Sizes, Box<Runner>)>,
}

impl OpenRunner {
    pub fn new(make: impl Fn(&Model) -> Result<Runner> + Send + Sync + 'static) -> Self {
        Self { make: Arc::new(make), compiled: Arc::default(), current: None }
    }

    pub fn instance(&self) -> Self {
        Self { make: self.make.clone(), compiled: self.compiled.clone(), current: None }
    }

    /// The runner for these inputs. With `stream`, it has the state that the last run left.
    pub fn for_inputs(&mut self, model: &Model, inputs: &[Tensor], stream: bool) -> Result<&mut Runner> {
        let sizes: Sizes = inputs.iter().map(|tensor| tensor.dims().to_vec()).collect();
        let current = match self.current.take() {
            Some(current) if current.0 == sizes => current,
            Some(current) if stream && !model.graph().state().is_empty() => {
                let reason = format!("a stream's samples need one shape, but {sizes:?} follows {:?}", current.0);
                self.current = Some(current);
                return Err(ErrorKind::Samples.because(reason));
            }
            _ => (sizes.clone(), Box::new(self.compile(model, sizes)?)),
        };
        Ok(&mut self.current.insert(current).1)
    }

    fn compile(&self, model: &Model, sizes: Sizes) -> Result<Runner> {
        let compiled = || self.compiled.lock().expect("no holder panics");
        if let Some((_, original)) = compiled().iter().find(|(known, _)| *known == sizes) {
            return original.instance();
        }
        let original = (self.make)(&model.with_sizes(&sizes)?)?;
        let (runner, mut compiled) = (original.instance(), compiled());
        compiled.truncate(KEPT_RUNNERS - 1);
        compiled.push_front((sizes, original));
        runner
    }
}
