//! The C that is written by hand. A file gets only the definitions that it uses.
//!
//! In the files of `c/`, each paragraph defines one function or struct, after those that it needs. A core has a file of its
//! own, which starts with an `#if`. A function there takes the place of the plain one of its name wherever that condition
//! holds, and the others in it are helpers of the next.

use std::collections::HashSet;

use planish_kernel::Core;

use super::helium;
use crate::routines::Layout;

const PLAIN: [&str; 6] = [
    include_str!("../c/scalars.c"),
    include_str!("../c/kernels.c"),
    include_str!("../c/sums.c"),
    include_str!("../c/stores.c"),
    include_str!("../c/windows.c"),
    include_str!("../c/softmax.c"),
];

fn tuned_files(core: Core) -> &'static [&'static str] {
    match core {
        Core::Plain | Core::RiscV => &[],
        Core::Thumb1 => &[include_str!("../c/thumb1.c")],
        Core::Dsp => &[include_str!("../c/dsp.c")],
        Core::Helium => &[include_str!("../c/helium.c"), include_str!("../c/helium_floats.c")],
    }
}

fn paragraphs(file: &str) -> impl Iterator<Item = &str> {
    file.trim_end().split("\n\n")
}

/// Macros that only its function uses may come first.
fn defined_by(paragraph: &str) -> Option<Declaration<'_>> {
    let is_heading =
        |line: &&str| ["PLANISH_", "static ", "struct ", "enum "].iter().any(|start| line.starts_with(start));
    names(paragraph.lines().find(is_heading)?).next()
}

/// Each plain paragraph, with the tuned ones that stand for it.
fn definitions(core: Core) -> Vec<(Option<Declaration<'static>>, String)> {
    let plain: Vec<&str> = PLAIN.into_iter().flat_map(paragraphs).collect();
    let mut definitions: Vec<_> = plain.iter().map(|&text| (defined_by(text), text.to_owned())).collect();
    for file in tuned_files(core) {
        let (mut paragraphs, mut tuned) = (paragraphs(file), Vec::new());
        let condition = paragraphs.next().unwrap_or_default();
        for paragraph in paragraphs {
            tuned.push(paragraph);
            if let Some((_, text)) = definitions.iter_mut().find(|(name, _)| *name == defined_by(paragraph)) {
                *text = format!("{condition}\n{}\n#else\n{text}\n#endif", std::mem::take(&mut tuned).join("\n\n"));
            }
        }
    }
    definitions
}

pub fn definitions_for(code: &[&str], core: Core) -> String {
    let (definitions, layout) = (definitions(core), Layout::of(core).definition());
    let mut wanted: HashSet<Declaration> = code.iter().flat_map(|text| names(text)).collect();
    let mut used = Vec::new();
    for (name, text) in definitions.iter().rev() {
        if name.as_ref().is_some_and(|name| wanted.contains(name)) {
            wanted.extend(names(text));
            used.push(text.as_str());
        }
    }
    used.extend(wanted.contains(&Declaration::Struct("tile")).then_some(layout.as_str()));
    let intrinsics = format!("{}\n#include <arm_mve.h>\n#endif", helium::CONDITION);
    used.extend((core == Core::Helium).then_some(intrinsics.as_str()));
    if used.iter().chain(code).any(|text| mentions_floats(text)) {
        used.push(include_str!("../c/strict_floats.c").trim_end());
    }
    used.push(include_str!("../c/prelude.c").trim_end());
    used.into_iter().rev().flat_map(|paragraph| [paragraph, "\n\n"]).collect()
}

/// Code that computes only with integers is right whatever the compiler does to floats.
fn mentions_floats(code: &str) -> bool {
    uncommented(code).any(|part| part.contains("float"))
}

fn uncommented(code: &str) -> impl Iterator<Item = &str> {
    code.split("*/").filter_map(|part| part.split("/*").next())
}

#[derive(PartialEq, Eq, Hash)]
enum Declaration<'t> {
    Function(&'t str),
    /// A struct or an enum.
    Struct(&'t str),
}

/// What the code calls or defines, in order. A struct that a function returns comes after that function.
fn names(code: &str) -> impl Iterator<Item = Declaration<'_>> {
    let is_separator = |letter: char| !letter.is_ascii_alphanumeric() && letter != '_';
    uncommented(code).flat_map(str::lines).flat_map(move |line| {
        let calls = line.match_indices('(').filter_map(move |(at, _)| line[..at].rsplit(is_separator).next());
        let structs = ["struct ", "enum "]
            .into_iter()
            .flat_map(move |keyword| line.split(keyword).skip(1))
            .filter_map(move |rest| rest.split(is_separator).next());
        calls.map(Declaration::Function).chain(structs.map(Declaration::Struct))
    })
}
