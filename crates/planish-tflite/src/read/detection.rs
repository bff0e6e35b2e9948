//! Non-maximum suppression, and the custom op that ends an SSD detector. Unused places of a result hold zeros.

use planish_import::{Suppression, Taken};
use planish_ir::{BinaryOp, DType, Expr, ExprBuilder, Extreme, Op, ReduceOp, Span, Tensor, UnaryOp, Value};

use super::{Operator, Reader, size};
use crate::builtin::Builtin;
use crate::error::{Result, fault};
use crate::flex;

pub(super) const NAME: &str = "TFLite_Detection_PostProcess";

fn top(x: Expr<'_>, k: usize) -> Expr<'_> {
    x.apply(Op::TopK { k, extreme: Extreme::Largest }, &[])
}

struct Detector {
    classes: usize,
    max_detections: usize,
    classes_per_detection: usize,
    /// If each class is suppressed by itself.
    detections_per_class: Option<usize>,
    score_threshold: f32,
    iou_threshold: f32,
    /// What the encoded y, x, height and width were multiplied by.
    scales: Vec<f32>,
}

impl Detector {
    fn new(options: &[u8]) -> Result<Self> {
        let number = |key: &str| flex::number(options, key)?.ok_or_else(|| fault!("lacks the option `{key}`"));
        let positive = |key: &str| match size(number(key)? as i64)? {
            0 => Err(fault!("the option `{key}` is 0")),
            count => Ok(count),
        };
        let is_per_class = flex::number(options, "use_regular_nms")?.is_some_and(|flag| flag != 0.0);
        let per_class = flex::number(options, "detections_per_class")?.unwrap_or(100.0) as i64;
        let scales = ["y_scale", "x_scale", "h_scale", "w_scale"].into_iter().map(|key| Ok(number(key)? as f32));
        Ok(Self {
            classes: positive("num_classes")?,
            max_detections: positive("max_detections")?,
            classes_per_detection: positive("max_classes_per_detection")?,
            detections_per_class: is_per_class.then_some(size(per_class)?),
            // A score that equals the threshold counts.
            score_threshold: (number("nms_score_threshold")? as f32).next_down(),
            iou_threshold: number("nms_iou_threshold")? as f32,
            scales: scales.collect::<Result<_>>()?,
        })
    }

    /// From `[n, 4]` offsets and anchors, both a centre and a size, to two corners.
    fn decode<'s>(&self, offsets: Expr<'s>, anchors: Expr<'s>) -> Expr<'s> {
        let offsets = offsets / offsets.constant(Tensor::vector(self.scales.clone()));
        let pair = |of: Expr<'s>, start| of.slice(vec![Span::ALL, Span::run(start, 2)]);
        let centre = pair(offsets, 0) * pair(anchors, 2) + pair(anchors, 0);
        let half = pair(offsets, 2).unary(UnaryOp::Exp) * 0.5 * pair(anchors, 2);
        (centre - half).apply(Op::Concat { axis: 1 }, &[centre + half])
    }

    fn suppress<'s>(&self, boxes: Expr<'s>, scores: Expr<'s>, limit: usize) -> Expr<'s> {
        let (iou_threshold, score_threshold) = (self.iou_threshold.into(), self.score_threshold.into());
        boxes.apply(Op::NonMaxSuppression { limit, iou_threshold, score_threshold }, &[scores])
    }

    /// The anchor of each detection or -1, then its classes and their scores, with a row for each detection.
    fn detect<'s>(&self, boxes: Expr<'s>, scores: Expr<'s>, anchor_count: usize) -> [Expr<'s>; 3] {
        let rows = self.max_detections;
        let Some(limit) = self.detections_per_class else {
            let best = scores.reduce(ReduceOp::Max, [1]).reshape([anchor_count]);
            let anchors = self.suppress(boxes, best, rows);
            let scores = scores.gather(0, anchors);
            let classes = top(scores, self.classes_per_detection);
            return [anchors, classes, scores.apply(Op::GatherElements { axis: 1 }, &[classes])];
        };
        let limit = limit.max(1);
        let scores = scores.transpose([1, 0]);
        let anchors = self.suppress(boxes.broadcast([self.classes, anchor_count, 4]), scores, limit);
        let scores = scores.apply(Op::GatherElements { axis: 1 }, &[anchors]);
        let scores = anchors.less(0.0).select(scores.number(f32::MIN.into()), scores);
        let found = self.classes * limit;
        let listed = |of: Expr<'s>, filler: f32| {
            of.reshape([found])
                .apply(Op::Pad { pads: vec![(0, rows.saturating_sub(found))], value: filler.into() }, &[])
        };
        let (anchors, scores) = (listed(anchors, -1.0), listed(scores, f32::MIN));
        let order = top(scores, rows);
        [
            anchors.gather(0, order),
            (order / limit as f64).reshape([rows, 1]),
            scores.gather(0, order).reshape([rows, 1]),
        ]
    }
}

