//! The model's inputs and outputs, with the sizes and values that the user gives.

use std::collections::{HashMap, HashSet};

use planish_import::Inputs;
use planish_ir::{DType, Dim, Elem, Graph, Quant, Shape, Type, Value};

use super::ReadOptions;
use super::emit::OnnxEmitter;
use super::walk::Scope;
use crate::error::{Result, ensure, fault};
use crate::proto::{ANNOTATION_KEYS, Dimension, GraphProto, ValueInfo, code, lookup};

/// Gives a shape to each input.
pub(super) type ShapesOf<'a> = dyn Fn(&[&ValueInfo]) -> Result<Vec<Shape>> + 'a;

/// The shapes that the file declares for the model's inputs and outputs.
pub(super) struct DeclaredShapes<'m>(HashMap<&'m str, &'m [Dimension]>);

impl<'m> DeclaredShapes<'m> {
    pub(super) fn of(graph: &'m GraphProto) -> Self {
        let ports = graph.input.iter().chain(&graph.output);
        Self(ports.filter_map(|port| Some((port.name.as_str(), dimensions(port)?))).collect())
    }

    /// A number or a name, if the axis has one.
    pub(super) fn size(&self, port: &str, axis: usize) -> Option<Dim> {
        let dimension = self.0.get(port)?.get(axis)?;
        let is_number = dimension.value.is_some_and(|size| size >= 0);
        (is_number || !is_unnamed(dimension)).then(|| dim(dimension, port, axis))
    }
}

/// Defines the inputs, and returns an example of `--shape` for each one that stays open.
pub(super) fn inputs<'m>(
    emitter: &OnnxEmitter,
    graph: &'m GraphProto,
    options: &ReadOptions,
    shapes_of: &ShapesOf,
    scope: &mut Scope<'m>,
) -> Result<Vec<String>> {
    // An initializer may be listed as an input too.
    let inputs: Vec<_> = graph.input.iter().filter(|input| !scope.values.contains_key(&*input.name)).collect();
    let names: Vec<&str> = inputs.iter().map(|input| &*input.name).collect();
    for name in options.shapes.iter().map(|(name, _)| name).chain(options.constants.iter().map(|(name, _)| name)) {
        ensure!(names.contains(&name.as_str()), "there is no input {name:?}; the inputs are {names:?}");
    }
    let (mut open, mut settled) = (Vec::new(), HashSet::new());
    for (input, shape) in inputs.iter().zip(shapes_of(&inputs)?) {
        let name = input.name.as_str();
        emitter.set_source(name);
        let dtype = dtype(input).map_err(|error| fault!("input `{name}`: {error}"))?;
        let value = if let Some((_, numbers)) = options.constants.iter().rfind(|(given, _)| given == name) {
            emitter.constant_input(name, &Type::new(dtype, shape), numbers)?
        } else {
            // One flag settles all inputs that share its symbols.
            if shape.symbols().filter(|&symbol| settled.insert(symbol.clone())).count() > 0 {
                let sizes: Vec<_> = shape.iter().map(|dim| dim.fixed().unwrap_or(1).to_string()).collect();
                open.push(format!("--shape {name}={}", sizes.join(",")));
            }
            let quant = annotation(emitter, graph, name, scope).filter(|_| dtype.is_integer());
            emitter.input(name, Type::new(Elem { dtype, quant }, shape))?
        };
        scope.values.insert(name, emitter.widen_half(value)?);
    }
    Ok(open)
}

fn dtype(port: &ValueInfo) -> Result<DType> {
    code::dtype(port.tensor_type().ok_or_else(|| fault!("only tensors are supported"))?.elem_type)
}

