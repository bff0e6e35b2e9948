//! RAM and flash: how little the schedule needs, and that the figures are true.

use std::fs;
use std::process::Command;

use planish_c::CModel;
use planish_ir::{DType, Padding, Rounding, Value, Window};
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
    for (seed, rounding) in [(0, Rounding::Tflm), (1, Rounding::Fast), (2, Rounding::Tflm), (3, Rounding::Fast)] {
        let source = compile(&lower(network(seed, DType::I8).0, rounding), Cpu::CortexM4);
        fs::write(folder.path().join("net.c"), source.text("net")).unwrap();
        fs::write(folder.path().join("net.h"), crate::BARE_HEADER).unwrap();
        let Some(_) = run("arm-none-eabi-gcc", "-mcpu=cortex-m4 -std=c99 -c net.c") else { return };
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
