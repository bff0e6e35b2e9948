//! Text in rows and columns, as a spreadsheet, a script or a person saves it.

use std::fs::File;
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytes;

use crate::formats::text;
use crate::limits;

/// How many rows tell the separator, the decimal mark and where the data starts.
const FIRST_ROWS: usize = 200;

/// Trimmed cells, of which the last is not empty.
pub(crate) type Row = Vec<String>;

pub(crate) struct CsvTable {
    path: PathBuf,
    separator: u8,
    has_decimal_commas: bool,
    pub first_rows: Vec<Row>,
}

impl CsvTable {
    /// Takes the first separator that splits most rows. Commas and spaces come last, since cells may hold them.
    pub fn open(path: &Path) -> Result<Self, String> {
        let mut table = Self::with_separator(path, b'\t')?;
        for separator in *b"\t;|, " {
            let tried = Self::with_separator(path, separator)?;
            // Spaces set off numbers, but not the words of a name.
            let splits = |row: &&Row| row.len() > 1 && (separator != b' ' || tried.numbers_in(row) > 0);
            if 2 * tried.first_rows.iter().filter(splits).count() >= tried.first_rows.len() {
                table = tried;
                break;
            }
        }
        if table.first_rows.iter().flatten().any(|cell| cell.contains('\0')) {
            return Err("this is not text; save it as CSV, in UTF-8".to_owned());
        }
        Ok(table)
    }

    fn with_separator(path: &Path, separator: u8) -> Result<Self, String> {
        let mut table = Self { path: path.to_owned(), separator, has_decimal_commas: false, first_rows: vec![] };
        for row in table.rows()?.take(FIRST_ROWS) {
            table.first_rows.push(row?);
            if table.first_rows.iter().map(Vec::len).sum::<usize>() > 1 << 20 {
                break;
            }
        }
        // In 1,234 the comma could set off thousands.
        let proves_it = |cell: &String| {
            let is_number = cell.replacen(',', ".", 1).parse::<f64>().is_ok();
            let is_fraction = |(whole, rest): (&str, &str)| rest.len() != 3 || matches!(whole, "0" | "-0");
            is_number && cell.split_once(',').is_some_and(is_fraction)
        };
        table.has_decimal_commas = table.first_rows.iter().flatten().any(proves_it);
        Ok(table)
    }

