//! Keeps a program's constants within a budget of bytes.
//!
//! For speed, a layer may store its weights larger than the model has them: up to four times for Winograd's algorithm, and
//! twice where bytes are widened ahead of time. A *compact* layer does neither. What the larger form gains goes with the
//! layer's products, and what it costs with its weights. So the early layers of a network, which have many pixels and few
//! weights, gain much for little. The budget goes to the layers with the most products for each added byte, as in the
//! greedy answer to the knapsack problem.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use planish_ir::{DType, Graph, Tensor};
use planish_kernel::{Cpu, Program, Space};

use crate::{Anchor, Choices, Error, Extent, Home, Plan, Scheme, Storage, WEIGHTS, generate, plan_with};

/// What [`fit_constants`] found.
pub struct Fit {
    /// For [`Choices::compact_layers`].
    pub compact_layers: BTreeSet<String>,
    /// The constants that are left. They pass the budget if even compact layers do.
    pub bytes: usize,
}

/// Picks the layers to keep compact. The answer holds for any number of threads, so that no result depends on that.
pub fn fit_constants(graph: &Graph, cpu: Cpu, budget: usize) -> Result<Fit, Error> {
    let measure = |choices: &Choices| Ok(layer_costs(&generate(&plan_with(graph, cpu, choices)?)));
    let total = |costs: &BTreeMap<String, Cost>| costs.values().map(|cost| cost.bytes).sum::<usize>();
    let fast = measure(&Choices::default())?;
    if total(&fast) <= budget {
        return Ok(Fit { compact_layers: BTreeSet::new(), bytes: total(&fast) });
    }
    let all_compact = Choices { compact_layers: fast.keys().cloned().collect(), ..Choices::default() };
    let compact = measure(&all_compact)?;
    let added_bytes = |(layer, cost): (&String, &Cost)| {
        let least = compact.get(layer)?.bytes;
        (cost.bytes > least).then(|| (layer.clone(), cost.bytes - least))
    };
    let mut growing: Vec<(String, usize)> = fast.iter().filter_map(added_bytes).collect();
    let worth = |(layer, added): &(String, usize)| fast[layer].macs as f64 / *added as f64;
    growing.sort_by(|a, b| worth(b).total_cmp(&worth(a)));

    let mut fit = Fit { compact_layers: all_compact.compact_layers, bytes: total(&compact) };
    for (layer, added) in growing {
        // Layers that share weights are stored once only while all of them pack those alike.
        if fit.bytes + added <= budget && !compact[&layer].shares_weights {
            fit.compact_layers.remove(&layer);
            fit.bytes += added;
        }
    }
    Ok(fit)
}

#[derive(Default)]
struct Cost {
    bytes: usize,
    macs: u64,
    shares_weights: bool,
}

/// Equal pieces are merged as a program is linked, so each counts for the first layer that reads it.
fn layer_costs(program: &Program) -> BTreeMap<String, Cost> {
    let mut costs: BTreeMap<String, Cost> = BTreeMap::new();
    let (mut ends, mut first_readers) = (HashSet::new(), BTreeMap::new());
    for call in &program.calls {
        costs.entry(call.layer.clone()).or_default().macs += call.macs;
        for (arg, region) in call.args.iter().enumerate() {
            // Every view of a piece reaches to its end.
            let end = region.offset + region.bytes;
            if region.space != Space::Constants || !ends.insert(end) {
                continue;
            }
            let piece = &program.constants[region.offset..end];
            let is_known = first_readers.contains_key(piece);
            let first: &String = first_readers.entry(piece).or_insert(&call.layer);
            let cost = costs.get_mut(first).expect("each call's layer has a cost");
            match is_known {
                true => cost.shares_weights |= arg == WEIGHTS && call.macs > 0,
                false => cost.bytes += piece.len().next_multiple_of(program.cpu.target().alignment),
            }
        }
    }
    costs
}

/// Gives these layers their weights in the narrowest type that their kernels can widen in registers.
pub(crate) fn make_compact(plan: &mut Plan, layers: &BTreeSet<String>) {
    for step in plan.steps.iter_mut().filter(|step| layers.contains(&*step.name)) {
        let Anchor::Contraction(contraction) = &mut step.spec.anchor else { continue };
        let Home::Weights { filter, .. } = &mut plan.buffers[step.args[WEIGHTS].buffer.0].home else { continue };
        contraction.is_compact = true;
        // The zeros that pad an odd run would not stay zeros.
        let has_even_runs = contraction.depth.typical().is_multiple_of(2);
        let narrower = match (contraction.scheme, filter.dtype()) {
            (Scheme::Plain, DType::F32) => filter.halved().map(|halves| (halves, 0)),
            (Scheme::I16Pairs | Scheme::I16ByElement, DType::I16) if has_even_runs => shifted_to_bytes(filter),
            _ => None,
        };
        if let Some((narrower, offset)) = narrower {
            step.spec.args[WEIGHTS].storage = Storage { offset, ..narrower.dtype().into() };
            *filter = narrower;
        }
    }
}

/// Unsigned weights have 9 bits once their zero point is taken off, but span only 8. Gives the bytes, and what was added.
fn shifted_to_bytes(filter: &Tensor) -> Option<(Tensor, i32)> {
    let weights = filter.values::<i16>();
    let offset = i32::from(i8::MIN) - i32::from(*weights.iter().min()?);
    let bytes: Option<Vec<i8>> = weights.iter().map(|&weight| i8::try_from(i32::from(weight) + offset).ok()).collect();
    // A kernel takes the offset off in halves of a lane, which a large one would overflow.
    Some((Tensor::new(filter.dims(), bytes.filter(|_| offset.abs() <= 256)?), offset))
}
