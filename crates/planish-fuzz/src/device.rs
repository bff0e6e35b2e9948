//! The reader of device files, on whose device a small model is then placed.

use planish_kernel::Cpu;
use planish_place::{Device, Request, Rewrites};

pub fn read(data: &[u8]) -> bool {
    let Ok(device) = Device::parse(&String::from_utf8_lossy(data)) else { return false };
    let devices = if device.is_cpu() { vec![device] } else { vec![Device::of_cpu(Cpu::CortexM4), device] };
    let request = Request { devices: &devices, pins: &[], runtime: Default::default(), rewrites: Rewrites::All };
    planish_place::place(&crate::quantizer::model(), &request).is_ok()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let files = planish_place::shipped_names().filter_map(|name| planish_place::shipped_file(name, Cpu::Avx2));
    files.map(String::into_bytes).collect()
}
