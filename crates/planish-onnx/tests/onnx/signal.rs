//! Fourier transforms against their definition, and the windows and filters around them.

use std::f64::consts::TAU;

use planish_ir::{DType, Tensor};
use planish_onnx::proto::Attribute;

use crate::{Model, assert_mentions, assert_near, op_names, optimized, run, wave};

/// The sum that defines a transform of `[n, parts]`, padded with zeros to `length`.
fn by_definition(x: &[f64], parts: usize, length: usize, inverse: bool) -> Vec<f64> {
    let (sign, scale) = if inverse { (1.0, 1.0 / length as f64) } else { (-1.0, 1.0) };
    let bin = |bin: usize| {
        x.chunks(parts).take(length).enumerate().fold([0.0; 2], |[real, imaginary], (at, z)| {
            let (sin, cos) = (sign * TAU * (at * bin) as f64 / length as f64).sin_cos();
            let (a, b) = (scale * z[0], scale * z.get(1).unwrap_or(&0.0));
            [real + a * cos - b * sin, imaginary + a * sin + b * cos]
        })
    };
    (0..length).flat_map(bin).collect()
}

fn dft(x: &Tensor, length: usize, inverse: bool, onesided: bool) -> Model {
    let flags = [Attribute::int("inverse", inverse.into()), Attribute::int("onesided", onesided.into())];
    let model = Model::default().input("x", DType::F32, &format!("1,{},{}", x.dims()[1], x.dims()[2]));
    model.constant("length", Tensor::scalar(length as i64)).node_with("y = DFT x length", flags).outputs("y")
}

#[test]
fn every_kind_of_transform_is_its_definition() {
    for length in [1, 2, 7, 16, 17, 18, 34, 75, 323, 400, 512] {
        for (parts, inverse, given) in [(1, false, length), (2, false, length + 3), (2, true, length / 2 + 1)] {
            let x = [wave(&[1, given, parts])];
            let expected = by_definition(&x[0].to_f64(), parts, length, inverse);
            assert_near(&dft(&x[0], length, inverse, false).run(&x), &expected);
        }
        let (signal, bins) = ([wave(&[1, length, 1])], length / 2 + 1);
        let half = run(&dft(&signal[0], length, false, true).read(), &signal);
        assert_near(&half[0].to_f64(), &by_definition(&signal[0].to_f64(), 1, length, false)[..2 * bins]);
        assert_near(&dft(&half[0], length, true, true).run(&half), &signal[0].to_f64());
    }
}

#[test]
fn the_work_grows_as_n_log_n() {
    for bits in [8, 12, 16] {
        let module = dft(&wave(&[1, 1, 1]), 1 << bits, false, true).read();
        let lowered = planish_opt::legalize(module.main(), &planish_opt::NativeCode).unwrap();
        let products: u64 = lowered.nodes().iter().map(|node| lowered.macs(node)).sum();
        assert!(((1 << bits)..=10 * (bits << bits)).contains(&products), "{products} for {bits} bits");
    }
    assert_mentions(&dft(&wave(&[1, 1, 1]), 2 * 1031, false, true).error(), &["prime factor 1031", "4096"]);
}

#[test]
fn a_short_time_transform_takes_any_number_of_frames() {
    let numbers = Model::default().constant("step", Tensor::scalar(4i64)).constant("length", Tensor::scalar(6i64));
    let model = numbers.input("x", DType::F32, "batch,time,1").node("window = HannWindow length");
    let module = model.node("y = STFT x step window").outputs("y").read();
    let window = [0.0, 0.25, 0.75, 1.0, 0.75, 0.25];
    for samples in [6, 9, 15] {
        let x = [wave(&[2, samples, 1])];
        let signals = x[0].to_f64();
        let frames = signals.chunks(samples).flat_map(|signal| signal.windows(6).step_by(4));
        let spectrum = |frame: &[f64]| {
            let windowed: Vec<f64> = frame.iter().zip(window).map(|(sample, weight)| sample * weight).collect();
            by_definition(&windowed, 1, 6, false)[..8].to_vec()
        };
        let result = run(&module, &x).remove(0);
        assert_eq!(result.dims(), [2, (samples - 2) / 4, 4, 2]);
        assert_near(&result.to_f64(), &frames.flat_map(spectrum).collect::<Vec<_>>());
    }
}

#[test]
fn mel_filters_are_triangles_between_whole_bins() {
    let model = |filters: i64, length: i64| {
        let counts =
            [("filters", filters), ("length", length), ("rate", 8000)].map(|(name, n)| (name, Tensor::scalar(n)));
        let edges = [("low", 0f32), ("high", 4000.0)].map(|(name, hertz)| (name, Tensor::scalar(hertz)));
        let model = counts.into_iter().chain(edges).fold(Model::default(), |model, (name, x)| model.constant(name, x));
        model.node("y = MelWeightMatrix filters length rate low high").outputs("y")
    };
    // The corners are 0, 427, 1114 and 2220 Hz, or bins 0, 0, 2 and 4.
    let expected = [[1.0, 0.0], [0.5, 0.5], [0.0, 1.0], [0.0, 0.5]].concat();
    assert_near(&model(2, 16).run(&[]), &[expected, vec![0.0; 10]].concat());
    assert_eq!(op_names(optimized(&model(80, 1024).read()).main()), [""; 0], "large filters are constants too");
}
