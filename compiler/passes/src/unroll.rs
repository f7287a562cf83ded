//! Writes out the steps of short counted loops, and of longer ones if that lets an array live in registers.

use crate::Settings;
use dreamc_ir::{
    Builder, Effects, Function, Inst, LaneOp, Op, Substitution, Value, count_insts, substitute, walk,
};
use rustc_hash::{FxHashMap, FxHashSet};

/// Any loop with at most this many steps may be written out.
const FEW_STEPS: usize = 16;
/// An array no longer than this is worth [`ARRAY_BONUS`] times as much code.
const SMALL_ARRAY: u32 = 128;
/// The same for a cooperative vector, whose lanes are seldom touched singly unless it is short.
const SHORT_VECTOR: u32 = 64;
const ARRAY_BONUS: usize = 8;
const BRANCH_WEIGHT: usize = 8;

/// What `inst` costs a driver to compile once a plan has guarded it, against plain arithmetic.
fn own_weight(inst: &Inst) -> usize {
    match inst.op {
        Op::If | Op::Loop | Op::Repeat => BRANCH_WEIGHT,
        Op::BufferLoad { .. } | Op::BufferStore { .. } => 4,
        Op::Atomic { .. } | Op::Tile(_) => 32,
        _ => 1,
    }
}

/// The size of `insts`, weighted by what they cost to compile.
pub fn weight(function: &Function, insts: &[Inst]) -> usize {
    let mut total = 0;
    walk(insts, &mut |inst| {
        let is_guarded = inst.op == Op::Store && function.constant(inst.args[1]).is_none();
        total += if is_guarded { BRANCH_WEIGHT } else { own_weight(inst) };
    });
    total
}

/// Takes what it adds out of `allowance`, and gives whether it changed anything.
pub fn unroll_loops(function: &mut Function, settings: Settings, allowance: &mut usize) -> bool {
    let freed = freeable_arrays(function, settings.unrolled_size * ARRAY_BONUS);
    let mut changed = false;
    Builder::rewrite(function, |builder, insts, mut yields| {
        let mut pass =
            Unroll { builder, settings, allowance, freed, results: Substitution::default(), changed: false };
        pass.insts(insts);
        substitute(&mut yields, &pass.results);
        changed = pass.changed;
        yields
    });
    changed
}

fn fixed_count(function: &Function, inst: &Inst) -> Option<usize> {
    usize::try_from(function.integer(*inst.args.first().filter(|_| inst.op == Op::Repeat)?)?).ok()
}

/// The small locals whose every index becomes a constant once loops of up to `limit` are written out.
fn freeable_arrays(function: &Function, limit: usize) -> FxHashSet<Value> {
    let mut sizes = FxHashMap::default();
    unrolled_size(function, &function.body.insts, &mut sizes);
    let mut fixed: FxHashSet<Value> =
        sizes.into_iter().filter(|&(_, size)| size <= limit).map(|(step, _)| step).collect();
    let mut arrays = FxHashSet::default();
    walk(&function.body.insts, &mut |inst| {
        let is_fixed = |value: &Value| fixed.contains(value) || function.constant(*value).is_some();
        match inst.op {
            Op::Local => {
                let is_small = |local: &&Value| {
                    function.ty(**local).as_place().is_some_and(|place| place.len <= SMALL_ARRAY)
                };
                arrays.extend(inst.results.iter().filter(is_small));
            }
            Op::Load | Op::Store if !is_fixed(&inst.args[1]) => _ = arrays.remove(&inst.args[0]),
            _ if inst.regions.is_empty()
                && Effects::FAULTS.contains(function.effects(inst))
                && !inst.args.is_empty()
                && inst.args.iter().all(is_fixed) =>
            {
                fixed.extend(inst.results.iter().copied())
            }
            _ => {}
        }
    });
    arrays
}

