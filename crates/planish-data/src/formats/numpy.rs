//! `.npy` and `.npz` files: an array for each input.

use std::io::{self, Read};

use super::{Format, ReadContext, SampleVisitor, Survey, text};
use crate::array::ArrayFile;
use crate::bind::{self, Placing};
use crate::number;

pub(super) const FORMAT: Format =
    Format { name: "NumPy arrays", extensions: &["npy", "npz"], check: super::has_no_pictures, survey, read };

/// The array that feeds one input.
struct Column {
    array: usize,
    format: number::Format,
    count: usize,
    placing: Placing,
}

fn columns(&ReadContext { path, feed, .. }: &ReadContext) -> Result<Vec<Column>, String> {
    let keys = ArrayFile::open(path).map_err(text)?.keys();
    let suits_first_input = |position: usize| {
        let divided = |dims: &[usize]| bind::divide(&feed.inputs[0].ty.shape, dims, feed.preprocessing.layout);
        ArrayFile::open(path).is_ok_and(|mut file| file.array(position).is_ok_and(|array| divided(&array.dims).is_ok()))
    };
    let mut columns: Vec<Column> = vec![];
    for (at, position) in bind::arrays_for(feed, &keys, suits_first_input)?.into_iter().enumerate() {
        let mut file = ArrayFile::open(path).map_err(text)?;
        let array = file.array(position).map_err(|error| feed.about(at, error))?;
        let divided = bind::divide(&feed.inputs[at].ty.shape, &array.dims, feed.preprocessing.layout);
        // An empty array may also hold samples that are empty along an axis.
        if array.dims.contains(&0) && !matches!(divided, Ok((1.., _))) {
            return Err(feed.about(at, "there are no samples in its array"));
        }
        let (count, placing) = divided.map_err(|reason| feed.about(at, reason))?;
        feed.check_meaning(at, array.format)?;
        if let Some(first) = columns.first().filter(|first| first.count != count) {
            let name = &feed.inputs[0].name;
            return Err(feed.about(at, format_args!("found {count} samples, but {} for input {name:?}", first.count)));
        }
        columns.push(Column { array: position, format: array.format, count, placing });
    }
    Ok(columns)
}

fn survey(context: &ReadContext) -> Result<Survey, String> {
    let columns = columns(context)?;
    let count = columns.first().map_or(0, |column| column.count);
    let keys = ArrayFile::open(context.path).map_err(text)?.keys();
    let remark = (keys.len() > columns.len()).then(|| {
        let used: Vec<_> = columns.iter().map(|column| &keys[column.array]).collect();
        format!("of the arrays {keys:?}, the model gets {used:?}")
    });
    Ok(Survey { remark, ..Survey::of(count, columns.into_iter().map(|column| column.placing.sizes).collect()) })
}

fn read(context: &ReadContext, places: &[usize], visit: SampleVisitor) -> Result<(), String> {
    let columns = columns(context)?;
    let mut files =
        columns.iter().map(|_| ArrayFile::open(context.path)).collect::<Result<Vec<_>, _>>().map_err(text)?;
    let readers = files.iter_mut().zip(&columns).map(|(file, column)| file.array(column.array)?.into_data());
    let mut readers = readers.collect::<io::Result<Vec<_>>>().map_err(text)?;
    let damaged = |error| format!("damaged ({error})");
    let mut next = 0;
    for &place in places {
        let mut tensors = vec![];
        for (at, (column, reader)) in columns.iter().zip(&mut readers).enumerate() {
            let length = (column.placing.sizes.iter().product::<usize>() * column.format.size) as u64;
            io::copy(&mut reader.take(length * (place - next) as u64), &mut io::sink()).map_err(damaged)?;
            // Grown as bytes arrive, because an archive can claim any size.
            let mut bytes = vec![];
            if reader.take(length).read_to_end(&mut bytes).map_err(damaged)? as u64 != length {
                return Err("the file is cut short".to_owned());
            }
            tensors.push(context.feed.tensor(at, column.format, &bytes, &column.placing));
        }
        next = place + 1;
        if visit(tensors.into_iter().collect()).is_break() {
            return Ok(());
        }
    }
    // A member of an archive verifies its checksum on reaching its end.
    readers.iter_mut().try_for_each(|reader| io::copy(reader, &mut io::sink()).map(drop).map_err(damaged))
}
