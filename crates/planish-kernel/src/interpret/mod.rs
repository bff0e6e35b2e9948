//! Runs a program for any CPU in plain code, checking every access against its argument's region.

mod lanes;

use std::borrow::Cow;
use std::collections::HashMap;

use half::f16;

use crate::*;
use lanes::{Lanes, MAX_LANES};

/// What the workspace and the outputs hold at first. As floats these bytes are NaN, so a stray read shows.
const POISON: u8 = 0xFF;

#[derive(Clone, Debug, thiserror::Error)]
#[error("kernel `{kernel}` of {layer:?}: {problem}")]
pub struct Fault {
    kernel: String,
    layer: String,
    problem: String,
    /// What machine code would return, if the program has ended the run by itself.
    pub status: Option<i32>,
}

/// A dense tensor, as a program with open sizes takes and gives it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shaped {
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

/// Runs a [verified](crate::verify) program on the bytes of its inputs, and gives the bytes of its outputs.
pub fn interpret(program: &Program, inputs: &[&[u8]]) -> Result<Vec<Vec<u8>>, Fault> {
    Ok(interpret_stream(program, &[inputs])?.remove(0))
}

/// As [`interpret`], for several runs that hand their state on.
pub fn interpret_stream(program: &Program, runs: &[&[&[u8]]]) -> Result<Vec<Vec<Vec<u8>>>, Fault> {
    let shaped = |(port, bytes): (&Port, &&[u8])| Shaped { shape: port.shape.clone(), bytes: bytes.to_vec() };
    let runs: Vec<Vec<_>> =
        runs.iter().map(|inputs| program.inputs.iter().zip(*inputs).map(shaped).collect()).collect();
    let bytes_of = |outputs: Vec<Shaped>| outputs.into_iter().map(|output| output.bytes).collect();
    interpret_shaped(program, &runs).into_iter().map(|outputs| outputs.map(bytes_of)).collect()
}

/// As [`interpret_stream`], at the sizes of each run's inputs. The stream goes on after a run that fails.
pub fn interpret_shaped(program: &Program, runs: &[Vec<Shaped>]) -> Vec<Result<Vec<Shaped>, Fault>> {
    let program = match after_setup(program) {
        Ok(program) => program,
        Err(fault) => return runs.iter().map(|_| Err(fault.clone())).collect(),
    };
    let mut workspace = program.state.clone();
    let run = |inputs: &Vec<Shaped>| {
        workspace.truncate(program.state_bytes);
        workspace.resize(program.workspace_bytes, POISON);
        run_once(&program, inputs, &mut workspace)
    };
    runs.iter().map(run).collect()
}

/// The program with the constants that its setup leaves.
fn after_setup(program: &Program) -> Result<Cow<'_, Program>, Fault> {
    if program.setup.is_empty() {
        return Ok(Cow::Borrowed(program));
    }
    let mut ready = program.clone();
    // A kernel can write the workspace, so the constants stand in for that.
    let mut setup = Execution { program, memory: HashMap::new(), workspace: &mut ready.constants };
    for mut call in std::mem::take(&mut ready.setup) {
        call.args.iter_mut().for_each(|arg| arg.space = Space::Workspace);
        setup.call(&call)?;
    }
    Ok(Cow::Owned(ready))
}

fn run_once(program: &Program, inputs: &[Shaped], workspace: &mut [u8]) -> Result<Vec<Shaped>, Fault> {
    let mut memory = HashMap::from([(Space::Status, vec![POISON; 4])]);
    let encoded = |shape: &[usize]| shape.iter().flat_map(|&size| (size as u64).to_le_bytes()).collect();
    for (index, input) in inputs.iter().enumerate() {
        memory.extend([(Space::Input(index), input.bytes.clone()), (Space::InputShape(index), encoded(&input.shape))]);
    }
    let outputs = || program.outputs.iter().enumerate();
    memory.extend(outputs().map(|(index, port)| (Space::OutputShape(index), encoded(&port.shape))));
    let mut run = Execution { program, memory, workspace };
    if let Some(sizing) = &program.sizing {
        run.call(sizing)?;
        let status = i32::from_le_bytes(run.memory[&Space::Status].as_chunks().0[0]);
        if status != 0 {
            let problem = format!("the sizes are refused with status {status}");
            return Err(Fault { kernel: "run".into(), layer: sizing.layer.clone(), problem, status: Some(status) });
        }
    }
    // An output gets the room that the program has asked for, and no more.
    for (index, port) in outputs() {
        let bytes = run.output_shape(index).iter().product::<usize>() * port.elem.bytes();
        run.memory.insert(Space::Output(index), vec![POISON; bytes]);
    }
    run.flow(&program.flow)?;
    let output = |(index, port): (usize, &Port)| {
        let shape = run.output_shape(index);
        let bytes = run.memory[&Space::Output(index)][..shape.iter().product::<usize>() * port.elem.bytes()].to_vec();
        Shaped { shape, bytes }
    };
    Ok(outputs().map(output).collect())
}

