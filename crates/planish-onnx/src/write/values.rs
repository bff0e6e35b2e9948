//! How values are held in the file: in which order of axes, and in which integers.

use planish_ir::{Builder, DType, Dim, Elem, Op, Quant, Shape, Tensor, Type, Value};

use super::Writer;
use crate::error::{Result, ensure, fault};
use crate::proto::{Attribute, code};

/// A tensor of the file whose axis `i` is axis `order[i]` of a value.
#[derive(Clone)]
pub(super) struct Held {
    pub(super) name: String,
    pub(super) order: Vec<usize>,
}

pub(super) fn natural(rank: usize) -> Vec<usize> {
    (0..rank).collect()
}

/// Where each axis stands in `order`.
pub(super) fn positions(order: &[usize]) -> Vec<usize> {
    let mut positions = vec![0; order.len()];
    order.iter().enumerate().for_each(|(position, &axis)| positions[axis] = position);
    positions
}

pub(super) fn signed(values: impl IntoIterator<Item = usize>) -> Vec<i64> {
    values.into_iter().map(|value| value as i64).collect()
}

/// Runs an op on a constant.
fn computed(op: Op, tensor: &Tensor) -> Tensor {
    let mut builder = Builder::new("constant");
    let input = builder.add_constant(tensor.clone());
    let node = builder.push_node(op, &[input], None).expect("a constant can be cast and transposed").clone();
    planish_interp::eval(&builder, &node, &[tensor]).expect("the result is the size of the constant").remove(0)
}

pub(super) fn integers(dtype: DType, dims: &[usize], values: &[i32]) -> Tensor {
    computed(Op::Cast { dtype }, &Tensor::new(dims, values.to_vec()))
}

/// Activations are written as u8, the one type that ONNX Runtime has every integer kernel for.
fn unsigned(ty: &Type) -> Elem {
    match ty.uniform_quant().filter(|_| ty.dtype == DType::I8) {
        Some((scale, zero_point)) => Elem { dtype: DType::U8, quant: Quant::per_tensor(scale, zero_point + 128).ok() },
        None => ty.elem(),
    }
}

