//! Tells one source model from another, whatever planish's importers and optimizer make of it.
//!
//! Saved statistics hold this checksum, so what goes into it must never change.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;

use crate::{LoadOptions, Model};

#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Checksum(u32);

impl Checksum {
    /// Of a model's files, and of the options that choose what is read from them. Shapes show in its inputs.
    pub fn of_source(files: &[PathBuf], options: &LoadOptions) -> io::Result<Self> {
        let mut hasher = crc32fast::Hasher::new();
        for file in files.iter().filter(|file| file.is_file()) {
            let mut reader = BufReader::with_capacity(1 << 16, File::open(file)?);
            while let bytes @ [_, ..] = reader.fill_buf()? {
                let length = bytes.len();
                hasher.update(bytes);
                reader.consume(length);
            }
        }
        let LoadOptions { feeds, fetches, channels_last, state, signature, .. } = options;
        let spelled = |numbers: &[f64]| numbers.iter().map(f64::to_string).collect::<Vec<_>>().join(",");
        let mut choices: Vec<String> = options
            .all_constants()
            .iter()
            .map(|(name, numbers)| format!("constant {name}={}", spelled(numbers)))
            .collect();
        choices.extend(channels_last.iter().map(|name| format!("channels-last {name}")));
        choices.sort();
        choices.extend(feeds.iter().map(|name| format!("feed {name}")));
        choices.extend(fetches.iter().map(|name| format!("fetch {name}")));
        choices.extend(state.iter().map(|(input, output)| format!("state {input}={output}")));
        choices.extend(signature.iter().map(|name| format!("signature {name}")));
        Ok(Self(hasher.finalize()).after(&choices.join("\n")))
    }

    /// Of the model after a step that changes what it computes.
    pub fn after(self, step: &str) -> Self {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.0);
        hasher.update(step.as_bytes());
        Self(hasher.finalize())
    }
}

impl Model {
    /// What the statistics of this model hold. State that only carries over gives other values.
    pub(crate) fn checksum_as_run(&self, stream: bool) -> u64 {
        let sizes = self.inputs().into_iter().flat_map(|port| port.shape()).map(|size| size.unwrap_or(0).to_string());
        let streams = stream && !self.graph().state().is_empty();
        let how = format!("{} {streams}", sizes.collect::<Vec<_>>().join(","));
        u64::from(self.checksum.0) << 32 | u64::from(crc32fast::hash(how.as_bytes()))
    }
}
