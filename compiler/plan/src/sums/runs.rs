//! Holds scattered additions back until those at neighbouring addresses can be made together.

use super::Sums;
use crate::emit::{Address, Emit, aside, is_arithmetic};
use dreamc_ir::{AtomicOp, Binary, Builder, Inst, Op, Unary, Value, any_inst};
use dreamc_passes::{Scope, Uniformity};
use rustc_hash::FxHashMap;

/// Each waiting term holds a register.
const MOST_TERMS: usize = 32;
const MOST_RUNS: usize = 3;
/// The operands in an address that is computed before its branch.
const MOST_HOISTED: usize = 64;

/// Additions whose elements differ by constants.
pub(super) struct Run {
    /// The offsets count from its element.
    pub base: Address,
    /// Offsets, which rise, and what to add at each.
    pub terms: Vec<(i32, Value)>,
    /// For a run that has left its branch: whether this thread took it. If not, its terms are zero.
    pub is_live: Option<Value>,
    /// Whether all threads of a subgroup may have taken the other way.
    pub may_be_idle: bool,
    /// Whether the base is likely to be the same in all threads of a subgroup, live or not.
    pub is_common: bool,
    /// Whether it adds to a workgroup array.
    pub is_on_chip: bool,
}

pub(super) struct Collector<'a> {
    sums: &'a Sums,
    /// For each `x + constant`, its parts.
    offsets: FxHashMap<Value, (Value, i32)>,
    uniformity: Uniformity,
}

impl<'a> Collector<'a> {
    /// Appends `insts` with their additions redirected.
    pub fn redirect(sums: &'a Sums, b: &mut Builder, insts: Vec<Inst>) {
        let has_runs = insts.iter().any(|inst| sums.sites.has_gathered(inst));
        let uniformity =
            if has_runs { Uniformity::within(Scope::Subgroup, b, &insts) } else { Uniformity::default() };
        Self { sums, offsets: FxHashMap::default(), uniformity }.finish(b, insts);
    }

    fn finish(&mut self, b: &mut Builder, insts: Vec<Inst>) {
        self.insts(b, insts).into_iter().for_each(|run| self.sums.add_run(b, run));
    }

    /// Gives the runs that are still to be added.
    fn insts(&mut self, b: &mut Builder, insts: Vec<Inst>) -> Vec<Run> {
        let mut waiting = Vec::new();
        for mut inst in insts {
            b.span = inst.span;
            let seen: Vec<Run> =
                waiting.extract_if(.., |run: &mut Run| run.is_on_chip && self.could_see(b, &inst)).collect();
            seen.into_iter().for_each(|run| self.sums.add_run(b, run));
            if let (&Op::Atomic { op, .. }, Some(at)) = (&inst.op, Address::of(&inst))
                && (self.sums.private.holds(at) || self.sums.sites.is_gathered(&inst))
            {
                let value = if op == AtomicOp::Subtract {
                    b.unary(Unary::Negate, inst.args[3])
                } else {
                    inst.args[3]
                };
                match self.sums.private.holds(at) {
                    true => self.sums.private.add(b, at, value),
                    false => self.hold(b, &mut waiting, at, value, self.sums.sites.is_on_chip(&inst)),
                }
            } else if inst.op == Op::If {
                waiting.extend(self.branch(b, inst));
            } else {
                if inst.is_loop() {
                    waiting.drain(..).for_each(|run| self.sums.add_run(b, run));
                }
                for region in &mut inst.regions {
                    (region.insts, ()) = aside(b, |b| self.finish(b, std::mem::take(&mut region.insts)));
                }
                if let (Op::Binary(Binary::Add), &[x, y]) = (&inst.op, &inst.args[..]) {
                    self.offsets.extend(b.integer(y).map(|offset| (inst.results[0], (x, offset as i32))));
                }
                b.push(inst);
            }
            let most = if self.sums.subgroup_width.is_some() { MOST_RUNS } else { 0 };
            let is_due = |run: &mut Run| run.terms.len() >= MOST_TERMS;
            let mut due: Vec<Run> = waiting.extract_if(.., is_due).collect();
            due.extend(waiting.drain(..waiting.len().saturating_sub(most)));
            due.into_iter().for_each(|run| self.sums.add_run(b, run));
        }
        waiting
    }

