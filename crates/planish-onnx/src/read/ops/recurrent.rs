//! `LSTM`, `GRU` and `RNN`.

use planish_ir::{Activation, Cell, DType, Dim, Extra, Op, Recurrent, Value};

use super::OpRow;
use super::Translator::Many;
use crate::error::{Result, ensure, fault};
use crate::read::node::Node;

pub(super) const OPS: &[OpRow] = &[
    ("GRU", Many(|node| float_layer(node, Cell::Gru))),
    ("LSTM", Many(|node| float_layer(node, lstm_cell(node)))),
    ("RNN", Many(|node| float_layer(node, Cell::Rnn))),
    ("com.microsoft.DynamicQuantizeLSTM", Many(quantized_lstm)),
];

fn lstm_cell(node: &Node) -> Cell {
    if node.flag("input_forget", false) { Cell::CoupledLstm } else { Cell::Lstm }
}

fn float_layer(node: &Node, cell: Cell) -> Result<Vec<Value>> {
    layer(node, cell, [node.input(1)?, node.input(2)?])
}

/// A float LSTM on the real values of the weights, which the file has transposed. Its activations are not rounded.
fn quantized_lstm(node: &Node) -> Result<Vec<Value>> {
    let real = |weights: usize, scale: usize| {
        let by_direction = |index| {
            let parameter = node.cast(node.input(index)?, DType::F32)?;
            if node.rank(parameter) == 2 { node.unsqueeze(parameter, 2) } else { node.along(parameter, 0, 3) }
        };
        let steps = node.cast(node.swap_last(node.input(weights)?)?, DType::F32)?;
        node.mul(node.sub(steps, by_direction(scale + 1)?)?, by_direction(scale)?)
    };
    layer(node, lstm_cell(node), [real(1, 8)?, real(2, 10)?])
}

/// `weights` are those of the input and those of the state.
fn layer(node: &Node, cell: Cell, weights: [Value; 2]) -> Result<Vec<Value>> {
    node.ignore(&["hidden_size", "output_sequence"]);
    let reversed: &[bool] = match node.string("direction", "forward") {
        "forward" => &[false],
        "reverse" => &[true],
        "bidirectional" => &[false, true],
        other => return Err(fault!("the direction `{other}` is not supported")),
    };
    let batch_first = node.flag("layout", false);
    let time_first = |x| if batch_first { node.move_axis(x, 1, 0) } else { Ok(x) };
    let mut states = [node.optional(5)?, node.optional(6)?];
    for state in states.iter_mut().flatten() {
        *state = time_first(*state)?;
    }
    let x = time_first(node.input(0)?)?;
    ensure!(node.rank(x) == 3, "the input must have three axes");
    let mut passes = Vec::new();
    for (index, &reverse) in reversed.iter().enumerate() {
        let mut layer = Recurrent { reverse, ..Recurrent::new(cell) };
        set_activations(node, &mut layer, index)?;
        passes.push(direction(node, layer, index, x, weights, states)?);
    }
    let joined = |result: usize| {
        let axis = usize::from(result == 0);
        let whole = node.stack(&passes.iter().map(|pass| pass[result]).collect::<Vec<_>>(), axis)?;
        if batch_first { node.move_axis(whole, axis + 1, 0) } else { Ok(whole) }
    };
    (0..passes[0].len()).map(joined).collect()
}

fn set_activations(node: &Node, layer: &mut Recurrent, direction: usize) -> Result<()> {
    let Recurrent { cell, gate, candidate, output, .. } = layer;
    let slots = match cell {
        Cell::Lstm | Cell::CoupledLstm => vec![gate, candidate, output],
        Cell::Gru => vec![gate, candidate],
        Cell::Rnn => vec![candidate],
    };
    let is_default = |name, default| node.floats(name).unwrap_or_default().iter().all(|&value| value == default);
    let has_defaults = is_default("activation_alpha", 0.2) & is_default("activation_beta", 0.5);
    for (name, slot) in node.strings("activations").into_iter().skip(direction * slots.len()).zip(slots) {
        *slot = match name.to_lowercase().as_str() {
            "sigmoid" => Activation::Logistic,
            "tanh" => Activation::Tanh,
            "relu" => Activation::Relu,
            "softsign" => Activation::Softsign,
            "hardsigmoid" if has_defaults => Activation::HardSigmoid,
            _ => return Err(fault!("the activation `{name}` is not supported with these parameters")),
        };
    }
    Ok(())
}

