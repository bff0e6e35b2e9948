//! Features and labels as text.

use std::path::{Path, PathBuf};

use planish_data::{LabelReader, Windows};
use planish_ir::{DType, Dim};

use crate::files::{flat, folder};
use crate::{assert_refused, feed, floats, input, npz, read, read_by};

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn every_way_to_save_a_table_reads_alike() {
    let inputs = [input("x", DType::F32, [1, 3])];
    let texts = [
        "1.5,-2,3\n4,5,0.25\n",
        "\u{feff}1.5,-2,3\r\n\r\n4,5,0.25",
        "Measurements, spring\n\na,b,c\n\"1.5\", -2 ,3,\n,,,\n4,5,2.5e-1,\n",
        "a;b;c\r1,5;-2;3\r4;5;0,25\r",
        "1.5\t\u{2212}2\t3\n4\t5\t0.25\n",
        "# a b c\n 1.5  -2  3\n 4  5  0.25\n",
        ",0,1,2\n0,1.5,-2,3\n1,4,5,0.25\n",
    ];
    for file in texts.map(Vec::from).into_iter().chain([utf16(texts[0])]) {
        assert_eq!(flat(read("s.csv", &file, &inputs)), [1.5, -2.0, 3.0, 4.0, 5.0, 0.25], "{}", file.escape_ascii());
    }
    let refused = |text: &str, words| assert_refused("s.csv", text.as_bytes(), &inputs, words);
    refused("1;2;3\n1,234;5;6\n", r#"sample 1, column 1: "1,234" is ambiguous"#);
    refused("1,2,3\n4,,6\n", "column 2: the cell is empty");
    refused("1,x,3\n4,5,6\n", r#"sample 0, column 2: "x" is not a number"#);
    refused("1,2,3\n1,2,3\n4,5,6,7\n", "4 cells");
    refused("1,2,3,0\n4,5,6,1\n", "--label-column");
    refused("a,b,c\n", "no samples");
}

#[test]
fn a_first_row_that_lacks_values_is_no_heading() {
    let inputs = [input("x", DType::F32, [1, 4])];
    let table = |above: &str| format!("{above}\n1,2,3,4\n5,6,7,8\n").into_bytes();
    for row in ["NA,NA,NA,8", "null,null,null,null", ",,,8", "8,,,", "low,low,high,8", "?,?,?,?\nNA,NA,NA,8"] {
        assert_refused("s.csv", &table(&format!("a,b,c,d\n{row}")), &inputs, "sample 0, column");
    }
    assert_refused("s.csv", &table("NA,NA,NA,8"), &inputs, "sample 0, column 1");
    for above in ["2024\na,b,c,d", "a,b,c,d\nm,kg,-,s", "a,b,c,d\n--,--,--,--", "Sales\nNA,EU,Asia,2024"] {
        assert_eq!(read("s.csv", &table(above), &inputs).unwrap().len(), 2, "{above}");
    }
}

const LOG: &str = "Time (s),x,y\n0.0,1,10\n0.1,2,20\n0.2,3,30\n0.3,4,40\n0.4,5,50\n0.5,6,60\n0.6,7,70\n";

#[test]
fn a_log_is_cut_into_windows_as_the_input_lays_them_out() {
    let of = |shape: Vec<Dim>, step| {
        let mut feed = feed(&[input("x", DType::F32, shape)]);
        feed.window_step = step;
        read_by(folder(&[("s.csv", LOG.into())]).path(), feed)
    };
    let fixed = |sizes: &[usize]| sizes.iter().map(|&size| size.into()).collect();
    let by_step = [1.0, 10.0, 2.0, 20.0, 3.0, 30.0, 4.0, 40.0, 5.0, 50.0, 6.0, 60.0, 7.0, 70.0];
    assert_eq!(flat(of(fixed(&[1, 3, 2, 1]), None)).len(), 12);
    assert_eq!(flat(of(fixed(&[1, 4, 2]), None)), by_step[..8]);
    assert_eq!(flat(of(fixed(&[1, 2, 4]), None)), [1.0, 2.0, 3.0, 4.0, 10.0, 20.0, 30.0, 40.0]);
    assert_eq!(flat(of(fixed(&[1, 4, 2]), Some(3))), [&by_step[..8], &by_step[6..]].concat());
    assert_eq!(flat(of(fixed(&[1, 4]), Some(5))), [&by_step[..4], &by_step[10..]].concat());
    assert_eq!(flat(of(vec![Dim::symbol("batch"), Dim::symbol("time"), 2.into()], None)), by_step);
    assert!(of(fixed(&[1, 4]), None).unwrap_err().contains("--window-step"));
    assert!(of(fixed(&[1, 8, 2]), None).unwrap_err().contains("8 rows at a time, but there are 7"));
    let gap = LOG.replace("6,60", "6,NA");
    assert_refused("s.csv", gap.as_bytes(), &[input("x", DType::F32, [1, 3, 2])], "sample 1, row 2 of its window");
}

#[test]
fn a_clock_units_and_notes_are_no_channels() {
    let log = "Time series\ntimestamp,x,y,note\nms,g,g,\n0,1,2,sit\n9,3,4,sit\n18,5,6,run\n";
    assert_eq!(
        flat(read("s.csv", log.as_bytes(), &[input("x", DType::F32, [1, 3, 2])])),
        [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]
    );
}

#[test]
fn tables_must_agree_on_the_order_of_their_columns() {
    let folder = folder(&[("1.csv", "x,y\n1,2\n".into()), ("2.csv", "y,x\n4,3\n".into())]);
    let mut feed = feed(&[input("x", DType::F32, [1, 2])]);
    assert!(read_by(folder.path(), feed.clone()).unwrap_err().contains("another order"));
    feed.columns = vec!["x".into(), "y".into()];
    assert_eq!(flat(read_by(folder.path(), feed)), [1.0, 2.0, 3.0, 4.0]);
}

#[test]
fn each_file_may_be_a_window() {
    let folder = folder(&[("1.csv", "t;x;y\n0;1;2\n9;3;4\n".into()), ("2.csv", "5,6\n7,8\n".into())]);
    for shape in [&[1, 2, 2][..], &[1, 4]] {
        let samples = read_by(folder.path(), feed(&[input("x", DType::F32, shape)]));
        assert_eq!(flat(samples), [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]);
    }
}

#[test]
fn labels_may_lie_in_the_file_of_the_samples() {
    let arrays = [("x", floats(&[2], &[1.0, 1.0])), ("y", floats(&[2], &[0.0, 1.0]))];
    let log = "x,activity\n1,sit\n2,sit\n3,walk\n4,walk\n5,walk\n6,sit\n7,sit\n";
    let folder = folder(&[("s.npz", npz(zip::CompressionMethod::Stored, &arrays)), ("s.csv", log.into())]);
    let labels = |name, column, windows| {
        let path = &folder.path().join(name);
        let files = &[(path.as_path(), 2)];
        LabelReader { path, column, offset: 0, classes: 2, dims: &[1], files, samples: 2, windows }
            .read()
            .unwrap()
            .classes
    };
    assert_eq!(labels("s.npz", None, None), [0, 1]);
    assert_eq!(labels("s.npz", Some("x"), None), [1, 1]);
    assert_eq!(labels("s.csv", Some("activity"), Some(Windows { rows: 3, step: 3 })), [0, 1]);
}

/// The labels of three files for three classes.
fn labels(name: &str, contents: impl Into<Vec<u8>>, files: [&str; 3]) -> Result<Vec<usize>, String> {
    let mut all: Vec<_> = files.iter().map(|&file| (file, vec![])).collect();
    all.extend((!name.is_empty()).then(|| (name, contents.into())));
    let folder = folder(&all);
    let paths: [PathBuf; 3] = files.map(|file| folder.path().join(file));
    let files: Vec<(&Path, usize)> = paths.iter().map(|path| (path.as_path(), 1)).collect();
    let path = &folder.path().join(name);
    let reader =
        LabelReader { path, column: None, offset: 0, classes: 3, dims: &[1], files: &files, samples: 3, windows: None };
    reader.read().map(|labels| labels.classes).map_err(|error| error.to_string())
}

#[test]
fn every_way_to_save_labels_reads_alike() {
    let files = ["a.png", "b c.png", "d.png"];
    let texts = [
        "2\n0\n1\n",
        "2,0,1",
        "2 0 1\n",
        "Test set\r\n\r\nanswer\r\n2.0\r\n0\r\n\r\n1e0\r\n",
        "label\nsea lion\ncat\ndog\n",
        "1,2\n2,0\n3,1\n",
        "d.png 1\nphotos\\a.png 2\n\"b c.png\" 0\nother.png 1\n",
        "My labels\nsize;class;file\n7;1;d\n8;2;a\n9;0;b c\n",
    ];
    for file in texts.map(Vec::from).into_iter().chain([utf16(texts[0])]) {
        assert_eq!(labels("l.txt", file.clone(), files), Ok(vec![2, 0, 1]), "{}", file.escape_ascii());
    }
    let one_hot = [0.0, 0.0, 1.0, 1.0, 0.0, 0.0, 0.0, 1.0, 0.0];
    assert_eq!(labels("l.npy", floats(&[3, 3], &one_hot), files), Ok(vec![2, 0, 1]));
    assert_eq!(labels("", "", ["x/3.png", "cat/1.png", "dog/2.png"]), Ok(vec![2, 0, 1]));
    assert_eq!(
        labels("l.csv", "y/1.png,0\nx/1.png,2\nz/1.png,1", ["x/1.png", "y/1.png", "z/1.png"]),
        Ok(vec![2, 0, 1])
    );
}

#[test]
fn ambiguous_labels_are_refused_with_the_cause() {
    let refused = |text: &str, words: &str| {
        let message = labels("l.csv", text, ["a.png", "b.png", "c.png"]).unwrap_err();
        assert!(message.contains("l.csv") && message.contains(words), "{message}");
    };
    refused("0\n2\n0\n1\n", "labels for 4 samples, but there are 3");
    refused("3\n1\n2\n", "--label-offset");
    refused("2\n?\n1\n", r#"sample 1 has label "?""#);
    refused("cat\ndog\ncat\n", "2 names of classes");
    refused("2,1\n0,1\n0,2\n", "--label-column");
    refused("a.png,1\nb.png,2\n", "no row names");
    refused("a.png,1\nb.png,2\nc.png,0\nb.png,1\n", "two labels");
    refused("2\n0\n1\nTotal\n", r#"if "Total" is no label"#);
    refused("a.png\nb.png\nc.png\n", "no labels");
    refused("", "no labels");
}
