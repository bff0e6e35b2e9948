//! Samples that are checked against a model's inputs, and picked.

use std::fmt::Display;
use std::path::Path;

use planish_data::{Feed, Input, LabelReader, Sizes, Spool};
use planish_ir::Tensor;

use super::{LabelSource, Samples, Source};
use crate::sizes::SizeCheck;
use crate::{Error, ErrorKind, Model, Observer, Port, Result};

/// The label of an item that only fills up a batch.
pub(crate) const NO_LABEL: usize = usize::MAX;

/// At least one sample. A position counts the picked ones; a number counts all.
pub(crate) struct Bound<'a> {
    samples: &'a Samples,
    origin: SampleOrigin<'a>,
    feed: Feed,
    inputs: Vec<Port>,
    /// The number of the sample at each position.
    picked: Vec<usize>,
    /// The sizes that the picked samples have, each once, in rising order.
    all_sizes: Vec<Sizes>,
    size_check: SizeCheck,
    must_be_finite: bool,
    /// For each input, whether it is a mask, which may hold minus infinity.
    is_mask: Vec<bool>,
}

enum SampleOrigin<'a> {
    Files(Box<planish_data::Samples>),
    Memory(&'a [Vec<crate::Tensor>]),
    Spooled(&'a Spool),
}

fn bad(reason: impl Display) -> Error {
    ErrorKind::Samples.because(reason)
}

pub(super) fn feed(
    inputs: &[Port],
    preprocessing: &super::Preprocessing,
    label_column: Option<String>,
) -> Result<Feed> {
    let inputs = inputs.iter().map(|port| Input { name: port.name().to_owned(), ty: port.ty.clone() });
    Feed::new(inputs.collect(), preprocessing.plain(), label_column).map_err(|reason| ErrorKind::Usage.because(reason))
}

impl<'a> Bound<'a> {
    pub(super) fn new(samples: &'a Samples, model: &Model, must_be_finite: bool) -> Result<Self> {
        let (options, inputs) = (&samples.options, model.inputs());
        if options.window_step == Some(0) {
            return Err(ErrorKind::Usage.because("the step from window to window must be above 0"));
        }
        let mut feed = feed(&inputs, &options.preprocessing, options.label_column.clone())?;
        (feed.columns, feed.window_step) = (options.columns.clone(), options.window_step);
        (feed.sample_rate, feed.tokenizer) = (options.sample_rate, samples.tokenizer()?);
        let origin = match &samples.source {
            Source::Files(path) => SampleOrigin::Files(
                planish_data::Samples::open(path, samples.label_file(), feed.clone()).map_err(bad)?.into(),
            ),
            Source::Memory(samples) => SampleOrigin::Memory(samples),
            Source::Spooled(spool) => SampleOrigin::Spooled(spool),
        };
        let (picked, all_sizes, is_mask) = (vec![], vec![], planish_quant::mask_inputs(model.graph()));
        let size_check = SizeCheck::new(model);
        let mut bound = Self { samples, origin, feed, inputs, picked, all_sizes, size_check, must_be_finite, is_mask };
        if let SampleOrigin::Files(files) = &bound.origin {
            files.remarks().for_each(|remark| bound.note(&*model.observer, remark));
        }
        let (shard, shards) = options.shard.unwrap_or((0, 1));
        if shard >= shards || options.limit == Some(0) {
            return Err(ErrorKind::Usage.because("the limit must be above 0, and the shard below the number of shards"));
        }
        let count = bound.total().min(options.limit.unwrap_or(usize::MAX));
        let among = if samples.is_stream { count } else { bound.total() };
        bound.picked = evenly(count, among).skip(shard).step_by(shards).collect();
        if bound.picked.is_empty() {
            return Err(bad(if count == 0 { "there are no samples" } else { "there are no samples in this shard" }));
        }
        bound.find_sizes()?;
        Ok(bound)
    }

    pub(super) fn note(&self, observer: &dyn Observer, remark: &str) {
        if self.samples.is_news(remark.to_owned()) {
            observer.note(remark);
        }
    }

    fn total(&self) -> usize {
        match &self.origin {
            SampleOrigin::Files(files) => files.count(),
            SampleOrigin::Memory(samples) => samples.len(),
            SampleOrigin::Spooled(spool) => spool.count(),
        }
    }

    fn sizes_of(&self, number: usize) -> Result<Sizes> {
        let blame = |reason| self.blame_number(number, reason);
        match &self.origin {
            SampleOrigin::Files(files) => files.sizes(number).map_err(bad),
            SampleOrigin::Memory(all) => self.feed.sizes(all[number].iter().map(crate::Tensor::shape)).map_err(blame),
            SampleOrigin::Spooled(spool) => self.feed.sizes(spool.shapes(number)).map_err(blame),
        }
    }

    /// The shapes of the sample at each position.
    pub(super) fn sizes_in_order(&self) -> impl Iterator<Item = Sizes> {
        self.picked.iter().filter_map(|&number| self.sizes_of(number).ok())
    }

    pub(super) fn is_stream(&self) -> bool {
        self.samples.is_stream
    }

    fn check_sizes(&self, number: usize, sizes: &Sizes) -> Result<()> {
        self.size_check.values(sizes).map(drop).map_err(|reason| self.blame_number(number, reason))
    }

    fn find_sizes(&mut self) -> Result<()> {
        let (mut found, mut first_error) = (std::collections::BTreeSet::new(), None);
        for &number in &self.picked {
            let checked = |sizes: Sizes| match found.contains(&sizes) {
                true => Ok(sizes),
                false => self.check_sizes(number, &sizes).map(|()| sizes),
            };
            match self.sizes_of(number).and_then(checked) {
                Ok(sizes) => drop(found.insert(sizes)),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        self.all_sizes = found.into_iter().collect();
        first_error.filter(|_| !self.samples.options.skip_bad || self.all_sizes.is_empty()).map_or(Ok(()), Err)
    }

    /// Drops the samples that cannot be read, and those for which `bad_node` names a node.
    pub(super) fn skip_bad(
        &mut self,
        model: &Model,
        mut bad_node: impl FnMut(&[Tensor]) -> Result<Option<String>>,
    ) -> Result<()> {
        const NAMED: usize = 5;
        let (mut good, mut reasons, mut done, total) = (vec![], vec![], 0, self.count());
        self.read(&self.picked, |number, sample| -> Result<()> {
            let blame = |node| self.blame_number(number, format_args!("node `{node}` gives NaN or infinity"));
            let fault = match sample {
                Ok(sample) => bad_node(&sample)?.map(blame),
                Err(error) => Some(error),
            };
            match fault {
                Some(error) if reasons.len() < NAMED => reasons.push(error.to_string()),
                Some(_) => {}
                None => good.push(number),
            }
            done += 1;
            model.observer.progress("checking samples", done, total);
            Ok(())
        })?;
        if good.is_empty() {
            return Err(bad(format_args!("all {total} samples are bad; the first is {}", reasons[0])));
        }
        reasons.dedup();
        let (skipped, reasons) = (total - good.len(), reasons.join("\n  "));
        let warning = format!("skipped {skipped} bad samples of {total}, starting with:\n  {reasons}");
        if skipped > 0 && self.samples.is_news(warning.clone()) {
            model.observer.warning(&warning);
        }
        self.picked = good;
        self.find_sizes()
    }

    pub fn count(&self) -> usize {
        self.picked.len()
    }

    /// Which of all the samples is at this position of a walk.
    pub fn number(&self, position: usize) -> usize {
        self.picked[position.min(self.count() - 1)]
    }

    /// The shape of each input's tensors; where they differ, that of the largest sample.
    pub fn input_sizes(&self) -> Sizes {
        let elements = |sizes: &&Sizes| sizes.iter().map(|dims| dims.iter().product::<usize>()).sum::<usize>();
        self.all_sizes.iter().max_by_key(elements).cloned().unwrap_or_default()
    }

    pub fn differ_in_shape(&self) -> bool {
        self.all_sizes.len() > 1
    }

    /// Names the file and the sample at this position of a walk.
    pub fn blame(&self, position: usize, reason: impl Display) -> Error {
        self.blame_number(self.number(position), reason)
    }

    fn blame_number(&self, number: usize, reason: impl Display) -> Error {
        match &self.origin {
            SampleOrigin::Files(files) => bad(files.blame(number, reason)),
            _ => bad(format_args!("sample {number}, {reason}")),
        }
    }

    pub fn has_labels(&self) -> bool {
        self.samples.options.labels.is_some() || self.samples.options.label_column.is_some()
    }

    /// The labels of each position in turn, where one sample's have the shape `dims`.
    pub fn labels(&self, model: &Model, dims: &[usize], classes: usize) -> Result<Vec<usize>> {
        let options = &self.samples.options;
        let (files, windows, (batch, samples)) = match &self.origin {
            SampleOrigin::Files(files) => (files.files(), files.windows(), files.items()),
            _ => (vec![], None, (1, self.total())),
        };
        // Files that are joined into batches have their labels one by one.
        let (rows, mut dims) = (dims.iter().product::<usize>(), dims.to_vec());
        match dims.first_mut() {
            _ if batch == 1 => {}
            Some(first) if *first == batch => *first = 1,
            _ => return Err(model.fault(format_args!("labels need a first output with the batch of {batch}"))),
        }
        let (column, offset, dims) = (options.label_column.as_deref(), options.label_offset, &dims[..]);
        let reader = |path| LabelReader { path, column, offset, classes, dims, files: &files, samples, windows };
        let labels = match (&options.labels, &files[..]) {
            (Some(LabelSource::Classes(classes)), _) => reader(Path::new("labels")).check(classes),
            (Some(LabelSource::File(path)), _) => reader(path).read(),
            (None, &[(file, _)]) if planish_data::may_hold_labels(file) => reader(file).read(),
            (None, _) => {
                return Err(
                    ErrorKind::Usage.because("--label-column needs --labels, or one table or .npz file of samples")
                );
            }
        };
        let mut labels = labels.map_err(bad)?;
        labels.classes.resize(self.total() * rows, NO_LABEL);
        labels.remarks.iter().for_each(|remark| self.note(&*model.observer, remark));
        Ok(self.picked.iter().flat_map(|number| &labels.classes[number * rows..][..rows]).copied().collect())
    }

    /// Gives `visit` each sample in the inputs' stored types, and tells the model's observer how far `task` has come.
    pub fn walk<E: From<Error>>(
        &self,
        model: &Model,
        task: &str,
        visit: impl FnMut(&[Tensor]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.walk_some(self.count(), model, task, visit)
    }

    /// The real values of the first sample.
    pub fn first(&self, model: &Model) -> Result<Vec<crate::Tensor>> {
        let mut first = vec![];
        self.walk_some(1, &model.unobserved(), "", |sample| -> Result<()> {
            first = self.real_values(sample);
            Ok(())
        })?;
        Ok(first)
    }

    pub fn real_values(&self, sample: &[Tensor]) -> Vec<crate::Tensor> {
        sample.iter().zip(&self.inputs).map(|(x, port)| crate::Tensor(port.real_values(x))).collect()
    }

    /// As [`Bound::walk`], over `count` samples at most, evenly spaced.
    pub(super) fn walk_some<E: From<Error>>(
        &self,
        count: usize,
        model: &Model,
        task: &str,
        mut visit: impl FnMut(&[Tensor]) -> Result<(), E>,
    ) -> Result<(), E> {
        let numbers: Vec<usize> = evenly(count.min(self.count()), self.count()).map(|at| self.picked[at]).collect();
        let mut done = 0;
        model.observer.progress(task, 0, numbers.len());
        self.read(&numbers, |_, sample| {
            visit(&sample.map_err(|error| bad(format_args!("{error}; mend it, or give --skip-bad-samples")))?)?;
            done += 1;
            model.observer.progress(task, done, numbers.len());
            Ok(())
        })
    }

    fn read<E>(
        &self,
        numbers: &[usize],
        mut visit: impl FnMut(usize, Result<Vec<Tensor>>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut step = |number, sample: Result<_>| visit(number, sample.and_then(|sample| self.finish(number, sample)));
        let fit = |number, sample: &[Tensor]| self.feed.fit(sample).map_err(|reason| self.blame_number(number, reason));
        match &self.origin {
            SampleOrigin::Files(files) => files.walk(numbers, |number, sample| step(number, sample.map_err(bad))),
            SampleOrigin::Memory(samples) => numbers.iter().try_for_each(|&number| {
                step(number, fit(number, &samples[number].iter().map(|tensor| tensor.0.clone()).collect::<Vec<_>>()))
            }),
            SampleOrigin::Spooled(spool) => numbers.iter().try_for_each(|&number| {
                let sample = spool.read(number).map_err(|error| ErrorKind::System.because(error));
                step(number, sample.and_then(|sample| fit(number, &sample)))
            }),
        }
    }

    fn finish(&self, number: usize, sample: Vec<Tensor>) -> Result<Vec<Tensor>> {
        // Only a sample that is being skipped can have other sizes than those that were found.
        if self.samples.options.skip_bad {
            self.check_sizes(number, &sample.iter().map(|tensor| tensor.dims().to_vec()).collect())?;
        }
        if self.must_be_finite {
            self.check_finite(&sample).map_err(|reason| self.blame_number(number, reason))?;
        }
        Ok(sample)
    }

    /// Names the first input and element that is NaN or infinite.
    pub fn check_finite(&self, sample: &[Tensor]) -> Result<(), String> {
        for ((tensor, port), &is_mask) in sample.iter().zip(&self.inputs).zip(&self.is_mask) {
            let is_masked = || is_mask && tensor.to_f64().iter().all(|&x| x < f64::INFINITY);
            match planish_data::check_finite(tensor) {
                Err(reason) if !is_masked() => return Err(format!("input {:?}: {reason}", port.name())),
                _ => {}
            }
        }
        Ok(())
    }
}

/// `count` of the numbers below `total`. Samples are often sorted by class, so the first ones would not do.
fn evenly(count: usize, total: usize) -> impl Iterator<Item = usize> {
    (0..count).map(move |at| at * total / count)
}
