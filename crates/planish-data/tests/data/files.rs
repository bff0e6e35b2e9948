//! Folders, patterns, sounds and raw data.

use std::fs;

use planish_data::{Feed, Layout, Preprocessing, Samples};
use planish_ir::{DType, Tensor};
use tempfile::TempDir;

use crate::{assert_refused, floats, input, read, read_with};

pub fn folder(files: &[(&str, Vec<u8>)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, contents) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }
    folder
}

pub fn flat(samples: Result<Vec<Vec<Tensor>>, String>) -> Vec<f64> {
    samples.unwrap().iter().flatten().flat_map(Tensor::to_f64).collect()
}

#[test]
fn a_folder_gives_its_files_in_natural_order_and_no_strays() {
    let folder = folder(&[
        ("s10.npy", floats(&[2, 2], &[5.0, 6.0, 7.0, 8.0])),
        ("s2.NPY", floats(&[1, 2], &[3.0, 4.0])),
        ("a/s99.npy", floats(&[2], &[1.0, 2.0])),
        ("._s2.npy", vec![0]),
        (".cache/s.npy", vec![0]),
        ("preview.png", vec![0]),
        ("README", vec![]),
    ]);
    let all = |name| read_with(&folder.path().join(name), &[input("x", DType::F32, [1, 2])], Preprocessing::default());
    assert_eq!(flat(all("")), [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]);
    assert_eq!(flat(all("s*.npy")), [3.0, 4.0, 5.0, 6.0, 7.0, 8.0]);
    assert!(all("*.wav").unwrap_err().contains("no samples"));
}

#[test]
fn a_pattern_may_lie_in_a_folder_whose_name_looks_like_one() {
    let folder = folder(&[("set[12]/a.npy", floats(&[1], &[12.0])), ("set1/a.npy", floats(&[1], &[1.0]))]);
    let all = |name| flat(read_with(&folder.path().join(name), &[input("x", DType::F32, [1])], Default::default()));
    assert_eq!((all("set[12]/*.npy"), all("set[01]/*.npy")), (vec![12.0], vec![1.0]));
}

#[test]
fn a_walk_takes_the_picked_samples_and_goes_on_after_a_bad_file() {
    let values = [0.0, 1.0, 2.0, 3.0];
    let folder = folder(&[("a.npy", floats(&[4], &values)), ("b.npy", vec![]), ("c.npy", floats(&[4], &values))]);
    let feed = Feed::new(vec![input("x", DType::F32, [1])], Preprocessing::default(), None).unwrap();
    let mut seen = vec![];
    let walked = Samples::open(folder.path(), None, feed).unwrap().walk(&[1, 3, 4, 7], |number, sample| {
        seen.push((
            number,
            sample.map(|sample| sample[0].values::<f32>()[0]).map_err(|e| e.to_string().contains("b.npy")),
        ));
        Ok::<_, ()>(())
    });
    assert_eq!((walked, seen), (Ok(()), vec![(1, Ok(1.0)), (3, Ok(3.0)), (4, Err(true)), (7, Ok(2.0))]));
}

#[test]
fn channels_move_on_request() {
    let (first, last) = ([0.0, 1.0, 2.0, 3.0, 4.0, 5.0], [0.0, 2.0, 4.0, 1.0, 3.0, 5.0]);
    let moved = |dims: &[usize], values: &[f32], layout, shape: [usize; 4]| {
        let steps = Preprocessing { layout: Some(layout), ..Default::default() };
        flat(read_with(folder(&[("s.npy", floats(dims, values))]).path(), &[input("x", DType::F32, shape)], steps))
    };
    assert_eq!(moved(&[1, 3, 1, 2], &first, Layout::ChannelsFirst, [1, 1, 2, 3]), last.map(f64::from));
    assert_eq!(moved(&[1, 1, 2, 3], &last, Layout::ChannelsLast, [1, 3, 1, 2]), first.map(f64::from));
    assert_eq!(moved(&[1, 1, 2, 3], &last, Layout::ChannelsLast, [1, 1, 2, 3]), last.map(f64::from));
}

#[test]
fn raw_data_must_have_the_right_length() {
    let (inputs, data) = ([input("x", DType::F32, [1, 2])], Tensor::vector(vec![1f32, 2.0, 3.0, 4.0]));
    assert_eq!(read("s.bin", data.bytes(), &inputs).unwrap().len(), 2);
    assert_refused("s.bin", &data.bytes()[..12], &inputs, "a sample is 8 bytes");
    let folder = folder(&[("a.bin", data.bytes()[..8].into()), ("b.bin", vec![3, 4])]);
    assert!(read_with(folder.path(), &inputs, Preprocessing::default()).unwrap_err().contains("--mean"));
    let halved = Preprocessing { std: vec![2.0], ..Default::default() };
    assert_eq!(flat(read_with(folder.path(), &inputs, halved)), [0.5, 1.0, 1.5, 2.0]);
}
