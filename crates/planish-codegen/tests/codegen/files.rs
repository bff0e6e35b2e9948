//! Other people's linkers, loaders and compilers accept the files that we write.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use object::{Object, ObjectSection, SectionKind};
use planish_codegen::{Header, Image, Options, Os, compile, weights_file_name};
use planish_kernel::{Arch, Cpu, Elem, Port};
use planish_testbed::{skip, tool};

use crate::{affine, archive_file, checked_image, library_file, object_file, port, random};

pub const STRICT: [&str; 4] = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"];

const TWO_MODELS: &str = r#"
#include <stdio.h>
#include "double_it.h"
#include "Triple.h"

static unsigned char workspace[TRIPLE_WORKSPACE_SIZE] __attribute__((aligned(TRIPLE_WORKSPACE_ALIGNMENT)));

int main(void)
{
    DOUBLE_IT_INPUT_0_TYPE x[DOUBLE_IT_INPUT_0_ELEMENTS] = {1, 2, 3}, y[3], z[3];
    if (!double_it_supported() || Triple_workspace_size() != sizeof workspace)
        return 1;
    double_it_init(workspace);
    if (double_it_invoke(x, y, workspace))
        return 1;
    Triple_init(workspace);
    if (Triple_invoke(y, z, workspace))
        return 1;
    printf("%d %d %d", z[0], z[1], z[2]);
    return 0;
}
"#;

pub fn run_in(directory: &Path, program: impl AsRef<std::ffi::OsStr>, args: &[&str]) -> Option<String> {
    tool(Command::new(program).args(args).current_dir(directory))
}

/// Links two models into one program as each kind of file, and runs it through `launcher`.
fn link_two_models(cpu: Cpu, compiler: &[&str], launcher: &[&str]) -> Option<()> {
    let directory = tempfile::tempdir().unwrap();
    let write = |name: &str, bytes: &[u8]| fs::write(directory.path().join(name), bytes).unwrap();
    write("main.c", TWO_MODELS.as_bytes());
    for (name, factor) in [("double_it", 2), ("Triple", 3)] {
        let image = checked_image(&affine(cpu, factor, 70_000));
        write(&format!("{name}.h"), image.header(name, false).unwrap().as_bytes());
        // Only the second model has its weights in files of their own.
        let image = if name == "Triple" { image.with_separate_weights() } else { image };
        write(&format!("{name}.o"), &object_file(&image, name));
        write(&format!("{name}.a"), &archive_file(&image, name));
        write(&format!("{name}.so"), &library_file(&image, name, &format!("{name}.so")));
        for code_file in ["Triple.o", "Triple.a", "Triple.so"].into_iter().filter(|_| name == "Triple") {
            let file = fs::File::create(directory.path().join(weights_file_name(code_file.as_ref()))).unwrap();
            image.write_weights(name, code_file.as_ref(), file).unwrap();
        }
    }
    for extension in ["o", "a", "so"] {
        let mut models = vec![format!("./double_it.{extension}"), format!("./Triple.{extension}")];
        models.extend((extension != "so").then(|| format!("./Triple.{extension}.weights")));
        let models: Vec<&str> = models.iter().map(String::as_str).collect();
        let rest = [&["main.c"], &models[..], &["-o", "main", "-Wl,--fatal-warnings,-rpath,$ORIGIN"]].concat();
        run_in(directory.path(), compiler[0], &[&compiler[1..], &STRICT, &rest].concat())?;
        assert_eq!(run_in(directory.path(), launcher[0], &[&launcher[1..], &["./main"]].concat())?, "96 192 288");

        for file in ["main", "double_it.so", "Triple.so", "Triple.so.weights"] {
            let headers = run_in(directory.path(), "readelf", &["-lW", file])?;
            let stack = headers.lines().find(|line| line.contains("GNU_STACK")).unwrap();
            assert!(stack.contains(" RW "), "the stack is executable: {stack}");
        }
    }
    Some(())
}

#[test]
fn two_models_link_into_one_c_or_cpp_program() {
    let Some(cpu) = planish_runtime::host_cpu().filter(|_| cfg!(target_os = "linux")) else {
        return skip("linking for the host needs Linux and a supported CPU").unwrap_or(());
    };
    link_two_models(cpu, &["cc", "-std=c99"], &["env"]);
    link_two_models(cpu, &["c++", "-std=c++11"], &["env"]);
}

