//! Open sizes, where `size_t` has 64 bits and where it has 32.

use planish_c::compile;
use planish_kernel::{Shaped, Status};
use planish_testbed::Board;

const HISTORY: &str = r#"pir 2
func @main<t=1..3, past=0..3>(%x: i32[2,t], %old: i32[2,past] state []) {
  %all = concat %old, %x {axis=1}
  return %all, %all as "new"
}"#;

fn two_rows(values: &[i32]) -> Vec<Shaped> {
    vec![Shaped {
        shape: vec![2, values.len() / 2],
        bytes: values.iter().flat_map(|value| value.to_le_bytes()).collect(),
    }]
}

#[test]
fn state_grows_until_it_is_full() {
    let module = planish_ir::text::parse(HISTORY, None).unwrap();
    let runs = [&[1, 2][..], &[0; 8], &[3, 4, 5, 6, 7, 8], &[0; 2]].map(two_rows);
    let expected = [
        Ok(two_rows(&[1, 2])),
        Err(Status::SizeOutOfRange as i32),
        Ok(two_rows(&[1, 3, 4, 5, 2, 6, 7, 8])),
        Err(Status::StateFull as i32),
    ];
    for (cpu, board) in Board::FOR_EACH_CORE {
        let source = compile(module.main(), cpu).unwrap();
        if let Some(results) = board.run_shaped(&[(source, runs.to_vec())]) {
            assert_eq!(results[0], expected, "{board:?}");
        }
    }
}
