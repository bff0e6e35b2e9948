//! Graphs with open sizes: one program, run at the least, the greatest and random sizes, and at some that it must refuse.

use planish_ir::{Bindings, DType, Dim, Graph, Op, Padding, Symbol, Tensor, Type, Value, Window};
use planish_kernel::{Cpu, Shaped, Status};
use planish_lower::{Anchor, Plan};
use planish_testbed::RunResults;
use rand::Rng;

use crate::case::Case;
use crate::check::{compare, compile, plan, with_tasks_reversed};

/// Runs that hand their state on, each with its outputs or the status that refuses it.
struct Stream {
    graph: Graph,
    runs: Vec<Vec<Shaped>>,
    expected: Vec<Result<Vec<Tensor>, Status>>,
}

impl Stream {
    fn new(graph: &Graph) -> Stream {
        let graph = planish_opt::legalize(graph, &planish_opt::NativeCode).unwrap();
        Stream { graph, runs: Vec::new(), expected: Vec::new() }
    }

    fn push(&mut self, inputs: &[Tensor], expected: Result<Vec<Tensor>, Status>) {
        let shaped = |input: &Tensor| Shaped { shape: input.dims().to_vec(), bytes: input.bytes().to_vec() };
        self.runs.push(inputs.iter().map(shaped).collect());
        self.expected.push(expected);
    }

    fn judge(&self, results: RunResults) -> Result<(), String> {
        for ((inputs, expected), result) in self.runs.iter().zip(&self.expected).zip(results) {
            let verdict = match (expected, result) {
                (Ok(wanted), Ok(outputs))
                    if wanted.iter().map(Tensor::dims).eq(outputs.iter().map(|y| &y.shape[..])) =>
                {
                    compare(wanted, outputs.into_iter().map(|output| output.bytes).collect())
                }
                (Err(wanted), Err(status)) if *wanted as i32 == status => Ok(()),
                (wanted, got) => Err(format!(
                    "expected {:?}, but got {:?}",
                    wanted.as_ref().map(|outputs| outputs.iter().map(Tensor::dims).collect::<Vec<_>>()),
                    got.map(|outputs| outputs.into_iter().map(|output| output.shape).collect::<Vec<_>>())
                )),
            };
            verdict.map_err(|problem| {
                format!("at {:?}: {problem}", inputs.iter().map(|x| &x.shape).collect::<Vec<_>>())
            })?;
        }
        Ok(())
    }
}

fn check_streams(streams: &[Stream], cpus: &[Cpu], threads: usize) {
    for &cpu in cpus {
        let judge = |index: usize, engine: &str, verdict: Result<(), String>| {
            if let Err(problem) = verdict {
                let graph = &streams[index].graph;
                let text = planish_ir::text::print_with_side_file(&graph.clone().into()).0;
                panic!("open case {index}, {engine} for {cpu}: {problem}\n{text}\n{}", plan(graph, cpu, threads));
            }
        };
        let programs: Vec<_> =
            streams.iter().map(|stream| (compile(&stream.graph, cpu, threads), stream.runs.clone())).collect();
        for (index, (program, runs)) in programs.iter().enumerate() {
            let mut results = Vec::new();
            for result in planish_kernel::interpret_shaped(&with_tasks_reversed(program), runs) {
                match result {
                    Err(fault) if fault.status.is_none() => judge(index, "kernel interpreter", Err(fault.to_string())),
                    result => results.push(result.map_err(|fault| fault.status.unwrap())),
                }
            }
            judge(index, "kernel interpreter", streams[index].judge(results));
        }
        let (engine, results) = match cpu {
            Cpu::Generic => ("C source", run_as_c(streams)),
            _ => ("machine code", planish_testbed::run_all_shaped(&programs)),
        };
        for (index, results) in results.into_iter().flatten().enumerate() {
            judge(index, engine, streams[index].judge(results));
        }
    }
}

