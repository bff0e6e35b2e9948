//! Seeded networks with branches, in floats or as a quantizer would write them.

use planish_ir::{
    BinaryOp, Builder, Coordinates, DType, Dim, Elem, Filter, Graph, Op, Padding, Quant, ReduceOp, Resize, Tensor,
    Type, UnaryOp, Value, Window,
};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

/// Each would break a comment or a string, or call a routine that is not otherwise used.
const NAMES: [&str; 6] = ["a */ b", "/* c", "d\\", "e??/\nf", "pool(\"é\0", "*\\\n/ struct softmax"];

pub struct Net {
    pub rng: SmallRng,
    pub builder: Builder,
    pub inputs: Vec<Tensor>,
    /// Of the activations.
    dtype: DType,
}

fn int8(scale: f32, zero_point: i32) -> Elem {
    Elem::quantized(DType::I8, Quant::per_tensor(scale, zero_point).unwrap())
}

fn int16(scale: f32) -> Elem {
    Elem::quantized(DType::I16, Quant::per_tensor(scale, 0).unwrap())
}

impl Net {
    pub fn of(dtype: DType, seed: u64) -> Net {
        Net { dtype, ..Net::new(seed) }
    }

    pub fn new(seed: u64) -> Net {
        Net { rng: SmallRng::seed_from_u64(seed), builder: Builder::new("main"), inputs: Vec::new(), dtype: DType::I8 }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.rng).unwrap()
    }

    fn bytes(&mut self, dims: &[usize]) -> Tensor {
        Tensor::new(dims, (0..dims.iter().product()).map(|_| self.rng.random::<i8>()).collect())
    }

    fn dims(&self, value: Value) -> Vec<usize> {
        self.builder.ty(value).shape.fixed().unwrap()
    }

    fn floats(&mut self, dims: &[usize], reach: f32) -> Tensor {
        Tensor::new(dims, (0..dims.iter().product()).map(|_| self.rng.random_range(-reach..reach)).collect())
    }

    fn activation(&mut self) -> Elem {
        let scale = self.rng.random_range(0.02..0.05);
        match self.dtype {
            DType::I8 => int8(scale, self.pick(&[-128, -30, 0, 9, 50])),
            DType::I16 => int16(scale / 256.0),
            other => other.into(),
        }
    }

    fn scaled(&mut self, op: Op, inputs: &[Value]) -> Value {
        let elem = self.activation();
        self.builder.push_as(op, inputs, elem).unwrap()
    }

    pub fn input(&mut self, dims: &[usize]) -> Value {
        let tensor = match self.dtype {
            DType::I8 => self.bytes(dims),
            DType::I16 => Tensor::new(dims, (0..dims.iter().product()).map(|_| self.rng.random::<i16>()).collect()),
            _ => self.floats(dims, 2.0),
        };
        let elem = self.activation();
        self.inputs.push(tensor);
        self.builder.input("x", Type::new(elem, dims)).unwrap()
    }

    /// Weights are scaled so that results neither saturate nor vanish.
    fn weighted(&mut self, op: Op, x: Value, dims: &[usize]) -> Value {
        let (filters, size) = (dims[0], dims[1..].iter().product::<usize>());
        if self.dtype.is_float() {
            let constants = [self.floats(dims, 1.5 / (size as f32).sqrt()), self.floats(&[filters], 0.5)];
            let [weights, biases] = constants.map(|tensor| self.builder.add_constant(tensor));
            let count = self.pick(&[2, 3, 3]);
            return self.scaled(op, &[x, weights, biases][..count]);
        }
        // Now and then a filter is dead, or so loud that its factor is above 1.
        let odd_one = self.pick(&[1.0, 1.0, 1.0, 1.0, 1.0, 1e-12, 1e3]);
        let mut scales: Vec<f32> =
            (0..filters).map(|_| self.rng.random_range(0.003..0.012) / (size as f32).sqrt()).collect();
        scales[filters - 1] *= if filters > 1 { odd_one } else { 1.0 };
        let quant = match self.rng.random_bool(0.7) {
            true => Quant::per_axis(0, scales, vec![0; filters]),
            false => Quant::per_tensor(scales[0], 0),
        };
        let (weights, quant) = (self.bytes(dims), quant.unwrap());
        let mut inputs = vec![x, self.builder.add_quantized_constant(weights, quant.clone()).unwrap()];
        if self.rng.random_bool(0.8) {
            let biases = (0..filters).map(|_| self.rng.random_range(-3000..3000i32));
            let biases = match self.dtype {
                DType::I8 => Tensor::vector(biases.collect()),
                _ => Tensor::vector(biases.map(|bias| i64::from(bias) << 8).collect()),
            };
            inputs.push(self.builder.add_quantized_constant(biases, quant).unwrap());
        }
        self.scaled(op, &inputs)
    }

    pub fn conv(&mut self, x: Value, kernel: &[usize], window: Window, groups: usize, filters: usize) -> Value {
        let dims = [&[filters], kernel, &[self.dims(x)[kernel.len() + 1] / groups]].concat();
        self.weighted(Op::Conv { window, groups, input_zero_point: 0 }, x, &dims)
    }

    pub fn add(&mut self, a: Value, b: Value) -> Value {
        let op = self.pick(&[BinaryOp::Add, BinaryOp::Sub]);
        self.scaled(Op::Binary(op), &[a, b])
    }

    /// A convolution's padding may be so wide that some windows miss the input.
    fn window(&mut self, x: Value, is_conv: bool) -> (Vec<usize>, Window) {
        let dims = self.dims(x);
        let (mut kernel, mut strides, mut dilations, mut pads) = (vec![], vec![], vec![], vec![]);
        for &size in &dims[1..dims.len() - 1] {
            let (taps, dilation) = (self.pick(&[1, 2, 3, 3, 5]), if is_conv { self.pick(&[1, 1, 2]) } else { 1 });
            let [before, after] = [0; 2].map(|_| self.rng.random_range(0..taps + usize::from(is_conv)));
            let fits = (taps - 1) * dilation < before + size + after;
            kernel.push(if fits { taps } else { 1 });
            pads.push(if fits { (before, after) } else { (0, 0) });
            strides.push(self.pick(&[1, 1, 1, 1, 2, 3]));
            dilations.push(dilation);
        }
        let padding = if self.rng.random_bool(0.4) { Padding::Same } else { Padding::Explicit(pads) };
        (kernel, Window { strides, dilations, padding })
    }

    fn layer(&mut self, x: Value) -> Value {
        let dims = self.dims(x);
        let (rank, channels, filters) = (dims.len() - 2, dims[dims.len() - 1], self.pick(&[1, 3, 4, 6, 8, 16, 21]));
        let same = Window { padding: Padding::Same, ..Window::unit(rank) };
        let ((taps, window), (pool, pool_window)) = (self.window(x, true), self.window(x, false));
        match self.rng.random_range(0..19) {
            0..=2 => self.conv(x, &taps, window, 1, filters),
            3 => self.conv(x, &vec![1; rank], same, 1, filters),
            4 | 5 => {
                let multiplier = self.pick(&[1, 1, 2]);
                self.conv(x, &taps, window, channels, channels * multiplier)
            }
            6 | 7 => {
                let inner = self.conv(x, &taps, same.clone(), 1, filters);
                let outer = self.conv(inner, &pool, same, 1, channels);
                self.add(x, outer)
            }
            8 => self.builder.push(Op::MaxPool { kernel: pool, window: pool_window }, &[x]).unwrap(),
            9 => self.builder.push(Op::AvgPool { kernel: pool, window: pool_window }, &[x]).unwrap(),
            10 => self.weighted(Op::Dense { input_zero_point: 0 }, x, &[filters, channels]),
            11 if self.dtype != DType::I16 => self.scaled(Op::Unary(UnaryOp::Tanh), &[x]),
            12 => self.scaled(Op::Binary(BinaryOp::Mul), &[x, x]),
            13 => self.builder.push(Op::Concat { axis: 1 }, &[x, x]).unwrap(),
            14 if channels.is_multiple_of(2) => self.conv(x, &taps, window, 2, 2 * filters),
            15 if dims[1] < 20 => self.upsampled(x),
            16 if rank == 2 && self.dtype != DType::I16 => {
                let (filter, sizes) = (self.pick(&[Filter::Linear, Filter::Floor]), [self.pick(&[7, 18, 25]), dims[2]]);
                self.resized(x, sizes, filter)
            }
            17 => self.gated(x),
            _ => {
                let deeper = self.conv(x, &taps, same, 1, filters);
                self.joined(x, deeper)
            }
        }
    }

    /// Squeeze and excitation: each channel times a factor that comes from the means.
    pub fn gated(&mut self, x: Value) -> Value {
        let dims = self.dims(x);
        let (axes, channels) = ((1..dims.len() - 1).collect(), dims[dims.len() - 1]);
        let means = self.scaled(Op::Reduce { op: ReduceOp::Mean, axes, keep_dims: true }, &[x]);
        let gate = self.weighted(Op::Dense { input_zero_point: 0 }, means, &[channels, channels]);
        self.scaled(Op::Binary(BinaryOp::Mul), &[x, gate])
    }

    /// A picture of floats that comes plane by plane, quantized and with its channels last.
    pub fn planar_input(&mut self, dims: [usize; 4]) -> Value {
        let planes = self.floats(&dims, 2.0);
        self.inputs.push(planes);
        let x = self.builder.input("planes", Type::new(DType::F32, dims)).unwrap();
        let quantized = self.scaled(Op::Quantize, &[x]);
        self.builder.push(Op::Transpose { perm: vec![0, 2, 3, 1] }, &[quantized]).unwrap()
    }

    /// Each row twice.
    pub fn upsampled(&mut self, x: Value) -> Value {
        let mut dims = self.dims(x);
        let (rows, rest) = (dims[1], dims[2..].iter().product());
        let apart = self.builder.push(Op::Reshape { shape: [rows, 1, rest].into() }, &[x]).unwrap();
        let twice = self.builder.push(Op::Broadcast { shape: [rows, 2, rest].into() }, &[apart]).unwrap();
        dims[1] *= 2;
        self.builder.push(Op::Reshape { shape: dims[..].into() }, &[twice]).unwrap()
    }

    pub fn resized(&mut self, x: Value, sizes: [usize; 2], filter: Filter) -> Value {
        let resize = Resize::spatial(&sizes.map(Dim::from), filter, Coordinates::HalfPixel);
        self.builder.push(Op::Resize(resize), &[x]).unwrap()
    }

    /// The channels of both.
    pub fn joined(&mut self, a: Value, b: Value) -> Value {
        let elem = self.builder.ty(b).elem();
        let a = if self.dtype.is_float() { a } else { self.builder.push_as(Op::Quantize, &[a], elem).unwrap() };
        self.builder.push(Op::Concat { axis: self.dims(a).len() - 1 }, &[a, b]).unwrap()
    }

    /// Sums over all pixels in one way or another, and classifies.
    pub fn head(&mut self, x: Value) -> Value {
        let dims = self.dims(x);
        let (spatial, channels) = (&dims[1..dims.len() - 1], dims[dims.len() - 1]);
        let (axes, window) = ((1..=spatial.len()).collect(), Window::unit(spatial.len()));
        let pooled = match self.rng.random_bool(0.5) {
            true => self.scaled(Op::Reduce { op: ReduceOp::Mean, axes, keep_dims: false }, &[x]),
            false => self.builder.push(Op::AvgPool { kernel: spatial.to_vec(), window }, &[x]).unwrap(),
        };
        let flat = self.builder.push(Op::Reshape { shape: [1, channels].into() }, &[pooled]).unwrap();
        self.weighted(Op::Dense { input_zero_point: 0 }, flat, &[7, channels])
    }

    pub fn softmax(&mut self, x: Value, beta: f32) -> Value {
        let elem = match self.dtype {
            DType::I8 => int8(1.0 / 256.0, -128),
            // That of 16 bits goes through floats, whose last bits are not settled.
            DType::I16 => return x,
            other => other.into(),
        };
        self.builder.push_as(Op::Softmax { beta: beta.into() }, &[x], elem).unwrap()
    }

    pub fn finish(mut self, outputs: &[Value]) -> (Graph, Vec<Tensor>) {
        for (index, &value) in outputs.iter().enumerate() {
            self.builder.output(&format!("{index} {}", NAMES[index % NAMES.len()]), value);
        }
        (self.builder.finish().unwrap(), self.inputs)
    }
}

pub fn network(seed: u64, dtype: DType) -> (Graph, Vec<Tensor>) {
    let mut net = Net::of(dtype, seed);
    let [height, width, channels] = [[9, 16, 23], [1, 6, 11], [1, 3, 8]].map(|sizes| net.pick(&sizes));
    let dims = if seed % 6 == 5 { vec![1, height, channels] } else { vec![1, height, width, channels] };
    let mut values = vec![net.input(&dims)];
    for _ in 0..12 {
        let name = net.pick(&NAMES);
        net.builder.set_source(name);
        let mut value = net.layer(values[values.len() - 1]);
        if net.rng.random_bool(0.3) {
            value = net.builder.push(Op::clamp(-1.5, 3.0), &[value]).unwrap();
        }
        values.push(value);
    }
    let (early, last) = (net.pick(&values[..6]), net.pick(&values[8..]));
    let (branch, logits) = (net.layer(early), net.head(last));
    let mut outputs = vec![net.softmax(logits, 1.0), net.softmax(branch, 3.0), net.pick(&values[5..])];
    outputs.push(net.pick(&[values[0], outputs[0], branch]));
    net.finish(&outputs)
}
