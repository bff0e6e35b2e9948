//! Lays the calls of a run out with their loops and branches, for any instruction set.

use std::collections::HashMap;

use planish_kernel::{CHECK_FAILED, Call, Control, Item};

use crate::assembly::Assembly;
use crate::backend::Isa;

/// `call` writes a call. `jump` writes a jump to an offset in the code, or one that is yet to land, that is taken unless
/// the flag at an offset in the workspace is set. `leave` writes a return with a status.
pub fn write<A: Isa>(
    asm: &mut Assembly,
    items: &[Item],
    mut call: impl FnMut(&mut Assembly, &Call),
    mut jump: impl FnMut(&mut Assembly, Option<usize>, Option<usize>),
    leave: impl Fn(&mut Assembly, i32),
) {
    let (mut labels, mut in_flight) = (HashMap::new(), HashMap::<usize, Vec<usize>>::new());
    for item in items {
        match *item {
            Item::Call(made) => call(asm, made),
            Item::Control(Control::Label(label)) => {
                asm.comment(|| format!("  label {label}"));
                labels.insert(label, asm.here());
                in_flight.remove(&label).into_iter().flatten().for_each(|jump_end| A::land(asm, jump_end));
            }
            Item::Control(Control::Jump { to, unless }) => {
                asm.comment(|| format!("  to label {to}"));
                jump(asm, labels.get(&to).copied(), unless);
                in_flight.entry(to).or_default().push(asm.here());
            }
            Item::Control(Control::Fail) => leave(asm, CHECK_FAILED),
        }
    }
    leave(asm, 0);
}
