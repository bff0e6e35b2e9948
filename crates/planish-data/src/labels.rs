//! The right class of each sample: from an array, a table, or the subfolder that its file is in.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs;
use std::path::{self, Path};

use planish_ir::{DType, Type};
use walkdir::WalkDir;

use crate::array::ArrayFile;
use crate::formats::text;
use crate::table::{CsvTable, Row, cell};
use crate::{Error, Feed, Input, Samples, Windows, find, limits};

const HEADINGS: &[&str] = &["label", "labels", "class", "class_id", "target", "category", "y"];

/// Whether an array's name, such as `labels` or `y_test`, says that it holds labels.
pub(crate) fn is_label_name(name: &str) -> bool {
    name.split(['_', '-', ' '])
        .any(|word| HEADINGS.iter().chain(&["targets"]).any(|known| word.eq_ignore_ascii_case(known)))
}

/// Where labels are, and what they must fit.
pub struct LabelReader<'a> {
    pub path: &'a Path,
    /// A table's column, by its heading or its number from 1; or an array of an `.npz` file, by its name.
    pub column: Option<&'a str>,
    /// Added to each label.
    pub offset: i64,
    pub classes: usize,
    /// The shape of one sample's labels.
    pub dims: &'a [usize],
    /// The samples' files, if they have any, each with its number of samples.
    pub files: &'a [(&'a Path, usize)],
    pub samples: usize,
    /// How the samples are cut from their table, if each is several rows.
    pub windows: Option<Windows>,
}

#[derive(Debug)]
pub struct Labels {
    /// Those of each sample in turn, all below the number of classes.
    pub classes: Vec<usize>,
    /// What was assumed, for a person to check.
    pub remarks: Vec<String>,
}