/// The weight of `insts` with all their fixed loops written out. Notes that of each, by its step.
fn unrolled_size(function: &Function, insts: &[Inst], sizes: &mut FxHashMap<Value, usize>) -> usize {
    insts.iter().fold(0, |total: usize, inst| {
        let inner = inst.regions.iter().map(|region| unrolled_size(function, &region.insts, sizes));
        let own = if fixed_count(function, inst).is_some() { 1 } else { own_weight(inst) };
        let mut size = inner.fold(own, usize::saturating_add);
        if let Some(count) = fixed_count(function, inst) {
            size = size.saturating_mul(count);
            sizes.insert(inst.regions[0].params[0], size);
        }
        total.saturating_add(size)
    })
}

struct Unroll<'a> {
    builder: &'a mut Builder,
    settings: Settings,
    allowance: &'a mut usize,
    freed: FxHashSet<Value>,
    results: Substitution,
    changed: bool,
}

impl Unroll<'_> {
    fn insts(&mut self, insts: Vec<Inst>) {
        for mut inst in insts {
            substitute(&mut inst.args, &self.results);
            let frees_array = fixed_count(self.builder, &inst).is_some() && self.indexes_freed_array(&inst);
            let changed = std::mem::take(&mut self.changed);
            for region in &mut inst.regions {
                self.builder.open();
                self.insts(std::mem::take(&mut region.insts));
                substitute(&mut region.yields, &self.results);
                region.insts = self.builder.close(Vec::new(), Vec::new()).insts;
            }
            // What has just been written out inside it may let the next round vectorize it.
            let waits = self.changed && inst.results.iter().any(|&result| self.builder.holds_vectors(result));
            self.changed |= changed;
            let Some(count) = (!waits).then(|| self.steps_to_unroll(&inst, frees_array)).flatten() else {
                self.builder.push(inst);
                continue;
            };
            let mut carried = inst.args[1..].to_vec();
            for step in 0..count {
                carried.insert(0, self.builder.i32(step as i32));
                carried = self.builder.splice(None, &inst.regions[0], &carried);
            }
            self.results.extend(inst.results.into_iter().zip(carried));
            self.changed = true;
        }
    }

    /// Whether the step of `repeat` goes into an index of an array that can be freed.
    fn indexes_freed_array(&self, repeat: &Inst) -> bool {
        let mut stepping = FxHashSet::from_iter([repeat.regions[0].params[0]]);
        let mut found = false;
        walk(&repeat.regions[0].insts, &mut |inst| match inst.op {
            Op::Load | Op::Store => {
                found |= self.freed.contains(&inst.args[0]) && stepping.contains(&inst.args[1])
            }
            Op::Lanes(LaneOp::Extract | LaneOp::Insert) if stepping.contains(&inst.args[1]) => {
                found |= self.builder.vector_type(inst.args[0]).len <= SHORT_VECTOR
            }
            _ if inst.args.iter().any(|arg| stepping.contains(arg)) => {
                stepping.extend(inst.results.iter().copied())
            }
            _ => {}
        });
        found
    }

    fn steps_to_unroll(&mut self, inst: &Inst, frees_array: bool) -> Option<usize> {
        let (count, body) = (fixed_count(self.builder, inst)?, &inst.regions[0].insts);
        let (mut may_be_copied, mut is_plain) = (true, true);
        walk(body, &mut |inner| {
            may_be_copied &= !inner.op.is_call() && !matches!(inner.op, Op::WorkgroupArray { .. });
            // The count of an inner loop may depend on the step, and so become fixed.
            is_plain &=
                !matches!(inner.op, Op::Loop | Op::Layer(..)) && (inner.op != Op::Repeat || count <= 4);
        });
        let size = count.saturating_mul(count_insts(body).max(1));
        let is_short =
            count <= FEW_STEPS && count * weight(self.builder, body) <= self.settings.unrolled_size;
        let pays = frees_array && size <= self.settings.unrolled_size * ARRAY_BONUS;
        if count > 1 && !(may_be_copied && (pays || is_plain && is_short)) {
            return None;
        }
        *self.allowance = self.allowance.checked_sub(size)?;
        Some(count)
    }
}
