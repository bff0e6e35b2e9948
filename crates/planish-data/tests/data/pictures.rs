//! Pictures.

use std::io::Cursor;

use image::{DynamicImage, GrayImage, ImageBuffer, ImageFormat, Luma, Rgb, RgbImage};
use planish_data::{Input, Library, Preprocessing, Size};
use planish_ir::{DType, Dim, Tensor};

use crate::{input, read_with};

fn encode(picture: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut file = Cursor::new(vec![]);
    picture.into().write_to(&mut file, format).unwrap();
    file.into_inner()
}

pub fn png(picture: impl Into<DynamicImage>) -> Vec<u8> {
    encode(picture, ImageFormat::Png)
}

fn read(file: &[u8], input: Input, steps: Preprocessing) -> Result<Tensor, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("p.JPG"), file).unwrap();
    Ok(read_with(folder.path(), &[input], steps)?.remove(0).remove(0))
}

fn bytes(file: &[u8], shape: &[usize], resize: Option<&str>, crop: Option<&str>) -> Result<Vec<u8>, String> {
    let [resize, crop] = [resize, crop].map(|size| size.map(|size| size.parse().unwrap()));
    let steps = Preprocessing { resize, crop, ..Default::default() };
    Ok(read(file, input("x", DType::U8, shape), steps)?.values().to_vec())
}

#[test]
fn channels_go_where_the_input_wants_them() {
    let file = png(RgbImage::from_fn(5, 2, |x, y| Rgb([x as u8, 10 + y as u8, 200])));
    let values = |shape: &[usize]| bytes(&file, shape, None, None).unwrap();
    assert_eq!(values(&[1, 2, 5, 3])[..6], [0, 10, 200, 1, 10, 200]);
    assert_eq!(values(&[1, 2, 5, 4])[..5], [0, 10, 200, 255, 1]);
    assert_eq!(values(&[1, 3, 2, 5])[8..17], [3, 4, 10, 10, 10, 10, 10, 11, 11]);
    assert_eq!(values(&[3, 2, 5]), values(&[1, 3, 2, 5]));
    for grey in [&[1, 2, 5][..], &[1, 1, 2, 5], &[1, 2, 5, 1]] {
        assert_eq!(values(grey)[..5], [29, 29, 29, 30, 30]);
    }
    let steps = Preprocessing { mean: vec![100.0, 0.0, 1.0], std: vec![2.0], bgr: true, ..Default::default() };
    let scaled = read(&file, input("x", DType::F32, [1, 3, 2, 5]), steps).unwrap();
    assert_eq!([0, 10, 23].map(|at| scaled.values::<f32>()[at]), [50.0, 5.0, 1.0]);
}

#[test]
fn grey_alpha_and_depth_do_not_matter() {
    let grey = DynamicImage::from(GrayImage::from_fn(2, 2, |x, y| Luma([(100 * x + 50 * y) as u8])));
    let files =
        [png(grey.to_luma_alpha8()), png(grey.to_rgba8()), png(grey.to_luma16()), png(grey.to_rgb16()), png(grey)];
    for file in files {
        assert_eq!(
            bytes(&file, &[1, 2, 2, 3], None, None).unwrap(),
            [0, 0, 0, 100, 100, 100, 50, 50, 50, 150, 150, 150]
        );
    }
    let deep = png(ImageBuffer::from_pixel(2, 2, Luma([128u16])));
    let steps = Preprocessing { std: vec![255.0], ..Default::default() };
    let level = read(&deep, input("x", DType::F32, [1, 2, 2, 1]), steps).unwrap().values::<f32>()[0];
    assert!((level - 128.0 / 65535.0).abs() < 1e-9);
}

#[test]
fn every_lossless_format_reads_alike() {
    let picture = RgbImage::from_fn(5, 2, |x, y| Rgb([x as u8, 10 + y as u8, 200]));
    for format in [ImageFormat::Bmp, ImageFormat::WebP, ImageFormat::Tiff] {
        assert_eq!(bytes(&encode(picture.clone(), format), &[1, 2, 5, 3], None, None).unwrap(), *picture.as_raw());
    }
    let of_floats = encode(DynamicImage::from(picture).into_rgb32f(), ImageFormat::Tiff);
    assert!(bytes(&of_floats, &[1, 2, 5, 3], None, None).unwrap_err().contains("floats"));
}

