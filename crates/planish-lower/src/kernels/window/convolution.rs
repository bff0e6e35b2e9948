//! A convolution that needs no halo, one sum at a time. It is as short as can be: C has routines for the usual types.

use planish_ir::DType;
use planish_kernel::{Address, Binary, Builder, Value};

use super::{Order, Slider, WindowTile};
use crate::kernels::number::Number;
use crate::{Convolution, Extent, INPUT, WEIGHTS};

pub fn convolution(b: &mut Builder, slider: Slider, dtype: DType, layer: Convolution) {
    let channels = slider.channels.count.most();
    let filters = slider.channels.with_count(channels / layer.groups);
    let mut groups = filters.stepped(channels / layer.groups, layer.groups);
    groups.strides[INPUT] = (layer.depth * slider.spec.args[INPUT].storage.elem.bytes()) as i64;
    let sum_dtype = if dtype.is_float() { DType::F32 } else { DType::I32 };
    let weight_bytes = slider.spec.args[WEIGHTS].storage.elem.bytes();
    slider.slide(b, 1, channels, Order::Rows, &mut |b, pixel| {
        pixel.at.nest(b, &[groups.clone(), filters.clone()], |b, at| {
            let tile = WindowTile { at, channels: 1, ..*pixel };
            let (zero, tap_bytes) = (Number::Known(0).to_register(b, sum_dtype), layer.depth * weight_bytes);
            let sums = tile.over_taps(b, at[WEIGHTS], tap_bytes as i64, &[zero], &mut |b, input, weights, sums| {
                add_row(b, &tile, layer, [input, weights], sums)
            });
            tile.store(b, [Number::in_register(sums[0], sum_dtype)]);
        });
    });
}

/// Adds the products of the taps along the last axis that meet the input.
fn add_row(b: &mut Builder, tile: &WindowTile, layer: Convolution, starts: [Address; 2], sums: &[Value]) -> Vec<Value> {
    let [input, weight] = [INPUT, WEIGHTS].map(|arg| tile.slider.spec.args[arg].storage);
    let (taps, weight_bytes) = (&tile.taps[0], weight.elem.bytes() as i64);
    let strides = [tile.slider.tap_bytes(tile.slider.last()), layer.depth as i64 * weight_bytes];
    let cursors = [0, 1].map(|side| (starts[side].shifted(taps.start as i64 * strides[side]), strides[side]));
    b.fold(taps.len(), &cursors, sums, |b, at, sums| {
        b.fold(layer.depth, &[(at[0], input.elem.bytes() as i64), (at[1], weight_bytes)], sums, |b, at, sums| {
            let (stored, weight) = (b.load(input.elem, at[0], 1), b.load(weight.elem, at[1], 1));
            let centred = b.with_i32(Binary::Sub, stored, layer.zero_point + input.offset);
            vec![b.mul_add(centred, weight, sums[0])]
        })
    })
}
