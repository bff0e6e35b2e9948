//! A ladder of mixes from int8 to float. Each rung makes the change that removes the most noise for its cost.
//!
//! Noises are taken to add up, and so are the times of nodes and of the conversions between them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use planish_ir::{DType, Graph, Node, Op, QuantRule};

use super::Costs;
use super::probe::{Baseline, Cause, Noise};
use crate::Precision::{self, Dynamic, Float, Int8, Int16x8};
use crate::{Decision, Destination, Recipe, compress, decide};

/// A table is read in part, so its size hardly shows in the time. This settles such ties: microseconds for each byte.
const TABLE_BYTE: f64 = 1e-5;

/// Of its 8 further bits, a 16-bit value spends one on headroom and may spend one on a sign.
const LEFT_IN_16_BITS: f64 = 1.0 / 4096.0;

/// Nodes that get one precision, since a recipe knows them by one name.
struct Unit {
    name: Arc<str>,
    /// The precisions that it can have, and its time in each.
    times: BTreeMap<Precision, f64>,
    /// The terms that depend on it.
    terms: Vec<usize>,
}

/// A part of the total time or noise, which depends on the precisions of a few units.
enum CostTerm {
    Time(usize),
    /// One conversion's time, for each further type in which a value is wanted. `None` stands for a float node or port.
    Conversions(Vec<Option<usize>>, f64),
    /// Noise that is there while any of the units has one of the precisions.
    Noise(Vec<usize>, &'static [Precision], f64),
}

pub struct Rung {
    precisions: Vec<Precision>,
    /// Estimates: microseconds, and the power of the noise.
    pub time: f64,
    pub noise: f64,
}

pub struct Ladder {
    units: Vec<Unit>,
    terms: Vec<CostTerm>,
    /// The first is all int8, and the last has the least noise short of all float.
    pub rungs: Vec<Rung>,
}

impl Ladder {
    /// `weights` say how much each metric counts. `offered` are the precisions besides int8.
    pub fn new(
        baseline: &Baseline,
        noises: &[Noise],
        weights: &[f64],
        costs: &dyn Costs,
        offered: &[Precision],
        destination: Destination,
    ) -> Self {
        let mut ladder = Self { units: vec![], terms: vec![], rungs: vec![] };
        let homes = ladder.add_units(&baseline.typical, &baseline.table.decisions, costs, offered, destination);
        ladder.add_conversions(&baseline.typical, &homes, costs);
        for noise in noises {
            let (nodes, present): (&[usize], &[Precision]) = match &noise.cause {
                Cause::Values(nodes) => (nodes, &[Int8]),
                Cause::Weights(node) => (std::slice::from_ref(node), &[Int8, Int16x8, Dynamic]),
                Cause::Rows(node) => (std::slice::from_ref(node), &[Dynamic]),
            };
            let units: Vec<_> = nodes.iter().filter_map(|&node| homes[node]).collect();
            let power = noise.power(weights);
            ladder.add(&units, CostTerm::Noise(units.clone(), present, power));
            if matches!(noise.cause, Cause::Values(_)) {
                ladder.add(&units, CostTerm::Noise(units.clone(), &[Int8, Int16x8], power * LEFT_IN_16_BITS));
            }
        }
        ladder.climb();
        ladder.add_single_units();
        ladder
    }

    /// The commonest precision is the default, and a rule names the nodes of each other.
    pub fn recipe(&self, rung: usize) -> Recipe {
        let named = |precision| {
            let units = self.units.iter().zip(&self.rungs[rung].precisions);
            units.filter(move |(_, own)| **own == precision).map(|(unit, _)| &unit.name)
        };
        let default = [Float, Int16x8, Int8].into_iter().max_by_key(|&precision| named(precision).count());
        let mut recipe = Recipe::uniform(default.unwrap_or(Int8));
        for precision in [Int8, Int16x8, Dynamic, Float].into_iter().filter(|&precision| Some(precision) != default) {
            named(precision).for_each(|name| recipe.set(name, precision));
        }
        recipe
    }

