//! A whole compiled model: kernels, the calls that run them, and their read-only data.

use crate::{Cpu, Elem, Flow, Kernel};

#[derive(Clone, Debug)]
pub struct Program {
    pub cpu: Cpu,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub kernels: Vec<Kernel>,
    /// Calls that are made once, as the model loads. They take only constants, and write their first argument.
    pub setup: Vec<Call>,
    /// Only a program with open sizes has one. It comes before all calls, and alone answers `output_shapes`.
    ///
    /// It reads the shapes of the inputs, and of the workspace only the state. It writes [`Space::Status`] and, if that is
    /// 0, the shapes of the outputs. A size that depends on data gets its bound here, and its value from a later call. Any
    /// other status ends the run. Its kernel has only scalar ops.
    pub sizing: Option<Call>,
    /// In the order of the code.
    pub calls: Vec<Call>,
    /// Which of the calls a run makes, and how often.
    pub flow: Flow,
    /// What `init` puts at the start of the workspace, which a run leaves for the next. Where state has open lengths, those
    /// come first, each as an `I64`.
    pub state: Vec<u8>,
    /// How much of the workspace a run leaves for the next. Beyond `state` lies state that starts empty, which `init`
    /// does not touch.
    pub state_bytes: usize,
    /// Packed weights and tables. A back end aligns them to 64 bytes.
    pub constants: Vec<u8>,
    /// The caller aligns the workspace to 64 bytes. Its first contents are arbitrary.
    pub workspace_bytes: usize,
}

/// An input or output as the caller sees it: dense, row-major, and aligned only to its element.
#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    pub name: String,
    pub elem: Elem,
    /// The elements are `U8`, and each is 0 or 1.
    pub is_bool: bool,
    /// The largest sizes. The tensor of a run is dense at that run's own.
    pub shape: Vec<usize>,
    /// The smallest sizes, which are `shape` on every axis that is fixed.
    pub least_shape: Vec<usize>,
    /// Scale and zero point.
    pub quantization: Option<(f32, i32)>,
}

impl Port {
    pub fn bytes(&self) -> usize {
        self.shape.iter().product::<usize>() * self.elem.bytes()
    }
}

#[derive(Clone, Debug)]
pub struct Call {
    /// Index into [`Program::kernels`].
    pub kernel: usize,
    /// What each [`Op::Param`](crate::Op::Param) of the kernel points to.
    pub args: Vec<Region>,
    /// The source model's name for the layer. A layer may take several calls.
    pub layer: String,
    /// The multiply-accumulates that the source model spends on this work.
    pub macs: u64,
    /// Whether the layer multiplies integers, which decides the peak that a profile holds it against.
    pub is_integer: bool,
    /// Calls that may run at once are numbered by task, from 0 up; the next call of task 0, or of none, waits for them
    /// all. The calls of one task run in order. Making all calls in order is always right.
    pub task: Option<usize>,
}

impl Call {
    /// A call for [`Program::setup`].
    pub fn setup(kernel: usize, args: Vec<Region>) -> Call {
        Call { kernel, args, layer: "setup".into(), macs: 0, is_integer: false, task: None }
    }
}

/// Whether a call of task `next` belongs to the same stage as the call before it, of `task`.
pub fn continues_stage(task: Option<usize>, next: Option<usize>) -> bool {
    task.is_some() && task <= next
}

/// The memory that a kernel may touch through one parameter, which points to its start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    pub space: Space,
    pub offset: usize,
    pub bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    Input(usize),
    Output(usize),
    Constants,
    Workspace,
    /// The sizes of this input in this run, as an `I64` for each axis.
    InputShape(usize),
    OutputShape(usize),
    /// One `I32` outside the workspace, for the [`Status`](crate::Status) of [`Program::sizing`], or 0.
    Status,
}

impl Program {
    /// The most tasks that a stage has.
    pub fn tasks(&self) -> usize {
        1 + self.calls.iter().filter_map(|call| call.task).max().unwrap_or(0)
    }

    /// The size of `space`, or `None` for a port that the program lacks.
    pub fn space_bytes(&self, space: Space) -> Option<usize> {
        match space {
            Space::Input(index) => self.inputs.get(index).map(Port::bytes),
            Space::Output(index) => self.outputs.get(index).map(Port::bytes),
            Space::InputShape(index) => self.inputs.get(index).map(|port| 8 * port.shape.len()),
            Space::OutputShape(index) => self.outputs.get(index).map(|port| 8 * port.shape.len()),
            Space::Status => Some(4),
            Space::Constants => Some(self.constants.len()),
            Space::Workspace => Some(self.workspace_bytes),
        }
    }
}
