//! Replays a plan, knowing nothing of live ranges or of how large a ring must be: every step must find what it reads.
//!
//! A write evicts the buffers that it overlaps, and no step may touch a buffer that has been evicted. Each loop takes two
//! turns, and the state must outlast the run. Of a ring, the checker remembers which bytes of its tensor lie where.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use planish_kernel::Event;

use super::arena::{events, loop_start, touched};
use crate::{Anchor, BufferId, Extent, Home, INDEXES, INPUT, OUTPUT, Plan, Step, View};

pub(crate) fn check(plan: &Plan) -> Result<(), String> {
    let permanent = plan.permanent_buffers();
    let resident = permanent.iter().filter_map(|&id| Some((id, place_of(plan, id)?))).collect();
    let (rings, furthest) = Default::default();
    let mut memory = Memory { plan, resident, is_evicted: vec![false; plan.buffers.len()], rings, furthest };
    let events = events(plan);
    let mut births = vec![None; plan.buffers.len()];
    for time in (0..events.len()).flat_map(|time| loop_start(&events, time).unwrap_or(time)..=time) {
        // A buffer that a loop makes is made anew on each turn.
        for id in touched(plan, &events[time]).into_iter().filter(|id| !permanent.contains(id)) {
            memory.is_evicted[id.0] &= *births[id.0].get_or_insert(time) != time;
        }
        match &events[time] {
            Event::Calls(steps) => memory.run(&plan.steps[steps.clone()])?,
            Event::Test(flag) if memory.is_evicted[flag.buffer.0] => return Err("a flag has been overwritten".into()),
            _ => memory.furthest.clear(),
        }
    }
    match permanent.iter().any(|id| memory.is_evicted[id.0]) {
        true => Err("the state has been overwritten".into()),
        false => Ok(()),
    }
}

fn place_of(plan: &Plan, id: BufferId) -> Option<Range<usize>> {
    plan.is_in_arena(id).then(|| plan.workspace_offset(id)..plan.workspace_offset(id) + plan.buffer(id).bytes)
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> usize {
    (a.start.max(b.start)..a.end.min(b.end)).len()
}

/// Some bytes of a ring, and how much further on they lie in its tensor.
type Piece = (Range<usize>, isize);

/// How far the steps of a stage have touched a tensor, by their positions and by whether they wrote.
type Progress = HashMap<(usize, bool), usize>;

struct Memory<'p> {
    plan: &'p Plan,
    resident: Vec<(BufferId, Range<usize>)>,
    is_evicted: Vec<bool>,
    rings: HashMap<BufferId, Vec<Piece>>,
    /// For each tensor in each stage.
    furthest: HashMap<(*const Step, BufferId), Progress>,
}

