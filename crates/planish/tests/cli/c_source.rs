//! `--target c`: the files, their figures and the budgets.

use crate::sandbox::Sandbox;

/// Valid as C and as C++. It prints the scores of each image.
const PROGRAM: &str = r#"
#include <stdio.h>
#include "net.h"

static unsigned char workspace[NET_WORKSPACE_SIZE];

int main(void) {
    float image[64], scores[10];
    FILE *in = fopen("images.bin", "rb"), *out = fopen("scores.bin", "wb");
    net_init(workspace);
    while (fread(image, sizeof image, 1, in)) {
        if (!net_supported() || net_invoke(image, scores, workspace)) return 1;
        fwrite(scores, sizeof scores, 1, out);
    }
    return fclose(out);
}
"#;

fn with_int8_model() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.ok("quantize digits.tflite --calibration few.npz -o int8.tflite");
    sandbox
}

#[test]
fn c_called_from_cpp_gives_the_bits_of_the_reference() {
    let sandbox = with_int8_model();
    sandbox.write("main.cpp", PROGRAM);
    sandbox.write("images.bin", sandbox.arrays("few.npz")[0].1.bytes());
    for (flags, rounding) in [("--target c", "tflm"), ("--cpu cortex-m4 --rounding fast", "fast")] {
        let expected = sandbox.run(&format!("int8.tflite --inputs few.npz --engine reference --rounding {rounding}"));
        sandbox.ok(&format!("compile int8.tflite -o net.c {flags}"));
        sandbox.expect(0, "cc -std=c99 -O2 -Wall -Wextra -Werror -c net.c");
        sandbox.expect(0, "c++ -Wall -Wextra -Werror main.cpp net.o -o program");
        sandbox.expect(0, sandbox.path("program").to_str().unwrap());
        assert!(sandbox.read("scores.bin") == *expected.bytes(), "{flags}");
    }
}

#[test]
fn budgets_hold_to_the_byte_and_name_the_layers() {
    let sandbox = with_int8_model();
    let figures = sandbox.json("inspect int8.tflite --target c");
    let [ram, flash] = ["ram_bytes", "flash_bytes"].map(|field| figures[field].as_u64().unwrap());
    let compile = "compile int8.tflite -o net.c";
    sandbox.refuses(1, &format!("{compile} --max-ram {}", ram - 1), &["1 more than --max-ram", "pointwise"]);
    sandbox.refuses(1, &format!("{compile} --max-flash {}", flash - 1), &["1 more than --max-flash", "pointwise"]);
    let written = sandbox.json(&format!("{compile} --max-ram {ram} --max-flash {flash}"));
    assert!(written["ram_bytes"] == ram && written["flash_bytes"] == flash);
    assert!(sandbox.text("net.h").contains(&format!("NET_WORKSPACE_SIZE {ram}\n")));
    sandbox.ok(&format!("{compile} --max-ram {}K", ram.div_ceil(1024)));
}

#[test]
fn flags_that_do_not_go_with_c_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.refuses(2, "compile digits.tflite --target c -o net.so", &["net.so", "end in .c"]);
    sandbox.refuses(2, "compile digits.tflite --max-ram 1M -o net.o", &["net.o", "end in .c"]);
    sandbox.refuses(2, "compile digits.tflite --cpu avx2 -o net.c", &["generic, cortex-m0, ", "cortex-m55"]);
    sandbox.refuses(2, "compile digits.tflite --max-ram lots -o net.c", &["lots"]);
    sandbox.refuses(2, "bench digits.tflite --target c", &["does not run C"]);
}
