//! Keyword arguments, from a dictionary each, as the option structs of planish.

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use planish::{CodeOptions, LabelSource, LoadOptions, Preprocessing, QuantizeOptions, SampleOptions};
use pyo3::prelude::*;

use crate::interpreter::{Listener, UsageError};
use crate::model::Statistics;

/// A choice, from its spelling on the command line.
pub fn parse<T: FromStr<Err = planish::Error>>(keyword: &str, text: &str) -> PyResult<T> {
    text.parse().map_err(|error| UsageError::new_err(format!("{keyword}={text:?}: {error}")))
}

fn parse_optional<T: FromStr<Err = planish::Error>>(keyword: &str, text: Option<String>) -> PyResult<Option<T>> {
    text.map(|text| parse(keyword, &text)).transpose()
}

#[derive(Clone, FromPyObject, IntoPyObject)]
#[pyo3(from_item_all)]
pub struct Load {
    shape: Vec<(String, Vec<usize>)>,
    shape_ranges: Vec<(String, Vec<(usize, usize)>)>,
    size: Vec<(String, (usize, usize))>,
    data_size: Option<usize>,
    constant: Vec<(String, Vec<f64>)>,
    state: Vec<(String, String)>,
    cache: String,
    channels_last: Vec<String>,
    signature: Option<String>,
    pad_results: bool,
    feed: Vec<String>,
    fetch: Vec<String>,
    list_capacity: Option<usize>,
    keep_open: bool,
}

impl Load {
    /// Whether `compile` takes shapes other than the given ones.
    pub fn takes_other_shapes(&self) -> bool {
        self.keep_open && !self.shape.is_empty()
    }

    pub fn options(self) -> PyResult<LoadOptions> {
        let mut options = LoadOptions::default();
        options.cache = parse("cache", &self.cache)?;
        (options.shapes, options.constant_lists, options.state) = (self.shape, self.constant, self.state);
        let range = |(least, most)| least..=most;
        let ranges = |(name, ranges): (_, Vec<_>)| (name, ranges.into_iter().map(range).collect());
        options.shape_ranges = self.shape_ranges.into_iter().map(ranges).collect();
        options.sizes = self.size.into_iter().map(|(name, bounds)| (name, range(bounds))).collect();
        options.data_size = self.data_size;
        (options.channels_last, options.signature) = (self.channels_last, self.signature);
        (options.feeds, options.fetches, options.list_capacity) = (self.feed, self.fetch, self.list_capacity);
        (options.pad_results, options.keep_open) = (self.pad_results, self.keep_open);
        options.observer = Some(Arc::new(Listener));
        Ok(options)
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Quantize {
    recipe: String,
    effort: String,
    io: String,
    port_io: Vec<(String, String)>,
    stream: bool,
    min_sqnr: Option<f64>,
    min_agreement: Option<f64>,
    max_drop: Option<f64>,
    stats: Option<Py<Statistics>>,
}

impl Quantize {
    pub fn options(self) -> PyResult<QuantizeOptions> {
        let mut options = QuantizeOptions::default();
        (options.recipe, options.effort) = (parse("recipe", &self.recipe)?, parse("effort", &self.effort)?);
        (options.io, options.stream) = (parse("io", &self.io)?, self.stream);
        for (port, io) in self.port_io {
            options.port_io.push((port, parse("io", &io)?));
        }
        (options.budget.min_sqnr, options.budget.min_agreement) = (self.min_sqnr, self.min_agreement);
        options.budget.max_drop = self.max_drop;
        options.statistics = self.stats.map(|statistics| statistics.get().0.clone());
        Ok(options)
    }
}

#[derive(Clone, FromPyObject, IntoPyObject)]
#[pyo3(from_item_all)]
pub struct Code {
    cpu: String,
    rounding: Option<String>,
    threads: usize,
    optimize: String,
}

impl Code {
    pub fn options(self) -> PyResult<CodeOptions> {
        if !(1..=256).contains(&self.threads) {
            return Err(UsageError::new_err(format!("threads={}: expected 1 to 256", self.threads)));
        }
        let mut options = CodeOptions::default();
        (options.cpu, options.rounding) = (parse("cpu", &self.cpu)?, parse_optional("rounding", self.rounding)?);
        (options.threads, options.optimize) = (self.threads, parse("optimize", &self.optimize)?);
        Ok(options)
    }
}

#[derive(FromPyObject)]
enum Labels {
    File(PathBuf),
    Classes(Vec<i64>),
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Sampling {
    limit: Option<usize>,
    skip_bad_samples: bool,
    columns: Vec<String>,
    window_step: Option<usize>,
    sample_rate: Option<u32>,
    tokenizer: Option<PathBuf>,
    labels: Option<Labels>,
    label_column: Option<String>,
    label_offset: i64,
    preprocess: Option<String>,
    resize: Option<String>,
    crop: Option<String>,
    mean: Option<Vec<f32>>,
    std: Option<Vec<f32>>,
    bgr: bool,
    layout: Option<String>,
}

impl Sampling {
    pub fn options(self) -> PyResult<SampleOptions> {
        let mut steps: Preprocessing = parse_optional("preprocess", self.preprocess)?.unwrap_or_default();
        if self.resize.is_some() || self.crop.is_some() {
            (steps.resize, steps.crop) = (parse_optional("resize", self.resize)?, parse_optional("crop", self.crop)?);
        }
        (steps.mean, steps.std) = (self.mean.unwrap_or(steps.mean), self.std.unwrap_or(steps.std));
        (steps.bgr, steps.layout) = (steps.bgr || self.bgr, parse_optional("layout", self.layout)?);

        let mut options = SampleOptions::default();
        (options.limit, options.skip_bad, options.preprocessing) = (self.limit, self.skip_bad_samples, steps);
        (options.columns, options.window_step) = (self.columns, self.window_step);
        (options.sample_rate, options.tokenizer) = (self.sample_rate, self.tokenizer);
        (options.label_column, options.label_offset) = (self.label_column, self.label_offset);
        options.labels = self.labels.map(|labels| match labels {
            Labels::File(path) => LabelSource::File(path),
            Labels::Classes(classes) => LabelSource::Classes(classes),
        });
        Ok(options)
    }
}
