//! Puts weights in the order in which a core's loads take them.

use planish_ir::DType;
use planish_kernel::{Core, Elem};

/// A tile has at most this many filters.
pub const TILE_FILTERS: usize = 16;

/// The sizes that the packing and the C of one core agree on.
#[derive(Clone, Copy)]
pub struct Layout {
    tile_pixels: usize,
    granule: usize,
    /// How many weights of one filter lie together, where inputs have 16 bits.
    short_run: usize,
    /// How many channels of a depthwise layer take turns.
    tap_channels: usize,
}

impl Layout {
    pub fn of(core: Core) -> Layout {
        let (short_run, tap_channels) = match core {
            // The even bytes of a word widen together, and so do the odd ones. Each pair must belong to one sum.
            Core::Dsp => (1, 2),
            Core::Helium => (8, 8),
            Core::Plain | Core::Thumb1 | Core::RiscV => (1, 4),
        };
        Layout { tile_pixels: core.tile_pixels(), granule: core.granule(Elem::I8), short_run, tap_channels }
    }

    pub fn definition(self) -> String {
        let Layout { tile_pixels, granule, short_run, tap_channels } = self;
        format!(
            "/* The size of a tile, and how the weights are packed. */\nenum {{ TILE_PIXELS = {tile_pixels}, TILE_FILTERS = \
             {TILE_FILTERS}, GRANULE = {granule}, SHORT_RUN = {short_run}, TAP_CHANNELS = {tap_channels} }};"
        )
    }

    /// For a convolution of such inputs: how many filters take turns, and how many weights each has in a turn.
    pub(super) fn of_convolution(self, input: DType) -> Interleaving {
        match input {
            DType::I8 => Interleaving { filters: 2, run: self.granule },
            DType::I16 => Interleaving { filters: 2, run: self.short_run },
            _ => Interleaving { filters: 4, run: 1 },
        }
    }

    pub(super) fn of_depthwise(self) -> Interleaving {
        Interleaving { filters: self.tap_channels, run: 1 }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Interleaving {
    pub filters: usize,
    run: usize,
}

impl Interleaving {
    /// Filters of `size` weights, each padded with zeros to `padded_size`. Filters of zeros fill the last turn.
    pub fn pack<T: Copy + Default>(self, weights: &[T], size: usize, padded_size: usize) -> Vec<T> {
        let Interleaving { filters, run } = self;
        let mut packed = vec![T::default(); (weights.len() / size).next_multiple_of(filters) * padded_size];
        for (filter, weights) in weights.chunks(size).enumerate() {
            let start = filter / filters * filters * padded_size + filter % filters * run;
            for (piece, place) in weights.chunks(run).zip(packed[start..].chunks_mut(filters * run)) {
                place[..piece.len()].copy_from_slice(piece);
            }
        }
        packed
    }
}
