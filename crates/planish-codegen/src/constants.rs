//! Lays out read-only data, storing equal pieces once.
//!
//! The weights may be most of the machine's memory, so they are never copied. A program hands its buffer over, and the
//! pieces that stay are moved up within it.

use std::collections::HashMap;
use std::ops::Range;

use bytes::Bytes;
use planish_kernel::{Program, Space};

use crate::Error;
use crate::assembly::LINE;

/// Kernels reach into an argument with 32-bit offsets.
const MAX_ARGUMENT_BYTES: usize = i32::MAX as usize;

#[derive(Default)]
pub struct ReadOnlyData {
    bytes: Vec<u8>,
    /// The end of the last piece.
    end: usize,
    /// Where pieces start, by their length, their checksum and their offset within a line.
    starts: HashMap<(usize, u32, usize), Vec<usize>>,
}

impl ReadOnlyData {
    /// Takes the constants that `program` uses, and points its arguments into this data.
    pub fn take_constants(&mut self, program: &mut Program) -> Result<(), Error> {
        let is_too_large =
            |arg: &planish_kernel::Region| arg.space == Space::Constants && arg.bytes > MAX_ARGUMENT_BYTES;
        if let Some(call) = program.calls.iter().find(|call| call.args.iter().any(is_too_large)) {
            return Err(Error::LayerTooLarge(call.layer.clone()));
        }
        let (pieces, constants) = (used_ranges(program), std::mem::take(&mut program.constants));
        let base = self.pad_to_line();
        if base == 0 {
            self.bytes = constants;
        } else {
            self.bytes.extend(constants);
        }
        let starts: Vec<usize> = pieces.iter().map(|piece| self.keep(base + piece.start..base + piece.end)).collect();
        self.bytes.truncate(self.end);

        let calls = program.setup.iter_mut().chain(&mut program.sizing).chain(&mut program.calls);
        let args = calls.flat_map(|call| &mut call.args);
        for arg in args.filter(|arg| arg.space == Space::Constants) {
            let index = pieces.partition_point(|piece| piece.start <= arg.offset) - 1;
            arg.offset = starts[index] + (arg.offset - pieces[index].start);
        }
        Ok(())
    }

    /// Gives the size of the data so far, in which no later piece will lie.
    pub fn close_weights(&mut self) -> usize {
        self.starts.clear();
        self.end = self.pad_to_line();
        self.end
    }

    /// Stores `piece` at the start of a line, and gives its offset.
    pub fn add(&mut self, piece: &[u8]) -> usize {
        let base = self.pad_to_line();
        self.bytes.extend_from_slice(piece);
        let start = self.keep(base..self.bytes.len());
        self.bytes.truncate(self.end);
        start
    }

    /// The data, at an address that starts a line.
    pub fn finish(self) -> Bytes {
        let Self { mut bytes, end, .. } = self;
        bytes.resize(end + LINE, 0);
        bytes.shrink_to_fit();
        let shift = bytes.as_ptr().addr().wrapping_neg() % LINE;
        bytes.copy_within(..end, shift);
        Bytes::from_owner(bytes).slice(shift..shift + end)
    }

    fn pad_to_line(&mut self) -> usize {
        self.bytes.resize(self.end.next_multiple_of(LINE), 0);
        self.bytes.len()
    }

    /// Moves `piece`, which lies beyond the end, up behind the last one unless its like is there. It keeps its offset
    /// within a line. Gives its start.
    fn keep(&mut self, piece: Range<usize>) -> usize {
        let (contents, phase) = (&self.bytes[piece.clone()], piece.start % LINE);
        let starts = self.starts.entry((contents.len(), crc32fast::hash(contents), phase)).or_default();
        if let Some(&start) = starts.iter().find(|&&start| self.bytes[start..].starts_with(contents)) {
            return start;
        }
        let start = self.end.saturating_sub(phase).next_multiple_of(LINE) + phase;
        starts.push(start);
        self.bytes[self.end..start].fill(0);
        self.end = start + piece.len();
        if start != piece.start {
            self.bytes.copy_within(piece, start);
        }
        start
    }
}

/// The constant arguments of all calls, in order, with those that overlap joined.
fn used_ranges(program: &Program) -> Vec<Range<usize>> {
    let calls = program.setup.iter().chain(&program.sizing).chain(&program.calls);
    let args = calls.flat_map(|call| &call.args).filter(|arg| arg.space == Space::Constants);
    let mut ranges: Vec<Range<usize>> = args.map(|arg| arg.offset..arg.offset + arg.bytes).collect();
    ranges.sort_by_key(|range| (range.start, range.end));
    ranges.dedup_by(|next, kept| {
        let overlaps = next.start < kept.end;
        if overlaps {
            kept.end = kept.end.max(next.end);
        }
        overlaps
    });
    ranges
}
