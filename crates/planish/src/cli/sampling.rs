//! The flags of every command that takes samples.

use std::path::PathBuf;

use crate::{LabelSource, Layout, Model, PictureSize, Preprocessing, SampleOptions, Samples};
use clap::Args;

#[derive(Args, Default)]
#[command(next_help_heading = "Samples")]
pub struct Sampling {
    /// Take so many samples at most: evenly spaced, or with --stream the first
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    /// Leave out samples that are damaged, or have or cause NaN or infinity, and count them
    #[arg(long)]
    skip_bad_samples: bool,
    /// The features in a CSV file, in the model's order, by heading or number [default: all]
    #[arg(long, value_name = "A,B,C", value_delimiter = ',')]
    columns: Vec<String>,
    /// Start a window of a CSV file's rows every so many rows [default: after the last one]
    #[arg(long, value_name = "ROWS", value_parser = clap::value_parser!(u32).range(1..))]
    window_step: Option<u32>,
    /// Resample sound files to the model's rate
    #[arg(long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(1000..=768_000))]
    sample_rate: Option<u32>,
    /// The model's tokenizer.json, for .txt files with a sample in each line
    #[arg(long, value_name = "FILE")]
    tokenizer: Option<PathBuf>,
    /// The right classes: .npy, text, CSV, or the folder whose subfolders are the classes
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// The column of labels, by heading or number, in --labels or in the samples; or their array in an .npz
    #[arg(long, value_name = "NAME")]
    label_column: Option<String>,
    /// Add this to each label: 1 if class 0 is the background, -1 if labels count from 1
    #[arg(long, value_name = "N", default_value_t, allow_negative_numbers = true)]
    label_offset: i64,
    /// imagenet, inception, caffe or unit; the flags below override its parts
    #[arg(long, value_name = "PRESET")]
    preprocess: Option<Preprocessing>,
    /// Resize pictures: the shorter side, or WIDTHxHEIGHT [default: to the input]
    #[arg(long, value_name = "SIZE")]
    resize: Option<PictureSize>,
    /// Keep the centre of pictures: a side, WIDTHxHEIGHT, or a share such as 87.5%
    #[arg(long, value_name = "SIZE")]
    crop: Option<PictureSize>,
    /// Subtract this, or one value for each channel; pixels go from 0 to 255
    #[arg(long, value_name = "M,M,M", value_delimiter = ',', allow_hyphen_values = true)]
    mean: Vec<f32>,
    /// Then divide by this, or by one value for each channel
    #[arg(long, value_name = "S,S,S", value_delimiter = ',')]
    std: Vec<f32>,
    /// The model wants blue first
    #[arg(long)]
    bgr: bool,
    /// How arrays are laid out, if not as the model wants: nchw or nhwc
    #[arg(long)]
    layout: Option<Layout>,
    /// Build --mean, --std and --bgr into the model, which then takes uint8 pixels
    #[arg(long)]
    fold_preprocessing: bool,
}

impl Sampling {
    fn preprocessing(&self) -> Preprocessing {
        let mut steps = self.preprocess.clone().unwrap_or_default();
        if self.resize.is_some() || self.crop.is_some() {
            (steps.resize, steps.crop) = (self.resize, self.crop);
        }
        for (step, given) in [(&mut steps.mean, &self.mean), (&mut steps.std, &self.std)] {
            if !given.is_empty() {
                step.clone_from(given);
            }
        }
        (steps.bgr, steps.layout) = (steps.bgr || self.bgr, self.layout);
        steps
    }

    /// The model that the samples are for.
    pub fn model(&self, source: Model) -> crate::Result<Model> {
        if self.fold_preprocessing { source.fold_preprocessing(&self.preprocessing()) } else { Ok(source) }
    }

    pub fn options(&self) -> SampleOptions {
        let (mut options, steps) = (SampleOptions::default(), self.preprocessing());
        (options.limit, options.skip_bad) = (self.limit.map(|limit| limit as usize), self.skip_bad_samples);
        (options.columns, options.window_step) = (self.columns.clone(), self.window_step.map(|step| step as usize));
        (options.sample_rate, options.tokenizer) = (self.sample_rate, self.tokenizer.clone());
        options.labels = self.labels.clone().map(LabelSource::File);
        (options.label_column, options.label_offset) = (self.label_column.clone(), self.label_offset);
        options.preprocessing = if self.fold_preprocessing { steps.after_folding() } else { steps };
        options
    }

    pub fn samples(&self, path: PathBuf) -> Samples {
        Samples::file(path).with(self.options())
    }

    /// The samples to calibrate on and those to compare on. The labels are those of the latter, if there are both.
    pub fn for_build(
        &self,
        calibration: Option<PathBuf>,
        inputs: Option<PathBuf>,
    ) -> (Option<Samples>, Option<Samples>) {
        let mut options = self.options();
        if inputs.is_some() {
            options.labels = None;
        }
        (calibration.map(|path| Samples::file(path).with(options)), inputs.map(|path| self.samples(path)))
    }
}
