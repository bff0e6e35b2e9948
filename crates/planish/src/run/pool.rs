//! Lets many threads run one compiled model, each on its own samples.

use std::sync::Mutex;

use crate::Result;

/// Code with a workspace.
pub(crate) trait Instance: Sized {
    /// The same code with a workspace of its own, in its first state.
    fn instance(&self) -> Result<Self>;
}

pub(crate) struct Pool<T> {
    /// It never runs, so its workspace takes no memory.
    original: T,
    idle: Mutex<Vec<T>>,
}

impl<T: Instance> Pool<T> {
    pub fn new(original: T) -> Self {
        Self { original, idle: Mutex::default() }
    }

    /// Lends an idle instance, or a new one. Callers that take turns always get the same, so state carries over.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
        let idle = || self.idle.lock().expect("no holder panics");
        let found = idle().pop();
        let mut instance = found.map_or_else(|| self.original.instance(), Ok)?;
        let result = work(&mut instance);
        idle().push(instance);
        result
    }
}
