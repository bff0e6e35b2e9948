//! Files of samples, bound to a model's inputs.
//!
//! A sample is what one run takes. Mostly that is one *item* of the files, such as a picture. A model that was exported
//! with a fixed batch takes several at once, so where the files do not hold whole batches, neighbouring items are joined.

use std::fmt::Display;
use std::path::Path;

use planish_ir::Tensor;

use crate::items::Items;
use crate::{Error, Feed, Sizes, Windows, find};

/// At least one sample, each with a tensor for every input. They stay on disk and can be walked any number of times.
pub struct Samples {
    items: Items,
    /// How many items make a sample.
    batch: usize,
}

impl Samples {
    /// Checks names, types and shapes in a file, a folder or the matches of a pattern, less the file of `labels`.
    /// Values are checked as they are read.
    pub fn open(path: &Path, labels: Option<&Path>, feed: Feed) -> Result<Self, Error> {
        let found = find::find(path, labels, feed.tokenizer.is_some())?;
        let (by_item, may_hold_batches) = (feed.for_one_item(), (found.format.check)(&feed).is_ok());
        let whole_error = match Items::open(path, &found, feed) {
            Ok(items) => return Ok(Self { items, batch: 1 }),
            Err(error) => error,
        };
        let Some((batch, feed)) = by_item else { return Err(whole_error) };
        let to_tell = |item_error| if may_hold_batches { whole_error } else { item_error };
        let mut items = Items::open(path, &found, feed).map_err(to_tell)?;
        let (count, repeats) = (items.count(), items.count().next_multiple_of(batch) - items.count());
        let last = if repeats > 0 { format!("; the last is filled with {repeats} repeats") } else { String::new() };
        items.remarks.insert(format!("the model takes {batch} at a time, so the {count} samples go in batches{last}"));
        Ok(Self { items, batch })
    }

    pub fn count(&self) -> usize {
        self.items.count().div_ceil(self.batch)
    }

    /// How many items make a sample, and how many items there are. The last sample may repeat some.
    pub fn items(&self) -> (usize, usize) {
        (self.batch, self.items.count())
    }

    /// What was assumed about the files, for a person to check.
    pub fn remarks(&self) -> impl Iterator<Item = &String> {
        self.items.remarks.iter()
    }

    /// Each file, and how many items it has.
    pub fn files(&self) -> Vec<(&Path, usize)> {
        self.items.files()
    }

    /// How the first table is cut, if an item is more than a row.
    pub fn windows(&self) -> Option<Windows> {
        self.items.windows
    }

    /// Fails if the sample's file cannot be used at all.
    pub fn sizes(&self, sample: usize) -> Result<Sizes, Error> {
        let mut sizes = self.items.sizes(sample * self.batch)?.clone();
        if self.batch > 1 {
            sizes.iter_mut().for_each(|dims| dims[0] = self.batch);
        }
        Ok(sizes)
    }

    /// Names the sample's file, and its place in there.
    pub fn blame(&self, sample: usize, reason: impl Display) -> Error {
        match self.batch {
            1 => self.items.blame(sample, reason),
            batch => self.items.blame(sample * batch, format_args!("in the batch that starts here, {reason}")),
        }
    }

    /// Gives `visit` each of the `picked` samples, whose numbers rise, in the inputs' own types, or what is wrong with
    /// it. A fault of a whole file is that of all its samples from there on.
    pub fn walk<E>(
        &self,
        picked: &[usize],
        mut visit: impl FnMut(usize, Result<Vec<Tensor>, Error>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (batch, count) = self.items();
        if batch == 1 {
            return self.items.walk(picked, visit);
        }
        let items_of = |sample: usize| sample * batch..count.min((sample + 1) * batch);
        let mut waiting = Vec::new();
        self.items.walk(&picked.iter().flat_map(|&sample| items_of(sample)).collect::<Vec<_>>(), |item, read| {
            let sample = item / batch;
            waiting.push(read);
            if item + 1 < items_of(sample).end {
                return Ok(());
            }
            let items: Result<Vec<_>, Error> = std::mem::take(&mut waiting).into_iter().collect();
            visit(sample, items.and_then(|items| self.joined(&items).map_err(|reason| self.blame(sample, reason))))
        })
    }

    fn joined(&self, items: &[Vec<Tensor>]) -> Result<Vec<Tensor>, String> {
        let join = |(input, first): (usize, &Tensor)| {
            let parts = || items.iter().map(|item| &item[input]);
            if let Some(other) = parts().find(|part| part.dims() != first.dims()) {
                return Err(format!("shapes {:?} and {:?} differ; give --shape", first.dims(), other.dims()));
            }
            let bytes: Vec<&[u8]> = parts().cycle().take(self.batch).map(|part| &part.bytes()[..]).collect();
            let dims = [&[self.batch], &first.dims()[1..]].concat();
            Tensor::from_bytes(first.dtype(), dims, bytes.concat()).map_err(|error| error.to_string())
        };
        items[0].iter().enumerate().map(join).collect()
    }
}
