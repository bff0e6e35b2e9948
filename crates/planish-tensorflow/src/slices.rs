//! Variables that are stored in pieces, as a large one is when it is spread over several shards.
//!
//! The variable's own entry lists its slices, and each slice is an entry of its own, under a key that spells its place.

/// Where a slice starts along one axis, and its length unless it has the whole axis.
pub(crate) type Extent = (usize, Option<usize>);

/// The key of a slice. It is in TensorFlow's *ordered code*, whose bytes sort as the values do.
pub(crate) fn key(variable: &[u8], extents: &[Extent]) -> Vec<u8> {
    let mut key = vec![0];
    for &byte in variable {
        key.extend([byte].into_iter().chain(matches!(byte, 0 | 0xff).then_some(!byte)));
    }
    // The end of the name, and then the rank, after its length in bytes.
    key.extend([0, 1]);
    key.extend(if extents.is_empty() { vec![0] } else { vec![1, extents.len() as u8] });
    for &(start, length) in extents {
        const MINUS_ONE: u8 = 0x7f;
        key.extend(ordered(start));
        key.extend(length.map_or(vec![MINUS_ONE], ordered));
    }
    key
}

/// A number below 2³¹, big-endian. It begins with a 1 for each of its bytes, and then a 0.
fn ordered(number: usize) -> Vec<u8> {
    let length = (usize::BITS - number.leading_zeros()) as usize / 7 + 1;
    let header = ((1u64 << length) - 1) << (7 * length);
    (header | number as u64).to_be_bytes()[8 - length..].to_vec()
}

/// Copies a slice's bytes to their place among those of the variable. `None` if it does not fit.
pub(crate) fn paste(whole: &mut [u8], sizes: &[usize], extents: &[Extent], slice: &[u8]) -> Option<()> {
    let (Some((&size, inner)), Some((&(start, length), inner_extents))) = (sizes.split_first(), extents.split_first())
    else {
        return (whole.len() == slice.len()).then(|| whole.copy_from_slice(slice));
    };
    let length = length.unwrap_or(size);
    if whole.is_empty() || length == 0 {
        return slice.is_empty().then_some(());
    }
    let row_bytes = whole.len() / size;
    let rows = whole.get_mut(start.checked_mul(row_bytes)?..)?.get_mut(..length.checked_mul(row_bytes)?)?;
    if rows.len() == slice.len() {
        rows.copy_from_slice(slice);
        return Some(());
    }
    let part_bytes = Some(slice.len() / length).filter(|&bytes| bytes > 0 && bytes * length == slice.len())?;
    rows.chunks_mut(row_bytes)
        .zip(slice.chunks(part_bytes))
        .try_for_each(|(row, part)| paste(row, inner, inner_extents, part))
}
