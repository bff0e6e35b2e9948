//! Calls compiled code in this process.

use planish_codegen::{Image, Options, compile};
use planish_kernel::*;
use planish_runtime::{Model, host_cpu, host_options};

/// Two calls of a kernel that needs every register. Each multiplies four bytes by 3, by way of the workspace.
fn image(options: Options) -> Option<Image> {
    let Some(cpu) = host_cpu() else {
        eprintln!("skipped: planish writes no machine code for this CPU");
        return None;
    };
    let mut b = Builder::new(cpu);
    let (from, to) = (b.param(0), b.param(1));
    let vectors: Vec<Value> = (0..40).map(|_| b.load(Elem::U8, from, 4)).collect();
    let ints: Vec<Value> = (0..40).map(|_| b.load_int(Elem::U8, from)).collect();
    ints.into_iter().for_each(|int| b.store_int(Elem::U8, to, int));
    vectors.iter().for_each(|&vector| b.store(Elem::U8, to, vector, 4));
    let tripled = b.with_i32(Binary::Mul, vectors[0], 3);
    b.store(Elem::U8, to, tripled, 4);

    let port = |name: &str| Port {
        name: name.into(),
        elem: Elem::U8,
        is_bool: false,
        shape: vec![4],
        least_shape: vec![4],
        quantization: None,
    };
    let call = |spaces: [Space; 2]| {
        let args = spaces.map(|space| Region { space, offset: 0, bytes: 4 }).into();
        Call { kernel: 0, args, layer: String::new(), macs: 0, is_integer: true, task: Some(0) }
    };
    let program = Program {
        setup: Vec::new(),
        sizing: None,
        state_bytes: 0,
        flow: Flow::straight(2),
        state: Vec::new(),
        cpu,
        inputs: vec![port("x")],
        outputs: vec![port("y")],
        kernels: vec![b.finish("triple")],
        calls: vec![call([Space::Input(0), Space::Workspace]), call([Space::Workspace, Space::Output(0)])],
        constants: Vec::new(),
        workspace_bytes: 4,
    };
    Some(compile(&[program], &options).unwrap())
}

fn run(model: &mut Model) -> [u8; 4] {
    let mut outputs = [[0; 4]];
    model.run(&[[1, 2, 3, 4]], &mut outputs).unwrap();
    outputs[0]
}

#[test]
fn an_instance_runs_on_another_thread_and_outlives_its_model() {
    let Some(image) = image(host_options()) else { return };
    let mut instance = Model::map(&image).unwrap().instance().unwrap();
    assert_eq!(std::thread::spawn(move || run(&mut instance)).join().unwrap(), [9, 18, 27, 36]);
}

#[test]
fn steps_run_one_call_each() {
    let Some(image) = image(Options { steps: true, ..host_options() }) else { return };
    let (mut model, mut outputs) = (Model::map(&image).unwrap(), [[0; 4]]);
    let mut steps = Vec::new();
    model.run_in_steps(&[[1, 2, 3, 4]], &mut outputs, &mut |step| steps.push(step)).unwrap();
    assert_eq!((steps, outputs), (vec![0, 1], [[9, 18, 27, 36]]));
    let mut whole = Model::map(&self::image(host_options()).unwrap()).unwrap();
    assert!(whole.run_in_steps(&[[0; 4]], &mut outputs, &mut drop).is_err());
}

#[test]
fn wrong_buffers_are_refused() {
    let Some(image) = image(host_options()) else { return };
    let mut model = Model::map(&image).unwrap();
    assert_eq!(model.run(&[[0; 4]], &mut [[0; 3]]).unwrap_err().to_string(), "output \"y\" takes 4 bytes, not 3");
    assert_eq!(model.run(&[[0; 4]; 2], &mut [[0; 4]]).unwrap_err().to_string(), "the model has 1 inputs, not 2");
}

#[test]
#[cfg(target_os = "linux")]
fn a_written_library_loads() {
    let Some(image) = image(host_options()) else { return };
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("libm.so");
    image.write_shared_library("m", "libm.so".as_ref(), std::fs::File::create(&path).unwrap()).unwrap();
    assert_eq!(run(&mut Model::load(&path, "m", &image).unwrap()), [9, 18, 27, 36]);
    assert!(Model::load(&path, "other", &image).is_err());
}

