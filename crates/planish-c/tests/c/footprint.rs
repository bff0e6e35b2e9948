//! RAM and flash: how little the schedule needs, and that the figures are true.

use std::fs;
use std::process::Command;

use planish_c::CModel;
use planish_ir::{DType, Filter, Padding, Rounding, Value, Window};
use planish_kernel::Cpu;
use planish_testbed::tool;

use crate::random::{Net, network};
use crate::{compile, lower};

fn source_of(net: Net, outputs: &[Value]) -> CModel {
    compile(&lower(net.finish(outputs).0, Rounding::Tflm), Cpu::CortexM4)
}

fn same() -> Window {
    Window { padding: Padding::Same, ..Window::unit(2) }
}

#[test]
fn a_residual_block_needs_a_few_rows_however_tall_its_image() {
    let workspace = |height| {
        let mut net = Net::new(1);
        let mut values = vec![net.input(&[1, height, 16, 8])];
        for index in 0..3 {
            values.push(net.conv(values[index], &[3, 3], same(), 1, 8));
        }
        let sum = net.add(values[1], values[3]);
        let result = net.conv(sum, &[1, 1], same(), 1, 2);
        source_of(net, &[result]).workspace_bytes
    };
    // Two rings of three rows, one row that the addition overwrites, and two patches.
    assert_eq!([workspace(20), workspace(200)], [7 * 16 * 8 + 2 * 72; 2]);
}

#[test]
fn a_u_net_needs_a_few_rows_however_tall_its_image() {
    let workspace = |height: usize, dtype, filter: Option<Filter>| {
        let mut net = Net::of(dtype, 3);
        let x = net.input(&[1, height, 16, 4]);
        let skip = net.conv(x, &[3, 3], same(), 1, 8);
        let down = net.conv(skip, &[3, 3], Window { strides: vec![2, 1], ..same() }, 1, 8);
        let up = match filter {
            Some(filter) => net.resized(down, [height, 16], filter),
            None => net.upsampled(down),
        };
        let both = net.joined(up, skip);
        let result = net.conv(both, &[3, 3], same(), 1, 2);
        source_of(net, &[result]).workspace_bytes
    };
    let forms = [(DType::I8, None), (DType::I16, None), (DType::F32, None), (DType::I8, Some(Filter::Linear))];
    for (dtype, filter) in forms {
        let [low, tall] = [64, 256].map(|height| workspace(height, dtype, filter));
        let row_bytes = 16 * 8 * dtype.size();
        assert!(low == tall && tall < 32 * row_bytes, "{dtype} {filter:?}: {low} and {tall} bytes");
    }
}

#[test]
fn a_global_pool_keeps_only_its_totals() {
    for seed in 0..4 {
        let mut net = Net::new(seed);
        let x = net.input(&[1, 100, 10, 4]);
        let features = net.conv(x, &[1, 1], same(), 1, 32);
        let logits = net.head(features);
        // One row, the totals and their mean.
        assert!(source_of(net, &[logits]).workspace_bytes <= 10 * 32 + 4 * 32 + 32, "seed {seed}");
    }
}

#[test]
fn a_gated_tensor_is_kept_once_and_in_bytes() {
    let mut net = Net::new(4);
    let x = net.input(&[1, 40, 10, 4]);
    let features = net.conv(x, &[1, 1], same(), 1, 32);
    let gated = net.gated(features);
    let result = net.conv(gated, &[1, 1], same(), 1, 2);
    let (workspace, tensor) = (source_of(net, &[result]).workspace_bytes, 40 * 10 * 32);
    assert!(workspace < tensor + tensor / 10, "{workspace}");
}

#[test]
fn a_channels_first_picture_is_quantized_a_row_at_a_time() {
    let mut net = Net::new(5);
    let x = net.planar_input([1, 3, 100, 16]);
    let result = net.conv(x, &[3, 3], same(), 1, 2);
    // A ring of three rows, and two patches.
    assert_eq!(source_of(net, &[result]).workspace_bytes, 3 * 16 * 3 + 2 * 28);
}

#[test]
fn a_wide_branch_ends_before_the_next_begins() {
    let mut net = Net::new(2);
    let x = net.input(&[1, 1, 1, 4]);
    let wide = [0; 3].map(|_| net.conv(x, &[1, 1], same(), 1, 1000));
    let outputs = wide.map(|wide| net.conv(wide, &[1, 1], same(), 1, 4));
    assert_eq!(source_of(net, &outputs).workspace_bytes, 1000);
}

#[test]
fn the_object_has_the_stated_constants_and_needs_only_mem_functions() {
    let folder = tempfile::tempdir().unwrap();
    let run = |program: &str, line: &str| tool(Command::new(program).args(line.split(' ')).current_dir(folder.path()));
    let cases = [
        (DType::I8, Rounding::Tflm, Cpu::CortexM4),
        (DType::I8, Rounding::Fast, Cpu::CortexM4),
        (DType::I8, Rounding::Tflm, Cpu::CortexM55),
        (DType::I16, Rounding::Tflm, Cpu::CortexM0),
        (DType::F32, Rounding::Fast, Cpu::CortexM4),
    ];
    for (seed, (dtype, rounding, cpu)) in (0..).zip(cases) {
        let source = compile(&lower(network(seed, dtype).0, rounding), cpu);
        fs::write(folder.path().join("net.c"), source.text("net")).unwrap();
        fs::write(folder.path().join("net.h"), crate::BARE_HEADER).unwrap();
        let Some(_) = run("arm-none-eabi-gcc", &format!("-mcpu={cpu} -mfloat-abi=softfp -std=c99 -c net.c")) else {
            return;
        };
        let mut constants = 0;
        for line in run("arm-none-eabi-nm", "--portability --radix=d net.o").unwrap().lines() {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                [_, "r", _, size] => constants += size.parse::<usize>().unwrap(),
                [name, "U"] => assert!(name.starts_with("mem") || name.starts_with("__aeabi_"), "needs {name}"),
                [_, "t" | "T", ..] => {}
                _ => panic!("a writable or unknown symbol: {line}"),
            }
        }
        assert_eq!(constants, source.flash_bytes(), "seed {seed}");
    }
}