impl LabelReader<'_> {
    pub fn read(&self) -> Result<Labels, Error> {
        let (mut remarks, blame) = (vec![], |reason| Error::new(self.path, reason));
        let extension = self.path.extension().unwrap_or_default();
        let found = if ["npy", "npz"].iter().any(|known| extension.eq_ignore_ascii_case(known)) {
            self.check_order(&mut remarks);
            self.in_array()?
        } else if self.dims.iter().any(|&size| size != 1) {
            return Err(blame(format!("each sample needs labels of shape {:?}; save them as .npy", self.dims)));
        } else if self.path.is_dir() {
            self.by_folder(&mut remarks).map_err(blame)?
        } else {
            self.in_table(&mut remarks).map_err(blame)?
        };
        Ok(Labels { remarks, ..self.check(&found)? })
    }

    /// Takes labels that are in memory.
    pub fn check(&self, found: &[i64]) -> Result<Labels, Error> {
        let rows = self.dims.iter().product::<usize>().max(1);
        let class = |(at, &label): (usize, &i64)| {
            usize::try_from(label.saturating_add(self.offset)).ok().filter(|&class| class < self.classes).ok_or_else(
                || {
                    let (sample, last) = (at / rows, self.classes - 1);
                    format!("sample {sample} has label {label}, but classes are 0 to {last}; see --label-offset")
                },
            )
        };
        let counted = self.check_count(found.len() / rows).and(self.check_count(found.len().div_ceil(rows)));
        let classes = counted.and_then(|()| found.iter().enumerate().map(class).collect());
        Ok(Labels { classes: classes.map_err(|reason| Error::new(self.path, reason))?, remarks: vec![] })
    }

    fn check_count(&self, found: usize) -> Result<(), String> {
        match found == self.samples {
            true => Ok(()),
            false => Err(format!("it has labels for {found} samples, but there are {}", self.samples)),
        }
    }

    /// Labels that go by position were listed in some order of the files, and there are two common ones.
    fn check_order(&self, remarks: &mut Vec<String>) {
        if let Some([(first, _), (second, _)]) = self.files.array_windows().find(|[a, b]| a.0 > b.0) {
            let (first, second) = (first.display(), second.display());
            remarks.push(format!("labels go by position, with {first} before {second}; name the files to be sure"));
        }
    }

    fn array_name(&self) -> Result<String, String> {
        let keys = ArrayFile::open(self.path).map_err(text)?.keys();
        if keys.len() == 1 && !self.is_own_file() {
            return Ok("labels".to_owned());
        }
        let is_meant = |key: &&String| self.column.map_or_else(|| is_label_name(key), |name| *key == name);
        match keys.iter().filter(is_meant).collect::<Vec<_>>()[..] {
            [name] => Ok(name.clone()),
            _ => Err(format!("it has the arrays {keys:?}; name that of the labels with --label-column")),
        }
    }

    fn is_own_file(&self) -> bool {
        self.files.iter().any(|&(file, _)| file == self.path)
    }

    /// Of classes, or one-hot.
    fn in_array(&self) -> Result<Vec<i64>, Error> {
        let name = self.array_name().map_err(|why| Error::new(self.path, why))?;
        let open = |dims: &[usize]| {
            let input = Input { name: name.clone(), ty: Type::new(DType::I64, dims) };
            let feed = Feed::new(vec![input], Default::default(), None).map_err(|why| Error::new(self.path, why))?;
            let array = Samples::open(self.path, None, feed)?;
            self.check_count(array.count()).map_err(|why| Error::new(self.path, why)).map(|()| array)
        };
        let (array, is_one_hot) = match open(self.dims) {
            Ok(array) => (array, false),
            Err(error) => (open(&[self.dims, &[self.classes]].concat()).map_err(|_| error)?, true),
        };
        let mut found = vec![];
        array.walk(&(0..self.samples).collect::<Vec<_>>(), |sample, tensors| {
            let tensor = tensors?.remove(0);
            if !is_one_hot {
                found.extend_from_slice(tensor.values::<i64>());
                return Ok(());
            }
            for row in tensor.values::<i64>().chunks(self.classes) {
                let hot: Vec<usize> = (0..row.len()).filter(|&class| row[class] != 0).collect();
                let [class] = hot[..] else { return Err(array.blame(sample, "its row does not mark one class")) };
                found.push(class as i64);
            }
            Ok(())
        })?;
        Ok(found)
    }

    fn by_folder(&self, remarks: &mut Vec<String>) -> Result<Vec<i64>, String> {
        let root = path::absolute(self.path).map_err(text)?;
        let folder_of = |&(file, _): &(&Path, usize)| {
            let whole = path::absolute(file).map_err(text)?;
            let folder = whole.strip_prefix(&root).ok().and_then(|inner| inner.parent()?.iter().next());
            let folder = folder.ok_or_else(|| format!("{} is in none of its subfolders", file.display()))?;
            Ok(folder.to_string_lossy().into_owned())
        };
        let names = self.for_each_sample(self.files.iter().map(folder_of).collect::<Result<_, String>>()?);
        self.check_count(names.len())?;
        let entries = WalkDir::new(&root).max_depth(1).into_iter().filter_entry(find::is_visible).flatten();
        let folders = entries.filter(|entry| entry.depth() == 1 && entry.path().is_dir());
        self.number(&names, folders.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect(), remarks)
    }

    fn for_each_sample(&self, of_files: Vec<String>) -> Vec<String> {
        of_files
            .into_iter()
            .zip(self.files)
            .flat_map(|(label, &(_, count))| std::iter::repeat_n(label, count))
            .collect()
    }

    fn in_table(&self, remarks: &mut Vec<String>) -> Result<Vec<i64>, String> {
        let is_own_file = self.is_own_file();
        if !is_own_file && fs::metadata(self.path).map_err(text)?.len() > limits::TEXT_BYTES {
            return Err(format!("it is larger than the limit of {} bytes; save labels as .npy", limits::TEXT_BYTES));
        }
        let table = CsvTable::open(self.path)?;
        let named = self.column.map(|name| table.column(name)).transpose()?.or_else(|| table.heading(HEADINGS));
        let labels = match (self.file_column(&table, named.map(|(column, _)| column)), &table.first_rows[..]) {
            (Some(files), _) => {
                let column = named.map_or_else(|| only_column(&table, Some(files)), |(column, _)| Ok(column))?;
                self.by_file_name(&table, files, column)?
            }
            (None, [all]) if named.is_none() => all.clone(),
            (None, _) => {
                self.check_order(remarks);
                let (column, above) = named.map_or_else(|| only_column(&table, None).map(|column| (column, 0)), Ok)?;
                let above = table.first_data_row().filter(|_| is_own_file).unwrap_or(above);
                let cells = table.rows()?.skip(above).map(|row| Ok(cell(&row?, column).to_owned()));
                let mut cells = cells.collect::<Result<Vec<_>, String>>()?;
                if let Some(windows) = self.windows.filter(|_| is_own_file) {
                    cells = cells.windows(windows.rows).step_by(windows.step).map(most_common).collect();
                }
                // What is above the first number is a title or a heading, but only if the count is then right.
                let extra = cells.len().saturating_sub(self.samples);
                if cells[..extra].iter().all(|cell| whole(cell).is_none() && !cells[extra..].contains(cell)) {
                    cells.drain(..extra);
                }
                cells
            }
        };
        self.check_count(labels.len()).map_err(|why| {
            let is_lone_word =
                |label: &&String| whole(label).is_none() && labels.iter().filter(|other| other == label).count() == 1;
            let mut ends = labels.iter().take(3).chain(labels.last());
            ends.find(is_lone_word)
                .map_or(why.clone(), |word| format!("{why}; if {word:?} is no label, remove its row"))
        })?;
        self.number(&labels, labels.iter().cloned().collect(), remarks)
    }

    /// The column that names the samples' files, with or without their extension.
    fn file_column(&self, table: &CsvTable, labels: Option<usize>) -> Option<usize> {
        let width = table.first_rows.iter().map(Vec::len).max().filter(|_| self.files.len() > 1)?;
        let extensions: HashSet<_> = self.files.iter().filter_map(|(file, _)| file.extension()).collect();
        let stems: HashSet<_> = self.files.iter().filter_map(|(file, _)| file.file_stem()?.to_str()).collect();
        let cells = |column| table.first_rows.iter().map(move |row| cell(row, column));
        let has_names = |&column: &usize| {
            cells(column).any(|cell| Path::new(cell).extension().is_some_and(|found| extensions.contains(found)))
        };
        let has_stems = |&column: &usize| {
            let known: HashSet<_> = cells(column).filter(|cell| stems.contains(cell)).collect();
            width > 1 && Some(column) != labels && 2 * known.len() > stems.len().min(table.first_rows.len())
        };
        (0..width).find(has_names).or_else(|| (0..width).find(has_stems))
    }

    /// Rows that name no sample, such as headings, are left out.
    fn by_file_name(&self, table: &CsvTable, files: usize, column: usize) -> Result<Vec<String>, String> {
        let mut rows: HashMap<String, Vec<(String, String)>> = HashMap::new();
        for row in table.rows()? {
            let row = row?;
            let path = cell(&row, files).replace('\\', "/");
            let name = path.rsplit('/').next().unwrap_or_default().to_owned();
            rows.entry(name).or_default().push((path, cell(&row, column).to_owned()));
        }
        let label_of = |&(file, _): &(&Path, usize)| {
            let names = [file.file_name(), file.file_stem()].into_iter().flatten();
            let named = names.filter_map(|name| rows.get(&*name.to_string_lossy())).flatten();
            // Files of one name in several folders go to the row that shares most of their path.
            let shared = |path: &str| {
                let pairs = Path::new(path).iter().rev().zip(file.iter().rev()).skip(1);
                pairs.take_while(|(a, b)| a == b).count()
            };
            let best = named.clone().map(|(path, _)| shared(path)).max();
            let labels: BTreeSet<_> = named.filter(|(path, _)| Some(shared(path)) == best).map(|row| &row.1).collect();
            match Vec::from_iter(labels)[..] {
                [label] => Ok(label.clone()),
                [] => Err(format!("no row names {}", file.display())),
                [a, b, ..] => Err(format!("{} has two labels, {a:?} and {b:?}", file.display())),
            }
        };
        Ok(self.for_each_sample(self.files.iter().map(label_of).collect::<Result<_, _>>()?))
    }

    /// Numbers stand for themselves. Names count in sorted order, as in Keras and torchvision, so `all` must be there.
    fn number(&self, labels: &[String], all: BTreeSet<String>, remarks: &mut Vec<String>) -> Result<Vec<i64>, String> {
        let are_numbers = 2 * labels.iter().filter(|label| whole(label).is_some()).count() > labels.len();
        let stray = labels.iter().position(|label| label.is_empty() || are_numbers && whole(label).is_none());
        if let Some(sample) = stray {
            return Err(format!("sample {sample} has label {:?}, which is not a class's number", labels[sample]));
        }
        if are_numbers {
            return Ok(labels.iter().filter_map(|label| whole(label)).collect());
        }
        let names = Vec::from_iter(all);
        if (names.len() as i64).saturating_add(self.offset) != self.classes as i64 {
            let (found, classes) = (names.len(), self.classes);
            return Err(format!(
                "it has {found} names of classes, but the model has {classes} classes, so their numbers are unknown; \
                 use the numbers as names, or see --label-offset"
            ));
        }
        let first = names.iter().zip(self.offset..).take(3).map(|(name, class)| format!("{name:?} is {class}"));
        remarks.push(format!("classes count in sorted order: {}", first.collect::<Vec<_>>().join(", ")));
        Ok(labels.iter().map(|label| names.partition_point(|name| name < label) as i64).collect())
    }
}

