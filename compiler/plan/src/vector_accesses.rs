//! Joins the loads and stores of one vector's components, so that a back end makes one access of them.

use dreamc_ir::{Effects, Function, Inst, Op, Value, Values};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// What a back end writes next.
pub enum Joined<'a> {
    /// If the leaf is part of a vector, the load whose result is `first` fetches all of that. It may be this one.
    Load {
        inst: &'a Inst,
        leaf: u32,
        first: Value,
    },
    /// To the element and cell of `inst`: one leaf, or a whole vector that starts at it.
    Store {
        inst: &'a Inst,
        leaf: u32,
        values: Values,
    },
    Other(&'a Inst),
}

/// For the instructions of one region. If an access may reach a leaf through its vector, `component` gives
/// the leaf's position in that, and the vector's length.
pub fn join_accesses<'a>(
    function: &Function,
    insts: &'a [Inst],
    component: impl Fn(&Inst, u32) -> Option<(u32, u32)>,
) -> Vec<Joined<'a>> {
    let stored = |inst: &Inst| match inst.op {
        Op::BufferStore { leaf, .. } => Some((leaf, inst.args[3])),
        _ => None,
    };
    let (mut joined, mut loaded) = (Vec::new(), FxHashMap::default());
    for run in insts.chunk_by(|a, b| stored(a).and(stored(b)).is_some() && a.args[..3] == b.args[..3]) {
        let inst = &run[0];
        if !inst.regions.is_empty() || function.effects(inst).contains(Effects::WRITES_BUFFER) {
            loaded.clear();
        }
        match inst.op {
            Op::BufferLoad { leaf, .. } => {
                let start = leaf - component(inst, leaf).map_or(0, |(position, _)| position);
                let first = *loaded.entry((&inst.args[..], start)).or_insert(inst.results[0]);
                joined.push(Joined::Load { inst, leaf, first });
            }
            Op::BufferStore { .. } => {
                let mut left: BTreeMap<u32, Value> = run.iter().filter_map(stored).collect();
                while let Some((leaf, value)) = left.pop_first() {
                    let mut values = Values::from_slice(&[value]);
                    if let Some((0, len)) = component(inst, leaf)
                        && (1..len).all(|k| left.contains_key(&(leaf + k)))
                    {
                        values.extend((1..len).filter_map(|k| left.remove(&(leaf + k))));
                    }
                    joined.push(Joined::Store { inst, leaf, values });
                }
            }
            _ => joined.push(Joined::Other(inst)),
        }
    }
    joined
}