/// A run that is under way.
struct Execution<'a> {
    program: &'a Program,
    /// All spaces but the workspace and the constants.
    memory: HashMap<Space, Vec<u8>>,
    workspace: &'a mut [u8],
}

impl Execution<'_> {
    fn output_shape(&self, index: usize) -> Vec<usize> {
        let sizes = self.memory[&Space::OutputShape(index)].as_chunks().0;
        sizes.iter().map(|&size| u64::from_le_bytes(size) as usize).collect()
    }

    fn flow(&mut self, flow: &Flow) -> Result<(), Fault> {
        let program = self.program;
        for control in &flow.0 {
            match control {
                Control::Calls(calls) => program.calls[calls.clone()].iter().try_for_each(|call| self.call(call))?,
                Control::Loop { condition, flag, body } => loop {
                    self.flow(condition)?;
                    if !self.is_set(*flag) {
                        break;
                    }
                    self.flow(body)?;
                },
                Control::Branch { flag, then, otherwise } => {
                    self.flow(if self.is_set(*flag) { then } else { otherwise })?
                }
                Control::Require { flag, .. } if self.is_set(*flag) => {}
                Control::Require { check: Assertion { status, layer }, .. } => {
                    let problem = format!("a check failed with {status:?}");
                    return Err(Fault {
                        kernel: "run".into(),
                        layer: layer.clone(),
                        problem,
                        status: Some(*status as i32),
                    });
                }
            }
        }
        Ok(())
    }

    fn is_set(&self, flag: usize) -> bool {
        self.workspace[flag] != 0
    }

    fn call(&mut self, call: &Call) -> Result<(), Fault> {
        let kernel = &self.program.kernels[call.kernel];
        let mut frame = Frame {
            program: self.program,
            kernel,
            args: &call.args,
            memory: &mut self.memory,
            workspace: self.workspace,
            registers: vec![Register::default(); kernel.types.len()],
        };
        let blame = |problem| Fault { kernel: kernel.name.clone(), layer: call.layer.clone(), problem, status: None };
        frame.run(&kernel.body).map_err(blame)
    }
}

/// A value of any type. A pointer is a parameter and an offset from it, in `int`.
#[derive(Clone, Copy, Default)]
struct Register {
    lanes: Lanes,
    int: i64,
    param: usize,
}

struct Frame<'a> {
    program: &'a Program,
    kernel: &'a Kernel,
    args: &'a [Region],
    memory: &'a mut HashMap<Space, Vec<u8>>,
    workspace: &'a mut [u8],
    registers: Vec<Register>,
}

