//! The arrays in an `.npy` or `.npz` file.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use npyz::{NpyHeader, Order};
use zip::ZipArchive;

use crate::fortran::RowMajor;
use crate::limits;
use crate::number::Format;

/// An open file. It lends out one array at a time, so arrays that are read side by side need one each.
pub(crate) enum ArrayFile {
    Npy(File),
    Npz(ZipArchive<BufReader<File>>),
}

/// An array whose header has been read and checked against the length of its data.
pub(crate) struct Array<'a> {
    pub format: Format,
    pub dims: Vec<usize>,
    order: Order,
    data: Box<dyn Read + 'a>,
}

impl ArrayFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npz")) {
            return Ok(Self::Npy(file));
        }
        ZipArchive::new(BufReader::new(file))
            .map(Self::Npz)
            .map_err(|error| io::Error::other(format!("not an .npz file, or cut short ({error})")))
    }

    /// The name of each array. The one in an `.npy` file goes by its position.
    pub fn keys(&self) -> Vec<String> {
        match self {
            Self::Npy(_) => vec!["arr_0".to_owned()],
            Self::Npz(zip) => zip.file_names().map(|name| name.strip_suffix(".npy").unwrap_or(name).into()).collect(),
        }
    }

    /// The array at a position in [`ArrayFile::keys`].
    pub fn array(&mut self, position: usize) -> io::Result<Array<'_>> {
        match self {
            Self::Npy(file) => Array::read(file.metadata()?.len(), BufReader::new(file)),
            Self::Npz(zip) => {
                let member = zip.by_index(position)?;
                Array::read(member.size(), member)
            }
        }
    }
}

impl<'a> Array<'a> {
    fn read(length: u64, reader: impl Read + 'a) -> io::Result<Self> {
        let mut data = reader.take(length);
        let header = read_header(&mut data)
            .map_err(|error| io::Error::other(format!("not a NumPy array, or cut short ({error})")))?;
        let format = Format::of_numpy(&header.dtype()).ok_or_else(|| {
            io::Error::other(format!("expected an array of real numbers, but found {}", header.dtype().descr()))
        })?;
        let dims: Vec<usize> = header.shape().iter().map(|&dim| dim as usize).collect();
        let wanted = header.shape().iter().try_fold(format.size as u64, |bytes, &dim| bytes.checked_mul(dim));
        if wanted.is_none_or(|wanted| wanted > data.limit()) {
            let found = data.limit();
            return Err(io::Error::other(format!("cut short: {found} bytes do not hold {format} of shape {dims:?}")));
        }
        if header.order() == Order::Fortran && data.limit() > limits::FORTRAN_BYTES {
            return Err(io::Error::other("too large for Fortran order; save `numpy.ascontiguousarray(samples)`"));
        }
        Ok(Self { format, dims, order: header.order(), data: Box::new(data.into_inner().take(length)) })
    }

    /// The bytes of the elements, in row-major order.
    pub fn into_data(self) -> io::Result<Box<dyn Read + 'a>> {
        Ok(match self.order {
            Order::Fortran if self.dims.len() > 1 => Box::new(RowMajor::new(self.data, &self.dims, self.format.size)?),
            _ => self.data,
        })
    }
}

/// The library's parser trusts the length that a header claims, and recurses into every bracket.
fn read_header(data: &mut impl Read) -> io::Result<NpyHeader> {
    let mut start = [0; 10];
    data.read_exact(&mut start)?;
    let [.., version, _, low, high] = start;
    let length = usize::from(u16::from_le_bytes([low, high]));
    // Later versions have two more bytes of length.
    let mut rest = vec![0; length.min(limits::HEADER_BYTES) + if version == 1 { 0 } else { 2 }];
    data.read_exact(&mut rest)?;
    let brackets = rest.iter().filter(|byte| b"([{".contains(byte)).count();
    if length > limits::HEADER_BYTES || (version != 1 && rest[..2] != [0, 0]) || brackets > limits::HEADER_BRACKETS {
        return Err(io::Error::other("its header is not that of a plain array"));
    }
    NpyHeader::from_reader(start.chain(&rest[..]))
}