/// What the file and the user say of the inputs. `trial` reads the model for other shapes.
pub(super) fn shapes(
    inputs: &[&ValueInfo],
    options: &ReadOptions,
    trial: impl FnOnce(&[Shape]) -> Option<Graph>,
) -> Result<Vec<Shape>> {
    let names: Vec<&str> = inputs.iter().map(|input| &*input.name).collect();
    let given = |name: &str| options.shapes.iter().rfind(|(given, _)| given == name).map(|(_, sizes)| &sizes[..]);
    let declared = |input: &&ValueInfo| {
        let name = &input.name;
        let dims = |dims: &[Dimension]| dims.iter().enumerate().map(|(axis, own)| dim(own, name, axis)).collect();
        let shape = dimensions(input).map(dims).or(given(name).map(Shape::from));
        shape.ok_or_else(|| fault!("input `{name}` is not a tensor of known rank; try --shape {name}=…"))
    };
    let shapes = inputs.iter().map(declared).collect::<Result<Vec<Shape>>>()?;
    // A number for one batch is for all that the user leaves out, whether the model needs that or not.
    let has_batch = |shape: &Shape| shape.contains(&Dim::symbol("batch"));
    let is_batch_given = names.iter().zip(&shapes).any(|(name, shape)| given(name).is_some() && has_batch(shape));
    let is_unnamed = &|input: usize, axis: usize| dimensions(inputs[input]).is_some_and(|dims| is_unnamed(&dims[axis]));
    let ReadOptions { shapes: numbers, ranges, constants, .. } = *options;
    let shapes = Inputs { names: &names, shapes: &shapes, is_unnamed, numbers, ranges, constants }
        .separated(|shapes| if is_batch_given { None } else { trial(shapes) });

    let mut bound = HashMap::new();
    for (name, shape) in names.iter().zip(&shapes) {
        let Some(sizes) = given(name) else { continue };
        let agrees = |(dim, &size): (&Dim, &usize)| dim.fixed().is_none_or(|fixed| fixed == size);
        let fits = shape.rank() == sizes.len() && shape.iter().zip(sizes).all(agrees);
        ensure!(fits, "input `{name}` has shape {shape}, which {sizes:?} does not fit");
        bound.extend(shape.iter().zip(sizes.iter().copied()));
    }
    let bind = |dim: &Dim| bound.get(dim).map_or_else(|| dim.clone(), |&size| size.into());
    // Exporters reuse a name for sizes that differ, so each given size wins on its own input.
    let settled = |(name, shape): (&&str, &Shape)| given(name).map_or(shape.iter().map(bind).collect(), Shape::from);
    options.ranges.apply(&names, &names.iter().zip(&shapes).map(settled).collect::<Vec<_>>())
}

fn dimensions(port: &ValueInfo) -> Option<&[Dimension]> {
    Some(&port.tensor_type()?.shape.as_ref()?.dim)
}

fn is_unnamed(dimension: &Dimension) -> bool {
    matches!(dimension.param.as_str(), "" | "?" | "-1" | "None")
}

/// A size without a name gets one.
fn dim(dimension: &Dimension, input: &str, axis: usize) -> Dim {
    match dimension.value.and_then(|size| usize::try_from(size).ok()) {
        Some(size) => size.into(),
        None if !is_unnamed(dimension) => Dim::symbol(&dimension.param),
        None if axis == 0 => Dim::symbol("batch"),
        None => Dim::symbol(&format!("{input}_{axis}")),
    }
}

/// What the integers of a port stand for, if the file tells.
fn annotation(emitter: &OnnxEmitter, graph: &GraphProto, port: &str, scope: &Scope) -> Option<Quant> {
    let annotation = graph.quantization_annotation.iter().find(|annotation| annotation.tensor_name == port)?;
    let [scale, zero_point] = ANNOTATION_KEYS.map(|key| {
        let value = scope.value(lookup(&annotation.parameters, key)?).ok()?;
        emitter.uniform(value)
    });
    Quant::per_tensor(scale? as f32, zero_point? as i32).ok()
}

/// A sequence gives an output for each of its tensors: `NAME_0`, `NAME_1` and so on.
pub(super) fn outputs(emitter: &OnnxEmitter, graph: &GraphProto, scope: &Scope) -> Result<()> {
    ensure!(!graph.output.is_empty(), "the model has no outputs");
    for output in &graph.output {
        let name = &output.name;
        emitter.set_source(name);
        let define = || {
            let value = scope.value(name)?;
            let Some(elements) = emitter.sequence(value) else {
                return tensor_output(emitter, output, value, annotation(emitter, graph, name, scope));
            };
            elements.into_iter().enumerate().try_for_each(|(index, element)| {
                let port = ValueInfo { name: format!("{name}_{index}"), ..ValueInfo::default() };
                tensor_output(emitter, &port, element, None)
            })
        };
        define().map_err(|error| fault!("output `{name}`: {error}"))?;
    }
    emitter.output_counts()
}

fn tensor_output(emitter: &OnnxEmitter, port: &ValueInfo, value: Value, quant: Option<Quant>) -> Result<()> {
    let value = emitter.padded_output(&port.name, value)?;
    let value = match quant {
        Some(quant) if emitter.dtype(value).is_integer() => emitter.with_meaning(value, quant)?,
        _ => emitter.plain(value)?,
    };
    let (found, is_typed) = (emitter.dtype(value), port.tensor_type().is_some_and(|ty| ty.elem_type != 0));
    let declared = if is_typed { dtype(port) } else { Ok(found) };
    let declared = declared.map_err(|error| fault!("{error}; name other outputs with --fetch"))?;
    let agrees = found == declared || (found, declared) == (DType::F32, DType::F16);
    ensure!(agrees, "it is declared as {declared}, but computed as {found}");
    emitter.output(&port.name, emitter.cast(value, declared)?);
    Ok(())
}
