//! Writes a model's outputs as an `.npz` file.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use npyz::{AutoSerialize, WriteOptions, WriterBuilder};
use planish_ir::{DType, Tensor, with_scalar};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

/// One array `[samples, *shape]` for each name; or, where the shapes differ, an array `NAME/SAMPLE` for each sample.
/// An archive takes its members one after the other, while results come a sample at a time, so each waits in a scratch
/// file.
pub struct Results {
    samples: usize,
    outputs: Vec<Output>,
}

struct Output {
    name: String,
    scratch: BufWriter<File>,
    /// Each type and shape, with the number of samples in a row that have it.
    runs: Vec<(DType, Vec<usize>, usize)>,
}

impl Results {
    pub fn new(names: impl IntoIterator<Item = String>, samples: usize) -> io::Result<Self> {
        let output = |name| Ok(Output { name, scratch: BufWriter::new(tempfile::tempfile()?), runs: vec![] });
        Ok(Self { samples, outputs: names.into_iter().map(output).collect::<io::Result<_>>()? })
    }

    /// Adds one sample's tensors.
    pub fn push(&mut self, tensors: &[Tensor]) -> io::Result<()> {
        for (output, tensor) in self.outputs.iter_mut().zip(tensors) {
            match output.runs.last_mut().filter(|(_, dims, _)| dims == tensor.dims()) {
                Some((.., count)) => *count += 1,
                None => output.runs.push((tensor.dtype(), tensor.dims().to_vec(), 1)),
            }
            output.scratch.write_all(tensor.bytes())?;
        }
        Ok(())
    }

    pub fn finish(self, out: impl Write + Seek) -> io::Result<()> {
        let mut zip = ZipWriter::new(out);
        for Output { name, scratch, runs } in self.outputs {
            let mut scratch = BufReader::new(scratch.into_inner()?);
            scratch.rewind()?;
            if let [(dtype, dims, _)] = &runs[..] {
                write_member(&mut zip, &name, *dtype, &[&[self.samples], &dims[..]].concat(), &mut scratch)?;
                continue;
            }
            for (sample, (dtype, dims, _)) in runs.iter().flat_map(|run| std::iter::repeat_n(run, run.2)).enumerate() {
                write_member(&mut zip, &format!("{name}/{sample}"), *dtype, dims, &mut scratch)?;
            }
        }
        zip.finish()?.flush()
    }
}

fn write_member(
    zip: &mut ZipWriter<impl Write + Seek>,
    name: &str,
    dtype: DType,
    dims: &[usize],
    data: &mut impl Read,
) -> io::Result<()> {
    let shape: Vec<u64> = dims.iter().map(|&dim| dim as u64).collect();
    let length = shape.iter().product::<u64>() * dtype.size() as u64;
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    zip.start_file(format!("{name}.npy"), options.large_file(length > i32::MAX as u64))?;
    match dtype {
        DType::Bool => write_header::<bool>(zip, &shape),
        dtype => with_scalar!(dtype, T => write_header::<T>(zip, &shape)),
    }?;
    assert_eq!(io::copy(&mut data.take(length), zip)?, length, "every promised sample was pushed");
    Ok(())
}

fn write_header<T: AutoSerialize>(out: &mut impl Write, shape: &[u64]) -> io::Result<()> {
    WriteOptions::<T>::new().default_dtype().shape(shape).writer(out).begin_nd().map(drop)
}