    /// Whether `inst` could tell that an addition to a workgroup array still waits.
    fn could_see(&self, b: &Builder, inst: &Inst) -> bool {
        let is_array = |arg: &Value| b.ty(*arg).as_buffer().is_some() && !b.body.params.contains(arg);
        any_inst(std::slice::from_ref(inst), |inner| {
            matches!(inner.op, Op::Barrier(_))
                || inner.args.iter().any(is_array) && !self.sums.sites.is_on_chip(inner)
        })
    }

    fn hold(&self, b: &mut Builder, waiting: &mut Vec<Run>, at: Address, value: Value, is_on_chip: bool) {
        let (element, offset) = match b.integer(at.element) {
            Some(element) => (b.i32(0), element as i32),
            None => self.offsets.get(&at.element).copied().unwrap_or((at.element, 0)),
        };
        let base = Address { element, ..at };
        let Some(run) = waiting.iter_mut().find(|run| run.base == base && run.is_live.is_none()) else {
            let is_common = self.uniformity.is_uniform(element);
            return waiting.push(Run {
                base,
                terms: vec![(offset, value)],
                is_live: None,
                may_be_idle: false,
                is_common,
                is_on_chip,
            });
        };
        match run.terms.binary_search_by_key(&offset, |term| term.0) {
            Ok(same) => run.terms[same].1 = b.add(run.terms[same].1, value),
            Err(position) => run.terms.insert(position, (offset, value)),
        }
    }

    /// Appends an `If`, and gives the runs that leave it. A whole subgroup sums much faster than a part of one.
    fn branch(&mut self, b: &mut Builder, mut inst: Inst) -> Vec<Run> {
        let mut leaving = Vec::new();
        for side in 0..2 {
            let body = std::mem::take(&mut inst.regions[side].insts);
            let (body, mut runs) = aside(b, |b| {
                let mut runs = self.insts(b, body);
                let stays = |run: &mut Run| run.terms.len() < 2 || b.constant(run.base.cell).is_none();
                let staying: Vec<Run> = runs.extract_if(.., stays).collect();
                staying.into_iter().for_each(|run| self.sums.add_run(b, run));
                runs
            });
            inst.regions[side].insts = body;
            for run in &mut runs {
                run.is_common = run.is_common && hoist(b, &mut inst.regions[side].insts, run.base.element);
            }
            let is_turn = side == 0 && self.sums.sites.turns.contains(&inst.args[0]);
            let mut bring_out = |b: &mut Builder, value: Value| {
                let ty = b.ty(value);
                inst.regions[side].yields.push(value);
                inst.regions[1 - side].yields.push(b.zero_of(ty));
                let result = b.new_value(ty);
                inst.results.push(result);
                result
            };
            for mut run in runs {
                if !run.is_common && b.constant(run.base.element).is_none() {
                    run.base.element = bring_out(b, run.base.element);
                }
                let is_live = run.is_live.unwrap_or_else(|| b.bool(true));
                run.may_be_idle |= !is_turn;
                run.is_live = Some(bring_out(b, is_live));
                run.terms.iter_mut().for_each(|term| term.1 = bring_out(b, term.1));
                leaving.push(run);
            }
        }
        b.push(inst);
        leaving
    }
}

/// Moves the arithmetic that gives `value` out of `insts`, and appends it. Gives whether `value` is then defined outside of them.
fn hoist(b: &mut Builder, insts: &mut Vec<Inst>, value: Value) -> bool {
    let mut needed = vec![value];
    for inst in insts.iter().rev() {
        if inst.results.iter().any(|result| needed.contains(result)) {
            if !is_arithmetic(&inst.op) || needed.len() > MOST_HOISTED {
                return false;
            }
            needed.extend(&inst.args);
        }
    }
    b.insts().extend(insts.extract_if(.., |inst| inst.results.iter().any(|result| needed.contains(result))));
    true
}
