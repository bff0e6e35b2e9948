//! Models with a fixed batch.

use image::{GrayImage, Luma};
use planish_data::Samples;
use planish_ir::DType;

use crate::files::{flat, folder};
use crate::{assert_refused, feed, floats, input, pictures, read, read_by};

#[test]
fn items_are_joined_and_the_last_batch_is_filled() {
    let inputs = [input("x", DType::F32, [2, 2])];
    let values = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
    let expected = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 5.0, 6.0];
    assert_eq!(flat(read("s.npy", &floats(&[3, 2], &values), &inputs)), expected);
    assert_eq!(flat(read("s.csv", b"1,2\n3,4\n5,6\n", &inputs)), expected);
    assert_refused("s.npy", &floats(&[2, 3], &values), &inputs, "expected shape [N,2,2], but found [2,3]");
}

#[test]
fn pictures_fill_a_batch_and_a_bad_one_spoils_only_its_own() {
    let grey = |level| pictures::png(GrayImage::from_pixel(2, 2, Luma([level])));
    let mut files = vec![("1.png", grey(1)), ("2.png", grey(2)), ("3.png", grey(3)), ("4.png", grey(4))];
    let inputs = [input("x", DType::U8, [2, 1, 2, 2])];
    assert_eq!(flat(read_by(folder(&files).path(), feed(&inputs))), [[1.0; 4], [2.0; 4], [3.0; 4], [4.0; 4]].concat());

    files[1].1.truncate(40);
    let (folder, mut seen) = (folder(&files), vec![]);
    let walked = Samples::open(folder.path(), None, feed(&inputs)).unwrap().walk(&[0, 1], |_, sample| {
        seen.push(sample.map(|sample| sample[0].values::<u8>()[0]).map_err(|e| e.to_string().contains("2.png")));
        Ok::<_, ()>(())
    });
    assert_eq!((walked, seen), (Ok(()), vec![Err(true), Ok(3)]));
}
