//! Step 2: what each node computes in.

use std::collections::{BTreeMap, BTreeSet};

use planish_ir::{DType, Graph, Node, Op, QuantRule, UnaryOp, Value};

use crate::exact::{self, Reason};
use crate::{Context, Destination, Form, Precision, Recipe, Statistics, Warning, compress};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Int8,
    Int16,
    /// A layer that multiplies 8-bit integers, and gives floats.
    Product,
    /// A lookup in 8-bit rows, which gives floats.
    NarrowRows,
    /// A float layer that will round its input as it runs. It is kept, once its channels are equalised.
    Dynamic,
    /// The node's types stay as they are: it is not a float op, or it must remain one.
    Keep,
    /// The node only converts between a float and a quantized type. The rewrite converts where it is still needed.
    Dissolve,
}

impl Decision {
    /// What the node's float inputs and its result are stored as, if they are quantized.
    pub fn dtype(self) -> Option<DType> {
        match self {
            Self::Int8 => Some(DType::I8),
            Self::Int16 => Some(DType::I16),
            Self::Product | Self::NarrowRows | Self::Dynamic | Self::Keep | Self::Dissolve => None,
        }
    }

    pub fn is_integer(self) -> bool {
        self.dtype().is_some()
    }

    pub fn is_product(self) -> bool {
        self == Self::Product
    }

    /// Whether the node reads integers whose scales come from the samples.
    pub fn is_calibrated(self) -> bool {
        self.is_integer() || self.is_product()
    }

    pub fn multiplies_integers(self) -> bool {
        self.is_calibrated() || self == Self::Dynamic
    }
}

/// What the recipe asks for, or else the nearest that the destination has. More bits are tried before fewer.
pub fn precision(graph: &Graph, node: &Node, recipe: &Recipe, destination: Destination) -> Precision {
    use Precision::{Float, Int8, Int16x8};
    let wanted = match recipe.precision(node) {
        Precision::Dynamic | Precision::WeightInt4 if exact::filters_spectrum(graph, node) => Float,
        wanted => wanted,
    };
    let others = if wanted == Int8 { [Int16x8, Float, Int8] } else { [Float, Int16x8, Int8] };
    [wanted].into_iter().chain(others).find(|&precision| destination(graph, node, precision)).unwrap_or(wanted)
}

/// What the recipe asks of each node, in order.
pub fn by_recipe(graph: &Graph, context: &Context) -> Vec<Decision> {
    let uses = graph.use_counts();
    let decision = |node: &Node| {
        let is_float = |value: &Value| graph.ty(*value).dtype == DType::F32;
        let converts = match node.op {
            Op::Quantize => is_float(&node.inputs[0]) && graph.constant(node.inputs[0]).is_none(),
            Op::Dequantize => graph.ty(node.inputs[0]).uniform_quant().is_some(),
            _ => false,
        };
        let has_rule = !matches!(node.op.info().quant, QuantRule::Never | QuantRule::Boundary);
        if converts {
            return Decision::Dissolve;
        } else if !has_rule || !data_inputs(node).all(|input| is_float(&input)) {
            return Decision::Keep;
        }
        match precision(graph, activated(graph, &uses, node).unwrap_or(node), context.recipe, context.destination) {
            Precision::Int8 => Decision::Int8,
            Precision::Int16x8 => Decision::Int16,
            Precision::Dynamic if compress::rounds_input(graph, node) => Decision::Dynamic,
            _ => Decision::Keep,
        }
    };
    graph.nodes().iter().map(decision).collect()
}

/// What each node gets of what was `wanted`, and a warning for each reason that keeps some in float. With statistics,
/// more may stay in float, and never fewer.
pub fn decide(
    graph: &Graph,
    wanted: &[Decision],
    statistics: Option<&Statistics>,
    context: &Context,
) -> (Vec<Decision>, Vec<Warning>) {
    let reasons = exact::reasons(graph, wanted, statistics, context);
    let granted =
        wanted.iter().zip(&reasons).map(|(&wish, reason)| if reason.is_some() { Decision::Keep } else { wish });
    let mut decisions: Vec<_> = granted.collect();
    keep_feeders_wide(graph, &mut decisions);
    keep_followers_wide(graph, &mut decisions, context);
    keep_activations_with_their_layers(graph, &reasons, &mut decisions);

    let mut kept = BTreeMap::<_, Vec<_>>::new();
    for ((node, reason), decision) in graph.nodes().iter().zip(reasons).zip(&decisions) {
        let lacks_form = has_no_integer_form(node) && context.recipe.precision(node).is_integer();
        let reason = if lacks_form { Some(Reason::NoIntegerForm) } else { reason };
        // In planish's own code, only a layer's staying in float is news.
        let is_expected = context.rounds_only_products() && node.op.info().quant != QuantRule::Weighted;
        if let Some(reason) = reason.filter(|_| !decision.is_integer() && !is_expected) {
            kept.entry(reason).or_default().push(&node.name);
        }
    }
    let warning = |(reason, names): (Reason, Vec<&std::sync::Arc<str>>)| {
        let others = BTreeSet::from_iter(&names).len() - 1;
        Warning::KeptFloat { node: names[0].to_string(), others, reason: reason.explanation() }
    };
    (decisions, kept.into_iter().map(warning).collect())
}

