//! All that a driver needs, as one block of memory for a fixed address.
//!
//! It starts with two addresses: of a list of calls, and of a list of guard pages. Each list ends in a zero. A call is
//! eight words: `supported`, a function, its five arguments, and a list of (address, length) to send back. For each call
//! a driver replies with one byte, 0 for unsupported or else 1 plus the status, and then those ranges.

use std::ops::Range;

use planish_codegen::Image;
use planish_kernel::{Port, Shaped};

pub const BASE: usize = 0x100_0000;
pub const PAGE: usize = 4096;
/// What the kernel interpreter fills memory with, so that bytes which nobody writes compare equal.
pub const POISON: u8 = 0xFF;

pub struct Memory {
    pub bytes: Vec<u8>,
    pub guards: Vec<usize>,
    calls: Vec<usize>,
    /// For each case, what its calls send back.
    expected: Vec<Vec<Expected>>,
}

/// An image, and its runs in one workspace.
pub struct Case<'a> {
    pub image: &'a Image,
    pub runs: Vec<Run<'a>>,
}

impl<'a> Case<'a> {
    /// With room for the largest outputs.
    pub fn roomy(image: &'a Image, runs: &'a [Vec<Shaped>]) -> Self {
        let run = |inputs: &'a Vec<Shaped>| Run { inputs, room: crate::largest_shapes(image.outputs()) };
        Self { image, runs: runs.iter().map(run).collect() }
    }
}

pub struct Run<'a> {
    pub inputs: &'a [Shaped],
    /// The shapes that the outputs get room for.
    pub room: Vec<Vec<usize>>,
}

/// What a function left behind.
pub struct Reply {
    /// `None` if the CPU does not suit the code.
    pub status: Option<i32>,
    pub shapes: Vec<Vec<usize>>,
    /// All of each output's room.
    pub outputs: Vec<Vec<u8>>,
}

/// The replies to one run. Only an open image is asked for its outputs' shapes first.
pub struct Replies {
    pub output_shapes: Option<Reply>,
    pub run: Reply,
}

#[derive(Clone)]
struct Buffer {
    contents: Range<usize>,
    pages: Range<usize>,
}

/// The parts of a reply, in order.
#[derive(Default)]
struct Expected {
    shapes: Vec<Range<usize>>,
    outputs: Vec<Range<usize>>,
    /// What lies between a buffer and its guard pages.
    margins: Vec<Range<usize>>,
}

impl Expected {
    fn new(shapes: &[Buffer], outputs: &[Buffer], workspace: &Buffer) -> Self {
        let contents = |buffers: &[Buffer]| buffers.iter().map(|buffer| buffer.contents.clone()).collect();
        let margins = |Buffer { contents, pages }: &Buffer| [pages.start..contents.start, contents.end..pages.end];
        let margins = shapes.iter().chain(outputs).chain([workspace]).flat_map(margins).collect();
        Self { shapes: contents(shapes), outputs: contents(outputs), margins }
    }
}

impl Memory {
    pub fn of(cases: &[Case]) -> Memory {
        let mut memory = Memory { bytes: vec![0; PAGE], guards: Vec::new(), calls: Vec::new(), expected: Vec::new() };
        cases.iter().for_each(|case| memory.add_case(case));
        let lists = [memory.add_list(&memory.calls.clone()), memory.add_list(&memory.guards.clone())];
        memory.bytes[..16].copy_from_slice(&lists.map(usize::to_le_bytes).concat());
        memory.end_page();
        memory
    }

    pub fn end(&self) -> usize {
        BASE + self.bytes.len()
    }

    fn end_page(&mut self) {
        self.bytes.resize(self.bytes.len().next_multiple_of(PAGE), POISON);
    }

    fn add_list(&mut self, words: &[usize]) -> usize {
        let start = self.end();
        self.bytes.extend(words.iter().chain(&[0]).flat_map(|word| word.to_le_bytes()));
        start
    }

    fn add_guard(&mut self) {
        self.end_page();
        if self.guards.last() != Some(&(self.end() - PAGE)) {
            self.guards.push(self.end());
            self.bytes.extend([0; PAGE]);
        }
    }

    fn add_buffer(&mut self, contents: &[u8], alignment: usize, at_end: bool) -> Buffer {
        self.add_guard();
        let first_page = self.end();
        let slack = if at_end { contents.len().next_multiple_of(PAGE) - contents.len() } else { 0 };
        self.bytes.resize(self.bytes.len() + slack - slack % alignment, POISON);
        let start = self.end();
        self.bytes.extend(contents);
        self.end_page();
        let pages = first_page..self.end();
        self.add_guard();
        Buffer { contents: start..start + contents.len(), pages }
    }