/// The label that most rows of a window have; of equals, the last row's.
fn most_common(labels: &[String]) -> String {
    let mut counts = HashMap::<&String, usize>::new();
    labels.iter().for_each(|label| *counts.entry(label).or_default() += 1);
    labels.iter().max_by_key(|label| counts[label]).cloned().unwrap_or_default()
}

/// Scripts write 3 as `3.0` or `3e+00` too.
fn whole(cell: &str) -> Option<i64> {
    cell.parse::<f64>().ok().filter(|value| value.fract() == 0.0).map(|value| value as i64)
}

/// The one column that is left besides that of the `files`, and besides one that counts the rows.
fn only_column(table: &CsvTable, files: Option<usize>) -> Result<usize, String> {
    // Titles and headings are in the upper half.
    let data: &[Row] = &table.first_rows[table.first_rows.len() / 2..];
    let is_filled = |&column: &usize| Some(column) != files && data.iter().any(|row| !cell(row, column).is_empty());
    let columns: Vec<usize> = (0..data.iter().map(Vec::len).max().unwrap_or(0)).filter(is_filled).collect();
    let counts = |column| {
        let number = |row| whole(cell(row, column));
        let numbers: Vec<i64> = table.first_rows.iter().filter_map(number).collect();
        numbers.len() > 1 && numbers.array_windows().all(|[a, b]| a.checked_add(1) == Some(*b))
    };
    match columns[..] {
        [] => Err("there are no labels in it".to_owned()),
        [column] => Ok(column),
        [first, second] if counts(first) != counts(second) => Ok(if counts(first) { second } else { first }),
        _ => Err(format!("{} columns could be the labels; name one with --label-column", columns.len())),
    }
}