    fn add(&mut self, units: &[usize], term: CostTerm) {
        units.iter().for_each(|&unit| self.units[unit].terms.push(self.terms.len()));
        self.terms.push(term);
    }

    /// Gives the unit of each node that has one.
    fn add_units(
        &mut self,
        graph: &Graph,
        decisions: &[Decision],
        costs: &dyn Costs,
        offered: &[Precision],
        destination: Destination,
    ) -> Vec<Option<usize>> {
        let (uses, mut by_name, mut members) = (graph.use_counts(), HashMap::new(), Vec::<Vec<&Node>>::new());
        let mut homes = vec![];
        for (node, decision) in graph.nodes().iter().zip(decisions) {
            let name = &decide::activated(graph, &uses, node).unwrap_or(node).name;
            homes.push(decision.is_calibrated().then(|| {
                let unit = *by_name.entry(name).or_insert(members.len());
                if unit == members.len() {
                    members.push(vec![]);
                    self.units.push(Unit { name: name.clone(), times: BTreeMap::new(), terms: vec![] });
                }
                members[unit].push(node);
                unit
            }));
        }
        for (unit, nodes) in members.iter().enumerate() {
            let layers: Vec<_> = nodes.iter().filter(|node| node.op.info().quant == QuantRule::Weighted).collect();
            let is_dynamic =
                |layer: &&&Node| matches!(layer.op, Op::Dense { .. }) && compress::rounds_input(graph, layer);
            let is_dense = !layers.is_empty() && layers.iter().all(is_dynamic);
            for wanted in offered.iter().copied().filter(|&wanted| wanted != Dynamic || is_dense).chain([Int8]) {
                let recipe = Recipe::uniform(wanted);
                let given = |node: &&Node| decide::precision(graph, node, &recipe, destination);
                // More bits than were asked for do no harm; fewer leave the noise where it was.
                if wanted == Int8 || nodes.iter().all(|node| given(node) != Int8) {
                    let time = nodes.iter().map(|node| time(graph, node, given(node), costs)).sum();
                    self.units[unit].times.insert(wanted, time);
                }
            }
            self.add(&[unit], CostTerm::Time(unit));
        }
        homes
    }

    fn add_conversions(&mut self, graph: &Graph, homes: &[Option<usize>], costs: &dyn Costs) {
        let mut users = vec![vec![]; graph.value_count()];
        graph.inputs().iter().chain(graph.outputs()).for_each(|port| users[port.value.index()].push(None));
        for (node, &home) in graph.nodes().iter().zip(homes) {
            node.inputs.iter().chain(&node.results).for_each(|value| users[value.index()].push(home));
        }
        for (value, users) in graph.values().zip(users) {
            if graph.ty(value).dtype == DType::F32 && graph.constant(value).is_none() {
                let time = costs.conversion(graph.ty(value).shape.element_count().unwrap_or(0));
                self.add(&users.iter().flatten().copied().collect::<Vec<_>>(), CostTerm::Conversions(users, time));
            }
        }
    }

    /// The time and the noise of some terms.
    fn sum(&self, terms: impl Iterator<Item = usize>, precision: impl Fn(usize) -> Precision) -> [f64; 2] {
        let (mut time, mut noise) = (0.0, 0.0);
        for term in terms {
            match &self.terms[term] {
                CostTerm::Time(unit) => time += self.units[*unit].times[&precision(*unit)],
                CostTerm::Conversions(users, each) => {
                    let stored = |user: &Option<usize>| user.map(&precision).filter(|own| own.is_integer());
                    let is_wanted = |kind: &Option<Precision>| users.iter().any(|user| stored(user) == *kind);
                    time += each * ([Some(Int8), Some(Int16x8), None].into_iter().filter(is_wanted).count() - 1) as f64;
                }
                CostTerm::Noise(units, present, power)
                    if units.iter().any(|&unit| present.contains(&precision(unit))) =>
                {
                    noise += power;
                }
                CostTerm::Noise(..) => {}
            }
        }
        [time, noise]
    }