impl Writer<'_> {
    pub(super) fn inputs(&mut self) {
        for port in self.graph.inputs() {
            let ty = self.graph.ty(port.value);
            self.file.source = port.name.as_str().into();
            self.file.input(&port.name, ty);
            let (name, order) = (port.name.clone(), natural(ty.rank()));
            self.note_symbols(&name, ty, &order);
            let name = self.requantized(name, &ty.elem(), &unsigned(ty));
            self.hold(port.value, Held { name, order });
        }
    }

    pub(super) fn outputs(&mut self) -> Result<()> {
        for port in self.graph.outputs() {
            let (name, ty) = (&port.name, self.graph.ty(port.value));
            self.file.source = name.as_str().into();
            let tensor = if let Some(input) = self.graph.inputs().iter().find(|input| input.name == *name) {
                ensure!(input.value == port.value, "an input and an output cannot share the name `{name}` in ONNX");
                name.clone()
            } else if let Some(constant) = self.graph.constant(port.value) {
                self.file.constant(constant)
            } else {
                let stored = self.stored(port.value, &natural(ty.rank()))?;
                self.requantized(stored, &unsigned(ty), &ty.elem())
            };
            self.file.output(name, ty, tensor);
        }
        Ok(())
    }

    fn note_symbols(&mut self, name: &str, ty: &Type, order: &[usize]) {
        for (position, &axis) in order.iter().enumerate().filter(|&(_, &axis)| ty.shape[axis].fixed().is_none()) {
            self.symbols.entry(ty.shape[axis].clone()).or_insert((name.to_owned(), position));
        }
    }

    pub(super) fn hold(&mut self, value: Value, held: Held) {
        self.note_symbols(&held.name, self.graph.ty(value), &held.order);
        self.held.entry(value).or_default().push(held);
    }

    /// Holds the float or plain result of an op as `value`.
    pub(super) fn define(&mut self, value: Value, name: String, order: Vec<usize>) {
        let name = self.convert("QuantizeLinear", name, &unsigned(self.graph.ty(value)), &order);
        self.hold(value, Held { name, order });
    }

    /// The order that a value was computed in. A constant has none, since it can be written in any.
    pub(super) fn order(&self, value: Value) -> Option<Vec<usize>> {
        Some(self.held.get(&value)?[0].order.clone())
    }

    /// Quantizes to `elem` or dequantizes from it, unless it is plain.
    fn convert(&mut self, op: &str, x: String, elem: &Elem, order: &[usize]) -> String {
        let Some(quant) = &elem.quant else { return x };
        let dims = if quant.axis().is_some() { vec![quant.scales().len()] } else { vec![] };
        let scale = self.file.constant(&Tensor::new(&dims[..], quant.scales().to_vec()));
        let zero_point = integers(elem.dtype, &dims, quant.zero_points());
        // ONNX Runtime may make weights unsigned, and fails to if two share their zero points.
        let is_signed = elem.dtype == DType::I8;
        let zero_point =
            if is_signed { self.file.unshared_constant(&zero_point) } else { self.file.constant(&zero_point) };
        let axis = quant.axis().map(|axis| Attribute::int("axis", positions(order)[axis] as i64));
        self.file.node(op, &[x, scale, zero_point], axis.into_iter().collect())
    }

    fn requantized(&mut self, x: String, from: &Elem, to: &Elem) -> String {
        if from == to {
            return x;
        }
        let real = self.convert("DequantizeLinear", x, from, &[]);
        self.convert("QuantizeLinear", real, to, &[])
    }

    /// Rounds a float tensor to the type of `value`. Between two steps of one op, that keeps both on integers.
    pub(super) fn on_grid(&mut self, x: String, value: Value) -> String {
        let elem = unsigned(self.graph.ty(value));
        let stored = self.convert("QuantizeLinear", x, &elem, &[]);
        self.convert("DequantizeLinear", stored, &elem, &[])
    }

    /// The tensor that stores a value in this order.
    fn stored(&mut self, value: Value, order: &[usize]) -> Result<String> {
        let Some(forms) = self.held.get(&value) else { return self.constant(value, order, false) };
        if let Some(held) = forms.iter().find(|held| held.order == order) {
            return Ok(held.name.clone());
        }
        let (source, positions) = (forms[0].name.clone(), positions(&forms[0].order));
        let perm = signed(order.iter().map(|&axis| positions[axis]));
        let name = self.file.node("Transpose", &[source], vec![Attribute::ints("perm", perm)]);
        self.hold(value, Held { name: name.clone(), order: order.to_vec() });
        Ok(name)
    }

    /// The real values of `value`. `order` may have more axes, as it has where the value is broadcast.
    pub(super) fn real(&mut self, value: Value, order: &[usize]) -> Result<String> {
        let ty = self.graph.ty(value);
        let missing = order.len() - ty.rank();
        let own: Vec<_> = order.iter().filter_map(|axis| axis.checked_sub(missing)).collect();
        if !self.held.contains_key(&value) {
            let is_aligned = order.is_sorted() || ty.rank() == 0;
            return self.constant(value, if is_aligned { &own } else { order }, false);
        }
        let mut stored = self.stored(value, &own)?;
        if missing > 0 && !order.is_sorted() {
            let added = self.file.ints(signed(positions(order).into_iter().take(missing)));
            stored = self.file.node("Unsqueeze", &[stored, added], vec![]);
        }
        Ok(self.convert("DequantizeLinear", stored, &unsigned(ty), &own))
    }

    pub(super) fn natural(&mut self, value: Value) -> Result<String> {
        self.real(value, &natural(self.graph.ty(value).rank()))
    }

    /// As [`Writer::real`], but a constant stays signed.
    pub(super) fn weights(&mut self, value: Value, order: &[usize]) -> Result<String> {
        if self.held.contains_key(&value) { self.real(value, order) } else { self.constant(value, order, true) }
    }

    /// Whether a node only unpacks a constant. It is written where it is used, in the order that is wanted there.
    pub(super) fn is_deferred(&self, node: &planish_ir::Node) -> bool {
        matches!(node.op, Op::Dequantize | Op::Cast { .. }) && self.graph.constant(node.inputs[0]).is_some()
    }

    fn constant(&mut self, value: Value, order: &[usize], keeps_sign: bool) -> Result<String> {
        let ty = self.graph.ty(value);
        if let Some(node) = self.graph.producer(value) {
            let stored = self.stored_constant(node.inputs[0], order, true, true)?;
            return Ok(if node.op == Op::Dequantize { stored } else { self.cast(stored, ty.dtype) });
        }
        self.stored_constant(value, order, keeps_sign, false)
    }

    /// With `may_pack`, no integer op will read it, so it may be stored as int4.
    fn stored_constant(&mut self, value: Value, order: &[usize], keeps_sign: bool, may_pack: bool) -> Result<String> {
        let ty = self.graph.ty(value);
        let tensor = self.graph.constant(value).ok_or_else(|| fault!("a value is used before it is written"))?;
        let missing = order.len() - ty.rank();
        let mut tensor = tensor.reshaped([&vec![1; missing], tensor.dims()].concat())?;
        if !order.is_sorted() {
            tensor = computed(Op::Transpose { perm: order.to_vec() }, &tensor);
        }
        let mut elem = if keeps_sign { ty.elem() } else { unsigned(ty) };
        if elem.dtype != ty.dtype {
            tensor = Tensor::new(tensor.dims(), tensor.bytes().iter().map(|byte| byte ^ 0x80).collect());
        }
        if let Some((quant, axis)) = ty.quant.as_ref().and_then(|quant| Some((quant, quant.axis()?))) {
            elem.quant = Some(Quant::per_axis(axis + missing, quant.scales().to_vec(), quant.zero_points().to_vec())?);
        }
        let is_symmetric = |quant: &&Quant| quant.zero_points().iter().all(|&zero_point| zero_point == 0);
        if let Some(quant) = elem.quant.as_ref().filter(is_symmetric)
            && let Some(axis) = quant.axis()
            && may_pack
            && tensor.fits_nibbles()
        {
            let inputs = [self.file.nibbles(&tensor), self.file.constant(&Tensor::vector(quant.scales().to_vec()))];
            return Ok(self.file.node(
                "DequantizeLinear",
                &inputs,
                vec![Attribute::int("axis", positions(order)[axis] as i64)],
            ));
        }
        let stored = self.file.constant(&tensor);
        Ok(self.convert("DequantizeLinear", stored, &elem, order))
    }

    /// The bias of a convolution or a dense layer. A quantized one has the scale of the products.
    pub(super) fn bias(&mut self, inputs: &[Value]) -> Result<Option<String>> {
        let Some(&bias) = inputs.get(2) else { return Ok(None) };
        let (x, weights) = (self.graph.ty(inputs[0]), self.graph.ty(inputs[1]));
        let (Some((input_scale, _)), Some(weights)) = (x.uniform_quant(), &weights.quant) else {
            return self.natural(bias).map(Some);
        };
        let steps = self.graph.constant(bias).ok_or_else(|| fault!("a quantized bias must be constant"))?;
        let scales: Vec<f32> = weights.scales().iter().map(|scale| scale * input_scale).collect();
        if steps.to_f64().iter().any(|step| step.abs() > i32::MAX.into()) {
            let real = steps.to_f64().into_iter().zip(scales.iter().cycle()).map(|(step, scale)| step as f32 * scale);
            return Ok(Some(self.file.constant(&Tensor::vector(real.collect()))));
        }
        let quant = match weights.axis() {
            Some(_) => Quant::per_axis(0, scales.clone(), vec![0; scales.len()])?,
            None => Quant::per_tensor(scales[0], 0)?,
        };
        let stored = self.file.constant(&computed(Op::Cast { dtype: DType::I32 }, steps));
        Ok(Some(self.convert("DequantizeLinear", stored, &Elem::quantized(DType::I32, quant), &[0])))
    }

    pub(super) fn cast(&mut self, x: String, dtype: DType) -> String {
        self.file.node("Cast", &[x], vec![Attribute::int("to", code::of(dtype).into())])
    }

    /// A scalar that can stand beside the real values of `value`.
    pub(super) fn scalar_like(&mut self, number: f32, value: Value) -> String {
        let ty = self.graph.ty(value);
        let dtype = if ty.is_quantized() { DType::F32 } else { ty.dtype };
        self.file.constant(&computed(Op::Cast { dtype }, &Tensor::scalar(number)))
    }

    pub(super) fn reshape(&mut self, x: String, shape: &Shape) -> Result<String> {
        let is_empty = shape.contains(&Dim::Fixed(0));
        let sizes = if shape.iter().filter(|dim| dim.fixed().is_none()).count() == 1 && !is_empty {
            self.file.ints(shape.iter().map(|dim| dim.fixed().map_or(-1, |size| size as i64)).collect())
        } else {
            self.sizes(shape, true)?
        };
        Ok(self.file.node(
            "Reshape",
            &[x, sizes],
            is_empty.then(|| Attribute::int("allowzero", 1)).into_iter().collect(),
        ))
    }

    /// A vector of the sizes of `shape`. In a reshape, one that no earlier tensor has may be left open.
    pub(super) fn sizes(&mut self, shape: &Shape, mut may_leave_one: bool) -> Result<String> {
        if let Some(sizes) = shape.fixed() {
            return Ok(self.file.ints(signed(sizes)));
        }
        let mut parts = Vec::new();
        for dim in shape.iter() {
            parts.push(match (dim.fixed(), self.symbols.get(dim).cloned()) {
                (Some(size), _) => self.file.ints(signed([size])),
                (None, Some((tensor, axis))) => {
                    let range = vec![Attribute::int("start", axis as i64), Attribute::int("end", axis as i64 + 1)];
                    self.file.node("Shape", &[tensor], range)
                }
                (None, None) if std::mem::take(&mut may_leave_one) => self.file.ints(vec![-1]),
                (None, None) => return Err(fault!("nothing tells the size {dim}; fix it with --shape")),
            });
        }
        Ok(self.file.node("Concat", &parts, vec![Attribute::int("axis", 0)]))
    }
}
