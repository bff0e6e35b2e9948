//! Packs weights in the order in which a tile reads them.
//!
//! A panel serves the channels of one tile. It holds their biases, and then for each step of the sum, for each channel,
//! the weights that the step multiplies. Channels and steps are padded with zeros.
//!
//! A scaled layer keeps its sum in units of the current block's scale, so that no weight is multiplied by a scale. Each
//! block is followed by the factors that lead to the next block's unit, and the last by those that lead to 1.

mod kernel;

use crate::kernels::lookup::{Field, PackedTable};
use crate::schemes::{CENTRE, with_centrings, with_even_runs};
use crate::{Contraction, Extent, INPUT, Scheme, Spec, WEIGHTS, Weights};
use planish_ir::{DType, Tensor};
use planish_kernel::{Cpu, Elem};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Panels {
    pub elem: Elem,
    pub step_depth: usize,
    /// What one channel adds to a step.
    pub step_bytes: usize,
    /// 0 unless the layer is scaled.
    scaled_blocks: usize,
    has_centrings: bool,
    /// The channels that a vector of sums has.
    pub lanes: usize,
    /// Each lane of a channel starts from a word of its own. The first is the bias, and any other is 0.
    bias_words: usize,
    pub panel_channels: usize,
    group_channels: usize,
    runs: usize,
    run_depth: usize,
    /// What an input of zero is stored as. The bias makes up for it, so the kernel need not subtract it.
    stored_zero: i32,
}

impl Panels {
    pub fn new(spec: &Spec, contraction: &Contraction, cpu: Cpu) -> Panels {
        let tile = contraction.tile;
        let (microkernel, given) = (contraction.scheme.microkernel(), spec.args[WEIGHTS].storage.elem);
        let may_widen = contraction.weights == Weights::Packed && !contraction.is_compact;
        let elem = if may_widen { microkernel.packed_elem(given, tile) } else { given };
        let lanes = cpu.lanes() / microkernel.lanes_for_a_channel();
        Panels {
            elem,
            step_depth: microkernel.step_depth(),
            step_bytes: microkernel.step_bytes(elem),
            scaled_blocks: if contraction.scheme.is_scaled() { contraction.blocks } else { 0 },
            has_centrings: contraction.scheme == Scheme::U8S8Octets,
            lanes,
            bias_words: microkernel.lanes_for_a_channel(),
            panel_channels: tile.vectors * lanes,
            group_channels: spec.dims[spec.dims.len() - 1].typical(),
            runs: contraction.runs() * contraction.blocks,
            run_depth: contraction.depth.typical() / contraction.blocks,
            stored_zero: contraction.zero_point + spec.args[INPUT].storage.offset,
        }
    }

    pub fn steps_in_a_run(&self) -> usize {
        self.run_depth.div_ceil(self.step_depth)
    }

    /// Whether each run ends in a step that has fewer inputs than the others, and must not read past them.
    pub fn has_short_step(&self) -> bool {
        !self.run_depth.is_multiple_of(self.bias_words)
    }

    /// What one channel adds to its panel.
    pub fn channel_bytes(&self) -> usize {
        4 * self.bias_words + self.runs * self.steps_in_a_run() * self.step_bytes + 4 * self.scaled_blocks
    }

    pub fn group_bytes(&self) -> usize {
        self.group_channels.next_multiple_of(self.lanes) * self.channel_bytes()
    }

    /// Where the weights of a dense layer are, if they can be read back as a table of `dtype`.
    pub fn table(&self, dtype: DType) -> Option<PackedTable> {
        let spacing = 8 * self.step_bytes / self.step_depth;
        let field = match dtype {
            DType::F32 | DType::F16 => Field::Float(self.elem),
            DType::I4 | DType::I8 => Field::Integer { bits: spacing.min(8), is_signed: true },
            _ => return None,
        };
        (self.run_depth.is_multiple_of(self.step_depth) && !self.has_centrings && self.bias_words == 1).then(|| {
            PackedTable {
                rows: self.group_channels,
                panel_rows: self.panel_channels,
                lanes: self.lanes,
                row_bytes: self.channel_bytes(),
                first: 4,
                runs: self.runs,
                run_bytes: (self.channel_bytes() - 4) / self.runs,
                pieces: self.steps_in_a_run(),
                piece_bytes: self.step_bytes,
                positions: (0..self.step_depth).map(|input| input * spacing).collect(),
                field,
            }
        })
    }

