mod batches;
mod files;
mod pictures;
mod sounds;
mod tables;
mod texts;

use std::io::{Cursor, Write};
use std::path::Path;

use planish_data::{Feed, Input, Preprocessing, Results, Samples, fit};
use planish_ir::{DType, Dim, Elem, Quant, Shape, Tensor, Type, f16};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

/// An `.npy` file, spelled out so that the reader is not tested against its own library.
fn npy(descr: &str, order: &str, shape: &[usize], data: &[u8]) -> Vec<u8> {
    let shape: String = shape.iter().map(|dim| format!("{dim},")).collect();
    let fortran = if order == "F" { "True" } else { "False" };
    let header = format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': ({shape}), }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

fn floats(shape: &[usize], values: &[f32]) -> Vec<u8> {
    npy("<f4", "C", shape, Tensor::vector(values.to_vec()).bytes())
}

fn npz(method: CompressionMethod, arrays: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(vec![]));
    for (name, array) in arrays {
        zip.start_file(format!("{name}.npy"), SimpleFileOptions::default().compression_method(method)).unwrap();
        zip.write_all(array).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

fn input(name: &str, elem: impl Into<Elem>, shape: impl Into<Shape>) -> Input {
    Input { name: name.to_owned(), ty: Type::new(elem, shape) }
}

/// Every sample, from the second of two walks.
fn read(name: &str, bytes: &[u8], inputs: &[Input]) -> Result<Vec<Vec<Tensor>>, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    std::fs::write(&path, bytes).unwrap();
    read_with(&path, inputs, Preprocessing::default())
}

fn read_with(path: &Path, inputs: &[Input], steps: Preprocessing) -> Result<Vec<Vec<Tensor>>, String> {
    read_by(path, Feed::new(inputs.to_vec(), steps, None)?)
}

fn feed(inputs: &[Input]) -> Feed {
    Feed::new(inputs.to_vec(), Preprocessing::default(), None).unwrap()
}

fn read_by(path: &Path, feed: Feed) -> Result<Vec<Vec<Tensor>>, String> {
    let samples = Samples::open(path, None, feed).map_err(|e| e.to_string())?;
    let (mut all, picked) = (Vec::<Vec<Tensor>>::new(), Vec::from_iter(0..samples.count()));
    samples.walk(&picked, |_, sample| sample.map(drop)).map_err(|error| error.to_string())?;
    samples.walk(&picked, |_, sample| sample.map(|sample| all.push(sample))).unwrap();
    assert_eq!(all.len(), samples.count());
    for (number, sample) in all.iter().enumerate() {
        assert!(sample.iter().map(Tensor::dims).eq(&samples.sizes(number).unwrap()));
    }
    Ok(all)
}

#[track_caller]
fn assert_refused(name: &str, bytes: &[u8], inputs: &[Input], words: &str) {
    let message = read(name, bytes, inputs).unwrap_err();
    assert!(message.contains(name) && message.contains(words), "{message}");
}

#[test]
fn every_way_to_store_the_same_numbers_reads_alike() {
    let inputs = [input("x", DType::F32, [1, 2, 3])];
    let values: Vec<i16> = (-6..6).collect();
    let clean: Vec<f32> = values.iter().map(|&value| value.into()).collect();
    let expected: Vec<_> = clean.chunks(6).map(|sample| vec![Tensor::new([1, 2, 3], sample.to_vec())]).collect();
    let encode = |bytes: fn(i16) -> Vec<u8>| values.iter().flat_map(|&value| bytes(value)).collect::<Vec<u8>>();
    let column_major = [-6i16, 0, -3, 3, -5, 1, -2, 4, -4, 2, -1, 5];
    let arrays = [
        floats(&[2, 2, 3], &clean),
        floats(&[2, 1, 2, 3], &clean),
        npy(">f4", "C", &[2, 2, 3], &encode(|value| f32::from(value).to_be_bytes().into())),
        npy("<f8", "C", &[2, 2, 3], &encode(|value| f64::from(value).to_le_bytes().into())),
        npy("<f2", "C", &[2, 2, 3], &encode(|value| f16::from_f32(value.into()).to_le_bytes().into())),
        npy(">i8", "C", &[2, 2, 3], &encode(|value| i64::from(value).to_be_bytes().into())),
        npy("<i2", "F", &[2, 2, 3], Tensor::vector(column_major.to_vec()).bytes()),
    ];
    for array in arrays {
        assert_eq!(read("a.npy", &array, &inputs).unwrap(), expected);
        for (method, key) in [(CompressionMethod::Stored, "x"), (CompressionMethod::Deflated, "arr_0")] {
            assert_eq!(read("a.NPZ", &npz(method, &[(key, array.clone())]), &inputs).unwrap(), expected);
        }
    }
}

#[test]
fn arrays_bind_by_name_or_position_and_never_by_order_in_the_file() {
    let inputs = [input("z", DType::F32, [1]), input("a", DType::F32, [1])];
    let file = |keys: &[&str]| {
        let arrays: Vec<_> = keys.iter().zip(1u8..).map(|(&key, value)| (key, floats(&[1], &[value.into()]))).collect();
        npz(CompressionMethod::Stored, &arrays)
    };
    let expected = [[Tensor::vector(vec![2f32]), Tensor::vector(vec![1f32])]];
    assert_eq!(read("s.npz", &file(&["a", "z"]), &inputs).unwrap(), expected);
    assert_eq!(read("s.npz", &file(&["arr_1", "arr_0"]), &inputs).unwrap(), expected);
    assert_eq!(read("s.npz", &file(&["a", "z", "labels"]), &inputs).unwrap(), expected);
    for keys in [&["a"][..], &["a", "y"], &["arr_0", "a"], &[]] {
        assert_refused("s.npz", &file(keys), &inputs, r#"inputs are ["z", "a"]"#);
    }
    let uneven = npz(CompressionMethod::Stored, &[("z", floats(&[1], &[0.0])), ("a", floats(&[2], &[0.0; 2]))]);
    assert_refused("s.npz", &uneven, &inputs, "found 2 samples, but 1");
}

#[test]
fn one_input_takes_the_only_array_that_can_be_meant() {
    let inputs = [input("input", DType::F32, [1, 2])];
    let file = |others: &[(&'static str, &[usize])]| {
        let zeros = |&(key, dims): &(&'static str, &[usize])| (key, floats(dims, &vec![0.0; dims.iter().product()]));
        let arrays: Vec<_> = others.iter().map(zeros).chain([("images", floats(&[1, 2], &[1.0, 2.0]))]).collect();
        npz(CompressionMethod::Stored, &arrays)
    };
    for others in [&[][..], &[("y_test", &[1, 2][..])], &[("ids", &[3]), ("labels", &[1])]] {
        assert_eq!(files::flat(read("s.npz", &file(others), &inputs)), [1.0, 2.0]);
    }
    assert_refused("s.npz", &file(&[("more", &[5, 2])]), &inputs, r#"found arrays ["more", "images"]"#);
}

#[test]
fn a_quantized_input_takes_stored_values_or_real_ones() {
    let inputs = [input("x", Elem::quantized(DType::I8, Quant::per_tensor(0.5, 3).unwrap()), [1, 4])];
    let expected = Tensor::new([1, 4], vec![5i8, 3, 127, -128]);
    let stored = npy("|i1", "C", &[1, 4], expected.bytes());
    assert_eq!(read("s.npy", &stored, &inputs).unwrap()[0][0], expected);
    assert_eq!(read("s.npy", &floats(&[1, 4], &[1.1, 0.25, 1e30, -99.0]), &inputs).unwrap()[0][0], expected);
    assert_eq!(expected.dequantized(inputs[0].ty.quant.as_ref()).values::<f32>(), [1.0, 0.0, 62.0, -65.5]);
    assert_refused("s.npy", &npy("|u1", "C", &[1, 4], &[0; 4]), &inputs, "stored values as int8, but found uint8");
}

#[test]
fn scales_along_an_axis_apply_to_their_own_elements() {
    let quant = Quant::per_axis(1, vec![1.0, 0.5], vec![0, 10]).unwrap();
    let ty = Type::new(Elem::quantized(DType::U8, quant), [2, 2, 2]);
    let real = Tensor::new([2, 2, 2], vec![1f32; 8]);
    let stored = fit(&real, &ty).unwrap();
    assert_eq!(stored.values::<u8>(), [1, 1, 12, 12, 1, 1, 12, 12]);
    assert_eq!(stored.dequantized(ty.quant.as_ref()), real);
}

#[test]
fn integer_inputs_take_only_what_they_hold_exactly() {
    let wide = Tensor::vector(vec![i64::MAX - 1]);
    let file = npy("<i8", "C", &[1], wide.bytes());
    assert_eq!(read("s.npy", &file, &[input("x", DType::I64, [1])]).unwrap(), [[wide]]);
    let inputs = [input("x", DType::I32, [1])];
    assert_eq!(read("s.npy", &floats(&[1], &[-7.0]), &inputs).unwrap(), [[Tensor::vector(vec![-7i32])]]);
    assert_refused("s.npy", &file, &inputs, "does not fit the input's type, i32");
    assert_refused("s.npy", &floats(&[1], &[0.5]), &inputs, "0.5 does not fit");
}

#[test]
fn symbolic_dimensions_take_their_sizes_from_the_array() {
    let inputs = [input("x", DType::F32, vec![Dim::symbol("batch"), Dim::symbol("width")])];
    assert_eq!(read("s.npy", &floats(&[2, 3], &[0.0; 6]), &inputs).unwrap()[1][0].dims(), [1, 3]);
    assert_eq!(read("s.npy", &floats(&[1, 2, 3], &[0.0; 6]), &inputs).unwrap()[0][0].dims(), [2, 3]);
}

#[test]
fn bad_samples_are_named() {
    let inputs = [input("image", DType::F32, [1, 2, 2, 3])];
    let refused = |bytes: &[u8], words| assert_refused("s.npy", bytes, &inputs, words);
    let whole_numbers = [input("x", DType::I32, [1, 2])];
    let nan = floats(&[2, 2], &[0.0, 0.0, 0.0, f32::NAN]);
    assert_refused("s.npy", &nan, &whole_numbers, r#"sample 1, input "x": element 1 is NaN"#);
    refused(&npy("<f8", "C", &[1, 2, 2, 3], &1e300f64.to_le_bytes().repeat(12)), "1e300 does not fit");
    refused(&floats(&[0, 2, 2, 3], &[]), "no samples");
    refused(&floats(&[], &[0.0]), "but found []");
    refused(&floats(&[1, 12], &[0.0; 12]), "expected shape [N,2,2,3] or [N,1,2,2,3], but found [1,12]");
    refused(&floats(&[1, 3, 2, 2], &[0.0; 12]), "wants channels last");
    refused(&npy("|u1", "C", &[1, 2, 2, 3], &[0; 12]), "found uint8");
    refused(&npy("<U3", "C", &[1], &[0; 12]), "real numbers");
    refused(&floats(&[usize::MAX / 2, 2, 2, 3], &[0.0; 12]), "cut short");
    assert_refused("s.pkl", b"1,2", &inputs, ".npy, .npz");
}

#[test]
fn damaged_files_are_refused() {
    let inputs = [input("x", DType::F32, [1, 2])];
    let array = floats(&[2, 2], &[1.0, 2.0, 3.0, 4.0]);
    let archive = npz(CompressionMethod::Stored, &[("x", array.clone())]);
    for (name, file) in [("s.npy", &array), ("s.npz", &archive)] {
        for length in 0..file.len() {
            assert_refused(name, &file[..length], &inputs, "cut short");
        }
    }
    let mut flipped = archive.clone();
    flipped[archive.windows(4).position(|bytes| bytes == 3f32.to_le_bytes()).unwrap()] ^= 1;
    assert_refused("s.npz", &flipped, &inputs, "damaged");
}

#[test]
fn a_header_cannot_exhaust_memory_or_the_stack() {
    let inputs = [input("x", DType::F32, [1, 2])];
    assert_refused("s.npy", b"\x93NUMPY\x02\x00\x02\x00\xff\x7f{}", &inputs, "not that of a plain array");
    assert_refused("s.npy", &npy(&format!("', 'x': {}", "[".repeat(2000)), "C", &[], &[]), &inputs, "plain array");
}

#[test]
fn results_read_back() {
    let sample = |value: u8| {
        let flag = Tensor::from_bytes(DType::Bool, [], vec![value]).unwrap();
        vec![Tensor::new([1, 2], vec![f32::from(value), 0.5]), flag]
    };
    let mut results = Results::new(["scope/out:0".to_owned(), "flag".to_owned()], 2).unwrap();
    results.push(&sample(0)).unwrap();
    results.push(&sample(1)).unwrap();
    let mut file = Cursor::new(vec![]);
    results.finish(&mut file).unwrap();
    let inputs = [input("scope/out:0", DType::F32, [1, 2]), input("flag", DType::Bool, [])];
    assert_eq!(read("r.npz", file.get_ref(), &inputs).unwrap(), [sample(0), sample(1)]);
}