    /// The changes to try: one unit to any other precision, or all the units that make a noise.
    fn changes(&self, now: &[Precision]) -> Vec<Vec<(usize, Precision)>> {
        let offered = |unit: usize, wanted| self.units[unit].times.contains_key(&wanted).then_some((unit, wanted));
        let mut changes = vec![];
        for wanted in [Int16x8, Dynamic, Float] {
            changes.extend((0..now.len()).filter_map(|unit| offered(unit, wanted)).map(|change| vec![change]));
            for term in &self.terms {
                let CostTerm::Noise(units, present @ ([Int8] | [Int8, Int16x8]), _) = term else { continue };
                let raised = |&unit: &usize| offered(unit, wanted).or(offered(unit, Float));
                changes.push(units.iter().filter(|&&unit| present.contains(&now[unit])).filter_map(raised).collect());
            }
        }
        changes
    }

    /// What a change gains: first whether it is free, and then the noise that it removes, for its time if it takes any.
    /// `None` unless it lowers the noise, or else the time, so that the climb ends.
    fn worth(&self, now: &[Precision], change: &[(usize, Precision)]) -> Option<(bool, f64)> {
        let mut terms: Vec<_> = change.iter().flat_map(|(unit, _)| &self.units[*unit].terms).copied().collect();
        terms.sort_unstable();
        terms.dedup();
        let changed = |unit| change.iter().find(|(own, _)| *own == unit).map_or(now[unit], |&(_, new)| new);
        let [time, noise] = self.sum(terms.iter().copied(), |unit| now[unit]);
        let [new_time, new_noise] = self.sum(terms.iter().copied(), changed);
        let is_free = new_time <= time;
        let worth = if is_free { noise - new_noise } else { (noise - new_noise) / (new_time - time) };
        ((new_noise, new_time) < (noise, time)).then_some((is_free, worth))
    }

    fn climb(&mut self) {
        let mut now = vec![Int8; self.units.len()];
        while now.iter().any(|&precision| precision != Float) {
            self.push(self.rung(now.clone()));
            let changes = self.changes(&now);
            let worths = changes.iter().filter_map(|change| Some((self.worth(&now, change)?, change)));
            let best = worths.max_by(|(a, _), (b, _)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
            let Some((_, change)) = best else { return };
            change.iter().for_each(|&(unit, precision)| now[unit] = precision);
        }
    }

    /// The climb is greedy, and may end on a noisy unit. No mix short of all float has less noise than the best unit alone.
    fn add_single_units(&mut self) {
        if !self.units.iter().all(|unit| unit.times.contains_key(&Float)) {
            return;
        }
        let mut singles = vec![];
        for (position, unit) in self.units.iter().enumerate() {
            for &precision in unit.times.keys().filter(|precision| precision.is_integer()) {
                let mut precisions = vec![Float; self.units.len()];
                precisions[position] = precision;
                singles.push(self.rung(precisions));
            }
        }
        singles.sort_by(|a, b| b.noise.total_cmp(&a.noise));
        for single in singles {
            if self.rungs.last().is_some_and(|last| single.noise < last.noise) {
                self.push(single);
            }
        }
    }

    fn rung(&self, precisions: Vec<Precision>) -> Rung {
        let [time, noise] = self.sum(0..self.terms.len(), |unit| precisions[unit]);
        Rung { precisions, time, noise }
    }

    /// A mix that is slower and noisier than a later one is no rung, unless it is plain int8.
    fn push(&mut self, rung: Rung) {
        while self.rungs.len() > 1 && self.rungs.last().is_some_and(|last| last.time >= rung.time) {
            self.rungs.pop();
        }
        self.rungs.push(rung);
    }
}

fn time(graph: &Graph, node: &Node, precision: Precision, costs: &dyn Costs) -> f64 {
    let entries = decide::table(graph, node).and_then(|table| graph.ty(table).shape.element_count()).unwrap_or(0);
    let bytes = match precision {
        Int8 => 1,
        Int16x8 => 2,
        _ => 4,
    };
    costs.node(graph, node, precision) + TABLE_BYTE * (entries * bytes) as f64
}
