//! Operators that the writer never emits, in files built field by field.

use planish_ir::{DType, Op, Tensor};

use crate::builtin::Builtin;
use crate::codes::{COMPLEX, dtype_code};
use crate::flat::{Builder, Written};
use crate::schema::{
    self, batch_matmul, buffer, model, operator, operator_code, pack, reshape, squeeze, subgraph, tensor,
};

type OptionsWriter = fn(&mut Builder) -> Written;

const NO_OPTIONS: OptionsWriter = |flat| flat.table(|_| {});

/// A chain of operators from one f32 input. Each reads the previous result, and then either `second` or that again.
fn chain(input: &[i32], second: Option<Tensor>, operators: &[(i32, usize, OptionsWriter)]) -> Vec<u8> {
    let mut flat = Builder::default();
    let data = flat.aligned_bytes(second.as_ref().map_or(&[], |second| second.bytes()));
    let buffers = [flat.table(|_| {}), flat.table(|table| table.link(buffer::DATA, data))];
    let mut tensor = |name: &str, code: i8, dims: &[i32], buffer| {
        let links = [(tensor::NAME, flat.string(name)), (tensor::SHAPE, flat.scalars(dims))];
        flat.table(|table| {
            table.links(&links);
            table.set(tensor::TYPE, code);
            table.set(tensor::BUFFER, buffer);
        })
    };
    let (dtype, dims) = second.as_ref().map_or((DType::F32, &[][..]), |second| (second.dtype(), second.dims()));
    let dims: Vec<_> = dims.iter().map(|&size| size as i32).collect();
    let float = dtype_code(DType::F32);
    let mut tensors = vec![tensor("second", dtype_code(dtype), &dims, 1), tensor("x", float, input, 0)];
    let mut is_complex = false;
    for (position, &(code, ..)) in operators.iter().enumerate() {
        let takes_part = [Builtin::Real, Builtin::Imag, Builtin::ComplexAbs].iter().any(|&op| op as i32 == code);
        is_complex = code == Builtin::Rfft2d as i32 || (is_complex && !takes_part);
        tensors.push(tensor(&format!("node_{position}"), if is_complex { COMPLEX } else { float }, &[], 0));
    }
    let (mut codes, mut tables) = (vec![], vec![]);
    for (previous, &(code, arity, options)) in (1..).zip(operators) {
        let custom_name = flat.string("Mine");
        codes.push(flat.table(|table| {
            table.set(operator_code::CODE, code);
            table.link(operator_code::CUSTOM_NAME, custom_name);
        }));
        let links = [
            (operator::INPUTS, flat.scalars(&[previous, if second.is_some() { 0 } else { previous }][..arity])),
            (operator::OUTPUTS, flat.scalars(&[previous + 1])),
            (operator::OPTIONS, options(&mut flat)),
        ];
        tables.push(flat.table(|table| {
            table.links(&links);
            table.set(operator::CODE_INDEX, previous as u32 - 1);
            table.set(operator::OPTIONS_TYPE, Builtin::from_code(code).map_or(0, Builtin::options_type));
        }));
    }
    let links = [
        (subgraph::TENSORS, flat.tables(&tensors)),
        (subgraph::INPUTS, flat.scalars(&[1])),
        (subgraph::OUTPUTS, flat.scalars(&[tensors.len() as i32 - 1])),
        (subgraph::OPERATORS, flat.tables(&tables)),
    ];
    let main = flat.table(|table| table.links(&links));
    finish(flat, &codes, &[main], &buffers)
}

fn finish(mut flat: Builder, codes: &[Written], subgraphs: &[Written], buffers: &[Written]) -> Vec<u8> {
    let links = [
        (model::OPERATOR_CODES, flat.tables(codes)),
        (model::SUBGRAPHS, flat.tables(subgraphs)),
        (model::BUFFERS, flat.tables(buffers)),
    ];
    let root = flat.table(|table| {
        table.links(&links);
        table.set(model::VERSION, schema::VERSION);
    });
    flat.finish(root, schema::IDENTIFIER)
}

/// The result's type, or the error, of one operator on an input of shape `[1, 2, 1, 3]`.
fn outcome(op: Builtin, arity: usize, second: Option<Tensor>, options: OptionsWriter) -> String {
    match super::read(chain(&[1, 2, 1, 3], second, &[(op as i32, arity, options)])) {
        Ok(module) => module.main().ty(module.main().outputs()[0].value).to_string(),
        Err(error) => error.to_string(),
    }
}

fn integers(values: &[i32]) -> Option<Tensor> {
    Some(Tensor::vector(values.to_vec()))
}