/// Only the first few programs, since a C compiler takes a while for each.
fn run_as_c(streams: &[Stream]) -> Option<Vec<RunResults>> {
    let open = streams.iter().take(4).take_while(|stream| !stream.graph.is_static());
    let cases: Vec<_> =
        open.map(|stream| (planish_c::compile(&stream.graph, Cpu::Generic).unwrap(), stream.runs.clone())).collect();
    if cases.is_empty() { None } else { planish_testbed::Board::Host.run_shaped(&cases) }
}

/// As [`crate::check::check_planned`], with open axes in the inputs that `build` asks for.
pub fn check(count: u64, cpus: &[Cpu], threads: usize, build: &impl Fn(&mut Case) -> Vec<Value>) {
    let cpus: Vec<Cpu> = cpus.iter().copied().filter(|cpu| CPUS.contains(cpu)).collect();
    check_streams(&(0..count).filter_map(|seed| random_stream(seed, build)).collect::<Vec<_>>(), &cpus, threads);
}

/// `None` if no axis has turned out open, or if an open one would have to broadcast.
fn random_stream(seed: u64, build: &impl Fn(&mut Case) -> Vec<Value>) -> Option<Stream> {
    let mut case = Case::open(seed);
    for (index, value) in build(&mut case).into_iter().enumerate() {
        case.builder.output(&format!("y{index}"), value);
    }
    let graph = std::mem::replace(&mut case.builder, planish_ir::Builder::new("")).finish().unwrap().prune().unwrap();
    let (symbols, mut stream) = (case.symbols.clone(), Stream::new(&graph));
    let first: Bindings = symbols.iter().map(|(symbol, size)| (symbol.name.clone(), (*size).into())).collect();
    let inputs_for = |case: &mut Case, sizes: &Bindings| -> Vec<Tensor> {
        let first_inputs = case.inputs.clone();
        let input = |(port, own): (&planish_ir::Port, Tensor)| match &graph.ty(port.value).shape {
            shape if shape.is_fixed() => own,
            shape => case.tensor(own.dtype(), &sizes.shape(shape).unwrap().fixed().unwrap()),
        };
        graph.inputs().iter().zip(first_inputs).map(input).collect()
    };
    let (lowered, mut unfit) = (stream.graph.clone(), None);
    graph.check_guards(&first).ok()?;
    for pick in [|_, most, _| most, |least, _, _| least, |_, _, any| any] as [fn(usize, usize, usize) -> usize; 3] {
        // Each symbol gets its pick, or the nearest size to that for which the guards hold.
        let mut sizes = first.clone();
        for (symbol, own) in &symbols {
            let wanted = pick(symbol.least, symbol.most, case.rng.random_range(symbol.least..=symbol.most));
            for size in
                (0..=wanted.abs_diff(*own)).map(|step| if wanted < *own { wanted + step } else { wanted - step })
            {
                sizes.insert(symbol, size);
                if lowered.check_guards(&sizes).is_err() {
                    unfit = Some(sizes.clone());
                } else if graph.check_guards(&sizes).is_ok() {
                    break;
                }
            }
        }
        let inputs = inputs_for(&mut case, &sizes);
        stream.push(&inputs, Ok(planish_interp::run(&graph, &inputs).unwrap()));
    }
    if let Some(sizes) = unfit {
        stream.push(&inputs_for(&mut case, &sizes), Err(Status::GuardFailed));
    }
    let (symbol, mut too_large) = (&symbols.first()?.0, first);
    too_large.insert(symbol, symbol.most + 1);
    stream.push(&inputs_for(&mut case, &too_large), Err(Status::SizeOutOfRange));
    Some(stream)
}

const CPUS: [Cpu; 5] = [Cpu::Avx2, Cpu::Avx512Vnni, Cpu::NeonI8mm, Cpu::Generic, Cpu::WasmSimd];

fn parse(function: &str) -> Graph {
    planish_ir::text::parse(&format!("pir 2 func @main{function}"), None).unwrap().functions.remove(0)
}

