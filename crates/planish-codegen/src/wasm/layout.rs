//! Where everything lies in a module's memory, whose size never changes.
//!
//! ```text
//! literals .. | constants, first state | status, shapes | inputs | outputs | workspace, constants that the setup makes
//! ```

use planish_kernel::{Port, Program, Region, Space};

use super::memory::OFFSET_REACH;
use crate::assembly::LINE;

pub struct Layout {
    pub constants: usize,
    pub status: usize,
    pub inputs: Vec<PortPlace>,
    pub outputs: Vec<PortPlace>,
    pub workspace: usize,
    pub end: usize,
}

pub struct PortPlace {
    pub shape: usize,
    pub data: usize,
}

impl Layout {
    /// For all variants of `program`. `constant_bytes` must also leave room to widen the constants.
    pub fn new(program: &Program, constant_bytes: usize, workspace_bytes: usize) -> Layout {
        let mut end = OFFSET_REACH;
        let mut take = |bytes: usize| {
            let start = end;
            end = start.saturating_add(bytes.next_multiple_of(LINE));
            start
        };
        let (constants, status) = (take(constant_bytes), take(4));
        let mut place = |port: &Port| PortPlace { shape: take(8 * port.shape.len()), data: take(port.bytes()) };
        let [inputs, outputs] = [&program.inputs, &program.outputs].map(|ports| ports.iter().map(&mut place).collect());
        let workspace = take(workspace_bytes);
        Layout { constants, status, inputs, outputs, workspace, end }
    }

    pub fn address(&self, region: &Region) -> usize {
        let start = match region.space {
            Space::Input(index) => self.inputs[index].data,
            Space::Output(index) => self.outputs[index].data,
            Space::InputShape(index) => self.inputs[index].shape,
            Space::OutputShape(index) => self.outputs[index].shape,
            Space::Constants => self.constants,
            Space::Workspace => self.workspace,
            Space::Status => self.status,
        };
        start + region.offset
    }
}
