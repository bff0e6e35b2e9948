//! Files with nothing but little-endian elements. Only their length tells the type.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};

use planish_ir::DType;

use super::{Format, ReadContext, SampleVisitor, Survey, text};
use crate::bind::{self, Placing};
use crate::{limits, number};

pub(super) const FORMAT: Format =
    Format { name: "raw data", extensions: &["bin", "raw"], check: super::has_one_plain_input, survey, read };

/// The type of the elements, the number of samples, and their shape.
fn divide(&ReadContext { path, feed, is_alone }: &ReadContext) -> Result<(number::Format, usize, Vec<usize>), String> {
    let ty = &feed.only_input()?.ty;
    if feed.preprocessing.layout.is_some() {
        return Err("raw data has no shape for --layout to go by; save it in the model's layout, or as .npy".to_owned());
    }
    let sizes = bind::with_unit_batch(&ty.shape).ok_or_else(|| feed.about(0, "raw data has no shape; give --shape"))?;
    let (elements, length) = (limits::elements(&sizes)?.max(1), fs::metadata(path).map_err(text)?.len() as usize);
    let own = number::Format::of(if feed.scales(0) { DType::U8 } else { ty.dtype });
    let (format, count) = if is_alone {
        (Some(own).filter(|_| length.is_multiple_of(elements * own.size)), length / (elements * own.size))
    } else {
        let others = [DType::F32, DType::U8].map(number::Format::of).into_iter();
        let others = others.filter(|_| ty.dtype.is_float() || ty.is_quantized());
        ([own].into_iter().chain(others).find(|format| length == elements * format.size), 1)
    };
    let format = format.ok_or_else(|| {
        let wanted = elements * own.size;
        feed.about(
            0,
            format_args!("a sample is {wanted} bytes, as {own} of shape {sizes:?}, but the file has {length}"),
        )
    })?;
    feed.check_meaning(0, format)?;
    Ok((format, count, sizes))
}

fn survey(context: &ReadContext) -> Result<Survey, String> {
    let (format, count, sizes) = divide(context)?;
    let remark = format!("raw data is read as {format} of shape {sizes:?}, {count} to a file");
    Ok(Survey { remark: Some(remark), ..Survey::of(count, vec![sizes]) })
}

fn read(context: &ReadContext, places: &[usize], visit: SampleVisitor) -> Result<(), String> {
    let (format, _, sizes) = divide(context)?;
    let mut bytes = vec![0; sizes.iter().product::<usize>() * format.size];
    let (mut file, placing) = (File::open(context.path).map_err(text)?, Placing::as_it_is(sizes));
    for &place in places {
        file.seek(SeekFrom::Start((place * bytes.len()) as u64))
            .and_then(|_| file.read_exact(&mut bytes))
            .map_err(text)?;
        if visit(context.feed.tensor(0, format, &bytes, &placing).map(|tensor| vec![tensor])).is_break() {
            break;
        }
    }
    Ok(())
}