#[test]
fn presets_take_the_pixels_that_their_libraries_take() {
    // Stripes, which a filter that widens would blur.
    let file = png(GrayImage::from_fn(32, 16, |x, y| Luma([(4 * x + 8 * y + 10 * (x % 2)) as u8])));
    let as_in = |library| {
        let steps = Preprocessing { crop: Some(Size::As(library)), ..Default::default() };
        read(&file, input("x", DType::U8, [1, 2, 4, 1]), steps).unwrap().values::<u8>().to_vec()
    };
    // The middle is 28 by 14 from (2, 1) on, and the centres of the result lie on its pixels 3, 10, 17 and 24.
    assert_eq!(as_in(Library::TensorFlow), [62, 80, 118, 136, 118, 136, 174, 192]);
    assert_eq!(as_in(Library::Keras), [48, 80, 112, 144, 112, 144, 176, 208]);
}

#[test]
fn a_photo_is_turned_upright_and_must_be_whole() {
    let stored = encode(GrayImage::from_fn(16, 8, |x, _| Luma([if x < 8 { 0 } else { 250 }])), ImageFormat::Jpeg);
    // One tag: orientation 6, a quarter turn clockwise.
    let exif = b"\xff\xe1\x00\x22Exif\0\0MM\0\x2a\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    let file = [&stored[..2], exif, &stored[2..]].concat();
    let open = || input("x", DType::U8, vec![1.into(), Dim::symbol("h"), Dim::symbol("w"), 1.into()]);
    let upright = read(&file, open(), Preprocessing::default()).unwrap();
    assert_eq!(upright.dims(), [1, 16, 8, 1]);
    assert!(upright.values::<u8>()[..64].iter().all(|&level| level < 5) && upright.values::<u8>()[64] > 245);
    assert!(read(&file[..file.len() - 4], open(), Preprocessing::default()).unwrap_err().contains("cut short"));
}

#[test]
fn resizing_and_cropping_keep_the_centre() {
    // A frame of 0 around a centre of 200 with 16 by 8 pixels.
    let framed =
        png(GrayImage::from_fn(32, 16, |x, y| Luma([200 * u8::from((8..24).contains(&x) && (4..12).contains(&y))])));
    let take = |resize, crop| bytes(&framed, &[1, 2, 2, 1], resize, crop);
    for (resize, crop) in [(None, Some("8")), (None, Some("16x8")), (Some("8"), None), (None, Some("25%"))] {
        assert_eq!(take(resize, crop).unwrap(), [200; 4]);
    }
    assert!(take(None, None).unwrap().iter().all(|level| (40..80).contains(level)));
    assert!(take(None, Some("17")).unwrap_err().contains("too few to crop"));
    assert!(take(Some("100000"), None).unwrap_err().contains("the limit"));
    assert_eq!(bytes(&framed, &[1, 16, 32, 1], None, Some("25%")).unwrap()[0], 0);
}

#[test]
fn pixels_are_never_scaled_by_a_guess() {
    let (file, floats) = (png(RgbImage::new(2, 2)), || input("x", DType::F32, [1, 2, 2, 3]));
    let refusal = |steps| read(&file, floats(), steps).unwrap_err();
    assert!(refusal(Preprocessing::default()).contains("--preprocess"));
    let of_unit_pixels = Preprocessing { mean: vec![0.485], std: vec![0.229], ..Default::default() };
    assert!(refusal(of_unit_pixels).contains("--mean 123.675 --std 58.395"));
    assert!(refusal(Preprocessing { mean: vec![1.0; 2], ..Default::default() }).contains("3 channels"));
    assert!(refusal(Preprocessing { std: vec![0.0], ..Default::default() }).contains("not 0"));
}
