//! How long work reports to its caller.

use std::fmt;

/// Hears what planish is doing. A [`Model`](crate::Model) passes its observer on to everything made from it.
///
/// The time of each pass is logged through the `tracing` crate instead.
#[allow(unused_variables)]
pub trait Observer: Send + Sync {
    /// `done` of the `total` units of `task` are finished.
    fn progress(&self, task: &str, done: usize, total: usize) {}

    /// A fact that a person can check at a glance, such as the range of the calibration samples.
    fn note(&self, message: &str) {}

    /// Something went through, but deserves a look.
    fn warning(&self, message: &str) {}

    /// Whether to call [`Observer::dump`] after `stage`, a value of `--dump-after`. Internal.
    #[doc(hidden)]
    fn wants_dump(&self, stage: &str) -> bool {
        false
    }

    /// The model as text after `stage`. The text is for people, and its form may change. Internal.
    #[doc(hidden)]
    fn dump(&self, stage: &str, text: &str) {}
}

impl fmt::Debug for dyn Observer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Observer")
    }
}

/// The observer that ignores everything.
pub(crate) struct Silent;

impl Observer for Silent {}
