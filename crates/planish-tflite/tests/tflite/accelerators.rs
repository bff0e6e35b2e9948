//! What accelerators refuse stays out of a file where another form exists.

use planish_tflite::{Runtime, legalize, operators};

use super::legalize::{assert_same, parse};
use super::*;

/// The graph as it is read back, once it has given the same results.
fn written(function: &str) -> Graph {
    let module = parse(function);
    let copy = read(write(module.main()));
    assert_same(module.main(), &copy);
    copy
}

fn has_i64(graph: &Graph) -> bool {
    graph.nodes().iter().flat_map(|node| &node.inputs).any(|&input| graph.ty(input).dtype == DType::I64)
}

#[test]
fn indexes_that_are_proved_small_are_computed_in_32_bits() {
    let tail = |factor: &str| {
        written(&format!(
            "func @main(%x: f32[2,40]) {{
              %best = top_k %x {{k=5}}
              %wide = cast %best {{dtype=i64}}
              %classes = const i64[] [8]
              %rows = div %wide, %classes
              %factor = const i64[] [{factor}]
              %y = mul %rows, %factor
              return %y
            }}"
        ))
    };
    // The rows go up to 4.
    assert!(!has_i64(&tail("536870911")));
    assert!(has_i64(&tail("536870912")));
}

#[test]
fn only_reshapes_at_the_ports_have_more_than_four_axes() {
    let graph = written(
        "func @main(%x: f32[2,3,2,3,2,4], %m: f32[2,1,1,2,4,3], %b: f32[3,1,2,1,4]) {
          %t = transpose %x {perm=[0,3,1,4,2,5]}
          %a = add %t, %b
          %r = clamp %a {min=0.0}
          %p = matmul %r, %m
          %i = const i32[2] [2,0]
          %g = gather %p, %i {axis=2}
          %s = reduce_sum %g {axes=[1,2], keep_dims=true}
          %y = broadcast %s {shape=[2,3,1,2,2,3]}
          return %y
        }",
    );
    for node in graph.nodes().iter().filter(|node| node.op.name() != "reshape") {
        assert!(node.inputs.iter().chain(&node.results).all(|&value| graph.ty(value).rank() <= 4), "{node:?}");
    }
}

#[test]
fn a_broadcast_is_a_tile_or_joined_copies() {
    let module = parse("func @main(%x: f32[3,1]) {\n %y = broadcast %x {shape=[2,3,75]}\n return %y\n}");
    for (runtime, copying) in [(Runtime::LiteRt, "TILE"), (Runtime::Micro, "CONCATENATION")] {
        let legal = legalize(module.main(), runtime).unwrap();
        assert_same(module.main(), &legal);
        assert!(operators(&legal).iter().all(|operator| operator.names == [copying] || operator.names == ["RESHAPE"]));
    }
}
