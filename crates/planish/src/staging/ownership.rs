//! Tells the files that planish wrote from the user's own.
//!
//! `compile -o libkws.so` also writes `kws.h`. Running it again must replace that header, but a `kws.h` that was written
//! by hand must survive. planish keeps no list of its outputs, which copying a folder would outdate. It goes by what
//! each kind of file says of itself, such as a header's first comment. Marks may be added here, but none may go, since
//! users still have files that carry them.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use memchr::memmem;
use planish_codegen::is_web_file;

/// The mark of a text file lies within so many bytes of its start.
const HEAD_BYTES: u64 = 4096;

/// How the first line of a C file starts, and how it ends.
const C_FIRST_LINES: &[(&str, &str)] = &[
    ("/* The interface of the compiled model `", "written by planish. */"),
    ("/* The compiled model `", "written by planish."),
    ("/* Runs the parts of `", "Written by planish. */"),
    ("/* The functions that you define, to run these parts of `", ""),
    ("/* A small thread pool for the run_parallel function of models that planish compiled.", ""),
    ("/* C11 and POSIX threads. Stages follow each other within microseconds,", ""),
];

/// Whether nothing of the user's is lost if an output takes this place.
pub(super) fn may_replace(path: &Path, new_contents: Option<&[u8]>) -> bool {
    if fs::symlink_metadata(path).is_err() {
        return true;
    }
    let is_empty = fs::metadata(path).is_ok_and(|file| file.is_file() && file.len() == 0);
    is_empty || was_written_by_planish(path) || new_contents.is_some_and(|new| check_contents(path, |old| old == new))
}

pub(super) fn was_written_by_planish(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default().to_string_lossy();
    match &*extension {
        "c" | "h" => {
            let head = head(path);
            let first_line = head.lines().next().unwrap_or_default();
            C_FIRST_LINES.iter().any(|(start, end)| first_line.starts_with(start) && first_line.ends_with(end))
        }
        "html" => {
            let head = head(path);
            head.contains(": planish report</title>") || head.contains(": planish placement</title>")
        }
        "cmake" => head(path).starts_with("# The compiled model `"),
        "toml" => head(path).starts_with("# Found by "),
        "json" => check_contents(path, is_manifest),
        "tflite" => check_contents(path, |bytes| contains(bytes, "Written by planish.\0")),
        "so" | "o" => check_contents(path, is_compiled_model),
        "weights" => {
            let head = head(path);
            head.starts_with("\x7fELF") && head.contains("_weights_") && head.contains(".weights\0")
        }
        "data" => head(path).as_bytes().starts_with(planish_onnx::DATA_FILE_MARK),
        "pir" => head(path).lines().any(|line| line.starts_with("side_file ")),
        "bin" => check_contents(path, |bytes| is_web_file(bytes) || is_side_file_of(&path.with_extension(""), bytes)),
        "wasm" => check_contents(path, is_web_file),
        "js" | "ts" => {
            let head = head(path);
            let first_line = head.lines().next().unwrap_or_default();
            first_line.starts_with("// The compiled model `") && first_line.contains("written by planish.")
        }
        _ => false,
    }
}

fn is_manifest(bytes: &[u8]) -> bool {
    let Ok(manifest) = serde_json::from_slice::<serde_json::Value>(bytes) else { return false };
    ["version", "name", "inputs", "outputs", "state", "parts", "tensors"].iter().all(|key| manifest.get(key).is_some())
}

/// A library that the user linked from a model has the same symbols, but also sections that only a C compiler makes.
fn is_compiled_model(bytes: &[u8]) -> bool {
    let has_interface = contains(bytes, "_workspace_size\0") && contains(bytes, "_supported\0");
    has_interface && !contains(bytes, ".comment\0") && !contains(bytes, "__gmon_start__\0")
}

/// A side file is bare numbers, but the `.pir` file beside it has its checksum.
fn is_side_file_of(text_file: &Path, bytes: &[u8]) -> bool {
    let checksum_line = format!("side_file {:08x}", crc32fast::hash(bytes));
    head(text_file).lines().any(|line| line == checksum_line)
}

fn contains(bytes: &[u8], mark: &str) -> bool {
    memmem::find(bytes, mark.as_bytes()).is_some()
}

/// False for what cannot be read. Only plain files are opened, since a pipe would block.
fn check_contents(path: &Path, holds: impl FnOnce(&[u8]) -> bool) -> bool {
    path.is_file() && planish_runtime::map_file(path).is_ok_and(|contents| holds(contents.as_ref()))
}

/// Empty for what cannot be read.
fn head(path: &Path) -> String {
    let mut bytes = vec![];
    if path.is_file() {
        let _ = File::open(path).and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut bytes));
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