    /// All but the blank rows.
    pub fn rows(&self) -> Result<impl Iterator<Item = Result<Row, String>> + use<>, String> {
        let (file, separator) = (DecodeReaderBytes::new(File::open(&self.path).map_err(text)?), self.separator);
        let reader = csv::ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(file);
        let row = move |record: csv::Result<csv::ByteRecord>| {
            let record = record.map_err(text)?;
            if (record.as_slice().len() + record.len()) as u64 > limits::TEXT_BYTES {
                return Err(format!("a row is longer than the limit of {} bytes", limits::TEXT_BYTES));
            }
            let cells = record.iter().map(|cell| String::from_utf8_lossy(cell).trim().to_owned());
            let mut row: Row = cells.filter(|cell| separator != b' ' || !cell.is_empty()).collect();
            row.truncate(row.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1));
            Ok(row)
        };
        Ok(reader.into_byte_records().map(row).filter(|row| !row.as_ref().is_ok_and(Vec::is_empty)))
    }

    /// The first row below any titles and headings. A row of data has at least half as many numbers as any other, and is
    /// not short as a title is; or it stands just above such a row, and lacks values.
    pub fn first_data_row(&self) -> Option<usize> {
        let filled = |row: &Row| row.iter().filter(|cell| !cell.is_empty()).count();
        let widest = self.first_rows.iter().map(filled).max()?;
        let counts = |row: &Row| {
            let cells = row.iter().filter(|cell| !cell.is_empty());
            filled(row) > 2 && cells.enumerate().all(|(at, cell)| *cell == at.to_string())
        };
        let most = self.first_rows.iter().map(|row| self.numbers_in(row)).max()?.max(1);
        let is_data = |row: &Row| 2 * self.numbers_in(row) >= most && 2 * filled(row) > widest;
        let first = self.first_rows.iter().position(is_data)?;
        // Such are pandas' headings for an array. Above whole numbers, they may as well be data.
        let has_fractions = self.first_rows[first..].iter().flatten().any(|cell| cell.contains(['.', ',']));
        if counts(&self.first_rows[first]) && has_fractions {
            return Some(first + 1);
        }
        let incomplete = (0..first).rev().take_while(|&at| self.is_incomplete_data(at, widest));
        Some(incomplete.last().unwrap_or(first))
    }

    /// Whether a row with few numbers is a sample all the same. Taken for a heading, it would vanish without a word.
    fn is_incomplete_data(&self, at: usize, table_width: usize) -> bool {
        let is_wide = |row: &Row| 2 * row.len() > table_width;
        let is_word = |cell: &String| !is_number(cell) && !is_missing(cell) && !is_blank(cell);
        let is_heading = |row: &Row| 2 * row.iter().filter(|cell| is_word(cell)).count() > table_width;
        let row = &self.first_rows[at];
        let is_below_heading = self.first_rows[..at].iter().any(is_heading);
        if row.iter().any(is_word) {
            is_below_heading && is_wide(row) && row.iter().any(|cell| is_number(cell) || is_missing(cell))
        } else {
            // A row of dashes underlines a heading.
            (is_below_heading || is_wide(row)) && !row.iter().all(|cell| is_blank(cell))
        }
    }

    fn numbers_in(&self, row: &Row) -> usize {
        row.iter().filter(|cell| is_number(cell)).count()
    }

    pub fn number(&self, cell: &str) -> Result<f64, String> {
        let (mark, other, name) = if self.has_decimal_commas { (',', '.', "comma") } else { ('.', ',', "point") };
        if cell.contains(other) {
            return Err(format!("{cell:?} is ambiguous; write numbers with a decimal {name} and no other mark"));
        }
        cell.replace('\u{2212}', "-").replace(mark, ".").parse().map_err(|_| match cell {
            "" => "the cell is empty".to_owned(),
            _ => format!("{:?} is not a number", cell.chars().take(40).collect::<String>()),
        })
    }

    /// The position of a column that is given by its heading or its number from 1, and the row after that heading.
    pub fn column(&self, name: &str) -> Result<(usize, usize), String> {
        let numbered = name.parse::<usize>().ok().and_then(|number| Some((number.checked_sub(1)?, 0)));
        numbered.or_else(|| self.heading(&[name])).ok_or_else(|| format!("no column has the heading {name:?}"))
    }

    /// The column under the first of these headings that there is, and the row after it.
    pub fn heading(&self, names: &[&str]) -> Option<(usize, usize)> {
        names.iter().find_map(|name| {
            let is_it = |cell: &String| cell.trim_start_matches(['#', ' ']).eq_ignore_ascii_case(name);
            self.first_rows.iter().enumerate().find_map(|(at, row)| Some((row.iter().position(is_it)?, at + 1)))
        })
    }
}

pub(crate) fn cell(row: &Row, column: usize) -> &str {
    row.get(column).map_or("", String::as_str)
}

/// With either decimal mark.
pub(crate) fn is_number(cell: &str) -> bool {
    cell.replace('\u{2212}', "-").replace(',', ".").parse::<f64>().is_ok()
}

/// How R, pandas, spreadsheets and databases spell a missing value.
fn is_missing(cell: &str) -> bool {
    const SPELLINGS: [&str; 10] = ["NA", "N/A", "#N/A", "<NA>", "null", "None", "nil", "missing", "\\N", "?"];
    SPELLINGS.iter().any(|spelling| cell.eq_ignore_ascii_case(spelling))
}

fn is_blank(cell: &str) -> bool {
    cell.chars().all(|letter| letter == '-')
}