/// Runs a function on random inputs of each list of shapes. A run that has a status must be refused with it.
fn check_text(function: &str, runs: &[(&[&[usize]], Option<Status>)]) -> Plan {
    let (graph, mut case) = (parse(function), Case::new(0));
    let (mut stream, mut state) = (Stream::new(&graph), graph.state().to_vec());
    for &(shapes, status) in runs {
        let inputs: Vec<_> = graph
            .inputs()
            .iter()
            .zip(shapes)
            .map(|(port, dims)| case.tensor(graph.ty(port.value).dtype, dims))
            .collect();
        let expected =
            status.map_or_else(|| Ok(planish_interp::run_with_state(&graph, &inputs, &mut state).unwrap()), Err);
        stream.push(&inputs, expected);
    }
    check_streams(std::slice::from_ref(&stream), &CPUS, 1);
    plan(&stream.graph, Cpu::Avx2, 1)
}

#[test]
fn attention_with_a_causal_mask_takes_any_length() {
    check_text(
        "<n=1..3, t=0..40>(%x: f32[n,t,8], %table: f32[64,8]) {
          %positions = slice %table {spans=[[0,t,1],all]}
          %sum = add %x, %positions
          %rows = reshape %sum {shape=[n*t,8]}
          %apart = reshape %rows {shape=[n,t,2,4]}
          %heads = transpose %apart {perm=[0,2,1,3]}
          %keys = iota {size=t}
          %queries = reshape %keys {shape=[t,1]}
          %is_seen = less_or_equal %keys, %queries
          %open = const f32[] [0.0]
          %shut = const f32[] [-inf]
          %mask = select %is_seen, %open, %shut
          %mixed = attention %heads, %heads, %heads, %mask {scale=0.5}
          %y = reshape %mixed {shape=[2*n,4*t]}
          %length = sizes {sizes=[t,2*t - 1]}
          return %y, %length }",
        &[
            (&[&[3, 40, 8], &[64, 8]], None),
            (&[&[1, 1, 8], &[64, 8]], None),
            (&[&[2, 0, 8], &[64, 8]], None),
            (&[&[2, 31, 8], &[64, 8]], None),
            (&[&[2, 31, 8], &[64, 9]], Some(Status::SizeOutOfRange)),
        ],
    );
}

#[test]
fn sizes_must_agree_and_guards_must_hold() {
    check_text(
        "<h=1..20, w=1..20>(%x: f32[1,h,w,3], %same: f32[w]) {
          %small = max_pool %x {kernel=[2,2], strides=[2,2]}
          %large = resize %small {sizes=[_,_,_,_], scales=[_,2.0,2.0,_], filter=floor, coordinates=asymmetric}
          %y = concat %x, %large {axis=3}
          return %y }",
        &[
            (&[&[1, 6, 20, 3], &[20]], None),
            (&[&[1, 6, 20, 3], &[18]], Some(Status::SizesDisagree)),
            (&[&[1, 7, 20, 3], &[20]], Some(Status::GuardFailed)),
            (&[&[1, 0, 20, 3], &[20]], Some(Status::SizeOutOfRange)),
            (&[&[1, 2, 2, 3], &[2]], None),
        ],
    );
}

#[test]
fn resizes_and_pads_compute_their_tables() {
    let coordinates = ["asymmetric", "half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners"];
    let filters =
        ["floor", "half_up", "linear", "cubic, antialias=true", "linear, exclude_outside=true", "ceil", "half_down"];
    for (index, filter) in filters.into_iter().enumerate() {
        let (coordinates, mode) = (coordinates[index % 5], ["reflect", "symmetric", "edge", "wrap"][index % 4]);
        let function = format!(
            "<h=1..9, w=2..9>(%x: f32[h,w,2]) {{
              %y = resize %x {{sizes=[w + 1,_,_], scales=[_,1.5,_], filter={filter}, coordinates={coordinates}}}
              %z = pad_with %x {{pads=[[3,1],[0,4],[0,0]], mode={mode}}}
              return %y, %z }}"
        );
        check_text(&function, &[(&[&[9, 2, 2]], None), (&[&[1, 9, 2]], None), (&[&[4, 5, 2]], None)]);
    }
}

