//! Shortens the names of layers so that they still tell the layers apart.
//!
//! Exporters name a layer by its path, or by the paths of all that they fused into it. Most parts of such a name are in many
//! others too, and say little. So those are left out first, as a search engine leaves out common words:
//!
//! ```text
//! /encoder/layer.5/attention/self/query/MatMul   =>   …layer.5/…query/MatMul
//! ```

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

/// Each name in at most `length` letters, unless it would then look like another.
pub(crate) fn shortened_together(names: &[&str], length: usize) -> Vec<String> {
    let distinct: HashSet<&str> = names.iter().copied().collect();
    let mut holders: HashMap<&str, usize> = HashMap::new();
    for name in &distinct {
        let words: HashSet<&str> = parts(name).map(word).collect();
        words.into_iter().for_each(|word| *holders.entry(word).or_default() += 1);
    }
    let short: HashMap<&str, String> = distinct.iter().map(|&name| (name, shorten(name, length, &holders))).collect();
    let mut takers: HashMap<&str, usize> = HashMap::new();
    short.values().for_each(|short| *takers.entry(short).or_default() += 1);
    names.iter().map(|&name| if takers[&*short[name]] == 1 { short[name].clone() } else { name.to_owned() }).collect()
}

const SEPARATORS: [char; 2] = ['/', ';'];

/// Each with the separator that follows it.
pub(crate) fn parts(name: &str) -> impl Iterator<Item = &str> {
    name.split_inclusive(SEPARATORS)
}

fn word(part: &str) -> &str {
    part.trim_end_matches(SEPARATORS)
}

fn shorten(name: &str, length: usize, holders: &HashMap<&str, usize>) -> String {
    if name.chars().count() <= length {
        return name.to_owned();
    }
    let (parts, mut seen) = (parts(name).collect::<Vec<_>>(), HashSet::new());
    let mut rarest_first: Vec<usize> = (0..parts.len()).filter(|&at| seen.insert(word(parts[at]))).collect();
    // A path ends in what is its own, but a list of fused names starts with it.
    let is_list = name.contains(';');
    rarest_first.sort_by_key(|&at| (holders[word(parts[at])], Reverse(if is_list { 0 } else { at })));
    let (mut kept, mut best) = (vec![], None);
    for at in rarest_first {
        kept.insert(kept.partition_point(|&other| other < at), at);
        let text = with_gaps(&parts, &kept);
        if text.chars().count() > length {
            return best.unwrap_or_else(|| without_middle(&text, length));
        }
        best = Some(text);
    }
    best.unwrap_or_default()
}

/// The parts at these rising positions, with a mark wherever others are missing.
fn with_gaps(parts: &[&str], kept: &[usize]) -> String {
    let (mut text, mut next) = (String::new(), 0);
    for &at in kept {
        text += if at > next { "…" } else { "" };
        text += parts[at];
        next = at + 1;
    }
    text + if next < parts.len() { "…" } else { "" }
}

fn without_middle(text: &str, length: usize) -> String {
    let letters: Vec<char> = text.chars().collect();
    let (head, tail) = (&letters[..length / 3], &letters[letters.len() + length / 3 + 1 - length..]);
    head.iter().chain(&['…']).chain(tail).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_that_differ_are_kept() {
        let name = |layer: usize, kind: &str| format!("/model/encoder/layer.{layer}/attention/self/{kind}/MatMul");
        let names = [name(4, "query"), name(4, "key"), name(5, "query"), name(5, "key"), "head".to_owned()];
        let short = shortened_together(&names.each_ref().map(String::as_str), 24);
        assert_eq!(short[2..], ["…layer.5/…query/MatMul", "…layer.5/…key/MatMul", "head"]);
    }

    #[test]
    fn names_stay_distinct_whatever_they_look_like() {
        let long = |middle: &str| format!("{0}{middle}{0}", "é".repeat(30));
        let names = [long("a"), long("b"), "x".repeat(40) + "1", "/;".repeat(30), String::new()];
        let short = shortened_together(&names.each_ref().map(String::as_str), 20);
        assert_eq!(short.iter().collect::<HashSet<_>>().len(), names.len());
        assert!(short[2..].iter().all(|name| name.chars().count() <= 20) && short[2].ends_with("x1"), "{short:?}");
    }
}
