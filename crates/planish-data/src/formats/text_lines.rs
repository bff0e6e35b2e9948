//! Text, with a sample in each line that is not blank.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytes;

use super::{Format, ReadContext, SampleVisitor, Survey, text};
use crate::tokens::TextInputs;
use crate::{Feed, limits};

pub(super) const FORMAT: Format = Format { name: "text", extensions: &["txt"], check, survey, read };

fn check(feed: &Feed) -> Result<(), String> {
    super::has_no_pictures(feed)?;
    TextInputs::of(feed).map(drop)
}

/// Gives `visit` each line and its place, until it returns false. A line that is no text is a bad sample.
fn each_line(path: &Path, mut visit: impl FnMut(usize, Result<&str, String>) -> bool) -> Result<(), String> {
    let mut file = BufReader::new(DecodeReaderBytes::new(File::open(path).map_err(text)?));
    let (mut bytes, mut place) = (Vec::new(), 0);
    loop {
        bytes.clear();
        match file.by_ref().take(limits::TEXT_BYTES).read_until(b'\n', &mut bytes).map_err(text)? as u64 {
            0 => return Ok(()),
            limits::TEXT_BYTES => {
                return Err(format!("a line is longer than the limit of {} bytes", limits::TEXT_BYTES));
            }
            _ => {}
        }
        for line in bytes.split(|&byte| byte == b'\r') {
            let line = str::from_utf8(line).ok().filter(|line| !line.contains('\0')).map(str::trim);
            if line == Some("") {
                continue;
            }
            if !visit(place, line.ok_or_else(|| "its line is not UTF-8 text".to_owned())) {
                return Ok(());
            }
            place += 1;
        }
    }
}

fn survey(&ReadContext { path, feed, .. }: &ReadContext) -> Result<Survey, String> {
    let inputs = TextInputs::of(feed)?;
    let (mut sizes, mut of_length) = (Vec::new(), HashMap::new());
    each_line(path, |_, line| {
        // A bad line is reported when it is read.
        let length = inputs.length(line.unwrap_or("?"));
        sizes.push(Arc::clone(of_length.entry(length).or_insert_with(|| Arc::new(inputs.sizes(length)))));
        sizes.len() <= limits::SAMPLES
    })?;
    Ok(Survey { count: sizes.len(), sizes, remark: Some(inputs.remark()), ..Survey::default() })
}

fn read(&ReadContext { path, feed, .. }: &ReadContext, places: &[usize], visit: SampleVisitor) -> Result<(), String> {
    let inputs = TextInputs::of(feed)?;
    each_line(path, |place, line| match places.binary_search(&place) {
        Ok(_) => visit(line.and_then(|line| inputs.tensors(line))).is_continue(),
        Err(earlier) => earlier < places.len(),
    })
}
