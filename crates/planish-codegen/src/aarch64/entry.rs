//! The functions of the C interface, under AAPCS64.

use planish_kernel::{Call, Cpu, Region, Space};

use super::Aarch64;
use super::asm::{SP, access, add_constant, grow_stack, jump, move_constant, point_to_data, put};
use super::forms::*;
use crate::assembly::Assembly;
use crate::backend::{Condition, Isa};
use crate::flow::FlowWriter;
use crate::link::{EntryPoints, tag};
use crate::parallel::{CallInRun, action};
use crate::signature::{Caller, Slot};
use crate::{Error, Os};

const FRAME_POINTER: i64 = 29;
/// Registers that any function may overwrite, and that hold no argument.
const TEMPORARIES: [i64; 4] = [9, 10, 11, 12];

impl EntryPoints for Aarch64 {
    fn check_target(os: Os, cpus: &[Cpu]) -> Result<(), Error> {
        let problem = match os {
            Os::Windows => "planish writes no code for Windows on AArch64",
            Os::Ios if cpus.iter().any(|&cpu| cpu != Cpu::Neon) => {
                "on iOS, code that calls nothing cannot tell whether the CPU has more than neon; use that"
            }
            Os::MacOs | Os::IosSimulator if cpus.contains(&Cpu::NeonI8mm) => {
                "on macOS, code that calls nothing cannot tell whether the CPU has neon-i8mm; use neon-dot"
            }
            _ => return Ok(()),
        };
        Err(Error::Unsupported(problem.into()))
    }

    fn landing_pad(asm: &mut Assembly) {
        put(asm, BTI_C, &[]);
    }

    fn constant(asm: &mut Assembly, value: usize) {
        move_constant(asm, 0, value as i64);
        put(asm, RET, &[]);
    }

    fn supported(asm: &mut Assembly, os: Os, cpus: &[Cpu]) {
        if cpus.contains(&Cpu::Neon) {
            return Aarch64::constant(asm, 1);
        }
        let choice = detect(asm, os, cpus);
        put(asm, CMP_IMM, &[choice, 0]);
        put(asm, CSET_GT, &[0]);
        put(asm, RET, &[]);
    }

    fn choose(asm: &mut Assembly, os: Os, cpus: &[Cpu], workspace: usize, choice_at: usize) {
        let choice = detect(asm, os, cpus);
        access(asm, STR_W, choice, workspace as i64, choice_at as i64);
    }

    fn reset_state(asm: &mut Assembly, _: Os, start: usize, bytes: usize) {
        let [from, to, end, word] = TEMPORARIES;
        point_to_data(asm, from, start);
        add_constant(asm, to, 0, 0);
        add_constant(asm, end, 0, bytes as i64);
        let again = asm.here();
        access(asm, LDRSW, word, from, 0);
        access(asm, STR_W, word, to, 0);
        [from, to].into_iter().for_each(|pointer| add_constant(asm, pointer, pointer, 4));
        put(asm, CMP, &[to, end]);
        jump(asm, Some(Condition::NotZero), Some(again), false);
    }

    fn dispatch(asm: &mut Assembly, _: Os, variants: &[(Cpu, usize)], workspace: usize, choice_at: usize) {
        let [choice, candidate, ..] = TEMPORARIES;
        access(asm, LDRSW, choice, workspace as i64, choice_at as i64);
        for &(cpu, start) in variants {
            move_constant(asm, candidate, tag(cpu).into());
            put(asm, CMP, &[choice, candidate]);
            jump(asm, Some(Condition::Zero), Some(start), true);
        }
    }

    fn pick_task(asm: &mut Assembly, _: Os, tasks: &[usize]) {
        let [task, candidate, ..] = TEMPORARIES;
        add_constant(asm, task, 1, 0);
        // The first argument holds the array, so it goes last.
        (0..3).rev().for_each(|argument| access(asm, LDR_X, argument, 0, 8 * argument));
        for (index, &start) in (0..).zip(tasks) {
            move_constant(asm, candidate, index);
            put(asm, CMP, &[task, candidate]);
            jump(asm, Some(Condition::Zero), Some(start), true);
        }
        put(asm, RET, &[]);
    }

