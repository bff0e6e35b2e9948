//! A model that remembers.

use std::fs;
use std::process::Command;

use planish_ir::{BinaryOp, Builder, DType, Op, Tensor, Type};
use planish_kernel::Cpu;
use planish_testbed::tool;

const MAIN: &str = r#"
#include <stdio.h>
#include "net.c"

int main(void) {
    static char workspace[64];
    int32_t y;
    void *outputs[] = {&y};
    memset(workspace, 0xA5, sizeof workspace);
    for (int run = 0; run < 8; run++) {
        if (run % 6 == 0) net_init(workspace);
        net_run(NULL, outputs, workspace);
        printf("%d ", (int)y);
    }
    return 0;
}
"#;

#[test]
fn state_changes_all_at_once_and_init_resets_it() {
    let mut builder = Builder::new("fibonacci");
    let [a, b] = ["a", "b"].map(|name| builder.input(name, Type::new(DType::I32, [1])).unwrap());
    let sum = builder.push(Op::Binary(BinaryOp::Add), &[a, b]).unwrap();
    [("y", a), ("next a", b), ("next b", sum)].into_iter().for_each(|(name, value)| builder.output(name, value));
    builder.set_state(vec![Tensor::vector(vec![0i32]), Tensor::vector(vec![1i32])]);
    let source = crate::compile(&builder.finish().unwrap().into(), Cpu::Generic);
    assert!(source.inputs.is_empty() && source.outputs.len() == 1 && source.workspace_bytes <= 64);

    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [("net.c", &*source.text("net")), ("net.h", crate::BARE_HEADER), ("main.c", MAIN)] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let Some(_) = tool(Command::new("cc").args(["main.c", "-o", "main"]).current_dir(folder.path())) else { return };
    assert_eq!(tool(&mut Command::new(folder.path().join("main"))).unwrap(), "0 1 1 2 3 5 0 1 ");
}
