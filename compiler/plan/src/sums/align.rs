//! Keeps the threads of a subgroup on the same step of a reversed loop.
//!
//! Backward mode visits each thread's own steps, from its last. Threads would then name different addresses at every
//! turn, and no subgroup sum would apply. So they wait for each other:
//!
//! | A loop that | Becomes one in which |
//! |---|---|
//! | counts down | threads with fewer steps start late, and all end together |
//! | *walks* from index to index, until one is negative | those with the highest index go first |
//!
//! A walk also leaves the branches around it, since a whole subgroup sums much faster than a part of one.

use super::Sites;
use crate::emit::{Emit, any_inst, aside};
use dreamc_ir::{Binary, Builder, Compare, Effects, Inst, Op, Region, Scalar, SubgroupOp, Type, Value};
use dreamc_passes::{Ranges, Scope, Uniformity, repair_scopes};
use rustc_hash::{FxHashMap, FxHashSet};

const MOST_INDICES: u32 = 1 << 22;
/// The bits of a float that, plus any index or -1, still are those of an ordinary float.
const FLOAT_BITS: i32 = 0x4b40_0000;

/// Gives `body` with its loops aligned, and the conditions that hold in some thread whenever a subgroup tests them; or `None`
/// if no loop needs that. Indices are compared as `scalar`s.
pub(super) fn reversed_loops(
    b: &mut Builder,
    sites: &Sites,
    body: &[Inst],
    scalar: Scalar,
) -> Option<(Vec<Inst>, Vec<Value>)> {
    if !any_inst(body, |inst| inst.is_loop() && sites.has_gathered(inst)) {
        return None;
    }
    let ranges = Ranges::of_insts(b, body);
    // Threads of several of the program's workgroups may share a subgroup.
    let uniformity = Uniformity::within(Scope::Dispatch, b, body);
    let mut aligner =
        Aligner { sites, ranges, uniformity, walks: FxHashMap::default(), counts: FxHashSet::default() };
    let (insts, ()) = aside(b, |b| aligner.insts(b, body.to_vec()));
    if aligner.walks.is_empty() && aligner.counts.is_empty() {
        return None;
    }
    let insts = repair_scopes(b, Region { insts, ..Region::default() }).insts;
    let mut turns = Vec::new();
    let (insts, ()) = aside(b, |b| {
        crate::emit::rewrite(b, insts, &mut Default::default(), &mut |b, inst| {
            aligner.position_in(inst).map(|position| walk_together(b, inst, (position, scalar), &mut turns))
        })
    });
    Some((insts, turns))
}

struct Aligner<'a> {
    sites: &'a Sites,
    ranges: Ranges,
    uniformity: Uniformity,
    /// By their first parameters: the position of each walk's index. A thread that starts at a negative one sits it out.
    walks: FxHashMap<Value, usize>,
    /// The results of the subgroup operations that this pass has made.
    counts: FxHashSet<Value>,
}

