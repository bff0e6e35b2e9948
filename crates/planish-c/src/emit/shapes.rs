//! The shapes of a model with open sizes.
//!
//! Kernels take a shape as 64-bit integers, and the caller's `size_t` may be narrower. So each function copies the shapes
//! into an array of its own, `sizes`, and back.

use std::ops::Range;

use planish_kernel::Program;

pub struct ShapeLayout {
    /// Where the shape of each input and then of each output starts in `sizes`, and where the last one ends.
    starts: Vec<usize>,
    inputs: usize,
}

impl ShapeLayout {
    pub fn of(program: &Program) -> Self {
        let mut starts = vec![0];
        for (index, port) in program.inputs.iter().chain(&program.outputs).enumerate() {
            starts.push(starts[index] + port.shape.len());
        }
        Self { starts, inputs: program.inputs.len() }
    }

    /// In bytes. The outputs follow the inputs.
    pub fn offset(&self, port: usize) -> usize {
        8 * self.starts[port]
    }

    /// The statements that start a function: they read the shapes, `check` them, and return if that fails.
    pub fn opening(&self, check: &str) -> String {
        let read = self.each_axis(0..self.inputs, |at, axis| format!("sizes[{at}] = (int64_t)input_shapes{axis};\n"));
        // C has no empty array.
        let count = self.starts[self.starts.len() - 1].max(1);
        format!(
            "int64_t sizes[{count}] = {{0}};\nint32_t status = 0;\n(void)input_shapes, (void)output_shapes, (void)sizes;\n\n\
             {read}{check}if (status)\n    return (int)status;\n"
        )
    }

    /// The statements that give the caller the shapes of the outputs.
    pub fn closing(&self) -> String {
        let outputs = self.inputs..self.starts.len() - 1;
        self.each_axis(outputs, |at, axis| format!("output_shapes{axis} = (size_t)sizes[{at}];\n"))
    }

    /// A statement for each axis of some ports. It is made from the axis's place in `sizes` and its subscripts in the
    /// caller's shapes.
    fn each_axis(&self, ports: Range<usize>, statement: impl Fn(usize, String) -> String) -> String {
        let axes = ports.enumerate().flat_map(|(index, port)| {
            (self.starts[port]..self.starts[port + 1])
                .enumerate()
                .map(move |(axis, at)| (at, format!("[{index}][{axis}]")))
        });
        axes.map(|(at, subscripts)| statement(at, subscripts)).collect()
    }
}
