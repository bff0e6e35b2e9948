//! External data, and files that are damaged or beyond planish.

use std::fs;
use std::path::Path;

use planish_ir::{DType, Module, Tensor};
use planish_onnx::ReadOptions;
use planish_onnx::proto::{Attribute, KeyValue, TensorProto};
use prost::Message;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::{Model, assert_mentions, image_model, quantized, read, run, wave};

/// Adds two floats of external data to its input.
fn external(location: &str, offset: usize) -> Model {
    let entries = [("location", location), ("offset", &offset.to_string()), ("length", "8")];
    let mut model = Model::default().input("x", DType::F32, "2").node("y = Add x bias").outputs("y");
    model.0.initializer.push(TensorProto {
        raw_data: None,
        data_location: 1,
        external_data: entries.map(|(key, value)| KeyValue { key: key.into(), value: value.into() }).into(),
        ..TensorProto::new("bias", &Tensor::vector(vec![0f32; 2]))
    });
    model
}

fn read_in(folder: &Path, model: Model) -> Result<Module, String> {
    model.read_with(&ReadOptions { path: &folder.join("model.onnx"), ..Default::default() })
}

#[test]
fn external_data_lies_in_the_models_folder() {
    let root = tempfile::tempdir().unwrap();
    let (folder, data) = (root.path().join("model"), Tensor::vector(vec![0f32, 3.0, 4.0]));
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("weights.bin"), data.bytes()).unwrap();
    fs::write(root.path().join("other.bin"), data.bytes()).unwrap();

    let module = read_in(&folder, external("weights.bin", 4)).unwrap();
    assert_eq!(run(&module, &[Tensor::vector(vec![1f32; 2])])[0].to_f64(), [4.0, 5.0]);
    let error = |location: &str, offset| read_in(&folder, external(location, offset)).unwrap_err();
    assert_mentions(&error("gone.bin", 0), &["tensor `bias`", "gone.bin"]);
    assert_mentions(&error("weights.bin", 8), &["tensor `bias`", "past the end of `weights.bin`"]);
    assert_mentions(&error("weights.bin", usize::MAX), &["past the end"]);
    assert_mentions(&error("../other.bin", 0), &["tensor `bias`", "outside the model's folder"]);
    assert_mentions(&error(root.path().join("other.bin").to_str().unwrap(), 0), &["outside the model's folder"]);
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink("../other.bin", folder.join("link.bin")).unwrap();
        assert_mentions(&error("link.bin", 0), &["outside the model's folder"]);
    }
}

#[cfg(unix)]
#[test]
fn a_linked_model_reads_linked_data_only_from_beside_its_real_file() {
    let root = tempfile::tempdir().unwrap();
    let (snapshot, blobs) = (root.path().join("snapshot"), root.path().join("blobs"));
    [&snapshot, &blobs.join("deeper")].into_iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    let links = [("model.onnx", "blobs/1"), ("data", "blobs/2"), ("below", "blobs/deeper/3"), ("above", "elsewhere")];
    for (name, target) in links {
        fs::write(root.path().join(target), Tensor::vector(vec![3f32, 4.0]).bytes()).unwrap();
        std::os::unix::fs::symlink(format!("../{target}"), snapshot.join(name)).unwrap();
    }
    let module = read_in(&snapshot, external("data", 0)).unwrap();
    assert_eq!(run(&module, &[Tensor::vector(vec![1f32; 2])])[0].to_f64(), [4.0, 5.0]);
    for location in ["below", "above", "../blobs/2"] {
        assert_mentions(&read_in(&snapshot, external(location, 0)).unwrap_err(), &["outside the model's folder"]);
    }
}

#[test]
fn external_data_reaches_past_two_gibibytes() {
    const OFFSET: usize = 3 << 30;
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("large.bin"), []).unwrap();
    // Pages of zeros that nothing touches take no memory, as those of a mapped file do.
    let load = |_: &Path, _| {
        let mut bytes = vec![0u8; OFFSET + 8];
        bytes[OFFSET..].copy_from_slice(Tensor::vector(vec![3f32, 4.0]).bytes());
        Ok(bytes.into())
    };
    let module = external("large.bin", OFFSET).read_with(&ReadOptions {
        path: &folder.path().join("model.onnx"),
        load,
        ..Default::default()
    });
    assert_eq!(run(&module.unwrap(), &[Tensor::vector(vec![1f32; 2])])[0].to_f64(), [4.0, 5.0]);
}