#[test]
fn a_spectrum_is_followed_as_two_parts() {
    let read = |rest: &[Builtin]| {
        let start = [(Builtin::Rfft2d as i32, 2, NO_OPTIONS), (Builtin::Squeeze as i32, 1, NO_OPTIONS)];
        let rest = rest.iter().map(|&op| (op as i32, 1, NO_OPTIONS));
        super::read(chain(&[1, 4], integers(&[1, 4]), &start.into_iter().chain(rest).collect::<Vec<_>>()))
    };
    let x = [Tensor::new([1, 4], vec![4f32, 4.0, 1.0, 0.0])];
    let run = |op| planish_interp::run(read(&[op]).unwrap().main(), &x).unwrap().remove(0);
    assert_eq!(run(Builtin::Real), Tensor::vector(vec![9f32, 3.0, 1.0]));
    assert_eq!(run(Builtin::Imag).to_f64(), [0.0, -4.0, 0.0]);
    assert_eq!(run(Builtin::ComplexAbs).to_f64(), [9.0, 5.0, 1.0]);
    assert!(read(&[]).unwrap_err().to_string().contains("`node_1` is complex"));
    assert!(read(&[Builtin::Tanh]).unwrap_err().to_string().contains("gives complex numbers"));
}

#[test]
fn one_error_lists_every_unsupported_op_with_its_nodes() {
    let operators = [15, 19, 10, 15, 9999, 15, 15].map(|code| (code, 1, NO_OPTIONS));
    assert_eq!(
        super::read(chain(&[2], None, &operators)).unwrap_err().to_string(),
        "the model uses ops that planish does not support:\n  HASHTABLE_LOOKUP at `node_2`\n  \
         LSH_PROJECTION at `node_0`, `node_3`, `node_5` and 1 more\n  builtin op 9999 at `node_4`\n\
         export the model without them, or take a part of it with --feed and --fetch"
    );
}

#[test]
fn shapes_and_axes_may_be_open_negative_or_repeated() {
    assert_eq!(outcome(Builtin::Reshape, 2, integers(&[-1, 2]), NO_OPTIONS), "f32[3,2]");
    let in_options: OptionsWriter = |flat| {
        let shape = flat.scalars(&[6, -1]);
        flat.table(|table| table.link(reshape::SHAPE, shape))
    };
    assert_eq!(outcome(Builtin::Reshape, 1, None, in_options), "f32[6,1]");
    assert_eq!(outcome(Builtin::Squeeze, 1, None, NO_OPTIONS), "f32[2,3]");
    let one_axis: OptionsWriter = |flat| {
        let axes = flat.scalars(&[-2]);
        flat.table(|table| table.link(squeeze::AXES, axes))
    };
    assert_eq!(outcome(Builtin::Squeeze, 1, None, one_axis), "f32[1,2,3]");
    assert_eq!(outcome(Builtin::ExpandDims, 2, integers(&[-1]), NO_OPTIONS), "f32[1,2,1,3,1]");
    assert_eq!(outcome(Builtin::Mean, 2, integers(&[-1, 1, 3]), NO_OPTIONS), "f32[1,1]");
    assert_eq!(outcome(Builtin::Pack, 2, None, |flat| flat.table(|table| table.set(pack::AXIS, -2))), "f32[1,2,1,2,3]");
}

#[test]
fn matrix_products_flatten_and_transpose_their_inputs() {
    assert_eq!(outcome(Builtin::FullyConnected, 2, Some(Tensor::new([4, 2], vec![0f32; 8])), NO_OPTIONS), "f32[3,4]");
    let left: OptionsWriter = |flat| flat.table(|table| table.set(batch_matmul::TRANSPOSE_LEFT, 1));
    let right: OptionsWriter = |flat| flat.table(|table| table.set(batch_matmul::TRANSPOSE_RIGHT, 1));
    assert_eq!(outcome(Builtin::BatchMatmul, 2, None, left), "f32[1,2,3,3]");
    assert_eq!(outcome(Builtin::BatchMatmul, 2, None, right), "f32[1,2,1,1]");
}

#[test]
fn each_relu_is_a_clamp() {
    let operators = [Builtin::ReluN1To1, Builtin::Relu0To1].map(|op| (op as i32, 1, NO_OPTIONS));
    let module = super::read(chain(&[2], None, &operators)).unwrap();
    let ops: Vec<_> = module.main().nodes().iter().map(|node| node.op.clone()).collect();
    assert_eq!(ops, [Op::clamp(-1.0, 1.0), Op::clamp(0.0, 1.0)]);
}

#[test]
fn a_faulty_operator_is_named() {
    assert_eq!(outcome(Builtin::Add, 1, None, NO_OPTIONS), "ADD node `node_0`: input 1 is missing");
    assert_eq!(outcome(Builtin::Sum, 2, integers(&[4]), NO_OPTIONS), "SUM node `node_0`: axis 4 is out of range");
    assert_eq!(
        outcome(Builtin::Reshape, 2, None, NO_OPTIONS),
        "RESHAPE node `node_0`: expected integers, but found f32"
    );
}