    fn run(asm: &mut Assembly, _: Os, caller: &Caller) {
        let &Caller { signature, kernels, forks, .. } = caller;
        // From the frame pointer up: the frame record, our slots, and what a callee must preserve. Every argument has a
        // register, and a slot that is no argument may start with any.
        let register_of = |slot| signature.arguments().iter().position(|&argument| argument as usize == slot);
        let slots = (0..signature.slots()).map(|slot| register_of(slot).unwrap_or(0) as i64);
        let ints = [29, 30].into_iter().chain(slots).chain(19..29).map(|register| (register, STR_X, LDR_X));
        let saved: Vec<_> =
            (0..).step_by(8).zip(ints.chain((8..16).map(|register| (register, STR_D, LDR_D)))).collect();
        let saved_bytes = (8 * saved.len()).next_multiple_of(16);
        grow_stack(asm, saved_bytes);
        saved.iter().for_each(|&(offset, (register, store, _))| access(asm, store, register, SP, offset));
        add_constant(asm, FRAME_POINTER, SP, 0);
        grow_stack(asm, (8 * caller.most_pointers()).next_multiple_of(16));

        let call = |asm: &mut Assembly, call: &Call| match action(call, forks) {
            CallInRun::Nothing => {}
            CallInRun::Fork(fork) => {
                asm.comment(|| format!("  {:?}: {} tasks", call.layer, fork.tasks));
                let (parallel_for, distance) = (TEMPORARIES[0], fork.entry as i64 - asm.here() as i64);
                put(asm, ADR_HERE, &[1]);
                add_constant(asm, 1, 1, distance);
                access(asm, LDR_X, parallel_for, FRAME_POINTER, in_frame(Slot::ParallelFor));
                access(asm, LDR_X, 0, FRAME_POINTER, in_frame(Slot::Context));
                add_constant(asm, 2, FRAME_POINTER, in_frame(Slot::Inputs));
                move_constant(asm, 3, fork.tasks as i64);
                put(asm, BLR, &[parallel_for]);
            }
            CallInRun::Call => {
                asm.comment(|| format!("  {:?}: kernel {}", call.layer, call.kernel));
                for (index, arg) in (0..).zip(&call.args) {
                    point_to(asm, arg);
                    access(asm, STR_X, 0, SP, 8 * index);
                }
                put(asm, BL, &[kernels[call.kernel] as i64 - asm.here() as i64]);
            }
        };
        let go_to = |asm: &mut Assembly, target, flag: Option<usize>| {
            if let Some(offset) = flag {
                point_to(asm, &Region { space: Space::Workspace, offset, bytes: 1 });
                access(asm, LDRB, 0, 0, 0);
                put(asm, CMP_IMM, &[0, 0]);
            }
            jump(asm, flag.map(|_| Condition::Zero), target, true);
        };
        let close_frame = |asm: &mut Assembly| {
            add_constant(asm, SP, FRAME_POINTER, 0);
            let restored = saved[..2].iter().chain(&saved[2 + signature.slots()..]);
            restored.for_each(|&(offset, (register, _, load))| access(asm, load, register, SP, offset));
            add_constant(asm, SP, SP, saved_bytes as i64);
        };
        let leave = |asm: &mut Assembly, returned: usize| {
            close_frame(asm);
            Aarch64::constant(asm, returned);
        };
        let leave_if_refused = |asm: &mut Assembly| {
            access(asm, LDRSW, 0, FRAME_POINTER, in_frame(Slot::Status));
            put(asm, CMP_IMM, &[0, 0]);
            jump(asm, Some(Condition::Zero), None, false);
            let onward = asm.here();
            close_frame(asm);
            put(asm, RET, &[]);
            Aarch64::land(asm, onward);
        };
        FlowWriter {
            call: &call,
            jump: &go_to,
            land: Aarch64::land,
            leave_if_refused: &leave_if_refused,
            leave: &leave,
        }
        .write(asm, caller);
    }
}

/// Where a slot is from the frame pointer.
fn in_frame(slot: Slot) -> i64 {
    16 + slot.offset() as i64
}

/// Puts the start of `region` in `x0`.
fn point_to(asm: &mut Assembly, region: &Region) {
    let Some((slot, port)) = Slot::of(region.space) else { return point_to_data(asm, 0, region.offset) };
    match slot {
        // The status lies in its slot, where the others hold an address.
        Slot::Status => add_constant(asm, 0, FRAME_POINTER, in_frame(slot)),
        _ => access(asm, LDR_X, 0, FRAME_POINTER, in_frame(slot)),
    }
    if let Some(port) = port {
        access(asm, LDR_X, 0, 0, 8 * port as i64);
    }
    if region.offset != 0 {
        add_constant(asm, 0, 0, region.offset as i64);
    }
}

/// Gives a register that holds the tag of the best of `cpus` that this is, or 0.
///
/// Linux, and so Android, lets a program read the feature registers, and shows only what all cores have. Every Mac has `sdot`.
fn detect(asm: &mut Assembly, os: Os, cpus: &[Cpu]) -> i64 {
    let [choice, candidate, has_all, has_one] = TEMPORARIES;
    let mut cpus = cpus.to_vec();
    cpus.sort();
    move_constant(asm, choice, 0);
    for cpu in cpus {
        asm.comment(|| format!("  {cpu}"));
        let features: &[(Form, i64)] = match cpu {
            Cpu::NeonDot if matches!(os, Os::Linux | Os::Android) => &[(MRS_ISAR0, 44)],
            Cpu::NeonI8mm => &[(MRS_ISAR0, 44), (MRS_ISAR1, 52)],
            _ => &[],
        };
        move_constant(asm, has_all, 1);
        for &(register, bit) in features {
            put(asm, register, &[has_one]);
            put(asm, UBFM, &[has_one, has_one, bit, bit + 3]);
            put(asm, MUL_X, &[has_all, has_all, has_one]);
        }
        move_constant(asm, candidate, tag(cpu).into());
        put(asm, CMP_IMM, &[has_all, 0]);
        put(asm, CSEL_GT, &[choice, candidate, choice]);
    }
    choice
}
