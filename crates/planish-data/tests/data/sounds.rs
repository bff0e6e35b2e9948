//! Sound. WAV files are spelled out so that the reader is not tested against its own library.

use std::f64::consts::TAU;

use planish_data::Preprocessing;
use planish_ir::{DType, Dim};

use crate::files::{flat, folder};
use crate::{assert_refused, feed, input, read, read_by, read_with};

const PCM: u16 = 1;
const FLOAT: u16 = 3;
const EXTENSIBLE: u16 = 0xFFFE;

fn chunk(name: &[u8; 4], contents: &[u8]) -> Vec<u8> {
    [name, &(contents.len() as u32).to_le_bytes()[..], contents, &[0][..contents.len() % 2]].concat()
}

fn format(tag: u16, channels: u16, rate: u32, bits: u16) -> Vec<u8> {
    let frame_bytes = channels * bits / 8;
    let [kind, sizes] = [[tag, channels], [frame_bytes, bits]].map(|pair| pair.map(u16::to_le_bytes).concat());
    [kind, [rate, rate * u32::from(frame_bytes)].map(u32::to_le_bytes).concat(), sizes].concat()
}

fn wav(format: &[u8], other_chunks: &[u8], data: &[u8]) -> Vec<u8> {
    chunk(b"RIFF", &[b"WAVE", &chunk(b"fmt ", format)[..], other_chunks, &chunk(b"data", data)].concat())
}

#[test]
fn sound_is_cut_to_the_length_of_the_input() {
    let stereo: Vec<u8> = (0..5i16).flat_map(|frame| [frame * 4096, 0]).flat_map(i16::to_le_bytes).collect();
    let file = wav(&format(PCM, 2, 16000, 16), &[], &stereo);
    let of = |dtype, shape: Vec<Dim>| flat(read("s.wav", &file, &[input("x", dtype, shape)]));
    assert_eq!(of(DType::F32, vec![1.into(), 2.into()]), [0.0, 0.0625, 0.125, 0.1875]);
    assert_eq!(of(DType::F32, vec![1.into(), 6.into(), 1.into()])[4..], [0.25, 0.0]);
    assert_eq!(of(DType::I16, vec![Dim::symbol("batch"), Dim::symbol("time")]), [0.0, 2048.0, 4096.0, 6144.0, 8192.0]);
    assert_refused("s.wav", &file, &[input("x", DType::F32, [1, 2, 2])], "not a waveform");
    assert_refused("s.wav", &file[..file.len() - 8], &[input("x", DType::F32, [1, 2])], "cut short");
}

#[test]
fn every_way_to_store_a_sound_reads_alike() {
    // More than one packet of the decoder's, in steps that 8 bits hold.
    let sound: Vec<f64> = (0..3000).map(|at| f64::from(at % 255 - 127) / 128.0).collect();
    let stored = |bytes: fn(f64) -> Vec<u8>| sound.iter().flat_map(|&value| bytes(value)).collect::<Vec<u8>>();
    let in_16 = stored(|value| ((value * 32768.0) as i16).to_le_bytes().into());
    let in_24 = stored(|value| ((value * 2f64.powi(31)) as i32).to_le_bytes()[1..].into());
    let in_32 = stored(|value| ((value * 2f64.powi(31)) as i32).to_le_bytes().into());
    let mono = |tag, bits| format(tag, 1, 16000, bits);
    let valid_24_bits = b"\x16\0\x18\0\x04\0\0\0\x01\0\0\0\0\0\x10\0\x80\0\0\xAA\0\x38\x9B\x71";
    let plain = wav(&mono(PCM, 16), &[], &in_16);
    let with_lengths = |whole: u32, data: u32| {
        [&plain[..4], &whole.to_le_bytes(), &plain[8..40], &data.to_le_bytes(), &plain[44..]].concat()
    };
    let files = [
        ("8 bits", wav(&mono(PCM, 8), &[], &stored(|value| vec![(value * 128.0 + 128.0) as u8]))),
        ("16 bits", plain.clone()),
        ("24 bits", wav(&mono(PCM, 24), &[], &in_24)),
        ("32 bits", wav(&mono(PCM, 32), &[], &in_32)),
        ("24 bits in 32", wav(&[&mono(EXTENSIBLE, 32)[..], valid_24_bits].concat(), &[], &in_32)),
        ("floats", wav(&mono(FLOAT, 32), &[], &stored(|value| (value as f32).to_le_bytes().into()))),
        ("doubles", wav(&mono(FLOAT, 64), &[], &stored(|value| value.to_le_bytes().into()))),
        ("an odd chunk", wav(&mono(PCM, 16), &chunk(b"iXML", b"<a/>\n"), &in_16)),
        ("from a pipe", with_lengths(u32::MAX, u32::MAX)),
        ("from SoX's pipe", with_lengths(0x7FFF_F024, 0x7FFF_F000)),
        ("too short a whole", with_lengths(6000, 6000)),
    ];
    for (form, file) in files {
        assert!(flat(read("s.wav", &file, &[input("x", DType::F32, [1, 500])])) == sound, "{form}");
    }
}