#[test]
fn a_composite_is_its_decomposition() {
    // Each subgraph is one operator, from `a` and `b` to `y`. The first swaps its inputs and calls another.
    let read = |decomposition: i32| {
        let mut flat = Builder::default();
        let (mut codes, mut subgraphs) = (vec![], vec![]);
        for (index, (op, inputs)) in (0..).zip([(Builtin::StablehloComposite, [1, 0]), (Builtin::Sub, [0, 1])]) {
            codes.push(flat.table(|table| table.set(operator_code::CODE, op as i32)));
            let tensors = ["a", "b", "y"].map(|name| {
                let links = [(tensor::NAME, flat.string(name)), (tensor::SHAPE, flat.scalars(&[1]))];
                flat.table(|table| table.links(&links))
            });
            let links = [
                (operator::INPUTS, flat.scalars(&inputs)),
                (operator::OUTPUTS, flat.scalars(&[2])),
                (operator::LATER_OPTIONS, flat.table(|table| table.set(schema::composite::SUBGRAPH, decomposition))),
            ];
            let only = flat.table(|table| {
                table.links(&links);
                table.set(operator::CODE_INDEX, index);
            });
            let links = [
                (subgraph::TENSORS, flat.tables(&tensors)),
                (subgraph::INPUTS, flat.scalars(&[0, 1])),
                (subgraph::OUTPUTS, flat.scalars(&[2])),
                (subgraph::OPERATORS, flat.tables(&[only])),
            ];
            subgraphs.push(flat.table(|table| table.links(&links)));
        }
        let empty = flat.table(|_| {});
        super::read(finish(flat, &codes, &subgraphs, &[empty]))
    };
    let results = planish_interp::run(read(1).unwrap().main(), &[2f32, 7.0].map(|x| Tensor::vector(vec![x])));
    assert_eq!(results.unwrap()[0].to_f64(), [5.0]);
    assert!(read(0).unwrap_err().to_string().contains("nested too deeply"));
    assert!(read(2).unwrap_err().to_string().contains("no subgraph 2"));
}

#[test]
fn sparse_blocks_go_to_their_places() {
    use crate::schema::{index_vector, sparse_level, sparsity};
    let densify = |columns: &[u8]| {
        let mut flat = Builder::default();
        let [segments, indexes] = [&[0u8, 1, 1, 3][..], columns].map(|values| {
            let values = flat.scalars(values);
            flat.table(|table| table.link(index_vector::VALUES, values))
        });
        let [rows, block] = [3, 2].map(|size| flat.table(|table| table.set(sparse_level::SIZE, size)));
        let compressed = flat.table(|table| {
            table.links(&[(sparse_level::SEGMENTS, segments), (sparse_level::INDEXES, indexes)]);
            table.set(sparse_level::IS_COMPRESSED, 1);
            table.set(sparse_level::SEGMENTS_TYPE, 3);
            table.set(sparse_level::INDEXES_TYPE, 3);
        });
        let links = [
            (sparsity::ORDER, flat.scalars(&[0, 1, 2])),
            (sparsity::BLOCK_AXES, flat.scalars(&[1])),
            (sparsity::LEVELS, flat.tables(&[rows, compressed, block])),
        ];
        let root = flat.table(|table| table.links(&links));
        let file = flat.finish(root, schema::IDENTIFIER);
        super::sparse::densify(crate::flat::Table::root(&file).unwrap(), &[3, 4], 1, &[1, 2, 3, 4, 5, 6])
    };
    assert_eq!(densify(&[1, 0, 1]), Some(vec![0, 0, 1, 2, 0, 0, 0, 0, 3, 4, 5, 6]));
    assert_eq!(densify(&[1, 0, 2]), None);
}

#[test]
fn signature_names_metadata_and_attached_files_survive() {
    use std::io::{Cursor, Write};
    let (module, mut extras) =
        super::read_with(chain(&[2], None, &[(19, 1, NO_OPTIONS)]), &Default::default()).unwrap();
    let mut archive = zip::ZipWriter::new(Cursor::new(vec![]));
    archive.start_file("labels.txt", zip::write::SimpleFileOptions::default()).unwrap();
    archive.write_all(b"cat\ndog").unwrap();
    extras.attachments = zip::ZipArchive::new(Cursor::new(archive.finish().unwrap().into_inner().into())).ok();
    extras.metadata =
        vec![("TFLITE_METADATA".into(), "kept".into()), ("OfflineMemoryAllocation".into(), "stale".into())];
    let (inputs, outputs) = (vec![("image".into(), 0)], vec![("scores".into(), 0)]);
    extras.signatures = vec![crate::extras::Signature { key: "classify".into(), function: 0, inputs, outputs }];
    // They also survive the way to another process.
    let extras = serde_json::from_str::<crate::Extras>(&serde_json::to_string(&extras).unwrap()).unwrap();

    let file = crate::write_with(&module, &extras, Default::default()).unwrap().file;
    let (_, again) = super::read_with(file, &Default::default()).unwrap();
    assert_eq!(format!("{:?}", again.signatures), format!("{:?}", extras.signatures));
    assert_eq!(again.metadata, extras.metadata[..1]);
    let labels = std::io::read_to_string(again.attachments.unwrap().by_name("labels.txt").unwrap());
    assert_eq!(labels.unwrap(), "cat\ndog");
}
