//! A SavedModel's variables: an index, which is a LevelDB table, and the shards that it points into.

use std::collections::HashMap;
use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use bytes::{Buf, Bytes};
use planish_import::{Error, Result, counts, ensure};
use planish_ir::Tensor;
use prost::Message;

use crate::proto::{BundleEntry, BundleHeader, ExtentProto};
use crate::slices::{self, Extent};
use crate::tensors;

const INDEX: &str = "variables.index";
const MAX_RANK: usize = 32;
const FOOTER_BYTES: usize = 48;
const MAGIC: u64 = 0xdb47_7524_8b80_fb57;

pub(crate) struct Bundle {
    entries: HashMap<Vec<u8>, Bytes>,
    /// With their names.
    shards: Vec<(String, Bytes)>,
    pub(crate) files: Vec<PathBuf>,
}

fn damaged(file: &str, reason: impl Display) -> Error {
    Error::Damaged(format!("variables/{file}: {reason}"))
}

impl Bundle {
    pub(crate) fn open(folder: &Path, load: fn(&Path) -> io::Result<Bytes>) -> Result<Self> {
        let mut files = Vec::new();
        let mut read = |name: &str| {
            files.push(folder.join(name));
            load(&folder.join(name)).map_err(|error| damaged(name, error))
        };
        let entries = table(&read(INDEX)?).ok_or_else(|| damaged(INDEX, "it is truncated or damaged"))?;
        let header = entries.get(&[][..]).and_then(|header| BundleHeader::decode(header.clone()).ok());
        let header = header.ok_or_else(|| damaged(INDEX, "it has no header"))?;
        ensure!(header.endianness == 0, "its variables are big-endian; save it again on a little-endian machine");
        let names = (0..header.shards).map(|shard| format!("variables.data-{shard:05}-of-{:05}", header.shards));
        let shards = names.map(|name| read(&name).map(|bytes| (name, bytes))).collect::<Result<_>>()?;
        Ok(Self { entries, shards, files })
    }

    pub(crate) fn tensor(&self, key: &[u8]) -> Result<Tensor> {
        let name = &String::from_utf8_lossy(key);
        let entry = self.entry(key, name)?;
        tensors::inner_dtype(entry.dtype)?;
        let sizes = tensors::fixed_sizes(&entry.shape)?;
        let bytes = if entry.slices.is_empty() { self.bytes(&entry, name) } else { self.joined(key, &entry, &sizes) }?;
        tensors::from_bytes(entry.dtype, sizes, bytes)
    }

    fn entry(&self, key: &[u8], name: &str) -> Result<BundleEntry> {
        self.entries.get(key).and_then(|entry| BundleEntry::decode(entry.clone()).ok()).ok_or_else(|| missing(name))
    }

    fn bytes(&self, entry: &BundleEntry, name: &str) -> Result<Bytes> {
        let (file, shard) = self.shards.get(entry.shard as usize).ok_or_else(|| missing(name))?;
        let bytes = part(shard, entry.offset as usize, entry.size as usize);
        let bytes = bytes.ok_or_else(|| damaged(file, format_args!("it ends before the variable `{name}` does")))?;
        if checksum(&bytes) != entry.checksum {
            return Err(damaged(file, format_args!("the variable `{name}` does not match its checksum")));
        }
        Ok(bytes)
    }

    /// The bytes of a variable that is stored in [slices](crate::slices).
    fn joined(&self, key: &[u8], entry: &BundleEntry, sizes: &[usize]) -> Result<Bytes> {
        let name = &String::from_utf8_lossy(key);
        let misfit = || damaged(INDEX, format_args!("the slices of the variable `{name}` do not fill it"));
        let count = |number: i64| Ok::<_, Error>(counts(&[number], "the bounds of a slice")?[0]);
        let extent = |own: &ExtentProto| Ok((count(own.start)?, own.length.map(count).transpose()?));
        let (mut parts, mut total) = (Vec::new(), 0);
        for slice in &entry.slices {
            let extents = slice.extents.iter().map(extent).collect::<Result<Vec<Extent>>>()?;
            let bytes = self.bytes(&self.entry(&slices::key(key, &extents), name)?, name)?;
            total += bytes.len();
            if extents.len() != sizes.len() || total > self.shards.iter().map(|(_, shard)| shard.len()).sum() {
                return Err(misfit());
            }
            parts.push((extents, bytes));
        }
        if !total.is_multiple_of(sizes.iter().copied().fold(1, usize::saturating_mul)) || sizes.len() > MAX_RANK {
            return Err(misfit());
        }
        let mut whole = vec![0; total];
        for (extents, bytes) in parts {
            slices::paste(&mut whole, sizes, &extents, &bytes).ok_or_else(misfit)?;
        }
        Ok(whole.into())
    }
}

fn missing(variable: &str) -> Error {
    damaged(INDEX, format_args!("it lacks the variable `{variable}`"))
}

/// CRC-32C, masked as LevelDB stores it.
fn checksum(bytes: &[u8]) -> u32 {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8)
}

fn part(bytes: &Bytes, offset: usize, size: usize) -> Option<Bytes> {
    Some(bytes.slice_ref(bytes.get(offset..)?.get(..size)?))
}

fn varint(bytes: &mut Bytes) -> Option<usize> {
    prost::decode_length_delimiter(bytes).ok()
}

/// The footer points to a block of metadata and to one that lists the blocks of entries.
fn table(file: &Bytes) -> Option<HashMap<Vec<u8>, Bytes>> {
    let mut footer = file.slice(file.len().checked_sub(FOOTER_BYTES)?..);
    footer.ends_with(&MAGIC.to_le_bytes()).then_some(())?;
    let _metadata = (varint(&mut footer)?, varint(&mut footer)?);
    let blocks = block(file, footer)?.into_iter().map(|(_, handle)| block(file, handle));
    Some(blocks.collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
}

/// The keys and values of the block whose offset and size are at the start of `handle`.
fn block(file: &Bytes, mut handle: Bytes) -> Option<Vec<(Vec<u8>, Bytes)>> {
    let (offset, size) = (varint(&mut handle)?, varint(&mut handle)?);
    // A byte for the compression, which bundles do not use, and the checksum follow.
    let mut trailer = part(file, offset, size.checked_add(5)?)?;
    let checked = trailer.split_to(size + 1);
    (checked[size] == 0 && checksum(&checked) == trailer.get_u32_le()).then_some(())?;
    // The block ends with the places where a search may start, and their count.
    let end = size.checked_sub(4)?;
    let restarts = checked.slice(end..).get_u32_le() as usize;
    let mut rest = checked.slice(..end.checked_sub(restarts.checked_mul(4)?)?);
    let (mut entries, mut key) = (Vec::new(), Vec::new());
    while !rest.is_empty() {
        let (shared, own, length) = (varint(&mut rest)?, varint(&mut rest)?, varint(&mut rest)?);
        key = [key.get(..shared)?, rest.get(..own)?].concat();
        entries.push((key.clone(), part(&rest, own, length)?));
        rest.advance(own + length);
    }
    Some(entries)
}
