//! The readers of TensorFlow's graphs and checkpoints. The first byte of an input picks the model that it is a part of.

use std::fs;

use planish_tensorflow::ReadOptions;

use crate::pipeline::exercise;
use crate::{fixture, fixtures};

const FIXTURES: &str = "planish-tensorflow/tests/tensorflow/fixtures";
const SAVED_MODELS: [&str; 2] = ["session", "stateful"];
const FILES: [&str; 3] = ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"];
const MAGIC: u64 = 0xdb47_7524_8b80_fb57;

fn original(model: &str, file: &str) -> Vec<u8> {
    fs::read(fixture(&format!("{FIXTURES}/{model}/{file}"))).unwrap()
}

/// Reads a SavedModel with one of its files replaced, or without a model, a frozen graph.
fn read(model: Option<&str>, replaced: &str, contents: &[u8]) -> bool {
    let folder = tempfile::tempdir().unwrap();
    let mut path = folder.path().join("graph.pb");
    if let Some(model) = model {
        fs::create_dir(folder.path().join("variables")).unwrap();
        FILES.iter().for_each(|file| fs::write(folder.path().join(file), original(model, file)).unwrap());
        path = folder.path().join(replaced);
    }
    fs::write(&path, contents).unwrap();
    let options = ReadOptions { list_capacity: Some(6), ..Default::default() };
    let imported = planish_tensorflow::read(if model.is_some() { folder.path() } else { &path }, &options);
    imported.is_ok_and(|imported| exercise(&imported.module, contents))
}

pub fn graph(data: &[u8]) -> bool {
    let [choice, contents @ ..] = data else { return false };
    read(SAVED_MODELS.get(usize::from(*choice)).copied(), FILES[0], contents)
}

pub fn graph_seeds() -> Vec<Vec<u8>> {
    let saved = (0..).zip(SAVED_MODELS).map(|(choice, model)| [vec![choice], original(model, FILES[0])].concat());
    saved.chain(fixtures(FIXTURES, ".pb").into_iter().map(|graph| [vec![u8::MAX], graph].concat())).collect()
}

/// The rest is a whole index, or else a block of its entries, which gets the checksums that no fuzzer would guess.
pub fn checkpoint(data: &[u8]) -> bool {
    let [choice, contents @ ..] = data else { return false };
    let index = if choice & 2 == 0 { index_of(contents) } else { contents.to_vec() };
    read(Some(SAVED_MODELS[usize::from(choice & 1)]), FILES[1], &index)
}

pub fn checkpoint_seeds() -> Vec<Vec<u8>> {
    let of_model = |(choice, model): (u8, &str)| {
        let index = original(model, FILES[1]);
        let entries = (1..index.len()).map(|size| &index[..size]).find(|block| index.starts_with(&sealed(block)));
        [[&[choice], entries.unwrap()].concat(), [&[choice | 2], &index[..]].concat()]
    };
    (0..).zip(SAVED_MODELS).flat_map(of_model).collect()
}

/// A block, the byte that says "not compressed", and LevelDB's masked checksum.
fn sealed(block: &[u8]) -> Vec<u8> {
    let checked = [block, &[0]].concat();
    let checksum = crc32c::crc32c(&checked).rotate_right(15).wrapping_add(0xa282_ead8);
    [&checked[..], &checksum.to_le_bytes()].concat()
}

fn varints(numbers: &[usize]) -> Vec<u8> {
    let mut bytes = Vec::new();
    numbers.iter().for_each(|&number| prost::encode_length_delimiter(number, &mut bytes).unwrap());
    bytes
}

fn index_of(entries: &[u8]) -> Vec<u8> {
    let (handle, entries) = (varints(&[0, entries.len()]), sealed(entries));
    let blocks = [varints(&[0, 0, handle.len()]), handle, vec![0; 4]].concat();
    let mut footer = varints(&[0, 0, entries.len(), blocks.len()]);
    footer.resize(40, 0);
    [entries, sealed(&blocks), footer, MAGIC.to_le_bytes().into()].concat()
}