#[test]
fn a_model_past_the_limit_is_written_with_external_data() {
    let model = Model::default().input("x", DType::F32, "1,600").constant("w", wave(&[600, 500]));
    let module = model.constant("v", wave(&[500, 3])).node("a = MatMul x w").node("y = MatMul a v").outputs("y").read();
    let write =
        |most| planish_onnx::write_with_data_file(&module, &Default::default(), Default::default(), "data", most);
    assert!(write(2 << 20).unwrap().1.is_empty());

    let ((file, data), folder) = (write(1 << 20).unwrap(), tempfile::tempdir().unwrap());
    assert!(file.len() < 4096);
    fs::write(folder.path().join("data"), data.concat()).unwrap();
    let options = ReadOptions { path: &folder.path().join("model.onnx"), ..Default::default() };
    let x = [wave(&[1, 600])];
    assert_eq!(run(&planish_onnx::read(file, &options).unwrap().module, &x), run(&module, &x));
}

#[test]
fn a_few_weights_do_not_keep_a_large_file_in_memory() {
    let table = Tensor::vector(vec![7u8; 64]);
    let model = Model::default().input("x", DType::I64, "1").constant("table", table).node("y = Gather table x");
    for (unused_bytes, is_kept) in [(100, true), (20 << 20, false)] {
        let model = model.clone().constant("unused", Tensor::vector(vec![0u8; unused_bytes])).outputs("y");
        let file = bytes::Bytes::from(model.proto(21).encode_to_vec());
        let module = planish_onnx::read(file.clone(), &ReadOptions::default()).unwrap().module;
        assert_eq!(!file.is_unique(), is_kept);
        assert_eq!(run(&module, &[Tensor::vector(vec![63i64])])[0].to_f64(), [7.0]);
    }
}

#[test]
fn unsupported_ops_are_listed_together() {
    let model = Model::default().input("x", DType::F32, "1").node("a = Det x").node("b = vendor.Fancy a");
    assert_mentions(&model.node("c = Det b").outputs("c").error(), &["Det at `a`, `c`", "vendor.Fancy at `b`"]);
}

#[test]
fn what_is_not_understood_is_refused() {
    let model = Model::default().input("x", DType::F32, "1").outputs("y");
    let unknown = model.clone().node_with("y = Relu x", [Attribute::float("ceiling", 6.0)]);
    assert_mentions(&unknown.error(), &["Relu node `y`", "`ceiling`"]);
    let future = model.clone().node("y = Relu x").proto(99);
    assert_mentions(&read(&future, &ReadOptions::default()).unwrap_err(), &["opset 99"]);
    assert_mentions(
        &model.node("y = Relu later").node("later = Relu y").error(),
        &["node `later`: `y` is used before"],
    );
}

#[test]
fn damaged_files_never_panic() {
    let mut random = SmallRng::seed_from_u64(4);
    for model in [image_model(), quantized::qdq_model(), crate::ops::assorted()] {
        let mut model = model.proto(21);
        // Weights would take nearly all of the flips.
        model.graph.as_mut().unwrap().initializer.sort_by_key(|tensor| tensor.encoded_len() > 200);
        let bytes = model.encode_to_vec();
        let is_read = |bytes: Vec<u8>| {
            let imported = planish_onnx::read(bytes, &ReadOptions::default());
            imported.inspect(|imported| imported.module.verify().unwrap()).is_ok()
        };
        assert!(is_read(bytes.clone()));
        assert!(!(0..200).any(|_| is_read(bytes[..random.random_range(0..bytes.len())].to_vec())));
        let mut refused = 0;
        for _ in 0..3000 {
            let mut damaged = bytes.clone();
            for _ in 0..random.random_range(1..3) {
                let near_start = random.random_range(0..bytes.len().min(1500));
                let place = if random.random_bool(0.9) { near_start } else { bytes.len() - 1 - near_start % 100 };
                damaged[place] ^= 1 << random.random_range(0..8);
            }
            refused += usize::from(!is_read(damaged));
        }
        assert!((300..3000).contains(&refused), "{refused} were refused");
    }
}