#[test]
fn a_recurrent_layer_takes_any_number_of_steps() {
    check_text(
        "<t=1..9, n=1..3>(%x: f32[t,n,2], %h: f32[n,3], %w: f32[9,2], %r: f32[9,3], %bias: f32[9]) {
          %y, %last = gru %x, %h, %w, %r, %bias {reverse=true}
          return %y, %last }",
        &[
            (&[&[9, 2, 2], &[2, 3], &[9, 2], &[9, 3], &[9]], None),
            (&[&[1, 3, 2], &[3, 3], &[9, 2], &[9, 3], &[9]], None),
        ],
    );
}

#[test]
fn state_grows_in_place_until_it_is_full() {
    let plan = check_text(
        "<past=0..6, t=1..4>(%x: f32[2,t,3], %cache: f32[2,past,3] state []) {
          %all = concat %cache, %x {axis=1}
          %y = attention %x, %all, %all {scale=1.0}
          return %y, %all }",
        &[
            (&[&[2, 4, 3]], None),
            (&[&[2, 5, 3]], Some(Status::SizeOutOfRange)),
            (&[&[2, 1, 3]], None),
            (&[&[2, 4, 3]], None),
            (&[&[2, 1, 3]], Some(Status::StateFull)),
        ],
    );
    assert!(plan.steps.iter().all(|step| &*step.name != "state"), "{plan}");
    assert_eq!(plan.initial_state(), [0; 8], "only the length needs a first value");
}

#[test]
fn state_may_slide() {
    let runs: [(&[&[usize]], _); 4] = [(&[&[2]], None), (&[&[4]], None), (&[&[0]], None), (&[&[1]], None)];
    check_text(
        "<past=0..5, t=0..4>(%x: f32[t], %kept: f32[past] state []) {
          %all = concat %kept, %x {axis=0}
          %last = slice %all {spans=[[-5,9223372036854775807,1]]}
          return %all, %last }",
        &runs,
    );
}

#[test]
fn a_size_may_depend_on_data() {
    let function = |most: usize| {
        format!(
            "<t=0..30, k=0..{most}>(%x: f32[t]) {{
              %zero = const f32[] [0.0]
              %is_positive = less %zero, %x
              %padded = true_indexes %is_positive
              %ones = cast %is_positive {{dtype=i32}}
              %count = reduce_sum %ones {{axes=[0]}}
              %unused = data_size %count {{size=k}}
              %found = slice %padded {{spans=[[0,k,1]]}}
              %y = gather %x, %found
              %z = concat %x, %y {{axis=0}}
              return %y, %z }}"
        )
    };
    check_text(&function(1000), &[(&[&[30]], None), (&[&[1]], None), (&[&[0]], None), (&[&[17]], None)]);
    check_text(&function(3), &[(&[&[30]], Some(Status::SizeOutOfRange)), (&[&[3]], None)]);
}

#[test]
fn a_batch_of_large_pictures_is_a_loop_around_one() {
    let block = |batch: &str| {
        format!(
            "<n=1..4>(%x: f32[{batch},48,48,4], %wide: f32[32,4], %narrow: f32[2,32]) {{
              %a = dense %x, %wide
              %rows = reshape %a {{shape=[48*{batch},48,32]}}
              %b = softmax %rows
              %y = dense %b, %narrow
              return %y }}"
        )
    };
    let weights: [&[usize]; 2] = [&[32, 4], &[2, 32]];
    let [one, three] = [1, 3].map(|batch| [vec![batch, 48, 48, 4], weights[0].to_vec(), weights[1].to_vec()]);
    let [one, three] = [&one, &three].map(|shapes| shapes.each_ref().map(Vec::as_slice));
    let single = plan(&parse(&block("1")), Cpu::Avx2, 1).workspace_bytes;
    for looped in [check_text(&block("n"), &[(&three, None), (&one, None)]), check_text(&block("3"), &[(&three, None)])]
    {
        assert!(looped.workspace_bytes < single + 1024, "{looped}");
    }
}

#[test]
fn items_that_meet_stay_together() {
    let plan = check_text(
        "(%x: f32[3,160,160]) {
          %rows = softmax %x
          %mean = reduce_mean %rows {axes=[0], keep_dims=true}
          %y = sub %rows, %mean
          return %y }",
        &[(&[&[3, 160, 160]], None)],
    );
    assert!(!plan.steps.iter().any(|step| matches!(step.spec.anchor, Anchor::Assign(_))), "{plan}");
}

