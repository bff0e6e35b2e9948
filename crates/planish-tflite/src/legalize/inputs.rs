//! Lets a camera's bytes, or a microphone's samples, reach the first integer layer without passing through floats.
//!
//! Such a model starts with a cast of plain integers, for which TFLite Micro may have no kernel. But an integer is its own
//! real value at a scale of 1. So the input gets that scale, and its bytes stay as they are:
//!
//! ```text
//! u8 -> cast -> f32 -> quantize -> i8<s,z>      =>      u8<1,0> -> quantize -> i8<s,z>
//! ```

use planish_ir::{DType, Elem, Graph, Node, Op, Quant, Result, Rewriter, Type, Value};

pub fn with_scaled_inputs(graph: &Graph) -> Result<Graph> {
    let is_raw = |value: Value| {
        let ty = graph.ty(value);
        matches!(ty.dtype, DType::U8 | DType::I8 | DType::I16) && !ty.is_quantized() && only_becomes_float(graph, value)
    };
    let raw: Vec<Value> = graph.caller_inputs().iter().map(|port| port.value).filter(|&value| is_raw(value)).collect();
    if raw.is_empty() {
        return Ok(graph.clone());
    }
    let unit = Quant::per_tensor(1.0, 0)?;
    let mut new = Rewriter::with_inputs(graph, |port| match graph.ty(port.value) {
        ty if raw.contains(&port.value) => Type::new(Elem::quantized(ty.dtype, unit.clone()), ty.shape.clone()),
        ty => ty.clone(),
    })?;
    for node in graph.nodes() {
        let inputs = new.enter(node);
        let is_rescaled_cast = |node: &&Node| node.op == TO_FLOAT && !graph.ty(node.inputs[0]).is_quantized();
        let cast = node.inputs.first().and_then(|&x| graph.producer(x)).filter(is_rescaled_cast);
        let integers = cast.map(|cast| new.get(cast.inputs[0])).filter(|&x| new.ty(x).is_quantized());
        let result = match (&node.op, integers) {
            (&TO_FLOAT, _) if new.ty(inputs[0]).is_quantized() => new.push(Op::Dequantize, &inputs)?,
            (Op::Quantize, Some(mut integers)) => {
                let elem = graph.ty(node.result()).elem();
                // No kernel leads from u8 straight to 16 bits.
                if let Some(signed) = new.ty(integers).elem().to_signed().filter(|_| elem.dtype == DType::I16) {
                    integers = new.push_as(Op::Quantize, &[integers], signed)?;
                }
                new.push_as(Op::Quantize, &[integers], elem)?
            }
            _ => {
                new.copy(node)?;
                continue;
            }
        };
        new.replace(node.result(), result);
    }
    new.finish()?.prune()
}

const TO_FLOAT: Op = Op::Cast { dtype: DType::F32 };

/// Whether a value is only cast to floats, at once or after its elements have been moved.
fn only_becomes_float(graph: &Graph, value: Value) -> bool {
    let suits = |reader: &Node| match reader.op {
        Op::Reshape { .. } | Op::Transpose { .. } | Op::Slice { .. } => only_becomes_float(graph, reader.result()),
        _ => reader.op == TO_FLOAT,
    };
    let mut readers = graph.nodes().iter().filter(|node| node.inputs.contains(&value)).peekable();
    readers.peek().is_some() && readers.all(suits) && graph.outputs().iter().all(|port| port.value != value)
}
