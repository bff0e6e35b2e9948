//! Each fuzz target on seeded mutations of its first corpus.

use std::panic::catch_unwind;

use planish_fuzz::Target;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

/// Sizes at the limits and at the ends of integer types.
const EXTREMES: [i64; 12] =
    [0, -1, 5000, 1 << 16, 1 << 20, 1 << 24, (1 << 28) + 1, (1 << 31) - 1, -1 << 31, 1 << 32, i64::MAX, i64::MIN];

fn mutate(data: &mut Vec<u8>, rng: &mut SmallRng) {
    let (at, extreme) = (rng.random_range(0..data.len()), *EXTREMES.choose(rng).unwrap());
    let is_number = |&at: &usize| data[at].is_ascii_digit() && b"[,=(".contains(&data[at - 1]);
    let number = (at.max(1)..data.len()).find(is_number).filter(|_| data.is_ascii());
    match (rng.random_range(0..16), number) {
        (0, _) => data.truncate(at + 1),
        (1..12, Some(at)) => drop(data.splice(at..=at, extreme.to_string().bytes())),
        (1..3, _) => data[at] = extreme as u8,
        (3..6, _) => data[at & !3..].iter_mut().zip((extreme as i32).to_le_bytes()).for_each(|(old, new)| *old = new),
        (6, _) => data[at..].iter_mut().zip(extreme.to_le_bytes()).for_each(|(old, new)| *old = new),
        _ => data[at] ^= 1 << rng.random_range(0..8),
    }
}

fn survives(target: Target, count: usize) {
    let (seeds, mut rng, mut accepted) = ((target.seeds)(), SmallRng::seed_from_u64(0), 0);
    for (round, seed) in seeds.iter().cycle().take(count).enumerate() {
        let mut data = seed.clone();
        (0..rng.random_range(1..3)).for_each(|_| mutate(&mut data, &mut rng));
        accepted += usize::from(catch_unwind(|| (target.run)(&data)).unwrap_or_else(|_| {
            let path = format!("{}/{}-{round}", env!("CARGO_TARGET_TMPDIR"), target.name);
            std::fs::write(&path, &data).unwrap();
            panic!("the input is in {path}");
        }));
    }
    assert!(accepted > count / 50, "only {accepted} of {count} inputs got past the reader");
}

#[test]
fn tflite() {
    survives(planish_fuzz::TFLITE, 2000);
}

#[test]
fn onnx() {
    survives(planish_fuzz::ONNX, 2000);
}

#[test]
fn pir() {
    survives(planish_fuzz::PIR, 2000);
}

#[test]
fn tensorflow() {
    survives(planish_fuzz::TENSORFLOW, 100);
}

#[test]
fn checkpoint() {
    survives(planish_fuzz::CHECKPOINT, 200);
}

#[test]
fn engines() {
    survives(planish_fuzz::ENGINES, 64);
}

#[test]
fn samples() {
    survives(planish_fuzz::SAMPLES, 600);
}

#[test]
fn quantizer() {
    survives(planish_fuzz::QUANTIZER, 600);
}

#[test]
fn device() {
    survives(planish_fuzz::DEVICE, 300);
}