    pub fn pack(&self, filter: &Tensor, bias: &[f64], scales: Option<&Tensor>, out: &mut Vec<u8>) {
        if let Some(scales) = scales {
            return self.pack_scaled(filter, bias, scales.values(), out);
        }
        match (filter.dtype(), self.elem) {
            _ if self.has_centrings => {
                // Centred sums are those of smaller inputs.
                let centred = Panels { stored_zero: self.stored_zero - CENTRE, ..*self };
                let bias = centred.corrected(filter.values::<i8>(), bias);
                let in_lanes = Panels { step_depth: 4, run_depth: self.steps_in_a_run() * self.step_bytes, ..*self };
                in_lanes.interleave(&with_centrings(filter.values()), &bias, &[], |byte| byte, out);
            }
            (DType::I8, Elem::I16) => self.pack_integers(filter.values::<i8>(), bias, i16::from, out),
            (DType::I8, _) => self.pack_integers(filter.values::<i8>(), bias, |weight| weight, out),
            (DType::I16, _) => self.pack_integers(filter.values::<i16>(), bias, |weight| weight, out),
            (dtype, _) => {
                let bias: Vec<u32> = bias.iter().map(|&bias| (bias as f32).to_bits()).collect();
                match dtype {
                    DType::F16 => self.interleave(filter.values::<planish_ir::f16>(), &bias, &[], |weight| weight, out),
                    _ if self.has_short_step() => {
                        let even = with_even_runs(filter.values(), self.run_depth);
                        Panels { run_depth: self.run_depth + 1, ..*self }.interleave(
                            &even,
                            &bias,
                            &[],
                            |half| half,
                            out,
                        );
                    }
                    _ => self.interleave(filter.values::<f32>(), &bias, &[], |weight| weight, out),
                }
            }
        }
    }

    fn pack_scaled(&self, filter: &Tensor, bias: &[f64], scales: &[f32], out: &mut Vec<u8>) {
        let channels = scales.chunks(self.scaled_blocks);
        let bias: Vec<u32> =
            bias.iter().zip(channels.clone()).map(|(&bias, own)| (bias as f32 / own[0]).to_bits()).collect();
        let factors =
            channels.flat_map(|own| own.iter().zip(own[1..].iter().chain([&1.0])).map(|(from, to)| from / to));
        let factors: Vec<u32> = factors.map(f32::to_bits).collect();
        if self.step_bytes == self.step_depth {
            return self.interleave(filter.values::<i8>(), &bias, &factors, |weight| weight, out);
        }
        let in_bytes = Panels { step_depth: self.step_bytes, run_depth: self.run_depth / 2, ..*self };
        in_bytes.interleave(&filter.nibbles(), &bias, &factors, |pair| pair, out);
    }

    fn pack_integers<T: Copy + Into<i32>, P: bytemuck::Pod>(
        &self,
        filter: &[T],
        bias: &[f64],
        convert: fn(T) -> P,
        out: &mut Vec<u8>,
    ) {
        self.interleave(filter, &self.corrected(filter, bias), &[], convert, out);
    }

    /// The biases, less what inputs of zero would add to each sum.
    fn corrected<T: Copy + Into<i32>>(&self, filter: &[T], bias: &[f64]) -> Vec<u32> {
        let corrected = |(weights, &bias): (&[T], &f64)| {
            let sum = weights.iter().fold(0i32, |sum, &weight| sum.wrapping_add(weight.into()));
            (bias as i32).wrapping_sub(sum.wrapping_mul(self.stored_zero)).cast_unsigned()
        };
        filter.chunks(self.runs * self.run_depth).zip(bias).map(corrected).collect()
    }

    fn interleave<T: Copy, P: bytemuck::Pod>(
        &self,
        filter: &[T],
        bias: &[u32],
        factors: &[u32],
        convert: impl Fn(T) -> P,
        out: &mut Vec<u8>,
    ) {
        let (depth, steps) = (self.runs * self.run_depth, self.steps_in_a_run());
        let groups = filter.chunks(self.group_channels * depth).zip(bias.chunks(self.group_channels));
        let panels = groups.flat_map(|(filter, bias)| {
            filter.chunks(self.panel_channels * depth).zip(bias.chunks(self.panel_channels))
        });
        let mut factors = factors.chunks(self.scaled_blocks.max(1));
        for (filter, bias) in panels {
            let width = bias.len().next_multiple_of(self.lanes);
            let mut panel = vec![P::zeroed(); self.runs * steps * width * self.step_depth];
            for (channel, weights) in filter.chunks(depth).enumerate() {
                // Most weights are floats, whose steps are too short to be worth a loop of their own.
                if self.step_depth == 1 {
                    weights
                        .iter()
                        .enumerate()
                        .for_each(|(step, &weight)| panel[step * width + channel] = convert(weight));
                    continue;
                }
                let pieces = weights.chunks(self.run_depth).flat_map(|run| run.chunks(self.step_depth));
                for (step, piece) in pieces.enumerate() {
                    let slots = &mut panel[(step * width + channel) * self.step_depth..];
                    slots.iter_mut().zip(piece).for_each(|(slot, &weight)| *slot = convert(weight));
                }
            }
            let row = |word: &dyn Fn(usize) -> u32| -> Vec<u8> {
                (0..width)
                    .flat_map(|channel| if channel < bias.len() { word(channel) } else { 0 }.to_le_bytes())
                    .collect()
            };
            for word in row(&|channel| bias[channel]).chunks(4) {
                out.extend(word);
                out.resize(out.len() + 4 * (self.bias_words - 1), 0);
            }
            let factors: Vec<_> = factors.by_ref().take(bias.len()).collect();
            for (block, steps) in panel.chunks(panel.len() / self.scaled_blocks.max(1)).enumerate() {
                out.extend_from_slice(bytemuck::cast_slice(steps));
                if self.scaled_blocks > 0 {
                    out.extend(row(&|channel| factors[channel][block]));
                }
            }
        }
    }
}
