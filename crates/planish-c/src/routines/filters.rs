//! Convolutions, dense layers and depthwise layers, of int8, of int16 by int8, or of floats.

use planish_ir::{DType, Tensor, WindowAxis};
use planish_kernel::Core;
use planish_lower::{Anchor, Convolution, Home, INPUT, OUTPUT, Plan, Step, Storage, WEIGHTS, WindowOp};

use super::output::{self, Form, Output};
use super::packing::{Interleaving, Layout, TILE_FILTERS};
use super::{Function, Kind, MAX_BYTES, Member, Members, Routine, dims};

/// A depthwise layer has a pointer on the stack for each tap of each pixel of a tile.
const MAX_TAPS: usize = 128;
const OF_A_TILE: &str = "struct tile *tile";

/// How much work a layer has, for the estimate of its instructions. Each count is for a whole run.
pub struct FilterCounts {
    pub is_depthwise: bool,
    pub dtype: DType,
    pub form: Form,
    pub calls: usize,
    /// All pixels, the tiles of several, and the tiles of one. Each group counts them anew.
    pub pixels: usize,
    pub tiles: usize,
    pub single_pixels: usize,
    /// Of one group.
    pub filters: usize,
    /// The weights of a filter, with its padding.
    pub depth: usize,
    /// For each pixel: the pieces that are copied to make its patch, and their bytes.
    pub copies: usize,
    pub copied_bytes: usize,
    /// The functions that are faster for its size: for a tile of several pixels, and for one of a single pixel.
    pub sized: Option<[Function; 2]>,
}

/// A layer on its way to a routine.
struct Layer<'a> {
    core: Core,
    axes: [WindowAxis; 2],
    /// The bytes from one row and one column of the input to the next.
    input_pitches: [usize; 2],
    dtype: DType,
    zero_point: i32,
    filter: &'a Tensor,
    output: Output,
    /// How many pixels each call has, and how often that is so.
    calls: [(usize, usize); 2],
}

/// `first` is the first band of `whole`, or that itself.
pub fn routine(plan: &Plan, whole: &Step, first: &Step) -> Option<Routine> {
    let &Anchor::Window { op, ref axes, dtype, .. } = &whole.spec.anchor else { return None };
    let (&[images, ..], [y, x]) = (&dims(&whole.spec)[..], &axes[..]) else { return None };
    let (axes, core) = ([y.fixed()?, x.fixed()?], plan.cpu.target().core);
    let (filter, packed_bias) = match &plan.buffer(whole.args[WEIGHTS].buffer).home {
        Home::Constant(filter) => (filter, None),
        Home::Weights { filter, bias, scales: None } => (filter, bias.as_ref()),
        _ => return None,
    };
    let (WindowOp::Convolution(Convolution { zero_point, .. }) | WindowOp::Depthwise { zero_point, .. }) = op else {
        return None;
    };
    let is_finite = |tensor: &Tensor| tensor.values::<f32>().iter().all(|value| value.is_finite());
    let has_known_types = match (dtype, filter.dtype()) {
        (DType::I8, DType::I8 | DType::I4) => DType::I8.holds(zero_point),
        (DType::I16, DType::I8 | DType::I4) => zero_point == 0,
        (DType::F32, DType::F32) => is_finite(filter) && packed_bias.is_none_or(is_finite),
        _ => false,
    };
    let is_stored_plainly = [(INPUT, dtype), (OUTPUT, whole.spec.formula.dtype())]
        .iter()
        .all(|&(arg, dtype)| whole.spec.args[arg].storage == Storage::from(dtype));
    let reach = |axis: &WindowAxis| axis.pad_before + axis.output * axis.stride + axis.kernel * axis.dilation;
    let pitches = |arg: usize| {
        [1, 2].map(|axis| whole.spec.args[arg].strides[axis] as usize * whole.spec.args[arg].storage.elem.bytes())
    };
    let (input_pitches, output_pitches) = (pitches(INPUT), pitches(OUTPUT));
    let is_near = axes.iter().zip(input_pitches).all(|(axis, pitch)| reach(axis) * pitch.max(1) <= 4 * MAX_BYTES);
    if !(has_known_types && is_stored_plainly && is_near && filter.bytes().len() <= MAX_BYTES) {
        return None;
    }
    let output = with_biases(plan, whole, filter, packed_bias, dtype, zero_point)?;

    let band_rows = first
        .band
        .as_ref()
        .filter(|_| first.spec.dims != whole.spec.dims)
        .map_or(axes[0].output, |band| band.rows.len());
    let is_in_ring = first.args[INPUT].buffer != whole.args[INPUT].buffer;
    let kept_rows =
        if is_in_ring { plan.buffer(first.args[INPUT].buffer).bytes / input_pitches[0] } else { axes[0].input };
    let axis = |index: usize| {
        let WindowAxis { input, output, kernel, stride, dilation, pad_before, .. } = axes[index];
        let sizes = [input, output, kernel, stride, dilation, pad_before, input_pitches[index], output_pitches[index]];
        let names = ["input", "output", "kernel", "stride", "dilation", "pad", "input_pitch", "output_pitch"];
        Member::Struct(names.into_iter().zip(sizes.map(Member::from)).collect())
    };
    let window =
        vec![("y", axis(0)), ("x", axis(1)), ("band_rows", band_rows.into()), ("kept_rows", kept_rows.max(1).into())];
    let (rows, width) = (axes[0].output, axes[1].output);
    let calls = [
        (band_rows * width, images * (rows / band_rows)),
        (rows % band_rows * width, images * usize::from(rows % band_rows > 0)),
    ];

    let layer = Layer { core, axes, input_pitches, dtype, zero_point, filter, output, calls };
    let mut routine = match op {
        WindowOp::Convolution(convolution) => layer.convolution(convolution),
        _ => layer.depthwise()?,
    };
    routine.fields.insert(0, ("window", Member::Struct(window)));
    Some(routine)
}

