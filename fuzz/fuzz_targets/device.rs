#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    (planish_fuzz::DEVICE.run)(data);
});