impl Aligner<'_> {
    fn insts(&mut self, b: &mut Builder, insts: Vec<Inst>) {
        for mut inst in insts {
            for region in &mut inst.regions {
                (region.insts, ()) = aside(b, |b| self.insts(b, std::mem::take(&mut region.insts)));
            }
            b.span = inst.span;
            let may_move =
                !inst.regions.is_empty() && self.sites.has_gathered(&inst) && !self.could_tell(b, &inst);
            match inst.op {
                Op::If if may_move => self.branch(b, inst),
                Op::Repeat if may_move && !self.uniformity.is_uniform(inst.args[0]) && counts_down(&inst) => {
                    self.end_together(b, inst)
                }
                Op::Loop if may_move => {
                    self.walks.extend(
                        self.index_of(b, &inst).map(|position| (inst.regions[0].params[0], position)),
                    );
                    b.push(inst);
                }
                _ => b.push(inst),
            }
        }
    }

    /// Whether the program's own code in `inst` depends on which threads run it together.
    fn could_tell(&self, b: &Builder, inst: &Inst) -> bool {
        any_inst(std::slice::from_ref(inst), |inner| {
            let is_own = inner.results.first().is_some_and(|result| self.counts.contains(result));
            b.effects(inner).contains(Effects::CONVERGENT) && !is_own || matches!(inner.op, Op::Layer(..))
        })
    }

    /// Which carried value is the index, if `looping` is a walk.
    fn index_of(&self, b: &Builder, looping: &Inst) -> Option<usize> {
        let body = &looping.regions[0];
        let test = body.insts.iter().find(|inst| inst.results[..] == body.yields[..1])?;
        let is_sign = test.op == Op::Compare(Compare::GreaterEqual) && b.integer(test.args[1]) == Some(0);
        looping.carried().position(|(initial, _, next, _)| {
            is_sign
                && next == test.args[0]
                && b.ty(next) == Type::I32
                && self.ranges.get(b, initial).indexes(MOST_INDICES)
                && self.ranges.get(b, next).high < MOST_INDICES.into()
        })
    }

    fn position_in(&self, inst: &Inst) -> Option<usize> {
        self.walks.get(inst.regions.first().filter(|_| inst.op == Op::Loop)?.params.first()?).copied()
    }

    /// Appends an `If`, cut in two at each walk in it.
    fn branch(&mut self, b: &mut Builder, mut inst: Inst) {
        for side in 0..2 {
            while let Some((at, position)) = (0..)
                .zip(&inst.regions[side].insts)
                .find_map(|(at, inner)| Some((at, self.position_in(inner)?)))
            {
                let mut before: Vec<Inst> = inst.regions[side].insts.drain(..=at).collect();
                let mut walk = before.pop().expect("it ends with the walk");
                let taken = Region { params: Vec::new(), insts: before, yields: vec![walk.args[position]] };
                let idle = Region { yields: vec![b.i32(-1)], ..Region::default() };
                let [first, second] = if side == 0 { [taken, idle] } else { [idle, taken] };
                walk.args[position] = b.emit_if(inst.args[0], first, second)[0];
                b.push(walk);
            }
        }
        b.push(inst);
    }

    fn end_together(&mut self, b: &mut Builder, mut inst: Inst) {
        let count = b.greatest(inst.args[0], 0);
        inst.args[0] = b.subgroup(SubgroupOp::Max, count);
        self.counts.insert(inst.args[0]);
        let delay = b.sub(inst.args[0], count);
        let Region { mut params, insts, yields } = inst.regions.remove(0);
        let step = std::mem::replace(&mut params[0], b.new_value(Type::I32));
        b.open();
        b.define(step, Op::Binary(Binary::Subtract), &[params[0], delay]);
        let (args, results) = ([b.at_least(step, 0)][..].into(), b.values_like(&yields));
        let waiting = Region { yields: params[1..].to_vec(), ..Region::default() };
        let regions = vec![Region { params: Vec::new(), insts, yields }, waiting];
        self.branch(b, Inst { op: Op::If, args, results: results[..].into(), regions, span: inst.span });
        inst.regions.push(b.close(params, results));
        b.push(inst);
    }
}

/// Whether the loop subtracts its step from something.
fn counts_down(inst: &Inst) -> bool {
    let region = &inst.regions[0];
    region
        .insts
        .iter()
        .any(|inst| inst.op == Op::Binary(Binary::Subtract) && inst.args[1] == region.params[0])
}

fn walk_together(
    b: &mut Builder,
    walk: &Inst,
    (position, scalar): (usize, Scalar),
    turns: &mut Vec<Value>,
) -> dreamc_ir::Values {
    let highest = |b: &mut Builder, index: Value| {
        if scalar == Scalar::I32 {
            return b.subgroup(SubgroupOp::Max, index);
        }
        let index = b.greatest(index, -1);
        let bits = b.add(index, FLOAT_BITS);
        let number = b.bitcast(bits, scalar);
        let most = b.subgroup(SubgroupOp::Max, number);
        let bits = b.bitcast(most, Scalar::I32);
        b.sub(bits, FLOAT_BITS)
    };
    let (top, body) = (highest(b, walk.args[position]), &walk.regions[0]);
    let steps = |b: &mut Builder| {
        let results = b.do_while(&[&[top], &walk.args[..]].concat(), |b, carried| {
            let (top, own) = (carried[0], &carried[1..]);
            // Every thread then names the same addresses, in a way that a back end can see.
            let args = [&own[..position], &[top], &own[position + 1..]].concat();
            let is_due = b.equal(own[position], top);
            turns.push(is_due);
            let next = b.if_else(is_due, |b| b.splice(None, body, &args)[1..].to_vec(), |_| own.to_vec());
            let top = highest(b, next[position]);
            (b.at_least(top, 0), [&[top], &next[..]].concat())
        });
        results[1..].to_vec()
    };
    let has_any = b.at_least(top, 0);
    b.if_else(has_any, steps, |_| walk.args.to_vec())
}