/// The layer's output, whose biases take in the packed one and the input's zero point.
fn with_biases(
    plan: &Plan,
    step: &Step,
    filter: &Tensor,
    packed: Option<&Tensor>,
    dtype: DType,
    zero_point: i32,
) -> Option<Output> {
    let count = filter.dims()[0];
    let mut packed = packed.map_or_else(|| vec![0.0; count], Tensor::to_f64);
    let mut largest_sums = vec![0.0; count];
    if let Some((least, most)) = dtype.range() {
        for (index, weights) in filter.bytes().chunks(filter.len() / count).enumerate() {
            let weights = || weights.iter().map(|&byte| f64::from(byte.cast_signed()));
            let largest_input = (most - i64::from(zero_point)).max(i64::from(zero_point) - least) as f64;
            largest_sums[index] = largest_input * weights().map(f64::abs).sum::<f64>() + packed[index].abs();
            packed[index] -= f64::from(zero_point) * weights().sum::<f64>();
        }
    }
    let mut output = output::read(plan, step, &largest_sums)?;
    output.biases.iter_mut().zip(packed).for_each(|(bias, packed)| *bias += packed);
    Some(output)
}

impl Layer<'_> {
    fn counts(&self, is_depthwise: bool, groups: usize, depth: usize) -> FilterCounts {
        let total = |of_a_call: &dyn Fn(usize) -> usize| {
            self.calls.iter().map(|&(pixels, calls)| of_a_call(pixels) * calls).sum::<usize>()
        };
        let tile = self.core.tile_pixels();
        let singles = |pixels: usize| if tile == 1 { pixels } else { usize::from(pixels % tile == 1) };
        FilterCounts {
            is_depthwise,
            dtype: self.dtype,
            form: self.output.form,
            calls: total(&|_| 1),
            pixels: groups * total(&|pixels| pixels),
            tiles: groups * total(&|pixels| pixels.div_ceil(tile) - singles(pixels)),
            single_pixels: groups * total(&singles),
            filters: self.filter.dims()[0] / groups,
            depth,
            copies: 0,
            copied_bytes: 0,
            sized: None,
        }
    }

    /// A `struct filters`, and the bytes of one group's weights and biases.
    fn filters(self, order: Interleaving, counts: &FilterCounts, sums: Members) -> (Member, [usize; 2]) {
        let (size, groups) = (self.filter.len() / self.filter.dims()[0], self.filter.dims()[0] / counts.filters);
        let (padded, depth) = (counts.filters.next_multiple_of(order.filters), counts.depth);
        let biases = self
            .output
            .biases
            .chunks(counts.filters)
            .flat_map(|group| (0..padded).map(|index| *group.get(index).unwrap_or(&0.0)));
        let (weights, biases) = if self.dtype.is_float() {
            let groups = self.filter.values::<f32>().chunks(counts.filters * size);
            let weights = groups.flat_map(|group| order.pack(group, size, depth));
            (Tensor::vector(weights.collect()), Tensor::vector(biases.map(|bias| bias as f32).collect()))
        } else {
            let groups = self.filter.bytes().chunks(counts.filters * size);
            let weights = groups.flat_map(|group| order.pack(group, size, depth)).map(u8::cast_signed);
            (Tensor::vector(weights.collect()), Tensor::vector(biases.map(|bias| bias as i64 as i32).collect()))
        };
        let group_bytes = [&weights, &biases].map(|array| array.bytes().len() / groups);
        let tile_bytes = TILE_FILTERS * depth * weights.dtype().size();
        let mut fields = vec![("count", counts.filters.into()), ("tile_bytes", tile_bytes.into())];
        fields.extend([("weights", Member::Array(weights)), ("biases", Member::Array(biases))].into_iter().chain(sums));
        fields.push(("store", Member::Function(self.output.store)));
        fields
            .extend(Some(self.output.fields).filter(|own| !own.is_empty()).map(|own| ("output", Member::Struct(own))));
        (Member::Struct(fields), group_bytes)
    }

    fn convolution(self, Convolution { groups, depth, patches, .. }: Convolution) -> Routine {
        let (Layer { dtype, axes: [y, x], input_pitches, .. }, tap_bytes) = (&self, depth * self.dtype.size());
        let bytes = y.kernel * x.kernel * tap_bytes;
        let patch_bytes = bytes.next_multiple_of(self.core.granule(Storage::from(*dtype).elem));
        let joins_columns = x.kernel == 1 || x.dilation == 1 && input_pitches[1] == tap_bytes;
        let joins_rows = x.kernel == 1 && y.dilation == 1 && input_pitches[0] == tap_bytes;
        let mut counts = self.counts(false, groups, patch_bytes / dtype.size());
        if patches.is_some() {
            counts.copies = if joins_rows { 2 } else { y.kernel * if joins_columns { 1 } else { x.kernel } };
            counts.copied_bytes = bytes;
        }

        let instance = |suffix: &str, pixels: &str, bytes: &str| {
            let statement = match dtype {
                DType::F32 => format!("sum_floats(tile, {pixels}, {bytes});"),
                _ => format!("sum_integers(tile, {pixels}, {bytes}, {});", dtype.size()),
            };
            Function::instance(format!("sum_{dtype}_{suffix}"), OF_A_TILE, statement)
        };
        let forms = [("patches", "TILE_PIXELS"), ("patch", "1")];
        let general = forms.map(|(name, pixels)| instance(name, pixels, "tile->patch_bytes"));
        let sized = forms
            .map(|(name, pixels)| instance(&format!("{name}_of_{}", counts.depth), pixels, &patch_bytes.to_string()));
        counts.sized = Some(sized.clone());
        let choices = general.into_iter().zip(sized).map(|(general, sized)| Member::Choice { general, sized });
        let uses = [("sum", counts.tiles), ("sum_single", counts.single_pixels)].into_iter().zip(choices);
        let sums = uses.filter(|((_, tiles), _)| *tiles > 0).map(|((name, _), choice)| (name, choice)).collect();

        let mut fields = vec![
            ("zero_point", self.zero_point.into()),
            ("tap_bytes", tap_bytes.into()),
            ("patch_bytes", patch_bytes.into()),
        ];
        let order = Layout::of(self.core).of_convolution(*dtype);
        let (filters, [weight_bytes, bias_bytes]) = self.filters(order, &counts, sums);
        let numbers = [joins_columns.into(), joins_rows.into(), groups, weight_bytes, bias_bytes];
        let names = ["joins_columns", "joins_rows", "groups", "group_weight_bytes", "group_bias_bytes"];
        fields.extend(names.into_iter().zip(numbers.map(Member::from)).chain([("filters", filters)]));
        Routine { function: Function::of_library("conv"), struct_name: "conv", fields, kind: Kind::Filters(counts) }
    }

    /// Each size of window has its instances, in which the loops over taps are written out.
    fn depthwise(self) -> Option<Routine> {
        let (dtype, [height, width]) = (self.dtype, self.axes.map(|axis| axis.kernel));
        let taps = Some(height * width).filter(|&taps| taps <= MAX_TAPS)?;
        let counts = self.counts(true, 1, taps);
        let statement = match dtype {
            DType::F32 => format!("sum_float_taps(tile, {taps});"),
            _ => format!("sum_integer_taps(tile, {taps}, {});", dtype.size()),
        };
        let sum = Function::instance(format!("sum_{dtype}_taps_{taps}"), OF_A_TILE, statement);
        let sums = vec![("sum", Member::Function(sum.clone())), ("sum_single", Member::Function(sum))];
        let padding = match dtype {
            DType::I8 => Tensor::vector(vec![self.zero_point as i8; counts.filters]),
            _ => Tensor::vector(vec![0i32; (counts.filters * dtype.size()).div_ceil(4)]),
        };
        let is_padded = self.axes.iter().any(|axis| axis.pad_before + axis.pad_after > 0);
        let mut fields: Members = is_padded.then_some(("padding", Member::Array(padding))).into_iter().collect();
        let order = Layout::of(self.core).of_depthwise();
        fields.push(("filters", self.filters(order, &counts, sums).0));
        let function = Function::instance(
            format!("depthwise_{height}x{width}"),
            "const struct depthwise *layer, int32_t band, const int8_t *input, int8_t *output",
            format!(
                "const int8_t *sources[TILE_PIXELS * {taps} + {height}];\n\
                 depthwise(layer, band, input, output, sources, {height}, {width});"
            ),
        );
        Some(Routine { function, struct_name: "depthwise", fields, kind: Kind::Filters(counts) })
    }
}