    /// Gives the buffers, and the address of an array of their addresses.
    fn add_buffers(&mut self, contents: impl Iterator<Item = Vec<u8>>, at_end: bool) -> (Vec<Buffer>, usize) {
        let buffers: Vec<Buffer> = contents.map(|contents| self.add_buffer(&contents, 1, at_end)).collect();
        let list = self.add_list(&buffers.iter().map(|buffer| buffer.contents.start).collect::<Vec<_>>());
        (buffers, list)
    }

    /// `functions` are `supported` and the one to call.
    fn add_call(&mut self, functions: [usize; 2], args: [usize; 5], expected: Expected) {
        let ranges = expected.shapes.iter().chain(&expected.outputs).chain(&expected.margins);
        let replies = self.add_list(&ranges.flat_map(|range| [range.start, range.len()]).collect::<Vec<_>>());
        self.calls.extend(functions.into_iter().chain(args).chain([replies]));
        self.expected.last_mut().expect("a case has begun").push(expected);
    }

    fn add_case(&mut self, Case { image, runs }: &Case) {
        let case = self.expected.len();
        self.expected.push(Vec::new());
        self.end_page();
        let (code, entries) = (self.end(), image.entries());
        self.bytes.extend(image.code_with_data_at(image.code_bytes().next_multiple_of(PAGE)));
        self.end_page();
        self.bytes.extend(image.data());
        let functions = |entry: &Range<usize>| [code + entries.supported.start, code + entry.start];

        // Only one end of a buffer can touch its guard page, so cases and runs take turns.
        let workspace = self.add_buffer(&vec![POISON; image.workspace_bytes()], 64, case.is_multiple_of(2));
        let workspace_at = workspace.contents.start;
        self.add_call(functions(&entries.init), [workspace_at, 0, 0, 0, 0], Expected::default());
        for (index, run) in runs.iter().enumerate() {
            let at_end = (case + index).is_multiple_of(2);
            let (_, inputs_at) = self.add_buffers(run.inputs.iter().map(|input| input.bytes.clone()), at_end);
            let room = |(port, shape): (&Port, &Vec<usize>)| vec![POISON; crate::bytes_of(port, shape)];
            let (outputs, outputs_at) = self.add_buffers(image.outputs().iter().zip(&run.room).map(room), at_end);
            let Some(output_shapes) = &entries.output_shapes else {
                let expected = Expected::new(&[], &outputs, &workspace);
                self.add_call(functions(&entries.run), [inputs_at, outputs_at, workspace_at, 0, 0], expected);
                continue;
            };
            let encoded = |input: &Shaped| input.shape.iter().flat_map(|size| size.to_le_bytes()).collect();
            let (_, input_shapes_at) = self.add_buffers(run.inputs.iter().map(encoded), at_end);
            let unwritten = || image.outputs().iter().map(|port| vec![POISON; 8 * port.shape.len()]);
            let (asked, asked_at) = self.add_buffers(unwritten(), at_end);
            let args = [input_shapes_at, asked_at, workspace_at, 0, 0];
            self.add_call(functions(output_shapes), args, Expected::new(&asked, &[], &workspace));
            let (shapes, shapes_at) = self.add_buffers(unwritten(), at_end);
            let args = [inputs_at, input_shapes_at, outputs_at, shapes_at, workspace_at];
            self.add_call(functions(&entries.run), args, Expected::new(&shapes, &outputs, &workspace));
        }
    }

    /// The replies to each run of each of the `cases` that this was made of.
    pub fn read_replies(&self, cases: &[Case], mut bytes: &[u8]) -> Result<Vec<Vec<Replies>>, String> {
        let read_case = |(index, (case, calls)): (usize, (&Case, &Vec<Expected>))| {
            let replies = calls.iter().map(|expected| read_reply(expected, &mut bytes));
            let replies: Result<Vec<Reply>, _> = replies.collect();
            // The first is that of `init`.
            let mut replies = replies.map_err(|problem| format!("case {index} {problem}"))?.into_iter().skip(1);
            let mut next = || replies.next().expect("there is a reply to each call");
            let of_run = |_| Replies { output_shapes: case.image.is_open().then(&mut next), run: next() };
            Ok(case.runs.iter().map(of_run).collect())
        };
        cases.iter().zip(&self.expected).enumerate().map(read_case).collect()
    }
}

fn read_reply(expected: &Expected, bytes: &mut &[u8]) -> Result<Reply, &'static str> {
    let status = bytes.split_off_first().ok_or("crashed")?.checked_sub(1).map(i32::from);
    let mut take = |ranges: &[Range<usize>]| -> Result<Vec<Vec<u8>>, _> {
        ranges.iter().map(|range| bytes.split_off(..range.len()).map(<[u8]>::to_vec).ok_or("crashed")).collect()
    };
    let (shapes, outputs) = (take(&expected.shapes)?, take(&expected.outputs)?);
    if take(&expected.margins)?.concat().iter().any(|&byte| byte != POISON) {
        return Err("wrote outside a buffer");
    }
    Ok(Reply { status, shapes: shapes.iter().map(|shape| crate::decode_shape(shape)).collect(), outputs })
}
