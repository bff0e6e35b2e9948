//! Loops and branches between calls. The calls stay one flat list, with labels and jumps beside it.

use crate::{Call, Program};

/// `F` says where a flag is: one byte, 0 or 1. In a program it is an offset into the workspace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control<F = usize> {
    /// Labels are numbered from 0.
    Label(usize),
    /// Goes to a label, unless there is a flag and it is set. Only a loop jumps backwards, from its end to its start.
    Jump { to: usize, unless: Option<F> },
    /// Ends the run with [`CHECK_FAILED`].
    Fail,
}

/// What `run` returns if a check inside the model fails.
pub const CHECK_FAILED: i32 = 2;

/// Each control with the number of calls before it, in order.
pub type Flow<F = usize> = Vec<(usize, Control<F>)>;

#[derive(Clone, Copy, Debug)]
pub enum Item<'a> {
    Call(&'a Call),
    Control(Control),
}

/// Calls and controls in the order of the code.
pub fn items<'a>(calls: &'a [Call], flow: &[(usize, Control)]) -> Vec<Item<'a>> {
    let (mut items, mut done) = (Vec::new(), 0);
    for &(position, control) in flow {
        items.extend(calls[done..position].iter().map(Item::Call));
        items.push(Item::Control(control));
        done = position;
    }
    items.extend(calls[done..].iter().map(Item::Call));
    items
}

impl Program {
    pub(crate) fn check_flow(&self) -> Result<(), &'static str> {
        let positions = self.flow.iter().map(|&(position, _)| position).chain([self.calls.len()]);
        let count = |label| self.flow.iter().filter(|&&(_, control)| control == Control::Label(label)).count();
        let is_sound = |&(_, control): &(usize, Control)| match control {
            Control::Label(label) => count(label) == 1,
            Control::Jump { to, unless } => count(to) == 1 && unless.is_none_or(|flag| flag < self.workspace_bytes),
            Control::Fail => true,
        };
        if !positions.is_sorted() || !self.flow.iter().all(is_sound) {
            return Err("a label or a jump is out of place");
        }
        if self.state.len() > self.workspace_bytes { Err("the state leaves the workspace") } else { Ok(()) }
    }
}
