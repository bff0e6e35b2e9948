//! Step 3: a scale and a zero point for each float value.
//!
//! Values that same-scale ops join form a group, found by union-find so that the order of the nodes does not matter.
//! A pinned value, whose scale an op or the source model dictates, joins no group. It offers its scale instead, and
//! where the group cannot take the offer the rewrite requantizes.
//!
//! A value has one scale for the int8 nodes that touch it and one for the int16 nodes. The two are solved apart.

use planish_ir::{BinaryOp, DType, Graph, Node, Op, QuantParams, QuantRule, UnaryOp, Value};

use crate::clipping::TunedRanges;
use crate::{Context, Decision, Error, Range, Result, Statistics, decide, saturation, scores, weights};

/// XNNPACK refuses an op that multiplies its integer result by 256 or more.
const MAX_MULTIPLIER: f32 = 128.0;

/// Widening a group can widen a later one, which a same-scale op may tie to an earlier one. This ends such a cycle.
const MAX_SWEEPS: usize = 16;

/// Steps so much coarser would double the noise of the other half, and so gain nothing.
const MAX_ALIGNING: f32 = std::f32::consts::SQRT_2;

/// 16 bits can spare one, for inputs that go further than the samples did.
const HEADROOM: f32 = 2.0;

pub struct Scales {
    int8: Groups,
    int16: Groups,
}

impl Scales {
    pub fn solve(graph: &Graph, decisions: &[Decision], statistics: &Statistics, context: &Context) -> Result<Self> {
        let seen = || graph.values().map(|value| statistics.range(value));
        let tuned = context.effort.tunes_ranges().then(|| TunedRanges::of(graph, statistics));
        let mut narrow: Vec<_> = tuned.as_ref().map_or_else(|| seen().collect(), |tuned| tuned.ranges.clone());
        let roomy =
            |(range, bounds): (Option<Range>, Range)| range.map(|range| range.times(HEADROOM).clipped_to(bounds));
        let mut wide: Vec<_> = seen().zip(saturation::bounds(graph)).map(roomy).collect();
        // The sigmoids in a loop's body are gates.
        let needs = if context.caller_inputs > 0 { scores::needed_ranges(graph) } else { vec![] };
        for ((needed, narrow), wide) in needs.into_iter().zip(&mut narrow).zip(&mut wide) {
            for range in [narrow, wide].into_iter().flatten() {
                *range = needed.map_or(*range, |needed| range.union(needed));
            }
        }
        Ok(Self {
            int8: Groups::solve(
                graph,
                decisions,
                DType::I8,
                context.symmetric,
                tuned.as_ref().filter(|_| statistics.has_halves()),
                narrow,
            )?,
            int16: Groups::solve(graph, decisions, DType::I16, false, None, wide)?,
        })
    }

    /// For the nodes that compute in `dtype`.
    pub fn of(&self, dtype: DType) -> &Groups {
        if dtype == DType::I16 { &self.int16 } else { &self.int8 }
    }
}

#[derive(Clone)]
struct ScaleGroup {
    /// The next value towards the group's root. Only the root's other fields count.
    parent: usize,
    range: Range,
    params: QuantParams,
    pinned: bool,
}

/// Groups by [`Value::index`]. Constants are in none: each use quantizes its own copy.
pub struct Groups {
    dtype: DType,
    /// Whether 8-bit values go without a zero point. Those of 16 bits always do.
    symmetric: bool,
    groups: Vec<ScaleGroup>,
}

