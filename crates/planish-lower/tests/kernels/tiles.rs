//! The tiles that the generators pick must fit the registers.

use planish_ir::{DType, Op, Padding, Tensor, Window};
use planish_kernel::{Arch, Cpu};

use crate::case::Case;
use crate::check::compile;

#[test]
fn no_inner_loop_of_a_layer_spills() {
    for seed in 0..60 {
        let mut case = Case::new(seed);
        let (size, channels) = (case.pick(&[1, 3, 7, 8, 14, 24]), case.pick(&[16, 24, 40, 96, 144]));
        let (dtype, taps, stride) = (case.pick(&[DType::F32, DType::I8]), case.pick(&[1, 3, 5]), case.size(2));
        let groups = if taps > 1 { case.pick(&[1, channels]) } else { 1 };
        let x = case.input(dtype, &[1, size, size, 256]);
        let x = crate::layers::dense(&mut case, x, channels);
        let filter: Tensor = case.tensor(dtype, &[channels, taps, taps, channels / groups]);
        let filter = case.builder.add_constant(filter);
        let window = Window { strides: vec![stride; 2], dilations: vec![1; 2], padding: Padding::Same };
        let y = case.push(Op::Conv { window, groups, input_zero_point: 0 }, &[x, filter]);
        case.builder.output("y", y);
        let graph = case.builder.finish().unwrap();
        for cpu in Cpu::ALL.into_iter().filter(|cpu| matches!(cpu.arch(), Arch::X86_64 | Arch::Aarch64)) {
            // Winograd's transforms have no tile to choose: a patch is 36 vectors, and waits on the stack by design.
            for kernel in compile(&graph, cpu, 1).kernels.iter().filter(|kernel| !kernel.name.starts_with("Winograd")) {
                let report = planish_codegen::assess(kernel, cpu).unwrap();
                assert_eq!(report.inner_spills, 0, "seed {seed} on {cpu}: {}", kernel.name);
            }
        }
    }
}
