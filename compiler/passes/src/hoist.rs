//! Moves what a loop computes again and again to just before it.

use crate::Settings;
use dreamc_ir::{Effects, Function, Inst, Op, Region, Value};
use rustc_hash::FxHashSet;

pub fn hoist_invariants(function: &mut Function, settings: Settings) {
    let mut body = std::mem::take(&mut function.body);
    let harmless = if settings.keep_faults { Effects::empty() } else { Effects::FAULTS };
    hoist(&mut body, &|inst| {
        // A place or an object would keep its owner alive for longer.
        let scalar = inst.results.iter().all(|&result| function.ty(result).as_scalar().is_some());
        scalar && inst.regions.is_empty() && harmless.contains(function.effects(inst))
    });
    function.body = body;
}

fn hoist(region: &mut Region, movable: &impl Fn(&Inst) -> bool) {
    for mut inst in std::mem::take(&mut region.insts) {
        inst.regions.iter_mut().for_each(|inner| hoist(inner, movable));
        if inst.is_loop() {
            let (decider, body) = (inst.decider(), &mut inst.regions[0]);
            let mut varying: FxHashSet<Value> = body.params.iter().copied().collect();
            let mut is_invariant = |inner: &mut Inst| {
                let invariant = movable(inner) && !inner.args.iter().any(|arg| varying.contains(arg));
                if !invariant {
                    varying.extend(inner.results.iter().copied());
                }
                invariant
            };
            region.insts.extend(body.insts.extract_if(.., &mut is_invariant));
            // The body of a `while` loop stands under its test, and runs in every step but the last.
            for branch in body.insts.iter_mut().filter(|inner| inner.op == Op::If && inner.args[0] == decider)
            {
                region.insts.extend(branch.regions[0].insts.extract_if(.., &mut is_invariant));
            }
        }
        region.insts.push(inst);
    }
}