impl Reader<'_> {
    /// Gives boxes, classes, scores and their count.
    pub(super) fn detection(&mut self, inputs: &[Value], options: &[u8]) -> Result<Vec<Value>> {
        let detector = Detector::new(options)?;
        let inputs = inputs.iter().map(|&input| self.widened(input)).collect::<Result<Vec<_>>>()?;
        let dims = inputs.iter().map(|&input| self.dims(input)).collect::<Result<Vec<_>>>()?;
        let misfit = || fault!("inputs of shapes {dims:?} do not fit its options");
        let &[&[1, anchor_count, width], &[1, _, labels], _] = &dims.iter().map(Vec::as_slice).collect::<Vec<_>>()[..]
        else {
            return Err(misfit());
        };
        let background = labels.checked_sub(detector.classes).ok_or_else(misfit)?;
        let (rows, columns) = (detector.max_detections, detector.classes_per_detection);
        if detector.detections_per_class.is_some() && columns > 1 {
            return Err(fault!("suppresses each class by itself, so it cannot give several for one detection"));
        }
        Ok(ExprBuilder::write(self.builder(), &inputs, |inputs| {
            let offsets = inputs[0].reshape([anchor_count, width]).slice(vec![Span::ALL, Span::run(0, 4)]);
            let scores = inputs[1].reshape([anchor_count, labels]);
            let scores = scores.slice(vec![Span::ALL, Span::run(background, detector.classes)]);
            let boxes = detector.decode(offsets, inputs[2]);
            let [anchors, classes, scores] = detector.detect(boxes, scores, anchor_count);
            let is_used = anchors.number(-1.0).less(anchors);
            let boxes = is_used.reshape([rows, 1]).select(boxes.gather(0, anchors), 0.0);
            let boxes = boxes.reshape([rows, 1, 4]).broadcast([rows, columns, 4]).reshape([1, rows * columns, 4]);
            let [classes, scores] = [classes.cast(DType::F32), scores]
                .map(|table| is_used.reshape([rows, 1]).select(table, 0.0).reshape([1, rows * columns]));
            Ok(vec![boxes, classes, scores, is_used.cast(DType::F32).reduce(ReduceOp::Sum, [0])])
        })?)
    }

    /// Gives indexes, their scores if it is the later op, and their count.
    pub(super) fn suppress_overlaps(&mut self, operator: &Operator) -> Result<Vec<Value>> {
        let gives_scores = operator.op == Builtin::NonMaxSuppressionV5;
        let softness = if gives_scores { self.number(operator, 5)?.max(0.0) as f32 } else { 0.0 };
        // An overlap that equals the threshold suppresses.
        let threshold = (self.number(operator, 3)? as f32).next_down();
        let overlap = self.emitter.constant(Tensor::scalar(threshold));
        let (limit, score) = (size(self.integer(operator, 2)?)?, self.sizes_operand(operator, 4)?);
        let rule = Suppression { limit, overlap, score: self.emitter.reshape(score, [])?, softness };
        let (boxes, scores, emitter) = (self.operand(operator, 0)?, self.operand(operator, 1)?, &self.emitter);
        let Taken { indexes, scores } = emitter.suppress(boxes, scores, &rule)?;
        let listed = [emitter.binary(BinaryOp::Max, indexes, 0.0)?].into_iter().chain(gives_scores.then_some(scores));
        Ok(listed.chain([emitter.count_taken(indexes)?]).collect())
    }
}
