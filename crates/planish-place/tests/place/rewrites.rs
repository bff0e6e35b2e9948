//! Each rewrite moves work to the device, and keeps the results.

use planish_ir::{Builder, Elem, Op, Padding, Quant, Window};
use planish_place::CPU;
use rand::SeedableRng;

use super::*;

/// Checks that `rule` alone is applied, that the device then refuses only reshapes, and that results move by at most `error`.
#[track_caller]
fn check(graph: &Graph, device: Device, rule: &str, error: f64) -> Placement {
    let placement = place(graph, &[device]);
    let rules: Vec<&str> = placement.rewrites.iter().map(|applied| applied.rule).collect();
    assert!(!rules.is_empty() && rules.iter().all(|&applied| applied == rule), "{rules:?}");
    let mut refused = placement.split.ops.iter().filter(|placed| placed.refusals[1].is_some());
    assert!(refused.all(|placed| placed.op.names == ["RESHAPE"]), "{:?}", assigned(&placement));
    let inputs = inputs(&mut SmallRng::seed_from_u64(1), graph);
    let difference = largest_difference(&run(graph, &inputs)[0], &run(&placement.split.graph, &inputs)[0]);
    assert!(difference <= error, "{difference}");
    placement
}

fn mean(input: &str, axes: &str, result: &str) -> Graph {
    graph(&format!("func @main(%x: {input}) {{\n%y = reduce_mean %x {{axes={axes}}} : {result}\nreturn %y\n}}"))
}

#[test]
fn a_mean_becomes_pools_that_fit() {
    let small_pools = "{ names = ['AVERAGE_POOL_2D', 'RESHAPE'], types = ['f32'], limits = { kernel = { max = 4 } } }";
    let placement =
        check(&mean("f32[2,12,32,5]", "[1,2]", "f32[2,5]"), accelerator("a", small_pools), "mean-as-pools", 1e-6);
    assert_eq!(assigned(&placement).iter().filter(|op| op.0 == "AVERAGE_POOL_2D").count(), 3);
    // The result's scale is so fine that the pools need 16 bits.
    let long = mean("i8<0.1,7>[1,8192,6]", "[1]", "i8<0.008,90>[1,6]");
    check(&long, shipped("ethos-u55"), "mean-as-pools", 1.0);
    assert!(try_place(&long, &[shipped("ethos-u55")], &[], Rewrites::Exact).unwrap().rewrites.is_empty());
}

#[test]
fn high_ranks_are_squeezed_and_the_reshapes_between_cancel() {
    let chain = |shape: &str, last: &str| {
        graph(&format!(
            "func @main(%x: f32[{shape}], %z: f32[{shape}]) {{
              %sum = add %x, %z
              %bent = tanh %sum
              %y = {last}
              return %y
            }}"
        ))
    };
    let flat = "{ names = ['ADD', 'TANH', 'EXP', 'RESHAPE'], types = ['f32'], limits = { rank = { max = 2 } } }";
    let placement = check(&chain("6,8,16,32", "exp %bent"), accelerator("a", flat), "squeeze-ranks", 1e-5);
    assert_eq!(placement.split.parts().len(), 3);

    // A written file has no more than four axes to begin with.
    let placement = place(&chain("2,3,8,16,32", "reduce_sum %bent {axes=[3]}"), &[shipped("litert-gpu")]);
    let mut refused = placement.split.ops.iter().filter(|placed| placed.refusals[1].is_some());
    assert!(refused.all(|placed| placed.op.names == ["RESHAPE"]), "{:?}", assigned(&placement));
    assert_eq!((placement.rewrites.len(), placement.split.parts().len()), (0, 3));
}

fn conv(side: usize, kernel: usize, stride: usize, padding: Padding) -> Graph {
    let (rng, mut builder) = (&mut SmallRng::seed_from_u64(2), Builder::new("main"));
    let int8 = |scale, zero_point| Elem::quantized(DType::I8, Quant::per_tensor(scale, zero_point).unwrap());
    let x = builder.input("x", Type::new(int8(0.1, 9), [2, side, side + 1, 3])).unwrap();
    let weights = noise(rng, &Type::new(DType::I8, [2, kernel, kernel, 3]));
    let weights = builder.add_quantized_constant(weights, Quant::per_axis(0, vec![0.01, 0.02], vec![0, 0]).unwrap());
    let window = Window { strides: vec![stride; 2], dilations: vec![1; 2], padding };
    let y = builder.push_as(Op::Conv { window, groups: 1, input_zero_point: 0 }, &[x, weights.unwrap()], int8(1.5, -4));
    builder.output("y", y.unwrap());
    builder.finish().unwrap()
}

