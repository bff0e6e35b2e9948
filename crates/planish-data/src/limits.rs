//! Bounds on what a file may claim, far above what real samples need.

/// In one tensor of one sample.
pub(crate) const ELEMENTS: usize = 1 << 28;
pub(crate) const SAMPLES: usize = 1 << 24;
/// Of a picture, as it is stored and at each step of resizing.
pub(crate) const PIXELS: u64 = 1 << 27;
/// Of an `.npy` header. Its parser is recursive, so brackets are counted too.
pub(crate) const HEADER_BYTES: usize = 4096;
pub(crate) const HEADER_BRACKETS: usize = 8;
/// Of a Fortran-ordered array, which is unzipped into the temporary folder.
pub(crate) const FORTRAN_BYTES: u64 = 16 << 30;
/// Of a row of a table, and of a whole file of labels.
pub(crate) const TEXT_BYTES: u64 = 64 << 20;

/// The number of elements, if a sample may have so many.
pub(crate) fn elements(dims: &[usize]) -> Result<usize, String> {
    let count = dims.iter().try_fold(1, |count: usize, &dim| count.checked_mul(dim.max(1)));
    match count.filter(|&count| count <= ELEMENTS) {
        Some(_) => Ok(dims.iter().product()),
        None => Err(format!("a sample of shape {dims:?} is too large; the limit is {ELEMENTS} elements")),
    }
}
