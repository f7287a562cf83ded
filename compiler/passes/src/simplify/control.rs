//! Branches and loops whose outcome is known, wholly or in part.

use super::Simplifier;
use crate::Staying;
use dreamc_ir::{Inst, Op, Region, Unary, Value};
use rustc_hash::FxHashSet;

impl Simplifier<'_> {
    pub(super) fn branch(&mut self, mut inst: Inst) {
        if let Some(negated) = self.defined_by(inst.args[0], &Op::Unary(Unary::Not)) {
            inst.args[0] = self.decided(negated[0]);
            inst.regions.swap(0, 1);
        }
        let condition = inst.args[0];
        if let Some(known) = self.as_bool(condition) {
            let yields = self.flatten(inst.regions.swap_remove(usize::from(!known)));
            return self.replace_all(&inst.results, yields);
        }
        for (region, holds) in inst.regions.iter_mut().zip([true, false]) {
            self.conditions.insert(condition, holds);
            let relied_on =
                self.settings.launched_threads.map(|_| self.ranges.assume(self.builder, condition, holds));
            *region = self.region(std::mem::take(region));
            self.ranges.forget(relied_on.unwrap_or_default());
        }
        self.conditions.remove(&condition);
        self.builder.span = inst.span;

        let inner = defined_in(&inst.regions);
        let only_selects = inst.regions.iter().all(|region| region.insts.is_empty());
        let kept = inst.results.iter().enumerate().map(|(position, &result)| {
            let [yes, no] = [0, 1].map(|branch| inst.regions[branch].yields[position]);
            let ty = self.builder.ty(result);
            let outer = !inner.contains(&yes) && !inner.contains(&no);
            let is_flag = self.as_bool(yes).is_some() && self.as_bool(no).is_some();
            if yes == no {
                self.replace(result, yes);
            } else if outer && ty.as_scalar().is_some() && (only_selects || is_flag) {
                let selected = self.make(Op::Select, &[condition, yes, no], ty);
                self.replace(result, selected);
            } else {
                return true;
            }
            false
        });
        let kept: Vec<bool> = kept.collect();
        inst.retain_results(&kept);
        if !only_selects || !inst.results.is_empty() {
            self.push(inst);
        }
    }

    pub(super) fn looping(&mut self, mut inst: Inst) {
        if inst.op == Op::Repeat {
            let count = self.ranges.get(self.builder, inst.args[0]);
            if count.high <= 0 {
                return self.replace_all(&inst.results, inst.args[1..].to_vec());
            }
            self.ranges.note_step(self.builder, &inst);
        }
        // What a loop hands on unchanged need not be carried.
        let carried: Vec<_> = inst.carried().collect();
        let kept = carried.into_iter().map(|(initial, param, next, result)| {
            let unchanged = next == param || next == initial;
            if unchanged {
                self.replace_all(&[param, result], vec![initial; 2]);
            }
            !unchanged
        });
        let kept: Vec<bool> = kept.collect();
        inst.retain_results(&kept);

        if inst.op == Op::Loop && self.as_bool(inst.regions[0].yields[0]) == Some(false) {
            let body = inst.regions.remove(0);
            self.replace_all(&body.params, inst.args.to_vec());
            let yields = self.flatten(body);
            return self.replace_all(&inst.results, yields[1..].to_vec());
        }
        // Until the last, a pass may make a thread run steps that are not its own.
        if inst.op == Op::Loop && self.settings.launched_threads.is_some() {
            let staying = Staying::of(self.builder, &inst);
            for &counter in &staying.counters {
                if let Some(range) = staying.range(self.builder, &self.ranges, &inst, counter) {
                    self.ranges.set(self.builder, inst.carried_at(counter.position).1, range);
                }
            }
        }
        self.memory.enter_loop(self.builder, &inst, &self.replaced);
        let body = self.region(inst.regions.remove(0));
        inst.regions.push(body);
        self.push(inst);
    }
}

fn defined_in(regions: &[Region]) -> FxHashSet<Value> {
    regions.iter().flat_map(|region| &region.insts).flat_map(|inst| inst.results.iter().copied()).collect()
}
