//! A model's open sizes: the ranges that the user declares, sizes that work, and hints at both.

mod check;
mod declared;
mod example;
mod growth;
mod hint;
mod listing;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

pub(crate) use check::SizeCheck;
pub(crate) use growth::GrowingRun;
pub(crate) use hint::Wanted;
pub use listing::{Guard, OpenSize, SizeSource};
use planish_ir::{Bindings, Graph, Symbol};

use crate::{Model, Result};

/// The sizes that an axis may have.
pub(crate) type Range = RangeInclusive<usize>;

pub(crate) type Values = BTreeMap<Symbol, usize>;

/// As flags spell it: `1..512`, or `1` for one size.
pub(crate) fn spelled(range: &Range) -> String {
    if range.start() == range.end() { range.start().to_string() } else { format!("{}..{}", range.start(), range.end()) }
}

/// The lengths of state that a run changes.
pub(crate) fn growing_symbols(graph: &Graph) -> Vec<&Symbol> {
    let changing = graph.state_symbols().into_iter().filter(|(symbol, next)| next.as_symbol() != Some(symbol));
    changing.map(|(symbol, _)| symbol).collect()
}

/// The sizes that depend on data and that leave some tensor with no bound. A count of a bounded tensor's elements is none.
pub(crate) fn unbounded_data_symbols(graph: &Graph) -> Vec<&Symbol> {
    let mut symbols = graph.data_symbols();
    symbols.retain(|symbol| !symbol.is_bounded());
    if !symbols.is_empty() {
        let uses = graph.use_counts();
        let dims =
            graph.values().filter(|value| uses[value.index()] > 0).flat_map(|value| graph.ty(value).shape.iter());
        let unbounded: Vec<_> = dims.filter(|dim| !dim.is_bounded()).map(planish_ir::Dim::size).collect();
        symbols.retain(|symbol| unbounded.iter().any(|size| size.symbols().contains(symbol)));
    }
    symbols
}

impl Model {
    /// The model for these ranges of its open sizes, by name. A range of one size fixes it.
    pub(crate) fn with_ranges(&self, ranges: &[(&str, Range)]) -> Result<Self> {
        if ranges.is_empty() { Ok(self.clone()) } else { self.with_main(self.graph().narrow(ranges)) }
    }

    /// The model for inputs of these sizes. The length of growing state and sizes that depend on data stay open.
    pub(crate) fn with_sizes(&self, input_sizes: &[Vec<usize>]) -> Result<Self> {
        let graph = self.graph();
        if graph.state_symbols().is_empty() {
            return self.with_main(graph.specialize(input_sizes));
        }
        let values = SizeCheck::new(self).values(input_sizes).map_err(|reason| self.fault(reason))?;
        self.with_main(self.graph_at(&values))
    }

    /// The graph with these numbers for its symbols, but for the length of growing state.
    fn graph_at(&self, values: &Values) -> planish_ir::Result<Graph> {
        let growing = growing_symbols(self.graph());
        let fixed = values.iter().filter(|(symbol, _)| !growing.contains(symbol));
        let bindings: Bindings = fixed.map(|(symbol, &size)| (symbol.name.clone(), size.into())).collect();
        self.graph().substitute(&bindings)
    }

    /// The open sizes of state that no run changes, such as a batch. State cannot start empty along those.
    pub(crate) fn steady_state_symbols(&self) -> Vec<&Symbol> {
        let (graph, growing) = (self.graph(), growing_symbols(self.graph()));
        graph.state_symbols().into_iter().map(|(symbol, _)| symbol).filter(|symbol| !growing.contains(symbol)).collect()
    }

    pub(crate) fn check_state_sizes(&self) -> Result<()> {
        let steady = self.steady_state_symbols();
        let Some(first) = steady.first() else { return Ok(()) };
        let state = &self.graph().inputs()[self.graph().caller_inputs().len()..];
        let shape = |port: &planish_ir::Port| &self.graph().ty(port.value).shape;
        let port = state.iter().find(|port| shape(port).symbols().any(|own| own == *first)).expect("state has it");
        let flags: Vec<_> =
            steady.iter().map(|symbol| hint::flag("--size", &symbol.name, &symbol.least.max(1).to_string())).collect();
        Err(self.fault(format_args!(
            "state `{}` is {}, and does not grow along `{}`; give that one size with --shape or --size, as in {}",
            port.name,
            shape(port),
            first.name,
            flags.join(" ")
        )))
    }

    fn with_main(&self, graph: planish_ir::Result<Graph>) -> Result<Self> {
        let mut module = self.module.clone();
        module.functions[0] = graph.map_err(|error| self.fault(error))?;
        module.check_limits().map_err(|error| self.fault(error))?;
        Ok(self.with_module(module))
    }

    /// The model for one item at a time, if it leaves its batch open and no range has been given for that.
    pub(crate) fn with_batch_of_one(&self) -> Result<Self> {
        let graph = self.graph();
        let is_open_batch =
            |symbol: &&Symbol| !symbol.is_bounded() && symbol.least <= 1 && example::is_batch(graph, symbol);
        let growing = growing_symbols(graph);
        let batches =
            graph.input_symbols().into_iter().filter(is_open_batch).filter(|symbol| !growing.contains(symbol));
        let ranges: Vec<_> = batches.map(|symbol| (&*symbol.name, 1..=1)).collect();
        for (name, _) in &ranges {
            self.observer.note(&format!("the open size `{name}` becomes 1; give another with --size"));
        }
        self.with_ranges(&ranges)
    }

    /// The model, or a request to fix the sizes that it leaves open.
    pub(crate) fn fixed(&self) -> Result<Self> {
        self.require(Wanted::Numbers).map(|()| self.clone())
    }
}