impl Groups {
    fn solve(
        graph: &Graph,
        decisions: &[Decision],
        dtype: DType,
        symmetric: bool,
        tuned: Option<&TunedRanges>,
        mut ranges: Vec<Option<Range>>,
    ) -> Result<Self> {
        let params = Range::ZERO.params(dtype, 0.0, symmetric);
        let alone = |parent| ScaleGroup { parent, range: Range::ZERO, params, pinned: false };
        let mut scales = Self { dtype, symmetric, groups: (0..graph.value_count()).map(alone).collect() };
        let decided = || graph.nodes().iter().zip(decisions);
        let nodes: Vec<_> = decided().filter(|pair| pair.1.dtype() == Some(dtype)).map(|pair| pair.0).collect();
        let dissolved: Vec<_> = decided().filter(|pair| *pair.1 == Decision::Dissolve).map(|pair| pair.0).collect();

        scales.pin(graph, &nodes, &dissolved);
        let mut offers = scales.join(graph, &nodes);
        // Other samples look up other entries, select other constants, and slice more of a table of positions.
        let varies = |node: &Node| node.op.info().selector.is_some() || matches!(node.op, Op::Slice { .. });
        for node in nodes.iter().filter(|node| varies(node)) {
            let constants = decide::data_inputs(node).filter_map(|input| Range::of(graph.constant(input)?.values()));
            if let Some(range) = &mut ranges[node.result().index()] {
                *range = constants.fold(*range, Range::union);
            }
        }
        let uses = graph.use_counts();
        // A value that only a quantize reads is clipped to that node's type anyway.
        for node in dissolved.iter().filter(|node| node.op == Op::Quantize && uses[node.inputs[0].index()] == 1) {
            if let (Some(params), x) = (QuantParams::of(&graph.ty(node.result()).elem()), node.inputs[0]) {
                ranges[x.index()] = ranges[x.index()].map(|range| range.clipped_to(params.into()));
                offers.extend((params.dtype == dtype).then_some((x, params)));
            }
        }
        scales.cover(&ranges, offers);
        if let Some(tuned) = tuned {
            scales.add_spare_room(tuned);
            scales.align_grids(&nodes);
        }
        scales.bound_multipliers(graph, &nodes)?;
        Ok(scales)
    }

    pub fn params(&self, value: Value) -> QuantParams {
        self.groups[self.root(value.index())].params
    }

    /// How a node reads one of its inputs, other than weights and biases.
    pub fn operand_params(&self, graph: &Graph, node: &Node, input: Value) -> Result<QuantParams> {
        if node.op.info().quant == QuantRule::SameScale {
            return Ok(self.params(node.result()));
        }
        let Some(constant) = graph.constant(input) else { return Ok(self.params(input)) };
        let range =
            Range::of(constant.values()).ok_or_else(|| Error::ConstantNotFinite { node: node.name.to_string() })?;
        // Runtimes treat a constant matrix as weights, which have no zero point.
        Ok(match node.op {
            Op::MatMul { .. } => range.symmetric_params(self.dtype),
            _ => range.params(self.dtype, 0.0, self.symmetric),
        })
    }

    /// The same for all values of a group, by [`Value::index`].
    pub fn root(&self, mut index: usize) -> usize {
        while self.groups[index].parent != index {
            index = self.groups[index].parent;
        }
        index
    }

    fn group(&mut self, index: usize) -> &mut ScaleGroup {
        let root = self.root(index);
        self.groups[index].parent = root;
        &mut self.groups[root]
    }

    fn pin(&mut self, graph: &Graph, nodes: &[&Node], dissolved: &[&Node]) {
        let dtype = self.dtype;
        let fixed = nodes.iter().filter_map(|node| match node.op.info().quant {
            QuantRule::Fixed { zero_point, .. } if self.symmetric && zero_point != 0 => None,
            QuantRule::Fixed { scale, zero_point } if dtype == DType::I8 => {
                Some((node.result(), QuantParams { dtype, scale, zero_point }))
            }
            QuantRule::Fixed { .. } if node.op != Op::LogSoftmax => {
                Some((node.result(), QuantParams { dtype, scale: 1.0 / 32768.0, zero_point: 0 }))
            }
            _ => None,
        });
        let trained = dissolved
            .iter()
            .filter_map(|node| Some((node.result(), QuantParams::of(&graph.ty(node.inputs[0]).elem())?)));
        for (value, params) in fixed.chain(trained).filter(|(_, params)| params.dtype == dtype).collect::<Vec<_>>() {
            let group = self.group(value.index());
            (group.params, group.pinned) = (params, true);
        }
    }

