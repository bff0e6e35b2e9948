//! Lines of text, through a tokenizer.

use planish_data::{Input, Tokenizer};
use planish_ir::{DType, Dim, Symbol};

use crate::files::folder;
use crate::{feed, input, read_by};

const TOKENIZER: &str = r###"{
  "version": "1.0",
  "truncation": {"direction": "Right", "max_length": 6, "strategy": "LongestFirst", "stride": 0},
  "padding": null,
  "added_tokens": [],
  "normalizer": {"type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true, "strip_accents": null, "lowercase": true},
  "pre_tokenizer": {"type": "BertPreTokenizer"},
  "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
  "decoder": null,
  "model": {
    "type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100,
    "vocab": {"[UNK]": 0, "[CLS]": 1, "[SEP]": 2, "[PAD]": 3, "cafe": 4, "##s": 5, "open": 6}
  }
}"###;

/// The elements of each input of each sample.
fn read(text: impl Into<Vec<u8>>, inputs: &[Input]) -> Result<Vec<Vec<Vec<f64>>>, String> {
    let folder = folder(&[("s.txt", text.into()), ("tokenizer.json", TOKENIZER.into())]);
    let mut feed = feed(inputs);
    feed.tokenizer = Some(Tokenizer::load(&folder.path().join("tokenizer.json")).unwrap().into());
    let samples = read_by(&folder.path().join("s.txt"), feed)?;
    Ok(samples.iter().map(|sample| sample.iter().map(|tensor| tensor.to_f64()).collect()).collect())
}

fn ids(length: Dim) -> [Input; 1] {
    [input("input_ids", DType::I64, vec![Dim::symbol("batch"), length])]
}

#[test]
fn every_way_to_save_lines_reads_alike() {
    let clean = "Cafés open\nopen?\n";
    let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let others = [clean, "\u{feff}Cafés open\r\n \r\nopen?", "\nCafés open \ropen?\r"].map(Vec::from);
    for file in others.into_iter().chain([utf16]) {
        let expected = [[vec![1.0, 4.0, 5.0, 6.0, 2.0]], [vec![1.0, 6.0, 0.0, 2.0]]];
        assert_eq!(read(file, &ids(Dim::symbol("tokens"))).unwrap(), expected);
    }
    let error = read(*b"open\nCaf\xe9s\n", &ids(Dim::symbol("tokens"))).unwrap_err();
    assert!(error.contains("sample 1, its line is not UTF-8"), "{error}");
}

#[test]
fn lines_are_padded_and_cut_to_what_the_model_takes() {
    let inputs =
        ["attention_mask", "input_ids", "token_type_ids", "position_ids"].map(|name| input(name, DType::I32, [1, 4]));
    let samples = read("open\nopen open open\n", &inputs).unwrap();
    assert_eq!(samples[0], [[1.0, 1.0, 1.0, 0.0], [1.0, 6.0, 2.0, 3.0], [0.0; 4], [0.0, 1.0, 2.0, 3.0]]);
    assert_eq!(samples[1][..2], [[1.0; 4], [1.0, 6.0, 6.0, 2.0]]);

    let lengths = |length: Dim| {
        let samples = read(format!("open\n{}", "open ".repeat(20)), &ids(length)).unwrap();
        samples.iter().map(|sample| sample[0].len()).collect::<Vec<_>>()
    };
    assert_eq!(lengths(Dim::symbol("tokens")), [3, 6]);
    assert_eq!(lengths(Symbol::new("tokens", 4..=9).into()), [4, 9]);
}

#[test]
fn inputs_that_text_cannot_feed_are_named() {
    let inputs = [input("input_ids", DType::I64, [1, 4]), input("pixel_values", DType::F32, [1, 4])];
    assert!(read("open", &inputs).unwrap_err().contains(r#"["input_ids", "pixel_values"]"#));
    assert!(read("open", &ids(1.into())).unwrap_err().contains("s.txt"));
}
