//! Gives each input and output of a quantized graph the type that `--io` asks for it.
//!
//! The quantizer makes all ports float, or all of them integers. A port that is to differ loses or gains the conversion
//! at its end of the graph, and nothing inside changes.

use planish_ir::{Builder, DType, Elem, Error, Graph, Op, Port, Result, Rewriter, Type, Value};

use crate::{Io, QuantizeOptions};

impl QuantizeOptions {
    fn io_of(&self, port: &str) -> &Io {
        self.port_io.iter().rfind(|(name, _)| name == port).map_or(&self.io, |(_, io)| io)
    }

    pub(super) fn has_integer_ports(&self) -> bool {
        self.port_io.iter().map(|(_, io)| io).chain([&self.io]).any(|io| *io != Io::Float)
    }

    /// Fails if a port is named that the model lacks, or that holds no real numbers.
    pub(super) fn check_ports(&self, source: &Graph) -> std::result::Result<(), String> {
        let ports = || source.caller_inputs().iter().chain(source.caller_outputs());
        for (name, _) in &self.port_io {
            let Some(port) = ports().find(|port| port.name == *name) else {
                let names: Vec<_> = ports().map(|port| &port.name).collect();
                return Err(format!("--io names {name:?}, but the inputs and outputs are {names:?}"));
            };
            if !is_real(source.ty(port.value)) {
                return Err(format!(
                    "--io names {name:?}, which holds {} and is never quantized",
                    source.ty(port.value).dtype
                ));
            }
        }
        Ok(())
    }
}

fn is_real(ty: &Type) -> bool {
    ty.dtype == DType::F32 || ty.is_quantized()
}

/// `graph` is what the quantizer has made for [`QuantizeOptions::io`].
pub(super) fn retyped(graph: Graph, options: &QuantizeOptions) -> Result<Graph> {
    if options.port_io.is_empty() && options.io != Io::Uint8 {
        return Ok(graph);
    }
    let graph = &graph;
    let wanted = |port: &Port, own_ports: &[Port], inner: Option<Elem>| match own_ports
        .iter()
        .any(|own| own.name == port.name)
    {
        true => wanted_elem(graph, port, inner, options),
        false => Ok(graph.ty(port.value).elem()),
    };
    let input_type = |port: &Port| {
        let elem = wanted(port, graph.caller_inputs(), rounded_input(graph, port.value))?;
        Ok(Type::new(elem, graph.ty(port.value).shape.clone()))
    };
    let mut types = graph.inputs().iter().map(input_type).collect::<Result<Vec<_>>>()?.into_iter();
    let mut rewriter = Rewriter::with_inputs(graph, |_| types.next().expect("there is a type for each input"))?;
    let mut inputs = Vec::new();
    for port in graph.inputs() {
        let given = rewriter.get(port.value);
        rewriter.set_source(port.name.as_str());
        let as_before = converted(&mut rewriter, given, graph.ty(port.value).elem())?;
        rewriter.replace(port.value, as_before);
        inputs.push((port.value, given));
    }
    for node in graph.nodes() {
        // A conversion of an input starts from what the caller gives, so no float is rounded only to be widened again.
        let given =
            inputs.iter().find(|(old, _)| matches!(node.op, Op::Quantize | Op::Dequantize) && node.inputs[0] == *old);
        if let Some(&(_, given)) = given {
            rewriter.stand_for(node);
            let result = converted(&mut rewriter, given, graph.ty(node.result()).elem())?;
            rewriter.replace(node.result(), result);
        } else {
            rewriter.copy(node)?;
        }
    }
    let retyped = rewriter.finish_with(|builder, port, value| {
        let conversion = builder.producer(value).filter(|node| matches!(node.op, Op::Quantize | Op::Dequantize));
        let inner = conversion.map_or(value, |node| node.inputs[0]);
        let integers = builder.ty(inner).uniform_quant().map(|_| builder.ty(inner).elem());
        let elem = wanted(port, graph.caller_outputs(), integers)?;
        builder.set_source(port.name.as_str());
        if builder.ty(value).elem() == elem { Ok(value) } else { converted(builder, inner, elem) }
    })?;
    retyped.prune()
}

/// The type into which every reader of a float input first rounds it.
fn rounded_input(graph: &Graph, input: Value) -> Option<Elem> {
    let readers = graph.nodes().iter().filter(|node| node.inputs.contains(&input));
    let elems = readers.map(|reader| (reader.op == Op::Quantize).then(|| graph.ty(reader.result()).elem()));
    let elems: Vec<Elem> = elems.collect::<Option<_>>()?;
    elems.first().filter(|first| elems.iter().all(|elem| elem == *first)).cloned()
}

/// `inner` is the integer type that lies next to a float port, if one does.
fn wanted_elem(graph: &Graph, port: &Port, inner: Option<Elem>, options: &QuantizeOptions) -> Result<Elem> {
    let (ty, name, io) = (graph.ty(port.value), &port.name, options.io_of(&port.name));
    let is_named = options.port_io.iter().any(|(own, _)| own == name);
    let integers = if ty.is_quantized() { Some(ty.elem()) } else { inner };
    match (io, integers) {
        _ if !is_real(ty) => Ok(ty.elem()),
        (Io::Float, _) if is_named => Ok(DType::F32.into()),
        (Io::Quantized, Some(elem)) if is_named => Ok(elem),
        (Io::Uint8, Some(elem)) if elem.dtype == DType::U8 => Ok(elem),
        (Io::Uint8, Some(elem)) => elem.to_unsigned().ok_or_else(|| {
            Error::Invalid(format!("{name:?} is {}, which uint8 cannot hold; give --io {name}=quantized", elem.dtype))
        }),
        (_, None) if is_named => Err(Error::Invalid(format!(
            "{name:?} lies next to an op that stays in float, so it has no scale; \
             give --io {io} for all ports, and --io NAME=float for those that are to stay so"
        ))),
        _ => Ok(ty.elem()),
    }
}

fn converted(builder: &mut Builder, x: Value, elem: Elem) -> Result<Value> {
    match &elem.quant {
        _ if builder.ty(x).elem() == elem => Ok(x),
        None => builder.push(Op::Dequantize, &[x]),
        Some(_) => builder.push_as(Op::Quantize, &[x], elem),
    }
}
