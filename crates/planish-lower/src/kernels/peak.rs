//! Programs that do nothing but multiply, or nothing but read, to measure what a CPU can reach at this moment.

use planish_kernel::{Binary, Builder, Call, Cpu, Dot, Elem, Flow, Goal, Op, Program, Region, Space, Type, Value};

const ROUNDS: usize = 10_000;
/// Memory delivers more to several streams than to one.
const STREAMS: usize = 4;
const VECTORS_OF_A_STEP: usize = 2;
/// Fewer bytes are read several times over, so that the call itself counts for nothing.
const LEAST_READ_BYTES: usize = 1 << 20;
/// Both kinds of program store a result, so that their work is not dead code.
const SINK: Region = Region { space: Space::Workspace, offset: 0, bytes: 64 };

/// A program with no ports and one call, whose `macs` it performs with the CPU's fastest exact multiply.
pub fn peak_program(cpu: Cpu, is_integer: bool) -> Program {
    let dot = cpu.target().dots.iter().copied().find(|&dot| is_integer && dot != Dot::U8S8Pairs);
    let elem = if is_integer { Elem::I32 } else { Elem::F32 };
    let chains = if cpu.target().goal == Goal::Memory { 2 } else { cpu.vector_registers() * 3 / 4 };
    let mut b = Builder::new(cpu);
    let numbers = b.define(Type::I32, Op::LaneNumbers);
    let factor = if is_integer { numbers } else { b.unary(planish_kernel::Unary::ToFloat, numbers) };
    let factor = b.add(factor, factor);
    let sums = b.fold(ROUNDS, &[], &vec![factor; chains], |b, _, sums| {
        let multiply = |&sum: &Value| match dot {
            Some(kind) => b.dot(kind, sum, factor, factor),
            None => b.mul_add(factor, factor, sum),
        };
        sums.iter().map(multiply).collect()
    });
    let (total, sink) = (sums.into_iter().fold(factor, |total, sum| b.add(total, sum)), b.param(0));
    b.store(elem, sink, total, 1);
    let macs = (ROUNDS * chains * cpu.lanes() * dot.map_or(1, Dot::products)) as u64;
    one_call(b, Call { kernel: 0, args: vec![SINK], layer: "peak".into(), macs, is_integer, task: None }, Vec::new())
}

/// A program with no ports that has about `bytes` of constants, and how many bytes a run of it reads.
pub fn reading_program(cpu: Cpu, bytes: usize) -> (Program, usize) {
    let vector_bytes = 4 * cpu.lanes();
    let step_bytes = VECTORS_OF_A_STEP * vector_bytes;
    // An odd number of steps keeps the streams out of each other's cache sets.
    let steps = bytes.div_ceil(STREAMS * step_bytes).max(16) | 1;
    let bytes = STREAMS * steps * step_bytes;
    let passes = LEAST_READ_BYTES.div_ceil(bytes);
    let mut b = Builder::new(cpu);
    let (sink, start) = (b.param(0), b.param(1));
    let streams: Vec<_> = (0..STREAMS).map(|stream| (start + stream * steps * step_bytes, step_bytes as i64)).collect();
    let first = b.define(Type::I32, Op::LaneNumbers);
    let sums = b.fold(passes, &[], &[first; STREAMS * VECTORS_OF_A_STEP], |b, _, sums| {
        b.fold(steps, &streams, sums, |b, at, sums| {
            let read = |(index, &sum): (usize, &Value)| {
                let vector = b.load_vector(Elem::I32, at[index % STREAMS] + index / STREAMS * vector_bytes);
                b.binary(Binary::Xor, sum, vector)
            };
            sums.iter().enumerate().map(read).collect()
        })
    });
    let total = sums.into_iter().fold(first, |total, sum| b.add(total, sum));
    b.store(Elem::I32, sink, total, 1);
    let args = vec![SINK, Region { space: Space::Constants, offset: 0, bytes }];
    let call = Call { kernel: 0, args, layer: "reading".into(), macs: 0, is_integer: true, task: None };
    // Pages of zeros might all be one page.
    (one_call(b, call, vec![1; bytes]), passes * bytes)
}

fn one_call(b: Builder, call: Call, constants: Vec<u8>) -> Program {
    Program {
        setup: Vec::new(),
        sizing: None,
        state_bytes: 0,
        cpu: b.cpu(),
        inputs: Vec::new(),
        outputs: Vec::new(),
        kernels: vec![b.finish(call.layer.clone())],
        calls: vec![call],
        flow: Flow::straight(1),
        state: Vec::new(),
        constants,
        workspace_bytes: SINK.bytes,
    }
}
