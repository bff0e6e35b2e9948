//! Object files and static libraries, in the format of the image's system.

use std::collections::HashMap;
use std::io::{Seek, Write};

use ar_archive_writer::{ArchiveKind, DEFAULT_OBJECT_READER, NewArchiveMember, write_archive_to_stream};
use object::write::{
    self, MachOBuildVersion, Object, SectionId, StandardSection, StreamingBuffer, SymbolId, SymbolSection,
};
use object::{
    Architecture, BinaryFormat, Endianness, RelocationEncoding, RelocationFlags, SectionKind, SymbolFlags, SymbolKind,
    SymbolScope, elf, macho,
};
use planish_kernel::Arch;

use crate::assembly::{LINE, Relocation, RelocationKind};
use crate::{Error, Image, Os};

impl Image {
    /// Where the weights are separate, a program links their [file](Image::write_weights) too.
    pub fn write_object(&self, name: &str, out: impl Write) -> Result<(), Error> {
        self.check_writable()?;
        let mut object = self.empty_object();
        let text = object.section_id(StandardSection::Text);
        let has_pointers = self.separate.is_some();
        let data = object.section_id(if has_pointers {
            StandardSection::ReadOnlyDataWithRel
        } else {
            StandardSection::ReadOnlyData
        });
        object.set_section_data(text, self.code.clone(), LINE as u64);
        object.set_section_data(data, &self.data[..], LINE as u64);

        for symbol in self.symbols(name)? {
            let scope = if symbol.is_exported { SymbolScope::Dynamic } else { SymbolScope::Compilation };
            define(&mut object, symbol.name, text, symbol.code, SymbolKind::Text, scope);
        }
        let mut anchors = HashMap::new();
        for &Relocation { at, target, kind } in &self.relocations {
            // On AArch64, Mach-O has only 24 bits for an addend.
            let anchor = if self.arch() == Arch::Aarch64 { target } else { 0 };
            let symbol = *anchors.entry(anchor).or_insert_with(|| {
                let name = format!("{name}_data_{anchor:x}");
                define(&mut object, name, data, anchor..anchor, SymbolKind::Data, SymbolScope::Compilation)
            });
            let (flags, bias) = describe(kind, self.os);
            let addend = (target - anchor) as i64 - bias;
            object.add_relocation(text, write::Relocation { offset: at as u64, symbol, addend, flags })?;
        }
        if let Some(weights) = &self.separate {
            let symbol = object.add_symbol(write::Symbol {
                name: weights.symbol(name).into(),
                value: 0,
                size: 0,
                kind: SymbolKind::Data,
                scope: SymbolScope::Dynamic,
                weak: false,
                section: SymbolSection::Undefined,
                flags: SymbolFlags::None,
            });
            let (kind, encoding) = (object::RelocationKind::Absolute, RelocationEncoding::Generic);
            let flags = RelocationFlags::Generic { kind, encoding, size: 64 };
            for &(entry, offset) in &weights.pointers {
                let pointer = write::Relocation { offset: entry as u64, symbol, addend: offset as i64, flags };
                object.add_relocation(data, pointer)?;
            }
        }
        let mut stream = StreamingBuffer::new(out);
        object.emit(&mut stream)?;
        Ok(stream.flush()?)
    }

    /// A static library that holds what [`Image::write_object`] wrote.
    pub fn write_archive(&self, name: &str, object: &[u8], mut out: impl Write + Seek) -> Result<(), Error> {
        let (kind, extension) = match self.os.format() {
            BinaryFormat::MachO => (ArchiveKind::Darwin, "o"),
            BinaryFormat::Coff => (ArchiveKind::Coff, "obj"),
            _ => (ArchiveKind::Gnu, "o"),
        };
        let members = [NewArchiveMember::new(object, &DEFAULT_OBJECT_READER, format!("{name}.{extension}"))];
        Ok(write_archive_to_stream(&mut out, &members, kind, false, None)?)
    }

    fn empty_object(&self) -> Object<'_> {
        let architecture = if self.arch() == Arch::X86_64 { Architecture::X86_64 } else { Architecture::Aarch64 };
        let mut object = Object::new(self.os.format(), architecture, Endianness::Little);
        let mut mark_for = |platform, least_version| {
            let mut version = MachOBuildVersion::default();
            (version.platform, version.minos) = (platform, macho::Version::new(least_version, 0, 0));
            object.set_macho_build_version(version);
        };
        match self.os {
            Os::MacOs => mark_for(macho::PLATFORM_MACOS, 11),
            Os::Ios => mark_for(macho::PLATFORM_IOS, 12),
            Os::IosSimulator => mark_for(macho::PLATFORM_IOSSIMULATOR, 14),
            Os::Linux | Os::Android => {
                // Without this section a linker makes the program's stack executable.
                object.add_section(Vec::new(), b".note.GNU-stack".into(), SectionKind::Other);
                let (property, marks) = self.protection();
                object.add_elf_gnu_property_u32(property, marks);
            }
            Os::Windows => {}
        }
        object
    }
}

fn define(
    object: &mut Object,
    name: String,
    section: SectionId,
    range: std::ops::Range<usize>,
    kind: SymbolKind,
    scope: SymbolScope,
) -> SymbolId {
    let (value, size, section) = (range.start as u64, range.len() as u64, SymbolSection::Section(section));
    let flags = SymbolFlags::None;
    object.add_symbol(write::Symbol { name: name.into(), value, size, kind, scope, weak: false, section, flags })
}

/// The relocation's type, and what to subtract from its addend.
fn describe(kind: RelocationKind, os: Os) -> (RelocationFlags, i64) {
    let aarch64 = |elf_type, macho_type, r_pcrel| match os.format() {
        BinaryFormat::MachO => (RelocationFlags::MachO { r_type: macho_type, r_pcrel, r_length: 2 }, 0),
        _ => (RelocationFlags::Elf { r_type: elf_type }, 0),
    };
    match kind {
        RelocationKind::RipRelative { to_end } => {
            let (kind, encoding) = (object::RelocationKind::Relative, RelocationEncoding::X86RipRelative);
            (RelocationFlags::Generic { kind, encoding, size: 32 }, to_end.into())
        }
        RelocationKind::Page => aarch64(elf::R_AARCH64_ADR_PREL_PG_HI21, macho::ARM64_RELOC_PAGE21, true),
        RelocationKind::PageOffset => aarch64(elf::R_AARCH64_ADD_ABS_LO12_NC, macho::ARM64_RELOC_PAGEOFF12, false),
        RelocationKind::WordOffset => aarch64(elf::R_AARCH64_LDST64_ABS_LO12_NC, macho::ARM64_RELOC_PAGEOFF12, false),
    }
}
