//! A folder to run the binary in, which starts out with a few models and their samples.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use planish_data::Results;
use planish_ir::{DType, Tensor};

/// Ports out of alphabetical order, an output that is an input, and an output that occurs twice.
const PORTS: &str = r#"pir 1
func @main(%z: f32[1,3], %a: f32[1,3]) {
  %difference = sub %z, %a
  return %difference as "out/1", %a as "echo", %difference as "again"
}
"#;

const OPEN_BATCH: &str = "pir 1
func @main(%x: f32[batch,3]) {
  %y = add %x, %x
  return %y
}
";

pub struct Sandbox(tempfile::TempDir);

/// Ends a test early on a machine that cannot run generated code.
macro_rules! needs_native {
    () => {
        if !cfg!(target_os = "linux") || !planish_runtime::host_supports(planish_kernel::Cpu::Avx2) {
            return eprintln!("skipped: this needs Linux and AVX2");
        }
    };
}
pub(crate) use needs_native;

impl Sandbox {
    pub fn new() -> Self {
        let sandbox = Self(tempfile::tempdir().unwrap());
        sandbox.write("digits.tflite", include_bytes!("../../demo/digits.tflite"));
        sandbox.write("digits.npz", include_bytes!("../../demo/digits.npz"));
        sandbox.write("ports.pir", PORTS);
        sandbox.write("open.pir", OPEN_BATCH);
        let digits = &sandbox.arrays("digits.npz")[0].1;
        sandbox.samples("few.npz", &[("image", &[8, 8, 1], &digits.values()[..20 * 64])]);
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// Writes an `.npz` file from each array's key, the shape of one sample, and the values of all samples.
    pub fn samples(&self, name: &str, arrays: &[(&str, &[usize], &[f32])]) {
        let size = |dims: &[usize]| dims.iter().product::<usize>();
        let count = arrays[0].2.len() / size(arrays[0].1);
        let mut file = Results::new(arrays.iter().map(|array| array.0.to_owned()), count).unwrap();
        for index in 0..count {
            let tensor = |&(_, dims, values): &(_, &[usize], &[f32])| {
                Tensor::new(dims, values.chunks(size(dims)).nth(index).unwrap().to_vec())
            };
            file.push(&arrays.iter().map(tensor).collect::<Vec<_>>()).unwrap();
        }
        file.finish(File::create(self.path(name)).unwrap()).unwrap();
    }

    /// The arrays of an `.npz` file, in its order.
    pub fn arrays(&self, name: &str) -> Vec<(String, Tensor)> {
        let mut zip = zip::ZipArchive::new(File::open(self.path(name)).unwrap()).unwrap();
        let count = zip.len();
        let array = |index| {
            let (mut member, mut bytes) = (zip.by_index(index).unwrap(), vec![]);
            let header = npyz::NpyHeader::from_reader(&mut member).unwrap();
            member.read_to_end(&mut bytes).unwrap();
            let dtype = match header.dtype().descr().as_str() {
                "'<f4'" => DType::F32,
                "'|i1'" => DType::I8,
                other => panic!("no test expects {other}"),
            };
            let dims: Vec<usize> = header.shape().iter().map(|&dim| dim as usize).collect();
            (member.name().strip_suffix(".npy").unwrap().to_owned(), Tensor::from_bytes(dtype, dims, bytes).unwrap())
        };
        (0..count).map(array).collect()
    }

    /// Runs `planish run` with these arguments, and gives its first output.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> Tensor {
        self.ok(&format!("run {arguments} -o result.npz"));
        self.arrays("result.npz").remove(0).1
    }

    /// A command line whose words are separated by single spaces.
    pub fn command(&self, line: &str) -> Command {
        let mut words = line.split(' ');
        let program = words.next().map(|name| if name == "planish" { env!("CARGO_BIN_EXE_planish") } else { name });
        let mut command = Command::new(program.unwrap());
        command.args(words).current_dir(self.0.path());
        command
    }

    /// The standard output and standard error of a command that must end with `status`.
    #[track_caller]
    pub fn expect(&self, status: i32, line: &str) -> (String, String) {
        let output = self.command(line).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(output.status.code(), Some(status), "{line}\n{stderr}");
        (stdout, stderr)
    }

    #[track_caller]
    pub fn ok(&self, arguments: &str) -> String {
        self.expect(0, &format!("planish {arguments}")).0
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> serde_json::Value {
        serde_json::from_str(&self.ok(&format!("{arguments} --json"))).unwrap()
    }

    pub fn contents(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        contents(self.0.path())
    }

    /// Checks that planish ends with `status` and a short error that has all of `words`, and that no file changes.
    #[track_caller]
    pub fn refuses(&self, status: i32, arguments: &str, words: &[&str]) {
        let before = contents(self.0.path());
        let (stdout, stderr) = self.expect(status, &format!("planish {arguments}"));
        assert!(stderr.contains("error: ") && words.iter().all(|word| stderr.contains(word)), "{arguments}\n{stderr}");
        assert!(stdout.is_empty() && stderr.lines().count() <= 8, "{arguments}\n{stdout}{stderr}");
        assert!(contents(self.0.path()) == before, "{arguments} changed the folder");
    }
}

/// Every file and folder under `folder`.
fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut found = BTreeMap::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            found.extend(contents(&path));
        }
        found.insert(path.clone(), fs::read(path).unwrap_or_default());
    }
    found
}

pub fn largest_difference(a: &Tensor, b: &Tensor) -> f64 {
    assert_eq!(a.dims(), b.dims());
    a.to_f64().iter().zip(b.to_f64()).map(|(a, b)| (a - b).abs()).max_by(f64::total_cmp).unwrap()
}
