//! Pictures: turned upright, resized, cropped, and laid out as the input wants.

use std::fs;
use std::io::Cursor;

use image::imageops::{FilterType, interpolate_bilinear};
use image::metadata::Orientation;
use image::{ColorType, DynamicImage, ImageBuffer, ImageDecoder, ImageReader};
use planish_ir::{DType, Tensor};

use super::{Format, ReadContext, SampleVisitor, Survey, text};
use crate::bind::Placing;
use crate::preprocessing::{PictureAxes, picture_axes};
use crate::{Feed, Library, Size, limits, number};

const EXTENSIONS: &[&str] = &["jpg", "jpeg", "jfif", "png", "bmp", "webp", "tif", "tiff"];
pub(super) const FORMAT: Format = Format { name: "pictures", extensions: EXTENSIONS, check, survey, read };

/// Width and height.
type PixelSize = [u32; 2];

/// A resize, a crop of the centre and another resize, by the extent that each leaves.
struct Steps {
    extents: [PixelSize; 3],
    /// Whose way to resize and crop is followed, if not torchvision's.
    library: Option<Library>,
}

fn check(feed: &Feed) -> Result<(), String> {
    let (height, shape) = (axes(feed)?.height, &feed.inputs[0].ty.shape);
    // TFLite files store 1 for a size that is open.
    if shape[height..][..2].contains(&1.into()) {
        return Err(
            feed.about(0, format_args!("its shape is {shape}, which leaves no room for a picture; give --shape"))
        );
    }
    feed.check_meaning(0, number::Format::of(DType::U8))
}

fn axes(feed: &Feed) -> Result<PictureAxes, String> {
    let shape = &feed.only_input()?.ty.shape;
    let wanted = "a picture needs a height, a width, and 1, 3 or 4 channels";
    let is_one_picture = shape.rank() < 4 || shape[0].fixed().is_none_or(|batch| batch == 1);
    picture_axes(shape)
        .filter(|_| is_one_picture)
        .ok_or_else(|| feed.about(0, format_args!("its shape is {shape}, but {wanted}")))
}

fn steps(feed: &Feed, picture: PixelSize) -> Result<Steps, String> {
    let (shape, height) = (&feed.inputs[0].ty.shape, axes(feed)?.height);
    let wanted = [height + 1, height].map(|axis| shape[axis].fixed().map(|size| size.min(u32::MAX as usize) as u32));
    let input = wanted[0].zip(wanted[1]).map(PixelSize::from);
    // Rounded down, as torchvision does; the small addition keeps an exact product whole.
    let times = |extent: PixelSize, factor: f64| extent.map(|side| ((f64::from(side) * factor + 1e-6) as u32).max(1));
    let covering = |frame: PixelSize| {
        let [across, down] = [0, 1].map(|axis| f64::from(frame[axis]) / f64::from(picture[axis]));
        times(picture, across.max(down))
    };
    let library = if let Some(Size::As(library)) = feed.preprocessing.crop { Some(library) } else { None };
    let steps = |extents| Steps { extents, library }.within_limits();
    let resized = match (feed.preprocessing.resize, feed.preprocessing.crop, input) {
        (Some(Size::Side(side)), ..) => covering([side; 2]),
        (Some(Size::Exact { width, height }), ..) => [width, height],
        (Some(Size::Share(share)), ..) => times(picture, share),
        (None, Some(Size::Share(_) | Size::As(_)), Some(input)) if picture == input => return steps([input; 3]),
        (None, Some(Size::Share(share)), Some(input)) => {
            return steps([covering(times(input, 1.0 / share)), input, input]);
        }
        (None, Some(Size::Share(_) | Size::As(_)), None) => {
            return Err(feed.about(0, format_args!("its shape is {shape}; to crop a share, give --shape or --resize")));
        }
        (None | Some(Size::As(_)), ..) => picture,
    };
    let holds = |inner: &PixelSize| inner[0] <= resized[0] && inner[1] <= resized[1];
    let cropped = match feed.preprocessing.crop {
        Some(Size::Side(side)) => [side; 2],
        Some(Size::Exact { width, height }) => [width, height],
        Some(Size::Share(share)) => times(resized, share),
        Some(Size::As(Library::TensorFlow)) => resized.map(|side| side - 2 * (side / 16)),
        Some(Size::As(Library::Keras)) => resized,
        None => input.filter(|input| feed.preprocessing.resize.is_some() && holds(input)).unwrap_or(resized),
    };
    if !holds(&cropped) {
        let ([width, height], [least_width, least_height]) = (resized, cropped);
        return Err(format!("{width}x{height} pixels are too few to crop {least_width}x{least_height}; give --resize"));
    }
    steps([resized, cropped, [0, 1].map(|axis| wanted[axis].unwrap_or(cropped[axis]))])
}

impl Steps {
    fn within_limits(self) -> Result<Self, String> {
        self.extents.into_iter().try_for_each(check_extent).map(|()| self)
    }

    fn sizes(&self, feed: &Feed) -> Result<Vec<usize>, String> {
        let ([width, height], axis) = (self.extents[2], axes(feed)?.height);
        let mut sizes: Vec<usize> = feed.inputs[0].ty.shape.iter().map(|dim| dim.fixed().unwrap_or(1)).collect();
        (sizes[axis], sizes[axis + 1]) = (height as usize, width as usize);
        limits::elements(&sizes).map(|_| sizes)
    }

