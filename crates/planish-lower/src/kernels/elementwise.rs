//! Steps with no anchor: arithmetic, conversions, copies and fills.

use crate::{Extent, Spec};
use planish_ir::Size;
use planish_kernel::{Builder, Goal};

use crate::kernels::cursor::{Axis, Blocks, Cursor, collapse};
use crate::kernels::store::{Site, store};

pub fn whole(b: &mut Builder, spec: &Spec) {
    let start = Cursor::start(b, spec);
    cover(b, spec, &start, &Axis::all(spec));
}

/// Each axis outside the last open one is a loop with an open stride in the `dense` argument.
pub fn repack(b: &mut Builder, spec: &Spec, dense: usize) {
    let (mut axes, mut stride) = (Axis::all(spec), Size::from(spec.args[dense].storage.elem.bytes()));
    for axis in axes.iter_mut().rev() {
        axis.set_stride(dense, stride.clone());
        stride = stride * &axis.count;
    }
    let (outer, inner) =
        axes.split_at(axes.iter().rposition(|axis| axis.open_stride.is_some()).map_or(0, |last| last + 1));
    Cursor::start(b, spec).nest(b, outer, |b, at| cover(b, spec, at, inner));
}

/// Covers a slab at both ends of each axis. Each leaves out what the slabs of earlier axes took.
pub fn border(b: &mut Builder, spec: &Spec, pads: &[(usize, usize)]) {
    let (mut corner, mut axes) = (Cursor::start(b, spec), Axis::all(spec));
    for (index, &(before, after)) in pads.iter().enumerate() {
        let axis = axes[index].clone();
        for (start, count) in [(Size::ZERO, before), (&axis.count - after, after)] {
            axes[index].count = count.into();
            let slab = corner.moved_by(b, &axis, &start);
            cover(b, spec, &slab, &axes);
        }
        axes[index].count = &axis.count - before - after;
        corner = corner.moved(&axis, before);
    }
}

fn cover(b: &mut Builder, spec: &Spec, start: &Cursor, axes: &[Axis]) {
    let mut outer = collapse(axes);
    let inner = outer.pop().unwrap_or_else(|| Axis::single(spec));
    let is_gathered = |arg: usize| ![0, spec.args[arg].storage.elem.bytes() as i64].contains(&inner.strides[arg]);
    // A gather takes a cycle for each lane, used or not. That pays only where a whole vector then has work to do.
    let gathers_in_vain =
        (0..spec.args.len()).any(is_gathered) && (inner.count.most() <= 4 || spec.formula.terms.len() == 1);
    let is_scalar = spec.formula.is_scalar() || gathers_in_vain;
    let width = if is_scalar { 1 } else { Site::widest(b, spec, &inner, 0..spec.args.len()) };
    // Four vectors of bytes fill one register. C is compiled for size.
    let block = if b.cpu().target().goal == Goal::Memory { width } else { 4 * width };
    start.nest(b, &outer, |b, at| {
        at.blocks(b, &inner, Blocks::Full(block), |b, at, elements| {
            store(b, Site::run(spec, &inner, at, elements, width).into_iter().map(|site| (site, None)));
        });
    });
}
