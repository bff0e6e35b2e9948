//! `LinearAttention`: attention whose memory is one matrix for each head, in place of all past keys and values.
//!
//! Each token adds the outer product of its key and its value to the matrix, and reads it with its query. A *gated* layer
//! first lets the matrix decay. By the *delta* rule, only the difference from what the key already finds is added.

use planish_ir::{DType, Dim, UnaryOp, Value};

use super::OpRow;
use super::Translator::Many;
use super::heads::split_heads;
use crate::error::{Result, ensure, fault};
use crate::read::node::Node;

pub(super) const OPS: &[OpRow] = &[("LinearAttention", Many(linear_attention))];

fn linear_attention(n: &Node) -> Result<Vec<Value>> {
    n.ignore(&["chunk_size"]);
    let (is_gated, is_delta) = match n.string("update_rule", "gated_delta") {
        "linear" => (false, false),
        "gated" => (true, false),
        "delta" => (false, true),
        "gated_delta" => (true, true),
        other => return Err(fault!("the rule {other:?} is not supported")),
    };
    let (query_heads, key_heads) = (n.count("q_num_heads", None)?, n.count("kv_num_heads", None)?);
    let heads = if n.int("v_num_heads").unwrap_or(0) == 0 { key_heads } else { n.count("v_num_heads", None)? };
    let fits = query_heads.is_multiple_of(key_heads) && heads.is_multiple_of(key_heads);
    ensure!(fits, "its numbers of heads are not multiples of {key_heads}");
    // An input as `[tokens, N, heads, rows, size]`, with `rows` of its own heads for each.
    let by_token = |input: usize, own_heads: usize, rows: usize| {
        let split = split_heads(n, n.input(input)?, own_heads)?;
        let grouped = n.replace_axes(split, 2..3, &[(own_heads / rows).into(), rows.into()])?;
        n.move_axis(grouped, 1, 0)
    };
    let queries = n.repeat_each(by_token(0, query_heads, query_heads / key_heads)?, 2, heads / key_heads)?;
    let keys = n.repeat_each(by_token(1, key_heads, 1)?, 2, heads / key_heads)?;
    let mut sequences = vec![queries, keys, by_token(2, heads, 1)?];
    if is_gated {
        sequences.push(n.swap_last(n.unary(UnaryOp::Exp, by_token(4, heads, 1)?)?)?);
    }
    if is_delta {
        sequences.push(by_token(5, n.size(n.input(5)?, 2)?.max(1), 1)?);
    }

    let (key_shape, value_shape) = (n.shape(keys), n.shape(sequences[2]));
    let memory_shape: Vec<Dim> = [&key_shape[1..3], &key_shape[4..], &value_shape[4..]].concat();
    let empty = || n.broadcast(n.scalar(0.0, DType::F32)?, &memory_shape.clone().into());
    let first = n.optional(3)?.map_or_else(empty, |past| n.reshape(past, memory_shape.clone()))?;
    let results = n.scan(key_shape[0].clone(), &[first], &sequences, |step| {
        let (mut memory, query, key, mut value) = (step[0], step[1], step[2], step[3]);
        if is_gated {
            memory = n.mul(memory, step[4])?;
        }
        if is_delta {
            value = n.mul(n.sub(value, n.matmul(key, memory, 0)?)?, step[step.len() - 1])?;
        }
        memory = n.add(memory, n.mul(n.swap_last(key)?, value)?)?;
        Ok([memory, n.matmul(query, memory, 0)?].into_iter().chain(n.wants(2).then_some(memory)).collect())
    })?;

    let given_scale = Some(n.float("scale", 0.0)).filter(|&scale| scale != 0.0);
    let scale = given_scale.unwrap_or((n.size(keys, 4)? as f32).sqrt().recip());
    let output = n.mul(n.merge_axes(n.move_axis(results[1], 0, 1)?, 2..5)?, scale)?;
    let trajectory = results.get(2).map(|&memories| n.move_axis(memories, 0, 1)).transpose()?;
    Ok([output, results[0]].into_iter().chain(trajectory).collect())
}
