//! The kernel IR: counted loops over buffers, on virtual vector registers.
//!
//! Generators write a [`Program`] with a [`Builder`]; back ends turn it into machine code or C. The [`interpret`]er
//! defines what every op means, and checks every access, so a generator can be tested for a CPU that is not at hand.
//!
//! This crate is internal to planish. Its API changes without notice.

mod builder;
mod dead_code;
mod flow;
mod interpret;
mod kernel;
mod print;
mod program;
mod target;
mod verify;

pub use builder::Builder;
pub use flow::{Assertion, Control, Event, Flow, Status};
pub use interpret::{Fault, Shaped, interpret, interpret_shaped, interpret_stream};
pub use kernel::*;
pub use program::{Call, Port, Program, Region, Space, continues_stage};
pub use target::{Arch, Core, Cpu, Goal, Target};
pub use verify::{Invalid, verify};
