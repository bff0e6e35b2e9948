//! Keeps one copy in memory of the weights that several compiled forms of a model have in common.

use std::collections::HashMap;
use std::fs::File;
use std::io;

use memmap2::Mmap;
use planish_codegen::Image;

/// A file in memory, to which pieces are only ever added. Code maps them in place of its own copies.
#[derive(Default)]
#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
pub struct Weights {
    /// With the process that made it. A forked one makes its own, or both would write at the same end.
    file: Option<(File, u32)>,
    /// Where each piece is in the file, by its hash.
    offsets: HashMap<u64, u64>,
}

#[cfg(not(target_os = "linux"))]
impl Weights {
    pub(crate) fn share(&mut self, _: &Image, _: &mut Mmap, _: usize) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(target_os = "linux")]
impl Weights {
    /// Replaces the pages of `memory` that lie within large pieces of the image's data, which starts at `data_at`.
    pub(crate) fn share(&mut self, image: &Image, memory: &mut Mmap, data_at: usize) -> io::Result<()> {
        use std::os::fd::AsRawFd;

        // SAFETY: it only reads a setting.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        for piece in image.paged_data().iter().filter(|piece| (data_at + piece.start).is_multiple_of(page)) {
            let pages = &memory[data_at + piece.start..][..piece.len() / page * page];
            let (file, offset) = self.place(pages)?;
            let (address, flags) = (pages.as_ptr().cast_mut().cast(), libc::MAP_SHARED | libc::MAP_FIXED);
            // SAFETY: these are whole pages of a mapping that the caller alone holds, and that unmaps them with the
            // rest. They get the bytes that they had, from a part of the file that is never written again.
            let mapped =
                unsafe { libc::mmap(address, pages.len(), libc::PROT_READ, flags, file.as_raw_fd(), offset as _) };
            if mapped == libc::MAP_FAILED {
                return Err(io::Error::last_os_error());
            }
        }
        Ok(())
    }

    /// Finds or appends whole pages.
    fn place(&mut self, pages: &[u8]) -> io::Result<(&File, u64)> {
        use std::hash::BuildHasher;
        use std::os::unix::fs::FileExt;

        let file = match self.file.take() {
            Some((file, process)) if process == std::process::id() => file,
            _ => {
                self.offsets.clear();
                rustix::fs::memfd_create("planish-weights", rustix::fs::MemfdFlags::CLOEXEC)?.into()
            }
        };
        let (file, _) = self.file.insert((file, std::process::id()));
        let hash = self.offsets.hasher().hash_one(pages);
        if let Some(&offset) = self.offsets.get(&hash) {
            let mut stored = vec![0; pages.len()];
            if file.read_exact_at(&mut stored, offset).is_ok() && stored == pages {
                return Ok((file, offset));
            }
        }
        let offset = file.metadata()?.len();
        file.write_all_at(pages, offset)?;
        self.offsets.insert(hash, offset);
        Ok((file, offset))
    }
}
