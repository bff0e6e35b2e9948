//! Internal to planish: reads and writes TFLite files.

mod builtin;
mod codes;
mod error;
mod extras;
mod flat;
mod flex;
mod form;
mod fused;
mod legalize;
mod model_metadata;
mod names;
mod operators;
mod preconditions;
mod read;
mod schema;
mod versions;
mod weights;
mod write;

pub use builtin::{Runtime, imported_ops};
pub use error::{Error, Unsupported};
pub use extras::Extras;
pub use legalize::{legalize, push_with_fewer_axes};
pub use operators::{PlannedOperator, is_operator, is_widened_constant, operators, usual_operator};
pub use preconditions::has_int16_kernel;
pub use read::{ReadOptions, read, read_with};
pub use write::{Export, write, write_with};
