//! What a model's training did to its pictures.

use std::str::FromStr;

use planish_ir::{Dim, Shape};

#[derive(Clone, Debug, Default)]
pub struct Preprocessing {
    pub resize: Option<Size>,
    pub crop: Option<Size>,
    /// None, one, or one for each channel in the model's order. So too `std`.
    pub mean: Vec<f32>,
    pub std: Vec<f32>,
    pub bgr: bool,
    /// Of arrays, where it may not be the model's.
    pub layout: Option<Layout>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Size {
    /// The shorter side for a resize, and both for a crop.
    Side(u32),
    Exact {
        width: u32,
        height: u32,
    },
    /// Of the picture.
    Share(f64),
    /// Whatever this library does between a picture and a model's input.
    As(Library),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Library {
    /// Keeps the middle 87.5% of each side, and stretches that with a bilinear filter that never widens.
    TensorFlow,
    /// Stretches the whole picture, taking the nearest pixel.
    Keras,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    ChannelsFirst,
    ChannelsLast,
}

impl FromStr for Size {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let side = |text: &str| text.trim().parse().ok().filter(|&side| side > 0);
        let size = match (text.strip_suffix('%'), text.split_once(['x', 'X'])) {
            (Some(percent), _) => percent
                .parse()
                .ok()
                .filter(|percent| (1.0..=100.0).contains(percent))
                .map(|p: f64| Self::Share(p / 100.0)),
            (_, Some((width, height))) => {
                side(width).zip(side(height)).map(|(width, height)| Self::Exact { width, height })
            }
            _ => side(text).map(Self::Side),
        };
        size.ok_or("expected a side such as 256, WIDTHxHEIGHT such as 320x240, or a share such as 87.5%")
    }
}

impl Preprocessing {
    pub fn scales(&self) -> bool {
        !self.mean.is_empty() || !self.std.is_empty()
    }

    pub fn changes_values(&self) -> bool {
        self.scales() || self.bgr
    }

    /// The mean and the deviation of a channel.
    pub fn of_channel(&self, channel: usize) -> (f32, f32) {
        let entry = |list: &[f32], default| list.get(channel % list.len().max(1)).copied().unwrap_or(default);
        (entry(&self.mean, 0.0), entry(&self.std, 1.0))
    }

    pub(crate) fn check(&self, channels: Option<usize>) -> Result<(), String> {
        if !self.mean.iter().all(|mean| mean.is_finite()) || !self.std.iter().all(|std| std.is_normal()) {
            return Err("--mean and --std must be finite, and --std not 0".to_owned());
        }
        let Some(channels) = channels else { return Ok(()) };
        for (flag, count) in [("--mean", self.mean.len()), ("--std", self.std.len())] {
            if count > 1 && count != channels {
                return Err(format!("{flag} has {count} values, but there are {channels} channels"));
            }
        }
        if self.bgr && channels != 3 {
            Err(format!("--bgr needs 3 channels, but there are {channels}"))
        } else {
            Ok(())
        }
    }

    /// PyTorch's recipes state mean and deviation for pixels from 0 to 1.
    pub fn check_for_pixels(&self) -> Result<(), String> {
        let are_small = |list: &[f32]| !list.is_empty() && list.iter().all(|&value| value > 0.0 && value < 1.0);
        if !are_small(&self.mean) || !are_small(&self.std) {
            return Ok(());
        }
        let scaled = |value: &f32| ((f64::from(*value) * 255e3).round() / 1e3).to_string();
        let [mean, std] = [&self.mean, &self.std].map(|list| list.iter().map(scaled).collect::<Vec<_>>().join(","));
        Err(format!("pixels go from 0 to 255, but these figures are for 0 to 1; give --mean {mean} --std {std}"))
    }

    /// `(x - mean) / std` for values that change their channel after each `run` of them.
    pub(crate) fn scale(&self, values: impl Iterator<Item = f64>, run: usize) -> impl Iterator<Item = f32> {
        let channels = (0..self.mean.len().max(self.std.len())).map(|channel| self.of_channel(channel));
        let each = channels.flat_map(move |figures| std::iter::repeat_n(figures, run)).cycle();
        values.zip(each).map(|(value, (mean, std))| (value as f32 - mean) / std)
    }
}

pub(crate) struct PictureAxes {
    /// The width's is the next.
    pub height: usize,
    /// `None` for a grey picture without one.
    pub channels: Option<usize>,
}

/// No file format says which axes of an input are which, but only channels come in ones, threes and fours.
pub(crate) fn picture_axes(shape: &Shape) -> Option<PictureAxes> {
    let is_batch = |dim: &Dim| dim.fixed().is_none_or(|size| size == 1);
    let first = shape.rank().checked_sub(3).filter(|&first| first <= 1)?;
    let count = |axis: usize| shape[axis].fixed().filter(|count| [1, 3, 4].contains(count));
    let last_wins = |last| count(first).is_none_or(|other| last <= other);
    match (count(first), count(first + 2)) {
        (_, Some(last)) if last_wins(last) => Some(PictureAxes { height: first, channels: Some(first + 2) }),
        (Some(count), _) if first == 1 || count > 1 => Some(PictureAxes { height: first + 1, channels: Some(first) }),
        _ => (first == 0 && is_batch(&shape[0])).then_some(PictureAxes { height: 1, channels: None }),
    }
}

/// The axis along which a mean and a deviation vary: a picture's channels, or else the last.
pub fn channel_axis(shape: &Shape) -> usize {
    picture_axes(shape).and_then(|axes| axes.channels).unwrap_or(shape.rank().saturating_sub(1))
}
