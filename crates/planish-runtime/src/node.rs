//! Runs a model's WebAssembly in Node, through the script that was written with it.
//!
//! Node is a child process that runs `node.mjs`. Requests and replies go through its standard streams, as 32-bit words
//! and as byte strings that start with their length.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::ops::Range;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use planish_kernel::{Assertion, Shaped, Status};

use crate::Error;

/// In the order of the handlers in `node.mjs`.
#[derive(Clone, Copy)]
enum Request {
    Load,
    Reset,
    Rewind,
    Fill,
    Run,
    Time,
}

/// The status of a reply to a request that threw anything but the error of a run.
const THREW: usize = 1;

pub struct Node {
    process: Child,
    requests: BufWriter<ChildStdin>,
    replies: BufReader<ChildStdout>,
}

impl Node {
    pub fn start() -> Result<Node, Error> {
        let mut command = Command::new("node");
        command.args(["--input-type=module", "--eval", include_str!("node.mjs")]);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().map_err(Error::NoNode)?;
        let requests = BufWriter::new(process.stdin.take().expect("it is piped"));
        let replies = BufReader::new(process.stdout.take().expect("it is piped"));
        Ok(Node { process, requests, replies })
    }

    /// Loads the model of these files, in the place of any earlier one. With an empty `variant`, the script chooses.
    /// Gives the name of the variant.
    pub fn load(&mut self, files: &[(String, impl AsRef<[u8]>)], variant: &str) -> Result<String, Error> {
        self.ask(Request::Load, |node| {
            node.write_bytes(variant.as_bytes())?;
            node.write_word(files.len())?;
            files
                .iter()
                .flat_map(|(name, contents)| [name.as_bytes(), contents.as_ref()])
                .try_for_each(|bytes| node.write_bytes(bytes))
        })?;
        self.read_text().map_err(lost)
    }

    pub fn reset(&mut self) -> Result<(), Error> {
        self.ask(Request::Reset, |_| Ok(()))
    }

    pub fn rewind(&mut self, length: usize) -> Result<(), Error> {
        self.ask(Request::Rewind, |node| node.write_word(length))
    }

    /// Fills part of the module's memory, so that a test can tell which bytes a run writes.
    pub fn fill(&mut self, addresses: Range<usize>, byte: u8) -> Result<(), Error> {
        let words = [byte.into(), addresses.start, addresses.end];
        self.ask(Request::Fill, |node| words.into_iter().try_for_each(|word| node.write_word(word)))
    }

    /// Takes the shape and the bytes of each input.
    pub fn run(&mut self, inputs: &[(&[usize], &[u8])]) -> Result<Vec<Shaped>, Error> {
        self.ask(Request::Run, |node| {
            inputs.iter().try_for_each(|(shape, bytes)| {
                [shape.len()].iter().chain(*shape).try_for_each(|&word| node.write_word(word))?;
                node.write_bytes(bytes)
            })
        })?;
        let read_output =
            |node: &mut Node| Ok(Shaped { shape: node.read_list(Node::read_word)?, bytes: node.read_bytes()? });
        self.read_list(read_output).map_err(lost)
    }

    /// Repeats the last run for a short while, and gives the time of one in microseconds.
    pub fn time(&mut self, resets: bool) -> Result<f64, Error> {
        self.ask(Request::Time, |node| node.write_word(resets.into()))?;
        let mut time = [0; 8];
        self.replies.read_exact(&mut time).map_err(lost)?;
        Ok(f64::from_le_bytes(time))
    }

    /// Sends a request, and reads the status that starts the reply.
    fn ask(&mut self, request: Request, arguments: impl FnOnce(&mut Node) -> io::Result<()>) -> Result<(), Error> {
        self.write_word(request as usize)
            .and_then(|()| arguments(self))
            .and_then(|()| self.requests.flush())
            .map_err(lost)?;
        let status = self.read_word().map_err(lost)?;
        if status == 0 {
            return Ok(());
        }
        // What was thrown, or else the node of the check that failed.
        let text = self.read_text().map_err(lost)?;
        Err(match Status::of(status as i32).filter(|_| status != THREW) {
            None => Error::Node(text),
            Some(status) if text.is_empty() && status as i32 >= Status::SizeOutOfRange as i32 => Error::Refused(status),
            Some(status) => Error::Failed(Assertion { status, layer: text }),
        })
    }

    fn write_word(&mut self, word: usize) -> io::Result<()> {
        self.requests.write_all(&u32::try_from(word).unwrap_or(u32::MAX).to_le_bytes())
    }

    fn write_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write_word(bytes.len())?;
        self.requests.write_all(bytes)
    }

    fn read_word(&mut self) -> io::Result<usize> {
        let mut word = [0; 4];
        self.replies.read_exact(&mut word)?;
        Ok(u32::from_le_bytes(word) as usize)
    }

    fn read_list<T>(&mut self, read_one: impl Fn(&mut Node) -> io::Result<T>) -> io::Result<Vec<T>> {
        (0..self.read_word()?).map(|_| read_one(self)).collect()
    }

    fn read_bytes(&mut self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.read_word()?];
        self.replies.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn read_text(&mut self) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.read_bytes()?).into())
    }
}

fn lost(error: io::Error) -> Error {
    Error::Node(format!("it has stopped answering ({error})"))
}

impl Drop for Node {
    fn drop(&mut self) {
        // It may be in a run that never ends. If it has gone already, there is nothing left to do.
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
