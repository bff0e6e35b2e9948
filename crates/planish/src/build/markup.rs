//! Names, cells and tables as HTML.

use html_escape::encode_quoted_attribute as escape;

use crate::names;
use crate::text::{self, Table};

/// A longer name is shortened, and shown whole on hover.
const NAME_LENGTH: usize = 72;
/// A table starts with this many rows, as `report.css` has it.
const FIRST_ROWS: usize = 12;

pub(super) struct Names<'a> {
    whole: Vec<&'a str>,
    short: Vec<String>,
}

impl<'a> Names<'a> {
    pub fn new(whole: Vec<&'a str>) -> Self {
        Self { short: names::shortened_together(&whole, NAME_LENGTH), whole }
    }

    /// Lines break between its parts.
    pub fn html(&self, at: usize) -> String {
        let parts: Vec<_> = names::parts(&self.short[at]).map(escape).collect();
        format!("<code title=\"{}\">{}</code>", escape(self.whole[at]), parts.join("<wbr>"))
    }
}

/// A cell that sorts by `value`.
pub(super) fn figure(value: f64, shown: &str) -> String {
    format!("<td class=\"figure\" data-value=\"{value}\">{shown}</td>")
}

/// A cell with a share, and a bar that is full at the `largest`.
pub(super) fn bar(share: f64, largest: f64) -> String {
    let width = if largest > 0.0 { 3.5 * share / largest } else { 0.0 };
    let shown = text::percent(share);
    format!("<td data-value=\"{share}\" class=\"share\"><i style=\"width:{width:.2}rem\"></i>{shown}</td>")
}

fn class(side: char) -> &'static str {
    if side == '>' { " class=\"figure\"" } else { "" }
}

/// A table that sorts by any column, and shows all of its rows only on request.
pub(super) fn sortable(id: &str, sides: &str, headings: &[&str], rows: &[String]) -> String {
    let heading = |(heading, side)| format!("<th{}><button>{heading}</button></th>", class(side));
    let headings: String = headings.iter().zip(sides.chars()).map(heading).collect();
    let switch = format!("<label><input type=\"checkbox\"> Show all {} rows</label>", rows.len());
    format!(
        "<div class=\"folded\"><div class=\"wide\"><table id=\"{id}\"><thead><tr>{headings}</tr></thead>\n\
         <tbody>\n{}</tbody></table></div>{}</div>\n",
        rows.concat(),
        if rows.len() > FIRST_ROWS { &switch } else { "" }
    )
}

pub(crate) fn table(table: &Table) -> String {
    let row = |(index, row): (usize, &Vec<String>)| {
        let tag = if index == 0 { "th" } else { "td" };
        let cell = |(cell, side): (&String, char)| format!("<{tag}{}>{}</{tag}>", class(side), escape(cell));
        format!("<tr>{}</tr>\n", row.iter().zip(table.sides.chars()).map(cell).collect::<String>())
    };
    table.rows.iter().enumerate().map(row).collect()
}
