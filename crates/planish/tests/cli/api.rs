//! What only Rust callers reach: tensors in memory, error kinds and observers.

use std::sync::{Arc, Mutex};

use planish::{Engine, ErrorKind, LoadOptions, Model, Observer, QuantizeOptions, RunOptions, Samples, Tensor};

use crate::sandbox::Sandbox;

#[derive(Default)]
struct Recorder(Mutex<Vec<(String, usize, usize)>>);

impl Observer for Recorder {
    fn progress(&self, task: &str, done: usize, total: usize) {
        self.0.lock().unwrap().push((task.to_owned(), done, total));
    }
}

fn row(values: [f32; 3]) -> Tensor {
    Tensor::new(&[1, 3], values.into()).unwrap()
}

fn reference() -> RunOptions {
    let mut options = RunOptions::default();
    options.engine = Engine::Reference;
    options
}

#[test]
fn samples_in_memory_calibrate_and_report_progress() {
    let recorder = Arc::new(Recorder::default());
    let mut options = LoadOptions::default();
    options.shapes = vec![("x".to_owned(), vec![1, 3])];
    options.observer = Some(recorder.clone());
    let model = Model::load_with(Sandbox::new().path("open.pir"), &options).unwrap();
    let samples = Samples::from_tensors(vec![vec![row([0.0, 0.5, 1.0])], vec![row([0.1, 0.2, 0.3])]]);
    let int8 = model.quantize(Some(&samples), &QuantizeOptions::default()).unwrap();
    assert!(recorder.0.lock().unwrap().contains(&("calibrating".to_owned(), 2, 2)));

    let outputs = int8.runner(&reference()).unwrap().run(&[row([-1.0, 0.25, 9.0])]).unwrap();
    let clipped_to_the_samples = [0.0, 0.5, 2.0];
    let values = outputs[0].values::<f32>().unwrap();
    assert!(values.iter().zip(clipped_to_the_samples).all(|(got, want)| (got - want).abs() < 0.01), "{values:?}");
    assert_eq!(outputs[0].values::<i8>(), None);
}

#[test]
fn errors_say_what_is_at_fault() {
    let sandbox = Sandbox::new();
    assert_eq!(Model::load(sandbox.path("few.npz")).unwrap_err().kind(), ErrorKind::Model);
    assert_eq!(Tensor::new(&[2, 2], vec![0f32; 3]).unwrap_err().kind(), ErrorKind::Usage);
    let model = Model::load(sandbox.path("ports.pir")).unwrap();
    let (good, flat) = (row([0.0; 3]), Tensor::new(&[2], vec![0f32; 2]).unwrap());
    let mut runner = model.runner(&reference()).unwrap();
    let nan = vec![good.clone(), row([f32::NAN; 3])];
    assert!(runner.run(&nan).unwrap()[0].values::<f32>().unwrap()[0].is_nan());
    for (inputs, runs) in [(vec![good.clone()], false), (vec![good, flat], false), (nan, true)] {
        assert!(runs || runner.run(&inputs).unwrap_err().kind() == ErrorKind::Samples);
        let error =
            model.quantize(Some(&Samples::from_tensors(vec![inputs])), &QuantizeOptions::default()).unwrap_err();
        assert!(error.kind() == ErrorKind::Samples && error.to_string().starts_with("sample 0"), "{error}");
    }
    let no_samples = model.quantize(Some(&Samples::from_tensors(vec![])), &QuantizeOptions::default());
    assert_eq!(no_samples.unwrap_err().kind(), ErrorKind::Samples);
}

#[test]
fn a_tensor_gives_its_bytes_and_only_its_own_type() {
    let tensor = Tensor::new(&[2], vec![1i16, -2]).unwrap();
    assert_eq!(tensor.bytes(), [1, 0, 0xfe, 0xff]);
    assert_eq!((tensor.values::<i16>(), tensor.values::<u8>()), (Some(&[1, -2][..]), None));
}

#[test]
fn statistics_are_saved_as_the_command_saves_them() {
    let sandbox = Sandbox::new();
    let (model, samples) =
        (Model::load(sandbox.path("digits.tflite")).unwrap(), Samples::file(sandbox.path("few.npz")));
    let mut whole = planish::SampleOptions::default();
    whole.shard = Some((0, 1));
    model.calibrate(&samples.with(whole), &Default::default()).unwrap().save(sandbox.path("api.stats")).unwrap();
    sandbox.ok("calibrate digits.tflite --calibration few.npz -o command.stats");
    assert!(sandbox.read("api.stats") == sandbox.read("command.stats"));
}
