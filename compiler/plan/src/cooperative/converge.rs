//! Brings every thread of a workgroup to each layer that runs on tiles, or to each exchange in exact mode.
//!
//! A branch around one runs both of its sides, and a loop runs while any thread is in it. Threads that
//! are not really there compute along, but change nothing. An `Accumulate` does not count them, and their atomic
//! operations are out of range.

use super::as_function;
use crate::emit::{Emit, any_inst, substitute};
use dreamc_ir::{Builder, Effects, Inst, LayerOp, Op, Region, Substitution, Type, Value, walk};
use dreamc_passes::Uniformity;
use rustc_hash::FxHashSet;

/// What a thread that is not really there may do.
const HARMLESS: Effects =
    Effects::READS_PLACE.union(Effects::READS_BUFFER).union(Effects::FAULTS).union(Effects::ALLOCATES);

pub(crate) fn is_layer(inst: &Inst) -> bool {
    matches!(inst.op, Op::Layer(..))
}

/// Brings the threads to each instruction that `is_meeting`. `any` tells whether a condition holds in any of them.
pub(crate) fn converge(
    b: &mut Builder,
    size: [u32; 3],
    is_meeting: fn(&Inst) -> bool,
    any: &dyn Fn(&mut Builder, Value) -> Value,
) {
    let uniform = as_function(b, |function| {
        let uniformity = Uniformity::of(function, size);
        let mut uniform = FxHashSet::default();
        walk(&function.body.insts, &mut |inst| {
            uniform.extend(decision(inst).filter(|&value| uniformity.is_uniform(value)))
        });
        uniform
    });
    let insts = std::mem::take(b.insts());
    Converge { is_meeting, any, uniform, map: Substitution::default() }.insts(b, insts, None);
}

fn decision(inst: &Inst) -> Option<Value> {
    (inst.op == Op::If || inst.is_loop()).then(|| inst.decider())
}

struct Converge<'a> {
    is_meeting: fn(&Inst) -> bool,
    any: &'a dyn Fn(&mut Builder, Value) -> Value,
    uniform: FxHashSet<Value>,
    map: Substitution,
}

impl Converge<'_> {
    /// `mask` says which threads are really here, unless all are.
    fn insts(&mut self, b: &mut Builder, insts: Vec<Inst>, mask: Option<Value>) {
        let (mut masked, mut waiting) = (Vec::new(), FxHashSet::default());
        for mut inst in insts {
            let whole = std::slice::from_ref(&inst);
            let needs_all = any_inst(whole, self.is_meeting);
            let acts = any_inst(whole, |inner| inner.is_loop() || !HARMLESS.contains(b.effects(inner)));
            if !needs_all && acts && mask.is_some() {
                waiting.extend(inst.results.iter().copied());
                masked.push(inst);
                continue;
            }
            // Arithmetic goes ahead of stores, so that they stay together and can become one.
            let goes_ahead = inst.regions.is_empty()
                && Effects::FAULTS.contains(b.effects(&inst))
                && !inst.args.iter().any(|arg| waiting.contains(arg));
            if !goes_ahead {
                self.under_mask(b, std::mem::take(&mut masked), mask);
                waiting.clear();
            }
            b.span = inst.span;
            if !needs_all {
                self.push(b, inst);
            } else if let Some(decision) = decision(&inst) {
                let is_fixed = inst.op == Op::Repeat && b.constant(decision).is_some();
                substitute(&mut inst.args, &self.map);
                match inst.op {
                    _ if is_fixed || mask.is_none() && self.uniform.contains(&decision) => {
                        self.together(b, inst, mask)
                    }
                    Op::If => self.both_sides(b, inst, mask),
                    _ => self.while_any(b, inst, mask),
                }
            } else {
                substitute(&mut inst.args, &self.map);
                match (&inst.op, mask) {
                    (Op::Layer(LayerOp::Accumulate, _), _) => inst.args[4] = b.also(mask, inst.args[4]),
                    (Op::Atomic { .. }, Some(mask)) => inst.args[1] = b.keep_if(mask, inst.args[1], -1),
                    _ => {}
                }
                b.push(inst);
            }
        }
        self.under_mask(b, masked, mask);
    }

    fn push(&self, b: &mut Builder, inst: Inst) {
        let mut region = Region { insts: vec![inst], ..Region::default() };
        region.walk_mut(&mut |inst| {
            substitute(&mut inst.args, &self.map);
            inst.regions.iter_mut().for_each(|inner| substitute(&mut inner.yields, &self.map));
        });
        b.insts().append(&mut region.insts);
    }

    fn under_mask(&mut self, b: &mut Builder, insts: Vec<Inst>, mask: Option<Value>) {
        let Some(mask) = mask.filter(|_| !insts.is_empty()) else { return };
        let defined: Vec<Value> = insts.iter().flat_map(|inst| &inst.results).copied().collect();
        let zeros = b.types(&defined).into_iter().map(|ty| b.zero_of(ty)).collect();
        let run = |b: &mut Builder| {
            insts.into_iter().for_each(|inst| self.push(b, inst));
            defined.clone()
        };
        let results = b.if_else(mask, run, |_| zeros);
        self.map.extend(defined.into_iter().zip(results));
    }

    fn region(&mut self, b: &mut Builder, mut region: Region, mask: Option<Value>) -> Vec<Value> {
        self.insts(b, region.insts, mask);
        substitute(&mut region.yields, &self.map);
        region.yields
    }

    fn together(&mut self, b: &mut Builder, mut inst: Inst, mask: Option<Value>) {
        for region in &mut inst.regions {
            let params = region.params.clone();
            b.open();
            let yields = self.region(b, std::mem::take(region), mask);
            *region = b.close(params, yields);
        }
        b.push(inst);
    }

    fn both_sides(&mut self, b: &mut Builder, inst: Inst, mask: Option<Value>) {
        let condition = inst.args[0];
        let sides = inst.regions.into_iter().zip([condition, b.invert(condition)]).map(|(region, side)| {
            let mask = b.also(mask, side);
            self.region(b, region, Some(mask))
        });
        let sides: Vec<Vec<Value>> = sides.collect();
        for (k, result) in inst.results.into_iter().enumerate() {
            self.map.insert(result, b.select(condition, sides[0][k], sides[1][k]));
        }
    }

    fn while_any(&mut self, b: &mut Builder, mut inst: Inst, mask: Option<Value>) {
        let count = (inst.op == Op::Repeat).then(|| inst.args[0]);
        let mut entered = mask.unwrap_or_else(|| b.bool(true));
        if let Some(count) = count {
            let has_steps = b.greater(count, 0);
            entered = b.and(entered, has_steps);
            inst.args[0] = b.i32(0);
        }
        let body = inst.regions.remove(0);
        let (params, active) = (body.params.clone(), b.new_value(Type::BOOL));
        b.open();
        let mut next = self.region(b, body, Some(active));
        let again = match count {
            None => next.remove(0),
            Some(count) => {
                next.insert(0, b.add(params[0], 1));
                b.less(next[0], count)
            }
        };
        let stays = b.and(active, again);
        let mut yields = vec![(self.any)(b, stays), stays];
        yields.extend(next.into_iter().zip(&params).map(|(next, &param)| b.select(active, next, param)));
        let body = b.close([&[active], &params[..]].concat(), yields);
        let results = b.emit_loop(&[&[entered], &inst.args[..]].concat(), body);
        self.map.extend(inst.results.iter().rev().copied().zip(results.into_iter().rev()));
    }
}