impl Memory<'_> {
    /// The steps may run in any order.
    fn run(&mut self, steps: &[Step]) -> Result<(), String> {
        let blame = |step: &Step, problem: &str| format!("{:?} {problem}", step.name);
        for step in steps {
            // Scratch needs no contents, and those of a ring are followed byte by byte.
            for arg in step.spec.scratch().into_iter().chain(step.ring_spans().map(|(arg, _)| *arg)) {
                self.is_evicted[step.args[arg].buffer.0] = false;
            }
        }
        for step in steps {
            self.follow_band(step).map_err(|problem| blame(step, problem))?;
            for arg in step.spec.written() {
                self.write(step.args[arg].buffer).map_err(|problem| blame(step, problem))?;
            }
        }
        match steps.iter().find(|step| step.args.iter().any(|arg| self.is_evicted[arg.buffer.0])) {
            Some(step) => Err(blame(step, "uses a buffer that has been overwritten")),
            None => Ok(()),
        }
    }

    fn write(&mut self, written: BufferId) -> Result<(), &'static str> {
        let Some(place) = place_of(self.plan, written) else { return Ok(()) };
        if place.end > self.plan.workspace_bytes {
            return Err("writes past the workspace");
        }
        for (id, _) in self.resident.extract_if(.., |(id, other)| *id == written || overlap(other, &place) > 0) {
            if id != written {
                self.is_evicted[id.0] = true;
                self.rings.remove(&id);
            }
        }
        self.resident.push((written, place));
        Ok(())
    }

    fn follow_band(&mut self, step: &Step) -> Result<(), &'static str> {
        let Some(band) = &step.band else { return Ok(()) };
        for (arg, span) in band.spans.iter().filter(|(_, span)| !span.is_empty()) {
            let tensor = (Arc::as_ptr(&band.stage).cast(), band.whole().args[*arg].buffer);
            let (furthest, writes) = (self.furthest.entry(tensor).or_default(), *arg == OUTPUT);
            let is_overtaken = |(&(position, wrote), &end): (&(usize, bool), &usize)| {
                position > band.position && (wrote || writes) && end > span.start
            };
            if furthest.iter().any(is_overtaken) {
                return Err("comes after a band that should have waited for it");
            }
            furthest.insert((band.position, writes), span.end);
        }
        for (arg, span) in step.ring_spans().filter(|(arg, _)| *arg != OUTPUT) {
            let held = self.rings.get(&step.args[*arg].buffer).map_or(&[][..], Vec::as_slice);
            let is_held = |(bytes, shift): &Piece| {
                let same = held.iter().filter(|piece| piece.1 == *shift);
                same.map(|piece| overlap(&piece.0, bytes)).sum::<usize>() == bytes.len()
            };
            if !pieces(self.plan, step, *arg, span).iter().all(is_held) {
                return Err("reads rows that are not in their ring");
            }
        }
        for (_, span) in step.ring_spans().filter(|(arg, _)| *arg == OUTPUT) {
            let (ring, (bytes, shift)) = (step.args[OUTPUT].buffer, pieces(self.plan, step, OUTPUT, span).remove(0));
            if bytes.end > self.plan.buffer(ring).bytes {
                return Err("writes past its ring");
            }
            let rests = |(old, shift): Piece| {
                [(old.start..old.end.min(bytes.start), shift), (old.start.max(bytes.end)..old.end, shift)]
            };
            let held = self.rings.entry(ring).or_default();
            *held = held.drain(..).flat_map(rests).filter(|piece| !piece.0.is_empty()).collect();
            held.push((bytes, shift));
        }
        Ok(())
    }
}

/// Where in its ring a band looks for a `span` of the tensor.
fn pieces(plan: &Plan, step: &Step, arg: usize, span: &Range<usize>) -> Vec<Piece> {
    let piece = |offset: usize, start: usize, bytes: usize| {
        let place = step.args[arg].offset + offset;
        (place..place + bytes, start as isize - place as isize)
    };
    let whole = step.whole();
    let elem = step.spec.args[arg].storage.elem.bytes();
    match (&step.spec.anchor, arg) {
        (Anchor::Window { axes, ring: Some(table), .. }, INPUT) => {
            let View { buffer, offset } = step.args[*table];
            let Home::Constant(offsets) = &plan.buffer(buffer).home else { unreachable!("a ring's table is constant") };
            let (rows, pitch) = (axes[0].input.most(), whole.spec.args[INPUT].strides[1] as usize * elem);
            let row = |(row, &offset): (usize, &i32)| {
                piece(offset as usize, span.start + row * pitch, span.len() - (rows - 1) * pitch)
            };
            offsets.values::<i32>().iter().skip(offset / 4).take(rows).enumerate().map(row).collect()
        }
        (Anchor::Gather { axis, taps, .. }, INPUT) if step.args[INDEXES].buffer != whole.args[INDEXES].buffer => {
            let (rows, pitch) =
                (step.band.as_ref().map_or(0..0, |band| band.rows.clone()), axis.stride as usize * elem);
            let [meant, used] = [whole, step].map(|step| step.constant_indexes(plan).unwrap_or_default());
            let pairs = meant[rows.start * taps.unwrap_or(1)..rows.end * taps.unwrap_or(1)].iter().zip(used);
            let (first, bytes) = (whole.args[INPUT].offset, (span.len() - 1) % pitch + 1);
            pairs.map(|(&meant, &used)| piece(used as usize * pitch, first + meant as usize * pitch, bytes)).collect()
        }
        _ => vec![piece(0, span.start, span.len())],
    }
}

