//! Tables of features. A sample is one row, or a window of rows in which each is a step in time.

use std::collections::VecDeque;

use planish_ir::{Dim, Shape};

use super::{Format, ReadContext, SampleVisitor, Survey};
use crate::bind::{self, Placing};
use crate::table::{CsvTable, Row, cell, is_number};
use crate::{Feed, limits, number};

pub(super) const FORMAT: Format =
    Format { name: "tables", extensions: &["csv", "tsv"], check: super::has_one_plain_input, survey, read };

/// How a table's rows become samples.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Windows {
    pub rows: usize,
    /// Rows from the start of one to the start of the next.
    pub step: usize,
}

impl Windows {
    const ONE_ROW: Self = Self { rows: 1, step: 1 };

    fn count(self, rows: usize) -> usize {
        rows.checked_sub(self.rows).map_or(0, |spare| spare / self.step + 1)
    }
}

struct Features {
    table: CsvTable,
    /// How many rows are titles and headings.
    above: usize,
    columns: Vec<usize>,
    /// A longer row has slipped.
    width: usize,
    windows: Windows,
    placing: Placing,
}

fn count_rows(table: &CsvTable, above: usize) -> Result<usize, String> {
    table.rows()?.skip(above).try_fold(0, |count, row| row.map(|_| count + 1))
}

fn features(context @ &ReadContext { path, feed, .. }: &ReadContext) -> Result<Features, String> {
    let (table, shape) = (CsvTable::open(path)?, &feed.inputs[0].ty.shape);
    let above = table.first_data_row().ok_or("there are no samples in it: no row of numbers")?;
    let (data, headings) = (&table.first_rows[above..], above.checked_sub(1).map(|at| &table.first_rows[at]));
    let width = data[0].len().max(data[data.len() / 2].len());
    let is_filled = |column: usize| data.iter().any(|row| !cell(row, column).is_empty());
    // pandas writes its index under an empty heading.
    let is_index = |column| column == 0 && headings.is_some_and(|row| row.len() == width && row[0].is_empty());
    let label = feed.label_column.as_ref().map(|name| table.column(name)).transpose();
    // The column may be one of the labels' own file.
    let label = label.unwrap_or_default().map(|(column, _)| column);
    let mut columns: Vec<usize> = (0..width).filter(|&column| is_filled(column) && !is_index(column)).collect();
    if !feed.columns.is_empty() {
        columns = feed.columns.iter().map(|name| Ok(table.column(name)?.0)).collect::<Result<_, String>>()?;
    } else if bind::with_unit_batch(shape).is_none() || place_row(shape, columns.len()).is_none() {
        columns.retain(|&column| Some(column) != label);
    }
    if let Some(placing) = place_row(shape, columns.len()) {
        return Ok(Features { table, above, columns, width, windows: Windows::ONE_ROW, placing });
    }

    // A logger adds its clock, and often a word for what was going on.
    let is_clock = |column| heading_rows(&table, above, width).any(|row| is_time(cell(row, column)));
    let has_numbers = |column| data.iter().any(|row| is_number(cell(row, column)));
    let all = columns.len();
    if feed.columns.is_empty() {
        columns.retain(|&column| has_numbers(column) && !is_clock(column));
    }
    let Some((rows, placing)) = place_window(context, columns.len(), count_rows(&table, above)?) else {
        let besides = if columns.len() < all { " besides times and words" } else { "" };
        let found = format!("rows have {} values{besides}", columns.len());
        return Err(feed.about(
            0,
            format_args!("its shape is {shape}, but {found}; see --columns, --label-column and --window-step"),
        ));
    };
    limits::elements(&placing.sizes)?;
    let windows = Windows { rows, step: feed.window_step.unwrap_or(rows) };
    Ok(Features { table, above, columns, width, windows, placing })
}

/// The rows above the data that are not titles: headings, and perhaps units.
fn heading_rows(table: &CsvTable, above: usize, width: usize) -> impl Iterator<Item = &Row> {
    table.first_rows[..above].iter().filter(move |row| 2 * row.len() > width)
}

/// Whether a heading, such as `Time (s)` or `timestamp_ms`, is that of a logger's clock.
fn is_time(heading: &str) -> bool {
    const WORDS: [&str; 10] =
        ["t", "ts", "time", "timestamp", "date", "datetime", "ms", "millis", "seconds", "elapsed"];
    let first_word = heading.split(|letter: char| !letter.is_alphanumeric()).find(|word| !word.is_empty());
    first_word.is_some_and(|word| WORDS.iter().any(|known| word.eq_ignore_ascii_case(known)))
}

fn place_row(shape: &Shape, values: usize) -> Option<Placing> {
    let folded = bind::with_unit_batch(shape).filter(|sizes| limits::elements(sizes) == Ok(values));
    folded.map(Placing::as_it_is).or_else(|| bind::one_sample(shape, &[values], None).ok())
}