impl Frame<'_> {
    fn int(&self, value: Value) -> i64 {
        self.registers[value.index()].int
    }

    fn lanes(&self, value: Value) -> &Lanes {
        &self.registers[value.index()].lanes
    }

    fn is_float(&self, value: Value) -> bool {
        self.kernel.types[value.index()] == Type::F32
    }

    fn locate(&self, address: Address, bytes: usize) -> Result<(Space, std::ops::Range<usize>), String> {
        let Register { param, int, .. } = self.registers[address.base.index()];
        let (region, start) = (self.args[param], int.wrapping_add(address.offset));
        match usize::try_from(start) {
            Ok(start) if start + bytes <= region.bytes => {
                Ok((region.space, region.offset + start..region.offset + start + bytes))
            }
            _ => Err(format!("touches {bytes} bytes at {start} of parameter {param}, which has {}", region.bytes)),
        }
    }

    fn read(&self, address: Address, bytes: usize) -> Result<&[u8], String> {
        let (space, range) = self.locate(address, bytes)?;
        let all = match space {
            Space::Constants => &self.program.constants,
            Space::Workspace => &*self.workspace,
            _ => &self.memory[&space],
        };
        all.get(range).ok_or_else(|| format!("reads past the end of {space:?}"))
    }

    fn write(&mut self, address: Address, elem: Elem, bits: i64) -> Result<(), String> {
        let (space, range) = self.locate(address, elem.bytes())?;
        let all = match space {
            Space::Constants | Space::Input(_) | Space::InputShape(_) => return Err(format!("writes to {space:?}")),
            Space::Workspace => &mut *self.workspace,
            _ => self.memory.entry(space).or_default(),
        };
        let target = all.get_mut(range).ok_or_else(|| format!("writes past the end of {space:?}"))?;
        target.copy_from_slice(&bits.to_le_bytes()[..elem.bytes()]);
        Ok(())
    }

    /// An integer element, or the bits of a float element as an f32.
    fn element(&self, elem: Elem, from: Address) -> Result<i64, String> {
        let mut bytes = [0; 8];
        bytes[..elem.bytes()].copy_from_slice(self.read(from, elem.bytes())?);
        let bits = i64::from_le_bytes(bytes);
        Ok(match elem {
            Elem::I8 => (bits as i8).into(),
            Elem::I16 => (bits as i16).into(),
            Elem::I32 => (bits as i32).into(),
            Elem::F16 => f16::from_bits(bits as u16).to_f32().to_bits().into(),
            Elem::U8 | Elem::I64 | Elem::F32 => bits,
        })
    }

    fn run(&mut self, block: &[Stmt]) -> Result<(), String> {
        let width = self.program.cpu.lanes();
        for stmt in block {
            match *stmt {
                Stmt::Let(value, ref op) => self.registers[value.index()] = self.evaluate(op)?,
                Stmt::Store { elem, to, value, lanes } => {
                    for lane in 0..lanes {
                        let mut bits = self.lanes(value)[lane];
                        if elem == Elem::F16 {
                            bits = f16::from_f32(f32::from_bits(bits)).to_bits().into();
                        }
                        self.write(to + lane * elem.bytes(), elem, bits.into())?;
                    }
                }
                Stmt::StoreNarrow(StoreNarrow { elem, to, ref values, lanes, add, min, max }) => {
                    for lane in 0..lanes {
                        let wide = self.lanes(values[lane / width])[lane % width] as i32;
                        let narrow = wide.clamp(i16::MIN.into(), i16::MAX.into()) as i16;
                        self.write(to + lane * elem.bytes(), elem, narrow.saturating_add(add).clamp(min, max).into())?;
                    }
                }
                Stmt::StoreInt { elem, to, value } => self.write(to, elem, self.int(value))?,
                Stmt::Prefetch(_) => {}
                Stmt::Loop(ref repeat) => self.run_loop(repeat)?,
            }
        }
        Ok(())
    }

    fn run_loop(&mut self, repeat: &Loop) -> Result<(), String> {
        let mut values: Vec<Register> = repeat.carried.iter().map(|c| self.registers[c.initial.index()]).collect();
        for _ in 0..self.int(repeat.count) {
            repeat.carried.iter().zip(&values).for_each(|(c, value)| self.registers[c.current.index()] = *value);
            self.run(&repeat.body)?;
            repeat.carried.iter().zip(&mut values).for_each(|(c, value)| *value = self.registers[c.next.index()]);
        }
        repeat.carried.iter().zip(values).for_each(|(c, value)| self.registers[c.result.index()] = value);
        Ok(())
    }

    fn evaluate(&self, op: &Op) -> Result<Register, String> {
        let width = self.program.cpu.lanes();
        let scalar = |int| Ok(Register { int, ..Register::default() });
        let fetch = |count: usize, lane: &dyn Fn(usize) -> Result<i64, String>| {
            let mut lanes = Lanes::default();
            (0..count).try_for_each(|i| lane(i).map(|bits| lanes[i] = bits as u32)).map(|()| lanes)
        };
        let lanes = match *op {
            Op::Param(param) => return Ok(Register { param, ..Register::default() }),
            Op::Advance(base, bytes) => {
                let base = self.registers[base.index()];
                return Ok(Register { int: base.int.wrapping_add(self.int(bytes)), ..base });
            }
            Op::Int(constant) => return scalar(constant),
            Op::IntBinary(op, a, b) => return scalar(op.apply(self.int(a), self.int(b))),
            Op::LoadInt(elem, from) => return scalar(self.element(elem, from)?),
            Op::FirstLane(a) if self.is_float(a) => return scalar(f32::from_bits(self.lanes(a)[0]) as i64),
            Op::FirstLane(a) => return scalar((self.lanes(a)[0] as i32).into()),
            Op::SplatInt(a) => [self.int(a) as u32; MAX_LANES],
            Op::SplatIntAsFloat(a) => [(self.int(a) as f32).to_bits(); MAX_LANES],
            Op::Splat(bits) => [bits; MAX_LANES],
            Op::LaneNumbers => std::array::from_fn(|i| i as u32),
            Op::Load { elem, from, lanes } => fetch(lanes, &|i| self.element(elem, from + i * elem.bytes()))?,
            Op::Broadcast(elem, from) => [self.element(elem, from)? as u32; MAX_LANES],
            Op::BroadcastPair(from) => fetch(width, &|i| self.element(Elem::F32, from + i % 2 * 4))?,
            Op::AddPairs(a, b) => {
                let lane = |i: usize| self.lanes(if i < width { a } else { b })[i % width];
                std::array::from_fn(|i| lanes::float_binary(crate::Binary::Add, lane(2 * i), lane(2 * i + 1)))
            }
            Op::LoadBytePairs(from) => fetch(width, &|i| {
                Ok(self.element(Elem::I8, from + 2 * i)? & 0xFFFF | self.element(Elem::I8, from + (2 * i + 1))? << 16)
            })?,
            Op::Gather { elem, from, index } => {
                fetch(width, &|i| self.element(elem, from.shifted(4 * i64::from(self.lanes(index)[i] as i32))))?
            }
            Op::Interleave { bytes, upper, a, b } => lanes::interleave(bytes, upper, [self.lanes(a), self.lanes(b)]),
            Op::TransposeLanes(a) => std::array::from_fn(|i| self.lanes(a)[i % 4 * 4 + i / 4]),
            Op::PickLanes { from, index } => {
                fetch(width, &|i| self.element(Elem::I32, from + 4 * (self.lanes(index)[i] as usize % (2 * width))))?
            }
            Op::Unary(op, a) => self.lanes(a).map(|a| lanes::unary(op, a)),
            Op::Binary(op, a, b) => {
                let apply = if self.is_float(a) { lanes::float_binary } else { lanes::int_binary };
                lanes::zip(width, self.lanes(a), self.lanes(b), |a, b| apply(op, a, b))
            }
            Op::MulAdd(a, b, c) if !self.program.cpu.target().fuses_multiply_add => {
                let product =
                    lanes::zip(width, self.lanes(a), self.lanes(b), |a, b| lanes::float_binary(Binary::Mul, a, b));
                lanes::zip(width, &product, self.lanes(c), |a, b| lanes::float_binary(Binary::Add, a, b))
            }
            Op::MulAdd(a, b, c) => lanes::mul_add(width, self.lanes(a), self.lanes(b), self.lanes(c)),
            Op::Compare(op, a, b) => {
                let is_float = self.is_float(a);
                lanes::zip(width, self.lanes(a), self.lanes(b), |a, b| lanes::compare(op, is_float, a, b))
            }
            Op::Select { mask, a, b } => {
                if self.lanes(mask)[..width].iter().any(|&lane| lane != 0 && lane != u32::MAX) {
                    return Err(format!("{mask} is not a mask"));
                }
                std::array::from_fn(|i| self.lanes(if self.lanes(mask)[i] == 0 { b } else { a })[i])
            }
            Op::Dot { kind, acc, a, b } => lanes::dot(kind, width, self.lanes(acc), self.lanes(a), self.lanes(b)),
            Op::SwapLanes { value, distance } => std::array::from_fn(|i| self.lanes(value)[i ^ distance]),
            Op::SplatLane(value, lane) => [self.lanes(value)[lane]; MAX_LANES],
            Op::ZipHalves { upper, a, b } => {
                let half = width / 2;
                std::array::from_fn(|i| self.lanes(if i < half { a } else { b })[i % half + usize::from(upper) * half])
            }
        };
        Ok(Register { lanes, ..Register::default() })
    }
}
