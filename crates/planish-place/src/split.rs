//! A graph with a device for each op, and what that is estimated to cost.

use glob::Pattern;
use planish_ir::{Graph, Value};

use crate::assign::{Cost, Problem, Tensor};
use crate::{CPU, Error, FileOp, Request};

/// What a pin costs while its device refuses the op, so that any rewrite that mends this gains.
const BROKEN_PIN: Cost = 1 << 80;

pub struct Split {
    /// As its file spells it.
    pub graph: Graph,
    pub ops: Vec<Placed>,
    pub borders: Vec<Border>,
    pub(crate) cost: Cost,
}

pub struct Placed {
    pub op: FileOp,
    pub device: usize,
    /// Why each device cannot run it.
    pub refusals: Vec<Option<String>>,
    pub pin: Option<usize>,
    /// In microseconds, as all times here.
    pub time: f64,
}

/// A tensor on its way to another device.
pub struct Border {
    pub value: Value,
    pub from: usize,
    pub to: usize,
    pub time: f64,
}

fn cost(microseconds: f64) -> Cost {
    Cost::from((microseconds * 1e6) as u64)
}

fn matches(pattern: &str, name: &str) -> bool {
    pattern == name || Pattern::new(pattern).is_ok_and(|pattern| pattern.matches(name))
}

impl Split {
    pub(crate) fn cheapest(graph: Graph, request: &Request) -> Self {
        let Request { devices, pins, .. } = request;
        let judge = |op: FileOp| {
            let refusals = devices.iter().map(|device| device.refusal(&graph, &op)).collect();
            let pin = pins.iter().rfind(|(pattern, _)| matches(pattern, &op.node(&graph).name)).map(|pin| pin.1);
            Placed { op, device: CPU, refusals, pin, time: 0.0 }
        };
        let mut ops: Vec<Placed> = FileOp::all(&graph).into_iter().map(judge).collect();
        let costs = |Placed { op, refusals, pin, .. }: &Placed| -> Vec<Option<Cost>> {
            let on = |device: usize| match *pin {
                Some(pin) if refusals[pin].is_some() => (device == CPU).then_some(BROKEN_PIN),
                Some(pin) if pin != device => None,
                _ => refusals[device].is_none().then(|| cost(devices[device].time(&graph, op))),
            };
            (0..devices.len()).map(on).collect()
        };
        // One more op stands for the caller, who writes the inputs and reads the outputs.
        let caller = (0..devices.len()).map(|device| (device == CPU).then_some(0)).collect();
        let touches = touches(&graph, &ops);
        let move_time = |value: Value, device: usize| devices[device].move_time(graph.ty(value), &devices[CPU]);
        let tensor = |(value, ops): &(Value, Vec<usize>)| Tensor {
            ops: ops.clone(),
            costs: (0..devices.len()).map(|device| cost(move_time(*value, device))).collect(),
        };
        let problem = Problem {
            devices: devices.len(),
            ops: ops.iter().map(costs).chain([caller]).collect(),
            tensors: touches.iter().map(tensor).collect(),
        };
        let assignment = problem.solve();
        for (placed, &device) in ops.iter_mut().zip(&assignment) {
            (placed.device, placed.time) = (device, devices[device].time(&graph, &placed.op));
        }
        let mut borders = vec![];
        for (value, ops) in touches {
            let from = assignment[ops[0]];
            let mut leaving = move_time(value, from);
            for to in (0..devices.len()).filter(|&to| to != from && ops.iter().any(|&op| assignment[op] == to)) {
                borders.push(Border { value, from, to, time: std::mem::take(&mut leaving) + move_time(value, to) });
            }
        }
        Self { cost: problem.cost(&assignment), graph, ops, borders }
    }

    /// The estimate for one run.
    pub fn time(&self) -> f64 {
        self.ops.iter().map(|placed| placed.time).chain(self.borders.iter().map(|border| border.time)).sum()
    }

    pub(crate) fn check_pins(&self, request: &Request) -> Result<(), Error> {
        let name = |placed: &Placed| &*placed.op.node(&self.graph).name;
        for (pattern, _) in request.pins {
            if !self.ops.iter().any(|placed| matches(pattern, name(placed))) {
                return Err(Error::Pin(format!(
                    "--pin names {pattern:?}, but no op has that name; --json lists them, and * stands for any text"
                )));
            }
        }
        for placed in &self.ops {
            if let Some((pin, reason)) = placed.pin.and_then(|pin| Some((pin, placed.refusals[pin].as_ref()?))) {
                let (name, device) = (name(placed), &request.devices[pin].name);
                return Err(Error::Pin(format!("cannot pin {name:?} to {device}: {reason}")));
            }
        }
        Ok(())
    }
}

/// Each tensor that passes between ops, with its writer and then its readers. The caller is one past the last op.
fn touches(graph: &Graph, ops: &[Placed]) -> Vec<(Value, Vec<usize>)> {
    let mut touches = vec![vec![]; graph.value_count()];
    graph.inputs().iter().for_each(|port| touches[port.value.index()].push(ops.len()));
    for (index, Placed { op, .. }) in ops.iter().enumerate() {
        op.inputs.iter().chain(&op.outputs).for_each(|value| touches[value.index()].push(index));
    }
    graph.outputs().iter().for_each(|port| touches[port.value.index()].push(ops.len()));
    graph.values().zip(touches).filter(|(_, ops)| ops.len() > 1).collect()
}