/// How many rows fill the input, if one of its axes can be time and any other has an entry for each column.
fn place_window(context: &ReadContext, columns: usize, file_rows: usize) -> Option<(usize, Placing)> {
    let shape = &context.feed.inputs[0].ty.shape;
    let is_batch = |axis: usize| axis == 0 && shape.rank() > 1 && shape[0].is_open();
    let long: Vec<usize> = (0..shape.rank()).filter(|&axis| shape[axis] != Dim::Fixed(1) && !is_batch(axis)).collect();
    // Rows that fill a fixed batch are samples of their own.
    if shape.rank() > 1 && long.first() == Some(&0) && context.feed.window_step.is_none() {
        return None;
    }
    let has_columns = |axis: usize| shape[axis] == Dim::Fixed(columns);
    let (time, is_time_last) = match long[..] {
        [time, channels] if has_columns(channels) => (time, false),
        [channels, time] if has_columns(channels) => (time, true),
        [time] if columns == 1 => (time, false),
        [all] if columns > 1 => return place_flat_window(context, shape[all].fixed()?, columns, file_rows),
        _ => return None,
    };
    let rows = shape[time].fixed().unwrap_or(file_rows);
    let mut sizes: Vec<usize> = shape.iter().map(|dim| dim.fixed().unwrap_or(1)).collect();
    sizes[time] = rows;
    (rows > 0).then_some((rows, Placing { sizes, transpose: is_time_last.then_some((rows, columns)) }))
}

/// An input of one long axis may take a window row after row. But a table that lacks some features would fit by chance,
/// so there must be a sign that it is meant so: a step, or many files of just one window each.
fn place_flat_window(
    context: &ReadContext,
    values: usize,
    columns: usize,
    file_rows: usize,
) -> Option<(usize, Placing)> {
    let (feed, rows) = (context.feed, values / columns);
    let is_meant = feed.window_step.is_some() || (!context.is_alone && rows == file_rows);
    let placing = place_row(&feed.inputs[0].ty.shape, values)?;
    (is_meant && rows > 0 && rows * columns == values).then_some((rows, placing))
}

fn survey(context: &ReadContext) -> Result<Survey, String> {
    let features = features(context)?;
    let (rows, windows) = (count_rows(&features.table, features.above)?, features.windows);
    if rows > 0 && rows < windows.rows {
        return Err(context
            .feed
            .about(0, format_args!("it takes {} rows at a time, but there are {rows}", windows.rows)));
    }
    let Features { table, above, width, columns, placing, .. } = features;
    let named = heading_rows(&table, above, width).next().filter(|_| context.feed.columns.is_empty());
    let headings: Vec<String> =
        named.iter().flat_map(|row| columns.iter().map(|&at| cell(row, at).to_owned())).collect();
    let remark = remark(context.feed, &headings, windows);
    let survey = Survey::of(windows.count(rows), vec![placing.sizes]);
    Ok(Survey { remark, headings, windows: Some(windows).filter(|windows| windows.rows > 1), ..survey })
}

fn remark(feed: &Feed, headings: &[String], windows: Windows) -> Option<String> {
    let of_columns = (!headings.is_empty()).then(|| {
        let first = &headings[..headings.len().min(8)];
        format!("the features start with the columns {first:?}; if the model wants others, give --columns")
    });
    let is_cut = windows.rows > 1 && bind::with_unit_batch(&feed.inputs[0].ty.shape).is_some();
    let Windows { rows, step } = windows;
    let of_rows =
        is_cut.then(|| format!("a sample is a whole window of {rows} rows, and one starts every {step} rows"));
    [of_rows, of_columns].into_iter().flatten().reduce(|first, second| format!("{first}; {second}"))
}

fn read(context: &ReadContext, places: &[usize], visit: SampleVisitor) -> Result<(), String> {
    let Features { table, above, columns, width, windows, placing } = features(context)?;
    let values = |row: &Row| {
        if row.len() > width {
            return Err(format!("its row has {} cells, but others have {width}", row.len()));
        }
        let value = |&at: &usize| table.number(cell(row, at)).map_err(|why| format!("column {}: {why}", at + 1));
        columns.iter().map(|at| value(at).map(f64::to_le_bytes)).collect::<Result<Vec<_>, _>>()
    };
    let sample = |window: &VecDeque<Row>| {
        let in_row = |at: usize, why| if windows.rows > 1 { format!("row {at} of its window, {why}") } else { why };
        let rows = window.iter().enumerate().map(|(at, row)| values(row).map_err(|why| in_row(at, why)));
        let bytes = rows.collect::<Result<Vec<_>, _>>()?.concat();
        Ok(vec![context.feed.tensor(0, number::Format::F64, bytes.as_flattened(), &placing)?])
    };
    let (mut rows, mut window, mut next_row) = (table.rows()?.skip(above), VecDeque::new(), 0);
    for &place in places {
        let end = place * windows.step + windows.rows;
        for _ in next_row..end {
            let Some(row) = rows.next() else { return Ok(()) };
            if window.len() == windows.rows {
                window.pop_front();
            }
            window.push_back(row?);
        }
        next_row = end;
        if visit(sample(&window)).is_break() {
            break;
        }
    }
    Ok(())
}
