//! The C that is written by hand. A file gets only the definitions that it uses.
//!
//! In the files of `c/`, each paragraph defines one function or struct. A core has a file of its own, which starts with an
//! `#if`. A function there takes the place of the plain one of its name wherever that condition holds.

use std::collections::HashMap;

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
fn defined_by(paragraph: &str) -> Option<Declaration> {
    let is_heading =
        |line: &&str| ["PLANISH_", "static ", "struct ", "enum "].iter().any(|start| line.starts_with(start));
    names(paragraph.lines().find(is_heading)?).next()
}

/// The text of each definition: the plain one, the tuned one, or both with the condition that chooses.
fn definitions(core: Core) -> HashMap<Declaration, String> {
    let plain = PLAIN.into_iter().flat_map(paragraphs);
    let mut definitions: HashMap<_, _> = plain.filter_map(|text| Some((defined_by(text)?, text.to_owned()))).collect();
    for file in tuned_files(core) {
        let mut paragraphs = paragraphs(file);
        let condition = paragraphs.next().unwrap_or_default();
        for (name, tuned) in paragraphs.filter_map(|text| Some((defined_by(text)?, text))) {
            let otherwise = definitions.remove(&name).map(|plain| format!("#else\n{plain}\n")).unwrap_or_default();
            definitions.insert(name, format!("{condition}\n{tuned}\n{otherwise}#endif"));
        }
    }
    definitions
}

/// Moves what `code` names from `unused` to `used`, each after what it names in turn.
fn take_needed(code: &str, unused: &mut HashMap<Declaration, String>, used: &mut Vec<String>) {
    for name in names(code) {
        if let Some(text) = unused.remove(&name) {
            take_needed(&text, unused, used);
            used.push(text);
        }
    }
}

pub fn definitions_for(code: &[&str], core: Core) -> String {
    let (mut unused, mut used) = (definitions(core), Vec::new());
    for text in code {
        take_needed(text, &mut unused, &mut used);
    }
    let texts = || used.iter().map(String::as_str).chain(code.iter().copied());
    let mentions = |word: &str| texts().flat_map(uncommented).any(|part| part.contains(word));
    let mut opening = vec![include_str!("../c/prelude.c").trim_end().to_owned()];
    // Code that computes only with integers is right whatever the compiler does to floats.
    opening.extend(mentions("float").then(|| include_str!("../c/strict_floats.c").trim_end().to_owned()));
    opening.extend(mentions("32x4_t").then(|| format!("{}\n#include <arm_mve.h>\n#endif", helium::CONDITION)));
    let has_tiles = !unused.contains_key(&Declaration::Struct("tile".into()));
    opening.extend(has_tiles.then(|| Layout::of(core).definition()));
    opening.iter().chain(&used).flat_map(|paragraph| [paragraph, "\n\n"]).collect()
}

fn uncommented(code: &str) -> impl Iterator<Item = &str> {
    code.split("*/").filter_map(|part| part.split("/*").next())
}

#[derive(PartialEq, Eq, Hash)]
enum Declaration {
    Function(String),
    /// A struct or an enum.
    Struct(String),
}

/// What the code calls or defines, in order. A struct that a function returns comes after that function.
fn names(code: &str) -> impl Iterator<Item = Declaration> {
    let is_separator = |letter: char| !letter.is_ascii_alphanumeric() && letter != '_';
    uncommented(code).flat_map(str::lines).flat_map(move |line| {
        let calls = line.match_indices('(').filter_map(move |(at, _)| line[..at].rsplit(is_separator).next());
        let structs = ["struct ", "enum "]
            .into_iter()
            .flat_map(move |keyword| line.split(keyword).skip(1))
            .filter_map(move |rest| rest.split(is_separator).next());
        let (calls, structs) = (calls.map(str::to_owned), structs.map(str::to_owned));
        calls.map(Declaration::Function).chain(structs.map(Declaration::Struct))
    })
}
