//! Figures and tables as people read them.

use std::fmt;

pub(crate) fn bytes(count: u64) -> String {
    indicatif::HumanBytes(count).to_string()
}

pub(crate) fn count(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

pub(crate) fn time(microseconds: f64) -> String {
    if microseconds < 1e3 { format!("{microseconds:.2} µs") } else { format!("{:.2} ms", microseconds / 1e3) }
}

pub(crate) fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

pub(crate) fn decibels(ratio: f64) -> String {
    if ratio == crate::compare::fidelity::EXACT_DB { "exact".to_owned() } else { format!("{ratio:.1} dB") }
}

/// In three digits.
pub(crate) fn number(value: f32) -> String {
    match value.abs() {
        0.0 => "0".to_owned(),
        size @ 0.001..100_000.0 => format!("{value:.*}", (2.0 - size.log10().floor()).max(0.0) as usize),
        _ => format!("{value:.2e}"),
    }
}

/// For less and for more.
pub(crate) const SIZE_WORDS: [&str; 2] = ["smaller", "larger"];
pub(crate) const TIME_WORDS: [&str; 2] = ["faster", "slower"];

/// Such as `2.1x smaller`, unless the two are about the same.
pub(crate) fn change(before: f64, after: f64, [less, more]: [&str; 2]) -> Option<String> {
    match before / after {
        ratio if !ratio.is_normal() || (0.95..1.05).contains(&ratio) => None,
        ratio if ratio > 1.0 => Some(format!("{ratio:.1}x {less}")),
        ratio => Some(format!("{:.1}x {more}", 1.0 / ratio)),
    }
}

/// The first `length` letters of a name. Converters join the names of all that they fuse.
pub(crate) fn shortened(name: &str, length: usize) -> String {
    name.chars().take(length).chain(name.chars().nth(length).map(|_| '…')).collect()
}

/// Rows of cells. It prints with its columns lined up.
pub(crate) struct Table {
    /// A `<` or `>` for each column: the side that its cells keep to.
    pub sides: String,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(sides: &str, headings: &[&str]) -> Self {
        Self { sides: sides.to_owned(), rows: vec![headings.iter().map(|&heading| heading.to_owned()).collect()] }
    }

    pub fn push<const N: usize>(&mut self, row: [String; N]) {
        self.rows.push(row.into());
    }

    /// Drops the columns that have only a heading.
    pub fn without_empty_columns(mut self) -> Self {
        for column in (0..self.sides.len()).rev() {
            if self.rows.len() > 1 && self.rows[1..].iter().all(|row| row[column].is_empty()) {
                self.sides.remove(column);
                self.rows.iter_mut().for_each(|row| drop(row.remove(column)));
            }
        }
        self
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column: usize| self.rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let widths: Vec<usize> = (0..self.sides.len()).map(width).collect();
        for row in &self.rows {
            let pad = |((cell, &width), side): ((&String, &usize), char)| {
                let cell = cell.replace(char::is_control, "\u{fffd}");
                let space = " ".repeat(width - cell.chars().count());
                if side == '<' { format!("{cell}{space}") } else { format!("{space}{cell}") }
            };
            let cells: Vec<String> = row.iter().zip(&widths).zip(self.sides.chars()).map(pad).collect();
            writeln!(f, "{}", cells.join("  ").trim_end())?;
        }
        Ok(())
    }
}