#[test]
fn a_strided_stem_becomes_space_to_depth() {
    for mover in ["SPACE_TO_DEPTH", "TRANSPOSE"] {
        let ops = format!(
            "{{ names = ['CONV_2D'], types = ['i8'], limits = {{ stride = [1] }} }},\
             {{ names = ['{mover}', 'PAD', 'SLICE', 'RESHAPE'], types = ['i8'] }}"
        );
        let valid = || Padding::Explicit(vec![(0, 0); 2]);
        for stem in [
            conv(16, 3, 2, Padding::Same),
            conv(17, 7, 2, Padding::Same),
            conv(18, 4, 4, valid()),
            conv(17, 2, 3, valid()),
        ] {
            check(&stem, accelerator("a", &ops), "space-to-depth", 0.0);
        }
    }
}

#[test]
fn a_long_stride_gets_its_padding_apart() {
    let ops = "{ names = ['CONV_2D', 'PAD'], types = ['i8'], limits = { padded = false } }";
    check(&conv(18, 5, 4, Padding::Same), accelerator("a", ops), "explicit-pad", 0.0);
}

const HARD_SWISH: &str = "func @main(%x: f32[4096]) {\n%y = hard_swish %x\nreturn %y\n}";

fn arithmetic() -> Device {
    accelerator("a", "{ names = ['ADD', 'MUL', 'DIV', 'RELU6', 'MAXIMUM', 'MINIMUM'], types = ['f32'] }")
}

#[test]
fn a_composite_is_expanded_for_a_device_that_lacks_it() {
    check(&graph(HARD_SWISH), arithmetic(), "expand", 1e-6);
}

#[test]
fn a_rewrite_that_gains_nothing_is_not_made() {
    let placement = place(&graph(&HARD_SWISH.replace("4096", "2")), &[arithmetic()]);
    assert_eq!((assigned(&placement), placement.rewrites.len()), (vec![("HARD_SWISH", CPU)], 0));
}

#[test]
fn the_optimizer_makes_no_op_that_the_device_lacks() {
    let pool = graph("func @main(%x: f32[1,16,16,8]) {\n%y = avg_pool %x {kernel=[16,16]}\nreturn %y\n}");
    let place = |name| {
        let device = accelerator("a", &format!("{{ names = ['{name}'], types = ['f32'] }}"));
        assigned(&try_place(&pool, &[device], &[], Rewrites::None).unwrap())
    };
    assert_eq!([place("AVERAGE_POOL_2D"), place("MEAN")], [[("AVERAGE_POOL_2D", 1)], [("MEAN", 1)]]);
}

#[test]
fn roots_and_quotients_stay_within_a_step_for_every_input() {
    let every = |of: fn(usize) -> usize| {
        Tensor::new([256, 255], (0..256 * 255).map(|at| (of(at) as i32 - 128) as i8).collect())
    };
    let inputs = [every(|at| at / 255), every(|at| 1 + at % 255)];
    for (op, result) in [("sqrt %a", "0.004,-128"), ("div %a, %b", "0.002,-128"), ("div %a, %b", "0.0003,-128")] {
        let graph = graph(&format!(
            "func @main(%a: i8<0.004,-128>[256,255], %b: i8<0.25,-128>[256,255]) {{\n\
             %y = {op} : i8<{result}>[256,255]\nreturn %y\n}}"
        ));
        let placement = check(&graph, shipped("ethos-u55"), "through-rsqrt", 255.0);
        let (expected, found) = (&run(&graph, &inputs)[0], &run(&placement.split.graph, &inputs)[0]);
        assert!(largest_difference(expected, found) <= 1.0, "{op} {result}");
    }
}

#[test]
fn a_remainder_that_indexes_gets_no_ops_to_bring_it_into_range() {
    let ops = |divisor: i32| {
        let graph = graph(&format!(
            "func @main(%x: f32[1,64], %rows: f32[8,2]) {{
              %width = const i32[] [{divisor}]
              %flat = arg_max %x {{axis=1}}
              %row = floor_div %flat, %width
              %start = mul %row, %width
              %column = sub %flat, %start
              %y = gather %rows, %column {{axis=0}}
              return %y
            }}"
        ));
        assigned(&place(&graph, &[])).into_iter().map(|op| op.0).collect::<Vec<_>>()
    };
    assert_eq!(ops(8), ["ARG_MAX", "FLOOR_DIV", "MUL", "SUB", "GATHER"]);
    assert!(ops(-8).contains(&"LESS"));
}
