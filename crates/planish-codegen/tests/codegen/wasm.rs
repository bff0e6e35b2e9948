//! WebAssembly gives what the interpreter gives, in a real engine, and its weights stay narrow.

use half::f16;
use planish_codegen::WebModel;
use planish_kernel::{Builder, Cpu, Elem, Program};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::execution::seeds;
use crate::{affine, interpreted, port, program, random};

fn random_kernels_match(cpu: Cpu) {
    let cases: Vec<_> = seeds().map(|seed| random::case(cpu, seed)).collect();
    let Some(outputs) = planish_testbed::run_all(&cases) else { return };
    let is_wrong = |((program, inputs), found): &(&(Program, _), Vec<_>)| {
        random::unify_nans(interpreted(program, inputs)) != random::unify_nans(found.clone())
    };
    let wrong: Vec<_> = cases.iter().zip(outputs).filter(is_wrong).map(|((program, _), _)| program).collect();
    if let Some(program) = wrong.iter().min_by_key(|program| program.kernels[0].types.len()) {
        panic!("{program}\n{} kernels are wrong, of which this is the shortest", wrong.len());
    }
}

#[test]
fn random_kernels_on_wasm_simd() {
    random_kernels_match(Cpu::WasmSimd);
}

#[test]
fn random_kernels_on_wasm_relaxed() {
    if planish_runtime::host_cpu().is_none() {
        return planish_testbed::skip("this CPU may not fuse a relaxed multiply and add").unwrap_or(());
    }
    random_kernels_match(Cpu::WasmRelaxed);
}

/// Loads `constants` as one type of element, and gives them as another.
fn converter(constants: Vec<u8>, from: Elem, to: Elem) -> Program {
    let (mut b, elements) = (Builder::new(Cpu::WasmSimd), constants.len() / from.bytes());
    let cursors = [(b.param(1), 4 * from.bytes() as i64), (b.param(0), 4 * to.bytes() as i64)];
    b.walk(elements / 4, &cursors, |b, at| {
        let vector = b.load_vector(from, at[0]);
        b.store(to, at[1], vector, 4);
    });
    program(Cpu::WasmSimd, b.finish("convert"), [vec![], vec![port("y", to, elements)]], constants, 0)
}

fn result_of(program: &Program) -> Option<Vec<u8>> {
    planish_testbed::run(program, &[])?.pop()
}

#[test]
fn every_half_float_widens_exactly_and_every_tie_rounds_to_even() {
    let halves: Vec<f16> = (0..=u16::MAX).map(f16::from_bits).collect();
    let stored = halves.iter().flat_map(|half| half.to_le_bytes()).collect();
    let Some(widened) = result_of(&converter(stored, Elem::F16, Elem::F32)) else { return };
    for (half, &bytes) in halves.iter().zip(widened.as_chunks().0) {
        let found = f32::from_le_bytes(bytes);
        assert!(found.to_bits() == half.to_f32().to_bits() || (found.is_nan() && half.is_nan()), "{half}: {found}");
    }

    let around_tie = |pair: &[f16]| {
        let tie = (pair[0].to_f32() + pair[1].to_f32()) / 2.0;
        [pair[0].to_f32(), tie.next_down(), tie, tie.next_up()]
    };
    let floats: Vec<f32> = halves.windows(2).flat_map(around_tie).chain([65519.99, 65520.0, 1e30, -1e-30]).collect();
    let stored = floats.iter().flat_map(|float| float.to_le_bytes()).collect();
    let Some(narrowed) = result_of(&converter(stored, Elem::F32, Elem::F16)) else { return };
    for (&float, &bytes) in floats.iter().zip(narrowed.as_chunks().0) {
        let found = f16::from_le_bytes(bytes);
        assert!(bytes == f16::from_f32(float).to_le_bytes() || (found.is_nan() && float.is_nan()), "{float}: {found}");
    }
}

#[test]
fn weights_are_downloaded_narrow_and_come_back_whole() {
    type Maker = fn(&mut SmallRng) -> [u8; 4];
    // Each makes one word of constants, which should take so many bytes.
    let kinds: [(Maker, usize); 8] = [
        (|_| [0; 4], 0),
        (|rng| f32::from(rng.random::<i8>()).to_le_bytes(), 1),
        (|rng| rng.random_range(-200..=55_i32).to_le_bytes(), 1),
        (|rng| [(); 2].map(|()| rng.random_range(-3..=252_i16).to_le_bytes()).concat().try_into().unwrap(), 2),
        (|rng| [(); 4].map(|()| rng.random_range(-8..8_i8).cast_unsigned()), 2),
        (|rng| f16::from_f32(rng.random_range(-1.0..1.0)).to_f32().to_le_bytes(), 2),
        (|rng| [0.0, -0.0, f32::NAN, f32::INFINITY, 1e-40][rng.random_range(0..5)].to_le_bytes(), 4),
        (|rng| rng.random(), 4),
    ];
    let mut rng = SmallRng::seed_from_u64(0);
    let (mut constants, mut narrow_bytes) = (Vec::new(), 0);
    // The last run is longer than a header can count.
    for vectors in (0..200).map(|run| 1 + run * 7 % 90).chain([20_000]) {
        let (make, bytes) = kinds[rng.random_range(0..kinds.len())];
        constants.extend((0..4 * vectors).flat_map(|_| make(&mut rng)));
        narrow_bytes += 4 * vectors * bytes;
    }
    let program = converter(constants.clone(), Elem::I32, Elem::I32);
    let files =
        WebModel::compile(vec![(program.clone(), vec![Cpu::WasmSimd])]).unwrap().files("m.wasm", "m", false).unwrap();
    let (_, weights) = files.iter().find(|(name, _)| name == "m.weights.bin").unwrap();
    assert!(weights.len() < narrow_bytes + narrow_bytes / 50, "{} bytes for {narrow_bytes}", weights.len());
    assert!(result_of(&program).is_none_or(|restored| restored == constants));
}

#[test]
fn a_model_that_outgrows_the_memory_is_refused() {
    let program = Program { workspace_bytes: 3 << 30, ..affine(Cpu::WasmSimd, 2, 12) };
    let error = WebModel::compile(vec![(program, vec![Cpu::WasmSimd])]).err().unwrap();
    assert!(error.to_string().contains("3073 MiB"), "{error}");
}
