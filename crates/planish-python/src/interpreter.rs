//! What long work owes to Python: a free GIL, exceptions, warnings, and an ear for Ctrl-C.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use planish::{ErrorKind, Observer};
use pyo3::prelude::*;

/// Taking the GIL may mean waiting for another thread, so signals are looked at no more often than this.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

pyo3::import_exception!(planish._errors, Error);
pyo3::import_exception!(planish._errors, ModelError);
pyo3::import_exception!(planish._errors, SamplesError);
pyo3::import_exception!(planish._errors, UsageError);

/// Lets `?` turn an error of planish into an exception.
pub struct Failure(PyErr);

pub type Result<T> = std::result::Result<T, Failure>;

impl From<planish::Error> for Failure {
    fn from(error: planish::Error) -> Self {
        let message = error.to_string();
        Self(match error.kind() {
            ErrorKind::Model => ModelError::new_err(message),
            ErrorKind::Samples => SamplesError::new_err(message),
            ErrorKind::Usage => UsageError::new_err(message),
            _ => Error::new_err(message),
        })
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        failure.0
    }
}

/// Does `work` without the GIL. An exception that the [`Listener`] meets ends it.
pub fn detached<T: Send>(py: Python, work: impl FnOnce() -> planish::Result<T> + Send) -> Result<T> {
    match py.detach(|| panic::catch_unwind(AssertUnwindSafe(work))) {
        Ok(result) => Ok(result?),
        Err(payload) => Err(Failure(*payload.downcast().unwrap_or_else(|panic| panic::resume_unwind(panic)))),
    }
}

#[derive(Default)]
pub struct Listener {
    last_look: Mutex<Option<Instant>>,
}

/// An observer returns no errors, so an exception unwinds to [`detached`]. That also removes staged files.
fn attached(work: impl FnOnce(Python) -> PyResult<()>) {
    if let Err(exception) = Python::attach(work) {
        panic::resume_unwind(Box::new(exception));
    }
}

fn tell(function: &str, message: &str) {
    attached(|py| py.import("planish._errors")?.call_method1(function, (message,)).map(drop));
}

impl Observer for Listener {
    fn progress(&self, _: &str, _: usize, _: usize) {
        let mut last_look = self.last_look.lock().expect("no holder panics");
        if last_look.is_none_or(|time| time.elapsed() > SIGNAL_INTERVAL) {
            *last_look = Some(Instant::now());
            drop(last_look);
            attached(|py| py.check_signals());
        }
    }

    fn note(&self, message: &str) {
        tell("note", message);
    }

    fn warning(&self, message: &str) {
        tell("warn", message);
    }
}