/// Layers on a picture of any of these sizes, for one thread and for three. Each plan must have a step that `is_wanted`.
fn check_schedule(
    dtype: DType,
    (ranges, channels): ([(usize, usize); 3], usize),
    layers: impl Fn(&mut Case, Value) -> Value,
    is_wanted: fn(&Anchor) -> bool,
) {
    let mut case = Case::new(1);
    case.symbols = ["n", "h", "w"]
        .into_iter()
        .zip(ranges)
        .map(|(name, (least, most))| (Symbol::new(name, least..=most), most))
        .collect();
    let shape: Vec<Dim> =
        case.symbols.iter().map(|(symbol, _)| symbol.clone().into()).chain([channels.into()]).collect();
    let x = case.builder.input("x", Type::new(dtype, shape)).unwrap();
    let y = layers(&mut case, x);
    case.builder.output("y", y);
    let graph = std::mem::replace(&mut case.builder, planish_ir::Builder::new("")).finish().unwrap();
    let (mut stream, others) = (Stream::new(&graph), case.inputs.clone());
    for run in 0..4 {
        let sizes = ranges.map(|(least, most)| {
            [most, least].get(run).copied().unwrap_or_else(|| case.rng.random_range(least..=most))
        });
        let inputs = [vec![case.tensor(dtype, &[&sizes[..], &[channels]].concat())], others.clone()].concat();
        stream.push(&inputs, Ok(planish_interp::run(&graph, &inputs).unwrap()));
    }
    for threads in [1, 3] {
        let plan = plan(&stream.graph, Cpu::Avx2, threads);
        assert!(
            plan.steps.iter().any(|step| is_wanted(&step.spec.anchor) && step.task.is_some() == (threads > 1)),
            "{plan}"
        );
        check_streams(std::slice::from_ref(&stream), &[Cpu::Avx2], threads);
    }
}

/// A convolution with constant weights and `Same` padding.
fn same_conv(case: &mut Case, x: Value, [taps, stride, groups, outputs]: [usize; 4]) -> Value {
    let (dtype, window) =
        (case.dtype(x), Window { strides: vec![stride; 2], dilations: vec![1; 2], padding: Padding::Same });
    let filter = case.constant(dtype, &[outputs, taps, taps, case.dims(x)[3] / groups]);
    let sums = case.push(Op::Conv { window, groups, input_zero_point: 0 }, &[x, filter]);
    if dtype.is_float() { sums } else { case.requantize(sums, 1e5, dtype) }
}

#[test]
fn winograd_takes_any_picture() {
    let is_transform = |anchor: &Anchor| matches!(anchor, Anchor::WinogradInput(_));
    let is_for_small = |anchor: &Anchor| matches!(anchor, Anchor::WinogradInput(winograd) if winograd.size == 1);
    let layer = |case: &mut Case, x| same_conv(case, x, [3, 1, 1, 48]);
    check_schedule(DType::F32, ([(1, 1), (2, 62), (3, 45)], 40), layer, is_for_small);
    check_schedule(DType::F32, ([(0, 2), (30, 30), (1, 45)], 40), layer, is_transform);
    check_schedule(DType::I8, ([(1, 1), (2, 62), (3, 38)], 48), layer, is_for_small);
}

#[test]
fn bands_take_any_picture() {
    let has_ring = |anchor: &Anchor| matches!(anchor, Anchor::Window { ring: Some(_), .. });
    for (rows, taps, stride) in [((1, 90), 3, 1), ((1, 91), 5, 2), ((77, 77), 3, 2)] {
        let layers = |case: &mut Case, x| {
            let wide = same_conv(case, x, [1, 1, 1, 64]);
            let spread = same_conv(case, wide, [taps, stride, 64, 64]);
            let again = same_conv(case, spread, [3, 1, 64, 64]);
            same_conv(case, again, [1, 1, 1, 8])
        };
        check_schedule(DType::F32, ([(1, 1), rows, (1, 70)], 24), layers, has_ring);
    }
}
