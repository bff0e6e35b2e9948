//! Models as other frameworks keep them: a Hugging Face folder, which may hold an ONNX file, and files that must be
//! exported first.

use std::fs;
use std::path::{Path, PathBuf};

use super::load::has_extension;
use crate::{ErrorKind, Result};

const FROM_FOLDER: &str = "optimum-cli export onnx --model FOLDER exported";

/// Files that hold weights, but no graph that planish can read, and the line that exports each. `PATH` is the file in
/// Python, and `FOLDER` its folder in a shell.
const EXPORT_LINES: &[(&[&str], &str)] = &[
    (&["keras", "h5", "hdf5"], r#"keras.saving.load_model(PATH).export("saved_model")"#),
    (&["pt", "pth"], r#"torch.onnx.export(model.eval(), (example_input,), "model.onnx")"#),
    (&["pt2"], r#"torch.onnx.export(torch.export.load(PATH), f="model.onnx")"#),
    (&["safetensors"], FROM_FOLDER),
    (&["gguf"], "optimum-cli export onnx --model HUB_NAME_OF_THE_MODEL_THAT_IT_WAS_MADE_FROM exported"),
];

fn is_saved_model(folder: &Path) -> bool {
    folder.join("saved_model.pb").exists()
}

/// The file that a path stands for. A folder that is no SavedModel stands for its ONNX file, if it has one.
pub(super) fn model_file(path: &Path) -> Result<PathBuf> {
    if !path.is_dir() || is_saved_model(path) {
        return Ok(path.to_owned());
    }
    let entries = [path.to_owned(), path.join("onnx")].into_iter().flat_map(fs::read_dir).flatten().flatten();
    let is_hidden = |entry: &fs::DirEntry| entry.file_name().as_encoded_bytes().starts_with(b".");
    let mut files: Vec<PathBuf> = entries.filter(|entry| !is_hidden(entry)).map(|entry| entry.path()).collect();
    files.retain(|file| has_extension(file, "onnx") && file.is_file());
    files.sort();
    // Beside `model.onnx` lie its quantized and optimized variants.
    match (files.iter().find(|file| file.ends_with("model.onnx")), &files[..]) {
        (Some(file), _) | (None, [file]) => Ok(file.clone()),
        (None, []) => Ok(path.to_owned()),
        (None, _) => {
            let listed: String = files.iter().map(|file| format!("\n  {}", file.display())).collect();
            Err(ErrorKind::Usage.in_file(path, format_args!("this folder has several ONNX models; name one:{listed}")))
        }
    }
}

/// Fails with the line that exports the model, if it needs one.
pub(super) fn refuse(path: &Path) -> Result<()> {
    let (reason, line, folder) = if path.is_dir() {
        if is_saved_model(path) || !path.join("config.json").exists() {
            return Ok(());
        }
        // Keras's own folders have a `config.json` too.
        let line = if path.join("model.weights.h5").exists() { EXPORT_LINES[0].1 } else { FROM_FOLDER };
        ("this folder has no ONNX file and is no SavedModel", line, path)
    } else {
        let is_of = |extensions: &[&str]| extensions.iter().any(|extension| has_extension(path, extension));
        let Some(&(_, line)) = EXPORT_LINES.iter().find(|(extensions, _)| is_of(extensions)) else { return Ok(()) };
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        ("only its own framework can run this file", line, folder)
    };
    let line = match line.contains("PATH") {
        true => line.replace("PATH", &format!("{path:?}")),
        false => line.replace("FOLDER", &format!("'{}'", folder.to_string_lossy().replace('\'', r"'\''"))),
    };
    Err(ErrorKind::Model.in_file(path, format_args!("{reason}; export the model first:\n  {line}")))
}