#[test]
fn two_models_link_into_one_aarch64_program() {
    link_two_models(Cpu::NeonDot, &["aarch64-linux-gnu-gcc"], &["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]);
}

#[test]
fn a_shared_library_exports_four_functions_and_needs_nothing() {
    let bytes = library_file(&checked_image(&affine(Cpu::Avx2, 2, 12)), "m", "libm.so");
    let library = object::File::parse(&bytes[..]).unwrap();
    let symbols: Vec<_> = library.dynamic_symbols().collect();
    let names: Vec<&str> = symbols.iter().map(|symbol| object::ObjectSymbol::name(symbol).unwrap()).collect();
    assert_eq!(names, ["m_workspace_size", "m_supported", "m_init", "m_run"]);
    assert!(symbols.iter().all(object::ObjectSymbol::is_definition));
    assert!(library.sections().all(|section| section.kind() != SectionKind::Data));
}

#[test]
fn any_name_of_a_tensor_survives_in_the_header() {
    let name = "a\"b\\c??/ */ \n\u{7}1é%s";
    let scalar = Port {
        shape: Vec::new(),
        least_shape: Vec::new(),
        quantization: Some((1.0e-7, -128)),
        ..port(name, Elem::I8, 1)
    };
    let directory = tempfile::tempdir().unwrap();
    let header = Header { outputs: &[scalar], ..Header::default() };
    fs::write(directory.path().join("m.h"), header.text("m").unwrap()).unwrap();
    let main = r#"#include <stdio.h>
#include "m.h"
int main(void) {
    int shape[] = M_OUTPUT_0_SHAPE;
    printf("%s %g %d %d", M_OUTPUT_0_NAME, M_OUTPUT_0_SCALE, 1-M_OUTPUT_0_ZERO_POINT, shape[0]);
}
"#;
    fs::write(directory.path().join("main.c"), main).unwrap();
    if run_in(directory.path(), "cc", &[&STRICT[..], &["-std=c99", "main.c", "-o", "main"]].concat()).is_some() {
        assert_eq!(
            run_in(directory.path(), directory.path().join("main"), &[]).unwrap(),
            format!("{name} 1e-07 129 1")
        );
    }
    for bad in ["", "1st", "a-b", "é", "a b"] {
        assert!(header.text(bad).is_err());
    }
}

#[test]
fn a_listing_names_layers_and_statements() {
    for cpu in [Cpu::Avx2, Cpu::Neon] {
        let listing = checked_image(&affine(cpu, 2, 12)).listing("m").unwrap();
        assert!(listing.contains("// layer \"the layer\"\nm_kernel_0:\n") && listing.contains("\nm_run:\n"));
        assert!(listing.lines().any(|line| line.contains("add") && line.contains("= Add %")), "{listing}");
    }
}

pub fn rust_lld() -> Option<PathBuf> {
    let libraries = tool(Command::new("rustc").args(["--print", "target-libdir"]))?;
    Some(Path::new(libraries.trim()).with_file_name("bin").join("rust-lld"))
}

/// The linker must fill in every reference to data just as we do when we link for ourselves.
fn check_linked(image: &Image, linked: &[u8]) {
    let linked = object::File::parse(linked).unwrap();
    let section = |names: [&str; 2]| names.iter().find_map(|name| linked.section_by_name(name)).unwrap();
    let (text, data) = (section([".text", "__text"]), section([".rdata", "__const"]));
    assert!(data.address() % 64 == 0 && data.data().unwrap().starts_with(image.data()));
    assert!(image.arch() == Arch::X86_64 || text.address() % 4096 == 0);
    assert!(text.data().unwrap().starts_with(&image.code_with_data_at((data.address() - text.address()) as usize)));
}

#[test]
fn lld_links_objects_and_archives_for_apple_and_windows() {
    let Some(lld) = rust_lld() else { return };
    // The linker refuses an object for another platform, and warns of one for a later version.
    let darwin = |arch, platform| {
        let rest = "-dylib -fatal_warnings -sectalign __TEXT __text 1000 -u _m_run -o linked";
        format!("-flavor darwin -arch {arch} -platform_version {platform} {rest}")
    };
    let targets = [
        (Os::MacOs, Cpu::Avx2, darwin("x86_64", "macos 11.0 11.0")),
        (Os::MacOs, Cpu::NeonDot, darwin("arm64", "macos 11.0 11.0")),
        (Os::Ios, Cpu::Neon, darwin("arm64", "ios 12.0 12.0")),
        (Os::IosSimulator, Cpu::NeonDot, darwin("arm64", "ios-simulator 14.0 14.0")),
        (Os::Windows, Cpu::Avx512Vnni, "-flavor link /dll /noentry /machine:x64 /export:m_run /out:linked".into()),
    ];
    for (os, cpu, flags) in targets {
        // The second variant's data lies beyond the 24 bits of a Mach-O addend.
        let mut large = affine(cpu, 2, 9 << 20);
        let (varied, _) =
            (0..).map(|seed| random::case(cpu, seed)).find(|(p, _)| p.kernels[0].body.len() > 500).unwrap();
        (large.inputs, large.outputs) = (varied.inputs.clone(), varied.outputs.clone());
        let image = compile(&[large, varied], &Options { os, ..Options::default() }).unwrap();
        assert!(image.write_shared_library("m", "libm.so".as_ref(), std::io::sink()).is_err());
        assert!(image.with_separate_weights().write_object("m", std::io::sink()).is_err());

        for (file, bytes) in [("m.o", object_file(&image, "m")), ("m.a", archive_file(&image, "m"))] {
            let directory = tempfile::tempdir().unwrap();
            fs::write(directory.path().join(file), bytes).unwrap();
            let Some(_) = run_in(directory.path(), &lld, &flags.split(' ').chain([file]).collect::<Vec<_>>()) else {
                return;
            };
            check_linked(&image, &fs::read(directory.path().join("linked")).unwrap());
        }
    }
}
