//! Code for phones keeps the rules that their makers publish. No phone runs it here.

use std::fs;

use object::read::elf::{Dyn, ElfFile64, FileHeader, ProgramHeader, SectionHeader};
use object::{Endianness, elf};
use planish_codegen::{Image, Options, Os, compile};
use planish_kernel::Cpu;
use planish_testbed::Machine;

use crate::files::{run_in, rust_lld};
use crate::{ARM_CPUS, affine, archive_file, library_file, random, words};

const ANDROID_PAGE: u64 = 16 << 10;

fn android_image() -> Image {
    compile(&ARM_CPUS.map(|cpu| affine(cpu, 2, 70_000)), &Options { os: Os::Android, ..Options::default() }).unwrap()
}

/// What Android's loader demands of a library, and Google Play of one for pages of 16 KB.
fn check_android_library(bytes: &[u8]) {
    let (file, order) = (ElfFile64::<Endianness>::parse(bytes).unwrap(), Endianness::Little);
    let header = file.elf_header();
    assert_eq!((header.e_type(order), header.e_machine(order)), (elf::ET_DYN, elf::EM_AARCH64));

    let segments = |kind| file.elf_program_headers().iter().filter(move |segment| segment.p_type(order) == kind);
    let mut free_from = 0;
    for load in segments(elf::PT_LOAD) {
        let (start, flags) = (load.p_vaddr(order), load.p_flags(order));
        assert!(load.p_align(order) >= ANDROID_PAGE && start % ANDROID_PAGE == load.p_offset(order) % ANDROID_PAGE);
        assert!(start >= free_from, "two segments share a page");
        assert!(flags & (elf::PF_W | elf::PF_X) != elf::PF_W | elf::PF_X, "a segment is writable and executable");
        free_from = (start + load.p_memsz(order)).next_multiple_of(ANDROID_PAGE);
    }
    assert_eq!(segments(elf::PT_LOAD).next().unwrap().p_offset(order), 0, "the program headers are not loaded");
    assert!(segments(elf::PT_GNU_STACK).next().unwrap().p_flags(order) == elf::PF_R | elf::PF_W);

    // The loader finds the dynamic section in both ways, and compares them.
    let (segment, sections) = (segments(elf::PT_DYNAMIC).next().unwrap(), file.elf_section_table());
    let section = sections.iter().find(|section| section.sh_type(order) == elf::SHT_DYNAMIC).unwrap();
    assert_eq!(section.file_range(order), Some(segment.file_range(order)));
    assert_eq!(sections.section(section.link(order)).unwrap().sh_type(order), elf::SHT_STRTAB);
    let tags: Vec<_> = segment.dynamic(order, bytes).unwrap().unwrap().iter().map(|entry| entry.d_tag(order)).collect();
    assert!(tags.contains(&elf::DT_SONAME) && tags.contains(&elf::DT_HASH));
    assert!(!tags.contains(&elf::DT_TEXTREL) && !tags.contains(&elf::DT_NEEDED));
}

#[test]
fn a_library_for_android_keeps_the_loaders_rules() {
    check_android_library(&library_file(&android_image(), "m", "libm.so"));
}

#[test]
fn an_archive_for_android_links_into_such_a_library() {
    let (Some(lld), directory) = (rust_lld(), tempfile::tempdir().unwrap()) else { return };
    fs::write(directory.path().join("m.a"), archive_file(&android_image(), "m")).unwrap();
    let flags = "-flavor gnu -shared -soname libapp.so --hash-style=both -z max-page-size=16384 -z text -z force-bti \
                 --no-undefined --fatal-warnings -u m_run m.a -o libapp.so";
    if run_in(directory.path(), lld, &flags.split(' ').collect::<Vec<_>>()).is_some() {
        check_android_library(&fs::read(directory.path().join("libapp.so")).unwrap());
    }
}

#[test]
fn code_for_android_asks_the_cpu_as_on_linux() {
    // This CPU would trap on the instructions of the other variants.
    let Some(outcomes) = Machine::Qemu("cortex-a53").run(&[(android_image(), vec![words(&[1, 2, 3])])]) else { return };
    assert_eq!(outcomes[0].outputs, [words(&[22, 44, 66])]);
}

#[test]
fn no_code_touches_the_register_that_both_systems_reserve() {
    for (os, seed) in [Os::Android, Os::Ios].into_iter().cycle().zip(0..40) {
        let image = compile(&[random::case(Cpu::Neon, seed).0], &Options { os, ..Options::default() }).unwrap();
        let listing = image.listing("m").unwrap();
        let mut words = listing.split(|letter: char| !letter.is_ascii_alphanumeric());
        assert!(!words.any(|word| word == "x18" || word == "w18"), "{listing}");
    }
}

#[test]
fn code_for_ios_needs_nothing_that_an_older_device_lacks() {
    let error = compile(&[affine(Cpu::NeonDot, 2, 12)], &Options { os: Os::Ios, ..Options::default() }).unwrap_err();
    assert!(error.to_string().contains("iOS"), "{error}");
}
