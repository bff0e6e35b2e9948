//! What becomes of a model that a reader has accepted. Any stage may refuse it, and none may panic.

use planish_ir::{Graph, Module, Op, Rounding, Tensor, text};
use planish_kernel::Cpu;
use planish_lower::Choices;
use planish_opt::Driver;

use crate::case::Case;

/// Larger models are compiled, and not run.
const MOST_WORK: u64 = 1 << 16;

/// Takes the model to one destination, which `data` picks. Tells whether the model is within the limits.
pub fn exercise(module: &Module, data: &[u8]) -> bool {
    module.verify().unwrap();
    if module.check_limits().is_err() {
        return false;
    }
    let choice: usize = data.iter().map(|&byte| usize::from(byte)).sum();
    match choice % 8 {
        0..=2 => _ = export(module, choice % 8),
        destination => _ = compile(module.main(), destination, choice / 8),
    }
    true
}

fn export(module: &Module, format: usize) -> Option<()> {
    let module = planish_opt::optimize(module, &mut Driver::default()).ok()?;
    match format {
        0 => drop(planish_tflite::read(planish_tflite::write(&module).ok()?)),
        1 => drop(planish_onnx::read(planish_onnx::write(&module).ok()?, &Default::default())),
        _ => drop(text::parse(&text::print(&module), None).unwrap()),
    }
    Some(())
}

fn compile(graph: &Graph, destination: usize, choice: usize) -> Option<()> {
    let sizes =
        |port: &planish_ir::Port| graph.ty(port.value).shape.iter().map(|dim| dim.fixed().unwrap_or(2)).collect();
    let fixed = graph.specialize(&graph.inputs().iter().map(sizes).collect::<Vec<_>>()).ok()?;
    let rounding = [Rounding::Fast, Rounding::Tflm][choice % 2];
    let lowered = planish_opt::lower(&fixed.into(), rounding, &mut Driver::default()).ok()?;
    let lowered = lowered.main();
    let cpu = match destination {
        3 => return planish_c::compile(lowered, [Cpu::CortexM4, Cpu::CortexM55][choice / 2 % 2]).ok().map(drop),
        4 => Cpu::Avx512Vnni,
        5 => Cpu::NeonI8mm,
        _ => Cpu::Avx2,
    };
    let choices = Choices { threads: [1, 3][choice / 2 % 2], ..Default::default() };
    let plan = planish_lower::plan_with(lowered, cpu, &choices);
    assert!(!matches!(plan, Err(planish_lower::Error::Invalid(_))), "{:?}", plan.err());
    let program = planish_lower::generate(&plan.ok()?);
    planish_kernel::verify(&program).unwrap();

    // A loop that the model wrote need not end.
    let loops =
        graph.with_bodies().iter().flat_map(|graph| graph.nodes()).any(|node| matches!(node.op, Op::While { .. }));
    if destination == 7 || loops || work(graph).max(work(lowered)) > MOST_WORK {
        let image = planish_codegen::compile(&[program], &Default::default());
        assert!(matches!(image, Ok(_) | Err(planish_codegen::Error::TooLarge)), "{:?}", image.err());
        return Some(());
    }
    // Integers take their whole range, so indexes are wild and divisors are zero.
    let mut case = Case::new(choice as u64);
    let types = lowered.caller_inputs().iter().map(|port| lowered.ty(port.value));
    let inputs: Vec<Tensor> = types.map(|ty| case.tensor(ty.dtype, &ty.shape.fixed().unwrap())).collect();
    planish_interp::run_with_state(lowered, &inputs, &mut lowered.state().to_vec()).ok()?;
    // The kernel interpreter checks the bounds of every access.
    planish_kernel::interpret(&program, &inputs.iter().map(|input| &input.bytes()[..]).collect::<Vec<_>>()).unwrap();
    Some(())
}

/// Roughly the steps of a run.
fn work(graph: &Graph) -> u64 {
    let of_graph = |graph: &Graph| {
        let elements =
            |value| graph.ty(value).shape.iter().map(|dim| dim.fixed().unwrap_or(2).max(1) as u64).product::<u64>();
        let of_pool = |node: &planish_ir::Node| match &node.op {
            Op::MaxPool { kernel, .. } | Op::AvgPool { kernel, .. } => {
                kernel.iter().fold(elements(node.result()), |work, &taps| work.saturating_mul(taps as u64))
            }
            _ => 0,
        };
        graph
            .values()
            .map(elements)
            .chain(graph.nodes().iter().map(of_pool))
            .fold(graph.total_macs(), u64::saturating_add)
    };
    graph.with_bodies().into_iter().map(of_graph).fold(0, u64::saturating_add)
}
