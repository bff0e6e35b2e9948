//! The mean of a value over the samples, as finely as the layers that read it can tell.
//!
//! Positions that the same taps read are alike to a convolution, so they share one sum for each channel: a 3x3 filter
//! tells only the corners, the edges and the inside of an image apart.
//!
//! Images of an open size have no positions in common. There, each kind of convolution keeps a sum for each tap.

use std::collections::HashMap;

use planish_ir::{Dim, Graph, Node, Shape, Value};

use super::ExactSum;
use crate::taps::{self, SlidingWindow};
use crate::{Result, sizes};

#[derive(Clone, Debug, PartialEq)]
pub struct Means {
    /// The group of each position of one image. Groups are numbered as they first occur.
    pub groups: Vec<u32>,
    /// For each group and channel.
    pub sums: Vec<ExactSum>,
    pub images: u64,
    /// Only for images of an open size, which are one group of single pixels to the fields above.
    pub taps: Vec<TapSums>,
}

/// What the taps of a convolution have read.
#[derive(Clone, Debug, PartialEq)]
pub struct TapSums {
    pub footprint: SlidingWindow,
    /// For each tap and channel.
    pub sums: Vec<ExactSum>,
    pub places: u64,
}

impl TapSums {
    fn add(&mut self, dims: &[usize], elements: &[f32]) {
        // The model refuses an image that a window does not fit.
        let Ok(axes) = self.footprint.axes(dims) else { return };
        let places = taps::places(&axes, dims);
        let means = taps::along(&axes, dims, elements);
        self.sums.iter_mut().zip(means).for_each(|(sum, mean)| sum.add((mean * places as f64) as f32));
        self.places += places as u64;
    }
}

/// What [`Means`] come to. It is empty if nothing is known.
#[derive(Clone, Default)]
pub struct Mean {
    /// A sample in which each element is the mean of its group, and each open size is 1.
    pub sample: Vec<f32>,
    taps: Vec<(SlidingWindow, Vec<f64>)>,
}

impl Mean {
    /// As if each channel had been multiplied by its factor.
    pub fn scale(&mut self, factors: &[f32]) {
        self.change(factors, |mean, factor| mean * factor);
    }

    /// As if each channel had gained its offset. That holds only for layers that do not pad.
    pub fn shift(&mut self, offsets: &[f32]) {
        self.change(offsets, |mean, offset| mean + offset);
    }

    fn change(&mut self, of_channels: &[f32], new: fn(f64, f64) -> f64) {
        let amounts = || of_channels.iter().cycle().map(|&amount| f64::from(amount));
        self.sample.iter_mut().zip(amounts()).for_each(|(mean, amount)| *mean = new((*mean).into(), amount) as f32);
        for (_, means) in &mut self.taps {
            means.iter_mut().zip(amounts()).for_each(|(mean, amount)| *mean = new(*mean, amount));
        }
    }

    /// The tap means of a layer that reads the value, if they are known.
    pub fn of_taps(&self, graph: &Graph, layer: &Node) -> Result<Option<Vec<f64>>> {
        let shape = &graph.ty(layer.inputs[0]).shape;
        let dims = sizes::dims_with(shape, 1);
        let Some(footprint) = SlidingWindow::of(graph, layer).filter(|_| taps::has_open_image(shape)) else {
            return (!self.sample.is_empty()).then(|| taps::tap_means(graph, layer, &dims, &self.sample)).transpose();
        };
        let length = footprint.kernel.iter().product::<usize>() * dims[dims.len() - 1];
        let found = self.taps.iter().find(|(own, means)| *own == footprint && means.len() == length);
        Ok(found.map(|(_, means)| means.clone()))
    }
}

impl Means {
    /// For rows of so many channels, which have no positions to tell apart.
    pub fn of_rows(channels: usize) -> Self {
        Self { groups: vec![0], sums: vec![ExactSum::ZERO; channels], images: 0, taps: vec![] }
    }

