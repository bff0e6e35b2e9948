//! Tiny modules by which the script learns what its host can run.
//!
//! The relaxed dot product is defined only for a second operand of 7 bits. What it makes of the eighth is up to the host,
//! but is always the same there: x86 with VNNI takes the byte as unsigned, Arm takes it as signed, and older x86 saturates.
//! So a probe tries the operands on which these differ.

use planish_kernel::Cpu;
use wasm_encoder::{CodeSection, ExportKind, ExportSection, Function, FunctionSection, Module, TypeSection, ValType};

/// The extremes of each pair of products, and then a lane that tells their order.
const SIGNED: [i8; 16] = [-128, -128, -128, -128, 127, 127, 127, 127, -128, -128, -128, -128, 1, -2, 3, -4];
const EITHER: [u8; 16] = [255, 255, 255, 255, 255, 255, 255, 255, 128, 128, 128, 128, 5, 200, 70, 130];

/// A module that is valid only where the instructions of `cpu` exist, and whose function `fits` gives 1 if they compute
/// what that variant needs.
pub fn probe(cpu: Cpu) -> Vec<u8> {
    let mut body = Function::new([]);
    let mut code = body.instructions();
    match cpu {
        Cpu::WasmUnsignedDot | Cpu::WasmSignedDot => {
            let value = |byte: u8| if cpu == Cpu::WasmSignedDot { byte.cast_signed().into() } else { i32::from(byte) };
            let sum =
                |lane: usize| (4 * lane..4 * lane + 4).map(|at| i32::from(SIGNED[at]) * value(EITHER[at])).sum::<i32>();
            let sums = (0..4).map(|lane| i128::from(sum(lane).cast_unsigned()) << (32 * lane)).sum();
            code.v128_const(i128::from_le_bytes(SIGNED.map(i8::cast_unsigned))).v128_const(i128::from_le_bytes(EITHER));
            code.i32_const(0).i32x4_splat().i32x4_relaxed_dot_i8x16_i7x16_add_s().v128_const(sums).i32x4_eq()
        }
        Cpu::WasmRelaxed => code.i32_const(1).i32x4_splat().f32x4_convert_i32x4_s().i32x4_relaxed_trunc_f32x4_s(),
        _ => code.i32_const(1).i32x4_splat(),
    };
    code.i32x4_all_true().end();

    let (mut types, mut functions) = (TypeSection::new(), FunctionSection::new());
    types.ty().function([], [ValType::I32]);
    let mut module = Module::new();
    module.section(&types).section(functions.function(0));
    module
        .section(ExportSection::new().export("fits", ExportKind::Func, 0))
        .section(CodeSection::new().function(&body));
    module.finish()
}