/// Code for any system, which [`Model::map`] would refuse.
#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
fn executable(image: &Image) -> memmap2::Mmap {
    let data_at = image.code_bytes().next_multiple_of(4096);
    let mut memory = memmap2::MmapMut::map_anon(data_at + image.data().len()).unwrap();
    memory[..image.code_bytes()].copy_from_slice(&image.code_with_data_at(data_at));
    memory[data_at..].copy_from_slice(image.data());
    memory.make_exec().unwrap()
}

#[test]
#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
fn windows_code_calls_a_windows_parallel_for() {
    type Task = unsafe extern "win64" fn(usize, usize);
    type ParallelFor = extern "win64" fn(&mut usize, Task, usize, usize);
    type RunFunction =
        unsafe extern "win64" fn(*const *const u8, *const *mut u8, *mut u8, ParallelFor, &mut usize) -> i32;
    extern "win64" fn in_order(total: &mut usize, task: Task, closure: usize, count: usize) {
        *total += count;
        // SAFETY: this is what the model asks of a parallel-for.
        (0..count).for_each(|index| unsafe { task(closure, index) });
    }
    let options = Options { os: planish_codegen::Os::Windows, parallel: true, ..Options::default() };
    let Some(image) = image(options) else { return };
    let (memory, mut workspace) = (executable(&image), memmap2::MmapMut::map_anon(image.workspace_bytes()).unwrap());
    let entry = memory[image.entries().run_parallel.clone().unwrap()].as_ptr();
    let (input, mut output, mut tasks) = ([1_u8, 2, 3, 4], [0_u8; 4], 0);
    let (inputs, outputs) = ([input.as_ptr()], [output.as_mut_ptr()]);
    // SAFETY: the entry has this type, and the buffers have the model's sizes.
    let status = unsafe {
        let run = std::mem::transmute::<*const u8, RunFunction>(entry);
        run(inputs.as_ptr(), outputs.as_ptr(), workspace.as_mut_ptr(), in_order, &mut tasks)
    };
    assert_eq!((status, output, tasks), (0, [9, 18, 27, 36], 1));
}

#[test]
#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
fn windows_code_keeps_the_windows_convention() {
    let Some(image) = image(Options { os: planish_codegen::Os::Windows, ..Options::default() }) else { return };
    assert!(Model::map(&image).is_err());
    let memory = executable(&image);
    let entry = memory[image.entries().run.start..].as_ptr();

    let (input, mut output, mut workspace) =
        ([1_u8, 2, 3, 4], [0_u8; 4], memmap2::MmapMut::map_anon(image.workspace_bytes()).unwrap());
    let (inputs, outputs) = ([input.as_ptr()], [output.as_mut_ptr()]);
    type RunFunction = unsafe extern "win64" fn(*const *const u8, *const *mut u8, *mut u8) -> i32;
    // SAFETY: the entry has this type, and the buffers have the model's sizes.
    let status = unsafe {
        std::mem::transmute::<*const u8, RunFunction>(entry)(inputs.as_ptr(), outputs.as_ptr(), workspace.as_mut_ptr())
    };
    assert_eq!((status, output), (0, [9, 18, 27, 36]));

    let (mut ints, mut floats) = ([1_u64, 2, 3, 4, 5, 6], [6.0, 7.0, 8.0, 9.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0_f64]);
    let before = (ints, floats);
    // SAFETY: the same call, with its 32 bytes of shadow space. Every register that it may change is declared.
    unsafe {
        std::arch::asm!(
            "sub rsp, 32", "call rax", "add rsp, 32",
            inout("rax") entry => _, in("rcx") inputs.as_ptr(), in("rdx") outputs.as_ptr(), in("r8") workspace.as_mut_ptr(),
            inout("rsi") ints[0], inout("rdi") ints[1], inout("r12") ints[2],
            inout("r13") ints[3], inout("r14") ints[4], inout("r15") ints[5],
            inout("xmm6") floats[0], inout("xmm7") floats[1], inout("xmm8") floats[2], inout("xmm9") floats[3],
            inout("xmm10") floats[4], inout("xmm11") floats[5], inout("xmm12") floats[6], inout("xmm13") floats[7],
            inout("xmm14") floats[8], inout("xmm15") floats[9],
            clobber_abi("win64"),
        );
    }
    assert_eq!((ints, floats), before);
}