fn direction(
    node: &Node,
    mut layer: Recurrent,
    index: usize,
    x: Value,
    weights: [Value; 2],
    states: [Option<Value>; 2],
) -> Result<Vec<Value>> {
    let own = |all: Value| {
        ensure!(node.size(all, 0)? > index, "an input lacks direction {index}");
        node.squeeze(node.slice(all, 0, index..index + 1)?, 0)
    };
    let (w, r, cell) = (own(weights[0])?, own(weights[1])?, layer.cell);
    let (units, rows) = (node.size(r, 1)?, node.size(r, 0)?);
    let zeros = |shape: Vec<Dim>| node.broadcast(node.scalar(0.0, DType::F32)?, &shape.into());
    let gate = |all: Value, gate: usize| node.slice(all, 0, gate * units..(gate + 1) * units);
    // ONNX's gates are i, o, f, g. It couples them by `f = 1 - i`, which is the gate of the negated sum.
    let reordered = |all: Value, order: &[usize]| {
        let mut gates = order.iter().map(|&position| gate(all, position)).collect::<Result<Vec<_>>>()?;
        if cell == Cell::CoupledLstm {
            gates[0] = node.neg(gates[0])?;
        }
        node.concat(&gates, 0)
    };
    let (order, peephole_order): (&[usize], &[usize]) = match cell {
        Cell::Lstm => (&[0, 2, 3, 1], &[0, 2, 1]),
        Cell::CoupledLstm => (&[0, 3, 1], &[0, 1]),
        Cell::Gru => (&[0, 1, 2], &[]),
        Cell::Rnn => (&[0], &[]),
    };
    let is_symmetric = matches!(layer.gate, Activation::Logistic | Activation::HardSigmoid);
    ensure!(cell != Cell::CoupledLstm || is_symmetric, "`input_forget` needs gates that are sigmoids");
    layer.gate_clip = node.float("clip", f32::INFINITY).into();

    let biases = node.optional(3)?.map_or_else(|| zeros(vec![(2 * rows).into()]), own)?;
    let (from_x, mut from_h) = (node.slice(biases, 0, 0..rows)?, node.slice(biases, 0, rows..2 * rows)?);
    let mut extras = Vec::new();
    if cell == Cell::Gru && node.flag("linear_before_reset", false) {
        extras.push((Extra::ResetBias, gate(from_h, 2)?));
        from_h = node.pad_axis(node.slice(from_h, 0, 0..2 * units)?, 0, (0, units), 0.0)?;
    }
    if let Some(peepholes) = node.optional(7)? {
        let table = node.reshape(reordered(own(peepholes)?, peephole_order)?, [peephole_order.len(), units])?;
        extras.push((Extra::Peepholes, table));
    }
    if node.has(4) {
        let steps = node.length(x, 0)?;
        let is_whole =
            node.known_sizes(repeated(node, node.stored(4)?)).is_some_and(|all| all.iter().all(|own| *own == steps));
        if !is_whole {
            extras.push((Extra::Lengths, node.input(4)?));
        }
    }
    let state = |given: Option<Value>| given.map_or_else(|| zeros(vec![node.shape(x)[1].clone(), units.into()]), own);
    let mut inputs = vec![x, state(states[0])?];
    for part in [w, r, node.add(from_x, from_h)?] {
        inputs.push(reordered(part, order)?);
    }
    inputs.extend(cell.is_lstm().then(|| state(states[1])).transpose()?);
    inputs.extend(extras.iter().map(|&(_, value)| value));
    layer.extras = extras.into_iter().map(|(extra, _)| extra).collect();
    node.push_many(Op::Recurrent(layer), &inputs)
}

/// What was broadcast to give `x`, or else `x`.
fn repeated(node: &Node, x: Value) -> Value {
    let builder = node.builder.borrow();
    builder.producer(x).filter(|producer| matches!(producer.op, Op::Broadcast { .. })).map_or(x, |from| from.inputs[0])
}
