//! Runs passes, and verifies, times and dumps after each one, so that a pass only transforms.

use std::time::Instant;

use planish_ir::{Module, Node};

use crate::passes::Body;
use crate::{Error, Options, Pass, edit};

type Dump<'a> = Box<dyn FnMut(&str, &Module) + 'a>;

#[derive(Default)]
pub struct Driver<'a> {
    dumps: Vec<(String, Dump<'a>)>,
    /// How many rewrites have been made, and how many may be.
    rewrites: usize,
    limit: Option<usize>,
}

impl<'a> Driver<'a> {
    /// Has `dump` called with the pass's name and its result, after the pass of this name or, for `all`, after each.
    pub fn dump_after(mut self, pass: &str, dump: impl FnMut(&str, &Module) + 'a) -> Self {
        self.dumps.push((pass.to_owned(), Box::new(dump)));
        self
    }

    /// Makes only the first `limit` rewrites and logs the last of them, so that a search by halves finds a bad one.
    /// Passes that are not made of rules still run.
    pub fn stop_after(self, limit: Option<usize>) -> Self {
        Self { limit, ..self }
    }

    /// How many rewrites have been made so far.
    pub fn rewrites(&self) -> usize {
        self.rewrites
    }

    pub fn run<'p>(
        &mut self,
        passes: impl IntoIterator<Item = &'p Pass>,
        module: &Module,
        options: &Options,
    ) -> Result<Module, Error> {
        passes.into_iter().try_fold(module.clone(), |module, pass| self.run_one(pass, &module, options))
    }

    fn run_one(&mut self, pass: &Pass, module: &Module, options: &Options) -> Result<Module, Error> {
        let blame = |reason| Error { pass: pass.name, reason };
        let (_span, start) = (tracing::info_span!("pass", pass = pass.name).entered(), Instant::now());
        let functions = module.functions.iter().map(|function| {
            function.rewrite_nested(&mut |function| match pass.body {
                Body::Graph(run) => run(function, options),
                Body::Rules(rules) => edit::apply(function, rules, &mut |node| self.count(pass, node)),
            })
        });
        let module = Module { functions: functions.collect::<Result<_, _>>().map_err(blame)? };
        module.verify().map_err(blame)?;
        let nodes: usize = module.functions.iter().map(|function| function.nodes().len()).sum();
        tracing::info!("{}: {nodes} nodes, {} rewrites so far, {:.2?}", pass.name, self.rewrites, start.elapsed());
        for (_, dump) in self.dumps.iter_mut().filter(|(name, _)| name == pass.name || name == "all") {
            dump(pass.name, &module);
        }
        Ok(module)
    }

    /// Counts a rewrite of this node, unless the limit has been reached.
    fn count(&mut self, pass: &Pass, node: &Node) -> bool {
        if self.limit == Some(self.rewrites) {
            return false;
        }
        self.rewrites += 1;
        if self.limit == Some(self.rewrites) {
            let (op, name) = (node.op.name(), node.name.escape_debug());
            tracing::info!("rewrite {} is the last: {} replaces {op} node `{name}`", self.rewrites, pass.name);
        }
        true
    }
}
