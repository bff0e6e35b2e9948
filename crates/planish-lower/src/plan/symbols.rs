//! Where a run keeps the values of symbols: a table in the workspace, with an i64 for each.
//!
//! The first steps copy the sizes of the inputs there. A kernel gets a pointer to each symbol that its spec holds, and works
//! out its counts before its loops. The planner adds symbols of its own, such as the first row of the current band:
//!
//! ```text
//! start = min(4*turn, h)             an `Anchor::Assign`
//! rows = min(h - start, 4)
//! conv [1, rows, w, 32]              with its arguments shifted by `start` rows
//! ```

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use planish_ir::{DType, Guard, Size, Symbol};

use crate::{Access, Anchor, BufferId, Extent, Formula, Home, Plan, Spec, Step, View};

pub(crate) const SLOT_BYTES: usize = 8;

#[derive(Clone, Debug, Default)]
pub(crate) struct SymbolTable {
    /// A plan without symbols has none.
    pub buffer: Option<BufferId>,
    slots: HashMap<Arc<str>, usize>,
}

/// What must hold before a run with open sizes may start, and the shapes that it will then give.
#[derive(Clone, Debug)]
pub(crate) struct Sizing {
    pub inputs: Vec<Vec<Size>>,
    /// A size that depends on data stands at its bound.
    pub outputs: Vec<Vec<Size>>,
    /// The lengths of state, and the buffer that has an i64 for each.
    pub lengths: Option<(Vec<Symbol>, BufferId)>,
    pub guards: Vec<Guard>,
}

/// Symbols, each with the size that it is about to be given.
#[derive(Default)]
pub(crate) struct Assignments(pub Vec<(Size, Size)>);

impl Assignments {
    /// A symbol for a size that is not negative. Kernels then need not work it out, and formulas on it stay short.
    pub fn name(&mut self, plan: &mut Plan, what: &str, size: Size) -> Size {
        if size.least() == size.most() {
            return size.most().into();
        }
        let symbol = plan.new_symbol(what, size.least()..=size.most());
        self.0.push((symbol.clone(), size));
        symbol
    }
}

impl SymbolTable {
    /// Where a symbol that has been given a value is.
    pub fn place_of(&self, symbol: &Symbol) -> View {
        let buffer = self.buffer.expect("a plan with symbols has a table");
        View { buffer, offset: SLOT_BYTES * self.slots[&symbol.name] }
    }
}

impl Plan {
    /// Gives a symbol a slot, unless it has one, and tells where that is.
    pub(crate) fn slot(&mut self, symbol: &Symbol) -> View {
        let buffer = self.table.buffer.unwrap_or_else(|| self.add_buffer(Home::Arena { offset: 0 }, 0));
        let next = self.table.slots.len();
        self.table.slots.entry(symbol.name.clone()).or_insert(next);
        (self.table.buffer, self.buffers[buffer.0].bytes) = (Some(buffer), SLOT_BYTES * self.table.slots.len());
        self.table.place_of(symbol)
    }

    /// A symbol with a slot, and with a name that no other has. Those of the graph must have their slots by now.
    pub(crate) fn new_symbol(&mut self, what: &str, range: RangeInclusive<usize>) -> Size {
        let mut names = (self.table.slots.len()..).map(|number| format!("{what}{number}"));
        let name = names.find(|name| !self.table.slots.contains_key(name.as_str())).expect("there is no end of names");
        let symbol = Symbol::new(&name, range);
        self.slot(&symbol);
        symbol.into()
    }

    /// Writes a step that makes the assignments. It also takes the buffers in `touched`, which are live from there on.
    pub(crate) fn assign(&mut self, name: &Arc<str>, assignments: Assignments, touched: &[BufferId]) {
        let Some(table) = self.table.buffer.filter(|_| !assignments.0.is_empty()) else { return };
        let whole = |&buffer: &BufferId| (View { buffer, offset: 0 }, Access::new(DType::I64, vec![0]));
        self.push_scalar_step(name, Anchor::Assign(assignments.0), [table].iter().chain(touched).map(whole).collect());
    }

    /// Writes a step that only computes sizes.
    pub(crate) fn push_scalar_step(&mut self, name: &Arc<str>, anchor: Anchor, args: Vec<(View, Access)>) {
        let count = if let Anchor::Sizes(sizes) = &anchor { sizes.len() } else { 1 };
        let (views, args) = args.into_iter().unzip();
        let spec = Spec { dims: vec![count.into()], args, anchor, formula: Formula::default() };
        self.steps.push(Step::new(name.clone(), spec, views, 0));
    }
}
