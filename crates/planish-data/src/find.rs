//! Which files a path, a folder or a pattern stands for.

use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use crate::Error;
use crate::formats::{Format, formats};

pub(crate) struct Found {
    pub format: &'static Format,
    pub files: Vec<PathBuf>,
    /// Of other formats, or of none.
    pub strays: Vec<PathBuf>,
}

/// The files that [`Samples::open`](crate::Samples::open) reads.
pub fn sample_files(path: &Path, labels: Option<&Path>, has_tokenizer: bool) -> Result<Vec<PathBuf>, Error> {
    Ok(find(path, labels, has_tokenizer)?.files)
}

/// Takes the format that most files have, not counting that of the `labels`.
pub(crate) fn find(path: &Path, labels: Option<&Path>, has_tokenizer: bool) -> Result<Found, Error> {
    let mut files = files_at(path)?;
    if let Some(labels) = labels.filter(|_| files.len() > 1).and_then(|labels| labels.canonicalize().ok()) {
        let is_labels = |file: &Path| file.canonicalize().is_ok_and(|file| file == labels);
        files.retain(|file| file.file_name() != labels.file_name() || !is_labels(file));
    }
    let formats = formats(has_tokenizer);
    let counts = formats.iter().map(|format| (format, files.iter().filter(|file| format.has(file)).count()));
    // Of equals the last wins, and it should be the first.
    let Some((format, 1..)) = counts.rev().max_by_key(|&(_, count)| count) else {
        let known: Vec<_> = formats.iter().flat_map(|format| format.extensions).copied().collect();
        let (known, text) = (known.join(", ."), if has_tokenizer { "" } else { ", or in .txt with --tokenizer" });
        return Err(Error::new(path, format_args!("no samples; their names must end in .{known}{text}")));
    };
    let (files, strays) = files.into_iter().partition(|file| format.has(file));
    Ok(Found { format, files, strays })
}

/// Every file at `path`, in natural order: `2.png` comes before `10.png`. Hidden ones in folders are left out.
fn files_at(path: &Path) -> Result<Vec<PathBuf>, Error> {
    let roots = match as_pattern(path) {
        Some(pattern) => {
            let options =
                glob::MatchOptions { case_sensitive: false, require_literal_leading_dot: true, ..Default::default() };
            let matches = glob::glob_with(&pattern, options).map_err(|error| Error::new(path, error))?;
            matches.collect::<Result<_, _>>().map_err(|error| Error::new(path, error))?
        }
        None => vec![path.to_owned()],
    };
    let mut files = vec![];
    for root in roots {
        for entry in WalkDir::new(&root).follow_links(true).into_iter().filter_entry(is_visible) {
            match entry {
                Ok(entry) if entry.file_type().is_file() => files.push(entry.into_path()),
                Ok(_) => {}
                // A dangling link counts as a file, which fails only if it is read.
                Err(error) if error.depth() > 0 && error.path().is_some_and(Path::is_symlink) => {
                    files.extend(error.path().map(Path::to_owned));
                }
                Err(error) => {
                    let reason = error.io_error().map_or_else(|| error.to_string(), ToString::to_string);
                    return Err(Error::new(error.path().unwrap_or(&root), reason));
                }
            }
        }
    }
    alphanumeric_sort::sort_path_slice(&mut files);
    files.dedup();
    Ok(files)
}

/// The pattern that a path is, if it is one. A folder that exists, such as `photos[2024]`, stands for itself.
fn as_pattern(path: &Path) -> Option<String> {
    let folder = path.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new(""));
    let rest = path.strip_prefix(folder).ok()?.to_str().filter(|rest| rest.contains(['*', '?', '[']))?;
    Path::new(&glob::Pattern::escape(folder.to_str()?)).join(rest).into_os_string().into_string().ok()
}

pub(crate) fn is_visible(entry: &DirEntry) -> bool {
    entry.depth() == 0 || !(entry.file_name().as_encoded_bytes().starts_with(b".") || entry.file_name() == "__MACOSX")
}
