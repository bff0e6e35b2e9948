//! Lets an elementwise step write its result over an operand that nothing else reads.

use std::collections::HashMap;

use crate::plan::strided_view::StridedView;
use crate::{Anchor, BufferId, OUTPUT, Plan, Step};

pub fn overwrite_operands(plan: &Plan, steps: &mut [Step], is_local: &dyn Fn(BufferId) -> bool) {
    let (mut readers, mut writers) = (HashMap::<BufferId, Vec<usize>>::new(), HashMap::<BufferId, usize>::new());
    for (index, step) in steps.iter().enumerate() {
        *writers.entry(step.args[OUTPUT].buffer).or_default() += 1;
        step.args[OUTPUT + 1..].iter().for_each(|arg| readers.entry(arg.buffer).or_default().push(index));
    }
    // The buffer that now stands for each result.
    let mut homes: HashMap<BufferId, BufferId> = HashMap::new();
    for (index, step) in steps.iter_mut().enumerate() {
        let (Step { spec, args, .. }, result) = (&*step, step.args[OUTPUT]);
        let dense = StridedView::dense(result.buffer, spec.args[OUTPUT].storage, spec.dims.clone());
        let is_spent = |&arg: &usize| {
            let (operand, access) = (args[arg], &spec.args[arg]);
            let is_alike = access.strides == spec.args[OUTPUT].strides
                && access.storage.elem.bytes() == dense.storage.elem.bytes()
                && (operand.offset, plan.buffer(operand.buffer).bytes) == (0, dense.end());
            is_alike && is_local(operand.buffer) && readers[&operand.buffer] == [index]
        };
        let fills_its_buffer = (result, &spec.args[OUTPUT]) == (dense.view, &dense.access(spec.dims.len()))
            && plan.buffer(result.buffer).bytes == dense.end()
            && writers[&result.buffer] == 1;
        if spec.anchor == Anchor::Elementwise
            && is_local(result.buffer)
            && fills_its_buffer
            && let Some(operand) = (OUTPUT + 1..args.len()).find(is_spent).map(|arg| args[arg].buffer)
        {
            homes.insert(result.buffer, *homes.get(&operand).unwrap_or(&operand));
        }
        step.args.iter_mut().for_each(|arg| arg.buffer = *homes.get(&arg.buffer).unwrap_or(&arg.buffer));
    }
}
