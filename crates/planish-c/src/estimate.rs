use crate::layers::Layers;
use crate::routines::*;
use std::collections::BTreeSet;
pub fn sized(layers: &Layers) -> BTreeSet<Function> {
    let mut all = BTreeSet::new();
    let limit: usize = std::env::var("SIZED").map_or(0, |v| v.parse().unwrap());
    for l in &layers.all { if let Some(r) = &l.routine { if let Kind::Filters(c) = &r.kind { if c.depth <= limit { all.extend(r.sized().cloned()); } } } }
    all
}