/// If `node` is a clamp, and the only reader of another node's result: that node.
pub fn activated<'g>(graph: &'g Graph, uses: &[usize], node: &Node) -> Option<&'g Node> {
    let x = *node.inputs.first()?;
    graph.producer(x).filter(|_| matches!(node.op, Op::Clamp { .. }) && uses[x.index()] == 1)
}

/// An integer node and its clamp run as one. But a clamp that guards an exact value needs its true bounds, unless it is a
/// ReLU: 0 is exact at any scale.
fn keep_activations_with_their_layers(graph: &Graph, reasons: &[Option<Reason>], decisions: &mut [Decision]) {
    let (uses, mut made) = (graph.use_counts(), vec![Decision::Keep; graph.value_count()]);
    for ((node, reason), decision) in graph.nodes().iter().zip(reasons).zip(decisions) {
        let before = node.inputs.first().map_or(Decision::Keep, |x| made[x.index()]);
        let is_relu = matches!(node.op, Op::Clamp { min, max } if min.0 == 0.0 && max.0 >= 6.0);
        if before.is_integer() && activated(graph, &uses, node).is_some() && (is_relu || reason.is_none()) {
            *decision = before;
        }
        made[node.result().index()] = *decision;
    }
}

/// All inputs but indexes and conditions.
pub fn data_inputs(node: &Node) -> impl Iterator<Item = Value> {
    let selector = node.op.info().selector;
    node.inputs.iter().enumerate().filter(move |&(index, _)| selector != Some(index)).map(|(_, &input)| input)
}

/// The constant that a node looks entries up in.
pub fn table(graph: &Graph, node: &Node) -> Option<Value> {
    node.inputs.first().copied().filter(|&table| node.op.info().selector == Some(1) && graph.constant(table).is_some())
}

fn has_no_integer_form(node: &Node) -> bool {
    matches!(node.op, Op::LayerNorm { .. } | Op::RmsNorm { .. } | Op::Attention { .. })
}

/// Ops without weights stay in float if all that they feed is a norm. Rounding would save little there, and cost most,
/// since a residual sum has outliers.
fn keep_feeders_wide(graph: &Graph, decisions: &mut [Decision]) {
    let (uses, mut wide_reads) = (graph.use_counts(), vec![0; graph.value_count()]);
    for (node, decision) in graph.nodes().iter().zip(decisions).rev() {
        let has_weights = matches!(node.op, Op::MatMul { .. })
            || node.op.info().quant == QuantRule::Weighted
            || table(graph, node).is_some();
        let result = node.result().index();
        let read_wide = match node.op {
            Op::LayerNorm { .. } | Op::RmsNorm { .. } => &node.inputs[..],
            _ if decision.is_integer()
                && !has_weights
                && graph.ty(node.result()).dtype == DType::F32
                && wide_reads[result] == uses[result] =>
            {
                *decision = Decision::Keep;
                &node.inputs
            }
            _ => &[],
        };
        read_wide.iter().for_each(|input| wide_reads[input.index()] += 1);
    }
}

/// A model that needs floats anyway also keeps its smooth activations in them, with the arithmetic that follows, and so
/// does an ONNX file. That spares several roundings, and each side of such a stretch gets factors of its own.
///
/// Nor is anything rounded only to be compared or ranked.
fn keep_followers_wide(graph: &Graph, decisions: &mut [Decision], context: &Context) {
    use UnaryOp::{Gelu, GeluTanh, HardSwish, Silu};
    let is_mixed = matches!(context.form, Form::Qdq) || graph.nodes().iter().any(has_no_integer_form);
    let (mut is_wide, mut is_narrow) = (vec![false; graph.value_count()], vec![false; graph.value_count()]);
    for (node, decision) in graph.nodes().iter().zip(decisions) {
        let follows = match node.op {
            Op::Unary(HardSwish | Silu | Gelu | GeluTanh) => is_mixed,
            Op::Binary(_) => node.inputs.iter().any(|input| is_wide[input.index()]),
            _ if node.op.info().quant == QuantRule::PlainResult => {
                !node.inputs.iter().all(|&input| is_narrow[input.index()] || graph.constant(input).is_some())
            }
            _ => false,
        };
        if follows && decision.is_integer() {
            *decision = Decision::Keep;
        }
        is_wide[node.result().index()] = follows || has_no_integer_form(node);
        is_narrow[node.result().index()] = !matches!(decision, Decision::Keep | Decision::Dynamic);
    }
}
