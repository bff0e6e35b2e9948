//! The functions that a file defines for its own layers: generated kernels, and instances of routines.

use std::collections::{HashMap, HashSet};

use planish_kernel::{Cpu, Kernel};
use planish_lower::Spec;

use super::{comment, helium, indented, kernel};
use crate::routines::Function;

pub struct Functions {
    cpu: Cpu,
    pub text: String,
    instances: HashSet<String>,
    /// The number of each kernel by its text, so that equal layers share their code, and by its index in the program.
    numbers: HashMap<String, usize>,
    known: HashMap<usize, usize>,
}

impl Functions {
    pub fn new(cpu: Cpu) -> Self {
        let (text, instances, numbers, known) = Default::default();
        Functions { cpu, text, instances, numbers, known }
    }

    /// Defines an instance, unless that has been done.
    pub fn name(&mut self, Function { name, instance }: &Function) -> String {
        if let Some((parameters, statements)) = instance.as_ref().filter(|_| self.instances.insert(name.clone())) {
            self.text += &format!("PLANISH_APART void {name}({parameters})\n{{\n{}}}\n\n", indented(statements));
        }
        name.clone()
    }

    /// Defines the kernel with this index in the program, which computes `spec`, and gives its name.
    pub fn kernel(&mut self, index: usize, kernel: &Kernel, spec: Option<&Spec>) -> String {
        let number = *self.known.entry(index).or_insert_with(|| {
            let next = self.numbers.len();
            *self.numbers.entry(kernel::function(kernel, false)).or_insert_with_key(|function| {
                let definition = |function: &str| format!("PLANISH_APART void kernel_{next}{function}");
                let wide = spec.and_then(|spec| helium::kernel(spec, self.cpu));
                let wide = wide.map(|wide| kernel::function(&Kernel { params: kernel.params, ..wide }, true));
                let text = match wide {
                    Some(wide) => {
                        format!("{}\n{}#else\n{}#endif\n", helium::CONDITION, definition(&wide), definition(function))
                    }
                    None => definition(function),
                };
                self.text += &format!("{}\n{text}\n", comment(&kernel.name));
                next
            })
        });
        format!("kernel_{number}")
    }
}