    /// `None` if the number of channels is open.
    pub fn new(graph: &Graph, value: Value, readers: &[&Node]) -> Result<Option<Self>> {
        let shape = &graph.ty(value).shape;
        let Some(channels) = shape.last().map_or(Some(1), Dim::fixed) else { return Ok(None) };
        if taps::has_open_image(shape) {
            let mut taps: Vec<TapSums> = vec![];
            for footprint in readers.iter().filter_map(|reader| SlidingWindow::of(graph, reader)) {
                if taps.iter().all(|known| known.footprint != footprint) {
                    let sums = vec![ExactSum::ZERO; footprint.kernel.iter().product::<usize>() * channels];
                    taps.push(TapSums { footprint, sums, places: 0 });
                }
            }
            return Ok(Some(Self { taps, ..Self::of_rows(channels) }));
        }
        let (mut groups, dims) = (vec![0], sizes::dims_with(shape, 1));
        for reader in readers {
            let axes = taps::window_axes(graph, reader, &dims)?;
            let mut inner: usize = axes.iter().map(|axis| axis.input).product();
            groups.resize(groups.len().max(inner), 0);
            for axis in axes.iter().filter(|axis| axis.input > 0) {
                inner /= axis.input;
                let mut taps = vec![vec![]; axis.input];
                for tap in 0..axis.kernel {
                    (0..axis.output).filter_map(|output| axis.source(output, tap)).for_each(|at| taps[at].push(tap));
                }
                let kinds = numbered(taps);
                groups =
                    numbered(groups.iter().zip(0..).map(|(group, at)| (group, kinds[at / inner.max(1) % axis.input])));
            }
        }
        Ok(Some(Self { sums: vec![ExactSum::ZERO; count(&groups) * channels], groups, images: 0, taps: vec![] }))
    }

    fn channels(&self) -> usize {
        self.sums.len() / count(&self.groups)
    }

    /// Whether it can be the mean of a tensor with these dimensions.
    pub fn fits(&self, dims: &[usize]) -> bool {
        let (channels, elements) = (dims.last().copied().unwrap_or(1), dims.iter().product::<usize>());
        !self.groups.is_empty()
            && self.sums.len() == count(&self.groups) * channels
            && elements.is_multiple_of(self.groups.len() * channels)
    }

    pub fn add(&mut self, dims: &[usize], elements: &[f32]) {
        self.taps.iter_mut().for_each(|taps| taps.add(dims, elements));
        let (channels, mut sums) = (self.channels().max(1), vec![0f32; self.sums.len()]);
        for (row, &group) in elements.chunks(channels).zip(self.groups.iter().cycle()) {
            sums[group as usize * channels..].iter_mut().zip(row).for_each(|(sum, element)| *sum += element);
        }
        self.sums.iter_mut().zip(sums).for_each(|(sum, term)| sum.add(term));
        self.images += (elements.len() / channels / self.groups.len()) as u64;
    }

    /// Means with other groups, which were measured for other readers, are left out.
    pub fn merge(&mut self, other: &Self) {
        if self.groups != other.groups {
            return;
        }
        self.sums.iter_mut().zip(&other.sums).for_each(|(sum, more)| sum.merge(more));
        self.images = self.images.saturating_add(other.images);
        for more in &other.taps {
            match self.taps.iter_mut().find(|own| own.footprint == more.footprint) {
                Some(own) => {
                    own.sums.iter_mut().zip(&more.sums).for_each(|(sum, more)| sum.merge(more));
                    own.places = own.places.saturating_add(more.places);
                }
                None => self.taps.push(more.clone()),
            }
        }
    }

    /// Of a value of this shape.
    pub fn mean(&self, shape: &Shape) -> Mean {
        let of_taps = |TapSums { footprint, sums, places }: &TapSums| {
            (footprint.clone(), sums.iter().map(|sum| sum.value() / (*places).max(1) as f64).collect())
        };
        let sample = self.sample(sizes::dims_with(shape, 1).iter().product());
        Mean { sample, taps: self.taps.iter().map(of_taps).collect() }
    }

    /// A sample of `length` elements, in which each is the mean of its group.
    pub fn sample(&self, length: usize) -> Vec<f32> {
        let (channels, mut sizes) = (self.channels(), vec![0.0; count(&self.groups)]);
        self.groups.iter().for_each(|&group| sizes[group as usize] += self.images as f64);
        let mean = |(at, sum): (usize, &ExactSum)| (sum.value() / sizes[at / channels].max(1.0)) as f32;
        let means: Vec<f32> = self.sums.iter().enumerate().map(mean).collect();
        let mut sample = Vec::with_capacity(length);
        for &group in self.groups.iter().cycle().take(length / channels.max(1)) {
            sample.extend_from_slice(&means[group as usize * channels..][..channels]);
        }
        sample
    }
}

fn count(groups: &[u32]) -> usize {
    groups.iter().max().map_or(1, |&last| last as usize + 1)
}

/// Gives equal items equal numbers.
fn numbered<T: Eq + std::hash::Hash>(items: impl IntoIterator<Item = T>) -> Vec<u32> {
    let mut numbers = HashMap::new();
    let number = |item| {
        let next = numbers.len() as u32;
        *numbers.entry(item).or_insert(next)
    };
    items.into_iter().map(number).collect()
}