    fn apply(&self, picture: DynamicImage) -> Result<DynamicImage, String> {
        let resize = |picture: DynamicImage, [width, height]: PixelSize| -> Result<_, String> {
            if [picture.width(), picture.height()] == [width, height] {
                return Ok(picture);
            }
            // The height changes first.
            check_extent([picture.width(), height])?;
            Ok(match self.library {
                // This is Pillow's bilinear filter, which widens when it shrinks.
                None => picture.resize_exact(width, height, FilterType::Triangle),
                Some(Library::Keras) => picture.resize_exact(width, height, FilterType::Nearest),
                Some(Library::TensorFlow) => interpolated(picture, [width, height]),
            })
        };
        let [resized, cropped, last] = self.extents;
        let [left, top] = [0, 1].map(|axis| (f64::from(resized[axis] - cropped[axis]) / 2.0).round_ties_even() as u32);
        resize(resize(picture, resized)?.crop_imm(left, top, cropped[0], cropped[1]), last)
    }
}

/// Each pixel from the four that are nearest to its centre.
fn interpolated(picture: DynamicImage, [width, height]: PixelSize) -> DynamicImage {
    let source = picture.into_rgba16();
    let place =
        |at: u32, from: u32, to: u32| ((at as f32 + 0.5) * from as f32 / to as f32 - 0.5).clamp(0.0, (from - 1) as f32);
    let pixel = |x, y| {
        let (x, y) = (place(x, source.width(), width), place(y, source.height(), height));
        interpolate_bilinear(&source, x, y).expect("the place is within the picture")
    };
    ImageBuffer::from_fn(width, height, pixel).into()
}

fn check_extent([width, height]: PixelSize) -> Result<(), String> {
    match (1..=limits::PIXELS).contains(&(u64::from(width) * u64::from(height))) {
        true => Ok(()),
        false => Err(format!("cannot work on {width}x{height} pixels; the limit is {}", limits::PIXELS)),
    }
}

/// Goes by the contents, since many a `.jpg` is a PNG. Gives the extent of the upright picture too.
fn open(file: &[u8]) -> Result<(impl ImageDecoder, Orientation, PixelSize), String> {
    let reader = ImageReader::new(Cursor::new(file)).with_guessed_format().map_err(text)?;
    let mut decoder = reader.into_decoder().map_err(|error| format!("not a picture that can be read ({error})"))?;
    if matches!(decoder.color_type(), ColorType::Rgb32F | ColorType::Rgba32F) {
        return Err("its pixels are floats, whose range is unknown; save them as .npy".to_owned());
    }
    let (orientation, mut extent) = (decoder.orientation().map_err(text)?, PixelSize::from(decoder.dimensions()));
    use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
    if matches!(orientation, Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH) {
        extent.reverse();
    }
    check_extent(extent).map(|()| (decoder, orientation, extent))
}

/// The decoder would fill what is missing with grey.
fn is_jpeg_cut_short(file: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xda;
    let Some(mut rest) = file.strip_prefix(b"\xff\xd8") else { return false };
    // The segments before the scan may hold a thumbnail, with an end mark of its own.
    while let [0xff, marker, high, low, ..] = *rest
        && marker != START_OF_SCAN
    {
        let length = if marker == 0xff { 1 } else { 2 + usize::from(u16::from_be_bytes([high, low])) };
        rest = rest.get(length..).unwrap_or_default();
    }
    !rest.windows(2).any(|mark| mark == b"\xff\xd9")
}

fn survey(&ReadContext { path, feed, .. }: &ReadContext) -> Result<Survey, String> {
    let (shape, height) = (&feed.inputs[0].ty.shape, axes(feed)?.height);
    let sizes = match crate::bind::with_unit_batch(shape).filter(|_| shape[height].fixed().is_some()) {
        Some(sizes) => sizes,
        None => steps(feed, open(&fs::read(path).map_err(text)?)?.2)?.sizes(feed)?,
    };
    Ok(Survey::of(1, vec![sizes]))
}

fn read(&ReadContext { path, feed, .. }: &ReadContext, _: &[usize], visit: SampleVisitor) -> Result<(), String> {
    let file = fs::read(path).map_err(text)?;
    let (decoder, orientation, extent) = open(&file)?;
    if is_jpeg_cut_short(&file) {
        return Err("the file is cut short".to_owned());
    }
    let steps = steps(feed, extent)?;
    let (sizes, axes) = (steps.sizes(feed)?, axes(feed)?);
    let mut picture = DynamicImage::from_decoder(decoder).map_err(|error| format!("damaged or cut short ({error})"))?;
    picture.apply_orientation(orientation);
    let channels = axes.channels.map_or(1, |axis| sizes[axis]);
    let values = levels(steps.apply(picture)?, channels);
    let transpose = (axes.channels < Some(axes.height)).then_some((values.len() / channels, channels));
    let pixels = match feed.scales(0) {
        true => Tensor::vector(values),
        false => Tensor::vector(values.into_iter().map(|value| value.round() as u8).collect()),
    };
    let tensor = feed.tensor(0, number::Format::of(pixels.dtype()), pixels.bytes(), &Placing { sizes, transpose });
    let _ = visit(tensor.map(|tensor| vec![tensor]));
    Ok(())
}

/// Each pixel's channels, from 0 to 255 whatever the file's depth.
fn levels(picture: DynamicImage, channels: usize) -> Vec<f32> {
    let weighs_colours = channels == 1 && picture.color().has_color();
    let mut values = vec![];
    for pixel in picture.into_rgba16().as_raw().as_chunks::<4>().0 {
        let pixel = pixel.map(|level| f32::from(level) / 257.0);
        match weighs_colours {
            // ITU-R BT.601, as in Pillow, OpenCV and TensorFlow.
            true => values.push(0.299 * pixel[0] + 0.587 * pixel[1] + 0.114 * pixel[2]),
            false => values.extend_from_slice(&pixel[..channels]),
        }
    }
    values
}
