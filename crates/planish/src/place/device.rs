//! Devices by name or by file.

use std::fmt;
use std::path::{Path, PathBuf};

use planish_ir::{DType, Graph, Node};
use planish_kernel::{Arch, Cpu};
use planish_quant::Precision;
use serde::Serialize;

use crate::{CodeOptions, ErrorKind, Result, Saved, Target, staging};

/// A CPU or an accelerator: which ops it runs, and how fast. It prints as its TOML file.
#[derive(Clone, Debug, Serialize)]
pub struct Device {
    #[serde(rename = "toml")]
    text: String,
    #[serde(skip)]
    parsed: planish_place::Device,
    #[serde(skip)]
    origin: DeviceOrigin,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum DeviceOrigin {
    /// The shipped `cpu`, which stands for whichever instruction set is chosen later.
    AnyCpu,
    Planish,
    File(PathBuf),
}

impl Device {
    /// `cpu`, `ethos-u55` or `litert-gpu`, or else the path of a device file.
    pub fn load(name_or_path: impl AsRef<Path>) -> Result<Self> {
        let path = name_or_path.as_ref();
        let name = path.to_string_lossy();
        if let Some(text) = planish_place::shipped_file(&name, CodeOptions::default().cpu()?) {
            return Self::parse(text, path, if name == "cpu" { DeviceOrigin::AnyCpu } else { DeviceOrigin::Planish });
        }
        let text = std::fs::read_to_string(path).map_err(|error| {
            let names = planish_place::shipped_names().collect::<Vec<_>>().join(", ");
            ErrorKind::Usage.in_file(path, format_args!("{error}; a device is one of {names}, or a .toml file"))
        })?;
        Self::parse(text, path, DeviceOrigin::File(path.to_owned()))
    }

    pub(super) fn parse(text: String, path: &Path, origin: DeviceOrigin) -> Result<Self> {
        let parsed = planish_place::Device::parse(&text).map_err(|error| ErrorKind::Usage.in_file(path, error))?;
        Ok(Self { text, parsed, origin })
    }

    /// Writes its file.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<Saved> {
        staging::save(path.as_ref(), &self.text)
    }

    pub(super) fn path(&self) -> Option<&Path> {
        if let DeviceOrigin::File(path) = &self.origin { Some(path) } else { None }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// The devices with the CPU first, and the code for that CPU.
pub(super) fn resolve(given: &[Device], code: &CodeOptions) -> Result<(Vec<planish_place::Device>, CodeOptions)> {
    let (cpus, accelerators): (Vec<&Device>, Vec<&Device>) = given.iter().partition(|device| device.parsed.is_cpu());
    if cpus.len() > 1 {
        return Err(ErrorKind::Usage.because("only one device may be a CPU"));
    }
    if code.threads > 1 {
        return Err(ErrorKind::Usage.because("`place` estimates and compiles for one thread; leave --threads out"));
    }
    let own_cpu = cpus.first().copied().filter(|cpu| cpu.origin != DeviceOrigin::AnyCpu);
    let (mut code, usual) = (code.clone(), CodeOptions::default());
    let named = own_cpu.iter().chain(&accelerators).find_map(|device| device.parsed.cpu);
    if let Some(cpu) = named.filter(|_| code.target == usual.target && code.cpu == usual.cpu) {
        (code.target, code.cpu) = (target_of(cpu, &usual)?, cpu.name().parse()?);
    }
    let cpu = match own_cpu {
        Some(cpu) => cpu.parsed.clone(),
        None => planish_place::Device::of_cpu(code.cpu()?),
    };
    let devices: Vec<_> = [cpu].into_iter().chain(accelerators.iter().map(|device| device.parsed.clone())).collect();
    match devices.iter().enumerate().find(|(at, device)| devices[..*at].iter().any(|other| other.name == device.name)) {
        Some((_, twice)) => Err(ErrorKind::Usage.because(format_args!("two devices are named {:?}", twice.name))),
        None => Ok((devices, code)),
    }
}

/// This machine's target if it has that architecture, or else Linux.
fn target_of(cpu: Cpu, usual: &CodeOptions) -> Result<Target> {
    Ok(match cpu.arch() {
        arch if arch == usual.cpu()?.arch() => usual.target.clone(),
        Arch::X86_64 => Target::X86_64Linux,
        Arch::Aarch64 => Target::Aarch64Linux,
        Arch::C => Target::C,
        Arch::Wasm32 => Target::Wasm32,
    })
}

/// Whether a float node may get a precision. One that the device lacks altogether is the CPU's, and may get any.
pub(crate) fn runs_in(device: Option<&Device>, graph: &Graph, node: &Node, precision: Precision) -> bool {
    let (activations, weights) = match precision {
        Precision::Int8 => (DType::I8, DType::I8),
        Precision::Int16x8 => (DType::I16, DType::I8),
        Precision::Dynamic => (DType::F32, DType::I8),
        Precision::WeightInt8 | Precision::WeightInt4 | Precision::Float16 | Precision::Float => {
            (DType::F32, DType::F32)
        }
    };
    device.and_then(|device| device.parsed.takes(graph, node, activations, weights)).unwrap_or(true)
}