    /// Forms the groups, and returns the scales that pinned inputs offer to them.
    fn join(&mut self, graph: &Graph, nodes: &[&Node]) -> Vec<(Value, QuantParams)> {
        let mut offers = vec![];
        for node in nodes.iter().filter(|node| node.op.info().quant == QuantRule::SameScale) {
            for input in decide::data_inputs(node).filter(|&input| graph.constant(input).is_none()) {
                if self.group(input.index()).pinned {
                    offers.push((node.result(), self.params(input)));
                } else {
                    self.group(node.result().index()).parent = self.root(input.index());
                }
            }
        }
        offers
    }

    /// Gives each group the finest offer that covers its values, or else a scale of its own.
    fn cover(&mut self, ranges: &[Option<Range>], mut offers: Vec<(Value, QuantParams)>) {
        let symmetric = self.symmetric;
        for (index, range) in ranges.iter().enumerate() {
            let group = self.group(index);
            if let Some(range) = range.filter(|_| !group.pinned) {
                group.range = group.range.union(range);
                group.params = group.range.params(group.params.dtype, 0.0, symmetric);
            }
        }
        offers.sort_by(|(_, a), (_, b)| a.scale.total_cmp(&b.scale).then(a.zero_point.cmp(&b.zero_point)));
        for (value, params) in offers {
            let group = self.group(value.index());
            if !group.pinned && group.range.is_covered_by(params) {
                (group.params, group.pinned) = (params, true);
            }
        }
    }

    fn add_spare_room(&mut self, tuned: &TunedRanges) {
        let mut ranges: Vec<Range> = self.groups.iter().map(|group| group.range).collect();
        tuned.add_spare_room(|index| self.root(index), &mut ranges);
        for (group, range) in
            self.groups.iter_mut().zip(ranges).filter(|(group, range)| !group.pinned && group.range != *range)
        {
            (group.range, group.params) = (range, range.params(self.dtype, 0.0, self.symmetric));
        }
    }

    /// PReLU leaves about half of its input as it is. That half is not rounded again if a step of the input is a whole number
    /// of the result's.
    fn align_grids(&mut self, nodes: &[&Node]) {
        let symmetric = self.symmetric;
        let is_leaky =
            |node: &&&Node| matches!(node.op, Op::Binary(BinaryOp::Prelu) | Op::Unary(UnaryOp::LeakyRelu { .. }));
        for node in nodes.iter().filter(is_leaky) {
            let input_scale = self.params(node.inputs[0]).scale;
            let group = self.group(node.result().index());
            let aligned = input_scale / (input_scale / group.params.scale).floor();
            if !group.pinned && aligned <= MAX_ALIGNING * group.params.scale {
                group.params = group.range.params(group.params.dtype, aligned, symmetric);
            }
        }
    }

    /// Widens results that are much finer than the integers that they are computed from.
    fn bound_multipliers(&mut self, graph: &Graph, nodes: &[&Node]) -> Result<()> {
        let symmetric = self.symmetric;
        for _ in 0..MAX_SWEEPS {
            let mut settled = true;
            for node in nodes {
                let min_scale = self.integer_unit(graph, node)? / MAX_MULTIPLIER;
                let group = self.group(node.result().index());
                if !group.pinned && group.params.scale < min_scale {
                    (group.params, settled) = (group.range.params(group.params.dtype, min_scale, symmetric), false);
                }
            }
            if settled {
                break;
            }
        }
        Ok(())
    }

    /// The largest real value of one step of the integer that a node rescales to its result.
    fn integer_unit(&self, graph: &Graph, node: &Node) -> Result<f32> {
        let scale = |position: usize| Ok::<_, Error>(self.operand_params(graph, node, node.inputs[position])?.scale);
        Ok(match (node.op.info().quant, &node.op) {
            (QuantRule::Weighted, _) => weights::accumulator_unit(graph, node, scale(0)?)?,
            (QuantRule::Free, Op::Binary(BinaryOp::Mul) | Op::MatMul { .. }) => scale(0)? * scale(1)?,
            (QuantRule::Free, Op::Binary(_)) => scale(0)?.max(scale(1)?),
            (QuantRule::Free, _) => scale(0)?,
            _ => 0.0,
        })
    }
}
