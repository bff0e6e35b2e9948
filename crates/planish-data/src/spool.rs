//! Samples that can be had only once, kept in a temporary file so that they can be walked again.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::{Arc, Mutex};

use planish_ir::{DType, Tensor};

type Types = [(DType, Vec<usize>)];

#[derive(Debug)]
pub struct Spool {
    file: Mutex<File>,
    /// Where each sample starts, and its tensors' types, which neighbours share.
    samples: Vec<(u64, Arc<Types>)>,
}

impl Spool {
    pub fn new() -> io::Result<Self> {
        Ok(Self { file: tempfile::tempfile()?.into(), samples: vec![] })
    }

    pub fn push(&mut self, sample: &[Tensor]) -> io::Result<()> {
        let file = self.file.get_mut().expect("no holder panics");
        let start = file.seek(SeekFrom::End(0))?;
        sample.iter().try_for_each(|tensor| file.write_all(tensor.bytes()))?;
        let types: Arc<Types> = sample.iter().map(|tensor| (tensor.dtype(), tensor.dims().to_vec())).collect();
        let earlier = self.samples.last().map(|(_, earlier)| earlier).filter(|&earlier| *earlier == types);
        self.samples.push((start, earlier.cloned().unwrap_or(types)));
        Ok(())
    }

    pub fn count(&self) -> usize {
        self.samples.len()
    }

    pub fn shapes(&self, sample: usize) -> impl ExactSizeIterator<Item = &[usize]> {
        self.samples[sample].1.iter().map(|(_, dims)| &dims[..])
    }

    pub fn read(&self, sample: usize) -> io::Result<Vec<Tensor>> {
        let ((start, types), mut file) = (&self.samples[sample], self.file.lock().expect("no holder panics"));
        file.seek(SeekFrom::Start(*start))?;
        let tensor = |(dtype, dims): &(DType, Vec<usize>)| {
            let mut bytes = vec![0; dims.iter().product::<usize>() * dtype.size()];
            file.read_exact(&mut bytes)?;
            Tensor::from_bytes(*dtype, dims.clone(), bytes).map_err(io::Error::other)
        };
        types.iter().map(tensor).collect()
    }
}
