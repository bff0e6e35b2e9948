//! The readers of samples and labels. The first byte of an input picks the file's name, and the second its use.

use std::fs;
use std::io::{Cursor, Write};
use std::path::Path;

use planish_data::{Feed, Input, LabelReader, Layout, Preprocessing, Samples, Size};
use planish_ir::{DType, Dim, Shape, Type};

const EXTENSIONS: [&str; 8] = ["npy", "npz", "png", "jpg", "wav", "csv", "txt", "bin"];
const USES: u8 = 12;

pub fn read(data: &[u8]) -> bool {
    let [extension, usage, contents @ ..] = data else { return false };
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file").with_extension(EXTENSIONS[usize::from(*extension) % EXTENSIONS.len()]);
    fs::write(&path, contents).unwrap();
    match usage % USES {
        usage @ 0..3 => read_labels(&path, usage),
        usage => read_samples(&path, usage).is_some(),
    }
}

fn read_labels(path: &Path, usage: u8) -> bool {
    let (column, offset) = [(None, 0), (Some("label"), -1), (Some("2"), 1)][usize::from(usage)];
    let files = ["a.png", "b.png"].map(|name| (Path::new(name), 1));
    let labels =
        LabelReader { path, column, offset, classes: 3, dims: &[1], files: &files, samples: 2, windows: None }.read();
    labels.inspect(|labels| assert!(labels.classes.len() == 2 && labels.classes.iter().all(|&class| class < 3))).is_ok()
}

fn read_samples(path: &Path, usage: u8) -> Option<()> {
    let shape = |sizes: &[usize]| -> Shape {
        let dim =
            |(axis, &size): (usize, _)| if size == 0 { Dim::symbol(&format!("n{axis}")) } else { Dim::Fixed(size) };
        sizes.iter().enumerate().map(dim).collect()
    };
    let (plain, mean) = (Preprocessing::default(), vec![1.0]);
    let (dtype, shapes, preprocessing): (_, &[&[usize]], _) = match usage {
        3 => (DType::F32, &[&[1, 3]], plain),
        4 => (DType::I32, &[&[0, 0]], plain),
        5 => (DType::F32, &[&[1, 3], &[1, 3]], plain),
        6 => (DType::I16, &[&[1]], plain),
        7 => (DType::U8, &[&[1, 0, 0, 3]], plain),
        8 => (DType::U8, &[&[1, 4, 4, 1]], Preprocessing { crop: Some(Size::Share(0.8)), ..plain }),
        9 => (DType::F32, &[&[1, 3, 0, 0]], Preprocessing { mean, resize: Some(Size::Side(4)), ..plain }),
        10 => (DType::F32, &[&[1, 3, 1, 1]], Preprocessing { mean, layout: Some(Layout::ChannelsLast), ..plain }),
        _ => (DType::F16, &[&[1, 5, 2]], plain),
    };
    let input = |(name, sizes): (&str, &&[usize])| Input { name: name.into(), ty: Type::new(dtype, shape(sizes)) };
    let inputs = ["a", "b"].into_iter().zip(shapes).map(input).collect();
    let samples = Samples::open(path, None, Feed::new(inputs, preprocessing, None).unwrap()).ok()?;
    let picked: Vec<usize> = (0..samples.count().min(8)).collect();
    let walked = samples.walk(&picked, |index, sample| {
        let (sample, promised) = (sample?, samples.sizes(index)?);
        assert!(sample.iter().map(|tensor| tensor.dims()).eq(&promised) && sample.iter().all(|it| it.dtype() == dtype));
        Ok::<_, planish_data::Error>(())
    });
    walked.ok()
}

fn npy(descr: &str, fortran: &str, shape: &str, bytes: usize) -> Vec<u8> {
    let header = format!("{{'descr':'{descr}','fortran_order':{fortran},'shape':({shape}),}}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), &vec![0; bytes]].concat()
}

fn npz(method: zip::CompressionMethod, names: &[&str]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(vec![]));
    for name in names {
        zip.start_file(name, zip::write::SimpleFileOptions::default().compression_method(method)).unwrap();
        zip.write_all(&npy("<f4", "True", "2,3", 24)).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

fn picture(format: image::ImageFormat) -> Vec<u8> {
    let mut file = Cursor::new(vec![]);
    image::RgbImage::from_fn(6, 5, |x, y| [40 * x as u8, 50 * y as u8, 7].into()).write_to(&mut file, format).unwrap();
    file.into_inner()
}

fn wav(channels: u16, bits_per_sample: u16) -> Vec<u8> {
    let spec =
        hound::WavSpec { channels, sample_rate: 16000, bits_per_sample, sample_format: hound::SampleFormat::Int };
    let mut file = Cursor::new(vec![]);
    let mut writer = hound::WavWriter::new(&mut file, spec).unwrap();
    (0..12).for_each(|sample| writer.write_sample(sample).unwrap());
    writer.finalize().unwrap();
    file.into_inner()
}

/// Each file in each use that accepts it.
pub fn seeds() -> Vec<Vec<u8>> {
    let files = [
        ("npy", npy("<f4", "False", "2,3", 24)),
        ("npy", npy(">i8", "False", "2,", 16)),
        ("npy", npy("|u1", "True", "2,1,1,3", 6)),
        ("npy", npy("<f2", "True", "2,5,2", 40)),
        ("npz", npz(zip::CompressionMethod::Stored, &["a.npy", "b.npy"])),
        ("npz", npz(zip::CompressionMethod::Deflated, &["arr_0.npy"])),
        ("png", picture(image::ImageFormat::Png)),
        ("jpg", picture(image::ImageFormat::Jpeg)),
        ("png", picture(image::ImageFormat::Bmp)),
        ("png", picture(image::ImageFormat::Tiff)),
        ("png", picture(image::ImageFormat::WebP)),
        ("wav", wav(1, 16)),
        ("wav", wav(2, 24)),
        ("csv", "x,y,z\n1,2,3\n4,5,6\n".into()),
        ("csv", "\u{feff}Title\r\n\r\nfile;label\r\n\"b.png\";1\r\na.png;2\r\n".into()),
        ("csv", "1,5;2,5;3\n4;5;6e1\n".into()),
        ("txt", "a.png 1\nb.png 0\n".into()),
        ("txt", "2\n0\n".into()),
        ("bin", vec![0; 24]),
    ];
    let uses = |(extension, contents): &(&str, Vec<u8>)| {
        let position = EXTENSIONS.iter().position(|known| known == extension).unwrap() as u8;
        (0..USES).map(|usage| [&[position, usage], &contents[..]].concat()).collect::<Vec<_>>()
    };
    files.iter().flat_map(uses).filter(|seed| read(seed)).collect()
}