#[test]
fn sounds_of_different_rates_are_refused() {
    let at = |rate| wav(&format(PCM, 1, rate, 16), &[], &[0; 8]);
    let folder = folder(&[("a.wav", at(16000)), ("b.wav", at(48000))]);
    let error = read_with(folder.path(), &[input("x", DType::F32, [1, 4])], Preprocessing::default()).unwrap_err();
    assert!(["a.wav", "b.wav", "16000", "48000", "--sample-rate"].iter().all(|word| error.contains(word)), "{error}");
}

fn tone(hertz: f64, rate: u32, at: usize) -> f64 {
    0.5 * (TAU * hertz * at as f64 / f64::from(rate)).sin()
}

/// How far a sound is from a tone of 440 Hz at 16,000 Hz, but for its ends.
fn distance_from_tone(sound: &[f64]) -> f64 {
    (400..sound.len() - 400).map(|at| (sound[at] - tone(440.0, 16000, at)).abs()).fold(0.0, f64::max)
}

#[test]
fn resampling_keeps_a_tone_in_time_and_drops_what_is_too_high() {
    for rate in [8000, 11025, 16000, 44100, 48000] {
        let too_high = |at| if rate > 22050 { tone(11000.0, rate, at) } else { 0.0 };
        let samples = (0..rate as usize / 5).flat_map(|at| (tone(440.0, rate, at) + too_high(at)).to_le_bytes());
        let folder = folder(&[("s.wav", wav(&format(FLOAT, 1, rate, 64), &[], &samples.collect::<Vec<_>>()))]);
        for length in [Dim::symbol("time"), 800.into()] {
            let mut feed = feed(&[input("x", DType::F32, vec![1.into(), length])]);
            feed.sample_rate = Some(16000);
            let sound = flat(read_by(folder.path(), feed));
            assert_eq!(sound.len(), 3200);
            assert!(distance_from_tone(&sound) < 1e-3, "{rate} Hz: {}", distance_from_tone(&sound));
        }
    }
}

/// libsndfile wrote these, from 4,000 samples of the tone.
#[test]
fn compressed_sounds_have_their_true_length() {
    let files: [(&str, &[u8], f64); 5] = [
        ("s.flac", include_bytes!("tone.flac"), 1e-4),
        ("s.mp3", include_bytes!("tone.mp3"), 0.05),
        ("s.ogg", include_bytes!("tone.ogg"), 0.05),
        ("s.wav", include_bytes!("tone_mu_law.wav"), 0.02),
        ("misnamed.wav", include_bytes!("tone.flac"), 1e-4),
    ];
    let inputs = [input("x", DType::F32, vec![1.into(), Dim::symbol("time")])];
    for (name, file, tolerance) in files {
        let sound = flat(read(name, file, &inputs));
        assert_eq!(sound.len(), 4000, "{name}");
        assert!(distance_from_tone(&sound) < tolerance, "{name}: {}", distance_from_tone(&sound));
    }
    assert_refused("s.flac", &files[0].1[..files[0].1.len() - 100], &inputs, "cut short");
    assert_refused("s.mp3", b"no sound at all", &inputs, "convert it to WAV");
}
