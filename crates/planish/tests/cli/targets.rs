//! Code for other machines.

use crate::sandbox::{Sandbox, needs_native};

#[test]
fn each_target_gets_an_object_of_its_own_kind() {
    let sandbox = Sandbox::new();
    let machines: [(&str, usize, &[u8]); 8] = [
        ("x86_64-linux", 18, &[62, 0]),
        ("aarch64-linux", 18, &[183, 0]),
        ("x86_64-macos", 4, &[7, 0, 0, 1]),
        ("aarch64-macos", 4, &[12, 0, 0, 1]),
        ("aarch64-android", 18, &[183, 0]),
        ("aarch64-ios", 4, &[12, 0, 0, 1]),
        ("aarch64-ios-simulator", 4, &[12, 0, 0, 1]),
        ("x86_64-windows", 0, &[0x64, 0x86]),
    ];
    for (target, offset, machine) in machines {
        sandbox.ok(&format!("compile digits.tflite --target {target} -o net.o"));
        assert!(sandbox.read("net.o")[offset..].starts_with(machine), "{target}");
    }
}

#[test]
fn a_list_of_cpus_gives_one_library() {
    needs_native!();
    let sandbox = Sandbox::new();
    // `compile` loads and runs what it writes.
    sandbox.ok("compile digits.tflite --cpu avx512-vnni,avx2 -o net.so");
    let workspace = &sandbox.json("inspect digits.tflite --cpu avx2,avx512-vnni")["workspace_bytes"];
    assert!(sandbox.text("net.h").contains(&format!("NET_WORKSPACE_SIZE {workspace}\n")));
    sandbox.ok("compile digits.tflite --cpu avx2,avx512-vnni -o net.s");
    assert!(["run for avx2\n", "run for avx512-vnni\n"].iter().all(|title| sandbox.text("net.s").contains(title)));
}

#[test]
fn impossible_targets_are_refused() {
    let sandbox = Sandbox::new();
    let refuses = |flags: &str, words: &[&str]| sandbox.refuses(2, &format!("compile digits.tflite {flags}"), words);
    refuses("--target aarch64-linux --cpu neon,avx2 -o net.o", &["neon-dot", "not avx2"]);
    refuses("--cpu native,avx2 -o net.o", &["list"]);
    refuses("--target x86_64-windows -o net.so", &["Linux", ".a"]);
    refuses("--target aarch64-macos --cpu neon-i8mm -o net.o", &["use neon-dot"]);
}