#[cfg(test)]
mod tests {
    use planish_ir::{BinaryOp, Builder, DType, Op, Padding, Type, Window};
    use planish_kernel::Cpu;

    use super::*;

    /// Softmaxes in a row, of which the first is read again at the end.
    fn plan_with_a_skip() -> Plan {
        let mut builder = Builder::new("main");
        let mut values = vec![builder.input("x", Type::new(DType::F32, [4, 16])).unwrap()];
        for index in 0..5 {
            values.push(builder.push(Op::Softmax { beta: 1.0.into() }, &[values[index]]).unwrap());
        }
        let sum = builder.push(Op::Binary(BinaryOp::Add), &[values[1], values[5]]).unwrap();
        builder.output("y", sum);
        crate::plan(&builder.finish().unwrap(), Cpu::Avx2).unwrap()
    }

    /// Three pools in a row, which take turns around two rings of three rows.
    fn plan_with_rings() -> (Plan, [BufferId; 2]) {
        let mut builder = Builder::new("main");
        let mut value = builder.input("x", Type::new(DType::I8, [1, 20, 4, 4])).unwrap();
        for _ in 0..3 {
            let window = Window { padding: Padding::Same, ..Window::unit(2) };
            value = builder.push(Op::MaxPool { kernel: vec![3, 3], window }, &[value]).unwrap();
        }
        builder.output("y", value);
        let plan = crate::plan(&builder.finish().unwrap(), Cpu::Generic).unwrap();
        assert_eq!(plan.workspace_bytes, 2 * 3 * 16);
        let middle = plan.steps.iter().find(|step| step.band.as_ref().unwrap().position == 1).unwrap();
        let rings = [INPUT, OUTPUT].map(|arg| middle.args[arg].buffer);
        (plan, rings)
    }

    #[test]
    fn dead_buffers_are_reused() {
        assert_eq!(plan_with_a_skip().workspace_bytes, 3 * 4 * 16 * 4);
    }

    #[test]
    fn an_overlap_is_found() {
        let mut plan = plan_with_a_skip();
        let [first, third] = [0, 2].map(|step| plan.steps[step].args[OUTPUT].buffer);
        plan.buffers[third.0].home = plan.buffer(first).home.clone();
        assert!(check(&plan).unwrap_err().contains("overwritten"));
    }

    #[test]
    fn overlapping_rings_are_found() {
        let (mut plan, [first, second]) = plan_with_rings();
        plan.buffers[second.0].home = plan.buffer(first).home.clone();
        assert!(check(&plan).unwrap_err().contains("overwritten"));
    }

    #[test]
    fn a_ring_that_is_too_short_is_found() {
        let (mut plan, [first, _]) = plan_with_rings();
        plan.buffers[first.0].bytes -= 16;
        assert!(check(&plan).unwrap_err().contains("past its ring"));
        let writers = plan.steps.iter_mut().map(|step| &mut step.args[OUTPUT]).filter(|view| view.buffer == first);
        writers.enumerate().for_each(|(row, view)| view.offset = row % 2 * 16);
        assert!(check(&plan).unwrap_err().contains("not in their ring"));
    }

    #[test]
    fn an_early_turn_is_found() {
        let (mut plan, _) = plan_with_rings();
        plan.steps.swap(1, 2);
        assert!(check(&plan).unwrap_err().contains("not in their ring"));
    }
}
