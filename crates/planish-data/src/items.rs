//! The items in a set of files, such as pictures, rows or lines, numbered through all of them.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use planish_ir::Tensor;

use crate::find::Found;
use crate::formats::{Format, ReadContext};
use crate::{Error, Feed, Sizes, Windows, limits};

/// To the readers of the formats, each item is a sample.
pub(crate) struct Items {
    feed: Feed,
    format: &'static Format,
    files: Vec<SampleFile>,
    pub remarks: BTreeSet<String>,
    /// Those of the first table that is cut into any.
    pub windows: Option<Windows>,
    /// The first sound's rate, and its file.
    sample_rate: Option<(u32, PathBuf)>,
    /// The first table's headings, and its file.
    headings: Option<(Vec<String>, PathBuf)>,
}

struct SampleFile {
    path: PathBuf,
    /// Its samples' numbers among all. A file that cannot be read counts as one bad sample.
    samples: std::ops::Range<usize>,
    /// Those of each of its samples, or one entry for all.
    sizes: Result<Vec<Arc<Sizes>>, String>,
}

impl Items {
    pub fn open(path: &Path, &Found { format, ref files, ref strays }: &Found, feed: Feed) -> Result<Self, Error> {
        (format.check)(&feed).map_err(|reason| Error::new(path, reason))?;
        let mut samples = Self {
            feed,
            format,
            files: vec![],
            remarks: BTreeSet::new(),
            windows: None,
            sample_rate: None,
            headings: None,
        };
        if let Some(first) = strays.first() {
            let (count, kind, first) = (strays.len(), format.name, first.display());
            samples
                .remarks
                .insert(format!("{}: left out {count} files that are not {kind}, such as {first}", path.display()));
        }
        for path in files {
            samples.add(path.clone(), files.len() == 1)?;
        }
        match samples.files.iter().any(|file| file.sizes.is_ok()) {
            true => Ok(samples),
            false => Err(samples.sizes(0).expect_err("no file can be read")),
        }
    }

    fn add(&mut self, path: PathBuf, is_alone: bool) -> Result<(), Error> {
        let survey = (self.format.survey)(&ReadContext { path: &path, feed: &self.feed, is_alone });
        let survey = survey.and_then(|survey| match survey.count {
            0 => Err("there are no samples in it".to_owned()),
            _ => Ok(survey),
        });
        if let Some(rate) = survey.as_ref().ok().and_then(|survey| survey.sample_rate) {
            self.check_sample_rate(&path, rate)?;
        }
        if let Some(survey) = survey.as_ref().ok().filter(|survey| !survey.headings.is_empty()) {
            self.check_headings(&path, &survey.headings)?;
        }
        let first = self.count();
        let end = first.saturating_add(survey.as_ref().map_or(1, |survey| survey.count));
        if end > limits::SAMPLES {
            return Err(Error::new(&path, format_args!("too many samples; the limit is {}", limits::SAMPLES)));
        }
        let sizes = survey.map(|survey| {
            self.remarks.extend(survey.remark);
            self.windows = self.windows.or(survey.windows);
            let earlier = self.files.last().and_then(|file| file.sizes.as_ref().ok());
            earlier.filter(|&earlier| *earlier == survey.sizes).cloned().unwrap_or(survey.sizes)
        });
        self.files.push(SampleFile { path, samples: first..end, sizes });
        Ok(())
    }

    /// A model has one rate. Which file has the wrong one is unknown, so this is no bad sample that could be skipped.
    fn check_sample_rate(&mut self, path: &Path, rate: u32) -> Result<(), Error> {
        let (first_rate, first_file) = self.sample_rate.get_or_insert_with(|| (rate, path.to_owned()));
        if rate == *first_rate {
            return Ok(());
        }
        let difference = format!("its rate is {rate} Hz, but that of {} is {first_rate} Hz", first_file.display());
        Err(Error::new(path, format_args!("{difference}; give the model's rate with --sample-rate")))
    }

    /// As with rates, which table has its columns in the wrong order is unknown.
    fn check_headings(&mut self, path: &Path, headings: &[String]) -> Result<(), Error> {
        let (first, first_file) = self.headings.get_or_insert_with(|| (headings.to_vec(), path.to_owned()));
        if first == headings || BTreeSet::from_iter(&*first) != BTreeSet::from_iter(headings) {
            return Ok(());
        }
        let difference = format!("its columns are in another order than those of {}", first_file.display());
        Err(Error::new(path, format_args!("{difference}; give the model's order with --columns")))
    }

    pub fn count(&self) -> usize {
        self.files.last().map_or(0, |file| file.samples.end)
    }

    /// Each file, and how many samples it has.
    pub fn files(&self) -> Vec<(&Path, usize)> {
        self.files.iter().map(|file| (file.path.as_path(), file.samples.len())).collect()
    }

    /// Fails if the sample's file cannot be used at all.
    pub fn sizes(&self, sample: usize) -> Result<&Sizes, Error> {
        let file = self.file_of(sample);
        let sizes = file.sizes.as_ref().map_err(|reason| Error::new(&file.path, reason))?;
        Ok(sizes.get(sample - file.samples.start).unwrap_or(&sizes[0]))
    }

    /// Names the sample's file, and its place in there.
    pub fn blame(&self, sample: usize, reason: impl Display) -> Error {
        let file = self.file_of(sample);
        match file.samples.len() == 1 && self.files.len() > 1 {
            true => Error::new(&file.path, reason),
            false => Error::new(&file.path, format_args!("sample {}, {reason}", sample - file.samples.start)),
        }
    }

    fn file_of(&self, sample: usize) -> &SampleFile {
        &self.files[self.files.partition_point(|file| file.samples.end <= sample)]
    }

    /// As [`Samples::walk`](crate::Samples::walk).
    pub fn walk<E>(
        &self,
        mut picked: &[usize],
        mut visit: impl FnMut(usize, Result<Vec<Tensor>, Error>) -> Result<(), E>,
    ) -> Result<(), E> {
        while let Some(&next) = picked.first() {
            let file = self.file_of(next);
            let (here, later) = picked.split_at(picked.partition_point(|&sample| sample < file.samples.end));
            picked = later;
            // One sample is held back, since an archive's checksum comes after its last.
            let (mut waiting, mut done, mut outcome) = (None, 0, Ok(()));
            let mut each = |read: Result<Vec<Tensor>, String>| {
                if let Some(earlier) = waiting.replace(read) {
                    outcome = visit(here[done], earlier.map_err(|reason| self.blame(here[done], reason)));
                    done += 1;
                }
                if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            };
            let context = ReadContext { path: &file.path, feed: &self.feed, is_alone: self.files.len() == 1 };
            let places: Vec<usize> = here.iter().map(|sample| sample - file.samples.start).collect();
            let read = file
                .sizes
                .as_ref()
                .map_err(String::clone)
                .and_then(|_| (self.format.read)(&context, &places, &mut each));
            outcome?;
            if let (Ok(()), Some(last)) = (&read, waiting) {
                visit(here[done], last.map_err(|reason| self.blame(here[done], reason)))?;
                done += 1;
            }
            let reason = read.err().unwrap_or_else(|| "the file changed while it was being read".to_owned());
            here[done..].iter().try_for_each(|&sample| visit(sample, Err(Error::new(&file.path, &reason))))?;
        }
        Ok(())
    }
}
